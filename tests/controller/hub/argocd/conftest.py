import pytest

from controller.kube import ocm
from controller.kube.kinds import APPLICATION, SECRET
from tests.controller.hub.argocd.set_up import FLAGS, SELECTOR, install


@pytest.fixture(scope="module")
def started_hub(shared_fleet):
    install(shared_fleet)
    shared_fleet.start_controller(*FLAGS)


@pytest.fixture
def hub(started_hub, fleet):
    """A hub whose controller has `argocd` and `gitops` as Argo CD's namespaces."""
    yield fleet.hub
    fleet.hub.purge(APPLICATION, ocm.GITOPS_CLUSTER, ocm.MANAGED_ACCOUNT)
    for secret in fleet.hub.everywhere(SECRET, labelSelector=SELECTOR):
        path = SECRET.path(secret["metadata"]["namespace"], secret["metadata"]["name"])
        fleet.hub.kube.http.delete(fleet.hub.kube.url + path)
