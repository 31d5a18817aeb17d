"""An HTTP response whose body is read as it arrives."""

import time
import zlib
from collections.abc import Iterable, Iterator
from email.utils import mktime_tz, parsedate_tz

from urllib3 import HTTPResponse

from channels.transport.failures import translated
from channels.transport.policy import Deadline
from fetcher.errors import SourceAuthFailed, SourceInvalid, SourceNotFound, SourceUnreachable
from fetcher.settings import Settings

_CHUNK_BYTES = 1 << 16


class Response:
    def __init__(
        self, raw: HTTPResponse, url: str, shown: str, deadline: Deadline, settings: Settings
    ) -> None:
        self.status = raw.status
        self.headers = raw.headers
        self.url = url
        """The URL after redirects. It may contain a signed query, so messages use `shown`."""
        self.shown = shown
        self._raw = raw
        self._deadline = deadline
        self._settings = settings
        self._gzipped = raw.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
        self.framed = raw.chunked or raw.length_remaining is not None or self._gzipped
        """False if the body ends only with the connection, so truncation goes unnoticed."""

    def chunks(self, *, decode: bool = True) -> Iterator[bytes]:
        """Yield the body. If `decode` is false, a gzip Content-Encoding is not decoded."""
        return self._gunzip(self._receive()) if decode and self._gzipped else self._receive()

    def read(self, limit: str, what: str, *, decode: bool = True) -> bytes:
        """Read the whole body. `limit` names the size setting, and `what` the body, for errors."""
        return b"".join(self.limited(limit, what, decode))

    def limited(self, limit: str, what: str, decode: bool) -> Iterator[bytes]:
        self._settings.check(limit, self._raw.length_remaining or 0, what)
        size = 0
        for chunk in self.chunks(decode=decode):
            size += len(chunk)
            self._settings.check(limit, size, what)
            yield chunk

    def raise_for_status(self) -> None:
        if self.status == 200:
            return
        answered = f"{self.shown} answered HTTP {self.status}"
        if self.status in (401, 403):
            raise SourceAuthFailed(
                f"{answered}; check the credentials in the channel's Secret, which go only to the "
                "channel's own origin and to loginOrigins in its ConfigMap"
            )
        if self.status in (404, 410):
            raise SourceNotFound(f"{answered}; check the URL, and that the credentials may see it")
        if self.status in (408, 429) or self.status >= 500:
            raise SourceUnreachable(answered, retry_after=self._retry_after())
        raise SourceInvalid(f"{answered}; check the URL")

    def time_of(self, header: str) -> int | None:
        """A header's date, in seconds since 1970."""
        try:
            date = parsedate_tz(self.headers.get(header, ""))
            return mktime_tz(date) if date else None
        except (ValueError, OverflowError):
            return None

    def close(self) -> None:
        """Return the connection to the pool if the body has been read, and otherwise close it."""
        if self._raw.length_remaining == 0:
            self._raw.drain_conn()
        self._raw.close()
        self._raw.release_conn()

    def _retry_after(self) -> float | None:
        text = self.headers.get("Retry-After", "")
        if text.isdecimal() and len(text) < 10:
            return float(text)
        date = self.time_of("Retry-After")
        return None if date is None else max(0, date - time.time())

    def _receive(self) -> Iterator[bytes]:
        with translated(self.shown, self._deadline):
            while chunk := self._raw.read1(_CHUNK_BYTES, decode_content=False):
                yield chunk

    def _gunzip(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Decompress the body, and refuse a truncated stream, which urllib3's decoder accepts."""
        stream = zlib.decompressobj(wbits=31)
        for pending in chunks:
            while pending:
                if stream.eof:
                    stream = zlib.decompressobj(wbits=31)
                try:
                    chunk = stream.decompress(pending, _CHUNK_BYTES)
                except zlib.error:
                    raise SourceInvalid(f"{self.shown} sent a damaged gzip stream") from None
                pending = stream.unused_data if stream.eof else stream.unconsumed_tail
                if chunk:
                    yield chunk
        if not stream.eof:
            raise SourceUnreachable(
                f"{self.shown} closed the connection in the middle of a gzip stream"
            )
