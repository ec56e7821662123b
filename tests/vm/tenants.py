"""Tenants and keys for tests. A client is the server's own, with another key."""

import copy
import uuid

from harness import wait_until


def with_key(server, key):
    client = copy.copy(server)
    client.key = key
    client.env = {**server.env, "PADDOCK_API_KEY": key}
    return client


def new_key(maker, role="member", name=None, **fields):
    made = maker.call("POST", "/v1/keys", {"name": name or role, "role": role, **fields})
    assert made.status == 201, made.body
    client = with_key(maker, made["key"])
    client.key_id, client.tenant = made["id"], made["tenant"]
    return client


def new_tenant(server, name=None, **limits):
    """Returns its admin's client. The harness polls, so the rate is unlimited unless it is given."""
    name = name or "t" + uuid.uuid4().hex[:12]
    made = server.call(
        "POST", "/v1/tenants", {"name": name, "limits": {"requests_per_second": None, **limits}}
    )
    assert made.status == 201, made.body
    return new_key(server, "admin", tenant=name)


def set_limits(server, client, **limits):
    assert server.call("PATCH", f"/v1/tenants/{client.tenant}", {"limits": limits}).status == 200


def usage(client):
    return client.call("GET", "/v1/tenant")["usage"]


def every_page(client, path):
    items, cursor = [], ""
    while cursor is not None:
        page = client.call("GET", path + (f"&cursor={cursor}" if cursor else ""))
        assert page.status == 200, page.body
        items += page["data"]
        cursor = page["next_cursor"]
    return items


def delete_sandboxes(client):
    for sandbox_id in client.listed():
        client.call("DELETE", f"/v1/sandboxes/{sandbox_id}")
    wait_until(lambda: usage(client)["sandboxes"] == 0, "the sandboxes to go")
