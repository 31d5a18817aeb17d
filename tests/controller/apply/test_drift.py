"""Drift is seen by a watch: sources are polled every 3 minutes, and no test asks for a pass."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.controller.harness import HOSTING, decoded, deployment, manifest, text
from tests.support.objects import chart, cm, secret
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


def scalable(replicas=2):
    web = deployment()
    web["spec"]["replicas"] = replicas
    return web


def test_drift_is_undone_and_the_event_names_fields_but_no_values(site, git):
    objects = scalable(), manifest("Secret", "s", stringData={"password": "hunter"})
    app = site.tenant().subscribe(git.repository(chart(template=cm("a") + text(*objects))))
    app.expect()
    app.patch("Deployment", "web/status", {"status": {"replicas": 2}})
    app.patch("ConfigMap", "a", {"data": {"theirs": "1"}})
    site.kube.kubectl("scale", "-n", app.namespace, "deployment/web", "--replicas=1")
    app.patch("Secret", "s", {"stringData": {"password": "letmein"}}, "someone")
    app.patch("ConfigMap", "a", {"data": {"v": None}})
    eventually(lambda: len(app.events("DriftUndone")) == 3)
    assert sorted(app.events("DriftUndone")) == [
        f"Restored ConfigMap {app.namespace}/a: /data/v changed",
        f"Restored Deployment {app.namespace}/web: /spec/replicas changed by kubectl",
        f"Restored Secret {app.namespace}/s: /data/password changed by someone",
    ]
    assert app.get("Deployment", "web")["spec"]["replicas"] == 2
    assert decoded(app.get("Secret", "s")) == {"password": "hunter"}
    assert app.get("ConfigMap", "a")["data"] == {"v": "1", "theirs": "1"}

    app.delete("ConfigMap", "a")
    eventually(
        lambda: f"Restored ConfigMap {app.namespace}/a: it was deleted" in app.events("DriftUndone")
    )
    assert app.data == {"a": "1"}
    app.expect()


def test_an_object_that_was_replaced_without_its_annotation_is_still_ours(site, git):
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}))
    app.expect()
    site.kube.kubectl("replace", "-f", "-", stdin=cm("a", "by hand", app.namespace))
    eventually(lambda: app.data == {"a": "1"})
    assert app.get("ConfigMap", "a")["metadata"]["annotations"][HOSTING] == app.key


def test_with_replace_an_added_field_is_drift_too(site, git):
    app = site.tenant().subscribe(
        git.repository({"a.yaml": cm("a")}), at={"reconcile-option": "replace"}
    )
    app.expect()
    app.patch("ConfigMap", "a", {"data": {"theirs": "1"}})
    eventually(lambda: app.get("ConfigMap", "a")["data"] == {"v": "1"})
    assert "/data/theirs" in eventually(lambda: app.events("DriftUndone"))[0]


def test_no_key_of_an_object_with_secret_values_is_shown(site, git):
    source = {"valuesFrom": {"kind": "Secret", "name": "values"}}
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": [source]}]}
    template = text(manifest("ConfigMap", "a", data={"{{ .Values.v }}": "1"}))
    app = site.tenant().subscribe(
        git.repository(chart(template=template)),
        spec=spec,
        references=[secret("values", {"values.yaml": "v: hunter"})],
    )
    app.expect()
    app.patch("ConfigMap", "a", {"data": {"hunter": "2"}})
    assert eventually(lambda: app.events("DriftUndone")) == [
        f"Restored ConfigMap {app.namespace}/a: /data changed by tests"
    ]


def test_drift_while_the_reconciler_is_down_and_in_a_failing_app(site, git):
    repository = git.repository({"a.yaml": cm("a")})
    app = site.tenant().subscribe(repository)
    app.expect()
    with site.reconciler.killed():
        app.patch("ConfigMap", "a", {"data": {"v": "by hand"}})
        repository.commit({"bad.yaml": cm("Bad_Name")})
        app.refresh()
    app.expect("Refused")
    assert (app.data, len(app.events("DriftUndone"))) == ({"a": "1"}, 1)
    app.delete("ConfigMap", "a")
    eventually(lambda: app.data == {"a": "1"})


def test_the_rate_off_a_pause_and_a_time_window_hold_it_back(site, git):
    repository = git.repository({"a.yaml": cm("a")})
    off = site.tenant().subscribe(repository, at={"reconcile-rate": "off"})
    paused, windowed, free = (site.tenant().subscribe(repository) for _ in range(3))
    apps = off, paused, windowed, free
    for app in apps:
        app.expect()
    paused.pause()
    day = (datetime.now(UTC) + timedelta(days=3)).strftime("%A")
    windowed.edit({"timewindow": {"windowtype": "active", "daysofweek": [day]}})
    windowed.expect("TimeWindow")
    for _ in range(2):  # After the second round, the first would have been undone in all four.
        for app in apps:
            app.patch("ConfigMap", "a", {"data": {"v": "by hand"}})
        eventually(lambda: free.data == {"a": "1"})
    assert [(app.data, app.events("DriftUndone")) for app in apps[:3]] == [
        ({"a": "by hand"}, [])
    ] * 3
    off.refresh()
    paused.resume()
    windowed.edit({"timewindow": None})
    eventually(lambda: all(app.data == {"a": "1"} for app in apps))


def test_it_backs_off_from_a_writer_that_keeps_fighting(site, git):
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a"), "b.yaml": cm("b")}))
    app.expect()

    def fight():
        app.patch("ConfigMap", "a", {"data": {"v": "theirs"}}, "operator")

    for _ in range(5):
        fight()
        eventually(lambda: app.data["a"] == "1")
    message = app.expect("DriftBackoff")
    assert f"ConfigMap {app.namespace}/a: /data/v changed by operator" in message
    assert app.events("DriftBackoff") == [message]

    # Other objects are still repaired meanwhile, and this one when the delay is over.
    fight()
    app.patch("ConfigMap", "b", {"data": {"v": "by hand"}})
    eventually(lambda: app.data["b"] == "1")
    eventually(lambda: len(app.events("DriftUndone")) == 7)
    events = [
        e
        for e in app.list("Event").values()
        if e["reason"] == "DriftUndone" and "/a:" in e["message"]
    ]
    *_, fifth, sixth = sorted(datetime.fromisoformat(e["firstTimestamp"]) for e in events)
    assert sixth - fifth >= timedelta(seconds=9)
    app.sync()
