"""Ordinary use of the gateway: plain requests, large transfers, and a guest's first call."""

import gzip
import hashlib
import os
import secrets
import time

import pytest

from egress_fixtures import policy, sha256
from harness import FULL_SIZE, PATIENCE, proc_status
from real_clients import put

pytest_plugins = ["egress_fixtures"]

MIB = 1 << 20
BLOB = os.urandom(MIB) + b"\r\n0\r\n\r\n\0"
TEXT = b"".join(b"line %d\n" % number for number in range(20_000))
# curl's arguments, the version that it gets, and the one that the host gets.
ROUTES = {
    "plain": ("--http1.1 http://a.test", "1.1", "HTTP/1.1"),
    "h1-to-h1": ("--http1.1 https://old.test", "1.1", "HTTP/1.1"),
    "h2-to-h1": ("--http2 https://old.test", "2", "HTTP/1.1"),
    "h2-to-h2": ("--http2 https://a.test", "2", "HTTP/2.0"),
}


@pytest.fixture(scope="module")
def guest(online_server, real_servers):
    real_servers.write("www/blob", BLOB)
    real_servers.write("www/lines.txt", TEXT)
    created = online_server.create(network_policy=policy("a.test", "old.test"))
    put(created, "/tmp/blob", BLOB)
    return created


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


@pytest.fixture
def curl(route, guest, nginx):
    origin, version, upstream_protocol = ROUTES[route]

    def fetch(path, options=""):
        """Returns the statuses, the last answer's headers, and its body."""
        result = guest.run(f"curl -sS -D /dev/stderr {options} {origin}{path}")
        assert result.exit["exit_code"] == 0, result.stderr
        heads = [head.split("\r\n") for head in result.stderr.decode().strip().split("\r\n\r\n")]
        assert {head[0].split()[0] for head in heads} == {f"HTTP/{version}"}
        assert nginx.saw(target=path)[-1]["protocol"] == upstream_protocol
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in heads[-1][1:])}
        return [int(head[0].split()[1]) for head in heads], headers, bytes(result.stdout)

    return fetch


def test_u1_head_range_and_conditional_get(curl, nginx):
    status = (nginx.folder / "www/blob").stat()
    etag = f'"{int(status.st_mtime):x}-{len(BLOB):x}"'
    statuses, headers, _ = curl("/blob", "--head -o /dev/null")
    assert (statuses, headers["content-length"], headers["etag"]) == ([200], str(len(BLOB)), etag)
    statuses, headers, body = curl("/blob", "--range 1000-700000")
    assert (statuses, headers["content-range"]) == ([206], f"bytes 1000-700000/{len(BLOB)}")
    assert sha256(body) == sha256(BLOB[1000:700001])
    assert curl("/blob", f"-H 'If-None-Match: {etag}'")[::2] == ([304], b"")


def test_u1_gzip_arrives_as_the_host_sent_it(curl):
    statuses, headers, body = curl("/lines.txt", "-H 'Accept-Encoding: gzip'")
    assert (statuses, headers["content-encoding"]) == ([200], "gzip")
    assert sha256(gzip.decompress(body)) == sha256(TEXT)


@pytest.mark.parametrize("source", ["/tmp/blob", "- </tmp/blob"], ids=["sized", "streamed"])
def test_u1_binary_upload_after_100_continue(curl, nginx, source, route):
    path = f"/upload/{secrets.token_hex(4)}"
    # curl sends nothing until it is told to, except to nginx's HTTP/2, which never tells it.
    patience, statuses = (0.1, [201]) if route == "h2-to-h2" else (2 * PATIENCE, [100, 201])
    options = f"-H 'Expect: 100-continue' --expect100-timeout {patience} --max-time {PATIENCE} -T {source}"
    assert curl(path, options)[0] == statuses
    assert sha256((nginx.folder / f"www{path}").read_bytes()) == sha256(BLOB)


def gateway_peak_mib(server):
    return int(proc_status(server.gateway())["VmHWM"].split()[0]) / 1024


@pytest.fixture(scope="module")
def large_file(real_servers):
    digest = hashlib.sha256()
    with open(real_servers.folder / "www/large", "wb") as file:
        for _ in range(5120 if FULL_SIZE else 80):
            digest.update(block := os.urandom(MIB))
            file.write(block)
    return digest.hexdigest()


@pytest.mark.parametrize("route", ["h1-to-h1", "h2-to-h2"])
def test_u9_large_transfers_outlast_dns_in_flat_memory(guest, nginx, internet, large_file, route):
    origin = ROUTES[route][0]
    internet.resolver.seconds_to_live = 1
    guest.run(f"curl -fsS {origin}/blob -o /dev/null").text
    before = gateway_peak_mib(guest.server)

    # While the reader sleeps, the host's record expires, and nginx would gladly fill the gateway's memory.
    # At full size the guest's own record, of 60 s, expires too.
    reader = f"(dd bs=1M count=1 iflag=fullblock status=none; sleep {65 if FULL_SIZE else 2}; cat)"
    download = guest.run(f"set -o pipefail; curl -fsS {origin}/large | {reader} | sha256sum")
    assert download.text.split()[0] == large_file

    size = (1024 if FULL_SIZE else 32) * MIB
    upload = f"head -c {size} /dev/urandom | tee /dev/fd/3 | curl -fsS -T - {origin}/upload/large"
    sent = guest.run(f"set -o pipefail; ({upload}) 3>&1 | sha256sum").text.split()[0]
    with open(nginx.folder / "www/upload/large", "rb") as file:
        assert (os.fstat(file.fileno()).st_size, hashlib.file_digest(file, "sha256").hexdigest()) == (
            size,
            sent,
        )
    # An HTTP/2 answer may fill its 8 MiB window, and a growing buffer is copied.
    assert gateway_peak_mib(guest.server) - before < 16


LEAF_DATES = """
import socket, ssl, time
plain = socket.create_connection(("c.test", 443))
leaf = ssl.create_default_context().wrap_socket(plain, server_hostname="c.test").getpeercert()
print(time.time(), ssl.cert_time_to_seconds(leaf["notBefore"]), ssl.cert_time_to_seconds(leaf["notAfter"]))
"""


def assert_clock_is_right_and_leaf_is_backdated(guest):
    started = time.time()
    clock, valid_from, valid_until = map(float, guest.run(["python3", "-c", LEAF_DATES]).text.split())
    assert started - 60 < clock < time.time() + 60
    assert valid_from < started - 3600 and valid_until > started + 3600


@pytest.mark.parametrize("pool_size", [0, 1], ids=["fresh", "from-the-pool"])
def test_u13_https_works_first_thing_after_create(own_server, internet, pool_size):
    server = own_server(internet.config().replace("pool.size = 0", f"pool.size = {pool_size}"))
    server.wait_for_full_pool()
    token = secrets.token_hex(20)
    credential = {"value": token, "to": "c.test", "env": "TOKEN"}
    guest = server.create(network_policy=policy("c.test", credentials=[credential]))
    first = guest.run('curl -fsS https://c.test/first -H "Authorization: Bearer $TOKEN"')
    assert first.text == "hello from c.test"
    assert internet.cdn.requests[-1].all("authorization") == [f"Bearer {token}"]
    assert guest.get()["from_pool"] == bool(pool_size)
    assert_clock_is_right_and_leaf_is_backdated(guest)


@pytest.mark.parametrize("how", ["fork", "wake", "fork-of-suspended"])
def test_u13_https_works_first_thing_after_a_fork_or_a_wake_days_later(online_server, internet, how):
    token = secrets.token_hex(20)
    credential = {"value": token, "to": "c.test", "env": "TOKEN"}
    parent = guest = online_server.create(network_policy=policy("c.test", credentials=[credential]))
    address = parent.run("getent ahostsv4 c.test").text.split()[0]
    call = f'curl -fsS --resolve c.test:443:{address} https://c.test/{how} -H "Authorization: Bearer $TOKEN"'

    # To the guest, being saved days ago is having a clock that is behind: here, by more than any backdating.
    parent.run("date --set '400 days ago'", user="root").text
    assert b"not yet valid" in parent.run(call).stderr
    if how != "fork":
        parent.act("suspend")
    if how == "wake":
        parent.act("wake")
    else:
        [guest] = parent.fork()

    internet.cdn.requests.clear()
    assert guest.run(call).text == "hello from c.test"
    assert [request.all("authorization") for request in internet.cdn.requests] == [[f"Bearer {token}"]]
    assert_clock_is_right_and_leaf_is_backdated(guest)
    for sandbox in {parent, guest}:
        sandbox.delete()
