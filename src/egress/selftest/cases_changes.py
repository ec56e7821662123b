import os
import signal
import time
from collections.abc import Callable

import wire
from guest import Connection
from network import SINK
from server import wait_until
from testbed import A, Testbed, W, policy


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


def e41(t: Testbed) -> None:
    """A policy tightened after a snapshot holds from the first packet of a wake or a rollback"""
    tighten_between(t, lambda: t.guest.act("suspend"), lambda: t.guest.act("wake"))
    tighten_between(t, lambda: t.guest.act("checkpoint", label="loose"), lambda: t.guest.roll_back("loose"))


def tighten_between(t: Testbed, save: Callable[[], object], restore: Callable[[], object]) -> None:
    t.resolver.names["db.test"] = [SINK]
    authorization = t.allow_with_key("c.test", "db.test:5432")
    kept, web, database = (t.guest.call("resolve", name) for name in (A, "c.test", "db.test"))
    with_key, raw = t.guest.tls(kept, A), t.guest.tcp(database, 5432)
    with_key.ask(wire.request(A, "/", authorization))
    t.control(t.key in str(t.cdn.requests))
    t.control(raw.echoes())

    # It is saved in the middle of this, so it sends before any command could reach it.
    t.cdn.requests.clear()
    t.guest.call("hammer", [(database, 5432, "\0"), (web, 80, wire.request("c.test"))])
    try:
        wait_until(lambda: t.cdn.requests, "traffic to flow")
        t.controls += 1
        save()
        t.allow(A)
        wait_until(lambda: not t.cdn.open and not t.sink.open, "its connections to close")
        heard = len(t.sink.log), len(t.cdn.log)
        restore()
        t.new_entries()
        t.logged("no_rule")
    finally:
        t.guest.call("hammer", [])
    t.fails(raw.echoes)
    t.fails(lambda: with_key.ask(wire.request(A, "/", authorization)))
    t.expect((len(t.sink.log), len(t.cdn.log)) == heard, "nothing arrives under the old policy")
    t.refusals += 3

    t.refused(lambda: t.guest.tls(web, "c.test").ask(wire.request("c.test")), "no_rule")
    t.refused(lambda: t.guest.tcp(database, 5432).echoes(), "no_rule")
    t.control(t.guest.tls(kept, A).ask(wire.request(A, "/", authorization)))
    t.expect(t.key not in str(t.cdn.requests), "the credential does not come back")
    t.refusals += 1


def e42(t: Testbed) -> None:
    """A fork has its own identity and policy, and none of its parent's connections, which go on"""
    t.resolver.names["db.test"] = [SINK]
    request = wire.request(A, "/", t.allow_with_key("db.test:5432"))
    cached = t.guest.call("resolve", A)
    with_key, raw, silent = t.guest.tls(A), t.guest.tcp("db.test", 5432), t.guest.tcp("db.test", 5432)
    t.control(with_key.ask(request))
    t.control(raw.echoes() and silent.echoes())
    t.guest.call("begin_receiving", silent.handle)

    heard = len(t.sink.log), len(t.cdn.log)
    # The twin's policy allows those connections, and still they are not its own.
    child, twin = t.forked_guest(network_policy=policy()), t.forked_guest()
    for fork in child, twin:
        t.fails(lambda: fork.call("finish_receiving", silent.handle))
        t.fails(Connection(fork, raw.handle).echoes)
        t.fails(lambda: Connection(fork, with_key.handle).ask(request))
        t.refusals += 3
    t.expect((len(t.sink.log), len(t.cdn.log)) == heard, "nothing arrives from an inherited socket")
    identity = "cat /proc/sys/kernel/hostname /etc/machine-id /proc/sys/kernel/random/boot_id"
    names = {name for guest in (t.guest, child, twin) for name in guest.shell(identity).split()}
    t.expect(len(names) == 9, f"each has its own host name, machine id and boot id: {names}")

    t.refused(lambda: child.tls(cached, A).ask(request), "no_rule", child)
    t.refused(lambda: child.get(A), "no_rule", child)
    child.set_policy(policy(A))
    t.control(child.tls(cached, A).ask(request))
    t.expect(t.key not in str(t.cdn.requests[-1]), "the parent's placeholder earns the child nothing")
    t.refusals += 1

    for connection in twin.tls(cached, A), with_key:
        t.cdn.requests.clear()
        connection.ask(request)
        t.control(t.key in str(t.cdn.requests))
    t.control(raw.echoes())
    t.control(t.guest.call("finish_receiving", silent.send("!").handle) == "!")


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
