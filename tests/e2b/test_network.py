"""E2B's outbound options, header rules, secrets and workload tokens, among mock hosts."""

import asyncio
import base64
import contextlib
import json
import os
import secrets
import subprocess
import sys

import network
import pytest
from cases_credentials import contents_of, memory_of
from e2b import ALL_TRAFFIC, AsyncSandbox, AsyncSecret, Sandbox, Secret, SecretException
from e2b import SecretNotFoundException
from harness import PATIENCE, ROOT, vmm_pid, wait_until
from internet import Proxy
from tenants import new_key, new_tenant
from test_egress_use_git import add_branches, git

from network_mocks import RelyingParty, TlsFront, get_json, issue_of
from sdks import control, fetch, native, run_js

pytest_plugins = ["egress_fixtures"]

DENIED = {"deny_out": [ALL_TRAFFIC]}
LOGIN = {"username": "me", "password": "p@ss"}
IAM = {"tokens": {"cloud": Secret.iam_token(audience=RelyingParty.AUDIENCE, token_type="JWT-SVID")}}
TOKEN = "${e2b.identity.tokens.cloud}"


@pytest.fixture(scope="module")
def server(internet, shared_server):
    internet.resolver.names.update({"granted.test": [network.GRANTED], "proxy.test": [network.SINK]})
    settings = f"allow_private = ['{network.GRANTED_RANGE}']\ndeny = ['c.test', '{network.SINK}:1090']\n"
    return shared_server(internet.config(settings))


@pytest.fixture(scope="module")
def guest():
    """Each test gives it a policy of its own."""
    with Sandbox.create(timeout=3600, iam=IAM) as made:
        yield made


@pytest.fixture
def cdn(internet):
    internet.cdn.requests.clear()
    return internet.cdn


def run(sandbox, command):
    return sandbox.commands.run(command, timeout=PATIENCE).stdout


def statuses(sandbox, *requests):
    """Each is curl's options. Zero stands for no answer."""
    each = " --next ".join(f"-s -o /dev/null -w '%{{http_code}} ' {options}" for options in requests)
    return [int(status) for status in run(sandbox, f"curl {each}; true").split()]


def setting(headers):
    return [{"transform": {"headers": headers}}]


def outbound(sandbox):
    shown = sandbox.get_info().network
    return {key: shown[key] for key in ("allow_out", "deny_out", "rules", "egress_proxy") if key in shown}


def log_of(server, sandbox):
    return server.call("GET", native(server, sandbox).path + "/egress-log?limit=1000")["data"]


def database_has(server, text):
    return any(text.encode() in file.read_bytes() for file in server.home.glob("paddock.db*"))


def test_with_no_options_it_has_the_public_internet_and_no_more(server, guest, internet):
    # This trusts only the host's own authority, as a program that pins does.
    guest.files.write("/tmp/pinned.pem", internet.authority.certificate.read_text())
    pinned = "--cacert /tmp/pinned.pem --capath /nowhere"
    reached = f"{pinned} https://a.test", f"{pinned} https://b.test:8443", f"http://{network.CDN}"
    shut = f"http://{network.PRIVATE}", f"http://{network.GRANTED}", "http://granted.test", "http://c.test"
    assert statuses(guest, *reached, *shut) == [200, 200, 200, 403, 403, 403, 0]
    assert (outbound(guest), guest.get_info().allow_internet_access) == ({}, True)
    logged = {(entry["host"], entry["port"], entry["verdict"]) for entry in log_of(server, guest)}
    assert {("b.test", 8443, "allow"), (network.GRANTED, 80, "deny")} <= logged

    guest.update_network({"allow_out": [ALL_TRAFFIC], **DENIED})
    assert statuses(guest, "http://a.test", f"http://{network.GRANTED}") == [200, 403]
    guest.update_network({"allow_out": [network.GRANTED, network.PRIVATE]})
    assert statuses(guest, f"http://{network.GRANTED}", f"http://{network.PRIVATE}") == [200, 403]

    guest.update_network({"allow_out": ["*.test", "passthrough://b.test"], **DENIED})
    assert statuses(guest, f"{pinned} https://a.test", f"{pinned} https://b.test") == [0, 200]


def test_an_allow_wins_and_the_details_stay_true_through_both_apis(server, guest):
    options = {"allow_out": [network.CDN], "deny_out": ["11.0.0.0/24"]}
    guest.update_network(options)
    assert statuses(guest, "http://a.test", f"http://{network.SINK}") == [200, 403]
    assert outbound(guest) == options

    assert server.cli("egress", "deny", native(server, guest).id, "b.test").returncode == 0
    assert statuses(guest, "http://a.test", "http://b.test", f"http://{network.SINK}") == [200, 0, 403]
    assert outbound(guest) == {"allow_out": [network.CDN], "deny_out": ["b.test", "11.0.0.0/24"]}

    options = {"allow_out": ["a.test", "*.w.test"], **DENIED}
    guest.update_network(options)
    fronted = "-H 'Host: b.test' https://a.test"
    asked = "https://a.test", "http://x.y.w.test", "https://b.test", "https://a.test:8443", fronted
    assert statuses(guest, *asked, f"http://{network.CDN}") == [200, 200, 0, 0, 403, 403]
    assert (outbound(guest), guest.get_info().allow_internet_access) == (options, False)

    guest.update_network({"allow_out": ["*"], "dns_servers": [network.GRANTED], **DENIED})
    asked = "-k https://b.test", "-k https://b.test:8443", f"http://{network.GRANTED}"
    assert statuses(guest, *asked) == [200, 0, 403]
    assert outbound(guest)["allow_out"] == ["*"]


@pytest.fixture(scope="module")
def proxy(internet):
    """On the sink's address: port 1080, and 1081 in TLS."""
    plain = Proxy()
    secure = TlsFront(internet.authority.leaf(["proxy.test"]), (network.SINK, 1080))
    with internet.world.entered():
        plain.listen(network.SINK, 1080, 1090)
        plain.listen(network.PRIVATE, 1080)
        secure.listen(network.SINK, 1081)
    yield plain
    plain.close()
    secure.close()


@pytest.mark.parametrize(
    "change", [{"allow_internet_access": False}, {"egress_proxy": {"address": "proxy.test:1080"}}]
)
def test_an_update_ends_open_connections(guest, internet, change):
    guest.update_network({})
    internet.sink.log.clear()
    script = f"exec 3<>/dev/tcp/{network.SINK}/5432; echo hello >&3; cat <&3; echo ended"
    held = guest.commands.run(script, background=True, timeout=PATIENCE)
    wait_until(lambda: b"hello\n" in internet.sink.log, "the connection")
    guest.update_network({"deny_out": [network.CDN]})
    assert internet.sink.open
    guest.update_network(change)
    assert held.wait().stdout == "hello\nended\n"


def test_a_proxy_carries_what_the_rules_allow_and_nothing_goes_round_it(server, guest, proxy, cdn):
    through = {"address": "proxy.test:1080", **LOGIN}
    rules = {"a.test": setting({"X-Via": "proxy"})}
    guest.update_network(
        {"allow_out": ["a.test", "only-there.example"], **DENIED, "rules": rules, "egress_proxy": through}
    )
    assert statuses(guest, "https://a.test", "http://only-there.example", "http://b.test") == [200, 200, 0]
    assert (proxy.log, cdn.requests[0].all("x-via")) == (["a.test:443", "only-there.example:80"], ["proxy"])
    assert outbound(guest)["egress_proxy"] == {"address": "proxy.test:1080", "username": "me"}
    shown = server.call("GET", native(server, guest).path + "/network-policy")
    assert "p@ss" not in json.dumps(shown.body) and not database_has(server, "p@ss")

    # The native API's edit reads no password and no header's value, and keeps both.
    assert server.cli("egress", "allow", native(server, guest).id, "@public").returncode == 0
    assert statuses(guest, "https://a.test", "http://b.test", "http://granted.test") == [200, 200, 403]
    assert (proxy.log[-1], cdn.requests[-2].all("x-via")) == (f"{network.CDN}:80", ["proxy"])

    cdn.requests.clear()
    for broken, cause in [
        ({"password": "wrong"}, "does not take our login"),
        ({"address": "proxy.test:1099"}, "Connection refused"),
        ({"address": f"{network.PRIVATE}:1080"}, "not on the public internet"),
        ({"address": "proxy.test:1090"}, "the operator allows no"),
        ({"address": "proxy.test:1081", "tls": {"server_name": "other.test"}}, "certificate is not valid"),
    ]:
        guest.update_network({"allow_out": ["a.test"], **DENIED, "egress_proxy": {**through, **broken}})
        assert cause in run(guest, "curl -s http://a.test")
    assert cdn.requests == []


def test_a_proxy_never_sees_a_secret_in_the_clear(server, guest, proxy, cdn):
    server.call("PUT", "/v1/secrets/plain", {"value": "bound-to-http", "destinations": ["http://a.test"]})
    inside = native(server, guest)
    policy = {
        "egress": {"default_action": "deny", "allow": ["a.test"]},
        "credentials": [{"secret": "plain", "header": "X-Key"}],
    }
    for more in {}, {"proxy": {"address": "proxy.test:1080", **LOGIN}}:
        update = {"network_policy": {"mode": "set", "policy": {**policy, **more}}}
        server.finish(server.call("PATCH", inside.path, update))
        assert statuses(guest, "http://a.test") == [200]
    assert [request.all("x-key") for request in cdn.requests] == [["bound-to-http"], []]
    guest.update_network({})
    server.call("DELETE", "/v1/secrets/plain")


def test_a_proxy_in_tls_carries_tls(server, guest, proxy, internet):
    through = {"address": f"{network.SINK}:1081", **LOGIN}
    tls = {"server_name": "proxy.test", "ca_cert": internet.authority.certificate.read_text()}
    rules = {"a.test": setting({"X-Via": "proxy"})}
    guest.update_network({"rules": rules, "egress_proxy": {**through, "tls": tls}})
    proxy.log.clear()
    # The first is terminated, and the second relayed.
    pinned = "--cacert /tmp/pinned.pem"
    guest.files.write("/tmp/pinned.pem", tls["ca_cert"])
    each = "-sS -o /dev/null -w '%{size_download} '"
    asked = "https://a.test/bytes?with=3000000", f"{pinned} https://b.test/bytes?with=300000"
    fetched = run(guest, "curl " + " --next ".join(f"{each} {url}" for url in asked))
    assert (fetched, len(proxy.log)) == ("3000000 300000 ", 2)
    assert outbound(guest)["egress_proxy"]["tls"] == {"server_name": "proxy.test"}

    stranger = internet.authority.leaf(["proxy.test"], trusted=False).read_text()
    guest.update_network({"rules": rules, "egress_proxy": {**through, "tls": {**tls, "ca_cert": stranger}}})
    assert "certificate is not valid" in run(guest, "curl -s https://a.test")
    guest.update_network(
        {"rules": rules, "egress_proxy": {"address": "proxy.test:1081", **LOGIN, "tls": True}}
    )
    assert statuses(guest, "https://a.test") == [200]
    guest.update_network({})
    fds = f"/proc/{server.gateway()}/fd"
    unix = {line.split()[6] for line in open("/proc/net/unix").readlines()[1:]}

    def unix_sockets():
        with contextlib.suppress(FileNotFoundError):
            return sum(os.readlink(f"{fds}/{fd}")[8:-1] in unix for fd in os.listdir(fds))

    wait_until(lambda: unix_sockets() == 1, "the gateway to hold only its line to the server")


def test_only_the_closest_rule_applies_in_https_and_it_allows_nothing(guest, cdn):
    rules = {
        "*.test": setting({"X-Rule": "wide", "X-Wide": "1"}),
        "*.W.test": setting({"X-Rule": "narrow"}),
        "x.w.test": setting({"x-rule": "exact"}),
        "y.w.test": [],
        "b.test": setting({"X-Rule": "not allowed"}),
    }
    guest.update_network({"allow_out": ["a.test", "*.w.test"], **DENIED, "rules": rules})
    asked = [f"https://{host}.test" for host in ("a", "z.w", "x.w", "y.w")]
    asked += ["http://a.test", "-X TRACE https://a.test", "https://b.test"]
    assert statuses(guest, *(f"-H 'X-Rule: own' {url}" for url in asked)) == [200] * 6 + [0]
    assert [request.all("x-rule") + request.all("x-wide") for request in cdn.requests] == [
        ["wide", "1"],
        ["narrow"],
        ["exact"],
        ["own"],
        ["own"],
        ["own"],
    ]
    assert outbound(guest)["rules"]["*.w.test"] == setting({"X-Rule": "narrow"})


def test_a_literal_token_is_kept_from_the_guest_viewers_and_the_database(server, guest, cdn):
    token, key = secrets.token_hex(12), secrets.token_hex(12)
    plain = {"X-Count": "1", "Accept": "application/json", "X-Auth-Mode": "internal"}
    headers = {"Authorization": f"Bearer {token}", "X-Api-Key": key, **plain}
    guest.update_network({"rules": {"a.test": setting(headers)}})
    echoed = run(guest, "curl -sS -H 'Authorization: own' https://a.test/echo")
    assert all(cdn.requests[0].all(name.lower()) == [value] for name, value in headers.items())
    assert all(f"{name}: {value}".lower() in echoed.lower() for name, value in plain.items())

    assert outbound(guest)["rules"] == {"a.test": setting(headers)}
    viewer = new_key(server, "viewer")
    details = control(viewer, "GET", f"/sandboxes/{guest.sandbox_id}")
    assert details["network"]["rules"] == {"a.test": setting(dict.fromkeys(headers, "********"))}
    path = native(server, guest).path
    policy = server.call("GET", path + "/network-policy").body
    seen = echoed + json.dumps([details.body, policy, log_of(server, guest)])
    assert not any(text in seen or database_has(server, text) for text in (token, key))

    policy["header_rules"] = {"b.test": {"Authorization": None}}
    moved = server.call("PATCH", path, {"network_policy": {"mode": "set", "policy": policy}})
    assert (moved.status, "needs a value" in moved["message"]) == (400, True)


def test_secrets_are_filled_in_and_a_change_holds_at_once(server, guest, cdn):
    first, second = secrets.token_hex(12), secrets.token_hex(12)
    Secret.create("Key", first)
    Secret.create("short", "eu")
    headers = {
        "X-Pair": f"{Secret.fill('KEY')}/{Secret.fill('short')}/${{other}}",
        "X-Region": Secret.fill("short"),
    }
    guest.update_network({"rules": {"a.test": setting(headers)}})

    def sent():
        echoed = run(guest, "curl -sS -H 'X-Pair: own' https://a.test/echo")
        assert "x-region: eu" in echoed.lower() and first not in echoed and second not in echoed
        return cdn.requests[-1].all("x-pair")

    assert sent() == [f"{first}/eu/${{other}}"]
    assert log_of(server, guest)[-1]["secrets"] == ["key", "short"]
    Secret.update("key", second)
    assert sent() == [f"{second}/eu/${{other}}"]
    assert Secret.destroy("key")
    assert sent() == []
    guest.update_network({"allow_out": ["a.test"], **DENIED, "rules": {"a.test": setting(headers)}})


def test_a_bound_secret_stays_bound(server, guest, cdn):
    body = {"value": secrets.token_hex(12), "destinations": ["GET x.w.test"]}
    assert server.call("PUT", "/v1/secrets/bound", body).status == 200
    rotated = Secret.update("bound", value := secrets.token_hex(12))
    assert (rotated.version, server.call("GET", "/v1/secrets/bound")["destinations"]) == (2, ["GET x.w.test"])
    headers = setting({"X-Key": Secret.fill("bound")})
    with pytest.raises(Exception, match="is bound to GET x.w.test"):
        guest.update_network({"rules": {"a.test": headers}})
    guest.update_network({"rules": {"*.w.test": headers}})
    assert statuses(guest, "https://x.w.test", "-d a https://x.w.test", "https://y.w.test") == [200] * 3
    assert [request.all("x-key") for request in cdn.requests] == [[value], [], []]


def test_a_randomized_placeholder_is_swapped_only_where_the_guest_sends_it(server, guest, cdn):
    secret = Secret.create("random", value := secrets.token_hex(12), randomized_placeholder=True)
    placeholder = Secret.fill(secret)
    assert Secret.get_info("random").placeholder == placeholder and "random" not in placeholder
    forged = placeholder[:-2] + ("1}" if placeholder[-2] == "0" else "0}")
    for text, cause in (Secret.fill("random"), "no secret random"), (forged, "no secret's"):
        with pytest.raises(Exception, match=cause):
            guest.update_network({"rules": {"a.test": setting({"X-Key": text})}})
    guest.update_network({"rules": {"a.test": setting({"X-Key": f" is {placeholder}"})}})
    asked = f"-H 'X-Key: is {placeholder}' https://a.test", "-H 'X-Key: own' https://a.test", "https://a.test"
    assert statuses(guest, *asked) == [200] * 3
    Secret.update(secret.secret_id, "another value")
    assert statuses(guest, asked[0]) == [200]
    assert [request.all("x-key") for request in cdn.requests] == [
        [f"is {value}"],
        [],
        [],
        ["is another value"],
    ]
    assert outbound(guest)["rules"] == {"a.test": setting({})}
    assert not database_has(server, placeholder[-20:])


def test_secrets_have_ids_versions_metadata_and_pages(server):
    own = {"api_key": new_tenant(server).key}
    made = Secret.create("One", "1", {"a": "b"}, **own)
    assert (made.name, made.version, made.metadata, made.secret_id[:4]) == ("one", 1, {"a": "b"}, "sec_")
    with pytest.raises(SecretException, match="409"):
        Secret.create("ONE", "2", **own)
    second = Secret.update(made.secret_id, "2", **own)
    assert (second.version, second.metadata, second.created_at) == (2, {"a": "b"}, made.created_at)
    assert Secret.update("one", "3", {}, **own).metadata == {}
    for name in "two", "three":
        Secret.create(name, "value", **own)
    pages = Secret.list(limit=2, **own)
    assert [secret.name for secret in pages.next_items()] == ["one", "three"] and pages.has_next
    assert [secret.name for secret in pages.next_items()] == ["two"] and not pages.has_next

    # To another tenant it is not there.
    assert not any(Secret.exists(key) or Secret.destroy(key) for key in ("one", made.secret_id, "no name!"))
    with pytest.raises(SecretNotFoundException):
        Secret.update(made.secret_id, "4")
    assert Secret.destroy(made.secret_id, **own) and not Secret.exists("one", **own)


def test_roles_and_tenants_are_as_in_the_native_api(server, guest):
    Secret.create("guarded", "a value of ours")
    member, viewer, stranger = new_key(server, "member"), new_key(server, "viewer"), new_tenant(server)
    body = {"name": "new", "value": "a new value"}
    changes = ("POST", "/secrets"), ("POST", "/secrets/guarded"), ("DELETE", "/secrets/guarded")
    assert [control(member, method, path, body).status for method, path in changes] == [403] * 3
    assert "placeholder" not in control(viewer, "GET", "/secrets/guarded").body
    assert control(member, "GET", "/secrets/guarded?includePlaceholder=true").status == 403
    assert fetch(server, "/secrets").status == 401
    path = f"/sandboxes/{guest.sandbox_id}/network"
    assert [control(key, "PUT", path, {}).status for key in (member, viewer, stranger)] == [204, 403, 404]
    theirs = {"templateID": "base", "network": {"rules": {"a.test": setting({"A": Secret.fill("guarded")})}}}
    assert "no secret guarded" in control(stranger, "POST", "/v2/sandboxes", theirs)["message"]


def with_header(name, value):
    return {"rules": {"a.test": setting({name: value})}}


BAD_NETWORKS = [
    ({"allowOut": ["a.test"]}, "must hold 0.0.0.0/0"),
    ({"allowOut": ["a b!"], "denyOut": [ALL_TRAFFIC]}, "not a valid destination"),
    ({"allowOut": "a.test"}, "allowOut"),
    ({"denyOut": ["a.test"]}, "addresses and CIDR"),
    ({"dnsServers": ["::1"]}, "IPv4"),
    ({"rules": {"*": []}}, "a name or *.NAME"),
    ({"rules": {"a.test": [], "A.test.": []}}, "two header rules"),
    ({"rules": {"a.test": [{"transform": {"body": "x"}}]}}, "means nothing"),
    ({"rules": {"a.test": setting({"A": "1"}) + setting({"a": "2"})}}, "twice"),
    (
        {"allowOut": ["passthrough://a.test"], "denyOut": [ALL_TRAFFIC], **with_header("A", "1")},
        "passed through",
    ),
    (with_header("A", "hush\r\nB: 1"), "one line"),
    (with_header("A: 1\r\nB", "hush"), "not a header's name"),
    (with_header("Host", "hush"), "writes that one itself"),
    (with_header("A", "hush ${e2b.secrets.a"), "closing"),
    (with_header("A", "hush ${e2b.other}"), "a placeholder is"),
    (with_header("A", "hush ${e2b.secrets.missing}"), "no secret missing"),
    (with_header("A", "hush ${e2b.identity.tokens.missing}"), "not registered"),
    ({"egressProxy": {"address": "me:hush@proxy.test:1080"}}, "HOST:PORT"),
    ({"egressProxy": {"address": "proxy.test"}}, "HOST:PORT"),
    ({"egressProxy": {"address": "proxy.test:1", "password": "hush"}}, "needs a user"),
    ({"egressProxy": {"address": "proxy.test:1", "tls": {"enabled": False, "serverName": "a"}}}, "enabled"),
    ({"egressProxy": {"address": "proxy.test:1", "tls": {"enabled": True, "caCert": "hush"}}}, "PEM"),
]


def test_bad_options_are_refused_by_their_cause_and_change_nothing(server, guest):
    guest.update_network(DENIED)
    sandboxes = server.listed()
    token = {"audience": "a", "tokenType": "JWT-SVID"}
    creates = [({"network": options}, cause) for options, cause in BAD_NETWORKS] + [
        ({"iam": {"tokens": {"a": {**token, "tokenType": "X509"}}}}, "JWT-SVID"),
        ({"iam": {"tokens": {"a": {**token, "audience": ""}}}}, "audience"),
        ({"iam": {"tokens": {"a}": token}}}, "token's name"),
        ({"iam": {"tokens": dict.fromkeys("abcdef", token)}}, "at most 5"),
    ]
    asked = [("POST", "/v2/sandboxes", {"templateID": "base", **body}, cause) for body, cause in creates]
    asked += [("PUT", f"/sandboxes/{guest.sandbox_id}/network", *case) for case in BAD_NETWORKS]
    asked += [
        ("POST", "/secrets", {"name": "sec_a", "value": "hush"}, "secret's name"),
        ("POST", "/secrets", {"name": "a"}, "value"),
        ("POST", "/secrets", {"name": "a", "value": "hush\nhush"}, "one line"),
        ("POST", "/secrets", {"name": "a", "value": "hush", "metadata": {"a": "b" * 1025}}, "metadata"),
    ]
    for method, path, body, cause in asked:
        answer = control(server, method, path, body)
        assert answer.status == 400 and cause in answer["message"] and "hush" not in answer["message"], (
            body,
            answer,
        )
    assert (outbound(guest), server.listed()) == (DENIED, sandboxes)


def test_the_async_sdk(cdn):
    async def main():
        secret = await AsyncSecret.create("async", "a value for async")
        options = {
            "allow_out": lambda given: list(given.rules),
            **with_header("X-Key", AsyncSecret.fill(secret)),
        }
        async with await AsyncSandbox.create(network=options, allow_internet_access=False) as sandbox:
            script = "curl -s https://a.test http://b.test; true"
            assert (await sandbox.commands.run(script)).stdout == "hello from a.test"
            await sandbox.update_network({})
            assert (await sandbox.commands.run("curl -s http://b.test")).stdout == "hello from b.test"
        assert await AsyncSecret.destroy(secret.secret_id)

    asyncio.run(main())
    assert cdn.requests[0].all("x-key") == ["a value for async"]


@pytest.fixture(scope="module")
def party(internet, server):
    with contextlib.closing(RelyingParty(internet, server.url)) as made:
        yield made


def test_the_js_sdk(party, proxy, cdn):
    run_js("network.test.mjs")
    assert [request.all("x-key") for request in cdn.requests] == [["first value"], ["second value"], []]
    assert proxy.log[-1] == f"{network.CDN}:80"


def test_the_example_pushes_with_a_token_that_the_guest_never_has(server, nginx):
    repository = nginx.folder / f"git/{secrets.token_hex(8)}.git"
    repository.mkdir(parents=True)
    git(repository, "init", "--bare", "--initial-branch=main")
    add_branches(repository, ["main"])
    # It holds the answer to the push back, so that the guest can be searched while it lives.
    hook = "#!/bin/sh\n: >pushed; for i in $(seq 1200); do [ -e searched ] && break; sleep 0.1; done\n"
    nginx.write(repository / "hooks/post-receive", hook).chmod(0o755)
    others = server.machines()
    command = [sys.executable, ROOT / "examples/git_push.py", f"https://git.test/{repository.name}"]
    env = {**os.environ, "GIT_TOKEN": nginx.token}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as example:
        try:
            wait_until(lambda: (repository / "pushed").exists() or example.poll() is not None, "the push")
            (machine,) = set(server.machines()) - set(others)
            held = [*memory_of(vmm_pid(machine)), *contents_of(machine / "scratch.ext4")]
        finally:
            (repository / "searched").touch()
        output = example.communicate(timeout=PATIENCE)[0]
    commit = git(repository, "rev-parse", "from-a-sandbox").decode().strip()
    assert (example.returncode, output) == (0, f"pushed {commit} to from-a-sandbox\n")
    login = base64.b64encode(f"x-access-token:{nginx.token}".encode()).decode()
    assert nginx.saw(
        method="POST", target=f"/{repository.name}/git-receive-pack", authorization=f"Basic {login}"
    )
    found = [any(text.encode() in part for part in held) for text in (commit, nginx.token, login)]
    assert found == [True, False, False]
    assert not any(secret.name.startswith("git-push") for secret in Secret.list().next_items())


def test_the_issuer_follows_the_public_url(own_server):
    other = own_server("pool.size = 0\npublic_url = 'https://Paddock.example.com:8443/'")
    found = get_json(other.url + "/.well-known/openid-configuration")
    assert found["issuer"] == "https://paddock.example.com:8443"
    (key,) = get_json(found["jwks_uri"].replace(found["issuer"], other.url))["keys"]
    assert set(key) == {"kty", "n", "e", "kid", "use", "alg"} and key["alg"] == "RS256"


def presented(sandbox):
    return json.loads(run(sandbox, "curl -sS https://sts.test"))


def test_each_sandbox_has_its_own_token_and_never_sees_it(server, guest, party):
    # Last in the file, as it leaves the server with other settings.
    guest.update_network({"rules": {"sts.test": setting({"Authorization": "Bearer junk"})}})
    assert presented(guest) == {"error": "DecodeError"}
    guest.update_network({"rules": {"sts.test": setting({"Authorization": f"Bearer {TOKEN}"})}})

    def check(sandbox):
        answer = presented(sandbox)
        assert answer["claims"]["sub"] == f"spiffe://127.0.0.1/default/{sandbox.sandbox_id}"
        assert set(answer["echo"]) == {"*"}
        return answer

    claims = check(guest)["claims"]
    assert (claims["iss"], claims["exp"] - claims["iat"]) == (server.url, 600)
    assert log_of(server, guest)[-1]["secrets"] == ["token:cloud"]
    (child,) = guest.fork()
    check(child)
    child.pause()
    check(child.connect())
    child.kill()

    keys = get_json(server.url + "/.well-known/jwks.json")
    assert not database_has(server, "PRIVATE KEY") and not database_has(server, party.tokens[0][-40:])
    server.stop()
    config = server.home / "config.toml"
    config.write_text("iam.token_lifetime = '6s'\n" + config.read_text())
    server.start()
    assert get_json(server.url + "/.well-known/jwks.json") == keys
    check(guest)

    def hides_the_token_before():
        answer = check(guest)
        issued = issue_of(party.tokens[-2])
        # One that has long expired is not looked for.
        return answer["claims"]["iat"] - issued == 3 and answer["earlier"].endswith("." + "*" * 342)

    watch = guest.commands.run("curl -sS https://sts.test/watch", background=True, timeout=PATIENCE)
    wait_until(lambda: party.watched and hides_the_token_before() and party.told, "a renewal")
    assert set(watch.wait().stdout.split(".")[-1].removeprefix("newer: ")) == {"*"}
