"""Shares out the calls to each host, so that no host, and no URL on one, holds up the others.

A URL's first call needs no free place, however many others hang. Only the further ones compete.
To spare a server a burst, few calls may start at once. One that takes long stops counting as a
start, or repositories that hang would block the whole host.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from fetcher.fairness import FairQueue, Place, ReservingQueue
from fetcher.formats.urls import origin_of

# A URL gets a further call only while its host has fewer than this in all.
_SHARED_CALLS = 32
_CALLS_PER_URL = 8
_STARTS = 64
_START_SECONDS = 2


class _Host(ReservingQueue):
    def __init__(self) -> None:
        super().__init__(sys.maxsize, _SHARED_CALLS, _CALLS_PER_URL)
        self.starts = FairQueue(_STARTS)


class Hosts:
    def __init__(self) -> None:
        self._hosts: WeakValueDictionary[object, _Host] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, url: str) -> AsyncIterator[Place]:
        """Wait until a call may begin. The block must see to it that the place is released."""
        host = self._hosts.setdefault(origin_of(url), _Host())
        place, start = Place(host, (url,)), Place(host.starts, (url,))
        await place.take()
        try:
            await start.take()
        except asyncio.CancelledError:
            place.release()
            raise
        timer = asyncio.get_running_loop().call_later(_START_SECONDS, start.release)
        try:
            yield place
        finally:
            timer.cancel()
            start.release()
