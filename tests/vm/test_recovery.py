"""Sandboxes outlive the server, and a deleted one leaves nothing."""

import os
import random
import signal
import sqlite3
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import ENGINE, PATIENCE, Sandbox, is_alive, vmm_pid, wait_until
from inside import Inside


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.engine
@pytest.mark.brief
def test_sandboxes_and_their_processes_outlive_the_server(own_server, how):
    server = own_server("pool.size = 1\n")
    sandbox = server.create(env={"KEPT": "yes"})
    names = "echo $KEPT; cat /etc/machine-id /proc/sys/kernel/random/boot_id"
    before = sandbox.run(names).text
    stream = sandbox.start("echo one; read line; echo $line; exit 4", open_stdin=True)
    pid = stream.until("process_started")["pid"]
    stream.until("stdout")
    server.wait_for_full_pool()
    [pooled] = set(server.machines()) - {sandbox.machine()}
    pooled_pid = vmm_pid(pooled)

    server.stop(how)
    server.start()
    assert sandbox.get()["state"] == "running"
    assert [p["pid"] for p in server.call("GET", sandbox.path + "/processes")["data"]] == [pid]
    assert sandbox.run(names).text == before
    server.call("POST", sandbox.process_path(stream) + ":input", b"two\n")
    rest = server.attach(stream.command, stream.last_id).finish()
    assert (rest.stdout, rest.exit["exit_code"]) == (b"two\n", 4)
    assert server.status()["memory_admitted_mib"] == 1024
    wait_until(lambda: not pooled.exists() and not is_alive(pooled_pid), "the old pool to be cleared")

    vmm = sandbox.vmm_pid()
    sandbox.delete()
    assert not is_alive(vmm)


@pytest.mark.engine
def test_the_cli_rides_out_crashes_in_the_middle_of_its_streams(own_server):
    server = own_server()
    sandbox = server.create()
    blocks = [random.Random(i).randbytes(1_000_000) for i in range(4)]
    cat = server.popen("exec", sandbox.id, "--", "cat", stdin=subprocess.PIPE)
    for block in blocks:
        writer = threading.Thread(target=lambda: (cat.stdin.write(block), cat.stdin.flush()))
        writer.start()
        start = cat.stdout.read(1000)
        server.stop(signal.SIGKILL)
        server.start()
        assert start + cat.stdout.read(len(block) - len(start)) == block
        writer.join()
    assert cat.communicate(timeout=PATIENCE) == (b"", b"") and cat.returncode == 0


@pytest.mark.engine
def test_one_stuck_vmm_delays_no_other_and_is_not_given_up(own_server):
    server = own_server()
    stuck, doomed, healthy = (server.create() for _ in range(3))
    stuck.run("echo kept >/dev/shm/memory").text
    stuck_pid, doomed_pid = stuck.vmm_pid(), doomed.vmm_pid()
    os.kill(doomed_pid, signal.SIGSTOP)
    with Inside(stuck_pid):  # Held by a debugger, which no signal undoes.
        for _ in range(4):
            server.stop(signal.SIGKILL)
            server.start()
        assert healthy.run(["echo", "hi"]).text == "hi"
        assert server.create().run(["echo", "hi"]).text == "hi"
        doomed.delete()
        assert not is_alive(doomed_pid)
        refused = server.call("GET", stuck.path + "/processes")
        assert (refused.status, refused["retryable"]) == (503, True)

    memory, clock = stuck.run("cat /dev/shm/memory; date +%s").text.split()
    assert memory == "kept" and abs(int(clock) - time.time()) < 3


@pytest.mark.engine
def test_what_failed_while_the_server_was_down_gets_its_reason(own_server):
    server = own_server()
    killed, panicked = server.create(), server.create()
    killed_pid = killed.vmm_pid()
    panicked.run("(sleep 1; echo c >/proc/sysrq-trigger) &>/dev/null &", user="root").text
    server.stop(signal.SIGKILL)
    os.kill(killed_pid, signal.SIGKILL)
    time.sleep(3)
    server.start()
    assert killed.wait_for_failure()["reason"] == "vmm_exited"
    # Firecracker exits when its guest resets, and the console goes with it.
    reason = "vmm_exited" if ENGINE == "firecracker" else "guest_panicked"
    assert panicked.wait_for_failure()["reason"] == reason

    server.stop()
    server.start()
    assert panicked.get()["failure"]["reason"] == reason and len(server.machines()) == 2
    killed.delete()
    panicked.delete()
    assert server.machines() == []


def begin_slow_create(server):
    size = {"disk_mib": random.randrange(200, 100_000)}  # A new size, which takes a boot.
    accepted = server.call("POST", "/v1/sandboxes", {"template": "base", "resources": size})
    if "operation" in accepted.body:
        pytest.skip("this host boots a VM before the create has answered")
    return accepted


def test_an_acknowledged_create_is_finished_after_a_crash(own_server):
    server = own_server()
    accepted = begin_slow_create(server)
    assert "booting" in server.call("GET", "/v1/operations/" + accepted["operation_id"])["progress_message"]
    server.stop(signal.SIGKILL)
    server.start()
    server.finish(accepted)
    assert Sandbox(server, accepted["sandbox_id"]).run(["echo", "hi"]).text == "hi"
    assert len(server.machines()) == 1


def test_a_delete_cancels_a_create(own_server):
    server = own_server()
    accepted = begin_slow_create(server)
    Sandbox(server, accepted["sandbox_id"]).delete()
    server.finish(accepted, "canceled")
    assert server.listed() == [] and server.status()["memory_admitted_mib"] == 0


def vmms_of(server):
    """Every VMM that has a disk of this server's, whether or not the server knows of it."""
    found = []
    for mounts in Path("/proc").glob("[0-9]*/mountinfo"):
        try:
            if f"/{server.home.parent.name}/home/machines/" in mounts.read_text():
                found.append(mounts.parent.name)
        except OSError:
            pass
    return found


@pytest.mark.engine
def test_crashes_at_random_moments_lose_nothing_and_leave_nothing(own_server):
    server = own_server("pool.size = 1\nadmission.memory_overcommit = 100\n")
    moments = random.Random(7)
    for turn in range(12):
        create = ("POST", "/v1/sandboxes", {"template": "base"}, {"idempotency-key": f"create {turn}"})
        listed = server.listed()
        if turn % 3 == 2:
            request = ("DELETE", "/v1/sandboxes/" + listed[0], None, {"idempotency-key": f"delete {turn}"})
        else:
            request = create
        crash = threading.Timer(moments.choice([0.001, 0.003, 0.01, 0.05]), server.stop, [signal.SIGKILL])
        crash.start()
        try:
            server.call(*request)
        except OSError:
            pass
        crash.join()
        server.start()
        server.finish(server.call(*request))
        assert len(server.listed()) == len(listed) + (1 if request is create else -1)

    sandboxes = [Sandbox(server, sandbox_id) for sandbox_id in server.listed()]
    assert [s.run(["hostname"]).text for s in sandboxes] == ["sbx-" + s.id[-12:] for s in sandboxes]
    assert len(vmms_of(server)) >= len(sandboxes)
    for sandbox in sandboxes:
        sandbox.delete()
    server.stop()
    assert server.machines() == [] and vmms_of(server) == []


def holders_of(namespaces):
    links = subprocess.run("ls -l /proc/[0-9]*/ns /proc/[0-9]*/fd", shell=True, capture_output=True).stdout
    return [namespace for namespace in namespaces if namespace.encode() in links]


@pytest.mark.engine
def test_delete_leaves_no_process_descriptor_namespace_or_file(own_server):
    server = own_server()
    server.create().delete()

    def traces():
        descriptors = [target.split(":")[0] for target in server.descriptors()]
        return descriptors, server.children(), sorted(server.home.rglob("*")), server.status()

    wait_until(lambda: not any((server.home / "pins").iterdir()), "its template to be let go")
    time.sleep(0.2)  # For the last request's connection to close.
    before = traces()
    sandboxes = [server.create() for _ in range(3)]
    kinds = ("user", "mnt", "pid", "ipc", "net")
    namespaces = {os.readlink(f"/proc/{s.vmm_pid()}/ns/{kind}") for s in sandboxes for kind in kinds}
    assert len(namespaces) == 15 and holders_of(namespaces)
    streams = [sandboxes[0].start("yes"), sandboxes[1].start(["sleep", "1000"])]
    sandboxes[2].run("echo c >/proc/sysrq-trigger", user="root")
    for sandbox in sandboxes:
        sandbox.delete()
    for stream in streams:
        stream.close()

    wait_until(lambda: traces() == before, "everything to be as it was", 5)
    assert holders_of(namespaces) == []
    assert str(server.home) not in Path("/proc/self/mountinfo").read_text()
    server.stop()
    database = sqlite3.connect(server.home / "paddock.db")
    assert database.execute("SELECT id FROM sandboxes UNION SELECT id FROM sessions").fetchall() == []


def test_a_second_server_and_a_database_from_the_future_are_refused(own_server):
    server = own_server()
    second = server.cli("serve", "--listen", "127.0.0.1:0")
    assert second.returncode == 125 and "already running" in second.stderr
    sandbox = server.create()
    vmm = sandbox.vmm_pid()
    server.stop()

    database = sqlite3.connect(server.home / "paddock.db")
    database.executescript("INSERT INTO schema_versions VALUES (999)")
    database.close()
    refused = server.cli("serve", "--listen", "127.0.0.1:0")
    assert refused.returncode == 125 and "version 999" in refused.stderr
    assert is_alive(vmm)
