"""Sets up the process's memory management for work that keeps many objects alive."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8
_GC_THRESHOLDS = 5000, 10, 20


def limit_arenas() -> None:
    """Have all threads allocate from one heap. Call it before any thread starts.

    glibc gives each thread a heap of its own, and what is freed in one is of no use to the others.
    Python's threads run one at a time, so they gain nothing by that.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def collect_less() -> None:
    """Call it when the start-up is over."""
    gc.freeze()  # Objects made at start-up live for ever, so the collector can skip them.
    # A full collection visits every held request. By default, thousands that arrive at once would
    # spend a fifth of their time on it.
    gc.set_threshold(*_GC_THRESHOLDS)
