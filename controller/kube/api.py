"""Sends requests to the API server.

lightkube supplies only the TLS settings and the credentials. Its typed client is not used, because
it can neither impersonate for one call nor watch metadata alone, and it drops fields that its
models lack.

Every reply passes through `replies`, so callers see well-formed objects or an error.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import httpx2
import orjson
from lightkube import ConfigError

from controller.errors import ClusterUnreachable
from controller.kube.pool import ConnectionPool, describe_failure, read_body
from controller.kube.replies import ApiError as ApiError
from controller.kube.replies import GarbledReply, read_event, read_failure, read_success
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
_MAX_BODY_BYTES = 256 << 20
_MAX_EVENT_BYTES = 32 << 20


class NotConnected(ClusterUnreachable):
    """The request was not sent: the address, the TLS settings or the credentials did not work."""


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
    fence: Callable[[], None] = lambda: None
    """Called just before a write is sent. It raises ClusterUnreachable to refuse the write."""

    def impersonating(self, user: str | None) -> "Api":
        """A client that acts as `user`, and shares this one's connections, limiter and fence."""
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

    async def set_fields(self, path: str, uid: str, fields: Manifest) -> Manifest:
        """Replace the values at these JSON pointers, if the object still has this UID.

        A merge patch would drop the nulls in a value, such as a chart's. An update would conflict
        with each status that another controller writes.
        """
        steps = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            *({"op": "add", "path": at, "value": value} for at, value in fields.items()),
        ]
        patch = cast(Manifest, steps)
        return await self._write("PATCH", path, patch, "application/json-patch+json")

    async def apply(self, path: str, manifest: Manifest, manager: str = _MANAGER) -> Manifest:
        """Apply on the server side, taking any conflicting field from its manager."""
        content_type = "application/apply-patch+yaml"
        params = {"fieldManager": manager, "force": "true"}
        return await self._write("PATCH", path, manifest, content_type, **params)

    async def delete(self, path: str, policy: str = "Background", **preconditions: str) -> None:
        """Delete an object, if it exists."""
        # Without a policy, deleting a Job would orphan its pods.
        options = {"propagationPolicy": policy, "preconditions": preconditions}
        with ignoring(404):
            await self._call("DELETE", path, options, {"Content-Type": JSON}, {})

    async def watch(
        self, collection: str, version: str, accept: str = JSON, **params: str
    ) -> AsyncGenerator[Manifest]:
        """Yield the events after a resourceVersion, until the server ends the watch."""
        params |= {"watch": "1", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        headers, timeout = {"Accept": accept}, httpx2.Timeout(30, read=_WATCH_SECONDS + 30)
        started, is_empty = time.monotonic(), True
        async with (
            self._connection() as client,
            client.stream("GET", collection, params=params, headers=headers, timeout=timeout) as r,
        ):
            if r.status_code != 200:
                raise read_failure(r.status_code, r.headers, await read_body(r, _MAX_EVENT_BYTES))
            # `aiter_lines` would also split at U+0085, which JSON strings may hold.
            rest = bytearray()
            async for chunk in r.aiter_bytes():
                rest += chunk
                if b"\n" in chunk:
                    *lines, rest = rest.split(b"\n")
                    for line in filter(bytearray.strip, lines):
                        is_empty = False
                        yield read_event(collection, bytes(line))
                if len(rest) > _MAX_EVENT_BYTES:
                    raise GarbledReply("an event of a watch is too large")
        if rest.strip():
            raise GarbledReply("a watch ended in the middle of a line")
        if is_empty and time.monotonic() < started + 1:
            # Without an error, the caller would open the next watch at once, again and again.
            raise GarbledReply("a watch ended as soon as it began")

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
        extensions = {}
        if method != "GET":
            self.fence()
            extensions["trace"] = self._fence_sending
        for _ in range(_THROTTLED_TRIES):
            async with self._limit_concurrency(), self._connection() as client:
                # httpx limits each read, which a reply that trickles in would never exceed.
                async with (
                    asyncio.timeout(_CALL_SECONDS),
                    client.stream(
                        method,
                        path,
                        content=content,
                        headers=headers,
                        params=params or None,
                        timeout=httpx2.Timeout(None, connect=30),
                        extensions=extensions,
                    ) as response,
                ):
                    received = await read_body(response, _MAX_BODY_BYTES)
                if response.status_code == 401:
                    # The connection may have been opened with a certificate that has expired.
                    await client.aclose()
            if response.status_code != 429:
                break
            await asyncio.sleep(1)
        if not response.is_success:
            raise read_failure(response.status_code, response.headers, received)
        manifest = read_success(method, path, received, is_dry_run="dryRun" in params)
        return Reply(manifest, response.headers.get_list("Warning"))

    async def _fence_sending(self, step: str, _: object) -> None:
        """Check the fence again when httpx is about to send the headers, and then the body.

        By then the waits for the limiter, the credentials and the connection are over.
        """
        if step.endswith(("send_request_headers.started", "send_request_body.started")):
            self.fence()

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
        except (ApiError, ClusterUnreachable):
            raise
        except ConfigError as error:
            raise NotConnected(f"no credentials for the API server: {error}") from error
        except Exception as error:
            # On an odd reply, httpx and the libraries below it raise more than httpx's own errors.
            unsent = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
            failure = NotConnected if isinstance(error, unsent) else ClusterUnreachable
            raise failure(f"no answer from the API server: {describe_failure(error)}") from error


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
