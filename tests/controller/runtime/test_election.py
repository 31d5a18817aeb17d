"""Of several replicas, one works at a time."""

import asyncio
import json
import threading
from contextlib import aclosing, suppress

import pytest

from controller.kube.api import Api
from controller.kube.config import connect
from controller.kube.kinds import CONFIG_MAP
from controller.runtime.election import Election, LeaseLost
from tests.controller.harness import LEASE, STATE, Space, binding, manifest
from tests.servers.kube_proxy import KubeProxy
from tests.support.objects import cm
from tests.support.programs import eventually
from tests.support.web import Reply

pytestmark = pytest.mark.slow


@pytest.fixture
def replica(site, start, tmp_path):
    """Starts one more replica."""

    def started(*flags, **options):
        log = tmp_path / f"{next(site.numbers)}.log"
        return start(site.reconciler.another, log, *flags, **options)

    return started


def spec(site):
    return (site.state.get("Lease", LEASE) or {}).get("spec", {})


def await_renewal(site):
    earlier = spec(site).get("renewTime")
    eventually(lambda: spec(site).get("renewTime") not in (None, earlier))


def test_a_standby_does_nothing_until_the_leader_releases_the_lease(site, replica, start, git):
    proxy, repository = start(KubeProxy, site.kube), git.repository({"a.yaml": cm("a")})
    with site.reconciler.killed():
        leader = replica()
        eventually(lambda: leader.logged("leading"))
        standby = replica(via=proxy.url)
        eventually(lambda: standby.logged("standing by"))
        proxy.calls.clear()
        app = site.tenant().subscribe(repository)
        app.expect()
        assert {(call.method, "/leases" in call.path) for call in proxy.calls} <= {("GET", True)}

        # Just before the standby writes the Lease, note what the leader has left in it.
        left = []
        proxy.intercept = lambda call: left.append(spec(site)) if call.method == "PUT" else None
        leader.process.terminate()
        assert leader.process.wait(90) == 0
        eventually(lambda: standby.logged("leading"))
        assert (left[0]["holderIdentity"], left[0]["leaseDurationSeconds"]) == ("", 1)
        repository.commit({"a.yaml": cm("a", "2")})
        app.sync()
        assert app.data == {"a": "2"}
        standby.close()


def test_a_frozen_leader_sends_no_write_when_it_resumes_and_can_lead_again(
    site, replica, start, git
):
    proxy, repository = start(KubeProxy, site.kube), git.repository({"a.yaml": cm("a")})
    throttled, frozen = threading.Event(), threading.Event()

    def throttle(call):
        """The write waits for its next try while the leader is frozen."""
        if call.method == "PATCH" and call.path.endswith("/configmaps/a"):
            throttled.set()
            frozen.wait(90)
            return Reply(429)
        return None

    with site.reconciler.killed():
        first = replica(via=proxy.url)
        eventually(lambda: first.logged("leading"))
        second = replica()
        proxy.intercept = throttle
        app = site.tenant().subscribe(repository)
        assert throttled.wait(90)
        with first.frozen():
            frozen.set()
            app.expect()
            late = site.tenant().subscribe(repository)
            late.expect()
            proxy.intercept = lambda call: None
            proxy.calls.clear()
        eventually(lambda: first.logged("standing by"))
        assert {call.method for call in proxy.calls} == {"GET"}
        assert second.holds_lease

        second.close()
        eventually(lambda: len(first.logged("leading")) == 2)
        assert first.logged("leading")[1]["subscriptions"] == 2
        repository.commit({"a.yaml": cm("a", "2")})
        late.sync()
        assert late.data == {"a": "2"}
        first.close()
    assert not first.logged("defect")


def test_a_deleted_or_garbled_lease_stays_the_leaders(site, replica):
    eventually(lambda: site.reconciler.holds_lease)
    standby, lost = replica(), site.reconciler.logged("lost the lease")
    eventually(lambda: standby.logged("standing by"))
    site.state.delete("Lease", LEASE)
    eventually(lambda: spec(site))
    for garbled in (
        {"holderIdentity": None, "renewTime": None},
        {"leaseDurationSeconds": 1, "renewTime": "2001-01-01T00:00:00.000000Z"},
    ):
        site.state.patch("Lease", LEASE, {"spec": garbled})
        await_renewal(site)
    assert site.reconciler.holds_lease
    assert (standby.logged("leading"), site.reconciler.logged("lost the lease")) == ([], lost)


def test_a_leader_gives_way_to_another_holder_and_ignores_its_clock(site, git):
    leader = site.reconciler
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}))
    app.expect()
    terms, lost = len(leader.logged("leading")), len(leader.logged("lost the lease"))
    other = {"holderIdentity": "other", "renewTime": "2001-01-01T00:00:00.000000Z"}
    site.state.patch("Lease", LEASE, {"spec": other})
    eventually(lambda: len(leader.logged("lost the lease")) > lost)
    eventually(lambda: [e for e in leader.logged("standing by") if e["leader"] == "other"])
    assert spec(site)["holderIdentity"] == "other"

    released = {"holderIdentity": "", "leaseDurationSeconds": 1}
    site.state.patch("Lease", LEASE, {"spec": released})
    eventually(lambda: len(leader.logged("leading")) > terms)
    app.sync()


def test_a_blocked_event_loop_holds_up_neither_the_renewals_nor_the_fence(site, start, tmp_path):
    proxy, space = start(KubeProxy, site.kube), site.namespace()
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(site.kube.kubeconfig.read_text().replace(site.kube.url, proxy.url))

    def is_shut(fence):
        with suppress(LeaseLost):
            return fence()
        return True

    async def work(fence):
        # `eventually` blocks the loop, so this task cannot be cancelled when the term ends.
        first = space.get("Lease", "hub")["spec"]
        eventually(lambda: space.get("Lease", "hub")["spec"] != first)
        fence()
        proxy.intercept = lambda call: Reply(200, "<html>")
        eventually(lambda: is_shut(fence))
        proxy.intercept = lambda call: None
        async with aclosing(connect(kubeconfig, None)) as pool:
            late = manifest("ConfigMap", "late")
            await Api(pool, fence=fence).create(CONFIG_MAP.collection(space.namespace), late)

    with pytest.raises(ExceptionGroup) as ended:
        asyncio.run(Election(connect(kubeconfig, None), (space.namespace, "hub")).run(work))
    assert ended.group_contains(LeaseLost)
    assert space.get("ConfigMap", "late") is None


def test_the_state_namespace_is_created(site, replica):
    other = replica("--state-namespace", "elsewhere")
    eventually(lambda: other.logged("leading"))
    assert Space(site.kube, "elsewhere").get("Lease", LEASE)


def test_an_account_that_may_not_use_leases_is_told_what_to_do(site, replica):
    reading = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    site.state.create(
        manifest("ServiceAccount", "narrow"),
        manifest("ClusterRole", "narrow", rules=[reading]),
        binding("ClusterRoleBinding", "narrow", "narrow", STATE, "narrow"),
    )
    site.await_right(STATE, "narrow", "list", "secrets")
    token = site.kube.kubectl("create", "token", "-n", STATE, "narrow").strip()
    with pytest.raises(AssertionError, match="may not create, update its Lease") as refusal:
        replica(token=token)
    assert f"leases.coordination.k8s.io in the namespace {STATE}" in str(refusal.value)
    assert "--no-leader-elect" in str(refusal.value)

    single = replica("--no-leader-elect", token=token)
    eventually(lambda: single.logged("leading"))
    assert "lease" not in json.dumps(single.logged("watching"))
