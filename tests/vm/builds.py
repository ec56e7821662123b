"""Builds through the API, for the tests of templates."""

import hashlib
import io
import json
import tarfile
import uuid

from harness import wait_until

ADMIN = "/admin/api/v1"
BASE = {"from_template": {"base": "base"}}


def new_name():
    return "t" + uuid.uuid4().hex[:12]


def run(command, **more):
    return {"run": {"command": command, **more}}


def apps(*each):
    return {"set_runtime": {"apps": list(each)}}


def upload(client, data):
    key = "sha256:" + hashlib.sha256(data).hexdigest()
    sent = client.call("PUT", f"{ADMIN}/template-uploads/{key}", data, {"content-type": None})
    assert sent.status == 200, sent.body
    return key


def upload_files(client, files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, text in files.items():
            info = tarfile.TarInfo(path)
            info.size = len(text.encode())
            tar.addfile(info, io.BytesIO(text.encode()))
    return upload(client, archive.getvalue())


def upload_image(client, image):
    """Takes a `registries.Image`, and returns a recipe's origin."""
    layers = [upload(client, blob.content) for blob in image.layers]
    return {"from_uploaded_image": {"config": upload(client, image.config.content), "layers": layers}}


class Build:
    def __init__(self, client, *steps, origin=BASE, name=None, **options):
        self.client, self.name = client, name or new_name()
        body = {"recipe": {"origin": origin, "steps": list(steps)}, **options}
        accepted = client.call("POST", f"{ADMIN}/templates/{self.name}/builds", body)
        assert accepted.status == 202, accepted.body
        self.id = accepted["job_id"]
        self.path = f"{ADMIN}/templates/{self.name}/builds/{self.id}"

    def get(self):
        return self.client.call("GET", self.path).body

    def events(self, after=None):
        connection, response = self.client.send("GET", self.path + "/logs", headers={"last-event-id": after})
        assert response.status == 200
        fields = {}
        for line in response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            fields[name] = value
            if line == b"\n":
                if "event" in fields:
                    yield fields["event"], json.loads(fields["data"])
                fields = {}
        connection.close()

    def lines(self, after=None):
        return [data["text"] for event, data in self.events(after) if event == "line"]

    def wait_for_line(self, text):
        assert any(data["text"] == text for event, data in self.events() if event == "line"), self.get()

    def finish(self, state="succeeded"):
        *_, (event, ended) = self.events()
        assert (event, ended["state"]) == ("end", state), ended["error"]
        return ended

    def create(self, **fields):
        self.finish()
        return self.client.create(template=self.name, **fields)


def stored_bytes(server):
    """What templates take in the home, each file once."""
    files = [
        path.stat() for part in ("blobs", "pins", "workshop") for path in (server.home / part).rglob("*")
    ]
    return sum({status.st_ino: status.st_blocks * 512 for status in files}.values())


def wait_for_no_traces(server):
    def traces():
        parts = "blobs/*/*", "pins/*", "machines/*", "workshop/builds/*"
        return [path for part in parts for path in server.home.glob(part)] + server.children()

    try:
        wait_until(lambda: not traces(), "the build's traces to go", 40)
    finally:
        assert traces() == []
