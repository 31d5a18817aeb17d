"""Checks the caller's bearer token."""

import asyncio
import hmac
from collections.abc import Mapping

import structlog

from fetcher.errors import InvalidRequest, Unauthenticated
from fetcher.settings import Settings
from fetcher.text import decode

_REREAD_SECONDS = 1

log = structlog.get_logger()


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._file = settings.token_file
        self._fixed = settings.token.get_secret_value().encode().split() if settings.token else []
        self.required = bool(self._file or settings.token)
        try:
            self._accepted = self._read()
        except (OSError, UnicodeError) as error:
            raise InvalidRequest(f"cannot read FETCHER_TOKEN_FILE: {_cause(error)}") from None
        if self.required and not self._accepted:
            raise InvalidRequest("FETCHER_TOKEN or FETCHER_TOKEN_FILE is set, but holds no token")

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        matches = [hmac.compare_digest(given.strip(), token) for token in self._accepted]
        if self.required and not (scheme.lower() == b"bearer" and any(matches)):
            raise Unauthenticated("send the service's token as `Authorization: Bearer TOKEN`")

    async def follow_file(self) -> None:
        """Reread the token file until cancelled. If that fails, the last tokens stay valid."""
        while self._file:
            await asyncio.sleep(_REREAD_SECONDS)
            try:
                self._accepted = await asyncio.to_thread(self._read)
            except (OSError, UnicodeError) as error:
                log.warning("cannot read the token file", cause=_cause(error))

    def _read(self) -> list[bytes]:
        # A header may hold any bytes, so those that are not UTF-8 are kept as they are.
        stored = decode(self._file.read_bytes(), "surrogateescape") if self._file else ""
        return self._fixed + stored.encode(errors="surrogateescape").split()


def _cause(error: OSError | UnicodeError) -> str | None:
    """A UnicodeError's own text may quote a byte of the token."""
    return error.strerror if isinstance(error, OSError) else "it is not valid text"
