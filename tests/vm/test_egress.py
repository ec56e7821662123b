"""Policies, the log and the operator's settings, through the API and the CLI."""

import json
import os
import signal
import time
from pathlib import Path

import network
import pytest
from cases_credentials import memory_of
from harness import PATIENCE, Home, proc_status, wait_until
from internet import Proxy, curl, policy

FAMILIES = "E1 E3 E7 E11 E15 E30 E35 E39 E41 E42 E43 E45".split()


@pytest.fixture(scope="module")
def server(internet, shared_server):
    return shared_server(internet.config("[egress.profiles]\nMocks = ['GET a.test', 'c.test']"))


def selftest(home, *cases):
    process = home.popen("egress", "selftest", "--json", *cases)
    stdout, report = process.communicate(timeout=10 * PATIENCE)
    assert process.returncode == 0, report.decode()
    assert not list(home.home.glob("selftest-*"))
    return {result["case"]: result for result in json.loads(stdout)}


def test_every_boundary_case_holds(alone):
    results = selftest(alone)
    assert {case: result["result"] for case, result in results.items()} == {
        f"E{number}": "held" for number in range(1, 49)
    }
    assert all(r["refusals"] and r["controls"] for r in results.values())


@pytest.mark.engine
def test_each_family_of_boundary_cases_holds_on_this_engine(alone):
    assert [result["result"] for result in selftest(alone, *FAMILIES).values()] == ["held"] * len(FAMILIES)


@pytest.mark.engine
@pytest.mark.brief
def test_run_reaches_what_is_allowed_and_names_what_was_blocked(internet, tmp_path):
    home = Home(tmp_path, internet.config())
    script = (
        "curl -sS https://a.test/x; curl -s https://pypi.org; curl -s https://a.test:8443;"
        ' curl -s -X POST "https://c.test/it\'s"; exit 3'
    )
    result = home.cli("run", "--allow", "A.test", "--allow", "GET c.test", "--", "sh", "-c", script)
    assert result.returncode == 3
    assert result.stdout.decode().startswith(
        "hello from a.testPaddock's egress gateway refused this: no rule"
    )
    assert [
        line.partition("; to allow it, add ")[2] for line in result.stderr.splitlines() if "blocked" in line
    ] == [
        "--allow @pypi (read-only), or --allow pypi.org",
        "--allow a.test:8443",
        "--allow 'POST c.test/it'\\''s'",
    ]


def test_a_failed_run_says_what_could_not_be_reached(server):
    result = server.cli("run", "--allow", "unlisted.test", "--", "curl", "-sf", "https://unlisted.test")
    assert result.returncode == 22
    assert result.stderr.startswith("paddock: could not reach") and "hostname mismatch" in result.stderr


def test_the_cli_edits_a_running_sandboxs_policy(server):
    sandbox = server.create()

    def after(verb, *arguments):
        result = server.cli("egress", verb, sandbox.id, *arguments)
        assert result.returncode == 0, result.stderr
        return curl(sandbox, "https://a.test"), curl(sandbox, "https://c.test")

    assert after("allow", "@mocks") == (200, 200)
    assert after("deny", "c.test") == (200, 0)
    assert after("remove", "C.test") == (200, 200)
    assert after("set", "--allow", "@public", "--deny", "a.test") == (0, 0)  # The mocks' own certificate.
    assert curl(sandbox, "-k https://c.test") == 200
    shown = json.loads(server.cli("egress", "show", sandbox.id).stdout)
    assert shown["egress"] == {"default_action": "allow", "allow": [], "deny": ["a.test"]}
    assert after("set") == (0, 0)
    assert "has no rule" in server.cli("egress", "remove", sandbox.id, "a.test").stderr
    assert "@mocks" in server.cli("egress", "allow", sandbox.id, "@nothing").stderr
    assert b"@mocks" in server.cli("egress", "profiles").stdout


def test_a_program_that_is_already_running_trusts_the_gateway(server):
    sandbox = server.create()
    stream = sandbox.start("echo; for i in $(seq 1000); do curl -s https://a.test && break; sleep 0.1; done")
    stream.until("stdout")
    assert server.cli("egress", "allow", sandbox.id, "a.test").returncode == 0
    assert stream.finish().text == "hello from a.test"


def test_concurrent_edits_lose_none(server):
    sandbox = server.create()
    hosts = [f"h{i}.test" for i in range(8)]
    assert not any(p.wait(PATIENCE) for p in [server.popen("egress", "deny", sandbox.id, h) for h in hosts])
    assert sorted(server.call("GET", sandbox.path + "/network-policy")["egress"]["deny"]) == hosts


def test_a_policy_file_works_as_windows_saves_it(server, tmp_path):
    file = tmp_path / "policy.json"
    file.write_bytes(
        b"\xef\xbb\xbf" + json.dumps(policy({"domain": "A.TEST"}), indent=2).replace("\n", "\r\n").encode()
    )
    result = server.cli("run", "--policy", str(file), "--", "curl", "-sS", "https://a.test:8443")
    assert (result.stdout, result.stderr) == (b"hello from a.test:8443", "")


def test_spaces_policy_routes(server, internet):
    document = {
        "version": "v1",
        **policy({"domain": "a.test"}, {"ip": network.SINK}),
        "tls_interception": "off",
    }
    sandbox = server.create(network_policy=document, metadata={"a": 1})
    first = server.call("GET", sandbox.path + "/network-policy")
    assert first.body == {"version": "v1", "egress": {**document["egress"], "deny": []}}
    assert (curl(sandbox, "https://a.test"), curl(sandbox, "-k https://a.test")) == (0, 200)

    change = {"network_policy": {"mode": "inherit_template_default"}, "metadata": {"b": 2}}
    headers = {"idempotency-key": "once", "if-match": first.headers["etag"]}
    accepted = server.call("PATCH", sandbox.path, change, headers)
    assert (accepted["operation"]["kind"], accepted["operation"]["state"]) == ("update_sandbox", "succeeded")
    assert server.call("PATCH", sandbox.path, change, headers)["operation_id"] == accepted["operation_id"]
    assert server.call("PATCH", sandbox.path, change, {"if-match": first.headers["etag"]}).status == 412
    assert curl(sandbox, "-k https://a.test") == 0
    assert sandbox.get()["metadata"] == {"b": 2}


@pytest.mark.parametrize(
    "document, status, cause",
    [
        ({"egress": {"default_action": "open"}}, 422, "default_action"),
        ({"egress": {"default_action": "deny", "denny": []}}, 422, "denny"),
        (policy({"domain": "a.test", "port": 1}), 422, "port"),
        (policy({"domain": "*.a.test"}), 400, "not what its key says"),
        (policy({"ip": "10.0.0.0/8"}), 400, "not what its key says"),
        (policy("a.test:http"), 400, "its port"),
        (policy(*["@github"] * 1000), 400, "at most 4096"),
        ({**policy(), "version": "v2"}, 422, "version"),
    ],
)
def test_a_bad_policy_is_refused_and_changes_nothing(server, document, status, cause):
    before = server.listed()
    answer = server.call("POST", "/v1/sandboxes", {"template": "base", "network_policy": document})
    assert (answer.status, cause in answer["message"]) == (status, True), answer.body
    assert server.listed() == before


def test_the_log_follows_and_outlives_its_sandbox(server):
    sandbox = server.create(network_policy=policy("a.test"))
    follower = server.popen("egress", "log", "-f", "--denied", sandbox.id)
    curl(sandbox, "https://a.test/page?token=hunter2")
    curl(sandbox, "https://b.test")
    assert b"deny    dns  b.test  (no rule allows b.test)" in follower.stdout.readline()
    follower.terminate()
    follower.communicate()
    sandbox.delete()

    entries = json.loads(server.cli("egress", "log", "--json", sandbox.id).stdout)
    request = next(entry for entry in entries if entry["traffic"] == "http")
    assert [request[key] for key in ("verdict", "method", "host", "port", "path")] == [
        "allow",
        "GET",
        "a.test",
        443,
        "/page",
    ]
    first = server.call("GET", sandbox.path + "/egress-log?limit=1")
    assert server.call("GET", f"{sandbox.path}/egress-log?after={first['next_after']}")["data"] == entries[1:]
    assert sandbox.id.encode() in server.cli("egress", "log").stdout
    assert server.call("GET", sandbox.path[:-4] + "0000/egress-log?verdict=deny").status == 404


def test_under_the_public_internet_lookups_are_true_to_the_world(server, internet):
    sandbox = server.create(network_policy=policy("@public"))
    internet.resolver.records.update({("example.com", 16): b"\5hello", ("db.cluster.local", 16): b"\6inside"})
    script = """const dns = require('dns').promises;
        const asked = ['example.com', 'db.cluster.local'].map(name => dns.resolveTxt(name));
        const answers = [...asked, dns.lookup('no.example')].map(one => one.then(String, e => e.code));
        Promise.all(answers).then(all => console.log(...all))"""
    assert sandbox.run(["node", "-e", script]).text == "hello ENODATA ENOTFOUND"


def test_no_policy_exceeds_the_ceiling(internet, own_server):
    settings = "ceiling = ['GET *.test', 'c.test', '11.0.0.0/24:5432']\ndeny = ['b.test']"
    sandbox = own_server(internet.config(settings)).create(
        network_policy=policy("@public", "tcp://a.test:443")
    )
    assert curl(sandbox, "https://a.test") == 200  # Inspected, though the policy asks for less.
    assert curl(sandbox, "-X POST https://a.test") == 403
    assert curl(sandbox, "-X POST https://c.test") == 200
    assert curl(sandbox, "https://b.test") == 0
    assert curl(sandbox, f"http://{network.CDN}") == 403
    denials = sandbox.server.call("GET", sandbox.path + "/egress-log?verdict=deny")["data"]
    assert {(entry["reason"], entry["allow"]) for entry in denials} == {("ceiling", None)}


@pytest.fixture
def proxy():
    made = Proxy()
    made.listen("127.0.0.1", 1080)
    yield made
    made.close()


@pytest.mark.parametrize(
    "scheme, by_name", [("http", False), ("socks5", False), ("http", True), ("socks5", True)]
)
def test_an_upstream_proxy_carries_only_what_was_judged(internet, own_server, proxy, scheme, by_name):
    settings = f"proxy = '{scheme}://me:p%40ss@127.0.0.1:1080'\nproxy_resolves_names = {str(by_name).lower()}"
    sandbox = own_server(internet.config(settings)).create(network_policy=policy("a.test", "inner.test"))
    internet.resolver.names["inner.test"] = [network.PRIVATE]
    internet.resolver.log.clear()
    assert curl(sandbox, "https://a.test") == 200
    assert curl(sandbox, "-H 'Host: b.test' https://a.test") == 403
    assert proxy.log == ["a.test:443" if by_name else f"{network.CDN}:443"]
    assert bool(internet.resolver.log) != by_name
    if not by_name:
        assert (curl(sandbox, "http://inner.test"), len(proxy.log)) == (403, 1)


def test_a_proxys_refusal_is_explained_without_its_password(internet, own_server, proxy):
    sandbox = own_server(internet.config("proxy = 'http://me:hunter2@127.0.0.1:1080'")).create(
        network_policy=policy("a.test")
    )
    body = sandbox.run("curl -sS https://a.test").text
    assert "proxy" in body and "407" in body and "hunter2" not in body


def test_the_gateway_is_jailed_and_has_no_authority_key(server):
    sandbox = server.create(network_policy=policy("a.test"))
    assert curl(sandbox, "https://a.test") == 200
    pid = server.gateway()
    status = proc_status(pid)
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
    assert status["Uid"].split()[0] != "0"
    for namespace in "user", "mnt", "pid", "ipc":
        assert os.readlink(f"/proc/{pid}/ns/{namespace}") != os.readlink(f"/proc/self/ns/{namespace}")
    assert set(os.listdir(f"/proc/{pid}/root")) <= {"dev", "etc", "lib", "lib64", "proc", "usr"}
    assert Path(f"/proc/{pid}/environ").read_bytes() == b""

    file = server.home / "egress-ca.pem"
    assert file.stat().st_mode & 0o077 == 0
    line = file.read_text().partition("PRIVATE KEY-----\n")[2].split()[1].encode()
    assert not any(line in part for process in (pid, sandbox.vmm_pid()) for part in memory_of(process))


def test_a_gateway_sleeps_while_its_connections_do(server):
    sandbox = server.create(network_policy=policy("a.test", f"{network.SINK}:5432"))
    stalled = "curl -s --http{} https://a.test/bytes?with=1000000000 | (head -c1; sleep 999) &"
    stream = sandbox.start(
        f"exec 3<>/dev/tcp/{network.SINK}/5432; {stalled.format(1.1)} {stalled.format(2)} wait"
    )
    stream.until("stdout")

    def is_asleep():
        before = Path(f"/proc/{server.gateway()}/stat").read_text().split()[13:15]
        time.sleep(0.5)
        return Path(f"/proc/{server.gateway()}/stat").read_text().split()[13:15] == before

    wait_until(is_asleep, "the gateway to use no CPU", 20)
    stream.close()
    sandbox.delete()


def test_a_change_waits_for_no_stuck_gateway(server):
    sandbox = server.create(network_policy=policy("a.test"))
    assert curl(sandbox, "https://a.test") == 200
    stuck = server.gateway()
    os.kill(stuck, signal.SIGSTOP)
    assert server.cli("egress", "set", sandbox.id, "--allow", "c.test").returncode == 0
    assert not Path(f"/proc/{stuck}").exists()
    wait_until(server.gateway, "a new gateway")
    assert (curl(sandbox, "https://a.test"), curl(sandbox, "https://c.test")) == (0, 200)


def test_a_deleted_sandbox_leaves_nothing_open_in_the_gateway(internet, own_server):
    server = own_server(internet.config())

    def descriptors_after_one():
        sandbox = server.create(network_policy=policy("a.test"))
        stream = sandbox.start(
            "curl -s --limit-rate 1k https://a.test/bytes?with=1000000000 | (head -c1; sleep 999)"
        )
        stream.until("stdout")
        sandbox.delete()
        stream.close()
        server.call("GET", "/v1/egress-log")  # Waits for the gateway.
        return len(os.listdir(f"/proc/{server.gateway()}/fd"))

    assert descriptors_after_one() == descriptors_after_one() < 16
