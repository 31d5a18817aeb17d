"""Builds the requests and parses the responses of `git-upload-pack`, in versions 0 and 2.

The server speaks first, with an advertisement of its capabilities. In version 0 the advertisement
also lists every ref. In version 2 the client asks for the refs that it needs with `ls-refs`. A
fetch is one request, with the wants, the haves and `done`; there are no rounds of negotiation. The
pack comes back in side-band packets, if the server has them. http.py and ssh.py carry these
messages, and each implements `Remote`.

dulwich's clients are not used, because they list the refs again before each fetch and ask for the
capabilities before each listing. Over HTTP, with the capabilities cached, a look-up and a fetch
take one round trip each.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol

from dulwich.protocol import pkt_line

from channels.git.objects import OBJECT_ID
from channels.git.stream import Malformed, Refused, Stream, Truncated
from fetcher.models import Notice
from fetcher.settings import Settings

SSH_SCHEMES = ("ssh", "git+ssh", "ssh+git")
_FLUSH, _DELIMITER = b"0000", b"0001"
_PACK_DATA, _PROGRESS, _FATAL = b"\1", b"\2", b"\3"
_BANDS = ("side-band-64k", "side-band")
_BARE_PACK = b"PACK"
_AGENT = "agent=channel-fetcher"
_SHA256 = "object-format=sha256"
_ID_LENGTHS = {False: 40, True: 64}
_MAX_CAPABILITIES = 200
_PEELED = re.compile(r" peeled:(\S+)")


class NoSuchObject(Exception):
    """The server does not have the commit, as opposed to refusing to send it by its id."""


@dataclass(frozen=True)
class Ref:
    id: str
    peeled: str
    """The commit that `id` points to if `id` is an annotated tag, and otherwise `id` itself."""
    moving: bool = True
    """True for a branch or a tag, and False for a commit that was requested by its id."""


@dataclass(frozen=True)
class RefFilter:
    """The refs to list, by full name. A name that ends in a slash matches all refs under it."""

    names: tuple[str, ...] = ()

    def matches(self, ref: str) -> bool:
        return any(ref.startswith(name) if name[-1] == "/" else ref == name for name in self.names)


@dataclass(frozen=True)
class PackRequest:
    wants: Sequence[str]
    haves: Sequence[str]
    shallow: bool
    """True if no history is wanted, and the store has the `haves` without their history."""
    filter: str = ""
    """What the server must leave out, such as `tree:0`."""


@dataclass(frozen=True)
class Advertisement:
    """The server's first message. `refs` is None in version 2, which lists them on request."""

    capabilities: frozenset[str]
    refs: dict[str, Ref] | None

    def offered(self, *capabilities: str) -> list[str]:
        """Those of the given capabilities that the server has."""
        return [capability for capability in capabilities if capability in self.capabilities]


class Remote(Protocol):
    """Access to one repository, for one look-up or fetch and within its deadline."""

    warnings: tuple[Notice, ...]

    def refs(self, wanted: RefFilter) -> dict[str, Ref]: ...

    def pack(self, wanted: PackRequest) -> AbstractContextManager[Iterator[bytes]]: ...


def read_advertisement(stream: Stream, wanted: RefFilter, settings: Settings) -> Advertisement:
    lines = _lines(stream)
    first = next(lines, "")
    if first.startswith("# service="):
        lines = chain(lines, _lines(stream))
        first = next(lines, "")
    if first == "version 2":
        words = (re.split("[= ]", line) if line[:6] == "fetch=" else [line] for line in lines)
        return Advertisement(_capabilities(chain.from_iterable(words)), None)
    first, _, offered = (next(lines, "") if first == "version 1" else first).partition("\0")
    refs = _collect(chain([first], lines) if first else (), wanted, settings)
    return Advertisement(_capabilities(offered.split()), refs)


def refs_request(advertisement: Advertisement, wanted: RefFilter) -> bytes:
    prefixes = (f"ref-prefix {name}" for name in wanted.names)
    return _command(advertisement, "ls-refs", ["peel", *prefixes])


def read_refs(stream: Stream, wanted: RefFilter, settings: Settings) -> dict[str, Ref]:
    return _collect(_lines(stream), wanted, settings)


def pack_request(advertisement: Advertisement, wanted: PackRequest) -> bytes:
    if len(wanted.wants[0]) != _ID_LENGTHS[_SHA256 in advertisement.capabilities]:
        raise NoSuchObject
    if wanted.shallow and not advertisement.offered("shallow"):
        raise Refused
    if wanted.filter and not advertisement.offered("filter"):
        raise Refused
    held = [have for have in wanted.haves if len(have) == len(wanted.wants[0])]
    wants = [f"want {want}" for want in wanted.wants]
    depth = [*(f"shallow {have}" for have in held), "deepen 1"] if wanted.shallow else []
    filters = [f"filter {wanted.filter}"] if wanted.filter else []
    haves = [*(f"have {have}" for have in held), "done"]
    options = ("thin-pack", "ofs-delta", "no-progress")
    if advertisement.refs is None:
        return _command(advertisement, "fetch", [*options, *wants, *depth, *filters, *haves])
    # Azure DevOps refuses a client that does not ask for multi_ack_detailed.
    asked = advertisement.offered(*options, "shallow", "multi_ack_detailed", _SHA256)
    asked += advertisement.offered(*_BANDS)[:1] + (["filter"] if filters else [])
    wants[0] = " ".join([wants[0], *asked])
    return _packets([*wants, *depth, *filters]) + _FLUSH + _packets(haves)


def read_pack(stream: Stream, advertisement: Advertisement) -> Iterator[bytes]:
    """Yield the pack's bytes, skipping the acknowledgements before them and progress messages."""
    first = _first_of_pack(stream, advertisement)
    if first == _BARE_PACK:
        yield from chain([first], stream.rest())
        return
    for packet in chain([first], stream.section()):
        if packet.startswith(_PACK_DATA):
            yield packet[1:]
        elif not packet.startswith(_PROGRESS):
            raise Truncated


def _first_of_pack(stream: Stream, advertisement: Advertisement) -> bytes:
    """Skip to the first side-band packet, or to the start of a pack that comes without them."""
    if stream.at_end():  # Git before 2.22 refuses by closing the connection.
        raise Refused
    try:
        while (head := stream.exactly(4)) != _BARE_PACK:
            if (packet := stream.packet(head) or b"").startswith((_PACK_DATA, _PROGRESS, _FATAL)):
                return packet
    except Refused as refusal:
        by_id = advertisement.refs is None or advertisement.offered("allow-reachable-sha1-in-want")
        if by_id and b"not our ref" in refusal.server_text:
            raise NoSuchObject from None
        raise
    return head


def _lines(stream: Stream) -> Iterator[str]:
    return (packet.decode(errors="surrogateescape").rstrip("\n") for packet in stream.section())


def _capabilities(words: Iterable[str]) -> frozenset[str]:
    words = iter(words)
    capabilities = frozenset(word[:50] for word in islice(words, _MAX_CAPABILITIES))
    if next(words, None) is not None:
        raise Malformed("too many capabilities")
    return capabilities


def _collect(lines: Iterable[str], wanted: RefFilter, settings: Settings) -> dict[str, Ref]:
    refs: dict[str, Ref] = {}
    for line in lines:
        id, _, rest = line.partition(" ")
        label = rest.partition(" ")[0]
        name = label.removesuffix("^{}")
        if not wanted.matches(name) or id == "unborn":
            continue
        peeled = match[1] if (match := _PEELED.search(rest)) else id
        if not (OBJECT_ID.fullmatch(id) and OBJECT_ID.fullmatch(peeled)):
            raise Malformed("a ref with no valid object id")
        refs[name] = Ref(refs[name].id if name != label and name in refs else id, peeled)
        settings.check("max_files", len(refs), "the number of branches and tags")
    return refs


def _command(advertisement: Advertisement, name: str, arguments: Iterable[str]) -> bytes:
    agent = (
        [_AGENT] if any(word.startswith("agent=") for word in advertisement.capabilities) else []
    )
    head = [f"command={name}", *agent, *advertisement.offered(_SHA256)]
    return _packets(head) + _DELIMITER + _packets(arguments) + _FLUSH


def _packets(lines: Iterable[str]) -> bytes:
    return b"".join(pkt_line(f"{line}\n".encode()) for line in lines)
