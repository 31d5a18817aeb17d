"""Applying, pruning and cleaning up plain objects."""

import base64
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.controller.harness import HOSTING, App, Space, crd, decoded, manifest, text
from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.support.objects import OCM, basic, chart, cm, config_map
from tests.support.programs import eventually
from tests.support.web import Reply, WebServer, trust

pytestmark = pytest.mark.slow

KEEP = {f"{OCM}/do-not-delete": "true"}


def both(values):
    return "---\n".join(cm(name, value) for name, value in values.items())


def git_source(start, git):
    repository = git.repository()
    return repository, lambda values: repository.commit({"all.yaml": both(values)})


def chart_source(start, git):
    server, versions = start(ChartServer), iter(range(9))
    return server, lambda values: server.publish(
        chart("web", f"1.{next(versions)}.0", both(values))
    )


def bucket_source(start, git):
    server = start(BucketServer)
    return server, lambda values: server.put({"all.yaml": both(values)})


@pytest.mark.parametrize("make_source", [git_source, chart_source, bucket_source])
def test_life_of_a_subscription(site, with_flags, start, git, make_source):
    with_flags("--poll-seconds", "1")
    source, push = make_source(start, git)
    push({"a": "1", "b": "1", "c": "1"})
    app = site.tenant().subscribe(source)
    assert "Applied 3 objects" in app.expect()
    assert app.data == {"a": "1", "b": "1", "c": "1"}
    first = app.get("ConfigMap", "a")["metadata"]
    assert first["annotations"][HOSTING] == app.key

    push({"a": "2", "b": "1"})
    eventually(lambda: app.data == {"a": "2", "b": "1"})
    eventually(lambda: app.events("Pruned") == [f"Deleted ConfigMap {app.namespace}/c"])

    with site.reconciler.killed("--poll-seconds", "1"):
        push({"a": "2", "d": "1"})
    eventually(lambda: app.data == {"a": "2", "d": "1"})
    assert app.get("ConfigMap", "a")["metadata"]["uid"] == first["uid"]

    app.patch("ConfigMap", "a", {"data": {"v": "drifted"}})
    app.delete("ConfigMap", "d")
    eventually(lambda: app.data == {"a": "2", "d": "1"})

    app.unsubscribe()
    assert app.data == {}
    assert site.state.get("ConfigMap", app.record) is None


def test_requests_carry_what_is_known_and_a_held_one_hears_of_a_push(site, git):
    repository = git.repository({"a.yaml": cm("a")})
    app = site.tenant().subscribe(repository)
    held = eventually(lambda: [r for r in app.requests if r["waitSeconds"]])[0]
    assert held["knownDigest"] == app.inventory["digest"]
    assert held["notBefore"]
    assert held["maxAgeSeconds"] == 180
    assert (held["allowEmpty"], held["clusterAdmin"]) == (False, False)
    assert held["cluster"]["kubeVersion"].startswith("v1.34")
    assert {"v1", "apps/v1", "apps/v1/Deployment"} <= set(held["cluster"]["apiVersions"])
    assert "ClusterRole.rbac.authorization.k8s.io" in held["cluster"]["clusterScopedKinds"]

    repository.commit({"a.yaml": cm("a", "2")})
    headers = {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": site.service.token}
    push = {"object_kind": "push", "project": {"git_http_url": repository.url}}

    def arrived():
        assert site.service.call("POST", "/v1/webhook", headers, json=push).ok
        return app.data == {"a": "2"}

    eventually(arrived)


def test_with_the_rate_off_only_a_refresh_asks_again(site, git):
    repository = git.repository({"a.yaml": cm("a")})
    app = site.tenant().subscribe(repository, at={"reconcile-rate": "off"})
    app.expect()
    commit = repository.commit({"a.yaml": cm("a", "2")})
    app.refresh()
    app.expect(saying=commit)
    assert {(r["waitSeconds"], r["maxAgeSeconds"]) for r in app.requests} == {(0, None), (0, 0)}


def test_custom_resource_in_a_file_before_its_crd(site, git):
    files = {"a.yaml": text(manifest("Widget", "w", size=1)), "z.yaml": text(crd("Widget"))}
    app = site.admin().subscribe(git.repository(files))
    app.expect()
    assert app.get("Widget", "w")["size"] == 1
    assert app.events("UnknownKind") == []

    app.patch("Widget", "w", {"metadata": {"finalizers": ["example.test/operator"]}})
    app.unsubscribe(wait=False)
    eventually(lambda: "deletionTimestamp" in app.get("Widget", "w")["metadata"])
    definition = "CustomResourceDefinition", "widgets.example.test"
    assert "deletionTimestamp" not in app.get(*definition)["metadata"]
    app.patch("Widget", "w", {"metadata": {"finalizers": None}})
    app.unsubscribe()
    eventually(lambda: app.get(*definition) is None)


def test_a_failing_object_stops_pruning_but_not_the_other_objects(site, git):
    repository = git.repository({"a.yaml": cm("a"), "b.yaml": cm("b")})
    app = site.tenant().subscribe(repository)
    app.expect()
    broken = {"bad.yaml": cm("Bad_Name"), "g.yaml": text(manifest("Gadget", "g"))}
    repository.commit({"a.yaml": None, "c.yaml": cm("c"), **broken})
    message = app.sync("Refused")
    assert "Bad_Name" in message
    assert "does not serve Gadget in example.test/v1" in message
    assert app.data == {"a": "1", "b": "1", "c": "1"}

    repository.commit(dict.fromkeys(broken))
    app.sync()
    assert app.data == {"b": "1", "c": "1"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"a.yaml": None, "README": "gone"}, "EmptyResult"),
        ({"a.yaml": "apiVersion: v1\nkind: [\n"}, "InvalidManifest"),
    ],
)
def test_an_error_of_the_service_deletes_nothing(site, git, change, reason):
    repository = git.repository({"a.yaml": cm("a")})
    app = site.tenant().subscribe(repository)
    app.expect()
    repository.commit(change)
    app.refresh()
    message = app.expect(reason)
    assert app.events(reason) == [message]
    assert app.data == {"a": "1"}


def test_one_app_over_several_namespaces(site, git):
    existing, missing, listed = (
        site.namespace(),
        Space(site.kube, "new"),
        Space(site.kube, "listed"),
    )
    files = {f"{s.namespace}.yaml": cm("a", "1", s.namespace) for s in (existing, missing, listed)}
    files["namespace.yaml"] = text(manifest("Namespace", "listed"))
    app = site.admin().subscribe(git.repository(files))
    app.expect()
    assert [space.data for space in (existing, missing, listed, app)] == [{"a": "1"}] * 3 + [{}]

    app.unsubscribe()
    assert [space.data for space in (existing, missing, listed)] == [{}] * 3
    phases = [app.get("Namespace", name)["status"]["phase"] for name in ("new", "listed")]
    assert phases == ["Active", "Terminating"]


def test_a_namespace_outlives_the_source_while_something_in_it_must(site, git):
    files = {
        "used.yaml": text(manifest("Namespace", "used")),
        "kept.yaml": text(manifest("Namespace", "kept")),
        "a.yaml": cm("a", "1", "used"),
        "b.yaml": text(manifest("ConfigMap", "b", "kept", KEEP)),
    }
    repository = git.repository(files)
    app = site.admin().subscribe(repository)
    app.expect()
    for path in ("used.yaml", "b.yaml", "kept.yaml"):
        repository.commit({path: None})
        app.sync()
    assert [app.get("Namespace", n)["status"]["phase"] for n in ("used", "kept")] == ["Active"] * 2


def test_an_object_that_changes_its_api_version_is_the_same_object(site, git):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = manifest("HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": target})
    scaler["spec"]["maxReplicas"] = 2
    repository = git.repository({"a.yaml": text(scaler | {"apiVersion": "autoscaling/v1"})})
    app = site.tenant().subscribe(repository)
    app.expect()
    uid = app.get("HorizontalPodAutoscaler", "web")["metadata"]["uid"]
    scaler["spec"]["maxReplicas"] = 3
    repository.commit({"a.yaml": text(scaler)})
    app.sync()
    live = app.get("HorizontalPodAutoscaler", "web")
    assert (live["metadata"]["uid"], live["spec"]["maxReplicas"]) == (uid, 3)


def test_only_what_is_ours_and_not_marked_is_deleted(site, git):
    files = {f"{name}.yaml": cm(name) for name in ("plain", "marked-live", "given-away", "reborn")}
    files["marked.yaml"] = text(manifest("ConfigMap", "marked", None, KEEP, data={"v": "1"}))
    last = text(manifest("ConfigMap", "last", None, KEEP, data={"v": "1"}))
    repository = git.repository(files | {"last.yaml": last})
    app = site.tenant().subscribe(repository)
    app.expect()
    with site.reconciler.killed():
        app.patch("ConfigMap", "marked-live", {"metadata": {"annotations": KEEP}})
        app.patch("ConfigMap", "given-away", {"metadata": {"annotations": {HOSTING: "other/app"}}})
        app.delete("ConfigMap", "reborn")
        app.create(config_map("reborn", {"v": "1"}))
        repository.commit(dict.fromkeys(files))
        app.refresh()
    app.sync()
    app.unsubscribe()
    assert set(app.data) == {"marked", "marked-live", "given-away", "reborn", "last"}


def test_a_label_leaves_everything_in_place(site, git):
    labels = {"subscription-delete-resources": "false"}
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}), labels=labels)
    app.expect()
    app.unsubscribe()
    assert app.data == {"a": "1"}
    assert site.state.get("ConfigMap", app.record) is None


def test_a_field_that_leaves_the_source_leaves_the_object(site, git):
    awkward = "next\x85line \u2028 \x7f \U0001f600"
    exported = manifest("ConfigMap", "a", data={"v": awkward, "extra": "1"})
    exported["metadata"] |= {"resourceVersion": "7", "uid": "0", "managedFields": [{}]}
    secret = manifest("Secret", "s", stringData={"v": "1", "extra": "1"})
    repository = git.repository({"a.json": text(exported)[4:], "s.yaml": text(secret)})
    app = site.tenant().subscribe(repository)
    app.expect()
    assert app.data == {"a": awkward}
    app.patch("ConfigMap", "a", {"data": {"foreign": "1"}})
    del secret["stringData"]["extra"]
    repository.commit({"a.json": None, "a.yaml": cm("a"), "s.yaml": text(secret)})
    app.sync()
    assert app.get("ConfigMap", "a")["data"] == {"v": "1", "foreign": "1"}
    assert decoded(app.get("Secret", "s")) == {"v": "1"}


@pytest.mark.parametrize(
    ("option", "data", "owned"),
    [
        ("", {"v": "1", "theirs": "1"}, False),
        ("merge", {"v": "1", "theirs": "1"}, False),
        ("mergeAndOwn", {"v": "1", "theirs": "1"}, True),
        ("replace", {"v": "1"}, True),
    ],
)
def test_an_admin_meets_an_object_that_is_not_ours(site, git, option, data, owned):
    app = site.admin()
    app.create(config_map("a", {"v": "0", "theirs": "1"}))
    at = {"reconcile-option": option} if option else {}
    app.subscribe(git.repository({"a.yaml": cm("a")}), at=at).sync()
    app.patch("ConfigMap", "a", {"metadata": {"finalizers": ["example.test/theirs"]}})
    app.sync()
    live = app.get("ConfigMap", "a")
    assert live["metadata"]["finalizers"] == ["example.test/theirs"]
    app.patch("ConfigMap", "a", {"metadata": {"finalizers": None}})
    assert (live["data"], HOSTING in live["metadata"].get("annotations", {})) == (data, owned)
    app.unsubscribe()
    assert app.data == ({} if owned else {"a": "1"})


def test_an_aggregated_role_keeps_the_rules_that_the_cluster_gave_it(site, git):
    rule = {"clusterRoleSelectors": [{"matchLabels": {"part": "true"}}]}
    role = manifest("ClusterRole", "whole", aggregationRule=rule, rules=[])
    app = site.admin().subscribe(git.repository({"a.yaml": text(role)}))
    app.expect()
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    app.patch("ClusterRole", "whole", {"rules": rules})
    app.sync()
    assert app.get("ClusterRole", "whole")["rules"] == rules


def test_a_delete_names_the_uid_and_the_version_that_were_checked(site, start, git):
    """An admission webhook sees the options of each delete."""
    repository = git.repository({f"{name}.yaml": cm(name) for name in "ab"})
    app = site.tenant().subscribe(repository)
    app.expect()
    checked = app.get("ConfigMap", "a")["metadata"]
    webhook, options = start(WebServer, tls=True), []

    def allow(call):
        review = json.loads(call.body)
        options.append(review["request"]["options"])
        response = {"uid": review["request"]["uid"], "allowed": True}
        body = json.dumps(review | {"response": response})
        return Reply(200, body, {"Content-Type": "application/json"})

    webhook.intercept = allow
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    trusted = base64.b64encode(trust()["caCerts"].encode()).decode()
    observer = {
        "name": "observer.example.test",
        "clientConfig": {"url": webhook.url, "caBundle": trusted},
        "rules": [rule | {"operations": ["DELETE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": app.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    app.create(manifest("ValidatingWebhookConfiguration", "observer", webhooks=[observer]))
    dry_run = f"{site.kube.url}/api/v1/namespaces/{app.namespace}/configmaps/b?dryRun=All"
    eventually(lambda: site.kube.http.delete(dry_run).ok and options)
    repository.commit({"a.yaml": None})
    app.sync()
    assert options[-1]["preconditions"] == {k: checked[k] for k in ("uid", "resourceVersion")}
    assert options[-1]["propagationPolicy"] == "Background"


def test_an_object_of_the_local_twin_is_ours_unless_the_twin_exists(site, git):
    app = site.tenant()
    app.create(manifest("ConfigMap", "a", None, {HOSTING: f"{app.key}-local"}, data={"old": "1"}))
    repository = git.repository({"a.yaml": cm("a")})
    app.subscribe(repository).expect()
    assert app.get("ConfigMap", "a")["data"] == {"v": "1"}
    twin = App(site, app.namespace, "app-local").subscribe(repository)
    assert f"belongs to Subscription {app.key}." in twin.expect("NotOurs")
    twin.unsubscribe()
    assert app.data == {"a": "1"}


def test_a_pause_holds_back_changes_and_drift(site, git):
    repository = git.repository({"a.yaml": cm("a"), "b.yaml": cm("b")})
    app = site.tenant().subscribe(repository)
    app.expect()
    app.edit(labels={"subscription-pause": "true"})
    app.expect("Paused")
    repository.commit({"a.yaml": None})
    app.patch("ConfigMap", "b", {"data": {"v": "by hand"}})
    app.sync("Paused")
    assert app.data == {"a": "1", "b": "by hand"}
    app.edit(labels={"subscription-pause": None})
    eventually(lambda: app.data == {"b": "1"})


def test_a_time_window_blocks(site, git):
    day = (datetime.now(UTC) + timedelta(days=3)).strftime("%A")
    spec = {"timewindow": {"windowtype": "active", "daysofweek": [day]}}
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}), spec=spec)
    app.expect("TimeWindow", "until 2")
    assert app.data == {}


def test_changes_to_what_a_subscription_names_are_followed(site, start, git):
    git.authorization = basic("me", "right")
    first = git.repository({"x/a.yaml": cm("a"), "y/b.yaml": cm("b")})
    app = site.tenant()
    login, channel, subscription = app.objects(
        first,
        credentials={"user": "me", "accessToken": "wrong"},
        spec={"packageFilter": {"filterRef": {"name": "where"}}},
    )
    app.create(subscription)
    app.expect("MissingReference", "Channel")
    app.create(channel, login, config_map("where", {"path": "x"}))
    app.expect("SourceAuthFailed")
    app.patch("Secret", "login", {"stringData": {"accessToken": "right"}})
    app.expect()
    app.patch("ConfigMap", "where", {"data": {"path": "y"}})
    eventually(lambda: app.data == {"b": "1"})
    second = git.repository({"y/c.yaml": cm("c")}, name="second")
    app.patch("Channel", "app", {"spec": {"pathname": second.url}})
    eventually(lambda: app.data == {"c": "1"})


def test_a_subscription_for_a_hub_gets_one_event(site, git):
    repository = git.repository({"a.yaml": cm("a")})
    app = site.tenant().subscribe(repository, spec={"placement": {"local": False}})
    eventually(lambda: app.events("NotLocal"))
    app.refresh()
    site.reconciler.restart()
    site.tenant().subscribe(repository).expect()
    [message] = app.events("NotLocal")
    assert "spec.placement.local" in message
    assert (app.status, app.data, app.requests) == ({}, {}, [])
    assert "finalizers" not in app.get("Subscription", "app")["metadata"]
    app.edit({"placement": {"local": True}})
    app.expect()


def test_the_cluster_name_selects_overrides_and_warnings_become_events(site, with_flags, git):
    with_flags("--cluster-name", "east")
    overrides = [{"clusterName": "east", "clusterOverrides": [{"path": "data.v", "value": "e"}]}]
    repository = git.repository({"a.yaml": cm("a", "1", "elsewhere")})
    app = site.tenant().subscribe(repository, spec={"overrides": overrides})
    app.expect()
    app.sync()
    assert app.data == {"a": "e"}
    [warning] = [event for event in app.list("Event").values() if event["type"] == "Warning"]
    assert "elsewhere" in warning["message"]
