"""Times the reconciler on Subscriptions created at once, beside `kubectl apply` of their objects.

Run `python -m benchmarks.reconciler`. Each app is a folder of one Git repository, with a ConfigMap,
a Service and a Deployment. The service starts with an empty cache, and the Subscriptions are a
tenant's, so every write is impersonated.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from tests.controller import harness
from tests.servers.git import GitServer
from tests.servers.kube import Kube
from tests.support.objects import OCM
from tests.support.service import Service

_WATCH_SECONDS = 300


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


def time_reconciler(site: Any, repository: Any, names: list[str]) -> float:
    """Return the seconds from creating the first Subscription until all are Subscribed."""
    app = site.tenant()
    channel, model = app.objects(repository)
    app.create(channel)
    subscriptions = [
        harness.manifest("Subscription", name, None, {f"{OCM}/git-path": name}, spec=model["spec"])
        for name in names
    ]
    started = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(app.create, subscriptions))
    await_subscribed(site.kube, app.namespace, set(names))
    seconds = time.monotonic() - started
    for kind in ("ConfigMap", "Service", "Deployment"):
        if set(app.list(kind)) != set(names):
            raise SystemExit(f"not every {kind} was applied")
    return seconds


def await_subscribed(kube: Any, namespace: str, waiting: set[str]) -> None:
    """Watch until all are Subscribed. Polling would take CPU from what is being measured."""
    url = f"{kube.url}/apis/{OCM}/v1/namespaces/{namespace}/subscriptions"
    params = {"watch": 1, "timeoutSeconds": _WATCH_SECONDS}
    with kube.http.get(url, params=params, stream=True) as events:
        for line in events.iter_lines():
            subscription = json.loads(line)["object"]
            if subscription.get("status", {}).get("phase") == "Subscribed":
                waiting.discard(subscription["metadata"]["name"])
            if not waiting:
                return
    raise SystemExit(f"{len(waiting)} Subscriptions were not applied")


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def measure(folder: Path, names: list[str]) -> None:
    with ExitStack() as stack:
        kube = stack.enter_context(Kube(folder / "kube"))
        harness.install_crds(kube)
        files = {f"{name}/app.yaml": harness.text(*objects_of(name)) for name in names}
        repository = stack.enter_context(GitServer()).repository(files)
        service = stack.enter_context(Service(folder / "service", token="bench"))
        site = harness.Site(kube, service, None, None)
        time_kubectl(site, names[:1])  # The API server's first apply of a kind is slow.
        kubectl = time_kubectl(site, names)
        reconciler = stack.enter_context(
            harness.Reconciler(folder, kube, service.url, token="bench")
        )
        pid = reconciler.process.pid
        idle = cpu_seconds(pid)
        ours = time_reconciler(site, repository, names)
        cpu, memory = cpu_seconds(pid) - idle, psutil.Process(pid).memory_info().rss >> 20
    print(f"{len(names)} apps of 3 objects")
    print(f"kubectl apply --server-side  {kubectl:5.1f} s")
    print(f"reconciler                   {ours:5.1f} s ({cpu:.1f} CPU-s, {memory} MiB)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", type=int, default=100)
    names = [f"app-{number}" for number in range(parser.parse_args().apps)]
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), names)


if __name__ == "__main__":
    main()
