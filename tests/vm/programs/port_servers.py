"""In a guest: a web server on each kind of address, and some raw TCP servers."""

import base64
import hashlib
import http.server
import json
import socket
import socketserver
import threading
import time
import urllib.parse

SEEN = []


def pour(write):
    while True:
        write(bytes(65536))


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.dispatch

    def log_message(self, *_):
        pass

    def dispatch(self):
        url = urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        SEEN.append(self.path)
        getattr(self, "serve_" + url.path.strip("/").replace("/", "_"), self.describe_request)()

    def pieces(self):
        if self.headers["transfer-encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            yield self.rfile.read(int(self.headers["content-length"] or 0))

    def answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def describe_request(self):
        self.answer(
            {
                "method": self.command,
                "target": self.requestline.split()[1],
                "headers": {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers},
                "sha256": hashlib.sha256(b"".join(self.pieces())).hexdigest(),
                "address": self.server.server_address[0],
            }
        )

    def serve_seen(self):
        self.answer(SEEN)

    def serve_raw(self):
        """Answers with exactly the bytes that it is asked for, and reads no body."""
        first, repeated = (base64.b64decode(self.query.get(name, "")) for name in ("first", "repeated"))
        self.wfile.write(first + repeated * int(self.query["times"]))
        self.close_connection = True

    def serve_duplex(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        for piece in self.pieces():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece.upper()))
        self.wfile.write(b"0\r\n\r\n")

    def serve_ticks(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        while True:
            self.wfile.write(b"data: tick\n\n")
            time.sleep(0.2)

    def serve_flood(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        pour(self.wfile.write)

    def serve_deaf(self):
        threading.Event().wait()

    def serve_json_version(self):
        host = self.headers["host"]
        self.answer({"Browser": "mock", "webSocketDebuggerUrl": f"ws://{host}/socket"})

    def serve_json_list(self):
        host = self.headers["host"]
        page = {"webSocketDebuggerUrl": f"ws://{host}/socket", "url": f"ws://{host}/kept"}
        self.answer([{**page, "devtoolsFrontendUrl": f"/devtools/inspector.html?ws={host}/socket"}])

    def serve_json_new(self):
        self.answer({"padding": "x" * 2**20})

    def serve_socket(self):
        """Its first message has the request's headers. Then it echoes each frame."""
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("connection", "Upgrade")
        self.send_header("upgrade", "websocket")
        self.send_header(
            "sec-websocket-accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        if offered := self.headers["sec-websocket-protocol"]:
            self.send_header("sec-websocket-protocol", offered.split(",")[0])
        self.end_headers()
        self.send_frame(
            0x81, json.dumps({name.lower(): text for name, text in self.headers.items()}).encode()
        )
        self.close_connection = True
        while head := self.rfile.read(2):
            size = head[1] & 127
            size = int.from_bytes(self.rfile.read(2 if size == 126 else 8)) if size > 125 else size
            mask = int.from_bytes((self.rfile.read(4) * (size // 4 + 1))[:size])
            self.send_frame(head[0], (int.from_bytes(self.rfile.read(size)) ^ mask).to_bytes(size))
            if head[0] == 0x88:
                return

    def send_frame(self, first_byte, data):
        size = len(data)
        extended = b"\x7e" + size.to_bytes(2) if size < 65536 else b"\x7f" + size.to_bytes(8)
        self.wfile.write(bytes([first_byte]) + (bytes([size]) if size < 126 else extended) + data)


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        while data := self.rfile.read1():
            self.wfile.write(data)


class Digest(socketserver.StreamRequestHandler):
    """Answers only after the end of its input."""

    def handle(self):
        self.wfile.write(hashlib.file_digest(self.rfile, "sha256").hexdigest().encode())


class Slow(socketserver.StreamRequestHandler):
    """Its first line has the seconds to wait, and perhaps "mute". The rest's digest goes into SEEN."""

    def handle(self):
        seconds, *is_mute = self.rfile.readline().split()
        if is_mute:
            self.request.shutdown(socket.SHUT_WR)
        time.sleep(int(seconds))
        SEEN.append(hashlib.file_digest(self.rfile, "sha256").hexdigest())


class Flood(socketserver.StreamRequestHandler):
    def handle(self):
        pour(self.wfile.write)


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients leave abruptly, on purpose."""


for host, port, handler in [
    ("127.0.0.1", 8000, Web),
    ("::1", 8001, Web),
    ("0.0.0.0", 8002, Web),
    ("::", 8003, Web),
    ("127.0.0.1", 9000, Echo),
    ("127.0.0.1", 9001, Digest),
    ("127.0.0.1", 9002, Flood),
    ("127.0.0.1", 9003, Slow),
]:
    Server.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    threading.Thread(target=Server((host, port), handler).serve_forever).start()
print("ready")
