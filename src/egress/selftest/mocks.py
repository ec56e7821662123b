"""The outside hosts. Each records all that it receives."""

import base64
import contextlib
import gzip
import hashlib
import ipaddress
import secrets
import socket
import ssl
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import network


class Authority:
    """Stands in for the public ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificate = self.issue("mock authority", "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, name: str, *options: str) -> Path:
        """The key is beside the certificate, with the suffix .key."""
        file = self.folder / f"{secrets.token_hex(4)}.pem"
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
        command += ["-subj", f"/CN={name}", "-out", str(file), "-keyout", str(file.with_suffix(".key"))]
        subprocess.run([*command, *options], check=True, capture_output=True)
        return file

    def leaf(self, names: list[str], trusted: bool = True, expired: bool = False) -> Path:
        listed = ",".join(f"IP:{name}" if name[-1].isdigit() else f"DNS:{name}" for name in names)
        signer = ["-CA", str(self.certificate), "-CAkey", str(self.certificate.with_suffix(".key"))]
        extensions = ["-addext", f"subjectAltName={listed}", "-addext", "basicConstraints=critical,CA:FALSE"]
        extensions += ["-addext", "authorityKeyIdentifier=none"] if expired else []
        file = self.issue("mock host", *extensions, *(signer if trusted and not expired else []))
        if expired:
            again = ["openssl", "x509", "-in", str(file), "-days", "-1", *signer]
            file.write_bytes(subprocess.run(again, check=True, capture_output=True).stdout)
        return file


def tls_context(certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context


def in_background(work: Callable[..., object], *arguments: object) -> None:
    def until_it_fails() -> None:
        with contextlib.suppress(OSError, ValueError):
            work(*arguments)

    threading.Thread(target=until_it_fails, daemon=True).start()


class Mock:
    def __init__(self) -> None:
        self.log: list[Any] = []
        self.open: set[socket.socket] = set()
        self.sockets: list[socket.socket] = []

    def listen(self, address: str, *ports: int) -> None:
        for port in ports:
            self.sockets.append(socket.create_server((address, port), backlog=1024))
            in_background(self.accept_all, self.sockets[-1])

    def accept_all(self, listener: socket.socket) -> None:
        while True:
            in_background(self.attend, listener.accept()[0])

    def attend(self, connection: socket.socket) -> None:
        self.open.add(connection)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.serve(connection)
        finally:
            self.open.discard(connection)
            connection.close()

    def serve(self, connection: socket.socket) -> None:
        raise NotImplementedError

    def close(self) -> None:
        for listener in self.sockets:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()


class Sink(Mock):
    """Takes anything, and sends it back."""

    def serve(self, connection: socket.socket) -> None:
        self.log.append(f"a connection to {connection.getsockname()}")
        while data := connection.recv(65536):
            self.log.append(data[:200])
            connection.sendall(data)


class Resolver(Mock):
    """Every name under .test is the CDN's, unless `names` has other addresses for it, or an alias."""

    def __init__(self) -> None:
        super().__init__()
        self.names: dict[str, list[str]] = {}
        self.records: dict[tuple[str, int], bytes] = {}
        self.seconds_to_live = 0
        self.sockets.append(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        self.sockets[0].bind((network.RESOLVER, 53))
        in_background(self.answer_all)

    def answer_all(self) -> None:
        while True:
            query, sender = self.sockets[0].recvfrom(4096)
            if not sender:
                return
            self.log.append(query)
            self.sockets[0].sendto(self.answer(query), sender)

    def answer(self, query: bytes) -> bytes:
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode().lower())
            at += query[at] + 1
        name, kind = ".".join(labels), int.from_bytes(query[at + 1 : at + 3], "big")
        found = self.names.get(name, [network.CDN] if name.endswith(".test") else [])
        records = [self.record(name, kind, self.records[name, kind])] if (name, kind) in self.records else []
        if found and found[0].endswith(".test"):
            records.append(self.record(name, 5, wire_name(found[0])))
            name, found = found[0], self.names.get(found[0], [network.CDN])
        for address in map(ipaddress.ip_address, found):
            if kind == {4: 1, 6: 28}[address.version]:
                records.append(self.record(name, kind, address.packed))
        head = query[:2] + struct.pack("!5H", 0x8180 if found or records else 0x8183, 1, len(records), 0, 0)
        return head + query[12 : at + 5] + b"".join(records)

    def record(self, name: str, kind: int, data: bytes) -> bytes:
        return wire_name(name) + struct.pack("!HHIH", kind, 1, self.seconds_to_live, len(data)) + data


def wire_name(name: str) -> bytes:
    return b"".join(bytes([len(label)]) + label.encode("latin-1") for label in name.split(".")) + b"\0"


@dataclass
class Request:
    method: str
    target: str
    headers: list[tuple[str, str]]
    body: bytes = b""

    def all(self, name: str) -> list[str]:
        return [value for field, value in self.headers if field.lower() == name]


class Cdn(Mock):
    """One address and one certificate for many names. It serves whichever the request's Host asks for."""

    def __init__(self, certificate: Path) -> None:
        super().__init__()
        self.tls = tls_context(certificate)
        self.requests: list[Request] = []
        self.streamed = 0

    def serve(self, connection: socket.socket) -> None:
        first = connection.recv(200, socket.MSG_PEEK)
        if not first:
            return
        self.log.append(first)
        with self.tls.wrap_socket(connection, server_side=True) if first[0] == 22 else connection as stream:
            Page(stream, ("", 0), self)  # type: ignore[arg-type]


class Page(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Cdn  # type: ignore[assignment]

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[[], None]:
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self.answer

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        while trailer := self.rfile.readline().strip():
            self.server.log.append(trailer)
        return body

    def answer(self) -> None:
        request = Request(self.command, self.requestline.split()[1], self.headers.items())
        self.server.log.append(request)
        self.server.requests.append(request)
        request.body = self.read_body()
        url = urlsplit(self.path)
        option = parse_qs(url.query).get("with", [""])[0]
        if url.path == "/echo":
            self.echo(option)
        elif url.path == "/redirect":
            self.reply(302, b"", {"Location": option})
        elif url.path == "/bytes":
            self.stream(int(option))
        elif url.path == "/websocket":
            self.relay()
        else:
            self.reply(200, f"hello from {self.headers['Host']}".encode())

    def reply(self, status: int, body: bytes | None, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if body is not None:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body or b"")

    def echo(self, how: str) -> None:
        text = str(self.headers).encode()
        if how == "header":
            self.reply(200, b"", {"X-Seen": self.headers.get("Authorization", "")})
        elif how in ("gzip", "br"):
            self.reply(200, gzip.compress(text) if how == "gzip" else text, {"Content-Encoding": how})
        elif how == "chunks":
            self.reply(200, None, {"Transfer-Encoding": "chunked"})
            for at in range(0, len(text), 7):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(text[at : at + 7]), text[at : at + 7]))
                time.sleep(0.005)
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.reply(200, base64.b64encode(text) if how == "base64" else text)

    def stream(self, size: int) -> None:
        self.reply(200, None, {"Content-Length": str(size)})
        for at in range(0, size, 65536):
            self.server.streamed += self.wfile.write(bytes(min(65536, size - at)))

    def relay(self) -> None:
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.reply(
            101, None, {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Accept": accept}
        )
        self.close_connection = True
        while data := self.connection.recv(65536):
            self.wfile.write(data)
