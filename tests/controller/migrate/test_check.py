"""`channel-fetcher migrate check`. Every run logs in with an account that may only read."""

import json
from datetime import UTC, datetime

import pytest

from controller.kube import ocm
from controller.kube.kinds import Kind
from tests.controller.agent.test_takeover import config, files_of
from tests.controller.apply.test_charts import overrides
from tests.controller.fleet import crds, named
from tests.controller.fleet.clusters import TOKEN
from tests.controller.harness import (
    App,
    Space,
    binding,
    claim,
    job,
    manifest,
    text,
)
from tests.controller.old_agent import CLUSTER_ADMIN, HELM_RELEASES, OldAgent, install_old_crds
from tests.support.objects import OCM, cm, secret
from tests.support.programs import ROOT, eventually, free_port
from tests.support.service import run_command

pytestmark = pytest.mark.slow

ADD_ONS = "addon.open-cluster-management.io"
PASSWORD = "a-password-that-is-never-shown"


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": ["east"], "controller": False, "agents": False}


@pytest.fixture(scope="module")
def readers(shared_fleet):
    """A read-only kubeconfig for each cluster, by its API server."""
    found, east = {}, shared_fleet["east"]
    for kube in (shared_fleet.hub.kube, east.kube):
        rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}
        Space(kube, "kube-public").create(
            manifest("ServiceAccount", "reader"),
            manifest("ClusterRole", "reader", rules=[rule]),
            binding("ClusterRoleBinding", "reader", "reader", "kube-public", "reader"),
        )
        token = kube.kubectl("create", "token", "-n", "kube-public", "reader").strip()
        found[kube] = kube.kubeconfig_for("reader", token)
    crds.install(east.kube, crds.read(ROOT / "deploy/crds/channels.yaml"))
    install_old_crds(east.kube)
    return found


@pytest.fixture
def run(fleet, readers, tmp_path):
    def run(site, *flags, server=fleet.service.url):
        flags += ("--kubeconfig", readers[site.kube], *(["--server", server] if server else []))
        return run_command(tmp_path, "migrate", "check", *map(str, flags), token=TOKEN)

    return run


@pytest.fixture
def check(run):
    """The findings by Subscription, with those about the cluster under the empty name."""

    def check(site, *flags, status=1, **options):
        done = run(site, "-o", "json", *flags, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert PASSWORD not in done.stdout + done.stderr
        report = json.loads(done.stdout)
        parts = {f"{part['namespace']}/{part['name']}": part for part in report["subscriptions"]}
        return {
            name: {
                f"{found['level']} {found['code']}": found["message"] for found in part["findings"]
            }
            for name, part in (parts | {"": report}).items()
        }

    return check


def hold_lease(site, mode, renewed=None):
    name = f"multicloud-operators-{mode}-subscription-leader.open-cluster-management.io"
    renewed = renewed or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "old", "leaseDurationSeconds": 3600, "renewTime": renewed}
    space = Space(site.kube, "kube-system")
    space.delete("Lease", name)
    space.create(manifest("Lease", name, spec=spec))


def end_lease(site, mode):
    hold_lease(site, mode, "2020-01-01T00:00:00.000000Z")


def test_a_hub(fleet, git, check):
    hub, plain = fleet.hub, git.repository({"a.yaml": cm("a")})
    hub.join("far")
    ansible = {"apiVersion": "tower.ansible.com/v1alpha1", "kind": "AnsibleJob"}
    hooked = {"a.yaml": cm("a"), "prehook/j.yaml": text(ansible | {"metadata": {"name": "j"}})}
    generator = {"apiVersion": "policy.open-cluster-management.io/v1", "kind": "PolicyGenerator"}
    generated = {
        "kustomization.yaml": "generators: [g.yaml]\n",
        "g.yaml": text(generator | {"metadata": {"name": "g"}}),
    }
    team, east, expected = hub.tenant(), named("east"), {}

    def placed(app, *findings, source=plain, placement=east, on=("east",), sent=None, **options):
        app.subscribe(source, placement, **options)
        for cluster in on:
            app.send(cluster, sent)
        expected[app.key] = set(findings)
        return app

    placed(team.beside("same"))
    placed(team.beside("loses"), "blocker WouldLoseClusterAdmin", sent={CLUSTER_ADMIN: "true"})
    admin = placed(hub.admin(), "note GainsClusterAdmin")
    elsewhere = git.repository({"a.yaml": cm("a", namespace="elsewhere")}, "elsewhere")
    findings = "note GainsClusterAdmin", "blocker WouldMoveObjects"
    placed(admin.beside("moved"), *findings, source=elsewhere)
    placed(hub.tenant(bound=False), "blocker ClusterNotBound")
    placed(hub.tenant(namespace="openshift-x"), "blocker NamespaceNotAllowed")
    missing = {"placementRef": {"kind": "Placement", "name": "gone"}}
    placed(team.beside("lost"), "blocker PlacementNotFound", placement=missing)
    placed(team.beside("decided"), placement=team.decide(["east"]))
    team.create(manifest("PlacementRule", "rule", spec=named("far")))
    by_rule = {"placementRef": {"name": "rule"}}
    placed(team.beside("moves"), "blocker WouldWithdraw", "note WouldPlace", placement=by_rule)
    placed(team.beside("ansible"), "blocker NotSupported", source=git.repository(hooked, "hooked"))
    policies = git.repository(generated, "policies")
    placed(team.beside("policies"), "blocker RenderFailed", source=policies)
    placed(team.beside("namespace"), "blocker UnsupportedChannel")
    team.patch("Channel", "namespace", {"spec": {"type": "Namespace"}})
    placed(team.beside("borrows"), "blocker SecretNotAllowed")
    team.patch("Channel", "borrows", {"spec": {"secretRef": {"namespace": "x", "name": "x"}}})
    placed(team.beside("polled"), "note StillPolled", "note AnnotationsPassed")
    team.patch(
        "Channel", "polled", {"metadata": {"annotations": {f"{OCM}/webhook-enabled": "true"}}}
    )
    team.beside("polled").edit(annotations={f"{OCM}/skip-health-check": "true"})
    placed(hub.tenant("c", namespace="a-b"))
    placed(hub.tenant("b-c", namespace="a"), "note WouldPlace", "note WorkNameCollides", on=())
    gone = placed(team.beside("gone"))
    gone.unsubscribe()
    del expected[gone.key]
    hold_lease(hub, "hub")
    hold_lease(hub, "standalone")

    found = check(hub, "--admin-namespace", admin.namespace)
    assert f"east/{gone.namespace}-gone" in found[""]["blocker OrphanedWork"]
    assert "hub controller" in found[""]["blocker OcmStillRuns"]
    assert "PolicyGenerator" in found[f"{team.namespace}/policies"]["blocker RenderFailed"]
    assert {name: set(codes) for name, codes in found.items() if name} == expected

    end_lease(hub, "hub")
    narrow = check(hub, "-n", "a-b", "--no-cluster-sets", status=0, server=None)
    assert {name: set(codes) for name, codes in narrow.items()} == {
        "a-b/c": set(),
        "": {"removal NotChecked"},
    }


def test_the_add_ons_of_a_hub(fleet, check):
    hub, name = fleet.hub, "addon-application-manager-deploy-0"
    hub.join("far")  # On a real cluster, the work agent would delete the CRDs with the work.
    definition = crds.small(
        Kind(f"{ADD_ONS}/v1alpha1", "ManagedClusterAddOn", "managedclusteraddons")
    )
    crds.install(hub.kube, definition)
    metadata = {"name": "application-manager", "finalizers": [f"{ADD_ONS}/addon-pre-delete"]}
    add_on = {"apiVersion": f"{ADD_ONS}/v1alpha1", "kind": "ManagedClusterAddOn"}
    hub.kube.kubectl("apply", "-n", "far", "-f", "-", stdin=text(add_on | {"metadata": metadata}))
    held = [
        manifest("CustomResourceDefinition", n) for n in (HELM_RELEASES, f"subscriptions.{OCM}")
    ]
    labels = {"open-cluster-management.io/addon-name": "application-manager"}
    space = Space(hub.kube, "far")
    space.create(
        manifest("ManifestWork", name, labels=labels, spec={"workload": {"manifests": held}})
    )
    assert set(check(hub, "--removal")[""]) == {"removal PreDeleteJob", "removal AddOnOwnsCrds"}

    space.patch("ManifestWork", name, {"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}})
    patch = "--type=merge", "-p", '{"metadata": {"finalizers": null}}'
    hub.kube.kubectl("patch", "-n", "far", "managedclusteraddon", "application-manager", *patch)
    assert check(hub, "--removal", status=0) == {"": {}}


def test_a_cluster(fleet, git, check, run, readers, tmp_path):
    east, expected = fleet["east"], {}
    plain, files = git.repository({"a.yaml": cm("a")}), files_of(config("web"))
    charts = git.repository(files, "charts")
    watched = {"watchHelmNamespaceScopedResources": True}

    def deployed(app, *findings, source=plain, objects=None, **options):
        old = OldAgent(app.subscribe(source, **options), tmp_path)
        old.apply(*([config("a")] if objects is None else objects))
        expected[app.key] = set(findings)
        return old

    deployed(east.tenant())
    both = {"placement": {"local": True, **named("east")}}
    deployed(east.tenant(), "blocker LocalAndRemote", spec=both)
    deployed(east.tenant(rights=False), "blocker Forbidden")
    deployed(east.tenant(), "blocker WouldLoseClusterAdmin", at={"cluster-admin": "true"})
    kept = config("kept", annotations={f"{OCM}/do-not-delete": "true"})
    shrunk, findings = (
        east.tenant(),
        ("note WouldPrune", "blocker WouldPruneData", "note WouldCreate"),
    )
    deployed(shrunk, *findings, objects=[config("old"), kept, claim()])
    hooked = git.repository({"a.yaml": cm("a"), "prehook/j.yaml": text(job("j"))}, "hooked")
    deployed(east.tenant(), "note HooksWouldRun", source=hooked)
    deployed(east.tenant(), "blocker RevisionNotFound", at={"git-branch": "missing"})
    pinned = overrides({"path": "repo.version", "value": "0.9.0"}) | watched
    old = deployed(east.tenant(), "blocker OverrideIgnored", source=charts, objects=[], spec=pinned)
    old.install("web", files)
    charts.tag("v1.0.0")
    spec = overrides() | watched
    for at in ({"git-desired-commit": charts.head()}, {"git-tag-range": "^1"}):
        old = deployed(
            east.tenant(), "blocker ChartMovesBack", source=charts, objects=[], at=at, spec=spec
        )
        old.install("web", files_of(config("web", v="newer")))
    # The name of its object is a secret value.
    hidden, named_by = east.tenant(), git.repository(files_of(config("{{ .Values.v }}")), "named")
    hidden.create(secret("values", {"values.yaml": f"v: {PASSWORD}"}))
    spec = overrides({"valuesFrom": {"kind": "Secret", "name": "values"}})
    findings = "note ChartUpgraded", "note ChartDriftUndone", "note WouldCreate", "note WouldPrune"
    deployed(hidden, *findings, source=named_by, objects=[], spec=spec).install("web", files)
    # A delivered Subscription has its deliverer's rights.
    root, child = east.admin(), App(east, east.namespace().namespace, "child")
    delivered = child.objects(plain, at={"cluster-admin": "true"})
    parent = git.repository({"apps.yaml": text(*delivered)}, "parent")
    deployed(root, "note GainsClusterAdmin", source=parent, objects=delivered)
    OldAgent(child, tmp_path).apply(config("a"))
    expected[child.key] = set()
    # The Channel of a copy is on the hub.
    copied = fleet.hub.admin().subscribe(plain, named("east"))
    copied.send("east", {CLUSTER_ADMIN: "true"})
    eventually(lambda: copied.on(east).get("Subscription", "app"))
    expected[copied.key] = {"blocker NotFromHub"}
    hold_lease(east, "remote")

    found = check(east, "--admin-namespace", root.namespace)
    assert {name: set(codes) for name, codes in found.items() if name} == expected
    assert found[shrunk.key]["note WouldPrune"].endswith(f"ConfigMap {shrunk.namespace}/old")
    assert {"blocker OcmStillRuns", "removal HelmReleasesRemain"} < set(found[""])

    end_lease(east, "remote")
    flags = ["-n", copied.namespace, "--cluster-name", "east"]
    flags += ["--hub-kubeconfig", readers[fleet.hub.kube]]
    done = run(east, *flags)
    assert done.returncode == 1
    assert f"{copied.key}\n  blocker  WouldLoseClusterAdmin: " in done.stdout
    assert check(east, *flags, "--trust-hub-cluster-admin", status=0)[copied.key] == {}


def test_after_the_takeover_the_add_on_is_safe_to_remove(fleet, git, run, readers, tmp_path):
    east, files = fleet["east"], files_of(config("web"))
    for line in east.kube.kubectl("get", HELM_RELEASES, "-A", "--no-headers").splitlines():
        space, name = Space(east.kube, line.split()[0]), line.split()[1]
        space.patch("HelmRelease", name, {"metadata": {"finalizers": None}})
        space.delete("HelmRelease", name)
    # OCM's hub has sent a tenant's copy, and lets every cluster read the Channel.
    sent = fleet.hub.tenant().subscribe(git.repository(files), named("east"), spec=overrides())
    grant = binding("RoleBinding", "channels", "reader", "")
    sent.create(grant | {"subjects": [{"kind": "Group", "name": ocm.agent_group("east")}]})
    sent.send("east")
    app = sent.on(east)
    eventually(lambda: app.get("Subscription", "app"))
    role = "--tenant-role", "cluster-admin"
    flags = (
        "--removal",
        "--cluster-name",
        "east",
        "--hub-kubeconfig",
        readers[fleet.hub.kube],
        *role,
    )
    OldAgent(app, tmp_path).install("web", files)
    uid = app.identity("ConfigMap", "web")[0]
    before = run(east, *flags)
    assert before.returncode == 1
    assert before.stdout.endswith(
        "way of channel-fetcher.\nOCM's add-on is not yet safe to remove.\n"
    )

    with east.kube.controllers("garbage-collector-controller"):
        east.start_agent(*role)
        app.expect()
        eventually(lambda: not app.list("HelmRelease"))
    assert app.identity("ConfigMap", "web") == (uid, app.key)
    after = run(east, *flags)
    assert (after.returncode, after.stdout.splitlines()) == (
        0,
        [
            f"{app.key}: taken over",
            "",
            "Nothing stands in the way of channel-fetcher.",
            "OCM's add-on is safe to remove.",
        ],
    )

    owner = {"apiVersion": "work.open-cluster-management.io/v1", "kind": "AppliedManifestWork"}
    owner |= {"name": "0a1b-addon-application-manager-deploy-0", "uid": "1"}
    for name in (HELM_RELEASES, f"subscriptions.{OCM}"):
        app.patch("CustomResourceDefinition", name, {"metadata": {"ownerReferences": [owner]}})
    assert "removal  AddOnOwnsCrds" in run(east, *flags).stdout


def test_a_check_that_cannot_be_made_has_a_status_of_its_own(fleet, git, run, tmp_path):
    fleet.hub.tenant().subscribe(git.repository({"a.yaml": cm("a")}))
    down = run(fleet.hub, server=f"http://127.0.0.1:{free_port()}")
    assert (down.returncode, down.stdout, "ServiceUnreachable" in down.stderr) == (2, "", True)
    stranger = fleet.hub.kube.kubeconfig_for("stranger", "no-such-token")
    refused = run_command(tmp_path, "migrate", "check", "--kubeconfig", str(stranger))
    assert (refused.returncode, "Unauthorized" in refused.stderr) == (2, True)
