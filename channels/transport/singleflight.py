"""Lets threads that want the same download take turns, and share one."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from channels.transport.deadline import Deadline
from fetcher.errors import FetcherError

T = TypeVar("T")


@dataclass
class _Queue(Generic[T]):
    lock: threading.Lock = field(default_factory=threading.Lock)
    began: int = -1
    outcome: T | FetcherError = field(init=False)


class Turns(Generic[T]):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clock = itertools.count()
        self._queues: WeakValueDictionary[str, _Queue[T]] = WeakValueDictionary()

    @contextmanager
    def alone(self, key: str, deadline: Deadline) -> Iterator[_Queue[T]]:
        with self._lock:
            queue = self._queues.setdefault(key, _Queue())
        if not queue.lock.acquire(timeout=deadline.remaining()):
            raise deadline.missed()
        try:
            yield queue
        finally:
            queue.lock.release()

    def share(self, key: str, deadline: Deadline, work: Callable[[], T]) -> T:
        """The outcome of a run of `work` that began after this call did, so never an older one."""
        arrived = next(self._clock)
        with self.alone(key, deadline) as queue:
            if queue.began < arrived:
                began = next(self._clock)
                queue.outcome, queue.began = _attempt(work), began
            if isinstance(queue.outcome, FetcherError):
                raise _copy(queue.outcome)
            return queue.outcome


def _attempt(work: Callable[[], T]) -> T | FetcherError:
    try:
        return work()
    except FetcherError as error:
        return _copy(error)


def _copy(error: FetcherError) -> FetcherError:
    """Without the traceback, whose frames hold the download."""
    return type(error)(error.detail, retry_after=error.retry_after)
