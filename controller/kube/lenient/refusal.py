"""Reads from the causes of a refusal which parts of the live object are in the manifest's way.

Paths are written like `spec.ports[].name`. They have no indices, because those of a cause refer to
a merged list, and not to the manifest's or the live one.

kubectl knows the previous manifest, and removes a field that has left it even if somebody else has
changed the field since. We know only who holds the field now. So we go by the server's words, and
remove another manager's field only if it and a field of the manifest exclude each other.
"""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from controller.kube.api import ApiError
from fetcher.models import Manifest

_ONE_OF = re.compile(r"more than (1|one)")
_EXCLUSIVE = re.compile(
    rf"{_ONE_OF.pattern}|(only|exactly) one|\bboth\b|exclusive|may not be specified when"
)
_IMMUTABLE = re.compile(r"immutable|may not change")


class _Cause(NamedTuple):
    path: str
    message: str


@dataclass(frozen=True)
class Refusal:
    """All that the server has objected to so far."""

    causes: tuple[_Cause, ...] = ()

    def plus(self, error: ApiError) -> "Refusal":
        more = {
            _Cause(re.sub(r"\[\d+\]", "[]", cause.get("field") or ""), cause.get("message") or "")
            for cause in error.details.get("causes") or []
        }
        return Refusal((*self.causes, *more))

    def names(self, path: str) -> bool:
        """Whether the field is refused for another reason than being immutable."""
        return any(c.path == path and not _IMMUTABLE.search(c.message) for c in self.causes)

    def is_immutable(self, path: str) -> bool:
        """Whether the field, or the map that it is in, may not change."""
        paths = (path, path.rpartition(".")[0])
        return any(c.path in paths and _IMMUTABLE.search(c.message) for c in self.causes)

    def rival_keys(self, wanted: Manifest, live: Manifest, path: str) -> set[str]:
        """The keys of the live map that cannot stay beside those of the wanted one."""
        rivals: set[str] = set()
        both = live | {key: value for key, value in wanted.items() if value is not None}
        for cause in self.causes:
            # A cause forbids one of the fields, or calls the map that holds them invalid.
            parent, _, last = cause.path.rpartition(".")
            if path not in (cause.path, parent) or not _EXCLUSIVE.search(cause.message):
                continue
            group = set(re.findall(r"\w+", cause.message)) | ({last} if path == parent else set())
            holder = parent if cause.message.startswith("Forbidden") else cause.path
            if path == holder and _ONE_OF.search(cause.message):
                # The message does not list the alternatives, such as a probe's handlers. They are
                # maps, and the settings beside them are scalars.
                group |= {key for key, value in both.items() if isinstance(value, dict)}
            if any(wanted.get(key) is not None for key in group):
                rivals |= group
        return rivals

    def is_rival_item(self, wanted: list[Any], item: Any, path: str) -> bool:
        """Whether a live item has the name of a wanted one, like a port whose number changed."""
        return self.names(f"{path}.name") and _name(item) in filter(None, map(_name, wanted))


def _name(item: Any) -> Any:
    return item.get("name") if isinstance(item, dict) else None
