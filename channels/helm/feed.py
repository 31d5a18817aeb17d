"""Prepares an index's text for the YAML parser, chunk by chunk."""

import json
import re
from collections import deque
from collections.abc import Iterator

from channels.transport.documents import Body
from fetcher.text import without_bom

FIELDS = frozenset(["version", "digest", "urls", "keywords"])

# A list item that is a block mapping, up to the next key or item that is no deeper than its dash.
_ENTRY = re.compile(
    rb"""\n([ ]{2}|[ ]{4})-[ ](
        \w+:(?:[ ].*)?
        (?:\n\1[ ]{2}(?:\w+:(?:[ ].*)?|[ ].*|-[ ].*)|\n(?=\n))*+
    )(?=\n(?!\1[ ])[ ]*[\w-])""",
    re.VERBOSE,
)
_KEPT = {
    indent: re.compile(
        rb"\n%b  (?:%b):.*(?:\n%b  [ -].*|\n(?!.))*" % (indent, "|".join(FIELDS).encode(), indent)
    )
    for indent in (b"  ", b"    ")
}
# Anchors, which an alias may want, and what YAML counts as line breaks besides \n.
_ANCHOR = re.compile(rb"&(?<=[\s\[{,:?]&)[^\s&]")
_BREAKS = (b"\r", b"\xc2\x85", b"\xe2\x80\xa8", b"\xe2\x80\xa9")

_JSON_START = re.compile(rb'\s*\{\s*"')
# JSON that is no YAML: escaped surrogates, and control characters that JSON leaves bare.
_SURROGATES = re.compile(rb"\\(?:\\|u(?i:d[89a-f][0-9a-f]{2})(?:\\u(?i:d[c-f][0-9a-f]{2}))?)")
_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xef\xbf[\xbe\xbf]")


class Feed:
    """A stream that lets go of each chunk as the parser takes it."""

    def __init__(self, body: Body) -> None:
        self._deadline = body.deadline
        is_json = body.chunks and _JSON_START.match(without_bom(body.chunks[0]))
        chunks = _drain(body.chunks)
        self._pieces = map(_as_yaml, _at_commas(chunks)) if is_json else map(_thinned, chunks)

    def read(self, size: int = -1) -> bytes:
        self._deadline.check()
        return next(self._pieces, b"")


def _drain(chunks: deque[bytes]) -> Iterator[bytes]:
    while chunks:
        yield chunks.popleft()


def _thinned(chunk: bytes) -> bytes:
    """Blanks the unwanted fields of entries in the usual layouts, which saves most of the parse.

    Whatever is unusual, or lies across two chunks, stays for the parser to read.
    """
    return _ENTRY.sub(_thin_entry, chunk)


def _thin_entry(found: re.Match[bytes]) -> bytes:
    whole, indent, fields = found.group(0, 1, 2)
    if _ANCHOR.search(fields) or any(mark in fields for mark in _BREAKS):
        return whole
    kept = b"".join(_KEPT[indent].findall(b"\n%b  %b" % (indent, fields)))
    # Comments keep the line numbers for error messages.
    padding = b"\n#" * (fields.count(b"\n") + 1 - max(kept.count(b"\n"), 1))
    return b"%b\n%b- %b" % (padding, indent, kept.lstrip())


def _at_commas(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A comma is never part of what `_as_yaml` rewrites."""
    pending: list[bytes] = []
    for chunk in chunks:
        head, comma, tail = chunk.rpartition(b",")
        if comma:
            yield b"".join([*pending, head, comma])
            pending.clear()
        pending.append(tail)
    yield b"".join(pending)


def _as_yaml(text: bytes) -> bytes:
    if not text.isascii() or b"\x7f" in text:
        text = _CONTROLS.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)
    return _SURROGATES.sub(_unescaped, text)


def _unescaped(found: re.Match[bytes]) -> bytes:
    if found[0] == b"\\\\":
        return found[0]
    characters: str = json.loads(b'"%b"' % found[0])
    return characters.encode(errors="replace")
