"""Reads a request's body within the limits, and notices a caller that leaves afterwards."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import Message

from fetcher.errors import InvalidRequest, RequestTooLarge
from fetcher.settings import Settings

_MAX_PAUSE_SECONDS = 60

Value = TypeVar("Value")


async def read_body(request: Request, settings: Settings) -> bytes:
    """Unlike `request.body()`, this refuses a body that is too large or that stops arriving."""
    pieces: list[bytes] = []
    size, more = 0, True
    declared = int(request.headers.get("content-length", 0))
    while more and max(size, declared) <= settings.max_request_bytes:
        message = await (_next_piece(request) if pieces else request.receive())
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        pieces.append(message.get("body", b""))
        size, more = size + len(pieces[-1]), message.get("more_body", False)
    if max(size, declared) > settings.max_request_bytes:
        raise RequestTooLarge(f"the body is over the limit {settings.named('max_request_bytes')}")
    return b"".join(pieces)


async def _next_piece(request: Request) -> Message:
    try:
        return await asyncio.wait_for(request.receive(), _MAX_PAUSE_SECONDS)
    except TimeoutError:
        raise InvalidRequest("the request's body stopped arriving") from None


async def while_connected(request: Request, work: Coroutine[Any, Any, Value]) -> Value:
    """Runs `work`, and cancels it if the caller disconnects.

    The body must have been read, so that the only message still to come is the disconnect.
    """
    task, gone = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        gone.cancel()
