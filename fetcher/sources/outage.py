"""A source's known outage, which later requests need not wait out again.

The first request to meet a server that hangs waits for the whole time limit. After that, requests
still have the server asked, but wait only briefly before they take a stale answer. The call goes on
without them, so that its success ends the outage.
"""

import copy
import time
from dataclasses import dataclass
from typing import Self

from fetcher.errors import FetcherError, Timeout
from fetcher.sources.clock import SECOND

# After this long without another failure, nothing is assumed about the source any more.
_KNOWN_SECONDS = 300
# A failure that took at least this long counts as hanging.
_HANG_SECONDS = 5
_PATIENCE_IF_HANGING = 0.25
# A server that failed quickly will do so again, or has recovered and deserves time to answer.
_PATIENCE_OTHERWISE = 5


@dataclass(frozen=True, slots=True)
class Outage:
    error: FetcherError
    seen_at: int
    hangs: bool

    @classmethod
    def of(cls, error: FetcherError, now: int, began: float) -> Self:
        """`began` is when the failed call was queued, by `time.monotonic`."""
        hangs = isinstance(error, Timeout) or time.monotonic() - began >= _HANG_SECONDS
        return cls(copy.copy(error), now, hangs)

    def is_recent(self, now: int) -> bool:
        return now - self.seen_at < _KNOWN_SECONDS * SECOND

    @property
    def patience(self) -> float:
        """The seconds that a request with a stale answer waits for a new call to the source."""
        return _PATIENCE_IF_HANGING if self.hangs else _PATIENCE_OTHERWISE
