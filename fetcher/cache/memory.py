"""The memory tier."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class MemoryCache(Generic[Key, Value]):
    """A thread-safe LRU cache, bounded in bytes. A value larger than the bound is not stored."""

    def __init__(self, max_bytes: float, size_of: Callable[[Value], int]) -> None:
        self._size_of = size_of
        self._items: LRUCache[Key, Value] = LRUCache(max_bytes, size_of)
        self._lock = threading.Lock()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            return self._items.get(key)

    def put(self, key: Key, value: Value) -> None:
        with self._lock:
            self._items.pop(key, None)
            if self._size_of(value) <= self._items.maxsize:
                self._items[key] = value

    def drop(self, key: Key) -> None:
        with self._lock:
            self._items.pop(key, None)

    def where(self, matches: Callable[[Key], bool]) -> list[Value]:
        with self._lock:
            return [self._items[key] for key in list(self._items) if matches(key)]
