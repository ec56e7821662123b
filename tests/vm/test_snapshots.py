"""Checkpoints, rollbacks, and sandboxes made from snapshots."""

import json
import os
import signal
import uuid
from pathlib import Path

import pytest

from harness import ENGINE, Sandbox, wait_until
from snapshots import (
    MIB,
    ROOMY,
    chunks,
    create_from,
    digest,
    fill,
    mark,
    marks,
    opened,
    output,
    record,
    refusal,
    remove,
    snapshot_ids,
    wait_for_collection,
)

NO_SUCH_SNAPSHOT = f"snap_{uuid.UUID(int=1)}"


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server(ROOMY)


def put_in_state(sandbox, state):
    if state == "failed":
        os.kill(sandbox.vmm_pid(), signal.SIGKILL)
        sandbox.wait_for_failure()
    elif state != "running":
        sandbox.act({"paused": "pause", "suspended": "suspend", "stopped": "stop"}[state])


@pytest.mark.engine
@pytest.mark.brief
def test_a_checkpoint_has_the_memory_the_processes_and_the_disk_of_its_moment(server, sandbox):
    keeper = "v=$RANDOM$RANDOM; echo $v >first; while read <ask; do echo $v >answer; done"
    value = sandbox.run(f"mkfifo ask answer first; ({keeper}) &>/dev/null & cat first").text
    snapshot = mark(sandbox, "before").checkpoint()
    mark(sandbox, "after")
    with opened(server, snapshot) as copy:
        assert marks(copy) == ("before", "before")
        assert copy.run("echo >ask; cat answer").text == value
        mark(copy, "copy")
    assert marks(sandbox) == ("after", "after")

    sandbox.act("rollback", {"snapshot_name": snapshot})
    assert marks(sandbox) == ("before", "before")
    assert sandbox.run("echo >ask; cat answer").text == value
    found = record(server, snapshot)
    assert (found["snapshot_type"], found["retention_tier"]) == ("full", "manual")
    assert (found["sandbox_id"], found["memory_needs"]["engine"]) == (sandbox.id, ENGINE)


@pytest.mark.engine
def test_a_checkpoint_of_the_disk_alone_has_the_writes_that_were_not_synced(server, sandbox):
    snapshot = mark(sandbox, "unsynced").checkpoint(memory=False)
    assert marks(sandbox) == ("unsynced", "unsynced")
    found = record(server, snapshot)
    assert (found["snapshot_type"], found["memory_needs"]) == ("disk", None)
    with opened(server, snapshot) as booted:
        assert marks(booted) == (None, "unsynced")


@pytest.mark.engine
def test_a_standalone_checkpoint_needs_nothing_of_the_booted_template(own_server):
    server = own_server()
    sandbox = mark(server.create(), "first")
    layered = sandbox.checkpoint()
    whole = mark(sandbox, "whole").checkpoint(standalone=True)
    assert record(server, whole)["size_bytes"] > 2 * record(server, layered)["size_bytes"]
    assert list(server.home.glob("pins/boot-*"))
    sandbox.delete()
    remove(server, layered)
    wait_until(lambda: not list(server.home.glob("pins/boot-*")), "the template's memory to be let go")

    copy = create_from(server, whole)
    assert marks(copy) == ("whole", "whole")
    mark(copy, "later").act("suspend")
    assert refusal(copy, "checkpoint", {"standalone": True})["code"] == "conflict"
    copy.act("wake")
    assert marks(copy) == ("later", "later")


@pytest.mark.parametrize("state", ["paused", "suspended"])
def test_a_checkpoint_of_a_sleeping_sandbox_has_its_memory_and_does_not_wake_it(server, sandbox, state):
    put_in_state(mark(sandbox, state), state)
    snapshot, disk = sandbox.checkpoint(), sandbox.checkpoint(memory=False)
    assert sandbox.get()["state"] == state
    assert [record(server, s)["snapshot_type"] for s in (snapshot, disk)] == ["full", "disk"]
    with opened(server, snapshot) as copy:
        assert marks(copy) == (state, state)
    sandbox.act("wake")
    assert marks(sandbox) == (state, state)


@pytest.mark.parametrize("state", ["stopped", "failed"])
def test_a_checkpoint_of_a_sandbox_with_no_memory_has_its_disk(server, sandbox, state):
    mark(sandbox, "earlier").checkpoint()
    mark(sandbox, state).run(["sync"]).text
    put_in_state(sandbox, state)
    snapshot = sandbox.checkpoint()
    assert (sandbox.get()["state"], record(server, snapshot)["snapshot_type"]) == (state, "disk")
    sandbox.act("rollback", {"snapshot_name": snapshot})
    assert marks(sandbox) == (None, state)


@pytest.mark.parametrize("state", ["running", "paused", "suspended", "stopped", "failed"])
def test_a_rollback_runs_the_sandbox_whatever_its_state_and_keeps_its_settings(server, sandbox, state):
    snapshot = mark(sandbox, "good").checkpoint()
    mark(sandbox, "bad").run("touch later").text
    server.finish(server.call("PATCH", sandbox.path, {"metadata": {"set": "later"}}))
    machines, admitted = len(server.machines()), server.status()["memory_admitted_mib"]
    put_in_state(sandbox, state)

    sandbox.act("rollback", {"snapshot_name": snapshot})
    assert marks(sandbox) == ("good", "good")
    assert sandbox.run("test ! -e later && hostname").text == "sbx-" + sandbox.id[-12:]
    now = sandbox.get()
    assert (now["state"], now["failure"], now["stop_reason"]) == ("running", None, None)
    assert now["metadata"] == {"set": "later"}
    assert server.status()["memory_admitted_mib"] == admitted
    wait_until(lambda: len(server.machines()) <= machines, "the replaced disk to go", 10)


def test_a_rollback_by_label_takes_the_newest_and_can_go_forward_again(server, sandbox):
    old, new = (mark(sandbox, text).checkpoint(label="good") for text in ("old", "new"))
    last = mark(sandbox, "last").checkpoint()
    stream = sandbox.start(["sleep", "1000"])
    stream.until("process_started")
    for name, snapshot, text in [("good", new, "new"), (old, old, "old"), (last, last, "last")]:
        done = sandbox.act("rollback", {"snapshot_name": name})
        assert done["result"]["controller_response"]["snapshot_id"] == snapshot
        assert marks(sandbox) == (text, text)
    assert "sandbox_not_running" in json.dumps(stream.finish().first("error"))
    assert server.call("GET", sandbox.path + "/processes")["data"] == []


def test_a_rollback_without_a_restart_leaves_the_snapshots_disk_to_be_booted(server, sandbox):
    snapshot = mark(sandbox, "good").checkpoint()
    mark(sandbox, "bad").act("rollback", {"snapshot_name": snapshot, "auto_restart": False})
    assert sandbox.get()["state"] == "stopped"
    remove(server, snapshot)  # The sandbox has no other disk now.
    wait_for_collection(server)
    sandbox.act("start")
    assert marks(sandbox) == (None, "good")


def test_a_rollback_to_what_is_not_its_own_is_refused_and_changes_nothing(server, sandbox):
    other = mark(server.create(), "theirs")
    theirs = other.checkpoint(label="theirs")
    mark(sandbox, "mine")
    for name, code in [(theirs, "conflict"), ("theirs", "not_found"), (NO_SUCH_SNAPSHOT, "not_found")]:
        for restart in (True, False):
            body = {"snapshot_name": name, "auto_restart": restart}
            assert refusal(sandbox, "rollback", body)["code"] == code
    assert marks(sandbox) == ("mine", "mine")
    assert server.call("GET", f"{sandbox.path}/snapshots/{theirs}").status == 404
    other.delete()

    with opened(server, theirs) as heir:  # What it was made from is its own.
        mark(heir, "changed").act("rollback", {"snapshot_name": theirs})
        assert marks(heir) == ("theirs", "theirs")


def test_sandboxes_made_from_a_snapshot_have_its_variables_and_their_own_identity(server):
    source = mark(server.create(env={"KEPT": "old", "REPLACED": "old"}), "source")
    names = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id; od -An -N16 -tx8 /dev/urandom"
    snapshot = source.checkpoint()
    seen = source.run(names).text.splitlines()
    source.delete()
    wait_for_collection(server)

    with opened(server, snapshot) as plain, opened(server, snapshot, env={"REPLACED": "new"}) as changed:
        assert [s.run("echo $KEPT $REPLACED").text for s in (plain, changed)] == ["old old", "old new"]
        assert plain.get()["snapshot_id"] == snapshot
        seen += plain.run(names).text.splitlines() + changed.run(names).text.splitlines()
        assert len(set(seen)) == 12
        mark(plain, "plain")
        remove(server, snapshot)
        wait_for_collection(server)
        for verb in ("suspend", "wake"):
            changed.act(verb)
        assert (marks(plain), marks(changed)) == (("plain", "plain"), ("source", "source"))


def test_a_sandbox_made_from_a_snapshot_has_its_own_network_policy(server):
    def allowing(name):
        return {"egress": {"default_action": "deny", "allow": [{"domain": name}]}}

    def known_names(sandbox):
        # The gateway answers with a stand-in address, and asks no name server.
        return sandbox.run("for n in old new; do getent hosts $n.test >/dev/null && echo $n; done; :").text

    source = server.create(network_policy=allowing("old.test"))
    assert known_names(source) == "old"
    snapshot = source.checkpoint()
    source.delete()
    for fields, expected in [({}, ""), ({"network_policy": allowing("new.test")}, "new")]:
        with opened(server, snapshot, **fields) as copy:
            assert known_names(copy) == expected


def test_a_sandbox_made_from_a_snapshot_may_be_larger_only_if_it_boots(server, sandbox):
    snapshot = mark(sandbox, "sized").checkpoint()
    before = server.listed()
    for resources, memory, field in [
        ({"vcpu": 3}, True, "resources"),
        ({"memory_mib": 1280}, True, "resources"),
        ({"disk_mib": 1024}, True, "resources.disk_mib"),
        ({"disk_mib": 40960}, False, "resources.disk_mib"),
        ({"vcpu": 1000}, False, "resources.vcpu"),
        ({"memory_mib": 1}, True, "resources.memory_mib"),
    ]:
        body = {"snapshot_id": snapshot, "resources": resources, "memory": memory}
        refused = server.call("POST", "/v1/sandboxes", body)
        assert (refused.status, refused.details["field"]) == (400, field)
    assert server.listed() == before

    with opened(server, snapshot, resources={"vcpu": 1, "memory_mib": 768}) as smaller:
        assert (smaller.get()["resources"]["vcpu"], smaller.get()["resources"]["memory_mib"]) == (1, 768)
        assert marks(smaller) == ("sized", "sized")
    with opened(server, snapshot, resources={"vcpu": 3, "memory_mib": 1280}, memory=False) as larger:
        cpus, kib = larger.run("nproc; awk '/MemTotal/ {print $2}' /proc/meminfo").text.split()
        assert (cpus, marks(larger)) == ("3", (None, "sized")) and int(kib) > 1024 * 1024
        with opened(server, mark(larger, "larger").checkpoint()) as heir:
            assert (heir.run(["nproc"]).text, marks(heir)) == ("3", ("larger", "larger"))


def test_a_checkpoint_adds_what_has_changed_and_no_more(own_server):
    server = own_server()
    sandbox = server.create()

    def added_mib(**body):
        before = set(chunks(server))
        found = record(server, sandbox.checkpoint(**body))
        assert found["added_bytes"] == sum(path.stat().st_size for path in set(chunks(server)) - before)
        assert found["size_bytes"] >= found["added_bytes"]
        return found["added_bytes"] / MIB

    added_mib()
    fill(sandbox, "/dev/shm/data", 16)
    assert 16 < added_mib() < 20
    assert added_mib() < 2
    fill(sandbox, "data", 16)
    assert 16 < added_mib() < 20  # Once, though it is in the guest's cache too.
    fill(sandbox, "data", 4, at_mib=6)
    assert 4 < added_mib() < 8
    sandbox.run("head -c 32M /dev/zero >zeros").text
    assert added_mib() < 3
    fill(sandbox, "/dev/shm/data", 8)
    assert added_mib(memory=False) < 1


@pytest.mark.engine
def test_later_checkpoints_find_the_blocks_that_changed_without_reading_the_rest(own_server):
    server = own_server()
    sandbox = server.create()

    def mib_read_by_a_checkpoint():
        io = Path(f"/proc/{server.process.pid}/io")
        before = int(io.read_text().split()[1])
        sandbox.checkpoint(memory=False)
        return (int(io.read_text().split()[1]) - before) / MIB

    def overwrite(*pages):
        write = "dd if=/dev/urandom of=data bs=4k count=1 seek=$page conv=notrunc"
        return sandbox.run(f"for page in {' '.join(map(str, pages))}; do {write}; done; cksum <data").text

    fill(sandbox, "data", 12)
    assert mib_read_by_a_checkpoint() >= 12
    overwrite(0, 1000, 3071)
    later = [mib_read_by_a_checkpoint()]
    overwrite(17, 2000)
    sandbox.run(["sync"]).text
    server.stop(signal.SIGKILL)
    server.start()
    expected = overwrite(1000, 2500)
    later.append(mib_read_by_a_checkpoint())
    assert max(later) < 6 or ENGINE == "firecracker"  # Which does not tell what was written.

    # It has memory, to save a boot, and its disk's layer builds on the others.
    with opened(server, sandbox.checkpoint()) as copy:
        assert digest(copy, "data") == expected


def test_a_checkpoint_after_a_rollback_or_a_deleted_parent_misses_no_write(server, sandbox):
    fill(sandbox, "data", 4)
    first = sandbox.checkpoint()
    fill(sandbox, "data", 1, at_mib=0)
    sandbox.checkpoint()
    sandbox.act("rollback", {"snapshot_name": first})
    for at_mib in (1, 2):
        expected = fill(sandbox, "data", 1, at_mib)
        snapshot = sandbox.checkpoint()
        with opened(server, snapshot) as copy:
            assert digest(copy, "data") == expected
        remove(server, snapshot)
        wait_for_collection(server)


def test_any_snapshot_of_a_chain_can_go_without_harm_to_the_others(own_server):
    server = own_server()
    sandbox = server.create()
    fill(sandbox, "data", 4)
    chain = []
    for turn in range(4):
        expected = fill(sandbox, "data", 1, at_mib=turn), (str(turn), str(turn))
        chain.append((mark(sandbox, turn).checkpoint(), expected))
    sandbox.delete()

    for position in (1, 0, -1):  # One in the middle, the oldest, the newest.
        before = len(chunks(server))
        remove(server, chain.pop(position)[0])
        wait_for_collection(server)
        assert len(chunks(server)) < before
        for snapshot, expected in chain:
            with opened(server, snapshot) as copy:
                assert (digest(copy, "data"), marks(copy)) == expected


SCATTER = """
import os, random, sys
file = os.open("data", os.O_WRONLY)
for line in sys.stdin:
    for page in random.sample(range(1024), 100):
        os.pwrite(file, os.urandom(4096), page * 4096)
    print(flush=True)
"""


def test_a_long_chain_of_scattered_writes_is_merged(server, sandbox):
    fill(sandbox, "data", 4)
    writer = sandbox.start(["python3", "-c", SCATTER], open_stdin=True)
    sizes, samples = [], []
    for turn in range(1, 41):
        server.call("POST", sandbox.process_path(writer) + ":input", b"\n")
        writer.until("stdout")
        sizes.append(record(server, sandbox.checkpoint(memory=False))["size_bytes"])
        if turn % 20 == 0:
            samples.append((sandbox.run("cksum <data").text, sandbox.checkpoint()))
    writer.close()

    # Unmerged, nearly all of the 16 MiB that were overwritten would still be read.
    assert sizes[0] > 4 * MIB and max(sizes) < 9 * MIB
    for expected, snapshot in samples:
        with opened(server, snapshot) as copy:
            assert digest(copy, "data") == expected


def test_rolling_snapshots_replace_each_other_but_for_one_with_a_label(server):
    sandbox = mark(server.create(), "early")
    manual = sandbox.checkpoint()
    seen = set()

    def rolling():
        listed = server.call("GET", sandbox.path + "/snapshots")["data"]
        ids = [s["id"] for s in listed if s["retention_tier"] == "rolling"]
        assert len(ids) <= 2
        seen.update(ids)
        return ids

    sandbox.act("enable_snapshots", {"interval": "1s", "keep": 2, "memory": True})
    assert sandbox.get()["snapshot_schedule"] == {"interval": "1s", "keep": 2, "memory": True}
    labelled = wait_until(rolling, "a rolling snapshot")[0]
    assert server.call("PATCH", "/v1/snapshots/" + labelled, {"label": "kept"})["retention_tier"] == "manual"
    mark(sandbox, "late")
    wait_until(lambda: rolling() and len(seen) >= 4, "three more")
    sandbox.act("disable_snapshots")
    assert sandbox.get()["snapshot_schedule"] is None
    newest, _ = rolling()
    assert len(seen) > len([s for s in seen if record(server, s).status == 200]) == 3

    mark(sandbox, "lost").act("rollback", {"snapshot_name": newest})
    assert marks(sandbox) == ("late", "late")
    sandbox.delete()
    assert snapshot_ids(server, "sandbox_id=" + sandbox.id) == [labelled, manual]
    with opened(server, labelled) as copy:
        assert marks(copy) == ("early", "early")


def test_a_schedule_outlives_the_server_and_rests_while_its_sandbox_sleeps(own_server):
    server = own_server()
    sleeper, clock = server.create(), server.create()

    def taken(sandbox):
        return snapshot_ids(server, "sandbox_id=" + sandbox.id)

    for sandbox in (sleeper, clock):
        sandbox.act("enable_snapshots", {"interval": "1s", "keep": 100})
    sleeper.act("pause")
    server.stop(signal.SIGKILL)
    server.start()
    before, ticks = taken(sleeper), len(taken(clock))
    wait_until(lambda: len(taken(clock)) >= ticks + 2, "the schedule to go on")
    assert (taken(sleeper), sleeper.get()["state"]) == (before, "paused")
    sleeper.act("resume")
    wait_until(lambda: taken(sleeper) != before, "the schedule to be taken up again")
    assert record(server, taken(sleeper)[0])["snapshot_type"] == "disk"


def test_lists_are_paged_newest_first_and_filtered_by_label(server, sandbox):
    label = "é &?/ " + sandbox.id
    made = [sandbox.checkpoint(memory=False, label=label if n % 2 else None) for n in range(5)][::-1]
    for path in (sandbox.path + "/snapshots?limit=2", f"/v1/snapshots?sandbox_id={sandbox.id}&limit=2"):
        pages = [server.call("GET", path)]
        while pages[-1]["next_cursor"]:
            pages.append(server.call("GET", f"{path}&cursor={pages[-1]['next_cursor']}"))
        assert [[s["id"] for s in page["data"]] for page in pages] == [made[:2], made[2:4], made[4:]]
    assert server.call("GET", "/v1/snapshots?cursor=" + pages[0]["next_cursor"]).status == 400

    query = "label=%C3%A9%20%26%3F%2F%20" + sandbox.id
    assert snapshot_ids(server, query) == [made[1], made[3]]
    assert server.call("PATCH", "/v1/snapshots/" + made[1], {"label": None})["label"] is None
    assert server.call("PATCH", "/v1/snapshots/" + made[4], {"label": label})["label"] == label
    assert [s["id"] for s in server.call("GET", f"{sandbox.path}/snapshots?{query}")["data"]] == made[3:]
    assert server.call("GET", f"{sandbox.path}/snapshots/{made[0]}").body == record(server, made[0]).body

    # A cursor goes on from its place, even if the snapshot there has gone.
    remove(server, made[1])
    assert snapshot_ids(server, f"sandbox_id={sandbox.id}&cursor={pages[0]['next_cursor']}") == made[2:]


def test_a_repeated_request_takes_no_second_checkpoint(server, sandbox):
    request = "POST", sandbox.path + ":checkpoint"
    key = {"idempotency-key": sandbox.id}
    first, again = (server.finish(server.call(*request, {"label": "a"}, key)) for _ in range(2))
    assert first["result"] == again["result"]
    assert server.call(*request, {"label": "b"}, key)["code"] == "idempotency_conflict"
    assert len(snapshot_ids(server, "sandbox_id=" + sandbox.id)) == 1


def test_bad_requests_are_refused_and_change_nothing(server, sandbox):
    snapshot = sandbox.checkpoint(memory=False, label="kept")
    mine, missing = "/v1/snapshots/" + snapshot, "/v1/snapshots/" + NO_SUCH_SNAPSHOT
    bad_labels = [("", 400), ("x" * 257, 400), ("a\0b", 400), (NO_SUCH_SNAPSHOT, 400), (7, 422)]
    requests = [
        *(("POST", sandbox.path + ":checkpoint", {"label": label}, status) for label, status in bad_labels),
        *(("PATCH", mine, {"label": label}, status) for label, status in bad_labels),
        ("PATCH", mine, {}, 422),
        ("PATCH", missing, {"label": "x"}, 404),
        ("POST", sandbox.path + ":checkpoint", {"memory": "no"}, 422),
        ("POST", sandbox.path + ":rollback", {}, 422),
        ("POST", sandbox.path + ":rollback", {"snapshot_name": ""}, 400),
        ("POST", sandbox.path + ":enable_snapshots", {"interval": "0.5s"}, 400),
        ("POST", sandbox.path + ":enable_snapshots", {"interval": "often"}, 400),
        ("POST", sandbox.path + ":enable_snapshots", {"keep": 0}, 400),
        ("POST", sandbox.path + ":enable_snapshots", {"keep": 1001}, 400),
        ("POST", "/v1/sandboxes", {"snapshot_id": "kept"}, 400),
        ("POST", "/v1/sandboxes", {"snapshot_id": NO_SUCH_SNAPSHOT}, 404),
        ("GET", "/v1/snapshots/kept", None, 400),
        ("GET", "/v1/snapshots?limit=-1", None, 400),
        ("GET", "/v1/snapshots?cursor=x", None, 400),
        ("GET", f"/v1/sandboxes/sbx_{uuid.UUID(int=1)}/snapshots", None, 404),
        ("GET", missing, None, 404),
        ("GET", missing + "/export", None, 404),
        ("GET", mine + "/export?template=perhaps", None, 400),
        ("DELETE", missing, None, 404),
    ]
    assert [(*r[:3], server.call(*r[:3]).status) for r in requests] == requests
    assert [s["label"] for s in server.call("GET", sandbox.path + "/snapshots")["data"]] == ["kept"]
    assert sandbox.get()["snapshot_schedule"] is None


def test_the_cli_takes_lists_labels_and_removes_snapshots(server, sandbox):
    def listed():
        return json.loads(output(server, "snapshot", "ls", sandbox.id, "--json"))

    full = output(server, "checkpoint", sandbox.id, "--label", "first")
    disk = output(server, "checkpoint", sandbox.id, "--disk-only")
    whole = output(server, "checkpoint", sandbox.id, "--standalone")
    assert [(s["id"], s["snapshot_type"]) for s in listed()] == [
        (whole, "full"),
        (disk, "disk"),
        (full, "full"),
    ]
    assert listed()[0]["size_bytes"] > 2 * listed()[2]["size_bytes"]
    assert json.loads(output(server, "snapshot", "inspect", full)) == record(server, full).body
    header, *rows = (line.split() for line in output(server, "snapshot", "ls").splitlines())
    assert header == ["ID", "SANDBOX", "TYPE", "KIND", "SIZE", "ADDED", "CREATED", "LABEL"]
    assert rows[2][:4] + rows[2][-1:] == [full, sandbox.id, "full", "manual", "first"]

    output(server, "snapshot", "label", disk, "red\x1b[31m")
    output(server, "snapshot", "label", full)
    assert [s["label"] for s in listed()] == [None, "red\x1b[31m", None]
    assert "\x1b" not in output(server, "snapshot", "ls")

    output(server, "snapshot", "schedule", sandbox.id, "--every", "2h", "--keep", "3", "--with-memory")
    schedule = sandbox.get()["snapshot_schedule"]
    assert schedule in [{"interval": text, "keep": 3, "memory": True} for text in ("2h", "7200s")]
    output(server, "snapshot", "schedule", sandbox.id, "--off")
    assert sandbox.get()["snapshot_schedule"] is None

    partly = server.cli("snapshot", "rm", full, NO_SUCH_SNAPSHOT, disk)
    assert partly.returncode == 125 and NO_SUCH_SNAPSHOT in partly.stderr
    assert [s["id"] for s in listed()] == [whole]


def test_the_cli_rolls_back_and_starts_sandboxes_from_snapshots(server, sandbox):
    snapshot = mark(sandbox, "good").checkpoint(label="good")
    before = server.listed()
    assert output(server, "run", "--snapshot", snapshot, "--", "cat", "/dev/shm/mark") == "good"
    assert server.listed() == before
    created = Sandbox(server, output(server, "create", "--snapshot", snapshot))
    assert marks(created) == ("good", "good")
    refused = server.cli("rollback", created.id, "good")
    assert refused.returncode == 125 and "no snapshot with the label" in refused.stderr
    created.delete()

    for options, memory in [((), "good"), (("--from-disk",), None)]:
        output(server, "rollback", mark(sandbox, "bad").id, "good", *options)
        assert marks(sandbox) == (memory, "good")
