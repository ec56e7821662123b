"""Warm VMs of any template and size: by demand, by rule, and within a budget."""

from builds import ADMIN, Build, run
from harness import wait_until

POOLS = f"{ADMIN}/warm-pools"


def ready(server):
    return {pool["reference"]: pool["ready_slots"] for pool in server.call("GET", POOLS)["data"]}


def wait_for_machines(server, count):
    wait_until(lambda: len(server.machines()) == count, f"there to be {count} VMs")


def test_a_pool_follows_demand(own_server):
    server = own_server('pool.size = 1\npool.demand_span = "8s"\nadmission.memory_overcommit = 100\n')
    build = Build(server, {"env": {"vars": {"MINE": "yes"}}})
    server.wait_for_full_pool()
    build.create().delete()

    def create_from_pool():
        sandbox = build.create()
        found = sandbox.get()["from_pool"] and sandbox.run("echo $MINE").text
        sandbox.delete()
        return found

    assert wait_until(create_from_pool, "a create to find a warm VM") == "yes"
    wait_for_machines(server, 2)
    wait_for_machines(server, 1)
    server.call("DELETE", f"{ADMIN}/templates/{build.name}")
    wait_until(lambda: server.status()["loaded_snapshots"] == 1, "its snapshot to be unloaded")


def test_rules_follow_a_tag_share_the_budget_and_outlast_a_restart(own_server):
    server = own_server("pool.size = 0\npool.memory_mib = 2048\nadmission.memory_overcommit = 100\n")
    name = Build(server, run("echo old >~/version")).finish()["template_name"]
    rule = {"template_name": name, "min_ready_slots": 5, "max_ready_slots": 5, "retain_releases": 1}
    assert server.call("PUT", f"{ADMIN}/warm-pool-policies", rule).status == 200
    wait_until(lambda: ready(server) == {f"{name}:latest": 2}, "the budget to be used")
    base = server.call("POST", f"{ADMIN}/templates/seed/pool", {"target_ready_slots": 1})
    wait_until(lambda: ready(server) == {f"{name}:latest": 1, "base:latest": 1}, "it to be shared")
    assert server.call("DELETE", f"{POOLS}/{base['id']}").status == 200

    Build(server, run("echo new >~/version"), name=name).finish()
    server.stop()
    server.start()
    wait_until(lambda: ready(server) == {f"{name}:latest": 2}, "the new release to be ready")
    sandbox = server.create(template=name)
    assert sandbox.get()["from_pool"] and sandbox.run("cat version").text == "new"

    refused = server.call("DELETE", f"{ADMIN}/templates/{name}")
    assert (refused.status, refused.details["reason"]) == (409, "template_in_use")
    assert server.call("DELETE", f"{ADMIN}/templates/{name}/pool").status == 200
    wait_for_machines(server, 1)
