"""How commands start, end, and outlive their clients."""

import hashlib
import random
import signal

import pytest

from harness import wait_until


def survivors(sandbox, pattern):
    return sandbox.run(["pgrep", "-c", "-x", "-f", pattern]).stdout.decode().strip()


@pytest.mark.parametrize(
    "script, code, status",
    [
        ("exit 0", 0, "exited"),
        ("exit 255", 255, "exited"),
        ("kill -SEGV $$", 139, "signaled"),
        ("kill -PIPE $$", 141, "signaled"),
    ],
)
@pytest.mark.engine
def test_exit_codes(sandbox, script, code, status):
    ended = sandbox.run(script).exit
    assert (ended["exit_code"], ended["status"]) == (code, status)
    assert "cause" not in ended


def test_arguments_stay_as_they_are(sandbox):
    arguments = ["", "a b", "$HOME", "'\"\n", "é☃", "x" * 100_000]
    assert sandbox.run(["printf", "%s\\0", *arguments]).stdout.decode().split("\0")[:-1] == arguments


@pytest.mark.engine
def test_cwd_env_and_user(server):
    sandbox = server.create(env={"KEPT": "sandbox", "REPLACED": "sandbox"})
    show = "echo $(id -un) $PWD $HOME $KEPT $REPLACED"
    assert sandbox.run(show).text == "user /home/user /home/user sandbox sandbox"
    assert sandbox.run(show, cwd="/tmp", user="root", env={"REPLACED": "command"}).text == (
        "root /tmp /root sandbox command"
    )
    sandbox.run("sudo useradd -m -G adm fresh && mkdir sub").text
    assert sandbox.run("echo $(id -Gn) >/dev/stdout", user="fresh").text == "fresh adm"
    assert sandbox.run(["pwd"], cwd="sub").text == "/home/user/sub"
    assert sandbox.run(["ls", "/proc/self/fd"]).text.split() == ["0", "1", "2", "3"]
    sandbox.delete()


@pytest.mark.parametrize(
    "command, options, named, reason",
    [
        (["no-such-program"], {}, "no-such-program", "program_not_found"),
        (["/etc/passwd"], {}, "/etc/passwd", "cannot_execute"),
        (["true"], {"cwd": "/no/such/folder"}, "/no/such/folder", "bad_cwd"),
        (["true"], {"cwd": "/root"}, "Permission denied", "bad_cwd"),
        (["true"], {"user": "nobody-here"}, "nobody-here", "user_not_found"),
    ],
)
def test_a_command_that_cannot_start_says_why(sandbox, command, options, named, reason):
    result = sandbox.run(command, **options)
    error = result.first("error")
    assert named in error["message"] and error["retryable"] is False
    assert error["details"] == [{"key": "reason", "value": reason}]
    assert not result.first("process_started") and result.events[-1] == {"type": "closed", "reason": "error"}


def test_stdin_is_empty_unless_asked_for(sandbox):
    assert sandbox.run(["wc", "-c"]).text == "0"
    assert sandbox.run(["wc", "-c"], stdin=True).text == "0"


@pytest.mark.engine
def test_stdin_takes_binary_data_and_a_repeat_is_skipped(server, sandbox):
    data = random.Random(1).randbytes(5_000_000)
    stream = sandbox.start(["sha256sum"], open_stdin=True)
    path = sandbox.process_path(stream) + ":input"
    for offset in (0, 0, 1_000_000, 3_000_000):
        assert server.call("POST", f"{path}?offset={offset}", data[offset : offset + 2_000_000]).status == 200
    assert server.call("POST", f"{path}?offset=6000000", b"ahead").status == 409
    assert server.call("POST", f"{path}?close=true", b"").status == 200
    assert stream.finish().text.split()[0] == hashlib.sha256(data).hexdigest()
    assert server.call("POST", path, b"late").details == {"reason": "stdin_closed"}


@pytest.mark.engine
def test_signal_reaches_the_process_group(server, sandbox):
    stream = sandbox.start("trap 'echo caught; exit 3' USR1; (echo ready; exec sleep 1001) & wait")
    stream.until("stdout")
    answer = server.call("POST", sandbox.process_path(stream) + ":signal", {"signal": signal.SIGUSR1})
    assert answer.body == {"ok": True}
    result = stream.finish()
    assert (result.stdout, result.exit["exit_code"]) == (b"caught\n", 3)
    assert survivors(sandbox, "sleep 1001") == "0"


ESCAPING_TREE = "setsid sleep 1002 & (setsid sudo sleep 1002 >/dev/null 2>&1 &); trap '' TERM; sleep 1002"


@pytest.mark.engine
def test_kill_ends_the_whole_tree(server, sandbox):
    stream = sandbox.start(ESCAPING_TREE)
    wait_until(lambda: survivors(sandbox, "sleep 1002") == "3", "the tree to start")
    server.call("POST", sandbox.process_path(stream) + ":kill")
    assert stream.finish().exit["exit_code"] == 137
    wait_until(lambda: survivors(sandbox, "sleep 1002") == "0", "the tree to end", 10)
    process = server.call("GET", sandbox.process_path(stream))
    assert (process["state"], process["exit_status"], process["signal"]) == ("exited", "signaled", 9)


def test_a_timeout_ends_the_whole_tree_and_nothing_else(sandbox):
    sandbox.run("sleep 1003 &>/dev/null &", timeout="1s").text
    stream = sandbox.start(ESCAPING_TREE, timeout="8s")
    wait_until(lambda: survivors(sandbox, "sleep 1002") == "3", "the tree to start", 8)
    ended = stream.finish().exit
    assert (ended["status"], ended["exit_code"]) == ("timed_out", 124)
    wait_until(lambda: survivors(sandbox, "sleep 1002") == "0", "the tree to end", 10)
    assert survivors(sandbox, "sleep 1003") == "1"


def test_a_background_child_that_keeps_writing_neither_holds_the_call_nor_dies(sandbox):
    child = "while head -c 100000 /dev/zero && echo x >&2; do echo >>/tmp/rounds; done"
    assert sandbox.run(f"({child}) & exit 5").exit["exit_code"] == 5
    # Far more than a pipe holds, and long after the command's record has been dropped.
    for _ in range(130):
        sandbox.run(["true"])
    rounds = int(sandbox.run("wc -l </tmp/rounds").text)
    wait_until(lambda: int(sandbox.run("wc -l </tmp/rounds").text) > rounds + 20, "the child to go on")


def test_wait_for_pipes_waits_for_the_child(sandbox):
    script = "(sleep 3; echo late) & echo early"
    left = sandbox.run(script)
    assert (left.text, left.exit["output_open"]) == ("early", True)
    waited = sandbox.run(script, wait_for_pipes=True)
    assert waited.text == "early\nlate" and "output_open" not in waited.exit
    assert sandbox.run("sleep 1004 &", wait_for_pipes=True, timeout="1s").exit["status"] == "timed_out"


@pytest.mark.engine
def test_a_command_outlives_its_client(server, sandbox):
    script = "echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after; exit 9"
    stream = sandbox.start(script, key="outlives")
    stream.until("stdout")
    stream.close()
    assert [p["command"][2] for p in server.call("GET", sandbox.path + "/processes")["data"]] == [script]
    sandbox.run(["touch", "/tmp/go"])
    result = sandbox.start(script, key="outlives").finish()
    assert (result.stdout, result.exit["exit_code"]) == (b"before\nafter\n", 9)


def test_the_first_attach_starts_a_command_exactly_once(server, sandbox):
    body = {"command": ["sh", "-c", "echo ran >>/tmp/runs"]}
    command = server.call("POST", sandbox.path + "/commands", body).body
    assert command["state"] == "pending"
    assert server.call("GET", f"{sandbox.path}/processes/{command['process_id']}").status == 404
    assert sandbox.run(["test", "-e", "/tmp/runs"]).exit["exit_code"] == 1

    for _ in range(2):
        assert server.attach(command).finish().exit["exit_code"] == 0
    for _ in range(128):  # The guest forgets it.
        sandbox.run(["true"])
    error = server.attach(command).finish().first("error")
    assert (error["code"], error["retryable"]) == ("backend_stream_error", False)
    assert sandbox.run(["cat", "/tmp/runs"]).text == "ran"


def test_the_129th_running_command_is_refused_and_can_be_retried(server, sandbox):
    streams = [sandbox.start(["sleep", "1000"]) for _ in range(128)]
    for stream in streams:
        stream.until("process_started")
    refused = sandbox.start(["echo", "hi"])
    assert refused.finish().first("error")["retryable"] is True

    pages = [server.call("GET", sandbox.path + "/processes")]
    pages.append(server.call("GET", f"{sandbox.path}/processes?cursor={pages[0]['next_cursor']}"))
    assert [len(page["data"]) for page in pages] == [100, 28] and pages[1]["next_cursor"] is None
    listed = [process["process_id"] for page in pages for process in page["data"]]
    assert listed == sorted(stream.command["process_id"] for stream in streams)

    server.call("POST", sandbox.process_path(streams[0]) + ":kill")
    streams[0].finish()
    assert server.attach(refused.command).finish().text == "hi"


def test_clients_that_keep_leaving_do_not_wear_out_the_link(server, sandbox):
    stream = sandbox.start(["sleep", "1000"])
    for _ in range(1200):
        stream.until("process_started")
        command = stream.command
        stream.close()
        stream = server.attach(command)
        stream.command = command
    assert sandbox.run(["echo", "hi"]).text == "hi"


@pytest.mark.engine
def test_deleting_the_sandbox_ends_its_streams(sandbox):
    stream = sandbox.start(["sleep", "1000"])
    stream.until("process_started")
    sandbox.delete()
    assert {"key": "reason", "value": "sandbox_not_running"} in stream.finish().first("error")["details"]
