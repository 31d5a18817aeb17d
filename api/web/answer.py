"""Sends a resolved request's answer, without a copy of its result for each caller.

A large answer is a few parts, of which the result, compressed or not, is the cache's own bytes
object. It is written a piece at a time, each once the caller has taken the last. A caller that does
not read therefore costs a piece or two, however large its answer is.
"""

import asyncio
from collections.abc import Sequence

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from api.web.connection import PIECE_BYTES
from fetcher.models import Polling
from fetcher.service.compression import Compressor
from fetcher.service.response import RESULT_OPENING, Resolution

# A smaller result fits into a packet or two as it is.
_MIN_COMPRESSED_BYTES = 2048


class Answer(Response):
    """A 200 with a body in parts. It is a `Response` so that a FastAPI route can return it."""

    status_code = 200
    background = None

    def __init__(
        self,
        parts: Sequence[bytes],
        compressed: bool = False,
        media_type: bytes = b"application/json",
    ) -> None:
        self._parts, self._length = parts, sum(map(len, parts))
        self.raw_headers = [
            (b"content-type", media_type),
            (b"content-length", b"%d" % self._length),
            (b"vary", b"Accept, Accept-Encoding"),
        ]
        if compressed:
            self.raw_headers.append((b"content-encoding", b"gzip"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if self._length <= PIECE_BYTES:
            await send({"type": "http.response.body", "body": b"".join(self._parts)})
            return
        *shared, ending = self._parts
        for part in shared:
            for start in range(0, len(part), PIECE_BYTES):
                piece = memoryview(part)[start : start + PIECE_BYTES]
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                # `send` waits only for a slow reader. A fast one must not keep the loop to itself.
                await asyncio.sleep(0)
        await send({"type": "http.response.body", "body": ending})


async def encode(resolution: Resolution, polling: Polling, compressor: Compressor | None) -> Answer:
    """The answer to a request. `compressor` is None if the caller does not accept gzip."""
    result = resolution.shaped.result
    if len(result) < _MIN_COMPRESSED_BYTES or resolution.is_known(polling):
        return Answer([resolution.to_json(polling)])
    ending = resolution.json_after_result()
    if compressor:
        return Answer(await compressor.gzip(result, ending), compressed=True)
    return Answer([RESULT_OPENING, result, ending])
