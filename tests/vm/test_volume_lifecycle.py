"""A mount lasts through all that happens to its sandbox, and no change is lost or made twice."""

import concurrent.futures
import os
import signal
import sqlite3

import pytest

from harness import wait_until
from volumes import Volume, python

# Each step would fail, or leave a mark, if it were made twice. It works in a folder of the mount, with one
# file open that has no name. After a fork both go on with the same log, so the names are for each run of it.
WORKER = """
    os.makedirs("/data/work", exist_ok=True); os.chdir("/data/work")
    log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    nameless = os.open("nameless", os.O_RDWR | os.O_CREAT | os.O_APPEND); os.unlink("nameless")
    step = 0
    while not os.path.exists("/tmp/stop"):
        os.write(log, b"%d\\n" % step); os.write(nameless, b"x")
        os.close(os.open("a", os.O_CREAT | os.O_EXCL)); os.rename("a", "b"); os.link("b", "c")
        os.unlink("b"); os.unlink("c"); os.mkdir("d"); os.rmdir("d")
        step += 1
    assert os.pread(nameless, 1 << 20, 0) == b"x" * step
    print(step)
"""


def start_in_background(sandbox, command):
    sandbox.run(["sh", "-c", '("$@"; echo "exit $?") >/tmp/outcome 2>&1 &', "sh", *command]).text


def outcome_of(sandbox):
    script = "touch /tmp/stop; until grep -q ^exit /tmp/outcome; do sleep 0.1; done; cat /tmp/outcome"
    *lines, last = sandbox.run(script).text.splitlines()
    assert last == "exit 0", lines
    return lines


def wait_for_more(log):
    size = log.stat().st_size if log.exists() else 0
    wait_until(lambda: log.exists() and log.stat().st_size > size + 10, "the program to go on", 30)


@pytest.mark.engine
def test_a_busy_program_notices_nothing(own_server):
    server = own_server()
    volume = Volume(server)
    sandbox = server.create(volume_mounts=[volume.at("/data")])
    start_in_background(sandbox, python(WORKER))

    def restart(how):
        server.stop(how)
        server.start()

    log = volume.host("work/log")
    wait_for_more(log)
    for steps in [
        [sandbox.checkpoint],
        [lambda: sandbox.act("pause"), lambda: sandbox.act("resume")],
        [lambda: sandbox.act("suspend"), volume.kill_server, lambda: sandbox.act("wake")],
        [lambda: restart(signal.SIGKILL)],
        [lambda: sandbox.act("pause"), lambda: restart(signal.SIGTERM), lambda: sandbox.act("resume")],
        *[[volume.kill_server]] * 6,
    ]:
        for step in steps:
            step()
        wait_for_more(log)
    (steps,) = outcome_of(sandbox)
    assert log.read_text().split() == [str(step) for step in range(int(steps))]
    wait_until(lambda: not list(volume.folder.glob("data/held/*/*")), "the nameless file to go")


def test_a_change_whose_reply_was_lost_is_not_made_again(own_server):
    server = own_server()
    volume = Volume(server)
    sandbox = server.create(volume_mounts=[volume.at("/data")])
    script = """
        log = os.open("/data/log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        while not os.path.exists("/tmp/go"): time.sleep(0.01)
        open("/tmp/writing", "w").close()
        os.write(log, b"once")
    """
    start_in_background(sandbox, python(script))
    wait_until(volume.host("log").exists, "the program to start")
    sandbox.run("echo >>/data/log; sleep 0.5").text
    pid = volume.server_pid()
    os.kill(pid, signal.SIGSTOP)
    sandbox.run("touch /tmp/go; until [ -e /tmp/writing ]; do sleep 0.1; done; sleep 0.5").text
    sandbox.act("pause")
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: volume.host("log").read_text() == "\nonce", "the write to land")
    server.stop(signal.SIGKILL)
    server.start()
    sandbox.act("resume")
    outcome_of(sandbox)
    assert volume.host("log").read_text() == "\nonce"


def test_forks_keep_the_mount_and_its_volume(server):
    volume = Volume(server)
    parent = server.create(volume_mounts=[volume.at("/data")])
    script = """
        os.mkdir("/data/work"); os.chdir("/data/work")
        nameless = open("nameless", "w+"); nameless.write("kept"); nameless.flush(); os.unlink("nameless")
        log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        step = 0
        while not os.path.exists("/tmp/stop"):
            os.write(log, f"{socket.gethostname()} {step}\\n".encode()); step += 1
        nameless.close() if nameless.seek(0) or nameless.read() == "kept" else sys.exit(1)
        print(socket.gethostname(), step)
    """
    start_in_background(parent, python(script))
    wait_for_more(volume.host("work/log"))
    family = [parent, *parent.fork(2)]
    family[1].run("mv /data/work /data/moved; sleep 0.5").text
    ends = [outcome_of(member)[0].split() for member in family]
    lines = [line.split() for line in volume.host("moved/log").read_text().splitlines()]
    for number, (host, end) in enumerate(ends):
        steps = [int(step) for who, step in lines if who == host]
        # A child writes under its parent's name until it has its own.
        assert set(steps) == set(range(steps[0] if number else 0, int(end)))
        assert number == 0 or steps == sorted(set(steps))

    family[2].act("suspend")
    for member in family:
        refused = server.call("DELETE", volume.path)
        assert (refused.status, refused.details["reason"]) == (409, "volume_in_use")
        assert member.id in refused["message"]
        member.delete()
    assert server.call("DELETE", volume.path).status == 202
    wait_until(lambda: not volume.folder.exists(), "its folder to go")


def test_a_stop_writes_out_mapped_pages_and_a_start_mounts_again(server):
    volume = Volume(server)
    sandbox = server.create(volume_mounts=[volume.at("/data")])
    script = """
        file = open("/data/mapped", "w+b"); file.truncate(8 << 20)
        pages = mmap.mmap(file.fileno(), 0); pages[:] = b"x" * (8 << 20)
        print("dirty", flush=True); time.sleep(600)
    """
    program = sandbox.start(python(script))
    program.until("stdout")
    sandbox.act("stop")
    program.close()
    assert volume.host("mapped").read_bytes().count(b"x") == 8 << 20
    sandbox.act("start")
    assert sandbox.run("wc -c </data/mapped").text == str(8 << 20)
    sandbox.delete()


def test_a_snapshot_brings_no_mounts_of_its_own(server):
    first, second = Volume(server), Volume(server)
    origin = server.create(volume_mounts=[first.at("/data")])
    origin.run("echo first >/data/name; cd /data; sleep 600 >/dev/null 2>&1 &").text
    snapshot = origin.checkpoint()
    origin.run("echo later >/data/name").text
    origin.act("rollback", {"snapshot_name": snapshot})
    assert origin.run("cat /data/name; echo again >/data/name").text == "later"

    look = (
        "grep fuse.paddock /proc/mounts | cut -d' ' -f1,2; ls /data; ! cat /proc/$(pgrep -x sleep)/cwd/name"
    )
    bare = server.create(snapshot_id=snapshot)
    assert bare.run(look).text == ""
    changed = server.create(snapshot_id=snapshot, volume_mounts=[second.at("/data")])
    assert changed.run(look).text == f"{second.id} /data"
    changed.act("rollback", {"snapshot_name": snapshot})
    assert changed.run(look).text == f"{second.id} /data"
    reader = server.create(snapshot_id=snapshot, volume_mounts=[first.at("/data", "read_only")])
    assert reader.run("cat /data/name; ! touch /data/name").text == "again"
    for sandbox in (origin, bare, changed, reader):
        sandbox.delete()


def test_a_create_and_a_delete_never_both_succeed(server):
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        for _ in range(5):
            volume = Volume(server)
            body = {"template": "base", "volume_mounts": [volume.at("/data")]}
            requests = [("POST", "/v1/sandboxes", body), ("DELETE", volume.path)]
            created, deleted = threads.map(lambda request: server.call(*request), requests)
            assert (created.status, deleted.status) in [(202, 409), (404, 202), (409, 202)]
            if created.status == 202:
                server.finish(server.call("DELETE", "/v1/sandboxes/" + created["sandbox_id"]))


def test_a_restart_finishes_a_delete_of_any_depth(own_server):
    server = own_server()
    doomed, kept = Volume(server), Volume(server)
    server.stop()
    folder = os.open(doomed.folder / "data", os.O_RDONLY)
    os.symlink(kept.folder, "link", dir_fd=folder)
    for _ in range(5000):
        os.mkdir("deeper", dir_fd=folder)
        folder, above = os.open("deeper", os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    with sqlite3.connect(server.home / "paddock.db") as database:
        database.execute("UPDATE volumes SET state = 'deleting' WHERE id = ?", [doomed.id])
    database.close()
    server.start()
    wait_until(lambda: not doomed.folder.exists(), "its folder to go")
    assert [volume["id"] for volume in server.call("GET", "/v1/volumes")["volumes"]] == [kept.id]
    assert (kept.folder / "volume.json").exists()
