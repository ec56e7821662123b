"""Stock clients resolve names and trust the gateway's authority, with no flags for either."""

import json
import secrets

import pytest

from egress_fixtures import policy
from harness import FULL_SIZE, PATIENCE
from real_clients import GO, JAVA, install, put

pytest_plugins = ["egress_fixtures"]

FETCH_JAVA = b"""
class Fetch {
  public static void main(String[] arguments) throws Exception {
    java.net.URI.create(arguments[0]).toURL().openStream().transferTo(System.out);
  }
}
"""
STRICT = "assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT"
# These two are for running with no screen. Neither bears on certificates.
CHROMIUM = "/usr/lib/chromium/chromium --headless --disable-gpu"


def python(imports, expression):
    return f"python3 -c 'import ssl, sys, {imports}; {STRICT}; print({expression})' $URL/page.txt"


# What to install, and a command that prints the mark from the site at $URL. pip and apt, which print no
# pages, are in test_egress_use_packages.py.
CLIENTS = {
    "curl": (None, "curl -fsS $URL/page.txt"),
    "git": (None, "git ls-remote $URL/repository"),
    "urllib": (None, python("urllib.request", "urllib.request.urlopen(sys.argv[1]).read()")),
    "requests": ("requests", python("requests", "requests.get(sys.argv[1]).text")),
    "httpx": ("httpx", python("httpx", "httpx.Client(http2=True).get(sys.argv[1]).text")),
    "node": (None, "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $URL/page.txt"),
    "cargo": ("cargo", "CARGO_NET_RETRY=0 cargo search --index sparse+$URL/crates/ anything"),
    "go": ("go", f"GOROOT=/{GO} GOSUMDB=off GOPROXY=$URL/go /{GO}bin/go list -m -versions a.test/module"),
    "java": ("java", f"/{JAVA}bin/java /tmp/Fetch.java $URL/page.txt"),
    "chromium": ("chromium", f"{CHROMIUM} --dump-dom $URL/page.txt"),
}


@pytest.fixture(scope="module")
def guest(online_server):
    created = online_server.create(network_policy=policy("a.test", "tcp://raw.test:443"))
    put(created, "/tmp/Fetch.java", FETCH_JAVA)
    return created


@pytest.fixture
def mark(nginx):
    """Text that the site shows in each client's own format."""
    text = "mark" + secrets.token_hex(8)
    nginx.write("www/page.txt", text)
    nginx.write("www/repository/info/refs", f"{'1' * 40}\trefs/heads/{text}\n")
    nginx.write("www/go/a.test/module/@v/list", f"v1.0.0-{text}\n")
    nginx.write(f"www/go/a.test/module/@v/v1.0.0-{text}.info", json.dumps({"Version": f"v1.0.0-{text}"}))
    nginx.write(f"www/go/a.test/module/@v/v1.0.0-{text}.mod", "module a.test/module\n")
    nginx.write("www/crates/config.json", json.dumps({"dl": "https://a.test", "api": "https://a.test"}))
    crates = {"crates": [{"name": text, "max_version": "1.0.0"}], "meta": {"total": 1}}
    nginx.write("www/api/v1/crates", json.dumps(crates))
    return text


def visit(guest, client, url, **env):
    needed, command = CLIENTS[client]
    if needed:
        install(guest, needed)
    return guest.run(command, env={"URL": url, **env}, timeout=f"{3 * PATIENCE}s")


@pytest.mark.parametrize("client", CLIENTS)
def test_trusts_the_gateway(guest, nginx, mark, client):
    assert mark in visit(guest, client, "https://a.test").text
    nginx.saw(host="a.test", status="200")


@pytest.mark.parametrize("client", CLIENTS)
def test_does_not_trust_just_anyone(guest, nginx, mark, client):
    """Here the client meets the host's own certificate, from an authority that only the gateway knows."""
    if client in ("java", "chromium") and not FULL_SIZE:
        pytest.skip("a second start is slow under emulation: set PADDOCK_TEST_FULL_SIZE=1")
    control = visit(guest, client, "https://raw.test")
    output = (control.stdout + control.stderr).decode()
    assert "cert" in output.lower() and mark not in output, output
    assert nginx.requests(host="raw.test") == []


GETADDRINFO = """
import socket
print(*{address[0] for *_, address in socket.getaddrinfo("a.test", 443)})
"""
# ENODATA is an empty success. ENOTFOUND would make musl give up on the name's A record too.
RESOLVE = """
const dns = require("dns").promises;
dns.resolve6("a.test").catch(error => error.code).then(console.log).then(() => dns.resolve4("a.test"))
  .then(addresses => console.log(...addresses));
"""


def test_u12_a_name_has_one_ipv4_address_and_an_empty_aaaa(guest):
    (address,) = guest.run(["python3", "-c", GETADDRINFO]).text.split()
    assert address.startswith(("198.18.", "198.19."))
    assert guest.run(["node", "-e", RESOLVE]).text.split() == ["ENODATA", address]


def test_u12_go_with_its_own_resolver(guest, mark):
    result = visit(guest, "go", "https://a.test", GODEBUG="netdns=go+2")
    assert mark in result.text and b"hostLookupOrder(a.test) = files,dns" in result.stderr


def test_u12_musl(guest, nginx, mark):
    install(guest, "uv")
    assert "musl" in guest.run("uv --version").text
    nginx.write("www/script.py", f"print('{mark}')")
    assert guest.run("uv run https://a.test/script.py").text == mark


def test_trust_outlasts_a_remade_bundle(guest, mark):
    assert guest.run("sudo update-ca-certificates >&2 && curl -fsS https://a.test/page.txt").text == mark
