"""Places one Subscription, for as long as it exists.

The worker makes a pass (see `passes`), and waits for a reason to make the next: an edit, a change
of the source, of the fleet or of a work, a timer of the rollout, or the retry after an error. At
rest it only holds a long poll open to the service.
"""

import asyncio
import time
from contextlib import suppress

import structlog

from controller.hub.context import HubContext
from controller.hub.passes import HUB_FINALIZER, Passes
from controller.objects import SubscriptionObject
from controller.runtime.failures import reason_and_message
from controller.runtime.pacing import Pacing
from controller.runtime.references import Reference
from controller.runtime.waiting import Interrupted, first_of

log = structlog.get_logger()


class Worker:
    def __init__(self, context: HubContext, subscription: SubscriptionObject) -> None:
        self.subscription, self._context = subscription, context
        self._woken, self._edited = asyncio.Event(), asyncio.Event()
        self._passes = Passes(context, subscription, self._edited, self.wake)
        self._pacing = Pacing(context.options.poll_seconds)

    def update(self, subscription: SubscriptionObject) -> None:
        earlier, self.subscription = self.subscription, subscription
        self._passes.status.observe(subscription)
        if subscription.needs_pass_after(earlier):
            self._pacing.reset()
            self._edited.set()
        elif HUB_FINALIZER in earlier.finalizers and HUB_FINALIZER not in subscription.finalizers:
            self.wake()

    def wake(self) -> None:
        self._woken.set()

    def note_change(self, reference: Reference, version: str) -> None:
        """Take news of a Channel, Secret or ConfigMap, which the Subscription may be using."""
        if self._passes.planning.requests.note_change(reference, version):
            self._edited.set()

    async def run(self) -> None:
        """Reconcile until the task is cancelled."""
        await first_of(self._make_passes(), self._passes.planning.source.run())

    async def _make_passes(self) -> None:
        while True:
            self._woken.clear()
            self._edited.clear()
            delay = await self._make_pass()
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await first_of(self._edited.wait(), self._gather_news())

    async def _make_pass(self) -> float | None:
        """Return the seconds until the next pass, or None if none is scheduled."""
        began, metrics = time.monotonic(), self._context.runtime.metrics
        try:
            outcome = await self._passes.run(self.subscription)
        except Interrupted:
            return 1  # The informer has reported the cause, or is about to.
        except Exception as error:
            reason, message = reason_and_message(error)
            log.warning(reason, subscription=str(self.subscription), message=message)
            metrics.count_pass(reason, time.monotonic() - began)
            return self._pacing.after_failure(error)
        if outcome is None:
            return None
        reason = outcome.readiness.reason if outcome.error else ""
        metrics.count_pass(reason, time.monotonic() - began)
        delays = outcome.plan.recheck_seconds
        if outcome.error or outcome.has_refused_writes:
            return min([self._pacing.after_failure(outcome.error), *delays])
        self._pacing.reset()
        return min(delays, default=None)

    async def _gather_news(self) -> None:
        await self._woken.wait()
        works = len(self._context.works.of(str(self.subscription)))
        await self._context.gathering.wait(works)
