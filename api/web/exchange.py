"""One HTTP request, at the level of ASGI: a cached answer can afford no more."""

import asyncio
import math
import re
import secrets
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from starlette.types import Receive, Scope

from fetcher.errors import FetcherError, InvalidRequest, RequestTooLarge, Unauthenticated
from fetcher.settings import Settings
from fetcher.sources.session import Trace

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_BODY_PAUSE_SECONDS = 60

Value = TypeVar("Value")


class Disconnected(Exception):
    """The caller has gone."""


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    content_type: bytes = b"application/json"
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)


def problem(error: FetcherError) -> Reply:
    body = error.problem().model_dump_json().encode()
    reply = Reply(error.status, body, b"application/problem+json")
    if error.retry_after:
        reply.headers.append((b"retry-after", b"%d" % math.ceil(min(error.retry_after, 3600))))
    if isinstance(error, Unauthenticated):
        reply.headers.append((b"www-authenticate", b"Bearer"))
    return reply


class Exchange:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.query: bytes = scope["query_string"]
        given = self.headers.get(b"x-request-id", b"")
        self.id = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8).encode()
        self.trace = Trace()
        self.log_fields: dict[str, Any] = {}
        self._receive = receive

    async def body(self, settings: Settings) -> bytes:
        pieces: list[bytes] = []
        size, more = 0, True
        declared = int(self.headers.get(b"content-length", 0))
        while more and max(size, declared) <= settings.max_request_bytes:
            message = await (self._next_piece() if pieces else self._receive())
            if message["type"] == "http.disconnect":
                raise Disconnected
            pieces.append(message.get("body", b""))
            size, more = size + len(pieces[-1]), message.get("more_body", False)
        if max(size, declared) > settings.max_request_bytes:
            raise RequestTooLarge(
                f"the body is over the limit {settings.named('max_request_bytes')}"
            )
        return b"".join(pieces)

    async def while_connected(self, work: Coroutine[Any, Any, Value]) -> Value:
        """Only after the body has been read, when the next message is the disconnect."""
        task, gone = asyncio.create_task(work), asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise Disconnected
            return task.result()
        finally:
            task.cancel()
            gone.cancel()

    async def _next_piece(self) -> Any:
        try:
            return await asyncio.wait_for(self._receive(), _BODY_PAUSE_SECONDS)
        except TimeoutError:
            raise InvalidRequest("the request's body stopped arriving") from None
