"""E2B's other clients, and the examples."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from e2b import AsyncSandbox, CommandExitException, FilesystemEventType, PtySize, Sandbox, SandboxQuery

from harness import PATIENCE, ROOT
from sdks import e2b_cli, run_js


def test_the_async_python_sdk():
    async def use():
        async with await AsyncSandbox.create(metadata={"by": "async"}) as sbx:
            results = await asyncio.gather(*(sbx.commands.run(f"echo {n}") for n in range(20)))
            assert [result.stdout for result in results] == [f"{n}\n" for n in range(20)]
            with pytest.raises(CommandExitException):
                await sbx.commands.run("false")

            events = asyncio.Queue()
            watch = await sbx.files.watch_dir("/tmp", on_event=events.put_nowait, include_entry=True)
            await sbx.files.write("/tmp/a", "text")
            event = await asyncio.wait_for(events.get(), PATIENCE)
            assert (event.name, event.type, event.entry.path) == ("a", FilesystemEventType.CREATE, "/tmp/a")
            await watch.stop()

            screen = bytearray()
            terminal = await sbx.pty.create(PtySize(rows=24, cols=81), on_data=screen.extend)
            await sbx.pty.send_stdin(terminal.pid, b"stty size; exit\n")
            await terminal.wait()
            assert b"24 81" in screen

            assert await sbx.pause()
            [info] = await AsyncSandbox.list(SandboxQuery(metadata={"by": "async"})).next_items()
            assert info.state == "paused"
            [child] = await (await AsyncSandbox.connect(info.sandbox_id)).fork()
            assert await child.files.read("/tmp/a") == "text" and await child.get_metrics()
            assert await child.kill()

    asyncio.run(use())


def test_the_javascript_sdk():
    run_js("sandbox.test.mjs")


def test_the_cli():
    def cli(*arguments, **options):
        result = e2b_cli("sandbox", *arguments, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    sandbox_id = re.search(r"sbx\w{32}", cli("create", "base", "--detach")).group()
    assert sandbox_id in [item["sandboxId"] for item in json.loads(cli("list", "--format", "json"))]
    assert cli("exec", sandbox_id, "tr a-z A-Z", input="piped") == "PIPED"
    assert e2b_cli("sandbox", "exec", sandbox_id, "exit 7").returncode == 7
    assert "CPU" in cli("metrics", sandbox_id)
    cli("pause", sandbox_id)
    assert "paused" in cli("info", sandbox_id)
    cli("resume", sandbox_id)
    assert "wake_sandbox" in cli("logs", sandbox_id)
    cli("kill", sandbox_id)
    assert not Sandbox.kill(sandbox_id)


def example(name):
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / name], capture_output=True, text=True, timeout=5 * PATIENCE
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert Sandbox.list().next_items() == []
    return result.stdout.splitlines()


def test_the_example_of_an_agent_loop():
    lines = example("agent_loop.py")
    assert any("AssertionError" in line for line in lines) and lines[-1] == "the test passes"


def test_the_example_of_best_of_n():
    lines = example("best_of_n.py")
    sizes = {name: int(size) for name, size, _ in map(str.split, lines[:-1])}
    assert len(set(sizes.values())) == 3
    assert lines[-1].startswith(f"{min(sizes, key=sizes.get)} wins")
