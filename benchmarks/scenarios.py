"""The work that both servers do. Each scenario starts a new process, with empty caches."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from benchmarks import apps
from benchmarks.contender import (
    Call,
    Contender,
    WrongAnswer,
    once_each,
    round_and_round,
    timed,
)
from benchmarks.lab import Lab
from fetcher.models import Manifest

# Longer than our pins live, so that the look-up which renews them is paid for.
_CACHED_SECONDS = 11
_INDEX_MEGABYTES = 15
_INDEX_REPEATS = 3

Start = Callable[[], AbstractContextManager[Contender]]


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float]
    objects: list[list[Manifest]]
    """What each request returned."""


def idle(lab: Lab, start: Start) -> Outcome:
    with start() as server:
        return Outcome({"memory": server.usage.resident_mib()}, [])


def first(kind: apps.Kind, lab: Lab, start: Start) -> Outcome:
    wanted = lab.public.wanted(apps.first_of(kind))
    with start() as server:
        seconds, reply = timed(server.prepare(wanted))
        return Outcome({"time": seconds * 1000}, [server.objects(reply)])


def cached(lab: Lab, start: Start) -> Outcome:
    """The repository is private, so each request carries credentials."""
    every_app = lab.private.every_app()
    with start() as server:
        calls = [server.prepare(wanted) for wanted in every_app]
        once_each(calls)
        server.usage.settle()
        renders, cpu, own = server.renders(), server.usage.cpu_seconds(), time.process_time()
        count, replies = round_and_round(calls, _CACHED_SECONDS)
        figures = {
            "cpu": (server.usage.cpu_seconds() - cpu) * 1000 / count,
            "client": (time.process_time() - own) * 1000 / count,
        }
        if server.renders() != renders:
            raise WrongAnswer("an answer that should have been cached was rendered")
        return Outcome(figures, [*map(server.objects, replies)])


def cold(lab: Lab, start: Start) -> Outcome:
    every_app = lab.public.every_app()
    with start() as server:
        return _resolve_all(server, [server.prepare(wanted) for wanted in every_app])


def commit(lab: Lab, start: Start) -> Outcome:
    repository, changed = lab.changing, apps.first_of("helm")
    repository.rewind()
    with start() as server:
        before = _resolve_all(server, [server.prepare(it) for it in repository.every_app()])
        repository.release(changed, apps.COMMITS)
        server.usage.settle()
        calls = [server.prepare(wanted, fresh=True) for wanted in repository.every_app()]
        after = _resolve_all(server, calls)
    if sum(old != new for old, new in zip(before.objects, after.objects, strict=True)) != 1:
        raise WrongAnswer("the commit did not change the objects of exactly one app")
    return after


def index(lab: Lab, start: Start) -> Outcome:
    wanted = lab.index(_INDEX_MEGABYTES)
    with start() as server:
        call = server.prepare(wanted)
        runs = [timed(call) for _ in range(1 + _INDEX_REPEATS)]
        peak = server.usage.peak_mib()
        runs.append(timed(server.prepare(wanted, fresh=True)))
        first, *again, fresh = (seconds * 1000 for seconds, _ in runs)
        figures = {"first": first, "cached": statistics.median(again), "fresh": fresh, "peak": peak}
        return Outcome(figures, [server.objects(reply) for _, reply in runs])


def large(lab: Lab, start: Start) -> Outcome:
    repository, figures, objects = lab.large, {}, []
    with start() as server:
        for step in ("first", "rotated"):
            call = server.prepare(repository.with_new_token(), fresh=step == "rotated")
            before = repository.proxy.megabytes()
            seconds, reply = timed(call)
            figures[f"{step} time"] = seconds * 1000
            figures[f"{step} bytes"] = repository.proxy.megabytes() - before
            objects.append(server.objects(reply))
    return Outcome(figures, objects)


def _resolve_all(server: Contender, calls: list[Call]) -> Outcome:
    renders, cpu = server.renders(), server.usage.cpu_seconds()
    seconds, replies = once_each(calls)
    figures = {
        "time": seconds * 1000,
        "cpu": (server.usage.cpu_seconds() - cpu) * 1000,
        "renders": server.renders() - renders,
    }
    return Outcome(figures, [*map(server.objects, replies)])
