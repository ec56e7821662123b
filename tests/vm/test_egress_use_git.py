"""Ordinary use of the gateway: git over HTTPS and ssh, and PostgreSQL."""

import base64
import os
import secrets
import subprocess

import pytest

from egress_fixtures import policy, sha256
from harness import FULL_SIZE, MB
from real_clients import install, put
from real_servers import ADDRESS

pytest_plugins = ["egress_fixtures"]

GIT = "git -c user.name=test -c user.email=test@a.test -c core.compression=0"


def git(repository, *arguments, input=None):
    command = [*GIT.split(), "-C", repository, *arguments]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(command, input=input, env=environment, check=True, capture_output=True).stdout


def head(repository):
    return git(repository, "rev-parse", "main").decode().strip()


def add_branches(repository, names):
    """Each gets a commit of its own."""
    commit = "commit refs/heads/{0}\ncommitter test <test@a.test> 0 +0000\ndata <<END\n{0} {1}\nEND\n"
    script = "".join(commit.format(name, secrets.token_hex(8)) for name in names)
    git(repository, "fast-import", "--force", input=script.encode())


@pytest.fixture
def repository(real_servers):
    folder = real_servers.folder / f"git/{secrets.token_hex(4)}.git"
    folder.mkdir(parents=True)
    git(folder, "init", "--bare", "--initial-branch=main")
    add_branches(folder, ["main"])
    return folder


@pytest.fixture(scope="module")
def guest(online_server, real_servers):
    hosts = "git.test", "old-git.test"
    credentials = [{"value": real_servers.token, "to": host, "env": "TOKEN"} for host in hosts]
    rules = *hosts, "git.test:22", "db.test:5432"
    return online_server.create(network_policy=policy(*rules, credentials=credentials))


def push_random_file(guest, clone, size):
    """Returns the file's hash."""
    commit = f"head -c {size} /dev/urandom >data && git add data && {GIT} commit -qm data"
    return guest.run(f"cd {clone} && {commit} && {GIT} push -q && sha256sum data").text.split()[0]


@pytest.mark.parametrize("host, version", [("git.test", "HTTP/2"), ("old-git.test", "HTTP/1.1")])
def test_u4_clone_fetch_and_push_with_a_placeholder(guest, nginx, repository, host, version):
    url = f"https://x-access-token:$TOKEN@{host}/{repository.name}"
    clone = repository.stem
    cloned = guest.run(f"git clone -q -c http.version={version} {url} && git -C {clone} rev-parse HEAD")
    assert cloned.text == head(repository)

    # Asking for this many makes a request that git compresses.
    add_branches(repository, [f"topic{number}" for number in range(60)])
    fetched = guest.run(f"cd {clone} && git fetch -q && git rev-parse --remotes='origin/topic*'")
    assert fetched.text.split() == git(repository, "rev-parse", "--branches=topic*").decode().split()
    nginx.saw(target=f"/{repository.name}/git-upload-pack", encoding="gzip", status="200")

    # Past 1 MiB git sends no length: over HTTP/1.1, chunks.
    digest = push_random_file(guest, clone, (200 if FULL_SIZE else 8) * MB)
    assert sha256(git(repository, "show", "main:data")) == digest
    push = nginx.saw(target=f"/{repository.name}/git-receive-pack", status="200")[-1]
    assert push["protocol"].startswith(version)
    if version == "HTTP/1.1":
        nginx.saw(target=push["target"], framing="chunked", status="200")
    login = base64.b64encode(f"x-access-token:{nginx.token}".encode()).decode()
    assert {request["authorization"] for request in nginx.requests(status="200")} == {f"Basic {login}"}
    assert nginx.token not in guest.run(f"env; cat {clone}/.git/config").text


def test_u4_a_narrowed_secret_clones_one_repository_and_no_more(online_server, nginx, repository):
    other = repository.with_name("other.git")
    git(repository, "clone", "--bare", ".", other)
    before = head(repository)
    address = f"git.test/{repository.name}"
    script = f"""
        git clone -q https://x-access-token:$TOKEN@{address} app && cd app && git rev-parse HEAD
        {GIT} commit -q --allow-empty -m more && git push -q; echo $?
        git clone -q https://x-access-token:$TOKEN@git.test/other.git; echo $?
    """
    flags = [f"--secret=TOKEN@GET {address}/info/refs", f"--secret=TOKEN@POST {address}/git-upload-pack"]
    online_server.env["TOKEN"] = nginx.token
    result = online_server.cli("run", *flags, "--", "sh", "-c", script)
    cloned, push_status, other_status = result.stdout.decode().split()
    assert cloned == before == head(repository), result.stderr
    assert "0" not in (push_status, other_status) and result.stderr.count("403") >= 2
    seen = {(request["method"], request["target"].split("?")[0]) for request in nginx.requests()}
    assert seen == {("GET", f"/{repository.name}/info/refs"), ("POST", f"/{repository.name}/git-upload-pack")}


@pytest.fixture(scope="module")
def sshd(guest, real_servers):
    real_servers.start_sshd()
    put(guest, "/home/user/.ssh/id_ed25519", (real_servers.folder / "ssh_user").read_bytes(), 0o600)
    put(guest, "/etc/ssh/ssh_known_hosts", b"* " + (real_servers.folder / "ssh_host.pub").read_bytes())
    return real_servers.folder / "sshd.log"


def test_u10_ssh_and_git_over_it(guest, sshd, repository):
    data = os.urandom(MB)
    put(guest, "/tmp/data", data)
    assert guest.run("ssh root@git.test sha256sum </tmp/data").text.split()[0] == sha256(data)
    clone = f"git clone -q root@git.test:/srv/git/{repository.name}"
    assert guest.run(f"{clone} && git -C {repository.stem} rev-parse HEAD").text == head(repository)
    digest = push_random_file(guest, repository.stem, 2 * MB)
    assert sha256(git(repository, "show", "main:data")) == digest


# ssh itself neither waits for the greeting nor half-closes its socket.
HALF_CLOSE = """
import socket
connection = socket.create_connection(("git.test", 22), 60)
reader = connection.makefile("rb")
print(reader.readline()[:15].decode())
connection.sendall(b"SSH-2.0-test\\r\\n")
connection.shutdown(socket.SHUT_WR)
print(b"curve25519-sha256" in reader.read())
"""


def test_u10_the_server_speaks_first_and_answers_after_a_half_close(guest, sshd):
    assert guest.run(["python3", "-c", HALF_CLOSE]).text.split() == ["SSH-2.0-OpenSSH", "True"]


def test_u10_other_names_and_ports_stay_refused(guest, sshd):
    guest.run("ssh root@git.test true").text
    before = sshd.read_text().count("Connection from")
    # The same sshd is behind each of these.
    for target in "-p 2222 git.test", "old-git.test", "b.test", ADDRESS:
        assert guest.run(f"ssh -l root {target} true").exit["exit_code"] == 255
    assert sshd.read_text().count("Connection from") == before > 0


@pytest.fixture(scope="module")
def postgres(guest, real_servers, internet):
    real_servers.start_postgres()
    install(guest, "psql")
    put(guest, "/tmp/root.pem", internet.authority.certificate.read_bytes())
    return real_servers


# The guest is given the mock authority alone, so a certificate from the gateway would fail.
@pytest.mark.parametrize("options, tls", [("disable", "f"), ("verify-full sslrootcert=/tmp/root.pem", "t")])
def test_u11_psql_reaches_a_granted_private_host(guest, postgres, options, tls):
    queries = "select ssl from pg_stat_ssl where pid = pg_backend_pid(); select generate_series(1, 50000)"
    login = f"host=db.test user=postgres password={postgres.token} sslmode={options}"
    rows = guest.run(["/usr/lib/postgresql/17/bin/psql", "-At", "-c", queries, login]).text
    assert sha256(rows.encode()) == sha256("\n".join([tls, *map(str, range(1, 50001))]).encode())
