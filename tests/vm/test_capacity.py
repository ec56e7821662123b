"""Admission, and a host that runs out of memory or disk."""

import concurrent.futures
import contextlib
import os
import subprocess
import time
from pathlib import Path

import pytest

from harness import wait_until

BASE = {"template": "base"}


def test_excess_creates_queue_and_then_get_a_retryable_refusal(own_server, tmp_path):
    host_mib = own_server("pool.size = 0\nadmission.memory_overcommit = 1", tmp_path / "a").status()[
        "memory_limit_mib"
    ]
    assert own_server(home=tmp_path / "b").status()["memory_limit_mib"] == 4 * host_mib
    server = own_server(
        f'pool.size = 0\n[admission]\nmemory_overcommit = {2500 / host_mib}\nqueue_timeout = "3s"'
    )
    first, second = server.create(), server.create()

    key = {"idempotency-key": "queued"}
    started = time.monotonic()
    refused = server.call("POST", "/v1/sandboxes", BASE, key)
    assert time.monotonic() - started >= 3
    assert (refused.status, refused["code"], refused["retryable"]) == (503, "capacity_unavailable", True)
    assert int(refused.headers["retry-after"]) >= 1 and len(server.listed()) == 2

    with concurrent.futures.ThreadPoolExecutor() as pool:
        retry = pool.submit(server.call, "POST", "/v1/sandboxes", BASE, key)
        time.sleep(0.3)
        assert not retry.done()
        first.delete()
        server.finish(retry.result())

    never_fits = server.call("POST", "/v1/sandboxes", {**BASE, "resources": {"memory_mib": 4096}})
    assert (never_fits.status, never_fits["retryable"]) == (412, False)
    second.run("echo c >/proc/sysrq-trigger", user="root")
    server.create()  # A failed sandbox holds no memory.


@pytest.fixture
def small_memory():
    """A wrapper that runs a program in a cgroup with 1 GiB."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in groups:
        parent, limits = Path("/sys/fs/cgroup/memory" + groups["memory"]), ["limit", "memsw.limit"]
        limits = {f"memory.{name}_in_bytes": 2**30 for name in limits}
    else:
        parent, limits = Path("/sys/fs/cgroup"), {"memory.max": 2**30, "memory.swap.max": 0}
    group = parent / f"paddock-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a memory cgroup: {error}")
    for name, value in limits.items():
        if (group / name).exists():
            (group / name).write_text(str(value))
    yield ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
    wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
    group.rmdir()


@pytest.mark.root
def test_when_every_guest_fills_its_memory_the_server_lives(small_memory, own_server):
    server = own_server(wrapper=small_memory)
    assert server.status()["memory_limit_mib"] == 4096
    sandboxes = [server.create() for _ in range(4)]
    fill = "import time; keep = b'x' * 500_000_000; print('full', flush=True); time.sleep(1000)"
    for stream in [sandbox.start(["python3", "-c", fill]) for sandbox in sandboxes]:
        assert any(event["type"] in ("stdout", "error") for event in stream)

    def victims():
        return [sandbox for sandbox in sandboxes if sandbox.get()["state"] == "failed"]

    wait_until(lambda: len(victims()) >= 3, "the victims to be recorded")
    assert {sandbox.get()["failure"]["reason"] for sandbox in victims()} == {"host_out_of_memory"}
    for sandbox in sandboxes:
        sandbox.delete()
    wait_until(lambda: server.status()["loaded_snapshots"] == 0, "the pages that they touched to be freed", 5)
    assert server.create().run(["echo", "hi"]).text == "hi"


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "small", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.root
@pytest.mark.engine
def test_when_the_hosts_disk_fills_the_server_lives(small_disk, own_server):
    server = own_server(home=small_disk / "home")
    writer, bystander = server.create(), server.create()
    bystander.run(["sync"]).text
    result = writer.run("yes | head -c 200000000 >big && sync big && echo written")
    assert result.stdout == b"" and "host_disk_full" in result.first("error")["message"]
    assert writer.wait_for_failure()["reason"] == "host_disk_full"

    assert bystander.run(["echo", "hi"]).text == "hi"
    refused = server.call("POST", "/v1/sandboxes", BASE)
    assert (refused.status, refused["code"]) == (503, "capacity_unavailable") and "disk" in refused["message"]
    server.stop()
    server.start()
    # Even with the database's reserve gone and not a block free, a delete goes through.
    with contextlib.suppress(OSError), open(small_disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    writer.delete()
    (small_disk / "filler").unlink()
    assert server.create().run("echo hi >file && sync file && cat file").text == "hi"
    assert (small_disk / "home/paddock.db.reserve").exists()
