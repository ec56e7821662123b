"""Help, the manual and completion, for every command."""

import contextlib
import os
import re
import shutil
import subprocess

import pytest

from server_fixtures import NO_POOL
from harness import PADDOCK, ROOT
from terminals import Terminal


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server(NO_POOL)


def help_of(*command):
    return subprocess.run([PADDOCK, *command, "--help"], capture_output=True, text=True, check=True).stdout


def all_help(*command):
    text = help_of(*command)
    yield command, text
    for name in re.findall(r"(?m)^  ([a-z-]+) ", text.partition("Subcommands:\n")[2].partition("\n\n")[0]):
        yield from all_help(*command, name)


def test_every_command_has_an_example_whose_flags_exist_and_is_in_the_manual():
    helps = dict(all_help())
    assert ("port", "share") in helps
    manual = (ROOT / "docs/cli.md").read_text()
    for command, text in helps.items():
        examples = text.partition("Example")[2]
        assert re.search(" ".join(("paddock", *command)) + r"\b", examples), command
        assert all(re.search(rf"[ `|]{word}\b", manual) for word in command), command
        for line in re.findall(r"paddock ([^\n|)&]*)", examples):
            words = line.partition(" -- ")[0].split()
            named = next(tuple(words[:count]) for count in (3, 2, 1) if tuple(words[:count]) in helps)
            usage = helps[named].partition("Example")[0]
            assert all(flag in usage for flag in words if flag.startswith("--")), line


SHELLS = {
    "bash": (["bash", "--norc"], "source <(paddock completion bash)"),
    "zsh": (["zsh", "-f"], "autoload compinit; compinit -u -D; source <(paddock completion zsh)"),
    "fish": (["fish", "--no-config"], "paddock completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(server, shared_sandbox, tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/my notes").touch()
    # It completes as the real one does, and otherwise shows its arguments.
    (tmp_path / "paddock").write_text(
        f'#!/bin/sh\ncase $1 in *complet*) exec {PADDOCK} "$@";; esac\nIFS=,; echo "got<$*>"\n'
    )
    (tmp_path / "paddock").chmod(0o755)
    env = {**server.env, "HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    argv, set_up = SHELLS[shell]
    with contextlib.closing(Terminal(argv, env, cols=300, cwd=tmp_path / "work")) as terminal:
        terminal.type(set_up + "; paddock ready\n")
        terminal.expect("got<ready>")
        for keys, expected in [
            ("snaps\tsche\t--with-m\t", "snapshot,schedule,--with-memory"),
            ("key create ci --role ow\t", "key,create,ci,--role,owner"),
            ("exec -u root sb\t", f"exec,-u,root,{shared_sandbox.id}"),
            ("cp my\tsb\twork", f"cp,my notes,{shared_sandbox.id}:work"),
            ("run -- --mem\t", "run,--,--mem"),
        ]:
            terminal.type(f"paddock {keys}\n")
            assert terminal.expect("got<(.*)>")[1].decode() == expected
