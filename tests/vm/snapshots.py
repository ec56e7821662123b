"""What the tests of snapshots, their files and their storage share."""

import contextlib
import errno
import os
import shutil

from harness import Sandbox, real_cache, wait_until

ROOMY = "pool.size = 0\nadmission.memory_overcommit = 100\n"
MIB = 1 << 20


def mark(sandbox, text):
    """Leaves `text` in memory, and in a file that is not synced."""
    sandbox.run(f"echo {text} | tee /dev/shm/mark >mark").text
    return sandbox


def marks(sandbox):
    """The one in memory, which a boot loses, and the one that the disk itself has."""
    lines = uncached(sandbox, 'echo "<$(cat /dev/shm/mark)"; echo "<$(cat mark)"').splitlines()
    return tuple(line[1:] or None for line in lines)


def uncached(sandbox, script):
    """Restored memory has a cache of the disk, which would hide a wrong block."""
    return sandbox.run(f"sync; echo 1 >/proc/sys/vm/drop_caches; cd ~user; {script}", user="root").text


def fill(sandbox, name, mib, at_mib=0):
    """Writes random data, which no compression shrinks, and returns the whole file's digest."""
    write = f"dd if=/dev/urandom of={name} bs=1M count={mib} seek={at_mib} iflag=fullblock conv=notrunc,fsync"
    return sandbox.run(f"{write} && cksum <{name}").text


def digest(sandbox, name):
    return uncached(sandbox, f"cksum <{name}")


def create_from(server, snapshot_id, **fields):
    accepted = server.call("POST", "/v1/sandboxes", {"snapshot_id": snapshot_id, **fields})
    server.finish(accepted)
    return Sandbox(server, accepted["sandbox_id"])


@contextlib.contextmanager
def opened(server, snapshot_id, **fields):
    sandbox = create_from(server, snapshot_id, **fields)
    yield sandbox
    sandbox.delete()


def record(server, snapshot_id):
    return server.call("GET", "/v1/snapshots/" + snapshot_id)


def remove(server, snapshot_id):
    assert server.call("DELETE", "/v1/snapshots/" + snapshot_id).status == 200


def snapshot_ids(server, query=""):
    return [snapshot["id"] for snapshot in server.call("GET", "/v1/snapshots?" + query)["data"]]


def refusal(sandbox, verb, body=None):
    return sandbox.act(verb, body, "failed")["terminal_error"]


def output(home, *arguments, **options):
    done = home.cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def chunks(server):
    return sorted(path for path in server.home.glob("blobs/*/*") if path.parent.name != "drafts")


def usage(server):
    return {part["kind"]: part for part in server.call("GET", "/v1/storage")["parts"]}


def wait_for_collection(server):
    wait_until(lambda: usage(server)["snapshots"]["reclaimable_bytes"] == 0, "garbage to be collected")


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        assert os.spawnlp(os.P_WAIT, "cp", "cp", "-p", "--sparse=always", source, target) == 0


@contextlib.contextmanager
def own_cache(folder):
    """A cache that a test may prune or clear. Its files are the real one's, so none may be written to."""
    for entry in [*real_cache().glob("images/base-*"), *real_cache().glob("snapshots/*")]:
        if entry.name != "locks" and not entry.suffix:
            copy = folder / entry.relative_to(real_cache())
            shutil.copytree(entry, copy, copy_function=link_or_copy)
            os.utime(copy)  # Or `prune` might find it stale.
            (copy.parent / "locks").mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
