"""Who may have what applied."""

import pytest

from tests.controller.harness import HOSTING, App, binding, hook, job, manifest, text
from tests.support.objects import OCM, basic, chart, cm, config_map, overriding, secret
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


def role(name, **fields):
    return manifest("ClusterRole", name, rules=[], **fields)


def grant(app, account, resources):
    rule = {
        "apiGroups": ["*"],
        "resources": resources,
        "verbs": ["get", "create", "patch", "delete"],
    }
    bound = binding("RoleBinding", account, account, app.namespace, account, "Role")
    app.create(manifest("Role", account, rules=[rule]), bound)
    app.site.await_right(app.namespace, account, "create", resources[0])


def test_a_refusal_says_what_to_grant_and_that_is_enough(site, git):
    app = site.tenant(rights=False).subscribe(git.repository({"a.yaml": cm("a")}))
    message = app.expect("Forbidden")
    assert f"system:serviceaccount:{app.namespace}:default may not get configmaps" in message
    assert (
        f"get,create,patch,delete on configmaps with a Role and a RoleBinding in {app.namespace}"
        in message
    )
    grant(app, "default", ["configmaps"])
    app.expect()
    app.unsubscribe()
    assert app.data == {}


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("ClusterRoleBinding", "with a ClusterRole and a ClusterRoleBinding"),
        ("RoleBinding", "may not hand out permissions that it lacks"),
    ],
)
def test_a_tenant_is_refused_a_binding_to_cluster_admin(site, git, kind, advice):
    app = site.tenant(rights=False)
    grant(app, "default", ["configmaps", "rolebindings"])
    files = {
        "a.yaml": cm("a"),
        "b.yaml": text(binding(kind, "mine", "cluster-admin", app.namespace)),
    }
    app.subscribe(git.repository(files), at={"cluster-admin": "true"})
    assert advice in app.expect("Forbidden")
    assert app.get(kind, "mine") is None
    app.unsubscribe()
    assert app.data == {}


def test_a_tenant_does_not_touch_an_object_that_is_not_its_own(site, git):
    app = site.tenant()
    app.create(config_map("a", {"v": "theirs"}))
    app.subscribe(git.repository({"a.yaml": cm("a")}), at={"reconcile-option": "replace"})
    assert f"{HOSTING}={app.key}" in app.expect("NotOurs")
    app.unsubscribe()
    assert app.data == {"a": "theirs"}


def test_flags_name_the_account_and_forbid_foreign_channels(site, with_flags, git):
    repository = git.repository({"a.yaml": cm("a")})
    owner, guest = site.tenant(rights=False), site.tenant()
    grant(owner, "deployer", ["configmaps"])
    owner.subscribe(repository).expect("Forbidden")
    subscription = guest.objects(repository)[-1]
    subscription["spec"]["channel"] = owner.key
    guest.create(subscription)
    guest.expect()

    with_flags("--service-account", "deployer", "--no-cross-namespace-channels")
    owner.expect()
    guest.expect("ChannelNotAllowed", "spec.channel")
    guest.edit({"channel": guest.key, "secondaryChannel": owner.key})
    guest.expect("ChannelNotAllowed", "spec.secondaryChannel")
    guest.edit({"secondaryChannel": None} | overriding({"valuesFile": "a", "channel": owner.key}))
    guest.expect("ChannelNotAllowed", "spec.packageOverrides[0].packageOverrides[0].channel")


def test_only_an_admin_namespaces_channel_names_a_secret_elsewhere(site, git):
    git.authorization = basic("me", "hunter")
    repository, vault = git.repository({"a.yaml": cm("a")}), site.namespace()
    vault.create(secret("login", {"user": "me", "accessToken": "hunter"}))
    admin, tenant = site.admin(), site.tenant()
    for app in (admin, tenant):
        channel, subscription = app.objects(repository)
        channel["spec"]["secretRef"] = {"name": "login", "namespace": vault.namespace}
        app.create(channel, subscription)
    admin.expect()
    tenant.expect("SecretNotAllowed")
    assert tenant.requests == []
    tenant.edit({"channel": admin.key})
    tenant.expect()


def deliver(parent, child, git, content, **options):
    """Have `parent` deliver the Subscription `child`, whose source holds `content`."""
    source = git.repository(content, name=child.name)
    files = {"child.yaml": text(*child.objects(source, **options)), "a.yaml": cm(parent.name)}
    repository = git.repository(files, name=f"of-{parent.name}")
    parent.subscribe(repository)
    return repository


def test_subscriptions_that_deliver_subscriptions_pass_on_cluster_admin(site, git):
    root, space = site.admin(), site.namespace().namespace
    child, grandchild = App(site, space, "child"), App(site, space, "grandchild")
    leaf = git.repository(chart(template=text(role("from-grandchild"))), name="leaf")
    values = [{"path": "spec", "value": {"unset": None, "ratio": 1.0, "empty": {}}}]
    spec = {
        "secondaryChannel": None,
        "deny": [{"apiVersion": "example.test/v1", "kinds": None}],
        "packageOverrides": [{"packageName": "web", "packageOverrides": values}],
    }
    content = {
        "g.yaml": text(*grandchild.objects(leaf, spec=spec)),
        "r.yaml": text(role("from-child")),
    }
    deliver(root, child, git, content, labels={"team": "blue"})
    for app in (root, child, grandchild):
        app.expect()
    assert root.get("ClusterRole", "from-child")
    assert root.get("ClusterRole", "from-grandchild")

    root.unsubscribe()
    assert child.list("Subscription") == {}
    assert not any(root.get("ClusterRole", name) for name in ("from-child", "from-grandchild"))


def test_a_delivered_subscription_follows_its_source_and_is_pruned(site, git):
    root, child = site.admin(), App(site, site.namespace().namespace, "child")
    content = {f"{name}/r.yaml": text(role(name)) for name in ("one", "two")}
    repository = deliver(root, child, git, content, at={"git-path": "one"})
    child.expect()
    moved = child.objects(git.repositories["child"], at={"git-path": "two"})
    repository.commit({"child.yaml": text(*moved)})
    root.sync()
    eventually(lambda: root.get("ClusterRole", "two") and not root.get("ClusterRole", "one"))
    repository.commit({"child.yaml": None})
    root.sync()
    assert (child.list("Subscription"), root.get("ClusterRole", "two")) == ({}, None)


def test_a_tenants_delivered_subscription_is_a_tenant(site, git):
    parent = site.tenant()
    child = App(site, parent.namespace, "child")
    deliver(parent, child, git, {"r.yaml": text(role("never"))}, at={"cluster-admin": "true"})
    child.expect("Forbidden")


def test_annotations_do_not_make_a_subscription_a_delivered_one(site, git):
    root, tenant = site.admin(), site.tenant()
    deliver(root, App(site, tenant.namespace, "child"), git, {"a.yaml": cm("b")})
    root.expect()
    at = {"cluster-admin": "true", "hosting-subscription": root.key}
    tenant.subscribe(git.repository({"r.yaml": text(role("forged"))}), at=at)
    tenant.expect("Forbidden")
    tenant.edit(annotations={HOSTING: tenant.key})
    tenant.sync("Forbidden")
    assert not any(request["clusterAdmin"] for request in tenant.requests)


def test_an_edit_to_a_delivered_subscription_is_not_applied_as_admin(site, git):
    root, child = site.admin(), App(site, site.tenant().namespace, "child")
    content = {"ok/r.yaml": text(role("meant")), "not/r.yaml": text(role("unmeant"))}
    deliver(root, child, git, content, at={"git-path": "ok"})
    child.expect()
    root.expect()
    root.pause()  # Otherwise it would undo the edits.
    edits = [
        ({"annotations": {f"{OCM}/git-path": "not"}}, {"annotations": {f"{OCM}/git-path": "ok"}}),
        ({"spec": {"secondaryChannel": "a/b"}}, {"spec": {"secondaryChannel": None}}),
        ({"labels": {"aggregate": "true"}}, {"labels": {"aggregate": None}}),
    ]
    for edit, undo in edits:
        child.edit(**edit)
        child.expect("EditedAfterDelivery", root.key)
        child.edit(**undo)
        child.expect()
    child.edit(labels={"subscription-pause": "true"})
    child.expect("Paused")
    assert root.get("ClusterRole", "unmeant") is None
    assert "labels" not in root.get("ClusterRole", "meant")["metadata"]


def test_an_edited_inventory_gains_a_tenant_nothing(site, git):
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}))
    app.expect()
    other = site.namespace()
    app.create(config_map("unowned", {"v": "1"}))
    other.create(manifest("ConfigMap", "marked", None, {HOSTING: app.key}, data={"v": "1"}))
    ids = [f"/ConfigMap/{app.namespace}/unowned", f"/ConfigMap/{other.namespace}/marked"]
    ids.append("rbac.authorization.k8s.io/ClusterRole//view")
    inventory = app.inventory
    app.write_inventory(inventory | {"entries": inventory["entries"] + [{"id": id} for id in ids]})
    assert "may not delete configmaps" in app.sync("Forbidden")
    app.unsubscribe(wait=False)
    eventually(lambda: app.data == {"unowned": "1"})
    assert other.data == {"marked": "1"}
    assert app.get("ClusterRole", "view")


def test_a_tenants_delete_hook_never_runs_as_admin(site, with_flags, git):
    template = cm("a") + text(hook(role("smuggled"), "pre-delete"), hook(job("j"), "pre-delete", 1))
    app = site.tenant().subscribe(git.repository(chart(template=template)))
    app.expect()
    app.unsubscribe(wait=False)
    app.expect("Forbidden")
    with_flags("--admin-namespace", app.namespace)
    app.unsubscribe()
    assert (app.get("ClusterRole", "smuggled"), app.data) == (None, {})


def test_a_namespace_that_is_being_deleted_is_not_held_up(site, git):
    template = cm("a") + text(hook(job("backup"), "pre-delete"))
    app = site.tenant().subscribe(git.repository(chart(template=template)))
    app.expect()
    # What the namespace controller would do.
    app.delete("Namespace", app.namespace)
    app.delete("RoleBinding", "deployer")
    site.await_right(app.namespace, "default", "create", "configmaps", allowed=False)
    app.unsubscribe()
    assert site.state.get("ConfigMap", app.record) is None
