"""Replaces `${cluster.name}` and `${cluster.labels.KEY}` in a template, for one cluster.

They are replaced inside parsed strings, so a value cannot change the shape of the copy. A cluster
can edit its own labels. No variable may therefore decide which of the hub's objects it can read.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from controller.errors import InvalidVariable, LabelMissing
from controller.hub.templates import Template
from controller.objects import SubscriptionObject, key_of, labels_of
from fetcher.formats.objects import CLUSTER_ADMIN
from fetcher.models import Manifest

_VARIABLE = re.compile(r"\$(?P<escape>\$?)\{\s*+cluster\.(?P<name>[^}]*+)(?P<end>\}?)")
_KNOWN = re.compile(r"name|labels\.[A-Za-z0-9][A-Za-z0-9_./-]*")
_REPLACED_IN = "packageOverrides", "overrides"


def check_variables(subscription: SubscriptionObject, template: Template) -> None:
    """Raise InvalidVariable if one is unknown, or stands where it would not be replaced."""
    if not template.has_variables:
        return
    annotations = template.annotations | {CLUSTER_ADMIN: subscription.annotation(CLUSTER_ADMIN)}
    for path, text in _strings({"annotations": annotations, "spec": subscription.spec}, ()):
        for found in _VARIABLE.finditer(text):
            if found["escape"]:
                continue
            place = f"{found[0][:100]} in {'.'.join(path)[:200]}"
            if not (found["end"] and _KNOWN.fullmatch(found["name"].rstrip())):
                raise InvalidVariable(
                    f"{place} is not ${{cluster.name}} or ${{cluster.labels.KEY}}; "
                    "to keep it as text, write $$ for its $"
                )
            if why := _refusal(path):
                raise InvalidVariable(f"{place} is not allowed: {why}")


def has_variable(text: str) -> bool:
    return any(not found["escape"] for found in _VARIABLE.finditer(text))


def for_cluster(template: Template, cluster: Manifest) -> Template:
    """The template with this ManagedCluster's values. Raises LabelMissing."""
    if not template.has_variables:
        return template
    name, labels = key_of(cluster)[1], labels_of(cluster)

    def value(found: re.Match[str]) -> str:
        if found["escape"]:
            return found[0][1:]
        if (variable := found["name"].rstrip()) == "name":
            return name
        # An empty value is refused too, since `apps/${…}` would then deliver all of `apps`.
        if not (text := labels.get(label := variable.removeprefix("labels."))):
            raise LabelMissing(f"ManagedCluster {name} has no value for the label {label}")
        return text

    def replace(text: str) -> str:
        return _VARIABLE.sub(value, text)

    spec = {
        field: _mapped(given, replace) if field in _REPLACED_IN else given
        for field, given in template.spec.items()
    }
    return Template(template.labels, _mapped(template.annotations, replace), spec)


def _refusal(path: tuple[str, ...]) -> str | None:
    names_object = path[-2:] in (("valuesFrom", "name"), ("valuesFrom", "kind"))
    names_object |= path[1] == "packageOverrides" and path[5:] == ("channel",)
    names_object &= "value" not in path  # A chart may have values of those names.
    if names_object or path[1] in ("channel", "secondaryChannel") or "filterRef" in path[:3]:
        return "a cluster could relabel itself to read another Channel, Secret or ConfigMap"
    if path[1] == CLUSTER_ADMIN:
        return "a cluster could relabel itself to choose the Subscription's rights"
    if path[0] == "spec" and path[1] not in _REPLACED_IN:
        return "variables are replaced in annotations, spec.packageOverrides and spec.overrides"
    return None


def _strings(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, (*path, str(key)))


def _mapped(value: Any, replace: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, replace) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, replace) for item in value]
    return replace(value) if isinstance(value, str) else value
