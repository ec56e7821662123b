"""What a VMM that its guest had taken over could reach, under a root server and an ordinary user's."""

import errno
import mmap
import os
import re
import shutil
import socket
import stat
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, ENGINE, PATIENCE, Home, proc_status, real_cache
from inside import Inside

pytestmark = pytest.mark.engine

UID = 54321


@pytest.fixture(scope="module")
def ordinary_user():
    """Options for a server that runs as a user with no rights, on a host with the usual /dev/net/tun."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for program in ("paddock", "paddock-guest"):
            shutil.copy(BUILD / program, folder)
        (folder / "cache/images").mkdir(parents=True)
        report = Home(folder / "probe").cli("doctor").stdout.decode()
        base = real_cache() / "images" / re.search(r"/images/(base-\w+)", report)[1]
        assert os.spawnlp(os.P_WAIT, "cp", "cp", "-a", base, folder / "cache/images") == 0
        for path in (folder, *folder.rglob("*")):
            os.chown(path, UID, UID)
        private_tun = "mount -t tmpfs none /dev/net && mknod -m 666 /dev/net/tun c 10 200"
        group = UID if ENGINE == "qemu-emulated" else os.stat("/dev/kvm").st_gid
        become = f"setpriv --reuid {UID} --regid {UID} --groups {group} --bounding-set=-all"
        wrapper = ["unshare", "--mount", "sh", "-c", f'{private_tun} && exec {become} "$@"', "sh"]
        env = {"PADDOCK_CACHE": f"{name}/cache"}
        yield folder, {"program": folder / "paddock", "wrapper": wrapper, "env": env}


@pytest.fixture(params=["as-invoked", pytest.param("ordinary-user", marks=pytest.mark.root)])
def host(request, own_server):
    if request.param == "as-invoked":
        return own_server()
    folder, options = request.getfixturevalue("ordinary_user")
    home = Path(tempfile.mkdtemp(dir=folder))
    os.chown(home, UID, UID)
    return own_server(home=home, **options)


@pytest.mark.brief
def test_the_vmm_has_namespaces_of_its_own_and_no_privilege(host):
    pids = [host.create().vmm_pid() for _ in range(2)]
    for kind in ("user", "mnt", "pid", "ipc", "net", "uts", "cgroup"):
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (*pids, host.process.pid)}) == 3
    for thread in Path(f"/proc/{pids[0]}/task").iterdir():
        status = proc_status(thread.name)
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert {int(status[f"Cap{name}"], 16) for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert Path(f"/proc/{pids[0]}/environ").read_bytes() == b""

    uids = [proc_status(pid)["Uid"].split()[0] for pid in (*pids, host.process.pid)]
    assert len(set(uids)) == (3 if uids[2] == "0" else 1)


def test_the_vmm_reaches_no_other_file_no_key_and_no_process(host):
    own, other = host.create(), host.create()
    pid, other_pid = own.vmm_pid(), other.vmm_pid()
    root = Path(f"/proc/{pid}/root")
    assert {path.name for path in root.iterdir()} <= {
        "dev",
        "etc",
        "lib",
        "lib64",
        "proc",
        "run",
        "usr",
        "vm",
    }
    assert [path.name for path in root.glob("proc/[0-9]*")] == ["1"]
    visible = {
        str(path.relative_to(root)) for name in ("dev", "etc", "run", "vm") for path in root.glob(name + "/*")
    }
    allowed = {"dev/null", "etc/ld.so.cache", "vm/scratch", "vm/template0"}
    if ENGINE != "qemu-emulated":
        allowed |= {"dev/kvm"}
    if ENGINE == "firecracker":
        allowed |= {"dev/net", "vm/firecracker", "vm/memory", "run/api.sock", "run/vsock.sock"}
    assert visible <= allowed
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        target = os.readlink(descriptor)
        assert target.startswith(
            ("socket:", "pipe:", "anon_inode:", "/memfd:", "/vm/", "/dev/null", "/dev/kvm")
        ) or target.endswith("/tun")
        assert not stat.S_ISDIR(descriptor.stat().st_mode)

    secrets = [host.home / "api_key", host.home / "paddock.db", other.machine() / "scratch.ext4"]
    secrets += [Path(f"/proc/{other_pid}/mem"), Path("/etc/passwd")]
    with Inside(pid) as vmm:
        scratch = vmm.call("open", "/vm/scratch", os.O_RDWR)
        assert scratch >= 0  # The control.
        blocks = (root / "vm/scratch").stat().st_blocks
        vmm.call("fallocate", scratch, 1, 2**40, 2**26)  # Space beyond the file's end.
        assert (root / "vm/scratch").stat().st_blocks < blocks + 2**16
        for secret in secrets:
            assert secret.exists()
            for prefix in ("", "/..", "/vm/../..", "/proc/1/root", "/proc/1/cwd/.."):
                assert vmm.call("open", f"{prefix}{secret}", os.O_RDONLY) == -errno.ENOENT
        for path in ("/new", "/vm/new", "/usr/lib/new"):
            assert vmm.call("open", path, os.O_WRONLY | os.O_CREAT, 0o600) in (-errno.EROFS, -errno.EACCES)
        assert vmm.call("kill", other_pid, 0) == -errno.EPERM
        assert vmm.call("ptrace", 0, 0, 0, 0) == -errno.EPERM
        assert vmm.call("fork") == -errno.EPERM
    assert other.run(["echo", "hi"]).text == "hi"


def test_the_vmm_cannot_alter_the_template(host):
    sandbox = host.create()
    pid = sandbox.vmm_pid()
    shared = {
        int(link.name): os.readlink(link)
        for link in Path(f"/proc/{pid}/fd").iterdir()
        if os.readlink(link).startswith(("/memfd:memory", "/memfd:devices", "/vm/template0", "/vm/memory"))
    }
    memory = "/vm/memory" if ENGINE == "firecracker" else "/memfd:memory (deleted)"
    assert {memory, "/vm/template0"} <= set(shared.values())
    with Inside(pid) as vmm:
        assert vmm.call("open", "/vm/template0", os.O_RDONLY) >= 0  # The control.
        assert vmm.call("open", "/vm/template0", os.O_RDWR) < 0
        assert vmm.call("chmod", "/vm/template0", 0o666) < 0
        for held in shared:
            reopened = vmm.call("open", f"/proc/self/fd/{held}", os.O_RDWR)
            for fd in (held, *([reopened] if reopened >= 0 else [])):
                assert vmm.call("write", fd, "poison", 6) < 0
                assert vmm.call("mmap", 0, 4096, mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0) < 0
                held_file = Path(f"/proc/{pid}/fd/{held}")
                blocks = held_file.stat().st_blocks
                vmm.call("fallocate", fd, 3, 0, 2**30)  # Punching a hole.
                assert held_file.stat().st_blocks >= blocks
                assert vmm.call("ftruncate", fd, 0) < 0
                assert vmm.call("fchmod", fd, 0) < 0
            assert vmm.call("open", f"/proc/self/fd/{held}", os.O_RDWR | os.O_TRUNC) < 0
    assert host.create().run(["python3", "-c", "print(6*7)"]).text == "42"


def test_nothing_leaves_the_guest_or_the_vmm(host):
    sandbox = host.create()
    pid = sandbox.vmm_pid()
    net = Path(f"/proc/{pid}/net")
    assert sorted(line.split(":")[0].strip() for line in (net / "dev").read_text().splitlines()[2:]) == [
        "lo",
        "tap0",
    ]
    with Inside(pid) as vmm:
        assert (
            vmm.call("ioctl", 3, 0x8912, "") == -errno.EPERM
        )  # SIOCGIFCONF, on a socket that the host made.
        for family in (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX, socket.AF_PACKET, socket.AF_VSOCK):
            assert vmm.call("socket", family, socket.SOCK_DGRAM, 0) == -errno.EPERM

    flood = """
import socket
raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
raw.bind(('eth0', 0))
for _ in range(50): raw.send(b'\\xff' * 6 + b'\\x02' * 6 + b'\\x88\\xb5' + bytes(60))
print(open('/sys/class/net/eth0/statistics/rx_packets').read())
"""
    assert sandbox.run(["python3", "-c", flood], user="root").text == "0"
    port = host.address.split(":")[1]
    assert sandbox.run(["curl", "-s", f"http://127.0.0.1:{port}/openapi.json"]).exit["exit_code"] == 7


def test_the_whole_job_works_for_this_user(host):
    assert host.cli("doctor").returncode == 0
    assert stat.S_IMODE((host.home / "api_key").stat().st_mode) == 0o600
    assert stat.S_IMODE((host.home / "paddock.db").stat().st_mode) == 0o600
    sandbox = host.create()
    sandbox.run("echo kept >file").text
    host.stop(9)
    assert host.cli("run", "--", "python3", "-c", "print(6*7)").stdout == b"42\n"
    host.start()
    assert host.cli("exec", sandbox.id, "--", "cat", "file").stdout == b"kept\n"
    assert host.cli("rm", sandbox.id).returncode == 0
    assert host.machines() == []


@pytest.mark.root
def test_egress_and_its_selftest_work_for_an_ordinary_user(ordinary_user):
    folder, options = ordinary_user
    home = Home(tempfile.mkdtemp(dir=folder), **options)
    os.chown(home.home, UID, UID)
    process = home.popen("egress", "selftest", "E3", "E11", "E43")
    report, errors = process.communicate(timeout=5 * PATIENCE)
    assert b"3 of 3 cases held" in report, (report + errors).decode()
