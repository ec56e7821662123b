"""What each engine must do for itself, and how one is chosen."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import ENGINE, PATIENCE, Home, Sandbox, is_alive, proc_status, real_cache, wait_until

pytestmark = pytest.mark.engine
on_kvm = pytest.mark.skipif(ENGINE == "qemu-emulated", reason="needs KVM; ./dev lab has it")
on_firecracker = pytest.mark.skipif(ENGINE != "firecracker", reason="only Firecracker has this")


@pytest.mark.brief
def test_fc_is_accepted_and_the_real_engine_is_reported(server):
    sandbox = server.create(runtime="fc")
    assert sandbox.get()["engine"] == server.status()["engine"] == ENGINE
    program = os.readlink(f"/proc/{sandbox.vmm_pid()}/exe")
    descriptors = [os.readlink(link) for link in Path(f"/proc/{sandbox.vmm_pid()}/fd").iterdir()]
    assert ("firecracker" in program) == (ENGINE == "firecracker")
    assert ("anon_inode:kvm-vm" in descriptors) == (ENGINE != "qemu-emulated")
    randomised = sandbox.run(["cat", "/proc/sys/kernel/randomize_va_space"]).text != "0"
    assert randomised == (ENGINE != "qemu-emulated")
    assert not {"vmx", "svm"} & set(sandbox.run(["cat", "/proc/cpuinfo"]).text.split())
    assert f"Engine: {ENGINE} (".encode() in server.cli("doctor").stdout
    sandbox.delete()


@pytest.mark.brief
def test_the_vmm_has_its_own_seccomp_filter_on_top_of_the_jails(server, sandbox):
    inherited = int(proc_status(server.process.pid)["Seccomp_filters"])
    threads = [proc_status(task.name) for task in Path(f"/proc/{sandbox.vmm_pid()}/task").iterdir()]
    filters = {t["Name"]: int(t["Seccomp_filters"]) - inherited for t in threads if "kvm-" not in t["Name"]}
    assert set(filters.values()) == {2}, filters


def test_memory_that_a_guest_frees_goes_back_to_the_host(server, sandbox):
    pid = sandbox.vmm_pid()

    def resident_mib():
        return int(proc_status(pid)["RssAnon"].split()[0]) // 1024

    sandbox.run(
        "echo kept >/dev/shm/kept; fallocate -l 200M /dev/shm/large && shred -n 0 -z /dev/shm/large"
    ).text
    full = resident_mib()
    sandbox.run(["rm", "/dev/shm/large"]).text
    wait_until(lambda: resident_mib() < full - 150, "the memory to come back")
    assert sandbox.run(
        "head -c 50M /dev/zero | tee /dev/shm/again | cksum; cat /dev/shm/kept"
    ).text.split() == ["3525308160", "52428800", "kept"]


def test_the_disk_and_the_network_are_limited(own_server):
    server = own_server("pool.size = 0\n[limits]\ndisk_mib_per_second = 2\nnetwork_mib_per_second = 0.02")
    sandbox = server.create()
    # Ten seconds' worth may go at once, so twenty take at least ten.
    started = time.monotonic()
    sandbox.run("dd if=/dev/zero of=file bs=1M count=44 oflag=direct").text
    assert time.monotonic() - started > 10
    if ENGINE == "firecracker":
        send = """
import socket, time
raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
raw.bind(('eth0', 0))
started = time.monotonic()
for _ in range(330): raw.send(b'\\xff' * 6 + b'\\x02' * 6 + b'\\x88\\xb5' + bytes(1400))
print(time.monotonic() - started)
"""
        assert float(sandbox.run(["python3", "-c", send], user="root").text) > 5


def cgroup_of(pid):
    return Path("/sys/fs/cgroup" + Path(f"/proc/{pid}/cgroup").read_text().split("0::")[1].strip())


def counter(file, name):
    return int(dict(line.split() for line in file.read_text().splitlines())[name])


@pytest.mark.brief
def test_each_vmm_is_limited_by_a_cgroup_that_goes_with_it(server):
    if b"each VM is limited" not in server.cli("doctor").stdout:
        pytest.skip("this host delegates no cgroup v2; ./dev lab has one")
    sandboxes = [server.create(), server.create()]
    groups = [cgroup_of(sandbox.vmm_pid()) for sandbox in sandboxes]
    assert len({*groups, cgroup_of(server.process.pid)}) == 3
    limits = {name: (groups[0] / name).read_text().strip() for name in ("cpu.max", "memory.max", "pids.max")}
    assert limits == {"cpu.max": "250000 100000", "memory.max": str(3584 * 2**20), "pids.max": "256"}

    # On one core, a sandbox with both vCPUs busy gets no more than its neighbour with one.
    for sandbox, loops in zip(sandboxes, (2, 1)):
        spin = "taskset -c $cpu sh -c 'while :; do :; done' &>/dev/null &"
        sandbox.run(f"for cpu in $(seq 0 {loops - 1}); do {spin} done").text
        for thread in Path(f"/proc/{sandbox.vmm_pid()}/task").iterdir():
            os.sched_setaffinity(int(thread.name), {min(os.sched_getaffinity(0))})
    time.sleep(5)
    before = [counter(group / "cpu.stat", "usage_usec") for group in groups]
    time.sleep(5)
    greedy, modest = (counter(group / "cpu.stat", "usage_usec") - used for group, used in zip(groups, before))
    assert 0.7 < greedy / modest < 1.4
    for sandbox in sandboxes:
        sandbox.delete()
    assert not any(group.exists() for group in groups)


@on_firecracker
def test_a_guests_user_cannot_take_over_the_link(sandbox):
    attempt = """
import socket
link = socket.socket(socket.AF_VSOCK)
link.connect((1, 1))
print(link.recv(1))
"""
    sandbox.run(["modprobe", "vsock_loopback"], user="root").text
    assert sandbox.run(["python3", "-c", attempt]).text == "b''"


@on_firecracker
def test_a_crash_in_the_middle_of_a_capture_is_repaired(own_server):
    server = own_server()
    sandbox = server.create()
    socket = f"/proc/{sandbox.vmm_pid()}/root/run/api.sock"
    server.stop(signal.SIGKILL)
    pause = ["curl", "-fsS", "--unix-socket", socket, "-XPATCH", "-d", '{"state":"Paused"}', "http://vmm/vm"]
    subprocess.run(pause, check=True)
    server.start()
    assert sandbox.run(["echo", "hi"]).text == "hi"


@on_kvm
def test_a_server_adopts_the_sandboxes_of_another_engine(own_server):
    server = own_server()
    sandbox = server.create()
    vmm = sandbox.vmm_pid()
    server.stop()
    (server.home / "config.toml").write_text('engine = "qemu-emulated"\npool.size = 0')
    server.start()
    assert Sandbox(server, sandbox.id).run(["echo", "hi"]).text == "hi" and sandbox.get()["engine"] == ENGINE
    sandbox.delete()
    assert not is_alive(vmm)


@pytest.fixture
def automatic(tmp_path):
    """An installation on "auto" that has chosen nothing yet."""
    cache = tmp_path / "cache"
    cache.mkdir()
    for shared in ("images", "snapshots"):
        (real_cache() / shared).mkdir(exist_ok=True)
        (cache / shared).symlink_to(real_cache() / shared)
    return lambda **env: Home(tmp_path / "home", engine="auto", env={"PADDOCK_CACHE": str(cache), **env})


@on_kvm
def test_auto_tries_an_engine_once(automatic):
    home = automatic(**({} if ENGINE == "firecracker" else {"PADDOCK_FIRECRACKER": "/nowhere"}))
    first, second = (home.cli("run", "--", "echo", "hi") for _ in range(2))
    assert first.stdout == second.stdout == b"hi\n"
    assert f"trying the engine {ENGINE}" in first.stderr and "emulating" not in first.stderr
    assert second.stderr == ""
    assert b"has passed its trial" in home.cli("doctor").stdout


@on_kvm
def test_auto_passes_over_an_engine_that_fails_its_trial(automatic, tmp_path):
    broken = tmp_path / "firecracker"
    broken.write_text("#!/bin/sh\necho Firecracker v1.16.1\n")
    broken.chmod(0o755)
    home = automatic(PADDOCK_FIRECRACKER=str(broken))
    first, second = (home.cli("run", "--", "echo", "hi") for _ in range(2))
    assert first.stdout == second.stdout == b"hi\n"
    assert "trying the engine firecracker" in first.stderr and "trying" not in second.stderr
    report = home.cli("doctor").stdout
    assert b"a trial failed" in report and b"Engine: qemu-kvm" in report

    broken.write_text("#!/bin/sh\necho Firecracker v1.4.0\n")
    assert b"1.16 or a later" in home.cli("doctor").stdout


@pytest.mark.skipif(ENGINE != "qemu-emulated", reason="needs a host without KVM")
def test_without_kvm_emulation_is_never_silent(automatic, tmp_path):
    home = automatic()
    if b"Engine: qemu-emulated" not in home.cli("doctor").stdout:
        pytest.skip("needs a host without KVM")
    first, second = (home.cli("run", "--", "echo", "hi") for _ in range(2))
    assert "emulating the CPU" in first.stderr and second.stderr == ""
    terminal, its_other_end = os.openpty()
    assert home.popen("run", "--", "true", stderr=its_other_end).wait(PATIENCE) == 0
    assert b"emulating the CPU" in os.read(terminal, 1000)

    exposed = home.cli("serve", "--listen", "0.0.0.0:0")
    assert exposed.returncode == 125 and 'engine = "qemu-emulated"' in exposed.stderr
    named = Home(tmp_path / "named", engine="qemu-kvm").cli("run", "--", "true")
    assert named.returncode == 125 and "qemu-kvm: " in named.stderr
    assert b"official release v1.16.1" in home.cli("doctor").stdout
