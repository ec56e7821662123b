"""Commands, terminals, files and watches, through E2B's Python SDK."""

import gzip
import hashlib
import io
import json
import random
import struct
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
    NotFoundException,
    PtySize,
    SandboxException,
    TimeoutException,
)

from harness import proc_status, wait_until
from sdks import envd


@pytest.fixture
def sbx(shared_sbx):
    return shared_sbx


@pytest.fixture
def folder(sbx):
    name = uuid.uuid4().hex
    assert sbx.files.make_dir(name)
    return name


def out(sbx, command, **options):
    return sbx.commands.run(command, **options).stdout.strip()


def frame(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def frames_in(body):
    while body:
        size = struct.unpack(">I", body[1:5])[0]
        yield json.loads(body[5 : 5 + size])
        body = body[5 + size :]


def stream_call(server, sbx, method, body, **headers):
    answer = envd(
        server, sbx, "/process.Process/" + method, body, content_type="application/connect+json", **headers
    )
    assert answer.status == 200
    return list(frames_in(answer.body))


def test_output_status_user_folder_and_variables(sbx):
    seen = []
    result = sbx.commands.run("echo é; echo oops >&2", on_stdout=seen.append)
    assert (result.stdout, result.stderr, result.exit_code, seen) == ("é\n", "oops\n", 0, ["é\n"])
    with pytest.raises(CommandExitException) as failed:
        sbx.commands.run("echo partial; exit 3")
    assert (failed.value.exit_code, failed.value.error, failed.value.stdout) == (
        3,
        "exit status 3",
        "partial\n",
    )
    assert out(sbx, "echo $USER $PWD") == "user /home/user"
    assert out(sbx, "echo $USER $PWD", user="root", cwd="/etc") == "root /etc"
    assert out(sbx, "echo ${#BIG}", envs={"BIG": "x" * 100_000}) == "100000"
    assert len(sbx.commands.run("head -c 5000000 /dev/zero | tr '\\0' a").stdout) == 5_000_000
    with pytest.raises(InvalidArgumentException, match="nowhere"):
        sbx.commands.run("true", cwd="nowhere")
    with pytest.raises(AuthenticationException, match="nobody-here"):
        sbx.commands.run("true", user="nobody-here")


def test_a_command_lasts_until_its_pipes_close(sbx):
    assert out(sbx, "(sleep 2; echo late) & echo early") == "early\nlate"


def test_a_timeout_and_a_kill_end_only_the_one_process(sbx):
    with pytest.raises(TimeoutException):
        sbx.commands.run("sleep 701 & exec sleep 702", timeout=2)
    wait_until(lambda: not sbx.commands.list(), "its end")
    assert out(sbx, "pgrep -ax sleep | cut -d' ' -f3") == "701"

    command = sbx.commands.run("sleep 703", background=True, envs={"A": "b"}, cwd="/tmp")
    [listed] = sbx.commands.list()
    assert (listed.pid, listed.args[-1], listed.envs, listed.cwd) == (
        command.pid,
        "sleep 703",
        {"A": "b"},
        "/tmp",
    )
    assert command.kill()
    with pytest.raises(CommandExitException) as killed:
        command.wait()
    assert (killed.value.exit_code, killed.value.error) == (-1, "signal: killed")
    assert not command.kill() and not sbx.commands.kill(999_999)
    sbx.commands.run("pkill -x sleep")


def test_stdin_and_several_readers(sbx):
    command = sbx.commands.run("echo before; touch /tmp/said; cat", background=True, stdin=True)
    wait_until(lambda: sbx.files.exists("/tmp/said"), "its first output")
    second = sbx.commands.connect(command.pid)
    command.send_stdin("one\n")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(command.send_stdin, ["same\n"] * 16))
    sbx.commands.stream_input(command.pid, iter(["two\n", b"three\n"]))
    command.close_stdin()
    sent = "one\n" + "same\n" * 16 + "two\nthree\n"
    assert (second.wait().stdout, command.wait().stdout) == (sent, "before\n" + sent)

    data = random.Random(1).randbytes(3_000_000)
    command = sbx.commands.run("sha256sum", background=True, stdin=True)
    command.send_stdin(data)
    command.close_stdin()
    assert command.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()

    closed = sbx.commands.run("sleep 700", background=True)
    with pytest.raises(SandboxException, match="stdin"):
        closed.send_stdin("x")
    closed.disconnect()
    assert sbx.commands.kill(closed.pid)
    with pytest.raises(NotFoundException):
        sbx.commands.connect(999_999)


def test_a_terminal(sbx):
    terminal = sbx.pty.create(PtySize(rows=30, cols=100), envs={"ABC": "123"})
    terminal.disconnect()
    terminal = sbx.pty.connect(terminal.pid)
    sbx.pty.send_stdin(terminal.pid, b"echo $ABC $TERM $(stty size); touch /tmp/sized\n")
    wait_until(lambda: sbx.files.exists("/tmp/sized"), "the first line")
    sbx.pty.resize(terminal.pid, PtySize(rows=40, cols=120))
    sbx.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    screen = bytearray()
    assert terminal.wait(on_pty=screen.extend).exit_code == 0
    assert b"123 xterm-256color 30 100" in screen and b"40 120" in screen


def test_tags_keepalives_and_bad_frames(server, sbx):
    start = frame({"process": {"cmd": "sleep", "args": ["2.5"]}, "tag": "nap"})
    events = [f["event"] for f in stream_call(server, sbx, "Start", start, keepalive_ping_interval="1") if f]
    assert "start" in events[0] and {"keepalive": {}} in events and events[-1]["end"]["exited"]
    late = stream_call(server, sbx, "Connect", frame({"process": {"tag": "nap"}}))
    assert late == [{"event": events[0]}, {"event": events[-1]}, {}]
    for body in start[:-1], start * 2, b"", b"\0\xff\xff\xff\xff", frame({"process": {"cmd": "a\0"}}):
        [ending] = stream_call(server, sbx, "Start", body)
        assert ending["error"]["code"] == "invalid_argument"
    assert envd(server, sbx, "/process.Process/Nothing", {})["code"] == "unimplemented"


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}, {"gzip": True}])
@pytest.mark.parametrize("size", [0, 5, 3_000_000])
def test_a_file_round_trips(sbx, folder, options, size):
    data = random.Random(size).randbytes(size)
    written = sbx.files.write(f'{folder}/new/a "é" +%41.bin', data, **options)
    assert (written.name, written.path) == ('a "é" +%41.bin', f'/home/user/{folder}/new/a "é" +%41.bin')
    assert sbx.files.read(written.path, format="bytes") == data


def test_a_large_file_streams_in_flat_memory(server, sbx, folder):
    def peak():
        return int(proc_status(server.process.pid)["VmHWM"].split()[0]) * 1024

    data = random.Random(2).randbytes(1_000_000) * 100
    with open(f"/proc/{server.process.pid}/clear_refs", "w") as refs:
        refs.write("5")
    before = peak()
    sbx.files.write(f"{folder}/big", io.BytesIO(data), use_octet_stream=False, request_timeout=300)
    assert b"".join(sbx.files.read(f"{folder}/big", format="stream", request_timeout=300)) == data
    assert peak() - before < 50_000_000
    sbx.files.remove(folder)


def test_many_files_in_one_request(sbx, folder):
    files = [
        {"path": f'{folder}/d{n % 7}/"é{n}', "data": str(n) * (300_000 if n == 120 else n)}
        for n in range(250)
    ]
    written = sbx.files.write_files(files)
    assert [entry.path for entry in written] == ["/home/user/" + file["path"] for file in files]
    sizes = {
        entry.path: entry.size for entry in sbx.files.list(folder, depth=2) if entry.type == FileType.FILE
    }
    assert sizes == {"/home/user/" + file["path"]: len(file["data"]) for file in files}
    assert [sbx.files.read(files[n]["path"]) for n in (119, 121)] == [files[n]["data"] for n in (119, 121)]
    with pytest.raises(InvalidArgumentException, match="twice"):
        sbx.files.write_files([files[0], files[0]])


def test_an_upload_that_is_cut_short_leaves_the_old_file(server, sbx, folder):
    sbx.files.write(f"{folder}/a", "old")
    new = random.Random(3).randbytes(1_000_000)
    head = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    for body, headers in (
        (head + new, {"content_type": "multipart/form-data; boundary=b"}),
        (head + b"short", {"content_type": "multipart/form-data; boundary=b"}),
        (gzip.compress(new)[:-4], {"content_encoding": "gzip"}),
    ):
        assert envd(server, sbx, f"/files?path={folder}/a", body, **headers).status == 400
        assert sbx.files.read(f"{folder}/a") == "old"


def test_entries_owners_and_errors(sbx, folder):
    home = f"/home/user/{folder}"
    sbx.files.write(f"{folder}/a", "text", metadata={"Author": "me"})
    sbx.commands.run("ln -s a link; ln -s nowhere dangling", cwd=folder)
    info = sbx.files.get_info(f"~/{folder}/a")
    assert (info.path, info.size, info.mode, info.permissions) == (f"{home}/a", 4, 0o644, "-rw-r--r--")
    assert (info.owner, info.group, info.metadata) == ("user", "user", {"author": "me"})
    assert [(e.name, e.type, e.symlink_target) for e in sbx.files.list(folder)] == [
        ("a", FileType.FILE, None),
        ("dangling", FileType.SYMLINK, "nowhere"),
        ("link", FileType.SYMLINK, f"{home}/a"),
    ]
    assert sbx.files.rename(f"{folder}/a", f"{folder}/sub/b").metadata == {"author": "me"}
    sbx.files.write(f"{folder}/sub/b", "again")
    assert not sbx.files.get_info(f"{folder}/sub/b").metadata

    # No permission is checked, and the user owns what is written.
    sbx.files.write(f"/root/{folder}/f", "root's", user="root")
    assert sbx.files.get_info(f"/root/{folder}/f").owner == "root"
    sbx.files.write(f"/root/{folder}/f", "user's")
    assert sbx.files.get_info(f"/root/{folder}/f").owner == "user"

    assert not sbx.files.make_dir(folder)
    for call in sbx.files.make_dir, sbx.files.list, sbx.files.watch_dir:
        with pytest.raises(InvalidArgumentException):
            call(f"{folder}/sub/b")
    with pytest.raises(InvalidArgumentException):
        sbx.files.read(folder)
    sbx.files.remove(folder)
    sbx.files.remove(folder)
    assert not sbx.files.exists(folder)
    for call in sbx.files.read, sbx.files.list, sbx.files.get_info, sbx.files.watch_dir:
        with pytest.raises(FileNotFoundException):
            call(folder)


def test_a_full_disk(sbx, folder):
    sbx.commands.run(f"sudo mount -t tmpfs -o size=64k none {folder}")
    with pytest.raises(NotEnoughSpaceException):
        sbx.files.write(f"{folder}/a", "x" * 100_000)
    sbx.commands.run(f"sudo umount {folder}")


def test_a_watcher_follows_new_folders_and_lasts_through_a_pause(sbx, folder):
    watcher = sbx.files.watch_dir(folder, recursive=True, include_entry=True)
    sbx.files.make_dir(f"{folder}/new")
    sbx.pause()
    sbx.connect(timeout=3600)
    sbx.files.write(f"{folder}/new/a", "text")
    events = watcher.get_new_events()
    assert [(event.name, event.type) for event in events] == [
        ("new", FilesystemEventType.CREATE),
        ("new/a", FilesystemEventType.CREATE),
        ("new/a", FilesystemEventType.WRITE),
    ]
    assert events[-1].entry.size == 4 and watcher.get_new_events() == []
    sbx.files.remove(f"{folder}/new/a")
    assert [(event.type, event.entry) for event in watcher.get_new_events()] == [
        (FilesystemEventType.REMOVE, None)
    ]
    watcher.stop()


def test_signed_urls(sbx, folder):
    path = f"{folder}/page é.html"
    assert httpx.post(sbx.upload_url(path), files={"file": b"<script>0123</script>"}).status_code == 200
    url = sbx.download_url(path, user="user", use_signature_expiration=600)
    got = httpx.get(url)
    assert got.text == "<script>0123</script>" and got.headers["content-type"] == "application/octet-stream"
    for asked, text in ("8-11", "0123"), ("-9", "</script>"), ("19-", "t>"):
        part = httpx.get(url, headers={"range": f"bytes={asked}"})
        assert (part.status_code, part.text) == (206, text)
    assert httpx.get(url, headers={"range": "bytes=21-"}).status_code == 416

    assert httpx.post(url, files={"file": b"x"}).status_code == 401
    for old, new in ("page", "other"), ("username=user", "username=root"), ("expiration=", "expiration=1"):
        assert httpx.get(url.replace(old, new)).status_code == 401
    expired = httpx.get(sbx.download_url(path, use_signature_expiration=-10))
    assert expired.json() == {"code": 401, "message": "signature is already expired"}
