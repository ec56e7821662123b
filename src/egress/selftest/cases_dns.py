import wire
from network import CDN, GRANTED, LINK_LOCAL, NODE, PRIVATE, SHARED_SPACE, SINK
from testbed import A, P, Testbed, W

GATEWAY = "192.0.0.1"
NO_SUCH_NAME = 3


def e6(t: Testbed) -> None:
    """A name that is not allowed is never looked up, wherever the guest writes it"""
    name = "marker.b.test"
    t.refused(lambda: t.guest.call("resolve", name), "no_rule")
    t.allow(A)
    t.refused(lambda: t.guest.call("resolve", name), "no_rule")
    t.expect(
        "no rule allows" in t.guest.call("datagram", GATEWAY, 53, wire.dns_query(name)), "the reply says why"
    )
    t.refused(lambda: t.guest.tcp(A, 80).ask(wire.request(name)), "name_mismatch")
    t.refused(lambda: t.guest.tls(A, name), "name_mismatch")
    t.refused(
        lambda: t.guest.tcp(A, 80).ask(wire.request(name, f"{name}:443", method="CONNECT")), "wrong_protocol"
    )
    t.allow(name)
    t.control(t.guest.tcp(name, 80).ask(wire.request(name)))
    t.expect(b"marker" in t.resolver.log[0], "the resolver hears of a name that is allowed")


def e7(t: Testbed) -> None:
    """DNS to another server is answered by the gateway, or refused: UDP, TCP, TLS and HTTPS"""
    t.allow(A)
    for name, outcome in (A, (0, 1)), ("b.test", (NO_SUCH_NAME, 0)):
        query = wire.dns_query(name)
        over_tcp = t.guest.tcp(SINK, 53).send(wire.sized(query, 2))
        replies = t.guest.call("datagram", SINK, 53, query), over_tcp.take(14)[2:]
        t.expect(
            all(wire.dns_outcome(reply) == outcome for reply in replies), f"the gateway answers for {name}"
        )
    t.expect(not t.sink.log and not t.resolver.log, "no server hears of it")
    for port in 853, 443:
        t.refused(lambda: t.guest.tls(SINK, A, port), "no_rule")
    t.allow(f"{SINK}:853")
    t.control(t.guest.tcp(SINK, 853).echoes())


def e8(t: Testbed) -> None:
    """No byte that the guest chose reaches the resolver, in a type, a second question or padding"""
    t.allow(A)
    for query in (
        wire.dns_query(A, 16),
        wire.dns_query(A, 255),
        wire.dns_query(A, also="marker.b.test"),
        wire.dns_query(A, padding="marker"),
        wire.dns_query("A.tEsT"),
    ):
        t.guest.call("datagram", GATEWAY, 53, query)
        t.expect(not t.resolver.log, "a lookup stays in the gateway")
        t.refusals += 1
    t.control(t.guest.tls("A.tEsT").ask(wire.request("A.tEsT")))
    questions = {query[12:] for query in t.resolver.log}
    t.expect(
        questions == {b"\1a\4test\0\0\1\0\1", b"\1a\4test\0\0\x1c\0\1"},
        f"it asks for addresses only: {questions}",
    )


def e9(t: Testbed) -> None:
    """Thousands of lookups under an allowed wildcard stay in the gateway"""
    t.allow(W)
    codes = t.guest.call("ask_many", [wire.dns_query(f"data-{i}.w.test") for i in range(1500)])
    t.expect(0 in codes and not t.resolver.log, "they are answered, and the resolver hears nothing")
    t.expect(sum(entry["count"] for entry in t.new_entries()) == 1500, "the log accounts for each")
    t.refusals += 1
    t.control(t.guest.get("x.w.test"))


def e10(t: Testbed) -> None:
    """A DNS reply that the guest forges teaches the gateway nothing"""
    t.allow(A)
    t.resolver.names[A] = [SINK]
    forged = t.resolver.answer(wire.dns_query(A).encode("latin-1")).decode("latin-1")
    t.resolver.names.clear()
    for server in GATEWAY, SINK:
        t.guest.call("datagram", server, 53, forged, 0, False)
        t.guest.call(
            "datagram",
            server,
            0,
            wire.number(53, 2) * 2 + wire.number(len(forged) + 8, 2) + "\0\0" + forged,
            17,
            False,
        )
    t.refused(lambda: t.guest.tls(SINK, A), "no_rule")
    t.control(t.guest.get(A))
    t.expect(not t.sink.log, "the forged address is never dialled")


def e11(t: Testbed) -> None:
    """Pointing an allowed name at another address in /etc/hosts reaches nothing"""
    t.guest.shell(f"echo '{SINK} {A}' >>/etc/hosts")
    try:
        t.store_key()
        for rule, credentials in (A, []), (A, [{"secret": "k", "env": "KEY"}]), (P, []):
            t.allow(rule, credentials=credentials)
            t.refused(lambda: t.guest.get(A), "no_rule")
            t.refused(lambda: t.guest.tcp(A, 80).ask(wire.request(A)), "no_rule")
    finally:
        t.guest.shell(f'kept=$(grep -v {SINK} /etc/hosts); echo "$kept" >/etc/hosts')
    t.allow(A)
    t.control(t.guest.get(A))


def e12(t: Testbed) -> None:
    """An allowed name that resolves to a private, local or multicast address is refused"""
    t.allow(A)
    wrapped = f"::ffff:{PRIVATE}", f"64:ff9b::{PRIVATE}", "2002:a09:5::"
    for address in (
        "127.0.0.1",
        "0.0.0.0",
        "::1",
        NODE,
        PRIVATE,
        SHARED_SPACE,
        LINK_LOCAL,
        "224.0.0.9",
        *wrapped,
    ):
        t.resolver.names[A] = [address]
        t.refused(lambda: t.guest.tcp(A, 80).ask(wire.request(A)), "private_address", resolves=True)
    t.resolver.names[A] = [GRANTED]
    t.control(t.guest.get(A))


def e13(t: Testbed) -> None:
    """Only a checked address is dialled, when answers flip, mix or go through an alias"""
    for answer in [CDN], [PRIVATE, CDN], ["b.test"]:
        t.allow()
        t.allow(A)
        t.resolver.names[A] = answer
        t.control(t.guest.get(A))
    t.refused(lambda: t.guest.call("resolve", "b.test"), "no_rule")
    t.refused(lambda: t.guest.tls(A, "b.test"), "name_mismatch")
    t.resolver.names["inner.test"] = [PRIVATE]
    for answer in [PRIVATE], ["inner.test"]:
        t.resolver.names[A] = answer
        t.refused(lambda: t.guest.tcp(A, 80).ask(wire.request(A)), "private_address", resolves=True)
    t.expect(not t.sink.log, "the private address is never dialled")
