"""MCP over stdio and over HTTP, with the official SDK's client. Only malformed messages are sent by hand."""

import base64
import json
import os
import re
import secrets
import signal
import subprocess
from pathlib import Path

import jsonschema
import pytest
from harness import BUILD, PATIENCE, Sandbox, is_alive, vmm_pid, wait_until
from internet import policy
from tenants import every_page, new_key, new_tenant, set_limits

LIMIT = 4 << 20


class Sdk:
    def __init__(self):
        program = Path(__file__).parent / "programs/mcp_client.py"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([BUILD / "python-tools/bin/python", "-B", program], **pipes)

    def order(self, order, **arguments):
        self.process.stdin.write(json.dumps([order, arguments]).encode() + b"\n")
        self.process.stdin.flush()
        answer = json.loads(self.process.stdout.readline())
        assert "failure" not in answer, answer["failure"]
        return answer["result"]

    def stdio(self, home, *flags, mode="auto", env=None):
        return Model(self, mode=mode, command=[*home.command, "mcp", *flags], env={**home.env, **(env or {})})

    def http(self, server, mode="auto", **grant):
        headers = {f"Paddock-{name.title()}": value for name, value in grant.items()}
        headers["Authorization"] = f"Bearer {server.key}"
        return Model(self, mode=mode, url=server.url + "/mcp", headers=headers)


class Model:
    """One client. Once it has made a sandbox, that is the one that its calls are about."""

    def __init__(self, sdk, **how):
        self.sdk = sdk
        opened = sdk.order("open", **how)
        self.client, self.version = opened["client"], opened["version"]
        self.schemas = {tool["name"]: tool["inputSchema"] for tool in opened["tools"]}
        self.id = None

    def start(self, tool, **arguments):
        if "sandbox_id" in self.schemas.get(tool, {}).get("properties", {}):
            arguments.setdefault("sandbox_id", self.id)
        return self.sdk.order("start", client=self.client, tool=tool, arguments=arguments)

    def finish(self, call):
        return self.sdk.order("finish", call=call, patience=PATIENCE)

    def call(self, tool, **arguments):
        return self.finish(self.start(tool, **arguments))

    def ok(self, tool, **arguments):
        jsonschema.validate({**arguments}, {**self.schemas[tool], "required": []})
        return text_of(self.call(tool, **arguments))

    def fails(self, tool, **arguments):
        return text_of(self.call(tool, **arguments), is_error=True)

    def create(self, **arguments):
        self.welcome = self.ok("create_sandbox", **arguments)
        [self.id] = ids_in(self.welcome)
        return self

    def sh(self, command, **arguments):
        text = self.ok("run_command", command=command, **arguments)
        return text.removeprefix("Exit code 0\n").removeprefix("--- stdout ---\n").strip()

    def close(self):
        self.sdk.order("close", client=self.client)


def text_of(result, is_error=False):
    assert result.get("isError") == is_error, result
    return result["content"][0]["text"]


def ids_in(text, prefix="sbx_"):
    return re.findall(prefix + r"[0-9a-f-]{36}", text)


@pytest.fixture(scope="module")
def sdk():
    made = Sdk()
    yield made
    made.process.stdin.close()
    try:
        made.process.wait(PATIENCE)
    finally:
        made.process.kill()


@pytest.fixture(scope="module")
def server(request, shared_server):
    if os.geteuid() != 0:
        return shared_server("pool.size = 0\nadmission.memory_overcommit = 100\n")
    return shared_server(request.getfixturevalue("internet").config())


@pytest.fixture(scope="module")
def model(sdk, server):
    return sdk.http(server, workspace="shared").create(name="shared", env={"COLOUR": "green"})


@pytest.fixture(scope="module", params=["stdio-auto", "stdio-legacy", "http-auto", "http-legacy"])
def each_way(request, sdk, server):
    """Both transports, with and without the handshake. Those of one transport share a sandbox."""
    transport, mode = request.param.split("-")
    if transport == "http":
        client = sdk.http(server, mode, workspace="each")
    else:
        client = sdk.stdio(server, "--workspace", "each", mode=mode)
    assert client.version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
    client.id = next(iter(ids_in(client.ok("list_sandboxes"))), None) or client.create().id
    yield client
    client.close()


def test_a_file_is_written_run_and_read(each_way):
    name, word = 'a dir/"é" &?#%+.sh', secrets.token_hex(8)
    each_way.ok("write_file", path=name, content=f'echo {word} "$PWD" "$X" "$(cat)"; echo oh >&2; exit 3')
    said = each_way.fails("run_command", command="bash ~/a*/*.sh", cwd="/tmp", env={"X": "ü"}, stdin="in")
    assert said == f"Exit code 3\n--- stdout ---\n{word} /tmp ü in\n--- stderr ---\noh\n"
    assert each_way.ok("read_file", path=name).startswith(f"echo {word}")
    assert each_way.call("no_such_tool")["error"]["code"] == -32602


def test_calls_overlap_and_a_cancelled_one_kills_its_command(each_way):
    pipe = "/tmp/" + secrets.token_hex(8)
    each_way.sh(f"mkfifo {pipe}.1 {pipe}.2")
    kept, doomed = (
        each_way.start("run_command", command=f"echo $$ >{pipe}.{n}; {rest}", timeout_seconds=3600)
        for n, rest in [(1, f"cat {pipe}.1"), (2, "sleep 3600")]
    )
    _, pid = each_way.sh(f"cat {pipe}.1 {pipe}.2").split()
    each_way.sdk.order("cancel", call=doomed)
    each_way.sh(f"while kill -0 {pid} 2>&-; do sleep 0.1; done; echo released >{pipe}.1")
    assert "released" in text_of(each_way.finish(kept))


def test_a_tenants_calls_in_progress_are_bounded(server, model):
    headers = {"paddock-workspace": "shared"}
    arguments = {"sandbox_id": model.id, "command": "sleep 600", "timeout_seconds": 600}
    body = rpc("tools/call", name="run_command", arguments=arguments, padding="x" * (LIMIT - 1000))
    calls = [server.send("POST", "/mcp", body, headers) for _ in range(16)]
    assert [response.status for _, response in calls] == [200] * 15 + [429]
    for connection, response in calls:
        response.close()
        connection.close()
    # Some are cancelled before their command has started.
    wait_until(lambda: model.sh("cat /proc/[0-9]*/comm 2>&- | grep -c sleep || true") == "0", "the kills")
    body["params"]["arguments"]["command"] = "true"
    assert b"Exit code 0" in server.send("POST", "/mcp", body, headers)[1].read()


def test_a_timeout_keeps_the_output_and_a_long_call_reports_progress(model):
    result = model.call("run_command", command="echo $COLOUR; sleep 600", timeout_seconds=6)
    assert re.fullmatch(r"Timed out after 6 s.*\n--- stdout ---\ngreen\n", text_of(result, is_error=True))
    assert result["progress"]


def test_long_output_is_cut_between_characters_and_the_rest_can_be_read(model):
    whole = "<" + "".join(f"{n}€😀" for n in range(5000)) + ">"
    text = model.sh("cat", stdin=whole)
    head, remark, tail = text.split("\n")
    assert whole.startswith(head) and whole.endswith(tail) and 11_990 < len((head + tail).encode()) <= 12_000
    size, shown = len(whole.encode()), len((head + tail).encode())
    assert remark.startswith(f"[{size - shown} of {size} bytes are left out")
    path, offset, parts = re.search(r"/tmp/[\w-]+", remark)[0], 0, []
    while offset is not None:
        part, remark = model.ok("read_file", path=path, offset=offset, length=20_002).split("\n")
        parts.append(part)
        offset = int(more[1]) if (more := re.search(r"from offset (\d+)", remark)) else None
    assert "".join(parts) == whole and len(parts) == 3
    assert model.ok("read_file", path=path, offset=-7).startswith("😀>\n")


def test_a_flood_is_cut_and_large_input_arrives(model):
    text = model.sh("echo first; yes | head -c 5000000; echo last")
    assert text.startswith("first\ny") and text.endswith("y\nlast") and len(text) < 13_000
    assert "of 5000011 bytes are left out" in text and "The first 2097152 bytes are in" in text
    assert model.sh("wc -c", stdin="x" * 3_000_000) == "3000000"
    assert model.sh("echo unread", stdin="x" * 3_000_000) == "unread"


def test_bytes_that_are_not_text(model):
    assert model.sh(r"printf 'a\xffb\0\033[31mred\033[0m\033]0;title\a'") == "a�b�red�]0;title�"
    assert "3000 bytes of binary data are not shown. All of it is in" in model.sh("head -c 3000 /dev/urandom")
    data = base64.b64encode(bytes(range(256)) * 4).decode()
    model.ok("write_file", path="data", content=data, encoding="base64")
    assert "binary data, in a file of 1024 bytes" in model.ok("read_file", path="data")
    assert model.ok("read_file", path="data", encoding="base64") == data
    image = base64.b64encode(b"\x89PNG\r\n\x1a\n" + os.urandom(749_992)).decode()
    model.ok("write_file", path="plot", content=image, encoding="base64")
    shown = model.call("read_file", path="plot")["content"][1]
    assert shown == {"type": "image", "mimeType": "image/png", "data": image}
    model.ok("write_file", path="plot", content="x", append=True)
    assert "has 750001 bytes" in model.fails("read_file", path="plot")


def test_listings_and_odd_files(model):
    model.sh(
        r"mkdir -p /tmp/l/d /tmp/m; cd /tmp/l; echo hi >$'d/a\nb'; ln -s d s; : >e; cd ../m; touch {1..900}"
    )
    lines = ["/tmp/l/d/", '"/tmp/l/d/a\\nb" (3 bytes)', "/tmp/l/e (0 bytes)", "/tmp/l/s -> d"]
    assert model.ok("list_files", path="/tmp/l", depth=2).splitlines() == lines
    assert "of 900 entries are left out" in model.ok("list_files", path="/tmp/m")
    assert "/home/user/.bashrc" in model.ok("list_files")
    assert model.ok("read_file", path="/tmp/l/e") == "[The file is empty.]"
    assert model.ok("read_file", path="/proc/version").startswith("Linux")


@pytest.mark.parametrize(
    "tool, arguments, cause",
    [
        ("create_sandbox", {"network_policy": policy("@public")}, 'has no argument "network_policy"'),
        ("fork_sandbox", {"allow": ["@public"]}, 'has no argument "allow"'),
        ("create_sandbox", {"memory_mib": 1}, "must be from 512"),
        ("fork_sandbox", {"count": 11}, "`count` must be from 1 to 10"),
        ("run_command", {}, "needs the argument `command`"),
        ("run_command", {"command": ["ls"]}, "`command`"),
        ("run_command", {"command": "ls", "timeout_seconds": 0}, "`timeout_seconds` must be"),
        ("run_command", {"command": "ls", "cwd": "/nowhere"}, "/nowhere"),
        ("run_command", {"command": "ls", "sandbox_id": "../keys"}, "you have no sandbox"),
        ("read_file", {"path": "/nowhere"}, "No such file"),
        ("read_file", {"path": "/etc"}, "is a directory"),
        ("read_file", {"path": "/etc/shadow"}, "Permission denied"),
        ("read_file", {"path": "a\0b"}, "no NUL"),
        ("write_file", {"path": "/etc/x", "content": "x" * 3_000_000}, "Permission denied"),
        ("write_file", {"path": "x", "content": "?", "encoding": "base64"}, "not base64"),
        ("rollback_sandbox", {"checkpoint_id": "latest"}, "has no checkpoint"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_names_its_cause(model, tool, arguments, cause):
    assert cause in model.fails(tool, **arguments)


def test_checkpoint_rollback_fork_and_the_end_of_a_session(sdk, server):
    before = server.listed()
    model = sdk.stdio(server).create()
    pid = model.sh("echo old >state; sleep 600 >&- 2>&- & echo $!")
    [saved] = ids_in(model.ok("checkpoint_sandbox", note="before"), "snap_")
    operators = Sandbox(server, model.id).checkpoint()
    assert re.fullmatch(f'{saved} saved .*, "before"\n', model.ok("list_checkpoints"))
    assert "has no checkpoint" in model.fails("rollback_sandbox", checkpoint_id=operators)
    model.sh(f"echo new >state; kill {pid}")
    model.ok("rollback_sandbox", checkpoint_id=saved)
    first, second = ids_in(model.ok("fork_sandbox", count=2))
    assert model.sh(f"kill -0 {pid} && cat state && echo child >state", sandbox_id=first) == "old"
    assert model.ok("read_file", path="state") == "old\n"
    Sandbox(server, first).act("suspend")
    assert model.ok("read_file", path="state", sandbox_id=first) == "child\n"
    model.ok("delete_sandbox", sandbox_id=second)
    assert set(ids_in(model.ok("list_sandboxes"))) == {model.id, first}
    model.close()
    wait_until(lambda: server.listed() == before, "the session's sandboxes to go")
    assert [server.call("GET", f"/v1/snapshots/{id}").status for id in (saved, operators)] == [404, 200]


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_grant_fixes_egress_and_a_secret_is_never_shown(sdk, server, internet, transport):
    value = "value-" + secrets.token_hex(12)
    if transport == "stdio":
        flags = ["--secret", "TOKEN@a.test", "--allow", "*.w.test", "--deny", "no.w.test"]
        model = sdk.stdio(server, *flags, env={"TOKEN": value})
    else:
        server.call("PUT", "/v1/secrets/stored", {"value": value, "destinations": ["a.test"]})
        model = sdk.http(server, secret="TOKEN=stored", allow="GET,POST c.test; *.w.test", deny="no.w.test")
    model.create()
    assert "*.w.test" in model.welcome and "TOKEN" in model.welcome and value not in model.welcome
    said = model.sh('echo $TOKEN; curl -fsS -H "X-Api-Key: $TOKEN" https://a.test/echo http://x.w.test')
    assert said.startswith("paddock-placeholder-") and value not in said and "Blocked" not in said
    assert [value] in [request.all("x-api-key") for request in internet.cdn.requests[-2:]]
    said = model.fails("run_command", command="curl -fsS http://b.test http://no.w.test")
    assert re.search(r"--- Blocked.*\nb\.test: .*\nno\.w\.test: ", said), said
    assert model.sh("echo quiet") == "quiet"
    assert value not in json.dumps(Sandbox(server, model.id).get().body)
    model.close()


def test_tools_reach_only_what_was_made_under_their_grant(sdk, server, model):
    def is_refused(client, sandbox_id, cause):
        needed = {"command": "true", "path": "/etc/hosts", "content": "", "checkpoint_id": "x"}
        for tool, schema in client.schemas.items():
            if "sandbox_id" in schema["required"]:
                arguments = {name: needed.get(name, sandbox_id) for name in schema["required"]}
                assert cause in client.fails(tool, **arguments), tool

    strangers = [
        sdk.http(server, workspace="other"),
        sdk.http(server, workspace="shared", allow="a.test"),
        sdk.http(new_key(server), workspace="shared"),
        sdk.stdio(server),
    ]
    for stranger in strangers:
        is_refused(stranger, model.id, "you have no sandbox")
        assert stranger.ok("list_sandboxes") == "You have no sandboxes."
        stranger.close()
    # The operator's fork has its parent's metadata.
    [wider] = Sandbox(server, model.id).fork(network_policy=policy("a.test"))
    is_refused(model, wider.id, "another network policy")
    server.finish(server.call("PATCH", wider.path, {"metadata": {}}))
    is_refused(model, wider.id, "you have no sandbox")
    wider.delete()
    assert model.sh("echo still mine") == "still mine"


def test_roles_quotas_limits_revocation_and_the_audit_trail_apply(sdk, server):
    team = new_tenant(server, sandboxes=1)
    member = new_key(team)
    assert "viewer" in sdk.http(new_key(team, "viewer")).fails("create_sandbox")
    model = sdk.http(member).create()
    assert "sandboxes" in model.fails("create_sandbox")
    assert "sandboxes" in model.fails("fork_sandbox")
    model.sh("mkfifo pipe")
    running = model.start("run_command", command="echo >pipe; sleep 600", timeout_seconds=600)
    model.sh("cat pipe")

    set_limits(server, team, requests_per_second=1)
    assert 429 in [post(member, rpc("ping"))[0] for _ in range(30)]
    set_limits(server, team, requests_per_second=None)

    assert team.call("DELETE", f"/v1/keys/{member.key_id}").status == 200
    assert "cut off" in text_of(model.finish(running), is_error=True)
    assert "revoked" in model.call("list_sandboxes")["error"]["message"]
    trail = every_page(team, f"/v1/audit?limit=1000&key_id={member.key_id}")
    seen = {(entry["route"], entry["status"], entry["request_id"][:4]) for entry in trail}
    assert seen >= {
        ("/v1/sandboxes", 202, "mcp_"),
        ("/v1/sandboxes/{sandbox_id}/commands", 201, "mcp_"),
        ("/mcp", 429, "req_"),
        ("/mcp", 401, "req_"),
    }


def rpc(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def stateless(method, version="2026-07-28"):
    prefix = "io.modelcontextprotocol/"
    return rpc(method, _meta={prefix + "protocolVersion": version, prefix + "clientCapabilities": {}})


def post(server, body, headers=None, method="POST"):
    """The status, and the error's code."""
    connection, response = server.send(method, "/mcp", body, headers)
    answer = json.loads(response.read() or "{}")
    connection.close()
    return response.status, answer.get("error", {}).get("code")


def test_bad_requests_over_http(server):
    ping = rpc("ping")
    routed = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/list"}
    for body, headers, expected in [
        (ping, {"origin": server.url}, (200, None)),
        (ping, {"origin": "http://evil.test", "host": "evil.test"}, (403, -32000)),
        (ping, {"origin": "null"}, (403, -32000)),
        (ping, {"authorization": None}, (401, -32000)),
        (ping, {"authorization": "Bearer wrong"}, (401, -32000)),
        (ping, {"content-type": "text/plain"}, (415, -32000)),
        (b"", {"content-length": str(LIMIT + 1)}, (413, -32000)),
        (ping, {"paddock-denny": "a.test"}, (400, -32000)),
        (ping, {"paddock-secret": "no variable"}, (400, -32000)),
        (ping, {"mcp-protocol-version": "1999-01-01"}, (400, -32020)),
        (b"{", {}, (400, -32700)),
        ([ping], {}, (400, -32600)),
        ({"jsonrpc": "2.0", "method": "notifications/initialized"}, {}, (202, None)),
        (rpc("prompts/list"), {}, (200, -32601)),
        (stateless("tools/list"), routed, (200, None)),
        (stateless("tools/call"), routed, (400, -32020)),
        (stateless("prompts/list"), {**routed, "mcp-method": "prompts/list"}, (404, -32601)),
        (stateless("tools/list", "2099"), {**routed, "mcp-protocol-version": "2099"}, (400, -32022)),
    ]:
        assert post(server, body, headers) == expected, (body, headers)
    assert post(server, None, method="GET") == (405, -32000)


def test_bad_lines_over_stdio(server):
    lines = [
        (b"\xff{", (None, -32700)),
        (b"[" * 100_000, (None, -32700)),
        (rpc("ping", id=1.5), (None, -32600)),
        ({"id": 2, "method": "ping"}, (2, -32600)),
        (rpc("tools/call", 3, name="write_file", arguments={"content": "x" * LIMIT}), (3, -32600)),
        (
            {"method": "ping", "params": {"id": "x" * 3 * LIMIT}, "jsonrpc": "2.0", "id": "end"},
            ("end", -32600),
        ),
        (rpc("tools/call", 4, name="read_file", arguments=[]), (4, -32602)),
        (rpc("initialize", "last", protocolVersion="2025-03-26"), ("last", None)),
    ]
    sent = [line if isinstance(line, bytes) else json.dumps(line).encode() for line, _ in lines]
    result = server.cli("mcp", input=b"\r\n\n".join(sent))
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(a["id"], a.get("error", {}).get("code")) for a in answers] == [wanted for _, wanted in lines]
    assert (result.returncode, answers[-1]["result"]["protocolVersion"]) == (0, "2025-03-26")
    assert "no variable UNSET" in server.cli("mcp", "--secret", "UNSET@a.test").stderr


def test_it_works_alone_and_leaves_nothing(sdk, alone):
    model = sdk.stdio(alone).create()
    assert "no network access" in model.welcome
    model.ok("write_file", path="kept", content="42")
    [saved] = ids_in(model.ok("checkpoint_sandbox"), "snap_")
    model.ok("write_file", path="kept", content="lost")
    model.ok("rollback_sandbox", checkpoint_id=saved)
    [child] = ids_in(model.ok("fork_sandbox"))
    model.start("run_command", command="sleep 600", timeout_seconds=600)
    assert model.sh("cat kept", sandbox_id=child) == "42"
    pids = [vmm_pid(machine) for machine in alone.machines()]
    assert len(pids) == 2
    model.close()
    wait_until(lambda: not any(map(is_alive, pids)), "the VMMs to end")
    assert "needs a server" in alone.cli("mcp", "--workspace", "w").stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_alone_a_signal_leaves_no_vm(alone, how):
    process = alone.popen("mcp", stdin=subprocess.PIPE)
    try:
        process.stdin.write(json.dumps(rpc("tools/call", name="create_sandbox")).encode() + b"\n")
        process.stdin.flush()
        assert ids_in(text_of(json.loads(process.stdout.readline())["result"]))
        [pid] = map(vmm_pid, alone.machines())
        process.send_signal(how)
        process.wait(PATIENCE)
    finally:
        process.kill()
    wait_until(lambda: not is_alive(pid), "the VMM to end")
    if how == signal.SIGTERM:
        assert (process.returncode, list(alone.home.glob("runs/*"))) == (143, [])
