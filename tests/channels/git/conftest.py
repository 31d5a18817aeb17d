import pytest

from tests.servers.git import GitServer


@pytest.fixture
def server(start):
    return start(GitServer)


@pytest.fixture(params=[2, 0], ids=["v2", "v0"])
def either(request, start):
    """A server of each protocol version."""
    return start(GitServer, protocol=request.param)
