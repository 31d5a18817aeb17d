"""A review as a unified diff. All other lines begin with `#`, so tools for diffs pass over them."""

from collections.abc import Iterator

import typer

from api.cli.output import one_line
from api.cli.review import phrases
from api.cli.review.model import Review

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def render(review: Review, colour: bool) -> str:
    lines = map(one_line, _lines(review))
    return "".join(f"{_styled(line) if colour else line}\n" for line in lines)


def _lines(review: Review) -> Iterator[str]:
    for item in review.subscriptions:
        if item.status in ("added", "changed", "removed"):
            yield f"# {phrases.headline(item, str)}"
            yield from (f"#   {file.change}: {file.path}" for file in item.files)
            yield from (line for change in item.objects for line in change.diff)
    for item in review.subscriptions:
        for removal in item.removals:
            mark = "DELETION: " if removal.outcome == "deleted" else ""
            yield f"# {mark}{phrases.removal(item, removal, str)}"
    for item in review.subscriptions:
        if item.error:
            yield f"# FAILED: {phrases.failure(review, item, item.error, str)}: {item.error.code}"
    yield from (f"# {line}" for line in phrases.skipped(review, str))
    yield f"# {phrases.summary(review)}"


def _styled(line: str) -> str:
    if line.startswith("#"):
        return typer.style(line, bold=True)
    return typer.style(line, fg=colour) if (colour := _COLOURS.get(line[0])) else line
