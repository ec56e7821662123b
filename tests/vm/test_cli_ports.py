"""`forward`, `port`, `logs` and `stats`."""

import concurrent.futures
import contextlib
import hashlib
import json
import random
import signal
import socket
import subprocess
import urllib.parse

import pytest

from server_fixtures import NO_POOL
from guest_ports import DIGEST, ECHO, FLOOD, UNUSED, WEB, Site, start_servers
from harness import PATIENCE, Home


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server(NO_POOL)


@pytest.fixture(scope="module")
def serving(shared_sandbox):
    return start_servers(shared_sandbox)


@pytest.fixture
def background(server):
    with contextlib.ExitStack() as processes:

        def start(*arguments):
            process = processes.enter_context(server.popen(*arguments))
            processes.callback(process.kill)
            return process

        yield start


def next_address(forward):
    host, port = forward.stdout.readline().decode().split(":")
    assert host == "127.0.0.1"
    return host, int(port)


def connect(address):
    return socket.create_connection(address, PATIENCE)


def exchange(address, data):
    with connect(address) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def assert_is_reset(address):
    with pytest.raises(ConnectionResetError), connect(address) as client:
        client.recv(1)


def test_forward_carries_many_connections_with_half_close_beside_a_stalled_one(background, serving):
    forward = background("forward", serving.id, f"0:{DIGEST}", f"0:{ECHO}", f"0:{FLOOD}")
    digest, echo, flood = (next_address(forward) for _ in range(3))
    with connect(flood) as stalled:
        assert stalled.recv(1)
        data = random.Random(1).randbytes(5_000_000)
        assert exchange(digest, data) == hashlib.sha256(data).hexdigest().encode()
        messages = [b"%d" % number * 1000 for number in range(40)]
        with concurrent.futures.ThreadPoolExecutor(20) as clients:
            assert list(clients.map(lambda message: exchange(echo, message), messages)) == messages
    with connect(echo) as cut:
        cut.sendall(b"x")
        assert cut.recv(1) == b"x"
        forward.send_signal(signal.SIGINT)
        assert forward.wait(PATIENCE) == 130 and forward.stderr.read() == b""
        with pytest.raises(ConnectionResetError):
            cut.recv(1)


def test_forward_outlasts_a_refusal_and_ends_with_its_sandbox(server, background, sandbox):
    forward = background("forward", sandbox.id, str(UNUSED))
    assert next_address(forward) == ("127.0.0.1", UNUSED)
    assert "Address already in use" in server.cli("forward", sandbox.id, str(UNUSED)).stderr
    for _ in range(2):
        assert_is_reset(("127.0.0.1", UNUSED))
        assert str(UNUSED).encode() in forward.stderr.readline()
    sandbox.delete()
    assert_is_reset(("127.0.0.1", UNUSED))
    assert forward.wait(PATIENCE) == 125 and b"no sandbox" in forward.stderr.read()


@pytest.mark.parametrize("ports", ["0", "65536", "1:2:3", "http", ":80"])
def test_forward_refuses_what_is_no_port(alone, ports):
    result = alone.cli("forward", "any", ports)
    assert result.returncode == 125 and "LOCAL:PORT" in result.stderr


def test_a_port_is_shared_opened_and_closed(server, serving):
    def port(verb, *options):
        result = server.cli("port", verb, serving.id, *([] if verb == "ls" else [str(WEB)]), *options)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode().strip()

    def status(url):
        parts = urllib.parse.urlsplit(url)
        return Site(server, headers={"host": parts.netloc}).fetch(f"/?{parts.query}").status

    link = port("share", "--expires", "10m")
    bare = link.partition("?")[0]
    assert (status(link), status(bare)) == (200, 401)
    assert port("open", "--public") == bare and status(bare) == 200
    assert port("ls").split()[3:] == [str(WEB), "public", bare]
    assert port("close") == "" and (status(link), status(bare)) == (401, 401)
    assert "closed" in port("ls")
    port("open")
    assert [exposure["visibility"] for exposure in json.loads(port("ls", "--json"))] == ["private"]
    assert status(json.loads(port("share", "--json"))["url"]) == 200


def test_stats_shows_what_is_used(server, background, serving):
    heading, row = server.cli("stats", serving.id).stdout.decode().splitlines()
    assert "MiB / " in row[heading.index("MEMORY") : heading.index("DISK")]
    assert json.loads(server.cli("stats", serving.id, "--json").stdout)["pids_current"] > 0
    follow = background("stats", serving.id, "--follow", "--json")
    first, second = (json.loads(follow.stdout.readline()) for _ in range(2))
    assert 0 < first["cpu_usage_usec"] <= second["cpu_usage_usec"]


def test_logs_has_events_commands_and_a_tamed_console(server, background, sandbox):
    def say(text):
        sandbox.run(["sh", "-c", 'printf "<0>$0\\n" >/dev/kmsg', text], user="root").text

    def lines(*options):
        result = server.cli("logs", sandbox.id, *options)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode().splitlines()

    sandbox.run(["sh", "-c", "exit 3", "\033[2J"])
    sandbox.run(r"printf 'é\033]0;title\a\302\233\377\rend\n' >/dev/console", user="root").text
    everything = "\n".join(lines())
    assert "operation.completed create_sandbox" in everything and "sh -c 'exit 3'" in everything
    assert "(exit 3)" in everything and r"console  é\x1b]0;title\x07\xc2\x9b\xff\x0dend" in everything
    assert all(line.isprintable() for line in everything.split("\n"))
    (latest,) = map(json.loads, lines("--only", "commands", "-n", "1", "--json"))
    assert (latest["source"], latest["details"]["user"]) == ("command", "root")

    follow = background("logs", sandbox.id, "--follow", "--json")
    seen = []

    def wait_for(source, text):
        while not any(entry["source"] == source and text in entry["text"] for entry in seen):
            seen.append(json.loads(follow.stdout.readline()))

    wait_for("console", "title")
    say("later")
    wait_for("console", "later")
    wait_for("command", "later")
    sandbox.act("pause")
    wait_for("event", "paused")
    assert lines("--only", "commands") and sandbox.get()["state"] == "paused"
    sandbox.delete()
    wait_for("event", "deleted")
    assert follow.wait(PATIENCE) == 0 and len({json.dumps(entry) for entry in seen}) == len(seen)


def test_copies_terminals_and_forwarding_work_over_tls(own_server, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    server = own_server(f'{NO_POOL}tls.certificate = "{certificate}"\ntls.key = "{key}"\n')
    url = "https://localhost:" + server.url.rpartition(":")[2]
    env = {"PADDOCK_URL": url, "PADDOCK_API_KEY": server.key, "SSL_CERT_FILE": str(certificate)}
    client = Home(tmp_path / "client", env=env)
    server.address = url.removeprefix("https://")
    sandbox = start_servers(server.create())
    data = random.Random(2).randbytes(3_000_000)
    assert client.cli("cp", "-", f"{sandbox.id}:file", input=data).stderr == ""
    assert client.cli("cp", f"{sandbox.id}:file", "-").stdout == data
    assert client.cli("exec", "-t", sandbox.id, "wc", "-c", "file").stdout == b"3000000 file\r\n"
    with client.popen("forward", sandbox.id, f"0:{DIGEST}") as forward:
        try:
            assert exchange(next_address(forward), data) == hashlib.sha256(data).hexdigest().encode()
        finally:
            forward.kill()
