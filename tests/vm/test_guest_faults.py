"""A guest that exhausts itself gets a named cause. One that breaks fails alone."""

import os
import signal

import pytest

from harness import is_alive, wait_until


def wait_for_no_processes_of_user(sandbox):
    count = ["pgrep", "-c", "-u", "user"]
    wait_until(lambda: sandbox.run(count, user="root").stdout == b"0\n", "the bomb to end")


def test_out_of_memory(sandbox):
    hog = "keep = []\nwhile True: keep.append(b'x' * 20_000_000)"
    ended = sandbox.run(["python3", "-c", hog]).exit
    assert (ended["cause"], ended["exit_code"]) == ("out_of_memory", 137)
    after = sandbox.run("echo alive; exit 1")
    assert after.stdout == b"alive\n" and "cause" not in after.exit


@pytest.mark.parametrize("disk_mib", [1, 64])
def test_full_disk(server, disk_mib):
    sandbox = server.create(resources={"disk_mib": disk_mib})
    result = sandbox.run("cat /dev/zero >big", user="root")
    assert result.exit["cause"] == "disk_full" and b"No space left" in result.stderr
    assert sandbox.run(["echo", "alive"]).text == "alive"
    assert sandbox.run("rm big && echo freed >small && cat small", user="root").text == "freed"
    sandbox.delete()


@pytest.mark.parametrize(
    "bomb",
    [
        "bomb() { bomb | bomb; }; bomb",
        "exec perl -e 'fork while 1'",
    ],
)
def test_forking_without_end(sandbox, bomb):
    assert sandbox.run(bomb).exit["cause"] in ("process_limit", "out_of_memory")
    assert sandbox.run(["echo", "alive"]).text == "alive"
    wait_for_no_processes_of_user(sandbox)


def test_a_fork_bomb_in_the_background_is_put_out(sandbox):
    sandbox.run("bomb() { bomb | bomb & }; bomb")
    assert sandbox.run(["echo", "alive"]).text == "alive"
    wait_for_no_processes_of_user(sandbox)


def test_killing_everything_spares_the_agent(sandbox):
    sandbox.run("kill -KILL 1; kill -STOP 1; kill -KILL -1", user="root")
    assert sandbox.run(["echo", "alive"]).text == "alive"


# Root can borrow the agent's descriptor for the link.
GARBAGE = """
import ctypes, os, time
links = {{int(n): os.readlink('/proc/1/fd/' + n) for n in os.listdir('/proc/1/fd')}}
fd = max(n for n in links if 'vport' in links[n] or 'socket' in links[n])
port = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), fd, 0)
os.write(port, {})
time.sleep(1000)
"""


@pytest.mark.parametrize(
    "script, reason, named",
    [
        ("open('/proc/sysrq-trigger', 'w').write('c')", "guest_panicked", "sysrq triggered crash"),
        ("open('/proc/sysrq-trigger', 'w').write('o')", "guest_powered_off", "powered"),
        ("open('/proc/sysrq-trigger', 'w').write('b')", "guest_rebooted", "reset"),
        (GARBAGE.format("b'garbage' * 100"), "guest_protocol_error", "malformed"),
        (
            GARBAGE.format("bytes([0xa3, 0, 0, 255, 255, *[255] * 8, 0xaf])"),
            "guest_protocol_error",
            "never sent",
        ),
    ],
    ids=["panic", "power-off", "reboot", "garbage", "false-acknowledgement"],
)
@pytest.mark.engine
def test_a_broken_guest_fails_alone_with_a_reason(server, sandbox, script, reason, named):
    neighbour = server.create()
    vmm = sandbox.vmm_pid()
    bystander = sandbox.start(["sleep", "1000"])
    bystander.until("process_started")
    sandbox.start(["python3", "-c", script], user="root").finish()

    assert reason in bystander.finish().first("error")["message"]
    failure = sandbox.wait_for_failure()
    assert failure["reason"] == reason and named in failure["message"]
    assert sandbox.get()["failure_code"] == "runtime_failure"
    assert not is_alive(vmm)
    refused = server.call("POST", sandbox.path + "/commands", {"command": ["true"]})
    assert (refused.status, refused.details) == (409, {"reason": "sandbox_not_running", "state": "failed"})
    assert neighbour.run(["echo", "alive"]).text == "alive"
    neighbour.delete()


@pytest.mark.engine
def test_a_vmm_that_dies_is_named(sandbox):
    os.kill(sandbox.vmm_pid(), signal.SIGKILL)
    failure = sandbox.wait_for_failure()
    assert failure["reason"] == "vmm_exited" and "SIGKILL" in failure["message"]


@pytest.mark.parametrize(
    "script, reason",
    [
        ("echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger", "guest_panicked"),
        ("python3 -c 'import ctypes; ctypes.CDLL(None).reboot(0xCDEF0123)'", "guest_unresponsive"),
    ],
    ids=["panic-without-reset", "halt"],
)
def test_a_guest_that_falls_silent_fails(own_server, script, reason):
    server = own_server('pool.size = 0\nlimits.guest_silence = "10s"')
    quiet, sandbox = server.create(), server.create()
    waiting = quiet.start(["sleep", "1000"])
    assert reason in sandbox.run(script, user="root").first("error")["message"]
    assert sandbox.wait_for_failure()["reason"] == reason
    assert quiet.get()["state"] == "running"
    waiting.close()


def test_a_kernel_that_rewrites_its_own_code_goes_on(sandbox):
    """Each switch patches the code of timers, while the other CPU runs it."""
    script = """
import os, time
if os.fork() == 0:
    os.sched_setaffinity(0, {1})
    while True: time.sleep(1e-5)
os.sched_setaffinity(0, {0})
for turn in range(1000):
    with open("/proc/sys/kernel/timer_migration", "w") as setting: setting.write(str(turn % 2))
print("alive")
"""
    assert sandbox.run(["python3", "-c", script], user="root").text == "alive"
