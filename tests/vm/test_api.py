"""SPACE's API: its shapes, conventions and refusals. The harness checks each answer against the schema."""

import concurrent.futures
import json
import re
import socket
import uuid

import jsonschema
import pytest

from harness import OPENAPI, Sandbox, validate

UNKNOWN = "00000000-0000-7000-8000-000000000000"
BASE = {"template": "base"}


def test_the_steps_of_spaces_example_client(server):
    created = server.call("POST", "/v1/sandboxes", {"template": "seed:latest", "runtime": "fc"})
    operation = server.finish(created)
    assert (operation["kind"], operation["target_id"]) == ("create_sandbox", created["sandbox_id"])
    sandbox = Sandbox(server, created["sandbox_id"])
    assert sandbox.get()["state"] == "running"
    assert server.call("GET", sandbox.path + "/processes?limit=1")["data"] == []

    body = {"command": ["sh", "-c", "printf hello"], "timeout": "30s"}
    command = server.call("POST", sandbox.path + "/commands", body)
    assert command.status == 201 and command["session_id"] == command["process_id"]
    assert command["attach"]["events_url"] == f"/v1/sessions/{command['session_id']}/events"
    stream = server.attach(command.body)
    assert stream.response.headers["cache-control"] == "no-cache"
    assert stream.finish().text == "hello"

    assert sandbox.id in server.listed()
    deleted = server.finish(server.call("DELETE", sandbox.path))
    assert deleted["result"]["action"] == "delete"
    assert sandbox.get().status == 404 and sandbox.id not in server.listed()


def test_a_sandbox_shows_what_was_asked_for_but_never_its_env(server):
    asked = {"name": "<b>'é\n", "metadata": {"text": "'); DROP TABLE sandboxes;--", "n": -(2**63), "b": True}}
    sandbox = server.create(env={"SECRET": "hunter2"}, resources={"vcpu": 2}, unknown_field=1, **asked)
    shown = sandbox.get().body
    assert {key: shown[key] for key in asked} == asked
    assert shown["resources"] == {"vcpu": 2, "memory_mib": None, "disk_mib": None}
    assert "hunter2" not in json.dumps(shown)
    assert server.call("GET", "/api" + sandbox.path).body == shown
    sandbox.delete()
    server.create(template="base@" + shown["template_digest"][:19]).delete()


def test_the_served_documents(server):
    assert server.call("GET", "/openapi.json", headers={"authorization": None}).body == OPENAPI
    supported = server.call("GET", "/api/openapi-m1.json", headers={"authorization": None})
    assert "/v1/sandboxes" in supported["paths"] and "/v1/status" not in supported["paths"]
    for schema in OPENAPI["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    "method, template",
    [
        (method.upper(), template)
        for template, operations in OPENAPI["paths"].items()
        for method, operation in operations.items()
        if operation.get("security") != []
    ],
)
def test_every_route_wants_its_credential(server, method, template):
    path = re.sub(r"\{\w+\}", f"proc_{UNKNOWN}", template)
    assert server.call(method, path, headers={"authorization": None}).status == 401
    if "sessions" not in template:
        for wrong in ("Bearer e2b_" + "0" * 40, "Bearer dpt_" + "0" * 64, "Basic " + server.key, "Bearer"):
            assert server.call(method, path, headers={"authorization": wrong}).status == 401


def test_idempotent_create_and_delete(server):
    key = {"idempotency-key": "create \t1"}
    before = len(server.listed())
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        body = {"template": "base", "name": "once"}
        answers = list(pool.map(lambda _: server.call("POST", "/v1/sandboxes", body, key), range(8)))
    answers.append(server.call("POST", "/v1/sandboxes", b'{ "name" : "once", "template":"base"}', key))
    assert len({(a.status, a["operation_id"], a["sandbox_id"]) for a in answers}) == 1
    assert len(server.listed()) == before + 1
    assert server.call("POST", "/v1/sandboxes", BASE, key)["code"] == "idempotency_conflict"

    path = "/v1/sandboxes/" + answers[0]["sandbox_id"]
    deleted = server.call("DELETE", path, headers=key)  # A key is scoped by route.
    server.finish(deleted)
    assert server.call("DELETE", path, headers=key)["operation_id"] == deleted["operation_id"]
    assert server.call("DELETE", path).status == 404
    assert (
        server.call("DELETE", f"/v1/sandboxes/sbx_{UNKNOWN}", headers=key)["code"] == "idempotency_conflict"
    )


def test_idempotent_commands_and_their_tokens(server, sandbox):
    path, key = sandbox.path + "/commands", {"idempotency-key": uuid.uuid4().hex}
    body = {"command": ["sh", "-c", "echo ran >>/tmp/runs; sleep 1000"]}
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        earlier = list(pool.map(lambda _: server.call("POST", path, body, key).body, range(8)))
    command = server.call("POST", path, body, key).body
    assert {c["session_id"] for c in earlier} == {command["session_id"]}
    assert server.call("POST", path, {"command": ["true"]}, key)["code"] == "idempotency_conflict"

    def attach(token, url=command["attach"]["events_url"], **headers):
        answer = server.call("GET", url, headers={"authorization": f"Bearer {token}", **headers})
        return answer.status, answer["error"]["code"], answer["error"]["retryable"]

    token = command["attach"]["token"]
    other = server.call("POST", path, {"command": ["true"]})["attach"]["token"]
    assert attach(earlier[0]["attach"]["token"]) == (401, "unauthorized", False)
    assert attach(other) == (403, "forbidden", False)
    assert attach(server.key)[0] == 400
    assert attach(token, command["attach"]["events_url"] + "?token=x")[0] == 400
    assert attach(token, **{"last-event-id": "-1"})[0] == 400
    assert attach(token, "/v1/sessions/nonsense/events")[0] == 400
    assert attach(token, f"/v1/sessions/proc_{UNKNOWN}/events")[0] == 404
    stream = server.attach(command)
    stream.until("process_started")
    assert attach(token) == (409, "conflict", True)
    assert sandbox.run("until [ -s /tmp/runs ]; do :; done; cat /tmp/runs").text == "ran"

    sandbox.delete()
    assert server.call("POST", path, body, key).details == {"reason": "session_ended"}


def test_paging(own_server):
    server = own_server()
    newest_first = [server.create().id for _ in range(5)][::-1]
    first = server.call("GET", "/v1/sandboxes?limit=2")
    assert re.fullmatch(r"pc1_[\w-]+\.[\w-]+", first["next_cursor"])
    server.create()
    Sandbox(server, newest_first[1]).delete()  # The one that the cursor points at.
    second = server.call("GET", "/v1/sandboxes?limit=3&cursor=" + first["next_cursor"])
    assert [s["id"] for s in first["data"] + second["data"]] == newest_first
    assert second["next_cursor"] is None
    assert len(server.call("GET", "/v1/sandboxes?limit=0")["data"]) == 5

    elsewhere = f"/v1/sandboxes/{newest_first[0]}/processes?cursor={first['next_cursor']}"
    forged = "/v1/sandboxes?cursor=" + first["next_cursor"].replace("7b", "7c", 1)
    for path in (elsewhere, forged, *(f"/v1/sandboxes?{q}" for q in ("cursor=", "limit=65536", "limit=x"))):
        assert server.call("GET", path).status == 400, path


BAD_CREATES = [
    (b"{", 400, None),
    (b'{"template":"\xff"}', 400, None),
    (b"[" * 100_000, 400, None),
    (b" " * (2 * 2**20 + 1), 413, None),
    ([], 422, None),
    ({}, 422, None),
    ({"template": 5}, 422, None),
    ({"template": "../x"}, 400, "template"),
    ({"template": "nothing"}, 404, None),
    ({"template": "base:old"}, 404, None),
    ({"template": "base@sha256:000000000000"}, 404, None),
    ({**BASE, "runtime": "docker"}, 422, None),
    ({**BASE, "name": "x" * 257}, 400, "name"),
    ({**BASE, "env": {"A": 1}}, 422, None),
    ({**BASE, "env": {"A": "\0"}}, 400, "env"),
    ({**BASE, "env": {"A": "x" * 8193}}, 400, "env"),
    ({**BASE, "env": {f"K{i}": "" for i in range(257)}}, 400, "env"),
    ({**BASE, "metadata": {"a": 1.5}}, 422, None),
    ({**BASE, "metadata": {"a": {}}}, 422, None),
    ({**BASE, "metadata": {f"k{i}": "x" * 1000 for i in range(20)}}, 400, "metadata"),
    ({**BASE, "resources": {"vcpu": 0}}, 400, "resources.vcpu"),
    ({**BASE, "resources": {"vcpu": 33}}, 400, "resources.vcpu"),
    ({**BASE, "resources": {"memory_mib": 511}}, 400, "resources.memory_mib"),
    ({**BASE, "resources": {"disk_mib": 2**40}}, 400, "resources.disk_mib"),
    ({**BASE, "network_policy": {}}, 422, None),
    ({**BASE, "volume_mounts": "data"}, 422, None),
]

BAD_COMMANDS = [
    ({}, 422, None),
    ({"command": "ls"}, 422, None),
    ({"command": []}, 400, "command"),
    ({"command": ["a\0"]}, 400, "command"),
    ({"command": ["a"] * 4097}, 400, "command"),
    ({"command": ["a", "x" * 2**18]}, 400, "command"),
    ({"command": ["a"], "env": {"1A": ""}}, 400, "env"),
    ({"command": ["a"], "cwd": "C:\\Users"}, 400, "cwd"),
    ({"command": ["a"], "timeout": "500ms"}, 400, "timeout"),
    ({"command": ["a"], "timeout": 30}, 422, None),
    ({"command": ["a"], "pty": {"cols": 0, "rows": 24}}, 400, "pty"),
]


def test_bad_bodies_get_their_4xx_and_make_nothing(server, sandbox):
    before = server.listed()
    for path, cases in (("/v1/sandboxes", BAD_CREATES), (sandbox.path + "/commands", BAD_COMMANDS)):
        for body, status, field in cases:
            answer = server.call("POST", path, body)
            assert (answer.status, answer.details.get("field")) == (status, field), repr(body)[:80]
            assert answer["retryable"] is False
    assert server.listed() == before


def test_bad_requests_get_their_4xx(server, sandbox):
    process = f"{sandbox.path}/processes/proc_{UNKNOWN}"
    for method, path, body, headers, status in [
        ("POST", "/v1/sandboxes", BASE, {"idempotency-key": None}, 400),
        ("POST", "/v1/sandboxes", BASE, {"idempotency-key": "x" * 1025}, 400),
        ("POST", "/v1/sandboxes", BASE, {"content-type": "text/plain"}, 415),
        ("PUT", "/v1/sandboxes", BASE, {}, 405),
        ("GET", "/v1/nothing", None, {}, 404),
        ("GET", "/v1/sandboxes/%ff%00", None, {}, 400),
        ("GET", f"/v1/sandboxes/sbx_{UNKNOWN}", None, {}, 404),
        ("GET", f"/v1/operations/op_{UNKNOWN}", None, {}, 404),
        ("GET", f"/v1/operations/sbx_{UNKNOWN}", None, {}, 400),
        ("DELETE", sandbox.path, None, {"idempotency-key": None}, 400),
        ("POST", sandbox.path, None, {}, 400),
        ("POST", sandbox.path + ":explode", None, {}, 400),
        ("POST", f"/v1/sandboxes/sbx_{UNKNOWN}/commands", {"command": ["true"]}, {}, 404),
        ("GET", process, None, {}, 404),
        ("GET", sandbox.path + "/processes/%ff", None, {}, 404),
        ("GET", sandbox.path + "/processes/" + "x" * 129, None, {}, 400),
        ("POST", process + ":kill", None, {}, 404),
        ("POST", process + ":signal", {"signal": 65}, {}, 400),
        ("POST", process + ":signal", {}, {}, 422),
        ("POST", process + ":input?offset=-1", b"", {}, 400),
    ]:
        assert server.call(method, path, body, headers).status == status, (method, path)


def exchange(server, request):
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(request.replace(b"KEY", server.key.encode()))
        return connection.makefile("rb").read()


POST = (
    b"POST /v1/sandboxes HTTP/1.1\r\nAuthorization: bearer KEY\r\nIdempotency-Key: k\r\n"
    b"Content-Type: Application/JSON; charset=utf-8\r\n"
)


@pytest.mark.parametrize(
    "request_bytes, status",
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"GET /%zz HTTP/1.1\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * 100_000 + b"\r\n\r\n", 400),
        (POST + b"Content-Length: 99999999999\r\n\r\n", 413),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n300000\r\n", 413),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"x" * 200_000, 400),
        (POST + b"Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n", 422),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_malformed_http_gets_an_envelope_and_a_close(server, request_bytes, status):
    head, _, body = exchange(server, request_bytes).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status)
    validate(json.loads(body), {"$ref": "#/components/schemas/Error"})


def test_head_pipelining_and_request_ids(server):
    request = b"%s /v1/sandboxes HTTP/1.1\r\nAuthorization: Bearer KEY\r\n%s\r\n\r\n"
    answers = exchange(
        server,
        request % (b"HEAD", b"X-Request-Id: mine:1")
        + request % (b"GET", b"X-Correlation-Id: second")
        + request % (b"GET", b"X-Request-Id: not valid\r\nConnection: close"),
    ).split(b"HTTP/1.1 200 OK\r\n")[1:]
    ids = [re.search(rb"x-request-id: (\S+)", answer)[1] for answer in answers]
    assert ids[:2] == [b"mine:1", b"second"] and ids[2].startswith(b"req_")
    assert answers[0].endswith(b"\r\n\r\n") and b'"data"' in answers[1]
