"""A crash or a full disk, at any step of an action, leaves the earlier state or the new one.

tests/faults/inject.cpp lists the server's steps in a dry run, and then brings a fault at one after another.
"""

import collections
import concurrent.futures
import contextlib
import errno
import itertools
import os
import signal
import subprocess
import time
import uuid
from datetime import datetime
from pathlib import Path

import pytest

from harness import BUILD, FULL_SIZE, MB, PATIENCE, Sandbox, is_alive, proc_status, vmm_pid, wait_until
from test_recovery import vmms_of

CONFIG = "pool.size = 0\nadmission.memory_overcommit = 100\n"
FAULTS = {"server-killed": "kill", "vmm-killed": "stop", "disk-full": "full"}

# A counter that only a process holds, and random data in memory, in a synced file and in an unsynced one.
BEGIN = """mkfifo /dev/shm/{ask,answer}
    (while read -r add </dev/shm/ask; do echo $((count += add)) >/dev/shm/answer; done) &>/dev/null &"""
COUNT = "echo {} >/dev/shm/ask; read -r count </dev/shm/answer; echo $count"
FILL = "dd if=/dev/urandom of={} bs={} count=1 iflag=fullblock status=none conv=notrunc{}"
WRITE = f"""set -e; {COUNT.format(1)}; {FILL.format("/dev/shm/memory", "1M", "")}
    {FILL.format("/var/tmp/synced", "2M", ",fsync")}; {FILL.format("/var/tmp/unsynced", "64K", "")}
    cksum /dev/shm/memory /var/tmp/{{synced,unsynced}} | cut -d' ' -f1"""
# Past the guest's cache, which would hide a disk that is not of the same moment as the memory.
READ = f"""set -e
    if [ -e /dev/shm/ask ]; then {COUNT.format(0)}; cksum </dev/shm/memory; else echo -e '-\\n-'; fi
    for file in /var/tmp/{{synced,unsynced}}; do dd if=$file bs=2M iflag=direct status=none | cksum; done"""


class Contents(collections.namedtuple("Contents", "counter memory synced unsynced")):
    @classmethod
    def after(cls, sandbox, script):
        return cls(*(line.split()[0] for line in sandbox.run(script).text.splitlines()))

    def booted(self):
        return self._replace(counter="-", memory="-")


Step = collections.namedtuple("Step", "event kind paths")


class Rig:
    """A server with the injector, one sandbox, and what that and each of its snapshots should hold."""

    booted_kinds_of_disk = set()

    def __init__(self, own_server, folder, home=None):
        self.plan = folder / "plan"
        self.lists = (folder / f"steps-{number}" for number in itertools.count())
        injector = BUILD / "fault-injector.so"
        assert injector.exists()
        env = {"LD_PRELOAD": str(injector), "PADDOCK_TEST_FAULT_PLAN": str(self.plan)}
        self.server = own_server(CONFIG, home or folder / "home", env=env)
        self.sandbox = self.server.create()
        self.sandbox.run(BEGIN).text
        self.write()
        self.first = self.sandbox.checkpoint()
        self.snapshots = {self.first: self.contents}
        self.errors = []  # Of a full disk.

    def write(self):
        self.contents = Contents.after(self.sandbox, WRITE)

    def check(self, sandbox=None, contents=None):
        assert Contents.after(sandbox or self.sandbox, READ) == (contents or self.contents)

    def state(self):
        return self.sandbox.get()["state"]

    def roll_back(self):
        self.sandbox.act("rollback", {"snapshot_name": self.first})
        self.contents = self.snapshots[self.first]

    @contextlib.contextmanager
    def armed(self, fault="", kind="", position=0):
        self.list = next(self.lists)
        self.list.touch()
        fuse, draft = self.list.with_suffix(".fuse"), self.plan.with_suffix(".new")
        fuse.mkdir()
        draft.write_text(f"{self.list}\n{fault}\n{kind}\n{position}\n")
        draft.rename(self.plan)
        try:
            yield
        finally:
            self.plan.unlink()
            try:
                fuse.rmdir()
                self.fault_came = False
            except FileNotFoundError:
                self.fault_came = True

    def steps(self, *events):
        lines = [line.split("\t") for line in self.list.read_text().split("\n")[:-1]]
        return [Step(event, kind, paths) for event, kind, *paths in lines if event in events]

    def live_vmms(self):
        """Oldest first."""
        pids = []
        for machine in self.server.machines():
            with contextlib.suppress(OSError, IndexError):
                pids.append(((machine / "vmm.pid").stat().st_mtime_ns, vmm_pid(machine)))
        return [pid for _, pid in sorted(pids) if is_alive(pid)]

    def kill_newest_vmm(self):
        """While the injector holds the server, so it can be one that this very action has started."""
        wait_until(lambda: proc_status(self.server.process.pid)["State"][0] == "T", "the server to stop")
        for self.killed in self.live_vmms()[-1:]:
            os.kill(self.killed, signal.SIGKILL)
            wait_until(lambda: not is_alive(self.killed), "the VMM to end")
        self.server.process.send_signal(signal.SIGCONT)

    def restart(self):
        assert self.server.process.wait(PATIENCE) == -signal.SIGKILL
        self.server.start()

    def attempt(self, verb, body, fault="", kind="", position=0):
        """Returns the operation once it has ended, on this server or the next."""
        server, key = self.server, {"idempotency-key": uuid.uuid4().hex}
        answers, self.killed = [], None

        def ask():
            answers.append(server.call("POST", f"{self.sandbox.path}:{verb}", body, key))
            if answers[-1].status != 202:
                assert fault == "full", answers[-1].body
                return {"state": "refused", "terminal_error": answers[-1].body}
            path = "/v1/operations/" + answers[-1]["operation_id"]
            wait_until(lambda: server.call("GET", path)["completed_at"], "the operation to end")
            return server.call("GET", path).body

        with concurrent.futures.ThreadPoolExecutor() as pool:
            with self.armed(fault, kind, position):
                request = pool.submit(ask)
                wait_until(lambda: request.done() or fault == "stop" and self.steps("fault"), "the action")
            if fault == "stop" and self.fault_came:
                self.kill_newest_vmm()
        if fault != "kill" or not self.fault_came:
            return request.result()

        crashed = time.time()
        self.restart()
        operation = ask()  # With the same key, so it is new only if the last server had not recorded it.
        has_begun = any(step.kind.endswith(("vmm", "client")) for step in self.steps("fault", "end"))
        if has_begun or len(answers) > 1:
            assert datetime.fromisoformat(operation["created_at"]).timestamp() < crashed
        return operation

    def check_disk(self, is_flushed):
        """Of a sandbox with no VM. A boot takes seconds, so after the first the disk is read from outside."""
        [machine] = self.server.machines()
        for name in ("synced", "unsynced")[: 1 + is_flushed]:
            script = f"PATH=$PATH:/usr/sbin; debugfs -c -R 'cat /upper/var/tmp/{name}' scratch.ext4 | cksum"
            found = subprocess.run(script, shell=True, cwd=machine, capture_output=True, text=True).stdout
            assert found.split()[0] == getattr(self.contents, name)
        if FULL_SIZE or is_flushed not in self.booted_kinds_of_disk:
            self.booted_kinds_of_disk.add(is_flushed)
            self.sandbox.act("start")
            found = Contents.after(self.sandbox, READ)
            assert found[: 3 + is_flushed] == self.contents.booted()[: 3 + is_flushed]

    def check_failed(self):
        assert self.sandbox.wait_for_failure()["reason"] in ("vmm_exited", "start_failed")
        self.wait_for_machines(1, running=0)
        self.check_disk(is_flushed=False)
        self.roll_back()
        self.check()

    def files_in(self, folder):
        return [name for _, _, names in os.walk(self.server.home / folder) for name in names]

    def wait_for_machines(self, count, running):
        def traces():
            return len(self.server.machines()), len(vmms_of(self.server)), self.files_in("blobs/drafts")

        with contextlib.suppress(AssertionError):
            wait_until(lambda: traces() == (count, running, []), "leftovers to go", 20)
        assert traces() == (count, running, [])

    def listed_snapshots(self):
        return {snapshot["id"] for snapshot in self.server.call("GET", "/v1/snapshots?limit=200")["data"]}

    def check_snapshots(self, snapshots):
        for snapshot in snapshots:
            clone = self.server.create(snapshot_id=snapshot)
            self.check(clone, self.snapshots[snapshot])
            clone.delete()

    def delete_snapshot(self, snapshot):
        assert self.server.call("DELETE", f"/v1/snapshots/{snapshot}").status == 200
        del self.snapshots[snapshot]

    def finish(self):
        assert self.listed_snapshots() == set(self.snapshots)
        self.check_snapshots(self.snapshots)
        for snapshot in list(self.snapshots):
            self.delete_snapshot(snapshot)
        self.sandbox.delete()
        self.wait_for_machines(0, running=0)
        wait_until(lambda: not self.files_in("blobs") + self.files_in("pins"), "the store to empty", 20)
        assert (self.server.listed(), self.server.status()["memory_admitted_mib"]) == ([], 0)
        assert [error for error in self.errors if error["code"] != "capacity_unavailable"] == []


@pytest.fixture
def rig(own_server, tmp_path):
    return Rig(own_server, tmp_path)


# For each action: the state that it begins in, and the one that it leads to.
STATES = {
    "suspend": ("running", "suspended"),
    "checkpoint": ("running", "running"),
    "wake": ("suspended", "running"),
    "rollback": ("running", "running"),
    "fork": ("running", "running"),
    "stop": ("running", "stopped"),
    "start": ("stopped", "running"),
}


def try_action(rig, verb, fault="", kind="", position=0):
    """Begins and ends with the sandbox running. Returns whether the action succeeded."""
    before, after = STATES[verb]
    rig.write()
    if before != "running":
        rig.sandbox.act("suspend" if before == "suspended" else "stop")
    old_vmms = rig.live_vmms()
    operation = rig.attempt(
        verb, {"snapshot_name": rig.first} if verb == "rollback" else None, fault, kind, position
    )
    succeeded = operation["state"] == "succeeded"
    if not succeeded and not rig.killed:
        assert fault == "full", operation
        rig.errors.append(operation["terminal_error"])
    lost_old_vmm = rig.killed in old_vmms
    lost_new_vmm = rig.killed and not lost_old_vmm

    if succeeded and verb == "checkpoint":
        rig.snapshots[operation["result"]["controller_response"]["snapshot_id"]] = rig.contents
    assert rig.listed_snapshots() == set(rig.snapshots)
    children = (operation.get("result") or {}).get("results", []) if verb == "fork" else []
    assert len(children) == (succeeded and verb == "fork")
    for child in (Sandbox(rig.server, result["sandbox_id"]) for result in children):
        child.wait_for_failure() if lost_new_vmm else rig.check(child)
        child.delete()
    assert rig.server.listed() == [rig.sandbox.id]

    # A new VMM that dies just after the commit fails both the operation and the sandbox.
    took_effect = succeeded or (lost_new_vmm and rig.state() == "failed")
    if took_effect and verb == "rollback":
        rig.contents = rig.snapshots[rig.first]
    state = after if took_effect else before
    has_new_vmm = took_effect and verb in ("wake", "rollback", "start")
    if state == "running" and (lost_new_vmm if has_new_vmm else lost_old_vmm):
        rig.check_failed()
    else:
        assert rig.state() == state, operation
        if state == "suspended":
            rig.sandbox.act("wake")
        if state == "stopped":
            rig.wait_for_machines(1, running=0)
            rig.check_disk(is_flushed=not lost_old_vmm)
        else:
            rig.check(contents=rig.contents.booted() if verb == "start" else None)
        if "stopped" in (before, after):
            rig.roll_back()  # For the counter.
    rig.wait_for_machines(1, running=1)
    return succeeded


def choose(counts, fault, is_slow):
    """Between them the faults that apply to a kind of step come at its first, its middle and its last."""
    for turn, (kind, count) in enumerate(sorted(counts.items())):
        needs_room = kind.split()[0] != "unlink" and kind.split()[1] not in ("vmm", "client")
        faults = [one for one in FAULTS.values() if one != "full" or needs_room]
        if fault not in faults or (kind.endswith("elsewhere") and not FULL_SIZE):
            continue
        sample = [count] if is_slow else [1, (count + 1) // 2, count]
        chosen = {one for at, one in enumerate(sample) if faults[(at + turn) % len(faults)] == fault}
        yield from ((kind, position) for position in (range(1, count + 1) if FULL_SIZE else sorted(chosen)))


def is_collectors(step):
    return step.kind == "unlink blobs"


def count_steps(rig, verb, known={}):
    """In a dry run, which an action's tests share."""
    if verb not in known:
        assert try_action(rig, verb)
        known[verb] = collections.Counter(step.kind for step in rig.steps("begin") if not is_collectors(step))
        known[verb]["report client"] = 1  # The others only repeat it.
    return known[verb]


def cases():
    for verb, fault in itertools.product(STATES, FAULTS):
        marks = [pytest.mark.engine] if (verb, fault) == ("checkpoint", "server-killed") else []
        yield pytest.param(verb, FAULTS[fault], marks=marks, id=f"{verb}-{fault}")


@pytest.mark.parametrize("verb, fault", cases())
def test_a_fault_at_any_step_leaves_the_earlier_state_or_the_new_one(rig, verb, fault):
    counts = count_steps(rig, verb)
    missed = []
    for kind, position in choose(counts, fault, is_slow=verb == "start"):  # Each try is a boot.
        # A run may have fewer steps than the dry run had. Then its last is tried.
        while position:
            print(f"{fault} at {kind}, {position} of {counts[kind]}")
            try_action(rig, verb, fault, kind, position)
            if rig.fault_came:
                break
            position = min(position - 1, sum(step.kind == kind for step in rig.steps("begin")))
        else:
            missed.append(kind)
    assert {"write database", "sync database"} <= set(counts)
    assert set(missed) <= {"unlink machines"}  # That may come after the operation's end.
    rig.finish()


def test_a_crash_in_the_middle_of_collecting_takes_nothing_that_is_needed(rig):
    def collect(position):
        """The snapshots that stay build on the one that goes, which has chunks of its own too."""
        rig.write()
        doomed = rig.sandbox.checkpoint()
        rig.snapshots[doomed] = rig.contents
        rig.contents = Contents.after(rig.sandbox, f"{FILL.format('/dev/shm/memory', '1M', '')}; {READ}")
        kept = rig.sandbox.checkpoint()
        rig.snapshots[kept] = rig.contents
        wait_until(has_no_garbage, "earlier garbage to go")
        with rig.armed("kill", "unlink blobs", position), contextlib.suppress(OSError):
            rig.snapshots.pop(doomed)
            assert rig.server.call("DELETE", f"/v1/snapshots/{doomed}").status == 200
            wait_until(has_no_garbage, "the garbage to go")
        if rig.fault_came:
            rig.restart()
            wait_until(has_no_garbage, "the next server to collect the rest", 20)
        rig.check()
        return sum(map(is_collectors, rig.steps("begin")))

    def has_no_garbage():
        return "unused chunks" not in str(
            rig.server.call("POST", "/v1/storage:prune", {"dry_run": True}).body
        )

    count = collect(0)
    assert count >= 3
    for position in range(1, count + 1) if FULL_SIZE else (1, (count + 1) // 2, count):
        while position := collect(position) * (not rig.fault_came):  # There was less garbage this time.
            pass
        assert rig.fault_came
    rig.finish()


@pytest.mark.parametrize("verb", ["suspend", "checkpoint"])
def test_success_is_reported_only_once_chunks_then_their_folder_then_the_database_are_synced(rig, verb):
    # The audit trail is written in the background, and may come between. A fault would show every time.
    assert any(stores_in_order(rig, verb) for _ in range(5))


def stores_in_order(rig, verb):
    rig.sandbox.act("wake")
    rig.write()
    time.sleep(0.5)  # The trail holds an entry for 200 ms. Asking it would make another.
    blobs = rig.server.home / "blobs"
    earlier = set(map(str, blobs.glob("*/*")))
    assert rig.attempt(verb, None)["state"] == "succeeded"
    steps = rig.steps("begin", "end")

    def when(event, kind, path=None):
        return [
            at for at, step in enumerate(steps) if step[:2] == (event, kind) and path in (None, step.paths[0])
        ]

    def first_sync_after(moment, kind, path=None):
        """When it ended."""
        begun = min(at for at in when("begin", kind, path) if at > moment)
        return min(at for at in when("end", kind, steps[begun].paths[0]) if at > begun)

    renames = [steps[at].paths for at in when("end", "rename blobs")]
    assert len(renames) > 3 and set(map(str, blobs.glob("*/*"))) - earlier <= {name for _, name in renames}
    stored = 0
    for draft, name in renames:
        synced = first_sync_after(max(when("end", "write blobs", draft)), "sync blobs", draft)
        assert synced < min(when("begin", "rename blobs", draft))
        [renamed] = when("end", "rename blobs", draft)
        stored = max(stored, first_sync_after(renamed, "sync blobs", str(Path(name).parent)))

    # Nothing is written to the database until all the chunks are safe, so it cannot name one early.
    writes = [at for at in when("end", "write database") if at > min(when("begin", "write blobs"))]
    reported = min(when("begin", "report client"))
    last_write = max(at for at in writes if at < reported)
    synced = [at for at in when("begin", "sync database") if last_write < at < reported]
    return stored < writes[0] and synced and first_sync_after(last_write, "sync database") < reported


@pytest.fixture
def small_disk():
    """Mounts one. Ask for it before the server, which must end first."""
    with contextlib.ExitStack() as mounts:

        def mount(folder):
            folder.mkdir(parents=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m,mode=700", "small", folder], check=True)
            mounts.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
            return folder

        yield mount


@contextlib.contextmanager
def filled(folder, but_for):
    def fill():
        disk = os.statvfs(folder)
        with open(folder / "filler", "wb") as filler:
            try:
                os.posix_fallocate(filler.fileno(), 0, disk.f_bavail * disk.f_frsize - but_for)
            except OSError as error:  # The server or a guest has written meanwhile.
                assert error.errno == errno.ENOSPC
                return False
        return True

    assert os.path.ismount(folder)
    wait_until(fill, "the disk to be filled")
    yield
    (folder / "filler").unlink()


RESERVE = 64 << 20


@pytest.mark.root
def test_when_the_stores_disk_is_full_saving_fails_and_the_rest_goes_on(small_disk, own_server, tmp_path):
    blobs = small_disk(tmp_path / "home/blobs")
    rig = Rig(own_server, tmp_path)
    for room in RESERVE + 2 * MB, 0:  # Part of the way through, and from the start.
        with filled(blobs, room):
            for verb in "suspend", "checkpoint":
                assert not try_action(rig, verb, "full")
                assert any(step.kind == "write blobs" for step in rig.steps("end")) == bool(room)
    with filled(blobs, 0):
        assert try_action(rig, "fork") and try_action(rig, "rollback")
    assert try_action(rig, "suspend")
    rig.finish()


@pytest.mark.root
def test_when_the_homes_disk_is_full_each_action_fails_and_changes_nothing(small_disk, own_server, tmp_path):
    disk = small_disk(tmp_path / "small")
    home = disk / tmp_path.name / "home"
    home.mkdir(parents=True)
    (tmp_path / "pins").mkdir()
    (home / "pins").symlink_to(tmp_path / "pins")  # They would be copies, which do not fit.
    rig = Rig(own_server, tmp_path, home)

    def fails(verb, body=None):
        operation = rig.attempt(verb, body, "full")
        return operation["terminal_error"] and operation["terminal_error"]["code"] == "capacity_unavailable"

    for room in RESERVE + MB, 0:
        rig.write()
        rig.sandbox.run(
            ["sync"]
        ).text  # A guest that writes to a full disk fails, which is not at issue here.
        with filled(disk, room):
            assert fails("suspend") and fails("checkpoint") and fails("fork")
            assert fails("rollback", {"snapshot_name": rig.first})
            assert rig.state() == "running" and rig.server.listed() == [rig.sandbox.id]
            rig.wait_for_machines(1, running=1)
        rig.check()

    rig.sandbox.act("suspend")
    wait_until(lambda: not rig.server.machines(), "its disk to go, as room is short")
    with filled(disk, RESERVE + MB):
        assert fails("wake") and rig.state() == "suspended"
        rig.wait_for_machines(0, running=0)
    rig.sandbox.act("wake")
    rig.check()
    rig.finish()


@pytest.mark.root
def test_a_suspend_with_no_room_to_pin_the_template_leaves_the_sandbox_running(
    small_disk, own_server, tmp_path
):
    server = own_server(home=small_disk(tmp_path / "small") / "home")
    sandbox = server.create()
    sandbox.run(BEGIN).text
    contents = Contents.after(sandbox, WRITE)
    assert sandbox.act("suspend", state="failed")["terminal_error"]["code"] == "capacity_unavailable"
    assert Contents.after(sandbox, READ) == contents
    assert not list(server.home.glob("pins/*"))
