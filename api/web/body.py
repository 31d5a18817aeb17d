"""Reads a request's body within the limits."""

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from api.web.requestlog import RequestRecord
from fetcher.errors import InvalidRequest, RequestTooLarge
from fetcher.settings import Settings


async def read_body(record: RequestRecord, receive: Receive, settings: Settings) -> bytearray:
    """Read the whole body. Unlike Starlette, refuse one that is too large or too slow."""
    body, more = bytearray(), True
    declared = int(record.headers.get(b"content-length", 0))
    while more and max(len(body), declared) <= settings.max_request_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        if record.connection.overdue:
            limit = settings.named("caller_seconds")
            raise InvalidRequest(f"the request's body stopped arriving, or is too slow for {limit}")
        body += message.get("body", b"")
        more = message.get("more_body", False)
    if max(len(body), declared) > settings.max_request_bytes:
        raise RequestTooLarge(f"the body is over the limit {settings.named('max_request_bytes')}")
    return body
