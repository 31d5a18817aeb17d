"""Lets threads that need the same download share one."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from channels.transport.policy import Deadline
from fetcher.errors import FetcherError

T = TypeVar("T")


@dataclass
class _Slot(Generic[T]):
    """The lock for one key, and the latest run: when it began, and its result or error."""

    changed: threading.Condition = field(default_factory=threading.Condition)
    is_held: bool = False
    began: int = -1
    outcome: T | FetcherError = field(init=False)

    def acquire(self, deadline: Deadline) -> None:
        with deadline.lifetime.interruptible(self._wake), self.changed:
            while self.is_held:
                self.changed.wait(deadline.remaining())
            self.is_held = True

    def release(self) -> None:
        self.is_held = False
        self._wake()

    def _wake(self) -> None:
        with self.changed:
            self.changed.notify_all()


class ThreadSingleFlight(Generic[T]):
    """Runs one piece of work per key at a time, and shares its result among waiting threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clock = itertools.count()
        self._slots: WeakValueDictionary[str, _Slot[T]] = WeakValueDictionary()

    @contextmanager
    def exclusive(self, key: str, deadline: Deadline) -> Iterator[_Slot[T]]:
        """Hold the key's lock, waiting for it no longer than the deadline."""
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
        slot.acquire(deadline)
        try:
            yield slot
        finally:
            slot.release()

    def run(self, key: str, deadline: Deadline, work: Callable[[], T]) -> T:
        """Return the result of a run of `work` that began after this call, or raise its error.

        A run that is already under way may have read old data, so it is not joined. All the threads
        that arrive during it share the next run. A failure is not shared if the lifetime of the
        thread that ran has ended, because the others may still have time.
        """
        arrived = next(self._clock)
        with self.exclusive(key, deadline) as slot:
            if slot.began < arrived:
                began = next(self._clock)
                outcome = _attempt(work)
                if isinstance(outcome, FetcherError) and deadline.lifetime_is_over:
                    raise outcome
                slot.outcome, slot.began = outcome, began
            if isinstance(slot.outcome, FetcherError):
                raise _copy(slot.outcome)
            return slot.outcome


def _attempt(work: Callable[[], T]) -> T | FetcherError:
    try:
        return work()
    except FetcherError as error:
        return _copy(error)


def _copy(error: FetcherError) -> FetcherError:
    """Copy an error without its traceback, whose frames would keep the download in memory."""
    return type(error)(error.detail, retry_after=error.retry_after)
