import pytest

from tests.controller.fleet import Fleet
from tests.controller.harness import ADMIN_NAMESPACES, Front, Reconciler, Site, install_crds
from tests.servers.kube import Kube
from tests.support.service import Service

TOKEN = "the-reconcilers-token"


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with Kube(tmp_path_factory.mktemp("kube")) as server:
        yield server


@pytest.fixture(scope="module")
def crd_files():
    """A module may name other CRDs than those of deploy/crds."""
    return []


@pytest.fixture(scope="module")
def shared_site(kube, crd_files, tmp_path_factory):
    install_crds(kube, *crd_files)
    folder, admins = tmp_path_factory.mktemp("site"), ",".join(ADMIN_NAMESPACES)
    settings = {"token": TOKEN, "webhook_secret": TOKEN, "fetch_attempts": 1}
    with (
        Service(folder / "service", **settings) as service,
        Front(service) as front,
        Reconciler(folder, kube, front.url, "--admin-namespace", admins, token=TOKEN) as reconciler,
    ):
        yield Site(kube, service, front, reconciler)


@pytest.fixture
def site(shared_site):
    """Sources are polled every 3 minutes, so a test has to ask for each pass."""
    log = shared_site.reconciler.log
    earlier = len(log.read_text())
    yield shared_site
    shared_site.forget_subscriptions()
    print(lines := log.read_text()[earlier:])
    assert '"defect"' not in lines


@pytest.fixture
def with_flags(site):
    """Restarts the reconciler with more flags, until the test ends."""
    yield site.reconciler.restart
    site.reconciler.restart()


@pytest.fixture(scope="module")
def fleet_options():
    """A module may give other options for its `Fleet`."""
    return {}


@pytest.fixture(scope="module")
def shared_fleet(fleet_options, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), **fleet_options) as started:
        yield started


@pytest.fixture
def fleet(shared_fleet):
    earlier = {log: len(log.read_text()) for log in shared_fleet.logs}
    yield shared_fleet
    shared_fleet.tidy()
    lines = "".join(f"{log}\n{log.read_text()[earlier.get(log, 0) :]}" for log in shared_fleet.logs)
    print(lines)
    assert '"defect"' not in lines
