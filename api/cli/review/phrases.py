"""The sentences that the text and the Markdown of a review share.

Each takes `quote`, which makes a user's text safe for the format.
"""

from collections import Counter
from collections.abc import Callable

from api.cli.review.model import Failure, Removal, Review, SubscriptionReview

Quote = Callable[[str], str]

_NAMED_PER_REASON = 5
_EDITS = {"added": "it is new", "changed": "it is edited", "removed": "it is deleted"}
_PATHS = {"added": "its path is new", "removed": "its path is gone"}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def headline(item: SubscriptionReview, quote: Quote) -> str:
    changes = Counter(change.change for change in item.objects)
    parts = [f"{counted(changes[change], 'object')} {change}" for change in sorted(changes)]
    cause = _EDITS[item.edit] if item.edit else _PATHS.get(item.status)
    return f"{quote(item.name)}: {', '.join(filter(None, [cause, *parts]))}"


def removal(item: SubscriptionReview, removed: Removal, quote: Quote) -> str:
    subscription, name = quote(item.name), quote(removed.name)
    if removed.moves_to:
        return f"{name} moves from {subscription} to {quote(removed.moves_to)}"
    if removed.outcome == "kept":
        return f"{subscription} gives up {name}, which stays in the cluster"
    return f"{subscription} deletes {name}"


def failure(review: Review, item: SubscriptionReview, error: Failure, quote: Quote) -> str:
    if error.sides == ["from"]:
        return f"{quote(item.name)} fails only at {quote(review.old)}"
    when = "with" if error.sides == ["to"] else "with and without"
    return f"{quote(item.name)} fails {when} this change"


def skipped(review: Review, quote: Quote) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for item in review.subscriptions:
        if item.reason:
            by_reason.setdefault(item.reason, []).append(item.name)
    lines = []
    for reason, names in by_reason.items():
        rest = len(names) - _NAMED_PER_REASON
        shown = ", ".join(map(quote, names[:_NAMED_PER_REASON]))
        lines.append(f"Skipped, as {reason}: {shown}{f' and {rest} more' if rest > 0 else ''}")
    return lines


def summary(review: Review) -> str:
    total = review.summary
    return (
        f"Subscriptions: {total.changed} changed, {total.unchanged} unchanged, "
        f"{total.failed} failed, {total.skipped} skipped. "
        f"Objects: {total.objects_added} added, {total.objects_changed} changed, "
        f"{total.objects_removed} removed, with {counted(total.deletions, 'deletion')}."
    )
