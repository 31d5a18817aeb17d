"""Reads a request's body within the limits, and notices a caller that leaves afterwards."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from fetcher.errors import InvalidRequest, RequestTooLarge
from fetcher.settings import Settings

_MAX_PAUSE_SECONDS = 60

Value = TypeVar("Value")


async def read_body(
    headers: Mapping[bytes, bytes], receive: Receive, settings: Settings
) -> bytearray:
    """Read the whole body. Unlike Starlette, refuse one that is too large or stops arriving."""
    body, more, started = bytearray(), True, False
    declared = int(headers.get(b"content-length", 0))
    while more and max(len(body), declared) <= settings.max_request_bytes:
        message = await (_next_piece(receive) if started else receive())
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        more, started = message.get("more_body", False), True
    if max(len(body), declared) > settings.max_request_bytes:
        raise RequestTooLarge(f"the body is over the limit {settings.named('max_request_bytes')}")
    return body


async def _next_piece(receive: Receive) -> Message:
    try:
        return await asyncio.wait_for(receive(), _MAX_PAUSE_SECONDS)
    except TimeoutError:
        raise InvalidRequest("the request's body stopped arriving") from None


async def while_connected(receive: Receive, work: Coroutine[Any, Any, Value]) -> Value:
    """Run `work`, and cancel it if the caller disconnects.

    The body must have been read, so that the only message still to come is the disconnect.
    """
    task, gone = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        gone.cancel()
