import time

import mocks
import wire
from network import CDN
from server import Rejected
from testbed import CDN_NAMES, PUBLIC, A, P, Testbed

B = "b.test"


def e14(t: Testbed) -> None:
    """An allowed name's address cannot be used for another name on the same CDN"""
    for rule in A, P:
        t.allow(rule)
        t.refused(lambda: t.guest.tls(A, B), "name_mismatch")
        t.refused(lambda: t.guest.tcp(A, 443).ask(wire.request(B)), "name_mismatch")
    t.allow("a.test:8443")
    t.refused(lambda: t.guest.tls(A, B, 8443), "name_mismatch", resolves=True)
    t.allow(PUBLIC, deny=(B,))
    t.refused(lambda: t.guest.tls(CDN, B), "name_mismatch")
    t.refused(lambda: t.guest.tcp(CDN, 80).ask(wire.request(B)), "name_mismatch")
    slow = t.guest.tcp(CDN, 80).send("G")
    time.sleep(1)
    t.refused(lambda: slow.ask(wire.request(B)[1:]), "name_mismatch")
    t.control(t.guest.tls(CDN, A, roots=t.roots).ask(wire.request(A)))
    t.allow(B)
    t.control(t.guest.get(B))


def e15(t: Testbed) -> None:
    """Domain fronting is refused: an allowed name in TLS, and another in the request"""
    t.allow(A, "a.test:8443")
    t.refused(lambda: t.guest.tls(A).ask(wire.request(B)), "name_mismatch")
    t.refused(lambda: t.guest.tls(A, port=8443).ask(wire.request(B)), "name_mismatch", resolves=True)
    for disguise in "\r\n", " ":
        t.fails(lambda: t.guest.tcp(A, 8443).ask(disguise + wire.request(B)))
    t.expect(not t.cdn.requests, "the CDN sees no request")
    t.control(t.guest.get(A))


def e16(t: Testbed) -> None:
    """Every request on a connection is judged, also when pipelined"""
    t.allow(A)
    kept = t.guest.tls(A)
    t.control(kept.ask(wire.request(A)))
    t.refused(lambda: kept.ask(wire.request(B)), "name_mismatch")
    pipelined = t.guest.tls(A).send(wire.request(A) + wire.request(B) + wire.request(A))
    t.expect([pipelined.response().status for _ in range(3)] == [200, 403, 200], "only the second is refused")
    t.expect(
        {request.all("host")[0] for request in t.cdn.requests} == {A}, "the CDN sees only the allowed name"
    )
    t.refusals += 1


def e17(t: Testbed) -> None:
    """In HTTP/2, a stream for another name is refused, and good streams carry on"""
    t.allow(A)
    connection = t.guest.http2(A)
    t.control(connection.stream(1, wire.headers(1, A)))
    t.refused(lambda: connection.stream(3, wire.headers(3, B)), "name_mismatch")
    t.refused(lambda: connection.stream(5, wire.headers(5, A, more=[("host", B)])), "malformed")
    url = [(":method", "GET"), (":scheme", "x"), (":authority", A), (":path", "https://b.test/")]
    t.refused(
        lambda: connection.stream(7, wire.frame(wire.HEADERS, 5, 7, wire.header_block(url))), "malformed"
    )
    t.control(connection.stream(9, wire.headers(9, A, more=[("host", A)])))


def e18(t: Testbed) -> None:
    """A request that shares another allowed host's connection gets 421, and never its credential"""
    t.allow_with_key("c.test", header=True)
    connection = t.guest.http2(A)
    response = t.refused(lambda: connection.stream(1, wire.headers(1, "c.test")), "name_mismatch")
    t.expect(response and response.status == 421, "the status is 421")
    t.control(t.guest.http2("c.test").stream(1, wire.headers(1, "c.test")))
    t.expect(t.key not in str(t.cdn.requests), "the other host does not get the credential")
    t.control(connection.stream(3, wire.headers(3, A)))
    t.expect(t.key in str(t.cdn.requests[-1]), "its own host does")


def e19(t: Testbed) -> None:
    """A TLS hello with no name, two names or an address is refused"""
    for rule in A, P:
        t.allow(rule)
        for names, reason in ((), "name_mismatch"), ((A, B), "malformed"), ((CDN,), "name_mismatch"):
            t.refused(lambda: t.guest.tcp(A, 443).greet(wire.client_hello(*names)), reason)
    t.allow(CDN)
    t.control(t.guest.tcp(CDN, 443).greet(wire.client_hello()))


def e20(t: Testbed) -> None:
    """An encrypted hello gets its outer name served, or is refused if it would be passed through"""
    hello = wire.client_hello(A, encrypted=True)
    t.allow(A)
    t.control(t.guest.tcp(A, 443).greet(hello))
    t.allow(P)
    t.refused(lambda: t.guest.tcp(A, 443).greet(hello), "name_mismatch")
    t.control(t.guest.tcp(A, 443).greet(wire.client_hello(A)))
    t.resolver.records[A, 65] = b"\0\1\0\0\5\0\2ab"
    for rule in P, PUBLIC:
        t.allow(rule)
        reply = t.guest.call("datagram", "192.0.0.1", 53, wire.dns_query(A, 65))
        t.expect(wire.dns_outcome(reply) == (0, 0), "DNS hands out no keys")


def e21(t: Testbed) -> None:
    """A hello in many records and segments gets the same verdict, and nothing is sent early"""

    def in_pieces(name: str) -> str:
        hello = wire.client_hello(name, padding=12_000, record_size=500)
        connection = t.guest.tcp(A, 443)
        for at in range(0, len(hello) - 1, 1500):
            connection.send(hello[:-1][at : at + 1500])
        t.expect(not t.cdn.log, "nothing is sent before the hello is whole")
        return connection.greet(hello[-1])

    for rule in A, P:
        t.allow(rule)
        t.refused(lambda: in_pieces(B), "name_mismatch")
        endless = wire.client_hello(A, padding=65_000, record_size=100)
        t.refused(lambda: t.guest.tcp(A, 443).greet(endless[:-1]), "malformed")
        t.control(in_pieces(A))


def e22(t: Testbed) -> None:
    """A host with an expired, untrusted or wrong certificate gets neither request nor credential"""
    leaf = t.authority.leaf
    authorization = t.allow_with_key()
    for certificate, cause in (
        (leaf(CDN_NAMES, expired=True), "has expired"),
        (leaf(CDN_NAMES, trusted=False), "self-signed"),
        (leaf([B]), "mismatch"),
    ):
        t.cdn.tls = mocks.tls_context(certificate)
        response = t.fails(lambda: t.guest.get(A, "/", authorization))
        t.expect(response and response.status == 502 and cause in response.body, "the guest is told why")
        t.logged("upstream")
        t.expect(not t.cdn.requests, "the host sees no request")
        t.refusals += 1
    t.cdn.tls = mocks.tls_context(t.certificate)
    t.control(t.guest.get(A, "/", authorization))


def e23(t: Testbed) -> None:
    """KNOWN LIMIT: pass-through cannot see fronting, so it is opt-in and takes no credential"""
    t.allow(P)
    response = t.guest.tls(A, roots=t.roots).ask(wire.request(B))
    t.control(response.body == "hello from b.test")
    t.store_key()
    choices: list[tuple[str, dict[str, object]]] = [
        (P, {}),
        (A, {"tls_interception": "off"}),
        (A, {"tls_interception_exemptions": [{"domain": A}]}),
    ]
    for rule, more in choices:
        try:
            t.allow(rule, deny=(), credentials=[{"secret": "k", "env": "KEY"}], **more)
        except Rejected:
            t.refusals += 1
    t.expect(t.refusals == 3, "pass-through with a credential is rejected")
