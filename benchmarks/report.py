"""Markdown for the documentation on standard output, and progress on standard error."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from fetcher.settings import GIB

Row = list[str]


@dataclass(frozen=True)
class Options:
    runs: int
    scale: float
    ours_only: bool


@dataclass(frozen=True)
class Table:
    """Tables with the same header are printed as one."""

    header: list[str]
    rows: list[Row]


def options(description: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", action="append", choices=list(names), help="may be repeated")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def amount(value: float, unit: str = "") -> str:
    if unit == "ms" and value >= 1000:
        value, unit = value / 1000, "s"
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:.3g} {unit}".strip()


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def hardware() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {next(iter(models), platform.machine())}, "
        f"{psutil.virtual_memory().total / GIB:.0f} GiB, Linux, Python {platform.python_version()}"
    )
