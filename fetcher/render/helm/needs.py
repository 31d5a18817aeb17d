"""Tells which of a chart's files a render can need: those of Helm, and those that templates read.

A wrong "no" would render an empty text in place of a file, so any doubt means "yes". Only three
uses of `.Files` are understood: a literal path or pattern, a `printf` of one, and a variable that
is set only by loops over `.Files.Glob`. Any other use can read every file.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from fetcher.render.helm.files import ChartFiles

_SUBCHARTS = re.compile(r"(charts/[^/]+/)*")
_USED_BY_HELM = re.compile(
    r"(Chart|values|requirements)\.(yaml|lock|schema\.json)|(templates|crds)(/.*)?"
    r"|charts(/[^/._][^/]*(?<!\.prov))?"
)
_COMMENT = re.compile(
    rb"\{\{-?\s*/\*.*?(?:\*/|\Z)|^[ \t]*#(?:(?!\{\{|\}\})[^\n])*$", re.DOTALL | re.M
)
_TEXT = rb"""\\?["`]([^"`\\\n]*)\\?["`]"""
_USE_OF_FILES = re.compile(
    rb"""(?: \.Files\b | "Files\\?" (?=\s*(?:[|)]|-?\}\})) )
    (?: \.(?:Get|GetBytes|GetString|Lines|Glob)\s+
        (?: %b | \(\s*printf\s+%b[^|()]{0,999}\) | (\$\w+)(?![\w.]) ) )?"""
    % (_TEXT, _TEXT),
    re.VERBOSE,
)
_GLOB_LOOP = re.compile(
    rb"range\s+(\$\w+)\s*,\s*\$\w+\s*:=\s*\(?\s*[\w$.]{0,99}\.Files\.Glob\s[^|}]{0,999}\}\}"
)
_ASSIGNED = re.compile(rb"(\$\w+)(?=\s*(?:,\s*\$\w+\s*)?:?=)")
_WILDCARD = re.compile(r"[*?\[\]{}]")


def is_used_by_helm(path: str) -> bool:
    return _USED_BY_HELM.fullmatch(_own(path)) is not None


def _own(path: str) -> str:
    """The path within the innermost chart, which is what its `.Files` knows it by."""
    return _SUBCHARTS.sub("", path.rstrip("/"), count=1)


class Needs:
    """Call it with a path, which ends in a slash if it is known to be a folder."""

    def __init__(self, files: ChartFiles, values: bytes) -> None:
        self._ends: set[tuple[str, str | None]] = set()
        # Under `tpl`, any value or file could be a template. A README often has examples, though,
        # so Markdown counts only once it can be read.
        pages = {path for path in files if path.endswith(".md") and not is_used_by_helm(path)}
        self._add([values, *(files[path] for path in files.keys() - pages)])
        while reached := set(filter(self, pages)):
            self._add(files[path] for path in reached)
            pages -= reached

    def __call__(self, path: str) -> bool:
        own = _own(path)
        # A link that could not be followed may have led to a folder.
        may_be_folder = path.endswith("/") or "." not in own.rpartition("/")[2]

        def matches(start: str, end: str | None) -> bool:
            if end is None:
                return own == start
            return own.startswith(start) and (may_be_folder or own.endswith(end))

        return is_used_by_helm(path) or any(
            start.startswith(f"{own}/") or matches(start, end) for start, end in self._ends
        )

    def _add(self, texts: Iterable[bytes]) -> None:
        """Keep what comes before each pattern's first wildcard, and what comes after its last."""
        for text in (text for text in texts if b"Files" in text):
            for parts in map(_WILDCARD.split, _patterns(_COMMENT.sub(b"", text))):
                self._ends.add((parts[0], parts[-1] if len(parts) > 1 else None))


def _patterns(text: bytes) -> Iterator[str]:
    loops, assignments = Counter(_GLOB_LOOP.findall(text)), Counter(_ASSIGNED.findall(text))
    for use in _USE_OF_FILES.finditer(text):
        literal, formatted, variable = use.groups()
        if literal is not None:
            yield literal.decode(errors="replace")
        elif formatted is not None:
            yield re.sub(r"%[^a-zA-Z]*[a-zA-Z]", "*", formatted.decode(errors="replace"))
        elif not 0 < loops[variable] == assignments[variable]:
            yield "*"
