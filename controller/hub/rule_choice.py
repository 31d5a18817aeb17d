"""Reads a PlacementRule, and picks its clusters. It does no I/O."""

import base64
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import msgspec
from lightkube.utils.quantity import parse_quantity

from controller.errors import InvalidPlacement
from controller.hub.selection import select
from controller.kube.health.model import Fields
from controller.objects import annotations_of, key_of, labels_of
from fetcher.models import Manifest

_USER = "open-cluster-management.io/user-identity"
_GROUPS = "open-cluster-management.io/user-group"
# OCM takes these for administrators, going by what follows the last colon. If we asked RBAC about
# them instead, a rule could lose its clusters by migrating.
_ADMIN_USERS = {
    "admin",
    "multicluster-observability-operator",
    "openshift-gitops-argocd-application-controller",
}
_ADMIN_GROUPS = {"cluster-admins", "masters"}


class Author(NamedTuple):
    user: str
    groups: tuple[str, ...]


class _Condition(msgspec.Struct):
    type: str = ""
    status: str = ""


class _Hint(msgspec.Struct):
    type: Literal["", "cpu", "memory"] = ""
    order: Literal["", "asc", "desc"] = ""


class _Spec(msgspec.Struct, rename="camel"):
    cluster_replicas: Annotated[int, msgspec.Meta(ge=0)] | None = None
    cluster_conditions: list[_Condition] | None = None
    resource_hint: _Hint | None = None


def is_ours(rule: Manifest) -> bool:
    """Whether the rule leaves its decisions to the default scheduler."""
    return Fields(rule).at("spec").text("schedulerName") in ("", "default", "mcm")


def decided_in(manifest: Manifest) -> list[str]:
    """The clusters in the status of a PlacementRule or a PlacementDecision, in their order."""
    names = (item.text("clusterName") for item in Fields(manifest).at("status").each("decisions"))
    return list(dict.fromkeys(filter(None, names)))


def traits_of(cluster: Manifest) -> object:
    """All that a rule can ask about a cluster. A heartbeat changes none of it."""
    is_deleted = "deletionTimestamp" in cluster["metadata"]
    sizes = [_allocatable(cluster, resource) for resource in ("cpu", "memory")]
    return is_deleted, labels_of(cluster), _conditions(cluster), sizes


def author_of(rule: Manifest) -> Author | None:
    """The user whose rights limit the rule, or None if it names none or an administrator."""
    annotations = annotations_of(rule)
    if _USER not in annotations:
        return None
    user, listed = (_decoded(annotations.get(key, ""), key) for key in (_USER, _GROUPS))
    groups = tuple(sorted(filter(None, listed.split(","))))
    if not (user or groups):
        raise InvalidPlacement(f"the annotation {_USER} names nobody")
    is_admin = user.rpartition(":")[2] in _ADMIN_USERS
    is_admin |= any(group.rpartition(":")[2] in _ADMIN_GROUPS for group in groups)
    return None if is_admin else Author(user, groups)


def candidates(rule: Manifest, clusters: Iterable[Manifest]) -> list[Manifest]:
    """The clusters that the rule selects, and whose conditions do not contradict it."""
    spec = _spec(rule)
    if spec.cluster_replicas == 0:
        return []
    wanted = {condition.type: condition.status for condition in spec.cluster_conditions or []}
    return [
        cluster
        for cluster in select(rule.get("spec") or {}, clusters)
        if all(wanted.get(type, status) == status for type, status in _conditions(cluster).items())
    ]


def pick(rule: Manifest, clusters: Iterable[Manifest], earlier: Sequence[str]) -> list[str]:
    """As many of the candidates as the rule wants, in the order in which its status lists them.

    Among equals, an `earlier` pick comes first, so that no application moves without a cause.
    """
    spec, places = _spec(rule), {name: place for place, name in enumerate(earlier)}
    hint = spec.resource_hint

    def rank(cluster: Manifest) -> tuple[Decimal, int, str]:
        name, size = key_of(cluster)[1], _allocatable(cluster, hint.type if hint else "")
        return size if hint and hint.order == "asc" else -size, places.get(name, len(places)), name

    names = [name for _, _, name in sorted(map(rank, clusters))][: spec.cluster_replicas]
    return names if hint else sorted(names)


def _spec(rule: Manifest) -> _Spec:
    try:
        return msgspec.convert(rule.get("spec") or {}, _Spec)
    except msgspec.ValidationError as error:
        raise InvalidPlacement(f"its spec cannot be read: {error}") from None


def _decoded(text: str, annotation: str) -> str:
    try:
        return base64.b64decode("".join(text.split()), validate=True).decode()
    except ValueError:
        raise InvalidPlacement(f"the annotation {annotation} is not text in base64") from None


def _conditions(cluster: Manifest) -> dict[str, str]:
    conditions = Fields(cluster).at("status").each("conditions")
    return {condition.text("type"): condition.text("status") for condition in conditions}


def _allocatable(cluster: Manifest, resource: str) -> Decimal:
    """A cluster writes its own status, so a quantity that makes no sense counts as 0."""
    amounts = Fields(cluster).at("status").at("allocatable")
    with suppress(ValueError, ArithmeticError):
        return parse_quantity(amounts.text(resource) or str(amounts.number(resource))) or Decimal()
    return Decimal()
