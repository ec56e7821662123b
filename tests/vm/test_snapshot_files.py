"""Snapshots exported as files, and files that are imported or refused."""

import copy
import hashlib
import json
import os
import random
import shutil
import signal
import struct
import subprocess

import pytest

from harness import PATIENCE, wait_until
from snapshots import (
    MIB,
    ROOMY,
    chunks,
    digest,
    fill,
    flipped,
    mark,
    marks,
    opened,
    output,
    own_cache,
    record,
    remove,
    snapshot_ids,
)

PREAMBLE = b"paddock-snapshot 1\n"
SEAL = 64 + 32


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server(ROOMY)


@pytest.fixture(scope="module")
def other(shared_server):
    """Another installation, with the same template."""
    return shared_server(ROOMY)


@pytest.fixture(scope="module")
def snapshot(server):
    sandbox = server.create(env={"KEPT": "yes"})
    made = mark(sandbox, "exported").checkpoint(label="original")
    sandbox.delete()
    return made


@pytest.fixture(scope="module")
def small_file(server):
    """Of a disk alone."""
    sandbox = server.create()
    made = sandbox.checkpoint(memory=False)
    sandbox.delete()
    return export(server, made)


def export(server, snapshot_id):
    connection, response = server.send("GET", f"/v1/snapshots/{snapshot_id}/export?template=false")
    assert (response.status, response.headers["content-type"]) == (200, "application/octet-stream")
    file = response.read()
    connection.close()
    return file


def upload(server, file, query=""):
    return server.call(
        "POST", "/v1/snapshots:import" + query, file, {"content-type": "application/octet-stream"}
    )


def records_of(file):
    assert file.startswith(PREAMBLE)
    at = len(PREAMBLE)
    while at < len(file):
        kind, size = struct.unpack_from("<BI", file, at)
        yield kind, file[at + 5 : at + 5 + size]
        at += 5 + size


def header_of(file):
    return json.loads(next(records_of(file))[1])


def build(*records):
    """A file with the right checksum, which nobody has signed."""
    body = PREAMBLE + b"".join(struct.pack("<BI", kind, len(payload)) + payload for kind, payload in records)
    return body + struct.pack("<BI", 3, SEAL) + hashlib.sha256(body).hexdigest().encode() + bytes(32)


def head(header):
    return 1, json.dumps(header).encode()


def data(number=0, offset=0, size=4096):
    """A zstd frame of blocks that repeat one byte."""
    frame = b"\x28\xb5\x2f\xfd\xa0" + struct.pack("<I", size)
    for start in range(0, size or 1, 128 * 1024):
        length = min(size - start, 128 * 1024)
        frame += (length << 3 | 2 | (start + length == size)).to_bytes(3, "little") + b"x"
    return 2, struct.pack("<HQ", number, offset) + frame


def traces(server):
    files = [path for path in server.home.rglob("*") if path.is_file()]
    kept = {path for path in files if not path.name.startswith("paddock.db")}
    return kept, sorted(server.home.glob("pins/*")), snapshot_ids(server)


@pytest.mark.engine
def test_the_installation_that_exported_a_file_restores_its_memory(server, snapshot):
    imported = upload(server, export(server, snapshot), "?label=again")
    assert (imported.status, imported["signed_here"], imported["snapshot_type"]) == (201, True, "full")
    assert (imported["retention_tier"], imported["sandbox_id"], imported["label"]) == (
        "imported",
        None,
        "again",
    )
    assert imported["id"] != snapshot
    with opened(server, imported["id"]) as sandbox:
        assert marks(sandbox) == ("exported", "exported") and sandbox.run("echo $KEPT").text == "yes"
        remove(server, imported["id"])
        mark(sandbox, "later").act("suspend")
        sandbox.act("wake")
        assert marks(sandbox) == ("later", "later")


def test_another_installation_keeps_only_the_disk(server, other, snapshot):
    exporting = server.popen("snapshot", "export", snapshot, "-", "--without-template")
    importing = other.popen("snapshot", "import", "-", stdin=exporting.stdout)
    exporting.stdout.close()
    stdout, stderr = importing.communicate(timeout=PATIENCE)
    assert (exporting.wait(PATIENCE), importing.returncode) == (0, 0) and b"only its disk" in stderr

    found = record(other, stdout.decode().strip())
    assert (found["snapshot_type"], found["memory_needs"], found["label"]) == ("disk", None, "original")
    assert found["template_digest"] == record(server, snapshot)["template_digest"]
    assert sum(path.stat().st_size for path in chunks(other)) < 2 * MIB
    with opened(other, found["id"]) as sandbox:
        assert marks(sandbox) == (None, "exported") and sandbox.run("echo $KEPT").text == "yes"


def test_a_file_with_its_template_needs_nothing_else(own_server, other, tmp_path):
    file = tmp_path / "work.snapshot"
    with own_cache(tmp_path / "cache") as cache:
        server = own_server(env={"PADDOCK_CACHE": str(cache)})
        sandbox = server.create()
        expected = fill(sandbox, "data", 3)
        snapshot = mark(sandbox, "whole").checkpoint()
        template_digest = sandbox.get()["template_digest"]
        assert output(server, "snapshot", "export", snapshot, file) == ""
        without = export(server, snapshot)
        sandbox.delete()
        remove(server, snapshot)
        server.stop()
    server.start()
    wait_until(lambda: not chunks(server) and not list(server.home.glob("pins/*")), "everything to be freed")
    assert file.stat().st_mode & 0o077 == 0  # It is not encrypted.

    refused = upload(server, without)
    assert (refused.status, refused.details["reason"]) == (412, "template_missing")
    imported = output(server, "snapshot", "import", file, "--label", "back again")
    assert record(server, imported)["label"] == "back again"
    with opened(server, imported) as sandbox:
        assert (marks(sandbox), digest(sandbox, "data")) == (("whole", "whole"), expected)
        assert sandbox.run("node -p 6*7").text == "42"

    # A stranger's template must not pass for the one that it claims to be.
    imported = output(other, "snapshot", "import", file)
    file.unlink()
    assert record(other, imported)["template_digest"] != template_digest
    with opened(other, imported) as sandbox:
        assert (marks(sandbox), digest(sandbox, "data")) == ((None, "whole"), expected)
    remove(other, imported)
    wait_until(lambda: not list(other.home.glob("pins/imported-*")), "the imported template to be freed")
    shutil.rmtree(server.home / "pins")  # A gigabyte, in a folder that pytest keeps.


def test_a_file_has_the_documented_format_and_no_policy_or_secret(server):
    value = os.urandom(16).hex()
    secret = {"value": value, "destinations": ["private.test"]}
    assert server.call("PUT", "/v1/secrets/hidden", secret).status < 300
    policy = {
        "egress": {"default_action": "deny", "allow": [{"domain": "private.test"}]},
        "credentials": [{"secret": "hidden", "header": "Authorization", "format": "Bearer {}"}],
    }
    sandbox = server.create(network_policy=policy, env={"KEPT": "yes"})
    sandbox.run("head -c 1M /dev/urandom >data").text
    page = bytes(sandbox.run("head -c 8192 data").stdout[-64:])
    file = export(server, sandbox.checkpoint(memory=False))
    sandbox.delete()

    kinds = [kind for kind, _ in records_of(file)]
    assert kinds == [1, *[2] * (len(kinds) - 2), 3]
    assert file[-SEAL:-32].decode() == hashlib.sha256(file[: -SEAL - 5]).hexdigest()
    header = header_of(file)
    assert header["files"][0] == {"name": "disk", "size": 20480 * MIB}
    assert header["snapshot"]["env"] == {"KEPT": "yes"}
    assert page in file  # Random data does not compress, and nothing is encrypted.
    assert [text for text in (value, "private.test", "hidden") if text.encode() in file] == []


def test_a_file_that_was_altered_is_not_trusted_with_memory(server, snapshot):
    file = export(server, snapshot)
    header = header_of(file)
    header["snapshot"]["env"]["KEPT"] = "altered"
    resealed = build(head(header), *list(records_of(file))[1:-1])[:-32] + file[-32:]
    for altered in (flipped(file, -1), resealed):
        imported = upload(server, altered)
        assert (imported.status, imported["signed_here"], imported["snapshot_type"]) == (201, False, "disk")


@pytest.fixture(scope="module")
def empty(shared_server):
    return shared_server(ROOMY)


def assert_refused(server, file, message=""):
    before = traces(server)
    refused = upload(server, file)
    assert (refused.status, refused.body.get("code")) == (400, "invalid_request"), refused.body
    assert message in refused["message"]
    wait_until(lambda: traces(server) == before, "nothing to be left", 5)


DAMAGE = {
    "empty": (lambda file: b"", "ends too soon"),
    "cut-in-the-preamble": (lambda file: file[:10], "ends too soon"),
    "cut-in-the-header": (lambda file: file[:100], "ends too soon"),
    "cut-in-the-data": (lambda file: file[:-200], "ends too soon"),
    "cut-before-the-seal": (lambda file: file[: -SEAL - 5], "ends too soon"),
    "cut-in-the-signature": (lambda file: file[:-1], "ends too soon"),
    "longer": (lambda file: file + b"\n", "after its end"),
    "foreign": (lambda file: b"\x1f\x8b" + bytes(5000), "not a file that `paddock snapshot export` wrote"),
    "later": (lambda file: file.replace(PREAMBLE, b"paddock-snapshot 2\n"), "upgrade Paddock"),
    "flipped-checksum": (lambda file: flipped(file, -40), "checksum"),
    "flipped-header": (lambda file: flipped(file, file.index(b"snap_")), "checksum"),
}


@pytest.mark.parametrize("damage, message", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused_and_leaves_nothing(empty, small_file, damage, message):
    assert_refused(empty, damage(small_file), message)


def test_a_bit_flipped_anywhere_before_the_signature_is_noticed(empty, small_file):
    places = random.Random(1)
    for at in places.sample(range(1000), 40) + places.sample(range(len(small_file) - 32), 40):
        assert_refused(empty, flipped(small_file, at))


def changed(header, path, value):
    result = place = copy.deepcopy(header)
    *parents, last = path.split(".")
    for name in parents:
        place = place[name]
    place[last] = value
    return head(result)


def listing(header, *files):
    return changed(header, "files", header["files"][:1] + [{"name": n, "size": s} for n, s in files])


def test_a_file_built_from_the_documented_format_is_accepted(other, small_file):
    header = header_of(small_file)
    last_page = header["files"][0]["size"] - 4096
    imported = upload(
        other, build(listing(header, ("names", 10)), data(size=MIB), data(0, last_page), data(1, 0, 10))
    )
    assert (imported.status, imported["signed_here"]) == (201, False)
    exported = [payload for _, payload in records_of(export(other, imported["id"]))]
    assert {0, last_page} <= {struct.unpack_from("<Q", payload, 2)[0] for payload in exported[1:-1]}
    remove(other, imported["id"])


NAMES = ["../x", "../../x", "{home}/x", "template/../../../x", "template/modules/../../../../x"]
NAMES += ["template/modules/..", "template/modules/", "template", "", ".", "x", "disk", "./disk", "names\0x"]


@pytest.mark.parametrize("name", NAMES, ids=repr)
def test_a_file_may_not_name_other_files(empty, small_file, name):
    files = listing(header_of(small_file), (name.format(home=empty.home), 4096))
    assert_refused(empty, build(files, data(1)), "does not belong")


WRONG = {
    "no-disk": (lambda h: [changed(h, "files", [])], "has no disk"),
    "huge-disk": (lambda h: [changed(h, "files", [{"name": "disk", "size": 1 << 50}])], "at that size"),
    "negative-size": (lambda h: [listing(h, ("names", -1))], "damaged"),
    "huge-memory": (lambda h: [listing(h, ("memory", 1025 * MIB))], "at that size"),
    "huge-devices": (lambda h: [listing(h, ("devices", 1 << 30))], "at that size"),
    "huge-template": (lambda h: [listing(h, ("template/root.ext4", 1 << 40))], "at that size"),
    "many-files": (lambda h: [listing(h, *((f"template/modules/{n}", 1) for n in range(200)))], "too many"),
    "huge-machine": (lambda h: [changed(h, "snapshot.state.origin.size.memory_mib", 1 << 30)], "memory_mib"),
    "no-cpus": (lambda h: [changed(h, "snapshot.state.origin.size.cpus", 0)], "vcpu"),
    "huge-resources": (lambda h: [changed(h, "snapshot.resources.vcpu", 1000)], "vcpu"),
    "bad-variable": (lambda h: [changed(h, "snapshot.env", {"A=B": ""})], "env"),
    "bad-label": (lambda h: [changed(h, "snapshot.label", "x" * 300)], "label"),
    "other-template": (lambda h: [changed(h, "snapshot.state.origin.image", "image-0")], "template"),
    "template-path": (lambda h: [changed(h, "snapshot.state.origin.image", "../machines")], "template"),
    "no-template": (lambda h: [changed(h, "snapshot.state.origin.image", None)], "template"),
    "bad-manifest": (
        lambda h: [listing(h, ("template/root.ext4", 4096), ("template/manifest.json", 9)), data(2, 0, 9)],
        "the snapshot's file",
    ),
    "past-the-end": (lambda h: [head(h), data(0, h["files"][0]["size"] - 4095)], "more data than its size"),
    "wrapping-offset": (lambda h: [head(h), data(0, (1 << 64) - 1)], "more data than its size"),
    "repeated-data": (lambda h: [listing(h, ("names", 4096)), *[data(1)] * 10], "more data than its size"),
    "unlisted-file": (lambda h: [listing(h), data(1)], "cannot be read"),
    "large-frame": (lambda h: [head(h), data(size=MIB + 1)], "cannot be read"),
    "empty-frame": (lambda h: [head(h), data(size=0)], "cannot be read"),
    "not-zstd": (lambda h: [head(h), (2, bytes(100))], "cannot be read"),
    "short-record": (lambda h: [head(h), (2, bytes(9))], "too small"),
    "large-record": (lambda h: [head(h), (2, bytes(2 * MIB + 1))], "too large"),
    "unknown-record": (lambda h: [head(h), (9, b"")], "out of place"),
    "data-first": (lambda h: [data(), head(h)], "out of place"),
    "two-headers": (lambda h: [head(h), head(h)], "out of place"),
    "no-header": (lambda h: [], "out of place"),
    "not-json": (lambda h: [(1, b"{")], "damaged"),
    "not-an-object": (lambda h: [(1, b"[]")], "damaged"),
}


@pytest.mark.parametrize("records, message", WRONG.values(), ids=WRONG)
def test_a_well_sealed_file_with_wrong_contents_is_refused_and_leaves_nothing(
    empty, small_file, records, message
):
    assert_refused(empty, build(*records(header_of(small_file))), message)


def test_the_cli_says_why_a_file_is_refused_even_if_most_of_it_is_unsent(empty, tmp_path):
    with open(tmp_path / "large", "wb") as large:
        large.truncate(500 * MIB)
    (tmp_path / "empty").touch()
    for name, message in [
        ("large", "not a file that"),
        ("empty", "ends too soon"),
        ("missing", "No such file"),
        (".", "directory"),
    ]:
        refused = empty.cli("snapshot", "import", tmp_path / name)
        assert (refused.returncode, refused.stdout) == (125, b"") and message in refused.stderr


@pytest.mark.parametrize("who_dies", ["client", "server"])
def test_an_import_that_is_broken_off_leaves_nothing(own_server, small_file, who_dies):
    server = own_server()
    before = traces(server)
    importing = server.popen("snapshot", "import", "-", stdin=subprocess.PIPE)
    # Enough for the server to begin, and it ends in the middle of a record.
    importing.stdin.write(build(head(header_of(small_file)), data(), (2, bytes(2 * MIB)))[:-1000])
    importing.stdin.flush()
    wait_until(lambda: list(server.home.glob("pins/*/disk")), "the import to begin", 20)
    if who_dies == "server":
        server.stop(signal.SIGKILL)
        server.start()
    importing.kill()
    importing.communicate()
    wait_until(lambda: traces(server) == before, "nothing to be left", 10)


def test_only_eight_transfers_run_at_once_and_one_that_is_dropped_makes_room(server, snapshot, small_file):
    path = f"/v1/snapshots/{snapshot}/export"
    unread = [server.send("GET", path) for _ in range(8)]
    assert [response.status for _, response in unread] == [200] * 8
    assert upload(server, small_file)["code"] == "rate_limited"
    for connection, response in unread:
        response.close()
        connection.close()
    wait_until(lambda: upload(server, small_file).status == 201, "a turn", 20)


@pytest.mark.parametrize("mishap", ["deleted", "damaged", "interrupted", "crashed"])
def test_a_failed_export_leaves_an_earlier_file_alone(own_server, tmp_path, mishap):
    server = own_server()
    sandbox = server.create()
    snapshot = sandbox.checkpoint(memory=False)
    file = tmp_path / "exports/work.snapshot"
    file.parent.mkdir()
    file.write_text("earlier")
    if mishap == "deleted":
        remove(server, snapshot)
    elif mishap == "damaged":
        chunk = max(chunks(server), key=lambda path: path.stat().st_size)
        chunk.write_bytes(flipped(chunk.read_bytes(), 100))

    exporting = server.popen("snapshot", "export", snapshot, file)
    if mishap in ("interrupted", "crashed"):
        wait_until(lambda: any(p.stat().st_size > MIB for p in file.parent.iterdir()), "the export to begin")
        if mishap == "crashed":
            server.stop(signal.SIGKILL)
        else:
            exporting.send_signal(signal.SIGINT)
    stderr = exporting.communicate(timeout=PATIENCE)[1].decode()
    assert exporting.returncode == (130 if mishap == "interrupted" else 125)
    assert mishap != "damaged" or chunk.name in stderr
    assert list(file.parent.iterdir()) == [file] and file.read_text() == "earlier"
