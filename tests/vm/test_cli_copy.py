"""`cp` and `--copy`, with a real guest, and with a mock that plays a hostile one."""

import contextlib
import filecmp
import gzip
import http.server
import io
import json
import os
import random
import signal
import stat
import subprocess
import tarfile
import threading
import time

import pytest

from server_fixtures import NO_POOL
from harness import FULL_SIZE, PATIENCE, Home, proc_status, wait_until
from terminals import Terminal

MIB = 1 << 20
LARGE = (2048 if FULL_SIZE else 96) * MIB
ODD_NAMES = ["a b", 'it\'s "so"', "new\nline", "grüß 日本", "-n", "a+b&c=%41#?", "colon:too"]


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server(NO_POOL)


@pytest.fixture
def guest(shared_sandbox, tmp_path, monkeypatch):
    """The start of a path in an empty folder of the guest's. The test runs in an empty one too."""
    monkeypatch.chdir(tmp_path)
    shared_sandbox.run("chmod -Rf u+w work; rm -rf work; mkdir work").text
    return f"{shared_sandbox.id}:work"


@pytest.fixture
def cp(server):
    def copy(*arguments, **options):
        result = server.cli("cp", *arguments, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return copy


def survey(root):
    """Each entry below a folder, with its mode, and its content or target."""
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
        found[str(path.relative_to(root))] = stat.filemode(mode), content
    return found


def names_in(sandbox, folder="work"):
    return sandbox.run(f"cd {folder} && find . -mindepth 1 -printf '%P\\n' | sort").text.splitlines()


@pytest.mark.parametrize("size", [0, 130_000])
def test_a_file_makes_the_round_trip_with_its_mode(cp, guest, tmp_path, size):
    (tmp_path / "file").write_bytes(random.Random(size).randbytes(size))
    os.chmod("file", 0o751)
    cp("file", f"{guest}/new/deep/file")
    cp(f"{guest}/new/deep/file", "back")
    assert survey(tmp_path)["back"] == survey(tmp_path)["file"]


def peak_memory_of_copy(server, *arguments):
    process = server.popen("cp", *arguments)
    peak = 0
    with contextlib.suppress(KeyError):  # It has ended.
        while True:
            peak = int(proc_status(process.pid)["VmHWM"].split()[0]) * 1024
            time.sleep(0.02)
    assert process.communicate() == (b"", b"") and process.returncode == 0
    return peak


@pytest.mark.parametrize("path", ["folder/large", "folder"])
def test_a_large_copy_takes_little_memory(server, guest, tmp_path, path):
    os.mkdir("folder")
    block = random.Random(1).randbytes(MIB - 8)
    with open("folder/large", "wb") as file:
        for number in range(LARGE // MIB):
            file.write(number.to_bytes(8) + block)
    assert 0 < peak_memory_of_copy(server, path, f"{guest}/copy") < 48 * MIB
    assert 0 < peak_memory_of_copy(server, f"{guest}/copy", "back") < 48 * MIB
    back = "back/large" if path == "folder" else "back"
    assert filecmp.cmp("folder/large", back, shallow=False)
    for large in "folder/large", back:
        os.remove(large)


def test_a_tree_keeps_names_modes_links_and_times(cp, guest, shared_sandbox, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / "locked").mkdir()
    for name in *ODD_NAMES, os.fsdecode(b"latin-\xe9"), "x" * 255, "locked/in":
        (tree / name).write_bytes(os.fsencode(name))
    (tree / "relative").symlink_to("a b")
    (tree / "absolute").symlink_to("/etc/passwd")
    (tree / "hard").hardlink_to(tree / "-n")
    os.utime(tree / "a b", (0, 1_000_000_000))
    for name, mode in ("a b", 0o777), ("-n", 0o400), ("locked", 0o555), (".", 0o750):
        (tree / name).chmod(mode)
    cp("tree", guest)
    assert shared_sandbox.run("stat -c '%a %U' work/tree; cat work/tree/relative").text == "750 user\na b"
    cp(f"{guest}/tree", "back")
    assert survey(tmp_path / "back") == survey(tree)
    assert os.stat("back").st_mode == tree.stat().st_mode and os.stat("back/a b").st_mtime == 1_000_000_000
    assert os.path.samefile("back/hard", "back/-n")


def test_odd_names_work_as_arguments(cp, guest, tmp_path):
    for folder in "from", "back":
        os.mkdir(folder)
    for name in ODD_NAMES:
        (tmp_path / "from" / name).write_text(name)
    cp(*(f"from/{name}" for name in ODD_NAMES), guest)
    cp(*(f"{guest}/{name}" for name in ODD_NAMES), "back")
    assert survey(tmp_path / "back") == survey(tmp_path / "from")


@pytest.mark.parametrize(
    "source, destination",
    [
        ("src", "new"),
        ("src", "old"),
        ("src/", "old/"),
        ("src/.", "old"),
        ("src/f", "old"),
        ("src/f", "old/kept"),
    ],
)
def test_a_destination_means_what_it_does_to_cp(cp, guest, shared_sandbox, tmp_path, source, destination):
    set_up = "mkdir -p src/sub old && echo f >src/f && echo kept >old/kept"
    for folder in "expected", "out":
        os.mkdir(folder)
        subprocess.run(set_up, shell=True, check=True, cwd=folder)
    shared_sandbox.run(set_up, cwd="/home/user/work").text
    subprocess.run(["cp", "-r", source, destination], check=True, cwd="expected")
    cp(f"{guest}/{source}", f"out/{destination}")
    cp(f"out/{source}", f"{guest}/{destination}")
    cp(guest, "in")
    assert survey(tmp_path / "out") == survey(tmp_path / "in") == survey(tmp_path / "expected")


def test_streams_and_other_users(cp, guest, shared_sandbox):
    cp("-u", "root", "-", f"{shared_sandbox.id}:/etc/secret", input=b"piped")
    assert cp(f"{shared_sandbox.id}:/etc/secret", "-") == b"piped"
    assert shared_sandbox.run("stat -c %U /etc/secret").text == "root"


def test_mistakes_name_their_cause(server, guest, shared_sandbox, tmp_path):
    with open("file", "wb") as file:
        file.truncate(64 * MIB)  # The refusal comes long before its end.
    os.mkdir("folder")
    os.symlink("file", "link")
    passwd = f"{shared_sandbox.id}:/etc/passwd"
    for arguments, message in [
        (["missing", guest], '"missing": No such file'),
        ([f"{guest}/missing", "."], 'missing": No such file'),
        (["file", passwd], "Permission denied"),
        ([".", f"{shared_sandbox.id}:/etc"], "Permission denied"),
        ([f"{shared_sandbox.id}:/root", "."], "Permission denied"),
        (["folder", passwd], "is not a folder"),
        ([guest, "file"], "is not a folder"),
        ([passwd, "missing/"], "is not a folder"),
        ([passwd, "link"], "is a symbolic link"),
        (["file", "folder"], "ID:PATH"),
        (["file", "sbx_nonsense:x"], "not a sandbox's id"),
    ]:
        result = server.cli("cp", *arguments)
        assert result.returncode == 125 and message in result.stderr, (arguments, result.stderr)
    assert sorted(os.listdir()) == ["file", "folder", "link"]


@pytest.mark.parametrize("source, number", [("src/file", signal.SIGKILL), ("src/.", signal.SIGINT)])
def test_an_aborted_copy_in_leaves_the_old_file(server, guest, shared_sandbox, source, number):
    os.mkdir("src")
    with open("src/file", "wb") as file:
        file.truncate(16384 * MIB)
    shared_sandbox.run("echo old >work/file").text
    process = server.popen("cp", source, guest)
    wait_until(lambda: len(names_in(shared_sandbox)) == 2, "a draft")
    process.send_signal(number)
    assert process.wait(PATIENCE) in (130, -signal.SIGKILL)
    wait_until(lambda: names_in(shared_sandbox) == ["file"], "the draft to go")
    assert shared_sandbox.run("cat work/file").text == "old"


@pytest.mark.parametrize("source", ["file", "."])
def test_an_aborted_copy_out_shows_progress_and_leaves_the_old_file(
    server, guest, shared_sandbox, tmp_path, source
):
    shared_sandbox.run("truncate -s 16G work/file").text
    (tmp_path / "file").write_text("old")
    before = survey(tmp_path)
    with contextlib.closing(
        Terminal([*server.command, "cp", f"{guest}/{source}", "."], server.env)
    ) as terminal:
        terminal.expect(r"\d MiB( of 16.0 GiB)?, [\d.]+ .iB/s: work")
        assert len(os.listdir()) == 2
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert survey(tmp_path) == before


def test_create_and_run_copy_first(server, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a:b").write_text("copied")
    copies = "--copy", f"{tmp_path}/src:project", "--copy", f"{tmp_path}/src/a:b:/tmp"
    result = server.cli("run", *copies, "-w", "project", "--", "cat", "a:b", "/tmp/a:b")
    assert (result.stdout, result.stderr) == (b"copiedcopied", "")
    before = server.listed()
    for flag, message in ("missing:x", "No such file"), (tmp_path, "SRC:DST"), (f"{tmp_path}:/etc", "denied"):
        result = server.cli("create", "--copy", flag)
        assert (result.returncode, result.stdout) == (125, b"") and message in result.stderr
    assert server.listed() == before


class HostileGuest(http.server.BaseHTTPRequestHandler):
    """Says that every path is of the server's `kind`, and answers every download with its `content`."""

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        entry = {"file_type": self.server.kind, "name": "../outside/secret", "path": "/../outside/secret"}
        self.answer(json.dumps({"entry": entry}).encode())

    def do_GET(self):
        self.answer(self.server.content, self.server.missing)

    def answer(self, body, missing=0):
        self.send_response(200)
        self.send_header("content-length", len(body) + missing)
        self.send_header("x-file-mode", "6755")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hostile(tmp_path, monkeypatch):
    """Copies from the mock into the folder `here`, and checks that its neighbour is untouched."""
    for folder in "outside", "here":
        (tmp_path / folder).mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    monkeypatch.chdir(tmp_path / "here")
    mock = http.server.HTTPServer(("127.0.0.1", 0), HostileGuest)
    threading.Thread(target=mock.serve_forever, args=[0.01]).start()
    home = Home(tmp_path / "home", env={"PADDOCK_URL": f"http://127.0.0.1:{mock.server_port}"})
    home.env["PADDOCK_API_KEY"] = "any"

    def elsewhere():
        found = {name: entry for name, entry in survey(tmp_path).items() if not name.startswith("here/out")}
        return found, (tmp_path / "outside/secret").stat().st_ctime_ns

    def copy(content, kind="directory", missing=0):
        mock.content, mock.kind, mock.missing = content, kind, missing
        before = elsewhere()
        result = home.cli("cp", "sbx_01990000-0000-7000-8000-000000000000:out", ".")
        assert elsewhere() == before and "\033" not in result.stderr
        return result

    yield copy
    mock.shutdown()
    mock.server_close()


def archive_of(*entries):
    """Each entry is a name, a type, and a link's target."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, kind, *target in entries:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode, info.size = kind, "".join(target), 0o6777, 4 * (kind == FILE)
            archive.addfile(info, io.BytesIO(b"evil"))
    return content.getvalue()


FILE, FOLDER, SYMBOLIC, HARD = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def test_a_hostile_archive_cannot_lead_out(hostile, tmp_path):
    outside = str(tmp_path / "outside")
    for entries in [
        [("../\033[2Jbeside", FILE)],
        [(f"{outside}/secret", FILE)],
        [("up", SYMBOLIC, "../../outside"), ("up/secret", FILE)],
        [("root", SYMBOLIC, outside), ("root/new", FOLDER)],
        [("root", FOLDER)],
        [("dot", SYMBOLIC, "."), ("two", SYMBOLIC, "dot/.."), ("two/beside", FILE)],
        [("hard", HARD, "../../outside/secret")],
        [("hard", HARD, "root/secret")],
        [(".", SYMBOLIC, outside)],
        [("device", tarfile.CHRTYPE)],
    ]:
        result = hostile(archive_of(*entries))
        assert result.returncode == 125 and "archive" in result.stderr, entries
    assert "not valid" in hostile(gzip.compress(archive_of(("file", FILE)))).stderr
    assert "after its end" in hostile(archive_of() + bytes(4 * MIB)).stderr


def test_a_hostile_guest_writes_through_no_link_and_sets_no_id_bit(hostile, tmp_path):
    assert hostile(archive_of(("file", SYMBOLIC, "../../outside/secret"), ("file", FILE))).returncode == 0
    assert survey(tmp_path / "here/out") == {"file": ("-rwxrwxrwx", b"evil")}
    os.remove("out/file")
    os.rmdir("out")
    for target, kind in ("../outside", "directory"), ("../outside/secret", "file"), ("../outside", "file"):
        os.symlink(target, "out")
        assert "symbolic link" in hostile(archive_of(("secret", FILE)), kind).stderr
        os.remove("out")
    assert hostile(b"whole", "file").returncode == 0
    assert hostile(b"cut", "file", missing=1).returncode == 125
    assert survey(tmp_path / "here") == {"out": ("-rwxr-xr-x", b"whole")}
