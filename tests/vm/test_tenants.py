"""Tenants, keys, rate limits and the audit trail. test_routes.py tries every route with every kind of key."""

import contextlib
import http.client
import json
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, Sandbox, wait_until
from tenants import delete_sandboxes, every_page, new_key, new_tenant, set_limits, with_key

SECRET = {"value": "a-value-of-some-length", "destinations": ["a.test"]}


@pytest.fixture(scope="module")
def server(shared_server, tmp_path_factory):
    file = tmp_path_factory.mktemp("secret") / "value"
    file.write_text("the-operators-own-value")
    return shared_server(f"""pool.size = 0
admission.memory_overcommit = 100
tenants.sandboxes = 20
[secrets.stripe]
file = "{file}"
arn = "arn:aws:secretsmanager:stripe"
tenants = ["default", "trusted"]
destinations = ["a.test"]
""")


@pytest.fixture(scope="module")
def team(server):
    return new_tenant(server)


@pytest.fixture(scope="module")
def box(team):
    return team.create()


def trail(client, query=""):
    return every_page(client, "/v1/audit?limit=1000&" + query)


def follow(client, box):
    connection, response = client.send("GET", box.path + "/lifecycle-events")
    assert response.status == 200
    return contextlib.closing(connection), response


def test_a_key_is_shown_once_stored_hashed_and_survives_a_crash(own_server):
    server = own_server()
    admin = new_tenant(server, "acme", sandboxes=3)
    kept, revoked = new_key(admin, "viewer"), new_key(admin)
    assert admin.call("DELETE", f"/v1/keys/{revoked.key_id}")["state"] == "revoked"
    assert kept.key not in json.dumps([admin.call("GET", "/v1/keys").body, trail(admin)])
    server.stop(signal.SIGKILL)
    stored = b"".join(file.read_bytes() for file in server.home.glob("paddock.db*"))
    assert kept.key_id.encode() in stored
    assert not any(client.key[4:].encode() in stored for client in (server, admin, kept, revoked))

    old_key = server.key
    (server.home / "api_key").unlink()
    server.start()
    own = kept.call("GET", "/v1/tenant")
    assert (own["name"], own["limits"]["sandboxes"], own["key"]["role"]) == ("acme", 3, "viewer")
    assert revoked.call("GET", "/v1/tenant").details == {"reason": "key_revoked"}
    assert with_key(server, old_key).call("GET", "/v1/tenant").status == 401
    assert len(trail(admin, f"target={revoked.key_id}")) == 2


def test_no_key_makes_or_revokes_one_above_itself(server, team):
    local_admin, second_owner = new_key(server, "admin"), new_key(server, "owner")
    assert local_admin.call("POST", "/v1/keys", {"name": "x", "role": "owner"}).status == 403
    assert local_admin.call("DELETE", f"/v1/keys/{second_owner.key_id}").status == 403
    assert new_key(team).call("POST", "/v1/keys", {"name": "x", "role": "viewer"}).status == 403
    for name in ("default", "missing"):
        assert team.call("POST", "/v1/keys", {"name": "x", "tenant": name}).status == 403
        assert team.call("GET", f"/v1/keys?tenant={name}").status == 403
        assert team.call("GET", f"/v1/audit?tenant={name}").status == 403
    assert (
        server.call("POST", "/v1/keys", {"name": "x", "role": "owner", "tenant": team.tenant}).status == 400
    )
    assert server.call("POST", "/v1/keys", {"name": "x", "tenant": "missing"}).status == 404
    assert second_owner.call("DELETE", "/v1/keys/operator").status == 409
    assert team.call("DELETE", "/v1/keys/operator").status == 404

    brief = new_key(team, "admin", expires_in="1h")
    ends = {key["id"]: key["expires_at"] for key in team.call("GET", "/v1/keys")["data"]}
    for life in (None, "2h"):
        assert (
            brief.call("POST", "/v1/keys", {"name": "x", "expires_in": life})["expires_at"]
            == ends[brief.key_id]
        )
    assert every_page(team, "/v1/keys?limit=2") == team.call("GET", "/v1/keys")["data"]


@pytest.mark.parametrize(
    "path, body, status",
    [
        ("/v1/keys", {"name": ""}, 400),
        ("/v1/keys", {"name": "a\x1b[2J"}, 400),
        ("/v1/keys", {"name": "x", "expires": "1h"}, 422),
        ("/v1/keys", {"name": "x", "expires_in": "999999999d"}, 400),
        ("/v1/keys", {"name": "x", "role": "root"}, 422),
        ("/v1/tenants", {"name": "default"}, 409),
        ("/v1/tenants", {"name": "../Up"}, 400),
        ("/v1/tenants", {"name": "x", "limits": {"memory": 1}}, 422),
        ("/v1/tenants", {"name": "x", "limits": {"sandboxes": -1}}, 400),
        ("/v1/tenants", {"name": "x", "limits": {"requests_per_second": 0}}, 400),
        ("/v1/tenants", {"name": "x", "limits": {"storage_mib": 2**62}}, 400),
    ],
)
def test_bad_requests(server, path, body, status):
    assert server.call("POST", path, body).status == status


def test_only_new_tenants_have_limits_by_default(server):
    assert set(server.call("GET", "/v1/tenant")["limits"].values()) == {None}
    limits = server.call("POST", "/v1/tenants", {"name": "plain"})["limits"]
    assert (limits["sandboxes"], limits["requests_per_second"], limits["memory_mib"]) == (20, 200, None)
    changed = server.call("PATCH", "/v1/tenants/plain", {"limits": {"sandboxes": None, "memory_mib": 512}})
    assert changed["limits"] == {**limits, "sandboxes": None, "memory_mib": 512}
    assert every_page(server, "/v1/tenants?limit=1") == server.call("GET", "/v1/tenants")["data"]


def test_the_end_of_a_key_cuts_its_streams_and_no_others(team, box):
    revoked, bystander, expiring = new_key(team), new_key(team), new_key(team, expires_in="3s")
    with contextlib.ExitStack() as connections:
        streams = {}
        for client in (expiring, revoked, bystander):
            connection, streams[client] = follow(client, box)
            connections.enter_context(connection)
        command = Sandbox(revoked, box.id).start("sleep 600")
        command.until("process_started")

        team.call("DELETE", f"/v1/keys/{revoked.key_id}")
        for response in (streams[revoked], command.response, streams[expiring]):
            with pytest.raises(http.client.IncompleteRead):
                response.read()
        assert expiring.call("GET", box.path).details == {"reason": "key_expired"}

        operation = team.finish(team.call("PATCH", box.path, {"metadata": {}}))
        assert any(operation["id"].encode() in line for line in streams[bystander])


def test_a_revoked_key_cannot_finish_a_slow_request(team):
    slow = new_key(team, "admin")
    body = json.dumps(SECRET).encode()
    with contextlib.closing(http.client.HTTPConnection(team.address, timeout=PATIENCE)) as connection:
        headers = {"content-type": "application/json", "content-length": len(body), "expect": "100-continue"}
        connection.request(
            "PUT", "/v1/secrets/late", None, {**headers, "authorization": f"Bearer {slow.key}"}
        )
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")
        team.call("DELETE", f"/v1/keys/{slow.key_id}")
        connection.send(body)
        assert connection.getresponse().status == 401
    assert team.call("GET", "/v1/secrets/late").status == 404


def test_the_operators_secrets_serve_only_the_tenants_that_it_names(server, team):
    def create_with(client, secret):
        policy = {"egress": {"default_action": "deny"}, "credentials": [{"secret": secret, "env": "KEY"}]}
        return client.call("POST", "/v1/sandboxes", {"template": "base", "network_policy": policy})

    server.call("PUT", "/v1/secrets/stored", {**SECRET, "arn": "arn:aws:secretsmanager:stored"})
    assert team.call("GET", "/v1/secrets")["data"] == []
    for name in ("stripe", "stored"):
        assert team.call("GET", f"/v1/secrets/{name}").status == 404
        assert "there is no secret" in create_with(team, name)["message"]
        body = {
            "provider": "aws_secrets_manager",
            "request_id": name,
            "secret_arn": f"arn:aws:secretsmanager:{name}",
        }
        reference = team.call("POST", "/v1/credential-references", body)["credential_reference_id"]
        assert "no secret has the ARN" in create_with(team, reference)["message"]

    trusted = new_tenant(server, "trusted")
    trusted.finish(create_with(trusted, "stripe"))
    delete_sandboxes(trusted)


def test_only_an_owner_sees_the_machine(server, team):
    assert list(team.status()) == list(new_key(server, "admin").status()) == ["engine"]
    assert "memory_admitted_mib" in server.status()


def test_a_tenant_goes_only_when_empty_and_leaves_nothing_to_its_namesake(server):
    first = new_tenant(server, "reused")
    request = ("POST", "/v1/sandboxes", {"template": "base"}, {"idempotency-key": "same"})
    accepted = first.call(*request)
    first.finish(accepted)
    snapshot = Sandbox(first, accepted["sandbox_id"]).checkpoint(memory=False)
    first.call("PUT", "/v1/secrets/token", SECRET)

    refused = server.call("DELETE", "/v1/tenants/reused")
    assert refused.status == 409
    assert all(name in refused["message"] for name in (accepted["sandbox_id"], snapshot, "token"))
    delete_sandboxes(first)
    first.call("DELETE", f"/v1/snapshots/{snapshot}")
    assert server.call("DELETE", "/v1/tenants/reused").status == 409
    first.call("DELETE", "/v1/secrets/token")
    assert server.call("DELETE", "/v1/tenants/reused").status == 200
    assert first.call("GET", "/v1/sandboxes").status == 401
    assert server.call("DELETE", "/v1/tenants/default").status == 409

    second = new_tenant(server, "reused", sandboxes=0)
    assert second.call("GET", "/v1/operations/" + accepted["operation_id"]).status == 404
    assert second.call(*request)["code"] == "quota_exceeded"
    assert [key["id"] for key in second.call("GET", "/v1/keys")["data"]] == [second.key_id]
    assert trail(second, f"key_id={first.key_id}") == [] != trail(server, f"key_id={first.key_id}")


def test_a_deletion_never_strands_what_is_being_made(server):
    for attempt in range(10):
        racer = new_tenant(server)
        with ThreadPoolExecutor() as pool:
            deleting = pool.submit(server.call, "DELETE", f"/v1/tenants/{racer.tenant}")
            time.sleep(attempt / 4000)
            made = racer.call("PUT", "/v1/secrets/token", SECRET)
        assert (made.status == 200) != (deleting.result().status == 200), (made.body, deleting.result().body)


def test_a_flood_is_refused_and_keeps_nobody_from_ending_it(server, team):
    admin = new_tenant(server, requests_per_second=1)
    thief = new_key(server, tenant=admin.tenant)
    answers = [thief.call("GET", "/v1/status") for _ in range(40)]
    refused = [answer for answer in answers if answer.status == 429]
    assert [answer.status for answer in answers[:5]] == [200] * 5 and refused
    assert (refused[0]["code"], refused[0]["retryable"]) == ("rate_limited", True)
    assert team.call("GET", "/v1/status").status == 200

    wait_until(lambda: thief.call("GET", "/v1/status").status == 429, "a refusal")
    time.sleep(int(refused[0].headers["retry-after"]))
    assert thief.call("GET", "/v1/status").status == 200
    wait_until(lambda: thief.call("GET", "/v1/status").status == 429, "a refusal")
    assert admin.call("GET", "/v1/keys").status == 200
    assert admin.call("DELETE", f"/v1/keys/{thief.key_id}").status == 200


def test_open_streams_count_as_requests_in_progress(server, team, box):
    set_limits(server, team, concurrent_requests=2)
    try:
        with follow(team, box)[0], follow(team, box)[0]:
            assert team.call("GET", box.path).details == {"limit": "concurrent_requests"}
            assert server.call("GET", "/v1/sandboxes").status == 200
            assert team.call("GET", "/v1/keys").status == 200
        wait_until(lambda: team.call("GET", box.path).status == 200, "the streams to end")
    finally:
        set_limits(server, team, concurrent_requests=None)


def test_a_tenants_burst_of_starts_is_not_ahead_of_another_tenants(server, box):
    busy, other = new_tenant(server, concurrent_starts=1), new_tenant(server)
    with ThreadPoolExecutor(8) as pool:
        creates = [pool.submit(busy.call, "POST", "/v1/sandboxes", {"template": "base"}) for _ in range(8)]
        wait_until(lambda: busy.call("GET", "/v1/tenant")["usage"]["sandboxes"] >= 8, "all to be in line")
        guest = other.finish(other.call("POST", "/v1/sandboxes", {"template": "base"}))
    operations = sorted(
        (busy.finish(create.result()).body for create in creates), key=lambda o: o["created_at"]
    )
    assert guest["created_at"] < operations[-1]["created_at"]
    # A turn is passed on just before its operation's end is recorded.
    assert all(a["completed_at"] < b["completed_at"] for a, b in zip(operations, operations[2:]))
    assert all(a["completed_at"] < b["created_at"] for a, b in zip(operations, operations[3:]))
    for client in (busy, other):
        delete_sandboxes(client)


def test_the_trail_says_who_did_what_and_holds_no_secret(server, team, box):
    alice, viewer = new_key(team, "admin", "alice"), new_key(team, "viewer")
    mine = Sandbox(alice, box.id)
    put = alice.call("PUT", "/v1/secrets/audited", SECRET)
    mine.get()
    mine.run("true # an-argument", env={"TOKEN": "a-variable"})
    snapshot = mine.checkpoint(memory=False)
    connection, exported = alice.send("GET", f"/v1/snapshots/{snapshot}/export?template=false")
    exported.read()
    connection.close()
    alice.call("DELETE", f"/v1/keys/{viewer.key}")
    assert viewer.call("DELETE", box.path).status == 403

    entries = trail(team, f"key_id={alice.key_id}")
    assert [(entry["method"], entry["route"], entry["status"]) for entry in reversed(entries)] == [
        ("PUT", "/v1/secrets/{name}", 200),
        ("POST", "/v1/sandboxes/{sandbox_id}/commands", 201),
        ("POST", "/v1/sandboxes/{sandbox_id}:checkpoint", 202),
        ("GET", "/v1/snapshots/{snapshot_id}/export", 200),
        ("DELETE", "/v1/keys/{key_id}", 400),
    ]
    assert {(entry["tenant"], entry["key_name"], entry["role"]) for entry in entries} == {
        (team.tenant, "alice", "admin")
    }
    assert set(entries[2]["targets"]) == {"sandbox_id", "operation_id"}
    assert (
        trail(team, "request_id=" + put.headers["x-request-id"])
        == trail(team, "target=audited")
        == entries[-1:]
    )
    assert trail(team, "target=audit") == []
    assert trail(team, f"refused=true&target={box.id}")[0]["key_id"] == viewer.key_id
    assert trail(team, f"target={box.id}")[-1]["route"] == "/v1/sandboxes"
    assert every_page(team, f"/v1/audit?limit=2&key_id={alice.key_id}") == entries
    cursor = team.call("GET", "/v1/audit?limit=1")["next_cursor"]
    assert team.call("GET", f"/v1/audit?refused=true&cursor={cursor}").status == 400

    everything = json.dumps(trail(server))
    assert not any(text in everything for text in (SECRET["value"], "an-argument", "a-variable", viewer.key))
    # The operator's doings to a tenant are in that tenant's trail, and in no other.
    assert trail(team, "key_id=operator")[-1]["route"] == "/v1/tenants"
    assert team.tenant not in json.dumps(trail(new_key(server, "admin")))


def test_a_flood_of_refusals_is_counted_and_the_trail_expires(own_server):
    server = own_server()
    connection = http.client.HTTPConnection(server.address, timeout=PATIENCE)
    for _ in range(2000):
        connection.request("GET", "/v1/sandboxes/%ff%0a", headers={"authorization": "Bearer guess"})
        assert connection.getresponse().read()
    connection.close()
    entries = trail(server, "refused=true")
    assert sum(entry["count"] for entry in entries) == 2000 and len(entries) < 600
    assert {(entry["status"], entry["tenant"]) for entry in entries} == {(401, None)}
    time.sleep(1.1)
    assert trail(server, "refused=true&since=1s") == []

    server.call("PUT", "/v1/secrets/last", SECRET)
    server.stop()
    with contextlib.closing(sqlite3.connect(server.home / "paddock.db")) as database:
        assert "/v1/secrets" in database.execute("SELECT body FROM audit ORDER BY seq DESC").fetchone()[0]
    server = own_server('pool.size = 0\nexpiry.logs = "1s"\n')
    wait_until(lambda: trail(server, "refused=true") == [], "the trail to expire")


def test_the_cli(server):
    def output(client, *arguments):
        result = client.cli(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    output(server, "tenant", "create", "cli", "--memory", "2G", "--sandboxes", "none")
    limits = json.loads(output(server, "tenant", "update", "cli", "--rate", "500", "--json"))["limits"]
    assert (limits["memory_mib"], limits["sandboxes"], limits["requests_per_second"]) == (2048, None, 500)
    assert "2.0 GiB" in next(
        line for line in output(server, "tenant", "ls").splitlines() if line.startswith("cli ")
    )

    admin = with_key(
        server, output(server, "key", "create", "ann", "--tenant", "cli", "--role", "admin").strip()
    )
    made = json.loads(output(admin, "key", "create", "build bot", "--expires", "1d", "--json"))
    assert "Tenant cli, as admin" in output(admin, "tenant", "show") and output(
        server, "tenant", "show", "cli"
    )
    assert "role owner" in admin.cli("tenant", "ls").stderr
    assert made["key"] not in admin.cli("key", "revoke", made["key"]).stderr
    output(admin, "key", "revoke", made["id"])
    assert output(admin, "key", "ls").splitlines()[1].split()[:3] == [made["id"], "member", "revoked"]
    assert "revoked" in with_key(server, made["key"]).cli("ls").stderr

    assert "DELETE /v1/keys/{key_id}" in output(admin, "audit", "--target", made["id"], "--since", "1h")
    refusals = json.loads(output(admin, "audit", "--refused", "-n", "1", "--json"))
    assert [(entry["key_name"], entry["status"]) for entry in refusals] == [("build bot", 401)]
    output(server, "tenant", "rm", "cli")
    assert server.cli("tenant", "update", "default", "--memory", "lots").returncode == 125
