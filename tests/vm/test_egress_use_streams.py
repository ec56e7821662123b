"""Ordinary use of the gateway: WebSockets, gRPC and server-sent events."""

import collections
import contextlib
import queue
import time

import pytest

import mocks
from egress_fixtures import policy
from harness import FULL_SIZE, PATIENCE, wait_until
from real_clients import install, python_program

pytest_plugins = ["egress_fixtures"]

# Longer than the 30 s that a request's head may take. The other tests run meanwhile.
SILENCE = 610 if FULL_SIZE else 35
VERSIONS = ["http1.1", "http2"]


class EventHost(mocks.Cdn):
    """Sends the events that a test puts in a path's queue, until None."""

    def __init__(self, certificate):
        super().__init__(certificate)
        self.events = collections.defaultdict(queue.Queue)
        self.authorizations = {}

    def serve(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as stream:
            EventPage(stream, ("", 0), self)


class EventPage(mocks.Page):
    def answer(self):
        self.server.authorizations[self.path] = self.headers.get_all("Authorization")
        self.reply(200, None, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in iter(self.server.events[self.path].get, None):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


class EventReader:
    """curl in the guest."""

    def __init__(self, guest, host, path, version):
        self.events = host.events[path]
        command = f'curl -fsSN --{version} https://api.test{path} -H "Authorization: Bearer $TOKEN"'
        self.stream = guest.start(command, timeout=f"{SILENCE + 5 * PATIENCE}s")

    def relay(self, text):
        """The host sends nothing more until the guest has this, so none of it may be held back."""
        self.events.put(f"data: {text}\n\n".encode())
        received = b""
        while not received.endswith(b"\n\n"):
            received += self.stream.until("stdout")["data"]
        return received.decode().removeprefix("data: ").removesuffix("\n\n")

    def finish(self):
        self.events.put(None)
        assert self.stream.finish().text == ""


@pytest.fixture(scope="module")
def guest(online_server, real_servers):
    hosts = "ws.test", "api.test"
    credentials = [{"value": real_servers.token, "to": host, "env": "TOKEN"} for host in hosts]
    return online_server.create(network_policy=policy(*hosts, "rpc.test", credentials=credentials))


@pytest.fixture(scope="module")
def websocket_host(real_servers, guest):
    install(guest, "websockets")
    report = real_servers.start_program("websocket_server.py", "11.0.0.31", "ws.test")
    return lambda path: [entry for entry in report() if entry.pop("path") == path]


@pytest.fixture(scope="module")
def event_host(real_servers, internet):
    real_servers.add_address("11.0.0.32", "api.test")
    with contextlib.closing(EventHost(real_servers.certificate)) as host:
        with internet.world.entered():
            host.listen("11.0.0.32", 443)
        yield host


@pytest.fixture(scope="module", autouse=True)
def silent(guest, websocket_host, event_host):
    """Streams that are opened before the first test, and say nothing until the last."""
    websocket = guest.start(python_program("websocket_client.py", "wss://ws.test/silent", SILENCE, 100))
    readers = [EventReader(guest, event_host, f"/silent-{version}", version) for version in VERSIONS]
    assert [reader.relay("before") for reader in readers] == ["before"] * 2
    return websocket, readers, time.monotonic() + SILENCE


@pytest.mark.parametrize(
    "path, code, reason",
    [("/guest-closes", 4001, "the guest is done"), ("/host-closes", 4002, "the host is done")],
)
def test_u6_websocket_frames_pings_and_close_codes(guest, websocket_host, real_servers, path, code, reason):
    sizes = 0, 125, 126, 65536, (64 if FULL_SIZE else 4) << 20
    client = python_program("websocket_client.py", f"wss://ws.test{path}", 0, *sizes)
    *hashes, closed = guest.run(client).text.splitlines()
    assert (len(hashes), closed) == (len(sizes), f"{code} {reason}")
    wait_until(lambda: "closed" in websocket_host(path)[-1], "the host to see the close")
    assert websocket_host(path) == [
        {"authorization": [f"Bearer {real_servers.token}"]},
        *({"sha256": digest} for digest in hashes),
        {"closed": [code, reason]},
    ]


def test_u7_grpc_unary_streaming_and_cancel(guest, real_servers):
    report = real_servers.start_program("grpc_server.py", "11.0.0.33", "rpc.test")
    install(guest, "grpc")
    client = guest.start(python_program("grpc_client.py"), open_stdin=True, timeout=f"{PATIENCE}s")
    process = guest.process_path(client)
    # The client is still connected, so only its cancel can have ended the call.
    with contextlib.suppress(AssertionError):
        wait_until(lambda: {"cancelled": "this call"} in report(), "the cancel to arrive")
    seen = report()
    guest.server.call("POST", process + ":input", b"\n")
    assert seen == [{"reversed": client.finish().text}, {"cancelled": "this call"}]


@pytest.mark.parametrize("version", VERSIONS)
def test_u8_each_event_arrives_by_itself_and_masked(guest, event_host, real_servers, version):
    token = real_servers.token
    reader = EventReader(guest, event_host, f"/{version}", version)
    for text in "one", "x" * 100_000, f"almost {token[:-1]}", "last":
        assert reader.relay(text) == text
    assert reader.relay(f"key {token}") == "key " + "*" * len(token)
    reader.finish()
    assert event_host.authorizations[f"/{version}"] == [f"Bearer {token}"]


def test_u8_events_go_on_after_a_long_silence(silent):
    _, readers, end = silent
    time.sleep(max(0, end - time.monotonic()))
    for reader in readers:
        assert reader.relay("after") == "after"
        reader.finish()


def test_u6_websocket_goes_on_after_a_long_silence(silent, websocket_host):
    digest, closed = silent[0].finish().text.splitlines()
    assert {"sha256": digest} in websocket_host("/silent")
    assert closed == "4001 the guest is done"
