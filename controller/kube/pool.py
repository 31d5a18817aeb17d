"""A pool of HTTP connections whose cost does not grow with the number that are in use.

Each Subscription keeps a long poll open, and httpx walks its whole pool for every request. With 300
requests held open, that nearly triples the CPU time of each other request.

So each connection here has an httpx client of its own, and idle clients wait on a stack. A caller
takes the one that was used last, or a new one if none is idle, and never waits. A client whose
request failed or was cancelled is closed instead of being reused.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

_MAX_IDLE = 32


class ConnectionPool:
    def __init__(self, **client_options: Any) -> None:
        self._options = client_options
        self._idle: list[httpx2.AsyncClient] = []

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[httpx2.AsyncClient]:
        """Lend a client for one request at a time."""
        client = self._idle.pop() if self._idle else httpx2.AsyncClient(**self._options)
        try:
            yield client
        except BaseException:
            await client.aclose()
            raise
        if len(self._idle) < _MAX_IDLE and not client.is_closed:
            self._idle.append(client)
        else:
            await client.aclose()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()


async def read_body(response: httpx2.Response, max_bytes: int) -> bytes:
    """Read a streamed body. The limit keeps an endless one from using up the memory."""
    chunks, size = [], 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > max_bytes:
            raise httpx2.ReadError(f"the reply is larger than {max_bytes >> 20} MiB")
        chunks.append(chunk)
    return b"".join(chunks)


def describe_failure(error: Exception) -> str:
    """Say why a request failed. Unexpected errors are only named, as they may quote a token."""
    is_safe = isinstance(error, httpx2.HTTPError | OSError)
    text = str(error) if is_safe and not isinstance(error, httpx2.LocalProtocolError) else ""
    return text[:300] or type(error).__name__
