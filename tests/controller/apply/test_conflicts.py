"""Two Subscriptions apply one object."""

import pytest

from tests.controller.harness import deployment, manifest, text
from tests.support.objects import cm
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


def shared(**data):
    return text(manifest("ConfigMap", "shared", data=data))


def one_after_the_other(site, git, of_a, of_b, kind="admin", **at):
    repository = git.repository({"a/x.yaml": of_a, "b/x.yaml": of_b})
    a = getattr(site, kind)().beside("a").follow(repository, **at)
    a.expect()
    return repository, a, a.beside("b").follow(repository, **at)


@pytest.mark.parametrize("option", ["merge", "mergeAndOwn", "replace"])
def test_a_disputed_field_holds_still_and_each_names_the_other(site, git, option):
    sources = shared(v="of-a", a="1"), shared(v="of-b", b="1")
    repository, a, b = one_after_the_other(site, git, *sources, **{"reconcile-option": option})
    b.expect("FieldConflict", f"shared: Subscription {a.key} holds other values in /data/v")
    a.expect("FieldConflict", f"shared: Subscription {b.key} wants other values in /data/v")
    live = a.get("ConfigMap", "shared")
    assert live["data"] == {"v": "of-a", "a": "1", "b": "1"}
    site.reconciler.restart()
    for app in (b, a, b):
        assert "of-" not in app.sync("FieldConflict")
    assert a.get("ConfigMap", "shared") == live

    repository.commit({"a/x.yaml": shared(v="of-b", a="1")})
    a.refresh()
    a.expect()
    b.expect()
    assert a.data == {"shared": "of-b"}


def test_the_other_gets_its_way_when_the_holder_goes(site, git):
    _, a, b = one_after_the_other(site, git, shared(v="of-a", a="1"), shared(v="of-b"))
    b.expect("FieldConflict")
    uid, _ = a.identity("ConfigMap", "shared")
    a.unsubscribe()
    b.expect()
    assert b.get("ConfigMap", "shared")["data"] == {"v": "of-b"}
    assert b.identity("ConfigMap", "shared") == (uid, b.key)
    assert b.events("DriftUndone") == []


@pytest.mark.parametrize("option", ["merge", "replace"])
def test_equal_manifests_are_no_conflict_though_the_server_rewrites_them(site, git, option):
    def web(cpu):
        item = deployment(resources={"limits": {"cpu": cpu}}, stdin=False)
        item["spec"]["template"]["metadata"]["creationTimestamp"] = None
        return text(item)

    def limit():
        return a.get("Deployment", "web")["spec"]["template"]["spec"]["containers"][0]["resources"]

    names = [f"clock-{number}" for number in range(30)]
    clocks = iter(names)
    repository, a, b = one_after_the_other(
        site,
        git,
        web("0.5") + "".join(f"---\n{cm(name)}" for name in names),
        web("0.5"),
        **{"reconcile-option": option},
    )
    b.expect()
    for app in (a, b):
        app.sync()

    def version_after_a_repair():
        """Drift elsewhere is undone at the pace at which the two would answer each other."""
        name = next(clocks)  # Each is repaired only once, so that there is no backoff.
        a.delete("ConfigMap", name)
        eventually(lambda: name in a.data)
        return a.get("Deployment", "web")["metadata"]["resourceVersion"]

    eventually(
        lambda: version_after_a_repair() == version_after_a_repair() == version_after_a_repair()
    )
    a.pause()
    repository.commit({"a/x.yaml": web("2"), "b/x.yaml": web("2")})
    b.sync()
    eventually(lambda: limit() == {"limits": {"cpu": "2"}})
    assert a.events("FieldConflict") + b.events("FieldConflict") == []


def test_a_tenant_gives_way_to_an_admin(site, git):
    tenant = site.tenant().subscribe(git.repository({"x.yaml": shared(v="tenant", own="1")}))
    tenant.expect()
    theirs = manifest("ConfigMap", "shared", tenant.namespace, data={"v": "admin"})
    admin = site.admin().subscribe(git.repository({"x.yaml": text(theirs)}, "admins"))
    tenant.expect("FieldConflict", admin.key)
    admin.expect("FieldConflict", tenant.key)
    tenant.sync("FieldConflict")
    assert tenant.get("ConfigMap", "shared")["data"] == {"v": "admin", "own": "1"}


def test_two_tenants_name_each_other_too(site, git):
    _, a, b = one_after_the_other(site, git, shared(v="of-a"), shared(v="of-b"), "tenant")
    b.expect("NotOurs", a.key)
    a.expect("FieldConflict", b.key)
    b.unsubscribe()
    a.expect()
    assert a.data == {"shared": "of-a"}
