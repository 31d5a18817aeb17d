"""A leader is frozen with a request in flight, and that request arrives after a takeover."""

import threading
from contextlib import contextmanager

import pytest

from tests.controller.harness import HOSTING, LEASE, manifest
from tests.servers.kube_proxy import KubeProxy
from tests.support.objects import cm
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


@contextmanager
def late_request(
    site, start, tmp_path, method, path_end, cause, meanwhile=lambda: None, resume=False
):
    """Have `cause` make a leader send this request, and freeze that leader with it on the way.

    After `meanwhile`, the site's reconciler leads during the block. Then the request arrives, and
    the first is resumed or killed. Yields a list that gets the request's status code.
    """
    proxy, codes = start(KubeProxy, site.kube), []
    is_held, is_released = threading.Event(), threading.Event()

    def hold(call):
        if (call.method, call.path.endswith(path_end)) != (method, True) or is_held.is_set():
            return None
        is_held.set()
        is_released.wait(200)
        codes.append((reply := proxy.answer(call)).status)
        return reply

    proxy.intercept = hold
    first = site.reconciler.another(tmp_path / "first.log", via=proxy.url)
    with first:
        site.reconciler.process.terminate()
        eventually(lambda: first.logged("leading"))
        cause()
        assert is_held.wait(90)
        with first.frozen():
            meanwhile()
            if not resume:  # This saves the wait for it to expire.
                site.state.delete("Lease", LEASE)
            site.reconciler.restart()
            yield codes
            is_released.set()
            eventually(lambda: codes)
            if not resume:
                first.process.kill()
        if resume:
            eventually(lambda: first.logged("lost the lease"))


def configs(prefix, count):
    return {"all.yaml": "---\n".join(cm(f"{prefix}-{number}") for number in range(count))}


def test_what_a_frozen_leader_creates_late_is_pruned(site, start, tmp_path, git):
    repository, app = git.repository(configs("old", 60)), site.tenant()
    with late_request(
        site, start, tmp_path, "PATCH", "/old-8", lambda: app.subscribe(repository), resume=True
    ) as codes:
        commit = repository.commit(configs("new", 2))
        app.refresh()
        app.expect(saying=commit)
        site.reconciler.restart()  # What it must look out for is in the inventory.
        app.sync()
        assert set(app.data) == {"new-0", "new-1"}
    assert codes == [201]
    eventually(lambda: f"Deleted ConfigMap {app.namespace}/old-8" in app.events("Pruned"))
    assert set(app.data) == {"new-0", "new-1"}


def test_so_is_what_it_creates_for_a_subscription_that_is_gone(site, start, tmp_path, git):
    repository, app = git.repository(configs("old", 3)), site.tenant()
    with late_request(
        site, start, tmp_path, "PATCH", "/old-1", lambda: app.subscribe(repository)
    ) as codes:
        app.unsubscribe()
    assert codes == [201]
    eventually(lambda: app.data == {})


def test_its_late_delete_misses_an_object_that_is_wanted_again(site, start, tmp_path, git):
    files = {"a.yaml": cm("a"), "b.yaml": cm("b")}
    repository = git.repository(files)
    app = site.tenant().subscribe(repository)
    app.sync()
    before = app.identity("ConfigMap", "a")

    def remove():
        repository.commit({"a.yaml": None})
        app.refresh()

    def revert():
        repository.commit(files)

    with late_request(site, start, tmp_path, "DELETE", "/configmaps/a", remove, revert) as codes:
        app.sync()
    assert (codes, app.identity("ConfigMap", "a")) == ([409], before)


def test_a_pruned_object_that_somebody_restores_stays(site, git):
    repository = git.repository({"a.yaml": cm("a"), "b.yaml": cm("b")})
    app = site.tenant().subscribe(repository)
    app.expect()
    managers = app.get("ConfigMap", "a")["metadata"]["managedFields"]
    repository.commit({"a.yaml": None})
    app.sync()
    # A backup tool restores the field managers too, with their times.
    app.create(manifest("ConfigMap", "a", None, {HOSTING: app.key}, data={"v": "1"}))
    managers[0]["time"] = "2020-01-01T00:00:00Z"
    app.patch("ConfigMap", "a", {"metadata": {"managedFields": managers}})
    site.reconciler.restart()
    app.sync()
    assert app.data == {"a": "1", "b": "1"}


def test_its_late_delete_misses_the_inventory_of_a_successor(site, start, tmp_path, git):
    repository = git.repository({"a.yaml": cm("a")})
    app = site.tenant().subscribe(repository)
    app.expect()
    record = f"/configmaps/{app.record}"
    with late_request(
        site, start, tmp_path, "DELETE", record, lambda: app.unsubscribe(wait=False)
    ) as codes:
        app.unsubscribe()
        app.create(app.objects(repository)[-1])
        app.expect()
    assert (codes, len(app.inventory["entries"])) == ([409], 1)
