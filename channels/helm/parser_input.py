"""Rewrites an index's bytes, chunk by chunk, on their way to the YAML parser.

An index can be very large, and selection needs only four fields of each entry (`FIELDS`). For YAML,
regular expressions remove the other fields from entries that have one of the usual block layouts,
which saves most of the parsing. This is only an optimisation. An entry that has another layout,
contains an anchor or spans two chunks is left for the parser, which gives the same result.

A JSON index goes to the same parser. JSON is nearly a subset of YAML, so only the escapes and
control characters that the parser would refuse are rewritten.
"""

import json
import re
from collections import deque
from collections.abc import Iterator

from channels.transport.downloads import Body
from fetcher.text import without_bom

FIELDS = frozenset(["version", "digest", "urls", "keywords"])

# Matches a list item that is a block mapping, up to the next key or item that is not indented
# deeper than its dash.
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
# An entry is left as it is if it has an anchor, which an alias may refer to, or a line break other
# than \n.
_ANCHOR = re.compile(rb"&(?<=[\s\[{,:?]&)[^\s&]")
_BREAKS = (b"\r", b"\xc2\x85", b"\xe2\x80\xa8", b"\xe2\x80\xa9")

_JSON_START = re.compile(rb'\s*\{\s*"')
# Valid JSON that is not valid YAML: escaped surrogates, and unescaped control characters.
_SURROGATES = re.compile(rb"\\(?:\\|u(?i:d[89a-f][0-9a-f]{2})(?:\\u(?i:d[c-f][0-9a-f]{2}))?)")
_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xef\xbf[\xbe\xbf]")


class ParserInput:
    """The file-like object that the parser reads. Each chunk is freed once it has been read."""

    def __init__(self, body: Body) -> None:
        self._deadline = body.deadline
        self.is_json = bool(body.chunks and _JSON_START.match(without_bom(body.chunks[0])))
        chunks = _drain(body.chunks)
        self._pieces = (
            map(_as_yaml, _split_at_commas(chunks))
            if self.is_json
            else map(_drop_unused_fields, chunks)
        )

    def read(self, size: int = -1) -> bytes:
        self._deadline.check()
        return next(self._pieces, b"")


def _drain(chunks: deque[bytes]) -> Iterator[bytes]:
    while chunks:
        yield chunks.popleft()


def _drop_unused_fields(chunk: bytes) -> bytes:
    """Remove the fields that selection does not need from each entry that `_ENTRY` matches."""
    return _ENTRY.sub(_drop_from_entry, chunk)


def _drop_from_entry(found: re.Match[bytes]) -> bytes:
    whole, indent, fields = found.group(0, 1, 2)
    if _ANCHOR.search(fields) or any(mark in fields for mark in _BREAKS):
        return whole
    kept = b"".join(_KEPT[indent].findall(b"\n%b  %b" % (indent, fields)))
    # Comment lines replace the removed lines, so that errors have the right line numbers.
    padding = b"\n#" * (fields.count(b"\n") + 1 - max(kept.count(b"\n"), 1))
    return b"%b\n%b- %b" % (padding, indent, kept.lstrip())


def _split_at_commas(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Cut the chunks again at commas, so that no sequence that `_as_yaml` rewrites is split."""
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
