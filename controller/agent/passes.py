"""Makes one Subscription's reconcile passes, and reports those that fail.

A pass opens the inventory, and then deploys (see `deploy`) or, for a deleted Subscription,
uninstalls. `worker` decides when a pass is made.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from controller.agent import standing
from controller.agent.context import AgentContext, Outcome
from controller.agent.deploy import Deployer
from controller.agent.managed.copy import HubCopy, claims_hub
from controller.agent.status import StatusReporter
from controller.agent.takeover import Takeover
from controller.apply import tombstones
from controller.apply.applier import Applier
from controller.apply.finalizer import set_finalizer
from controller.apply.handover import Handover
from controller.apply.holds import describe_holds
from controller.apply.uninstall import hand_over_only, uninstall
from controller.errors import (
    ApiUnavailable,
    HookFailed,
    InventoryDamaged,
    InventoryTooNew,
    ObjectRefused,
    PruningHeld,
    TimedOut,
)
from controller.inventory.store import InventoryStore
from controller.objects import FINALIZER, SubscriptionObject
from controller.runtime.waiting import Interrupted, interruptible
from fetcher.errors import Overloaded, ServiceUnreachable

log = structlog.get_logger()

_WORK_SECONDS = 3


class Passes:
    """`woken` and `abandoned` are the worker's events, which interrupt a pass."""

    def __init__(
        self,
        context: AgentContext,
        status: StatusReporter,
        woken: asyncio.Event,
        abandoned: asyncio.Event,
    ) -> None:
        self._context, self._status, self._woken = context, status, woken
        self.deployer = Deployer(context, status, woken, abandoned)
        self._in_flight: set[str] | None = None
        self._has_failed = False
        self._outage_began: float | None = None
        self._admitted = ""

    async def run(
        self, subscription: SubscriptionObject, max_age_seconds: float | None, prune_only: bool
    ) -> Outcome:
        """Make a pass. With `prune_only`, a newer answer than the last one is not rolled out."""
        outcome, began, metrics = Outcome(), time.monotonic(), self._context.runtime.metrics
        has_failed, self._has_failed = self._has_failed, False
        try:
            if subscription.is_deleted:
                await self._finalize(subscription, outcome)
            elif subscription.is_local:
                if not self._status.answers(subscription):
                    # `kubectl wait` must not find the `Ready` from before an edit.
                    await self._status.publish()
                store = await self._open_store(subscription, reread=has_failed)
                await self._admit(subscription, has_failed)
                await self.deployer.deploy(
                    subscription, store, outcome, max_age_seconds, prune_only
                )
            else:
                await self._status.not_local()
        except Interrupted:
            outcome.is_interrupted = True
        except Exception as error:
            outcome.error, self._has_failed = error, True
            failure = standing.failed(error, subscription.is_paused and not subscription.is_deleted)
            metrics.count_pass(failure.reason, time.monotonic() - began)
            if self._is_short_outage(error, subscription):
                log.info(
                    "service unavailable", subscription=str(subscription), cause=failure.message
                )
            else:
                await self._status.report(failure, subscription)
        else:
            self._outage_began = None
            metrics.count_pass("", time.monotonic() - began)
        return outcome

    async def _admit(self, subscription: SubscriptionObject, has_failed: bool) -> None:
        """On a managed cluster, see to what the pass needs from the hub."""
        if not (link := self._context.link):
            return
        is_early = claims_hub(subscription) and not isinstance(subscription, HubCopy)
        if is_early and not (self._status.reason or subscription.is_deleted):
            # A new copy often comes just before its work, which is no cause for an error.
            await interruptible(self._woken, asyncio.sleep(_WORK_SECONDS))
        await link.admit(subscription, recheck=has_failed or subscription.wish != self._admitted)
        self._admitted = subscription.wish

    def _is_short_outage(self, error: Exception, subscription: SubscriptionObject) -> bool:
        """Whether the status stays as it is. After an edit it does not, since somebody waits."""
        if not isinstance(error, ServiceUnreachable | Overloaded):
            self._outage_began = None
            return False
        self._outage_began = self._outage_began or time.monotonic()
        is_short = time.monotonic() < self._outage_began + self._context.options.grace_seconds
        return is_short and self._status.answers(subscription)

    async def _finalize(self, subscription: SubscriptionObject, outcome: Outcome) -> None:
        if FINALIZER not in subscription.finalizers:
            return
        store, events = await self._open_store(subscription, reread=True), self._status.events
        await self._admit(subscription, has_failed=False)
        if subscription.keeps_resources:
            # No refusal may keep the Subscription, since this label must end a stuck deletion.
            with suppress(ObjectRefused, ApiUnavailable, InventoryDamaged, InventoryTooNew):
                applier, handover = self._for_deletion(subscription, store)
                await Takeover(applier, store, events).before_deletion()
                await hand_over_only(applier, store, events, handover)
        else:
            applier, handover = self._for_deletion(subscription, store)
            await Takeover(applier, store, events).before_deletion()
            is_retry = self._status.reason in (HookFailed.reason, TimedOut.reason)
            if not (is_retry and self._status.answers(subscription)):
                applier.announce = self._status.announcer(subscription, "uninstalling")
            if holds := await uninstall(applier, store, events, handover):
                outcome.holds = holds
                raise PruningHeld(describe_holds(holds))
            if self._in_flight and (late := self._in_flight & store.inventory.tombstones.keys()):
                self._context.tasks.create_task(tombstones.sweep(applier, late))
        await self._status.ocm_status.delete(subscription)
        await store.delete()
        await set_finalizer(self._context.runtime.api, subscription, present=False)
        log.info("Finalized", subscription=str(subscription))

    def _for_deletion(
        self, subscription: SubscriptionObject, store: InventoryStore
    ) -> tuple[Applier, Handover]:
        context = self._context
        applier = Applier(context.apply, context.roster.owner(subscription), self._woken)
        # A push just before the deletion may have moved objects, so peers are resolved anew.
        now = datetime.now(UTC)
        return applier, Handover(applier, store, self._status.events, context.peers, now)

    async def _open_store(self, subscription: SubscriptionObject, reread: bool) -> InventoryStore:
        store = await self._context.apply.inventories.open(str(subscription), reread)
        if self._in_flight is None:  # This is the inventory as the previous leader left it.
            self._in_flight = tombstones.in_flight(store.inventory)
            self.deployer.refreshed = store.inventory.refreshed
        return store
