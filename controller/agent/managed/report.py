"""Writes the cluster's SubscriptionReport on the hub, which OCM's tools and its hub read.

The results come from the copies' stored statuses, so a restart finds nothing to write. Hubs write
to the same report, so it is read before each write. It is not watched, since two writers that
disagree would then take turns without end.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import structlog

from controller.agent.managed.connection import unreachable
from controller.agent.managed.copy import HubCopy
from controller.errors import ClusterUnreachable
from controller.kube.api import Api, ApiError
from controller.kube.health.model import Fields
from controller.kube.health.subscription import SUSPENSIONS, readiness_in
from controller.kube.ocm import REPORT, blank_cluster_report
from controller.objects import host_of
from controller.runtime.waiting import retry_on_conflict

log = structlog.get_logger()

_GATHER_SECONDS = 2
_RECHECK_SECONDS = 600
_MAX_RETRY_SECONDS = 300
_HELD = "DependencyNotReady", "DependencyNotFound"

Results = dict[str, str | None]
"""For the hub's name of each copy, its result, or None if it has none to tell at present."""


class ClusterReport:
    """`copies` gives the copies, or None while it is unknown which the hub has sent."""

    def __init__(
        self, hub: Api, cluster: str, copies: Callable[[], Iterable[HubCopy] | None]
    ) -> None:
        self._hub, self._cluster, self._copies = hub, cluster, copies
        self._is_due = asyncio.Event()

    def review(self) -> None:
        self._is_due.set()

    async def run(self) -> None:
        written: Results | None = None
        delay: float = _GATHER_SECONDS
        while True:
            await asyncio.sleep(delay)
            self._is_due.clear()
            if (copies := self._copies()) is not None:
                results = {host_of(copy.manifest): _result(copy) for copy in copies}
                if results != written and not await self._try_to_write(results):
                    delay = min(delay * 2, _MAX_RETRY_SECONDS)
                    continue
                written, delay = results, _GATHER_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), _RECHECK_SECONDS)
                continue
            written = None  # Somebody may have deleted the report.

    async def _try_to_write(self, results: Results) -> bool:
        try:
            await retry_on_conflict(lambda: self._write(results))
        except (ApiError, ClusterUnreachable) as error:
            log.warning("report not written", report=REPORT.name, cause=unreachable(error).message)
            return False
        return True

    async def _write(self, results: Results) -> None:
        path = REPORT.path(self._cluster, self._cluster)
        stored = await self._hub.find(path)
        earlier = {item.get("source"): item for item in (stored or {}).get("results") or []}
        wanted = {
            source: item
            for source, item in earlier.items()
            if source in results or item.get("result") == "propagationFailed"
        }
        now = {"seconds": int(time.time()), "nanos": 0}
        for source, result in sorted(results.items()):
            if result and result != wanted.get(source, {}).get("result"):
                wanted[source] = {"source": source, "result": result, "timestamp": now}
        if wanted == earlier:
            return
        if stored:
            await self._hub.update(path, stored | {"results": list(wanted.values())})
        else:
            report = blank_cluster_report(self._cluster) | {"results": list(wanted.values())}
            await self._hub.create(REPORT.collection(self._cluster), report)


def _result(copy: HubCopy) -> str | None:
    status = copy.manifest.get("status") or {}
    is_suspended = status.get("reason") in SUSPENSIONS and not readiness_in(Fields(status)).is_ready
    if is_suspended or status.get("reason") in _HELD:
        return None
    return {"Subscribed": "deployed", "Failed": "failed"}.get(status.get("phase", ""))
