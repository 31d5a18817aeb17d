"""A hub that lacks some of OCM's CRDs, and has OCM's own Subscription CRD or one like it."""

import json

import pytest

from tests.controller.fleet import crds, named
from tests.controller.hub.steps import deployed, restarted, writes_until_now
from tests.support.objects import cm
from tests.support.programs import ROOT, eventually
from tests.support.status_port import StatusPort

pytestmark = pytest.mark.slow

MISSING = ["ManifestWork", "Placement", "PlacementRule", "ManagedClusterSetBinding"]


@pytest.fixture(scope="module")
def fleet_options(tmp_path_factory):
    definition = crds.read(ROOT / "deploy/crds/subscriptions.yaml")
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    kept = ("phase", "reason", "message", "lastUpdateTime")
    schema["status"] = {"type": "object", "properties": {name: {"type": "string"} for name in kept}}
    (path := tmp_path_factory.mktemp("crd") / "crd.json").write_text(json.dumps(definition))
    flags = ("--status-port", "0")
    return {"clusters": [], "without": MISSING, "hub_crd": path, "hub_flags": flags}


def test_it_says_what_is_off_and_takes_up_a_crd_that_comes(fleet, git):
    hub, repo = fleet.hub, git.repository({"a.yaml": cm("a")})
    hub.join("a")
    app = hub.admin().subscribe(repo, named("a"))
    app.fails("CrdMissing", "manifestworks.work.open-cluster-management.io")
    off = {
        entry["crd"].partition(".")[0]: entry["off"]
        for entry in hub.controller.logged("CRD missing")
    }
    assert off.keys() == {f"{kind.lower()}s" for kind in MISSING}
    assert off["placementrules"] == "choosing clusters by PlacementRule"

    crds.install(hub.kube, crds.definition("ManifestWork"))
    app.placed_on("a")
    for kind in ("Placement", "PlacementRule"):
        other = hub.admin().subscribe(repo, {"placementRef": {"kind": kind, "name": "x"}})
        other.fails("CrdMissing", f"choosing clusters by {kind}")
        other.unsubscribe()
    hub.tenant(bound=False).subscribe(repo).fails("CrdMissing", "--no-cluster-sets")


def test_without_conditions_the_message_and_the_metrics_tell(fleet, git):
    hub, repo = fleet.hub, git.repository({"a.yaml": cm("a")})
    if not hub.kube.http.get(hub.kube.url + crds.KINDS["ManifestWork"].collection()).ok:
        crds.install(hub.kube, crds.definition("ManifestWork"))
    hub.join("a")
    app = hub.admin().subscribe(repo, named("a"))
    app.answer("a", error="it broke")
    app.propagated("Not ready, and stalled (ClustersFailed): a (ApplyFailed): it broke")
    port = StatusPort(hub.controller.logged("listening")[-1]["url"])
    assert port.values("subscription_stalled", subscription_namespace=app.namespace) == [1]
    app.answer("a")
    assert app.propagated("Ready on 1 of 1")["message"] == "Ready on 1 of 1 clusters"
    eventually(lambda: deployed(app) == 1)
    hub.writes()
    restarted(hub, app)
    assert writes_until_now(hub, repo) == []
