"""Reads a Subscription's `ignore-fields` annotation: the fields that it leaves to others."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from controller.errors import InvalidIgnoreFields
from controller.kube.kinds import SECRET, ObjectId
from controller.objects import IGNORE_FIELDS, SubscriptionObject
from fetcher.models import Result

_KEYS = ("kind", "name", "paths")
_POINTER = re.compile(r"(/([^/~]|~[01])+)+")
_IDENTITY = ("/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace")


@dataclass(frozen=True)
class IgnoreRule:
    kind: str
    name: str
    """If empty, the rule is for every object of the kind."""
    paths: tuple[str, ...]

    def matches(self, target: ObjectId) -> bool:
        return self.kind == target.kind and self.name in ("", target.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()


def read_rules(subscription: SubscriptionObject) -> list[IgnoreRule]:
    """Parse the annotation. A mistake is an error, since going on would reset those fields."""
    try:
        # This loader reads every scalar as text, so that a name such as `007` stays as it is.
        items = yaml.load(subscription.annotation(IGNORE_FIELDS) or "", yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise _invalid(f"is not valid YAML{f', at line {mark.line + 1}' if mark else ''}") from None
    if not isinstance(items or [], list):
        raise _invalid("is not a list")
    return [_rule(item, f"entry {number}") for number, item in enumerate(items or [], 1)]


def ignored_paths(rules: list[IgnoreRule], target: ObjectId) -> list[str]:
    """The JSON pointers that the rules name for one object."""
    paths = {path for rule in rules if rule.matches(target) for path in rule.paths}
    if target.is_a(SECRET):  # The cluster stores `stringData` in `data`.
        paths = {re.sub("^/stringData", "/data", path) for path in paths}
    return sorted(paths)


def unused_rules(rules: list[IgnoreRule], result: Result) -> list[str]:
    """A warning for each rule that names no object of the result, as after a slip of the pen."""
    targets = [ObjectId.parse(resource.id) for resource in result.resources] if rules else []
    return [
        f"the annotation {IGNORE_FIELDS} names {rule}, which the source does not have"
        for rule in rules
        if not any(map(rule.matches, targets))
    ]


def _rule(item: Any, place: str) -> IgnoreRule:
    if not isinstance(item, dict):
        raise _invalid(f"{place} is not a map")
    if unknown := [key for key in item if key not in _KEYS]:
        raise _invalid(f"{place} has the unknown key {unknown[0]!r}")
    kind, name, paths = item.get("kind"), item.get("name", ""), item.get("paths")
    if not (kind and isinstance(kind, str)):
        raise _invalid(f"{place} needs a kind")
    if not isinstance(name, str):
        raise _invalid(f"{place} has a name that is not text")
    if not (paths and isinstance(paths, list) and all(isinstance(p, str) for p in paths)):
        raise _invalid(f"{place} needs a list of paths")
    for path in paths:
        if not _POINTER.fullmatch(path):
            raise _invalid(f"{place}: {path!r} is not a JSON pointer")
        if path in _IDENTITY:
            raise _invalid(f"{place}: {path} says which object is meant, and cannot be ignored")
    return IgnoreRule(kind, name, tuple(paths))


def _invalid(problem: str) -> InvalidIgnoreFields:
    return InvalidIgnoreFields(
        f"the annotation {IGNORE_FIELDS}: {problem}. Write a list such as "
        "[{kind: Deployment, name: web, paths: [/spec/replicas]}]"
    )
