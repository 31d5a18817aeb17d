"""Reconciles one Subscription, for as long as it exists.

Each Subscription has a worker with an asyncio task of its own, instead of a place in a shared
queue. A pass may wait many minutes for a hook, and must not hold up other Subscriptions meanwhile.

The worker alternates between a pass and a wait. A pass reads the inventory, asks the service for
the manifests, rolls them out and reports the outcome; for a deleted Subscription it uninstalls
instead. During the wait a long poll stays open, so the service tells of a change in the source.
The wait also ends when the polling period or the retry backoff is over, or when `wake` is called
because the Subscription or an object that it names has changed.

An edit interrupts a pass while it is still asking the service, but not once the rollout has begun,
since that could cut a migration short. Only deletion interrupts a rollout, and only where it waits.
An uninstall stops waiting at any edit, so that a label can end a deletion that is stuck.
"""

import asyncio
import random
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from controller.agent.options import AgentOptions
from controller.agent.request import RequestBuilder
from controller.agent.status import StatusReporter
from controller.agent.tenancy import has_cluster_admin
from controller.apply.applier import Applier, ApplyContext, LastWrite
from controller.apply.ownership import Owner
from controller.apply.prune import uninstall
from controller.apply.releases import resolve_install_or_upgrade, update_records
from controller.apply.rollout import Rollout
from controller.errors import HookFailed
from controller.inventory.store import InventoryStore
from controller.kube.api import Api, ignoring
from controller.kube.kinds import SUBSCRIPTION
from controller.objects import FINALIZER, MANUAL_REFRESH, SubscriptionObject
from controller.runtime.context import ControllerContext
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer, ServiceClient
from controller.runtime.waiting import Interrupted, interruptible, retry_on_conflict
from fetcher.errors import FetcherError, ServiceUnreachable

log = structlog.get_logger()

_MAX_RETRY_SECONDS = 300
_MAX_SERVICE_RETRY_SECONDS = 15
_FIRST_HOOK_RETRY_SECONDS = 30
_SERVICE_DEFAULT_MAX_AGE_SECONDS = 10


class Worker:
    def __init__(
        self,
        options: AgentOptions,
        context: ControllerContext,
        apply_context: ApplyContext,
        subscription: SubscriptionObject,
    ) -> None:
        self.subscription, self.request_builder = subscription, RequestBuilder(options, context)
        self._options, self._context, self._apply_context = options, context, apply_context
        self._service = ServiceClient(context)
        self._events = EventRecorder(context.api, subscription)
        self._status = StatusReporter(context.api, subscription, self._events)
        self._woken, self._deleted = asyncio.Event(), asyncio.Event()
        self._last_writes: dict[str, LastWrite] = {}
        self._answer: Answer | None = None
        self._last_manual_refresh: str | None = None
        self._failures = 0

    def update(self, subscription: SubscriptionObject) -> None:
        """Take a new version of the Subscription, and start a pass if the change calls for one."""
        earlier, self.subscription = self.subscription, subscription
        if subscription.is_deleted:
            self._deleted.set()
        if subscription.needs_pass_after(earlier):
            self.wake()

    def wake(self) -> None:
        """Start the next pass as soon as possible, and reset the backoff."""
        self._failures = 0
        self._woken.set()

    async def run(self) -> None:
        """Reconcile until the task is cancelled."""
        while True:
            self._woken.clear()
            self._answer = None
            try:
                await self._reconcile(self.subscription)
                self._failures, delay = 0, self._requeue_delay()
            except Interrupted:
                delay = 1  # The informer has reported the cause, or is about to.
            except Exception as error:
                await self._status.failed(error)
                delay = self._retry_delay(error)
            with suppress(Interrupted):
                await interruptible(self._woken, self._wait_for_next_pass(delay))

    async def _reconcile(self, subscription: SubscriptionObject) -> None:
        if subscription.is_deleted:
            await self._finalize(subscription)
        elif subscription.is_local:
            await self._deploy(subscription)
        else:
            await self._status.not_local()

    async def _deploy(self, subscription: SubscriptionObject) -> None:
        store = await self._open_store(subscription)
        applier = await self._make_applier(subscription, interruption=self._deleted)
        answer = self._answer = await interruptible(self._woken, self._resolve(applier, store))
        await self._status.warn(answer)
        if answer.response.schedule.blocked:
            await self._status.blocked(answer)
            return
        await _set_finalizer(self._context.api, subscription, present=True)
        await update_records(answer, store, self._events, applier.owner.cluster_admin)
        rollout = Rollout(answer, applier, store, self._events)
        self._last_writes = applier.writes
        await rollout.run()
        for target, warnings in applier.warnings.items():
            if warnings:
                message = f"{target}: {'; '.join(warnings)}"
                await self._events.record("ManifestAdjusted", message, warning=True)
        await self._status.applied(answer, rollout.is_new)

    async def _resolve(self, applier: Applier, store: InventoryStore) -> Answer:
        subscription, poll = applier.owner.subscription, self._options.poll_seconds
        request = await self.request_builder.build(subscription, applier.owner.cluster_admin)
        refresh = subscription.annotation(MANUAL_REFRESH)
        if refresh != self._last_manual_refresh:
            request.max_age_seconds = 0
        elif poll and poll < _SERVICE_DEFAULT_MAX_AGE_SECONDS:
            request.max_age_seconds = poll
        answer = await resolve_install_or_upgrade(store.inventory, request, self._service, applier)
        self._last_manual_refresh = refresh
        return answer

    async def _finalize(self, subscription: SubscriptionObject) -> None:
        if FINALIZER not in subscription.finalizers:
            return
        store = await self._open_store(subscription)
        if not subscription.keeps_resources:
            applier = await self._make_applier(subscription, interruption=self._woken)
            await uninstall(applier, store, self._events)
        await store.delete()
        await _set_finalizer(self._context.api, subscription, present=False)
        log.info("Finalized", subscription=str(subscription))

    async def _open_store(self, subscription: SubscriptionObject) -> InventoryStore:
        namespace = self._options.state_namespace
        return await InventoryStore.open(self._context.api, namespace, str(subscription))

    async def _make_applier(
        self, subscription: SubscriptionObject, interruption: asyncio.Event
    ) -> Applier:
        cluster_admin = await has_cluster_admin(self._options, self._context, subscription)
        owner = Owner(subscription, cluster_admin, self._context.local_subscription)
        return Applier(self._apply_context, owner, self._last_writes, interruption)

    async def _wait_for_next_pass(self, seconds: float | None) -> None:
        """Wait that long, or until woken if None. If the source is polled, a change ends it too."""
        if seconds is None:
            await self._woken.wait()
        elif self._answer and (period := self._poll_period()):
            await self._service.await_change(self._answer, seconds, period)
        else:
            await asyncio.sleep(seconds)

    def _poll_period(self) -> float | None:
        """Seconds between polls of the source, or None if the reconcile rate is `off`."""
        rate = self._answer.response.schedule.requeue_after_seconds if self._answer else None
        return rate and (self._options.poll_seconds or rate)

    def _requeue_delay(self) -> float | None:
        """Seconds from a successful pass to the next one, or None if none is scheduled."""
        if self._answer is None:
            return None
        # The jitter spreads out the passes of Subscriptions that were created together.
        delays = [period * random.uniform(0.9, 1)] if (period := self._poll_period()) else []
        if until := self._answer.response.schedule.until:
            delays.append(max(1, (until - datetime.now(UTC)).total_seconds()))
        if self._answer.degraded:
            delays.append(_MAX_RETRY_SECONDS)
        return min(delays, default=None)

    def _retry_delay(self, error: Exception) -> float:
        """Count a failed pass, and return the seconds until the retry."""
        backoff = 2.0 ** min(self._failures, 10) * random.uniform(0.75, 1)
        self._failures += 1
        if isinstance(error, HookFailed):
            # A retry deletes the failed Job, so leave people time to read its log.
            return min(_FIRST_HOOK_RETRY_SECONDS * backoff, _MAX_RETRY_SECONDS)
        is_outage = isinstance(error, ServiceUnreachable)
        longest = _MAX_SERVICE_RETRY_SECONDS if is_outage else _MAX_RETRY_SECONDS
        retry_after = error.retry_after if isinstance(error, FetcherError) else None
        return max(min(backoff, longest, self._options.poll_seconds or longest), retry_after or 0)


async def _set_finalizer(api: Api, subscription: SubscriptionObject, present: bool) -> None:
    """Add or remove the reconciler's finalizer.

    Raises Interrupted if the Subscription is gone, or if the finalizer is to be added to one that
    is being deleted.
    """
    path = SUBSCRIPTION.path(*subscription.key)
    cached = [subscription]  # Only the first attempt uses the informer's copy.

    async def attempt() -> None:
        current = cached.pop() if cached else SubscriptionObject(await api.get(path))
        if current.uid != subscription.uid or (present and current.is_deleted):
            raise Interrupted
        if (FINALIZER in current.finalizers) != present:
            others = [name for name in current.finalizers if name != FINALIZER]
            metadata = {
                "finalizers": [*others, FINALIZER] if present else others,
                "resourceVersion": current.manifest["metadata"]["resourceVersion"],
            }
            await api.merge(path, {"metadata": metadata})

    with ignoring(404):
        return await retry_on_conflict(attempt)
    raise Interrupted
