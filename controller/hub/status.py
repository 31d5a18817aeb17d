"""Writes the status of a hub's Subscription, and the Events and gauges that go with it.

The phase says, as in OCM, whether the hub could do its own part. The conditions speak for the whole
fleet: a Subscription is ready when every chosen cluster is ready on the newest version.
"""

from datetime import UTC, datetime

from controller.hub.cluster_states import ClusterState, Health
from controller.hub.outcome import PROPAGATED, Outcome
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
from controller.runtime.metrics import SubscriptionGauges
from controller.runtime.status_schema import StatusSchema
from controller.runtime.waiting import Interrupted
from fetcher.models import Manifest

PROPAGATION_FAILED = "PropagationFailed"

_MAX_CLUSTERS_LISTED = 50
_MAX_MESSAGE_LENGTH = 4000
_FIELDS = """phase reason message conditions observedGeneration fingerprint revision pendingRevision
    clusters"""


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
        fields: Manifest = {"clusters": _listed(outcome.kept | outcome.states) or None}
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
                return
            raise Interrupted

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
