"""Runs this service and Argo CD's repo-server in turn on the same work, and gives the ratios."""

import statistics
import subprocess
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from benchmarks import apps, argocd, bare, ours, report, scenarios
from benchmarks.argocd import Setting
from benchmarks.bare import Clone
from benchmarks.contender import WrongAnswer
from benchmarks.lab import Lab
from benchmarks.report import Options, Table
from benchmarks.scenarios import Outcome, Start
from tests.support import programs

DEFAULT = Setting("default")
SHALLOW = Setting("depth 1", depth=1)
ANNOTATED = Setting("a look-up for each app", annotated=True)
ANNOTATED_ONCE = Setting("one look-up", annotated=True, one_look_up=True)
BARE = Clone("the bare tools")
SPARSE = Clone("a sparse clone", sparse=True)

Rival = Setting | Clone
Side = Rival | None
"""A setting of Argo CD's, a way to use the bare tools, or None for this service."""
Samples = dict[tuple[Side, str], list[float]]


@dataclass(frozen=True)
class Row:
    label: str
    figure: str
    unit: str
    target: float | None = None
    """The highest ratio that meets it."""
    against: tuple[Rival, ...] = (DEFAULT,)
    """The best of these counts."""
    exactly: int | None = None
    """A target for our own figure, in every run."""
    under: float | None = None
    """A bound on our own figure, in every run."""


@dataclass(frozen=True)
class Comparison:
    scenario: Callable[[Lab, Start], Outcome]
    rows: Sequence[Row]
    once: bool = False
    """Whether it takes too long to be repeated."""

    @property
    def settings(self) -> list[Rival]:
        return list(dict.fromkeys(setting for row in self.rows for setting in row.against))


def _first(kind: apps.Kind) -> Comparison:
    row = Row(f"First resolve, {kind}", "time", "ms", 0.8, (DEFAULT, SHALLOW))
    return Comparison(partial(scenarios.first, kind), [row])


_BEST = (ANNOTATED, ANNOTATED_ONCE)
COMPARISONS = {
    "cached": Comparison(
        scenarios.cached,
        [
            Row("Cached resolve, CPU", "cpu", "ms", 0.7),
            Row("Cached resolve, the client's CPU", "client", "ms"),
        ],
    ),
    "first-plain": _first("plain"),
    "first-kustomize": _first("kustomize"),
    "first-helm": _first("helm"),
    "cold": Comparison(
        scenarios.cold,
        [
            Row("100 apps, cold", "time", "ms", 0.8),
            Row("The same, beside the bare tools", "time", "ms", against=(BARE,)),
            Row("100 apps, cold, CPU", "cpu", "ms"),
            Row("The same, beside the bare tools", "cpu", "ms", against=(BARE,)),
        ],
    ),
    "commit": Comparison(
        scenarios.commit,
        [
            Row("100 apps after a commit to one", "time", "ms", 0.1),
            Row("The same, renders", "renders", "", exactly=1),
            Row("The same, Argo CD with path annotations", "time", "ms", 0.5, _BEST),
            Row("The same, renders with path annotations", "renders", "", against=_BEST),
        ],
    ),
    "index": Comparison(
        scenarios.index,
        [
            Row("Version range in a 15 MB index, first", "first", "ms", 0.3),
            Row("The same, cached", "cached", "ms", 0.01),
            Row("The same, asking the repository again", "fresh", "ms"),
            Row("Resident memory, peak with that index", "peak", "MiB", 0.6),
        ],
    ),
    "idle": Comparison(scenarios.idle, [Row("Resident memory, idle", "memory", "MiB", 1.0)]),
    "large": Comparison(
        scenarios.large,
        [
            Row("One app of a large repository, bytes", "first bytes", "MB", 0.05, (SHALLOW,)),
            Row("The same, beside a sparse clone", "first bytes", "MB", 2, (SPARSE,)),
            Row("One app of a large repository, time", "first time", "ms", 0.05, (SHALLOW,)),
            Row("The same, beside a sparse clone", "first time", "ms", against=(SPARSE,)),
            Row("After a rotated token, bytes", "rotated bytes", "MB", against=(SHALLOW,), under=1),
            Row("After a rotated token, time", "rotated time", "ms", against=(SHALLOW,)),
        ],
        once=True,
    ),
}


def _table(name: str, lab: Lab, options: Options) -> Table:
    comparison = COMPARISONS[name]
    sides: list[Side] = [None] if options.ours_only else [None, *comparison.settings]
    _warm_up(lab, options.ours_only)
    runs = 1 if comparison.once else options.runs
    samples = _measure(lab, name, sides, runs)
    header = [
        f"Median of {runs}" if runs > 1 else "One run",
        "channel-fetcher",
        "Argo CD, or as named",
        "Ratio",
        "Target",
        "Result",
    ]
    return Table(header, [_cells(row, samples) for row in comparison.rows])


GROUPS = {name: partial(_table, name) for name in COMPARISONS}


def _start(lab: Lab, side: Side) -> Start:
    folder = lab.new_folder()
    if isinstance(side, Clone):
        return partial(bare.started, folder, side)
    return partial(argocd.started, folder, side) if side else partial(ours.started, folder)


@cache
def _warm_up(lab: Lab, ours_only: bool) -> None:
    """So that no side pays for reading the programs from disk, or for Gitea's first answer."""
    for side in [None] if ours_only else [None, DEFAULT]:
        with _start(lab, side)() as server:
            for wanted in lab.public.every_app()[:3]:
                server.prepare(wanted)()


def _measure(lab: Lab, name: str, sides: list[Side], runs: int) -> Samples:
    samples: Samples = defaultdict(list)
    for run in range(runs):
        outcomes = []
        for side in reversed(sides) if run % 2 else sides:
            outcomes.append(outcome := COMPARISONS[name].scenario(lab, _start(lab, side)))
            shown = ", ".join(f"{key} {report.amount(it)}" for key, it in outcome.figures.items())
            report.progress(f"{name}, {side.name if side else 'ours'}: {shown}")
            for figure, value in outcome.figures.items():
                samples[side, figure].append(value)
        _check_same(name, outcomes)
    return dict(samples)


def _check_same(name: str, outcomes: list[Outcome]) -> None:
    for first, *others in zip(*(outcome.objects for outcome in outcomes), strict=True):
        if not first:
            raise WrongAnswer(f"{name}: an answer has no objects")
        for other in others:
            if other != first:
                raise WrongAnswer(f"{name}: the servers' objects differ:\n{first}\n{other}")


def _cells(row: Row, samples: Samples) -> list[str]:
    our_runs = samples[None, row.figure]
    our, theirs, ratio, target, result = statistics.median(our_runs), "", "", "", ""
    if row.target:
        target = f"≤ {row.target}"
    if (row.against[0], row.figure) in samples:
        medians = {it.name: statistics.median(samples[it, row.figure]) for it in row.against}
        best = min(medians.values())
        theirs, ratio = _best_first(medians, row.unit), f"{our / best:.3f}"
        result = report.verdict(our / best <= row.target) if row.target else ""
    if row.exactly is not None:
        target, result = f"exactly {row.exactly}", report.verdict(set(our_runs) == {row.exactly})
    if row.under is not None:
        target, result = f"< {row.under} {row.unit}", report.verdict(max(our_runs) < row.under)
    return [row.label, report.amount(our, row.unit), theirs, ratio, target, result]


def _best_first(medians: dict[str, float], unit: str) -> str:
    if len(set(medians.values())) == 1:
        return report.amount(min(medians.values()), unit)
    names = sorted(medians, key=medians.__getitem__)
    return "; ".join(f"{report.amount(medians[name], unit)} ({name})" for name in names)


def versions(with_argocd: bool) -> str:
    commands: dict[str, list[str | Path]] = {
        "Helm": [programs.helm3(), "version", "--short"],
        "kustomize": [programs.pinned() / "kustomize", "version"],
    }
    if with_argocd:
        commands["Argo CD"] = [argocd.binary(), "version", "--client", "--short"]
    printed = {name: subprocess.check_output(it, text=True) for name, it in commands.items()}
    return ", ".join(f"{name} {text.split()[-1].split('+')[0]}" for name, text in printed.items())
