"""Tells what happened to a Subscription: in its status, in Events and in the log."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import structlog

from controller.errors import Failure, Unreachable
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.kinds import EVENT, SUBSCRIPTION
from controller.objects import Subscription
from controller.runtime.service import Answer

_MAX_EVENT_LENGTH = 1000
_MAX_STATUS_LENGTH = 4000
_MAX_WARNINGS = 10


class Reporter:
    """Writes only what is news. A report that cannot be written does not fail the work."""

    def __init__(self, api: Api, subscription: Subscription) -> None:
        self._api, self._subscription = api, subscription
        self._log = structlog.get_logger().bind(subscription=str(subscription))
        status = subscription.manifest.get("status") or {}
        self._status = {name: status.get(name) for name in ("phase", "reason", "message")}
        self._warned: set[tuple[str, str]] = set()

    async def applied(self, answer: Answer, is_new: bool) -> None:
        source, result = answer.response.source, answer.result
        reason = "Stale" if source.stale else "Secondary" if source.secondary else "Applied"
        message = (
            f"Applied {len(result.resources)} objects of {source.channel} at {source.revision}"
        )
        if result.skipped:
            message += f"; skipped {len(result.skipped)}, first {result.skipped[0].origin}"
        if answer.degraded:
            message += ". The primary source does not answer; nothing is pruned until it does"
        if is_new or reason != self._status["reason"]:
            await self.event(reason, message, warning=answer.degraded)
        await self._set("Subscribed", reason, message)

    async def blocked(self, answer: Answer) -> None:
        schedule = answer.response.schedule
        end = f"until {_timestamp(schedule.until)}" if schedule.until else "for now"
        await self._announce(
            "Subscribed", schedule.reason or "Blocked", f"Nothing is applied {end}"
        )

    async def failed(self, failure: Failure) -> None:
        await self._announce("Failed", failure.reason, failure.message)

    async def warn(self, answer: Answer) -> None:
        warnings = [(w.code, w.message) for w in answer.response.warnings[:_MAX_WARNINGS]]
        for code, message in warnings:
            if (code, message) not in self._warned:
                await self.event(code, message, warning=True)
        self._warned = set(warnings)

    async def left_alone(self) -> None:
        """The Event's name is fixed, so a restart does not repeat it."""
        message = (
            "spec.placement.local is not true, so this Subscription is for a hub to distribute; "
            "set it to have the Subscription applied to this cluster"
        )
        await self.event("NotLocal", message, suffix=self._subscription.uid)

    async def event(
        self, reason: str, message: str, *, warning: bool = False, suffix: str | None = None
    ) -> None:
        subscription, now = self._subscription, _timestamp(datetime.now(UTC))
        (self._log.warning if warning else self._log.info)(reason, message=message)
        name = f"{subscription.name[:200].rstrip('.-')}.{suffix or secrets.token_hex(8)}"
        event = {
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": SUBSCRIPTION.api_version,
                "kind": SUBSCRIPTION.name,
                "namespace": subscription.namespace,
                "name": subscription.name,
                "uid": subscription.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MAX_EVENT_LENGTH],
            "source": {"component": "channel-fetcher"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with self._trying("Event"), ignoring(409):
            await self._api.create(EVENT.collection(subscription.namespace), event)

    async def _announce(self, phase: str, reason: str, message: str) -> None:
        message = message[:_MAX_STATUS_LENGTH]
        if (reason, message) != (self._status["reason"], self._status["message"]):
            await self.event(reason, message, warning=phase == "Failed")
        await self._set(phase, reason, message)

    async def _set(self, phase: str, reason: str, message: str) -> None:
        status: dict[str, str | None] = {"phase": phase, "reason": reason, "message": message}
        if status != self._status:
            patch = {"status": status | {"lastUpdateTime": _timestamp(datetime.now(UTC))}}
            with self._trying("status"), ignoring(404):
                await self._api.merge(f"{self._subscription.path}/status", patch)
                self._status = status

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ApiError, Unreachable) as error:
            self._log.warning("report not written", report=what, cause=str(error))


def _timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
