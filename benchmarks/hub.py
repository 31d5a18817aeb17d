"""Measures the hub: placing apps beside a bare client, at rest, and after a restart.

Run `python -m benchmarks.hub`. Each app is a tenant's Subscription with its own namespace, Channel
and Placement, on a folder of one Git repository. Every second one is staged, with `type: All`. A
cluster is a ManagedCluster and a namespace. Requests are counted in the API server's audit log.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.reconciler import objects_of, summary, target
from benchmarks.report import hardware, positive
from benchmarks.usage import Usage
from controller.kube.ocm import WORK
from tests.controller import harness
from tests.controller.fleet import Fleet
from tests.controller.fleet.clusters import TOKEN
from tests.controller.fleet.hub import USER, HubController, answer_work
from tests.servers.git import GitServer
from tests.support.objects import OCM

_POLL_SECONDS = 60
_LONGEST_WAIT_SECONDS = 1800
_QUIET_SECONDS = 5
_QUIET_CPU_SECONDS = 0.25
_MAX_MIB = 500
_LINEAR_MARGIN = 1.2


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: float
    requests: list[tuple[str, str]]

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU-s, at most {self.mib:.0f} MiB, "
            f"{len(self.requests)} requests ({summary(self.requests)})"
        )


class Stage:
    """A fresh API server with these clusters, and a hub controller that has yet to be started."""

    def __init__(self, fleet: Any, clusters: int) -> None:
        self.fleet, self.hub = fleet, fleet.hub
        self.clusters = [f"cluster-{number:04}" for number in range(clusters)]
        _in_parallel(self.hub.join, self.clusters)
        flags = "--poll-seconds", str(_POLL_SECONDS)
        self.controller = HubController(
            fleet.folder, self.hub.kube, fleet.service.url, *flags, token=TOKEN
        )
        self.requests = self.hub.audit.of(USER)

    def works_of(self, cluster: str) -> list[dict[str, Any]]:
        return list(harness.Space(self.hub.kube, cluster).list(WORK.name).values())

    def count_works(self) -> int:
        """It asks for one work only, so as to take little CPU from what is being measured."""
        url = self.hub.kube.url + WORK.collection()
        page = self.hub.kube.http.get(url, params={"limit": 1}).json()
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def measure(self, work: Callable[[], object]) -> Cost:
        usage = Usage(self.controller.process.pid)
        self.requests.take()
        started, idle = time.monotonic(), usage.cpu_seconds()
        work()
        seconds, cpu_seconds = time.monotonic() - started, usage.cpu_seconds() - idle
        return Cost(seconds, cpu_seconds, usage.peak_mib(), self.requests.take())

    def settle(self) -> None:
        """Wait until the hub has been idle for a while, so that no write is still to come."""
        usage = Usage(self.controller.process.pid)

        def is_idle() -> bool:
            before = usage.cpu_seconds()
            time.sleep(_QUIET_SECONDS)
            return usage.cpu_seconds() - before < _QUIET_CPU_SECONDS

        _wait(is_idle, "the hub comes to rest")


@contextmanager
def staged(clusters: int) -> Iterator[Stage]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Fleet(Path(folder), [], controller=False) as fleet,
    ):
        yield Stage(fleet, clusters)


def _in_parallel(function: Callable[[Any], object], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(function, items))


def _wait(check: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while not check():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting until {what}")
        time.sleep(0.2)


def _await_each(apps: list[Any], check: Callable[[dict[str, Any]], bool], what: str) -> None:
    for app in apps:
        _wait(lambda app=app: check(app.status), f"{app.key} is {what}")  # type: ignore[misc]


def _is_ready(status: dict[str, Any]) -> bool:
    return any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions", []))


def place(stage: Stage, stack: ExitStack, count: int) -> tuple[Cost, list[Any], Any]:
    """Time it from creating the first Subscription until all works exist and all are Propagated."""
    names = [f"app-{number}" for number in range(count)]
    files = {f"{name}/app.yaml": harness.text(*objects_of(name)) for name in names}
    repository = stack.enter_context(GitServer()).repository(files)
    apps, subscriptions = [stage.hub.tenant(name) for name in names], {}
    for number, app in enumerate(apps):
        marks = {"git-path": app.name} | ({} if number % 2 else {"rollout": "type: All"})
        spec = {"placement": app.decide(stage.clusters)}
        channel, subscriptions[app] = app.objects(repository, at=marks, spec=spec)
        app.create(channel)
    stack.enter_context(stage.controller)
    _wait(lambda: stage.controller.logged("leading"), "the hub leads")
    stage.settle()

    def subscribe() -> None:
        _in_parallel(lambda app: app.create(subscriptions[app]), apps)
        _await_each(apps, lambda status: status.get("phase") == "Propagated", "Propagated")
        _wait(lambda: stage.count_works() == count * len(stage.clusters), "all works exist")

    return stage.measure(subscribe), apps, repository


def save_works(stage: Stage, file: Path) -> None:
    """Store the works as the hub sent them, in the form that the bare client reads."""
    with file.open("w") as lines:
        for cluster in stage.clusters:
            for work in stage.works_of(cluster):
                kept = ("name", "namespace", "labels", "annotations")
                work["metadata"] = {k: v for k, v in work["metadata"].items() if k in kept}
                print(WORK.collection(cluster), json.dumps(work, separators=(",", ":")), file=lines)


def run_bare_client(clusters: int, works: Path, count: int) -> Cost:
    with staged(clusters) as stage:
        command = [sys.executable, "-m", "benchmarks.hub_bare", stage.controller.kubeconfig, works]
        seconds, cpu_seconds, mib = map(float, subprocess.check_output(command).split())
        if stage.count_works() != count:
            raise SystemExit("the bare client did not create every work")
        return Cost(seconds, cpu_seconds, mib, stage.requests.take())


def report_ready(stage: Stage, apps: list[Any]) -> None:
    def answer(cluster: str) -> None:
        for work in stage.works_of(cluster):
            answer_work(stage.hub.kube, work)

    _in_parallel(answer, stage.clusters)
    _await_each(apps, _is_ready, "Ready")


def push(stage: Stage, app: Any, repository: Any) -> None:
    """Change one app's files, and wait until its status says that the commit is on its way."""
    commit = repository.commit({f"{app.name}/app.yaml": harness.text(*objects_of("changed"))})
    headers = {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": TOKEN}
    event = {"object_kind": "push", "project": {"git_http_url": repository.url}}
    stage.fleet.service.call("POST", "/v1/webhook", headers, json=event).raise_for_status()
    _await_each([app], lambda status: status.get("pendingRevision") == commit, "rolling out")

    def pins() -> set[str]:
        marks = (copy["metadata"]["annotations"] for copy in app.copies.values())
        return {each[f"{OCM}/git-desired-commit"] for each in marks}

    _wait(lambda: pins() == {commit}, "every copy is pinned to the commit")


def no_writes(stage: Stage) -> str:
    writes = Counter(f"{write.verb} {write.resource}" for write in stage.hub.writes())
    unit = "writes, other than of the Lease" + (f": {dict(writes)}" if writes else "")
    return target(unit, writes.total(), "0", not writes)


def after_placing(stage: Stage, apps: list[Any], repository: Any, rest_seconds: int) -> float:
    """Print what the later steps cost, and return the most memory that the hub has used."""
    print(f"every cluster reports Ready: {stage.measure(lambda: report_ready(stage, apps))}")
    stage.settle()
    stage.hub.writes()
    rest = stage.measure(lambda: time.sleep(rest_seconds))
    print(f"at rest: {rest}\n{no_writes(stage)}")

    with stage.controller.killed():
        stage.requests.take()
        terms = len(stage.controller.logged("leading"))
    _wait(lambda: len(stage.controller.logged("leading")) > terms, "the hub leads again")
    stage.settle()
    usage = Usage(stage.controller.process.pid)
    print(
        f"restart: {usage.cpu_seconds():.1f} CPU-s, at most {usage.peak_mib():.0f} MiB, "
        f"{len(stage.requests.take())} requests\n{no_writes(stage)}"
    )

    print(f"a commit to one staged app: {stage.measure(lambda: push(stage, apps[0], repository))}")
    stage.settle()
    own = {(cluster, work["metadata"]["name"]) for cluster, work in apps[0].works.items()}
    written = [(w.namespace, w.name) for w in stage.hub.writes() if w.resource == WORK.plural]
    others = sum(key not in own for key in written)
    unit = f"writes of other apps' works, beside {len(written) - others} of its own"
    print(target(unit, others, "0", set(written) == own))
    return max(rest.mib, usage.peak_mib())


def measure(folder: Path, apps: int, clusters: int, rest_seconds: int) -> None:
    print(f"{hardware()}\n{apps} apps on {clusters} clusters, polled every {_POLL_SECONDS} s")
    with staged(clusters) as stage, ExitStack() as stack:
        ours, placed, repository = place(stage, stack, apps)
        print(f"placing: {ours}")
        save_works(stage, works := folder / "works")
        mib = after_placing(stage, placed, repository, rest_seconds)
        print(target("MiB at most, in any step", mib, f"under {_MAX_MIB}", mib < _MAX_MIB))

    bare = run_bare_client(clusters, works, apps * clusters)
    ratio = ours.seconds / bare.seconds
    print(f"the bare client: {bare}")
    print(target("times the bare client, for placing", ratio, "at most 2", ratio <= 2))

    few = max(1, clusters // 10)
    with staged(few) as stage, ExitStack() as stack:
        small = place(stage, stack, apps)[0]
    print(f"placing on {few} clusters: {small}")
    growth = (ours.seconds / clusters) / (small.seconds / few)
    unit = f"times as long for each work on {clusters} clusters as on {few}"
    print(target(unit, growth, f"at most {_LINEAR_MARGIN}", growth <= _LINEAR_MARGIN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", type=positive, default=50)
    parser.add_argument("--clusters", type=positive, default=500)
    parser.add_argument("--rest-seconds", type=positive, default=2 * _POLL_SECONDS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), given.apps, given.clusters, given.rest_seconds)


if __name__ == "__main__":
    main()
