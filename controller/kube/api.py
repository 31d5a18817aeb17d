"""Sends requests to the API server.

lightkube supplies only the TLS settings and the credentials. Its typed client is not used, because
it can neither impersonate for one call nor watch metadata alone, and it drops fields that its
models lack.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import httpx2
import orjson
from lightkube import ConfigError

from controller.errors import ClusterUnreachable
from controller.kube.pool import ConnectionPool
from fetcher.models import Manifest

JSON = "application/json"
METADATA = f"{JSON};g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
"""The media type that asks for only the metadata of an object."""
_MANAGER = "channel-fetcher"
_MAX_CONCURRENT_CALLS = 16
_SLOW_SECONDS = 1
_CALL_SECONDS = 75
_WATCH_SECONDS = 300
_THROTTLED_TRIES = 10


class ApiError(Exception):
    """An error Status from the API server. `text` may quote a secret, so `str` omits it."""

    def __init__(self, code: int, status: Manifest) -> None:
        super().__init__(f"HTTP {code}")
        self.code = code
        self.reason: str = status.get("reason") or ""
        self.text: str = status.get("message") or f"HTTP {code}"
        self.details: Manifest = status.get("details") or {}


class Reply(NamedTuple):
    manifest: Manifest
    warnings: list[str]
    """The `Warning` headers, as they were sent. They may quote a secret."""


@dataclass(frozen=True)
class Api:
    """Calls the API server by path. Raises ApiError if refused, and ClusterUnreachable if down."""

    pool: ConnectionPool
    user: str | None = None
    """The user to impersonate, if any."""
    limiter: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_MAX_CONCURRENT_CALLS)
    )

    def impersonating(self, user: str | None) -> "Api":
        """A client that acts as `user`, and shares this one's connections and limiter."""
        return replace(self, user=user)

    async def get(self, path: str, accept: str = JSON, **params: str) -> Manifest:
        return (await self._call("GET", path, None, {"Accept": accept}, params)).manifest

    async def find(self, path: str) -> Manifest | None:
        """Get an object, or None if it does not exist."""
        with ignoring(404):
            return await self.get(path)
        return None

    async def create(self, collection: str, manifest: Manifest) -> Manifest:
        return await self._write("POST", collection, manifest, JSON)

    async def update(self, path: str, manifest: Manifest) -> Manifest:
        return await self._write("PUT", path, manifest, JSON)

    async def merge(self, path: str, patch: Manifest, manager: str = _MANAGER) -> Manifest:
        """Send a JSON merge patch."""
        content_type = "application/merge-patch+json"
        return await self._write("PATCH", path, patch, content_type, fieldManager=manager)

    async def apply(self, path: str, manifest: Manifest, manager: str = _MANAGER) -> Manifest:
        """Apply on the server side, taking any conflicting field from its manager."""
        content_type = "application/apply-patch+yaml"
        params = {"fieldManager": manager, "force": "true"}
        return await self._write("PATCH", path, manifest, content_type, **params)

    async def delete(self, path: str, **preconditions: str) -> None:
        """Delete an object, if it exists."""
        # Without this policy, deleting a Job would orphan its pods.
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        with ignoring(404):
            await self._call("DELETE", path, options, {"Content-Type": JSON}, {})

    async def watch(
        self, collection: str, version: str, accept: str = JSON, **params: str
    ) -> AsyncGenerator[Manifest]:
        """Yield the events after a resourceVersion, until the server ends the watch."""
        params |= {"watch": "1", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        headers, timeout = {"Accept": accept}, httpx2.Timeout(30, read=_WATCH_SECONDS + 30)
        async with (
            self._connection() as client,
            client.stream("GET", collection, params=params, headers=headers, timeout=timeout) as r,
        ):
            if r.status_code != 200:
                raise _api_error(r.status_code, await r.aread())
            # `aiter_lines` would also split at U+0085, which JSON strings may hold.
            rest = b""
            async for chunk in r.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(orjson.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"])
                    yield event

    async def write(
        self, method: str, path: str, body: Manifest, content_type: str, **params: str
    ) -> Reply:
        """Send any write, and return the server's warnings along with the object."""
        params = {"fieldManager": _MANAGER} | params
        return await self._call(method, path, body, {"Content-Type": content_type}, params)

    async def _write(
        self, method: str, path: str, body: Manifest, content_type: str, **params: str
    ) -> Manifest:
        return (await self.write(method, path, body, content_type, **params)).manifest

    async def _call(
        self,
        method: str,
        path: str,
        body: Manifest | None,
        headers: dict[str, str],
        params: dict[str, str],
    ) -> Reply:
        content = None if body is None else _encode(body)
        if self.user:
            headers["Impersonate-User"] = self.user
        for _ in range(_THROTTLED_TRIES):
            async with self._limit_concurrency(), self._connection() as client:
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
            raise _api_error(response.status_code, response.content)
        return Reply(orjson.loads(response.content), response.headers.get_list("Warning"))

    @asynccontextmanager
    async def _limit_concurrency(self) -> AsyncIterator[None]:
        """Limit the number of calls in flight.

        A slow call stops counting, so that calls stuck on a dead webhook do not block all others.
        """
        await self.limiter.acquire()
        held = [self.limiter]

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
    async def _connection(self) -> AsyncIterator[httpx2.AsyncClient]:
        try:
            async with self.pool.acquire() as client:
                yield client
        except (httpx2.HTTPError, OSError, ConfigError) as error:
            cause = str(error) or type(error).__name__
            raise ClusterUnreachable(f"no answer from the API server: {cause}") from error


@contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    """Suppress an ApiError that has one of these HTTP status codes."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


def _encode(body: Manifest) -> bytes:
    """Encode as JSON, escaping the characters that YAML would fold or refuse.

    The API server parses the body of an apply as YAML.
    """
    content = orjson.dumps(body)
    if content.isascii() and b"\x7f" not in content:
        return content
    unsafe = [*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF]
    return content.decode().translate({code: f"\\u{code:04x}" for code in unsafe}).encode()


def _api_error(code: int, body: bytes) -> ApiError:
    with suppress(orjson.JSONDecodeError):
        if isinstance(status := orjson.loads(body), dict):
            return ApiError(code, status)
    return ApiError(code, {})
