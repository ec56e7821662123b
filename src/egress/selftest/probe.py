"""Runs in the guest, as root. Each line of stdin names one of these functions. Bytes travel as Latin-1."""

import contextlib
import json
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TextIO

PATIENCE = float(sys.argv[1])
held: list[socket.socket] = []
hammering = threading.Event()
receiving: dict[int, Future[str]] = {}


def context(roots: str | None, protocols: list[str]) -> ssl.SSLContext:
    made = ssl.create_default_context(cafile=None if roots else "/run/trust/paddock.crt", cadata=roots)
    made.set_alpn_protocols(protocols)
    return made


def connect(host: str, port: int, source: str = "") -> int:
    held.append(socket.create_connection((host, port), 2 if source else PATIENCE, (source, 0)))
    held[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return len(held) - 1


def secure(handle: int, name: str, protocols: list[str], roots: str | None) -> None:
    held[handle].settimeout(PATIENCE)
    held[handle] = context(roots, protocols).wrap_socket(held[handle], server_hostname=name)


def send(handle: int, data: str, times: int = 1) -> None:
    held[handle].settimeout(PATIENCE)
    for _ in range(times):
        held[handle].sendall(data.encode("latin-1"))


def receive(handle: int, patience: float) -> str:
    held[handle].settimeout(patience)
    return held[handle].recv(65536).decode("latin-1")


def begin_receiving(handle: int) -> None:
    """Leaves a thread blocked on it, which sends nothing."""
    receiving[handle] = ThreadPoolExecutor().submit(receive, handle, 10 * PATIENCE)


def finish_receiving(handle: int) -> str:
    return receiving.pop(handle).result(PATIENCE)


def drain(handle: int, most: int) -> int:
    """Reads until the connection ends, or `most` bytes have come."""
    count = 0
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while count < most and (data := receive(handle, PATIENCE)):
            count += len(data)
    return count


def close_all() -> None:
    while held:
        held.pop().close()


def resolve(name: str) -> str:
    return socket.gethostbyname(name)


def datagram(host: str, port: int, data: str, protocol: int = 0, wait: bool = True) -> str:
    kind = socket.SOCK_RAW if protocol else socket.SOCK_DGRAM
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind, protocol) as one:
        one.settimeout(PATIENCE)
        one.connect((host, port, 0, socket.if_nametoindex("eth0")) if ":" in host else (host, port))
        if protocol and ":" not in host:
            one.setsockopt(socket.IPPROTO_IP, 11, 1)  # IP_RECVERR
        one.send(data.encode("latin-1"))
        return one.recv(4096).decode("latin-1") if wait else ""


def ask_many(queries: list[str]) -> list[int]:
    """The code of each reply. They go in bursts that no socket's queue overflows with."""
    codes: list[int] = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as one:
        one.settimeout(PATIENCE)
        one.connect(("192.0.0.1", 53))
        for at in range(0, len(queries), 20):
            for query in queries[at : at + 20]:
                one.send(query.encode("latin-1"))
            codes += [one.recv(512)[3] & 15 for _ in queries[at : at + 20]]
    return codes


def greet_many(greetings: list[tuple[str, str]]) -> list[str]:
    """The first byte that answers each, on port 443 of its host."""
    answers: list[str] = []
    addresses = [resolve(host) for host, _ in greetings]
    for address, (_, data) in zip(addresses, greetings):
        with socket.create_connection((address, 443), PATIENCE) as one:
            one.sendall(data.encode("latin-1"))
            answers.append(one.recv(1).decode("latin-1"))
    return answers


def hold_many(address: str, port: int, count: int) -> None:
    for _ in range(count):
        with contextlib.suppress(ConnectionError):
            connect(address, port)


def hammer(targets: list[tuple[str, int, str]]) -> None:
    """Sends to each in turn in the background, until it is called with none."""

    def keep_sending() -> None:
        for _ in range(10_000):
            for host, port, data in targets if hammering.is_set() else []:
                with contextlib.suppress(OSError), socket.create_connection((host, port), 1) as one:
                    one.sendall(data.encode())
                    one.recv(100)
            time.sleep(0.02)
            if not hammering.is_set():
                return

    if targets:
        hammering.set()
        threading.Thread(target=keep_sending, daemon=True).start()
    else:
        hammering.clear()


def vsock(port: int) -> None:
    with socket.socket(socket.AF_VSOCK) as one:
        one.connect((socket.VMADDR_CID_HOST, port))


def shell(command: str) -> tuple[int, str]:
    done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode, (done.stdout + done.stderr).decode("latin-1")


def serve(calls: TextIO, answers: TextIO) -> None:
    for line in calls:
        function, *arguments = json.loads(line)
        answer: dict[str, Any]
        try:
            answer = {"value": globals()[function](*arguments)}
        except OSError as error:
            answer = {"error": repr(error), "timed_out": isinstance(error, TimeoutError)}
        print(json.dumps(answer), file=answers, flush=True)


def serve_relays(listener: socket.socket) -> None:
    """After a rollback or a fork nobody can attach to this process, so a new command relays for it."""
    while True:
        relay = listener.accept()[0]
        threading.Thread(target=serve, args=(relay.makefile("r"), relay.makefile("w")), daemon=True).start()
        relay.close()


relays = socket.create_server(("127.0.0.1", int(sys.argv[2])))
threading.Thread(target=serve_relays, args=(relays,), daemon=True).start()
serve(sys.stdin, sys.stdout)
