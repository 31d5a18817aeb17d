"""Matches paths against .helmignore by Helm's rules, which differ from Git's."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fetcher.errors import LimitExceeded, RenderFailed
from fetcher.text import without_bom

_DEFAULT = "templates/.?*"
_MAX_PATTERNS = 1000


@dataclass(frozen=True)
class _Rule:
    steps: tuple[str, ...]
    anchored: bool
    folders_only: bool
    negated: bool

    def ignores(self, path: str, is_folder: bool) -> bool:
        steps = path.split("/") if self.anchored else path.split("/")[-1:]
        matches = (
            (is_folder or not self.folders_only)
            and len(steps) == len(self.steps)
            and all(map(fnmatchcase, steps, self.steps))
        )
        # `!x` does not bring x back: it ignores everything else.
        return matches != self.negated


class HelmIgnore:
    def __init__(self, content: bytes, name: str) -> None:
        text = without_bom(content).decode(errors="replace")
        lines = [line.strip() for line in text.split("\n")]
        patterns = [line for line in lines if line and not line.startswith("#")]
        if len(patterns) > _MAX_PATTERNS:
            raise LimitExceeded(f"{name} has over {_MAX_PATTERNS} patterns")
        if any("**" in pattern for pattern in patterns):
            raise RenderFailed(f"{name}: Helm does not support `**`; use `*` for each folder")
        self._rules = [_rule(pattern) for pattern in (*patterns, _DEFAULT)]
        if self.ignores("Chart.yaml", False):
            raise RenderFailed(f"{name} hides Chart.yaml; in Helm, `!x` ignores all but x")

    def ignores(self, path: str, is_folder: bool) -> bool:
        return any(rule.ignores(path, is_folder) for rule in self._rules)


def _rule(pattern: str) -> _Rule:
    glob = pattern.removeprefix("!").removesuffix("/")
    steps = re.sub(r"\\(.)|\[[\^!]", _as_fnmatch, glob.removeprefix("/")).split("/")
    return _Rule(tuple(steps), "/" in glob, pattern.endswith("/"), pattern.startswith("!"))


def _as_fnmatch(found: re.Match[str]) -> str:
    """Translate Go's glob syntax, which escapes with a backslash and negates only with `^`."""
    if found[1]:
        return f"[{found[1]}]" if found[1] in "*?[" else found[1]
    return "[!" if found[0] == "[^" else "[\0!"
