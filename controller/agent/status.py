"""Turns the outcome of a reconcile pass into the Subscription's status and an Event."""

import traceback
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from controller.errors import ReconcileError
from controller.inventory.model import Inventory
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.kinds import SUBSCRIPTION
from controller.kube.watches import short_hash
from controller.objects import SubscriptionObject, is_later
from controller.runtime.events import EventRecorder, best_effort, timestamp
from controller.runtime.service import Answer
from fetcher.errors import FetcherError

log = structlog.get_logger()

_MAX_MESSAGE_LENGTH = 4000
_MAX_WARNINGS = 10


class Caveat(NamedTuple):
    """A way in which the cluster differs from the source, although the rollout succeeded."""

    reason: str
    message: str


class StatusReporter:
    """Reports on one Subscription. An outcome that repeats the last one is not written again."""

    def __init__(self, api: Api, subscription: SubscriptionObject, events: EventRecorder) -> None:
        self._api, self._subscription, self._events = api, subscription, events
        self._status: dict[str, str | None] = {}
        self._version = ""
        self._warned: set[str] | None = None
        self.observe(subscription)

    def observe(self, subscription: SubscriptionObject) -> None:
        """Take note of the stored status, which a replaced leader may have overwritten."""
        if is_later(version := subscription.manifest["metadata"]["resourceVersion"], self._version):
            status, self._version = subscription.manifest.get("status") or {}, version
            self._status = {name: status.get(name) for name in ("phase", "reason", "message")}

    async def applied(self, answer: Answer, is_new: bool, caveats: Sequence[Caveat]) -> None:
        """Report a finished rollout. `is_new` says that it was the first one of this digest."""
        source, result = answer.response.source, answer.result
        reason = "Stale" if source.stale else "Secondary" if source.secondary else "Applied"
        message = (
            f"Applied {len(result.resources)} objects of {source.channel} at {source.revision}"
        )
        if result.skipped:
            message += f"; skipped {len(result.skipped)}, first {result.skipped[0].origin}"
        if answer.degraded:
            message += ". The primary source does not answer; nothing is pruned until it does"
        if caveats:
            reason = reason if answer.degraded else caveats[0].reason
            message = ". ".join([message, *(caveat.message for caveat in caveats)])
            message = message[:_MAX_MESSAGE_LENGTH]
        if is_new or reason != self._status["reason"]:
            await self._events.record(reason, message, warning=reason != "Applied")
        await self._write_status("Subscribed", reason, message)

    async def blocked(self, answer: Answer) -> None:
        """Report that a pause or a time window holds the answer back."""
        schedule = answer.response.schedule
        end = f"until {timestamp(schedule.until)}" if schedule.until else "for now"
        await self._report("Subscribed", schedule.reason or "Blocked", f"Nothing is applied {end}")

    async def failed(self, error: Exception) -> None:
        await self._report("Failed", *reason_and_message(error))

    async def warn(self, answer: Answer, own: Sequence[str], inventory: Inventory) -> None:
        """Record an Event for each new warning, be it the service's or the reconciler's `own`.

        The inventory notes them, so that a restart repeats none. The caller saves it.
        """
        warnings = [(w.code, w.message) for w in answer.response.warnings[:_MAX_WARNINGS]]
        warnings += [("SettingIgnored", message) for message in own[:_MAX_WARNINGS]]
        known = set(inventory.warnings) if self._warned is None else self._warned
        hashed = {short_hash(warning): warning for warning in warnings}
        for key, (code, message) in hashed.items():
            if key not in known:
                await self._events.record(code, message, warning=True)
        self._warned, inventory.warnings = set(hashed), sorted(hashed)

    async def not_local(self) -> None:
        """Say why the Subscription is ignored. The Event's fixed name keeps it from repeating."""
        message = (
            "spec.placement.local is not true, so this Subscription is for a hub to distribute; "
            "set it to have the Subscription applied to this cluster"
        )
        await self._events.record("NotLocal", message, suffix=self._subscription.uid)

    async def _report(self, phase: str, reason: str, message: str) -> None:
        message = message[:_MAX_MESSAGE_LENGTH]
        if (reason, message) != (self._status["reason"], self._status["message"]):
            await self._events.record(reason, message, warning=phase == "Failed")
        await self._write_status(phase, reason, message)

    async def _write_status(self, phase: str, reason: str, message: str) -> None:
        status: dict[str, str | None] = {"phase": phase, "reason": reason, "message": message}
        if status != self._status:
            patch = {"status": status | {"lastUpdateTime": timestamp(datetime.now(UTC))}}
            with best_effort("status", self._subscription), ignoring(404):
                path = f"{SUBSCRIPTION.path(*self._subscription.key)}/status"
                self.observe(SubscriptionObject(await self._api.merge(path, patch)))


def reason_and_message(error: Exception) -> tuple[str, str]:
    """What the status says of an error. An unexpected error's traceback is logged."""
    if isinstance(error, ReconcileError):
        return error.reason, error.message
    if isinstance(error, FetcherError):
        return error.code, error.detail
    if isinstance(error, ApiError):
        # This text is safe to show: the Applier converts every error about a delivered object,
        # and the remaining calls send no secret values.
        return "ClusterError", error.text
    # The exception's own text is left out, because it may quote a manifest.
    frames = traceback.format_tb(error.__traceback__)
    log.error("defect", error=type(error).__name__, traceback="".join(frames))
    return "InternalError", "the reconciler hit an unexpected error; its log has the traceback"
