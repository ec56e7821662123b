"""Volumes, and their content with and without a sandbox."""

import asyncio
import hashlib
import io
import random
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from e2b import AsyncVolume, NotFoundException, Sandbox, Volume, VolumeException

import volumes
from harness import proc_status, wait_until
from sdks import control, fetch, run_js
from tenants import every_page, new_key, new_tenant, set_limits
from volumes import MIB


def new_name():
    return "v" + uuid.uuid4().hex


@pytest.fixture
def volume():
    return Volume.create(new_name())


def content(server, volume, method, route, body=None, token=None, **query):
    target = f"/volumecontent/{volume.volume_id}/{route}?{urlencode(query)}"
    return fetch(server, target, method, body, authorization=f"Bearer {token or volume.token}")


def paths(volume, path="/", **options):
    return [entry.path for entry in volume.list(path, **options)]


def begin_upload(server, volume, path):
    """Sends half of it, and returns the connection once that is in the volume."""

    def used():
        return server.call("GET", f"/v1/volumes/{volume.volume_id}")["used_bytes"]

    before = used()
    host, port = server.address.split(":")
    connection = socket.create_connection((host, int(port)))
    head = f"PUT /volumecontent/{volume.volume_id}/file?path={path}&force=true HTTP/1.1\r\nHost: {host}\r\n"
    head += f"Authorization: Bearer {volume.token}\r\nContent-Length: {2 * MIB}\r\n\r\n"
    connection.sendall(head.encode() + bytes(MIB))
    wait_until(lambda: used() >= before + MIB, "the first half to arrive")
    return connection


def test_volumes_are_the_native_ones(server, volume):
    assert server.call("GET", f"/v1/volumes/{volume.name}")["id"] == volume.volume_id
    other = volumes.Volume(server)
    listed = {each.volume_id: each.name for each in Volume.list()}
    assert (listed[volume.volume_id], listed[other.id]) == (volume.name, other.name)
    for name, cause in (volume.name, "400: there is already"), ("a/b", "400: a volume's name"):
        with pytest.raises(VolumeException, match=cause):
            Volume.create(name)
    assert Volume.destroy(volume.volume_id) and not Volume.destroy(volume.volume_id)
    for use in lambda: Volume.connect(volume.volume_id), lambda: volume.list("/"):
        with pytest.raises(NotFoundException):
            use()


def test_files_and_folders(volume):
    written = volume.write_file("/a b+é%.txt", "one")
    assert (written.name, written.size, written.mode, written.uid) == ("a b+é%.txt", 3, 0o666, 1000)
    with pytest.raises(VolumeException, match="409"):
        volume.write_file(written.path, "two")
    assert volume.read_file("x/../a b+é%.txt") == "one"
    replaced = volume.write_file(written.path, b"", uid=5, gid=6, mode=0o600, force=True)
    assert (replaced.size, replaced.uid, replaced.gid, replaced.mode) == (0, 5, 6, 0o600)
    assert volume.read_file(written.path, "bytes") == b""
    changed = volume.update_metadata(written.path, mode=0o755)
    assert (changed.uid, changed.mode) == (5, 0o755)

    for make in lambda: volume.make_dir("/d/e"), lambda: volume.write_file("/d/f", "x"):
        with pytest.raises(NotFoundException):
            make()
    assert volume.make_dir("/d/e/", mode=0o700, force=True).path == "/d/e"
    assert volume.make_dir("/d/e", force=True).mode == 0o700 and volume.get_info("/d").mode == 0o777
    volume.write_file("/d/e/g/h", io.StringIO("chunked"), force=True)
    assert paths(volume) == [written.path, "/d"]
    assert paths(volume, "/d", depth=2) == ["/d/e", "/d/e/g"]
    assert volume.get_info("/").type == "directory"
    volume.remove("/d")
    assert not volume.exists("/d") and paths(volume, depth=9) == [written.path]


def test_bad_requests_name_their_cause(server, volume):
    volume.write_file("/d/f", "x", force=True)
    for method, route, query, status, cause in [
        ("GET", "file", {}, 400, "`path`"),
        ("GET", "file", {"path": "/d\0"}, 400, "NUL"),
        ("GET", "file", {"path": "/d"}, 400, "not a file"),
        ("GET", "file", {"path": "/../volume.json"}, 404, "No such file"),
        ("GET", "dir", {"path": "/d/f"}, 400, "Not a directory"),
        ("GET", "dir", {"path": "/", "depth": 0}, 400, "`depth`"),
        ("PUT", "file", {"path": "/d", "force": "true"}, 409, "Is a directory"),
        ("PUT", "file", {"path": "/d/f/g", "force": "true"}, 400, "Not a directory"),
        ("PUT", "file", {"path": "x" * 256}, 400, "too long"),
        ("PUT", "file", {"path": "/g", "mode": 0o10000}, 400, "`mode`"),
        ("PUT", "file", {"path": "/g", "uid": 1 << 32}, 400, "`uid`"),
        ("POST", "dir", {"path": "/d/f", "force": "true"}, 409, "exists"),
        ("DELETE", "path", {"path": "/d/.."}, 400, "root"),
        ("DELETE", "path", {"path": "/g"}, 404, "No such file"),
    ]:
        answer = content(server, volume, method, route, **query)
        assert (answer.status, answer["code"]) == (status, str(status)) and cause in answer["message"], query
    assert paths(volume, depth=2) == ["/d", "/d/f"]


def test_a_large_file_streams_in_flat_memory(server, volume, tmp_path):
    block = random.Random(1).randbytes(MIB + 1)
    expected, received = hashlib.sha256(), hashlib.sha256()
    with (tmp_path / "large").open("w+b") as file:
        for _ in range(128):
            file.write(block)
            expected.update(block)
        file.seek(0)
        before = int(proc_status(server.process.pid)["RssAnon"].split()[0])
        volume.write_file("/large", file)
    pieces = volume.read_file("/large", "stream")
    received.update(next(pieces))
    assert int(proc_status(server.process.pid)["RssAnon"].split()[0]) < before + 32 * 1024
    volume.write_file("/large", "replaced meanwhile", force=True)
    for piece in pieces:
        received.update(piece)
    assert received.digest() == expected.digest()
    (tmp_path / "large").unlink()


def test_an_upload_that_does_not_end_leaves_nothing(server):
    native = volumes.Volume(server, size_mib=3)
    volume = Volume.connect(native.id)
    volume.write_file("/kept", "old")
    before = native.used()
    for path, fault in ("/kept", lambda: None), ("/new/file", lambda: None), ("/kept", native.kill_server):
        with begin_upload(server, volume, path):
            assert paths(volume) == ["/kept"]
            fault()
        assert volume.read_file("/kept") == "old"
        wait_until(lambda: native.used() == before, "the room to be free again")
    with pytest.raises(VolumeException, match="507.*the volume is full"):
        volume.write_file("/kept", bytes(3 * MIB), force=True)
    assert (paths(volume), volume.read_file("/kept")) == (["/kept"], "old")


def test_one_of_racing_uploads_wins(server, volume):
    with ThreadPoolExecutor(8) as pool:

        def put(number, **query):
            return content(server, volume, "PUT", "file", b"%d" % number * 100_000, **query).status

        statuses = list(pool.map(lambda n: put(n, path="/one"), range(8)))
        assert set(pool.map(lambda n: put(n, path=f"/a/b/{n}", force="true"), range(8))) == {201}
    assert sorted(statuses) == [201] + [409] * 7
    assert volume.read_file("/one") == str(statuses.index(201)) * 100_000


def test_idle_servers_are_bounded(server):
    made = [Volume.create(new_name()) for _ in range(40)]
    for each in made:
        each.write_file("/name", each.name)

    def servers():
        return [pid for pid in server.children() if "__volume" in command_of(pid)]

    wait_until(lambda: len(servers()) <= 34, "idle servers to end", 20)
    assert made[0].read_file("/name") == made[0].name


def command_of(pid):
    try:
        with open(f"/proc/{pid}/cmdline") as file:
            return file.read()
    except OSError:
        return ""


def test_a_token_is_its_keys_and_its_volumes(server):
    admin = new_tenant(server)
    member, viewer = new_key(admin), new_key(admin, "viewer")
    own, other = (Volume.create(new_name(), api_key=member.key) for _ in range(2))
    own.write_file("/f", "old")
    assert control(server, "GET", f"/volumes/{own.volume_id}").status == 404
    assert not Volume.destroy(own.volume_id)
    forged = own.token.replace(member.key_id, admin.key_id)
    for token in other.token, forged, own.token[:-1], member.key, "..":
        assert content(server, own, "GET", "file", token=token, path="/f").status == 401

    viewed = Volume.connect(own.volume_id, api_key=viewer.key)
    reads = [("GET", "file"), ("GET", "dir"), ("GET", "path")]
    for method, route in *reads, ("PUT", "file"), ("POST", "dir"), ("PATCH", "path"), ("DELETE", "path"):
        assert content(server, viewed, method, route, path="/f", force="true").status == 403

    with begin_upload(admin, own, "/f") as connection:
        assert admin.call("DELETE", f"/v1/keys/{member.key_id}").status == 200
        connection.sendall(bytes(MIB))
        assert b" 401 " in connection.recv(100)
    assert content(server, own, "GET", "file", path="/f").status == 401
    assert Volume.connect(own.volume_id, api_key=admin.key).read_file("/f") == "old"

    def writes():
        entries = every_page(admin, "/v1/audit?limit=100")
        puts = [entry for entry in entries if (entry["method"], entry["status"]) == ("PUT", 201)]
        return [(entry["key_id"], entry["targets"]["path"]) for entry in puts]

    assert wait_until(writes, "the audit trail") == [(member.key_id, "/f")]
    set_limits(server, admin, requests_per_second=1)
    assert 429 in {content(server, viewed, "GET", "path", path="/f").status for _ in range(50)}


def test_a_sandbox_shares_the_content(server, volume):
    volume.write_file("/d/f", "from outside\n", force=True)
    with Sandbox.create(volume_mounts={"/mnt/v": volume}, timeout=600) as sbx:
        assert sbx.get_info().volume_mounts == [{"name": volume.name, "path": "/mnt/v"}]

        def run(command):
            return sbx.commands.run(command, cwd="/mnt/v").stdout

        run("echo and inside >>d/f && chmod 644 d/f && touch d/g")
        assert volume.read_file("/d/f") == "from outside\nand inside\n"
        volume.write_file("/d/f", "again", force=True)
        assert run("cat d/f") == "again"
        with pytest.raises(VolumeException, match="409.*in use"):
            Volume.destroy(volume.volume_id)

        run(
            "ln -s /etc/passwd absolute; ln -s ../../volume.json above; ln -s ../../d up; ln -s loop loop;"
            "mkfifo pipe; touch -d @300000000000 $'\\xff'; mkdir -p many/$(seq -s / 150) && cd many"
            "&& ln -s ../d link && touch $(seq -f f%g 150)"
        )
    for path in "/absolute", "/above":
        assert content(server, volume, "GET", "file", path=path).status == 404
    for path in "/loop", "/pipe":
        assert content(server, volume, "GET", "file", path=path).status == 400
    assert volume.read_file("/up/f") == "again"
    volume.write_file("/absolute", "confined", force=True)
    assert volume.read_file("/etc/passwd") == "confined"
    listed = {entry.name: entry for entry in volume.list("/")}
    assert (listed["up"].type, listed["up"].target, listed["pipe"].type) == ("symlink", "../../d", "unknown")
    assert "\ufffd" in listed and len(paths(volume, "/many", depth=100)) == 251
    volume.remove("/many")
    volume.remove("/up")
    assert not volume.exists("/many") and paths(volume, "/d") == ["/d/f", "/d/g"]


def test_async_sdk():
    async def use():
        volume = await AsyncVolume.create(new_name())
        await volume.write_file("/d/f", b"\0\1", force=True)
        assert [piece async for piece in await volume.read_file("/d/f", "stream")] == [b"\0\1"]
        assert [entry.name for entry in await volume.list("/d")] == ["f"]
        assert await AsyncVolume.destroy(volume.volume_id)

    asyncio.run(use())


def test_js_sdk():
    run_js("volumes.test.mjs")
