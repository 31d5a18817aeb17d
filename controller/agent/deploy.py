"""Makes the passes of a Subscription that is not being deleted.

A pass asks the service for the manifests. The answer must then get past a pause or a time window, a
hook that is still running, and the dependencies, in that order. Then it is rolled out.

Two kinds of pass use the last answer that was rolled out. If the source cannot be resolved, or a
newer answer waits for a dependency, drift from the last one is still undone. And with the reconcile
rate `off`, pruning that was held is tried again by that answer, since rolling out a newer one would
apply commits that nobody asked for.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from controller.agent import standing
from controller.agent.context import AgentContext, Outcome
from controller.agent.dependencies import Dependencies
from controller.agent.desired import DesiredState
from controller.agent.standing import Caveat
from controller.agent.status import StatusReporter
from controller.agent.takeover import Takeover
from controller.apply import drift
from controller.apply.applier import Applier
from controller.apply.conflicts import describe_conflicts
from controller.apply.finalizer import set_finalizer
from controller.apply.handover import Handover
from controller.apply.holds import describe_holds
from controller.apply.hooks import refresh_mark
from controller.apply.ignore_fields import read_rules, unused_rules
from controller.apply.ownership import Owner
from controller.apply.releases import update_records
from controller.apply.rollout import Rollout
from controller.apply.running_hooks import abandon_if_refreshed, await_earlier_rollout
from controller.apply.sync import SyncOptions
from controller.errors import ReconcileError, first_few
from controller.inventory.model import Failure
from controller.inventory.store import InventoryStore
from controller.objects import SubscriptionObject, delivery_fingerprint
from controller.runtime.service import Answer
from controller.runtime.waiting import interruptible
from fetcher.errors import FetcherError

_MAX_FAILURE_LENGTH = 2000


class _RolledOut(NamedTuple):
    owner: Owner
    answer: Answer


@dataclass
class _Pass:
    subscription: SubscriptionObject
    outcome: Outcome
    store: InventoryStore
    applier: Applier
    options: SyncOptions
    dependencies: Dependencies
    last: Answer | None
    """The answer that was last rolled out, unless the Subscription has changed since."""


class Deployer:
    """`woken` interrupts the wait for the service, and `abandoned` the waits of a rollout."""

    def __init__(
        self,
        context: AgentContext,
        status: StatusReporter,
        woken: asyncio.Event,
        abandoned: asyncio.Event,
    ) -> None:
        self._context, self._status, self._events = context, status, status.events
        self._woken, self._abandoned = woken, abandoned
        self.desired = DesiredState(context.options, context.runtime, context.apply)
        self.fights = drift.Fights()
        self.refreshed: str | None = None
        """A hash of the last `manual-refresh-time` that was acted on."""
        self._rolled_out: _RolledOut | None = None
        self._attempted: str | None = None
        """The digest of the latest rollout that was begun."""
        self._is_taken_over = False

    def forget_answer(self) -> None:
        """Stop using the last answer, because the Subscription or what it names has changed."""
        self._rolled_out = None

    async def deploy(
        self,
        subscription: SubscriptionObject,
        store: InventoryStore,
        outcome: Outcome,
        max_age_seconds: float | None,
        prune_only: bool,
    ) -> None:
        """Make a pass, and fill in `outcome`. With `prune_only`, no newer answer is rolled out."""
        this = await self._begin(subscription, store, outcome)
        max_age_seconds = 0 if this.options.is_refresh else max_age_seconds
        takeover = Takeover(this.applier, this.store, self._events)
        await takeover.prepare()
        try:
            resolving = self.desired.resolve(this.applier, this.store.inventory, max_age_seconds)
            with self._status.telling_if_slow(subscription):
                answer = await interruptible(self._woken, resolving)
        except FetcherError:
            await self._defend(this)
            raise
        if this.last and prune_only and not answer.response.schedule.blocked:
            await self._retry_pruning(this, this.last)
            return
        if this.options.is_refresh or not self._is_taken_over:
            await takeover.run(answer)
            self._is_taken_over = this.store.inventory.has_begun
        outcome.answer, inventory = answer, this.store.inventory
        self.refreshed = inventory.refreshed = refresh_mark(subscription)
        warnings = unused_rules(this.options.ignore_rules, answer.result)
        await self._status.warn(answer, warnings, inventory)
        if answer.response.schedule.blocked:
            blocked = standing.blocked(answer, inventory, this.dependencies.flaw())
            await self._status.report(blocked, subscription)
            return
        async with self._reporting_progress(this, answer):
            await abandon_if_refreshed(this.applier, inventory, self._events)
            await await_earlier_rollout(this.applier, inventory, answer.response.digest)
            if not await self._waits_for_dependencies(this, answer):
                await self._roll_out(this, answer)

    async def report(self, outcome: Outcome, is_new: bool = False) -> None:
        """Write the status after a pass that succeeded. It also depends on other Subscriptions."""
        if outcome.is_applied and outcome.owner and outcome.answer:
            applied = standing.applied(outcome.answer, self._caveats(outcome, outcome.owner))
            await self._status.report(applied, outcome.owner.subscription, is_new)

    async def _begin(
        self, subscription: SubscriptionObject, store: InventoryStore, outcome: Outcome
    ) -> _Pass:
        context = self._context
        if is_refresh := refresh_mark(subscription) != self.refreshed:
            self.desired.requests.forget()
            store = await context.apply.inventories.open(str(subscription), reread=True)
        options = SyncOptions(
            ignore_rules=read_rules(subscription), fights=self.fights, is_refresh=is_refresh
        )
        owner = outcome.owner = context.roster.owner(subscription)
        outcome.dependencies = Dependencies(context.runtime, context.apply, context.roster, owner)
        applier, last = Applier(context.apply, owner, self._abandoned), self._rolled_out
        is_current = last is not None and _is_current(last, owner, store)
        answer = last.answer if last and is_current else None
        return _Pass(subscription, outcome, store, applier, options, outcome.dependencies, answer)

    async def _defend(self, this: _Pass) -> None:
        """Undo drift from the last answer, in a pass that cannot roll out a newer one."""
        last, subscription = this.last, this.subscription
        # The last answer cannot say whether a time window is open now.
        may_be_blocked = subscription.is_paused or subscription.spec.get("timewindow")
        if not last or may_be_blocked or this.store.inventory.progress:
            return
        if last.response.schedule.requeue_after_seconds:
            this.outcome.defended = last
            this.options = replace(this.options, is_refresh=False)
            with suppress(ReconcileError):
                await (await self._rollout_of_last(this, last)).repair()

    async def _retry_pruning(self, this: _Pass, last: Answer) -> None:
        rollout = await self._rollout_of_last(this, last)
        this.outcome.answer, this.outcome.holds = last, rollout.holds
        await rollout.retry_pruning()
        this.outcome.is_applied = True
        await self.report(this.outcome)

    async def _waits_for_dependencies(self, this: _Pass, answer: Answer) -> bool:
        """Report it if the answer has to wait. A rollout that has begun is not held up again."""
        inventory, dependencies = this.store.inventory, this.dependencies
        begun = inventory.progress.goal if inventory.progress else None
        if answer.response.digest in (inventory.digest, begun):
            return False
        if not (obstacle := await dependencies.obstacle(answer.seen_at)):
            return False
        this.outcome.awaited = dependencies.consulted
        await self._defend(this)
        # After a restart, the stored status says more than can be said before the others report.
        is_told = self._status.reason == obstacle.reason and self._status.answers(this.subscription)
        if is_told and dependencies.is_undecided and self._status.readiness() is None:
            return True
        await self._status.report(standing.held(answer, obstacle), this.subscription)
        return True

    async def _roll_out(self, this: _Pass, answer: Answer) -> None:
        owner, store, outcome = this.applier.owner, this.store, this.outcome
        outcome.defended = answer
        digest = answer.response.digest
        is_retry = digest == self._attempted and self._status.answers(this.subscription)
        self._attempted = digest
        # A first rollout has no earlier status to correct, and a retry leaves its error in place.
        if self._status.reason and digest != store.inventory.digest and not is_retry:
            await this.applier.announce("")
        await set_finalizer(self._context.runtime.api, owner.subscription, present=True)
        await update_records(answer, store, self._events, owner.cluster_admin)
        sources = self._context.roster.sources(owner.subscription)
        store.inventory.sources = sorted({*store.inventory.sources, *sources})
        rollout = self._rollout(this, answer)
        outcome.holds = rollout.holds
        await rollout.run()
        if not (rollout.holds or answer.degraded):
            store.inventory.sources = sorted(sources)
            await store.save()
        outcome.is_applied, self._rolled_out = True, _RolledOut(owner, answer)
        await self.report(outcome, rollout.is_new)

    @asynccontextmanager
    async def _reporting_progress(self, this: _Pass, answer: Answer) -> AsyncIterator[None]:
        """Have the status say what the rollout waits for, and the inventory why it failed."""
        digest, earlier = answer.response.digest, this.store.inventory.failure
        # A retry leaves the failure in the status, which would otherwise flap with every attempt.
        is_retry = earlier and (earlier.digest, earlier.reason) == (digest, self._status.reason)
        if not (is_retry and self._status.answers(this.subscription)):
            work, revision = "rolling out a change", answer.response.source.revision
            this.applier.announce = self._status.announcer(this.subscription, work, revision)
        try:
            yield
        except ReconcileError as error:
            if not error.is_transient:
                message = error.message[:_MAX_FAILURE_LENGTH]
                failure = Failure(digest=digest, reason=error.reason, message=message)
                with suppress(ReconcileError):
                    await self._context.apply.inventories.amend(
                        str(this.subscription), lambda inventory: inventory.record_failure(failure)
                    )
            raise

    async def _rollout_of_last(self, this: _Pass, last: Answer) -> Rollout:
        # Asking the service may have noted releases of a newer answer in the pass's inventory.
        this.store = await self._context.apply.inventories.open(str(this.subscription))
        return self._rollout(this, last)

    def _rollout(self, this: _Pass, answer: Answer) -> Rollout:
        applier, store = this.applier, this.store
        handover = Handover(applier, store, self._events, self._context.peers, answer.seen_at)
        return Rollout(answer, applier, store, self._events, handover, this.options)

    def _caveats(self, outcome: Outcome, owner: Owner) -> list[Caveat]:
        caveats = []
        if outcome.holds:
            caveats.append(Caveat("PruningHeld", describe_holds(outcome.holds)))
        if conflicts := list(describe_conflicts(self._context.apply.inventories, owner)):
            caveats.append(Caveat("FieldConflict", first_few(conflicts, ". ")))
        if fights := self.fights.descriptions():
            message = (
                f"Backing off from a writer that keeps fighting: {first_few(fights, '; ')}. "
                "Stop it, or name the fields in the annotation ignore-fields"
            )
            caveats.append(Caveat("DriftBackoff", message))
        if flaw := outcome.dependencies and outcome.dependencies.flaw():
            caveats.append(Caveat(flaw.reason, f"The next change will wait: {flaw.message}"))
        return caveats


def _is_current(last: _RolledOut, owner: Owner, store: InventoryStore) -> bool:
    """Whether the last answer is still the one in the inventory, for an unchanged Subscription."""
    then, now = (
        (o.cluster_admin, delivery_fingerprint(o.subscription.manifest))
        for o in (last.owner, owner)
    )
    return then == now and last.answer.response.digest == store.inventory.digest
