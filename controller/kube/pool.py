"""HTTP connections, each in a client of its own.

httpx walks its whole pool for every request. With 300 requests held open that nearly triples the
CPU time of each other request; here the cost does not grow with their number.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

_MAX_IDLE = 32


class Lanes:
    def __init__(self, **client_options: Any) -> None:
        self._options = client_options
        self._idle: list[httpx2.AsyncClient] = []

    @asynccontextmanager
    async def take(self) -> AsyncIterator[httpx2.AsyncClient]:
        client = self._idle.pop() if self._idle else httpx2.AsyncClient(**self._options)
        try:
            yield client
        except BaseException:
            await client.aclose()
            raise
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(client)
        else:
            await client.aclose()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()
