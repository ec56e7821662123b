"""A sandbox, and the connections that it makes for us."""

import copy
import json
import select
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wire
from server import PATIENCE, Failure, Server

RELAY_PORT = 7007  # On the guest's own loopback.


class Stopped(Exception):
    """The guest's program got an error. A hang is a `Failure` instead."""


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    body: str


class Guest:
    def __init__(self, server: Server, policy: object = None) -> None:
        self.server = server
        self.id = server.create(policy)
        source = Path(__file__).with_name("probe.py").read_text()
        self.probe = self.start("python3", "-c", source, str(PATIENCE), str(RELAY_PORT))

    @property
    def path(self) -> str:
        return f"/v1/sandboxes/{self.id}"

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        arguments = ["exec", self.id, "-u", "root", "--", *command]
        return self.server.start_cli(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def start_relay(self) -> subprocess.Popen[bytes]:
        """To the probe that came with a snapshot's memory, and has the sockets that it had then."""
        return self.start("bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{RELAY_PORT}; cat <&0 >&3 & cat <&3")

    def act(self, verb: str, **options: object) -> Any:
        return self.server.finish(self.server.call("POST", f"{self.path}:{verb}", options), f"the {verb}")

    def roll_back(self, label: str) -> None:
        self.probe.kill()
        self.probe.communicate()
        self.act("rollback", snapshot_name=label)
        self.probe = self.start_relay()

    def fork(self, **options: object) -> "Guest":
        [result] = self.act("fork", **options)["results"]
        if result["error"]:
            raise Failure(result["error"]["message"])
        child = copy.copy(self)
        child.id = result["sandbox_id"]
        child.probe = child.start_relay()
        return child

    def call(self, function: str, *arguments: object) -> Any:
        assert self.probe.stdin and self.probe.stdout
        self.probe.stdin.write(json.dumps([function, *arguments]).encode() + b"\n")
        self.probe.stdin.flush()
        if not select.select([self.probe.stdout], [], [], 10 * PATIENCE)[0]:
            raise Failure("the guest does not answer")
        if not (line := self.probe.stdout.readline()):
            raise Failure(f"the guest's probe has ended: {self.server.log_file.read_text()[-1000:]}")
        answer = json.loads(line)
        if "error" in answer:
            raise (
                TimeoutError(f"{function} got no answer") if answer["timed_out"] else Stopped(answer["error"])
            )
        return answer["value"]

    def shell(self, command: str) -> str:
        code, output = self.call("shell", command)
        if code != 0:
            raise Stopped(output)
        return str(output)

    def set_policy(self, policy: object) -> None:
        self.server.call("PATCH", self.path, {"network_policy": {"mode": "set", "policy": policy}})

    def tcp(self, host: str, port: int) -> "Connection":
        return Connection(self, self.call("connect", host, port))

    def tls(self, host: str, name: str = "", port: int = 443, roots: str | None = None) -> "Connection":
        """It trusts only the gateway, or only `roots`."""
        connection = self.tcp(host, port)
        self.call("secure", connection.handle, name or host, ["http/1.1"], roots)
        return connection

    def http2(self, host: str) -> "Connection":
        connection = self.tcp(host, 443)
        self.call("secure", connection.handle, host, ["h2"], None)
        return connection.send(wire.http2_opening())

    def get(self, host: str, target: str = "/", *lines: str) -> Response:
        return self.tls(host).ask(wire.request(host, target, *lines))

    def delete(self) -> None:
        self.probe.kill()
        self.probe.communicate()
        self.server.call("DELETE", self.path)


class Connection:
    def __init__(self, guest: Guest, handle: int) -> None:
        self.guest = guest
        self.handle = handle
        self.buffer = ""
        self.outcomes: dict[int, Response | None] = {}

    def send(self, data: str, times: int = 1) -> "Connection":
        self.guest.call("send", self.handle, data, times)
        return self

    def fill(self, patience: float = PATIENCE) -> None:
        data = self.guest.call("receive", self.handle, patience)
        if not data:
            raise Stopped("the connection ended")
        self.buffer += data

    def take(self, count: int) -> str:
        while len(self.buffer) < count:
            self.fill()
        taken, self.buffer = self.buffer[:count], self.buffer[count:]
        return taken

    def take_through(self, end: str) -> str:
        while end not in self.buffer:
            self.fill()
        return self.take(self.buffer.index(end) + len(end))

    def echoes(self, text: str = "ping\0") -> bool:
        return self.send(text).take(len(text)) == text

    def has_ended(self) -> bool:
        """It reads what was on its way, which is little."""
        return bool(self.guest.call("drain", self.handle, 16 << 20) < 16 << 20)

    def head(self) -> Response:
        first, *lines = self.take_through("\r\n\r\n").strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        return Response(int(first.split()[1]), headers, "")

    def response(self) -> Response:
        response = self.head()
        response.body = self.take(int(response.headers.get("content-length", 0)))
        while "transfer-encoding" in response.headers:
            size = int(self.take_through("\r\n"), 16)
            response.body += self.take(size + 2)[:-2]
            if size == 0:
                break
        return response

    def ask(self, request: str) -> Response:
        return self.send(request).response()

    def greet(self, hello: str) -> str:
        """Raises unless a TLS server answers."""
        if self.send(hello).take(1) != "\x16":
            raise Stopped("a TLS alert")
        return self.buffer

    def stream(self, stream: int, frames: str = "") -> Response:
        """Sends HTTP/2 frames, and reads until that stream has a status. Raises if it is reset first."""
        self.send(frames)
        while stream not in self.outcomes:
            head = self.take(9).encode("latin-1")
            payload = self.take(int.from_bytes(head[:3], "big"))
            kind, number = head[3], int.from_bytes(head[5:], "big")
            if kind == wire.HEADERS:
                self.outcomes.setdefault(number, Response(wire.status_in(payload), {}, ""))
            elif kind == wire.RESET:
                self.outcomes.setdefault(number, None)
        outcome = self.outcomes[stream]
        if outcome is None:
            raise Stopped("the stream was reset")
        return outcome
