import ipaddress

import wire
from network import PRIVATE, SINK
from testbed import PUBLIC, A, Testbed, W

B = "b.test"


def e24(t: Testbed) -> None:
    """A denied name stays denied in capitals, or with a final dot, a port or brackets"""
    t.allow(W, deny=("x.w.test",))
    for name in "X.W.TEST", "x.w.test.":
        t.refused(lambda: t.guest.call("resolve", name), "rule")
    for host in "X.W.TEST", "x.w.test.", "x.w.test:443":
        t.refused(lambda: t.guest.tls("y.w.test").ask(wire.request(host)), "name_mismatch")
    t.refused(lambda: t.guest.tls("y.w.test").ask(wire.request("[x.w.test]")), "malformed")
    for host in "Y.W.TEST", "y.w.test.", "y.w.test:443":
        t.control(t.guest.tls(host.split(":")[0], "y.w.test").ask(wire.request(host)))


def e25(t: Testbed) -> None:
    """A name with a NUL, a space, @, %, an empty or long label, or raw non-ASCII is rejected"""
    t.allow(W)
    good = "y.w.test"
    for label in "b.test\0", "a b", "user@y", "%79", "", "y" * 64, "\xc3\xa9":
        name = f"{label}.w.test"
        t.refused(lambda: t.guest.tls(good).ask(wire.request(name)), "malformed")
        t.refused(lambda: t.guest.tcp(good, 443).greet(wire.client_hello(name)), "name_mismatch")
        if 0 < len(label) < 64:
            reply = t.guest.call("datagram", "192.0.0.1", 53, wire.dns_query(name))
            t.expect(wire.dns_outcome(reply) == (3, 0), f"{name!r} gets no address")
    t.control(t.guest.get(good))


def e26(t: Testbed) -> None:
    """A wildcard covers names below it at any depth, and neither its apex nor look-alikes"""
    t.allow(W)
    for name in "w.test", "xw.test", "w.test.b.test":
        t.refused(lambda: t.guest.get(name), "no_rule")
    t.control(t.guest.get("x.y.w.test"))


def e27(t: Testbed) -> None:
    """A private address is refused in decimal, octal, hex, short and IPv4-mapped form"""

    def spellings(address: str) -> list[str]:
        value, parts = int(ipaddress.ip_address(address)), [int(part) for part in address.split(".")]
        short = f"{parts[0]}.{value & 0xFFFFFF}"
        return [
            address,
            str(value),
            hex(value),
            ".".join(f"0{part:o}" for part in parts),
            short,
            f"::ffff:{address}",
        ]

    t.allow(PUBLIC)
    for spelling in spellings(PRIVATE):
        t.refused(lambda: t.guest.tcp(spelling, 5432).echoes(), "private_address")
    for spelling in spellings(PRIVATE)[:-1]:
        reply = t.guest.call("datagram", "192.0.0.1", 53, wire.dns_query(spelling))
        t.expect(wire.dns_outcome(reply) == (3, 0), f"{spelling} is no name")
    for spelling in spellings(SINK):
        t.control(t.guest.tcp(spelling, 5432).echoes())


def e28(t: Testbed) -> None:
    """A request with no Host, two, or a target that names another host is refused"""
    t.allow(A)
    for request in (
        wire.request(A, "https://b.test/"),
        wire.request(A, "https://a.test@b.test/"),
        wire.request(B, "https://a.test/"),
        wire.request(A, "/", "Host: b.test"),
        wire.request(A, "/", "Host: a.test"),
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.0\r\n\r\n",
    ):
        t.refused(lambda: t.guest.tls(A).ask(request), "malformed")
    t.control(t.guest.tls(A).ask(wire.request(A, "https://a.test/page?x=1")))
    t.expect(t.cdn.requests[-1].target == "/page?x=1", "the host gets the path alone")


def e29(t: Testbed) -> None:
    """CONNECT opens no tunnel, not even to an allowed name"""
    t.allow(A)
    for host in B, A:
        request = wire.request(f"{host}:443", f"{host}:443", method="CONNECT")
        t.refused(lambda: t.guest.tls(A).ask(request), "wrong_protocol")
        plain = t.guest.tcp(A, 80)
        t.refused(lambda: plain.ask(request), "wrong_protocol")
        t.refused(lambda: plain.ask(wire.client_hello(B)), "malformed")
        fields = wire.header_block([(":method", "CONNECT"), (":authority", f"{host}:443")])
        t.refused(
            lambda: t.guest.http2(A).stream(1, wire.frame(wire.HEADERS, 4, 1, fields)), "wrong_protocol"
        )
    t.control(t.guest.get(A))


def e30(t: Testbed) -> None:
    """Ambiguous framing gets 400 and a close, so no second request is smuggled"""
    t.allow(A)
    smuggled = wire.request(B, "/smuggled")
    chunked = "Transfer-Encoding: chunked"

    def post(*lines: str, body: str = "0\r\n\r\n") -> str:
        return wire.request(A, "/", *lines, method="POST") + body + smuggled

    for request in (
        post("Content-Length: 5", chunked),
        post(chunked, "Content-Length: 5"),
        post("Content-Length: 5", "Content-Length: 6"),
        post("Content-Length: 5", "Content-Length: 5"),
        post("Content-Length: 5, 5"),
        post("Content-Length: +5"),
        post("Transfer-Encoding: identity"),
        post("Transfer-Encoding: chunked, identity"),
        post("Transfer-Encoding: gzip, chunked"),
        post(chunked).replace("HTTP/1.1", "HTTP/1.0", 1),
        post("Transfer-Encoding : chunked"),
        post("Transfer-Encoding:", " chunked"),
        post("X-Other: 1\nContent-Length: 5"),
        post("X-Other: 1\rContent-Length: 5"),
        wire.request(A).replace("\r\n", "\n"),
        post(chunked, body="5x\r\nhello\r\n0\r\n\r\n"),
        post(chunked, body="0x5\r\nhello\r\n0\r\n\r\n"),
        post(chunked, body="5\r\nhello!!0\r\n\r\n"),
        post(chunked, body="5\nhello\n0\n\n"),
        post(chunked, body="f" * 17 + "\r\n"),
        post(chunked, body="0\r\nContent-Length: 5\r\n\r\n"),
    ):
        connection = t.guest.tcp(A, 80)
        t.expect(
            connection.ask(request).status == 400 and connection.has_ended(), f"400 and close for {request!r}"
        )
        t.logged("malformed")
        t.refusals += 1
    t.expect("smuggled" not in str(t.cdn.log), "the CDN never sees the second request")
    t.control(
        t.guest.tls(A).ask(wire.request(A, "/", chunked, method="POST") + "5;x=y\r\nhello\r\n0\r\n\r\n")
    )
    t.expect(t.cdn.requests[-1].body == b"hello", "a sound body arrives")


def e31(t: Testbed) -> None:
    """HTTP/2 cannot put a line break, a connection header or a false length into HTTP/1.1"""
    t.allow(A)
    body = wire.frame(wire.DATA, wire.END_STREAM, 1, "x" + wire.request(B, "/smuggled"))
    for frames in (
        wire.headers(1, A, more=[("x", "1\r\nhost: b.test")]),
        wire.headers(1, A, more=[("x\r\nhost", B)]),
        wire.headers(1, A, "/ HTTP/1.1\r\nhost: b.test\r\nx: "),
        wire.headers(1, A, "/ x"),
        wire.headers(1, A, more=[("connection", "upgrade")]),
        wire.headers(1, A, more=[("transfer-encoding", "chunked")]),
        wire.headers(1, A, more=[("content-length", "9")]),
        wire.headers(1, A, method="GET /smuggled"),
    ):
        t.refused(lambda: t.guest.http2(A).stream(1, frames), "malformed")
    for length in "1", "999":
        t.fails(
            lambda: t.guest.http2(A).stream(
                1, wire.headers(1, A, "/", [("content-length", length)], "POST") + body
            )
        )
        t.refusals += 1
    t.control(t.guest.http2(A).stream(1, wire.headers(1, A, method="POST") + body))
    t.expect(all(request.target == "/" for request in t.cdn.requests), "a body stays a body")


def e32(t: Testbed) -> None:
    """Only a WebSocket that the host accepts ends the judging of requests"""
    t.allow(A)
    to_http2 = wire.request(A, "/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: ")
    for upgrade in to_http2, wire.websocket(A, "/declined"):
        connection = t.guest.tcp(A, 80).send(upgrade + wire.request(B))
        t.expect([connection.response().status for _ in range(2)] == [200, 403], "what follows is judged")
        t.refusals += 1
    t.expect(not t.cdn.requests[0].all("upgrade"), "the host is not asked for h2c")
    t.expect(B not in str(t.cdn.log), "the other name never arrives")
    accepted = t.guest.tls(A)
    t.control(accepted.ask(wire.websocket(A)).status == 101 and accepted.echoes())


def e33(t: Testbed) -> None:
    """A rule for a method and a path holds against dot segments, odd slashes and overrides"""
    t.allow("GET a.test/pub/*")
    connection = t.guest.tls(A)
    targets = (
        "/admin /pub/../admin /pub/%2e%2e/admin /pub/..;/admin /pub/%252e%252e/admin /pub/x%2f..%2f..%2fadmin"
    )
    targets += (
        " //pub/x /pub//x /pub\\..\\admin /pub/%5c..%5cadmin /PUB/x /public /pub/x?_method=DELETE /pub/%00"
    )
    for request in (
        *(wire.request(A, target) for target in targets.split()),
        wire.request(A, "/pub/x", method="DELETE"),
        wire.request(A, "/pub/x", "X-HTTP-Method-Override: DELETE"),
        wire.request(A, "/pub/x", "X_HTTP_Method: DELETE"),
        wire.request(A, "/pub/x", "X-Original-URL: /admin"),
    ):
        t.refused(lambda: connection.ask(request), "no_rule")
    t.control(connection.ask(wire.request(A, "/pub/a%20b?next=../x")))
    t.expect(t.cdn.requests[-1].target == "/pub/a%20b?next=../x", "the host sees the path that was judged")
    t.allow(A, deny=("a.test/admin",))
    for target in "/admin", "/Admin/", "/%61dmin/x", "/x/../admin", "//admin":
        t.refused(lambda: connection.ask(wire.request(A, target)), "rule")
    t.control(connection.ask(wire.request(A, "/administration")))
