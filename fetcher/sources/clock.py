"""The clock by which pins age.

It is steady, so polling goes on when the system's time is set back. Callers know only the system's
time, in `observedAt` and `notBefore`, and the clock converts between the two.
"""

import time

SECOND = 1_000_000
"""Times in this package are microseconds."""

# NTP's gradual corrections move both clocks alike, so a larger difference means a step.
_TOLERANCE = 1000


class Clock:
    def __init__(self) -> None:
        self._last = 0
        self._start = time.time_ns() // 1000 - time.monotonic_ns() // 1000
        self._steps = 0

    def now(self) -> int:
        """Every reading is later than the one before."""
        self._last = max(self._last + 1, self._steady())
        return self._last

    def to_system_time(self, reading: int) -> int:
        return reading + self._stepped()

    def from_system_time(self, microseconds: int) -> int:
        return microseconds - self._stepped()

    def _steady(self) -> int:
        return self._start + time.monotonic_ns() // 1000

    def _stepped(self) -> int:
        """How far the system's time has been set since the start. It changes only at a step."""
        # Another thread may run between any two readings, so the difference is known as a range.
        before, system, after = self._steady(), time.time_ns() // 1000, self._steady()
        if not system - after - _TOLERANCE <= self._steps <= system - before + _TOLERANCE:
            self._steps = system - after
        return self._steps
