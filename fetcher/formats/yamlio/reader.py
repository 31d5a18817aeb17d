"""Reads YAML and JSON as kubectl does, within limits. No error quotes the content.

libyaml does the parsing (syntax.py), and builder.py builds values from its events. Text that begins
with `{` is first tried as a series of JSON values.
"""

import json
import re
from typing import Any

from fetcher.errors import InvalidManifest
from fetcher.formats.yamlio.builder import Builder, KeepText, KustomizeBuilder
from fetcher.formats.yamlio.scalars import json_number
from fetcher.formats.yamlio.syntax import NOT_UTF8, LenientParser, Parser
from fetcher.settings import Settings
from fetcher.text import decode, has_bom, without_inner_boms

_SEPARATOR_BEFORE_COMMENT = re.compile(r"^---#", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_BLANK = re.compile(r"\s*")


def file_text(content: bytes, name: str, errors: str = "strict") -> str:
    """The text of the file `name`, or an error that names the line of its first bad byte."""
    try:
        return decode(content, errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidManifest(f"{name}:{line}: {NOT_UTF8}") from None


def numbered(
    content: bytes, name: str, settings: Settings, keep_text: KeepText = "labels"
) -> list[tuple[int, Any]]:
    """Return each document that is not empty, with the number of the line where it begins."""
    return _read(content, name, settings, keep_text, ends_line=True)


def load_all(content: bytes, name: str, settings: Settings, *, text: bool = False) -> list[Any]:
    return [value for _, value in numbered(content, name, settings, "all" if text else "nothing")]


def load(content: bytes, name: str, settings: Settings, *, text: bool = False) -> Any:
    documents = numbered(content, name, settings, "all" if text else "nothing")
    if len(documents) > 1:
        raise InvalidManifest(f"{name}:{documents[1][0]}: only one document is allowed here")
    return documents[0][1] if documents else None


def load_first(content: bytes, name: str, settings: Settings, *, ends_line: bool = False) -> Any:
    """Read a file as kustomize reads a kustomization, and Helm 3 a values file.

    They ignore what follows the next `---`. Unlike kubectl they add no line break to the last line,
    which matters if that is in a block scalar.
    """
    documents = _read(content, name, settings, ends_line=ends_line, first_only=True)
    return documents[0][1] if documents else None


def load_plugin_configs(content: bytes, name: str, settings: Settings) -> list[Any]:
    """Read as kustomize does: `yes` is text, and a merge overwrites nothing."""
    return [value for _, value in _read(content, name, settings, builder=KustomizeBuilder)]


def _read(
    content: bytes,
    name: str,
    settings: Settings,
    keep_text: KeepText = "nothing",
    *,
    builder: type[Builder] = Builder,
    ends_line: bool = False,
    first_only: bool = False,
) -> list[tuple[int, Any]]:
    def build(parser: type[Parser], text: str) -> list[tuple[int, Any]]:
        # kubectl splits a file into documents before parsing. So each document may have its own
        # BOM, and `---#` is a separator.
        text = _SEPARATOR_BEFORE_COMMENT.sub("--- #", without_inner_boms(text))
        text += "\n" if ends_line and not text.endswith("\n") else ""
        return builder(name, settings, keep_text).read(parser(text), first_only)

    try:
        text = file_text(content, name)
        values = text.lstrip().startswith("{") and _json_stream(text, keep_text, name, settings)
        return values or build(Parser, text)
    except InvalidManifest as error:
        text = file_text(content, name, "strict" if has_bom(content) else "surrogateescape")
        if not LenientParser.can_help(text, error.detail):
            raise
    return build(LenientParser, text)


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
