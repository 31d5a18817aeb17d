import pytest

from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.registry import RegistryServer
from tests.support.objects import chart, cm


@pytest.fixture
def filled(start):
    """Start a server of this kind that delivers one ConfigMap, `web`."""

    def make(kind=ChartServer, **options):
        server = start(kind, **options)
        if kind is BucketServer:
            server.put({"web.yaml": cm("web")})
        else:
            server.publish(chart())
        return server

    return make


@pytest.fixture(params=[ChartServer, RegistryServer, BucketServer])
def kind(request):
    return request.param
