"""Makes one Subscription's reconcile passes, and reports their outcomes.

A pass opens the inventory, asks the service for the manifests and rolls them out. For a deleted
Subscription it uninstalls instead. `worker` decides when a pass is made.

Two kinds of pass use the last answer that was rolled out. If the source cannot be resolved, drift
from that answer is still undone. And with the reconcile rate `off`, pruning that was held is tried
again without looking at the source, which would roll out commits that nobody asked for.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from controller.agent.desired import DesiredState
from controller.agent.options import AgentOptions
from controller.agent.roster import Roster
from controller.agent.status import Caveat, StatusReporter
from controller.apply import drift, tombstones
from controller.apply.applier import Applier, ApplyContext
from controller.apply.conflicts import describe_conflicts
from controller.apply.finalizer import set_finalizer
from controller.apply.handover import Handover
from controller.apply.holds import Hold, describe_holds
from controller.apply.ignore_fields import read_rules, unused_rules
from controller.apply.ownership import Owner
from controller.apply.peers import Peers
from controller.apply.releases import update_records
from controller.apply.rollout import Rollout
from controller.apply.sync import SyncOptions
from controller.apply.uninstall import hand_over_only, uninstall
from controller.errors import PruningHeld, ReconcileError, first_few
from controller.inventory.model import delivery_fingerprint
from controller.inventory.store import InventoryStore
from controller.kube.watches import short_hash
from controller.objects import FINALIZER, MANUAL_REFRESH, SubscriptionObject, labels_of
from controller.runtime.context import ControllerContext
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer
from controller.runtime.waiting import Interrupted, interruptible
from fetcher.errors import FetcherError
from fetcher.formats.objects import PAUSE_LABEL, is_true

log = structlog.get_logger()


@dataclass(frozen=True)
class AgentContext:
    """What the workers of all Subscriptions share."""

    options: AgentOptions
    runtime: ControllerContext
    apply: ApplyContext
    roster: Roster
    peers: Peers
    tasks: asyncio.TaskGroup
    """For work that outlasts a worker."""


@dataclass
class Outcome:
    """How far a pass came."""

    owner: Owner | None = None
    answer: Answer | None = None
    defended: Answer | None = None
    """The answer from which drift is to be undone, if any."""
    holds: list[Hold] = field(default_factory=list)
    error: Exception | None = None
    is_applied: bool = False
    is_interrupted: bool = False


class _RolledOut(NamedTuple):
    owner: Owner
    answer: Answer


class Passes:
    """`woken` and `deleted` are the worker's events, which interrupt a pass."""

    def __init__(
        self,
        context: AgentContext,
        subscription: SubscriptionObject,
        woken: asyncio.Event,
        deleted: asyncio.Event,
    ) -> None:
        self._context, self._api = context, context.runtime.api
        self._woken, self._deleted = woken, deleted
        self._events = EventRecorder(self._api, subscription)
        self.status = StatusReporter(self._api, subscription, self._events)
        self.desired = DesiredState(context.options, context.runtime, context.apply)
        self.fights, self.outcome = drift.Fights(), Outcome()
        self._rolled_out: _RolledOut | None = None
        self._refreshed: str | None = None
        self._in_flight: set[str] | None = None

    async def run(
        self, subscription: SubscriptionObject, max_age_seconds: float | None, keep_answer: bool
    ) -> Outcome:
        """Make a pass. With `keep_answer`, the service is asked only if the last answer is void."""
        has_failed, self.outcome = self.outcome.error is not None, Outcome()
        try:
            if subscription.is_deleted:
                await self._finalize(subscription)
            elif subscription.is_local:
                await self._deploy(subscription, has_failed, max_age_seconds, keep_answer)
            else:
                await self.status.not_local()
        except Interrupted:
            self.outcome.is_interrupted = True
        except Exception as error:
            self.outcome.error = error
            await self.status.failed(error)
        return self.outcome

    async def report(self, is_new: bool = False) -> None:
        """Write the status after a pass that succeeded. It also depends on other Subscriptions."""
        outcome = self.outcome
        if outcome.is_applied and outcome.owner and outcome.answer:
            await self.status.applied(outcome.answer, is_new, self._caveats(outcome.owner))

    async def _deploy(
        self,
        subscription: SubscriptionObject,
        has_failed: bool,
        max_age_seconds: float | None,
        keep_answer: bool,
    ) -> None:
        outcome, mark = self.outcome, subscription.annotation(MANUAL_REFRESH)
        refreshed = short_hash(mark) if mark is not None else None
        store = await self._open_store(subscription, reread=has_failed)
        if is_refresh := refreshed != self._refreshed:
            self.desired.requests.forget()
            store, max_age_seconds = await self._open_store(subscription, reread=True), 0
        options = SyncOptions(
            ignore_rules=read_rules(subscription), fights=self.fights, is_refresh=is_refresh
        )
        owner = outcome.owner = self._context.roster.owner(subscription)
        applier = Applier(self._context.apply, owner, self._deleted)
        last = self._last_answer(owner, store)
        try:
            if not (answer := last if keep_answer and not is_refresh else None):
                resolving = self.desired.resolve(applier, store.inventory, max_age_seconds)
                answer = await interruptible(self._woken, resolving)
        except FetcherError:
            if last and last.response.schedule.requeue_after_seconds:
                outcome.defended = last
                store = await self._open_store(subscription, reread=False)
                with suppress(ReconcileError):
                    await self._rollout(
                        last, applier, store, replace(options, is_refresh=False)
                    ).repair()
            raise
        outcome.answer = answer
        self._refreshed = store.inventory.refreshed = refreshed
        await self.status.warn(
            answer, unused_rules(options.ignore_rules, answer.result), store.inventory
        )
        if answer.response.schedule.blocked:
            await self.status.blocked(answer)
            return
        outcome.defended = answer
        await self._roll_out(answer, applier, store, options)

    async def _roll_out(
        self, answer: Answer, applier: Applier, store: InventoryStore, options: SyncOptions
    ) -> None:
        owner = applier.owner
        await set_finalizer(self._api, owner.subscription, present=True)
        await update_records(answer, store, self._events, owner.cluster_admin)
        sources = self._context.roster.sources(owner.subscription)
        store.inventory.sources = sorted({*store.inventory.sources, *sources})
        rollout = self._rollout(answer, applier, store, options)
        self.outcome.holds = rollout.holds
        await rollout.run()
        if not (rollout.holds or answer.degraded):
            store.inventory.sources = sorted(sources)
            await store.save()
        self.outcome.is_applied, self._rolled_out = True, _RolledOut(owner, answer)
        await self.report(rollout.is_new)

    async def _finalize(self, subscription: SubscriptionObject) -> None:
        if FINALIZER not in subscription.finalizers:
            return
        store = await self._open_store(subscription, reread=True)
        applier = Applier(
            self._context.apply, self._context.roster.owner(subscription), self._woken
        )
        # A push just before the deletion may have moved objects, so peers are resolved anew.
        handover = Handover(applier, store, self._events, self._context.peers, datetime.now(UTC))
        if subscription.keeps_resources:
            await hand_over_only(applier, store, self._events, handover)
        elif holds := await uninstall(applier, store, self._events, handover):
            self.outcome.holds = holds
            raise PruningHeld(describe_holds(holds))
        elif self._in_flight and (late := self._in_flight & store.inventory.tombstones.keys()):
            self._context.tasks.create_task(tombstones.sweep(applier, late))
        await store.delete()
        await set_finalizer(self._api, subscription, present=False)
        log.info("Finalized", subscription=str(subscription))

    async def _open_store(self, subscription: SubscriptionObject, reread: bool) -> InventoryStore:
        store = await self._context.apply.inventories.open(str(subscription), reread)
        if self._in_flight is None:  # This is the inventory as the previous leader left it.
            self._in_flight = tombstones.in_flight(store.inventory)
            self._refreshed = store.inventory.refreshed
        return store

    def _rollout(
        self, answer: Answer, applier: Applier, store: InventoryStore, options: SyncOptions
    ) -> Rollout:
        observed_at = answer.response.source.observed_at
        handover = Handover(applier, store, self._events, self._context.peers, observed_at)
        return Rollout(answer, applier, store, self._events, handover, options)

    def _last_answer(self, owner: Owner, store: InventoryStore) -> Answer | None:
        """The answer that was last rolled out, if it may be applied without asking the service."""
        last, manifest = self._rolled_out, owner.subscription.manifest
        if (
            last is None
            or store.inventory.progress
            or last.owner.cluster_admin != owner.cluster_admin
        ):
            return None
        # Only the service says whether a time window is open.
        if is_true(labels_of(manifest).get(PAUSE_LABEL)) or owner.subscription.spec.get(
            "timewindow"
        ):
            return None
        is_same = delivery_fingerprint(manifest) == delivery_fingerprint(
            last.owner.subscription.manifest
        )
        return (
            last.answer
            if is_same and last.answer.response.digest == store.inventory.digest
            else None
        )

    def _caveats(self, owner: Owner) -> list[Caveat]:
        caveats = []
        if holds := self.outcome.holds:
            caveats.append(Caveat("PruningHeld", describe_holds(holds)))
        if conflicts := list(describe_conflicts(self._context.apply.inventories, owner)):
            caveats.append(Caveat("FieldConflict", first_few(conflicts, ". ")))
        if fights := self.fights.descriptions():
            message = (
                f"Backing off from a writer that keeps fighting: {first_few(fights, '; ')}. "
                "Stop it, or name the fields in the annotation ignore-fields"
            )
            caveats.append(Caveat("DriftBackoff", message))
        return caveats
