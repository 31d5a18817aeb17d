"""Builds values from libyaml's events, as kubectl does, within limits.

PyYAML's own loaders are not used, because they differ from kubectl in the types of scalars (see
scalars.py), in keys, which must become strings, and in the precedence of `<<`.

The input is not trusted. The builder limits the nesting depth, and counts the nodes that each alias
adds before it expands the alias. An alias becomes a copy, so that a later change to one object
cannot affect another.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from fetcher.errors import InvalidManifest
from fetcher.formats.yamlio.scalars import (
    NULLS,
    STANDARD_TAG,
    json_number,
    key_text,
    kustomize_value,
    plain_value,
    tagged_value,
)
from fetcher.formats.yamlio.syntax import Parser
from fetcher.settings import Settings

KeepText = Literal["nothing", "labels", "all"]
"""Which scalars stay strings, so that `1.10` is not read as 1.1. `labels` includes annotations."""

_NO_KEY, _MERGE = object(), object()
_NUMBERS = frozenset((int, float))
_MERGE_TAGS = ("!", f"{STANDARD_TAG}merge")


@dataclass(slots=True)
class _OpenCollection:
    """A map or a list whose end has not been read yet."""

    value: Any
    anchor: str | None
    keeps_text: bool
    nodes_before: int
    height: int = 1
    key: Any = _NO_KEY
    spelled_key: str = ""
    """How the last key was written, in a map whose values keep their spelling."""

    @property
    def awaits_key(self) -> bool:
        return self.key is _NO_KEY and type(self.value) is dict


@dataclass(frozen=True)
class _Unstorable:
    """A key or a value that JSON lacks. It is an error only if no later key replaces it."""

    message: str


class Builder:
    """Builds values from the parser's events, with no recursion."""

    _plain_value = staticmethod(plain_value)

    def __init__(self, name: str, settings: Settings, keep_text: KeepText) -> None:
        self._name, self._settings, self._keep_text = name, settings, keep_text
        self._documents: list[tuple[int, Any]] = []
        self._stack: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[Any, int, int] | _OpenCollection] = {}
        self._has_unstorable = False
        self._nodes = self._aliased_nodes = self._first_line = 0

    def read(self, parser: Parser, first_only: bool) -> list[tuple[int, Any]]:
        self._parser, next_event = parser, parser.next_event
        steps: dict[type, Any] = {
            yaml.ScalarEvent: self._scalar,
            yaml.MappingStartEvent: self._open,
            yaml.SequenceStartEvent: self._open,
            yaml.MappingEndEvent: self._close,
            yaml.SequenceEndEvent: self._close,
            yaml.AliasEvent: self._alias,
        }
        try:
            while event := next_event():
                if not self._stack:
                    if first_only and self._documents and type(event) is yaml.DocumentStartEvent:
                        break
                    self._first_line = event.start_mark.line + 1
                if step := steps.get(type(event)):
                    step(event)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = " ".join(filter(None, [error.problem, error.context]))
            if "nesting depth" in cause:  # libyaml reads ahead, and has a higher limit of its own
                self._settings.check("max_yaml_depth", 1000, f"{self._name}:{line}: the nesting")
            raise InvalidManifest(f"{self._name}:{line}: {cause}") from None
        except yaml.reader.ReaderError as error:
            line = parser.text.encode().count(b"\n", 0, error.position) + 1
            raise InvalidManifest(f"{self._name}:{line}: {error.reason}") from None
        except ValueError as error:
            raise InvalidManifest(f"{self._where(event)}: {error}") from None
        return self._documents

    def _where(self, event: Any) -> str:
        return f"{self._name}:{event.start_mark.line + 1}"

    def _scalar(self, event: Any) -> None:
        value = text = event.value
        parent = self._stack[-1] if self._stack else None
        if event.tag:
            if not text and self._parser.has_comma_in_tag(event):
                raise ValueError("kubectl would read this comma as part of the tag; add a space")
            value = tagged_value(event.tag, text)
        elif not event.style:
            keeps_text = parent and parent.keeps_text and text not in NULLS
            value = self._kept(parent, text) if parent and keeps_text else self._plain_value(text)
        if event.anchor:
            self._anchors[event.anchor] = value, 1 + len(text) // 64, 0
        # Long text counts as many nodes, or aliases of it could expand to a huge result within the
        # limit.
        self._nodes += 1 + len(text) // 64
        if text == "<<" and parent and parent.awaits_key and _is_merge(event):
            parent.key = _MERGE
        else:
            self._add(value, 0, event)

    def _kept(self, parent: _OpenCollection, text: str) -> Any:
        """An unquoted scalar in a collection that keeps spellings.

        kubectl turns the label `on: a` into `true: a`, so that is followed. It refuses `on: 1`, so
        that pair stays as it is written.
        """
        if self._keep_text == "all":
            return text
        if parent.awaits_key:
            parent.spelled_key = text
            return self._plain_value(text)
        if parent.spelled_key not in ("", "<<") and not isinstance(self._plain_value(text), str):
            parent.key = parent.spelled_key
        return text

    def _open(self, event: Any) -> None:
        self._check_depth(event, 1)
        is_map = isinstance(event, yaml.MappingStartEvent)
        keeps_text = self._keep_text == "all" or (self._keep_text == "labels" and self._at_labels())
        self._stack.append(
            _OpenCollection({} if is_map else [], event.anchor, keeps_text, self._nodes)
        )
        if event.anchor:
            self._anchors[event.anchor] = self._stack[-1]
        self._nodes += 1

    def _at_labels(self) -> bool:
        if not 2 <= len(self._stack) <= 4 or self._stack[-1].key not in ("labels", "annotations"):
            return False
        above = [parent.key for parent in self._stack[:-1]]
        return above in (["metadata"], ["items", _NO_KEY, "metadata"])

    def _close(self, event: Any) -> None:
        done = self._stack.pop()
        # An anchor of the same name inside the collection is the later one, and so it stays.
        if done.anchor and self._anchors[done.anchor] is done:
            self._anchors[done.anchor] = done.value, self._nodes - done.nodes_before, done.height
        self._add(done.value, done.height, event)

    def _alias(self, event: Any) -> None:
        if not isinstance(anchored := self._anchors.get(event.anchor), tuple):
            raise ValueError("the alias has no finished anchor before it in this document")
        value, nodes, height = anchored
        if type(value) is list and self._stack[-1].key is _MERGE:
            raise ValueError("`<<` takes no alias of a list; write the list of maps in its place")
        self._nodes += nodes
        self._aliased_nodes += nodes
        what = f"{self._where(event)}: the number of nodes added by aliases"
        self._settings.check("max_alias_nodes", self._aliased_nodes, what)
        self._check_depth(event, height)
        self._add(_copy(value), height, event)

    def _check_depth(self, event: Any, added: int) -> None:
        if (depth := len(self._stack) + added) > self._settings.max_yaml_depth:
            self._settings.check("max_yaml_depth", depth, f"{self._where(event)}: the nesting")

    def _add(self, value: Any, height: int, event: Any) -> None:
        parent = self._stack[-1] if self._stack else None
        if parent and parent.key is _NO_KEY and type(parent.value) is dict:
            parent.key = value if type(value) is str else self._key(value, event)
            return
        if type(value) in _NUMBERS:
            value = json_number(value) if math.isfinite(value) else self._not_finite(event)
        if parent is None:
            self._anchors.clear()
            if self._has_unstorable:
                _refuse_unstorable(value)
            if value is not None:
                self._documents.append((self._first_line, value))
            return
        if height >= parent.height:
            parent.height = height + 1
        if parent.key is _NO_KEY:
            parent.value.append(value)
        elif parent.key is _MERGE:
            self._merge(parent.value, _maps(value))
        else:
            parent.value[parent.key] = value
        parent.key, parent.spelled_key = _NO_KEY, ""

    def _merge(self, target: dict[str, Any], maps: list[dict[str, Any]]) -> None:
        """Apply a `<<` key. As in kubectl, it also overwrites the keys that come before it."""
        for item in reversed(maps):
            target.update(item)

    def _key(self, value: Any, event: Any) -> str | _Unstorable:
        message = "a key must be a string or a number of up to 63 bits"
        if isinstance(value, dict | list):
            raise ValueError(message)
        return key_text(value) or self._unstorable(event, message)

    def _not_finite(self, event: Any) -> _Unstorable:
        return self._unstorable(event, "infinity and NaN cannot be stored; quote the value")

    def _unstorable(self, event: Any, message: str) -> _Unstorable:
        self._has_unstorable = True
        return _Unstorable(f"{self._where(event)}: {message}")


class KustomizeBuilder(Builder):
    """kustomize reads resources and plugin configs by newer rules than kubectl's."""

    _plain_value = staticmethod(kustomize_value)

    def _merge(self, target: dict[str, Any], maps: list[dict[str, Any]]) -> None:
        for item in maps:
            target.update(item | target)


def _is_merge(event: Any) -> bool:
    return event.tag in _MERGE_TAGS if event.tag else not event.style


def _refuse_unstorable(value: Any) -> None:
    if isinstance(value, _Unstorable):
        raise InvalidManifest(value.message)
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _refuse_unstorable(item)


def _maps(merged: Any) -> list[dict[str, Any]]:
    maps = merged if isinstance(merged, list) else [merged]
    if not all(isinstance(item, dict) for item in maps):
        raise ValueError("`<<` takes a map or a list of maps")
    return maps


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
