"""Reviews one Subscription, from what it reads on the two sides of a change."""

import asyncio
from typing import TYPE_CHECKING

from api.cli import output, release_names, revisions
from api.cli.review import compare, files
from api.cli.review.edits import Edit
from api.cli.review.model import SubscriptionReview
from api.cli.review.scope import Pair
from api.cli.revisions import Request
from fetcher.errors import FetcherError
from fetcher.formats.urls import repository_key
from fetcher.models import Notice, ResolveResponse, Result

if TYPE_CHECKING:
    from api.cli.runner import AnswerOrError, Attempt

_NOTHING = Result(resources=[], hooks=[], skipped=[])
_PATH_GONE = Notice(
    code="PathGone",
    message="it will fail with PathNotFound, and its objects go only when it is deleted too",
)
_DIGEST_MOVES = Notice(
    code="DigestMoves",
    message="it rolls out again with new generated values, and an edit within such a field is "
    "not shown",
)


async def of_pair(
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
        found = await _compared(pair, old, new, attempt)
    found.from_revision, found.to_revision = old.source.revision, new.source.revision
    # What is known of the source, such as that a mirror stood in, matters if nothing changed too.
    known = [_PATH_GONE] if new_missing else new.warnings
    found.warn(*known, *_unseen_bases(pair, old, new))
    return found


async def of_edit(edit: Edit, attempt: "Attempt") -> SubscriptionReview:
    """It is always rendered, since equal reads say nothing of two different Subscriptions."""
    old, new = await asyncio.gather(
        *(_answer(side and side | revisions.EXPLAIN_ONLY, attempt) for side in edit.sides)
    )
    if isinstance(old, FetcherError) or isinstance(new, FetcherError):
        found = SubscriptionReview.failed(edit.name, old, new)
    elif new and (missing := revisions.missing_path(new)):
        found = SubscriptionReview.failed(edit.name, old, missing)
    else:
        found = await _compared(edit, old, new, attempt)
        found.from_revision = old.source.revision if old else None
        found.to_revision = new.source.revision if new else None
    found.edit = edit.change
    if unseen := edit.warnings():
        found.warn(*unseen)
        found.status = "changed" if found.status == "unchanged" else found.status
    if edit.leaves_objects:
        for removal in found.removals:
            removal.outcome = "kept"
    return found


async def _compared(
    sides: Pair | Edit, old: ResolveResponse | None, new: ResolveResponse | None, attempt: "Attempt"
) -> SubscriptionReview:
    """Render the sides at which the Subscription and its path exist."""
    before, after = await asyncio.gather(
        _answer(sides.before if old and not revisions.missing_path(old) else None, attempt),
        _answer(sides.after if new and not revisions.missing_path(new) else None, attempt),
    )
    if isinstance(before, FetcherError) or isinstance(after, FetcherError):
        found = SubscriptionReview.failed(sides.name, before, after)
    else:
        found = _differences(sides, before, after)
    found.rendered = True
    if sides.before and sides.after and old and new and _in_one_repository(old, new):
        try:
            requests = sides.before, sides.after
            found.files = await files.changed_files(requests, (old, new), attempt)
        except FetcherError as error:
            found.warn(Notice(code=error.code, message=error.detail))
    if old and new:
        found.files += files.changed_values_files(old, new)
    return found


def _differences(
    sides: Pair | Edit, before: ResolveResponse | None, after: ResolveResponse | None
) -> SubscriptionReview:
    old, new = (output.result_of(side) if side else _NOTHING for side in (before, after))
    found = SubscriptionReview(
        name=sides.name,
        status="changed" if before and after else "added" if after else "removed",
        objects=compare.changes(old, new),
        removals=compare.removals(old, new),
        new_ids={item.id for item in new.resources} - {item.id for item in old.resources},
    )
    if after and sides.after:
        found.warn(*after.warnings, *release_names.warnings(sides.after, new))
    if before and after:
        found.status = "changed" if found.objects else "unchanged"
        is_volatile = any(item.volatile for item in (*new.resources, *new.hooks))
        if before.digest != after.digest and (is_volatile or not found.objects):
            found.warn(_DIGEST_MOVES)
    return found


async def _answer(request: Request | None, attempt: "Attempt") -> "AnswerOrError | None":
    return await attempt(request) if request else None


def _in_one_repository(old: ResolveResponse, new: ResolveResponse) -> bool:
    was, now = revisions.inputs_of(old)[0], revisions.inputs_of(new)[0]
    return was.type == now.type == "git" and was.url == now.url


def _unseen_bases(pair: Pair, old: ResolveResponse, new: ResolveResponse) -> list[Notice]:
    """Warn of a remote base that names the changed branch itself, and so is not compared."""
    own, *remote = revisions.inputs_of(new)
    return [
        Notice(
            code="RemoteBaseNotCompared",
            message=f"it also reads {source.ref} through the URL {source.url}, where this change "
            "is not shown; name that base by a relative path",
        )
        for source in remote
        if source.ref.startswith("refs/heads/")
        and (source.ref == pair.old_ref or source.revision == old.source.revision)
        and repository_key(source.url) == repository_key(own.url)
    ]
