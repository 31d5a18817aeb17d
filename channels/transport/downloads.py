"""Caches downloads that are polled often and seldom change: indexes, archives and single files.

Every `get` is answered by a request to the server, because that request proves the caller's access.
The cache saves the transfer and the parsing. It keeps the last response's validator (ETag or
Last-Modified) for each source identity and URL, and sends a conditional request. It keeps parsed
content by the SHA-256 of the bytes, so identical content is parsed once, whichever sources it came
from.

Concurrent calls for one identity and URL share a request, but only one that was sent after they
began, so that no caller gets a response that is older than its call.
"""

import hashlib
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import TTLCache

from channels.transport.client import Http
from channels.transport.policy import Deadline
from channels.transport.response import Response
from channels.transport.singleflight import ThreadSingleFlight
from fetcher.backend import Source
from fetcher.cache.memory import MemoryBudget, MemoryCache
from fetcher.formats.urls import without_secrets
from fetcher.settings import Settings

T = TypeVar("T")

# If-Modified-Since misses a file that is replaced by one with an older date. Validators expire so
# that such a change is seen within this time.
_VALIDATOR_SECONDS = 600
_ENTRY_BYTES = 500


@dataclass(frozen=True)
class Body:
    """A response's body, downloaded but not yet parsed. See `Response` for `framed` and `shown`."""

    chunks: deque[bytes]
    framed: bool
    shown: str
    deadline: Deadline


@dataclass(frozen=True)
class DownloadFormat(Generic[T]):
    """How one kind of download is named in messages, limited, parsed and measured."""

    what: str
    limit: str
    """The name of the setting that limits the body's size."""
    parse: Callable[[Body], T]
    size_of: Callable[[T], int]
    compressed: bool = False
    """True for a gzip file. Some servers label it with a Content-Encoding, which is not decoded."""

    @property
    def headers(self) -> dict[str, str]:
        encoding = "identity" if self.compressed else "gzip"
        return {"Accept-Encoding": encoding, "Cache-Control": "max-age=0"}


@dataclass(frozen=True)
class Download(Generic[T]):
    digest: str
    """The SHA-256 of the bytes that were received."""
    content: T
    framed: bool


@dataclass(frozen=True)
class _Validator:
    conditions: dict[str, str]
    location: str
    digest: str


def join_chunks(body: Body) -> bytes:
    return b"".join(body.chunks)


class DownloadCache(Generic[T]):
    """Downloads and parses files of one format. It is thread-safe."""

    def __init__(
        self, http: Http, settings: Settings, format: DownloadFormat[T], memory: MemoryBudget
    ) -> None:
        self._http = http
        self._settings = settings
        self._format = format
        self._single_flight: ThreadSingleFlight[Download[T]] = ThreadSingleFlight()
        self._lock = threading.Lock()
        self._validators: TTLCache[str, _Validator] = TTLCache(4096, _VALIDATOR_SECONDS)
        self._parsed: MemoryCache[str, Download[T]] = MemoryCache(
            memory, lambda download: format.size_of(download.content) + _ENTRY_BYTES
        )

    def get(
        self, source: Source, url: str, deadline: Deadline, authorization: str | None = None
    ) -> Download[T]:
        """Return the content at `url`, confirmed by a request sent after this call began."""
        key = f"{source.identity} {url}"

        def fetch() -> Download[T]:
            validator, known = self._recall(key)
            headers = self._format.headers | (validator.conditions if validator else {})
            ask = self._http.request(source, "GET", url, deadline, headers, None, authorization)
            with ask as response:
                if not (validator and known and response.status == 304):
                    return self._receive(key, response, deadline)
                if without_secrets(response.url) == validator.location:
                    return Download(known.digest, known.content, framed=True)
            # The URL redirects to a different place, where the validator does not apply.
            with self._lock:
                self._validators.pop(key, None)
            return fetch()

        return self._single_flight.run(key, deadline, fetch)

    def _recall(self, key: str) -> tuple[_Validator, Download[T]] | tuple[None, None]:
        with self._lock:
            validator = self._validators.get(key)
        known = self._parsed.get(validator.digest) if validator else None
        return (validator, known) if validator and known else (None, None)

    def _receive(self, key: str, response: Response, deadline: Deadline) -> Download[T]:
        with self._lock:
            self._validators.pop(key, None)
        response.raise_for_status()
        what = f"{self._format.what} {response.shown}"
        chunks = deque(response.limited(self._format.limit, what, not self._format.compressed))
        download = self._parse(Body(chunks, response.framed, response.shown, deadline))
        if response.framed and (conditions := _conditional_headers(response)):
            validator = _Validator(conditions, without_secrets(response.url), download.digest)
            with self._lock:
                self._validators[key] = validator
        return download

    def _parse(self, body: Body) -> Download[T]:
        checksum = hashlib.sha256()
        for chunk in body.chunks:
            checksum.update(chunk)
        digest = checksum.hexdigest()
        with self._single_flight.exclusive(digest, body.deadline):
            known = self._parsed.get(digest)
            content = known.content if known else self._format.parse(body)
            download = Download(digest, content, body.framed)
            self._parsed.put(digest, download)
        return download


def _conditional_headers(response: Response) -> dict[str, str]:
    """The headers that ask whether this response is still current. Empty if none is reliable."""
    modified, now = response.time_of("Last-Modified"), response.time_of("Date")
    # A file that was just modified may change again within the same second and keep its date. Many
    # servers derive the ETag from that date too.
    if modified is not None and (now is None or now - modified < 2):
        return {}
    if etag := response.headers.get("ETag", "").strip():
        return {"If-None-Match": etag}
    return {} if modified is None else {"If-Modified-Since": response.headers["Last-Modified"]}
