"""Reconciles one Subscription, for as long as it exists.

Each Subscription has a worker with an asyncio task of its own, instead of a place in a shared
queue. A pass may wait many minutes for a hook, and must not hold up other Subscriptions meanwhile.

The worker alternates between a pass (see `passes`) and a wait. During the wait a long poll stays
open, so the service tells of a change in the source. The wait also ends when the polling period or
the retry backoff is over, when the Subscription or an object that it names has
changed, or when `notice` brings news that turns out to be drift.

An edit interrupts a pass while it is still asking the service, but not once the rollout has begun,
since that could cut a migration short. Only deletion and a manual refresh interrupt a rollout, and
only where it waits. An uninstall stops waiting at any edit, so that a label can end a deletion that
is stuck.

A second task keeps the status true to the objects' health, also while a pass hangs.
"""

import asyncio
from contextlib import suppress

import structlog

from controller.agent.context import AgentContext, Outcome
from controller.agent.passes import Passes
from controller.agent.standing import reason_and_message
from controller.agent.status import StatusReporter
from controller.apply import drift, tombstones
from controller.apply.ownership import Owner
from controller.errors import HookFailed, ReconcileError, TimedOut
from controller.inventory.model import Inventory
from controller.objects import MANUAL_REFRESH, SubscriptionObject, delivery_fingerprint
from controller.runtime.pacing import Pacing
from controller.runtime.service import Answer
from controller.runtime.waiting import first_of

log = structlog.get_logger()

_SERVICE_DEFAULT_MAX_AGE_SECONDS = 10
_SERVICE_MAX_AGE_SECONDS = 3600
# News is gathered for this long. That lets a person's several steps, such as a delete and a create,
# end before they are undone, and it limits how often other writers can start a pass.
_GATHER_SECONDS = 1


class Worker:
    def __init__(self, context: AgentContext, subscription: SubscriptionObject) -> None:
        self.subscription, self._context = subscription, context
        self._woken, self._abandoned = asyncio.Event(), asyncio.Event()
        self._has_news = asyncio.Event()
        self.status = StatusReporter(
            context.runtime, context.apply, context.status_schema, subscription
        )
        self._passes = Passes(context, self.status, self._woken, self._abandoned)
        self._deployer = self._passes.deployer
        self.desired, self._pacing = self._deployer.desired, Pacing(context.options.poll_seconds)
        self._news: set[str] = set()
        self._repair_max_age: float | None = None

    def update(self, subscription: SubscriptionObject) -> None:
        """Take a new version of the Subscription, and start a pass if the change calls for one."""
        earlier, self.subscription = self.subscription, subscription
        self.status.observe(subscription)
        refresh = subscription.annotation(MANUAL_REFRESH)
        if subscription.is_deleted or refresh not in (None, earlier.annotation(MANUAL_REFRESH)):
            self._abandoned.set()
        if subscription.needs_pass_after(earlier):
            self.status.review()
            before, after = (delivery_fingerprint(s.manifest) for s in (earlier, subscription))
            self.wake(affects_answer=subscription.is_deleted or before != after)

    def wake(self, affects_answer: bool = True) -> None:
        """Start the next pass as soon as possible, and reset the backoff."""
        self.desired.invalidate()
        if affects_answer:
            self._deployer.forget_answer()
        self._context.roster.note_change(affects_answer)
        self._pacing.reset()
        self._woken.set()

    def take_new_inputs(self) -> None:
        """Start a pass, because a Channel, Secret or ConfigMap that it reads has changed."""
        self.status.has_new_inputs = True
        self.wake()

    def notice(self, subject: str) -> None:
        """Take news of an object, by its id, or of a Subscription that this one waits for."""
        self._news.add(subject)
        self._has_news.set()
        self.status.review()

    async def run(self) -> None:
        """Reconcile until the task is cancelled."""
        await first_of(self._make_passes(), self.status.run())

    async def _make_passes(self) -> None:
        prune_only = False
        while True:
            prune_only &= not self._woken.is_set()
            self._woken.clear()
            self._abandoned.clear()
            try:
                outcome = await self._passes.run(self.subscription, self._max_age(), prune_only)
                if self.status.has_new_inputs and not (outcome.error or self._woken.is_set()):
                    self.status.has_new_inputs = False
                    self._context.roster.announce(str(self.subscription))
                if answer := outcome.answer:
                    # With the rate `off`, only a wake or a degraded answer leads to a new rollout.
                    is_off = not (self._pacing.poll_period(answer) or answer.degraded)
                    prune_only = is_off and (outcome.is_applied or prune_only)
                await self._wait(outcome)
            except Exception as error:
                # Not even a reply that breaks the report of an error may end the other workers.
                log.warning(reason_and_message(error)[0], subscription=str(self.subscription))
                await asyncio.sleep(self._pacing.after_failure(error))

    def _max_age(self) -> float | None:
        """How old a look-up the next pass accepts, or None for the service's default."""
        for_repair, self._repair_max_age = self._repair_max_age, None
        poll = self._context.options.poll_seconds
        return for_repair or (poll if poll and poll < _SERVICE_DEFAULT_MAX_AGE_SECONDS else None)

    async def _wait(self, outcome: Outcome) -> None:
        for hold in outcome.holds:
            self._context.roster.await_news(str(self.subscription), hold.subscription)
        source = self._await_source(outcome.answer, self._delay(outcome))
        await first_of(self._woken.wait(), source, self._await_drift(outcome))

    def _delay(self, outcome: Outcome) -> float | None:
        """Seconds until the next pass, or None if none is scheduled."""
        if outcome.is_interrupted:
            return 1  # The informer has reported the cause, or is about to.
        if outcome.error:
            return self._pacing.after_failure(outcome.error)
        due = [self._deployer.fights.seconds_to_next_repair()]
        if outcome.holds or outcome.awaited:
            due.append(self._pacing.after_failure(None))
        else:
            self._pacing.reset()
        return self._pacing.after_success(outcome.answer, due)

    async def _await_source(self, answer: Answer | None, seconds: float | None) -> None:
        """Wait that long, or until woken if None. If the source is polled, a change ends it too."""
        if seconds is None:
            await self._woken.wait()
        elif answer and (period := self._pacing.poll_period(answer)):
            await self.desired.service.await_change(answer, seconds, period)
        else:
            await asyncio.sleep(seconds)

    async def _await_drift(self, outcome: Outcome) -> None:
        """Wait for news that calls for a pass. Other news may still change the status."""
        # An early retry would also run a failed hook again.
        is_held_back = isinstance(outcome.error, HookFailed | TimedOut)
        period = None if is_held_back else self._pacing.poll_period(outcome.defended)
        while True:
            await self._has_news.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            await self._record_finished_jobs()
            self._has_news.clear()
            news, self._news = self._news, set()
            if news & {*outcome.awaited, *(hold.subscription for hold in outcome.holds)}:
                return
            if period and outcome.owner and self._has_drifted(outcome.owner, news):
                # The repair must not wait for a slow source, so the polled look-up will do.
                self._repair_max_age = min(period, _SERVICE_MAX_AGE_SECONDS)
                return
            await self._deployer.report(outcome)

    async def _record_finished_jobs(self) -> None:
        """Save which Jobs have finished, even while passes are held back, for after a restart."""
        context, name = self._context.apply, str(self.subscription)

        def mark(inventory: Inventory) -> None:
            drift.mark_finished(context.watches, inventory.entries)

        if any(drift.newly_finished(context.watches, context.inventories.saved(name).entries)):
            with suppress(ReconcileError):
                await context.inventories.amend(name, mark)

    def _has_drifted(self, owner: Owner, news: set[str]) -> bool:
        context, manager = self._context.apply, owner.field_manager
        inventory = context.inventories.saved(str(self.subscription))
        for entry in inventory.entries:
            subjects = {entry.id, *(entry.applied.depends_on if entry.applied else ())}
            if entry.hook or news.isdisjoint(subjects) or self._deployer.fights.is_paused(entry.id):
                continue
            if not drift.is_settled(context, entry, manager):
                return True
        buried = news.intersection(inventory.tombstones)
        return any(tombstones.has_reappeared(context.watches, id, manager) for id in buried)
