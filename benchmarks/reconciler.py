"""Measures the reconciler: its first apply beside `kubectl apply`, at rest, and after a restart.

Run `python -m benchmarks.reconciler`. Each app is a folder of one Git repository, with a ConfigMap,
a Service and a Deployment. The service starts with an empty cache, and the Subscriptions are a
tenant's, so every write is impersonated. Requests are counted in the API server's audit log.
"""

import argparse
import json
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from tests.controller import harness
from tests.servers.audit import NOT_OBJECTS, WRITES, AuditLog
from tests.servers.git import GitServer
from tests.servers.kube import Kube
from tests.support.objects import OCM
from tests.support.programs import eventually
from tests.support.service import Service

_WATCH_SECONDS = 300
_POLL_SECONDS = 60
_REST_MINUTES = 2
_HELD_METRIC = "fetcher_requests_held"


def objects_of(name: str) -> list[dict[str, Any]]:
    service = {"selector": {"app": name}, "ports": [{"port": 80}]}
    return [
        harness.manifest("ConfigMap", name, data={"v": "1"}),
        harness.manifest("Service", name, spec=service),
        harness.deployment(name),
    ]


def time_kubectl(site: Any, names: list[str]) -> float:
    namespace = site.namespace().namespace
    content = harness.text(*(item for name in names for item in objects_of(name)))
    started = time.monotonic()
    site.kube.kubectl("apply", "--server-side", "-n", namespace, "-f", "-", stdin=content)
    return time.monotonic() - started


def time_reconciler(app: Any, repository: Any, names: list[str]) -> float:
    """Return the seconds from creating the first Subscription until all are Subscribed."""
    channel, model = app.objects(repository)
    app.create(channel)
    subscriptions = [
        harness.manifest("Subscription", name, None, {f"{OCM}/git-path": name}, spec=model["spec"])
        for name in names
    ]
    started = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(app.create, subscriptions))
    await_subscribed(app.kube, app.namespace, set(names))
    seconds = time.monotonic() - started
    for kind in ("ConfigMap", "Service", "Deployment"):
        if set(app.list(kind)) != set(names):
            raise SystemExit(f"not every {kind} was applied")
    return seconds


def await_subscribed(kube: Any, namespace: str, waiting: set[str], revision: str = "") -> None:
    """Watch until all are Subscribed. Polling would take CPU from what is being measured."""
    url = f"{kube.url}/apis/{OCM}/v1/namespaces/{namespace}/subscriptions"
    params = {"watch": 1, "resourceVersion": "0", "timeoutSeconds": _WATCH_SECONDS}
    with kube.http.get(url, params=params, stream=True) as events:
        for line in events.iter_lines():
            if (subscription := json.loads(line)["object"])["kind"] == "Status":
                raise SystemExit(f"the watch failed: {subscription['message']}")
            status = subscription.get("status", {})
            if status.get("phase") == "Subscribed" and revision in status["message"]:
                waiting.discard(subscription["metadata"]["name"])
            if not waiting:
                return
    raise SystemExit(f"{len(waiting)} Subscriptions were not applied")


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def held_requests(service: Any) -> float:
    exposition = service.call("GET", "/metrics").text
    return float(re.findall(rf"^{_HELD_METRIC} (\S+)", exposition, re.MULTILINE)[0])


def time_drift(app: Any, name: str) -> float:
    """Return the seconds from an edit of an object until it is undone."""
    started = time.monotonic()
    app.patch("ConfigMap", name, {"data": {"v": "by hand"}})
    eventually(lambda: app.get("ConfigMap", name)["data"]["v"] == "1")
    return time.monotonic() - started


def time_pruning(app: Any, repository: Any, service: Any, names: list[str]) -> float:
    """Return the seconds from a webhook until every app has lost its ConfigMap."""
    files = {f"{name}/app.yaml": harness.text(*objects_of(name)[1:]) for name in names}
    commit, started = repository.commit(files), time.monotonic()
    headers = {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": "bench"}
    push = {"object_kind": "push", "project": {"git_http_url": repository.url}}
    service.call("POST", "/v1/webhook", headers, json=push).raise_for_status()
    await_subscribed(app.kube, app.namespace, set(names), commit)
    if app.data:
        raise SystemExit("not every ConfigMap was pruned")
    return time.monotonic() - started


def summary(requests: list[tuple[str, str]]) -> str:
    counts = Counter(" ".join(request) for request in requests).most_common(4)
    return ", ".join(f"{count} {request}" for request, count in counts)


def measure(folder: Path, names: list[str]) -> None:
    print(f"{len(names)} apps of 3 objects, polled every {_POLL_SECONDS} s")
    with ExitStack() as stack:
        audit = AuditLog(folder)
        kube = stack.enter_context(Kube(folder / "kube", *audit.options))
        harness.install_crds(kube)
        files = {f"{name}/app.yaml": harness.text(*objects_of(name)) for name in names}
        repository = stack.enter_context(GitServer()).repository(files)
        service = stack.enter_context(
            Service(folder / "service", token="bench", webhook_secret="bench")
        )
        site = harness.Site(kube, service, None, None)
        time_kubectl(site, names[:1])  # The API server's first apply of a kind is slow.
        kubectl = time_kubectl(site, names)
        print(f"kubectl apply --server-side: {kubectl:.1f} s")
        flags = "--poll-seconds", str(_POLL_SECONDS)
        reconciler = stack.enter_context(
            harness.Reconciler(folder, kube, service.url, *flags, token="bench")
        )
        standby = stack.enter_context(reconciler.another(folder / "standby.log"))

        def usage(idle: float = 0) -> str:
            pid = reconciler.process.pid
            memory = psutil.Process(pid).memory_info().rss >> 20
            return f"{cpu_seconds(pid) - idle:.1f} CPU-s, {memory} MiB"

        app, idle = site.tenant(), cpu_seconds(reconciler.process.pid)
        audit.take()
        ours = time_reconciler(app, repository, names)
        print(f"first apply: {ours:.1f} s, {usage(idle)}, {len(audit.take())} requests")
        print(target("times kubectl", ours / kubectl, "at most 3", ours <= 3 * kubectl))

        idle = cpu_seconds(reconciler.process.pid)
        time.sleep(_REST_MINUTES * 60)
        requests = audit.take()
        rate = len(requests) / _REST_MINUTES
        print(
            f"{_REST_MINUTES} minutes at rest, with a standby: {usage(idle)}; {summary(requests)}"
        )
        print(target("requests a minute", rate, "under 100", rate < 100))

        drift = max(time_drift(app, name) for name in names[:5])
        print(target("s to undo drift, the slowest of 5", drift, "within 5", drift <= 5))

        idle = cpu_seconds(reconciler.process.pid)
        seconds = time_pruning(app, repository, service, names)
        print(f"one commit that prunes an object of each: {seconds:.1f} s, {usage(idle)}")

        standby.close()
        with reconciler.killed():
            eventually(lambda: held_requests(service) == 0)
            audit.take()
            started = time.monotonic()
        eventually(lambda: held_requests(service) == len(names), _WATCH_SECONDS)
        seconds = time.monotonic() - started
        time.sleep(5)  # A write that the first lists call for would come a moment later.
        requests = audit.take()
        writes = sum(verb in WRITES and resource not in NOT_OBJECTS for verb, resource in requests)
        print(f"restart: {seconds:.1f} s, {usage()}, {len(requests)} requests")
        print(target("writes, other than of the Lease", writes, "0", writes == 0))


def target(unit: str, value: float, goal: str, is_met: bool) -> str:
    return f"  {value:.3g} {unit} (target: {goal}, {'met' if is_met else 'MISSED'})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", type=int, default=1000)
    names = [f"app-{number}" for number in range(parser.parse_args().apps)]
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), names)


if __name__ == "__main__":
    main()
