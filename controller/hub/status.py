"""Writes the status of a hub's Subscription, and the Events and gauges that go with it.

The phase says, as in OCM, whether the hub could do its own part. The conditions speak for the whole
fleet: a Subscription is ready when every chosen cluster is ready on the newest version.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from controller.errors import first_few, may_pass
from controller.hub.cluster_states import ROLLOUT_UNSUPPORTED, ClusterState, Health
from controller.hub.copies import Plan
from controller.kube.api import ignoring
from controller.kube.health.subscription import (
    DELIVERY_SUSPENDED,
    PROGRESSING,
    SUSPENSIONS,
    Readiness,
    conditions_for,
    mark,
    readiness_of,
)
from controller.kube.kinds import SUBSCRIPTION
from controller.objects import SubscriptionObject, is_later
from controller.runtime.context import ControllerContext
from controller.runtime.events import EventRecorder, timestamp
from controller.runtime.failures import reason_and_message
from controller.runtime.metrics import SubscriptionGauges
from controller.runtime.status_schema import StatusSchema
from fetcher.models import Manifest

PROPAGATED, PROPAGATION_FAILED = "Propagated", "PropagationFailed"

_MAX_CLUSTERS_LISTED = 50
_MAX_MESSAGE_LENGTH = 4000
_FIELDS = """phase reason message conditions observedGeneration fingerprint revision pendingRevision
    clusters"""


@dataclass
class Outcome:
    """Where a pass has left a Subscription."""

    error: Exception | None = None
    plan: Plan = field(default_factory=Plan)
    states: dict[str, ClusterState] = field(default_factory=dict)
    """The chosen clusters. After an error, those that have a work."""
    kept: dict[str, ClusterState] = field(default_factory=dict)
    """The clusters that are no longer chosen, and keep their works for now."""
    suspension: str = ""
    """The reason for which a staged rollout starts no cluster, if there is one."""
    note: str = ""
    has_refused_writes: bool = False

    @cached_property
    def readiness(self) -> Readiness:
        if self.error:
            reason, message = reason_and_message(self.error)
            return Readiness(False, not may_pass(reason), reason, message)
        by_health = {health: self._named(health) for health in Health}
        if failed := by_health[Health.FAILED]:
            if any(self.states[name].reason == ROLLOUT_UNSUPPORTED for name in failed):
                reason = ROLLOUT_UNSUPPORTED
            else:
                reason = "RolloutHalted" if self.plan.halted_by else "ClustersFailed"
            opening = "the rollout is halted by " if self.plan.halted_by else ""
            return Readiness(False, True, reason, opening + self._describe(failed))
        if moving := by_health[Health.PROGRESSING]:
            return Readiness(False, False, PROGRESSING, self._describe(moving))
        if held := by_health[Health.SUSPENDED]:
            return Readiness(False, False, self.states[held[0]].reason, self._describe(held))
        if offline := by_health[Health.OFFLINE]:
            return Readiness(False, False, "ClustersOffline", self._describe(offline))
        if waiting := by_health[Health.WAITING]:
            message = f"the newest version has yet to reach {first_few(waiting)}"
            return Readiness(False, False, self.suspension or PROGRESSING, message)
        return Readiness(True, False, PROPAGATED, self.summary)

    @property
    def summary(self) -> str:
        ready = Counter(state.health for state in self.states.values())[Health.READY]
        count = f"Ready on {ready} of {len(self.states)} clusters" if self.states else ""
        kept = f"Kept on {first_few(sorted(self.kept))} for now" if self.kept else ""
        return ". ".join(filter(None, (count or "No cluster is chosen", kept, self.note)))

    def _named(self, health: Health) -> list[str]:
        return sorted(name for name, state in self.states.items() if state.health is health)

    def _describe(self, clusters: list[str]) -> str:
        alike: dict[str, list[str]] = {}
        for name in clusters:
            state = self.states[name]
            alike.setdefault(f"({state.reason}): {state.message.rstrip('.')}", []).append(name)
        texts = [f"{first_few(names)} {why}" for why, names in alike.items()]
        return first_few(texts, "; ")[: _MAX_MESSAGE_LENGTH - 500]


class HubStatus:
    """Reports on one Subscription. It writes only what differs, so a restart writes nothing."""

    def __init__(
        self, context: ControllerContext, schema: StatusSchema, subscription: SubscriptionObject
    ) -> None:
        self._context, self._schema, self._stored = context, schema, subscription
        self._events = EventRecorder(context, subscription)
        self._told = readiness_of(subscription)
        # Under a CRD that drops the fingerprint, a status is taken to answer what was found.
        self._answered = self._status.get("fingerprint") or subscription.fingerprint

    @property
    def _status(self) -> Manifest:
        return self._stored.manifest.get("status") or {}

    @property
    def is_the_hubs(self) -> bool:
        return self._status.get("phase") in (PROPAGATED, PROPAGATION_FAILED)

    def observe(self, subscription: SubscriptionObject) -> None:
        versions = (s.manifest["metadata"]["resourceVersion"] for s in (subscription, self._stored))
        if is_later(*versions):
            self._stored = subscription

    def answers(self, subscription: SubscriptionObject) -> bool:
        return self.is_the_hubs and self._answered == subscription.fingerprint

    async def withdraw_ready(self, subscription: SubscriptionObject) -> None:
        """After an edit, `kubectl wait` must not find the `Ready` from before it."""
        if self._told.is_ready and self.is_the_hubs and not self.answers(subscription):
            readiness = Readiness(False, False, PROGRESSING, "an edit has yet to be sent")
            await self._publish(subscription, readiness, mark(PROGRESSING, False), {})

    async def report(self, subscription: SubscriptionObject, outcome: Outcome) -> None:
        readiness, plan = outcome.readiness, outcome.plan
        opening = ""
        if not (outcome.error or readiness.is_ready):
            opening = f"{outcome.summary}. {mark(readiness.reason, readiness.is_stalled)}"
        fields: Manifest = {"clusters": _listed(outcome.states | outcome.kept) or None}
        if not outcome.error:
            fields |= {"revision": plan.revision, "pendingRevision": plan.pending_revision}
        phase = PROPAGATION_FAILED if outcome.error else PROPAGATED
        is_news = readiness.reason not in (PROGRESSING, self._told.reason)
        await self._publish(subscription, readiness, opening, fields, phase)
        self._answered = subscription.fingerprint
        if is_news:
            is_warning = readiness.is_stalled or bool(outcome.error)
            await self._events.record(readiness.reason, readiness.message, warning=is_warning)

    async def clear(self) -> None:
        """Take the hub's status off a Subscription that is no longer the hub's."""
        self._context.metrics.subscriptions.pop(self._stored.key, None)
        if self.is_the_hubs:
            # The version keeps this from erasing what a reconciler has written since.
            version = self._stored.manifest["metadata"]["resourceVersion"]
            with ignoring(409):
                await self._write(dict.fromkeys(_FIELDS.split()), resourceVersion=version)

    async def _publish(
        self,
        subscription: SubscriptionObject,
        readiness: Readiness,
        opening: str,
        further: Manifest,
        phase: str = PROPAGATED,
    ) -> None:
        is_suspended = subscription.is_paused or readiness.reason == "TimeWindow"
        self._context.metrics.subscriptions[subscription.key] = SubscriptionGauges(
            readiness.is_ready, readiness.is_stalled, is_suspended, readiness.reason
        )
        message = (opening + readiness.message)[:_MAX_MESSAGE_LENGTH]
        fields: Manifest = {"phase": phase, "reason": readiness.reason, "message": message}
        if await self._schema.keeps_conditions():
            generation = subscription.manifest["metadata"].get("generation")
            is_held = readiness.reason in (*SUSPENSIONS, DELIVERY_SUSPENDED)
            is_reconciling = not (readiness.is_ready or readiness.is_stalled or is_held)
            conditions = conditions_for(readiness, is_reconciling, generation, self._status, _now())
            fields |= further | {
                "observedGeneration": generation,
                "fingerprint": subscription.fingerprint,
                "conditions": conditions,
            }
        await self._write(fields)
        self._told = readiness

    async def _write(self, fields: Manifest, **preconditions: str) -> None:
        if any(self._status.get(name) != value for name, value in fields.items()):
            metadata = {"uid": self._stored.uid, **preconditions}
            patch = {"metadata": metadata, "status": fields | {"lastUpdateTime": _now()}}
            with ignoring(404):
                path = f"{SUBSCRIPTION.path(*self._stored.key)}/status"
                self.observe(SubscriptionObject(await self._context.api.merge(path, patch)))


def _listed(states: dict[str, ClusterState]) -> list[Manifest]:
    order = list(Health)
    names = (name for name, state in states.items() if state.health is not Health.READY)
    first = sorted(names, key=lambda name: (order.index(states[name].health), name))
    return [
        {"name": name, "health": str(s.health), "reason": s.reason, "message": s.message}
        for name, s in ((name, states[name]) for name in first[:_MAX_CLUSTERS_LISTED])
    ]


def _now() -> str:
    return timestamp(datetime.now(UTC))
