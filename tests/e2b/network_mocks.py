"""More hosts for the mock internet: a relying party, and TLS in front of a proxy."""

import http.client
import json
import select
import socket
from urllib.parse import urlsplit

import jwt
import mocks
import network
from harness import wait_until


def get_json(url):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        connection.request("GET", parts.path)
        return json.load(connection.getresponse())
    finally:
        connection.close()


def issue_of(token):
    return jwt.decode(token, options={"verify_signature": False})["iat"]


class RelyingParty(mocks.Cdn):
    """At sts.test. It trusts one issuer, whose keys it finds by discovery, as a cloud does."""

    ADDRESS = "11.0.0.40"
    AUDIENCE = "sts.example.com"

    def __init__(self, internet, issuer):
        super().__init__(internet.authority.leaf(["sts.test"]))
        self.issuer = issuer
        self.tokens = []
        self.watched = self.told = False
        internet.resolver.names["sts.test"] = [self.ADDRESS]
        with internet.world.entered():
            network.ip(f"address add {self.ADDRESS} dev wire")
            self.sockets.append(socket.create_server((self.ADDRESS, 443)))
        # Its threads are on the server's side of the wire, so that they can reach the issuer.
        mocks.in_background(self.accept_all, self.sockets[0])

    def check(self, token):
        found = get_json(self.issuer + "/.well-known/openid-configuration")
        key = jwt.PyJWKSet.from_dict(get_json(found["jwks_uri"]))[jwt.get_unverified_header(token)["kid"]]
        algorithms = found["id_token_signing_alg_values_supported"]
        options = {"require": ["exp", "iat", "sub"]}
        return jwt.decode(
            token, key, algorithms, options, audience=self.AUDIENCE, issuer=found["issuer"], leeway=60
        )

    def serve(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as stream:
            Verdict(stream, ("", 0), self)


class Verdict(mocks.Page):
    """Answers with a token's claims, and echoes the token and the one before it."""

    def answer(self):
        party = self.server
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.path == "/watch":  # A long answer, which echoes a token that is newer than its request.
            self.reply(200, None, {"Connection": "close"})
            party.watched = True
            wait_until(lambda: issue_of(party.tokens[-1]) > issue_of(token), "a newer token")
            self.wfile.write(f"newer: {party.tokens[-1]}".encode())
            party.told = True
            return
        try:
            claims = party.check(token)
        except jwt.PyJWTError as error:
            return self.reply(401, json.dumps({"error": type(error).__name__}).encode())
        if token not in party.tokens:
            party.tokens.append(token)
        earlier = party.tokens[-2] if len(party.tokens) > 1 else None
        self.reply(200, json.dumps({"claims": claims, "echo": token, "earlier": earlier}).encode())


class TlsFront(mocks.Mock):
    """Takes TLS off, and passes the bytes to `target`."""

    def __init__(self, certificate, target):
        super().__init__()
        self.tls = mocks.tls_context(certificate)
        self.target = target

    def serve(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as near:
            with socket.create_connection(self.target) as far:
                while ready := select.select([near, far], [], [], 120)[0]:
                    if not (data := ready[0].recv(65536)):
                        return
                    (far if ready[0] is near else near).sendall(data)
