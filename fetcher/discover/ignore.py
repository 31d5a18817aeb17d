""".kubernetesignore: gitignore patterns, with each path tested on its own."""

import re
from typing import Any

from pathspec import PathSpec
from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from fetcher.errors import InvalidManifest
from fetcher.formats import yamlio
from fetcher.formats.paths import join
from fetcher.sources.reader import TrackedReader

IGNORE_FILE = ".kubernetesignore"

# What pathspec makes of `*`, of `/**`, of `?`, and of a `/*` at the end.
_STAR, _FOLDERS, _ONE, _CHILD = "[^/]*", "(?:/.+)?", "[^/]", "[^/]+/?$"


class _Pattern(GitIgnoreBasicPattern):
    @classmethod
    def pattern_to_regex(cls, pattern: Any) -> tuple[Any, bool | None]:
        regex, include = super().pattern_to_regex(pattern)
        # `dir/*` also covers what is below each child, as in Git, which would not enter it.
        return regex and _without_backtracking(regex.replace(_CHILD, _ONE)), include


def _without_backtracking(regex: str) -> str:
    """A match holds the GIL, so `*a*a*a...` would stop the whole service.

    As in fnmatch, what stands between two wildcards takes the first place that fits, for good.
    """
    first, *pieces = regex.split(_STAR)
    for position, piece in enumerate(pieces, 1):
        within_name = position < len(pieces) and "/" not in piece.replace(_ONE, "")
        first += f"(?>{_STAR}?{piece})" if within_name else _STAR + piece
    first, *pieces = first.split(_FOLDERS)
    for position, piece in enumerate(pieces, 1):
        first += f"(?>(?:/.+?)??{piece}(?=/))" if position < len(pieces) else _FOLDERS + piece
    return first


def _pattern(line: str, where: str) -> _Pattern:
    try:
        return _Pattern(line)
    except (ValueError, re.error):
        raise InvalidManifest(f"{where}: {line[:200]!r} is no gitignore pattern") from None


class Ignore:
    def __init__(self, reader: TrackedReader, folder: str) -> None:
        file = join(folder, IGNORE_FILE)
        text = yamlio.file_text(reader.read(file), file) if reader.kind(file) == "file" else ""
        lines = enumerate(text.splitlines(), 1)
        self._spec = PathSpec(
            [_pattern(line, f"{file}:{number}") for number, line in lines if line]
        )
        self._prefix = join(folder, "")
        self.has_negation = any(pattern.include is False for pattern in self._spec.patterns)

    def hides(self, path: str) -> bool:
        """A folder's path ends in a slash."""
        if not self._spec.patterns:
            return False
        spellings = (path, path.removeprefix(self._prefix))
        verdicts = [self._spec.check_file(spelling).include for spelling in spellings]
        return True in verdicts and False not in verdicts
