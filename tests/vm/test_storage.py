"""The store of chunks: secrecy, damage, collection, pins, and what uses the disk."""

import concurrent.futures
import contextlib
import itertools
import json
import os
import shutil
import signal
import sqlite3
import threading
import time

import pytest

from harness import BUILD, data_of, wait_until
from snapshots import (
    MIB,
    ROOMY,
    chunks,
    create_from,
    digest,
    fill,
    flipped,
    mark,
    marks,
    opened,
    output,
    own_cache,
    record,
    refusal,
    remove,
    snapshot_ids,
    usage,
    wait_for_collection,
)


@pytest.fixture
def cache(tmp_path):
    with own_cache(tmp_path / "cache") as folder:
        yield folder


@pytest.fixture
def start(cache, own_server):
    """Starts a server that may be pruned."""
    return lambda config="", **options: own_server(
        ROOMY + config, env={"PADDOCK_CACHE": str(cache)}, **options
    )


@pytest.fixture
def server(start):
    return start()


def prune(server):
    return server.call("POST", "/v1/storage:prune", {})["items"]


def sql(server, statement, *values):
    with contextlib.closing(sqlite3.connect(server.home / "paddock.db")) as database, database:
        return database.execute(statement, values).fetchall()


def largest_chunk(server):
    """One of a random file's, if the sandbox has one."""
    return max(chunks(server), key=lambda path: path.stat().st_size)


def spoil(chunk):
    whole = chunk.read_bytes()
    chunk.write_bytes(flipped(whole, len(whole) // 2))


def assert_names(error, chunk):
    name = f"{chunk.parent.name}/{chunk.name}"
    assert error["code"] == "failed_precondition" and name in error["message"]
    assert "chunk_damaged" in json.dumps(error["details"])


def stored(server):
    return [*server.home.glob("blobs/*/*"), *server.home.glob("pins/*"), *server.machines()]


def test_nothing_that_a_guest_wrote_can_be_read_in_the_store(server):
    sandbox = server.create()
    samples = []
    for name in ("data", "/dev/shm/data"):
        fill(sandbox, name, 2)  # Random, so that compression alone would not hide it.
        samples.append(bytes(sandbox.run(f"head -c 1000000 {name} | tail -c 32").stdout))
    assert samples[0] in data_of(sandbox.machine() / "scratch.ext4")
    sandbox.checkpoint()
    sandbox.act("suspend")

    everything = b"".join(path.read_bytes() for path in chunks(server))
    assert len(everything) > 4 * MIB
    assert [s for s in (*samples, b"\x28\xb5\x2f\xfd\x60", b'"tables"') if s in everything] == []
    for path in (server.home / "snapshots.key", server.home / "blobs", server.home / "pins"):
        assert path.stat().st_mode & 0o077 == 0


def test_two_installations_name_the_same_data_differently(start, tmp_path):
    first, second = start(), start(home=tmp_path / "second")
    file = tmp_path / "file"
    output(first, "snapshot", "export", first.create().checkpoint(memory=False), file, "--without-template")
    for server in (first, second):
        output(server, "snapshot", "import", file)
    assert chunks(second) and not {c.name for c in chunks(first)} & {c.name for c in chunks(second)}


def test_every_chunk_is_checked_before_the_guest_runs_and_can_be_put_back(server):
    sandbox = server.create()
    expected = fill(sandbox, "data", 2)
    mark(sandbox, "safe").act("suspend")
    prune(server)  # Or the wake would take the disk that was kept.
    all_chunks = chunks(server)
    ways = [
        spoil,
        os.unlink,
        lambda chunk: os.truncate(chunk, chunk.stat().st_size - 1),
        lambda chunk: os.truncate(chunk, 0),
        lambda chunk: shutil.copy(all_chunks[all_chunks.index(chunk) - 1], chunk),
    ]
    assert len(all_chunks) > 2 * len(ways)
    for chunk, damage in zip(all_chunks, itertools.cycle(ways)):
        whole = chunk.read_bytes()
        damage(chunk)
        assert_names(refusal(sandbox, "wake"), chunk)
        assert (sandbox.get()["state"], server.machines()) == ("suspended", [])
        chunk.write_bytes(whole)
    assert server.status()["memory_admitted_mib"] == 0

    sandbox.act("wake")
    assert (marks(sandbox), digest(sandbox, "data")) == (("safe", "safe"), expected)


def test_a_damaged_snapshot_replaces_nothing_and_starts_nothing(server):
    sandbox = server.create()
    fill(sandbox, "data", 4)
    snapshot = mark(sandbox, "old").checkpoint()
    mark(sandbox, "new")
    spoil(chunk := largest_chunk(server))
    for body in ({}, {"memory": False}, {"auto_restart": False}):
        assert_names(refusal(sandbox, "rollback", {"snapshot_name": snapshot, **body}), chunk)
    assert marks(sandbox) == ("new", "new")
    assert_names(server.call("GET", f"/v1/snapshots/{snapshot}/export").body, chunk)
    accepted = server.call("POST", "/v1/sandboxes", {"snapshot_id": snapshot})
    assert_names(server.finish(accepted, "failed")["terminal_error"], chunk)
    assert server.status()["memory_admitted_mib"] == 1024


@pytest.mark.parametrize("damage", [spoil, os.unlink])
def test_what_is_damaged_can_be_deleted(server, damage):
    sandbox = server.create()
    snapshot = sandbox.checkpoint()
    sandbox.act("suspend")
    prune(server)
    for chunk in chunks(server):
        damage(chunk)
    for verb in ("wake", "fork"):
        assert "chunk_damaged" in json.dumps(refusal(sandbox, verb))
    sandbox.delete()
    remove(server, snapshot)
    wait_until(lambda: stored(server) == [], "everything to be freed", 20)


@pytest.mark.parametrize(
    "damaged", ["all", "all but the manifest", "data that was read", "data missing", "data unread"]
)
def test_a_running_sandbox_is_saved_whole_though_its_last_snapshot_is_damaged(server, damaged):
    sandbox = server.create()
    expected = fill(sandbox, "data", 4)
    snapshot = mark(sandbox, "safe").checkpoint()
    server.stop()
    [(manifest,)] = sql(server, "SELECT json_extract(body, '$.state.manifest') FROM snapshots")
    server.start()
    for chunk in chunks(server) if damaged.startswith("all") else [largest_chunk(server)]:
        if chunk.name != manifest or damaged == "all":
            spoil(chunk)
    if damaged == "data that was read":
        assert_names(refusal(sandbox, "rollback", {"snapshot_name": snapshot}), chunk)
        server.stop(signal.SIGKILL)  # What is known to be bad stays known.
        server.start()
    elif damaged == "data missing":
        chunk.unlink()
    elif damaged == "data unread":
        sandbox.checkpoint(standalone=True)  # The one kind that looks at what it reuses.

    sandbox.act("suspend")
    prune(server)
    sandbox.act("wake")
    assert (marks(sandbox), digest(sandbox, "data")) == (("safe", "safe"), expected)


@pytest.mark.parametrize("mishap", ["wrong", "missing"])
def test_nothing_is_lost_while_the_key_is_not_the_right_one(server, mishap):
    sandbox = mark(server.create(), "safe")
    sandbox.act("suspend")
    server.stop()
    key_file = server.home / "snapshots.key"
    key, before = key_file.read_bytes(), chunks(server)
    if mishap == "wrong":
        key_file.write_bytes((b"1" if key.startswith(b"0") else b"0") + key[1:])
    else:
        key_file.unlink()

    server.start()
    assert "snapshots.key" in refusal(sandbox, "wake")["message"]
    newcomer = server.create()
    remove(server, newcomer.checkpoint())
    newcomer.delete()
    prune(server)
    assert set(before) <= set(chunks(server))

    server.stop()
    key_file.write_bytes(key)
    server.start()
    prune(server)
    assert chunks(server) == before
    sandbox.act("wake")
    assert marks(sandbox) == ("safe", "safe")


def test_deleting_everything_frees_everything(server, tmp_path):
    first = server.create()
    snapshot = first.checkpoint()
    first.checkpoint(memory=False)
    output(server, "snapshot", "export", snapshot, tmp_path / "file", "--without-template")
    imported = output(server, "snapshot", "import", tmp_path / "file")
    sandboxes = [first, *first.fork(3), create_from(server, snapshot), create_from(server, imported)]
    verbs = ["suspend wake", "suspend", "stop checkpoint", "suspend stop", "pause checkpoint", "suspend"]
    for sandbox, some in zip(sandboxes, verbs):
        for verb in some.split():
            sandbox.act(verb)
    first.act("rollback", {"snapshot_name": snapshot})
    assert {path.relative_to(server.home).parts[0] for path in stored(server)} == {
        "blobs",
        "pins",
        "machines",
    }

    for snapshot in snapshot_ids(server):
        remove(server, snapshot)
    for sandbox in sandboxes:
        sandbox.delete()
    wait_until(lambda: stored(server) == [], "everything to be freed", 20)
    assert {kind for kind, part in usage(server).items() if part["bytes"]} == {"cache", "database"}

    def unnamed_files():
        return [t for t in server.descriptors() if t.startswith(str(server.home)) and t.endswith("(deleted)")]

    wait_until(lambda: unnamed_files() == [], "the server to close what it has removed", 10)


def test_suspending_again_and_again_keeps_only_the_last_state(server):
    sandbox = server.create()
    for _ in range(4):
        fill(sandbox, "data", 4)
        for verb in ("suspend", "wake"):
            sandbox.act(verb)

    def only_the_last_is_left():
        storage = server.call("GET", "/v1/storage")
        return usage(server)["snapshots"]["bytes"] == storage["largest_sandboxes"][0]["saved_bytes"]

    wait_until(only_the_last_is_left, "the earlier states to be freed", 20)


def test_collection_harms_no_checkpoint_that_is_being_taken(server):
    parent = server.create()
    fill(parent, "data", 4)
    done = threading.Event()

    def collect():
        freed = 0
        while not done.is_set():
            freed += sum(item["kind"] == "snapshots" for item in prune(server))
        return freed

    def churn(sandbox):
        # Each snapshot stores again some of the chunks that the last one has left as garbage.
        for turn in range(4):
            expected = fill(sandbox, "data", 1, at_mib=turn % 2)
            snapshot = mark(sandbox, turn).checkpoint()
            with opened(server, snapshot) as copy:
                assert (digest(copy, "data"), marks(copy)) == (expected, (str(turn), str(turn)))
            remove(server, snapshot)

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        collector = threads.submit(collect)
        try:
            list(threads.map(churn, [parent, *parent.fork()]))
        finally:
            done.set()
        assert collector.result() > 0


def test_what_a_crash_left_in_the_store_is_collected(server):
    sandbox = mark(server.create(), "safe")
    sandbox.act("suspend")
    server.stop(signal.SIGKILL)
    before = chunks(server)
    litter = [
        before[0].with_name("0" * 32),
        server.home / "blobs/drafts/0",
        server.home / "pins/0.draft/disk",
    ]
    for path in litter:
        path.parent.mkdir(exist_ok=True)
        path.write_text("half")
    server.start()
    wait_until(lambda: not any(path.exists() for path in litter), "the litter to go", 20)
    assert chunks(server) == before
    sandbox.act("wake")
    assert marks(sandbox) == ("safe", "safe")


def test_what_was_saved_outlives_the_cache_and_the_agent(start, cache, tmp_path):
    server = start()
    suspended, stopped, running, gone = (mark(server.create(), "safe") for _ in range(4))
    snapshot = gone.checkpoint()
    gone.delete()
    suspended.act("suspend")
    stopped.act("stop")
    server.stop()
    shutil.rmtree(cache)
    for program in ("paddock", "paddock-guest"):
        shutil.copy(BUILD / program, tmp_path)
    old_size = (tmp_path / "paddock-guest").stat().st_size
    with open(tmp_path / "paddock-guest", "ab") as agent:
        agent.write(b"\0")

    server = start(program=tmp_path / "paddock")
    suspended.server = stopped.server = running.server = server
    running.act("suspend")
    for sandbox in (suspended, stopped, running):
        sandbox.act("wake")
    for sandbox in (suspended, stopped, running, create_from(server, snapshot), *suspended.fork()):
        booted = sandbox is stopped
        assert marks(sandbox) == (None if booted else "safe", "safe")
        assert int(sandbox.run("stat -Lc %s /proc/1/exe", user="root").text) == old_size + booted
    assert not list(cache.glob("*/*"))  # Nothing was made anew.


def test_memory_from_another_host_is_kept_but_not_run_and_its_disk_boots(server):
    sandbox, patient = (mark(server.create(), "safe") for _ in range(2))
    snapshot = sandbox.checkpoint()
    fit = record(server, snapshot)["memory_needs"]
    sandbox.act("suspend")
    patient.act("suspend")

    def pretend(saved_on):
        server.stop()
        for table, state in [("sandboxes", "saved"), ("snapshots", "state")]:
            edit = f"UPDATE {table} SET body = json_set(body, '$.{state}.origin.fit', json(?))"
            sql(server, edit, json.dumps(saved_on))
        server.start()

    for part in ("engine", "vmm", "cpu"):
        pretend({**fit, part: "something else"})
        create = server.call("POST", "/v1/sandboxes", {"snapshot_id": snapshot})
        assert create.status == 412
        actions = [("wake", None), ("fork", None), ("rollback", {"snapshot_name": snapshot})]
        for error in [create.body, *(refusal(sandbox, *action) for action in actions)]:
            assert "memory_does_not_fit" in json.dumps(error["details"])
            assert all(text in error["message"] for text in ("something else", fit[part], "--from-disk"))
        assert (sandbox.get()["state"], len(server.listed()), server.machines()) == ("suspended", 2, [])

    output(server, "wake", sandbox.id, "--from-disk")
    assert marks(sandbox) == (None, "safe")
    with opened(server, mark(sandbox, "here").checkpoint()) as copy:  # Its new memory is this host's.
        assert marks(copy) == ("here", "here")
    assert "memory_does_not_fit" in json.dumps(refusal(patient, "wake"))
    pretend(fit)
    patient.act("wake")
    assert marks(patient) == ("safe", "safe")


def test_snapshots_expire_only_where_the_operator_says_and_take_no_sandbox_along(start, tmp_path):
    usual, strict = start(home=tmp_path / "usual"), start('expiry.snapshots = "1h"\n')
    snapshots = {}
    for server in (usual, strict):
        sandbox = mark(server.create(), "safe")
        sandbox.act("suspend")
        snapshots[server] = old, _ = sandbox.checkpoint(label="old"), sandbox.checkpoint()
        server.stop()
        age = (2 if server is strict else 24 * 3650) * 3600 * 10**6
        sql(server, "UPDATE snapshots SET created_at = created_at - ? WHERE id = ?", age, old)
        server.start()
    wait_until(lambda: snapshot_ids(strict) == [snapshots[strict][1]], "the old snapshot to expire", 30)
    assert len(snapshot_ids(usual)) == 2  # Its server began earlier, so it has had its look.
    remove(strict, snapshots[strict][1])
    wait_for_collection(strict)
    sandbox.act("wake")
    assert marks(sandbox) == ("safe", "safe")


def test_a_suspended_sandboxs_disk_is_kept_only_for_a_while(start):
    server = start('snapshots.keep_disks_for = "0.2s"\n')
    sandbox = mark(server.create(), "safe")
    sandbox.act("suspend")
    wait_until(lambda: server.machines() == [], "the disk to go", 20)
    sandbox.act("wake")
    assert marks(sandbox) == ("safe", "safe")


def test_df_shows_what_uses_the_disk_and_prune_frees_only_what_nothing_needs(server, cache):
    running, suspended = server.create(), server.create()
    expected = [fill(running, "data", 24), fill(suspended, "data", 4)]
    suspended.act("suspend")
    stale, fresh = cache / "snapshots" / ("0" * 32), cache / "snapshots" / ("1" * 32)
    for entry in (stale, fresh):
        entry.mkdir()
        (entry / "memory").write_bytes(os.urandom(MIB))
    [boot] = server.home.glob("pins/boot-*/id")
    needed = [*(p.parent for p in cache.glob("snapshots/*/id") if p.read_text() == boot.read_text())]
    needed += [
        p.parent
        for p in cache.glob("images/*/root.ext4")
        if p.samefile(*server.home.glob("pins/*/root.ext4"))
    ]
    assert len(needed) == 2
    for entry in (stale, *needed):
        os.utime(entry, (time.time() - 8 * 86400,) * 2)

    report = json.loads(output(server, "df", "--json"))
    parts = {part["kind"]: part for part in report["parts"]}
    assert parts["disks"]["count"] == parts["kept_disks"]["count"] == 1
    assert 24 * MIB < parts["disks"]["bytes"] < 32 * MIB and parts["disks"]["reclaimable_bytes"] == 0
    assert 4 * MIB < parts["kept_disks"]["bytes"] == parts["kept_disks"]["reclaimable_bytes"] < 12 * MIB
    assert parts["snapshots"]["count"] == len(chunks(server))
    assert parts["snapshots"]["bytes"] == sum(path.stat().st_size for path in chunks(server))
    assert (parts["pinned_templates"]["bytes"], parts["cache"]["reclaimable_bytes"]) == (0, MIB)
    largest = [(s["sandbox_id"], s["state"], s["saved_bytes"]) for s in report["largest_sandboxes"]]
    assert largest == [(running.id, "running", 0), (suspended.id, "suspended", parts["snapshots"]["bytes"])]
    table = output(server, "df")
    assert all(text in table for text in (*parts, running.id, suspended.id, "is free"))

    before = sorted(stored(server))
    assert server.call("POST", "/v1/storage:prune", {"dryrun": True}).status in (400, 422)
    planned = json.loads(output(server, "prune", "--dry-run", "--json"))
    assert sorted(item["kind"] for item in planned) == ["cache", "kept_disks"]
    dry = server.cli("prune", "--dry-run")
    assert stale.name.encode() in dry.stdout and "can be freed" in dry.stderr
    assert sorted(stored(server)) == before and stale.exists()

    assert json.loads(output(server, "prune", "--json")) == planned
    assert not stale.exists() and all(entry.exists() for entry in (fresh, *needed))
    assert len(server.machines()) == 1 and prune(server) == []
    suspended.act("wake")
    assert [digest(sandbox, "data") for sandbox in (running, suspended)] == expected
