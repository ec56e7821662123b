"""Listing sandboxes by state and metadata."""

import contextlib
import json
import sqlite3
import urllib.parse
import uuid

from harness import Sandbox
from tenants import every_page, new_tenant

AWKWARD = "a b&c=d+é%"


def ids(client, query, limit=1000):
    return [sandbox["id"] for sandbox in every_page(client, f"/v1/sandboxes?limit={limit}&{query}")]


def test_filters_follow_changes(server):
    first = server.create(metadata={"job": 7, "urgent": True})
    created = server.cli("create", "--metadata", "job=7", "--metadata", f"note &={AWKWARD}")
    second = Sandbox(server, created.stdout.decode().strip())
    assert second.get()["metadata"] == {"job": "7", "note &": AWKWARD}
    second.act("pause")

    assert ids(server, "metadata.job=7", 1) == ids(server, "state=running,paused") == [second.id, first.id]
    assert ids(server, "metadata.job=7&metadata.urgent=true") == ids(server, "state=running") == [first.id]
    assert ids(server, urllib.parse.urlencode({"metadata.note &": AWKWARD})) == [second.id]
    assert ids(server, "state=paused&metadata.urgent=true") == ids(server, "metadata.job=") == []
    assert ids(new_tenant(server), "metadata.job=7") == []
    flags = ["--state", "paused", "--state", "stopped", "--metadata", f"note &={AWKWARD}"]
    assert [sandbox["id"] for sandbox in json.loads(server.cli("ls", "--json", *flags).stdout)] == [second.id]

    cursor = server.call("GET", "/v1/sandboxes?limit=1&metadata.job=7")["next_cursor"]
    for query in (
        f"cursor={cursor}",
        f"metadata.job=8&cursor={cursor}",
        "state=asleep",
        "state=",
        "metadata=a",
    ):
        assert server.call("GET", "/v1/sandboxes?" + query).status == 400, query
    assert "KEY=VALUE" in server.cli("ls", "--metadata", "job").stderr

    server.finish(server.call("PATCH", first.path, {"metadata": {"job": 8}}))
    second.delete()
    assert (ids(server, "metadata.job=7"), ids(server, "metadata.job=8")) == ([], [first.id])


def test_ten_thousand_sandboxes(own_server):
    server = own_server()
    original = server.create()
    original.act("suspend", {"memory": False})
    server.stop()
    with contextlib.closing(sqlite3.connect(server.home / "paddock.db")) as database, database:
        body, needs = database.execute("SELECT body, needs FROM sandboxes").fetchone()
        record, copies = json.loads(body), []
        for number in range(10_000):
            # Some are of the same instant.
            record.update(id=f"sbx_{uuid.UUID(int=number)}", created_at=1_700_000_000_000_000 + number // 7)
            record["request"]["metadata"] = {"number": number, "shard": number % 4}
            row = (record["id"], "default", record["created_at"], "suspended", json.dumps(record), needs)
            database.execute("INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, ?)", row)
            copies.append(record["id"])
    server.start()

    # However rare a match is, the first page has it, and is known to be the last.
    for query, wanted in [("metadata.number=3", [copies[3]]), ("state=running", [])]:
        page = server.call("GET", "/v1/sandboxes?" + query)
        assert ([sandbox["id"] for sandbox in page["data"]], page["next_cursor"]) == (wanted, None)
    assert ids(server, "state=suspended&metadata.shard=1", 333) == copies[1::4][::-1]
