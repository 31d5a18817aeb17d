"""The current reconciler starts on what a release left in a cluster, and disturbs none of it."""

import pytest

from tests.controller.harness import STATE, decoded
from tests.release import record

pytestmark = pytest.mark.slow


def contents(fleet):
    """Each deployed object's UID and content. A Deployment with an equal spec restarts no pod."""
    return {
        (item["metadata"]["namespace"], item["kind"], item["metadata"]["name"]): (
            item["metadata"]["uid"],
            item["metadata"].get("generation"),
            item.get("spec"),
            item.get("data"),
        )
        for item in fleet.objects()
        if item["metadata"]["namespace"] != STATE
    }


def rollme(app):
    return app.get("Deployment", "web")["spec"]["template"]["metadata"]["annotations"]["rollme"]


@pytest.mark.parametrize("release", record.RELEASES)
def test_an_upgrade_runs_no_hook_rotates_no_value_and_restarts_no_pod(release, tmp_path):
    with record.running_fleet(tmp_path) as fleet:
        with fleet.site.reconciler.killed():
            fleet.restore(record.read(release, "cluster.json"))
            before = contents(fleet)
        for app in fleet.apps.values():
            app.sync()
        assert contents(fleet) == before
        for app in fleet.apps.values():
            assert app.events("HookRunning") + app.events("Pruned") == []
        assert all(request["clusterAdmin"] for request in fleet.apps["delivered"].requests)

        # The records are in use, not merely left alone: a commit is an upgrade of the release.
        app = fleet.apps["installed"]
        mark, password = rollme(app), decoded(app.get("Secret", "db"))
        commit = fleet.sources["installed"].commit({"values.yaml": "v: next\n"})
        app.refresh()
        app.finish("migrate")
        app.finish("announce")
        app.expect(saying=commit)
        assert app.get("ConfigMap", "web")["data"] == {"v": "next", "up": "true"}
        assert (rollme(app) != mark, decoded(app.get("Secret", "db"))) == (True, password)

        # A deletion runs the stored delete hook, and removes all that the inventory lists.
        app = fleet.apps["upgraded"]
        app.unsubscribe(wait=False)
        app.finish("backup")
        app.unsubscribe()
        assert [key[1] for key in contents(fleet) if key[0] == "upgraded"] == ["Channel"]
