"""`channel-fetcher status` on a hub, whose controller has placed apps on simulated clusters."""

import pytest

from controller.kube.ocm import label_value
from tests.controller.fleet import HubApp
from tests.controller.harness import HOSTING, Space
from tests.controller.report.stage import COMMIT, Stage
from tests.support.objects import cm
from tests.support.programs import ROOT, eventually

pytestmark = pytest.mark.slow

HEADER = "CLUSTER HEALTH REASON REVISION MESSAGE"


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": [], "hub_flags": ["--no-cluster-sets"]}


@pytest.fixture
def stage(fleet, tmp_path):
    return Stage(fleet.hub.kube, f"shop-{next(fleet.hub.numbers)}", tmp_path)


@pytest.fixture
def app(fleet, stage):
    return HubApp(fleet.hub, stage.namespace, "web")


def listed(app):
    return {told["name"]: told["health"] for told in app.status.get("clusters", [])}


def clusters_in(output):
    return output.partition(f"{HEADER}\n")[2].splitlines()


def test_each_clusters_revision_health_and_error(fleet, stage, app, git):
    fleet.hub.join(*"abcdefg")
    app.subscribe(git.repository({"a.yaml": cm("a")})).placed_on(*"abcdefg")
    app.answer("a", revision=COMMIT)
    app.answer("b", error="one\ntwo\x1b[2J", revision="1.0.0")
    app.answer("c", revision="0.9.0", hubFingerprint="of an earlier copy")
    app.answer("d", refused="no matches for kind Subscription")
    # OCM's CRD keeps neither the conditions, nor the fingerprint, nor the revision.
    applied = "Applied 1 objects of a/b at 2.0.0"
    app.answer("e", conditions=None, hubFingerprint=None, message=applied)
    app.answer("f", revision=COMMIT)
    fleet.hub.taint("f")
    unready = {"b": "Failed", "c": "Progressing", "d": "Failed", "f": "Offline", "g": "Progressing"}
    eventually(lambda: listed(app) == unready)

    shown = stage.status("shop/web")
    offline = next(told for told in app.status["clusters"] if told["name"] == "f")
    assert clusters_in(shown.out) == [
        "a Ready - 0123456789",
        r"b Failed ApplyFailed 1.0.0 one two\x1b[2J",
        "c Progressing Progressing 0.9.0 the agent has yet to report on this version",
        "d Failed WorkNotApplied - no matches for kind Subscription",
        "e Ready - 2.0.0",
        f"f Offline {offline['reason']} 0123456789 {offline['message']}",
        "g Progressing Progressing - the work agent has yet to apply the work",
    ]
    assert shown.err == ""
    assert "\nshop web False ClustersFailed - AGE b (ApplyFailed)" in stage.status("-n shop").out
    [web] = stage.json("shop/web")["subscriptions"]
    first = {"name": "a", "health": "Ready", "reason": "", "message": "", "revision": COMMIT}
    assert web["clusters"][0] == first
    documented = (ROOT / "docs/status.md").read_text().partition("## On a hub")[2]
    assert [name for name in first if f"`{name}`" not in documented] == []

    stage.log_in_as_tenant()
    shown = stage.status("web")
    assert [line.split()[:2] for line in clusters_in(shown.out)] == [*map(list, unready.items())]
    assert shown.err.splitlines() == [
        "warning: Forbidden: you may not list manifestworks.work.open-cluster-management.io in "
        "all namespaces, so ready clusters and the clusters' revisions are not shown"
    ]


def test_a_watch_follows_a_staged_rollout(fleet, stage, app, git):
    fleet.hub.join("a", "b")
    repository = git.repository({"a.yaml": cm("a")})
    strategy = "{type: Progressive, progressive: {maxConcurrency: 1}}"
    app.subscribe(repository, at={"rollout": strategy})
    app.answer("a")
    app.answer("b")
    app.reaches("Ready")
    old = repository.head()[:10]
    table = stage.status("-n shop").out
    assert f"\nshop web True Propagated {old} AGE Ready on 2 of 2 clusters" in table

    with stage.watching("shop/web") as watch:

        def shows(*rows):
            cut = lambda: [" ".join(line.split()[:2]) for line in watch.out()[-2:]]  # noqa: E731
            eventually(lambda: cut() == list(rows))

        shows("a Ready", "b Ready")
        new = repository.commit({"a.yaml": cm("a", "2")})[:10]
        app.refresh()
        eventually(lambda: app.status.get("pendingRevision") == repository.head())
        eventually(lambda: listed(app) == {"a": "Progressing", "b": "Waiting"})
        shows("a Progressing", "b Waiting")
        with fleet.hub.controller.frozen():
            # The hub's status may list only some clusters, so the works alone have to tell too.
            app.patch("Subscription", "web/status", {"status": {"clusters": None}})
            app.answer("a")
            shows("a Ready", "b Waiting")
            assert [line.split()[3] for line in watch.out()[-2:]] == [new, old]
        assert watch.err() == []


def test_what_ocms_own_hub_has_written(fleet, stage, app):
    fleet.hub.join("a", "b")
    with fleet.hub.controller.frozen():
        stage.subscription("web", {"phase": "PropagationFailed", "reason": "it is wrong"}, False)
        stage.subscription("other", local=False)
        app.send("a")
        # A long name is cut short in the label, which then is the same for two Subscriptions.
        app.beside("other").send("b")
        labels = {"labels": {HOSTING: label_value(f"{app.namespace}.web")}}
        Space(stage.kube, "b").patch("ManifestWork", f"{app.namespace}-other", {"metadata": labels})
        shown = stage.status("shop/web").out
    assert "Reason: PropagationFailed (stalled)\nMessage: it is wrong\n" in shown
    assert clusters_in(shown) == ["a Unknown - - its work asks for no feedback"]
