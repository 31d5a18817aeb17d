"""Thousands of callers at once, on bare sockets, so that the cores are left to the service."""

import asyncio
import re
import resource
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from benchmarks.contender import WrongAnswer

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_RETRY_AFTER = re.compile(rb"\r\nretry-after: *(\d+)", re.IGNORECASE)
_PROBE_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    retry_after: int


class Caller:
    """One connection to the service, which is opened by the first request."""

    def __init__(self, service: Any) -> None:
        self._port, self._token = urlsplit(service.url).port, service.token
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def __enter__(self) -> "Caller":
        return self

    def __exit__(self, *_: object) -> None:
        if self._streams:
            self._streams[1].close()

    async def resolve(self, body: bytes) -> Reply:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        return await self.call("POST /v1/resolve", headers, body)

    async def call(self, route: str, headers: Mapping[str, str], body: bytes = b"") -> Reply:
        if self._streams is None:
            self._streams = await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = self._streams
        fields = {"Host": "127.0.0.1", "Content-Length": str(len(body)), **headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        writer.write(f"{route} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        if not (length := _LENGTH.search(head)):
            raise WrongAnswer(f"an answer has no Content-Length: {head!r}")
        pause = _RETRY_AFTER.search(head)
        content = await reader.readexactly(int(length[1]))
        return Reply(int(head.split()[1]), content, int(pause[1]) if pause else 1)


def allow_many_sockets() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


@asynccontextmanager
async def probing(service: Any) -> AsyncIterator[list[float]]:
    """Ask for /healthz again and again meanwhile. The list gets the seconds of each answer."""
    delays: list[float] = []
    ended = asyncio.Event()

    async def probe() -> None:
        with Caller(service) as caller:
            while not (ended.is_set() and delays):
                began = time.perf_counter()
                if (reply := await caller.call("GET /healthz", {})).status != 200:
                    raise WrongAnswer(f"/healthz answered {reply.status}")
                delays.append(time.perf_counter() - began)
                await asyncio.sleep(_PROBE_PAUSE_SECONDS)

    task = asyncio.create_task(probe())
    try:
        yield delays
    finally:
        ended.set()
        await task
