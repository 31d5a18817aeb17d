"""Keeps the tokens of logins that expire, in memory, and renews each before it ends.

A token is no part of a source's identity, which covers only the keys that obtain it. So pins, trees
and stored objects all outlast a renewal.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from channels.transport.policy import Deadline
from channels.transport.response import Response
from channels.transport.singleflight import ThreadSingleFlight
from fetcher.errors import TransientError

_KEPT_TOKENS = 2048
_RENEW_AT = 0.75
# Keys that have been revoked are noticed within this time, however long their token lasts.
_LONGEST_SECONDS = 3600
# A token that has ended on arrival shows only that one of two clocks is wrong.
_SECONDS_IF_ENDED = 60
_DOUBT_AFTER_SECONDS = 60

Send = Callable[[str | None], AbstractContextManager[Response]]
"""Sends a request with this Authorization header."""


@dataclass(frozen=True)
class Token:
    header: str = field(repr=False)
    seconds: float
    """How long it lasts, as its issuer says."""
    issued_at: float = field(default_factory=time.monotonic)

    is_replacement: bool = False
    """It was issued because a server had refused the one before."""

    def is_beyond_doubt(self, since: float) -> bool:
        """Whether it is so new that a refusal must be of its owner, and another would not help."""
        return self.issued_at >= since - (_DOUBT_AFTER_SECONDS if self.is_replacement else 0)

    @property
    def used_up(self) -> float:
        """The part of its life that is over."""
        seconds = min(self.seconds, _LONGEST_SECONDS) if self.seconds > 0 else _SECONDS_IF_ENDED
        return (time.monotonic() - self.issued_at) / seconds


class Tokens:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tokens: LRUCache[str, Token] = LRUCache(_KEPT_TOKENS)
        self._renewals: ThreadSingleFlight[Token] = ThreadSingleFlight()

    @contextmanager
    def request(
        self, key: str, issue: Callable[[], Token], deadline: Deadline, send: Send
    ) -> Iterator[Response]:
        """Send a request with the token that is kept under `key`, a hash of all that obtains it."""
        began = time.monotonic()
        token = self._current(key, issue, deadline)
        with send(token.header) as response:
            # ECR answers 403 to a token that has ended.
            if response.status not in (401, 403) or token.is_beyond_doubt(began):
                yield response
                return
        with send(self._current(key, issue, deadline, refused=token).header) as response:
            yield response

    def _current(
        self, key: str, issue: Callable[[], Token], deadline: Deadline, refused: Token | None = None
    ) -> Token:
        def kept(until: float) -> Token | None:
            with self._lock:
                token = self._tokens.get(key)
            return token if token and token is not refused and token.used_up < until else None

        def renew() -> Token:
            token = kept(_RENEW_AT) or replace(issue(), is_replacement=refused is not None)
            with self._lock:
                self._tokens[key] = token
            return token

        try:
            return kept(_RENEW_AT) or self._renewals.run(key, deadline, renew)
        except TransientError:
            if token := kept(1):
                return token
            raise
