"""Podman and Docker in a sandbox, under name rules. The commands are those of docs/containers.md.

At full size both are installed with apt. Otherwise Podman's files are copied in.
"""

import contextlib
import functools
import subprocess
from dataclasses import dataclass

import pytest

import network
import registries
from egress_fixtures import policy, sha256
from harness import FULL_SIZE, ROOT, Sandbox
from real_clients import LIBRARIES, install, linked_libraries, put
from real_servers import ADDRESS, PROGRAMS

pytest_plugins = ["egress_fixtures"]

PACKAGES = {"podman": "podman crun nftables aardvark-dns", "docker": "docker.io docker-cli docker-buildx"}
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
HANDSHAKE = "openssl s_client -brief -verify_return_error a.test:443"
DOCKERFILE = f"""FROM registry.test/tools
RUN --mount=type=secret,id=ca SSL_CERT_FILE=/run/secrets/ca \\
  {HANDSHAKE} && wget -O /page http://a.test/
"""


def documented(text):
    assert text in (ROOT / "docs/containers.md").read_text()
    return text


@pytest.fixture(scope="module")
def registry(internet, tmp_path_factory):
    """Its image has openssl, as busybox checks no certificate."""
    files = {name: PROGRAMS / name for name in ("usr/bin/openssl", *linked_libraries("usr/bin/openssl"))}
    files["lib64/ld-linux-x86-64.so.2"] = PROGRAMS / LIBRARIES / "ld-linux-x86-64.so.2"
    entries = {name: registries.entry(file.read_bytes(), mode=0o755) for name, file in files.items()}
    layers = [registries.busybox(), registries.layer(entries, compressed=False)]
    with contextlib.closing(registries.Registry(tmp_path_factory.mktemp("registry"), internet)) as made:
        made.push("tools", registries.Image(layers, Env=["PATH=/usr/bin:/bin"]))
        yield made


@functools.cache
def mirror_debian(nginx):
    index = ""
    for number, package in enumerate((ROOT / "build/container-packages").glob("*.deb")):
        content = package.read_bytes()
        nginx.write(f"www/debian/{number}.deb", content)
        index += subprocess.run(["dpkg-deb", "-f", package], capture_output=True, text=True).stdout
        index += f"Filename: {number}.deb\nSize: {len(content)}\nSHA256: {sha256(content)}\n\n"
    assert index, "./dev test fetches the packages"
    nginx.write("www/debian/Packages", index)
    nginx.internet.resolver.names.update({"deb.debian.org": [ADDRESS], "a.test": [network.CDN]})


@dataclass
class Engine:
    name: str
    guest: Sandbox


@pytest.fixture(scope="module", params=["podman", "docker"] if FULL_SIZE else ["podman"])
def engine(request, online_server, registry):
    name = request.param
    guest = online_server.create(network_policy=policy("@debian", "registry.test", "a.test"))
    if FULL_SIZE:
        mirror_debian(request.getfixturevalue("running_nginx"))
        put(guest, "/etc/apt/sources.list", b"deb [trusted=yes] http://deb.debian.org/debian ./\n")
        command = f"sudo apt-get update\nsudo apt-get install -y --no-install-recommends {PACKAGES[name]}\n"
        guest.run(documented(command)).text
    else:
        install(guest, "podman")
    if name == "docker":
        guest.run(documented("sudo setsid -f dockerd >/tmp/dockerd.log 2>&1")).text
        guest.run(documented("until sudo docker version >/dev/null 2>&1; do sleep 1; done")).text
    guest.run(documented(f"sudo {name} pull registry.test/tools")).text
    yield Engine(name, guest)
    guest.delete()


def test_a_container_reaches_an_allowed_host_from_overlay_storage(engine):
    command = f"sudo {engine.name} run --rm registry.test/tools wget -qO- http://a.test/"
    assert engine.guest.run(documented(command)).text == "hello from a.test"
    storage = {"podman": "/var/lib/containers/storage/overlay", "docker": "/var/lib/docker/overlay2"}
    assert engine.guest.run(f"sudo stat -f -c %T {storage[engine.name]}").text == "ext2/ext3"


def test_a_privileged_container_is_denied_what_its_sandbox_is(engine, internet):
    attempts = (
        f"wget http://b.test/; wget http://{network.SINK}/; wget http://{network.PRIVATE}/; {HANDSHAKE}"
    )
    result = engine.guest.run(
        f"sudo {engine.name} run --rm --privileged registry.test/tools sh -c '{attempts}'"
    )
    assert b"bad address 'b.test'" in result.stderr and result.stderr.count(b" 403") == 2
    assert b"certificate verify failed" in result.stderr, "it was not lent the gateway's authority"
    assert internet.sink.log == []
    log = engine.guest.server.call("GET", f"{engine.guest.path}/egress-log")["data"]
    assert {e["host"] for e in log if e["verdict"] == "deny"} >= {"b.test", network.SINK, network.PRIVATE}


@pytest.mark.skipif(not FULL_SIZE, reason="the build below shows the same")
def test_a_container_trusts_the_gateway_with_the_sandboxs_roots(engine):
    command = (
        f" run --rm -v {BUNDLE}:/ca.crt:ro -e SSL_CERT_FILE=/ca.crt \\\n  registry.test/tools {HANDSHAKE}"
    )
    assert b"Verification: OK" in engine.guest.run(f"sudo {engine.name}{documented(command)}").stderr


def test_a_build_reaches_an_allowed_host_and_no_other(engine):
    guest = engine.guest
    build = documented(f"sudo {engine.name} build -t app --secret id=ca,src={BUNDLE} app")
    guest.run("mkdir app").text
    dockerfile = documented(DOCKERFILE) + "RUN cat /page && ! wget http://b.test/\n"
    put(guest, "/home/user/app/Dockerfile", dockerfile.encode())
    output = guest.run(build + " 2>&1").text
    for line in "Verification: OK", "hello from a.test", "bad address 'b.test'":
        assert line in output
    if FULL_SIZE:
        assert guest.run(f"sudo {engine.name} run --rm app cat /page").text == "hello from a.test"
