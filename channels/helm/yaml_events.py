"""Builds selected parts of a YAML or JSON document from parser events, and skips the rest.

Every scalar stays a string, so that `version: 1.10` does not become 1.1.
"""

from collections.abc import Callable, Container
from typing import Any

from yaml import (
    AliasEvent,
    CBaseLoader,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
    YAMLError,
)

from fetcher.errors import LimitExceeded
from fetcher.settings import Settings

_NULLS = frozenset(["", "~", "null", "Null", "NULL"])
_MAX_HELD_NODES = 2_000_000
_TEXT_PER_NODE = 64


class EventReader:
    """Reads nodes from a parser. `value` and `skip` consume a node, given its first event."""

    def __init__(
        self, parser: CBaseLoader, what: str, settings: Settings, may_repeat: bool
    ) -> None:
        self.next: Callable[[], Any] = parser.get_event
        self._what = what
        self._may_repeat = may_repeat
        self._settings = settings
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._depth = self._held = self._anchored = self._aliased = 0

    def value(self, event: Any, keys: Container[str] | None = None) -> Any:
        """Build a node. If `keys` is given, its outermost mappings keep only those keys."""
        if type(event) is AliasEvent:
            return self._alias(event)
        if event.anchor is None:
            return self._build(event, keys)
        before = self._held
        value = self._build(event, None)  # An alias may want any part of it.
        self._anchors[event.anchor] = value, self._held - before
        self._anchored += self._held - before
        return value

    def mapping(self, read: Callable[[str, Any], Any]) -> dict[str, Any]:
        """Read the rest of a mapping whose start event has been consumed.

        `read` is called with each key and the first event of its value. It must consume the value,
        and may return None to leave the key out.
        """
        self._depth += 1
        self._check(self._depth)
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self.next()) is not MappingEndEvent:
            is_simple = type(event) is ScalarEvent and event.anchor is None
            key = event.value if is_simple else self.value(event)
            if not isinstance(key, str):
                self.skip(self.next())
            elif key == "<<" and is_simple and not event.style:
                merged = _merge(self.value(self.next())) | merged
            elif (value := read(key, self.next())) is not None or merged:
                if own.get(key) is not None and not self._may_repeat:
                    raise YAMLError(f"line {event.start_mark.line + 1} repeats a key")
                own[key] = value
        self._depth -= 1
        return merged | own if merged else own

    def skip(self, event: Any) -> None:
        """Consume a node, building only its anchored parts. Most events pass through this loop."""
        depth, next_event = 0, self.next
        while True:
            kind = type(event)
            if kind is MappingEndEvent or kind is SequenceEndEvent:
                depth -= 1
            elif event.anchor is not None:
                if kind is not AliasEvent:
                    self.value(event)
            elif kind is not ScalarEvent:
                depth += 1
                self._check(self._depth + depth)
            if not depth:
                return
            event = next_event()

    def reset_count(self) -> None:
        """Stop counting the nodes built so far, which the caller has dropped, except anchors."""
        self._held = self._anchored

    def _build(self, event: Any, keys: Container[str] | None) -> Any:
        self._held += 1
        if self._held > _MAX_HELD_NODES:
            raise LimitExceeded(
                f"{self._what} has an entry that, with all anchors, is over {_MAX_HELD_NODES} nodes"
            )
        if type(event) is MappingStartEvent:
            return self.mapping(
                lambda key, first: (
                    self.value(first) if not keys or key in keys else self.skip(first)
                )
            )
        if type(event) is SequenceStartEvent:
            return self._sequence(keys)
        self._held += len(event.value) // _TEXT_PER_NODE
        return None if event.value in _NULLS and not event.style else event.value

    def _sequence(self, keys: Container[str] | None) -> list[Any]:
        self._depth += 1
        self._check(self._depth)
        items = []
        while type(event := self.next()) is not SequenceEndEvent:
            items.append(self.value(event, keys))
        self._depth -= 1
        return items

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise YAMLError(f"line {event.start_mark.line + 1} has an alias with no anchor")
        value, nodes = self._anchors[event.anchor]
        self._held += nodes
        self._aliased += nodes
        self._settings.check("max_alias_nodes", self._aliased, f"aliasing in {self._what}")
        return value

    def _check(self, depth: int) -> None:
        if depth > self._settings.max_yaml_depth:
            self._settings.check("max_yaml_depth", depth, f"the nesting in {self._what}")


def _merge(value: Any) -> dict[str, Any]:
    """Combine the mappings that a `<<` key merges in. The first one to have a key wins."""
    merged: dict[str, Any] = {}
    for part in reversed(value if isinstance(value, list) else [value]):
        merged |= part if isinstance(part, dict) else {}
    return merged
