"""Compresses each result once, for all the answers that carry it.

No two answers are equal, because the envelope around a result names a revision and a time. But a
gzip stream can be cut after a full flush: what follows is deflated by itself, and the checksum
carries on from a number. So a large answer begins with its result. That beginning is compressed
once, on a thread, and a request compresses only its own envelope of a few hundred bytes.

The cache's key is the result's bytes, since no digest covers all of them. Python keeps the hash of
a bytes object, and equal results are one object, so a look-up reads none of it. Results may hold
secrets, and are never written to disk here.
"""

import struct
import zlib
from functools import partial
from typing import NamedTuple

from fetcher.cache.memory import MemoryBudget, MemoryCache
from fetcher.cache.singleflight import SingleFlight
from fetcher.metrics import Metrics
from fetcher.service.response import RESULT_OPENING
from fetcher.threads import ThreadPool

_THREADS = 2
_LEVEL = 6
_WITH_GZIP_HEADER = 16 + zlib.MAX_WBITS
# A negative size means no header. The smallest window is the cheapest to set up.
_BARE_SMALL_WINDOW = -9


class _Beginning(NamedTuple):
    """A gzip stream up to the end of a result, with the checksum and length of its content."""

    stream: bytes
    crc: int
    length: int


class Compressor:
    def __init__(self, memory: MemoryBudget, metrics: Metrics) -> None:
        self._metrics = metrics
        self._threads = ThreadPool("gzip", _THREADS)
        # The key counts too, because it keeps a result alive that the result cache has evicted.
        self._cache: MemoryCache[bytes, _Beginning] = MemoryCache(
            memory, lambda beginning: len(beginning.stream) + beginning.length
        )
        self._jobs: SingleFlight[_Beginning] = SingleFlight()

    async def gzip(self, result: bytes, ending: bytes) -> tuple[bytes, bytes]:
        """`RESULT_OPENING + result + ending` as a gzip stream in two parts. The first is shared."""
        beginning = self._cache.get(result)
        self._metrics.looked_up("gzip", bool(beginning or self._jobs.running(result)))
        beginning = beginning or await self._jobs.run(result, partial(self._begin, result))
        length = (beginning.length + len(ending)) % (1 << 32)
        trailer = struct.pack("<II", zlib.crc32(ending, beginning.crc), length)
        return beginning.stream, zlib.compress(ending, 1, _BARE_SMALL_WINDOW) + trailer

    def close(self) -> None:
        self._threads.close()

    async def _begin(self, result: bytes) -> _Beginning:
        self._cache.put(result, beginning := await self._threads.run(_compress, result))
        return beginning


def _compress(result: bytes) -> _Beginning:
    deflater = zlib.compressobj(_LEVEL, wbits=_WITH_GZIP_HEADER)
    stream = deflater.compress(RESULT_OPENING) + deflater.compress(result)
    stream += deflater.flush(zlib.Z_FULL_FLUSH)
    crc = zlib.crc32(result, zlib.crc32(RESULT_OPENING))
    return _Beginning(stream, crc, len(RESULT_OPENING) + len(result))
