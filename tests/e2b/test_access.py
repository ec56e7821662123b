"""Who reaches a sandbox through E2B's API: keys, tokens, and ports with and without them."""

import json
import re

import httpx
import pytest
from e2b import AuthenticationException, Sandbox, SandboxException

from harness import ROOT, wait_until
from sdks import control, envd, fetch, pointed_at
from tenants import new_key, new_tenant

# Answers with the request's headers. With a second argument, in TLS.
ECHO = """
import http.server, json, ssl, sys
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("set-cookie", "a=b")
        self.end_headers()
        self.wfile.write(json.dumps({k.lower(): v for k, v in self.headers.items()}).encode())
    do_POST = do_GET
server = http.server.HTTPServer(("ADDRESS", int(sys.argv[1])), Echo)
if sys.argv[2:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("ready", flush=True)
server.serve_forever()
"""


def serve(sbx, arguments, address="127.0.0.1"):
    sbx.files.write("echo.py", ECHO.replace("ADDRESS", address))
    command = sbx.commands.run(f"python3 echo.py {arguments}", background=True, timeout=0)
    next(iter(command))
    command.disconnect()


def routes_in(*patterns):
    """Each route of E2B's API, as the source has it."""
    source = "".join(file.read_text() for pattern in patterns for file in ROOT.glob(f"src/api/e2b/{pattern}"))
    return re.findall(r'\{"([A-Z]+)",\s+"(/[^"]*)",\s+(?:Credential::)?api_key', source), source


def test_every_route_refuses_no_key_a_revoked_key_and_another_tenant(server, shared_sbx):
    revoked, stranger = new_key(server), new_tenant(server)
    server.call("DELETE", f"/v1/keys/{revoked.key_id}")
    routes, _ = routes_in("*.cpp")
    assert len(routes) > 40
    for method, pattern in routes:
        path = re.sub(r"\{[\w.]+\}", "x", pattern.replace("{sandbox_id}", shared_sbx.sandbox_id))
        body = None if method == "GET" else {"timeout": 1}
        assert fetch(server, path, method, body).status == 401, pattern
        assert control(revoked, method, path, body).status == 401, pattern
        if "{sandbox_id}" in pattern:
            assert control(stranger, method, path, body).status == 404, pattern
    assert control(stranger, "GET", "/v2/sandboxes").body == []
    assert (
        control(stranger, "GET", f"/sandboxes/metrics?sandbox_ids={shared_sbx.sandbox_id}")["sandboxes"] == {}
    )
    assert shared_sbx.is_running()


def test_every_call_of_envd_needs_this_sandboxs_token(server, shared_sbx, sbx):
    paths = re.findall(r'envd_route\("(/[^"]*)"', routes_in("envd/*.cpp")[1])
    assert len(paths) == 20
    for path in paths:
        for token in None, "", server.key, sbx._envd_access_token:
            body = None if path == "/envs" else {}
            assert envd(server, shared_sbx, path, body, x_access_token=token).status == 401, path
    assert envd(server, shared_sbx, "/health", x_access_token=None).status == 204
    assert envd(server, shared_sbx, "/envs")["E2B_SANDBOX_ID"] == shared_sbx.sandbox_id
    assert envd(server, shared_sbx, "/envs", e2b_sandbox_port=None).status == 400


def test_a_viewer_gets_no_token(server, shared_sbx):
    viewer = new_key(server, "viewer")
    details = control(viewer, "GET", f"/sandboxes/{shared_sbx.sandbox_id}")
    assert details.status == 200 and "AccessToken" not in json.dumps(details.body)
    assert control(viewer, "POST", f"/v2/sandboxes/{shared_sbx.sandbox_id}/connect").status == 403


def test_revoking_a_key_ends_its_tokens_urls_and_streams(server):
    member = new_key(server)
    with Sandbox.create(network={"allow_public_traffic": False}) as mine:
        theirs = Sandbox.connect(mine.sandbox_id, api_key=member.key)
        serve(theirs, "8000")
        url = theirs.download_url("echo.py")
        traffic = {"host": theirs.get_host(8000), "e2b_traffic_access_token": theirs.traffic_access_token}
        assert httpx.get(url).status_code == fetch(server, "/", **traffic).status == 200
        stream = theirs.commands.run("sleep 700", background=True, timeout=0)

        server.call("DELETE", f"/v1/keys/{member.key_id}")
        with pytest.raises(Exception, match="(?i)body|connection|closed|incomplete|terminated"):
            stream.wait()
        with pytest.raises(AuthenticationException):
            theirs.commands.run("true")
        assert (httpx.get(url).status_code, fetch(server, "/", **traffic).status) == (401, 403)
        assert mine.commands.run("echo mine").stdout == "mine\n"

    def routes_used():
        trail = server.call("GET", "/v1/audit?limit=1000")["data"]
        return {entry["route"] for entry in trail if entry["key_id"] == member.key_id}

    wait_until(lambda: {"/process.Process/Start", "/files"} <= routes_used(), "the audit trail")


def test_a_public_port(server, sbx):
    host = sbx.get_host(8000)
    assert host == f"8000-{sbx.sandbox_id}.localhost:{server.address.split(':')[1]}"
    closed = fetch(server, "/", host=host)
    assert (closed.status, closed["port"]) == (502, 8000) and "port is not open" in closed["message"]
    serve(sbx, "8000")
    seen = fetch(server, "/", host=host, x_access_token="the app's own")
    assert (seen["host"], seen["x-access-token"], seen.headers["set-cookie"]) == (
        host,
        "the app's own",
        "a=b",
    )
    assert sbx.traffic_access_token is None

    # By the routing headers, it shares the API's origin.
    seen = envd(server, sbx, "/", port=8000, cookie="console=1")
    assert not {"cookie", "x-access-token"} & set(seen.body) and "set-cookie" not in seen.headers
    assert seen.headers["content-security-policy"] == "sandbox"

    assert server.cli("port", "close", sbx.sandbox_id, "8000").returncode == 0
    assert fetch(server, "/", host=host).status == 403
    sbx.kill()
    gone = {"sandboxId": sbx.sandbox_id, "message": "The sandbox was not found", "code": 502}
    assert fetch(server, "/", host=host).body == gone


def test_guarded_ports_with_a_masked_host_and_tls(server, shared_sbx):
    network = {"allow_public_traffic": False, "mask_request_host": "inside:${PORT}", "https_ports": [8443]}
    with Sandbox.create(network=network, lifecycle={"on_timeout": "pause", "auto_resume": True}) as sbx:
        sbx.commands.run(
            "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout k -out c; " "cat k c >pem"
        )
        serve(sbx, "8443 pem")
        assert {name: sbx.get_info().network[name] for name in network} == network
        sbx.pause()
        host = sbx.get_host(8443)
        for token in "", "wrong", shared_sbx._envd_access_token:
            assert fetch(server, "/", host=host, e2b_traffic_access_token=token).status == 403
        assert sbx.get_info().state == "paused"
        seen = fetch(server, "/", host=host, e2b_traffic_access_token=sbx.traffic_access_token)
        assert (seen["host"], seen["x-forwarded-host"]) == ("inside:8443", host)
        assert "e2b-traffic-access-token" not in seen.body
        assert envd(server, sbx, "/envs", x_access_token=sbx.traffic_access_token).status == 401


def test_ports_on_loopback_can_be_kept_inside(server):
    with Sandbox.create(network={"expose_localhost_ports": False}) as sbx:
        serve(sbx, "8000")
        serve(sbx, "8001", address="0.0.0.0")
        assert [fetch(server, "/", host=sbx.get_host(port)).status for port in (8000, 8001)] == [502, 200]
        assert sbx.get_info().network["expose_localhost_ports"] is False


def test_running_code_always_needs_the_token(server, sbx):
    serve(sbx, "49999")
    native_host = "49999-" + server.call("GET", f"/v1/sandboxes/{sbx.sandbox_id}")["id"].replace("_", "-")
    for host in sbx.get_host(49999), native_host + ".localhost":
        for path in "/execute", "//execute", "/%65xecute", "/execute/", "/contexts/../execute", "/other":
            assert fetch(server, path, "POST", {}, host=host).status == 401, path
        assert fetch(server, "/contexts", host=host).status == 200
        assert (
            fetch(server, "/execute", "POST", host=host, x_access_token=sbx._envd_access_token).status == 200
        )


def test_without_the_operators_setting_nothing_is_public(own_server):
    server = own_server("pool.size = 0\ningress.allow_public = false\n")
    with pointed_at(server), Sandbox.create() as sbx:
        serve(sbx, "49999")
        for refused in fetch(server, "/", host=sbx.get_host(8000)), envd(
            server, sbx, "/contexts", port=49999, x_access_token=None
        ):
            assert refused.status == 403 and "ingress.allow_public" in refused["message"]
        assert envd(server, sbx, "/execute", b"", port=49999).status == 200


def test_replacing_the_operators_key_ends_its_tokens(own_server):
    server = own_server()
    with pointed_at(server):
        sbx = Sandbox.create()
    assert envd(server, sbx, "/envs").status == 200
    server.stop()
    (server.home / "api_key").unlink()
    server.start()
    assert envd(server, sbx, "/envs").status == 401
    with pointed_at(server), Sandbox.connect(sbx.sandbox_id) as again:
        assert again.commands.run("echo ok").stdout == "ok\n"


def test_a_tenants_limits_hold(server):
    tenant = new_tenant(server, sandboxes=1)
    with Sandbox.create(api_key=tenant.key), pytest.raises(SandboxException, match="sandboxes"):
        Sandbox.create(api_key=tenant.key)


def test_a_page_in_a_browser_may_ask(server, shared_sbx):
    page = {"origin": "http://app.test"}
    for path in "/v2/sandboxes", "/process.Process/Start", "/files", "/execute":
        answer = fetch(server, path, "OPTIONS", access_control_request_method="POST", **page)
        assert (answer.status, answer.headers["access-control-allow-origin"]) == (204, "*")
    assert envd(server, shared_sbx, "/envs", **page).headers["access-control-allow-origin"] == "*"
