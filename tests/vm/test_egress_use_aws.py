"""An AWS SDK signs with placeholders, and the host gets signatures that the real key made."""

import contextlib
import re
import secrets
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

import mocks
from egress_fixtures import policy, sha256
from real_clients import install, python_program

pytest_plugins = ["egress_fixtures"]

KEYS = ["plain.txt", "a b+c=d&e?f#g%h", "folder//./../é☃~*(x)/"]
AUTHORIZATION = r"AWS4-HMAC-SHA256 Credential=(\w+)/\d+/eu-west-1/(\w+)/aws4_request, "
AUTHORIZATION += r"SignedHeaders=(\S+), Signature=(\w+)"


class AwsHost(mocks.Cdn):
    def serve(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as stream:
            EmptyPage(stream, ("", 0), self)


class EmptyPage(mocks.Page):
    def answer(self):
        self.server.requests.append(
            mocks.Request(self.command, self.path, self.headers.items(), self.read_body())
        )
        self.reply(200, b"")


@pytest.fixture(scope="module")
def host(real_servers, internet):
    real_servers.add_address("11.0.0.32", "api.test")
    with contextlib.closing(AwsHost(real_servers.certificate)) as made:
        with internet.world.entered():
            made.listen("11.0.0.32", 443)
        yield made


def verify(request, key_id, secret):
    """As AWS does: from what arrived, and the headers that the signature names."""
    from botocore import auth, awsrequest, credentials

    (authorization,) = request.all("authorization")
    named_key, service, names, signature = re.fullmatch(AUTHORIZATION, authorization).groups()
    required = {"host"} | {name.lower() for name, _ in request.headers if name.lower().startswith("x-amz-")}
    assert named_key == key_id and required <= set(names.split(";"))

    headers = {name: ",".join(request.all(name)) for name in names.split(";")}
    url = "https://api.test" + request.target
    again = awsrequest.AWSRequest(request.method, url, headers, request.body)
    again.context["timestamp"] = headers["x-amz-date"]
    kind = auth.S3SigV4Auth if service == "s3" else auth.SigV4Auth
    signer = kind(credentials.Credentials(key_id, secret), service, "eu-west-1")
    text = signer.string_to_sign(again, signer.canonical_request(again))
    assert signer.signature(text, again) == signature, request.target


@pytest.mark.parametrize("token", [[], [secrets.token_hex(200) + "+/="]], ids=["long-lived", "session"])
def test_sigv4_requests_are_signed_again(online_server, host, token):
    key_id, secret = "MOCK" + secrets.token_hex(8).upper(), secrets.token_hex(19) + "/+"
    credential = {"value": ":".join([key_id, secret, *token]), "to": "api.test", "aws_sigv4": True}
    guest = online_server.create(network_policy=policy("api.test", credentials=[credential]))
    install(guest, "botocore")
    host.requests.clear()
    guest.run(python_program("aws_client.py", *KEYS)).text
    environment = guest.run("env").text
    assert not any(part in environment for part in (key_id, secret, *token))

    for request in host.requests:
        verify(request, key_id, secret)
        assert request.all("x-amz-security-token") == token
    *objects, bare_query, invoke = host.requests
    for key, upload, download in zip(KEYS, objects[::2], objects[1::2], strict=True):
        assert unquote(upload.target) == f"/bucket/{key}" and key.encode() * 1000 in upload.body
        assert ("versionId", key) in parse_qsl(urlsplit(download.target).query)
    assert bare_query.target == "/bucket?cors"
    assert (invoke.method, sha256(invoke.body)) == ("POST", sha256(b"x" * 300_000))
    assert "arn%3Aaws" in invoke.target and invoke.all("x-amz-content-sha256") == []
