"""What the tests of ordinary use share. A file's tests have one guest, whose policy is the file's own.

Test files both import this and load it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import contextlib
import hashlib

import pytest

import network
from harness import Server
from real_servers import RealServers


def policy(*allow, credentials=()):
    return {"egress": {"default_action": "deny", "allow": allow}, "credentials": credentials}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def real_servers(internet, tmp_path_factory):
    with contextlib.closing(RealServers(internet, tmp_path_factory.mktemp("servers"))) as servers:
        yield servers


@pytest.fixture(scope="module")
def running_nginx(real_servers):
    real_servers.start_nginx()
    return real_servers


@pytest.fixture
def nginx(running_nginx):
    """Its log has only this test's requests."""
    running_nginx.forget_requests()
    return running_nginx


@pytest.fixture(scope="module")
def online_server(internet, tmp_path_factory):
    config = internet.config(f"allow_private = ['{network.GRANTED_RANGE}']\n")
    with contextlib.closing(Server(tmp_path_factory.mktemp("home"), config)) as server:
        yield server.start()
