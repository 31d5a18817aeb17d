"""The order in which sources are tried: the channel, the secondary one, their last good pins."""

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
from fetcher.models import Notice
from fetcher.plan import Plan
from fetcher.plan.targets import ChannelTarget
from fetcher.service.pipeline import Pipeline
from fetcher.service.response import Answer
from fetcher.sources.session import Visit

_TRIES = 3


async def answer_by_any_route(pipeline: Pipeline, plan: Plan, visit: Visit) -> Answer:
    errors: list[FetcherError] = []
    for target in plan.targets:
        try:
            return await _answer(pipeline, plan, target, visit)
        except FetcherError as error:
            errors.append(error)
        failure = visit.failures.get((target.source.identity, target.selector))
        if not isinstance(failure, TransientError | SourceAuthFailed | SourceUntrusted):
            break
    if all(isinstance(error, TransientError) for error in errors) and visit.failures:
        for target in plan.targets[: len(errors)]:
            if answer := await _stale_answer(pipeline, plan, target, visit):
                return answer
    first, *others = errors
    more = "".join(f"; the secondary channel failed too: {other.detail}" for other in others)
    raise type(first)(first.detail + more, retry_after=first.retry_after)


async def _stale_answer(
    pipeline: Pipeline, plan: Plan, target: ChannelTarget, visit: Visit
) -> Answer | None:
    """Starts over for each further source that turns out to be down, with its last good pin."""
    visit.may_be_stale = True
    while True:
        known_failures = len(visit.failures)
        try:
            return await _answer(pipeline, plan, target, visit)
        except TransientError:
            if len(visit.failures) == known_failures:
                return None
        except ContentError:
            if not visit.is_stale:
                raise
            return None  # The source may have been mended since, so the outage is what to tell.


async def _answer(pipeline: Pipeline, plan: Plan, target: ChannelTarget, visit: Visit) -> Answer:
    trouble: FetcherError
    for _ in range(_TRIES):
        visit.start_over()
        try:
            shaped = await pipeline.run(plan, target, visit)
        except CacheDamaged:
            visit.drop_snapshots()
            trouble = Overloaded("the disk cache is damaged again and again", retry_after=10)
            continue
        except RevisionGone as gone:
            trouble = SourceUnreachable(str(gone))
            continue
        except (PathNotFound, ChartNotFound):
            visit.keep_for_outages()  # An older pin would bring back what was deleted.
            raise
        visit.keep_for_outages()
        outages = [
            Notice(code=error.code, message=error.detail) for error in visit.failures.values()
        ]
        return Answer(plan, target, shaped, list(visit.pinned.values()), visit.is_stale, outages)
    raise trouble
