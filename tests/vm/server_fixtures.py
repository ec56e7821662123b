"""The hooks and fixtures of every suite that runs VMs."""

import contextlib
import os
import socket

import pytest

import network
from harness import Home, Server
from internet import Internet

NO_POOL = "pool.size = 0\n"


def pytest_configure(config):
    """Files that run side by side each have a network to themselves."""
    if hasattr(config, "workerinput"):
        network.isolate()


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.exit("these tests run only in a network namespace of their own: use ./dev test", 2)


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """Starts a server for a file's tests."""
    with contextlib.ExitStack() as servers:
        yield lambda config: servers.enter_context(
            contextlib.closing(Server(tmp_path_factory.mktemp("home"), config))
        ).start()


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server("pool.size = 2\nadmission.memory_overcommit = 100\n")


@pytest.fixture
def sandbox(server):
    created = server.create()
    yield created
    if created.get().status == 200:
        created.delete()


@pytest.fixture(scope="module")
def shared_sandbox(server):
    """For tests that leave it fit for the next."""
    return server.create()


@pytest.fixture
def own_server(tmp_path):
    """Starts a server for one test."""
    with contextlib.ExitStack() as servers:

        def start(config=NO_POOL, home=tmp_path / "home", **options):
            return servers.enter_context(contextlib.closing(Server(home, config, **options))).start()

        yield start


@pytest.fixture
def alone(tmp_path):
    """The CLI with no server."""
    home = Home(tmp_path / "home")
    yield home
    home.kill_vmms()


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    """Mock hosts, behind a default route that leads nowhere else."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to give the tests' namespace an uplink")
    with contextlib.closing(Internet(tmp_path_factory.mktemp("internet"))) as made:
        yield made


@pytest.fixture(scope="module")
def world():
    """A second network namespace, for clients that are not on the server's machine."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to make another network namespace")
    with contextlib.closing(network.World()) as made:
        yield made
