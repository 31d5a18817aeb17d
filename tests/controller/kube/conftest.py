import asyncio
import json
from contextlib import aclosing

import pytest

from controller.kube.api import Api
from controller.kube.config import connect
from tests.servers.kube_proxy import KubeProxy


@pytest.fixture
def proxy(kube, start):
    return start(KubeProxy, kube)


@pytest.fixture
def call(kube, proxy, tmp_path):
    """Runs `work(api)` with an administrator's client that goes through the proxy."""
    config = json.loads(kube.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": proxy.url}
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))

    async def run(work, **options):
        async with aclosing(connect(path, None)) as pool:
            return await work(Api(pool, **options))

    return lambda work, **options: asyncio.run(run(work, **options))
