"""The life of one Subscription. Each has a task of its own, so none waits for another."""

import asyncio
import random
import traceback
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from controller.agent.request import Inputs
from controller.agent.status import Reporter
from controller.agent.tenancy import has_cluster_admin
from controller.apply.applier import Applier, Written
from controller.apply.hooks import HOOK_FAILED
from controller.apply.ownership import Owner
from controller.apply.rollout import Rollout
from controller.errors import Failure
from controller.inventory.store import Ledger
from controller.kube.api import ApiError
from controller.objects import FINALIZER, MANUAL_REFRESH, Subscription
from controller.releases import resolve_for
from controller.removal import set_finalizer, uninstall
from controller.runtime.context import Shared
from controller.runtime.service import Answer, Resolver
from controller.runtime.waiting import Interrupted, unless
from fetcher.errors import FetcherError, ServiceUnreachable

log = structlog.get_logger()

_MAX_RETRY_SECONDS = 300
_MAX_SERVICE_RETRY_SECONDS = 15
_FIRST_HOOK_RETRY_SECONDS = 30
_FRESH_SECONDS = 10


class Worker:
    def __init__(self, shared: Shared, subscription: Subscription) -> None:
        self.subscription, self.inputs = subscription, Inputs(shared)
        self._shared, self._resolver = shared, Resolver(shared)
        self._reporter = Reporter(shared.api, subscription)
        self._woken, self._deleted = asyncio.Event(), asyncio.Event()
        self._written: dict[str, Written] = {}
        self._answer: Answer | None = None
        self._refreshed_for: str | None = None
        self._failures = 0

    def update(self, subscription: Subscription) -> None:
        earlier, self.subscription = self.subscription, subscription
        if subscription.is_deleted:
            self._deleted.set()
        if not subscription.asks_the_same_as(earlier):
            self.wake()

    def wake(self) -> None:
        self._failures = 0
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            self._answer = None
            try:
                await self._pass(self.subscription)
                self._failures, pause = 0, self._until_next_pass()
            except Interrupted:
                pause = 1  # The watch is about to tell why.
            except Exception as error:
                await self._reporter.failed(_as_failure(error))
                pause = self._until_retry(error)
            with suppress(Interrupted):
                await unless(self._woken, self._rest(pause))

    async def _pass(self, subscription: Subscription) -> None:
        if subscription.is_deleted:
            await self._finalize(subscription)
        elif subscription.is_local:
            await self._deliver(subscription)
        else:
            await self._reporter.left_alone()

    async def _deliver(self, subscription: Subscription) -> None:
        ledger = await Ledger.open(self._shared, str(subscription))
        # A rollout that has begun goes on through edits: they must not cut a migration short.
        applier = await self._applier(subscription, self._deleted)
        answer = self._answer = await unless(self._woken, self._resolve(applier, ledger))
        await self._reporter.warn(answer)
        if answer.response.schedule.blocked:
            await self._reporter.blocked(answer)
            return
        await set_finalizer(self._shared.api, subscription, present=True)
        rollout = Rollout(answer, applier, ledger, self._reporter)
        self._written = applier.written
        await rollout.run()
        await self._reporter.applied(answer, rollout.is_new)

    async def _resolve(self, applier: Applier, ledger: Ledger) -> Answer:
        subscription, poll = applier.owner.subscription, self._shared.options.poll_seconds
        request = await self.inputs.request(subscription, applier.owner.cluster_admin)
        refresh = subscription.annotation(MANUAL_REFRESH)
        if refresh != self._refreshed_for:
            request.max_age_seconds = 0
        elif poll and poll < _FRESH_SECONDS:
            request.max_age_seconds = poll
        answer = await resolve_for(ledger.inventory, request, self._resolver, applier)
        self._refreshed_for = refresh
        return answer

    async def _finalize(self, subscription: Subscription) -> None:
        if FINALIZER not in subscription.finalizers:
            return
        ledger = await Ledger.open(self._shared, str(subscription))
        if not subscription.keeps_resources:
            await uninstall(await self._applier(subscription, self._woken), ledger, self._reporter)
        await ledger.discard()
        await set_finalizer(self._shared.api, subscription, present=False)
        log.info("Finalized", subscription=str(subscription))

    async def _applier(self, subscription: Subscription, interruption: asyncio.Event) -> Applier:
        cluster_admin = await has_cluster_admin(self._shared, subscription)
        return Applier(
            Owner(self._shared, subscription, cluster_admin), self._written, interruption
        )

    async def _rest(self, seconds: float | None) -> None:
        """Meanwhile the service watches the source, unless the reconcile rate is `off`."""
        if seconds is None:
            await self._woken.wait()
        elif self._answer and (period := self._period()):
            await self._resolver.await_change(self._answer, seconds, period)
        else:
            await asyncio.sleep(seconds)

    def _period(self) -> float | None:
        rate = self._answer.response.schedule.requeue_after_seconds if self._answer else None
        return rate and (self._shared.options.poll_seconds or rate)

    def _until_next_pass(self) -> float | None:
        """Spread, so that Subscriptions created together do not stay in step."""
        if self._answer is None:
            return None
        pauses = [period * random.uniform(0.9, 1)] if (period := self._period()) else []
        if until := self._answer.response.schedule.until:
            pauses.append(max(1, (until - datetime.now(UTC)).total_seconds()))
        if self._answer.degraded:
            pauses.append(_MAX_RETRY_SECONDS)
        return min(pauses, default=None)

    def _until_retry(self, error: Exception) -> float:
        growth = 2.0 ** min(self._failures, 10) * random.uniform(0.75, 1)
        self._failures += 1
        if isinstance(error, Failure) and error.reason == HOOK_FAILED:
            # The failed Job, and its log, last only until the next try.
            return min(_FIRST_HOOK_RETRY_SECONDS * growth, _MAX_RETRY_SECONDS)
        is_outage = isinstance(error, ServiceUnreachable)
        longest = _MAX_SERVICE_RETRY_SECONDS if is_outage else _MAX_RETRY_SECONDS
        asked = error.retry_after if isinstance(error, FetcherError) else None
        return max(min(growth, longest, self._shared.options.poll_seconds or longest), asked or 0)


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, FetcherError):
        return Failure(error.code, error.detail)
    if isinstance(error, ApiError):
        # Delivered objects' errors were explained where they arose; these calls carry no values.
        return Failure("ClusterError", error.text)
    # The exception's own text may quote a manifest.
    frames = traceback.format_tb(error.__traceback__)
    log.error("defect", error=type(error).__name__, traceback="".join(frames))
    return Failure("InternalError", "a defect in the reconciler; its log has the place")
