"""What a measurement needs of a server, and the load that it puts on one."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from benchmarks.apps import App
from benchmarks.usage import Usage
from fetcher.models import Manifest

IN_FLIGHT = 16
KUBE_VERSION = "1.34.0"
NAMESPACE = "team"

Call = Callable[[], bytes]
"""Sends a request that is already encoded, and returns the reply without decoding it."""


class WrongAnswer(Exception):
    """The figures would mean nothing."""


@dataclass(frozen=True)
class Wanted:
    """A folder of a Git repository, or else a chart of a Helm repository."""

    name: str
    url: str
    app: App | None = None
    chart: str = ""
    revision: str = "main"
    login: tuple[str, str] | None = None
    namespace: str = NAMESPACE


class Contender(Protocol):
    usage: Usage

    def prepare(self, wanted: Wanted, fresh: bool = False) -> Call:
        """With `fresh`, the answer must show every push so far."""

    def objects(self, reply: bytes) -> list[Manifest]:
        """Without the annotation that marks them as this server's."""

    def renders(self) -> int:
        """Runs of `helm template` and `kustomize build` so far."""


def timed(call: Call) -> tuple[float, bytes]:
    began = time.perf_counter()
    reply = call()
    return time.perf_counter() - began, reply


def once_each(calls: Sequence[Call]) -> tuple[float, list[bytes]]:
    """The seconds to the last reply, and the replies."""
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        began = time.perf_counter()
        replies = list(pool.map(lambda call: call(), calls))
        return time.perf_counter() - began, replies


def round_and_round(calls: Sequence[Call], seconds: float) -> tuple[int, list[bytes]]:
    """How many replies came, and the last to each call."""
    turns, replies = itertools.count(), [b""] * len(calls)
    end = time.monotonic() + seconds

    def ask() -> None:
        while time.monotonic() < end:
            turn = next(turns) % len(calls)
            replies[turn] = calls[turn]()

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        for caller in [pool.submit(ask) for _ in range(IN_FLIGHT)]:
            caller.result()
    return next(turns), replies


def comparable(manifests: list[Manifest], own_annotation: str = "") -> list[Manifest]:
    """Argo CD leaves the namespace, the order and a chart's tests to its controller."""
    kept = []
    for manifest in manifests:
        metadata = manifest["metadata"]
        metadata.setdefault("namespace", NAMESPACE)
        annotations = metadata.setdefault("annotations", {})
        if own_annotation:
            del annotations[own_annotation]
        if annotations.get("helm.sh/hook") != "test":
            kept.append(manifest)
    return sorted(kept, key=lambda item: (item["kind"], item["metadata"]["name"]))
