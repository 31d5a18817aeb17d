"""Tells which dependencies a chart's values turn off, so that they need not be fetched.

Helm decides this with the defaults of all subcharts, which are not known before they are fetched.
So a dependency counts as off only if no such default could change that.

Helm wants every dependency to be there, so a stand-in takes the place of one that is off. Helm thus
has the last word: if it finds the dependency on after all, the stand-in's template fails.
"""

import re
from collections.abc import Sequence
from typing import Any

from fetcher.formats import gojson
from fetcher.formats.semver import Version
from fetcher.models import Manifest
from fetcher.render.helm.files import ChartFiles
from fetcher.render.helm.metadata import Dependency
from fetcher.render.helm.values import merge
from fetcher.render.job import STAND_IN

_UNSET = object()


def turned_off(wanted: Sequence[Dependency], values: Manifest, is_root: bool) -> list[Dependency]:
    off, consulted = [], set()
    for dependency in wanted:
        verdict = _by_condition(dependency, values)
        if verdict is _UNSET and is_root:
            tags = [_at(values, ["tags", tag]) for tag in dependency.tags]
            verdict = any(tag is True for tag in tags) or not any(tag is False for tag in tags)
        if verdict is False:
            off.append(dependency)
        elif verdict is None:
            consulted |= {path.partition(".")[0] for path in dependency.condition.split(",")}
    # The defaults of a chart that is off may still decide about another one.
    return [dependency for dependency in off if dependency.key not in consulted]


def _by_condition(dependency: Dependency, values: Manifest) -> object:
    """The first condition that is set; None if that depends on a subchart's defaults."""
    for path in filter(None, dependency.condition.split(",")):
        steps = path.split(".")
        if isinstance(value := _at(values, steps), bool):
            return value
        # Any map but `global` may be that of a subchart, also of one that is not listed.
        if len(steps) > 1 and steps[0] != "global":
            return None
    return _UNSET


def _at(values: Any, steps: list[str]) -> Any:
    for step in steps:
        values = values.get(step) if isinstance(values, dict) else None
    return values


def stand_in(dependency: Dependency) -> tuple[str, ChartFiles] | None:
    """A version that meets the dependency's range, and a chart of it. None if none is found."""
    versions = [dependency.version] if Version.parse(dependency.version) else ["0.0.0"]
    for numbers in re.findall(r"(\d{1,9})(?:\.(\d{1,9}))?(?:\.(\d{1,9}))?", dependency.version):
        major, minor, patch = (int(number or 0) for number in numbers)
        versions += [f"{major}.{minor}.{patch}", f"{major}.{minor}.{patch + 1}"]
    if not (version := next(filter(dependency.accepts, versions), None)):
        return None
    # These bytes go into the fingerprints of volatile fields, so they must never change.
    about = gojson.encode({"apiVersion": "v2", "name": dependency.name, "version": version})
    return version, {"Chart.yaml": about, STAND_IN: b'{{ fail "this dependency is needed" }}'}


def values_for(dependency: Dependency, values: Manifest) -> Manifest:
    """The values that a chart passes down to a dependency."""
    own = values.get(dependency.key)
    shared = {"global": values["global"]} if isinstance(values.get("global"), dict) else {}
    return merge(own if isinstance(own, dict) else {}, shared)
