"""Decides what to try when a source fails: the secondary channel, and then a stale answer.

Each attempt runs the pipeline in a new session, and hands the failures that it met to the next, so
a source that is down is asked once for each request. The order is:

1. The channel.
2. The secondary channel, if the channel's own source was down, or refused or failed the handshake.
   An error in its content does not lead here, since a mirror would only hide it.
3. Each of them again with last good pins, if every error so far was transient.
4. The request's own last result. The last good pin is shared by all requests, and a revision is
   fetched only in part, so that pin may lack the very files that this request needs.

If nothing works, the caller gets the error of the first attempt.
"""

from collections.abc import Callable
from dataclasses import dataclass

from fetcher.backend import CacheDamaged, RevisionGone
from fetcher.errors import (
    ChartNotFound,
    ContentError,
    FetcherError,
    Overloaded,
    PathNotFound,
    SourceAuthFailed,
    SourceUnreachable,
    SourceUntrusted,
    TransientError,
)
from fetcher.plan import Plan
from fetcher.plan.targets import ChannelTarget
from fetcher.service.pipeline import Pipeline
from fetcher.service.response import Resolution
from fetcher.sources.session import Failures, Pinned, SessionReport, SourceSession

# How often one attempt starts over because a cached tree was damaged or a revision vanished.
_MAX_RUNS = 3


@dataclass(frozen=True)
class _Failed:
    error: FetcherError
    report: SessionReport


@dataclass(slots=True)
class Failover:
    pipeline: Pipeline
    plan: Plan
    new_session: Callable[[Failures, bool], SourceSession]
    """Takes the failures so far, and whether last good pins may be used."""
    oldest_stale: int | None

    async def resolve(self) -> Resolution:
        errors: list[FetcherError] = []
        failures: Failures = {}
        for target in self.plan.targets:
            attempt = await self._attempt(target, failures, allow_stale=False)
            if isinstance(attempt, Resolution):
                return attempt
            errors.append(attempt.error)
            failures = attempt.report.failures
            own = failures.get((target.source.identity, target.selector))
            if not failures and isinstance(attempt.error, SourceAuthFailed):
                own = attempt.error  # The source refused one of the objects that are needed.
            if not isinstance(own, TransientError | SourceAuthFailed | SourceUntrusted):
                break
        if failures and all(isinstance(error, TransientError) for error in errors):
            for target in self.plan.targets[: len(errors)]:
                attempt = await self._attempt_stale(target, failures)
                if isinstance(attempt, Resolution):
                    return attempt
                failures = attempt.report.failures
        first, *others = errors
        more = "".join(f"; the secondary channel failed too: {other.detail}" for other in others)
        raise type(first)(first.detail + more, retry_after=first.retry_after)

    async def _attempt_stale(
        self, target: ChannelTarget, failures: Failures
    ) -> Resolution | _Failed:
        """Run with last good pins, and repeat whenever another remote input proves to be down."""
        while True:
            attempt = await self._attempt(target, failures, allow_stale=True)
            if isinstance(attempt, Resolution):
                return attempt
            if isinstance(attempt.error, ContentError) and attempt.report.stale:
                # The content may have been fixed since that revision, so the outage is reported.
                return attempt
            if not isinstance(attempt.error, TransientError):
                raise attempt.error
            if len(attempt.report.failures) == len(failures):
                return await self._last_result(target, failures) or attempt
            failures = attempt.report.failures

    async def _last_result(self, target: ChannelTarget, failures: Failures) -> Resolution | None:
        last = self.pipeline.last_result(self.plan, target)
        if last is None or self.oldest_stale is None:
            return None
        shaped, inputs = last
        session = self.new_session(failures, True)
        try:
            for known in inputs:
                await session.pin(known.source, known.selector)  # Access may have been revoked.
        except FetcherError:
            return None
        pinned = []
        for known, (state, _) in zip(inputs, session.report().pinned, strict=True):
            pin = state.good_pin_of(known.revision_key)
            if pin is None or pin.observed_at < self.oldest_stale:
                return None
            pinned.append(Pinned(state, pin))
        return Resolution(self.plan, target, shaped, SessionReport(pinned, failures, stale=True))

    async def _attempt(
        self, target: ChannelTarget, failures: Failures, allow_stale: bool
    ) -> Resolution | _Failed:
        error: FetcherError
        for _ in range(_MAX_RUNS):
            session = self.new_session(failures, allow_stale)
            try:
                shaped = await self.pipeline.run(self.plan, target, session)
            except CacheDamaged:
                session.drop_trees()
                error = Overloaded("the disk cache keeps getting damaged", retry_after=10)
            except RevisionGone as gone:
                error = SourceUnreachable(str(gone))
            except FetcherError as final:
                if isinstance(final, PathNotFound | ChartNotFound):
                    # These pins become the fallback although they gave no result. Otherwise an
                    # outage would serve the deleted path again, from an older pin.
                    session.mark_pins_good()
                return _Failed(final, session.report())
            else:
                session.mark_pins_good()
                return Resolution(self.plan, target, shaped, session.report())
            finally:
                session.close_readers()
            failures = session.report().failures
        return _Failed(error, session.report())
