"""Lists refs and fetches packs with dulwich's clients, over connections that we open.

dulwich chooses the capabilities, writes the requests, and parses the refs, shallow lines and
acknowledgements, in versions 0 and 2 of the protocol. Its two clients here have no I/O of their
own, so they never retry, read no configuration or environment, and see no URL or path. http.py and
ssh.py send what they write, and what they read has been screened (screening.py).

dulwich begins every call by asking for the server's advertisement, and lists the refs before every
fetch. It is handed an advertisement that was read before, and the needless listing is answered
here. So a look-up and a fetch take one round trip each.

dulwich would push the pack into a callback, whereas the pack reader pulls. Instead of joining the
two with a thread, the call is left at the pack's first byte, when all negotiation is over.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import chain
from typing import Any

from dulwich.client import AbstractHttpGitClient, GitClient, TraditionalGitClient
from dulwich.errors import GitProtocolError
from dulwich.objects import ObjectID
from dulwich.protocol import Protocol, capability_agent, pkt_line

from channels.git import screening
from channels.git.objects import OBJECT_ID
from channels.git.protocol import NoSuchObject, PackRequest, Ref, RefFilter
from channels.git.screening import FLUSH, Advertisement, PackBegins
from channels.git.stream import Malformed, Refused, Stream, Truncated
from fetcher.settings import Settings

Read = Callable[[int], bytes]
Ask = Callable[[bytes], Read]
"""Sends a request, and returns the function that reads its answer."""

_SHA256 = b"object-format=sha256"
_PEELED = "^{}"
_THIN_PACK = pkt_line(b"thin-pack\n")

# dulwich would log text that the server sent.
for _logger in ("dulwich.client", "dulwich.protocol"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL + 1)


@dataclass(frozen=True)
class _Reply:
    """What dulwich needs of an HTTP response. http.py has checked the real one, and closes it."""

    content_type: str
    redirect_location: str = ""

    def close(self) -> None:
        pass


class StatelessClient(AbstractHttpGitClient):
    """dulwich's client for smart HTTP."""

    _BASE = "http://remote.invalid/"

    def __init__(self, advertisement: Advertisement, ask: Ask) -> None:
        super().__init__(self._BASE)
        self._advertisement, self._ask = advertisement, ask

    def _http_request(
        self, url: str, headers: Any = None, data: Any = None, raise_for_status: bool = True
    ) -> tuple[Any, Read]:
        if data:
            return _Reply("application/x-git-upload-pack-result"), self._ask(data)
        # dulwich would download `packfile-uris`, even though they were not asked for.
        if url != f"{self._BASE}info/refs?service=git-upload-pack":
            raise Malformed("a link in place of a pack")
        message = pkt_line(b"# service=git-upload-pack\n") + FLUSH + bytes(self._advertisement)
        return _Reply("application/x-git-upload-pack-advertisement"), BytesIO(message).read


class DuplexClient(TraditionalGitClient):
    """dulwich's client for a running `git-upload-pack`, as over SSH.

    Writes are held back until the next read, or each of thousands of wants would be an SSH packet.
    """

    def __init__(self, advertisement: Advertisement, ask: Ask) -> None:
        super().__init__()
        self._ask, self._unsent = ask, bytearray()
        self._answer: Read = BytesIO(bytes(advertisement)).read

    def _connect(
        self, cmd: bytes, path: str | bytes, protocol_version: int | None = None
    ) -> tuple[Protocol, Callable[[], bool], None]:
        return Protocol(self._read, self._unsent.extend), lambda: False, None

    def _read(self, size: int) -> bytes:
        if self._unsent:
            self._answer = self._ask(bytes(self._unsent))
            self._unsent.clear()
        return self._answer(size)


class _Haves:
    """Offers each have once, in order. dulwich's own graph walker rejects SHA-256 ids."""

    def __init__(self, haves: list[ObjectID], shallow: bool) -> None:
        self._haves = iter(haves)
        self.shallow = haves if shallow else []

    def __next__(self) -> ObjectID | None:
        return next(self._haves, None)

    def ack(self, sha: ObjectID) -> None:
        """All haves were sent with the wants, so neither answer changes anything."""

    def nak(self) -> None:
        pass


@dataclass(frozen=True)
class Conversation:
    """One look-up or fetch, with a server whose advertisement has been read."""

    client: Callable[[Advertisement, Ask], GitClient]
    advertisement: Advertisement
    send: Callable[[bytes], Stream]
    settings: Settings

    def refs(self, wanted: RefFilter) -> dict[str, Ref]:
        client = self.client(self.advertisement, partial(self._ask_for_refs, wanted))
        prefixes = [name.encode(errors="surrogateescape") for name in wanted.names]
        with _translating_parse_errors():
            listed = client.get_refs(b"", ref_prefix=prefixes)
        ids = {_text(name): _text(id) for name, id in listed.refs.items() if id is not None}
        targets = {_text(name): _text(target) for name, target in listed.symrefs.items()}
        if not all(map(OBJECT_ID.fullmatch, ids.values())):
            raise Malformed("a ref with no valid object id")
        return {
            name: Ref(id, ids.get(name + _PEELED, id), name=targets.get(name, name))
            for name, id in ids.items()
            if wanted.matches(name) and not name.endswith(_PEELED)
        }

    def pack(self, wanted: PackRequest) -> Iterator[bytes]:
        self._check_offered(wanted)
        client = self.client(self.advertisement, partial(self._ask_for_pack, wanted))
        # In version 0, dulwich asks for those of its capabilities that the server has. It has no
        # public way to add the ones that it lacks.
        client._fetch_capabilities |= {b"no-progress", _SHA256}
        if wanted.filter:
            client._fetch_capabilities.add(b"filter")
        wants = _ids(wanted.wants)
        haves = _ids([have for have in wanted.haves if len(have) == len(wants[0])])
        walker = _Haves(haves, wanted.shallow)
        filter_spec = wanted.filter.encode() if self.advertisement.version == 2 else None
        try:
            with _translating_parse_errors():
                client.fetch_pack(
                    b"",
                    lambda refs, depth=None: wants,
                    walker,
                    pack_data=len,
                    depth=1 if wanted.shallow else None,
                    filter_spec=filter_spec,
                )
        except PackBegins as begun:
            return begun.pack
        except Refused as refusal:
            if self.advertisement.sends_any_object and b"not our ref" in refusal.server_text:
                raise NoSuchObject from None
            raise
        raise Truncated

    def _check_offered(self, wanted: PackRequest) -> None:
        """dulwich would skip an id of zeros, and fetch everything if the server cannot filter."""
        offered, first = self.advertisement.capabilities, wanted.wants[0]
        if len(first) != (64 if _SHA256 in offered else 40) or not first.strip("0"):
            raise NoSuchObject
        if wanted.shallow and b"shallow" not in offered:
            raise Refused
        if wanted.filter and b"filter" not in offered:
            raise Refused

    def _ask_for_refs(self, wanted: RefFilter, request: bytes) -> Read:
        lines = self._send(request).section()
        return self._reader(chain(screening.wanted_refs(lines, wanted, self.settings), [FLUSH]))

    def _ask_for_pack(self, wanted: PackRequest, request: bytes) -> Read:
        if request.startswith(b"command=ls-refs", 4):  # The look-up has found the wants already.
            return self._reader([FLUSH])
        if self.advertisement.version == 2:
            # dulwich leaves these out, which makes every delta name its base by its whole id.
            options = pkt_line(b"ofs-delta\n") + pkt_line(b"no-progress\n")
            request = request.replace(_THIN_PACK, _THIN_PACK + options, 1)
        elif wanted.filter:
            # dulwich sends no filter in version 0, where it belongs before the first flush.
            line = pkt_line(f"filter {wanted.filter}\n".encode())
            request = request.replace(b"\n" + FLUSH, b"\n" + line + FLUSH, 1)
        return self._reader(screening.preamble(self._send(request)))

    def _send(self, request: bytes) -> Stream:
        # dulwich always names itself, which a client may do only if the server has done so.
        if not any(word.startswith(b"agent=") for word in self.advertisement.capabilities):
            request = request.replace(pkt_line(capability_agent()), b"", 1)
        return self.send(request)

    def _reader(self, lines: Iterable[bytes]) -> Read:
        return Stream(lines, self.settings).exactly


@contextmanager
def _translating_parse_errors() -> Iterator[None]:
    """Raise Malformed for whatever escapes from dulwich's parsers, which quote the server."""
    try:
        yield
    except (GitProtocolError, ValueError, LookupError, AssertionError):
        raise Malformed("text that is not Git's protocol") from None


def _ids(ids: Sequence[str]) -> list[ObjectID]:
    return [ObjectID(id.encode()) for id in ids]


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")
