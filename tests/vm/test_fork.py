"""Live forks: what a child has of its parent, and what it has of its own."""

import concurrent.futures
import os
import random
import threading
from pathlib import Path

import pytest

from harness import PATIENCE, Sandbox, vmm_pid, wait_until
from lifecycles import at_once, count, output_of, policy, set_policy, start_counter, update

IDENTITY = (
    "hostname; cat /etc/machine-id /proc/sys/kernel/random/{boot_id,uuid}; head -c 16 /dev/urandom | base64"
)
FROM_DISK = "sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; "


@pytest.fixture(autouse=True)
def no_children_left(server):
    yield
    for sandbox_id in server.listed():
        Sandbox(server, sandbox_id).delete()


@pytest.mark.parametrize("verb", [pytest.param("wake", marks=pytest.mark.engine), "pause", "suspend"])
@pytest.mark.parametrize("how_many", [1, 2])
def test_children_begin_as_their_parent_and_nobody_sees_anothers_writes(server, sandbox, verb, how_many):
    start_counter(sandbox, 100)
    sandbox.run("echo old >synced; sync; echo old >unsynced").text
    state = sandbox.act(verb)["result"]["state"]
    children = sandbox.fork(how_many)
    assert sandbox.get()["state"] == state and server.call("GET", sandbox.path + "/snapshots")["data"] == []
    assert {(c.get()["state"], c.get()["parent_id"]) for c in children} == {("running", sandbox.id)}

    # A child writes before the parent does, and another after it. Both files are changed in place.
    family = [children[0], sandbox, *children[1:]]
    for number, member in enumerate(family, 1):
        member.act("wake")
        assert member.run(FROM_DISK + "cat *").text.split() == ["old", "old"]
        member.run(f"for name in synced unsynced z{number}; do echo is{number} 1<>$name; done; sync").text
        assert count(member, number) == 100 + number
    for number, member in enumerate(family, 1):
        assert member.run(FROM_DISK + "cat *").text.split() == [f"is{number}"] * 3
        assert count(member) == 100 + number


@pytest.mark.engine
def test_each_child_has_its_own_names_and_entropy_from_its_first_command(sandbox):
    names = sandbox.run(IDENTITY).text.split()[:3]
    family = [*sandbox.fork(3), sandbox]
    identities = [member.run(IDENTITY).text.split() for member in family]
    assert len({value for identity in identities for value in identity}) == 5 * len(family)
    assert [identity[0] for identity in identities] == ["sbx-" + member.id[-12:] for member in family]
    assert identities[-1][:3] == names
    assert family[0].run("grep -o 'sbx-.*' /etc/hosts").text == identities[0][0]


def test_a_child_inherits_settings_unless_the_request_gives_others(server):
    def settings(sandbox):
        shown = sandbox.get()
        network = server.call("GET", sandbox.path + "/network-policy").body
        variables = sandbox.run("echo $A $B $C").text
        return (
            shown["name"],
            shown["metadata"],
            shown["idle_timeout"],
            "example.com" in str(network),
            variables,
        )

    parent = server.create(
        name="parent",
        env={"A": "a", "B": "b"},
        metadata={"of": "parent"},
        idle_timeout="1h",
        network_policy={"egress": {"default_action": "deny", "allow": ["example.com"]}},
    )
    before = settings(parent)
    assert before == ("parent", {"of": "parent"}, "3600s", True, "a b")
    [same] = parent.fork()
    [other] = parent.fork(
        name="other",
        env={"B": "2", "C": "3"},
        metadata={"n": 1},
        idle_timeout="2h",
        network_policy={"egress": {"default_action": "deny"}},
    )
    assert settings(other) == ("other", {"n": 1}, "7200s", False, "a 2 3")
    assert settings(parent) == settings(same) == before
    update(parent, metadata={})
    set_policy(parent, policy(("pause", 0.1)))
    parent.wait_for_state("paused")
    assert settings(same) == before


def test_a_child_has_its_parents_processes_but_not_its_sessions(server, sandbox):
    stream = sandbox.start("read line; echo $line | tee got", open_stdin=True)
    pid = stream.until("process_started")["pid"]
    fed, killed = sandbox.fork(2)
    for child in (fed, killed):
        assert [p["pid"] for p in server.call("GET", child.path + "/processes")["data"]] == [pid]
    server.call("POST", fed.process_path(stream) + ":input", b"child\n")
    server.call("POST", killed.process_path(stream) + ":kill")
    for child, code in ((fed, 0), (killed, 137)):
        wait_until(lambda: "exit_code" in server.call("GET", child.process_path(stream)).body, "it to end")
        assert server.call("GET", child.process_path(stream))["exit_code"] == code
    assert fed.run("cat got").text == "child"

    own = server.call("POST", fed.path + "/commands", {"command": ["hostname"]}).body
    for command, other in ((own, stream.command), (stream.command, own)):
        token = {"authorization": "Bearer " + other["attach"]["token"]}
        assert server.call("GET", command["attach"]["events_url"], None, token).status == 403
    server.call("POST", sandbox.process_path(stream) + ":input", b"parent\n")
    assert stream.finish().text == "parent"


def test_a_childs_command_does_not_wait_for_its_parents_reader(server, sandbox):
    stream = sandbox.start("read; head -c 20000000 /dev/zero", open_stdin=True)
    stream.until("process_started")
    [child] = sandbox.fork()
    server.call("POST", child.process_path(stream) + ":input", b"\n")
    # A reader that has been cut off is waited for for a minute.
    wait_until(lambda: "exit_code" in server.call("GET", child.process_path(stream)).body, "it to end", 45)
    stream.close()


@pytest.mark.parametrize("verb", ["wake", "suspend"])
def test_descendants_outlive_their_ancestors_and_suspend_and_wake(own_server, verb):
    server = own_server()
    ancestor = server.create()
    start_counter(ancestor)
    for generation in range(1, 4):
        ancestor.run(f"echo {generation} >>line").text
        assert count(ancestor, 1) == generation
        ancestor.act(verb)
        heir, sibling = ancestor.fork(2)
        ancestor.delete()
        sibling.delete()
        ancestor = heir
    name = heir.run(["hostname"]).text
    heir.act("suspend")
    server.stop()  # With it goes the disk that was kept, so all must come from the store.
    server.start()
    heir.act("wake")
    assert heir.run(FROM_DISK + "cat line; hostname").text.split() == ["1", "2", "3", name]
    assert count(heir) == 3
    heir.delete()
    wait_until(lambda: not [*server.home.glob("blobs/*/*"), *server.machines()], "everything to be freed")


@pytest.mark.engine
def test_the_parents_streams_carry_on_through_checkpoints_and_forks(server, sandbox):
    stream = sandbox.start(["cat"], open_stdin=True)
    stream.until("process_started")
    path, enough = sandbox.process_path(stream) + ":input", threading.Event()

    def upload():
        sent, blocks = bytearray(), random.Random(1)
        while not enough.is_set():
            block = blocks.randbytes(blocks.randrange(1, 200_000))
            assert server.call("POST", path, block).status == 200  # With no offset, nothing hides a repeat.
            sent += block
        server.call("POST", path + "?close=true", b"")
        return sent

    with concurrent.futures.ThreadPoolExecutor() as pool:
        uploading = pool.submit(upload)
        try:
            start = stream.until("stdout")["data"]
            reading = pool.submit(stream.finish)
            for memory in (True, False):
                sandbox.checkpoint(memory=memory)
                [child] = sandbox.fork()
                assert child.run(["echo", "hi"]).text == "hi"
        finally:
            enough.set()
        sent, result = uploading.result(PATIENCE), reading.result(PATIENCE)
    is_whole = start + result.stdout == sent
    assert is_whole and result.exit["exit_code"] == 0
    numbers = [event["id"] for event in result.events if "id" in event]
    assert numbers == list(range(2, len(numbers) + 2))


def test_a_capture_in_a_flood_of_output_stalls_neither_parent_nor_child(sandbox):
    stream = sandbox.start(["cat", "/dev/zero"])
    stream.until("stdout")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: sum(1 for _ in iter(lambda: stream.response.read(2**20), b"")))
        try:
            for _ in range(5):
                sandbox.checkpoint()
                [child] = sandbox.fork()
                assert [member.run(["echo", "hi"]).text for member in (child, sandbox)] == ["hi", "hi"]
                child.delete()
            assert not reading.done()
        finally:
            sandbox.delete()


def memory_of(machines):
    """In MiB: what the VMMs have each for itself, and that with their shares of the rest."""
    totals = {"Private": 0, "Pss:": 0}
    for machine in machines:
        for line in Path(f"/proc/{vmm_pid(machine)}/smaps_rollup").read_text().splitlines():
            for name in totals:
                totals[name] += int(line.split()[1]) / 1024 if line.startswith(name) else 0
    return tuple(totals.values())


FULL_SIZE = pytest.mark.skipif(
    os.environ.get("PADDOCK_TEST_FULL_SIZE") != "1", reason="takes minutes: set PADDOCK_TEST_FULL_SIZE=1"
)


@pytest.mark.parametrize("how_many, mib", [(8, 128), pytest.param(100, 1024, marks=FULL_SIZE)])
def test_children_share_their_parents_memory(own_server, how_many, mib):
    server = own_server("pool.size = 0\nadmission.memory_overcommit = 100\n")
    parent = server.create(resources={"memory_mib": max(1024, 3 * mib)})
    own_machine = set(server.machines())
    write = "import os, sys; block = os.urandom(2**20); [os.write(1, block) for _ in range(int(sys.argv[1]))]"
    # One byte of each page, since a page that no child has touched is in no child's figures.
    read = "import mmap, zlib; print(zlib.crc32(mmap.mmap(0, 0, prot=mmap.PROT_READ)[::4096]))"
    read = f"python3 -Sc '{read}' </dev/shm/data"

    def cost_with(changed):
        checksum = parent.run(f"python3 -Sc '{write}' {changed} >/dev/shm/data; {read}").text
        children = parent.fork(how_many)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            assert set(pool.map(lambda child: child.run(read).text, children)) == {checksum}
        cost = memory_of(set(server.machines()) - own_machine)
        for child in children:
            child.delete()
        return cost

    (idle_private, idle_total), (private, total) = cost_with(1), cost_with(mib)
    print(f"private: {idle_private:.0f} to {private:.0f} MiB; in all: {idle_total:.0f} to {total:.0f} MiB")
    assert private - idle_private < mib
    assert mib / 2 < total - idle_total < 2 * mib


def test_a_bad_fork_is_refused_and_a_repeated_one_makes_no_more(server, sandbox):
    path, key = sandbox.path + ":fork", {"idempotency-key": "fork " + sandbox.id}
    for body, status, field in [
        *(({"count": number}, 400, "count") for number in (0, -1, 101, 2**40)),
        ({"count": "2"}, 422, None),
        ({"count": 1.5}, 422, None),
        ({"name": "x" * 257}, 400, "name"),
        ({"env": {"A": "\0"}}, 400, "env"),
        ({"network_polcy": {}}, 422, None),
    ]:
        answer = server.call("POST", path, body)
        assert (answer.status, answer.details.get("field")) == (status, field), body
    assert server.listed() == [sandbox.id]

    answers = at_once(lambda _: server.call("POST", path, {"count": 2}, key), range(4))
    [children] = {tuple(r["sandbox_id"] for r in server.finish(a)["result"]["results"]) for a in answers}
    assert set(server.listed()) == {sandbox.id, *children} and len(children) == 2
    assert server.call("POST", path, {"count": 3}, key)["code"] == "idempotency_conflict"


def test_children_that_do_not_fit_are_reported_and_the_others_run(server, own_server):
    ratio = 3500 / (server.status()["memory_limit_mib"] / 100)
    small = own_server(f'pool.size = 0\n[admission]\nmemory_overcommit = {ratio}\nqueue_timeout = "0.2s"')
    parent = small.create()
    start_counter(parent, 7)
    results = parent.act("fork", {"count": 100})["result"]["results"]
    children = [Sandbox(small, result["sandbox_id"]) for result in results if not result["error"]]
    errors = [result["error"]["code"] for result in results if not result["sandbox_id"]]
    assert [count(child) for child in children] == [7, 7] and errors == ["capacity_unavailable"] * 98

    assert parent.act("fork", state="failed")["terminal_error_code"] == "capacity_unavailable"
    assert count(parent) == 7 and len(small.machines()) == 3
    children[0].delete()
    partly = small.cli("fork", parent.id, "--count", "3")
    assert partly.returncode == 125 and "2 of 3" in partly.stderr
    assert count(Sandbox(small, partly.stdout.decode().strip())) == 7
    assert small.status()["memory_admitted_mib"] == 3 * 1024 and len(small.listed()) == 3


def test_the_fork_command(server, sandbox):
    start_counter(sandbox, 7)
    options = ["--count", "2", "--name", "twin", "-e", "A=1", "--idle", "delete:1h", "--allow", "example.com"]
    children = [Sandbox(server, line) for line in output_of(server, "fork", sandbox.id, *options).split("\n")]
    assert [(count(child), child.run("echo $A").text) for child in children] == [(7, "1")] * 2
    assert {(child.get()["name"], child.get()["idle_action"]) for child in children} == {("twin", "delete")}
    for option, allowed in (([], True), (["--no-network"], False)):
        grandchild = output_of(server, "fork", children[0].id, *option)
        assert ("example.com" in output_of(server, "egress", "show", grandchild)) == allowed
    too_many = server.cli("fork", sandbox.id, "--count", "101")
    assert (too_many.returncode, too_many.stdout) == (125, b"") and "100" in too_many.stderr
