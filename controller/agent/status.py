"""Writes a Subscription's status, and the Events and gauges that go with it.

Passes report their `Standing`. The objects' health changes between passes too, so `publish` may be
called at any time. It joins the latest standing with the present health, and writes only if that
differs from what is stored. A restart therefore writes nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import structlog

from controller.agent.conditions import MAX_MESSAGE_LENGTH, Verdict
from controller.agent.managed.copy import ForHub
from controller.agent.ocm_status import OcmStatus
from controller.agent.standing import Standing, progressing, reason_and_message
from controller.apply.applier import ApplyContext
from controller.apply.health import find_unhealthy, watch_objects
from controller.inventory.model import Inventory
from controller.kube.api import ignoring
from controller.kube.health.subscription import (
    PROGRESSING,
    SUSPENSIONS,
    UNHEALTHY,
    Readiness,
    readiness_of,
)
from controller.kube.kinds import SUBSCRIPTION
from controller.kube.watches import short_hash
from controller.objects import SubscriptionObject, is_later
from controller.runtime.context import ControllerContext
from controller.runtime.events import EventRecorder, best_effort, timestamp
from controller.runtime.metrics import SubscriptionGauges
from controller.runtime.service import Answer
from controller.runtime.status_schema import StatusSchema
from fetcher.models import Manifest, Notice

log = structlog.get_logger()

# Changes are gathered for this long, which limits how often a busy workload causes a write.
_GATHER_SECONDS = 1
_MAX_RETRY_SECONDS = 60
# Many new Subscriptions at once queue for some seconds, which must not cost a write for each.
_SLOW_SECONDS = 20
_MAX_WARNINGS = 10
_MAX_WARNING_LENGTH = 1000
_HEALTH_FIELDS = ("conditions", "unhealthy", "observedGeneration", "fingerprint", "pendingRevision")


class StatusReporter:
    """Reports on one Subscription."""

    def __init__(
        self,
        runtime: ControllerContext,
        apply: ApplyContext,
        schema: StatusSchema,
        subscription: SubscriptionObject,
    ) -> None:
        self._runtime, self._apply, self._schema = runtime, apply, schema
        self._present, self._name = subscription, str(subscription)
        self.events = EventRecorder(runtime, subscription)
        self.ocm_status = OcmStatus(runtime, apply)
        self.on_readiness: Callable[[], None] = lambda: None
        """Called when the Subscription has become ready, or is no longer so."""
        self.lags: Callable[[str], bool] = lambda name: False
        """Whether the stored `Ready` of a Subscription that this one delivers is outdated."""
        self.has_new_inputs = False
        """Its Channel or values have changed, which no fingerprint shows, and a pass is due."""
        self.delivered_version = ""
        """The resourceVersion that a deliverer has left it with. The informer may lag behind."""
        self._is_due = asyncio.Event()
        self._stored: Manifest = {}
        self._version, self._failures = "", 0
        self._latest: tuple[Standing, SubscriptionObject] | None = None
        self._warned: set[str] | None = None
        self._writing = asyncio.Lock()
        self.observe(subscription)
        # Under a CRD that drops the fingerprint, a status is taken to answer what was found.
        self._answered = self._stored.get("fingerprint") or subscription.fingerprint
        self._told, self._was_ready = readiness_of(subscription), False
        if subscription.is_local:
            self._set_gauges(self._told, self.reason in SUSPENSIONS)

    @property
    def reason(self) -> str | None:
        """The reason of the stored status, if there is one."""
        return self._stored.get("reason")

    @property
    def is_settled(self) -> bool:
        """Whether it was last told to be ready, and nothing has been asked of it since."""
        has_news = self.has_new_inputs or is_later(self.delivered_version, self._version)
        return self._told.is_ready and self.answers(self._present) and not has_news

    def answers(self, subscription: SubscriptionObject) -> bool:
        """Whether there is a status, and it is about this spec and these annotations."""
        return bool(self.reason) and self._answered == subscription.fingerprint

    def readiness(self) -> Readiness | None:
        """The readiness at this very moment, or None until a pass has reported."""
        verdict = self._verdict()
        return verdict.readiness if verdict else None

    def observe(self, subscription: SubscriptionObject) -> None:
        """Take note of the stored status, which a replaced leader may have overwritten."""
        if is_later(version := subscription.manifest["metadata"]["resourceVersion"], self._version):
            self._stored, self._version = subscription.manifest.get("status") or {}, version
            self._present = subscription
        # A copy changes with its work too, and then keeps its version.
        self._present = self._runtime.interpret(self._present.stored)

    def review(self) -> None:
        """Have the status checked soon, because something that it depends on has changed."""
        self._is_due.set()

    async def run(self) -> None:
        """Publish after each `review`, and after a write that failed, until cancelled."""
        while True:
            await self._is_due.wait()
            await asyncio.sleep(min(_GATHER_SECONDS * 2**self._failures, _MAX_RETRY_SECONDS))
            self._is_due.clear()
            try:
                await self.publish()
            except Exception as error:
                log.warning(reason_and_message(error)[0], subscription=self._name)

    async def report(
        self, standing: Standing, answered: SubscriptionObject, is_new: bool = False
    ) -> None:
        """Report a pass's outcome. `is_new` says that it ended the first rollout of a digest."""
        message = standing.message or (standing.obstacle.message if standing.obstacle else "")
        # The message of a success names the revision, and a new one alone is worth no Event.
        is_same = standing.reason == self.reason and (
            standing.digest or message[: MAX_MESSAGE_LENGTH // 3] in self._stored.get("message", "")
        )
        if standing.reason != PROGRESSING and (is_new or not is_same):
            is_normal = standing.reason in ("Applied", "DependencyNotReady")
            is_normal |= standing.is_suspended and standing.phase != "Failed"
            await self.events.record(standing.reason, message, warning=not is_normal)
        await watch_objects(self._apply, self._name)
        self._latest, self._answered = (standing, answered), answered.fingerprint
        await self.publish()

    def announcer(
        self, answered: SubscriptionObject, work: str, revision: str | None = None
    ) -> Callable[[str], Awaitable[None]]:
        """A function that reports this work as under way, with what it waits for, if anything."""

        async def announce(awaited: str) -> None:
            activity = f"{work}, and waiting for {awaited}" if awaited else work
            await self.report(progressing(activity, revision), answered)

        return announce

    @contextmanager
    def telling_if_slow(self, answered: SubscriptionObject) -> Iterator[None]:
        """Say that the service is being asked, if that takes long and the status would be blank."""

        def tell() -> None:
            if not (self._latest or self.answers(answered)):
                self._latest = progressing("waiting for the source to be resolved"), answered
                self.review()

        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, tell)
        try:
            yield
        finally:
            timer.cancel()

    async def publish(self) -> None:
        """Bring the stored status and the gauges into line with the standing and the health."""
        async with self._writing:
            if not (verdict := self._verdict()):
                return
            readiness = verdict.readiness
            self._set_gauges(readiness, verdict.standing.is_suspended)
            if readiness.is_ready != self._was_ready:
                self._was_ready = readiness.is_ready
                self.on_readiness()
            await self._record_health(readiness)
            self._failures = min(self._failures + 1, 10)
            with best_effort("status", self._present):
                fields, now = verdict.basic_fields(), timestamp(datetime.now(UTC))
                if await self._schema.keeps_conditions():
                    fields |= verdict.further_fields(self._stored, now)
                await self._write(fields, now)
                self._failures = 0
            if self._failures:
                self.review()
            if not self._present.is_deleted:
                await self.ocm_status.write(verdict, self._stored.get("phase"))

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
                await self.events.record(code, message, warning=True)
        self._warned, inventory.warnings = set(hashed), sorted(hashed)
        inventory.notices = [
            Notice(code=code, message=message[:_MAX_WARNING_LENGTH])
            for code, message in hashed.values()
        ]

    async def not_local(self) -> None:
        """Say why the Subscription is ignored. The Event's fixed name keeps it from repeating."""
        message = (
            "spec.placement.local is not true, so this Subscription is for a hub to distribute; "
            "set it to have the Subscription applied to this cluster"
        )
        # On a hub that manages itself, the hub's controller reports on these.
        is_hubs = isinstance(self._present, ForHub)
        if not is_hubs:
            await self.events.record("NotLocal", message, suffix=self._present.uid)
        async with self._writing:
            self._latest, self._was_ready = None, False
            self._runtime.metrics.subscriptions.pop(self._present.key, None)
            # If it was local before, its health is no longer watched. A hub has other phases.
            phase = self._stored.get("phase")
            if phase in ("Subscribed", "Failed") or not (phase or is_hubs):
                with best_effort("status", self._present):
                    await self._write(dict.fromkeys(_HEALTH_FIELDS), timestamp(datetime.now(UTC)))

    def _verdict(self) -> Verdict | None:
        if not (self._latest and (self._present.is_local or self._present.is_deleted)):
            return None
        is_deleted = self._present.is_deleted
        findings = [] if is_deleted else find_unhealthy(self._apply, self._name, self.lags)
        return Verdict(*self._latest, self._present, findings)

    async def _write(self, fields: Manifest, now: str) -> None:
        if any(self._stored.get(name) != value for name, value in fields.items()):
            path = f"{SUBSCRIPTION.path(*self._present.key)}/status"
            # The UID keeps this status off another Subscription that has taken the same name.
            patch = {
                "metadata": {"uid": self._present.uid},
                "status": fields | {"lastUpdateTime": now},
            }
            with ignoring(404):
                self.observe(SubscriptionObject(await self._runtime.api.merge(path, patch)))

    async def _record_health(self, readiness: Readiness) -> None:
        """Record an Event if health was lost or reached. A rollout's normal course is no loss."""
        earlier, self._told = self._told, readiness
        is_worse = earlier.is_ready or (readiness.is_stalled and not earlier.is_stalled)
        if readiness.reason == UNHEALTHY and is_worse:
            await self.events.record(UNHEALTHY, readiness.message, warning=True)
        elif readiness.is_ready and earlier.reason == UNHEALTHY:
            await self.events.record("Healthy", "All objects are healthy")

    def _set_gauges(self, readiness: Readiness, is_suspended: bool) -> None:
        self._runtime.metrics.subscriptions[self._present.key] = SubscriptionGauges(
            readiness.is_ready, readiness.is_stalled, is_suspended, readiness.reason
        )
