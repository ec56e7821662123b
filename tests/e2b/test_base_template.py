"""What E2B's users and SDKs expect of the template `base`."""

import json

import pytest
from e2b import Sandbox

from harness import PATIENCE

ADDON = {
    "package.json": json.dumps({"name": "answer", "version": "1.0.0"}),
    "binding.gyp": json.dumps({"targets": [{"target_name": "answer", "sources": ["answer.cc"]}]}),
    "answer.cc": """
        #include <node_api.h>
        NAPI_MODULE_INIT() {
          napi_create_int32(env, 42, &exports);
          return exports;
        }
    """,
}


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server("pool.size = 0\n")


@pytest.fixture(scope="module")
def offline():
    with Sandbox.create(allow_internet_access=False, timeout=3600, request_timeout=PATIENCE) as made:
        yield made


def test_an_npm_addon_compiles_with_no_network(offline):
    offline.files.write_files([{"path": f"/code/addon/{name}", "data": text} for name, text in ADDON.items()])
    build = "npm install --no-audit --no-update-notifier >&2 && node -p 'require(\"./build/Release/answer\")'"
    assert offline.commands.run(build, cwd="/code/addon", timeout=5 * PATIENCE).stdout == "42\n"


def test_the_programs_that_the_sdks_call(offline):
    assert len(offline.commands.run("which ss curl pgrep wget git sleep").stdout.split()) == 6


@pytest.mark.parametrize("user", ["user", "root"])
def test_a_login_shell_starts_no_program_and_keeps_its_path(offline, user):
    faults_of_children = "read -ra stat </proc/$$/stat; echo ${stat[10]} $PATH"
    assert (
        offline.commands.run(faults_of_children, user=user, envs={"PATH": "/a:/bin"}).stdout == "0 /a:/bin\n"
    )


def test_the_profile_still_serves_its_purposes(offline):
    offline.files.write("/etc/profile.d/extra.sh", "export EXTRA=1", user="root")
    assert offline.commands.run("echo $EXTRA").stdout == "1\n"
    assert "\\u@\\h" in offline.commands.run("bash -lic 'echo $PS1'").stdout
