import contextlib
import time

import wire
from guest import Stopped
from network import LINK_LOCAL, NODE, SINK
from server import PATIENCE, wait_until
from testbed import MAX_CONNECTIONS, MIB_PER_SECOND, PUBLIC, A, Testbed, W, policy

GATEWAY = "192.0.0.1"


def e44(t: Testbed) -> None:
    """A sandbox cannot reach another, pass for it, or inherit what a deleted one had"""
    authorization = t.allow_with_key()
    t.allow(PUBLIC)
    other = t.another_guest(policy(A, credentials=[{"secret": "k", "env": "KEY"}]))
    address = other.call("resolve", A)
    other.get(A, "/", authorization)
    t.control(t.key in str(t.cdn.requests.pop()))

    # Both have the same IP and hardware address already. Neither is what the gateway goes by.
    t.guest.tls(A, roots=t.roots).ask(wire.request(A, "/", authorization))
    t.expect(t.key not in str(t.cdn.requests), "the same addresses earn no credential")
    for neighbour in GATEWAY, "192.0.0.6":
        t.refused(lambda: t.guest.tcp(neighbour, 22).echoes(), "private_address")
    t.guest.shell("ip address add 192.0.0.6/32 dev eth0")
    with contextlib.suppress(Stopped, TimeoutError):
        t.guest.call("connect", SINK, 22, "192.0.0.6")
        t.expect(False, "a forged source gets no connection")
    t.guest.shell("ip address del 192.0.0.6/32 dev eth0")

    t.others.pop().delete()
    heir = t.another_guest()
    t.refused(lambda: heir.tls(address, A), "no_rule", heir)
    t.control(t.guest.tcp(SINK, 22).echoes())


def e45(t: Testbed) -> None:
    """The API, the host's own ports, vsock and link-local hosts are shut, by name and by address"""
    t.allow(PUBLIC, "node.test:*", NODE, "127.0.0.0/8", LINK_LOCAL)
    api_port = int(t.server.address.split(":")[1])
    for address in NODE, GATEWAY, LINK_LOCAL:
        for port in 22, api_port:
            t.refused(lambda: t.guest.tcp(address, port).ask(wire.request(address)), "private_address")
    for address in NODE, "127.0.0.1", LINK_LOCAL:
        t.resolver.names.update({"node.test": [address], "rebound.test": [address]})
        t.refused(lambda: t.guest.call("resolve", "rebound.test"), "private_address", resolves=True)
        for port in 80, api_port:
            t.refused(
                lambda: t.guest.tcp("node.test", port).ask(wire.request("node.test")),
                "private_address",
                resolves=True,
            )
    for port in 1, 2, 52, 1024:
        t.fails(lambda: t.guest.call("vsock", port))
    t.control(t.guest.tcp(SINK, 22).echoes())


def e46(t: Testbed) -> None:
    """Past its limits on connections, lookups, names or bandwidth, only that sandbox is slowed"""
    t.allow(A, W)
    neighbour = t.another_guest(policy(A))
    neighbour.get(A)
    memory, descriptors = t.gateway_load()

    def is_limited() -> None:
        t.logged("limit")
        t.refusals += 1
        t.control(neighbour.get(A))

    t.guest.call("hold_many", t.guest.call("resolve", A), 443, 2 * MAX_CONNECTIONS)
    t.expect(t.gateway_load()[1] <= descriptors + MAX_CONNECTIONS + 5, "its descriptors are bounded")
    is_limited()
    t.guest.call("close_all")

    # A slow guest may stay under a rate, which is no fault.
    names = [f"n{i}.w.test" for i in range(400)]
    if "\x15" in t.guest.call("greet_many", [(name, wire.client_hello(name)) for name in names]):
        is_limited()
    if 2 in t.guest.call("ask_many", [wire.dns_query(A)] * 4000):
        is_limited()
    time.sleep(1)

    size = 4 * MIB_PER_SECOND << 20
    download = t.guest.tcp(A, 80)
    began = time.monotonic()
    t.control(
        t.guest.call("drain", download.send(wire.request(A, f"/bytes?with={size}")).handle, size) >= size
    )
    t.expect(time.monotonic() - began > 2.5, "a download keeps to the rate")
    t.refusals += 1
    t.expect(t.gateway_load()[0] < memory + 64, "its memory is bounded")


def e47(t: Testbed) -> None:
    """Stalls, unread replies, endless headers and floods of frames meet a deadline or a cap"""
    t.allow(A)
    t.guest.get(A)
    gateway, (memory, _) = t.server.gateway(), t.gateway_load()
    stalled = [
        t.guest.tcp(A, 443),
        t.guest.tcp(A, 443).send(wire.client_hello(A)),
        t.guest.tls(A).send("GET / HTTP/1.1\r\nHost: a"),
        t.guest.http2(A).send(wire.frame(wire.HEADERS, 0, 1, wire.header_block([(":method", "GET")]))),
    ]

    streamed = t.cdn.streamed
    t.guest.tls(A).send(wire.request(A, f"/bytes?with={1 << 30}"))
    t.guest.http2(A).stream(1, wire.headers(1, A, f"/bytes?with={1 << 30}"))

    def has_stopped() -> bool:
        before = t.cdn.streamed
        time.sleep(1)
        return t.cdn.streamed == before

    wait_until(has_stopped, "the host to be held back")
    t.expect(0 < t.cdn.streamed - streamed < 64 << 20, "a guest that does not read holds the host back")
    t.refusals += 1

    opening = wire.frame(wire.HEADERS, 0, 1, wire.header_block([(":method", "GET")]))
    resets = "".join(
        wire.headers(i, A) + wire.frame(wire.RESET, 0, i, wire.number(8, 4)) for i in range(1, 6000, 2)
    )
    for connection, flood, times in (
        (t.guest.tls(A).send("GET / HTTP/1.1\r\n"), "X: " + "x" * 1000 + "\r\n", 200),
        (
            t.guest.tls(A).send(wire.request(A, "/", "Transfer-Encoding: chunked", method="POST") + "1;"),
            "x" * 1000,
            200,
        ),
        (t.guest.http2(A).send(opening), wire.frame(wire.CONTINUATION, 0, 1), 200),
        (t.guest.http2(A), resets, 1),
    ):
        with contextlib.suppress(Stopped):
            connection.send(flood, times)
        t.expect(connection.has_ended(), "a flood ends its connection")
        t.refusals += 1

    dripped = t.guest.tcp(A, 80).send("GET / HTTP/1.1\r\nX")
    for _ in range(5):
        dripped.send(": " + "x" * 15_000 + "\r\nX")
    answer = dripped.response()
    t.expect("too long" in answer.body, f"a head that comes in parts has the same cap: {answer}")

    for connection in stalled:
        with contextlib.suppress(Stopped):
            while True:
                connection.fill(PATIENCE + 30)
        t.refusals += 1
    t.expect(
        t.server.gateway() == gateway and t.gateway_load()[0] < memory + 64, "the gateway stays up and small"
    )
    t.control(t.guest.get(A))


def e48(t: Testbed) -> None:
    """A flood of denials is logged escaped, without query strings, bounded, and counted"""
    t.refused(lambda: t.guest.tcp(SINK, 80).ask(wire.request(SINK, "/?token=hunter2")), "no_rule")
    t.allow("GET a.test/pub")
    connection = t.guest.tls(A)
    connection.ask(wire.request(A, "/\xff\x9b2J?token=hunter2"))
    connection.ask(wire.request("b.test", "/?token=hunter2"))
    t.fails(lambda: t.guest.tcp(A, 443).greet(wire.client_hello("\x1b[2J\r\nforged line")))
    t.allow()
    entries = t.new_entries()
    t.guest.call("ask_many", [wire.dns_query(f"\x1b[2J\n{i}.b.test") for i in range(5000)])
    flood = t.new_entries()
    t.expect(sum(entry["count"] for entry in flood) == 5000, "every denial is counted")
    t.expect(
        len(flood) < 5000 and any(entry["verdict"] == "dropped" for entry in flood), "the log is bounded"
    )
    texts = [value for entry in entries + flood for value in entry.values() if isinstance(value, str)]
    t.expect(all(text.isascii() and text.isprintable() for text in texts), "it is printable")
    t.expect(not any("hunter2" in text for text in texts), "it has no query")
    t.refusals += 4
    t.control(any(entry["path"] == "/%FF%9B2J" for entry in entries))
