"""Volumes: their records, what programs can do on them, and their limits."""

import json
import os
import stat
import uuid

import pytest

from harness import proc_status, wait_until
from volumes import MIB, Volume, python


@pytest.fixture(scope="module")
def shared(server):
    return Volume(server, size_mib=256)


@pytest.fixture(scope="module")
def one(server, shared):
    return server.create(volume_mounts=[shared.at("/data")])


@pytest.fixture(scope="module")
def other(server, shared):
    return server.create(volume_mounts=[shared.at("/mnt/deep/er/")])


def test_spaces_requests_work_unchanged(server):
    key = {"idempotency-key": uuid.uuid4().hex}
    made = server.call("POST", "/v1/volumes", {"type": "ebs", "size_gib": 128}, key)
    assert (made.status, made["state"], made["target_type"]) == (202, "succeeded", "volume")
    assert server.call("POST", "/v1/volumes", {"type": "ebs", "size_gib": 128}, key).body == made.body
    path = "/v1/volumes/" + made["target_id"]
    shown = server.call("GET", path)
    assert (shown["size_gib"], shown["size_mib"], shown["name"]) == (128, 128 * 1024, None)
    connection, response = server.send("GET", "/v1/operations/" + made["id"])
    assert json.load(response)["target_id"] == made["target_id"]
    connection.close()

    more = [Volume(server).id for _ in range(2)]
    listed, after = [], ""
    while after is not None:
        page = server.call("GET", f"/v1/volumes?limit=2{after and '&after=' + after}")
        listed += [volume["id"] for volume in page["volumes"]]
        after = page["next_after"]
    assert {made["target_id"], *more} <= set(listed) and listed == sorted(set(listed))

    deleted = server.call("DELETE", path)
    assert (deleted.status, deleted["kind"], deleted["target_id"]) == (202, "delete_volume", shown["id"])
    assert server.call("GET", path).status == server.call("DELETE", path).status == 404
    wait_until(lambda: not (server.home / "volumes" / shown["id"]).exists(), "its folder to go")


def test_bad_requests_name_their_fault(server, shared):
    for body, status in [
        ({"name": "a/b"}, 400),
        ({"name": ""}, 400),
        ({"name": str(uuid.uuid4())}, 400),
        ({"name": shared.name}, 409),
        ({"size_mib": 0}, 400),
        ({"size_gib": 2**31 - 1}, 400),
        ({"name": "huge", "size_gib": 1025}, 400),
        ({"size_gib": 1, "size_mib": 1}, 400),
        ({"type": "tape"}, 422),
        ({"size": 1}, 422),
    ]:
        assert server.call("POST", "/v1/volumes", body).status == status, body
    assert server.call("POST", "/v1/volumes", {"name": "huge"}).status == 202
    assert server.call("GET", "/v1/volumes?after=x").status == 400

    second = Volume(server)
    paths = ["", "/", "data", "/a/../etc", "/a//b", "/a\0b", "/etc", "/proc/x", "/usr", "/" + "x" * 256]
    for mounts, status in [
        *[([shared.at(path)], 400) for path in paths],
        ([shared.at("/a"), shared.at("/b")], 400),
        ([shared.at("/a"), second.at("/a/b")], 400),
        ([{"volume_id": "absent", "mount": "/a"}], 404),
        ([{"volume_id": shared.id, "mount": "/a", "read_only": True}], 422),
        ([{"volume_id": shared.id}], 422),
        ({}, 422),
    ]:
        answer = server.call("POST", "/v1/sandboxes", {"template": "base", "volume_mounts": mounts})
        assert answer.status == status, (mounts, answer.body)
    body = {"template": "base", "volume_mounts": [second.at("/usr/bin/bash")]}
    failed = server.finish(server.call("POST", "/v1/sandboxes", body), "failed")
    assert 'cannot mount a volume at "/usr/bin/bash"' in failed["terminal_error"]["message"]


@pytest.mark.engine
def test_one_sandbox_sees_what_another_has_closed(one, other, shared):
    assert other.get()["volume_mounts"] == [shared.at("/mnt/deep/er")]
    digest = one.run("head -c 5000000 /dev/urandom | tee /data/big | sha256sum").text
    assert other.run("sha256sum </mnt/deep/er/big").text == digest
    # Each side has the file's size and pages in its cache when the other changes it.
    script = """
        for turn in range(int(sys.argv[2]), 40, 2):
            while (seen := open(sys.argv[1]).read()) != "x" * turn:
                if os.path.exists(f"{sys.argv[1]}.{turn}"):
                    assert open(sys.argv[1]).read() == "x" * turn, (turn, seen)
            with open(sys.argv[1], "r+") as file:
                file.write("x" * (turn + 1))
            open(f"{sys.argv[1]}.{turn + 1}", "w").close()
    """
    one.run("touch /data/ball").text
    players = [
        one.start(python(script, "/data/ball", "0")),
        other.start(python(script, "/mnt/deep/er/ball", "1")),
    ]
    assert [player.finish().text for player in players] == ["", ""]
    assert shared.host("ball").read_text() == "x" * 40


def test_racing_sandboxes_lose_no_append_and_win_no_name_twice(one, other, shared):
    script = """
        os.chdir(sys.argv[1])
        open("ready" + sys.argv[2], "w").close()
        while not (os.path.exists("readya") and os.path.exists("readyb")): pass
        log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        for i in range(200):
            os.write(log, f"{sys.argv[2]} {i} {sys.argv[2] * 3000}\\n".encode())
            os.close(os.open(f"both{i}", os.O_WRONLY | os.O_CREAT))
            with contextlib.suppress(FileExistsError):
                open(f"lock{i}", "x").close()
                print(i)
    """
    one.run("mkdir /data/race").text
    racers = [
        one.start(python(script, "/data/race", "a")),
        other.start(python(script, "/mnt/deep/er/race", "b")),
    ]
    assert sorted(int(i) for racer in racers for i in racer.finish().text.split()) == list(range(200))
    lines = shared.host("race/log").read_text().splitlines()
    assert sorted(lines) == sorted(f"{who} {i} {who * 3000}" for who in "ab" for i in range(200))


def test_files_behave_as_on_a_disk(one):
    script = """
        os.mkdir("/data/posix"); os.chdir("/data/posix")
        names = {f"a 'b'\\n\\u00e9{i}" + "x" * (i % 240) for i in range(300)}
        for name in names: open(name, "w").close()
        assert sorted(os.listdir()) == sorted(names)
        for entry in os.scandir(): os.unlink(entry.name)
        assert os.listdir() == []

        kept = open("kept", "w+"); kept.write("before"); kept.flush(); os.unlink("kept")
        kept.write(" after"); kept.seek(0)
        assert (kept.read(), os.fstat(kept.fileno()).st_nlink, os.listdir()) == ("before after", 0, [])

        with open("mapped", "w+b") as file:
            file.truncate(3 << 20)
            with mmap.mmap(file.fileno(), 0) as pages: pages[2 << 20 : (2 << 20) + 5] = b"hello"
            os.fsync(file.fileno())
        os.link("mapped", "twin"); os.symlink("twin", "soft"); os.mkfifo("pipe")
        socket.socket(socket.AF_UNIX).bind("socket")
        assert os.stat("soft").st_ino == os.stat("mapped").st_ino and os.stat("twin").st_nlink == 2
        assert open("soft", "rb").read().strip(b"\\0") == b"hello"
        os.utime("twin", ns=(1, 1234567890123456789))
        assert os.stat("mapped").st_mtime_ns == 1234567890123456789

        os.makedirs("a/b")
        assert fails(os.rmdir, "a") == "ENOTEMPTY" and fails(os.mkdir, "x" * 256) == "ENAMETOOLONG"
        os.chdir("a/b"); os.rename("/data/posix/a", "/data/posix/c"); open("here", "w").close()
        assert os.listdir("/data/posix/c/b") == ["here"]

        db = sqlite3.connect("db"); db.execute("pragma journal_mode=wal"); db.execute("create table t (n)")
        db.executemany("insert into t values (?)", [(n,) for n in range(5000)]); db.commit(); db.close()
        db = sqlite3.connect("db")
        assert db.execute("pragma integrity_check").fetchone() == ("ok",)
        print(*db.execute("select sum(n) from t").fetchone())
    """
    assert one.run(python(script)).text == str(sum(range(5000)))


def test_git_and_pip_work(one, other):
    script = """
        set -e; mkdir /tmp/origin; cd /tmp/origin; git init -q
        cp -r /usr/lib/python3*/json .; ln -s json link
        install /usr/bin/true program; git add .; git -c user.name=a -c user.email=a@b commit -qm first
        git clone -q /tmp/origin /data/clone; cd /data/clone; git fsck; ./program; echo >>json/tool.py
        mkdir -p /tmp/w/tiny-1.dist-info; cd /tmp/w; echo 'ANSWER = 42' >tiny.py
        touch tiny-1.dist-info/RECORD
        printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' >tiny-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' >tiny-1.dist-info/WHEEL
        python3 -m zipfile -c tiny-1-py3-none-any.whl tiny.py tiny-1.dist-info
        TMPDIR=/data python3 -m pip install -q --no-index --target /data/site tiny-1-py3-none-any.whl
    """
    one.run(script).text
    script = "cd /mnt/deep/er; git -C clone status -s; cd site; python3 -c 'import tiny; print(tiny.ANSWER)'"
    assert other.run(script).text == "M json/tool.py\n42"


def test_owners_and_modes_are_the_guests_and_never_the_hosts(one, other, shared, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    script = f"""
        set -e; mkdir /data/own; cd /data/own; cp /usr/bin/id id; chmod 4755 id; ln -s {tmp_path}/secret out
        echo private >mine; chown 123:456 mine; chmod 640 mine; mkfifo pipe; mkdir -m 2777 team; chgrp 77 team
        ! mknod disk b 254 0 && ! cat out
    """
    one.run(script, user="root").text
    script = "cd /mnt/deep/er/own; touch team/new; stat -c '%n %A %u:%g' id mine out pipe team/new; ./id -u"
    assert other.run(script + "; ! cat mine").text.splitlines() == [
        "id -rwsr-xr-x 0:0",
        "mine -rw-r----- 123:456",
        "out lrwxrwxrwx 0:0",
        "pipe prw-r--r-- 0:0",
        "team/new -rw-r--r-- 1000:77",
        "1000",
    ]
    modes = {path.lstat().st_mode & ~stat.S_ISGID for path in shared.host("own").rglob("*")}
    assert modes == {stat.S_IFREG | 0o600, stat.S_IFDIR | 0o700}


def test_the_server_is_jailed_with_its_volume_alone(server, one, shared):
    one.run("ls /data").text
    pid = shared.server_pid()
    status = proc_status(pid)
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
    assert status["Uid"].split()[0] != "0"
    assert set(os.listdir(f"/proc/{pid}/root")) <= {"dev", "etc", "lib", "lib64", "proc", "usr", "volume"}
    assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink(f"/proc/{server.process.pid}/ns/net")


def test_read_only_holds_against_the_guests_root(server, one, shared):
    one.run("mkdir /data/ro; echo kept >/data/ro/file").text
    reader = server.create(volume_mounts=[shared.at("/data", "read_only")])
    script = """
        os.chdir("/data/ro")
        assert fails(open, "new", "w") == "EROFS"
        assert ctypes.CDLL(None).mount(None, b"/data", None, 32, None) == 0  # MS_REMOUNT
        assert not os.statvfs(".").f_flag & os.ST_RDONLY
        file = os.open("file", os.O_WRONLY)
        print({fails(*attempt) for attempt in [
            (open, "new", "w"), (os.write, file, b"x"), (os.truncate, "file", 0), (os.chmod, "file", 0),
            (os.unlink, "file"), (os.rename, "file", "x"), (os.link, "file", "x"), (os.mkdir, "x"),
            (os.utime, "file"),
        ]}, open("file").read())
    """
    assert reader.run(python(script), user="root").text == "{'EROFS'} kept"
    reader.delete()


def test_nothing_gets_past_the_size(server):
    small = Volume(server, size_mib=4)
    first, second = [server.create(volume_mounts=[small.at("/data")]) for _ in range(2)]
    script = """
        os.chdir("/data")
        free = lambda: os.statvfs(".").f_bavail * 4096
        assert os.statvfs(".").f_blocks * 4096 == 4 << 20
        with open("sparse", "wb", buffering=0) as file:
            assert fails(file.truncate, 1 << 40) == fails(os.pwrite, file.fileno(), b"x", 5 << 20) == "ENOSPC"
            file.truncate(3 << 20)
        count = 0
        while not (error := fails(os.mknod, f"empty{count}")): count += 1
        assert error == "ENOSPC" and 100 < count < 256 and free() < 8192
        os.rename("empty0", "renamed")
        for name in os.listdir(): os.unlink(name)
        gone = open("gone", "wb", buffering=0); os.unlink("gone"); gone.write(bytes(3 << 20))
        print("holding", flush=True); time.sleep(600)
    """
    holder = first.start(python(script))
    assert holder.until("stdout")["data"].startswith(b"holding")
    small.kill_server()
    result = second.run("head -c 2M /dev/zero >/data/more")
    assert b"No space left" in result.stderr and 3 * MIB < small.used() <= 4 * MIB
    first.delete()
    holder.close()
    assert small.used() < 1.1 * MIB

    third = server.create(volume_mounts=[small.at("/data")])
    for writer in [s.start(f"cat /dev/zero >/data/{s.id}") for s in (second, third)]:
        assert b"No space left" in writer.finish().stderr
    assert 3 * MIB < sum(path.stat().st_size for path in small.host().iterdir()) <= 4 * MIB
    parts = {part["kind"]: part["bytes"] for part in server.call("GET", "/v1/storage")["parts"]}
    assert parts["volumes"] >= small.used()
    second.delete()
    third.delete()


def test_the_cli(server):
    made = server.cli("volume", "create", "notes", "--size", "64M")
    assert (
        server.cli("run", "--volume", "notes:/notes", "--", "sh", "-c", "echo hi >/notes/a").returncode == 0
    )
    result = server.cli("run", "-v", "notes:/n:ro", "--", "sh", "-c", "cat /n/a; touch /n/b")
    assert result.stdout == b"hi\n" and "Read-only file system" in result.stderr
    shown = json.loads(server.cli("volume", "inspect", "notes").stdout)
    assert (shown["id"], shown["size_mib"]) == (made.stdout.decode().strip(), 64)
    rows = server.cli("volume", "ls").stdout.decode().splitlines()
    assert next(row for row in rows if row.startswith("notes")).split()[2:6] == ["8.5", "KiB", "64.0", "MiB"]
    assert "VOLUME:PATH" in server.cli("create", "-v", "notes").stderr
    assert "cannot mount a folder" in server.cli("create", "-v", "./here:/there").stderr
    assert server.cli("volume", "rm", "notes").returncode == 0
    assert "there is no volume" in server.cli("volume", "rm", "notes").stderr
