"""`Sandbox.create(mcp=...)` and the template mcp-gateway, with the official MCP client and mock hosts."""

import asyncio
import base64
import io
import json
import subprocess
import tarfile
import tomllib
import zipfile
from pathlib import Path

import httpx2
import pytest
from e2b import AsyncSandbox, CommandExitException, Sandbox, SandboxException
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from builds import Build, apps, run
from harness import PATIENCE, ROOT
from sdks import control, fetch, run_js

pytest_plugins = ["egress_fixtures"]

CATALOGUE = tomllib.loads((ROOT / "src/image/mcp_gateway/catalogue.toml").read_text())
PROGRAM = (Path(__file__).parent / "programs/mcp_server.py").read_text()
SLOW = {"timeout": 3600, "request_timeout": 5 * PATIENCE}
REPOSITORY = "github/acme/tools"
MIRRORS = {
    "npm_config_registry": "http://a.test/npm/",
    "UV_DEFAULT_INDEX": "http://a.test/simple",
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "url.https://git.test/.insteadOf",
    "GIT_CONFIG_VALUE_0": "https://github.com/",
}


def publish_repository(nginx):
    folder = nginx.write("git/acme/tools/server.py", PROGRAM).parent
    identity = "-c user.name=test -c user.email=test@a.test"
    subprocess.run(
        f"git init -q && git add . && git {identity} commit -qm all", shell=True, cwd=folder, check=True
    )


def publish_to_pypi(nginx, entry):
    name, version = entry["pypi"].split("==")
    stem = f"{name.replace('-', '_')}-{version}"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        wheel.writestr("served.py", PROGRAM)
        wheel.writestr(
            f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(
            f"{stem}.dist-info/entry_points.txt", f"[console_scripts]\n{entry['program']}=served:main\n"
        )
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    file = nginx.write(f"www/{stem}-py3-none-any.whl", archive.getvalue()).name
    nginx.write(f"www/simple/{name}/index.html", f'<!DOCTYPE html><a href="/{file}">{file}</a>')


def publish_to_npm(nginx, entry):
    name, version = entry["npm"].rsplit("@", 1)
    manifest = {"name": name, "version": version, "bin": {entry["program"]: "server.py"}}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for file, text in ("package.json", json.dumps(manifest)), ("server.py", PROGRAM):
            member = tarfile.TarInfo(f"package/{file}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    nginx.write(f"www/npm/{name}.tgz", archive.getvalue())
    manifest["dist"] = {"tarball": f"http://a.test/npm/{name}.tgz"}
    nginx.write(f"www/npm/{name}", json.dumps({"name": name, "versions": {version: manifest}}))


@pytest.fixture(scope="module")
def server(shared_server, internet):
    return shared_server(internet.config())


@pytest.fixture(scope="module")
def mirrors(running_nginx):
    """The options of a sandbox that uses them."""
    publish_repository(running_nginx)
    publish_to_pypi(running_nginx, CATALOGUE["git"])
    publish_to_npm(running_nginx, CATALOGUE["slack"])
    login = base64.b64encode(f"x-access-token:{running_nginx.token}".encode()).decode()
    rule = {"transform": {"headers": {"Authorization": f"Basic {login}"}}}
    return {"envs": MIRRORS, "network": {"rules": {"git.test": [rule]}}}


def use(server, sbx, work, mode="auto"):
    """Runs `work` with a client that comes by the sandbox's host name."""

    async def session():
        headers = {"Host": sbx.get_host(50005), "Authorization": f"Bearer {sbx.get_mcp_token()}"}
        async with httpx2.AsyncClient(headers=headers, timeout=5 * PATIENCE) as http:
            transport = streamable_http_client(f"http://{server.address}/mcp", http_client=http)
            async with Client(transport, mode=mode) as client:
                try:
                    return await work(client)
                except MCPError as error:
                    return error

    return asyncio.run(session())


def describe(server, sbx, tool, **arguments):
    return json.loads(use(server, sbx, lambda client: client.call_tool(tool, arguments)).content[0].text)


@pytest.fixture(scope="module")
def gateway(mirrors):
    own = {"run_cmd": "python3 server.py 'a b'", "install_cmd": "touch built", "envs": {"SERVER_NAME": "own"}}
    servers = {REPOSITORY: own, "git": {"paths": ["/srv/a b"]}, "slack": {"teamId": "T'1 $(x)"}}
    with Sandbox.create(mcp=servers, **mirrors, **SLOW) as made:
        yield made


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_tools_of_all_servers_are_listed(server, gateway, mode):
    names = [tool.name for tool in use(server, gateway, lambda client: client.list_tools(), mode).tools]
    assert (
        names
        == "acme-tools-describe end_own git-describe git-end_plain slack-describe slack-end_plain".split()
    )


def test_settings_become_arguments_and_variables(server, gateway):
    own = describe(server, gateway, "acme-tools-describe", number=1)
    assert (own["given"], own["argv"], own["env"]["SERVER_NAME"]) == ({"number": 1}, ["a b"], "own")
    assert {"server.py", "built"} <= set(own["files"])
    assert gateway.get_mcp_token() not in json.dumps(own)
    assert describe(server, gateway, "git-describe")["argv"] == ["--repository=/srv/a b"]
    slack = describe(server, gateway, "slack-describe")["env"]
    assert slack["SLACK_TEAM_ID"] == "T'1 $(x)" and "SERVER_NAME" not in slack


def test_prompts_and_resources(server, gateway):
    prompt = use(server, gateway, lambda client: client.get_prompt("greet_own", {"who": "you"}))
    assert prompt.messages[0].content.text == "own greets you"
    listed = use(server, gateway, lambda client: client.list_resources()).resources
    assert {resource.uri for resource in listed} == {"note://own", "note://plain"}
    note = use(server, gateway, lambda client: client.read_resource("note://plain"))
    assert note.contents[0].text == "a note of plain"
    assert "absent" in use(server, gateway, lambda client: client.call_tool("absent")).message


def test_a_server_that_ends_starts_again(server, gateway):
    assert "asked to end" in use(server, gateway, lambda client: client.call_tool("end_own")).message
    assert describe(server, gateway, "acme-tools-describe")["argv"] == ["a b"]


def test_only_the_token_gets_in(server, gateway):
    token = gateway.get_mcp_token()
    assert Sandbox.connect(gateway.sandbox_id).get_mcp_token() == token
    for wrong in "", "Bearer", f"Bearer {token[:-1]}", f"Basic {token}":
        assert (
            fetch(server, "/mcp", "POST", {}, host=gateway.get_host(50005), authorization=wrong).status == 401
        )


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--config '{\"github/a/..\": {}}'", "not of the form"),
        ("--config '{\"github/a/b\": {}}'", "needs a runCmd"),
        ('--config \'{"time": {"zone": 1}}\'', "has no setting 'zone'"),
        ('--config \'{"git": {"paths": ["a", "b"]}}\'', "must be one text"),
        ("--config [", "not JSON"),
        ("pull nothing", "no MCP server named 'nothing'"),
        ("pull github/acme/absent", "cannot be installed"),
    ],
)
def test_bad_orders_are_refused(gateway, arguments, message):
    with pytest.raises(CommandExitException, match=message):
        gateway.commands.run(f"GATEWAY_ACCESS_TOKEN=other mcp-gateway {arguments}", user="root")


def test_a_failure_fails_the_create(server, mirrors):
    before = control(server, "GET", "/v2/sandboxes").body
    with pytest.raises(SandboxException, match="no MCP server named 'dockerhub'.*duckduckgo"):
        Sandbox.create(mcp={"dockerhub": {}}, **SLOW)
    with pytest.raises(SandboxException, match="(?s)did not start.*no key"):
        failing = {REPOSITORY: {"run_cmd": "echo no key >&2; exit 1"}}
        asyncio.run(AsyncSandbox.create(mcp=failing, **mirrors, **SLOW))
    assert len(control(server, "GET", "/v2/sandboxes").body) == len(before)


def test_javascript_sdk(mirrors):
    run_js("mcp.test.mjs", MIRRORS=json.dumps(mirrors))


def test_a_template_keeps_what_was_pulled_and_the_daemon(server, mirrors, nginx):
    pull = run("mcp-gateway pull git", user="root")
    steps = {"env": {"vars": MIRRORS}}, pull, apps({"start": "sleep 9999"})
    Build(server, *steps, name="pulled", origin={"from_template": {"base": "mcp-gateway"}}).finish()
    nginx.saw(host="a.test")
    with Sandbox.create("pulled", mcp={"git": {"paths": ["/"]}}, allow_internet_access=False, **SLOW) as sbx:
        assert describe(server, sbx, "describe")["argv"] == ["--repository=/"]
        assert not sbx.files.exists("/var/log/mcp-gateway.log"), "the command had to start the daemon"
