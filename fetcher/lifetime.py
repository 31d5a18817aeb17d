"""Tells blocking work how long it may go on: until its deadline, or until nobody waits for it.

A thread cannot be cancelled from outside. So the core runs each fetch and each render inside a
`Lifetime`, and whatever blocks there says how it can be interrupted, by shutting down a socket or
killing a process. Work that ignores this is still correct, and only ends later.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")

_CURRENT: ContextVar["Lifetime"] = ContextVar("lifetime")


class Lifetime:
    def __init__(self, ends_at: float = math.inf) -> None:
        self.ends_at = ends_at
        """The deadline, by `time.monotonic`. Time in a queue and earlier tries count towards it."""
        self.is_abandoned = False
        """Whatever abandoned work returns or raises is thrown away."""
        self._lock = threading.Lock()
        self._interrupts: list[Callable[[], object]] = []

    @staticmethod
    def current() -> "Lifetime":
        """That of the work on this thread. Outside of `run`, it is an endless one."""
        return _CURRENT.get(None) or Lifetime()

    def run(self, work: Callable[[], Value]) -> Value:
        token = _CURRENT.set(self)
        try:
            return work()
        finally:
            _CURRENT.reset(token)

    def abandon(self) -> None:
        with self._lock:
            self.is_abandoned = True
            for interrupt in self._interrupts:
                interrupt()

    @contextmanager
    def interruptible(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Have `interrupt` called if the work is abandoned. It must neither block nor raise."""
        with self._lock:
            self._interrupts.append(interrupt)
            if self.is_abandoned:
                interrupt()
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
