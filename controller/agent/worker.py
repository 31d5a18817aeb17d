"""Reconciles one Subscription, for as long as it exists.

Each Subscription has a worker with an asyncio task of its own, instead of a place in a shared
queue. A pass may wait many minutes for a hook, and must not hold up other Subscriptions meanwhile.

The worker alternates between a pass and a wait. A pass opens the inventory, asks the service for
the manifests, rolls them out and reports the outcome; for a deleted Subscription it uninstalls
instead. During the wait a long poll stays open, so the service tells of a change in the source.
The wait also ends when the polling period or the retry backoff is over, when `wake` is called
because the Subscription or an object that it names has changed, or when `notice` brings news that
turns out to be drift.

An edit interrupts a pass while it is still asking the service, but not once the rollout has begun,
since that could cut a migration short. Only deletion interrupts a rollout, and only where it waits.
An uninstall stops waiting at any edit, so that a label can end a deletion that is stuck.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime

import structlog

from controller.agent.desired import DesiredState
from controller.agent.options import AgentOptions
from controller.agent.pacing import Pacing
from controller.agent.roster import Roster
from controller.agent.status import Caveat, StatusReporter, reason_and_message
from controller.apply import drift, tombstones
from controller.apply.applier import Applier, ApplyContext
from controller.apply.conflicts import describe_conflicts
from controller.apply.finalizer import set_finalizer
from controller.apply.handover import Handover
from controller.apply.ignore_fields import read_rules, unused_rules
from controller.apply.ownership import Owner
from controller.apply.peers import Peers
from controller.apply.prune import Hold, describe_holds
from controller.apply.releases import update_records
from controller.apply.rollout import Rollout
from controller.apply.sync import SyncOptions
from controller.apply.uninstall import uninstall
from controller.errors import HookFailed, PruningHeld, TimedOut, first_few
from controller.inventory.store import InventoryStore
from controller.objects import FINALIZER, MANUAL_REFRESH, SubscriptionObject
from controller.runtime.context import ControllerContext
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer
from controller.runtime.waiting import Interrupted, first_of, interruptible

log = structlog.get_logger()

_SERVICE_DEFAULT_MAX_AGE_SECONDS = 10
_SERVICE_MAX_AGE_SECONDS = 3600
# News is gathered for this long. That lets a person's several steps, such as a delete and a create,
# end before they are undone, and it limits how often other writers can start a pass.
_GATHER_SECONDS = 1


@dataclass
class _Outcome:
    """How far the latest pass came."""

    owner: Owner | None = None
    answer: Answer | None = None
    holds: list[Hold] = field(default_factory=list)
    error: Exception | None = None
    is_applied: bool = False


class Worker:
    def __init__(
        self,
        options: AgentOptions,
        context: ControllerContext,
        apply_context: ApplyContext,
        roster: Roster,
        peers: Peers,
        subscription: SubscriptionObject,
    ) -> None:
        self.subscription, self.desired = (
            subscription,
            DesiredState(options, context, apply_context),
        )
        self._options, self._apply_context, self._roster = options, apply_context, roster
        self._peers = peers
        self._api, self._inventories = context.api, apply_context.inventories
        self._events = EventRecorder(context.api, subscription)
        self._status = StatusReporter(context.api, subscription, self._events)
        self._woken, self._deleted, self._has_news = (asyncio.Event() for _ in range(3))
        self._news: set[str] = set()
        self._pacing, self._fights = Pacing(options.poll_seconds), drift.Fights()
        self._outcome = _Outcome()
        self._last_manual_refresh: str | None = None
        self._repair_max_age: float | None = None
        self._in_flight: set[str] | None = None

    def update(self, subscription: SubscriptionObject) -> None:
        """Take a new version of the Subscription, and start a pass if the change calls for one."""
        earlier, self.subscription = self.subscription, subscription
        self._status.observe(subscription)
        if subscription.is_deleted:
            self._deleted.set()
        if subscription.needs_pass_after(earlier):
            self.wake()

    def wake(self) -> None:
        """Start the next pass as soon as possible, and reset the backoff."""
        self.desired.invalidate()
        self._roster.changes += 1
        self._pacing.reset()
        self._woken.set()

    def notice(self, subject: str) -> None:
        """Take news of an object, by its id, or of a Subscription that holds up pruning."""
        self._news.add(subject)
        self._has_news.set()

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        """Reconcile until the task is cancelled. Work that outlasts the worker goes to `tasks`."""
        while True:
            self._woken.clear()
            try:
                delay = await self._pass(tasks)
                await first_of(self._woken.wait(), self._await_source(delay), self._await_drift())
            except Exception as error:
                # Not even a reply that breaks the report of an error may end the other workers.
                log.warning(reason_and_message(error)[0], subscription=str(self.subscription))
                await asyncio.sleep(self._pacing.after_failure(error))

    async def _pass(self, tasks: asyncio.TaskGroup) -> float | None:
        """Make one pass, and return the seconds until the next, or None if none is scheduled."""
        subscription, has_failed = self.subscription, self._outcome.error is not None
        outcome = self._outcome = _Outcome()
        try:
            if subscription.is_deleted:
                await self._finalize(subscription, tasks)
            elif subscription.is_local:
                await self._deploy(subscription, has_failed)
            else:
                await self._status.not_local()
        except Interrupted:
            return 1  # The informer has reported the cause, or is about to.
        except Exception as error:
            outcome.error = error
            await self._status.failed(error)
        for hold in outcome.holds:
            self._roster.awaiting.setdefault(hold.subscription, set()).add(str(subscription))
        if outcome.error:
            return self._pacing.after_failure(outcome.error)
        due = [self._fights.seconds_to_next_repair()]
        if outcome.holds:
            due.append(self._pacing.after_failure(None))
        else:
            self._pacing.reset()
        return self._pacing.after_success(outcome.answer, due)

    async def _deploy(self, subscription: SubscriptionObject, has_failed: bool) -> None:
        refresh, outcome = subscription.annotation(MANUAL_REFRESH), self._outcome
        is_refresh = refresh != self._last_manual_refresh
        if is_refresh:
            self.desired.requests.forget()
        store = await self._open_store(reread=is_refresh or has_failed)
        rules = read_rules(subscription)
        owner = outcome.owner = self._roster.owner(subscription)
        applier = Applier(self._apply_context, owner, self._deleted)
        resolving = self.desired.resolve(applier, store.inventory, self._max_age(is_refresh))
        answer = outcome.answer = await interruptible(self._woken, resolving)
        self._last_manual_refresh = refresh
        await self._status.warn(answer, unused_rules(rules, answer.result), store.inventory)
        if answer.response.schedule.blocked:
            await self._status.blocked(answer)
            return
        await set_finalizer(self._api, subscription, present=True)
        await update_records(answer, store, self._events, owner.cluster_admin)
        sources = self._roster.sources(subscription)
        store.inventory.sources = sorted({*store.inventory.sources, *sources})
        handover = self._handover(applier, store, answer.response.source.observed_at)
        options = SyncOptions(ignore_rules=rules, fights=self._fights, is_refresh=is_refresh)
        rollout = Rollout(answer, applier, store, self._events, handover, options)
        outcome.holds = rollout.holds
        await rollout.run()
        if not (rollout.holds or answer.degraded):
            store.inventory.sources = sorted(sources)
            await store.save()
        outcome.is_applied = True
        await self._status.applied(answer, rollout.is_new, self._caveats(owner))

    async def _finalize(self, subscription: SubscriptionObject, tasks: asyncio.TaskGroup) -> None:
        if FINALIZER not in subscription.finalizers:
            return
        store = await self._open_store(reread=True)
        if not subscription.keeps_resources:
            applier = Applier(self._apply_context, self._roster.owner(subscription), self._woken)
            # A push just before the deletion may have moved objects, so peers are resolved anew.
            handover = self._handover(applier, store, datetime.now(UTC))
            if holds := await uninstall(applier, store, self._events, handover):
                self._outcome.holds = holds
                raise PruningHeld(describe_holds(holds))
            if self._in_flight and (late := self._in_flight & store.inventory.tombstones.keys()):
                tasks.create_task(tombstones.sweep(applier, late))
        await store.delete()
        await set_finalizer(self._api, subscription, present=False)
        log.info("Finalized", subscription=str(subscription))

    async def _open_store(self, reread: bool) -> InventoryStore:
        store = await self._inventories.open(str(self.subscription), reread)
        if self._in_flight is None:
            self._in_flight = tombstones.in_flight(store.inventory)
        return store

    def _handover(self, applier: Applier, store: InventoryStore, moment: datetime) -> Handover:
        return Handover(applier, store, self._events, self._peers, moment)

    def _max_age(self, is_refresh: bool) -> float | None:
        """How old a look-up this pass accepts, or None for the service's default."""
        poll, for_repair, self._repair_max_age = (
            self._options.poll_seconds,
            self._repair_max_age,
            None,
        )
        if is_refresh:
            return 0
        return for_repair or (poll if poll and poll < _SERVICE_DEFAULT_MAX_AGE_SECONDS else None)

    def _caveats(self, owner: Owner) -> list[Caveat]:
        caveats = []
        if holds := self._outcome.holds:
            caveats.append(Caveat("PruningHeld", describe_holds(holds)))
        if conflicts := list(describe_conflicts(self._inventories, owner)):
            caveats.append(Caveat("FieldConflict", first_few(conflicts, ". ")))
        if fights := self._fights.descriptions():
            message = (
                f"Backing off from a writer that keeps fighting: {first_few(fights, '; ')}. "
                "Stop it, or name the fields in the annotation ignore-fields"
            )
            caveats.append(Caveat("DriftBackoff", message))
        return caveats

    async def _await_source(self, seconds: float | None) -> None:
        """Wait that long, or until woken if None. If the source is polled, a change ends it too."""
        answer = self._outcome.answer
        if seconds is None:
            await self._woken.wait()
        elif answer and (period := self._pacing.poll_period(answer)):
            await self.desired.service.await_change(answer, seconds, period)
        else:
            await asyncio.sleep(seconds)

    async def _await_drift(self) -> None:
        """Wait for news that calls for a pass. Other news may still change the status."""
        outcome = self._outcome
        while True:
            await self._has_news.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._has_news.clear()
            news, self._news = self._news, set()
            if any(hold.subscription in news for hold in outcome.holds):
                return
            if not (outcome.owner and outcome.answer):
                continue
            period = self._pacing.poll_period(outcome.answer)
            # An early retry would also run a failed hook again.
            is_held_back = outcome.answer.response.schedule.blocked or isinstance(
                outcome.error, HookFailed | TimedOut
            )
            if period and not is_held_back and self._has_drifted(outcome.owner, news):
                # The repair must not wait for a slow source, so the polled look-up will do.
                self._repair_max_age = min(period, _SERVICE_MAX_AGE_SECONDS)
                return
            if outcome.is_applied:
                await self._status.applied(outcome.answer, False, self._caveats(outcome.owner))

    def _has_drifted(self, owner: Owner, news: set[str]) -> bool:
        context, manager = self._apply_context, owner.field_manager
        inventory = self._inventories.saved(str(self.subscription))
        for entry in inventory.entries:
            autoscaler = entry.applied.autoscaler if entry.applied else None
            is_due = not (entry.hook or self._fights.is_paused(entry.id))
            if (
                is_due
                and (entry.id in news or autoscaler in news)
                and not drift.is_settled(context, entry, manager)
            ):
                return True
        buried = news.intersection(inventory.tombstones)
        return any(tombstones.has_reappeared(context.watches, id, manager) for id in buried)
