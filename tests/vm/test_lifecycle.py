"""Pause, suspend, stop and their opposites: what each keeps, their order, and their events."""

import concurrent.futures
import contextlib
import json
import os
import random
import signal
import subprocess
import time

import pytest

from harness import ENGINE, MB, PATIENCE, SLOWDOWN, is_alive, wait_until
from lifecycles import (
    History,
    at_once,
    count,
    history_of,
    output_of,
    policy,
    set_policy,
    start_counter,
    state_and_reason,
    update,
)

VERB_FOR = {"running": "wake", "paused": "pause", "suspended": "suspend", "stopped": "stop"}
# With this, only a sync brings a write to the disk.
NO_WRITEBACK = "sudo sh -c 'echo 0 >/proc/sys/vm/dirty_writeback_centisecs'"


def bring_to(sandbox, state):
    if state == "failed":
        os.kill(sandbox.vmm_pid(), signal.SIGKILL)
        sandbox.wait_for_failure()
    else:
        sandbox.act(VERB_FOR[state])


@pytest.mark.engine
def test_pause_and_suspend_keep_memory_and_only_suspend_frees_the_host(server, sandbox):
    start_counter(sandbox)
    names = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id"
    before, admitted = sandbox.run(names).text, server.status()["memory_admitted_mib"]
    rounds = ["pause resume", "pause wake", "suspend restore", "pause suspend wake"]
    for number, verbs in enumerate(rounds, 1):
        vmm = sandbox.vmm_pid()
        for verb in verbs.split():
            state = {"pause": "paused", "suspend": "suspended"}.get(verb, "running")
            operation = sandbox.act(verb)
            assert (operation["kind"], operation["target_id"]) == (f"{verb}_sandbox", sandbox.id)
            assert (operation["result"]["action"], operation["result"]["state"]) == (verb, state)
            assert state_and_reason(sandbox) == (state, None if state == "running" else "requested")
            ready = sandbox.get()["conditions"][0]
            assert (ready["status"], ready["reason"]) == (json.dumps(state == "running"), state)
            assert server.status()["memory_admitted_mib"] == admitted - 1024 * (state == "suspended")
        assert is_alive(vmm) == ("suspend" not in verbs)
        assert count(sandbox, 1) == number
    assert sandbox.run(names).text == before


@pytest.mark.parametrize(
    "state, idle, impossible, remedy",
    [
        ("running", "resume restore wake start", "", None),
        ("paused", "pause", "restore start", "wake"),
        ("suspended", "suspend", "pause resume start", "wake"),
        ("stopped", "stop kill", "pause resume suspend restore fork", "start"),
        ("failed", "", "pause resume suspend restore wake fork", None),
    ],
)
def test_what_a_state_does_not_allow_fails_and_changes_nothing(
    server, sandbox, state, idle, impossible, remedy
):
    stream = sandbox.start(["true"])
    stream.finish()
    bring_to(sandbox, state)
    before = sandbox.get()["stop_reason"]
    details = {"reason": "sandbox_not_running", "state": state}
    if remedy:
        details["wake"] = f"POST {sandbox.path}:{remedy}"

    for verb in idle.split():
        assert sandbox.act(verb)["result"]["state"] == state
    for verb in impossible.split():
        failed = sandbox.act(verb, state="failed")
        assert (failed["terminal_error_code"], failed["result"]) == ("conflict", None)
        assert failed["terminal_error"]["details"] == details
        assert f"cannot {verb}" in failed["terminal_error"]["message"]
    if state != "running":
        token = {"authorization": "Bearer " + stream.command["attach"]["token"]}
        for request in [
            ("POST", sandbox.path + "/commands", {"command": ["true"]}),
            ("GET", sandbox.path + "/processes"),
            ("POST", sandbox.process_path(stream) + ":kill"),
            ("POST", sandbox.process_path(stream) + ":input", b"x"),
            ("GET", stream.command["attach"]["events_url"], None, token),
        ]:
            refused = server.call(*request)
            assert (refused.status, refused.details) == (409, details), request
    assert (sandbox.get()["state"], sandbox.get()["stop_reason"]) == (state, before)


@pytest.mark.parametrize("state", ["running", "paused", "suspended", "failed"])
@pytest.mark.parametrize("verb, reason", [("stop", "requested"), ("kill", "killed")])
def test_every_stop_has_its_reason_and_frees_the_host(server, sandbox, state, verb, reason):
    vmm, admitted = sandbox.vmm_pid(), server.status()["memory_admitted_mib"]
    bring_to(sandbox, state)
    if state == "failed":
        assert state_and_reason(sandbox) == ("failed", "vmm_exited")
    assert sandbox.act(verb)["result"]["state"] == "stopped"
    assert state_and_reason(sandbox) == ("stopped", reason) and sandbox.get()["failure"] is None
    assert not is_alive(vmm) and server.status()["memory_admitted_mib"] == admitted - 1024


@pytest.mark.parametrize(
    "verbs",
    [
        pytest.param("stop start", marks=pytest.mark.engine),
        "pause stop wake",
        "suspend stop start",
        "pause suspend stop start",
    ],
)
def test_a_stop_keeps_unsynced_writes_and_no_process(server, sandbox, verbs):
    start_counter(sandbox)
    sandbox.run("echo '192.0.2.7 mine' | sudo tee -a /etc/hosts; sudo touch /run/mark").text
    boot_id = sandbox.run(f"{NO_WRITEBACK}; echo kept >file; cat /proc/sys/kernel/random/boot_id").text
    for verb in verbs.split():
        sandbox.act(verb)
    assert state_and_reason(sandbox) == ("running", None)
    assert sandbox.run("cat file").text == "kept"
    assert count(sandbox) is None and server.call("GET", sandbox.path + "/processes")["data"] == []
    assert sandbox.run("[ ! -e /run/mark ] && cat /proc/sys/kernel/random/boot_id").text != boot_id
    hosts = sandbox.run("for name in localhost mine $HOSTNAME; do getent ahostsv4 $name | head -1; done").text
    assert [line.split()[0] for line in hosts.splitlines()] == ["127.0.0.1", "192.0.2.7", "127.0.1.1"]
    assert sandbox.run(["hostname"]).text == "sbx-" + sandbox.id[-12:]


@pytest.mark.parametrize("how", [pytest.param("kill", marks=pytest.mark.engine), "panic"])
def test_after_a_kill_or_a_failure_it_boots_with_what_was_synced(sandbox, how):
    sandbox.run(f"{NO_WRITEBACK}; echo kept >synced; sync; echo lost >unsynced").text
    stream = sandbox.start(["sleep", "1000"])
    stream.until("process_started")
    if how == "kill":
        sandbox.act("kill")
    else:
        sandbox.run("echo c >/proc/sysrq-trigger", user="root")
        sandbox.wait_for_failure()
        assert state_and_reason(sandbox) == ("failed", "guest_panicked")
    assert {"key": "reason", "value": "sandbox_not_running"} in stream.finish().first("error")["details"]

    sandbox.act("start")
    assert state_and_reason(sandbox) == ("running", None) and sandbox.get()["failure_code"] is None
    assert sandbox.run("cat synced unsynced; getent hosts localhost >/dev/null").text == "kept"


def test_a_guest_whose_disk_is_full_boots(sandbox):
    fill = """echo kept >/file; for size in 30G 1G 32M 1M; do fallocate -l $size /big$size; done
        for i in {1..2000}; do printf %4096s >/small$i || break; done; sync; ! printf %9999s >/more"""
    sandbox.run(fill, user="root").text
    sandbox.act("stop")
    sandbox.act("start")
    assert sandbox.run("cat /file; getent hosts localhost $HOSTNAME >/dev/null").text == "kept"
    assert sandbox.run("sudo rm /big* && echo room >file && sync file && cat file").text == "room"


@pytest.mark.parametrize("suspend, wake", [({"memory": False}, None), (None, {"memory": False})])
def test_a_suspend_or_a_wake_without_memory_boots_from_a_whole_disk(sandbox, suspend, wake):
    start_counter(sandbox)
    sandbox.run(f"{NO_WRITEBACK}; echo kept >file").text
    sandbox.act("suspend", suspend)
    sandbox.act("wake", wake)
    assert (sandbox.run("cat file").text, count(sandbox)) == ("kept", None)


@contextlib.contextmanager
def held_up(sandbox):
    """Until the end, an action that needs the guest waits for it. Yields a way to queue requests in order."""
    vmm = sandbox.vmm_pid()
    last_id = history_of(sandbox).seen[-1]["id"]
    with History.of(sandbox, last_id) as history, concurrent.futures.ThreadPoolExecutor(70) as pool:

        def queue(verb):
            request = ("DELETE", sandbox.path) if verb == "delete" else ("POST", f"{sandbox.path}:{verb}")
            answer = pool.submit(sandbox.server.call, *request)
            history.until("created", kind=f"{verb}_sandbox")
            return answer

        os.kill(vmm, signal.SIGSTOP)
        try:
            yield queue
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(vmm, signal.SIGCONT)


def test_actions_run_one_at_a_time_in_order_and_the_queue_has_an_end(server, sandbox):
    start_counter(sandbox, 7)
    verbs = ["suspend", "pause", "wake", "pause", "restore", "suspend", "restore"] + ["wake"] * 57
    with held_up(sandbox) as queue:
        answers = [queue(verb) for verb in verbs]
        refused = server.call("POST", sandbox.path + ":pause")
        assert (refused.status, refused["code"], refused["retryable"]) == (429, "rate_limited", True)
        assert sandbox.get()["state"] == "suspending"
        states = [server.call("GET", "/v1/operations/" + a.result()["operation_id"]) for a in answers[:2]]
        assert [(s["state"], bool(s["started_at"])) for s in states] == [("running", True), ("queued", False)]

    ids = [
        server.finish(answer.result(), "failed" if index in (1, 4) else "succeeded")["id"]
        for index, answer in enumerate(answers)
    ]
    events = [event for event in history_of(sandbox).seen if event["operation"] in ids]
    assert [event["operation"] for event in events if event["type"] == "claimed"] == ids
    turns = [event["operation"] for event in events if event["type"] != "created"]
    assert turns == [operation for operation in ids for _ in range(2)]
    assert count(sandbox) == 7


def test_a_delete_waits_for_the_action_under_way_and_cancels_the_rest(own_server):
    server = own_server()
    sandbox = server.create()
    vmm = sandbox.vmm_pid()
    with held_up(sandbox) as queue:
        *actions, delete = [queue(verb) for verb in ("suspend", "wake", "checkpoint", "fork", "delete")]
        assert sandbox.get()["state"] == "deleting"
    server.finish(delete.result())
    for action in actions:
        server.finish(action.result(), "canceled")
    assert server.listed() == [] and server.call("GET", "/v1/snapshots")["data"] == []
    assert not is_alive(vmm) and server.machines() == [] and server.status()["memory_admitted_mib"] == 0
    wait_until(lambda: not list(server.home.glob("blobs/*/*")), "the chunks to be collected")


def test_a_delete_during_a_boot_leaves_nothing(own_server):
    server = own_server()
    sandbox = server.create()
    sandbox.act("kill")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        start = pool.submit(server.call, "POST", sandbox.path + ":start")
        sandbox.wait_for_state("starting")
        sandbox.delete()
    server.finish(start.result(), "canceled")
    assert server.machines() == [] and server.status()["memory_admitted_mib"] == 0


def test_a_repeated_action_has_the_first_result_and_does_nothing(server, sandbox):
    path, key = sandbox.path + ":suspend", {"idempotency-key": "suspend " + sandbox.id}
    answers = at_once(lambda _: server.call("POST", path, None, key), range(6))
    first = server.finish(answers[0])
    sandbox.act("wake")
    answers.append(server.call("POST", path, None, key))
    assert {answer["operation_id"] for answer in answers} == {first["id"]}
    assert answers[-1]["operation"] == first.body and sandbox.get()["state"] == "running"
    assert history_of(sandbox).completed("requested").count("suspended") == 1
    assert server.call("POST", path, {"memory": False}, key)["code"] == "idempotency_conflict"
    assert server.call("POST", path, None, {"idempotency-key": None}).status == 400


def test_a_sandbox_shrinks_while_it_runs_and_grows_while_it_is_stopped(server, sandbox):
    def refusal(**resources):
        return server.call("PATCH", sandbox.path, {"resources": resources}).status

    take = ["python3", "-c", "import mmap; mmap.mmap(-1, 550 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)"]
    assert (refusal(vcpu=3), refusal(memory_mib=1025)) == (412, 412)
    assert (refusal(vcpu=0), refusal(memory_mib=511), refusal(disk_mib=30_000)) == (400, 400, 400)
    sandbox.act("suspend")
    update(sandbox, resources={"vcpu": 1, "memory_mib": 512})
    assert refusal(vcpu=3) == 412
    sandbox.act("wake")
    assert sandbox.get()["resources"] == {"vcpu": 1, "memory_mib": 512, "disk_mib": None}
    assert sandbox.run(take).exit["cause"] == "out_of_memory"
    cpu_limits = "cat /sys/fs/cgroup/*/cpu.max"
    assert "100000 100000" in sandbox.run(cpu_limits).text
    update(sandbox, resources={"vcpu": 2, "memory_mib": 1024})
    assert "100000 100000" not in sandbox.run(cpu_limits).text
    sandbox.run(take).text

    admitted = server.status()["memory_admitted_mib"]
    sandbox.act("stop")
    output_of(server, "update", sandbox.id, "--cpus", "3", "--memory", "1.5G")
    output_of(server, "start", sandbox.id)
    for _ in range(2):
        cpus, kib = sandbox.run("nproc; awk '/MemTotal/ {print $2}' /proc/meminfo").text.split()
        assert cpus == "3" and 1300 < int(kib) / 1024 < 1536
        assert server.status()["memory_admitted_mib"] == admitted + 512
        sandbox.act("suspend")
        sandbox.act("wake")


@pytest.mark.parametrize("how", [pytest.param(signal.SIGKILL, marks=pytest.mark.engine), signal.SIGTERM])
def test_paused_and_suspended_sandboxes_outlive_the_server(own_server, how):
    server = own_server()
    sandboxes = {"paused": server.create(), "suspended": server.create()}
    for state, sandbox in sandboxes.items():
        start_counter(sandbox, len(state))
        sandbox.run(f"echo {state} >file").text
        bring_to(sandbox, state)
    server.stop(how)
    server.start()
    assert server.status()["memory_admitted_mib"] == 1024
    for state, sandbox in sandboxes.items():
        assert state_and_reason(sandbox) == (state, "requested")
        sandbox.act("wake")
        assert (sandbox.run("cat file").text, count(sandbox)) == (state, len(state))


def test_the_next_server_carries_out_queued_actions_in_order(own_server):
    server = own_server()
    sandbox = server.create()
    start_counter(sandbox, 7)
    with held_up(sandbox) as queue:
        answers = [future.result() for future in [queue(verb) for verb in ("suspend", "wake", "pause")]]
        server.stop(signal.SIGKILL)
    server.start()
    states = [server.finish(answer)["result"]["state"] for answer in answers]
    assert states == ["suspended", "running", "paused"] and sandbox.get()["state"] == "paused"
    requeued = [event["operation"] for event in history_of(sandbox).seen if event["type"] == "requeued"]
    assert requeued == [answer["operation_id"] for answer in answers]
    sandbox.act("resume")
    assert count(sandbox) == 7


def test_an_operations_events_come_as_pages_and_as_a_stream_that_ends_with_it(server, sandbox):
    with held_up(sandbox) as queue:
        queue("suspend")
        path = f"/v1/operations/{queue('pause').result()['operation_id']}/events"
        live = History(server, path)
        live.until("created")
    with live:
        assert [(event["id"], event["type"]) for event in live] == [(2, "claimed"), (3, "failed")]
    assert "is suspended" in live.seen[-1]["message"]
    assert {(event["kind"], event["cause"]) for event in live.seen} == {("pause_sandbox", "requested")}

    first = server.call("GET", path + "?limit=2")
    rest = f"{path}?cursor={first['next_cursor']}"
    second = server.call("GET", rest)
    assert [[event["sequence"] for event in page["data"]] for page in (first, second)] == [[1, 2], [3]]
    assert second["next_cursor"] is None
    for target, last_id, skipped in [(path, None, 0), (path, 1, 1), (path, 3, 3), (rest, None, 2)]:
        with History(server, target, last_id) as resumed:
            assert list(resumed) == live.seen[skipped:]


def test_lifecycle_events_tell_a_sandboxs_whole_life_and_resume(server, sandbox):
    vmm = sandbox.vmm_pid()
    with History.of(sandbox) as history:
        for verb in ("pause", "resume"):
            history.until("completed", operation=sandbox.act(verb)["id"])
        os.kill(vmm, signal.SIGKILL)
        failure = history.until("sandbox.failed")
        assert (failure["operation"], failure["reason"]) == (None, "vmm_exited")
        with History.of(sandbox, history.seen[3]["id"]) as resumed:
            resumed.until("sandbox.failed")
        assert resumed.seen == history.seen[4:]
        sandbox.delete()
        assert [event["type"] for event in history] == ["created", "claimed", "completed"]
    assert history.completed("requested") == ["running", "paused", "running", "deleted"]
    assert server.call("GET", sandbox.path + "/lifecycle-events").status == 404


@pytest.mark.engine
def test_the_clock_is_right_in_the_first_command_and_uptime_has_stood_still(server):
    slack = 1 + SLOWDOWN // 10

    def sleep_and_wake(verb):
        sandbox = server.create(auto_lifecycle=policy(wake=["command"]))
        clocks = "echo $EPOCHREALTIME; read up _ </proc/uptime; echo $up"
        began = time.time()
        uptime_before = float(sandbox.run(clocks).text.split()[1])
        sandbox.act(verb)
        time.sleep(3 * slack)
        asked = time.time()
        now, uptime = map(float, sandbox.run(clocks).text.split())
        assert asked - slack < now < time.time() + slack, verb
        stood_still = uptime - uptime_before < time.time() - began - 2 * slack
        assert stood_still == ((ENGINE, verb) != ("firecracker", "pause")), verb
        sandbox.delete()

    at_once(sleep_and_wake, ["pause", "suspend"])


@pytest.mark.parametrize("timer", [None, 0.2])
def test_twenty_suspends_lose_no_unsynced_write_and_no_memory(sandbox, timer):
    start_counter(sandbox)
    sandbox.run(NO_WRITEBACK).text
    if timer:
        set_policy(sandbox, policy(("suspend", timer), wake=["command"]))
    for number in range(1, 21):
        sandbox.run(f"echo {number} >file{number}; echo {number} >>all").text
        assert count(sandbox, 1) == number
        if timer:  # From just before it fires to just after. Every third time, a command comes instead.
            time.sleep(timer + (number - 8) * 0.004)
        if not timer or number % 3:
            sandbox.act("suspend")
            sandbox.act("wake")
    files = "sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cat file{1..20} all"
    assert sandbox.run(files).text.split() == [str(number) for number in range(1, 21)] * 2
    assert count(sandbox) == 20
    assert bool(history_of(sandbox).completed("idle")) == bool(timer)


def test_a_client_stays_attached_through_a_pause(server, sandbox):
    stream = sandbox.start(["cat"], open_stdin=True)
    stream.until("process_started")
    sandbox.act("pause")
    sandbox.act("resume")
    server.call("POST", sandbox.process_path(stream) + ":input?close=true", b"still here")
    assert stream.finish().text == "still here"


def test_a_client_that_comes_back_after_a_suspend_loses_no_output(server, sandbox):
    blocks = "import os, random; [os.write(1, random.Random(i).randbytes(10**6)) for i in range(30)]"
    stream = sandbox.start(["python3", "-c", blocks])
    command, pid = stream.command, stream.until("process_started")["pid"]
    output = b""
    for _ in range(2):
        output += stream.until("stdout")["data"]
        sandbox.act("suspend")
        part = stream.finish()
        assert {"key": "reason", "value": "sandbox_not_running"} in part.first("error")["details"]
        output += part.stdout
        sandbox.act("wake")
        # The command gets all the time that it needs to overrun what the guest keeps.
        sandbox.run(
            f"until old=$new; new=$(grep wchar /proc/{pid}/io); [[ $new = $old ]]; do sleep 0.3; done"
        )
        stream = server.attach(command, stream.last_id)
    rest = stream.finish()
    assert not rest.first("resync_required") and rest.exit["exit_code"] == 0
    is_whole = output + rest.stdout == b"".join(random.Random(i).randbytes(MB) for i in range(30))
    assert is_whole


@pytest.mark.engine
def test_exec_carries_stdin_and_stdout_through_suspends_and_wakes_nothing(server, sandbox):
    set_policy(sandbox, policy(wake=["access"]))
    cat = server.popen("exec", sandbox.id, "--", "cat", stdin=subprocess.PIPE)
    with concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as cleanup:
        cleanup.callback(cat.kill)
        for block in (random.Random(i).randbytes(MB) for i in range(3)):
            writing = pool.submit(lambda: (cat.stdin.write(block), cat.stdin.flush()))
            start = cat.stdout.read(1000)
            reading = pool.submit(cat.stdout.read, len(block) - len(start))
            sandbox.act("suspend")
            time.sleep(0.5)  # Longer than it waits between two tries.
            sandbox.act("wake")
            is_whole = start + reading.result(PATIENCE) == block
            assert is_whole
            writing.result()
        stdout, stderr = cat.communicate(timeout=PATIENCE)
    assert (cat.returncode, stdout) == (0, b"") and b"missing" not in stderr
    assert history_of(sandbox).completed("access") == []


def test_the_cli_changes_states_and_follows_events(server, sandbox):
    both = [sandbox, server.create()]
    events = server.popen("events", sandbox.id)
    steps = {"pause": "paused", "resume": "running", "suspend": "suspended", "wake": "running"}
    for verb, state in steps.items():
        assert output_of(server, verb, *(one.id for one in both)) == ""
        assert [one.get()["state"] for one in both] == [state, state]
    output_of(server, "stop", sandbox.id)
    assert f"paddock start {sandbox.id}" in server.cli("exec", sandbox.id, "--", "true").stderr
    partly = server.cli("pause", *(one.id for one in both))
    assert partly.returncode == 125 and "cannot pause" in partly.stderr and "1 of 2" in partly.stderr
    assert both[1].get()["state"] == "paused"
    output_of(server, "kill", both[1].id)
    assert [state_and_reason(one) for one in both] == [("stopped", "requested"), ("stopped", "killed")]
    nothing = server.cli("update", sandbox.id)
    assert nothing.returncode == 125 and "what to change" in nothing.stderr

    as_json = server.popen("events", sandbox.id, "--json")
    assert json.loads(as_json.stdout.readline())["event"]["kind"] == "create_sandbox"
    as_json.send_signal(signal.SIGINT)
    assert as_json.wait(PATIENCE) == 130
    assert b"operation.created" in events.stdout.readline()
    output_of(server, "rm", *(one.id for one in both))
    lines = events.stdout.read().decode().splitlines()
    states = [line.split()[-1] for line in lines if "operation.completed" in line]
    assert states == ["running", *steps.values(), "stopped", "deleted"] and events.wait(PATIENCE) == 0
