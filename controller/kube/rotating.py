"""A pool of connections that follows its kubeconfig, and the certificates that this names.

Open Cluster Management replaces an add-on's client certificate before it expires. TLS settings are
read only once, so the pool is built anew when one of the files has changed.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import structlog

from controller.kube.config import connection_for
from controller.kube.pool import ConnectionPool
from fetcher.errors import InvalidRequest

log = structlog.get_logger()


class RotatingPool(ConnectionPool):
    """Raises InvalidRequest if the file cannot be used at the start. `flag` is for the advice."""

    def __init__(self, kubeconfig: Path, flag: str) -> None:
        super().__init__()
        self._kubeconfig, self._flag = kubeconfig, flag
        self._connection = connection_for(kubeconfig, None, flag)
        self._seen = self._stamps()

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[httpx2.AsyncClient]:
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            await self._reload()
        pool = self._connection.pool
        try:
            async with pool.acquire() as client:
                yield client
        finally:
            if pool is not self._connection.pool:
                await pool.aclose()

    async def aclose(self) -> None:
        await self._connection.pool.aclose()

    async def _reload(self) -> None:
        earlier = self._connection.pool
        try:
            self._connection = connection_for(self._kubeconfig, None, self._flag)
        except InvalidRequest as error:
            # The certificate may be new and its key not yet. That will be another change.
            log.warning("kubeconfig not reloaded", cause=error.detail)
        else:
            await earlier.aclose()

    def _stamps(self) -> list[tuple[int, ...]]:
        return [_stamp(path) for path in (self._kubeconfig, *self._connection.files)]


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        found = path.expanduser().stat()
    except OSError:
        return ()
    return found.st_ino, found.st_mtime_ns, found.st_size
