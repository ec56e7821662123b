import os
import signal
import time

import wire
from network import SINK
from server import wait_until
from testbed import A, Testbed, W


def e39(t: Testbed) -> None:
    """A tighter policy closes a download, a WebSocket, HTTP/2 and raw TCP before it returns"""
    t.resolver.names["db.test"] = [SINK]
    rules = A, "db.test:5432"
    t.allow(*rules)
    download = t.guest.tls(A).send(wire.request(A, f"/bytes?with={1 << 30}"))
    websocket = t.guest.tls(A)
    websocket.ask(wire.websocket(A))
    http2 = t.guest.http2(A)
    http2.stream(1, wire.headers(1, A))
    raw = t.guest.tcp("db.test", 5432)
    raw.echoes()

    t.allow(*rules, "c.test", deny=("b.test",))
    t.control(download.head())
    t.control(t.guest.call("drain", download.handle, 8 << 20) >= 8 << 20)
    t.control(websocket.echoes())
    t.control(http2.stream(3, wire.headers(3, A)))
    t.control(raw.echoes())

    t.allow()
    heard = len(t.sink.log), len(t.cdn.log)
    t.fails(raw.echoes)
    t.fails(websocket.echoes)
    t.fails(lambda: http2.stream(5, wire.headers(5, A)))
    t.expect(download.has_ended(), "the download is cut")
    t.expect((len(t.sink.log), len(t.cdn.log)) == heard, "nothing more arrives")
    t.logged("policy_changed")
    t.refusals += 4


def e40(t: Testbed) -> None:
    """On an open connection, the next request has the rotated credential, or none if revoked"""
    authorization = t.allow_with_key()
    connection = t.guest.tls(A)
    for _ in range(5):
        t.store_key()
        connection.ask(wire.request(A, "/", authorization))
        t.control(t.cdn.requests[-1].all("authorization") == [f"Bearer {t.key}"])
    websocket = t.guest.tls(A)
    websocket.ask(wire.websocket(A).replace("\r\n", f"\r\n{authorization}\r\n", 1))
    t.server.call("DELETE", "/v1/secrets/k")
    connection.ask(wire.request(A, "/", authorization))
    t.expect(t.key not in str(t.cdn.requests[-1]), "a revoked credential is not sent")
    t.fails(websocket.echoes)
    t.refusals += 2


def e43(t: Testbed) -> None:
    """While the gateway or the server is dead nothing leaves, and the same policy comes back"""
    authorization = t.allow_with_key(W, "*.raw.test:5432")
    t.resolver.names["db.raw.test"] = [SINK]
    allowed, cached = t.guest.call("resolve", A), t.guest.call("resolve", "db.raw.test")
    t.guest.call(
        "hammer", [(allowed, 80, wire.request(A)), (allowed, 80, wire.request("b.test")), (SINK, 22, "\0")]
    )

    def traffic_flows() -> None:
        count = len(t.cdn.requests)
        wait_until(lambda: len(t.cdn.requests) > count, "traffic to flow")
        t.controls += 1

    def traffic_stops() -> None:
        time.sleep(0.5)
        count = len(t.cdn.log)
        time.sleep(1.5)
        t.expect(len(t.cdn.log) == count, "nothing leaves")
        t.refusals += 1

    try:
        traffic_flows()
        gateway = t.server.gateway()
        t.expect(gateway, "there is a gateway")
        os.kill(gateway, signal.SIGSTOP)
        traffic_stops()
        os.kill(gateway, signal.SIGKILL)
        traffic_flows()
        t.server.kill()
        traffic_stops()
        t.server.start()
        traffic_flows()
    finally:
        t.guest.call("hammer", [])
    t.expect(not t.sink.log and "b.test" not in str(t.cdn.log), "at no moment is it unfiltered")
    t.control(t.guest.tcp(cached, 5432).echoes())
    t.guest.get(A, "/", authorization)
    t.control(t.key in str(t.cdn.requests))
