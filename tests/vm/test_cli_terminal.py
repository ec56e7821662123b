"""`shell`, `exec -it` and `run -it`, on a real terminal."""

import contextlib
import signal
import termios

import pytest

from server_fixtures import NO_POOL
from harness import wait_until
from terminals import Terminal

PROMPT = r"\$ $"


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server(NO_POOL)


@pytest.fixture
def terminal(server):
    with contextlib.ExitStack() as terminals:
        yield lambda *arguments, home=server: terminals.enter_context(
            contextlib.closing(Terminal([*home.command, *arguments], home.env))
        )


@pytest.fixture
def shell(terminal, shared_sandbox):
    opened = terminal("shell", shared_sandbox.id)
    opened.expect(PROMPT)
    return opened


def test_the_size_is_right_from_the_start_and_follows_the_window(terminal, shared_sandbox):
    script = "trap 'stty size' WINCH; stty size; until read -t 0.1; do :; done; exit 7"
    session = terminal("exec", "-it", shared_sandbox.id, "--", "bash", "-c", script)
    assert session.expect(r"(\d+ \d+)\r\n")[1] == b"31 101"
    session.resize(50, 132)
    session.expect("50 132")
    session.type("\r")
    assert session.finish() == 7


def test_a_shell_gets_ctrl_c_and_passes_on_its_exit_code(shell):
    assert shell.is_raw()
    shell.type("sh -c 'echo sleep$((1+1)); exec sleep 1000'\r")
    shell.expect("sleep2")
    shell.type("\x03")
    shell.expect(PROMPT)
    shell.type("echo $? $0 $TERM é; exit 3\r")
    shell.expect("130 /bin/bash xterm-256color é")
    assert shell.finish() == 3


def test_every_byte_arrives_as_typed(terminal, shared_sandbox):
    keys = "".join(map(chr, range(128)))
    script = "stty raw -echo; echo ready; head -c 136 | od -An -v -tx1 -w136"
    session = terminal("exec", "-t", shared_sandbox.id, "sh", "-c", script)
    session.expect("ready")
    session.type(keys + "\r~x\r~~.~!")
    session.expect((keys + "\r~x\r~.~!").encode().hex(" "))
    assert session.finish() == 0


def test_vim_edits_a_file(terminal, shared_sandbox):
    session = terminal("exec", "-it", shared_sandbox.id, "--", "vim", "notes")
    session.expect("notes.*New")
    session.type("igrüß \x12=&lines\r\x1b:wq\r")
    assert session.finish() == 0
    assert shared_sandbox.run("cat notes").text == "grüß 31"


def test_tmux_follows_the_window_and_outlives_the_terminal(terminal, shared_sandbox):
    session = terminal("exec", "-it", shared_sandbox.id, "--", "tmux", "new", "-s", "work", "sh")
    session.expect(r"\[work\]")
    session.resize(40, 120)
    width = ["tmux", "display", "-p", "#{window_width}"]
    wait_until(lambda: shared_sandbox.run(width).text == "120", "tmux to be resized")
    session.type("echo mark$((6*7))\r")
    session.expect("mark42")
    session.process.send_signal(signal.SIGHUP)
    assert session.finish() == 129 and b"\033[?25h" in session.unread

    again = terminal("exec", "-it", shared_sandbox.id, "--", "tmux", "attach")
    again.expect("mark42")
    again.type("exit\r")
    assert again.finish() == 0


@pytest.mark.parametrize("number, code", [(signal.SIGTERM, 143), (signal.SIGUSR1, -signal.SIGUSR1)])
def test_a_signal_leaves_the_terminal_as_it_was(terminal, shared_sandbox, number, code):
    session = terminal("exec", "-it", shared_sandbox.id, "--", "sh", "-c", "echo ready; sleep 1000")
    session.expect("ready")
    assert session.is_raw()
    session.process.send_signal(number)
    assert session.finish() == code


def test_the_terminal_is_raw_again_after_a_stop(shell):
    shell.process.send_signal(signal.SIGSTOP)
    termios.tcsetattr(shell.theirs, termios.TCSANOW, shell.modes_before)  # As the user's shell does.
    shell.process.send_signal(signal.SIGCONT)
    wait_until(shell.is_raw, "raw mode")
    shell.type("\x04")
    assert shell.finish() == 0


def test_tilde_dot_hangs_up(shell, shared_sandbox):
    shell.type("echo pid$$\r")
    pid = int(shell.expect(r"pid(\d+)\r")[1])
    shell.type("~.")
    assert shell.finish() == 129
    wait_until(lambda: shared_sandbox.run(f"kill -0 {pid}").stderr, "the shell to end")


def test_a_command_that_cannot_start_says_why(terminal, shared_sandbox):
    session = terminal("exec", "-it", shared_sandbox.id, "--", "no-such-program")
    assert session.finish() == 127 and b"no such program" in session.unread
    session = terminal("shell", shared_sandbox.id, "--user", "nobody-here")
    assert session.finish() == 125 and b"has no user" in session.unread


def test_input_may_come_from_a_pipe(server, shared_sandbox):
    result = server.cli("shell", shared_sandbox.id, "-w", "/tmp", input=b"pwd; tty; exit 4")
    assert (result.returncode, result.stdout) == (4, b"/tmp\nnot a tty\n")
    result = server.cli("exec", "-t", shared_sandbox.id, "--", "sh", "-c", "tty; wc -c", input=b"one\ntwo")
    assert result.returncode == 0 and b"/dev/pts/" in result.stdout and result.stdout.endswith(b"7\r\n")


def test_a_shell_lasts_through_a_suspend_and_a_restart_and_ends_with_its_sandbox(server, terminal, sandbox):
    session = terminal("shell", sandbox.id)
    session.expect(PROMPT)
    session.type("kept=41; echo before$kept\r")
    session.expect("before41")
    sandbox.act("suspend")
    session.expect("waiting for it to wake")
    assert not session.is_raw()
    sandbox.act("wake")
    wait_until(session.is_raw, "the shell to be back")
    assert server.stop() == 0
    session.expect("trying again")
    server.start()
    wait_until(session.is_raw, "the shell to be back")
    session.type("echo after$((kept+1))\r")
    assert b"before41" not in session.expect("(?s).*after42")[0]
    sandbox.delete()
    assert session.finish() == 125


def test_run_has_a_terminal_and_copies_with_no_server(terminal, alone, tmp_path):
    (tmp_path / "note").write_text("copied\n")
    script = "cat note; stty size; read line; exit $line"
    session = terminal(
        "run", "-it", "-u", "root", "--copy", f"{tmp_path}/note:.", "sh", "-c", script, home=alone
    )
    session.expect("copied\r\n31 101")
    session.type("9\r")
    assert session.finish() == 9 and list(alone.home.glob("runs/*")) == []
