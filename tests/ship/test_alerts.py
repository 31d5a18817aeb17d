"""promtool accepts the alerts, and each one fires when it should and only then."""

import json
import re
import subprocess

import pytest
import yaml

from tests.servers.prometheus import needs_apt, promtool
from tests.ship import monitoring
from tests.support import programs

SERVICE, RECONCILER = 'job="channel-fetcher"', 'job="channel-fetcher-reconciler"'
HUB = 'job="channel-fetcher-hub"'
WEB = {"subscription_namespace": "team", "subscription": "web"}
# A series has a sample each minute, and the alerts are looked at after an hour.
ZERO, ONE, RISING = "0x60", "1x60", "0+1x60"
UNTIL_LATELY, LATELY, ONCE, LONG_AGO = "1x57 0x2", "0x57 1x2", "0x50 1x9", "0x5 1x54"


def pods(metric, job, *values):
    return {f'{metric}{{{job},pod="{pod}"}}': value for pod, value in enumerate(values)}


def errors(code, values):
    return {f'fetcher_errors_total{{code="{code}"}}': values}


def counted(name, reason, values):
    return {f'fetcher_controller_{name}_total{{reason="{reason}"}}': values}


def leaders(*values):
    return pods("fetcher_controller_leader", RECONCILER, *values)


def web(reason, ready=ZERO, stalled=ZERO, suspended=ZERO, has_reason=ONE, pod="a"):
    labels = f'subscription_namespace="team",subscription="web",namespace="ours",pod="{pod}"'
    return {
        f"fetcher_subscription_ready{{{labels}}}": ready,
        f"fetcher_subscription_stalled{{{labels}}}": stalled,
        f"fetcher_subscription_suspended{{{labels}}}": suspended,
        f'fetcher_subscription_reason{{{labels},reason="{reason}"}}': has_reason,
    }


WAITING = [web("Paused", suspended=ONE), web("TimeWindow", suspended=ONE), web("DeliverySuspended")]
# Each alert has the labels that its query gives it, cases in which it fires, and quiet cases.
CASES = {
    "FetcherServiceDown": (
        {},
        [pods("up", SERVICE, ZERO, ZERO), pods("up", RECONCILER, ONE)],
        [pods("up", SERVICE, ZERO, ONE), pods("up", SERVICE, UNTIL_LATELY)],
    ),
    "FetcherServiceOverloaded": (
        {},
        [errors("Overloaded", RISING)],
        [
            errors("Overloaded", "0x46 1+1x13"),
            errors("Overloaded", "0x43 1+1x12 13x4"),
            errors("PathNotFound", RISING),
        ],
    ),
    "FetcherServiceStaleAnswers": (
        {},
        [{"fetcher_stale_answers_total": RISING}],
        [{"fetcher_stale_answers_total": values} for values in (ONCE, "0x18 1+1x27 28x14")],
    ),
    "FetcherServiceInternalError": (
        {},
        [errors("InternalError", ONCE)],
        [errors("InternalError", LONG_AGO), errors("Timeout", RISING)],
    ),
    "FetcherReconcilerNoLeader": (
        {},
        [leaders(ZERO, ZERO), pods("up", SERVICE, ONE)],
        [leaders(ONE, ZERO), leaders(UNTIL_LATELY, ZERO)],
    ),
    "FetcherReconcilerSeveralLeaders": (
        {},
        [leaders(ONE, ONE)],
        [leaders(ONE, ZERO), leaders(ONE, LATELY)],
    ),
    "FetcherReconcilerInternalError": (
        {},
        [counted("pass_errors", "InternalError", ONCE)],
        [
            counted("pass_errors", "InternalError", LONG_AGO),
            counted("pass_errors", "Refused", RISING),
        ],
    ),
    "FetcherHubNoLeader": (
        {},
        [
            pods("up", HUB, ZERO) | leaders(ONE),
            pods("up", HUB, ONE) | pods("fetcher_controller_leader", HUB, ZERO),
        ],
        [
            pods("up", RECONCILER, ONE),
            pods("up", HUB, ONE, ZERO) | pods("fetcher_controller_leader", HUB, ONE),
            pods("up", HUB, ONE) | pods("fetcher_controller_leader", HUB, UNTIL_LATELY),
        ],
    ),
    "FetcherRepeatedDrift": (
        {},
        [counted("events", "DriftUndone", RISING)],
        [counted("events", "DriftUndone", ONCE), counted("events", "Applied", RISING)],
    ),
    "FetcherSubscriptionStalled": (
        WEB,
        [web("Refused", stalled=ONE), web("Refused", stalled=ONE, suspended=ONE)],
        [web("Refused", stalled=LATELY), web("Progressing"), *WAITING],
    ),
    "FetcherSubscriptionNotReady": (
        WEB,
        [
            web("Unhealthy"),
            web("Unhealthy", suspended=ONE),
            # Neither a new reason nor a new leader restarts the timer.
            web("Progressing", ready="0x50 stale", has_reason="1x50 stale")
            | web("Unhealthy", ready="_x50 0x10", has_reason="_x50 1x10", pod="b"),
        ],
        [web("Applied", ready=ONE), web("Progressing", ready="1x40 0x19"), *WAITING],
    ),
}


@needs_apt
@pytest.mark.slow
def test_each_alert_fires_and_stays_quiet(tmp_path):
    monitoring.write_rule_file(tmp_path)
    promtool("check", "rules", monitoring.RULE_FILE, cwd=tmp_path)

    def case(name, series, expected):
        return {
            "name": f"{name} with {series}",
            "interval": "1m",
            "input_series": [{"series": key, "values": values} for key, values in series.items()],
            "alert_rule_test": [{"eval_time": "1h", "alertname": name, "exp_alerts": expected}],
        }

    tests = []
    for name, rule in monitoring.alerts().items():
        labels, firing, quiet = CASES[name]
        texts = {
            key: re.sub(r"{{ \$labels\.(\w+) }}", lambda found: WEB[found[1]], text)
            for key, text in rule["annotations"].items()
        }
        alert = {"exp_labels": labels | rule["labels"], "exp_annotations": texts}
        tests += [case(name, series, [alert]) for series in firing]
        tests += [case(name, series, []) for series in quiet]
    suite = {"rule_files": [monitoring.RULE_FILE], "evaluation_interval": "1m", "tests": tests}
    (tmp_path / "tests.yaml").write_text(json.dumps(suite))
    promtool("test", "rules", "tests.yaml", cwd=tmp_path)


def test_every_alert_has_cases_and_is_in_the_manual():
    listed = set(re.findall(r"`(Fetcher\w+)`", monitoring.PAGE.read_text()))
    assert monitoring.alerts().keys() == CASES.keys() == listed


def built(folder):
    command = [programs.pinned() / "kustomize", "build", programs.ROOT / "deploy" / folder]
    return {item["kind"]: item for item in yaml.safe_load_all(subprocess.check_output(command))}


@pytest.mark.parametrize("folder", ["service", "reconciler", "hub"])
def test_the_pod_monitor_finds_a_port_that_the_network_policy_opens(folder):
    monitor, objects = built("monitoring")["PodMonitor"]["spec"], built(folder)
    template = objects["Deployment"]["spec"]["template"]
    labels, [selector] = template["metadata"]["labels"], monitor["selector"]["matchExpressions"]
    assert labels[selector["key"]] in selector["values"]
    assert any(f'job="{labels[monitor["jobLabel"]]}"' in query for query, _ in monitoring.queries())
    [port] = template["spec"]["containers"][0]["ports"]
    assert {"port": port["name"]} in monitor["podMetricsEndpoints"]
    assert objects["NetworkPolicy"]["spec"]["ingress"][0]["ports"] == [
        {"port": port["containerPort"]}
    ]


@pytest.mark.parametrize("folder", ["reconciler", "hub"])
def test_the_service_lets_a_controller_in(folder):
    labels = built(folder)["Deployment"]["spec"]["template"]["metadata"]["labels"]
    [rule] = built("service")["NetworkPolicy"]["spec"]["ingress"]
    assert {"podSelector": {"matchLabels": labels}} in rule["from"]


@pytest.mark.parametrize("folder", ["reconciler", "hub"])
def test_a_controllers_probes_use_the_port_that_it_opens(folder):
    [container] = built(folder)["Deployment"]["spec"]["template"]["spec"]["containers"]
    [port] = container["ports"]
    assert {f"--status-port={port['containerPort']}", "--status-host=::"} <= set(container["args"])
    for probe, path in [
        ("startup", "/healthz"),
        ("liveness", "/healthz"),
        ("readiness", "/readyz"),
    ]:
        assert container[f"{probe}Probe"]["httpGet"] == {"path": path, "port": port["name"]}
