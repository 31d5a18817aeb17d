"""Reads the `rollout` annotation, which is YAML in the shape of OCM's `rolloutStrategy`."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import yaml

from controller.errors import InvalidRollout
from controller.hub.templates import REFS, ROLLOUT, Template
from controller.hub.variables import has_variable
from controller.objects import SubscriptionObject, values_in_channels

Amount = int | str
"""A number of clusters, or a percentage such as `20%`."""

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h)")
_SECTIONS = {
    "All": "all",
    "Progressive": "progressive",
    "ProgressivePerGroup": "progressivePerGroup",
}


class GroupRef(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    group_name: str = ""
    group_index: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __str__(self) -> str:
        return self.group_name or f"number {self.group_index}"


class _All(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    min_success_time: str | int = 0
    progress_deadline: str | int | None = None
    max_failures: Amount = 0


class _PerGroup(_All):
    mandatory_decision_groups: tuple[GroupRef, ...] = ()


class _Progressive(_PerGroup):
    max_concurrency: Amount | None = None


class _Annotation(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    type: Literal["All", "Progressive", "ProgressivePerGroup"] = "All"
    all: _All | None = None
    progressive: _Progressive | None = None
    progressive_per_group: _PerGroup | None = None


@dataclass(frozen=True)
class Strategy:
    type: Literal["All", "Progressive", "ProgressivePerGroup"]
    soak_seconds: float
    deadline_seconds: float
    """Zero for none."""
    max_failures: Amount
    max_concurrency: Amount | None
    mandatory_groups: tuple[GroupRef, ...]


def count(amount: Amount, total: int) -> int:
    """The number of clusters that an amount stands for. As in OCM, a percentage is rounded up."""
    return amount if isinstance(amount, int) else math.ceil(total * int(amount[:-1]) / 100)


def read_amount(given: object) -> Amount | None:
    """The amount, or None if this is none."""
    if not re.fullmatch(r"[0-9]{1,9}|([0-9]{1,2}|100)%", text := str(given)):
        return None
    return text if text.endswith("%") else int(text)


def read_strategy(subscription: SubscriptionObject, template: Template) -> Strategy | None:
    """The Subscription's strategy, or None if it has none. Raises InvalidRollout."""
    if not (text := (subscription.annotation(ROLLOUT) or "").strip()):
        return None
    given = _parse(text)
    sections = (given.all, given.progressive, given.progressive_per_group)
    for (type, name), section in zip(_SECTIONS.items(), sections, strict=True):
        if section is not None and type != given.type:
            raise _invalid(f"has the type {given.type}, so `{name}` would have no effect")
    refs = {name: template.annotations.get(name, "") for name in REFS}
    refs |= {f"spec.{at}.ref": str(it.get("ref")) for at, it in values_in_channels(template.spec)}
    for name, ref in refs.items():
        if template.has_variables and has_variable(ref):
            raise _invalid(f"takes one commit to every cluster, so {name} cannot hold a variable")
    settings = next((section for section in sections if section is not None), _All())
    concurrency = settings.max_concurrency if isinstance(settings, _Progressive) else None
    groups = settings.mandatory_decision_groups if isinstance(settings, _PerGroup) else ()
    if any(not group.group_name and group.group_index is None for group in groups):
        raise _invalid("has a mandatory group with neither groupName nor groupIndex")
    return Strategy(
        given.type,
        _seconds(settings.min_success_time, "minSuccessTime"),
        _seconds(settings.progress_deadline, "progressDeadline"),
        _amount(settings.max_failures, "maxFailures", least=0),
        None if concurrency is None else _amount(concurrency, "maxConcurrency", least=1),
        groups,
    )


def _parse(text: str) -> _Annotation:
    try:
        return msgspec.convert(yaml.safe_load(text), _Annotation)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        if isinstance(error, msgspec.ValidationError):
            raise _invalid(f"is not a rollout strategy: {str(error)[:300]}") from None
        raise _invalid(f"is not valid YAML{f', at line {mark.line + 1}' if mark else ''}") from None


def _amount(given: Amount, field: str, least: int) -> Amount:
    amount = read_amount(given)
    if amount is None or count(amount, 100) < least:
        raise _invalid(f"needs a {field} that is a number from {least}, or a percentage like 20%")
    return amount


def _seconds(given: str | int | None, field: str) -> float:
    if given in (None, "None", 0, "0"):
        return 0
    if not re.fullmatch(f"({_DURATION_PART.pattern})+", text := str(given)):
        raise _invalid(f"needs a {field} with a unit, such as 90s, 5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def _invalid(fault: str) -> InvalidRollout:
    return InvalidRollout(f"the annotation {ROLLOUT} {fault}")
