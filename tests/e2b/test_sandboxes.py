"""E2B's control plane, through its Python SDK."""

import os
import signal
import time
import uuid
from datetime import datetime, timedelta, timezone

import pytest
from e2b import (
    GuestUnresponsiveException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
)

from harness import FULL_SIZE, wait_until
from sdks import control, native, pointed_at

COUNTER = "cd /dev/shm; while :; do echo $((++i)) >next; mv next count; sleep .1; done"


def out(sbx, command, **options):
    return sbx.commands.run(command, **options).stdout.strip()


def boot_id(sbx):
    return out(sbx, "cat /proc/sys/kernel/random/boot_id")


def seconds_left(sbx):
    return (sbx.get_info().end_at - datetime.now(timezone.utc)).total_seconds()


def listed(order=None, limit=None, **query):
    pages = Sandbox.list(SandboxQuery(**query), order=order, limit=limit)
    found = []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


def test_create_describe_and_kill():
    sbx = Sandbox.create("e2bdev/base", timeout=600, metadata={"job": "7"}, envs={"A": "b c"})
    assert sbx.sandbox_id.isalnum() and len(sbx.sandbox_id) >= 32
    assert (
        out(sbx, "echo $A $E2B_SANDBOX $E2B_TEMPLATE_ID $E2B_SANDBOX_ID") == f"b c true base {sbx.sandbox_id}"
    )
    info = sbx.get_info()
    assert (info.name, info.state, info.metadata) == ("base", SandboxState.RUNNING, {"job": "7"})
    assert (info.cpu_count, info.memory_mb) == (2, 1024)
    assert info.lifecycle == {"on_timeout": "kill", "auto_resume": False, "paused_retention": None}
    assert 590 <= (info.end_at - info.started_at).total_seconds() <= 720

    assert sbx.is_running() and sbx.kill()
    assert not sbx.is_running() and not sbx.kill()
    with pytest.raises(SandboxNotFoundException):
        sbx.get_info()
    with pytest.raises(SandboxNotRunningException):
        sbx.commands.run("true")


def test_the_older_routes(server):
    made = control(server, "POST", "/sandboxes", {"templateID": "base", "timeout": 100, "secure": True})
    assert made.status == 201, made.body
    path = f"/sandboxes/{made['sandboxID']}"
    assert control(server, "POST", path + "/refreshes", {"duration": 500}).status == 204
    assert seconds_left(Sandbox.connect(made["sandboxID"], timeout=1)) > 400
    assert made["sandboxID"] in [item["sandboxID"] for item in control(server, "GET", "/sandboxes").body]
    assert control(server, "POST", path + "/connect", {"timeout": 60}).status == 200
    for verb in "connect", "resume":
        assert control(server, "POST", path + "/pause").status == 204
        assert made["sandboxID"] not in [
            item["sandboxID"] for item in control(server, "GET", "/sandboxes").body
        ]
        resumed = control(server, "POST", f"{path}/{verb}", {"timeout": 600})
        assert (resumed.status, resumed["envdAccessToken"]) == (201, made["envdAccessToken"])
    assert control(server, "DELETE", path).status == 204


@pytest.mark.parametrize(
    "fields, status, words",
    [
        ({"templateID": "nothing"}, 404, "nothing"),
        ({"templateID": 5}, 400, "templateID"),
        ({"timeout": 0}, 400, "timeout"),
        ({"timeout": 2**40}, 400, "timeout"),
        ({"autoPauseMemory": False}, 400, "autoPause"),
        ({"autoPause": True, "autoPauseMemory": False, "autoResume": {"enabled": True}}, 400, "autoResume"),
        ({"network": {"maskRequestHost": "a\r\nb: c"}}, 400, "maskRequestHost"),
        ({"network": {"httpsPorts": [49983]}}, 400, "httpsPorts"),
        ({"volumeMounts": [{"name": "nothing", "path": "/mnt"}]}, 400, "nothing"),
        ({"metadata": {"a": 1}}, 400, "metadata"),
        ({"memoryMB": 1}, 400, "memory"),
    ],
)
def test_a_bad_create_names_its_cause_and_makes_nothing(server, fields, status, words):
    before = server.listed()
    refused = control(server, "POST", "/v2/sandboxes", {"templateID": "base", **fields})
    assert (refused.status, refused["code"]) == (status, status)
    assert words in refused["message"]
    assert server.listed() == before


def server_whose_template_does(own_server, tmp_path, script):
    """With an empty cache, and that script in place of the program that makes a template."""
    (tmp_path / "mmdebstrap").write_text("#!/bin/sh\n" + script)
    (tmp_path / "mmdebstrap").chmod(0o755)
    return own_server(
        env={"PADDOCK_CACHE": str(tmp_path / "cache"), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    )


def test_a_create_that_fails_says_why_and_leaves_nothing(own_server, tmp_path):
    server = server_whose_template_does(own_server, tmp_path, "echo no mirror >&2; exit 1")
    with pointed_at(server), pytest.raises(SandboxException, match="no mirror"):
        Sandbox.create(lifecycle={"on_timeout": "pause"})
    wait_until(lambda: not server.listed(), "the failed sandbox to go")


@pytest.mark.skipif(not FULL_SIZE, reason="waits for 55 s: set PADDOCK_TEST_FULL_SIZE=1")
def test_a_create_that_takes_too_long_says_what_is_happening(own_server, tmp_path):
    server = server_whose_template_does(own_server, tmp_path, "echo Unpacking one >&2; exec sleep 600")
    with pointed_at(server), pytest.raises(
        SandboxException, match="500.*making the base template.*1 unpacked"
    ):
        Sandbox.create()


def test_a_repeated_create_makes_one_sandbox():
    key = str(uuid.uuid4())
    with Sandbox.create(idempotency_key=key) as first:
        again = Sandbox.create(idempotency_key=key)
        assert again.sandbox_id == first.sandbox_id and out(again, "echo ok") == "ok"
        with pytest.raises(SandboxException, match="409"):
            Sandbox.create(idempotency_key=key, timeout=77)


def test_list_filters_orders_and_pages():
    mark = {"a b": "c&d=é+%/", "run": uuid.uuid4().hex}
    made = [Sandbox.create(metadata={**mark, "n": str(n)}) for n in range(3)]
    ids = [sbx.sandbox_id for sbx in made]
    made[1].pause()
    assert listed(metadata=mark, limit=1) == ids[::-1]
    assert listed(metadata=mark, limit=2, order="asc") == ids
    assert listed(metadata={**mark, "n": "2"}) == ids[2:]
    assert listed(metadata=mark, state=[SandboxState.PAUSED]) == ids[1:2]
    assert listed(metadata=mark, state=[SandboxState.RUNNING], template="base") == [ids[2], ids[0]]
    assert listed(metadata=mark, template="code-interpreter-v1") == []
    later = made[0].get_info().started_at + timedelta(milliseconds=1)
    assert listed(metadata=mark, started_after=later) == [ids[2], ids[1]]
    assert all(sbx.kill() for sbx in made)
    assert listed(metadata=mark) == []


def test_connect_only_extends_and_set_timeout_also_shortens(sbx):
    sbx.connect(timeout=10)
    assert seconds_left(sbx) > 700
    sbx.connect(timeout=5000)
    assert seconds_left(sbx) > 4800
    sbx.set_timeout(200)
    assert 0 < seconds_left(sbx) <= 200


def test_the_deadline_kills_during_a_command(sbx):
    command = sbx.commands.run("while :; do echo busy; sleep .2; done", background=True, timeout=0)
    sbx.set_timeout(1)
    with pytest.raises(SandboxNotRunningException):
        command.wait()
    assert not sbx.is_running()


def test_the_deadline_pauses_during_a_command_and_traffic_resumes():
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sbx:
        counter = sbx.commands.run(COUNTER, background=True, timeout=0)
        sbx.set_timeout(1)
        wait_until(lambda: sbx.get_info().state == SandboxState.PAUSED, "the pause")
        assert sbx.is_running() and sbx.get_info().state == SandboxState.PAUSED
        assert [process.pid for process in sbx.commands.list()] == [counter.pid]
        assert sbx.get_info().state == SandboxState.RUNNING and seconds_left(sbx) > 200


def test_a_pause_is_durable_and_keeps_processes(server, sbx):
    counter = sbx.commands.run(COUNTER, background=True, timeout=0)
    sbx.commands.run("echo unsynced >note; until test -s /dev/shm/count; do sleep .1; done")
    booted = boot_id(sbx)
    assert sbx.pause() and not sbx.pause()
    assert native(server, sbx).get()["state"] == "suspended" and not sbx.is_running()
    with pytest.raises(SandboxNotRunningException):
        sbx.commands.run("true")
    with pytest.raises(SandboxException, match="409"):
        sbx.fork()

    server.stop(signal.SIGKILL)
    server.start()
    sbx.connect(timeout=700)
    assert 600 < seconds_left(sbx) <= 700
    assert (sbx.files.read("note"), boot_id(sbx)) == ("unsynced\n", booted)
    assert [process.pid for process in sbx.commands.list()] == [counter.pid]
    count = int(sbx.files.read("/dev/shm/count"))
    wait_until(lambda: int(sbx.files.read("/dev/shm/count")) > count, "the counter to go on")


def test_a_deadline_outlasts_the_server(server):
    sbx = Sandbox.create()
    sbx.set_timeout(2)
    server.stop(signal.SIGKILL)
    time.sleep(2)
    server.start()
    wait_until(lambda: not sbx.is_running(), "the deadline")


def test_a_pause_without_memory_reboots_at_another_size(server, sbx):
    sbx.commands.run("echo kept >note; touch /dev/shm/lost")
    assert sbx.pause(mode="filesystem")
    assert control(server, "GET", f"/sandboxes/{sbx.sandbox_id}")["pauseMode"] == "filesystem"
    sbx.connect(on_resume={"action": "reboot", "memory_mb": 1536, "cpu_count": 1}, request_timeout=120)
    assert sbx.files.read("note") == "kept\n" and not sbx.files.exists("/dev/shm/lost")
    assert out(sbx, "nproc") == "1" and sbx.get_info().memory_mb == 1536


def test_a_sandbox_that_has_failed_keeps_its_disk_and_says_so(server):
    with Sandbox.create(lifecycle={"on_timeout": "pause"}) as sbx:
        sbx.commands.run("echo kept >note; sync")
        os.kill(native(server, sbx).vmm_pid(), signal.SIGKILL)
        wait_until(lambda: sbx.get_info().envd_unresponsive_at_pause, "the failure")
        assert not sbx.is_running() and sbx.sandbox_id in listed(state=[SandboxState.PAUSED])
        with pytest.raises(GuestUnresponsiveException, match="vmm_exited"):
            sbx.connect()
        assert sbx.connect(on_resume="reboot").files.read("note") == "kept\n"


def test_a_resume_that_fails_starts_no_deadline(server, sbx):
    inside = native(server, sbx)
    sbx.commands.run("rm /dev/urandom", user="root")  # A waking guest cannot then take fresh entropy.
    sbx.pause()
    with pytest.raises(SandboxException, match="has failed"):
        sbx.connect()
    inside.wait_for_failure()
    assert inside.get()["expires_at"] is None


def test_a_paused_sandbox_goes_only_after_its_own_retention(sbx):
    sbx.set_paused_retention(3600)
    assert sbx.get_info().paused_expires_at is None
    sbx.set_timeout(30)
    sbx.pause()
    assert 3500 < (sbx.get_info().paused_expires_at - datetime.now(timezone.utc)).total_seconds() <= 3600
    sbx.set_paused_retention(None)
    assert sbx.get_info().paused_expires_at is None
    sbx.set_paused_retention(1)
    wait_until(lambda: sbx.sandbox_id not in listed(), "its deletion")


def test_a_fork_has_its_parents_processes_and_an_identity_of_its_own(server, sbx):
    counter = sbx.commands.run(COUNTER, background=True, timeout=0)
    children = sbx.fork(count=2, timeout=400)
    for child in children:
        assert [process.pid for process in child.commands.list()] == [counter.pid]
        assert out(child, "echo $E2B_SANDBOX_ID | tee own") == child.sandbox_id
        assert 200 < seconds_left(child) <= 400
    assert len({one.download_url("own").split("signature=")[1] for one in (sbx, *children)}) == 3
    assert not sbx.files.exists("own") and seconds_left(sbx) > 700
    assert control(server, "POST", f"/sandboxes/{sbx.sandbox_id}/fork", {"count": 101}).status == 400
    assert all(child.kill() for child in children)


def test_snapshots_are_templates(server, sbx):
    sbx.files.write("/dev/shm/version", "1")
    unnamed = sbx.create_snapshot()
    first = sbx.create_snapshot("Ready")
    sbx.files.write("/dev/shm/version", "2")
    assert sbx.create_snapshot("ready").snapshot_id == first.snapshot_id == "ready:default"
    sbx.create_snapshot("ready:old")
    for name, version in (unnamed.snapshot_id, "1"), ("team/ready", "2"):
        with Sandbox.create(name) as copy:
            assert copy.files.read("/dev/shm/version") == version
            assert out(copy, "echo $E2B_SANDBOX_ID") == copy.sandbox_id

    def names(**query):
        return [item.snapshot_id for item in Sandbox.list_snapshots(**query).next_items()]

    assert names(name="ready")[:2] == ["ready:old", "ready:default"] and len(names(name="ready")) == 3
    assert names(name="read") == [] and len(sbx.list_snapshots(limit=3).next_items()) == 3
    with pytest.raises(SandboxException, match="name of a template"):
        sbx.create_snapshot("base")
    assert Sandbox.delete_snapshot("ready") and not Sandbox.delete_snapshot("ready")
    assert names() == [unnamed.snapshot_id]
    assert Sandbox.delete_snapshot(unnamed.snapshot_id) and names() == []


def test_metrics_follow_the_guest(server, sbx):
    first = sbx.get_metrics()[-1]
    assert first.cpu_count == 2 and 0 < first.mem_used < first.mem_total <= 2**30 and first.mem_cache > 0
    sbx.commands.run("head -c 50M /dev/zero >big; sync")
    busy = sbx.commands.run("while :; do :; done", background=True, timeout=0)
    wait_until(lambda: sbx.get_metrics()[-1].disk_used > first.disk_used + 40 * 2**20, "a later sample")
    wait_until(lambda: any(sample.cpu_used_pct > 20 for sample in sbx.get_metrics()), "a busy sample")
    busy.kill()
    assert sbx.get_metrics(end=first.timestamp - timedelta(minutes=1)) == []
    latest = control(server, "GET", f"/sandboxes/metrics?sandbox_ids={sbx.sandbox_id},other")
    assert list(latest["sandboxes"]) == [sbx.sandbox_id]


def test_the_log_tells_what_happened(server, sbx):
    sbx.pause()
    path = f"/sandboxes/{sbx.sandbox_id}/logs"
    entries = control(server, "GET", path)["logEntries"]
    assert [entry["message"].split()[0] for entry in entries] == ["create_sandbox", "suspend_sandbox"]
    assert control(server, "GET", "/v2" + path + "?limit=1")["logs"] == entries[:1]
    assert control(server, "GET", f"{path}?start={int(time.time() * 1000) + 1000}")["logs"] == []
    assert control(server, "GET", f"/sandboxes/sbx{uuid.uuid4().hex}/logs").status == 404


def test_each_api_uses_the_others_sandboxes(server, sbx):
    sbx.files.write("note", "from E2B")
    assert server.cli("exec", sbx.sandbox_id, "--", "cat", "note").stdout == b"from E2B"
    native(server, sbx).act("suspend")
    assert sbx.get_info().state == SandboxState.PAUSED

    made = server.create(metadata={"n": 1})
    made.run("echo native >note").text
    other = Sandbox.connect(made.id, timeout=1)
    assert other.files.read("note") == "native\n" and other.get_info().metadata == {"n": "1"}
    assert seconds_left(other) > 3600  # A connect gives it no deadline.
    other.set_timeout(1)
    made.wait_for_state("suspended")  # And a timeout does not delete it.
    assert other.kill()
