"""Where secrets come from, and where they may go."""

import json
import os
import secrets
import signal
from pathlib import Path

import pytest
from harness import data_of, wait_until
from internet import curl, policy

ARN = "arn:aws:secretsmanager:us-east-1:111122223333:secret:"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


@pytest.fixture(scope="module")
def server(internet, shared_server, sources):
    settings = f"""
        [secrets.From_File]
        file = '{sources}/token'
        tenants = ['default']
        destinations = ['a.test']
        [secrets.manager]
        command = ['sh', '-c', 'cat {sources}/"${{0##*/}}"']
        arn = '{ARN}agents/*'
        tenants = ['default']
        destinations = ['a.test']
        refresh = '0.1s'
        [secrets.not_ours]
        file = '{sources}/token'
        tenants = ['another']
        destinations = ['a.test']
    """
    return shared_server(internet.config(settings))


@pytest.fixture
def sent(internet):
    """Sends a request with the guest's $TOKEN, and returns what the host got."""

    def send(sandbox, options='-H "Authorization: $TOKEN" https://a.test'):
        assert curl(sandbox, options) == 200
        return "".join(internet.cdn.requests[-1].all("authorization"))

    return send


def new_value():
    return "value-" + secrets.token_hex(12)


def with_secret(name, **more):
    return policy("a.test", credentials=[{"secret": name, "env": "TOKEN", **more}])


def is_stored_in_clear(server, value):
    # Unlike rglob, this passes over a folder that the collector removes meanwhile.
    files = [Path(folder, name) for folder, _, names in os.walk(server.home) for name in names]
    return any(value.encode() in data_of(file) for file in files if file.is_file())


def test_run_takes_the_value_from_the_callers_environment(server, internet):
    value = new_value()
    server.env["TOKEN"] = value + "\r\n"
    script = 'echo $TOKEN; curl -sS -u "me:$TOKEN" https://a.test/echo -H "X-Api-Key: $TOKEN"'
    result = server.cli("run", "--secret", "TOKEN@a.test", "--", "sh", "-c", script)
    del server.env["TOKEN"]
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(b"paddock-placeholder-") and value.encode() not in result.stdout
    assert internet.cdn.requests[-1].all("x-api-key") == [value]
    assert not is_stored_in_clear(server, value)
    assert "no variable TOKEN" in server.cli("run", "--secret", "TOKEN@a.test", "true").stderr
    # A value given by mistake is not repeated.
    assert value not in server.cli("run", "--secret", f"TOKEN={value}", "true").stderr


def test_a_stored_secret_is_set_rotated_and_removed_while_a_sandbox_runs(server, sent):
    first, second = new_value(), new_value()
    assert "--to HOST" in server.cli("secret", "set", "Mine", input=first.encode()).stderr
    assert (
        server.cli("secret", "set", "Mine", "--to", "a.test", input=f"\ufeff{first}\r\n".encode()).returncode
        == 0
    )
    sandbox = server.create()
    assert server.cli("egress", "set", sandbox.id, "--secret", "TOKEN=mine").returncode == 0
    assert sent(sandbox) == first
    assert server.cli("secret", "set", "mine", input=second.encode()).returncode == 0
    assert sent(sandbox) == second

    listed = {secret["name"]: secret for secret in json.loads(server.cli("secret", "ls", "--json").stdout)}
    assert {name: secret["source"] for name, secret in listed.items()} == {
        "from_file": "operator",
        "manager": "operator",
        "mine": "store",
    }
    assert (listed["mine"]["version"], listed["mine"]["destinations"]) == (2, ["a.test"])
    page = server.call("GET", "/v1/secrets?limit=2")
    assert server.call("GET", f"/v1/secrets?cursor={page['next_cursor']}")["data"] == [listed["mine"]]
    assert b"with the secret mine" in server.cli("egress", "log", sandbox.id).stdout
    assert not is_stored_in_clear(server, first) and not is_stored_in_clear(server, second)

    assert server.cli("secret", "rm", "mine").returncode == 0
    assert sent(sandbox).startswith("paddock-placeholder-")
    assert server.call("GET", "/v1/secrets/mine").status == 404
    # A policy that names a secret that has gone can still be tightened.
    assert server.cli("egress", "deny", sandbox.id, "a.test").returncode == 0
    assert curl(sandbox, "https://a.test") == 0


def test_a_policy_cannot_send_a_secret_beyond_its_destinations(server, sent):
    value = new_value()
    server.call("PUT", "/v1/secrets/bound", {"value": value, "destinations": ["GET a.test/api"]})
    answer = server.call(
        "POST", "/v1/sandboxes", {"template": "base", "network_policy": with_secret("bound", to="c.test")}
    )
    assert (answer.status, "is bound to GET a.test/api" in answer["message"]) == (400, True)
    assert server.call("PUT", "/v1/secrets/bound", {"destinations": ["c.test"]}).status == 422
    credentials = [{"secret": "bound", "to": "*.test", "header": "Authorization", "format": "Bearer {}"}]
    sandbox = server.create(network_policy=policy("@public", credentials=credentials))
    assert sent(sandbox, "https://a.test/api/x") == f"Bearer {value}"
    for elsewhere in "https://a.test/other", "-X POST https://a.test/api", "-k https://c.test/api":
        assert sent(sandbox, elsewhere) == ""
    server.call("DELETE", "/v1/secrets/bound")


def test_a_sandboxs_own_secret_outlasts_edits_and_restarts_and_is_no_others(internet, own_server, sent):
    server, value = own_server(internet.config()), new_value()
    sandbox = server.create(
        network_policy=policy("a.test", credentials=[{"value": value, "to": "a.test", "env": "TOKEN"}])
    )
    assert server.cli("egress", "allow", sandbox.id, "c.test").returncode == 0
    server.stop(signal.SIGKILL)
    server.start()
    assert sent(sandbox) == value

    document = server.call("GET", sandbox.path + "/network-policy").body
    assert value not in json.dumps(document)
    assert (
        server.call("POST", "/v1/sandboxes", {"template": "base", "network_policy": document}).status == 400
    )
    document["credentials"][0]["to"] = "c.test"
    assert (
        server.call("PATCH", sandbox.path, {"network_policy": {"mode": "set", "policy": document}}).status
        == 400
    )


def test_other_credentials_pass_only_if_the_policy_says_so(server, sent):
    credential = {"value": new_value(), "to": "a.test", "env": "TOKEN", "allow_other_credentials": True}
    sandbox = server.create(network_policy=policy("a.test", credentials=[credential]))
    assert sent(sandbox, "-H 'Authorization: Bearer session' https://a.test") == "Bearer session"


def test_the_operators_file_is_followed(server, sources, sent):
    file, values = sources / "token", [new_value(), new_value()]
    file.write_text(values[0] + "\n")
    sandbox = server.create(network_policy=with_secret("from_file"))
    assert sent(sandbox) == values[0]
    file.write_text(values[1])
    wait_until(lambda: sent(sandbox) == values[1], "the new value")

    answer = server.call(
        "POST", "/v1/sandboxes", {"template": "base", "network_policy": with_secret("not_ours")}
    )
    assert (answer.status, "there is no secret" in answer["message"]) == (400, True)
    assert (
        server.call("PUT", "/v1/secrets/from_file", {"value": values[0], "destinations": ["c.test"]}).status
        == 409
    )
    file.unlink()
    wait_until(lambda: sent(sandbox).startswith("paddock-placeholder-"), "the secret to be revoked")


def reference(server, arn, request_id=None):
    body = {"provider": "aws_secrets_manager", "request_id": request_id or arn, "secret_arn": arn}
    return server.call("POST", "/v1/credential-references", body)


def with_reference(reference_id):
    rule = {
        "rule_id": "r",
        "destination": {"exact_host": "a.test", "path_prefix": "/v1"},
        "credential_header_bindings": [
            {"header_name": "authorization", "credential_reference_id": reference_id}
        ],
        "supported_http_methods": ["GET"],
    }
    return policy({"domain": "a.test"}, tls_interception="on", network_credential_rules=[rule])


def test_spaces_references_find_a_command_or_a_stored_secret(server, sources, sent):
    made = reference(server, ARN + "agents/one")
    reference_id = made["credential_reference_id"]
    assert (made.status, reference(server, ARN + "agents/one").body) == (201, made.body)
    assert reference(server, ARN + "other", request_id=ARN + "agents/one").status == 409
    assert reference(server, "--help").status == 400
    assert server.call("POST", "/v1/credential-references", {"provider": "raw", "secret": "x"}).status == 422
    answer = server.call(
        "POST", "/v1/sandboxes", {"template": "base", "network_policy": with_reference(reference_id)}
    )
    assert (answer.status, "its command exited with code 1" in answer["message"]) == (503, True)

    from_command, stored = new_value(), new_value()
    (sources / "one").write_text(from_command)
    sandbox = server.create(network_policy=with_reference(reference_id))
    assert [sent(sandbox, f"https://a.test{path}") for path in ("/v1/x", "/v10")] == [from_command, ""]
    (sources / "one").unlink()  # The command fails from here on.
    assert sent(sandbox, "https://a.test/v1") == from_command
    server.call(
        "PUT", "/v1/secrets/by_arn", {"value": stored, "destinations": ["a.test"], "arn": ARN + "agents/one"}
    )
    assert sent(sandbox, "https://a.test/v1") == stored
    assert "1 of 2 secrets" in server.cli("secret", "rm", "already_gone", "by_arn").stderr
    assert sent(sandbox, "https://a.test/v1") == ""

    path = "/v1/credential-references/" + reference_id
    assert server.call("DELETE", path).status == 412
    sandbox.delete()
    assert server.send("DELETE", path)[1].status == 204
    assert server.call("DELETE", path).status == 404
