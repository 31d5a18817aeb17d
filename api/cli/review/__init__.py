"""Reviews a change to a source: what it does to each of many Subscriptions.

1. scope.py picks the Subscriptions that the change can reach.
2. Each is read at the old revision, with `explainOnly`, which renders nothing.
3. files.py checks all those reads against the new revision. A Subscription that would read the same
   there has the same result, and is done.
4. The others are rendered at both revisions and compared (compare.py).

All of this goes through ordinary requests, so it works with `--server` too.
model.py holds the outcome, which text.py and markdown.py print.
"""

import asyncio
from collections.abc import Hashable
from typing import TYPE_CHECKING

from api.cli import output, release_names, revisions
from api.cli.local import WorkingCopies
from api.cli.review import compare, files
from api.cli.review.files import Snapshot
from api.cli.review.model import Review, SubscriptionReview, summarise
from api.cli.review.scope import Pair, Scope
from api.cli.revisions import Request
from fetcher.errors import FetcherError
from fetcher.formats.urls import repository_key
from fetcher.models import Notice, ResolveResponse, Result

if TYPE_CHECKING:
    from api.cli.runner import AnswerOrError, Attempt

_SELECTED = "what each Subscription selects"
_NOTHING = Result(resources=[], hooks=[], skipped=[])


async def review(
    requests: list[Request], old: str, new: str | None, copies: WorkingCopies, attempt: "Attempt"
) -> Review:
    scope = Scope(attempt, old, new, copies)
    selected = await scope.select(requests)
    groups: dict[Hashable, list[Pair]] = {}
    for pair in selected:
        if isinstance(pair, Pair):
            groups.setdefault(pair.git_revision, []).append(pair)
    compared = await asyncio.gather(*(_review_group(pairs, attempt) for pairs in groups.values()))
    by_name = {item.name: item for group in compared for item in group}
    reviews = [by_name[item.name] if isinstance(item, Pair) else item for item in selected]
    _mark_moves(reviews, requests)
    return Review(
        old=old or _SELECTED,
        new=new or ("the working copy" if copies else _SELECTED),
        warnings=scope.warnings,
        subscriptions=sorted(reviews, key=lambda item: item.name),
        summary=summarise(reviews),
    )


async def _review_group(pairs: list[Pair], attempt: "Attempt") -> list[SubscriptionReview]:
    """Review the Subscriptions that share a new Git revision, or else those that have none."""
    olds = await asyncio.gather(*(attempt(it.before | revisions.EXPLAIN_ONLY) for it in pairs))
    read = [
        (it, old) for it, old in zip(pairs, olds, strict=True) if isinstance(old, ResolveResponse)
    ]
    snapshot = None
    if read and pairs[0].git_revision:
        snapshot = await files.snapshot_for((old for _, old in read), read[0][0].after, attempt)

    async def review_one(pair: Pair, old: "AnswerOrError") -> SubscriptionReview:
        # If the snapshot failed, each Subscription meets the error itself, if it concerns it.
        if (
            isinstance(snapshot, Snapshot)
            and isinstance(old, ResolveResponse)
            and snapshot.has_same(old)
        ):
            source = old.source.model_copy(update={"revision": snapshot.revision})
            new: AnswerOrError = old.model_copy(update={"source": source})
        else:
            new = await attempt(pair.after | revisions.EXPLAIN_ONLY)
        return await _review_one(pair, old, new, attempt)

    return await asyncio.gather(*map(review_one, pairs, olds))


async def _review_one(
    pair: Pair, old: "AnswerOrError", new: "AnswerOrError", attempt: "Attempt"
) -> SubscriptionReview:
    """`old` and `new` say what it reads at the two revisions."""
    if isinstance(old, FetcherError) or isinstance(new, FetcherError):
        return SubscriptionReview.failed(pair.name, old, new)
    old_missing, new_missing = revisions.missing_path(old), revisions.missing_path(new)
    if old_missing and new_missing:
        return SubscriptionReview.failed(pair.name, old_missing, new_missing)
    if old.digest == new.digest:
        found = SubscriptionReview(name=pair.name, status="unchanged")
    else:
        before, after = await asyncio.gather(
            _rendered(pair.before, old, attempt), _rendered(pair.after, new, attempt)
        )
        found = _compared(pair, before, after)
        found.rendered = True
        if pair.git_revision:
            try:
                sides = pair.before, pair.after
                found.files = await files.changed_files(sides, (old, new), attempt)
            except FetcherError as error:
                found.warnings.append(Notice(code=error.code, message=error.detail))
    found.from_revision, found.to_revision = old.source.revision, new.source.revision
    # What is known of the source, such as that a mirror stood in, matters if nothing changed too.
    warnings = [*found.warnings, *(() if new_missing else new.warnings), *_unseen_bases(pair, new)]
    found.warnings = list({(it.code, it.message): it for it in warnings}.values())
    return found


async def _rendered(
    request: Request, explained: ResolveResponse, attempt: "Attempt"
) -> "AnswerOrError | None":
    """None if the Subscription's path does not exist at this revision."""
    return None if revisions.missing_path(explained) else await attempt(request)


def _compared(
    pair: Pair, before: "AnswerOrError | None", after: "AnswerOrError | None"
) -> SubscriptionReview:
    if isinstance(before, FetcherError) or isinstance(after, FetcherError):
        return SubscriptionReview.failed(pair.name, before, after)
    old, new = (output.result_of(side) if side else _NOTHING for side in (before, after))
    found = SubscriptionReview(
        name=pair.name,
        status="changed" if before and after else "added" if after else "removed",
        objects=compare.changes(old, new),
        removals=compare.removals(old, new),
        warnings=[*(after.warnings if after else ()), *release_names.warnings(pair.after, new)],
        new_ids={item.id for item in new.resources} - {item.id for item in old.resources},
    )
    if before and after and not found.objects:
        found.status = "unchanged"
        if before.digest != after.digest:
            message = "no object shows a change, but it rolls out again with new generated values"
            found.warnings.append(Notice(code="DigestMoves", message=message))
    return found


def _unseen_bases(pair: Pair, explained: ResolveResponse) -> list[Notice]:
    """Warn of a remote base that names the changed branch itself, and so is not compared."""
    own, *remote = revisions.inputs_of(explained)
    return [
        Notice(
            code="RemoteBaseNotCompared",
            message=f"it also reads {source.ref} through the URL {source.url}, where this change "
            "is not shown; name that base by a relative path",
        )
        for source in remote
        if source.ref.startswith("refs/heads/")
        and source.ref == pair.old_ref
        and repository_key(source.url) == repository_key(own.url)
    ]


def _mark_moves(reviews: list[SubscriptionReview], requests: list[Request]) -> None:
    """An object that another Subscription with the same placement takes over is not deleted."""
    compared = [
        (item, repr(request["subscription"]["spec"].get("placement")))
        for item, request in zip(reviews, requests, strict=True)
        if item.rendered
    ]
    takers = {(id, placement): item.name for item, placement in compared for id in item.new_ids}
    for item, placement in compared:
        for removal in item.removals:
            if taker := takers.get((removal.id, placement)):
                removal.outcome, removal.moves_to = "moved", taker
