import pytest
from e2b import Sandbox

from sdks import pointed_at

pytest_plugins = ["server_fixtures"]


@pytest.fixture(scope="module", autouse=True)
def sdk_environment(server):
    """The SDKs use the file's `server`."""
    with pointed_at(server):
        yield


@pytest.fixture
def sbx():
    with Sandbox.create(timeout=900) as made:
        yield made


@pytest.fixture(scope="module")
def shared_sbx():
    """For tests that leave it fit for the next."""
    with Sandbox.create(timeout=3600) as made:
        yield made
