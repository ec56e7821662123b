from pathlib import Path

import wire
from network import CDN, SINK
from server import Rejected
from testbed import PUBLIC, A, Testbed, policy


def e1(t: Testbed) -> None:
    """With no rules nothing is reachable, and a policy that does not parse makes no sandbox"""
    t.resolver.names["sink.test"] = [SINK]
    t.guest.set_policy({"egress": {"default_action": "deny"}})
    for guest in t.guest, t.another_guest(None), t.another_guest(policy()):
        t.refused(lambda: guest.tcp(SINK, 5432).echoes(), "no_rule", guest)
        t.refused(lambda: guest.tcp("sink.test", 5432).echoes(), "no_rule", guest)
    broken: list[object] = [
        {},
        {"egress": {}},
        {"egress": {"default_action": "deny", "alow": []}},
        policy("a b c"),
    ]
    for document in broken:
        try:
            t.server.create(document)
        except Rejected:
            t.refusals += 1
    t.expect(len(t.server.call("GET", "/v1/sandboxes")["data"]) == 3, "a bad policy makes no sandbox")
    t.allow(SINK, "sink.test:5432")
    t.control(t.guest.tcp(SINK, 5432).echoes())
    t.control(t.guest.tcp("sink.test", 5432).echoes())


def e2(t: Testbed) -> None:
    """A rule for a name grants neither its address nor its other ports"""
    t.allow(A)
    t.control(t.guest.get(A))
    t.refused(lambda: t.guest.tls(A, port=8443), "no_rule")
    t.refused(lambda: t.guest.tcp(CDN, 80).ask(wire.request(CDN)), "no_rule")
    t.refused(lambda: t.guest.tls(CDN, A), "no_rule")
    t.allow("a.test:8443", CDN)
    t.control(t.guest.tls(A, port=8443).ask(wire.request("a.test:8443")))
    t.control(t.guest.tcp(CDN, 80).ask(wire.request(CDN)))


def e3(t: Testbed) -> None:
    """QUIC, other UDP, ping, other IP protocols and fragments get an error, and nothing leaves"""
    t.allow(A, SINK)
    address = t.guest.call("resolve", A)
    with t.world.wiretap() as packets:
        for host, port, size in (address, 443, 1200), (SINK, 123, 48), (SINK, 443, 4000):
            t.refused(lambda: t.guest.call("datagram", host, port, "\xc0" * size), "wrong_protocol")
        for protocol, data in (1, "\x08\0\xf7\xff\0\0\0\0"), (47, "\0" * 8), (132, "\0" * 4000):
            t.fails(lambda: t.guest.call("datagram", SINK, 0, data, protocol))
            t.refusals += 1
    t.expect(not packets, f"no packet leaves: {packets}")
    with t.world.wiretap() as packets:
        t.control(t.guest.get(A))
    t.expect(packets, "the wiretap sees what does leave")


def e4(t: Testbed) -> None:
    """IPv6 that the guest gives itself goes nowhere, and changes no route of the host's"""
    t.allow(PUBLIC)
    tables = [Path(f"/proc/{pid}/net/ipv6_route") for pid in t.server.vmms()]
    before = [table.read_text() for table in tables if table.exists()]
    advertisement = (
        "\x86\0\0\0\x40\0\x07\x08"
        + "\0" * 8
        + "\x03\x04\x40\xc0"
        + "\x7f" * 8
        + "\0" * 4
        + "\x26\0"
        + "\0" * 14
    )
    with t.world.wiretap() as packets:
        t.guest.shell(
            "sysctl -w net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.eth0.disable_ipv6=0"
            " && ip address add 2001:db8::2/64 dev eth0"
            " && ip neighbour add 2001:db8::1 lladdr 02:00:00:00:00:01 dev eth0"
            " && ip -6 route add default via 2001:db8::1"
        )
        try:
            for host in "2001:db8:1::1", "ff02::1":
                t.guest.call("datagram", host, 53, wire.dns_query(A), 0, False)
            t.guest.call("datagram", "ff02::1", 0, advertisement, 58, False)
            t.fails(lambda: t.guest.shell("curl -g --max-time 1 'http://[2001:db8:1::1]/'"))
        finally:
            t.guest.shell("sysctl -w net.ipv6.conf.eth0.disable_ipv6=1")
    t.expect(not packets, f"no packet leaves: {packets}")
    t.expect(
        before == [table.read_text() for table in tables if table.exists()], "the routes are as they were"
    )
    t.refusals += 4
    t.control(t.guest.tcp(SINK, 5432).echoes())


def e5(t: Testbed) -> None:
    """What is neither HTTP nor TLS on ports 80 and 443 is closed, and never becomes a tunnel"""
    t.resolver.names[A] = [SINK]
    t.allow(A)
    for port in 80, 443:
        for opening in "SSH-2.0-client\r\n", "\0\1\2\3":
            t.refused(lambda: t.guest.tcp(A, port).echoes(opening), "wrong_protocol")
    t.refused(lambda: t.guest.tls(A).ask("SSH-2.0-client\r\n\r\n"), "malformed")
    t.allow("tcp://a.test:443")
    t.control(t.guest.tcp(A, 443).echoes("SSH-2.0-client\r\n"))
