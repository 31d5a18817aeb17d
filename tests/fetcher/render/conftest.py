import pytest

from tests.servers.charts import ChartServer
from tests.support import programs
from tests.support.service import Service


@pytest.fixture
def charts(start):
    return start(ChartServer)


@pytest.fixture(scope="session")
def other_service(tmp_path_factory):
    """A second instance, with Helm 3 and no Landlock: every refusal comes from our own checks."""
    folder = tmp_path_factory.mktemp("other-service")
    with Service(folder, helm=programs.helm3(), landlock=False, fetch_attempts=1) as other:
        yield other


@pytest.fixture(params=[3, 4], ids=["helm3", "helm4"])
def either_helm(request):
    """A service, and the helm that it runs."""
    if request.param == 3:
        return request.getfixturevalue("other_service"), programs.helm3()
    return request.getfixturevalue("service"), programs.pinned() / "helm"
