"""The reconciler's gauges follow a real cluster, and a real Prometheus finds what we query."""

import json
import re
from contextlib import suppress

import pytest
import yaml

from tests.controller.fleet.hub import HubController
from tests.controller.harness import LEASE, STATE, manifest, pod_spec
from tests.servers.prometheus import Prometheus
from tests.ship import monitoring
from tests.support.objects import chart, cm
from tests.support.programs import ROOT, eventually
from tests.support.status_port import StatusPort

pytestmark = pytest.mark.slow

GROUPING = r"\b(?:by|on) \(([^)]*)\)"


def status_port(replica):
    return StatusPort(replica.logged("listening")[-1]["url"])


@pytest.fixture(scope="module")
def leader(shared_site):
    shared_site.reconciler.restart("--status-port", "0")
    return status_port(shared_site.reconciler)


def expect(status, app, reason, ready=0, stalled=0, suspended=0):
    """Wait until these are all of the Subscription's series."""
    labels = {"subscription_namespace": app.namespace, "subscription": app.name}
    wanted = {"ready": ready, "stalled": stalled, "suspended": suspended, reason: 1}

    def gauges():
        return {
            s.labels.get("reason", s.name.removeprefix("fetcher_subscription_")): s.value
            for s in status.samples()
            if labels.items() <= s.labels.items()
        }

    eventually(lambda: gauges() == wanted)


def test_the_metrics_follow_a_subscription(site, leader, git):
    repository = git.repository({"a.yaml": cm("a")})
    app = site.tenant().subscribe(repository)
    expect(leader, app, "Applied", ready=1)

    [drifts] = leader.values("controller_events_total", reason="DriftUndone")
    app.patch("ConfigMap", "a", {"data": {"v": "edited"}})
    eventually(lambda: leader.values("controller_events_total", reason="DriftUndone")[0] > drifts)

    app.pause()
    expect(leader, app, "Paused", ready=1, suspended=1)
    repository.commit({"a.yaml": cm("Not_Valid")})
    app.refresh()
    expect(leader, app, "Paused", suspended=1)

    assert leader.values("controller_pass_errors_total", reason="Refused") == [0]
    app.resume()
    expect(leader, app, "Refused", stalled=1)
    assert leader.values("controller_pass_errors_total", reason="Refused")[0] > 0
    assert leader.values("controller_passes_total", outcome="failure")[0] > 0

    app.unsubscribe()
    eventually(
        lambda: not leader.values("subscription_ready", subscription_namespace=app.namespace)
    )


def test_only_the_leader_exports_gauges_and_its_counters_outlast_a_term(
    site, leader, git, start, tmp_path
):
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}))
    expect(leader, app, "Applied", ready=1)

    def assert_stands_by(status):
        assert status.probes == (200, 200)
        assert status.values("controller_leader") == [0]
        assert [s for s in status.samples() if "subscription" in s.name] == []

    with site.reconciler.another(tmp_path / "standby.log", "--status-port", "0") as standby:
        eventually(lambda: standby.logged("standing by"))
        assert_stands_by(status_port(standby))

    eventually(lambda: leader.values("controller_passes_total", outcome="success")[0])
    [passes] = leader.values("controller_passes_total", outcome="success")
    [terms] = leader.values("controller_terms_total")
    site.state.patch("Lease", LEASE, {"spec": {"holderIdentity": "another"}})
    eventually(lambda: site.reconciler.logged("lost the lease"))
    assert_stands_by(leader)

    site.state.patch("Lease", LEASE, {"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}})
    expect(leader, app, "Applied", ready=1)
    assert leader.values("controller_terms_total") == [terms + 1]
    assert leader.values("controller_passes_total", outcome="success")[0] >= passes


def announce(site, folder, url):
    """Create a pod like those of a Deployment in deploy/, at the address of a real process."""
    template = yaml.safe_load((ROOT / "deploy" / folder / "deployment.yaml").read_text())
    template = template["spec"]["template"]
    [port] = template["spec"]["containers"][0]["ports"]
    spec = pod_spec(ports=[port | {"containerPort": int(url.rpartition(":")[2])}])
    site.state.create(manifest("Pod", folder, labels=template["metadata"]["labels"], spec=spec))
    site.state.patch("Pod", f"{folder}/status", {"status": {"podIP": "127.0.0.1"}})


@pytest.fixture
def prometheus(site, leader, start, tmp_path):
    """Runs on the shipped configuration, and so has to discover each program's pods."""
    announce(site, "service", site.service.url)
    announce(site, "reconciler", leader.url)
    flags = "--status-port", "0"
    hub = start(
        HubController, tmp_path, site.kube, site.front.url, *flags, token=site.service.token
    )
    announce(site, "hub", status_port(hub).url)
    monitoring.write_rule_file(tmp_path)
    config = yaml.safe_load((monitoring.FOLDER / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms"}
    [discovery] = config["scrape_configs"][0]["kubernetes_sd_configs"]
    discovery["kubeconfig_file"] = str(site.kube.kubeconfig)
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    return start(Prometheus, tmp_path / "prometheus.yaml")


def selectors(query):
    """Each metric that a query names, with its matchers."""
    bare = re.sub(rf"{GROUPING}|\[\w+\]", "", query)
    found = re.findall(r"\b[a-z_]\w*+(?!\s*\()(?:\{[^}]*\})?", bare)
    return [word for word in found if word not in ("and", "or", "unless")]


def test_every_metric_and_label_that_we_query_is_exported(site, leader, git, prometheus):
    app = site.tenant().subscribe(git.repository(chart()))
    app.expect()
    app.pause()
    expect(leader, app, "Paused", ready=1, suspended=1)
    # Until then, Prometheus has not scraped both programs since the last step.
    eventually(lambda: prometheus.query('fetcher_subscription_reason{reason="Paused"}'))
    eventually(lambda: prometheus.query('fetcher_cache_lookups_total{outcome="hit"}'))
    eventually(lambda: prometheus.query("fetcher_stage_seconds_bucket{stage='render'}"))

    def exported_as(selector):
        # A scrape that times out on a busy machine leaves no series until the next one.
        with suppress(AssertionError):
            return eventually(lambda: prometheus.query(selector))
        pytest.fail(f"nothing is exported as {selector}")

    for query, shown in monitoring.queries():
        assert prometheus.query(query) is not None
        grouped = set(re.findall(r"\w+", " ".join(re.findall(GROUPING, query))))
        labels = set()
        for selector in selectors(query):
            labels.update(*exported_as(selector))
        assert labels, query
        assert grouped | shown <= labels, query
        assert shown <= grouped or not grouped, query

    exported = exported_as('{__name__=~"fetcher_.*"}')
    assert {series["namespace"] for series in exported} == {STATE}
    assert [label for series in exported for label in series if "exported_" in label] == []
    names = {re.sub(r"^fetcher_|_(bucket|count|sum)$", "", s["__name__"]) for s in exported}
    listed = set(re.findall(r"`(\w+)`", monitoring.PAGE.read_text()))
    assert {name for name in names if not name.endswith("_created")} <= listed
