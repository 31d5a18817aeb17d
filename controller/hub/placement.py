"""Works out which clusters a Subscription's `spec.placement` chooses.

A cluster that is not chosen loses the application. So whatever leaves the choice in doubt is an
error, and never a shorter list.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from controller.errors import InvalidPlacement, PlacementNotFound, PlacementUndecided
from controller.hub.cluster_sets import reach_of
from controller.hub.fleet import Fleet
from controller.hub.options import HubOptions
from controller.hub.rollout.strategy import Amount, read_amount
from controller.hub.rule_choice import is_ours
from controller.hub.selection import named_clusters, names_of, select
from controller.kube import ocm
from controller.kube.health.model import Fields
from controller.objects import SubscriptionObject, key_of, labels_of
from controller.runtime.waiting import Interrupted
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Manifest

_REMOTE_FIELDS = "placementRef", "clusters", "clusterSelector"
_REF_VERSIONS = "", f"{OCM_GROUP}/v1", *(f"{ocm.CLUSTER_GROUP}/v1{v}1" for v in ("alpha", "beta"))


class Group(NamedTuple):
    """One of a Placement's decision groups. Any other way of choosing gives a single group."""

    name: str = ""
    number: int = 0


@dataclass
class Choice:
    clusters: dict[str, Manifest]
    """The ManagedClusters, by name."""
    is_by_decision: bool = False
    """A Placement or a PlacementRule chose them, and may have dropped one for being offline."""
    is_by_name: bool = False
    groups: dict[str, Group] = field(default_factory=dict)
    group_size: Amount = "100%"
    unbound: set[str] = field(default_factory=set)
    """The selected clusters that are not chosen, since a tenant may not reach them."""
    unknown: set[str] = field(default_factory=set)
    """The names in `clusters` that no cluster has."""


def is_remote(subscription: SubscriptionObject) -> bool:
    """Whether it is for a hub to place. Raises InvalidPlacement if that is unclear."""
    placement = subscription.spec.get("placement")
    if placement is None:
        raise InvalidPlacement("spec.placement is missing; name a Placement, or clusters, in it")
    remote = [name for name in _REMOTE_FIELDS if placement.get(name) not in (None, [])]
    if remote and subscription.is_local:
        raise InvalidPlacement(f"spec.placement has both `local: true` and {remote[0]}; keep one")
    # Our CRD keeps a misspelled field, and taking it for none would withdraw every work.
    unknown = placement.keys() - {*_REMOTE_FIELDS, "local"}
    if unknown and not (remote or subscription.is_local):
        raise InvalidPlacement(
            f"spec.placement has the unknown field {min(unknown)[:100]}; "
            f"give {', '.join(_REMOTE_FIELDS)} or local"
        )
    return bool(remote)


def choose(subscription: SubscriptionObject, fleet: Fleet, options: HubOptions) -> Choice:
    placement, namespace = subscription.spec["placement"], subscription.namespace
    fleet.require(ocm.MANAGED_CLUSTER, ocm.WORK)
    if placement.get("placementRef") is not None:
        choice = by_reference(Fields(placement).at("placementRef"), namespace, fleet)
    else:
        selected, named = (
            select(placement, fleet.all(ocm.MANAGED_CLUSTER)),
            named_clusters(placement),
        )
        choice = Choice({key_of(found)[1]: found for found in selected}, is_by_name=bool(named))
        choice.unknown = named.difference(*map(names_of, selected)) if named else set()
    if options.cluster_sets and namespace not in options.admin_namespaces:
        reach = reach_of(namespace, fleet.all(ocm.CLUSTER_SET_BINDING), fleet.all(ocm.CLUSTER_SET))
        choice.unbound = {name for name, found in choice.clusters.items() if not reach(found)}
        choice.clusters = {n: c for n, c in choice.clusters.items() if n not in choice.unbound}
    return choice


def by_reference(reference: Fields, namespace: str, fleet: Fleet) -> Choice:
    """As in OCM, the reference's own `namespace` is ignored."""
    kind, name = reference.text("kind") or ocm.PLACEMENT_RULE.name, reference.text("name")
    if not name or kind not in (ocm.PLACEMENT.name, ocm.PLACEMENT_RULE.name):
        raise InvalidPlacement("placementRef needs a name, and the kind Placement or PlacementRule")
    if reference.text("apiVersion") not in _REF_VERSIONS:
        known = ", ".join(filter(None, _REF_VERSIONS))
        raise InvalidPlacement(f"the apiVersion of placementRef must be one of {known}")
    is_rule = kind == ocm.PLACEMENT_RULE.name
    found = fleet.find(ocm.PLACEMENT_RULE if is_rule else ocm.PLACEMENT, namespace, name)
    if not found or "deletionTimestamp" in found["metadata"]:
        hint = "" if reference.text("kind") else ". For a Placement, set placementRef.kind"
        raise PlacementNotFound(f"{kind} {namespace}/{name} does not exist{hint}")
    groups = _of_rule(found, fleet) if is_rule else _of_placement(found, fleet)
    present = {name: cluster for name in sorted(groups) if (cluster := fleet.cluster(name))}
    strategy = (found.get("spec") or {}).get("decisionStrategy") or {}
    size = read_amount((strategy.get("groupStrategy") or {}).get("clustersPerDecisionGroup"))
    return Choice(present, is_by_decision=True, groups=groups, group_size=size or "100%")


def _of_rule(rule: Manifest, fleet: Fleet) -> dict[str, Group]:
    key = key_of(rule)
    chosen = fleet.rules.chosen(key) if fleet.rules else None
    if chosen is not None:
        return dict.fromkeys(chosen, Group())
    if fault := fleet.rules and fleet.rules.fault(key):
        raise InvalidPlacement(f"PlacementRule {'/'.join(key)}: {fault}")
    if is_ours(rule):
        raise Interrupted  # Its author's rights are being looked up, which is no error.
    raise PlacementUndecided(f"PlacementRule {'/'.join(key)} has no decisions yet")


def _of_placement(placement: Manifest, fleet: Fleet) -> dict[str, Group]:
    (namespace, name), fields = key_of(placement), Fields(placement)
    what = f"Placement {namespace}/{name}"
    if (fault := fields.condition("PlacementMisconfigured")).is_true:
        raise InvalidPlacement(f"{what} is misconfigured: {fault.text('message')[:300]}")
    groups = {}
    for decision in fleet.all(ocm.DECISION):
        labels = labels_of(decision)
        if (key_of(decision)[0], labels.get(f"{ocm.CLUSTER_GROUP}/placement")) == (namespace, name):
            number = labels.get(f"{ocm.CLUSTER_GROUP}/decision-group-index", "")
            title = labels.get(f"{ocm.CLUSTER_GROUP}/decision-group-name", "")
            group = Group(title, int(number) if number.isdecimal() else 0)
            for entry in Fields(decision).at("status").each("decisions"):
                groups[entry.text("clusterName")] = group
    expected = fields.at("status").number("numberOfSelectedClusters", -1)
    if expected < 0:
        raise PlacementUndecided(f"{what} has no status yet; does OCM's placement controller run?")
    if expected != len(groups):
        raise PlacementUndecided(
            f"{what} has selected {expected} clusters, but its decisions name {len(groups)}"
        )
    return groups
