"""A client of the file routes, and tar archives made and read in memory."""

import base64
import http.client
import io
import json
import tarfile
import urllib.parse

from harness import PATIENCE, Answer, documented_schema, validate


def encoded(data):
    return base64.b64encode(data).decode()


class Upload:
    """A PUT whose body the test sends piece by piece. It is chunked unless its length is given."""

    def __init__(self, server, path, length=None):
        self.path = path
        self.is_chunked = length is None
        self.connection = http.client.HTTPConnection(server.address, timeout=PATIENCE)
        self.connection.putrequest("PUT", path)
        self.connection.putheader("authorization", f"Bearer {server.key}")
        framing = ("transfer-encoding", "chunked") if self.is_chunked else ("content-length", length)
        self.connection.putheader(*framing)
        self.connection.endheaders()
        self.socket = self.connection.sock

    def send(self, data):
        if data:
            self.socket.sendall(b"%x\r\n%s\r\n" % (len(data), data) if self.is_chunked else data)
        return self

    def answer(self):
        response = self.connection.getresponse()
        answer = Answer(response.status, response.headers, json.loads(response.read()))
        self.close()
        validate(answer.body, documented_schema("PUT", self.path, answer.status))
        return answer

    def finish(self):
        if self.is_chunked:
            self.socket.sendall(b"0\r\n\r\n")
        return self.answer()

    def close(self):
        self.connection.close()


class Files:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.server = sandbox.server

    def call(self, verb, key=None, **body):
        headers = {"idempotency-key": key} if key else {}
        return self.server.call("POST", f"{self.sandbox.path}/files:{verb}", body, headers)

    def must(self, verb, **body):
        answer = self.call(verb, **body)
        assert answer.status == 200, answer.body
        return answer.body

    def write(self, path, data, **options):
        return self.must("write", path=path, data_base64=encoded(data), **options)

    def read(self, path, length=1 << 24, **options):
        body = {"path": path, "length": length, **options}
        connection, response = self.server.send("POST", self.sandbox.path + "/files:read", body)
        data = response.read()
        connection.close()
        assert (response.status, response.headers["content-type"]) == (200, "application/octet-stream"), data
        return data

    def stat(self, path, **options):
        return self.must("stat", path=path, **options)["entry"]

    def names(self, path):
        return sorted(entry["name"] for entry in self.must("list", path=path)["entries"])

    def url(self, what, path, **query):
        text = urllib.parse.urlencode({"path": path, **query}, quote_via=urllib.parse.quote)
        return f"{self.sandbox.path}/files/{what}?{text}"

    def begin_upload(self, path, length=None, what="content", **query):
        return Upload(self.server, self.url(what, path, **query), length)

    def upload(self, path, data, what="content", **query):
        return self.begin_upload(path, len(data), what, **query).send(data).finish()

    def begin_download(self, path, what="content", **query):
        connection, response = self.server.send("GET", self.url(what, path, **query))
        assert response.status == 200, response.read()
        return connection, response

    def download(self, path, what="content", **query):
        connection, response = self.begin_download(path, what, **query)
        data = response.read()
        connection.close()
        return data


def member(name, data=b"", type=tarfile.REGTYPE, mode=0o644, link=""):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type, entry.mode, entry.linkname = len(data), type, mode, link
    entry.mtime = 1_600_000_000
    return entry, data


def archive_of(*members, format=tarfile.PAX_FORMAT):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=format) as tar:
        for entry, data in members:
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def members_of(archive):
    """Each entry and its content, by name. Hard links have their file's content."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {
            entry.name.removeprefix("./"): (
                entry,
                tar.extractfile(entry).read() if entry.isreg() or entry.islnk() else b"",
            )
            for entry in tar.getmembers()
        }
