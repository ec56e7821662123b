"""E2B's own SDKs and CLI, unmodified, with nothing but what `paddock env` prints."""

import contextlib
import http.client
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import harness
from harness import PATIENCE, ROOT, Answer

JS = ROOT / "build" / "e2b-js"


@contextlib.contextmanager
def pointed_at(server):
    """For the SDKs in this process, and for the programs that it starts."""
    lines = server.cli("env").stdout.decode().splitlines()
    with mock.patch.dict(os.environ, (shlex.split(line)[1].split("=", 1) for line in lines)):
        yield server


def native(server, sbx):
    """The same sandbox, in the native API."""
    return harness.Sandbox(server, server.call("GET", f"/v1/sandboxes/{sbx.sandbox_id}")["id"])


def fetch(server, target, method="GET", body=None, **headers):
    """One request with no SDK. A header's name has `_` for `-`. JSON goes and comes as values."""
    if isinstance(body, (dict, list)):
        body = json.dumps(body)
        headers = {"content_type": "application/json", **headers}
    with contextlib.closing(http.client.HTTPConnection(server.address, timeout=PATIENCE)) as connection:
        connection.request(method, target, body, {name.replace("_", "-"): v for name, v in headers.items()})
        response = connection.getresponse()
        content = response.read()
    is_json = content and response.headers.get_content_type() == "application/json"
    return Answer(response.status, response.headers, json.loads(content) if is_json else content)


def control(server, method, target, body=None, **headers):
    return fetch(server, target, method, body, **{"x_api_key": server.key, **headers})


def envd(server, sbx, target, body=None, port=49983, **headers):
    """With the routing headers, and unless it is given or None, the sandbox's token."""
    routing = {"e2b_sandbox_id": sbx.sandbox_id, "e2b_sandbox_port": str(port)}
    headers = {"x_access_token": sbx._envd_access_token, **routing, **headers}
    given = {name: value for name, value in headers.items() if value is not None}
    return fetch(server, target, "GET" if body is None else "POST", body, **given)


def node(*arguments, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": 10 * PATIENCE, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([JS / "node", *arguments], env={**os.environ, **(env or {})}, **options)


def run_js(name, **env):
    """Runs a file of js/ with Node's test runner. It is copied to where it finds its packages."""
    with tempfile.TemporaryDirectory(dir=JS) as folder:
        shutil.copytree(Path(__file__).parent / "js", folder, dirs_exist_ok=True)
        result = node("--test", "--test-reporter=tap", name, env=env, cwd=folder)
    assert result.returncode == 0 and "\n# pass 0\n" not in result.stdout, result.stdout + result.stderr


def e2b_cli(*arguments, **options):
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
        return node(JS / "node_modules/.bin/e2b", *arguments, env=env, **options)
