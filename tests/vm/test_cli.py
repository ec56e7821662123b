"""The command line, with a server and alone."""

import json
import os
import random
import signal
import subprocess

import pytest

from harness import ENGINE, PADDOCK, PATIENCE, Home, is_alive, vmm_pid, wait_until


@pytest.fixture(params=["server", "alone"])
def home(request):
    """Checks that `run` leaves nothing behind."""
    chosen = request.getfixturevalue(request.param)
    yield chosen
    if request.param == "server":
        assert chosen.listed() == []
    else:
        assert list(chosen.home.glob("runs/*")) == []


def test_run_passes_streams_options_and_the_exit_code(home):
    data = random.Random(2).randbytes(3_000_000)
    home.env["PASSED"] = "on"
    script = 'cat; echo "$A $PASSED $PWD $USER $1" >&2; exit 3'
    options = ["-e", "A=b=c", "-e", "PASSED", "--cwd", "/tmp", "--user", "root"]
    result = home.cli("run", *options, "--", "sh", "-c", script, "sh", "--timeout", input=data)
    assert (result.returncode, result.stderr) == (3, "b=c on /tmp root --timeout\n")
    assert result.stdout == data


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        (["--", "no-such-program"], 127, '"no-such-program": no such program'),
        (["--", "/etc/passwd"], 126, "Permission denied"),
        (["--timeout", "0.5s", "--", "sleep", "1000"], 124, "timed out"),
        (
            ["--", "python3", "-c", "keep = [b'x' * 10**7 + bytes(i) for i in range(200)]"],
            137,
            "out of memory",
        ),
        (["--template", "nothing", "--", "true"], 125, 'no template "nothing"'),
        (["--memory", "100M", "--", "true"], 125, "from 512 to 8192"),
    ],
    ids=["missing", "not-executable", "timeout", "memory", "template", "size"],
)
def test_run_names_what_went_wrong(home, arguments, code, message):
    result = home.cli("run", *arguments)
    assert result.returncode == code and message in result.stderr


def test_run_returns_though_its_stdin_stays_open(home):
    process = home.popen("run", "--", "sh", "-c", "echo prompt; read line; echo $line", stdin=subprocess.PIPE)
    assert process.stdout.readline() == b"prompt\n"
    process.stdin.write(b"answer\n")
    process.stdin.flush()
    assert process.wait(PATIENCE) == 0 and process.stdout.read() == b"answer\n"


def test_run_returns_though_the_command_ignores_endless_input(home):
    with open("/dev/zero") as zeros:
        assert home.popen("run", "--", "sleep", "0.5", stdin=zeros).wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "script, number, code, output",
    [
        ("trap 'echo bye; exit 5' INT; echo ready; while :; do sleep 0.1; done", signal.SIGINT, 5, b"bye\n"),
        ("trap '' INT; echo ready; sleep 1000", signal.SIGINT, None, b""),
        ("echo ready; exec sleep 1000", signal.SIGTERM, 143, b""),
    ],
    ids=["handled", "ignored", "terminated"],
)
def test_ctrl_c_reaches_the_command_and_cleans_up(home, script, number, code, output):
    process = home.popen("run", "--", "bash", "-c", script, start_new_session=True)
    assert process.stdout.readline() == b"ready\n"
    os.killpg(process.pid, number)  # As a terminal does.
    assert process.communicate(timeout=PATIENCE)[0] == output
    assert process.returncode == (130 if code is None else code)


def test_ctrl_c_works_while_nobody_reads_the_output(home):
    process = home.popen("run", "--", "yes")
    process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130


def test_a_closed_pipe_ends_the_run_quietly(home):
    process = home.popen("run", "--", "yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(PATIENCE) == 141 and process.stderr.read() == b""


def test_a_killed_lone_run_takes_its_vm_along(alone):
    process = alone.popen("run", "--", "sh", "-c", "echo ready; sleep 1000")
    process.stdout.readline()
    vmm = vmm_pid(alone.machines()[0])
    process.kill()
    process.communicate()
    wait_until(lambda: not is_alive(vmm), "the VMM to die")
    assert alone.cli("run", "true").returncode == 0 and list(alone.home.glob("runs/*")) == []


def test_create_exec_ls_inspect_and_rm(server):
    first = (
        server.cli("create", "--name", "red\033[31m", "-e", "A=1", "--memory", "1G").stdout.decode().strip()
    )
    second = server.cli("create").stdout.decode().strip()
    assert server.cli("exec", first, "--", "sh", "-c", "echo $A >file").returncode == 0
    assert server.cli("exec", first, "-u", "root", "cat", "-n", "/home/user/file").stdout.split() == [
        b"1",
        b"1",
    ]

    table = server.cli("ls").stdout.decode()
    assert [line.split()[:2] for line in table.splitlines()[1:]] == [[second, "running"], [first, "running"]]
    assert "\033" not in table and "red" in table
    inspected = json.loads(server.cli("inspect", first).stdout)
    assert inspected["resources"]["memory_mib"] == 1024
    assert json.loads(server.cli("ls", "--json").stdout)[1] == inspected

    removed = server.cli("rm", first, "nonsense", second)
    assert removed.returncode == 125 and "nonsense" in removed.stderr
    assert json.loads(server.cli("ls", "--json").stdout) == []
    assert "no sandbox" in server.cli("exec", first, "--", "true").stderr


def test_ctrl_c_ends_an_exec_and_keeps_the_sandbox(server, sandbox):
    process = server.popen("exec", sandbox.id, "--", "sh", "-c", "trap '' INT; echo ready; sleep 1000")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    wait_until(
        lambda: server.call("GET", sandbox.path + "/processes")["data"] == [], "the command to end", 10
    )


def test_env_sets_up_a_shell_for_curl_and_the_cli(server, tmp_path):
    script = f"""eval "$({PADDOCK} env)"
        curl -fsS -H "Authorization: Bearer $SPACE_API_TOKEN" "$SPACE_API_URL/v1/sandboxes" >/dev/null
        PADDOCK_HOME={tmp_path} {PADDOCK} ls --json"""
    assert subprocess.run(["sh", "-ec", script], env=server.env, capture_output=True).stdout == b"[]\n"


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["ls"], "paddock serve"),
        (["run"], "A command"),
        (["run", "--wrong", "--", "true"], "--wrong"),
        (["run", "--memory", "lots", "--", "true"], "not a size"),
        (["run", "--timeout", "30", "--", "true"], "not a duration"),
        (["run", "-e", "NOT_SET_HERE", "--", "true"], "NOT_SET_HERE"),
        (["serve", "--listen", "no address"], "HOST:PORT"),
    ],
)
def test_mistakes_get_a_clear_message(alone, arguments, message):
    result = alone.cli(*arguments)
    assert (result.returncode, result.stdout) == (125, b"") and message in result.stderr


def test_doctor_names_the_engine_and_each_remedy(alone, tmp_path):
    healthy = alone.cli("doctor")
    assert healthy.returncode == 0
    assert f"Engine: {ENGINE}".encode() in healthy.stdout and b"It protects against" in healthy.stdout

    bare = Home(tmp_path / "bare", "pool.sise = 1", env={"PATH": "/nowhere", "PADDOCK_CACHE": str(tmp_path)})
    sick = bare.cli("doctor")
    assert sick.returncode == 1
    for expected in (b"apt-get install qemu-system-x86", b"apt-get install mmdebstrap", b'"pool.sise"'):
        assert expected in sick.stdout
