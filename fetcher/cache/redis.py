"""What replicas share through Valkey or Redis: renders, and the webhooks that one of them got.

Nothing depends on it. When it fails or is slow, each replica renders and polls by itself.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import orjson
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fetcher.cache.disk import FORMAT, seal, unseal
from fetcher.errors import InvalidRequest
from fetcher.log import logger

_PREFIX = f"channel-fetcher:v{FORMAT}"
_PUSHES = f"{_PREFIX}:pushes"
_KEEP_SECONDS = 24 * 3600
_CALL_SECONDS = 2
_PAUSE_SECONDS = 5
_FAULTS = (redis.RedisError, OSError)


class RedisCache:
    def __init__(self, url: str) -> None:
        try:
            self._redis = redis.asyncio.Redis.from_url(
                url,
                retry=Retry(NoBackoff(), 1),
                socket_connect_timeout=_CALL_SECONDS,
                health_check_interval=30,
            )
        except ValueError:
            raise InvalidRequest("FETCHER_REDIS_URL must be like redis://host:6379") from None
        self._name = secrets.token_hex(8)
        self._paused_until = 0.0

    async def get(self, key: str) -> bytes | None:
        sealed = await self._call(lambda: self._redis.get(f"{_PREFIX}:render:{key}"))
        return unseal(key, sealed) if isinstance(sealed, bytes) else None

    async def put(self, key: str, content: bytes) -> None:
        name = f"{_PREFIX}:render:{key}"
        await self._call(lambda: self._redis.set(name, seal(key, content), ex=_KEEP_SECONDS))

    async def publish_push(self, repositories: list[str]) -> None:
        message = orjson.dumps({"from": self._name, "repositories": repositories})
        # Try even after a recent fault: a lost push delays the others by a whole polling interval.
        self._paused_until = 0
        await self._call(lambda: self._redis.publish(_PUSHES, message))

    async def listen(self, on_push: Callable[[list[str]], None]) -> None:
        """Call `on_push` for each webhook that another replica publishes, until cancelled."""
        while True:
            with suppress(*_FAULTS):
                async with self._redis.pubsub() as channel:
                    await channel.subscribe(_PUSHES)
                    while True:
                        self._on_message(await channel.get_message(timeout=30), on_push)
            await asyncio.sleep(1)

    async def close(self) -> None:
        await self._call(self._redis.aclose)

    def _on_message(self, message: Any, on_push: Callable[[list[str]], None]) -> None:
        if message and message["type"] == "subscribe":
            logger().info("hearing other replicas")
        elif message and message["type"] == "message":
            with suppress(ValueError, KeyError, TypeError):
                push = orjson.loads(message["data"])
                if push["from"] != self._name:
                    on_push(push["repositories"])

    async def _call(self, command: Callable[[], Awaitable[Any]]) -> Any:
        """Return None on a fault, and then skip the server for a while to slow few requests."""
        if time.monotonic() < self._paused_until:
            return None
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return await command()
        except _FAULTS as error:
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            logger().warning("shared cache unavailable", cause=type(error).__name__)
            return None
