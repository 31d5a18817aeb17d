"""Objects move between Subscriptions, and keep their UIDs.

Sources are polled every 3 minutes, so the Subscription that a test refreshes sees a commit first.
"""

import calendar

import pytest

from tests.controller.apply.monorepo import BROKEN, OFF, PVC, RELEASE, move, pair
from tests.controller.harness import App, binding, claim, crd, deployment, hook, job, manifest, text
from tests.servers.charts import ChartServer
from tests.support.objects import OCM, chart, cm, overriding, under, with_channel
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

DAYS = list(calendar.day_name)


@pytest.mark.parametrize("kind", ["tenant", "admin"])
@pytest.mark.parametrize("first", ["a", "b"])
def test_one_commit_moves_a_claim_whoever_sees_it_first(site, git, kind, first):
    labelled = claim() | {"metadata": {"name": "data", "labels": {"of": "a"}}}
    repository, a, b = pair(site, git, {"a/data.yaml": text(labelled)}, kind, **OFF)
    uid, _ = a.identity(PVC, "data")
    commit = move(repository, "data", "a", "b", text(claim()))
    for app in (a, b) if first == "a" else (b, a):
        app.refresh()
        app.expect(saying=commit)
        assert a.identity(PVC, "data") == (uid, b.key)
    assert "labels" not in a.get(PVC, "data")["metadata"]
    assert [entry["id"] for entry in a.inventory["entries"]] == [f"/ConfigMap/{a.namespace}/of-a"]
    assert b.events("NotOurs") == []

    repository.commit({"b/data.yaml": None})
    b.refresh()
    eventually(lambda: a.identity(PVC, "data") is None)


@pytest.mark.parametrize(("kind", "meanwhile"), [("tenant", "NotOurs"), ("admin", "Applied")])
def test_the_other_gets_it_first_from_another_repository(site, git, kind, meanwhile):
    first = git.repository({"a/own.yaml": cm("of-a"), "a/data.yaml": text(claim())})
    a = getattr(site, kind)().beside("a").follow(first)
    a.expect()
    uid, _ = a.identity(PVC, "data")
    b = a.beside("b").follow(git.repository({"b/data.yaml": text(claim())}, "second"))
    b.expect(meanwhile)
    assert a.identity(PVC, "data") == (uid, a.key)
    first.commit({"a/data.yaml": None})
    a.sync()
    b.expect()
    assert a.identity(PVC, "data") == (uid, b.key)


def test_one_commit_to_a_values_channel_moves_an_object(site, git, start):
    charts = start(ChartServer)
    optional = "{{ if .Values.has }}\n---\n" + cm("shared") + "{{ end }}\n"
    charts.publish(chart(template=cm("{{ .Values.own }}") + optional))
    charts.publish(chart("other"))
    config = git.repository({"a.yaml": "{own: a, has: true}", "b.yaml": "{own: b}"})

    def spec(file, ref, name="web"):
        item = {"valuesFile": file, "channel": "config", "ref": ref}
        return {"name": name} | overriding(item, chart=name)

    def look_up(file, ref):
        """Renew the pin of the values, and not that of the chart, through a third Subscription."""
        body = charts.request(spec=spec(file, ref, "other"))
        site.service.resolve(with_channel(body, config.request()))

    a = site.tenant()
    a.add_channel(config)
    a.subscribe(charts, spec=spec("a.yaml", "main")).expect()
    (b := a.beside("b")).subscribe(charts, spec=spec("b.yaml", "")).expect()
    site.service.resolve(charts.request(spec={"name": "web"}))
    look_up("b.yaml", "")
    uid, _ = a.identity("ConfigMap", "shared")
    config.commit({"a.yaml": "{own: a}", "b.yaml": "{own: b, has: true}"})
    look_up("a.yaml", "main")
    eventually(lambda: a.identity("ConfigMap", "shared") != (uid, a.key))
    assert a.identity("ConfigMap", "shared") == (uid, b.key)


def test_two_tenants_swap_objects_in_one_commit(site, git):
    repository, a, b = pair(site, git, {"a/x.yaml": cm("x"), "b/z.yaml": cm("z")})
    uids = [a.identity("ConfigMap", name)[0] for name in "xz"]
    repository.commit(
        {"a/x.yaml": None, "b/z.yaml": None, "b/x.yaml": cm("x"), "a/z.yaml": cm("z")}
    )
    a.sync()
    b.sync()
    assert [a.identity("ConfigMap", name) for name in "xz"] == list(
        zip(uids, [b.key, a.key], strict=True)
    )


def test_a_deleted_owner_passes_its_objects_to_one_that_has_always_been_paused(site, git):
    kept = text(manifest("ConfigMap", "kept", None, {f"{OCM}/do-not-delete": "true"}))
    repository = git.repository(
        {
            "a/own.yaml": cm("of-a"),
            "a/x.yaml": cm("x"),
            "a/kept.yaml": kept,
            "b/own.yaml": cm("of-b"),
        }
    )
    a = site.tenant().beside("a").follow(repository)
    a.expect()
    b = a.beside("b").subscribe(
        repository, at={"git-path": "b"}, labels={"subscription-pause": "true"}
    )
    b.expect("Paused")
    uids = [a.identity("ConfigMap", name)[0] for name in ("x", "kept")]
    repository.commit({"b/x.yaml": cm("x", "2"), "b/kept.yaml": kept})
    with site.reconciler.killed():
        a.delete("Channel", "a")
        a.unsubscribe(wait=False)
    a.unsubscribe()
    assert [a.identity("ConfigMap", name) for name in ("x", "kept")] == [
        (uid, b.key) for uid in uids
    ]
    assert a.data == {"x": "1"}
    b.unsubscribe()
    assert a.data == {}


def test_an_object_that_has_moved_back_by_the_time_of_pruning_stays(site, git):
    files = {"a/x.yaml": cm("x")}
    repository, a, _ = pair(site, git, files, **OFF)
    before = a.identity("ConfigMap", "x")
    repository.commit({"a/x.yaml": None, "b/x.yaml": cm("x"), "a/prehook/j.yaml": text(job("j"))})
    a.refresh()
    eventually(lambda: a.events("HookRunning"))
    repository.commit({"b/x.yaml": None, "a/prehook/j.yaml": None, **files})
    b = a.beside("b")
    b.refresh()
    commit = repository.head()
    b.expect(saying=commit)
    a.finish("j")
    a.expect("PruningHeld", "wants that in a later revision")
    a.refresh()
    a.expect(saying=commit)
    assert a.identity("ConfigMap", "x") == before


def test_a_subscription_that_cannot_be_resolved_holds_up_what_has_data(site, git):
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/v"},
    }
    held = [
        claim(),
        manifest("PersistentVolume", "held", spec=volume),
        manifest("Namespace", "held"),
        crd("Gadget"),
    ]
    repository, a, b = pair(site, git, {"a/held.yaml": text(*held), "a/x.yaml": cm("x")}, "admin")
    names = [(item["kind"], item["metadata"]["name"]) for item in held]
    repository.commit({"a/held.yaml": None, "a/x.yaml": None, "b/broken.yaml": BROKEN})
    message = a.sync("PruningHeld")
    assert (
        f"Subscription {b.key} may want that, and cannot be resolved (InvalidManifest)" in message
    )
    assert f"{PVC} {a.namespace}/data" in message
    assert all(a.identity(*name) for name in names)
    assert "x" not in a.data

    uid, _ = a.identity(PVC, "data")
    a.unsubscribe(wait=False)
    a.expect("PruningHeld", b.key, phase="Failed")
    repository.commit({"b/broken.yaml": None, "b/data.yaml": text(claim())})
    a.unsubscribe()
    assert [a.identity(*name) for name in names] == [(uid, b.key), None, None, None]


def test_a_tenant_of_another_namespace_neither_takes_nor_holds_up(site, git):
    role = text(manifest("ClusterRole", "coveted", rules=[]))
    files = {
        "a/own.yaml": cm("a"),
        "a/data.yaml": text(claim()),
        "a/r.yaml": role,
        "b/r.yaml": role,
    }
    repository = git.repository(files)
    a = site.admin().beside("a").follow(repository)
    a.expect()
    tenant = site.tenant()
    tenant.beside("b").follow(repository).expect("Forbidden")
    tenant.beside("absent").follow(repository).expect("PathNotFound")
    repository.commit({"a/data.yaml": None, "a/r.yaml": None})
    a.sync()
    assert (a.identity(PVC, "data"), a.identity("ClusterRole", "coveted")) == (None, None)


def test_a_namespace_stays_while_another_wants_something_in_it(site, git):
    moved = text(claim(namespace="shop"))
    repository, a, b = pair(
        site,
        git,
        {"a/ns.yaml": text(manifest("Namespace", "shop")), "a/data.yaml": moved},
        "admin",
        **OFF,
    )
    shop = App(site, "shop")
    uid, _ = shop.identity(PVC, "data")
    commit = repository.commit({"a/ns.yaml": None, "a/data.yaml": None, "b/data.yaml": moved})
    a.refresh()
    a.expect(saying=commit)
    assert shop.identity("Namespace", "shop")
    assert shop.identity(PVC, "data") == (uid, b.key)
    assert b.key in a.events("LetGo")[0]


def test_a_namespace_goes_once_the_other_has_pruned_what_is_in_it(site, git):
    files = {"a/ns.yaml": text(manifest("Namespace", "done")), "b/x.yaml": cm("x", "1", "done")}
    repository, a, b = pair(site, git, files, "admin", **OFF)
    repository.commit(dict.fromkeys(files))
    a.refresh()
    a.expect("PruningHeld", f"{b.key} has yet to prune ConfigMap done/x")
    b.refresh()
    eventually(lambda: a.identity("Namespace", "done") is None)


@pytest.mark.parametrize("first", ["a", "b"])
def test_a_release_that_moves_is_upgraded_and_not_uninstalled(site, git, first):
    web = deployment(pod_annotations={"rollme": "{{ randAlphaNum 8 }}"})
    marks = (
        hook(manifest("ConfigMap", event, data={"v": "1"}), event)
        for event in ("pre-install", "pre-delete")
    )
    files = chart(template=text(web, *marks))
    repository = git.repository(under("a/web", files) | {f"{n}/own.yaml": cm(n) for n in "ab"})
    space = site.tenant()
    a, b = (
        space.beside(n).subscribe(repository, at={"git-path": n, **OFF}, spec=RELEASE) for n in "ab"
    )
    a.expect()
    b.expect()
    before, installed = a.get("Deployment", "web"), a.get("ConfigMap", "pre-install")
    commit = repository.commit(dict.fromkeys(under("a/web", files)) | under("b/web", files))
    for app in (a, b) if first == "a" else (b, a):
        app.refresh()
        app.expect(saying=commit)
    assert a.identity("Deployment", "web") == (before["metadata"]["uid"], b.key)
    assert a.get("Deployment", "web")["spec"] == before["spec"]
    assert a.identity("ConfigMap", "pre-install") == (installed["metadata"]["uid"], b.key)
    assert a.get("ConfigMap", "pre-delete") is None


def test_an_object_that_moved_on_from_a_subscription_that_is_now_deleted(site, git):
    """The pruner still has the commit that gave the object to `b`, which never applied it."""
    repository = git.repository({f"{n}/own.yaml": cm(n) for n in "abc"} | {"a/x.yaml": cm("x")})
    a, b, c = map(site.tenant().beside, "abc")
    b.subscribe(repository, at={"git-path": "b"}, labels={"subscription-pause": "true"})
    b.expect("Paused")
    for app in (a, c):
        app.follow(repository, **OFF).expect()
    uid, _ = a.identity("ConfigMap", "x")
    repository.commit({"a/x.yaml": None, "b/x.yaml": cm("x"), "a/prehook/j.yaml": text(job("j"))})
    a.refresh()
    eventually(lambda: a.events("HookRunning"))
    c.refresh()
    c.expect(saying=repository.head())
    move(repository, "x", "b", "c", cm("x"))
    b.unsubscribe()
    # The reconciler has seen that deletion once it has seen this later Subscription.
    a.beside("later").subscribe(git.repository({"a.yaml": cm("later")}, "later")).expect()
    a.finish("j")
    eventually(lambda: a.events("HandedOver") + a.events("Pruned"))
    assert a.identity("ConfigMap", "x") == (uid, c.key)


def test_an_object_is_not_handed_back_to_a_paused_former_host(site, git):
    repository, a, b = pair(site, git, {"a/x.yaml": cm("x")})
    a.pause()
    move(repository, "x", "a", "b", cm("x"))
    b.sync()
    repository.commit({"b/x.yaml": None})
    b.sync()
    assert a.identity("ConfigMap", "x") is None


def test_an_owner_that_leaves_its_objects_in_place_still_hands_them_over(site, git):
    repository, a, b = pair(site, git, {"a/x.yaml": cm("x")}, **OFF)
    uid, _ = a.identity("ConfigMap", "x")
    a.edit(labels={"subscription-pause": "true", "subscription-delete-resources": "false"})
    a.expect("Paused")
    move(repository, "x", "a", "b", cm("x"))
    a.unsubscribe()
    assert (a.identity("ConfigMap", "x"), set(a.data)) == ((uid, b.key), {"x", "of-a", "of-b"})


def test_a_tenant_cannot_keep_a_binding_that_it_may_not_write(site, git):
    tenant = site.tenant(rights=False)
    grant = binding("RoleBinding", "reader", "view", tenant.namespace)
    grant["metadata"]["namespace"] = tenant.namespace
    platform = git.repository({"own.yaml": cm("own"), "grant.yaml": text(grant)})
    admin = site.admin().subscribe(platform)
    admin.expect()
    tenant.subscribe(git.repository({"grant.yaml": text(grant)}, "tenants")).expect("Forbidden")
    platform.commit({"grant.yaml": None})
    admin.sync()
    assert tenant.identity("RoleBinding", "reader") is None


@pytest.mark.parametrize("spec", [{}, {"timewindow": {"windowtype": "active", "daysofweek": DAYS}}])
def test_with_the_rate_off_held_pruning_goes_on_and_nothing_else(site, git, spec):
    repository, a, b = pair(site, git, {"a/data.yaml": text(claim()), "a/x.yaml": cm("x")}, **OFF)
    a.edit(spec)
    commit = repository.commit({"a/data.yaml": None, "b/broken.yaml": BROKEN})
    a.refresh()
    a.expect("PruningHeld")
    a.patch("ConfigMap", "of-a", {"data": {"v": "by hand"}})
    repository.commit(
        {"a/new.yaml": cm("new"), "b/broken.yaml": None, "a/x.yaml": None, "b/x.yaml": cm("x")}
    )
    b.refresh()
    a.expect(saying=commit)
    assert (a.data, a.identity(PVC, "data")) == ({"of-a": "by hand", "of-b": "1", "x": "1"}, None)


def test_no_delete_hook_runs_for_a_release_that_is_back_in_a_later_commit(site, git):
    files = under("a/web", chart(template=text(claim(), hook(job("wipe"), "pre-delete"))))
    repository, a, b = pair(site, git, files, **OFF)
    repository.commit(dict.fromkeys(files) | {"b/broken.yaml": BROKEN})
    a.refresh()
    a.expect("PruningHeld")
    commit = repository.commit(files | {"b/broken.yaml": None})
    b.refresh()
    a.expect("PruningHeld", "wants that in a later revision")
    a.refresh()
    a.expect(saying=commit)
    assert (a.events("HookRunning"), a.requests[-1]["isUpgrade"]) == ([], True)


def test_delete_hooks_wait_while_the_heir_cannot_be_resolved(site, git):
    files = chart(template=text(claim(), hook(job("wipe"), "pre-delete")))
    repository = git.repository(under("a/web", files) | {f"{n}/own.yaml": cm(n) for n in "ab"})
    space = site.tenant()
    a, b = (space.beside(n).subscribe(repository, at={"git-path": n}, spec=RELEASE) for n in "ab")
    a.expect()
    b.expect()
    repository.commit(dict.fromkeys(under("a/web", files)) | {"b/broken.yaml": BROKEN})
    a.sync("PruningHeld")
    assert a.events("HookRunning") == []
    repository.commit({"b/broken.yaml": None})
    b.refresh()
    a.finish("wipe")
    eventually(lambda: a.identity(PVC, "data") is None)


@pytest.mark.parametrize("first", ["a", "b"])
def test_a_finished_job_that_moves_does_not_run_again(site, git, first):
    migration = text(job("migrate", ttlSecondsAfterFinished=0))
    repository, a, b = pair(site, git, {"a/j.yaml": migration}, **OFF)
    a.finish("migrate")
    a.delete("Job", "migrate")
    commit = move(repository, "j", "a", "b", migration)
    for app in (a, b) if first == "a" else (b, a):
        app.refresh()
        app.expect(saying=commit)
    assert a.get("Job", "migrate") is None
