"""How the hub chooses clusters and writes their works. The clusters are simulated."""

import json

import pytest

from controller.kube.kinds import CHANNEL, SUBSCRIPTION
from tests.controller.fleet import named
from tests.controller.harness import HOSTING, Space, manifest, text
from tests.controller.hub.steps import annotation, deployed, restarted, writes_until_now
from tests.support.objects import OCM, chart, cm, config_map
from tests.support.programs import eventually, free_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": [], "hub_flags": ("--grace-seconds", "3")}


@pytest.fixture
def hub(fleet):
    fleet.hub.join("a", "b", labels={"tier": "web"})
    fleet.hub.join("c", labels={"name": "third"})
    return fleet.hub


@pytest.fixture
def repo(git):
    return git.repository({"app/a.yaml": cm("a"), "other/b.yaml": cm("b")})


def test_a_work_has_ocms_shape_and_all_our_annotations(hub, repo):
    app = hub.admin()
    at = {"github-path": "app", "github-branch": "main", "depends-on": "db", "topo": "a note"}
    app.subscribe(repo, named("a"), at=at, labels={"team": "x"}, credentials={"user": "hunter2"})
    work = app.placed_on("a")["a"]
    assert work["metadata"]["name"] == f"{app.namespace}-app"
    assert work["metadata"]["labels"] == {HOSTING: f"{app.namespace}.app"}
    home, copy = work["spec"]["workload"]["manifests"]
    assert (home["kind"], home["metadata"]["name"]) == ("Namespace", app.namespace)
    [orphaned] = work["spec"]["deleteOption"]["selectivelyOrphans"]["orphaningRules"]
    assert (orphaned["resource"], orphaned["name"]) == ("namespaces", app.namespace)
    assert copy["spec"] == {"channel": app.key, "placement": {"local": True}}
    assert copy["metadata"]["labels"] == {"team": "x"}
    sent = {k.removeprefix(f"{OCM}/"): v for k, v in copy["metadata"]["annotations"].items()}
    assert sent.pop("hub-fingerprint")
    assert sent == {
        "git-path": "app",
        "git-branch": "main",
        "depends-on": "db",
        "cluster-admin": "true",
        "hosting-subscription": app.key,
    }
    assert "hunter2" not in str(work)
    assert "aHVudGVyMg" not in str(work)


def test_every_way_of_choosing_clusters(hub, repo):
    app = hub.admin().subscribe(repo)
    app.placed_on("a", "b", "c")
    not_web = {"key": "tier", "operator": "NotIn", "values": ["web"]}
    reference = app.decide(["b", "c"])["placementRef"] | {"namespace": "ignored"}
    for placement, expected in [
        ({"clusterSelector": {"matchLabels": {"tier": "web"}}}, "ab"),
        ({"clusterSelector": {"matchLabels": None, "matchExpressions": [not_web]}}, "c"),
        (named("a", "third"), "ac"),  # The list beats the selector, which is still there.
        ({"placementRef": reference}, "bc"),
    ]:
        app.edit({"placement": placement})
        app.placed_on(*expected)
    app.edit({"placement": dict.fromkeys(("placementRef", "clusters", "clusterSelector"))})
    app.placed_on()
    eventually(lambda: not app.get("Subscription", "app")["metadata"].get("finalizers"))
    assert "phase" not in app.status


def test_clusters_join_and_leave(hub, repo):
    app = hub.admin().subscribe(repo, {"clusterSelector": {"matchLabels": {"tier": "web"}}})
    first = app.placed_on("a", "b")["a"]
    hub.join("d", labels={"tier": "web"})
    app.placed_on("a", "b", "d")
    hub.label("b", {"tier": None})
    hub.remove("d")
    assert app.placed_on("a")["a"] == first


def test_a_name_that_no_cluster_has_is_told(hub, repo):
    hub.admin().subscribe(repo, named("a", "loca-cluster")).propagated("called loca-cluster")


def test_a_placement_in_doubt_withdraws_nothing(hub, repo):
    app = hub.admin()
    app.subscribe(repo, {"placementRef": {"kind": "Placement", "name": "chosen"}})
    app.fails("PlacementNotFound", f"Placement {app.namespace}/chosen does not exist")
    placement = app.decide(["a", "b"])
    works = app.placed_on("a", "b")
    app.decide(["a"], count=2)
    app.fails("PlacementUndecided", "has selected 2 clusters, but its decisions name 1")
    app.delete("Placement", "chosen")
    app.fails("PlacementNotFound")
    app.create(manifest("Placement", "chosen", spec={}))
    app.fails("PlacementUndecided", "no status")
    misspelled = {"clusterSelector": {"matchLabel": {"tier": "web"}}}
    for given, reason, words in [
        ({"placementRef": {"name": "chosen"}}, "PlacementNotFound", "set placementRef.kind"),
        ({"placementRef": {"name": "x", "kind": "Other"}}, "InvalidPlacement", "the kind"),
        ({"placementRef": {"name": "x", "apiVersion": "v1"}}, "InvalidPlacement", "apiVersion"),
        (misspelled, "InvalidPlacement", "matchLabel"),
        ({"clusters": ["a"]}, "InvalidPlacement", "name: CLUSTER"),
        ({"clusters": ""}, "InvalidPlacement", "got `str`"),
        ({"clusters": {}}, "InvalidPlacement", "got `object`"),
        ({"clusterSelector": False}, "InvalidPlacement", "got `bool`"),
        ({"cluster": [{"name": "a"}]}, "InvalidPlacement", "unknown field cluster"),
        ({"local": True, **named("a")}, "InvalidPlacement", "keep one"),
        (None, "InvalidPlacement", "spec.placement is missing"),
    ]:
        app.edit({"placement": None})
        app.edit({"placement": given})
        app.fails(reason, words)
    assert app.works == works
    app.edit({"placement": placement})
    app.decide(["a"])
    app.placed_on("a")


def test_an_offline_cluster_keeps_its_work_until_it_returns_or_is_deleted(hub, repo):
    app = hub.admin()
    app.subscribe(repo, app.decide(["a", "b", "c"]))
    works = app.placed_on("a", "b", "c")
    app.answer("a")
    hub.taint("b", "unreachable")
    hub.taint("c", "unavailable")
    app.decide(["a"])
    status = app.reaches("Ready", "Kept on b, c")
    assert [(c["name"], c["health"]) for c in status["clusters"]] == [
        ("b", "Offline"),
        ("c", "Offline"),
    ]
    restarted(hub, app)
    hub.remove("c")
    assert app.placed_on("a", "b")["b"] == works["b"]
    hub.taint("b", None)  # It is back, and the Placement does not take it again.
    app.placed_on("a")


def test_a_cluster_that_is_back_waits_for_the_placement(hub, repo):
    app = hub.admin()
    with hub.controller.killed("--grace-seconds", "3600"):
        app.subscribe(repo, app.decide(["a", "b", "c"]))
    try:
        before = app.placed_on("a", "b", "c")["b"]
        hub.taint("b")
        app.decide(["a", "c"])
        app.propagated("Kept on b")
        hub.taint("b", None)
        app.decide(["a"])
        assert app.placed_on("a", "b")["b"] == before
    finally:
        hub.controller.restart()


def test_a_deletion_while_the_controller_is_down_leaves_no_work(hub, repo):
    app = hub.admin().subscribe(repo)
    app.placed_on("a", "b", "c")
    app.propagated()
    with hub.controller.killed():
        app.unsubscribe(wait=False)
        assert app.works.keys() == {"a", "b", "c"}
    eventually(lambda: app.get("Subscription", "app") is None)
    assert app.works == {}
    assert app.list("Role") == app.list("RoleBinding") == app.list("SubscriptionReport") == {}


def test_objects_that_are_to_be_kept_wait_for_the_label_to_arrive(hub, repo):
    app = hub.admin().subscribe(repo, named("a"))
    app.answer("a")
    with hub.controller.killed():
        app.edit(labels={"subscription-delete-resources": "false"})
        app.unsubscribe(wait=False)
    app.propagated("yet to get the label")
    assert app.copies["a"]["metadata"]["labels"] == {"subscription-delete-resources": "false"}
    app.answer("a")
    app.placed_on()


def test_names_that_collide_and_labels_that_are_cut_touch_no_other_work(hub, repo):
    first = hub.tenant("c", namespace="one-two").subscribe(repo, named("a"))
    assert first.placed_on("a")["a"]["metadata"]["name"] == "one-two-c"
    second = hub.tenant("two-c", namespace="one").subscribe(repo, named("a"))
    assert second.placed_on("a")["a"]["metadata"]["name"].startswith("one-two-c-")
    long = [first.beside("x" * 200 + end).subscribe(repo, named("a")) for end in "12"]
    kept = first.works, long[1].placed_on("a")
    long[0].placed_on("a")
    second.unsubscribe()
    long[0].unsubscribe()
    assert (first.works, long[1].works) == kept
    assert second.works == long[0].works == {}


def test_the_hubs_own_cluster_gets_a_copy_with_another_name(hub, repo):
    hub.join("home", labels={"local-cluster": "true"})
    app = hub.admin()
    taken = app.beside("app-local").subscribe(repo, {"local": False})
    app.subscribe(repo, named("a", "home"))
    app.reaches("Stalled", "home (NameTaken): its copy would replace")
    taken.unsubscribe()
    app.placed_on("a", "home")
    names = {cluster: copy["metadata"]["name"] for cluster, copy in app.copies.items()}
    assert names == {"a": "app", "home": "app-local"}


def test_ocms_works_are_adopted_in_place(hub, repo):
    app = hub.admin()
    with hub.controller.killed():
        app.subscribe(repo, named("a"), at={"git-path": "app"})
        app.send("a", {f"{OCM}/cluster-admin": "true"})
        app.send("b")
        before = app.works["a"], app.copies["a"]
    eventually(lambda: annotation(app, "hub-fingerprint").get("a"))
    assert app.placed_on("a")["a"]["metadata"]["uid"] == before[0]["metadata"]["uid"]
    after = app.copies["a"]
    del after["metadata"]["annotations"][f"{OCM}/hub-fingerprint"]
    assert after == before[1]


def test_a_work_that_is_edited_or_deleted_is_put_right(hub, repo):
    app = hub.admin().subscribe(repo, named("a", "b"))
    works, copies = app.placed_on("a", "b"), app.copies
    name, workload = works["a"]["metadata"]["name"], works["a"]["spec"]["workload"]
    workload["manifests"][1]["spec"]["name"] = "edited"
    patch = {"metadata": {"annotations": {"theirs": "kept"}}, "spec": {"workload": workload}}
    Space(hub.kube, "a").patch("ManifestWork", name, patch)
    Space(hub.kube, "b").delete("ManifestWork", name)
    eventually(lambda: app.copies == copies)
    assert app.works["a"]["metadata"]["annotations"]["theirs"] == "kept"


def test_an_edit_keeps_nulls_and_blanks_what_the_work_agent_would_never_remove(hub, git):
    repo = git.repository(chart())
    values = {"path": "spec", "value": {"v": None, "list": [{"x": None}]}}
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": [values]}]}
    repo.tag("v1")
    app = hub.admin().subscribe(repo, named("a"), spec=spec, at={"git-tag": "v1"})
    app.placed_on("a")
    app.edit(annotations={f"{OCM}/git-tag": None}, labels={"subscription-pause": "true"})
    eventually(lambda: annotation(app, "git-tag") == {"a": ""})
    assert app.copies["a"]["spec"]["packageOverrides"] == spec["packageOverrides"]
    app.resume()
    eventually(lambda: app.copies["a"]["metadata"]["labels"] == {"subscription-pause": "false"})


def test_a_filter_config_map_gives_the_branch_and_the_path(hub, repo):
    repo.commit({}, branch="next")
    app, spec = hub.admin(), {"packageFilter": {"filterRef": {"name": "filter"}}}
    app.subscribe(repo, named("a"), spec=spec, at={"git-path": "app"})
    app.fails("MissingReference", "filterRef")
    app.create(config_map("filter", {"path": "other", "branch": "next"}))
    app.placed_on("a")
    assert annotation(app, "git-path") == {"a": "other"}
    assert annotation(app, "git-branch") == {"a": "next"}


def test_a_broken_source_sends_no_edit_but_lets_a_pause_and_a_departure_through(hub, repo):
    app = hub.admin().subscribe(repo, named("a", "b"), at={"git-path": "app"})
    app.placed_on("a", "b")
    app.edit({"placement": named("c")}, annotations={f"{OCM}/git-path": "typo"})
    app.fails("PathNotFound", "typo")
    assert annotation(app, "git-path") == {"a": "app", "b": "app"}
    app.edit({"placement": named("a")}, labels={"subscription-pause": "true"})
    app.placed_on("a")
    assert annotation(app, "git-path") == {"a": "app"}
    assert app.copies["a"]["metadata"]["labels"] == {"subscription-pause": "true"}
    app.edit(annotations={f"{OCM}/skip-hub-validation": "true"})
    eventually(lambda: annotation(app, "git-path") == {"a": "typo"})
    eventually(lambda: app.list("SubscriptionReport") == {})


def test_a_chart_that_needs_its_clusters_apis_is_placed(hub, git):
    needy = '{{ if not (.Capabilities.APIVersions.Has "x.test/v1") }}{{ fail "no x" }}{{ end }}'
    hub.admin().subscribe(git.repository(chart(template=needy)), named("a")).placed_on("a")


ANSIBLE = {"apiVersion": "tower.ansible.com/v1alpha1", "kind": "AnsibleJob"}
GENERATOR = {"apiVersion": "policy.open-cluster-management.io/v1", "kind": "PolicyGenerator"}
JOB, PLUGIN = (text(item | {"metadata": {"name": "x"}}) for item in (ANSIBLE, GENERATOR))


@pytest.mark.parametrize(
    ("files", "reason", "words"),
    [
        ({"prehook/job.yaml": JOB}, "NotSupported", "AnsibleJob"),
        (
            {"posthook/job.yaml": JOB, "posthook/kustomization.yaml": "resources: [job.yaml]"},
            "NotSupported",
            "AnsibleJob",
        ),
        (
            {"p.yaml": PLUGIN, "kustomization.yaml": "generators: [p.yaml]"},
            "RenderFailed",
            "PolicyGenerator",
        ),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(hub, git, files, reason, words):
    app = hub.admin().subscribe(git.repository({"a.yaml": cm("a"), **files}))
    app.fails(reason, words)
    assert app.works == {}


@pytest.mark.parametrize("skip", ["false", "true"])
def test_a_namespace_channel_is_refused_by_name(hub, repo, skip):
    app = hub.admin()
    channel, subscription = app.objects(
        repo, spec={"placement": named("a")}, at={"skip-hub-validation": skip}
    )
    app.create(channel | {"spec": {"type": "Namespace", "pathname": "x"}}, subscription)
    app.fails("UnsupportedChannel", "type Namespace")
    assert app.works == {}


def test_the_status_and_the_reports_follow_the_clusters(hub, repo):
    app = hub.admin().subscribe(repo, at={"git-path": "app"})
    app.reaches("Reconciling", "a, b, c (Progressing): the work agent has yet")
    app.answer("a", revision="abc")
    app.answer("b", error="it broke")
    status = app.reaches("Stalled", "b (ApplyFailed): it broke")
    assert (status["phase"], status["reason"]) == ("Propagated", "ClustersFailed")
    app.propagated("Ready on 1 of 3 clusters")
    assert [(c["name"], c["health"]) for c in app.status["clusters"]] == [
        ("b", "Failed"),
        ("c", "Progressing"),
    ]
    summary = {"clusters": "3", "deployed": "1", "failed": "1", "inProgress": "1"}
    summary["propagationFailed"] = "0"
    eventually(lambda: (app.get("SubscriptionReport", "app") or {}).get("summary") == summary)
    report = app.get("SubscriptionReport", "app")
    assert report["reportType"] == "Application"
    assert report["results"] == [
        {"source": "a", "result": "deployed"},
        {"source": "b", "result": "failed"},
    ]
    listed = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": app.namespace, "name": "a"}
    assert report["resources"] == [listed]
    app.answer("c", refused="no such CRD")
    app.reaches("Stalled", "c (WorkNotApplied): ")
    assert "no such CRD" in app.status["message"]
    for cluster in "bc":
        app.answer(cluster, revision="abc")
    assert app.reaches("Ready", "Ready on 3 of 3")["revision"] == "abc"
    assert app.events("ClustersFailed")
    hub.taint("a")
    app.reaches("Reconciling", "a (Offline)")


def test_a_status_about_an_earlier_copy_is_not_believed(hub, repo):
    app = hub.admin().subscribe(repo, named("a"), at={"git-path": "app"})
    app.answer("a")
    app.reaches("Ready")
    earlier = annotation(app, "hub-fingerprint")["a"]
    app.edit(annotations={f"{OCM}/git-path": "other"})
    eventually(lambda: annotation(app, "git-path") == {"a": "other"})
    app.answer("a", hubFingerprint=earlier)
    app.reaches("Reconciling", "yet to report on this version")


def test_ocms_agent_is_judged_by_its_phase(hub, repo):
    app, theirs = hub.admin().subscribe(repo, named("a")), {"conditions": None, "message": None}
    app.answer("a", hubFingerprint=None, phase="Failed", reason="cannot clone: 401", **theirs)
    app.reaches("Stalled", "a (Failed): cannot clone: 401")
    app.answer("a", hubFingerprint=None, reason=None, **theirs)
    app.reaches("Ready")


def test_a_work_that_is_refused_is_told_and_retried(hub, repo):
    app = hub.admin()
    hub.state.create(manifest("ManagedCluster", "homeless", spec={"hubAcceptsClient": True}))
    app.subscribe(repo, named("a")).placed_on("a")
    app.edit({"placement": named("homeless")})
    app.reaches("Stalled", 'homeless (ClusterError): namespaces "homeless" not found')
    assert app.works.keys() == {"a"}  # It would otherwise run nowhere.
    # The grant stays between the retries, or revoking it would start the next one at once.
    alone = hub.admin().subscribe(repo, named("homeless"))
    alone.reaches("Stalled", "homeless (ClusterError)")
    [role] = alone.list("Role").values()
    hub.namespace("homeless")
    app.placed_on("homeless")
    alone.placed_on("homeless")
    assert list(alone.list("Role").values()) == [role]


@pytest.mark.parametrize(
    ("kind", "depth"), [(SUBSCRIPTION, 300), (SUBSCRIPTION, 1500), (CHANNEL, 1500)]
)
def test_values_that_nest_too_deeply_fail_only_their_subscription(hub, git, kind, depth):
    repo, deep = git.repository(chart()), hub.admin()
    values = [{"packageName": "web", "packageOverrides": [{"path": "spec", "value": "DEEP"}]}]
    channel, item = deep.objects(repo, spec={"placement": named("a"), "packageOverrides": values})
    if kind is CHANNEL:
        channel["spec"]["gates"], item["spec"]["packageOverrides"] = "DEEP", []
    other, item = (item, channel) if kind is CHANNEL else (channel, item)
    body = json.dumps(item).replace('"DEEP"', '{"k\\"[":' * depth + "1" + "}" * depth)
    url = hub.kube.url + kind.collection(deep.namespace)
    assert hub.kube.http.post(url, body, headers={"Content-Type": "application/json"}).ok
    try:
        deep.create(other)
        eventually(lambda: deep.events("LimitExceeded"))
        hub.controller.restart()
        hub.admin().subscribe(repo, named("a")).placed_on("a")
        assert deep.works == {}
    finally:  # The test's own parser could not read it.
        hub.kube.http.delete(f"{url}/app")
        eventually(lambda: hub.kube.http.get(f"{url}/app").status_code == 404)


def test_nothing_is_written_at_rest_or_after_a_restart(hub, git):
    repo = git.repository(chart())
    apps = [hub.admin().subscribe(repo), hub.admin().subscribe(repo, at={"rollout": "type: All"})]
    for app in apps:
        for cluster in "abc":
            app.answer(cluster)
        app.reaches("Ready")
        eventually(lambda app=app: "pendingRevision" not in app.status and deployed(app) == 3)
    failed = hub.admin().subscribe(repo, {"placementRef": {"name": "missing"}})
    eventually(lambda: failed.events("PlacementNotFound") and failed.list("SubscriptionReport"))
    eventually(lambda: all(app.events("Propagated") for app in apps))
    hub.writes()
    hub.report("a", allocatable={"cpu": "4"})
    restarted(hub, *apps)
    assert writes_until_now(hub, repo) == []


def test_an_outage_of_the_service_is_told_and_withdraws_nothing(hub, repo):
    app = hub.admin().subscribe(repo, named("a"))
    app.answer("a")
    app.reaches("Ready")
    hub.controller.restart("--server", f"http://127.0.0.1:{free_port()}")
    try:
        app.fails("ServiceUnreachable")
        assert app.works.keys() == {"a"}
    finally:
        hub.controller.restart()
    app.reaches("Ready")
