"""A guest's files: SPACE's verbs, streamed files and trees, watches, and the record of changes."""

import concurrent.futures
import contextlib
import gzip
import hashlib
import http.client
import random
import tarfile
import time
import uuid
from datetime import datetime, timedelta, timezone

import pytest

from guest_files import Files, archive_of, encoded, member, members_of
from harness import proc_status, wait_until
from web_sockets import Attachment

MIB = 1 << 20
ODD_NAMES = [
    "a b",
    " lead",
    "it's",
    '"q"',
    "line\nbreak",
    "tab\t",
    "é☃𝄞",
    "-rf",
    "a+b%41&c=d#?",
    "$(id)",
    "\\",
]
ODD_NAMES += ["*", "...", "x" * 255]


@pytest.fixture
def files(shared_sandbox):
    return Files(shared_sandbox)


@pytest.fixture
def folder(files):
    path = f"/home/user/{uuid.uuid4().hex[:8]}"
    files.must("mkdir", path=path)
    return path


@pytest.fixture
def shell(shared_sandbox, folder):
    return lambda script, **options: shared_sandbox.run(script, cwd=folder, **options).text


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def wait_for_draft(files, folder, names):
    wait_until(lambda: files.names(folder) != names, "the upload to reach the guest")


def test_stat_describes_each_kind_of_file(files, folder, shell):
    shell("printf hello >f; chmod 4640 f; touch -d @1600000000 f; ln f g; ln -s f l; ln -s no bad; mkfifo p")
    entry = files.stat(f"{folder}/f")
    assert datetime.fromisoformat(entry.pop("modified_at")).timestamp() == 1_600_000_000
    assert entry == {
        "path": f"{folder}/f",
        "name": "f",
        "file_type": "file",
        "size_bytes": 5,
        "mode": 0o4640,
        "owner_uid": 1000,
        "owner_gid": 1000,
        "symlink_target": None,
        "link_count": 2,
    }
    shown = [files.stat(f"{folder}/{name}") for name in ("l", "bad", "p", "")]
    assert [(entry["file_type"], entry["symlink_target"]) for entry in shown] == [
        ("symlink", "f"),
        ("symlink", "no"),
        ("other", None),
        ("directory", None),
    ]
    assert files.stat(folder.removeprefix("/home/user/"))["path"] == folder


def test_list_goes_as_deep_as_asked_and_follows_no_link(files, folder, shell):
    shell("mkdir -p a/b/c; touch .hidden a/f a/b/c/g; ln -s / root")

    def listed(**options):
        entries = files.must("list", path=folder, **options)["entries"]
        return {entry["path"].removeprefix(folder + "/") for entry in entries}

    assert listed() == {".hidden", "a", "root"}
    assert listed(depth=2) - listed() == {"a/b", "a/f"}
    assert listed(depth=99) - listed(depth=2) == {"a/b/c", "a/b/c/g"}


def test_list_takes_10000_entries_and_no_more(files):
    folder = "/dev/shm/many"
    tree = archive_of(*(member(f"{n}") for n in range(10_000)), format=tarfile.GNU_FORMAT)
    assert files.upload(folder, tree, "tree")["files_written"] == 10_000
    assert len(files.names(folder)) == 10_000
    files.write(f"{folder}/one-more", b"")
    assert files.call("list", path=folder).status == 400
    files.must("remove", path=folder, recursive=True)


def test_read_gives_a_range(files, folder, shell):
    for data in noise(100), noise(300_000):
        files.write(f"{folder}/f", data)
        for offset, length in (0, 1), (7, 50), (90, 200_000), (len(data), 5), (2**40, 5):
            assert files.read(f"{folder}/f", length, offset=offset) == data[offset : offset + length]
            assert (
                files.download(f"{folder}/f", offset=offset, length=length) == data[offset : offset + length]
            )
    # The kernel's files claim a size that they do not have.
    assert files.read("/proc/version").decode().strip() == shell("cat /proc/version")
    assert files.read("/sys/class/net/lo/mtu") == b"65536\n"


def test_write_replaces_appends_and_makes_parents(files, folder, shell):
    assert files.write(f"{folder}/f", b"a long first text") == {"bytes_written": 17}
    files.write(f"{folder}/f", b"one")
    assert files.write(f"{folder}/f", b"two", append=True) == {"bytes_written": 3}
    files.write(f"{folder}/new", b"!", append=True)
    files.write(f"{folder}/a/b/c", b"deep", parents=True)
    assert shell("cat f new a/b/c; echo; stat -c '%U %a' f a; ls -A").split("\n") == (
        ["onetwo!deep", "user 644", "user 755", "a", "f", "new"]
    )


def test_write_takes_16_mib_and_no_more(files, folder):
    data = noise(16 * MIB)
    files.write(f"{folder}/f", data)
    assert files.call("write", path=f"{folder}/f", data_base64=encoded(data + b"x")).status in (400, 413)
    assert files.read(f"{folder}/f") == data


def test_an_overwrite_keeps_the_mode_the_owner_and_the_links(files, folder, shell):
    shell("echo older | tee script linked target theirs; chmod 750 script; ln linked twin; ln -s target link")
    for name in "script", "linked", "link":
        files.write(f"{folder}/{name}", b"new\n")
    files.write(f"{folder}/theirs", b"new\n", user="root")
    assert shell("cat script twin target theirs").split() == ["new"] * 4
    assert shell("stat -c %a script; stat -c %h twin; readlink link; stat -c %U theirs").split() == (
        ["750", "2", "target", "user"]
    )


def test_a_reader_never_sees_half_of_an_overwrite(files, folder, shell):
    files.write(f"{folder}/f", b"old text")
    reader = files.sandbox.start("exec 3<f; echo open; read; cat <&3", cwd=folder, open_stdin=True)
    reader.until("stdout")
    files.write(f"{folder}/f", b"new")
    files.server.call("POST", files.sandbox.process_path(reader) + ":input", b"\n")
    assert (reader.finish().text, shell("cat f")) == ("old text", "new")


def entries_for(folder, *parts):
    return [
        {"path": f"{folder}/{name}", "data_base64": encoded(data), "append": append}
        for name, data, append in parts
    ]


def test_a_batch_writes_every_entry(files, folder):
    parts = [(f"{n % 7}/{n}", noise(n * 50, n), False) for n in range(256)]
    assert files.must("write_batch", entries=entries_for(folder, *parts), parents=True) == {
        "files_written": 256
    }
    tree = members_of(files.download(folder, "tree"))
    assert {name: data for name, (entry, data) in tree.items() if entry.isreg()} == {
        p[0]: p[1] for p in parts
    }


@pytest.mark.parametrize("exists", [False, True])
def test_a_batch_may_append_to_what_it_wrote(files, folder, exists):
    if exists:
        files.write(f"{folder}/f", b"old")
    parts = ("f", b"1", False), ("f", b"2", True), ("f", b"3", True)
    files.must("write_batch", entries=entries_for(folder, *parts))
    assert files.read(f"{folder}/f") == b"123"


def test_a_batch_with_a_bad_entry_changes_nothing(files, folder):
    entries = entries_for(folder, ("good", b"1", False), ("missing/bad", b"2", False))
    assert files.call("write_batch", entries=entries).status == 404
    assert files.names(folder) == []


def test_mkdir_remove_and_rename(files, folder, shell):
    for _ in range(2):
        assert files.must("mkdir", path=f"{folder}/a/b") == {"ok": True}
    files.must("mkdir", path=f"{folder}/kept", parents=False)
    shell("echo 1 >kept/f; echo 2 >g; echo 3 >h; ln -s ../kept a/link; ln -s kept link")
    assert files.must("rename", old_path=f"{folder}/g", new_path=f"{folder}/h") == {"ok": True}
    files.must("rename", old_path=f"{folder}/a", new_path=f"{folder}/moved")
    assert files.call("remove", path=f"{folder}/moved").status == 409
    files.must("remove", path=f"{folder}/moved/b")
    for name in "moved", "link", "absent":
        assert files.must("remove", path=f"{folder}/{name}", recursive=True) == {"ok": True}
    files.must("remove", path=f"{folder}/absent/too")
    assert shell("ls -A; cat kept/f h").split() == ["h", "kept", "1", "2"]


MISSING = "/tmp/no/such/path"


@pytest.mark.parametrize(
    "verb, body",
    [
        ("stat", {"path": MISSING}),
        ("list", {"path": MISSING}),
        ("read", {"path": MISSING, "length": 1}),
        ("write", {"path": MISSING, "data_base64": ""}),
        ("write_batch", {"entries": [{"path": MISSING, "data_base64": ""}]}),
        ("mkdir", {"path": MISSING, "parents": False}),
        ("rename", {"old_path": MISSING, "new_path": "/tmp/x"}),
        ("rename", {"old_path": ".bashrc", "new_path": MISSING}),
        ("changes_enable", {"roots": [MISSING]}),
    ],
)
def test_a_missing_path_is_404_and_says_that_it_is_the_path(files, verb, body):
    answer = files.call(verb, **body)
    assert (answer.status, answer.details.get("resource")) == (404, "path")
    elsewhere = files.server.call("POST", f"/v1/sandboxes/sbx_{uuid.uuid4()}/files:{verb}", body)
    assert (elsewhere.status, elsewhere.details.get("resource")) == (404, None)


EMPTY = {"path": "f", "data_base64": ""}
BAD_BODIES = [
    ("stat", {}, 422),
    ("stat", {"path": 7}, 422),
    ("stat", {"path": ""}, 400),
    ("stat", {"path": "a\0b"}, 400),
    ("stat", {"path": "a/" * 2049}, 400),
    ("stat", {"path": "x" * 256}, 400),
    ("stat", {"path": "/", "user": "nobody-here"}, 400),
    ("list", {"path": "/", "depth": 0}, 400),
    ("list", {"path": "/", "depth": -1}, 422),
    ("list", {"path": "/etc/passwd"}, 400),
    ("read", {"path": "/etc/passwd"}, 422),
    ("read", {"path": "/etc/passwd", "length": 0}, 400),
    ("read", {"path": "/etc/passwd", "length": 16 * MIB + 1}, 400),
    ("read", {"path": "/etc/passwd", "length": 1, "offset": 2**63}, 400),
    ("read", {"path": "/etc", "length": 1}, 400),
    ("write", {"path": "f"}, 422),
    ("write", {"path": "f", "data_base64": "not base64!"}, 400),
    ("write", {"path": "/tmp", "data_base64": ""}, 400),
    ("write", {"path": ".bashrc/f", "data_base64": "", "parents": True}, 400),
    ("write_batch", {}, 422),
    ("write_batch", {"entries": [EMPTY] * 257}, 400),
    ("write_batch", {"entries": [{**EMPTY, "append": True}], "parents": True}, 400),
    ("write_batch", {"entries": [{"path": "f", "data_base64": encoded(bytes(3 * MIB))}]}, 400),
    ("mkdir", {"path": ".bashrc"}, 409),
    ("remove", {"path": "/", "recursive": True}, 400),
    ("rename", {"old_path": ".bashrc"}, 422),
    ("changes_enable", {"enabled": False}, 400),
    ("modified", {"window_seconds": 5, "cursor": "1"}, 400),
    ("modified", {"window_seconds": 5, "since": "2026-01-01T00:00:00Z"}, 400),
    ("modified", {"since": "yesterday"}, 400),
    ("modified", {"cursor": "nonsense"}, 400),
]


def test_bad_bodies_get_their_4xx_and_change_nothing(files):
    before = files.names("/home/user")
    for verb, body, status in BAD_BODIES:
        answer = files.call(verb, **body)
        assert (answer.status, answer["retryable"]) == (status, False), (verb, repr(body)[:80], answer.body)
    assert files.names("/home/user") == before


def test_bad_queries_get_their_4xx(files):
    for method, what, path, query, status in [
        ("GET", "content", "", {}, 400),
        ("GET", "content", b"\xff", {}, 400),
        ("GET", "content", "/etc", {}, 400),
        ("GET", "content", MISSING, {}, 404),
        ("GET", "content", "/etc/passwd", {"offset": -1}, 400),
        ("GET", "tree", "/etc/passwd", {}, 400),
        ("GET", "tree", MISSING, {}, 404),
        ("PUT", "content", "f", {"mode": "999"}, 400),
        ("PUT", "content", "f", {"append": "perhaps"}, 400),
        ("PUT", "content", MISSING, {"parents": "false"}, 404),
        ("PUT", "tree", "/tmp/not-a-tar", {}, 400),
    ]:
        answer = files.server.call(method, files.url(what, path, **query), b"x" if method == "PUT" else None)
        assert answer.status == status, (method, what, path, query, answer.body)


def test_every_change_needs_an_idempotency_key(files, folder):
    path = f"{folder}/f"
    body = {"path": path, "data_base64": "", "entries": [], "old_path": path, "new_path": path}
    for verb in "write", "write_batch", "mkdir", "remove", "rename", "changes_enable", "changes_disable":
        answer = files.server.call(
            "POST", f"{files.sandbox.path}/files:{verb}", body, {"idempotency-key": None}
        )
        assert answer.status == 400 and "Idempotency-Key" in answer["message"], verb


def test_a_repeated_append_or_rename_is_not_applied_twice(files, folder):
    path = f"{folder}/f"
    for _ in range(2):
        assert files.write(path, b"a", append=True, key="same") == {"bytes_written": 1}
        files.must("write_batch", key="same", entries=entries_for(folder, ("f", b"b", True)))
    conflict = files.call("write", key="same", path=path, data_base64=encoded(b"c"), append=True)
    assert (conflict.status, conflict["code"]) == (409, "idempotency_conflict")
    for _ in range(2):
        files.must("rename", key="same", old_path=path, new_path=f"{folder}/g")
    assert files.read(f"{folder}/g") == b"ab"


def test_a_repeated_mkdir_or_remove_runs_again(files, folder):
    for _ in range(2):
        files.must("mkdir", key="again", path=f"{folder}/d")
        assert files.names(folder) == ["d"]
        files.must("remove", key="again", path=f"{folder}/d")
        assert files.names(folder) == []
    assert files.call("remove", key="again", path=folder)["code"] == "idempotency_conflict"


def test_concurrent_appends_with_one_key_are_one(files, folder):
    body = {"path": f"{folder}/f", "data_base64": encoded(noise(MIB)), "append": True}
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: files.call("write", key=folder, **body), range(6)))
    assert all(answer.status == 200 or answer["retryable"] for answer in answers)
    assert files.read(f"{folder}/f") == noise(MIB)


def test_concurrent_appends_all_arrive_whole(files, folder):
    lines = [b"%02d" % n * 5000 + b"\n" for n in range(24)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda line: files.write(f"{folder}/f", line, append=True), lines))
    assert sorted(files.read(f"{folder}/f").splitlines(True)) == lines


def test_each_verb_has_only_its_users_rights(files, folder, shell):
    locked = f"{folder}/locked"
    shell("mkdir -m 700 locked; echo secret >locked/f; ln -s locked/f link; echo old >roots", user="root")
    for verb, body in [
        ("stat", {"path": f"{locked}/f"}),
        ("list", {"path": locked}),
        ("read", {"path": f"{folder}/link", "length": 9}),
        ("write", {"path": f"{locked}/new", "data_base64": ""}),
        ("write", {"path": f"{folder}/roots", "data_base64": ""}),
        ("mkdir", {"path": f"{locked}/d"}),
        ("rename", {"old_path": f"{locked}/f", "new_path": f"{locked}/g"}),
        ("remove", {"path": f"{locked}/g"}),
    ]:
        assert files.call(verb, **body).status == 403, verb
        if verb != "read":
            files.must(verb, user="root", **body)
    for what, path in ("content", "/etc/shadow"), ("tree", locked):
        assert files.server.call("GET", files.url(what, path)).status == 403
        assert files.download(path, what, user="root")
    assert files.upload(locked, archive_of(member("x")), "tree").status == 403
    assert files.stat(f"{locked}/new", user="root")["owner_uid"] == 0
    assert shell("id -un; sudo id -un").split() == ["user", "root"]


def test_a_user_has_their_groups_and_their_home(files, folder, shell):
    shell("useradd -m -G adm reader; echo shared >f; install -m 640 -g adm f /tmp/for-adm", user="root")
    assert files.read("/tmp/for-adm", user="reader") == b"shared\n"
    assert files.call("read", path="/tmp/for-adm", length=1).status == 403
    files.write("mine", b"", user="reader")
    assert shell("stat -c %U:%G /home/reader/mine", user="root") == "reader:reader"


@pytest.mark.parametrize("size", [0, 130_000, 5 * MIB])
@pytest.mark.engine
def test_a_file_round_trips(files, folder, shell, size):
    data = noise(size)
    assert files.upload(f"{folder}/sub/announced", data, mode="755")["bytes_written"] == size
    assert files.begin_upload(f"{folder}/chunked").send(data[:7]).send(data[7:]).finish().status == 200
    files.write(f"{folder}/inline", data)
    sums = shell("sha256sum sub/announced chunked inline").split()[::2]
    assert sums == [hashlib.sha256(data).hexdigest()] * 3
    assert files.download(f"{folder}/inline") == files.read(f"{folder}/chunked") == data
    assert files.stat(f"{folder}/sub/announced")["mode"] == 0o755


def test_2_gib_round_trip_in_flat_memory(own_server):
    server = own_server()
    files = Files(server.create())
    size, block = 2048 * MIB, noise(MIB)

    def piece(number):
        return number.to_bytes(8, "big") + block[8:]

    def peak_kib():
        return int(proc_status(server.process.pid)["VmHWM"].split()[0])

    with open(f"/proc/{server.process.pid}/clear_refs", "w") as peak:
        peak.write("5")
    before = peak_kib()
    upload = files.begin_upload("big", size)
    for number in range(size // MIB):
        upload.send(piece(number))
    assert upload.finish()["bytes_written"] == files.stat("big")["size_bytes"] == size
    connection, response = files.begin_download("big")
    assert int(response.headers["content-length"]) == size
    assert [number for number in range(size // MIB) if response.read(MIB) != piece(number)] == []
    assert peak_kib() - before < 32 * 1024
    assert files.read("big", 99, offset=size - 9) == block[-9:]
    # The guest has half as much memory as the file has bytes.
    assert int(files.sandbox.run("awk '/VmHWM/ {print $2}' /proc/1/status").text) < 32 * 1024
    files.sandbox.delete()


@pytest.mark.parametrize("how", ["announced", "chunked", "append", "linked", "tree"])
def test_an_aborted_upload_leaves_the_old_file_and_no_draft(files, folder, shell, how):
    shell("echo old >f" + ("; ln f twin" if how == "linked" else ""))
    names, data = files.names(folder), noise(4 * MIB)
    if how == "tree":
        upload, data = files.begin_upload(folder, what="tree"), archive_of(member("f", data))
    else:
        length = None if how == "chunked" else len(data)
        upload = files.begin_upload(f"{folder}/f", length, append=str(how == "append").lower())
    upload.send(data[: 2 * MIB])
    wait_for_draft(files, folder, names)
    assert files.read(f"{folder}/f") == b"old\n"
    upload.close()
    wait_until(lambda: files.names(folder) == names, "the draft to go", 30)
    assert files.read(f"{folder}/f") == b"old\n"


def test_an_append_goes_to_the_file_that_has_the_name_when_it_ends(files, folder, shell):
    files.write(f"{folder}/log", b"old ")
    upload = files.begin_upload(f"{folder}/log", append="true").send(b"appended")
    wait_for_draft(files, folder, ["log"])
    files.write(f"{folder}/log", b"new ")
    assert upload.finish().status == 200
    assert files.read(f"{folder}/log") == b"new appended"


def test_a_download_of_a_file_that_shrinks_is_cut_and_not_passed_off_as_whole(files, folder, shell):
    for what, path in ("content", f"{folder}/f"), ("tree", folder):
        shell("truncate -s 1G f")
        connection, response = files.begin_download(path, what)
        response.read(MIB)
        shell("truncate -s 0 f")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
        connection.close()


def test_odd_names_work_everywhere(files, folder, shell):
    for name in ODD_NAMES:
        files.write(f"{folder}/a/{name}", name.encode(), parents=True)
        assert files.upload(f"{folder}/b/{name}/{name}", name.encode()).status == 200
        assert (
            files.download(f"{folder}/a/{name}") == files.read(f"{folder}/b/{name}/{name}") == name.encode()
        )
        assert files.stat(f"{folder}/a/{name}")["name"] == name
    assert files.names(f"{folder}/a") == sorted(ODD_NAMES)
    assert sorted(shell("find a -type f -printf '/%f\\0'")[1:-1].split("\0/")) == sorted(ODD_NAMES)
    for format in tarfile.PAX_FORMAT, tarfile.GNU_FORMAT:
        tree = archive_of(*(member(name, name.encode()) for name in ODD_NAMES), format=format)
        assert files.upload(f"{folder}/{format}", tree, "tree").status == 200
        shell(f"diff -r a {format}")
    assert sorted(members_of(files.download(f"{folder}/a", "tree"))) == sorted([".", *ODD_NAMES])


def test_a_name_that_is_not_utf8_spoils_no_listing_and_survives_in_a_tree(files, folder, shell):
    shell(r"mkdir a; echo 1 >a/$'bad\xff'; ln -s $'\xfe' a/link")
    assert files.names(f"{folder}/a") == ["bad\ufffd", "link"]
    assert files.upload(f"{folder}/b", files.download(f"{folder}/a", "tree"), "tree").status == 200
    shell("diff -r --no-dereference a b")


MAKE_TREE = """set -e; mkdir from; cd from; mkdir -p empty closed/inner sticky
echo run >run; echo hidden >private; echo inner >closed/inner/f; head -c 700000 /dev/urandom >big; touch zero
ln run closed/twin; ln -s run link; ln -s /etc/passwd absolute; ln -s ../../nowhere dangling; mkfifo fifo
chmod 4755 run; chmod 400 private; chmod 666 zero; chmod 1777 sticky; chmod 555 closed/inner closed
touch -d @1500000000 big empty closed"""
DESCRIBE_TREE = r"""find . -printf '%p %y %m %n %l\n' | sort; stat -c %Y big empty closed
find . -type f -exec sha256sum {} + | sort"""


def test_a_tree_keeps_modes_times_and_links(files, folder, shell):
    shell(MAKE_TREE)
    archive = files.download(f"{folder}/from", "tree")
    tree = members_of(archive)
    assert (tree["run"][0].mode, tree["run"][1], tree["closed/twin"][1]) == (0o4755, b"run\n", b"run\n")
    assert tree["run"][0].islnk() != tree["closed/twin"][0].islnk()
    assert (tree["absolute"][0].issym(), tree["absolute"][0].linkname) == (True, "/etc/passwd")

    shell("tar -C from -cf ../by-tar.tar .")
    by_tar = files.download("by-tar.tar")
    for name, data in ("ours", archive), ("gzipped", gzip.compress(archive)), ("by-tar", by_tar):
        assert files.upload(f"{folder}/{name}", data, "tree").status == 200
        assert shell(f"cd {name}; {DESCRIBE_TREE}") == shell(f"cd from; {DESCRIBE_TREE}"), name


def test_a_tree_merges_into_a_folder_and_writes_through_no_link(files, folder, shell):
    shell(
        "mkdir -m 700 to; echo outside >outside; cd to; echo kept >kept; ln -s ../outside a; ln ../outside b"
    )
    tree = archive_of(member(".", type=tarfile.DIRTYPE, mode=0o777), member("a", b"A\n"), member("b", b"B\n"))
    assert files.upload(f"{folder}/to", tree, "tree").body == {"files_written": 2, "bytes_written": 4}
    assert shell("cat outside to/*; stat -c %a to").split() == ["outside", "A", "B", "kept", "700"]


def symlink(name, target):
    return member(name, type=tarfile.SYMTYPE, link=target)


def hard_link(name, target):
    return member(name, type=tarfile.LNKTYPE, link=target)


def test_an_archive_never_reaches_outside_its_folder(files, folder, shell):
    shell("mkdir outside; echo old >outside/f")
    describe = r"find outside -printf '%p %m %n %T@\n'; cat outside/f"
    before = shell(describe)
    for number, members in enumerate(
        [
            [member("../outside/f", b"new")],
            [member("a/../../outside/new", b"new")],
            [member(f"{folder}/outside/f", b"new")],
            [symlink("l", "../outside"), member("l/f", b"new")],
            [symlink("l", f"{folder}/outside"), member("l/sub/new", b"new")],
            [symlink("a", "."), symlink("a/b", ".."), member("b/outside/f", b"new")],
            [symlink("l", "../outside"), member("l", type=tarfile.DIRTYPE, mode=0o777)],
            [hard_link("h", "../outside/f")],
            [hard_link("h", f"{folder}/outside/f")],
            [symlink("l", "../outside"), hard_link("h", "l/f")],
            [member("device", type=tarfile.CHRTYPE)],
        ]
    ):
        answer = files.upload(f"{folder}/{number}", archive_of(*members), "tree", user="root")
        assert answer.status == 400, (number, answer.body)
    assert shell(describe) == before


def test_a_truncated_archive_is_refused_and_leaves_no_half_file(files, folder):
    archive = archive_of(member("whole", b"1"), member("half", noise(100_000)))
    assert files.upload(folder, archive[:50_000], "tree").status == 400
    assert "half" not in files.names(folder)


@pytest.mark.parametrize("linked", [False, True])
def test_a_full_disk_is_412_and_keeps_the_old_file(server, linked):
    sandbox = server.create()
    files, data = Files(sandbox), noise(3 * MIB)
    sandbox.run("sudo mount -t tmpfs -o size=2M,uid=1000 small /mnt; echo old >/mnt/f").text
    if linked:
        sandbox.run("ln /mnt/f /mnt/twin").text
    names = files.names("/mnt")
    for answer in [
        files.call("write", path="/mnt/f", data_base64=encoded(data)),
        files.call("write", path="/mnt/f", data_base64=encoded(data), append=True),
        files.call("write_batch", entries=entries_for("/mnt", ("f", b"new", False), ("g", data[99:], False))),
        files.upload("/mnt/f", data),
        files.upload("/mnt", archive_of(member("f", data)), "tree"),
    ]:
        assert (answer.status, answer["code"]) == (412, "failed_precondition"), answer.body
    assert (files.names("/mnt"), files.read("/mnt/f")) == (names, b"old\n")
    sandbox.delete()


def test_the_sandboxs_own_disk_fills_and_recovers(server):
    sandbox = server.create()
    files = Files(sandbox)
    files.write("f", b"old")
    sandbox.run("fallocate -l $(( $(df -B1 --output=avail . | tail -1) - 2000000 )) filler").text
    upload = files.begin_upload("f")
    with contextlib.suppress(ConnectionError):  # The answer does not wait for the body's end.
        upload.send(noise(8 * MIB))
    assert (upload.answer().status, files.read("f")) == (412, b"old")
    files.must("remove", path="filler")
    assert files.upload("f", noise(8 * MIB)).status == 200
    sandbox.delete()


def test_fifos_and_devices_hang_nothing(files, folder, shell):
    shell("mkfifo p")
    for path in f"{folder}/p", "/dev/zero", "/dev/ptmx":
        assert files.call("read", path=path, length=1).status == 400
        assert files.server.call("GET", files.url("content", path)).status == 400
    assert files.call("list", path=f"{folder}/p").status == 400
    assert files.call("write", path=f"{folder}/p", data_base64="eA==").status == 400
    shell("sleep 1000 <>p &>/dev/null &")  # It holds the fifo open, and never reads.
    assert files.upload(f"{folder}/p", noise(MIB)).status in (400, 409)
    assert members_of(files.download(folder, "tree"))["p"][0].isfifo()
    assert files.write("/dev/null", b"x") == {"bytes_written": 1}
    assert files.stat("/dev/null")["file_type"] == "other"


@pytest.mark.engine
def test_transfers_carry_on_through_a_checkpoint_and_a_fork(sandbox):
    files, data, long = Files(sandbox), noise(6 * MIB), noise(24 * MIB, 2)
    files.write("d/f", b"old", parents=True)
    files.upload("long", long)
    connection, download = files.begin_download("long")
    upload = files.begin_upload("d/f", len(data)).send(data[: 2 * MIB])
    wait_for_draft(files, "d", ["f"])
    sandbox.checkpoint()
    upload.send(data[2 * MIB : 4 * MIB])
    (child,) = sandbox.fork()
    assert upload.send(data[4 * MIB :]).finish().status == 200
    assert files.download("d/f") == data and download.read() == long
    # For the child, the upload's client has left.
    wait_until(lambda: Files(child).names("d") == ["f"], "the child's draft to go", 30)
    assert Files(child).read("d/f") == b"old"
    child.delete()


def test_files_wake_a_sandbox_only_if_its_policy_allows(server, sandbox):
    sandbox.act("pause")
    refused = Files(sandbox).call("stat", path="/")
    assert (refused.status, refused.details["reason"]) == (409, "sandbox_not_running")
    sleeper = server.create(idle_timeout="1h")
    sleeper.act("pause")
    assert Files(sleeper).upload("f", b"awake").status == 200
    assert sleeper.run(["cat", "f"]).text == "awake"
    sleeper.delete()


@pytest.fixture(params=["sse", "websocket"])
def watch(request, files):
    """Starts a watch. Its result runs an action, and gives the events up to a mark that it then makes."""
    with contextlib.ExitStack() as streams:

        def start(path, **options):
            session = files.sandbox.session("file-watch", path=path, **options)
            if request.param == "sse":
                frames = iter(streams.enter_context(contextlib.closing(files.server.attach(session))))
            else:
                frames = iter(streams.enter_context(Attachment(files.server, session)).frame, None)
            assert next(frames)["type"] == "attached"
            numbers = []

            def events_so_far():
                mark, events = uuid.uuid4().hex, []
                files.must("mkdir", path=f"{path}/{mark}")
                for frame in frames:
                    numbers.append(frame["seq"])
                    assert numbers == sorted(set(numbers))
                    if frame["path"] == f"{path}/{mark}":
                        return events
                    events.append((frame["kind"], frame["path"].removeprefix(path + "/")))

            return events_so_far

        yield start


def test_a_watch_reports_each_kind_of_change(folder, shell, watch):
    shell("mkdir sub")
    events = watch(folder)
    for script, expected in [
        (": >>'a é'", [("created", "a é")]),
        ("echo 1 >>'a é'", [("modified", "a é")]),
        ("chmod 600 'a é'", [("chmod", "a é")]),
        ("mv 'a é' b", [("renamed", "a é"), ("created", "b")]),
        ("rm b", [("removed", "b")]),
        ("touch sub/below", []),
    ]:
        shell(script)
        assert events() == expected, script


def test_a_recursive_watch_follows_new_and_moved_folders(folder, shell, watch):
    shell("mkdir -p old/deep; ln -s /tmp link")
    events = watch(folder, recursive=True)
    shell("touch old/deep/f /tmp/unwatched; mkdir -p new/a/b; touch new/a/b/f")
    seen = events() + events()  # A new folder is searched only when its own event has been read.
    assert {path for kind, path in seen if kind == "created"} == (
        {"old/deep/f", "new", "new/a", "new/a/b", "new/a/b/f"}
    )
    shell("mv old moved")
    events(), events()
    shell("echo 1 >>moved/deep/f")
    assert events() == [("modified", "moved/deep/f")]


def test_a_watch_shows_uploads_and_hides_their_drafts(files, folder, watch):
    events = watch(folder)
    files.upload(f"{folder}/f", b"one")
    seen = events()
    assert seen[0] == ("created", "f") and {path for _, path in seen} == {"f"}
    files.write(f"{folder}/f", b"two")
    assert events() == [("modified", "f")]


def test_a_watch_on_one_file_outlasts_its_replacement(files, folder):
    path = f"{folder}/f"
    files.write(path, b"0")
    with Attachment(files.server, files.sandbox.session("file-watch", path=path)) as socket:
        socket.until("attached")
        files.write(f"{folder}/other", b"")
        for data in b"1", b"2":
            files.write(path, data)
            event = socket.until("file_event")
            assert (event["kind"], event["path"]) == ("modified", path)


def test_a_watch_never_replays_and_takes_no_input(files, folder):
    session = files.sandbox.session("file-watch", path=folder)
    assert (session["kind"], session["target_path"], session["id"][:6]) == ("file_watch", folder, "watch_")
    with contextlib.closing(files.server.attach(session, last_id="41")) as stream:
        resync = stream.until("resync_required")
        assert (resync["reason"], resync["id"]) == ("cursor_replay_unavailable", 42)
        files.write(f"{folder}/f", b"")
        assert stream.until("file_event")["id"] == 43
    with Attachment(files.server, session) as socket:
        socket.type(b"x")
        assert socket.error() == ("input_not_supported", False)


@pytest.mark.parametrize("path, status", [(MISSING, 404), ("/root", 403)])
def test_a_watch_that_cannot_start_says_why(files, path, status):
    attach = files.sandbox.session("file-watch", path=path)["attach"]
    headers = {"authorization": "Bearer " + attach["token"]}
    answer = files.server.call("GET", attach["events_url"], headers=headers)
    assert answer.status == status and path in answer["error"]["message"]


def test_a_watch_that_ends_frees_its_place_in_the_guest(files, folder):
    session = files.sandbox.session("file-watch", path=folder)
    for _ in range(150):  # More than Linux lets one user have.
        with contextlib.closing(files.server.attach(session)) as stream:
            stream.until("attached")


def changed(report):
    return {f"{file['root']}/{file['path']}": set(file["kinds"]) for file in report["files"]}


def test_changes_are_recorded_from_enabling_to_disabling(sandbox):
    files = Files(sandbox)
    idle = files.must("modified")
    assert (idle["monitoring_enabled"], idle["files"], idle["observed_since"]) == (False, [], None)
    sandbox.run("touch before doomed").text
    enabled = sandbox.server.call("POST", sandbox.path + "/files:changes_enable")
    assert enabled["monitoring_enabled"] and enabled["observed_since"]
    sandbox.run("echo 1 >/tmp/a; rm doomed; mkdir .git; touch .git/HEAD /var/tmp/elsewhere").text
    files.write("uploaded", b"1")
    first = files.must("modified")
    assert changed(first) == {
        "/tmp/a": {"created", "modified"},
        "/home/user/doomed": {"removed"},
        "/home/user/uploaded": {"created", "modified"},
    }
    assert (first["overflowed"], first["observed_since"]) == (False, enabled["observed_since"])
    assert files.must("modified", cursor=first["cursor"])["files"] == []

    assert files.must("changes_enable")["observed_since"] == enabled["observed_since"]
    sandbox.run("echo 2 >>before").text
    second = files.must("modified", cursor=first["cursor"])
    assert changed(second) == {"/home/user/before": {"modified"}}
    assert changed(files.must("modified", since=second["files"][0]["last_modified_at"])) == changed(second)
    assert len(files.must("modified", window_seconds=3600)["files"]) == 4
    later = (datetime.now(timezone.utc) + timedelta(hours=1)).isoformat()
    assert files.must("modified", since=later)["files"] == []
    time.sleep(2)
    assert files.must("modified", window_seconds=1)["files"] == []

    files.must("changes_disable")
    sandbox.run("touch after").text
    assert files.must("modified") == idle


def test_changes_follow_their_roots_and_globs(files, folder, shell):
    shell("mkdir -p src/deep build node_modules")
    options = {"roots": [folder], "include_globs": ["**/*.js"], "exclude_globs": ["build/**"]}
    touch = "touch top.js top.txt src/deep/a.js build/b.js node_modules/c.js /tmp/d.js"
    for uses_defaults, more in (True, []), (False, ["node_modules/c.js"]):
        files.must("changes_enable", use_default_excludes=uses_defaults, **options)
        shell(touch)
        assert {file["path"] for file in files.must("modified")["files"]} == {
            "top.js",
            "src/deep/a.js",
            *more,
        }
    files.must("changes_disable")
