"""Brings the Subscriptions into a review that the change reaches through a values Channel.

Each values Channel and `ref` is put to the scope as if it were a Subscription's own Channel and
branch. The revisions that the scope picks for it are then written into the real Subscription.
"""

import asyncio
from dataclasses import replace

from api.cli import revisions
from api.cli.review.lookups import Found
from api.cli.review.model import SubscriptionReview
from api.cli.review.scope import NOT_GIT, OTHER_BRANCH, Pair, Scope
from api.cli.revisions import Request, ValuesRef
from fetcher.errors import InvalidRequest
from fetcher.models import Notice

Decision = Pair | SubscriptionReview


async def select(scope: Scope, requests: list[Request]) -> list[Decision]:
    """For each request, what to compare, or else its finished review."""
    stand_ins = await asyncio.gather(*(_stand_ins(scope, request) for request in requests))
    decisions = await scope.select(requests, [it for own in stand_ins for it in own.values()])
    of_values = iter(decisions[len(requests) :])
    return [
        _joined(scope, request, decision, {key: next(of_values) for key in own})
        for request, decision, own in zip(requests, decisions, stand_ins, strict=False)
    ]


async def _stand_ins(scope: Scope, request: Request) -> dict[ValuesRef, Request]:
    return {
        key: await _selecting(scope, own, key[1])
        for key, own in revisions.values_requests(request).items()
        if _may_change(scope, own)
    }


def _may_change(scope: Scope, request: Request) -> bool:
    try:
        channel = revisions.channel_of(request)
    except InvalidRequest:
        return False  # The real Subscription reports it.
    if not (scope.old and channel):
        return False
    return scope.copies.covers(request) if scope.copies else revisions.source_type(channel) == "git"


async def _selecting(scope: Scope, request: Request, ref: str) -> Request:
    """Only the server knows whether a `ref` is a branch. If it does not answer, it may be one."""
    found = await scope.lookups.in_git(request, ref) if ref else None
    if not isinstance(found, Found):
        return revisions.annotated(request, revisions.BRANCH, ref)
    if not found.ref:
        return found.select(request)
    return revisions.annotated(request, revisions.BRANCH, found.ref)


def _joined(
    scope: Scope, request: Request, own: Decision, values: dict[ValuesRef, Decision]
) -> Decision:
    for decision in (own, *values.values()):
        if isinstance(decision, SubscriptionReview) and decision.error:
            return decision
    pairs = {key: decision for key, decision in values.items() if isinstance(decision, Pair)}
    skipped = own.reason if isinstance(own, SubscriptionReview) else None
    if not pairs:
        return next(iter(values.values()), own) if skipped == NOT_GIT else own
    if skipped == OTHER_BRANCH and _url(request) not in (_url(it.before) for it in pairs.values()):
        message = f"{own.name}: only its values are compared, as its chart follows another branch"
        scope.warnings.append(Notice(code="OnlyValuesCompared", message=message))
    pair = own if isinstance(own, Pair) else Pair(own.name, request, request, "", False, None)
    old = {key: revisions.selector_of(it.before).commit for key, it in pairs.items()}
    new = {key: revisions.selector_of(it.after).commit for key, it in pairs.items() if scope.new}
    after = scope.copies.stand_in_for_values(pair.after, list(pairs) if scope.copies else [])
    return replace(
        pair,
        before=revisions.with_values_refs(pair.before, old),
        after=revisions.with_values_refs(after, new),
        is_followed=pair.is_followed or any(it.is_followed for it in pairs.values()),
        # What it reads in its own Channel no longer tells whether it has changed.
        git_revision=None,
    )


def _url(request: Request) -> str | None:
    return channel.spec.pathname if (channel := revisions.channel_of(request)) else None
