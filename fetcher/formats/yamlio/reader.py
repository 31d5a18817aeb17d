"""Reads YAML and JSON as kubectl does, within limits. No error quotes the content.

libyaml does the parsing, and `_Builder` builds values from its events. PyYAML's own loaders are not
used, because they differ from kubectl in the types of scalars (see scalars.py), in keys, which must
become strings, and in the precedence of `<<`. Text that begins with `{` is first tried as a series
of JSON values.

The input is not trusted. The builder limits the nesting depth, and counts the nodes that each alias
adds before it expands the alias. An alias becomes a copy, so that a later change to one object
cannot affect another.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

import yaml
from yaml.cyaml import CParser  # type: ignore[attr-defined]  # missing from the stubs

from fetcher.errors import InvalidManifest
from fetcher.formats.yamlio.scalars import json_number, key_text, plain_value, tagged_value
from fetcher.settings import Settings
from fetcher.text import decode, without_inner_boms

KeepText = Literal["nothing", "labels", "all"]
"""Which scalars stay strings, so that `1.10` is not read as 1.1. `labels` includes annotations."""

_NO_KEY, _MERGE = object(), object()
_SEPARATOR_BEFORE_COMMENT = re.compile(r"^---#", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_BLANK = re.compile(r"\s*")


def file_text(content: bytes, name: str, errors: str = "strict") -> str:
    """The text of the file `name`, or an error that names the line of its first bad byte."""
    try:
        return decode(content, errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidManifest(f"{name}:{line}: the text is not UTF-8; save it as UTF-8") from None


def numbered(
    content: bytes, name: str, settings: Settings, keep_text: KeepText = "labels"
) -> list[tuple[int, Any]]:
    """Return each document that is not empty, with the number of the line where it begins."""
    text = file_text(content, name)
    if text.lstrip().startswith("{") and (values := _json_stream(text, keep_text, name, settings)):
        return values
    # kubectl splits a file into documents before parsing. So each document may have its own BOM,
    # and `---#` is a separator.
    text = _SEPARATOR_BEFORE_COMMENT.sub("--- #", without_inner_boms(text))
    return _Builder(name, settings, keep_text).read(text if text.endswith("\n") else text + "\n")


def load_all(content: bytes, name: str, settings: Settings, *, text: bool = False) -> list[Any]:
    return [value for _, value in numbered(content, name, settings, "all" if text else "nothing")]


def load(content: bytes, name: str, settings: Settings, *, text: bool = False) -> Any:
    documents = numbered(content, name, settings, "all" if text else "nothing")
    if len(documents) > 1:
        raise InvalidManifest(f"{name}:{documents[1][0]}: only one document is allowed here")
    return documents[0][1] if documents else None


def _json_stream(
    text: str, keep_text: KeepText, name: str, settings: Settings
) -> list[tuple[int, Any]]:
    """Read a series of JSON values. Return [] on bad JSON, so that the caller tries YAML."""
    number = str if keep_text == "all" else None
    decoder = json.JSONDecoder(parse_float=number, parse_int=number, parse_constant=int)
    values, line, counted, end = [], 1, 0, 0

    def normalise(value: Any, depth: int) -> Any:
        if isinstance(value, dict | list):
            settings.check("max_yaml_depth", depth, f"{name}:{line}: the nesting")
        if isinstance(value, dict):
            return {
                normalise(key, depth): normalise(item, depth + 1) for key, item in value.items()
            }
        if isinstance(value, list):
            return [normalise(item, depth + 1) for item in value]
        if value == float("inf") or value == float("-inf") or _has_surrogate(value):
            raise ValueError
        return json_number(value) if type(value) in (int, float) else value

    try:
        while (start := _skip_blank(text, end)) < len(text):
            line, counted = line + text.count("\n", counted, start), start
            value, end = decoder.raw_decode(text, start)
            values.append((line, normalise(value, 1)))
    except (ValueError, OverflowError, RecursionError):
        return []
    return [(line, value) for line, value in values if value is not None]


def _has_surrogate(value: object) -> bool:
    return isinstance(value, str) and not value.isascii() and bool(_SURROGATE.search(value))


def _skip_blank(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


@dataclass(slots=True)
class _OpenCollection:
    """A map or a list whose end has not been read yet."""

    value: Any
    anchor: str | None
    keeps_text: bool
    nodes_before: int
    height: int = 1
    key: Any = _NO_KEY


class _Builder:
    """Builds values from the parser's events, with no recursion."""

    def __init__(self, name: str, settings: Settings, keep_text: KeepText) -> None:
        self._name, self._settings, self._keep_text = name, settings, keep_text
        self._documents: list[tuple[int, Any]] = []
        self._stack: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._nodes = self._aliased_nodes = self._first_line = 0

    def read(self, text: str) -> list[tuple[int, Any]]:
        parser: Any = CParser(text)
        steps: dict[type, Any] = {
            yaml.ScalarEvent: self._scalar,
            yaml.MappingStartEvent: self._open,
            yaml.SequenceStartEvent: self._open,
            yaml.MappingEndEvent: self._close,
            yaml.SequenceEndEvent: self._close,
            yaml.AliasEvent: self._alias,
        }
        try:
            while event := parser.get_event():
                if not self._stack:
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
            line = text.encode().count(b"\n", 0, error.position) + 1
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
            value = tagged_value(event.tag, text)
        elif not event.style:
            if parent and text == "<<" and parent.key is _NO_KEY and type(parent.value) is dict:
                parent.key = _MERGE
                return
            if not (parent and parent.keeps_text) or text in ("", "~", "null"):
                value = plain_value(text)
        if event.anchor:
            self._anchors[event.anchor] = value, 1 + len(text) // 64, 0
        # Long text counts as many nodes, or aliases of it could expand to a huge result within the
        # limit.
        self._nodes += 1 + len(text) // 64
        self._add(value, 0)

    def _open(self, event: Any) -> None:
        self._check_depth(event, 1)
        is_map = isinstance(event, yaml.MappingStartEvent)
        keeps_text = self._keep_text == "all" or (self._keep_text == "labels" and self._at_labels())
        self._anchors.pop(event.anchor, None)
        self._stack.append(
            _OpenCollection({} if is_map else [], event.anchor, keeps_text, self._nodes)
        )
        self._nodes += 1

    def _at_labels(self) -> bool:
        if not 2 <= len(self._stack) <= 4 or self._stack[-1].key not in ("labels", "annotations"):
            return False
        above = [parent.key for parent in self._stack[:-1]]
        return above in (["metadata"], ["items", _NO_KEY, "metadata"])

    def _close(self, _: Any) -> None:
        done = self._stack.pop()
        if done.anchor:
            self._anchors[done.anchor] = done.value, self._nodes - done.nodes_before, done.height
        self._add(done.value, done.height)

    def _alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise ValueError("the alias has no finished anchor before it in this document")
        value, nodes, height = self._anchors[event.anchor]
        self._nodes += nodes
        self._aliased_nodes += nodes
        what = f"{self._where(event)}: the number of nodes added by aliases"
        self._settings.check("max_alias_nodes", self._aliased_nodes, what)
        self._check_depth(event, height)
        self._add(_copy(value), height)

    def _check_depth(self, event: Any, added: int) -> None:
        if (depth := len(self._stack) + added) > self._settings.max_yaml_depth:
            self._settings.check("max_yaml_depth", depth, f"{self._where(event)}: the nesting")

    def _add(self, value: Any, height: int) -> None:
        parent = self._stack[-1] if self._stack else None
        if parent and parent.key is _NO_KEY and type(parent.value) is dict:
            parent.key = value if type(value) is str else key_text(value)
            return
        if type(value) in (int, float):
            value = json_number(value)
        if parent is None:
            self._anchors.clear()
            if value is not None:
                self._documents.append((self._first_line, value))
            return
        if height >= parent.height:
            parent.height = height + 1
        if parent.key is _NO_KEY:
            parent.value.append(value)
        elif parent.key is _MERGE:
            _merge(parent.value, value)
        else:
            parent.value[parent.key] = value
        parent.key = _NO_KEY


def _merge(target: dict[str, Any], merged: Any) -> None:
    """Apply a `<<` key. As in kubectl, it also overwrites the keys that come before it."""
    for item in reversed(merged) if isinstance(merged, list) else [merged]:
        if not isinstance(item, dict):
            raise ValueError("`<<` takes a map or a list of maps")
        target.update(item)


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
