"""Drift is seen by a watch. Sources are polled only every 3 minutes."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.controller.harness import HOSTING, crd, decoded, deployment, manifest, text
from tests.servers.kube_proxy import KubeProxy
from tests.support.objects import OCM, chart, cm, secret
from tests.support.programs import eventually
from tests.support.web import Reply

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


@pytest.mark.parametrize(
    ("kind", "metadata"),
    [
        ("Subscription", {"labels": {"subscription-pause": "true"}}),
        ("Channel", {"annotations": {f"{OCM}/reconcile-rate": "off"}}),
    ],
)
def test_drift_is_undone_while_the_newest_commit_is_broken_unless_held_back(
    site, git, kind, metadata
):
    repository = git.repository({"a.yaml": cm("a"), "b.yaml": cm("b")})
    app = site.tenant().subscribe(repository)
    app.expect()
    repository.commit({"b.yaml": "kind: [\napiVersion: v1\n"})
    app.refresh()
    app.expect("InvalidManifest")
    app.delete("ConfigMap", "a")
    eventually(lambda: app.events("DriftUndone"))
    assert (app.data, app.status["reason"]) == ({"a": "1", "b": "1"}, "InvalidManifest")

    def later_requests():
        [(field, marks)] = metadata.items()
        sent = (
            r["subscription"] if kind == "Subscription" else r["channels"][0] for r in app.requests
        )
        return sum(item["metadata"][field] == marks for item in sent)

    app.patch(kind, "app", {"metadata": metadata})
    eventually(later_requests)
    app.delete("ConfigMap", "a")
    count = later_requests()
    eventually(lambda: later_requests() >= count + 2)  # A whole retry has come and gone.
    assert app.data == {"b": "1"}


def test_a_fight_in_a_rollout_that_is_stuck_is_reported_too(site, git):
    web = scalable()
    web["spec"]["template"]["metadata"]["annotations"] = {"rollme": "{{ randAlphaNum 8 }}"}
    app = site.tenant().subscribe(git.repository(chart(template=cm("Bad_Name") + text(web))))
    app.expect("Refused")
    app.patch("Deployment", "web", {"spec": {"replicas": 3}}, "operator")
    [message] = eventually(lambda: app.events("DriftUndone"))
    assert message.endswith("web: /spec/replicas changed by operator")


def test_a_refresh_undoes_what_no_watch_can_see(site, git):
    web = scalable()
    first, second = ({"name": name, "image": "example.test/init:1"} for name in ("first", "second"))
    web["spec"]["template"]["spec"]["initContainers"] = [first, second]
    app = site.tenant().subscribe(git.repository({"a.yaml": text(web)}))
    app.expect()
    before = app.get("Deployment", "web")["spec"]
    swapped = before["template"]["spec"]["initContainers"][::-1]
    app.patch("Deployment", "web", {"spec": {"template": {"spec": {"initContainers": swapped}}}})
    app.sync()
    assert app.get("Deployment", "web")["spec"] == before


def test_a_field_that_was_unknown_is_applied_once_its_crd_has_it(site, git):
    def schema(*names):
        spec = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        definition = crd("Widget")
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = {
            "type": "object",
            "properties": {"spec": spec},
        }
        return text(definition)

    site.kube.kubectl("apply", "-f", "-", stdin=schema("a"))
    widget = manifest("Widget", "w", spec={"a": "1", "b": "2"})
    app = site.tenant().subscribe(git.repository({"w.yaml": text(widget)}))
    app.expect()
    assert app.get("Widget", "w")["spec"] == {"a": "1"}
    site.kube.kubectl("apply", "-f", "-", stdin=schema("a", "b"))
    eventually(lambda: app.get("Widget", "w")["spec"] == widget["spec"])
    assert app.events("DriftUndone") == []


def test_drift_is_undone_behind_a_proxy_that_blocks_watches(site, start, tmp_path, git):
    proxy, app = start(KubeProxy, site.kube), site.tenant()
    app.subscribe(git.repository({"a.yaml": text(scalable())})).expect()
    blocked = []

    def block(call):
        if "watch=1" in call.target and call.path.endswith("/deployments"):
            blocked.append(call)
            return Reply(403, "<html>Blocked</html>")
        return None

    proxy.intercept = block
    with (
        site.reconciler.killed(),
        site.reconciler.another(tmp_path / "log", "--no-leader-elect", via=proxy.url),
    ):
        eventually(lambda: blocked)
        app.delete("Deployment", "web")
        eventually(lambda: app.get("Deployment", "web"))
