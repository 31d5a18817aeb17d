"""The pull controller. `east` is a real cluster, on which the tests act as its Argo CD."""

import copy
import hashlib
import itertools

import pytest

from controller.hub import argocd_pull
from controller.kube import ocm
from controller.kube.kinds import APPLICATION
from tests.controller.fleet import crds, named
from tests.controller.fleet.work_agent import work_status
from tests.controller.harness import RBAC, Space, manifest, text
from tests.controller.hub.argocd.set_up import APPLICATIONS, FLAGS, argocd
from tests.support.objects import OCM, cm
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

LABEL, CLUSTER = f"{OCM}/pull-to-ocm-managed-cluster", f"{OCM}/ocm-managed-cluster"
APP_NAMESPACE = f"{OCM}/ocm-managed-cluster-app-namespace"
CASCADE = "resources-finalizer.argocd.argoproj.io"
SYNC = {"initiatedBy": {"username": "admin"}, "sync": {"prune": True}}
numbers = itertools.count()


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": ["east"], "controller": False, "agents": False}


class Application:
    def __init__(self, fleet, cluster="east", namespace="argocd", name=None, **metadata):
        self.hub, self.space = fleet.hub, argocd(fleet.hub, namespace)
        self.name, self.east = name or f"shop-{next(numbers)}", argocd(fleet["east"])
        self.manifest = copy.deepcopy(APPLICATIONS[0])
        own = self.manifest["metadata"]
        own["annotations"] |= {CLUSTER: cluster} | metadata.pop("annotations", {})
        own |= {"name": self.name, "namespace": namespace, **metadata}

    def create(self, **fields):
        self.space.create(self.manifest | fields)
        return self

    def edit(self, spec=None, operation=None, **metadata):
        patch = {"metadata": metadata, "spec": spec or {}}
        self.space.patch(
            "Application", self.name, patch | ({"operation": operation} if operation else {})
        )

    def delete(self):
        self.space.delete("Application", self.name)

    @property
    def stored(self):
        return self.space.get("Application", self.name)

    @property
    def status(self):
        return self.stored.get("status", {})

    @property
    def works(self):
        keys = (f"{OCM}/hub-application-{part}" for part in ("namespace", "name"))
        owner = dict(zip(keys, (self.space.namespace, self.name), strict=True)).items()
        works = self.hub.everywhere(ocm.WORK)
        return [w for w in works if owner <= w["metadata"].get("annotations", {}).items()]

    def placed_on(self, *clusters):
        def found():
            works = self.works
            return [w["metadata"]["namespace"] for w in works] == list(clusters) and [works]

        return eventually(found)[0]

    @property
    def sent(self):
        return sent_in(*eventually(lambda: self.works))

    @property
    def copy(self):
        return self.east.get("Application", self.name) or {}

    def report(self, operation=False, **status):
        """Write the copy's status. With `operation=None` its operation is removed too."""
        eventually(lambda: self.copy)
        patch = {"status": status} | ({} if operation is False else {"operation": operation})
        self.east.patch("Application", self.name, patch)

    def start_sync(self):
        operation = eventually(lambda: self.copy.get("operation"))
        state = {"phase": "Running", "startedAt": "2026-01-01T00:00:00Z", "operation": operation}
        self.report(operationState=state)
        return operation

    def finish_sync(self):
        self.report(operation=None, operationState={"phase": "Succeeded"})

    def has(self, type, saying):
        def found():
            conditions = self.status.get("conditions", [])
            return any(c["type"] == type and saying in c["message"] for c in conditions)

        try:
            eventually(found)
        except AssertionError:
            raise AssertionError(f"no {type} {saying!r}: {self.status}") from None

    def shows(self, health, sync):
        def found():
            status = self.status
            shown = [status.get(field, {}).get("status") for field in ("health", "sync")]
            return shown == [health, sync] and status

        return eventually(found)

    def work_of_ocm(self, cluster, suffix, **labels):
        """Write a work as the archived controller does."""
        phase = {"operationStatePhase": ".status.operationState.phase"}
        work = argocd_pull.work_for(self.manifest, feedback=argocd_pull.FEEDBACK | phase)
        work["metadata"] |= {"name": f"{self.name}-{suffix}", "labels": labels or {LABEL: "true"}}
        sent_in(work)["spec"]["destination"]["name"] = ""
        del work["spec"]["deleteOption"]
        Space(self.hub.kube, cluster).create(work)


def sent_in(work):
    [sent] = work["spec"]["workload"]["manifests"]
    return sent


def uids(works):
    return [work["metadata"]["uid"] for work in works]


@pytest.fixture
def new(hub, fleet):
    return lambda *arguments, **options: Application(fleet, *arguments, **options)


@pytest.fixture
def settle(new):
    """Returns once the passes that are due have been made, as a later Application's shows."""

    def wait():
        late = new("nowhere").create()
        late.has("PullError", "nowhere")
        late.edit(annotations={CLUSTER: "elsewhere"})  # Passes run side by side, so take two turns.
        late.has("PullError", "elsewhere")
        return late.name

    return wait


def test_an_ordinary_cluster_and_one_with_an_eks_capability_are_served_side_by_side(hub, new):
    hub.join("edge-1", "edge-2")
    hub.kube.kubectl("apply", "-f", "-", stdin=text(*APPLICATIONS))
    ordinary, eks = new(name="shop"), new(name="shop-eks")
    [work], _ = ordinary.placed_on("edge-1"), eks.placed_on("edge-2")
    assert work["metadata"]["name"] == f"shop-{ordinary.stored['metadata']['uid'][:5]}"
    printed, _ = argocd_pull.build(APPLICATIONS)
    assert [ordinary.sent, eks.sent] == list(map(sent_in, printed))
    assert eks.sent["spec"]["destination"] == {"namespace": "shop", "name": "in-cluster"}
    eks.edit(annotations={f"{OCM}/destination-server": "https://other.example.com"})
    eks.has("PullWarning", "Argo CD takes only one")


def test_it_follows_edits_and_puts_the_work_right(hub, new):
    app = new().create()
    eventually(lambda: app.copy)
    app.edit({"source": {"path": "other"}}, labels={"team": "a"})
    eventually(lambda: app.copy["spec"]["source"]["path"] == "other")
    assert app.copy["metadata"]["labels"] == {"team": "a"}
    app.edit(labels={"team": None})
    eventually(lambda: "labels" not in app.copy["metadata"])

    [work], right, works = app.works, app.sent, Space(hub.kube, "east")
    for damage in (
        {"workload": {"manifests": [manifest("ConfigMap", "a", "argocd")]}},
        {"manifestConfigs": None},
    ):
        works.patch("ManifestWork", work["metadata"]["name"], {"spec": damage})
        eventually(lambda: app.works[0]["spec"] == work["spec"])
    works.delete("ManifestWork", work["metadata"]["name"])
    eventually(lambda: uids(app.works) not in ([], uids([work])))
    assert app.sent == right


def test_it_moves_with_its_annotation_and_a_mistake_withdraws_nothing(hub, new, settle):
    app = new().create()
    app.report(health={"status": "Healthy"}, sync={"status": "Synced", "revision": "abc"})
    app.shows("Healthy", "Synced")
    works = app.works
    for metadata, cause in [
        ({"labels": {LABEL: "ture"}}, 'must be "true" or "false"'),
        ({"labels": {LABEL: "true"}, "annotations": {CLUSTER: None}}, f"but no {CLUSTER}"),
        ({"annotations": {CLUSTER: "No/Name"}}, "lower-case letters"),
        ({"annotations": {CLUSTER: "north"}}, "there is no ManagedCluster north"),
    ]:
        app.edit(**metadata)
        app.has("PullError", cause)
        assert uids(app.works) == uids(works)
    hub.join("north")
    [new_work, _] = app.placed_on("east", "north")[::-1]
    settle()
    assert "deletionTimestamp" not in app.copy["metadata"]
    applied = {"status": work_status(new_work, [sent_in(new_work)])}
    Space(hub.kube, "north").patch(
        "ManifestWork", f"{new_work['metadata']['name']}/status", applied
    )
    app.placed_on("north")
    assert not app.copy
    eventually(lambda: "conditions" not in app.status)
    assert app.status == {"health": {"status": "Unknown"}, "sync": {"status": "Unknown"}}


@pytest.mark.parametrize("label", [None, "false"])
def test_without_its_label_it_is_withdrawn(new, label):
    app = new().create()
    eventually(lambda: app.copy)
    app.edit(labels={LABEL: label})
    app.placed_on()
    assert not app.copy


def test_what_happens_while_the_controller_is_down_leaves_no_work_behind(hub, new):
    hub.join("a", "b")
    plain, cascading = new("a").create(), new("a", finalizers=[CASCADE]).create()
    moved, recreated = new("a").create(), new("a").create()
    earlier = [app.placed_on("a") for app in (plain, cascading, moved, recreated)][-1]
    with hub.controller.killed():
        for app in (plain, cascading, recreated):
            app.delete()
        moved.edit(annotations={CLUSTER: "b"})
        recreated.create()
    plain.placed_on()
    cascading.placed_on()
    moved.placed_on("b")
    eventually(lambda: not cascading.stored)
    recreated.shows("Unknown", "Unknown")
    assert uids(recreated.works) == uids(earlier)


def test_a_finalizer_that_is_added_at_the_last_moment_cascades(fleet, new):
    app = new().create()
    eventually(lambda: app.works and app.works[0].get("status"))
    with fleet["east"].work_agent.paused():
        app.edit(finalizers=[CASCADE, "example.test/other"])
        app.delete()
        app.has("PullWarning", "once that cluster has the new finalizers")
    eventually(lambda: "deletionTimestamp" in app.copy["metadata"])
    assert CASCADE in app.copy["metadata"]["finalizers"]
    eventually(lambda: app.stored["metadata"]["finalizers"] == ["example.test/other"])

    # Its successor does not meet the copy that is still being deleted.
    app.edit(finalizers=None)
    app.create().has("PullWarning", "earlier ManifestWork for east is still being deleted")
    assert len(app.works) == 1
    app.east.patch("Application", app.name, {"metadata": {"finalizers": None}})
    eventually(lambda: (found := app.copy) and "deletionTimestamp" not in found["metadata"])


def test_a_finalizer_that_is_removed_at_the_last_moment_does_not_cascade(hub, new):
    app = new(finalizers=[CASCADE]).create()
    eventually(lambda: app.works and app.works[0].get("status"))
    with hub.controller.frozen():
        app.edit(finalizers=None)
        app.delete()
    # With the finalizer, the copy would stay until Argo CD had deleted the app's resources.
    app.placed_on()
    assert not app.copy


def test_a_sync_runs_once_whatever_is_edited_meanwhile(hub, fleet, new):
    app, agent = new().create(), fleet["east"].work_agent
    eventually(lambda: app.copy)
    with agent.paused():
        app.edit(operation=SYNC)
        eventually(lambda: "operation" not in app.stored)
        app.edit({"project": "before"})
        eventually(lambda: app.sent["spec"]["project"] == "before")
    assert SYNC.items() <= app.start_sync().items()
    eventually(lambda: app.status.get("operationState", {}).get("phase") == "Running")
    with agent.paused():
        app.finish_sync()
        app.edit({"project": "after"})
        app.has("PullWarning", "an edit waits for the end of the sync on east")
        hub.controller.restart()
        agent.resync()
    eventually(lambda: app.copy["spec"]["project"] == "after")
    assert "operation" not in app.copy
    assert "operation" not in app.sent


def test_each_of_two_equal_syncs_runs(new, settle):
    app = new().create(operation=SYNC)
    first = app.start_sync()
    eventually(lambda: "operation" not in app.stored)
    app.edit(operation=SYNC)
    settle()
    assert (app.stored["operation"], app.copy["operation"]) == (SYNC, first)
    app.finish_sync()
    assert app.start_sync() != first
    app.finish_sync()
    eventually(lambda: "operation" not in app.sent)
    assert "operation" not in app.stored


def test_an_application_set_that_repeats_its_request_gets_one_sync(new):
    rolling = {
        "initiatedBy": {"automated": True},
        "info": [{"name": "a", "value": "b"}],
        "sync": {},
    }
    app = new().create(operation=rolling)
    eventually(lambda: "operation" not in app.stored)
    app.edit(operation=rolling)
    eventually(lambda: "operation" not in app.stored)
    first = app.start_sync()
    app.finish_sync()
    eventually(lambda: "operation" not in app.sent)
    app.edit(operation=rolling)
    assert app.start_sync() != first


def test_a_crash_after_the_hand_over_repeats_no_sync_and_an_edit_outwaits_a_dead_one(hub, new):
    hub.join("away")
    app, dead, away = (new(name).create(operation=SYNC) for name in ("east", "east", "away"))
    [work] = away.placed_on("away")
    applied = {"status": work_status(work, [sent_in(work)])}
    Space(hub.kube, "away").patch("ManifestWork", f"{work['metadata']['name']}/status", applied)
    hub.taint("away")
    operation = app.start_sync()
    eventually(lambda: "operation" not in app.stored and dead.copy)
    with hub.controller.killed("--grace-seconds", "1"):
        app.edit(operation=operation)
        app.finish_sync()
        eventually(lambda: "Succeeded" in str(app.works[0]["status"]))
        away.edit({"project": "cure"})
        dead.edit({"project": "cure"})
    eventually(lambda: "operation" not in app.sent)
    assert "operation" not in app.stored
    assert "operation" not in app.copy
    eventually(lambda: dead.copy["spec"]["project"] == "cure")
    assert SYNC.items() <= dead.copy["operation"].items()
    # A cluster that is offline may have finished its sync.
    away.has("PullWarning", "an edit waits for the end of the sync on away. away is offline")
    hub.controller.restart()


def test_a_sync_waits_for_one_that_the_cluster_has_begun_itself(new, settle):
    app, automated = new().create(), {"initiatedBy": {"automated": True}, "sync": {}}
    app.report(operation=automated)
    app.start_sync()
    eventually(lambda: app.status.get("operationState"))
    app.edit(operation=SYNC)
    settle()
    assert (app.stored["operation"], app.copy["operation"]) == (SYNC, automated)
    app.finish_sync()
    assert SYNC.items() <= app.start_sync().items()


def test_a_sync_that_reached_no_cluster_moves_with_its_application(hub, new):
    hub.join("silent")
    app = new("silent").create(operation=SYNC)
    eventually(lambda: "operation" not in app.stored)
    app.edit(annotations={CLUSTER: "east"})
    assert SYNC.items() <= app.start_sync().items()


def test_a_refresh_is_asked_for_once(new):
    app, refresh = new().create(), "argocd.argoproj.io/refresh"
    [work] = app.placed_on("east")
    app.edit(annotations={refresh: "hard"})
    eventually(lambda: refresh not in app.stored["metadata"]["annotations"])
    eventually(lambda: app.works[0]["metadata"]["generation"] == 3)
    assert app.works[0]["spec"] == work["spec"]


def test_a_copy_that_changes_its_namespace_leaves_the_apps_resources(new):
    app = new(finalizers=[CASCADE]).create()
    eventually(lambda: app.works and app.works[0].get("status"))
    app.edit(annotations={APP_NAMESPACE: "absent"})
    app.has("PullError", 'east has refused it: namespaces "absent" not found')
    eventually(lambda: not app.copy)
    app.edit(annotations={APP_NAMESPACE: None})
    eventually(lambda: app.copy and "conditions" not in app.status)
    assert app.copy["metadata"]["finalizers"] == [CASCADE]

    # A refused edit does not hold up a deletion.
    eventually(lambda: "finalizers-since" not in str(app.works[0]["metadata"]["annotations"]))
    app.edit({"project": "refused"})
    app.has("PullError", "east has refused it")
    app.delete()
    eventually(lambda: not app.stored)
    app.east.patch("Application", app.name, {"metadata": {"finalizers": None}})


def test_a_sync_that_was_refused_follows_the_copy_to_another_namespace(fleet, new):
    app, elsewhere = new(finalizers=[CASCADE]).create(), fleet["east"].tenant()
    eventually(lambda: app.works and app.works[0].get("status"))
    app.edit({"project": "refused"}, operation={"sync": {"revision": "v2"}})
    app.has("PullError", "east has refused it")
    eventually(lambda: "operation" not in app.stored)
    app.edit({"project": "default"}, annotations={APP_NAMESPACE: elsewhere.namespace})
    moved = eventually(lambda: elsewhere.get("Application", app.name))
    assert moved["operation"]["sync"] == {"revision": "v2"}


def test_the_status_comes_back(hub, new):
    theirs = {"type": "OrphanedResourceWarning", "message": "from another controller"}
    app = new().create(status={"conditions": [theirs]})
    app.shows("Unknown", "Unknown")
    state = {"phase": "Failed", "message": "no", "startedAt": "2026-01-01T00:00:00Z"}
    fed = {"health": {"status": "Degraded"}, "sync": {"status": "OutOfSync", "revision": "abc"}}
    app.report(**fed, operationState=state | {"operation": SYNC})
    status = app.shows("Degraded", "OutOfSync")
    assert status == fed | {"operationState": state | {"operation": {}}, "conditions": [theirs]}

    url = hub.kube.url + APPLICATION.collection("argocd")
    since = {"watch": 1, "resourceVersion": app.stored["metadata"]["resourceVersion"]}
    for revision in ("def", "ghi"):
        app.report(health={"status": "Healthy"}, sync={"status": "Synced", "revision": revision})
        eventually(lambda r=revision: app.shows("Healthy", "Synced")["sync"]["revision"] == r)
    with hub.kube.http.get(url, params=since, stream=True, timeout=90) as events:
        lines = list(itertools.islice(events.iter_lines(None), 4))
    assert [b"Progressing" in line for line in lines] == [True, False, True, False]

    hub.taint("east")
    app.has("PullWarning", "east is offline")
    assert app.shows("Unknown", "Unknown")["sync"]["revision"] == "ghi"
    hub.taint("east", None)
    assert app.shows("Healthy", "Synced")["conditions"] == [theirs]


def test_each_of_several_sources_reports_its_revision(new):
    app = new().create()
    app.edit({"source": None, "sources": [{"repoURL": "a"}, {"repoURL": "b"}]})
    app.report(sync={"status": "Synced", "revisions": ["abc", "1.2.3"]})
    eventually(lambda: app.status.get("sync", {}).get("revisions") == ["abc", "1.2.3"])


def test_adoption_neither_strands_nor_drops_a_sync(hub, new):
    hub.join("silent")
    running, pending = new(), new("silent")
    with hub.controller.killed():
        for app, cluster in [(running, "east"), (pending, "silent")]:
            app.create().manifest["operation"] = SYNC
            app.work_of_ocm(cluster, "12345")
        running.start_sync()
        eventually(lambda: "Running" in str(running.works[0].get("status")))
    eventually(lambda: "info" in pending.sent["operation"])
    running.has("PullWarning", "it is adopted when its sync on east has ended")
    assert running.copy["operation"] == SYNC
    running.finish_sync()
    eventually(lambda: "operation" not in running.sent)


def test_works_of_ocm_are_adopted_and_printed_ones_are_safe(hub, new, settle):
    hub.join("a", "b")
    parent = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "name": "all",
        "uid": "1",
    }
    app, leaked, printed, taken = new(ownerReferences=[parent]), new("a"), new("a"), new("a")
    with hub.controller.killed():
        app.create()
        suffix = app.stored["metadata"]["uid"][:5]
        app.work_of_ocm("east", suffix, **{f"{OCM}/application-set": "true"})
        adopted, on_cluster = app.works, eventually(lambda: app.copy)
        app.work_of_ocm("east", "fffff")
        app.work_of_ocm("a", suffix)
        leaked.work_of_ocm("a", "12345")
        taken.create()
        for each, cluster in [(printed, "a"), (taken, "a"), (taken, "b")]:
            Space(hub.kube, cluster).create(*argocd_pull.build([each.manifest])[0])
        theirs = taken.works
    [work] = app.placed_on("east")
    assert uids([work, app.copy]) == uids([*adopted, on_cluster])
    assert work["metadata"]["labels"] == {
        LABEL: "true",
        f"{OCM}/application-set": "true",
        f"{OCM}/application-set-hash": hashlib.sha1(b"argocd/all").hexdigest(),
    }
    assert work["metadata"]["annotations"][f"{OCM}/hosting-applicationset"] == "argocd/all"
    leaked.placed_on()
    taken.shows("Unknown", "Unknown")
    assert uids(taken.works) == uids(theirs)
    taken.delete()
    taken.placed_on("b")
    settle()
    assert len(printed.works) == 1


def test_only_labelled_applications_in_argo_cds_namespaces_are_taken(hub, new, settle):
    hub.join("a")
    tenant, admin = hub.tenant().namespace, hub.admin().namespace
    others = [new("a", tenant).create(), new("a", admin).create(), new("a", labels={}).create()]
    outside = new("a", tenant)
    outside.work_of_ocm("a", "12345")
    new("a", "gitops").create().placed_on("a")
    settle()
    assert [(app.works, app.status) for app in others] == [([], {})] * 3
    assert len(outside.works) == 1


def test_two_applications_do_not_share_a_copy(new):
    first = new().create()
    first.placed_on("east")
    second = new("east", "gitops", first.name, annotations={APP_NAMESPACE: "argocd"}).create()
    second.has("PullError", f"argocd/{first.name} is already sent to east")
    assert second.works == []
    first.delete()
    second.placed_on("east")


def test_a_copy_on_the_hub_never_replaces_the_original(hub, new, settle):
    hub.join("home", labels={"local-cluster": "true"})
    own = new("home", annotations={"argocd.argoproj.io/skip-reconcile": "false"}).create()
    app = new("home").create()
    app.has("PullError", "home is the hub")
    assert app.works == []
    app.edit(annotations={APP_NAMESPACE: "elsewhere"})
    app.placed_on("home")
    settle()
    assert (own.works, own.status) == ([], {})


def test_a_restart_writes_nothing(hub, new, settle):
    app = new(name="x" * 250, finalizers=[CASCADE]).create()
    app.edit({"source": {"helm": {"valuesObject": {"n": 1.0, "text": "ü\u2028"}}}})
    eventually(lambda: "helm" in app.copy.get("spec", {}).get("source", {}))
    app.report(health={"status": "Healthy"}, sync={"status": "Synced"})
    app.shows("Healthy", "Synced")
    with hub.controller.killed():
        hub.writes()
    late = settle()
    assert [write for write in hub.writes() if write.name != late] == []
    app.edit(finalizers=None)


def test_both_controllers_are_off_without_the_flag(hub, new, git, tmp_path):
    hub.join("a")
    with hub.controller.killed():
        app, leaked = new("a").create(), new("a")
        leaked.work_of_ocm("a", "12345")
        spec = {"argoServer": {"argoNamespace": "argocd"}, "placementRef": {}}
        app.space.create(manifest("GitOpsCluster", "all", spec=spec))
        plain = hub.controller.another(tmp_path / "plain.log")
        plain._command = [word for word in plain._command if word not in FLAGS]
        with plain:
            hub.admin().subscribe(git.repository({"a.yaml": cm("a")}), named("a")).placed_on("a")
        assert (app.works, app.status, len(leaked.works)) == ([], {}, 1)
        assert "status" not in app.space.get("GitOpsCluster", "all")
    app.placed_on("a")
    eventually(lambda: "status" in app.space.get("GitOpsCluster", "all"))


def test_a_missing_right_or_crd_stops_only_what_needs_it(hub, new, git):
    hub.join("a")
    app, space = new("a", "gitops").create(), argocd(hub, "gitops")
    app.placed_on("a")
    binding = space.get("RoleBinding", "channel-fetcher-hub-argocd")
    with hub.controller.killed():
        space.delete("RoleBinding", binding["metadata"]["name"])
        app.delete()
    eventually(lambda: "applications" in str(hub.controller.logged("cannot fill the caches")))
    new("a").create().placed_on("a")
    hub.admin().subscribe(git.repository({"a.yaml": cm("a")}), named("a")).placed_on("a")
    with hub.controller.killed():
        space.create(
            binding | {"apiVersion": RBAC, "metadata": {"name": binding["metadata"]["name"]}}
        )
        hub.state.delete("CustomResourceDefinition", APPLICATION.resource)
        eventually(lambda: not hub.state.get("CustomResourceDefinition", APPLICATION.resource))
    eventually(lambda: "pull model" in str(hub.controller.logged("CRD missing")))
    assert len(app.works) == 1
    crds.install(hub.kube, crds.small(APPLICATION))
    app.placed_on()
