"""The servers of programs/port_servers.py, and clients that reach them by a session or by the ingress."""

import base64
import http.client
import json
import socket
import urllib.parse

from harness import PATIENCE, Answer
from real_clients import python_program
from web_sockets import WebSocket

WEB, ECHO, DIGEST, FLOOD, SLOW, UNUSED = 8000, 9000, 9001, 9002, 9003, 9999


def start_servers(sandbox):
    stream = sandbox.start(python_program("port_servers.py"))
    stream.until("stdout")
    stream.close()
    return sandbox


def raw(first, repeated=b"", times=0):
    """The path at which the web server answers with these bytes."""
    fields = {"first": base64.b64encode(first), "repeated": base64.b64encode(repeated), "times": times}
    return "/raw?" + urllib.parse.urlencode(fields)


class Site:
    """Every request has `prefix` before its path, and `headers`. One given as None is left out."""

    def __init__(self, server, prefix="", headers=None):
        self.server = server
        self.prefix = prefix
        self.headers = headers or {}

    def but(self, headers):
        return Site(self.server, self.prefix, {**self.headers, **headers})

    def chosen(self, more=None):
        return {name: value for name, value in {**self.headers, **(more or {})}.items() if value is not None}

    def connect(self):
        return http.client.HTTPConnection(self.server.address, timeout=PATIENCE)

    def send(self, path="/", method="GET", body=None, headers=None):
        connection = self.connect()
        connection.request(method, self.prefix + path, body, self.chosen(headers))
        return connection, connection.getresponse()

    def fetch(self, path="/", method="GET", body=None, headers=None):
        connection, response = self.send(path, method, body, headers)
        try:
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def json(self, *arguments, **options):
        answer = self.fetch(*arguments, **options)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    def begin(self, path, headers):
        """A POST, up to its body."""
        connection = self.connect()
        connection.putrequest("POST", self.prefix + path, skip_host="host" in self.headers)
        for name, value in self.chosen(headers).items():
            connection.putheader(name, value)
        connection.endheaders()
        return connection

    def socket(self, path="/socket", **options):
        headers = self.chosen()
        host = headers.pop("host", self.server.address)
        return WebSocket(self.server.address, f"ws://{host}{self.prefix}{path}", headers, **options)


def proxy_of(sandbox, port=WEB, kind="port", protocol="http"):
    session = sandbox.session(kind, port=port, protocol=protocol)
    attach = session["attach"]
    site = Site(sandbox.server, attach["url"], {"authorization": "Bearer " + attach["token"]})
    site.session = session
    return site


def connect(sandbox, port, early=b""):
    """A raw connection. `early` is sent with the request."""
    host, _, api_port = sandbox.server.address.rpartition(":")
    tcp = socket.create_connection((host, int(api_port)), PATIENCE)
    request = f"POST {sandbox.path}/ports/{port}/connect HTTP/1.1\r\nhost: {host}\r\n"
    request += f"authorization: Bearer {sandbox.server.key}\r\nconnection: upgrade\r\nupgrade: tcp\r\n\r\n"
    tcp.sendall(request.encode() + early)
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := tcp.recv(1)):
        head += byte
    assert head.startswith(b"HTTP/1.1 101 "), head
    return tcp


def share(sandbox, port=WEB, **body):
    link = sandbox.server.call("POST", f"{sandbox.path}/ports/{port}/links", body)
    assert link.status == 201, link.body
    return link


def host_of(link):
    return urllib.parse.urlsplit(link["url"]).netloc


def site_of(sandbox, port=WEB, **body):
    """Through the ingress, with a new link's token."""
    link = share(sandbox, port, **body)
    site = Site(sandbox.server, "", {"host": host_of(link), "x-paddock-token": link["token"]})
    site.token = link["token"]
    return site


def assert_streams_both_ways(site):
    """Each piece is answered before the next is sent."""
    connection = site.begin("/duplex", {"transfer-encoding": "chunked"})
    upstream = connection.sock.dup()
    response = connection.getresponse()
    for word in b"one", b"two", b"three":
        upstream.sendall(b"%x\r\n%s\r\n" % (len(word), word))
        assert response.read(len(word)) == word.upper()
    upstream.sendall(b"0\r\n\r\n")
    assert response.read() == b""
    upstream.close()
    connection.close()


def assert_echoes(echo):
    for message in "text é", b"", bytes(range(256)) * 4000:
        echo.send(message)
        assert echo.receive() == message
