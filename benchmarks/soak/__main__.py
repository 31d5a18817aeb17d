"""Mixes pushes, faults and load. Fails on a wrong answer, or on growth that does not level off."""

import argparse
import logging
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.contender import WrongAnswer
from benchmarks.soak import levels, sources
from benchmarks.soak.callers import Caller
from benchmarks.soak.faults import FETCH_SECONDS
from benchmarks.soak.sources import PASSWORD, Changing
from tests.servers.routes import SMALL_BYTES
from tests.support.programs import eventually
from tests.support.service import Service

_PUSH_PAUSE, _ASK_PAUSE, _SAMPLE_PAUSE = 0.7, 0.05, 0.5
_SHOWN_FAILURES = 20
_SETTINGS = {
    "token": "soak",
    "fetch_seconds": FETCH_SECONDS,
    "git_small_bytes": SMALL_BYTES,
    "memory_cache_bytes": levels.MEMORY_CACHE_BYTES,
    "disk_cache_bytes": levels.DISK_CACHE_BYTES,
}


class Soak:
    def __init__(self, service: Any, changing: list[Changing]) -> None:
        self.failures: list[str] = []
        self.levels = levels.Levels(service)
        self._sources = changing
        self._faults = [source.start_faults() for source in changing]
        self._callers = [
            Caller(service, source, folder, PASSWORD)
            for source in changing
            for folder in source.folders * source.callers_per_folder
        ]
        self._strangers = [Caller(service, it, it.folders[0], "wrong") for it in changing]

    def run(self, seconds: int) -> None:
        loops: list[tuple[Callable[[], None], float]] = [(self.levels.sample, _SAMPLE_PAUSE)]
        loops += [(source.push, _PUSH_PAUSE * source.slowness) for source in self._sources]
        for callers, pause in ((self._callers, _ASK_PAUSE), (self._strangers, _PUSH_PAUSE)):
            loops += [(partial(self._ask, it), pause * it.source.slowness) for it in callers]
        stop = threading.Event()
        with ThreadPoolExecutor(len(loops)) as pool:
            running = [pool.submit(_repeat, step, pause, stop) for step, pause in loops]
            try:
                stop.wait(seconds)
            finally:
                stop.set()
        for loop in running:
            loop.result()

    def recover(self) -> None:
        """With no more faults, every caller must get the last push."""
        for faults in self._faults:
            faults.end()
        for caller in self._callers:
            if not caller.counts["200 whole"]:
                self.failures.append(f"{caller.name}: no answer during the faults")
            eventually(partial(caller.ask, {"maxAgeSeconds": 0}), seconds=30)

    def shortcomings(self) -> list[str]:
        pairs = zip(self._sources, self._faults, strict=True)
        return [f"{it.name}: {text}" for it, faults in pairs for text in faults.shortcomings()]

    def print_counts(self) -> None:
        answers = _total(caller.counts for caller in self._callers + self._strangers)
        report.print_table(["Answer", "Count"], [*answers, ("Wrong", len(self.failures))])
        pushes = [(f"push to {source.name}", len(source.history())) for source in self._sources]
        report.print_table(["Event", "Count"], pushes + _total(it.counts for it in self._faults))

    def _ask(self, caller: Caller) -> None:
        try:
            caller.ask_at_random()
        except WrongAnswer as wrong:
            self.failures.append(f"{time.strftime('%X')} {caller.name}: {wrong}")


def _repeat(step: Callable[[], None], mean_pause: float, stop: threading.Event) -> None:
    """A step that raises ends the whole run."""
    try:
        step()
        while not stop.wait(random.uniform(0, 2 * mean_pause)):
            step()
    finally:
        stop.set()


def _total(counters: Iterable[Counter[str]]) -> list[tuple[str, int]]:
    return sorted(sum(counters, Counter[str]()).items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=report.positive, default=300)
    seconds = parser.parse_args().seconds
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="soak-")))
        changing = sources.started(stack, folder)
        # The SSH server would log each connection that a fault resets.
        logging.getLogger("paramiko").setLevel(logging.CRITICAL)
        soak = Soak(stack.enter_context(Service(folder, **_SETTINGS)), changing)
        report.progress(f"soaking for {seconds} s")
        soak.run(seconds)
        soak.recover()
    soak.print_counts()
    soak.levels.print(seconds)
    print(f"{seconds} s on {report.hardware()}.")
    failures = soak.failures[:_SHOWN_FAILURES] + soak.shortcomings()
    if seconds >= levels.SECONDS_TO_LEVEL:
        failures += soak.levels.growth()
    else:
        print(f"Growth is judged only in a run of {levels.SECONDS_TO_LEVEL} s or more.")
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
