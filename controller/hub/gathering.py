"""Holds a worker back for a moment after news, so that one pass takes many changes at once.

A pass reads each of its Subscription's works, and may write the status and the report. When a whole
fleet reports at once, a pass for every change would take all of the hub's time. So the wait grows
with the Subscription's own works, and with those of the others that are waiting too.
"""

import asyncio

_LEAST_SECONDS = 0.1
_MOST_SECONDS = 15
_SECONDS_PER_OWN_WORK = 0.002
_SECONDS_PER_OTHER_WORK = 0.0005


class Gathering:
    """All workers share one."""

    def __init__(self) -> None:
        self._waiting_works = 0

    async def wait(self, works: int) -> None:
        seconds = _SECONDS_PER_OWN_WORK * works + _SECONDS_PER_OTHER_WORK * self._waiting_works
        self._waiting_works += works
        try:
            await asyncio.sleep(min(_LEAST_SECONDS + seconds, _MOST_SECONDS))
        finally:
            self._waiting_works -= works
