"""Decides how long a worker waits between two passes."""

import random
from datetime import UTC, datetime

from controller.errors import HookFailed
from controller.runtime.service import Answer
from fetcher.errors import FetcherError, ServiceUnreachable

_MAX_RETRY_SECONDS = 300
_MAX_SERVICE_RETRY_SECONDS = 15
_FIRST_HOOK_RETRY_SECONDS = 30


class Pacing:
    """The delays of one Subscription. `poll_seconds` is the flag, which overrides the rate."""

    def __init__(self, poll_seconds: float | None) -> None:
        self._poll_seconds, self._failures = poll_seconds, 0

    def reset(self) -> None:
        self._failures = 0

    def poll_period(self, answer: Answer | None) -> float | None:
        """Seconds between polls of the source, or None if the reconcile rate is `off`."""
        rate = answer.response.schedule.requeue_after_seconds if answer else None
        return max(1, self._poll_seconds or rate) if rate else None

    def after_success(self, answer: Answer | None, due: list[float | None]) -> float | None:
        """Seconds to the next pass, or None if none is scheduled. `due` has further delays."""
        delays = [delay for delay in due if delay is not None]
        if period := self.poll_period(answer):
            # The jitter spreads out the passes of Subscriptions that were created together.
            delays.append(period * random.uniform(0.9, 1))
        if answer and (until := answer.response.schedule.until):
            delays.append(max(1, (until - datetime.now(UTC)).total_seconds()))
        if answer and answer.degraded:
            delays.append(_MAX_RETRY_SECONDS)
        return min(delays, default=None)

    def after_failure(self, error: Exception | None) -> float:
        """Count a pass that failed or left work undone, and return the seconds until the retry."""
        backoff = 2.0 ** min(self._failures, 10) * random.uniform(0.75, 1)
        self._failures += 1
        if isinstance(error, HookFailed):
            # A retry deletes the failed Job, so leave people time to read its log.
            return min(_FIRST_HOOK_RETRY_SECONDS * backoff, _MAX_RETRY_SECONDS)
        is_outage = isinstance(error, ServiceUnreachable)
        longest = _MAX_SERVICE_RETRY_SECONDS if is_outage else _MAX_RETRY_SECONDS
        retry_after = error.retry_after if isinstance(error, FetcherError) else None
        delay = min(backoff, longest, self._poll_seconds or longest)
        return max(delay, min(retry_after or 0, _MAX_RETRY_SECONDS))
