"""The base template, its snapshots and the warm pool."""

import concurrent.futures
import contextlib
import http.server
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest

from harness import ENGINE, Home, data_of, is_alive, real_cache, vmm_pid, wait_until

PIP_INSTALL = r"""
set -e
mkdir -p wheel/greet-1.dist-info && cd wheel
echo 'def main(): print("installed")' >greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' >greet-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >greet-1.dist-info/WHEEL
printf '[console_scripts]\ngreet = greet:main\n' >greet-1.dist-info/entry_points.txt
touch greet-1.dist-info/RECORD
python3 -m zipfile -c ../greet-1-py3-none-any.whl *
cd .. && pip install -q --no-index greet-1-py3-none-any.whl && greet
"""


@pytest.mark.parametrize(
    "script, expected",
    [
        (". /etc/os-release; echo $ID $VERSION_ID", "debian 13"),
        ("sudo -n id -u 2>&1", "0"),
        (PIP_INSTALL, "installed"),
        (
            """mkdir p; echo '{"name":"p","version":"1.0.0","bin":"p.js"}' >p/package.json
        printf '#!/usr/bin/env node\\nconsole.log(6*7)' >p/p.js
        npm install -g --offline --no-audit --silent ./p && p""",
            "42",
        ),
        ("echo 'int main() { __builtin_puts(\"built\"); }' >a.cpp; make -s a && ./a", "built"),
        ("git init -q r && git -C r rev-parse --is-inside-work-tree", "true"),
        ("curl -s file:///etc/ssl/certs/ca-certificates.crt | head -1", "-----BEGIN CERTIFICATE-----"),
        ('sudo python3 -c \'import os; os.rename("/usr/share/doc", "/usr/share/d")\' && echo moved', "moved"),
        ("unshare --user --map-root-user --pid --fork --mount-proc id -u", "0"),
    ],
    ids=["debian", "sudo", "pip", "npm", "c++", "git", "curl", "rename", "namespaces"],
)
def test_the_tools_work(sandbox, script, expected):
    assert sandbox.run(script).text == expected


@pytest.mark.engine
def test_clones_of_one_snapshot_differ_and_know_the_time(server):
    server.wait_for_full_pool()
    time.sleep(2)  # The pooled guests' clocks stand still meanwhile.
    with concurrent.futures.ThreadPoolExecutor(5) as clients:
        sandboxes = list(clients.map(lambda _: server.create(), range(5)))
    assert {sandbox.get()["from_pool"] for sandbox in sandboxes} == {True, False}
    script = """date +%s.%N; od -An -N16 -tx8 /dev/urandom
                cat /proc/sys/kernel/random/boot_id /etc/machine-id; hostname"""
    facts = []
    for sandbox in sandboxes:
        before = time.time()
        clock, *rest = sandbox.run(script).text.splitlines()
        assert before - 0.5 < float(clock) < time.time() + 0.5
        assert len(rest) == 4 and len(rest[2]) == 32
        facts += rest
        assert server.call("GET", sandbox.path + "/processes")["data"] == []
        sandbox.delete()
    assert len(set(facts)) == len(facts)


@pytest.mark.engine
def test_a_write_stays_in_its_sandbox_and_fsync_reaches_the_host(server, sandbox):
    marker = os.urandom(16).hex()
    machine = sandbox.machine()
    sandbox.run(f"echo {marker} >/etc/debian_version && sync /etc/debian_version", user="root").text
    assert marker.encode() in data_of(machine / "scratch.ext4")
    other = server.create()
    assert other.run(["cat", "/etc/debian_version"]).text.startswith("13")
    other.delete()


@pytest.mark.engine
@pytest.mark.brief
def test_a_pooled_create_has_finished_when_it_answers_and_the_pool_refills(server):
    server.wait_for_full_pool()
    pooled = server.machines()
    accepted = server.call("POST", "/v1/sandboxes", {"template": "seed:latest", "runtime": "fc"})
    assert accepted["operation"]["state"] == "succeeded"
    sandbox = server.call("GET", "/v1/sandboxes/" + accepted["sandbox_id"])
    assert (sandbox["state"], sandbox["from_pool"], sandbox["engine"]) == ("running", True, ENGINE)
    server.wait_for_full_pool()
    assert len(server.machines()) == len(pooled) + 1
    server.finish(server.call("DELETE", "/v1/sandboxes/" + accepted["sandbox_id"]))


def test_the_pool_is_on_by_default_and_replaces_a_vm_that_dies(own_server):
    server = own_server("")
    server.wait_for_full_pool()
    assert server.status()["pool_ready"] == 4
    victim = server.machines()[0]
    os.kill(vmm_pid(victim), signal.SIGKILL)
    wait_until(lambda: not victim.exists(), "the dead VM to be cleared")
    server.wait_for_full_pool()
    assert all(server.create().run(["echo", "hi"]).text == "hi" for _ in range(4))

    pids = [vmm_pid(machine) for machine in server.machines() if (machine / "vmm.pid").exists()]
    assert server.stop() == 0
    assert len(server.machines()) == sum(map(is_alive, pids)) == 4  # The sandboxes, and none of the pool.


@pytest.fixture
def cache(tmp_path):
    """A cache with the template, and no snapshots yet."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/images").symlink_to(real_cache() / "images")
    return tmp_path / "cache"


def snapshots(cache):
    return sorted(path for path in cache.glob("snapshots/*") if path.name != "locks")


def test_a_size_is_snapshotted_once_and_unloaded_when_idle(own_server, cache):
    server = own_server('pool.size = 0\ntemplates.unload_after = "1s"\n', env={"PADDOCK_CACHE": str(cache)})
    body = {"template": "base", "resources": {"vcpu": 1, "memory_mib": 600}}
    for accepted in [server.call("POST", "/v1/sandboxes", body) for _ in range(2)]:
        server.finish(accepted)
    [snapshot] = snapshots(cache)
    made_at = (snapshot / "memory").stat().st_mtime_ns

    time.sleep(2)
    assert server.status()["loaded_snapshots"] == 1  # In use.
    for sandbox_id in server.listed():
        server.finish(server.call("DELETE", "/v1/sandboxes/" + sandbox_id))
    wait_until(lambda: server.status()["loaded_snapshots"] == 0, "the snapshot to be unloaded")
    wait_until(
        lambda: not [d for d in server.descriptors() if "memfd:memory" in d or "memfd:devices" in d],
        "its memory to be freed",
        5,
    )

    cpus, memory = server.create(**body).run("nproc; free -m | awk '/Mem/ {print $2}'").text.split()
    assert cpus == "1" and 500 < int(memory) <= 600
    assert snapshots(cache) == [snapshot] and (snapshot / "memory").stat().st_mtime_ns == made_at


def test_a_killed_first_run_and_concurrent_ones_leave_nothing_broken(tmp_path, cache):
    home = Home(tmp_path / "home", env={"PADDOCK_CACHE": str(cache)})
    killed = home.popen("run", "--", "true")
    pid_file = wait_until(
        lambda: [p for p in home.home.glob("runs/*/machines/*/vmm.pid") if p.read_text()], "a boot"
    )
    vmm = vmm_pid(pid_file[0].parent)
    killed.kill()
    killed.communicate()
    wait_until(lambda: not is_alive(vmm), "the VMM to die with its owner")
    assert [path.suffix for path in snapshots(cache)] == [".draft"]

    runs = [home.popen("run", "--", "echo", str(i)) for i in range(3)]
    outputs = [run.communicate() for run in runs]
    assert [stdout for stdout, _ in outputs] == [b"0\n", b"1\n", b"2\n"]
    assert sum(b"booting" in stderr for _, stderr in outputs) == 1
    assert [path.suffix for path in snapshots(cache)] == [""]
    assert list(home.home.glob("runs/*")) == []


@pytest.fixture
def mirror():
    """Stands in for Debian's mirror, as a proxy that stalls until it is told to refuse."""
    asked, refuse = threading.Event(), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            refuse.wait(60)
            with contextlib.suppress(OSError):
                self.send_error(403)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}", asked, refuse
        refuse.set()
        proxy.shutdown()


@pytest.mark.root
def test_an_interrupted_or_failed_template_build_leaves_nothing(tmp_path, mirror):
    proxy, asked, refuse = mirror
    scratch = Path(f"/tmp/paddock-test-{os.getpid()}")
    scratch.mkdir(mode=0o755)
    env = {"PADDOCK_CACHE": str(tmp_path / "cache"), "http_proxy": proxy, "TMPDIR": str(scratch)}
    home = Home(tmp_path / "home", env=env)

    def leftovers():
        return [*scratch.iterdir(), *tmp_path.glob("cache/images/base*"), *home.home.glob("runs/*")]

    try:
        interrupted = home.popen("run", "--", "true")
        assert asked.wait(60)
        assert b"making the base template" in interrupted.stderr.readline()
        interrupted.send_signal(signal.SIGINT)
        interrupted.communicate(timeout=60)
        assert (interrupted.returncode, leftovers()) == (130, [])

        refuse.set()
        failed = home.cli("run", "--", "true")
        assert (failed.returncode, leftovers()) == (125, [])
        assert "cannot make the base template" in failed.stderr and "403" in failed.stderr
    finally:
        shutil.rmtree(scratch)
