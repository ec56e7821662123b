"""Filesystems on which disks share their blocks."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import Home
from snapshots import MIB, ROOMY, digest, fill, mark, marks, opened, output, own_cache, usage

pytestmark = pytest.mark.root

SHARES, COPIES = "so a fork copies no disk", "so a fork copies the disk"


def require(filesystem):
    if not shutil.which("mkfs." + filesystem):
        pytest.skip(f"needs mkfs.{filesystem}")
    if not Path("/dev/loop-control").exists():
        pytest.skip("needs loop devices")
    if shutil.which("modprobe"):
        subprocess.run(["modprobe", "-q", filesystem])
    if filesystem not in Path("/proc/filesystems").read_text().split():
        pytest.skip(f"needs a kernel with {filesystem}")


@pytest.fixture
def mount(tmp_path):
    """Goes before `own_server` among a test's arguments, so that its servers end first."""
    home = tmp_path / "home"

    def make(filesystem, folder=home / "machines", mib=600):
        require(filesystem)
        image = tmp_path / "image"
        with open(image, "wb") as file:
            file.truncate(mib * MIB)
        subprocess.run(["mkfs." + filesystem, "-q", image], check=True, capture_output=True)
        folder.mkdir(parents=True)
        subprocess.run(["mount", "-o", "loop", image, folder], check=True)
        return folder

    yield make
    for folder in (home / "machines.new", home / "machines", home):
        while os.path.ismount(folder):
            subprocess.run(["umount", "--lazy", folder], check=True)
    for image in (tmp_path / "image", home / "machines.xfs"):
        image.unlink(missing_ok=True)


def used(folder):
    subprocess.run(["sync", "--file-system", folder], check=True)
    return shutil.disk_usage(folder).used


def doctors_finding(home):
    return next(line for line in home.cli("doctor").stdout.decode().splitlines() if "disk copies" in line)


@pytest.mark.parametrize("filesystem", [pytest.param("xfs", marks=pytest.mark.engine), "btrfs"])
def test_a_fork_copies_no_disk_and_yet_each_has_its_own(mount, own_server, filesystem):
    folder = mount(filesystem)
    server = own_server(ROOMY)
    parent = mark(server.create(), "parent")
    original = fill(parent, "data", 16)
    before = used(folder)
    family = [parent, *parent.fork(2)]
    parent.act("suspend")
    family += parent.fork()
    parent.act("wake")
    assert used(folder) - before < 12 * MIB
    assert server.call("GET", "/v1/storage")["disks_share_blocks"]

    # All at the same place, and the last child not at all.
    expected = [fill(sandbox, "data", 1, at_mib=3) for sandbox in family[:-1]] + [original]
    assert [digest(sandbox, "data") for sandbox in family] == expected and len(set(expected)) == 4
    parent.delete()
    assert [digest(child, "data") for child in family[1:]] == expected[1:]
    assert [marks(child) for child in family[1:]] == [("parent", "parent")] * 3


@pytest.mark.parametrize("filesystem", [pytest.param("xfs", marks=pytest.mark.engine), "btrfs"])
def test_snapshots_of_a_disk_that_shares_its_blocks_are_right(mount, own_server, filesystem):
    mount(filesystem)
    server = own_server(ROOMY)
    parent = server.create()
    fill(parent, "data", 4)
    [sandbox] = parent.fork()
    history = []
    for turn in range(3):
        expected = fill(sandbox, "data", 1, at_mib=turn)
        history.append((mark(sandbox, turn).checkpoint(), (expected, (str(turn), str(turn)))))

    fill(sandbox, "unchanged", 16)
    sandbox.checkpoint()
    io = Path(f"/proc/{server.process.pid}/io")
    before = int(io.read_text().split()[1])
    sandbox.checkpoint(memory=False)
    assert int(io.read_text().split()[1]) - before < 8 * MIB

    expected = fill(sandbox, "data", 1, at_mib=3)
    mark(sandbox, "last").act("suspend")
    server.stop()  # The disk that was kept goes with it.
    server.start()
    sandbox.act("wake")
    assert (digest(sandbox, "data"), marks(sandbox)) == (expected, ("last", "last"))
    for snapshot, expected in history:
        sandbox.act("rollback", {"snapshot_name": snapshot})
        assert (digest(sandbox, "data"), marks(sandbox)) == expected


def test_a_home_on_another_filesystem_than_the_cache_copies_what_it_pins(mount, own_server, tmp_path):
    home = mount("xfs", tmp_path / "home", 3000)
    with own_cache(tmp_path / "cache") as cache:
        server = own_server(ROOMY, env={"PADDOCK_CACHE": str(cache)})
        sandbox = mark(server.create(), "safe")
        assert used(home) < 200 * MIB  # Not for a sandbox that only runs.
        snapshot = sandbox.checkpoint()
        sandbox.act("suspend")
        assert usage(server)["pinned_templates"]["bytes"] > 500 * MIB
        server.stop()
    server.start()
    sandbox.act("wake")
    assert marks(sandbox) == ("safe", "safe")
    with opened(server, snapshot) as copy:
        assert copy.run("node -p 6*7").text == "42"


@pytest.mark.parametrize("filesystem, finding", [("xfs", SHARES), ("btrfs", SHARES), ("ext4", COPIES)])
def test_doctor_says_whether_a_fork_copies_the_disk(mount, tmp_path, filesystem, finding):
    home = Home(mount(filesystem, tmp_path / "home"))
    assert finding in doctors_finding(home)
    if finding == SHARES:
        needless = home.cli("setup-xfs")
        assert needless.returncode == 0 and "already share" in needless.stderr
        assert not (home.home / "machines.xfs").exists()


def test_setup_xfs_moves_the_disks_into_an_image_that_the_server_mounts(mount, own_server):
    require("xfs")
    server = own_server(ROOMY)
    if SHARES in doctors_finding(server):
        pytest.skip("needs a temporary folder on a filesystem without reflink")
    image, machines = server.home / "machines.xfs", server.home / "machines"
    stopped, suspended = mark(server.create(), "stopped"), mark(server.create(), "suspended")
    expected = fill(stopped, "data", 16)
    stopped.act("stop")

    def refusal(size="600M"):
        refused = server.cli("setup-xfs", "--size", size)
        assert refused.returncode == 125 and not os.path.ismount(machines)
        assert list(server.home.glob("machines.*")) == []
        return refused.stderr

    assert "a server is running" in refusal()
    server.stop()
    assert "sandboxes are running" in refusal()
    server.start()
    suspended.act("suspend")
    server.stop()
    assert "at least 512 MiB" in refusal("100M")

    output(server, "setup-xfs", "--size", "600M")
    assert os.path.ismount(machines) and image.stat().st_blocks * 512 >= 600 * MIB
    assert SHARES in doctors_finding(server)
    subprocess.run(["umount", machines], check=True)  # As after a reboot.
    assert list(machines.iterdir()) == []

    server.start()
    assert os.path.ismount(machines)
    for sandbox in (stopped, suspended):
        sandbox.act("wake")
    assert (marks(stopped), marks(suspended)) == ((None, "stopped"), ("suspended", "suspended"))
    before = used(machines)
    assert [digest(child, "data") for child in stopped.fork(2)] == [expected] * 2
    assert used(machines) - before < 12 * MIB
