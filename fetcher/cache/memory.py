"""The memory tier: several caches that share one bound.

No cache has a fixed share, so whichever the workload needs may grow into the room that the others
leave. When the bound is passed, the largest cache gives up its least recently used entry. A flood
of large results therefore cannot push out the few small pins that stale answers rest on.
"""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

# The rest is left for the small entries of the other caches.
_LARGEST_SHARE = 0.875

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def compact(json: bytes) -> bytes:
    """A copy to keep. orjson's bytes occupy 4 KiB at least, which their length does not show."""
    return bytes(memoryview(json))


class MemoryBudget:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.lock = threading.RLock()
        self._caches: list[LRUCache[Any, Any]] = []

    @property
    def used(self) -> float:
        return sum(cache.currsize for cache in self._caches)

    def new_cache(self, size_of: Callable[[Any], int]) -> LRUCache[Any, Any]:
        with self.lock:
            self._caches.append(cache := LRUCache[Any, Any](math.inf, size_of))
        return cache

    def make_room(self, grown: LRUCache[Any, Any]) -> None:
        """Evict until all fits. The newest entry of the cache that has just grown stays."""
        while self.used > self.max_bytes:
            spare = [cache for cache in self._caches if len(cache) > (cache is grown)] or [grown]
            max(spare, key=lambda cache: cache.currsize).popitem()


class MemoryCache(Generic[Key, Value]):
    """A thread-safe LRU cache within a budget. A value that would nearly fill that is not stored.

    A value is measured when it is put, so one that has grown must be put again.
    """

    def __init__(self, budget: MemoryBudget, size_of: Callable[[Value], int]) -> None:
        self._budget, self._lock, self._size_of = budget, budget.lock, size_of
        self._items: LRUCache[Key, Value] = budget.new_cache(size_of)

    def get(self, key: Key) -> Value | None:
        with self._lock:
            return self._items.get(key)

    def put(self, key: Key, value: Value) -> None:
        with self._lock:
            self._items.pop(key, None)
            if self._size_of(value) <= self._budget.max_bytes * _LARGEST_SHARE:
                self._items[key] = value
                self._budget.make_room(self._items)

    def drop(self, key: Key) -> None:
        with self._lock:
            self._items.pop(key, None)
