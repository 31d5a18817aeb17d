"""Reviews a change to a source: what it does to each of many Subscriptions.

1. scope.py picks the Subscriptions that the change can reach, and values.py those that it reaches
   through a values Channel.
2. Each is read at the old revision, with `explainOnly`, which renders nothing.
3. files.py checks all those reads against the new revision. A Subscription that would read the same
   there has the same result, and is done.
4. subscription.py renders the others at both revisions, and compares them (compare.py). It does so
   too for each Subscription that the change itself adds, edits or deletes (edits.py).

All of this goes through ordinary requests, so it works with `--server` too.
model.py holds the outcome, which text.py and markdown.py print.
"""

import asyncio
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from api.cli import revisions
from api.cli.local import WorkingCopies
from api.cli.review import edits, files, subscription, values
from api.cli.review.edits import Edit
from api.cli.review.files import Snapshot
from api.cli.review.model import Review, SubscriptionReview, summarise
from api.cli.review.scope import Pair, Scope
from api.cli.revisions import Request
from fetcher.formats.objects import json_digest
from fetcher.models import ResolveResponse

if TYPE_CHECKING:
    from api.cli.runner import AnswerOrError, Attempt


@dataclass(frozen=True)
class Proposal:
    """The change to review. `old` and `new` are the revisions as the user gave them."""

    requests: list[Request]
    earlier: list[Request] | None
    """Those of `--from-file`."""
    old: str
    new: str | None
    copies: WorkingCopies

    @property
    def labels(self) -> tuple[str, str]:
        selected = "what each Subscription selects"
        old, new = (selected, selected) if self.earlier is None else ("--from-file", "--file")
        return self.old or old, self.new or ("the working copy" if self.copies else new)


async def review(proposal: Proposal, attempt: "Attempt") -> Review:
    has_edits = proposal.earlier is not None
    present = edits.by_name(proposal.requests)
    earlier = present if proposal.earlier is None else edits.by_name(proposal.earlier)
    edited = edits.edited_names(earlier, present)
    replaced = {name: request for name, request in earlier.items() if name in edited}
    scope = Scope(attempt, proposal.old, proposal.new, proposal.copies, has_edits)
    requests = [*present.values(), *replaced.values()]
    selected = list(zip(requests, await values.select(scope, requests), strict=True))
    new = dict(zip(present, selected, strict=False))
    old = dict(zip(replaced, selected[len(present) :], strict=True))
    reviews = await _review_all(
        [
            edits.edit_of(name, old.get(name), new.get(name)) if name in edited else new[name][1]
            for name in sorted(present | earlier)
        ],
        attempt,
    )
    _mark_moves(reviews, earlier, present)
    old_label, new_label = proposal.labels
    return Review(
        old=old_label,
        new=new_label,
        warnings=scope.warnings,
        subscriptions=reviews,
        summary=summarise(reviews),
    )


async def _review_all(
    items: list[Pair | Edit | SubscriptionReview], attempt: "Attempt"
) -> list[SubscriptionReview]:
    groups: dict[Hashable, list[Pair]] = {}
    for pair in items:
        if isinstance(pair, Pair):
            groups.setdefault(pair.git_revision, []).append(pair)
    compared = await asyncio.gather(
        *(_review_group(pairs, attempt) for pairs in groups.values()),
        asyncio.gather(
            *(subscription.of_edit(it, attempt) for it in items if isinstance(it, Edit))
        ),
    )
    by_name = {item.name: item for group in compared for item in group}
    return [item if isinstance(item, SubscriptionReview) else by_name[item.name] for item in items]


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
        return await subscription.of_pair(pair, old, new, attempt)

    return await asyncio.gather(*map(review_one, pairs, olds))


def _mark_moves(
    reviews: list[SubscriptionReview],
    earlier: Mapping[str, Request],
    present: Mapping[str, Request],
) -> None:
    """An object that another Subscription with the same placement takes over is not deleted."""
    takers = {(id, _clusters(present[it.name])): it.name for it in reviews for id in it.new_ids}
    for item in reviews:
        for removal in item.removals:
            if taker := takers.get((removal.id, _clusters(earlier[item.name]))):
                removal.outcome, removal.moves_to = "moved", taker


def _clusters(request: Request) -> Hashable:
    """Equal for Subscriptions that are placed alike. A Placement is that of their own namespace."""
    placement = edits.spec_field(request, "placement") or {}
    is_chosen = isinstance(placement, dict) and placement.keys() - {"local", "clusters"}
    namespace = revisions.subscription_of(request).metadata.namespace if is_chosen else ""
    return namespace, json_digest(placement)
