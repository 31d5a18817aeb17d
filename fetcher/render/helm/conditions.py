"""Tells which dependencies a chart's values turn off, so that they need not be fetched.

Helm decides this with the defaults of all subcharts, which are not known before they are fetched.
So a dependency counts as off only if no such default could change that. Helm decides the rest.
"""

from collections.abc import Sequence
from typing import Any

from fetcher.models import Manifest
from fetcher.render.helm.metadata import Dependency
from fetcher.render.helm.values import merge

_UNSET = object()


def turned_off(wanted: Sequence[Dependency], values: Manifest, is_root: bool) -> list[Dependency]:
    subcharts = {dependency.key for dependency in wanted}
    off, consulted = [], set()
    for dependency in wanted:
        verdict = _by_condition(dependency, values, subcharts)
        if verdict is _UNSET and is_root:
            tags = [_at(values, ["tags", tag]) for tag in dependency.tags]
            verdict = any(tag is True for tag in tags) or not any(tag is False for tag in tags)
        if verdict is False:
            off.append(dependency)
        elif verdict is None:
            consulted |= {path.partition(".")[0] for path in dependency.condition.split(",")}
    # The defaults of a chart that is off may still decide about another one.
    return [dependency for dependency in off if dependency.key not in consulted]


def _by_condition(dependency: Dependency, values: Manifest, subcharts: set[str]) -> object:
    """The first condition that is set; None if that depends on a subchart's defaults."""
    for path in filter(None, dependency.condition.split(",")):
        steps = path.split(".")
        if isinstance(value := _at(values, steps), bool):
            return value
        if steps[0] in subcharts:
            return None
    return _UNSET


def _at(values: Any, steps: list[str]) -> Any:
    for step in steps:
        values = values.get(step) if isinstance(values, dict) else None
    return values


def values_for(dependency: Dependency, values: Manifest) -> Manifest:
    """The values that a chart passes down to a dependency."""
    own = values.get(dependency.key)
    shared = {"global": values["global"]} if isinstance(values.get("global"), dict) else {}
    return merge(own if isinstance(own, dict) else {}, shared)
