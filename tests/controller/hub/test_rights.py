"""What the hub lets clusters and tenants do. The clusters are simulated."""

import json

import pytest

from controller.kube import ocm, works
from tests.controller.fleet import named
from tests.controller.harness import Space
from tests.controller.hub.steps import annotation, writes_until_now
from tests.support.objects import OCM, chart, cm, config_map, secret
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

ADMIN = f"{OCM}/cluster-admin"


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": []}


@pytest.fixture
def hub(fleet):
    for name in ("red", "blue"):
        fleet.hub.cluster_set(name)
    fleet.hub.join("a", "b", cluster_set="red")
    fleet.hub.join("c", cluster_set="blue")
    return fleet.hub


@pytest.fixture
def repo(git):
    return git.repository({"a.yaml": cm("a")})


@pytest.fixture
def with_flags(hub):
    yield hub.controller.restart
    hub.controller.restart()


def may_read(hub, cluster, namespace, path):
    """Whether the API server lets the cluster's agent have `secrets/NAME`, or `secrets`."""
    root = f"/apis/{OCM}/v1" if path.startswith("channels") else "/api/v1"
    login = {"Impersonate-User": "agent", "Impersonate-Group": ocm.agent_group(cluster)}
    url = f"{hub.kube.url}{root}/namespaces/{namespace}/{path}"
    return hub.kube.http.get(url, headers=login).status_code != 403


def test_a_cluster_may_read_what_its_copy_names_and_nothing_else(hub, git):
    sources = [{"valuesFrom": {"kind": kind, "name": "values"}} for kind in ("Secret", "ConfigMap")]
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": sources}]}
    values = [make("values", {"values.yaml": "v: x"}) for make in (secret, config_map)]
    app, options = hub.tenant(), {"credentials": {"user": "u"}, "config": {}, "spec": spec}
    app.subscribe(git.repository(chart()), named("a", "b"), references=values, **options)
    app.create(secret("other", {"user": "v"}))
    app.placed_on("a", "b")

    def readable(cluster):
        paths = [*used, "secrets/other", "secrets", "configmaps", "channels", "secrets/trust"]
        return [path for path in paths if may_read(hub, cluster, app.namespace, path)]

    used = ["channels/app", "secrets/login", "secrets/values", "configmaps/trust"]
    used += ["configmaps/values", "secrets?fieldSelector=metadata.name=login"]
    eventually(lambda: readable("a") == readable("b") == used)
    assert readable("c") == []
    app.edit({"placement": named("a")})
    eventually(lambda: readable("b") == [])
    app.patch("Channel", "app", {"spec": {"secretRef": {"name": "other"}}})
    eventually(lambda: "secrets/other" in readable("a") and "secrets/login" not in readable("a"))
    [role] = app.list("Role")
    app.delete("RoleBinding", role)
    eventually(lambda: app.get("RoleBinding", role))
    app.unsubscribe()
    eventually(lambda: readable("a") == [])


def test_only_an_admins_channel_may_name_a_secret_elsewhere(hub, repo):
    vault, tenant, admin = hub.namespace(), hub.tenant(), hub.admin()
    vault.create(secret("login", {"user": "u"}))
    elsewhere = {"spec": {"secretRef": {"name": "login", "namespace": vault.namespace}}}
    before = tenant.subscribe(repo, named("a")).placed_on("a")
    tenant.patch("Channel", "app", elsewhere)
    tenant.fails("SecretNotAllowed")
    assert (tenant.works, vault.list("Role")) == (before, {})
    admin.subscribe(repo, named("b")).patch("Channel", "app", elsewhere)
    eventually(lambda: may_read(hub, "b", vault.namespace, "secrets/login"))
    assert not may_read(hub, "a", vault.namespace, "secrets/login")
    assert works.terms_of(admin.placed_on("b")["b"]).admin_channels == (admin.key,)
    assert works.terms_of(before["a"]).admin_channels == ()
    reference = {"name": "settings", "namespace": vault.namespace}
    tenant.patch("Channel", "app", {"spec": {"secretRef": None, "configMapRef": reference}})
    tenant.fails("ChannelNotAllowed", "names a ConfigMap in")
    assert not may_read(hub, "a", vault.namespace, "configmaps/settings")


def test_a_flag_keeps_channels_to_their_own_namespace(hub, repo, with_flags):
    owner, guest = hub.admin().subscribe(repo, named("a")), hub.tenant().subscribe(repo, named("b"))
    guest.placed_on("b")
    guest.edit({"channel": owner.key})
    eventually(lambda: may_read(hub, "b", owner.namespace, "channels/app"))
    eventually(lambda: guest.copies["b"]["spec"]["channel"] == owner.key)
    with_flags("--no-cross-namespace-channels")
    guest.fails("ChannelNotAllowed")
    eventually(lambda: not may_read(hub, "b", owner.namespace, "channels/app"))
    assert guest.works.keys() == {"b"}


def test_grants_go_with_a_subscription_that_lost_its_finalizer(hub, repo):
    app = hub.admin().subscribe(repo, named("a"))
    app.placed_on("a")
    with hub.controller.killed():
        app.edit(finalizers=None)
        app.unsubscribe()
    eventually(lambda: app.list("Role") == app.list("RoleBinding") == {})


def test_a_tenant_reaches_only_its_cluster_sets(hub, repo, with_flags):
    app = hub.tenant(bound=False).subscribe(repo)
    app.fails("ClusterNotBound", "ManagedClusterSetBinding")
    app.bind("red")
    app.placed_on("a", "b")
    app.propagated("of 2 clusters")
    # A tenant can write a Placement's decisions by hand.
    app.edit({"placement": app.decide(["a", "c"])})
    app.placed_on("a")
    app.edit({"placement": {"placementRef": None, **named("a", "c")}})
    app.reaches("Stalled", "c (ClusterNotBound)")
    assert app.works.keys() == {"a"}

    def results():
        report = Space(hub.kube, "c").get("SubscriptionReport", "c") or {}
        return [(result["source"], result["result"]) for result in report.get("results", [])]

    eventually(lambda: results() == [(app.key, "propagationFailed")])
    with_flags("--no-cluster-sets")
    app.placed_on("a", "c")
    eventually(lambda: results() == [])


def test_a_work_outside_the_sets_is_left_as_it_is(hub, repo):
    app = hub.tenant(bound=False)
    app.bind("red")
    before = app.subscribe(repo).placed_on("a", "b")["b"]
    hub.label("b", {f"{ocm.CLUSTER_GROUP}/clusterset": "blue"})
    app.reaches("Stalled", "its work is left as it is")
    app.edit(labels={"new": "label"})
    eventually(lambda: app.copies["a"]["metadata"].get("labels"))
    assert app.works["b"] == before
    for value in ("true", "false"):  # Only a pause, and its end, still reach it.
        app.edit(labels={"subscription-pause": value})
        wanted = {"subscription-pause": value}
        eventually(lambda wanted=wanted: app.copies["b"]["metadata"].get("labels") == wanted)
    app.unsubscribe()
    assert app.works == {}


def test_no_annotation_gives_a_tenant_cluster_admin(hub, repo):
    asking = hub.tenant().subscribe(repo, at={"cluster-admin": "true"})
    asking.fails("WouldLoseClusterAdmin", "--admin-namespace")
    assert asking.works == {}
    at = {"cluster-admin": "true", "hosting-subscription": hub.admin().key}
    forging = hub.tenant().subscribe(repo, named("a"), at=at)
    forging.placed_on("a")
    assert annotation(forging, "cluster-admin") == {"a": None}
    assert annotation(forging, "hosting-subscription") == {"a": forging.key}


def test_a_subscription_that_would_lose_cluster_admin_touches_no_work(hub, repo):
    app = hub.tenant()
    with hub.controller.killed():
        app.subscribe(repo, named("a", "c"), labels={"subscription-pause": "true"})
        for cluster in "ab":
            app.send(cluster, {ADMIN: "true"})
        hub.writes()
    app.fails("WouldLoseClusterAdmin", "has had clusterAdmin")
    assert "manifestworks" not in {write.resource for write in writes_until_now(hub, repo)}
    app.edit(annotations={ADMIN: "false"})
    eventually(lambda: annotation(app, "cluster-admin") == {"a": "false", "c": "false"})


def edit_work(hub, work, copy=None, annotations=None):
    """What a managed cluster may do to a work in its own namespace on the hub."""
    workload, metadata = work["spec"]["workload"], work["metadata"]
    workload["manifests"][1] = copy or workload["manifests"][1]
    patch = {"metadata": {"annotations": annotations or {}}, "spec": {"workload": workload}}
    Space(hub.kube, metadata["namespace"]).patch("ManifestWork", metadata["name"], patch)


def test_a_cluster_gains_no_secret_by_editing_its_work(hub, repo):
    own, victim = hub.tenant().subscribe(repo, named("a")), hub.admin()
    victim.subscribe(repo, victim.decide(["b"]), credentials={"user": "u"}).placed_on("b")
    work, copy = own.placed_on("a")["a"], victim.copies["b"]
    signed = victim.works["b"]["metadata"]["annotations"]
    hub.taint("a")  # So the victim keeps the work that it takes for one of its own.
    edit_work(hub, work, copy, signed)
    victim.propagated("Kept on a")
    eventually(lambda: may_read(hub, "b", victim.namespace, "secrets/login"))
    [binding] = victim.list("RoleBinding").values()
    assert [subject["name"] for subject in binding["subjects"]] == [ocm.agent_group("b")]


def test_a_cluster_cannot_stop_the_others_by_editing_its_work(hub, repo):
    app = hub.tenant().subscribe(repo, named("a", "b"), at={"rollout": "type: All"})
    app.placed_on("a", "b")
    for number, change in enumerate(["admin", "spec", "progress"]):
        with hub.controller.killed():
            work, copy = app.works["a"], app.copies["a"]
            copy["metadata"]["annotations"] |= {ADMIN: "true"} if change == "admin" else {}
            copy["spec"] |= {"packageOverrides": 5} if change == "spec" else {}
            deep = {f"{OCM}/rollout-progress": '{"x":' + "[" * 50_000}
            edit_work(hub, work, copy, deep if change == "progress" else None)
            app.edit(labels=(labels := {"edit": str(number)}))
        eventually(
            lambda x=labels: [c["metadata"].get("labels") for c in app.copies.values()] == [x] * 2
        )
    assert annotation(app, "cluster-admin") == {"a": "", "b": None}


def test_a_cluster_cannot_choose_the_version_that_others_get(hub, repo):
    app = hub.admin().subscribe(repo, named("a"), at={"rollout": "type: All"})
    work = app.placed_on("a")["a"]
    stage = json.loads(work["metadata"]["annotations"][f"{OCM}/rollout-version"])
    stage["version"]["template"]["spec"]["channel"] = "their/channel"
    forged = {"version": stage | {"fallback": stage["version"] | {"order": 99}}}
    forged["progress"] = {"succeeded": True}
    with hub.controller.killed():
        edit_work(hub, work, None, {f"{OCM}/rollout-{k}": json.dumps(v) for k, v in forged.items()})
        strategy = "{type: Progressive, progressive: {maxConcurrency: 1}}"
        app.edit({"placement": named("a", "b")}, annotations={f"{OCM}/rollout": strategy})
    app.propagated("of 2 clusters")
    assert {name: copy["spec"]["channel"] for name, copy in app.copies.items()} == {"a": app.key}


def test_a_lost_key_is_replaced_and_the_copies_stay(hub, repo):
    app = hub.admin().subscribe(repo, named("a"))
    before, copies = app.placed_on("a")["a"], app.copies
    with hub.controller.killed():
        hub.state.delete("Secret", "channel-fetcher-hub-key")
    eventually(
        lambda: app.works["a"]["metadata"]["annotations"] != before["metadata"]["annotations"]
    )
    assert (app.works["a"]["metadata"]["generation"], app.copies) == (1, copies)
    assert may_read(hub, "a", app.namespace, "channels/app")


def test_gaining_cluster_admin_moves_no_object_unasked(hub, git):
    repo = git.repository({"a/a.yaml": cm("a", namespace="elsewhere"), "b/b.yaml": cm("b")})
    moving, staying = hub.admin(), hub.admin()
    with hub.controller.killed():
        for app, path in [(moving, "a"), (staying, "b")]:
            app.subscribe(repo, named("a"), at={"git-path": path}).send("a")
        before = moving.works
    moving.fails("WouldMoveObjects", f"ConfigMap {moving.namespace}/a")
    assert moving.works == before
    eventually(lambda: annotation(staying, "cluster-admin") == {"a": "true"})
    for answer in ("false", "true"):
        moving.edit(annotations={ADMIN: answer})
        eventually(lambda answer=answer: annotation(moving, "cluster-admin") == {"a": answer})


def test_a_delivered_subscription_has_not_asked_for_cluster_admin(hub, git):
    repo, app = git.repository({"a.yaml": cm("a", namespace="elsewhere")}), hub.admin()
    with hub.controller.killed():
        app.subscribe(repo, named("a")).send("a")
        app.edit(annotations={ADMIN: "true", f"{OCM}/hosting-subscription": "platform/apps"})
    app.fails("WouldMoveObjects")


def test_a_dropped_cluster_regains_nothing_by_showing_its_work_again(hub, repo):
    app, space = hub.admin(), Space(hub.kube, "a")
    app.subscribe(repo, app.decide(["a", "b"]), credentials={"user": "u"})
    metadata = app.placed_on("a", "b")["a"]["metadata"]

    def readers():
        return [s["name"] for item in app.list("RoleBinding").values() for s in item["subjects"]]

    with hub.controller.killed():
        space.patch("ManifestWork", metadata["name"], {"metadata": {"labels": None}})
        hub.taint("a")
        app.decide(["b"])
    eventually(lambda: readers() == [ocm.agent_group("b")])
    space.patch("ManifestWork", metadata["name"], {"metadata": {"labels": metadata["labels"]}})
    app.propagated("Kept on a")
    assert readers() == [ocm.agent_group("b")]
