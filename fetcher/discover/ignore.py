"""Matches paths against .kubernetesignore, which has gitignore's pattern syntax.

Unlike in Git, each path is tested on its own, so `!a.yaml` can bring back a file in an ignored
folder. A path is tested both from the source's root and from the subscribed folder. It is ignored
if either form is ignored and neither is brought back by a negation.

pathspec translates each pattern into a regular expression, which this module then rewrites as text.
The rewrite stops catastrophic backtracking, and makes `dir/*` cover everything below `dir`. It
depends on the exact fragments that pathspec emits, which are not part of its API. That is why
pyproject.toml pins pathspec to one version, and why a test checks the fragments.
"""

import re
from typing import Any

from pathspec import PathSpec
from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from fetcher.errors import InvalidManifest
from fetcher.formats import yamlio
from fetcher.formats.paths import join
from fetcher.sources.reader import TrackedReader

IGNORE_FILE = ".kubernetesignore"

# The fragments that pathspec emits for `*`, for `/**`, for `?`, and for a final `/*`.
_STAR, _FOLDERS, _ONE, _CHILD = "[^/]*", "(?:/.+)?", "[^/]", "[^/]+/?$"


class _Pattern(GitIgnoreBasicPattern):
    @classmethod
    def pattern_to_regex(cls, pattern: Any) -> tuple[Any, bool | None]:
        regex, include = super().pattern_to_regex(pattern)
        # `dir/*` must also match what is below each child, because Git would not enter an ignored
        # child.
        return regex and _without_backtracking(regex.replace(_CHILD, _ONE)), include


def _without_backtracking(regex: str) -> str:
    """Rewrite a pattern's regular expression so that matching cannot take exponential time.

    A match holds the GIL, so a pattern such as `*a*a*a...` would stall the whole service. As in
    fnmatch, an atomic group commits the text between two wildcards to the first place where it
    matches.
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
        raise InvalidManifest(f"{where}: {line[:200]!r} is not a valid gitignore pattern") from None


class KubernetesIgnore:
    def __init__(self, reader: TrackedReader, folder: str) -> None:
        file = join(folder, IGNORE_FILE)
        text = yamlio.file_text(reader.read(file), file) if reader.kind(file) == "file" else ""
        lines = enumerate(text.splitlines(), 1)
        self._spec = PathSpec(
            [_pattern(line, f"{file}:{number}") for number, line in lines if line]
        )
        self._prefix = join(folder, "")
        self.has_negation = any(pattern.include is False for pattern in self._spec.patterns)

    def ignores(self, path: str) -> bool:
        """Whether a path from the source's root is ignored. A folder's path ends in a slash."""
        if not self._spec.patterns:
            return False
        spellings = (path, path.removeprefix(self._prefix))
        verdicts = [self._spec.check_file(spelling).include for spelling in spellings]
        return True in verdicts and False not in verdicts
