"""Selects ManagedClusters by name or by labels, as Subscriptions and PlacementRules do."""

from collections.abc import Iterable
from typing import Any

import msgspec

from controller.errors import InvalidPlacement
from controller.objects import key_of, labels_of
from fetcher.formats.objects import LabelSelector, Operator, Requirement
from fetcher.models import Manifest


class _Expression(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    operator: Operator
    values: list[str] | None = None


# A misspelled field is refused, since a selector without it would take every cluster.
class _Selector(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


class _Named(msgspec.Struct):
    name: str


def label_selector(given: Any, field: str) -> LabelSelector:
    """Read a Kubernetes label selector. Raises InvalidPlacement, which names `field`."""
    try:
        selector = msgspec.convert({} if given is None else given, _Selector)
    except msgspec.ValidationError as error:
        raise InvalidPlacement(f"{field} is not a label selector: {error}") from None
    wanted = [Requirement(k, "In", (value,)) for k, value in (selector.match_labels or {}).items()]
    for expression in selector.match_expressions or []:
        if bool(expression.values) != (expression.operator in ("In", "NotIn")):
            need = "takes no" if expression.values else "needs"
            raise InvalidPlacement(f"{field}: the operator {expression.operator} {need} values")
        wanted += [Requirement(expression.key, expression.operator, (*(expression.values or ()),))]
    return LabelSelector(tuple(wanted))


def named_clusters(spec: Manifest) -> set[str]:
    try:
        named: list[_Named] | None = msgspec.convert(spec.get("clusters"), list[_Named] | None)
        return {item.name for item in named or []}
    except msgspec.ValidationError as error:
        raise InvalidPlacement(f"clusters must be a list of `name: CLUSTER`: {error}") from None


def names_of(cluster: Manifest) -> set[str]:
    """What `clusters[].name` may call a cluster. OCM looks at its label `name` alone."""
    name = key_of(cluster)[1]
    return {name, labels_of(cluster).get("name", name)}


def select(spec: Manifest, clusters: Iterable[Manifest]) -> list[Manifest]:
    """The clusters that `spec.clusters` names or, without it, `spec.clusterSelector` matches.

    They are sorted by name. A cluster that is being deleted is left out.
    """
    present = sorted((c for c in clusters if "deletionTimestamp" not in c["metadata"]), key=key_of)
    if names := named_clusters(spec):
        return [cluster for cluster in present if names & names_of(cluster)]
    selector = label_selector(spec.get("clusterSelector"), "clusterSelector")
    return [cluster for cluster in present if selector.matches(labels_of(cluster))]
