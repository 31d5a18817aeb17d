"""The status under Open Cluster Management's CRDs, which drop the conditions.

The tests run under small CRDs of the same shape, and under the real ones where a checkout has them.
"""

import pytest
import yaml

from tests.controller.apply.monorepo import children
from tests.controller.harness import crd, install_crds, replicated, text
from tests.servers.audit import NOT_OBJECTS, WRITES, AuditLog
from tests.servers.kube import Kube
from tests.support import programs
from tests.support.objects import OCM, cm
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

REAL = programs.ROOT.parent / "shared/data/ocm"
REPORT = "SubscriptionStatus"


def small_crds():
    subscriptions, channels = (
        yaml.safe_load((programs.ROOT / f"deploy/crds/{name}.yaml").read_text())
        for name in ("subscriptions", "channels")
    )
    kept = {name: {"type": "string"} for name in ("phase", "reason", "message", "lastUpdateTime")}
    schema = subscriptions["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["status"] = {"type": "object", "properties": kept}
    reports = crd(REPORT)
    reports["metadata"]["name"] = f"subscriptionstatuses.{OCM}"
    reports["spec"] |= {"group": OCM, "names": {"kind": REPORT, "plural": "subscriptionstatuses"}}
    reports["spec"]["versions"][0]["name"] = "v1alpha1"
    return subscriptions, channels, reports


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    return AuditLog(tmp_path_factory.mktemp("audit"))


@pytest.fixture(scope="module")
def kube(tmp_path_factory, audit):
    with Kube(tmp_path_factory.mktemp("kube"), *audit.options) as server:
        yield server


@pytest.fixture(scope="module", params=["small", "real"])
def ocm_crds(request, shared_site, tmp_path_factory):
    """The files of the CRDs. The reconciler runs while they replace the earlier ones."""
    if request.param == "small":
        files = [tmp_path_factory.mktemp("crds") / "all.yaml"]
        files[0].write_text(text(*small_crds()))
    elif REAL.is_dir():
        files = [*REAL.glob("crds/apps.*"), REAL / "hub-crds/subscriptionstatuses.yaml"]
    else:
        pytest.skip("no OCM files")
    return files


@pytest.fixture
def site(site, ocm_crds):
    install_crds(site.kube, *ocm_crds)
    site.kube.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return site


def packages(app):
    report = app.get(REPORT, app.name) or {"statuses": {"packages": []}}
    return {found["name"]: found for found in report["statuses"]["packages"]}


def test_the_message_tells_health_and_a_restart_writes_nothing(site, with_flags, git, audit):
    root = site.admin().beside("root")
    repository = git.repository({"db/w.yaml": text(replicated()), "api/a.yaml": cm("api")})
    repository.commit(children(root, repository, "db"))
    root.follow(repository)
    db, api = root.beside("db"), root.beside("api").follow(repository, **{"depends-on": "root"})
    db.roll(available=0, stalled=True)
    why = f"Deployment {db.namespace}/web: 0 of 2 replicas are available (ProgressDeadlineExceeded)"
    db.expect(saying=f". Not ready, and stalled (Unhealthy): {why}")
    root.expect(saying=why)
    api.expect("DependencyNotReady", "(Unhealthy)")
    eventually(lambda: why in packages(root).get("db", {}).get("message", ""))
    eventually(lambda: "(Unhealthy)" in str(api.get(REPORT, "api")))
    assert "conditions" not in db.status

    with site.reconciler.killed("--poll-seconds", "1"):
        audit.take()
        asked = len(root.requests)
    eventually(lambda: len(root.requests) > asked + 4)
    writes = {call for call in audit.take() if call[0] in WRITES and call[1] not in NOT_OBJECTS}
    assert writes == set()

    db.roll()
    eventually(lambda: root.status["message"].endswith(repository.head()))
    install_crds(site.kube)
    root.reaches("Ready")
    api.reaches("Ready")


def test_a_deliverer_is_not_ready_on_what_its_child_said_before_an_edit(site, git):
    root = site.admin().beside("root")
    child, repository = root.beside("a"), git.repository({f"{x}/x.yaml": cm(x) for x in "ab"})

    def deliver(path):
        objects = child.objects(repository, at={"git-path": path})
        return repository.commit({"root/apps.yaml": text(*objects)})

    first = deliver("a")
    root.follow(repository)
    eventually(lambda: root.status.get("message", "").endswith(first))
    version = root.get("Subscription", "root")["metadata"]["resourceVersion"]
    with site.holding_back(child, polls_only=False):
        commit = deliver("b")
        root.refresh()
        root.expect(saying=f"{commit}. Not ready")
        told = [found["status"]["message"] for found in root.versions_since(version)]
    assert [message for message in told if message.endswith(f"at {commit}")] == []
    eventually(lambda: root.status["message"].endswith(f"at {commit}"))


def test_subscription_status_lists_the_packages(site, git):
    app = site.tenant()
    repository = git.repository({"a.yaml": cm("a"), "b.yaml": cm("b")})
    app.subscribe(repository).expect()
    eventually(lambda: set(packages(app)) == {"a", "b"})
    first = packages(app)["a"]
    assert (first["apiVersion"], first["kind"], first["phase"]) == ("v1", "ConfigMap", "Deployed")
    metadata = app.get(REPORT, "app")["metadata"]
    assert metadata["labels"][f"{OCM}/hosting-subscription"] == f"{app.namespace}.app"
    assert metadata["ownerReferences"][0]["uid"] == app.identity("Subscription", "app")[0]

    repository.commit({"b.yaml": None, "web.yaml": text(replicated(-1))})
    app.refresh()
    eventually(lambda: app.get(REPORT, "app")["statuses"]["subscription"]["phase"] == "Failed")
    web = packages(app)["web"]
    assert (web["apiVersion"], web["phase"], packages(app)["a"]["phase"]) == (
        "apps/v1",
        "Failed",
        "Deployed",
    )
    assert "spec.replicas" in web["message"]

    repository.commit({"web.yaml": None})
    app.sync()
    eventually(lambda: packages(app) == {"a": first})
    app.unsubscribe()
    assert app.get(REPORT, "app") is None
