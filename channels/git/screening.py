"""Screens what a Git server says before dulwich reads it.

dulwich keeps every line of an answer in memory, takes an empty line for the end of a list, and
overlooks an `ERR` line in the answer to a fetch. So it reads no connection itself. It gets the
pkt-lines that pass through here: only the refs that were asked for, and all within limits.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from dulwich.protocol import pkt_line

from channels.git.protocol import RefFilter
from channels.git.stream import Malformed, Refused, Stream, Truncated
from fetcher.settings import MIB, Settings

FLUSH = pkt_line(None)
_PACK_DATA, _PROGRESS, _FATAL = b"\1", b"\2", b"\3"
_BARE_PACK = b"PACK"
_MAX_GREETING_BYTES = 10_000
# There is at most a line for each want and have, so this is enough for 80,000 of them.
_MAX_PREAMBLE_BYTES = 4 * MIB
_LAST_ACK = re.compile(rb"(NAK|ACK \w+)\n?")
_REF_NAME = re.compile(rb"\S+ ([^\s^]+)(\^\{\})?")


@dataclass(frozen=True)
class Advertisement:
    """The server's first message. Version 0 lists the refs in it, and version 2 on request."""

    version: int
    capabilities: frozenset[bytes]
    greeting: bytes
    """The pkt-lines that hold the capabilities."""
    refs: bytes = b""
    """The pkt-lines of the wanted refs."""

    @property
    def sends_any_object(self) -> bool:
        return self.version == 2 or b"allow-reachable-sha1-in-want" in self.capabilities

    @property
    def can_filter(self) -> bool:
        return self.sends_any_object and {b"filter", b"shallow"} <= self.capabilities

    def without_refs(self) -> "Advertisement":
        return replace(self, refs=b"")

    def __bytes__(self) -> bytes:
        return self.greeting + self.refs + FLUSH


class PackBegins(Exception):
    """Ends dulwich's part in a fetch. `pack` yields the pack's bytes as they arrive."""

    def __init__(self, pack: Iterator[bytes]) -> None:
        super().__init__()
        self.pack = pack


def read_advertisement(stream: Stream, wanted: RefFilter, settings: Settings) -> Advertisement:
    lines = stream.section()
    first = next(lines, b"")
    if first.startswith(b"# service="):
        lines = chain(lines, stream.section())
        first = next(lines, b"")
    if first.strip() == b"version 2":
        greeting = list(_bounded(chain([first], lines)))
        # The features of `fetch` are what version 0 calls capabilities.
        words = b" ".join(line.removeprefix(b"fetch=") for line in greeting).split()
        return Advertisement(2, frozenset(words), b"".join(map(pkt_line, greeting)))
    if first.strip() == b"version 1":  # It is version 0 after this line, which dulwich misreads.
        first = next(lines, b"")
    head = b"".join(map(pkt_line, _bounded([first] if first else [])))
    refs = b"".join(wanted_refs(lines, wanted, settings))
    return Advertisement(0, frozenset(first.partition(b"\0")[2].split()), head, refs)


def wanted_refs(lines: Iterable[bytes], wanted: RefFilter, settings: Settings) -> Iterator[bytes]:
    """Yield the pkt-lines of the wanted refs. A server may list millions of others."""
    counts = Counter[bytes | None]()
    for line in lines:
        if not (match := _REF_NAME.match(line)):
            raise Malformed("a ref with no valid name")
        name, peeled = match.groups()
        if wanted.matches(name.decode(errors="surrogateescape")):
            counts[peeled] += 1
            settings.check("max_files", counts[peeled], "the number of branches and tags")
            yield pkt_line(line)


def preamble(stream: Stream) -> Iterator[bytes]:
    """Yield the pkt-lines that come before the pack, and then raise PackBegins."""
    if stream.at_end():  # Git before 2.22 refuses by closing the connection.
        raise Refused
    size, acknowledged = 0, False
    while (head := stream.exactly(4)) != _BARE_PACK:
        line = stream.packet(head)
        if line and line.startswith((_PACK_DATA, _PROGRESS, _FATAL)):
            raise PackBegins(_pack_data(chain([line], stream.section())))
        if (size := size + 4 + len(line or b"")) > _MAX_PREAMBLE_BYTES:
            raise Malformed("too much text before the pack")
        # A server without multi_ack may repeat its ACK, which dulwich would take for the pack.
        if line != b"" and not acknowledged:
            acknowledged = bool(line and _LAST_ACK.fullmatch(line))
            yield pkt_line(line)
    raise PackBegins(chain([head], stream.rest()))


def _pack_data(side_band: Iterable[bytes]) -> Iterator[bytes]:
    for packet in side_band:
        if packet.startswith(_PACK_DATA):
            yield packet[1:]
        elif not packet.startswith(_PROGRESS):
            raise Truncated


def _bounded(greeting: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for line in greeting:
        if (size := size + 4 + len(line)) > _MAX_GREETING_BYTES:
            raise Malformed("too many capabilities")
        yield line
