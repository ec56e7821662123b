"""Guests' ports, through the ingress, through sessions and raw; and TLS on the listener."""

import contextlib
import hashlib
import http.client
import json
import os
import signal
import socket
import ssl
import time
import uuid

import pytest

import network
from guest_ports import (
    DIGEST,
    ECHO,
    SLOW,
    UNUSED,
    Site,
    assert_echoes,
    assert_streams_both_ways,
    connect,
    proxy_of,
    raw,
    share,
    site_of,
    start_servers,
)
from harness import MB, PATIENCE, Home, Sandbox, wait_until
from lifecycles import policy, set_policy
from mocks import Authority, tls_context
from tenants import new_key, new_tenant
from web_sockets import Attachment, Closed, Refused, WebSocket

OK = b"HTTP/1.1 200 OK\r\n"
NO_TOKEN = {"x-paddock-token": None}


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server("pool.size = 0\n")


@pytest.fixture(scope="module")
def box(server):
    return start_servers(server.create())


@pytest.fixture(params=[site_of, proxy_of], ids=["ingress", "session"])
def reach(request):
    return request.param


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def expose(sandbox, port, verb, **body):
    answer = sandbox.server.call("POST", f"{sandbox.path}/ports/{port}/{verb}", body)
    assert answer.status == 200, answer.body
    return answer["exposure"]


def tcp_session(sandbox, port, **options):
    relay = Attachment(sandbox.server, sandbox.session("port", port=port, protocol="tcp"), **options)
    assert relay.frame()["type"] == "attached"
    return relay


class Held:
    """A stream, a WebSocket, and a request that is never answered."""

    def __init__(self, site):
        self.ticks = site.send("/ticks")[1]
        assert self.ticks.readline() == b"data: tick\n"
        self.echo = site.socket()
        self.echo.receive()
        self.unanswered = site.begin("/deaf", {"content-length": "1"})

    def assert_cut(self):
        with pytest.raises(http.client.IncompleteRead):
            self.ticks.read()
        with self.echo:
            assert self.echo.close_code() == 1006
        assert self.unanswered.getresponse().status == 401


def test_a_server_is_reached_on_whichever_address_it_listens(box, reach):
    for port, address in (8000, "127.0.0.1"), (8001, "::1"), (8002, "0.0.0.0"), (8003, "::"):
        assert reach(box, port).json()["address"] == address
    nobody = reach(box, UNUSED).fetch()
    assert nobody.status == 502 and b"nothing listens on port 9999" in nobody.body


def test_a_request_arrives_as_it_was_sent(box, reach):
    site, body = reach(box), os.urandom(5 * MB)
    for method, target in ("PUT", "/a%2Fb/../c//proxy/%C3%A9?x=%20&y=[1]&z=5%&token=mine"), (
        "PROPFIND",
        "/?",
    ):
        seen = site.json(target, method, body, {"x-own": "kept", "x-forwarded-for": "1.2.3.4", "te": "gzip"})
        assert (seen["method"], seen["target"], seen["sha256"]) == (method, target, sha256(body))
        assert (seen["headers"]["host"], seen["headers"]["x-own"]) == ("localhost:8000", "kept")
        assert seen["headers"]["x-forwarded-host"] == site.headers.get("host", box.server.address)
        assert not {"x-forwarded-for", "te"} & set(seen["headers"])
    assert site.json("/", "POST", iter([b"in ", b"chunks"]))["sha256"] == sha256(b"in chunks")
    assert site.json("/", "POST", b"asked", {"expect": "100-continue"})["sha256"] == sha256(b"asked")


def test_one_connection_carries_answers_of_every_framing(box, reach):
    site = reach(box)
    with contextlib.closing(site.connect()) as connection:
        for method, path, status, body in [
            ("GET", raw(OK + b"content-length: 2\r\n\r\nhi" + OK + b"content-length: 0\r\n\r\n"), 200, b"hi"),
            ("HEAD", raw(OK + b"content-length: 2\r\n\r\n"), 200, b""),
            ("GET", raw(b"HTTP/1.1 304 Same\r\ncontent-length: 9\r\n\r\n"), 304, b""),
            ("GET", raw(b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 None\r\n\r\nstray"), 204, b""),
            ("GET", raw(b"HTTP/1.0 404 Old\r\n\r\n", b"0123456789", MB // 2), 404, b"0123456789" * (MB // 2)),
            (
                "GET",
                raw(OK + b"transfer-encoding: chunked\r\n\r\n1;a=b\r\n!\r\n0\r\nx: y\r\n\r\n"),
                200,
                b"!",
            ),
        ]:
            connection.request(method, site.prefix + path, headers=site.headers)
            response = connection.getresponse()
            assert (response.status, response.read() == body, response.will_close) == (status, True, False)


def test_bodies_and_websockets_stream_both_ways(box, reach):
    site = reach(box)
    assert_streams_both_ways(site)
    with site.socket(subprotocols=["vite-hmr"]) as echo:
        echo.receive()
        assert echo.connection.subprotocol == "vite-hmr"
        assert_echoes(echo)


def test_a_server_that_answers_badly_gets_502_or_a_cut(server, box, reach):
    site = reach(box)
    for path in [
        raw(b""),
        raw(b"SSH-2.0-OpenSSH\r\n\r\n"),
        raw(b"HTTP/1.1 099 Low\r\n\r\n"),
        raw(b"HTTP/1.1 101 Unasked\r\nupgrade: websocket\r\n\r\n"),
        raw(b"", b"HTTP/1.1 100 Continue\r\n\r\n", 1000),
        raw(OK, b"name: value\r\n", 100_000),
        raw(OK + b"name: ", b"x", MB),
        raw(OK + b"name: a\rset-cookie: b=c\r\n\r\n"),
        raw(OK + b"name: \0\r\n\r\n"),
        raw(OK + b"content-length: 1\r\ncontent-length: 2\r\n\r\nab"),
        raw(OK + b"content-length: 1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n"),
        raw(OK + b"content-length: -1\r\n\r\n"),
    ]:
        assert site.fetch(path).status == 502, path
    chunked = OK + b"transfer-encoding: chunked\r\n\r\n2\r\nab\r\n"
    for path in [
        raw(OK + b"content-length: 18446744073709551615\r\n\r\nab"),
        raw(chunked),
        raw(chunked + b"zz\r\n"),
        raw(chunked + b"1;", b"x", MB),
        raw(chunked + b"0\r\n", b"trailer: value\r\n", 100_000),
    ]:
        response = site.send(path)[1]
        with pytest.raises(http.client.IncompleteRead) if response.chunked else contextlib.nullcontext():
            while response.read(MB):
                pass
        assert response.chunked or response.length > 0, path
    early = raw(b"HTTP/1.1 413 Large\r\ncontent-length: 2\r\n\r\nno")
    with contextlib.closing(site.begin(early, {"content-length": str(100 * MB)})) as connection:
        connection.send(b"the start")
        response = connection.getresponse()
        assert (response.status, response.read()) == (413, b"no")


def test_clients_that_leave_leave_nothing_open(server, box):
    def open_in_guest():
        return int(box.run("ls -l /proc/1/fd | grep -c socket: || true", user="root").text)

    before = open_in_guest()
    site = site_of(box)
    clients = [site.send(path)[0] for path in ("/ticks", "/flood")] + [site.begin("/deaf", {})]
    clients += [site.begin("/", {"content-length": "9"}), site.socket(), connect(box, ECHO)]
    clients += [tcp_session(box, ECHO)]
    wait_until(lambda: open_in_guest() >= before + len(clients), "the connections")
    for client in clients:
        client.close()
    wait_until(lambda: open_in_guest() <= before, "the connections to end")


def test_a_port_is_private_and_a_link_is_for_one_port_of_one_sandbox(server, box):
    site, mark = site_of(box), f"/{uuid.uuid4()}"
    host = site.headers["host"]
    seconds, key_id, signature = site.token.split(".")
    absent = site.but({"host": f"8000-sbx-{uuid.uuid4()}.localhost"})
    for stranger in [
        site.but(NO_TOKEN),
        site.but({**NO_TOKEN, "authorization": "Bearer " + server.key}),
        site.but({"x-paddock-token": f"{int(seconds) + 1}.{key_id}.{signature}"}),
        site.but({"x-paddock-token": f"{seconds}.{key_id}."}),
        site.but({"host": host.replace("8000-", "8002-", 1)}),
        absent,
    ]:
        assert stranger.fetch(mark).status == 401
        with pytest.raises(Refused, match="401"):
            stranger.socket(mark)
    assert absent.but(NO_TOKEN).fetch().body == site.but(NO_TOKEN).fetch().body
    assert absent.fetch().body == site.but({"x-paddock-token": "wrong"}).fetch().body
    assert mark not in site.but({"host": host.replace("sbx-", "sbx_").upper()}).json("/seen")
    assert new_tenant(server).call("POST", box.path + "/ports/8000/links", {}).status == 404
    assert server.call("POST", box.path + "/ports/8000/links", {"expires_in": "31d"}).status == 400


def test_a_browser_trades_a_link_for_a_cookie(box):
    site = site_of(box)
    browser = site.but({**NO_TOKEN, "accept": "text/html"})
    origin = "http://" + site.headers["host"]
    traded = browser.fetch(f"//elsewhere.test/page?a=1&paddock_token={site.token}")
    assert (traded.status, traded.headers["location"]) == (303, origin + "//elsewhere.test/page?a=1")
    cookie, *attributes = traded.headers["set-cookie"].split("; ")
    assert "HttpOnly" in attributes and "domain" not in str(attributes).lower()
    browser = browser.but({"cookie": "paddock_token=planted; " * 20 + cookie})
    sibling = f"http://8000-sbx-{uuid.uuid4()}.{origin.partition('.')[2]}"
    for headers, status in [
        ({}, 200),
        ({"origin": origin}, 200),
        ({"origin": origin.replace("8000-", "3000-", 1), "sec-fetch-site": "same-site"}, 200),
        ({"origin": "null", "sec-fetch-site": "same-origin"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}, 200),
        ({"origin": sibling}, 401),
        ({"origin": "null", "sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}, 401),
        ({"origin": origin.partition(".")[0] + ".elsewhere.test"}, 401),
        ({"sec-fetch-site": "same-site", "sec-fetch-mode": "no-cors", "referer": sibling + "/"}, 401),
    ]:
        assert browser.fetch(headers=headers).status == status, headers


def test_no_token_reaches_the_guest(box):
    site, proxy = site_of(box), proxy_of(box)
    cookies = f"a=1; paddock_token={site.token}; b=2; __Host-paddock_token={site.token}"
    own = site.but({"cookie": cookies, "authorization": "Basic own"})
    seen = own.json(f"/?x=1&paddock_token={site.token}&y=2")
    assert seen["target"] == "/?x=1&y=2" and site.token not in str(seen)
    assert (seen["headers"]["cookie"], seen["headers"]["authorization"]) == ("a=1; b=2", "Basic own")
    with own.socket(f"/socket?paddock_token={site.token}", origin="http://" + site.headers["host"]) as echo:
        seen = json.loads(echo.receive())
        assert site.token not in str(seen) and seen["origin"] == "http://localhost:8000"
    assert site.token not in str(site.json("/seen"))

    key = box.server.key
    assert key not in str(site.but({"authorization": f"Bearer {key}", "x-api-key": key}).json())
    assert "cookie" not in proxy.but({"cookie": "login=1", "sec-fetch-mode": "cors"}).json()["headers"]

    token = proxy.session["attach"]["token"]
    assert "dpt_" not in str(proxy.json())
    assert proxy.fetch("/?token=" + token).status == 400
    for offered in [token], [token, "own"]:
        with proxy.but({"authorization": None}).socket(subprotocols=offered) as echo:
            assert "dpt_" not in echo.receive() and echo.connection.subprotocol == offered[-1]


def test_a_guests_page_never_has_the_origin_of_the_api(server, box):
    site = site_of(box).but({"authorization": "Bearer " + server.key})
    for path in "/v1/sandboxes", "/openapi.json", "/mcp":
        assert site.json(path)["target"] == path
        assert site.but(NO_TOKEN).fetch(path).status == 401
    assert Site(server, "", {"x-forwarded-host": site.headers["host"]}).json("/openapi.json")["openapi"]
    page = raw(
        b"HTTP/1.1 302 Found\r\nlocation: http://localhost:8000/next\r\ncache-control: public\r\n"
        b'set-cookie: a=1; dOmain = localhost; Path=/\r\nclear-site-data: "*"\r\n\r\n'
    )
    by_link, by_session = site.fetch(page).headers, proxy_of(box).fetch(page).headers
    assert (by_link["location"], by_link["set-cookie"]) == (
        f"http://{site.headers['host']}/next",
        "a=1; Path=/",
    )
    assert "private" in by_link.get_all("cache-control")
    assert by_session["content-security-policy"] == "sandbox"
    assert by_session["set-cookie"].startswith("a=1; Path=/; Path=/v1/sessions/port_")
    assert by_link["clear-site-data"] is by_session["clear-site-data"] is None


def test_open_connections_end_with_the_right_to_them(server, box):
    member = new_key(server)
    expose(box, 8003, "open", visibility="public")
    sites = [
        site_of(Sandbox(member, box.id)),
        site_of(box, 8002),
        site_of(box, 8003).but(NO_TOKEN),
        proxy_of(box),
        site_of(box, expires_in="4s"),
    ]
    held = [Held(site) for site in reversed(sites)]
    relay, kept = tcp_session(box, ECHO), site_of(box).socket()
    assert server.call("DELETE", f"/v1/keys/{member.key_id}").status == 200
    assert expose(box, 8002, "close")["desired_state"] == "closed"
    assert expose(box, 8003, "open")["visibility"] == "private"
    for session in sites[3].session, relay.session:
        assert server.call("DELETE", f"{box.path}/sessions/{session['id']}").status == 200
    for connections in held:
        connections.assert_cut()
    with relay, kept:
        relay.close_code()
        kept.receive()
        assert_echoes(kept)

    assert server.call("POST", box.path + "/ports/8002/links", {}).status == 409
    expose(box, 8002, "open")
    assert [site.fetch().status for site in sites] == [401] * len(sites)
    assert site_of(box, 8002).fetch().status == 200
    assert [exposure["port"] for exposure in server.call("GET", box.path + "/ports")["exposures"]] == [
        8002,
        8003,
    ]


def test_a_raw_connection_carries_early_bytes_and_a_half_close(server, box):
    data = os.urandom(5 * MB)
    with connect(box, DIGEST, early=data[:100]) as tcp:
        tcp.sendall(data[100:])
        tcp.shutdown(socket.SHUT_WR)
        assert tcp.makefile().read() == sha256(data)
    upgrade = {"connection": "upgrade", "upgrade": "tcp"}
    nobody = server.call("POST", f"{box.path}/ports/{UNUSED}/connect", headers=upgrade)
    assert (nobody.status, nobody.details) == (409, {"reason": "port_not_listening"})
    assert server.call("POST", f"{box.path}/ports/{ECHO}/connect").status == 400


def test_a_tcp_session_carries_bytes_until_a_text_frame(server, box):
    with tcp_session(box, DIGEST, transport="first_frame") as relay:
        for piece in b"one", b"", bytes(MB), "end", b"too late":
            relay.send(piece)
        assert (relay.receive().decode(), relay.close_code()) == (sha256(b"one" + bytes(MB)), 1000)
    for port, protocol, code in (UNUSED, "tcp", "backend_stream_error"), (
        8000,
        "http",
        "unsupported_session_kind",
    ):
        with Attachment(server, box.session("port", port=port, protocol=protocol)) as refused:
            assert refused.error() == (code, False)


def test_the_end_of_an_upload_reaches_a_slow_reader(box):
    uploads = [os.urandom(400_000) for _ in range(3)]
    with tcp_session(box, SLOW) as leaves, tcp_session(box, SLOW) as stays, tcp_session(box, SLOW) as mute:
        leaves.send(b"6\n" + uploads[0])
        leaves.close()
        stays.send(b"6\n" + uploads[1])
        stays.send("end")
        mute.send(b"1 mute\n" + uploads[2])
        assert (stays.close_code(), mute.close_code()) == (1000, 1000)
    wait_until(lambda: set(map(sha256, uploads)) <= set(site_of(box).json("/seen")), "the digests", 20)


def test_devtools_urls_point_back_through_the_session(server, box):
    devtools = proxy_of(box, kind="protocol", protocol="cdp")
    place = f"{server.address}{devtools.prefix}"
    url = devtools.json("/json/version")["webSocketDebuggerUrl"]
    assert url == f"ws://{place}/socket"
    with WebSocket(server.address, url, devtools.headers, origin="http://tool.test") as echo:
        assert "origin" not in json.loads(echo.receive())
    (page,) = devtools.json(
        "/json/list", headers={"x-forwarded-host": "front.test", "x-forwarded-proto": "https"}
    )
    place = "front.test" + devtools.prefix
    assert page == {
        "webSocketDebuggerUrl": f"wss://{place}/socket",
        "devtoolsFrontendUrl": f"https://{place}/devtools/inspector.html?wss={place}/socket",
        "url": "ws://localhost:8000/kept",
    }
    assert devtools.fetch("/json/new", "PUT").status == 502
    assert devtools.fetch("/json/list", headers={"x-forwarded-host": "x" * 300}).status == 400
    assert proxy_of(box).json("/json/version")["webSocketDebuggerUrl"] == "ws://localhost:8000/socket"


def test_connections_last_through_a_pause_a_checkpoint_and_a_fork(server, box):
    expose(box, 8001, "open", visibility="public")
    site = site_of(box, 8001)
    with site.socket() as echo:
        echo.receive()
        box.act("pause")
        echo.send("while paused")
        box.act("resume")
        assert echo.receive() == "while paused"
        box.checkpoint()
        (child,) = box.fork()
        assert_echoes(echo)
    copy = site_of(child, 8001)
    assert [copy.but({"x-paddock-token": token}).fetch().status for token in (None, site.token)] == [401, 401]
    assert copy.fetch().status == 200
    child.delete()
    assert copy.fetch().status == 401


def test_access_wakes_a_sandbox_if_its_policy_allows_and_links_outlast_the_server(server, box):
    site, proxy = site_of(box), proxy_of(box)
    with site.socket() as echo, pytest.raises(Closed):
        echo.receive()
        box.act("suspend")
        echo.receive()
    assert server.stop() == 0
    server.start()
    assert (site.fetch().status, proxy.fetch().status) == (503, 409)
    set_policy(box, policy(wake=["access"]))
    assert site.but(NO_TOKEN).fetch().status == 401
    assert box.get()["state"] == "suspended"
    assert site.fetch().status == 200
    box.act("pause")
    assert proxy.fetch().status == 200


def test_tls_on_the_listener(own_server, world, tmp_path):
    authority = Authority(tmp_path)
    certificate = authority.leaf(["api.test", "*.api.test"])
    tls = f'[tls]\ncertificate = "{certificate}"\nkey = "{certificate.with_suffix(".key")}"\n'
    server = own_server(f'pool.size = 0\npublic_url = "https://api.test"\n{tls}')
    server.stop()
    server.address = "0.0.0.0:443"
    server.start().address = "127.0.0.1:443"
    sandbox = start_servers(server.create())
    trust = ssl.create_default_context(cafile=authority.certificate)

    class Remote(Site):
        def connect(self):
            connection = http.client.HTTPConnection(network.NODE, 443, timeout=PATIENCE)
            with world.entered():
                connection.connect()
            if self.is_secure:
                connection.sock = trust.wrap_socket(connection.sock, server_hostname=self.headers["host"])
            return connection

    api = Remote(server, "", {"host": "api.test", "authorization": "Bearer " + server.key})
    site = Remote(server, "", site_of(sandbox).headers)
    Remote.is_secure = False
    assert [remote.fetch("/v1/status").status for remote in (api, site)] == [400, 400]
    Remote.is_secure = True
    assert api.json(sandbox.path)["id"] == sandbox.id
    assert share(sandbox)["base_url"] == f"https://8000-{sandbox.id.replace('_', '-')}.api.test/"
    body = os.urandom(5 * MB)
    seen = site.json("/", "PUT", body)
    assert (seen["sha256"], seen["headers"]["x-forwarded-proto"]) == (sha256(body), "https")
    assert site.fetch(raw(OK + b"\r\n", b"ab", 3 * MB)).body == b"ab" * 3 * MB
    assert server.call("POST", sandbox.path + "/ports/8000/open", {"visibility": "public"}).status == 403

    token = site.headers.pop("x-paddock-token")
    traded = site.fetch("/?paddock_token=" + token, headers={"accept": "text/html"})
    cookie = traded.headers["set-cookie"].split("; ")
    assert cookie[0] == "__Host-paddock_token=" + token and "Secure" in cookie
    # Another sandbox's page can set cookies without the prefix for this host.
    planted = "; paddock_token=planted" * 20
    assert site.fetch(headers={"cookie": cookie[0] + planted}).status == 200
    assert site.fetch(headers={"cookie": "paddock_token=" + token}).status == 401

    other_key = authority.leaf(["api.test"]).with_suffix(".key")
    refused = Home(tmp_path / "other", f'[tls]\ncertificate = "{certificate}"\nkey = "{other_key}"\n').cli(
        "serve"
    )
    assert refused.returncode != 0 and "`tls.certificate` and `tls.key`" in refused.stderr


def test_a_head_that_never_ends_is_refused_however_it_is_cut(server):
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), timeout=PATIENCE) as client:
        client.sendall(b"GET /openapi.json HTTP/1.1\r\nx")
        with contextlib.suppress(ConnectionError):
            for _ in range(4):
                time.sleep(0.05)
                client.sendall(b": " + b"a" * 12_000 + b"\r\nx")
            client.sendall(b": a\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 400"


def test_a_huge_trailer_is_a_clients_error(server):
    body = b"2\r\n{}\r\n0\r\nname: " + b"x" * 70_000 + b"\r\n\r\n"
    head = f"POST /v1/sandboxes HTTP/1.1\r\nauthorization: Bearer {server.key}\r\n"
    head += "content-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n"
    with socket.create_connection(server.address.split(":"), PATIENCE) as tcp:
        os.kill(server.process.pid, signal.SIGSTOP)  # So that it reads all of it at once.
        try:
            tcp.sendall(head.encode() + body)
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        assert tcp.recv(12) == b"HTTP/1.1 400"


def test_the_cli_reads_an_answer_that_comes_with_session_tickets(alone, tmp_path):
    """As from a proxy that ends TLS in front of the server."""
    authority = Authority(tmp_path)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = tls_context(authority.leaf(["127.0.0.1"])).wrap_bio(incoming, outgoing, server_side=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        alone.env["PADDOCK_URL"] = f"https://127.0.0.1:{listener.getsockname()[1]}"
        alone.env.update(PADDOCK_API_KEY="key", SSL_CERT_FILE=str(authority.certificate))
        with alone.popen("ls", "--json") as cli, listener.accept()[0] as tcp:
            while not tls.version():
                tcp.sendall(outgoing.read())
                incoming.write(tcp.recv(65536) or b"it has left")
                with contextlib.suppress(ssl.SSLWantReadError):
                    tls.do_handshake()
            body = b'{"data": [], "next_cursor": null}'
            tls.write(OK + b"content-length: %d\r\n\r\n%s" % (len(body), body))
            tcp.sendall(outgoing.read())
            assert (cli.communicate(timeout=PATIENCE)[0].strip(), cli.returncode) == (b"[]", 0)
