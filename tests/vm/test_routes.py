"""Every route of the OpenAPI document: with the wrong keys, and with Schemathesis's requests.

A new route is covered as soon as it is documented. It is closed to viewers unless VIEWERS_MAY names it."""

import json
import os
import re
import subprocess
import urllib.parse
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from builds import ADMIN, Build, upload
from harness import BUILD, OPENAPI, SLOWDOWN, Answer, Sandbox, documented_schema, validate
from tenants import delete_sandboxes, every_page, new_key, new_tenant, with_key

VIEWERS_MAY = re.compile(
    r"""GET\ /(openapi-full.json|admin/api/v1/(
        (templates|template-releases)(/\{\w+\}(/pool|/base-snapshot-policy)?)?|warm-pools|warm-pool-policies
    )|v1/(
        status|tenant|egress-log|egress-profiles
        |(secrets|snapshots|volumes|operations|templates)(/\{\w+\}(/events)?)?
        |sandboxes(/\{sandbox_id\}(
            /(lifecycle-events|network-policy|egress-log|ports|stats|metrics-stream|(snapshots|sessions)(/\{\w+\})?)
        )?)?
    ))""",
    re.VERBOSE,
)
FOR_ADMINS = re.compile(
    r"\w+ /v1/(keys|audit|credential-references).*|(PUT|POST|DELETE) /(v1/secrets/|admin/.*pool).*"
)
FOR_OWNERS = re.compile(r"\w+ /v1/(tenants|storage).*")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MARK = "victims-own"
# For required fields that their schemas do not describe well enough, by name.
VALUES = {
    "command": ["true"],
    "timeout": "1h",
    "path": "/tmp/file",
    "old_path": "/tmp/file",
    "new_path": "/tmp/file",
    "data_base64": "",
    "port": 8000,
    "tag": "latest",
    "recipe": {"origin": {"from_template": {"base": MARK}}},
    "secret_arn": "arn:aws:secretsmanager:x",
}


def resolved(node):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = OPENAPI["components"][kind][name]
    return node


def example(schema, name, known):
    """The least that fits the schema."""
    schema = resolved(schema)
    if name in known:
        return known[name]
    for choices in ("examples", "enum"):
        if choices in schema:
            return schema[choices][0]
    if "type" not in schema:
        return example((schema.get("oneOf") or schema.get("anyOf") or schema["allOf"])[0], name, known)
    kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
    if kind == "object":
        required = schema.get("required", []) + schema.get("anyOf", [{}])[0].get("required", [])
        return {field: example(schema["properties"][field], field, known) for field in required}
    if kind == "array":
        return [example(schema["items"], None, known)]
    return {"string": "example-text", "boolean": True}.get(kind, schema.get("minimum", 1))


@dataclass
class Route:
    method: str
    path: str
    operation: dict

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def credentials(self):
        return {name for choice in self.operation.get("security", OPENAPI["security"]) for name in choice}

    def call(self, client, ids):
        """Of a stream or a file, only the head is read."""
        known = {**VALUES, **ids, "snapshot_name": ids["snapshot_id"], "name": "example-name"}
        path = re.sub(r"\{(\w+)\.*\}", lambda match: str({**VALUES, **ids}[match[1]]).lstrip("/"), self.path)
        query = {
            parameter["name"]: example(parameter["schema"], parameter["name"], known)
            for parameter in map(resolved, self.operation.get("parameters", []))
            if parameter["in"] == "query" and parameter.get("required")
        }
        headers = {} if client.key else {"authorization": None}
        content = resolved(self.operation.get("requestBody", {})).get("content", {})
        body = None
        if "application/json" in content:
            body = example(content["application/json"]["schema"], None, known)
        elif content:
            body, headers["content-type"] = b"", next(iter(content))

        target = f"{path}?{urllib.parse.urlencode(query)}" if query else path
        connection, response = client.send(self.method, target, body, headers)
        is_json = response.headers["content-type"] == "application/json"
        answer = Answer(response.status, response.headers, json.loads(response.read()) if is_json else {})
        connection.close()
        if is_json:
            validate(answer.body, documented_schema(self.method, path, answer.status))
        return answer


ROUTES = [
    Route(method.upper(), path, operation)
    for path, operations in OPENAPI["paths"].items()
    for method, operation in operations.items()
]
KEYED = [route for route in ROUTES if "apiKey" in route.credentials]
every_keyed_route = pytest.mark.parametrize("route", KEYED, ids=str)


def furnish(admin):
    """Gives a tenant one of everything, and returns the ids by their parameters' names."""
    idle = {"wake": {"on": ["access"]}}
    accepted = admin.call("POST", "/v1/sandboxes", {"template": "base", "name": MARK, "auto_lifecycle": idle})
    admin.finish(accepted)
    sandbox = Sandbox(admin, accepted["sandbox_id"])
    sandbox.run(f"echo {MARK} >{VALUES['path']}").text
    stream = sandbox.start("sleep 3600", open_stdin=True)
    stream.until("process_started")
    stream.close()
    admin.call("PUT", f"/v1/secrets/{MARK}", {"value": "a-long-value", "destinations": ["a.test"]})
    reference = {"provider": "aws_secrets_manager", "request_id": MARK, "secret_arn": VALUES["secret_arn"]}
    built = Build(admin, name=MARK).finish()
    pool = admin.call("PUT", f"{ADMIN}/warm-pools", {"template_name": "base", "target_ready_slots": 0})
    ids = {
        "template_name": MARK,
        "job_id": built["job_id"],
        "release_id": built["release_id"],
        "pool_id": pool["id"],
        "upload_key": upload(admin, MARK.encode()),
        "tenant": admin.tenant,
        "key_id": new_key(admin, name=MARK).key_id,
        "sandbox_id": sandbox.id,
        "operation_id": accepted["operation_id"],
        "process_id": stream.command["process_id"],
        "session_id": stream.command["session_id"],
        "snapshot_id": sandbox.checkpoint(memory=False, label=MARK),
        "name": MARK,
        "reference_id": admin.call("POST", "/v1/credential-references", reference)["credential_reference_id"],
        "volume_id": admin.call("POST", "/v1/volumes", {"name": MARK, "size_mib": 8})["target_id"],
    }
    return ids


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server("pool.size = 0\nadmission.memory_overcommit = 100\n")


@pytest.fixture(scope="module")
def victim(server):
    admin = new_tenant(server)
    admin.ids = furnish(admin)
    # Asleep, it shows whether any of these requests has reached it.
    Sandbox(admin, admin.ids["sandbox_id"]).act("suspend")
    return admin


def possessions(admin):
    paths = [
        route.path
        for route in KEYED
        if re.fullmatch(
            r"GET /(v1/(sandboxes|snapshots|secrets|volumes|templates)|admin/.*(-pools|-builds))",
            str(route),
        )
    ]
    return [admin.call("GET", path).body for path in paths]


@pytest.fixture
def untouched(victim):
    before = possessions(victim)
    yield victim
    assert possessions(victim) == before


@pytest.fixture(scope="module")
def clients(server, victim):
    revoked = new_key(victim, "admin")
    victim.call("DELETE", f"/v1/keys/{revoked.key_id}")
    return {
        "revoked": revoked,
        "viewer": new_key(victim, "viewer"),
        "member": new_key(victim),
        "stranger": new_tenant(server, sandboxes=0),
    }


@every_keyed_route
def test_without_a_valid_key(server, untouched, clients, route):
    for client in (with_key(server, ""), with_key(server, "e2b_" + "0" * 40), clients["revoked"]):
        answer = route.call(client, untouched.ids)
        assert (answer.status, answer["code"]) == (401, "unauthorized")
        request_id = answer.headers["x-request-id"]
    [entry] = every_page(untouched, f"/v1/audit?request_id={request_id}")
    assert (entry["route"], entry["key_id"]) == (route.path, clients["revoked"].key_id)


@pytest.mark.parametrize("route", [route for route in ROUTES if route not in KEYED], ids=str)
def test_no_key_is_an_attach_token(server, untouched, clients, route):
    for client in (with_key(server, ""), with_key(server, "dpt_" + "0" * 64), untouched, *clients.values()):
        status = route.call(client, untouched.ids).status
        assert status in (400, 401, 403) if route.credentials else route.path.startswith("/openapi")


@every_keyed_route
def test_with_too_low_a_role(untouched, clients, route):
    answer = route.call(clients["viewer"], untouched.ids)
    # What needs the guest may say that it is asleep.
    assert answer.status in ((200, 409) if VIEWERS_MAY.fullmatch(str(route)) else (403,)), answer.body
    if FOR_ADMINS.fullmatch(str(route)):
        assert route.call(clients["member"], untouched.ids).details == {"required_role": "admin"}
    if FOR_OWNERS.fullmatch(str(route)):
        assert route.call(untouched, untouched.ids).details == {"required_role": "owner"}


@every_keyed_route
def test_with_another_tenants_key(untouched, clients, route):
    stranger, ids = clients["stranger"], untouched.ids
    answer = route.call(stranger, ids)
    if "{" not in route.path:
        # Its own trail has what it asked for.
        mine = [] if route.path == "/v1/audit" else ids.values()
        assert not any(text in json.dumps(answer.body) for text in (*mine, untouched.key_id)), answer.body
        return
    # These make something of the stranger's own, or fail to.
    if not re.fullmatch(r"PUT .*/(secrets|template-uploads)/.*", str(route)):
        assert answer.status == (403 if FOR_OWNERS.fullmatch(str(route)) else 404), answer.body

    def blurred(answer):
        return answer.status, UUID.sub("ID", json.dumps(answer.body))

    unknown = {name: UUID.sub(str(uuid.uuid4()), value) for name, value in ids.items()}
    assert blurred(answer) == blurred(route.call(stranger, unknown))


def test_another_tenants_ids_in_a_body_are_missing_too(server, untouched):
    stranger, ids = new_tenant(server), untouched.ids
    policy = {"egress": {"default_action": "deny"}, "credentials": [{"secret": MARK, "env": "KEY"}]}
    bodies = [
        {"snapshot_id": ids["snapshot_id"]},
        {"template": ids["snapshot_id"]},
        {"network_policy": policy},
        {"volume_mounts": [{"volume_id": ids["volume_id"], "mount": "/data", "permissions": "read_only"}]},
    ]
    for body in bodies:
        assert (
            "there is no" in stranger.call("POST", "/v1/sandboxes", {"template": "base", **body})["message"]
        )
    rollback = stranger.create().act("rollback", {"snapshot_name": ids["snapshot_id"]}, "failed")
    assert rollback["terminal_error_code"] == "not_found"
    assert stranger.call("GET", "/v1/snapshots?sandbox_id=" + ids["sandbox_id"])["data"] == []
    delete_sandboxes(stranger)


def test_the_same_requests_find_their_targets_with_the_right_key(server):
    """Or the refusals above would prove nothing."""
    admin = new_tenant(server)
    ids = furnish(admin)

    def harm(route):
        ends_sandbox = re.fullmatch(r"/v1/sandboxes/\{sandbox_id\}(:\w+)?", route.path) is not None
        is_last = route.path.endswith((":kill", ":prune", "/templates/{template_name}"))
        deletes = route.method == "DELETE" or route.path.endswith(":prune")
        return route.method != "GET", ends_sandbox, deletes, is_last, -len(route.path)

    for route in sorted(KEYED, key=harm):
        chosen = {**ids, "template_name": "base"} if "system-templates" in route.path else ids
        answer = route.call(server if FOR_OWNERS.fullmatch(str(route)) else admin, chosen)
        is_missing = answer.status == 404 and answer.details.get("resource") != "path"
        assert answer.status not in (401, 403, 500) and not is_missing, (str(route), answer.body)
    delete_sandboxes(admin)


def run_schemathesis(client, ids, folder, *selection):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # A stream that has nothing to say is read until the timeout. All else may meet a busy machine.
    config = f"""
        max-stream-events = 1
        request-timeout = {30 * SLOWDOWN}
        phases.coverage.unexpected-methods = []
        [[operations]]
        include-path-regex = "(events|stream)$"
        request-timeout = {3 * SLOWDOWN}
    """
    (folder / "schemathesis.toml").write_text(config)
    result = subprocess.run(
        [
            BUILD / "python-tools/bin/python",
            "-B",
            "-m",
            "schemathesis.cli",
            "run",
            client.url + "/openapi.json",
        ]
        + ["--header", f"Authorization: Bearer {client.key}", "--checks", checks, "--seed", "1"]
        + ["--max-examples", "10", "--phases", "examples,coverage,fuzzing"]
        + ["--max-redirects", "0", "--generation-database", "none"]
        + ["--suppress-health-check", "all", "--warnings", "off", "--no-shrink", "--no-color", *selection],
        cwd=folder,
        env={
            "PATH": os.environ["PATH"],
            "REAL_IDS": json.dumps(ids),
            "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("schemathesis_hooks.py")),
        },
        capture_output=True,
        text=True,
        timeout=600 * SLOWDOWN,
    )
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr[-3000:]


def test_schemathesis_finds_no_server_error_and_no_answer_off_the_schema(own_server, tmp_path):
    # The quotas keep it from filling the machine, and only a tenant's key reaches what they limit.
    server = own_server("pool.size = 0\nadmission.memory_overcommit = 100\nlimits.max_cpus = 2\n")
    admin = new_tenant(server, sandboxes=4, memory_mib=4096, storage_mib=2048)
    ids = {**furnish(admin), "spare_sandbox_id": admin.create().id, "own_key_id": admin.key_id}
    # A prune would clear the cache that the tests share. test_storage.py has one of its own.
    for_owners = "^/v1/(tenants|storage$)"
    run_schemathesis(admin, ids, tmp_path, "--exclude-path-regex", for_owners)
    run_schemathesis(server, ids, tmp_path, "--include-path-regex", for_owners)

    answers = [line.split("\t") for line in (tmp_path / "answers.tsv").read_text().splitlines()]
    assert {label for label, *_ in answers} >= {str(route) for route in KEYED}
    assert len({label for label, status, *_ in answers if status < "300"}) > len(KEYED) * 0.7
