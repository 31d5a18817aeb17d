"""The stand-in behaves as OCM's work agent does, since other tests rely on that."""

import pytest

from controller.kube import works
from tests.controller.harness import Space
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": ["east"], "controller": False, "agents": False}


def test_it_merges_reports_and_withdraws(fleet, git):
    app, east = fleet.hub.tenant(), fleet["east"]
    copy = app.subscribe(git.repository({}), placement=app.decide(["east"])).on(east)
    app.send("east", {"first": "1"}, works.Terms())
    eventually(lambda: copy.get("Subscription", "app"))
    copy.edit(finalizers=["example.test/held"])
    copy.patch("Subscription", "app/status", {"status": {"phase": "Subscribed"}})
    eventually(lambda: works.feedback_of(app.works["east"]).phase == "Subscribed")

    app.send("east", {"second": "2"}, works.Terms())
    metadata = lambda: copy.get("Subscription", "app")["metadata"]  # noqa: E731
    eventually(lambda: {"first", "second"} <= metadata()["annotations"].keys())
    assert metadata()["finalizers"] == ["example.test/held"]

    Space(fleet.hub.kube, "east").delete("ManifestWork", app.works["east"]["metadata"]["name"])
    eventually(lambda: "deletionTimestamp" in metadata())
    assert list(app.works) == ["east"]
    copy.edit(finalizers=None)
    app.placed_on()
    assert copy.identity("Namespace", app.namespace)

    fleet.hub.join("simulated")
    fleet.hub.taint("simulated")
    app.send("simulated", terms=works.Terms())
    app.answer("simulated", error="it broke")
    feedback = works.feedback_of(app.works["simulated"])
    assert (feedback.ready, feedback.stalled, feedback.message) == ("False", "True", "it broke")
