"""Output arrives byte for byte and as it is written, and any gap is reported."""

import hashlib
import random
import time

import pytest

from harness import MB, proc_status, wait_until


@pytest.mark.engine
def test_every_byte_value_and_no_final_newline(sandbox):
    script = "import os; os.write(1, bytes(range(256)) * 3); os.write(2, b'\\0\\xff\\r\\n\\r')"
    result = sandbox.run(["python3", "-c", script])
    assert result.stdout == bytes(range(256)) * 3
    assert result.stderr == b"\0\xff\r\n\r"
    assert [e["type"] for e in result.events[:2] + result.events[-2:]] == [
        "attached",
        "process_started",
        "process_exited",
        "closed",
    ]
    numbers = [event["seq"] for event in result.events if "seq" in event]
    assert numbers == list(range(1, len(numbers) + 1))


def test_half_a_character_arrives_before_the_rest_is_written(server, sandbox):
    stream = sandbox.start(r"printf '\xe2\x82'; read; printf '\xac'", open_stdin=True)
    assert stream.until("stdout")["data"] == b"\xe2\x82"
    server.call("POST", sandbox.process_path(stream) + ":input", b"\n")
    assert stream.finish().stdout == b"\xac"


def test_200_mb_on_each_stream_with_flat_server_memory(own_server):
    server = own_server()
    sandbox = server.create()
    script = """
import os, random, threading
def write(fd):
    block = random.Random(fd).randbytes(999_992)
    with open(fd, 'wb') as out:
        for i in range(200):
            out.write(i.to_bytes(8) + block)
thread = threading.Thread(target=write, args=[2])
thread.start()
write(1)
thread.join()
"""
    peak_before = int(proc_status(server.process.pid)["VmHWM"].split()[0])
    hashes = {"stdout": hashlib.sha256(), "stderr": hashlib.sha256()}
    for event in sandbox.start(["python3", "-c", script]):
        if event["type"] in hashes:
            hashes[event["type"]].update(event["data"])
        elif event["type"] == "process_exited":
            assert (event["exit_code"], event["output_truncated"]) == (0, False)

    for fd, name in enumerate(hashes, 1):
        block, expected = random.Random(fd).randbytes(999_992), hashlib.sha256()
        for i in range(200):
            expected.update(i.to_bytes(8, "big") + block)
        assert hashes[name].digest() == expected.digest()
    assert int(proc_status(server.process.pid)["VmHWM"].split()[0]) - peak_before < 16 * 1024


@pytest.mark.engine
def test_a_slow_reader_slows_the_writer_and_loses_nothing(sandbox):
    script = "for i in $(seq 60); do head -c 1000000 /dev/zero; echo $i >/tmp/megabytes; done"
    stream = sandbox.start(script)
    stream.until("process_started")
    seen = []

    def writer_stands_still():
        time.sleep(0.5)
        seen.append(sandbox.run("cat /tmp/megabytes; true").text)
        return len(seen) >= 3 and len(set(seen[-3:])) == 1

    wait_until(writer_stands_still, "the writer to block")  # Meanwhile other commands work.
    assert int(seen[-1] or 0) < 15
    result = stream.finish()
    assert len(result.stdout) == 60 * MB
    assert not result.exit["output_truncated"]


def test_a_slow_reader_gets_what_a_child_writes_after_the_main_process(sandbox):
    stream = sandbox.start("exec > >(cat); head -c 8000000 /dev/zero")
    size = 0
    for event in stream:
        size += len(event.get("data", b""))
        time.sleep(0.02)
    assert size == 8 * MB


@pytest.mark.engine
def test_resuming_continues_after_the_last_event(server, sandbox):
    stream = sandbox.start("echo one; read; echo two >&2; echo three; exit 7", open_stdin=True)
    assert stream.until("stdout")["data"] == b"one\n"
    stream.close()
    server.call("POST", sandbox.process_path(stream) + ":input", b"\n")

    rest = server.attach(stream.command, stream.last_id).finish()
    assert (rest.stdout, rest.stderr, rest.exit["exit_code"]) == (b"three\n", b"two\n", 7)
    assert rest.first("process_started") and not rest.first("resync_required")
    assert all(event["id"] > stream.last_id for event in rest.events if "id" in event)
    assert server.attach(stream.command).finish().stdout == b"one\nthree\n"


def test_output_that_was_dropped_is_reported(server, sandbox):
    stream = sandbox.start("echo first; read; head -c 10000000 /dev/zero; echo last", open_stdin=True)
    stream.until("stdout")
    stream.close()
    server.call("POST", sandbox.process_path(stream) + ":input", b"\n")
    wait_until(lambda: "exit_code" in server.call("GET", sandbox.process_path(stream)).body, "the exit")

    for last_id in (stream.last_id, None):
        result = server.attach(stream.command, last_id).finish()
        assert result.events[2]["type"] == "resync_required"
        assert result.events[2]["reason"] == "cursor_out_of_window"
        assert result.exit["output_truncated"] is True
        assert result.stdout.endswith(b"\0last\n") and 4 * MB < len(result.stdout) <= 4 * 2**20


def test_an_id_past_the_end_replays_from_the_start(server, sandbox):
    stream = sandbox.start(["echo", "hi"])
    stream.finish()
    for last_id, reason in ((99, "cursor_out_of_window"), (2**63 - 1, "cursor_replay_unavailable")):
        result = server.attach(stream.command, last_id).finish()
        assert result.first("resync_required")["reason"] == reason
        assert (result.stdout, result.exit["output_truncated"]) == (b"hi\n", False)


def test_the_sandbox_keeps_a_bounded_amount_and_drops_the_oldest_first(server, sandbox):
    streams = []
    for _ in range(13):
        streams.append(sandbox.start(["head", "-c", "3000000", "/dev/zero"]))
        assert len(streams[-1].finish().stdout) == 3 * MB
    assert server.attach(streams[0].command).finish().exit["output_truncated"] is True
    assert server.attach(streams[-1].command).finish().exit["output_truncated"] is False
