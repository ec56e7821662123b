"""Quotas on sandboxes, memory and storage: exact under races, and never in the way of freeing anything."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sandbox, wait_until
from tenants import delete_sandboxes, new_tenant, set_limits, usage

BASE = {"template": "base"}
MIB = 2**20


@pytest.fixture
def team(server):
    client = new_tenant(server)
    yield client
    delete_sandboxes(client)
    assert usage(client)["memory_mib"] == usage(client)["disk_bytes"] == 0


def assert_over(answer, quota):
    assert (answer.status, answer["code"], answer["retryable"]) == (429, "quota_exceeded", False), answer.body
    assert answer.details == {"quota": quota} and "retry-after" not in answer.headers


def at_once(client, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda request: client.call("POST", *request), requests))


def outcome(client, answer):
    """A refusal comes at once if it can be foreseen, and otherwise as the operation's end."""
    if answer.status != 202:
        return answer["code"]
    path = "/v1/operations/" + answer["operation_id"]
    wait_until(lambda: client.call("GET", path)["completed_at"], "the operation to finish")
    return client.call("GET", path)["terminal_error_code"] or "done"


def test_racing_creates_and_forks_get_exactly_the_quota(server, team):
    set_limits(server, team, sandboxes=2)
    answers = at_once(team, [("/v1/sandboxes", BASE)] * 12)
    first, second = [Sandbox(team, team.finish(a)["target_id"]) for a in answers if a.status == 202]
    assert_over(team.call("POST", "/v1/sandboxes", BASE), "sandboxes")

    set_limits(server, team, sandboxes=4)
    assert_over(team.call("POST", first.path + ":fork", {"count": 3}), "sandboxes")
    answers = at_once(team, [(parent.path + ":fork", {"count": 2}) for parent in (first, second) * 2])
    assert sorted(outcome(team, answer) for answer in answers) == ["done"] + ["quota_exceeded"] * 3
    assert len(team.listed()) == usage(team)["sandboxes"] == 4

    # What fails for another reason keeps no claim, and a repeat is no new sandbox.
    second.delete()
    assert team.call("POST", "/v1/sandboxes", {"template": "missing"}).status == 404
    same = ("POST", "/v1/sandboxes", BASE, {"idempotency-key": "same"})
    assert team.call(*same)["sandbox_id"] == team.call(*same)["sandbox_id"]


def test_memory_counts_only_sandboxes_with_a_vm(server, team):
    set_limits(server, team, memory_mib=1024)
    wakeful = {"wake": {"on": ["access"]}}
    first = team.create(auto_lifecycle=wakeful)
    first.run("echo kept >/tmp/file").text
    snapshot = first.checkpoint()
    first.act("rollback", {"snapshot_name": snapshot})
    first.act("pause")
    assert_over(team.call("POST", "/v1/sandboxes", BASE), "memory_mib")
    assert_over(team.call("POST", first.path + ":fork"), "memory_mib")
    first.act("suspend")

    second = team.create()
    assert_over(team.call("POST", first.path + ":wake"), "memory_mib")
    assert_over(team.call("POST", first.path + "/commands", {"command": ["true"]}), "memory_mib")
    # Held to less, a restored VM is still as large as it was.
    small = {"snapshot_id": snapshot, "resources": {"memory_mib": 512}}
    set_limits(server, team, memory_mib=1536)
    assert_over(team.call("POST", "/v1/sandboxes", small), "memory_mib")
    rollback = first.act("rollback", {"snapshot_name": snapshot}, "failed")
    assert rollback["terminal_error_code"] == "quota_exceeded" and first.get()["state"] == "suspended"

    second.act("suspend")
    answers = at_once(team, [(sandbox.path + ":wake",) for sandbox in (first, second)])
    assert sorted(outcome(team, answer) for answer in answers) == ["done", "quota_exceeded"]
    assert usage(team)["memory_mib"] == 1024

    second.act("stop")
    assert first.run("cat /tmp/file").text == "kept"
    assert_over(team.call("POST", second.path + ":start"), "memory_mib")
    assert_over(team.call("PATCH", second.path, {"resources": {"memory_mib": 2048}}), "memory_mib")


def test_storage_over_the_quota_stops_growth_and_loses_nothing(server, team):
    set_limits(server, team, storage_mib=40)
    sandbox = team.create()
    sandbox.run("head -c 25M /dev/urandom >/var/tmp/data && sync").text
    digest = sandbox.run("md5sum /var/tmp/data").text
    wait_until(lambda: usage(team)["disk_bytes"] > 25 * MIB, "the disk to be measured")

    # There is some room, but neither for a copy of the disk nor for a snapshot of it.
    assert_over(team.call("POST", sandbox.path + ":fork"), "storage_mib")
    assert sandbox.act("checkpoint", {"memory": False}, "failed")["terminal_error_code"] == "quota_exceeded"
    assert team.call("GET", "/v1/snapshots")["data"] == []

    set_limits(server, team, storage_mib=65)
    snapshot = sandbox.checkpoint(memory=False)
    assert usage(team)["saved_bytes"] == team.call("GET", f"/v1/snapshots/{snapshot}")["size_bytes"]
    connection, response = team.send("GET", f"/v1/snapshots/{snapshot}/export?template=false")
    file = response.read()
    connection.close()

    set_limits(server, team, sandboxes=5, storage_mib=1)
    assert_over(team.call("POST", "/v1/sandboxes", BASE), "storage_mib")
    assert_over(team.call("POST", sandbox.path + ":checkpoint"), "storage_mib")
    for verb in ("suspend", "wake"):
        sandbox.act(verb)
    assert sandbox.run("md5sum /var/tmp/data").text == digest
    set_limits(server, team, sandboxes=0, memory_mib=0, storage_mib=0)
    sandbox.act("stop")
    sandbox.delete()
    assert team.call("DELETE", f"/v1/snapshots/{snapshot}").status == 200
    assert usage(team)["storage_bytes"] == 0

    set_limits(server, team, storage_mib=20)
    assert_over(team.call("POST", "/v1/snapshots:import", file), "storage_mib")
    set_limits(server, team, storage_mib=40)
    assert team.call("POST", "/v1/snapshots:import", file)["size_bytes"] == usage(team)["storage_bytes"]


def test_a_volume_counts_with_its_whole_size(server, team):
    set_limits(server, team, storage_mib=100)
    answers = at_once(team, [("/v1/volumes", {"name": f"v{i}", "size_mib": 40}) for i in range(5)])
    made = [answer["target_id"] for answer in answers if answer.status < 300]
    assert len(made) == 2
    for refused in (answer for answer in answers if answer.status >= 300):
        assert_over(refused, "storage_mib")
    assert usage(team)["storage_bytes"] == 80 * MIB
    for volume in made:
        assert team.call("DELETE", f"/v1/volumes/{volume}").status < 300
    wait_until(lambda: usage(team)["storage_bytes"] == 0, "the volumes to be freed")


def test_usage_is_the_same_after_a_restart(own_server):
    server = own_server()
    team = new_tenant(server)
    running, suspended = team.create(), team.create()
    running.checkpoint(memory=False)
    suspended.act("suspend")
    before = usage(team)
    assert (before["sandboxes"], before["memory_mib"]) == (2, 1024)
    set_limits(server, team, storage_mib=before["saved_bytes"] // MIB)
    server.stop()
    server.start()
    assert_over(team.call("POST", "/v1/sandboxes", BASE), "storage_mib")
    assert all(usage(team)[name] == before[name] for name in ("sandboxes", "memory_mib", "saved_bytes"))
