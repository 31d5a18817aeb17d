"""Calls to the API server.

lightkube supplies the connection's trust and login. Its typed client is not used: it can neither
impersonate for one call nor watch metadata alone, and it drops fields that its models lack.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace

import httpx2
import orjson
from lightkube import ConfigError

from controller.errors import Unreachable
from controller.kube.pool import Lanes
from fetcher.models import Manifest

JSON = "application/json"
_MANAGER = "channel-fetcher"
_CALLS_AT_ONCE = 16
_SLOW_SECONDS = 1
_CALL_SECONDS = 75
_WATCH_SECONDS = 300
_THROTTLED_TRIES = 10


class ApiError(Exception):
    """The server's Status. Its text may quote the object, so `str` gives only the code."""

    def __init__(self, code: int, status: Manifest) -> None:
        super().__init__(f"HTTP {code}")
        self.code = code
        self.reason: str = status.get("reason") or ""
        self.text: str = status.get("message") or f"HTTP {code}"
        self.details: Manifest = status.get("details") or {}


@dataclass(frozen=True)
class Api:
    lanes: Lanes
    user: str | None = None
    """Whom it impersonates."""
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_CALLS_AT_ONCE))

    def acting_as(self, user: str | None) -> "Api":
        return replace(self, user=user)

    async def get(self, path: str, accept: str = JSON, **params: str) -> Manifest:
        return await self._call("GET", path, None, {"Accept": accept}, params)

    async def find(self, path: str) -> Manifest | None:
        with ignoring(404):
            return await self.get(path)
        return None

    async def create(self, collection: str, manifest: Manifest) -> Manifest:
        return await self._write("POST", collection, manifest, JSON)

    async def update(self, path: str, manifest: Manifest) -> Manifest:
        return await self._write("PUT", path, manifest, JSON)

    async def merge(self, path: str, patch: Manifest, manager: str = _MANAGER) -> Manifest:
        content_type = "application/merge-patch+json"
        return await self._write("PATCH", path, patch, content_type, fieldManager=manager)

    async def apply(self, path: str, manifest: Manifest, manager: str = _MANAGER) -> Manifest:
        content_type = "application/apply-patch+yaml"
        params = {"fieldManager": manager, "force": "true"}
        return await self._write("PATCH", path, manifest, content_type, **params)

    async def delete(self, path: str, **preconditions: str) -> None:
        # A Job's default is to orphan its pods.
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        with ignoring(404):
            await self._call("DELETE", path, options, {"Content-Type": JSON}, {})

    async def watch(
        self, collection: str, version: str, accept: str = JSON, **params: str
    ) -> AsyncGenerator[Manifest]:
        """The events after a resourceVersion, until the server ends the watch."""
        params |= {"watch": "1", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        headers, patience = {"Accept": accept}, httpx2.Timeout(30, read=_WATCH_SECONDS + 30)
        async with (
            self._lane() as client,
            client.stream("GET", collection, params=params, headers=headers, timeout=patience) as r,
        ):
            if r.status_code != 200:
                raise _refusal(r.status_code, await r.aread())
            # `aiter_lines` would also split at U+0085, which JSON strings may hold.
            rest = b""
            async for chunk in r.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(orjson.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"])
                    yield event

    async def _write(
        self, method: str, path: str, body: Manifest, content_type: str, **params: str
    ) -> Manifest:
        params = {"fieldManager": _MANAGER} | params
        return await self._call(method, path, body, {"Content-Type": content_type}, params)

    async def _call(
        self,
        method: str,
        path: str,
        body: Manifest | None,
        headers: dict[str, str],
        params: dict[str, str],
    ) -> Manifest:
        content = None if body is None else _encode(body)
        if self.user:
            headers["Impersonate-User"] = self.user
        for _ in range(_THROTTLED_TRIES):
            async with self._turn(), self._lane() as client:
                response = await client.request(
                    method,
                    path,
                    content=content,
                    headers=headers,
                    params=params or None,
                    timeout=_CALL_SECONDS,
                )
            if response.status_code != 429:
                break
            await asyncio.sleep(1)
        if not response.is_success:
            raise _refusal(response.status_code, response.content)
        answer: Manifest = orjson.loads(response.content)
        return answer

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Bounds the calls in flight. A slow one, say behind a dead webhook, stops counting."""
        await self.turns.acquire()
        held = [self.turns]

        def release() -> None:
            if held:
                held.pop().release()

        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

    @asynccontextmanager
    async def _lane(self) -> AsyncIterator[httpx2.AsyncClient]:
        try:
            async with self.lanes.take() as client:
                yield client
        except (httpx2.HTTPError, OSError, ConfigError) as error:
            cause = str(error) or type(error).__name__
            raise Unreachable(f"no answer from the API server: {cause}") from error


@contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


def _encode(body: Manifest) -> bytes:
    """JSON that is YAML too: an apply is read as YAML, which folds or refuses some characters."""
    content = orjson.dumps(body)
    if content.isascii() and b"\x7f" not in content:
        return content
    unsafe = [*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF]
    return content.decode().translate({code: f"\\u{code:04x}" for code in unsafe}).encode()


def _refusal(code: int, body: bytes) -> ApiError:
    with suppress(orjson.JSONDecodeError):
        if isinstance(status := orjson.loads(body), dict):
            return ApiError(code, status)
    return ApiError(code, {})
