"""Reads an index.yaml as a stream, and keeps only what selection needs."""

import zlib
from typing import Any, NamedTuple

import orjson
from yaml import CBaseLoader, MappingStartEvent, MarkedYAMLError, StreamEndEvent, YAMLError
from yaml.reader import ReaderError

from channels.helm.parser_input import FIELDS, ParserInput
from channels.helm.version import strings_in
from channels.helm.yaml_events import EventReader
from channels.transport.downloads import Body
from fetcher.errors import LimitExceeded, SourceInvalid, SourceUnreachable
from fetcher.settings import Settings


class IndexEntry(NamedTuple):
    version: str
    digest: str
    url: str
    keywords: list[str]


class Index:
    """A parsed index. A chart's versions stay compressed, at about 50 bytes each, until needed."""

    def __init__(self, charts: dict[str, bytes]) -> None:
        self._charts = charts
        self.size = sum(len(name) + len(packed) + 150 for name, packed in charts.items())

    def versions(self, chart: str) -> list[IndexEntry]:
        packed = self._charts.get(chart)
        return [IndexEntry(*row) for row in orjson.loads(zlib.decompress(packed))] if packed else []


def read_index(body: Body, settings: Settings) -> Index:
    text = ParserInput(body)
    parser = CBaseLoader(text)
    try:
        # Helm refuses a repeated key in YAML, and takes the last one in JSON.
        events = EventReader(parser, f"the index {body.shown}", settings, may_repeat=text.is_json)
        reader = _IndexReader(events)
        charts = reader.charts()
    except YAMLError as error:
        if not body.framed:
            raise _maybe_truncated(body) from None
        raise SourceInvalid(
            f"{body.shown} is not a Helm index: {_reason(error)}; check the channel's pathname"
        ) from None
    except RecursionError:
        raise LimitExceeded(f"the index {body.shown} is nested too deeply") from None
    finally:
        parser.dispose()
    if reader.has_open_end and not body.framed:
        raise _maybe_truncated(body)
    return Index(charts)


def _maybe_truncated(body: Body) -> SourceUnreachable:
    return SourceUnreachable(
        f"{body.shown} came with no Content-Length and has no key such as `generated` after its "
        "entries, so it may be truncated"
    )


def _reason(error: YAMLError) -> str:
    if isinstance(error, MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1} is neither YAML nor JSON"
    return "it is not text" if isinstance(error, ReaderError) else str(error)


class _IndexReader:
    def __init__(self, events: EventReader) -> None:
        self._events = events
        self.has_open_end = True
        """True if nothing follows the entries, so a truncated index would look the same."""

    def charts(self) -> dict[str, bytes]:
        events = self._events
        events.next()
        root = None if type(events.next()) is StreamEndEvent else events.next()
        top = events.mapping(self._top_value) if type(root) is MappingStartEvent else {}
        entries = top.get("entries")
        if not isinstance(entries, dict):
            raise YAMLError("it has no map of entries")
        self.has_open_end = self.has_open_end and not getattr(root, "flow_style", False)
        return {name: it if isinstance(it, bytes) else _pack(it) for name, it in entries.items()}

    def _top_value(self, key: str, event: Any) -> Any:
        self.has_open_end = key == "entries"
        if key != "entries":
            return self._events.skip(event)
        if type(event) is MappingStartEvent and event.anchor is None:
            return self._events.mapping(self._chart)
        return self._events.value(event) or {}

    def _chart(self, name: str, event: Any) -> bytes:
        packed = _pack(self._events.value(event, FIELDS))
        self._events.reset_count()
        return packed


def _pack(entries: Any) -> bytes:
    rows = [
        (
            entry["version"],
            digest if isinstance(digest := entry.get("digest"), str) else "",
            next(iter(strings_in(entry.get("urls"))), "").strip(),
            strings_in(entry.get("keywords")),
        )
        for entry in (entries if isinstance(entries, list) else [])
        if isinstance(entry, dict) and isinstance(entry.get("version"), str)
    ]
    return zlib.compress(orjson.dumps(rows), 1)
