"""Taking over from Open Cluster Management's agent, while the real garbage collector runs."""

import itertools
import json

import pytest

from tests.controller.apply.test_charts import PASSWORD, RANDOM, overrides
from tests.controller.harness import HOSTING, App, Space, deployment, hook, manifest, text
from tests.controller.old_agent import (
    CLUSTER_ADMIN,
    HELM_RELEASES,
    OldAgent,
    install_old_crds,
    reference_to,
)
from tests.support.objects import OCM, chart, cm
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

KEEP = {"helm.sh/resource-policy": "keep"}
PAUSED = {"subscription-pause": "true"}
numbers = itertools.count()


@pytest.fixture(scope="module")
def shared_site(shared_site):
    install_old_crds(shared_site.kube)
    with shared_site.kube.controllers("garbage-collector-controller"):
        yield shared_site


def config(name, namespace=None, annotations=None, v="1"):
    return manifest("ConfigMap", name, namespace, annotations, data={"v": v})


def role(name):
    return manifest("ClusterRole", name, rules=[])


def files_of(*objects):
    return chart(template=text(*objects))


def owners(app, kind, name):
    return [owner["kind"] for owner in app.get(kind, name)["metadata"].get("ownerReferences", [])]


def await_collection(app):
    """Return once the collector has deleted a newer orphan than any that the test has made."""
    owner, orphan = (manifest("Secret", f"probe-{next(numbers)}") for _ in range(2))
    app.create(owner)
    name = owner["metadata"]["name"]
    orphan["metadata"]["ownerReferences"] = [reference_to(app.get("Secret", name))]
    app.create(orphan)
    app.delete("Secret", name)
    eventually(lambda: not app.get("Secret", orphan["metadata"]["name"]))


def await_retirement(app):
    eventually(lambda: not app.list("HelmRelease"))
    await_collection(app)


def test_a_chart_is_taken_over_as_it_runs(site, git, tmp_path):
    app, notes = site.tenant(), {"rollme": RANDOM, "at": "r{{ .Release.Revision }}"}
    files = files_of(
        deployment(pod_annotations=notes | {"upgrade": "u{{ .Release.IsUpgrade }}"}),
        config("kept", annotations=KEEP),
        hook(config("hooked", v="{{ .Release.Revision }}"), "pre-install,pre-upgrade"),
        hook(config("installed", v=RANDOM), "post-install"),
        hook(config("goodbye"), "pre-delete"),
    ) | {"templates/db.yaml": PASSWORD, "templates/mode.yaml": cm("mode") + "immutable: no\n"}
    repository = git.repository(files)

    def running():
        web = app.get("Deployment", "web")
        uids = {name: item["metadata"]["uid"] for name, item in app.list("ConfigMap").items()}
        return web["metadata"]["uid"], web["spec"], app.get("Secret", "db")["data"], app.data, uids

    with site.reconciler.killed():
        app.subscribe(repository)
        release = f"web-{app.identity('Subscription', 'app')[0][:5]}"
        old = OldAgent(app, tmp_path)
        old.install(release, files, revisions=2)
        # No record names a hook of an earlier version of the chart.
        stray = config("stray")
        stray["metadata"]["ownerReferences"] = [reference_to(app.get("HelmRelease", release))]
        app.create(stray)
        before = running()
        assert owners(app, "Deployment", "web") == ["HelmRelease"]
    app.expect()
    assert owners(app, "Deployment", "web") == owners(app, "ConfigMap", "installed") == []
    await_retirement(app)
    assert running() == before
    assert owners(app, "ConfigMap", "stray") == []
    app.sync()
    assert running() == before

    # OCM's agent would prune each package that has an apiVersion, and needs Helm's records.
    report = eventually(lambda: app.get("SubscriptionStatus", "app"))
    listed = {item["name"]: item.get("apiVersion") for item in report["statuses"]["packages"]}
    assert listed == dict.fromkeys(("web", "kept", "db", "mode"))
    assert json.loads(old.helm("status", release, "-o", "json"))["version"] == 2

    repository.commit({"values.yaml": "v: next\n"})
    app.sync()
    template = app.get("Deployment", "web")["spec"]["template"]
    assert template["metadata"]["annotations"]["at"] == "r3"
    assert app.data["hooked"] == "3"
    assert app.data["installed"] == before[3]["installed"]
    assert app.get("Secret", "db")["data"]["password"] == before[2]["password"]

    # On the way back, Helm resumes the release.
    app.pause()
    old.helm("upgrade", release, old.write(release, files))
    assert app.identity("Deployment", "web")[0] == before[0]
    assert app.get("Secret", "db")["data"] == before[2]


def test_what_left_the_source_is_pruned_and_nothing_else(site, git, tmp_path):
    app, away = site.admin(), site.namespace()
    name = f"{app.namespace}-role"
    staying = [config("web"), hook(config("up", v="{{ .Release.Revision }}"), "pre-upgrade")]
    leaving = [config("old"), config("far", away.namespace), role(name)]
    source = {f"web/{path}": content for path, content in files_of(*staying).items()}
    repository = git.repository(source | {"plain.yaml": cm("plain")})
    with site.reconciler.killed():
        app.subscribe(repository, spec=overrides(), labels=PAUSED)
        old = OldAgent(app, tmp_path)
        owned = {"ownerReferences": [reference_to(app.get("Subscription", "app"))]}
        old.apply(config("plain"), config("dropped"), role(f"{name}-plain"))
        old.apply(config("precious", annotations={f"{OCM}/do-not-delete": "true"}), **owned)
        old.apply(config("theirs", annotations={HOSTING: "other/app"}))
        old.install("gone", files_of(config("of-gone"), role(f"{name}-gone")))
        old.install("web", files_of(*staying, *leaving, config("kept", annotations=KEEP)))
        app.create(config("by-hand"))
        old.list(config("by-hand"), config("missing"), config("a/b"), manifest("Widget", "w"))
        before = app.data

    # A pause holds the rollout, but the HelmReleases are no danger any more.
    app.expect("Paused")
    await_retirement(app)
    site.reconciler.restart()
    assert (app.data, away.data) == (before, {"far": "1"})
    assert [owners(app, "ConfigMap", name) for name in before] == [[]] * len(before)

    # An object that somebody has replaced since is not the one that was taken over.
    app.delete("ConfigMap", "old")
    app.create(config("old"))
    app.resume()
    app.expect()
    others = {"precious", "theirs", "kept", "by-hand", "old"}
    assert (set(app.data), away.data) == ({"web", "plain", "up", *others}, {})
    assert app.data["up"] == "2"
    assert [found for found in app.list("ClusterRole") if found.startswith(name)] == []
    app.unsubscribe()
    await_collection(app)
    assert set(app.data) == others


def test_a_subscription_that_would_lose_its_rights_is_left_alone(site, git, tmp_path):
    marked, spread, root, new = site.tenant(), site.tenant(), site.admin(), site.tenant()
    child, away = App(site, site.namespace().namespace, "child"), site.namespace()
    files = files_of(config("web"))
    moved = git.repository({"far.yaml": cm("far", namespace=away.namespace)}, "moved")
    nested = git.repository({"child/c.yaml": cm("nested", namespace=away.namespace)}, "nested")
    delivered = child.objects(nested, at={"git-path": "child"})
    nested.commit({"app/apps.yaml": text(*delivered)})
    with site.reconciler.killed():
        marked.subscribe(git.repository(files), spec=overrides(), at={"cluster-admin": "true"})
        OldAgent(marked, tmp_path).install("web", files)
        OldAgent(spread.subscribe(moved), tmp_path).apply(config("far", away.namespace))
        # OCM never ran this one, so the annotation means nothing.
        new.subscribe(git.repository({"a.yaml": cm("a")}, "new"), at={"cluster-admin": "true"})
        # A delivered Subscription has its rights again once its deliverer is taken over.
        delivered[-1]["metadata"]["annotations"][CLUSTER_ADMIN] = "true"
        OldAgent(root.subscribe(nested, at={"git-path": "app"}, labels=PAUSED), tmp_path).apply(
            *delivered
        )
        OldAgent(child, tmp_path).apply(config("nested", away.namespace))
        untouched = ("HelmRelease", "web"), ("ConfigMap", "web"), ("SubscriptionStatus", "app")
        before = [marked.get(*key) for key in untouched], away.list("ConfigMap")
    marked.expect("WouldLoseClusterAdmin", "ran with cluster-admin")
    spread.expect("WouldLoseClusterAdmin", f"(ConfigMap {away.namespace}/far)")
    child.expect("WouldLoseClusterAdmin")
    new.expect()
    assert ([marked.get(*key) for key in untouched], away.list("ConfigMap")) == before
    assert spread.data == child.data == {}
    assert "finalizers" not in marked.get("Subscription", "app")["metadata"]

    root.resume()
    child.expect()
    assert away.identity("ConfigMap", "nested")[0] == before[1]["nested"]["metadata"]["uid"]
    for app in (marked, spread):
        app.edit(annotations={CLUSTER_ADMIN: "false"})
        app.expect()
    await_retirement(marked)
    assert (marked.data, spread.data, set(away.data)) == (
        {"web": "1"},
        {"far": "1"},
        {"far", "nested"},
    )
    assert f"{away.namespace}/far" in spread.events("LetGo")[0]


def test_forged_records_gain_nothing(site, git, tmp_path):
    tenant, admin, victim = site.tenant(), site.admin(), site.namespace()
    powerless, repository = site.tenant(rights=False), git.repository({"a.yaml": cm("a")})
    with site.reconciler.killed():
        for app in (tenant, admin):
            # An administrator installed this release by hand, and a HelmRelease is named after it.
            forger = OldAgent(app.subscribe(repository, at={"cluster-admin": "false"}), tmp_path)
            installed = [config(app.namespace, victim.namespace), role(f"{app.namespace}-by-hand")]
            forger.helm("install", "db", forger.write("db", files_of(*installed, config("near"))))
            forger.helm_release("db", text(*installed))
            forger.helm_release("deep", "[" * 100_000)
            forger.list(*installed, app.get("Subscription", "app"))
        OldAgent(powerless.subscribe(repository), tmp_path).apply(config("a"), config("old"))
        before = victim.list("ConfigMap")
    for app in (tenant, admin):
        app.expect()
        await_retirement(app)
        assert set(app.data) == {"a", "near"}
        assert app.get("ClusterRole", f"{app.namespace}-by-hand")
    assert victim.list("ConfigMap") == before
    powerless.expect("Forbidden")
    assert set(powerless.data) == {"a", "old"}


def test_helm_releases_in_odd_states(site, git, tmp_path):
    doomed, renamed, plain, broken = (site.tenant() for _ in range(4))
    files = files_of(config("web"))
    repository = git.repository(files)
    wanted = manifest("HelmRelease", "web")
    with site.reconciler.killed():
        # It was deleted while OCM's agent was down, and only its finalizer keeps the chart.
        OldAgent(doomed.subscribe(repository, spec=overrides()), tmp_path).install("web", files)
        doomed.delete("HelmRelease", "web")
        OldAgent(renamed.subscribe(repository, spec=overrides()), tmp_path).install("was", files)
        plain.subscribe(git.repository({"release.yaml": text(wanted)}, "plain"))
        OldAgent(plain, tmp_path).install("web", files)
        broken.subscribe(repository, at={"git-branch": "missing"}, spec=overrides())
        OldAgent(broken, tmp_path).install("web", files)
        before = {app: app.identity("ConfigMap", "web")[0] for app in (doomed, renamed)}
        kept = {app: app.identity("HelmRelease", "web") for app in (plain, broken)}
    for app, uid in before.items():
        app.expect()
        await_retirement(app)
        assert app.identity("ConfigMap", "web") == (uid, app.key)
    plain.expect()
    eventually(lambda: broken.status.get("phase") == "Failed")
    for app, identity in kept.items():
        assert app.identity("HelmRelease", "web") == identity
        assert owners(app, "ConfigMap", "web") == ["HelmRelease"]


def refusing(kube, namespace, resource, verb):
    """An admission policy that refuses the reconciler one kind of write."""
    name, version = f"{namespace}-refusal", "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": [verb]}
    allowed = (
        f"request.namespace != '{namespace}' || (request.userInfo.username != "
        "'system:serviceaccount:channel-fetcher:channel-fetcher-reconciler' && !request.dryRun)"
    )
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": allowed, "message": "the test says no"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    items = (
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    )
    kube.kubectl("apply", "-f", "-", stdin=text(*items))
    eventually(lambda: is_refused(kube, namespace, resource, verb))
    return name


def is_refused(kube, namespace, resource, verb):
    """The policy also refuses a dry run, which shows when the API server has taken it up."""
    target = resource, "web" if resource != "subscriptionstatuses" else "app", "-n", namespace
    trial = ("delete", *target) if verb == "DELETE" else ("label", *target, "a=b")
    return "the test says no" in kube.kubectl(*trial, "--dry-run=server", check=False).stderr


def test_a_takeover_that_stops_at_any_step_is_finished_later(site, git, tmp_path):
    steps = [
        ("configmaps", "UPDATE"),
        ("helmreleases", "UPDATE"),
        ("helmreleases", "DELETE"),
        ("subscriptionstatuses", "DELETE"),
        ("helmreleases", "UPDATE"),
    ]
    repository, apps = git.repository(files_of(config("web"))), [site.tenant() for _ in steps]
    with site.reconciler.killed():
        for app in apps:
            old = OldAgent(app.subscribe(repository, spec=overrides()), tmp_path)
            old.install("web", files_of(config("web"), config("old")))
        policies = [
            refusing(site.kube, app.namespace, *step) for app, step in zip(apps, steps, strict=True)
        ]
        before = [app.identity("ConfigMap", "web")[0] for app in apps]
    for app in apps:
        eventually(lambda app=app: app.status.get("phase") == "Failed")
        # No object has a host yet, so an OCM agent that came back would prune none of them.
        assert [app.identity("ConfigMap", name)[1] for name in ("web", "old")] == [None, None]
    with site.reconciler.killed():
        site.kube.kubectl("delete", "validatingadmissionpolicybinding", *policies)
        leaver = apps.pop()
        eventually(lambda: not is_refused(site.kube, leaver.namespace, *steps[-1]))
        leaver.edit(labels={"subscription-delete-resources": "false"})
        leaver.unsubscribe(wait=False)
    for app, uid in zip(apps, before, strict=False):
        app.expect()
        await_retirement(app)
        assert (app.identity("ConfigMap", "web"), set(app.data)) == ((uid, app.key), {"web"})
    await_retirement(leaver)
    assert set(leaver.data) == {"web", "old"}


def test_a_subscription_that_already_runs_here_only_loses_its_helm_release(site, git, tmp_path):
    app, away = site.tenant(), site.namespace()
    files = files_of(config("web"))
    app.subscribe(git.repository(files), spec=overrides(), at={"cluster-admin": "true"}).expect()
    with site.reconciler.killed():
        old = OldAgent(app, tmp_path)
        old.install("earlier", files_of(config("left")))
        old.apply(config("far", away.namespace), config("near"))
    await_retirement(app)
    app.sync()
    assert (set(app.data), set(away.data)) == ({"web", "left", "near"}, {"far"})

    def messages():
        packages = app.get("SubscriptionStatus", "app")["statuses"]["packages"]
        return {item["name"]: item.get("message", "") for item in packages}

    eventually(lambda: "web" in messages())
    assert "does not manage it" in messages()["far"]


def test_the_copy_on_a_hub_has_its_status_under_the_name_without_the_suffix(site, git, tmp_path):
    app = site.admin().beside("app-local")
    repository = git.repository({"a.yaml": cm("a")})
    with site.reconciler.killed():
        app.subscribe(repository, at={"hosting-subscription": f"{app.namespace}/app"})
        OldAgent(app, tmp_path).apply(config("a"), config("old"))
    app.expect()
    assert set(app.data) == {"a"}
    eventually(lambda: (app.get("SubscriptionStatus", "app") or {}).get("statuses"))
    assert list(app.list("SubscriptionStatus")) == ["app"]


def test_deleting_the_crd_destroys_only_what_was_not_taken_over(site, git, tmp_path):
    taken, refused, files = site.tenant(), site.tenant(), files_of(config("web"))
    repository = git.repository(files)
    with site.reconciler.killed():
        for app, admin in ((taken, "false"), (refused, "true")):
            app.subscribe(repository, spec=overrides(), at={"cluster-admin": admin}, labels=PAUSED)
            OldAgent(app, tmp_path).install("web", files)
    taken.expect("Paused")
    await_retirement(taken)
    # This is what the pre-delete Job of OCM's add-on does.
    for item in json.loads(site.kube.kubectl("get", HELM_RELEASES, "-A", "-o", "json"))["items"]:
        space = Space(site.kube, item["metadata"]["namespace"])
        space.patch("HelmRelease", item["metadata"]["name"], {"metadata": {"finalizers": None}})
    site.kube.kubectl("delete", "crd", HELM_RELEASES)
    try:
        eventually(lambda: not refused.data)
        taken.resume()
        taken.expect()
        assert taken.data == {"web": "1"}
    finally:
        install_old_crds(site.kube)
