"""A review as a comment on a pull request.

Whoever opens a pull request writes its paths, names and values. All such text stands in code spans
and fenced blocks, where it cannot become a link, a mention, HTML or a forge's command.

A comment has a size limit. Each section has a share of it, and says how much it leaves out. What
needs a decision comes first: failures, then deletions. The summary is always there.
"""

import re
from collections.abc import Iterator

from api.cli.output import Fault, in_flags, one_line
from api.cli.review import phrases
from api.cli.review.model import Review, SubscriptionReview

# GitHub takes 65,536 characters. The rest is left for what a CI job adds.
_MAX_BYTES = 60_000
_SECTION_BYTES = 10_000
_MIN_DIFF_BYTES = 1_000
_DETAIL_BYTES = 2_000
_FILES_BYTES = 1_000
_MAX_LINE = 300


def render(review: Review) -> str:
    items = review.subscriptions
    head = [f"### Changes from {_code(review.old)} to {_code(review.new)}"]
    head += _section("Failures", list(_failures(review)))
    # A deletion is the last thing to be left out.
    removals = sorted(
        ((item, removal) for item in items for removal in item.removals),
        key=lambda pair: pair[1].outcome != "deleted",
    )
    head += _section("Deletions", [f"- {phrases.removal(*pair, _code)}" for pair in removals])
    tail = _section("Warnings", list(_warnings(review)))
    tail += ["#### Summary", *phrases.skipped(review, _code), f"**{phrases.summary(review)}**"]
    changed = [item for item in items if item.status in ("added", "changed", "removed")]
    room = _MAX_BYTES - _size(head + tail)
    bodies = [_subscription(item, room) for item in changed]
    if _size(bodies) > room:
        share = max(_MIN_DIFF_BYTES, room // len(changed) - 2 * _FILES_BYTES)
        bodies = _fitted([_subscription(item, share) for item in changed], room, "Subscription")
    return "\n\n".join([*head, *bodies, *tail]) + "\n"


def render_error(error: Fault) -> str:
    return f"### The change could not be reviewed\n\n{_detail(error)}\n"


def _detail(error: Fault) -> str:
    return _fenced(f"{error.code}: {in_flags(error.detail)}".split("\n"), "text", _DETAIL_BYTES)


def _failures(review: Review) -> Iterator[str]:
    for item in review.subscriptions:
        if error := item.error:
            yield f"{phrases.failure(review, item, error, _code)}:\n\n{_detail(error)}\n"


def _warnings(review: Review) -> Iterator[str]:
    yield from (f"- {_code(f'{it.code}: {it.message}')}" for it in review.warnings)
    for item in review.subscriptions:
        for it in item.warnings:
            yield f"- {_code(item.name)}: {_code(f'{it.code}: {it.message}')}"


def _subscription(item: SubscriptionReview, diff_bytes: int) -> str:
    parts = [f"#### {phrases.headline(item, _code)}"]
    if files := [f"- {file.change}: {_code(file.path)}" for file in item.files]:
        parts.append("\n".join(_fitted(files, _FILES_BYTES, "file")))
    if lines := [line for change in item.objects for line in change.diff]:
        diff = _fenced(lines, "diff", diff_bytes)
        parts.append(f"<details><summary>Diff</summary>\n\n{diff}\n\n</details>")
    return "\n\n".join(parts)


def _section(title: str, entries: list[str]) -> list[str]:
    shown = "\n".join(_fitted(entries, _SECTION_BYTES, "item"))
    return [f"#### {title}", shown.rstrip()] if entries else []


def _fitted(parts: list[str], limit: int, noun: str) -> list[str]:
    """As many of the parts as fit, and then a sentence that counts the others."""
    size = 0
    for index, part in enumerate(parts):
        if (size := size + _size([part])) > limit:
            return [
                *parts[:index],
                f"\nNot shown: {phrases.counted(len(parts) - index, f'more {noun}')}.",
            ]
    return parts


def _size(parts: list[str]) -> int:
    return sum(len(part.encode()) + 2 for part in parts)


def _code(text: str) -> str:
    text = _shortened(one_line(text))
    ticks = _backticks(text, 1)
    pad = " " if len(ticks) > 1 or text.startswith(" ") else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _fenced(lines: list[str], language: str, limit: int) -> str:
    lines = [one_line(line) for line in lines]
    if _size(lines) > limit:  # One long value must not crowd out the other changes.
        lines = [_shortened(line) for line in lines]
    text = "\n".join(_fitted(lines, limit, "line"))
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}…"


def _backticks(text: str, least: int) -> str:
    """A run that is longer than any in the text, so that the text cannot end its own quoting."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
