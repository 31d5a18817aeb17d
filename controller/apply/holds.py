"""Decides which objects must wait before they are pruned, because another Subscription is in doubt.

If a Subscription on the same URL cannot be resolved, it is unknown whether an object has moved to
it. Most objects are pruned anyway, since it can create them again. Those that hold data cannot be
brought back, so they wait: claims, volumes, Namespaces, CRDs, and a delivered Subscription that has
any of these.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from controller.apply.applier import Applier
from controller.apply.peers import Peer
from controller.errors import PruningHeld, first_few
from controller.kube.discovery import Discovery
from controller.kube.kinds import CLAIM, CRD, NAMESPACE, SUBSCRIPTION, VOLUME, ObjectId
from controller.objects import host_of
from fetcher.formats.objects import object_id
from fetcher.models import Manifest


class Hold(NamedTuple):
    """An object that is not pruned for now, and the Subscription that this waits for."""

    target: ObjectId
    subscription: str
    why: str
    """Completes a sentence that begins with the Subscription's name."""


def describe_holds(holds: Sequence[Hold]) -> str:
    causes: dict[str, list[str]] = {}
    for hold in holds:
        causes.setdefault(f"{hold.subscription} {hold.why}", []).append(str(hold.target))
    sentences = [
        f"Not pruned: {first_few(targets)}, because Subscription {cause}"
        for cause, targets in causes.items()
    ]
    return first_few(sentences, ". ")


def hold_for_doubt(
    applier: Applier, target: ObjectId, survey: list[Peer], obsolete: Collection[str]
) -> Hold | None:
    """The hold on an object with data, if a Subscription that may take it cannot be resolved.

    `obsolete` has the ids of all that is being pruned. A Subscription among those holds up nothing.
    """
    # A Namespace counts as being in itself, since its tenants would go with it.
    place = target._replace(namespace=target.name) if target.is_a(NAMESPACE) else target
    for peer in survey if _has_data(applier, target, set()) else ():
        if peer.problem and peer.owner.may_take(place) and not _goes_too(applier, peer, obsolete):
            return Hold(
                target, peer.name, f"may want that, and cannot be resolved ({peer.problem})"
            )
    return None


def is_deletion_held(subscription: Manifest) -> bool:
    status = subscription.get("status") or {}
    return (status.get("phase"), status.get("reason")) == ("Failed", PruningHeld.reason)


def containers_of(discovery: Discovery, targets: Iterable[ObjectId]) -> set[str]:
    """The ids of the Namespaces and CRDs whose deletion would delete these objects."""
    found = set()
    for target in targets:
        found.add(f"/{NAMESPACE.name}//{target.namespace}")
        for kind in discovery.known(target.group, target.kind):
            found.add(f"{CRD.group}/{CRD.name}//{kind.resource}")
    return found


def _has_data(applier: Applier, target: ObjectId, seen: set[ObjectId]) -> bool:
    if not target.is_a(SUBSCRIPTION) or target in seen:
        return target.is_a(CLAIM, VOLUME, NAMESPACE, CRD)
    seen.add(target)
    entries = applier.context.inventories.saved(f"{target.namespace}/{target.name}").entries
    return any(entry.prune and _has_data(applier, entry.target, seen) for entry in entries)


def _goes_too(applier: Applier, peer: Peer, obsolete: Collection[str]) -> bool:
    """Whether the peer, or one that delivered it, is among the obsolete objects."""
    chain = [peer.owner.subscription]
    while object_id(chain[-1].manifest) not in obsolete:
        parent = applier.owner.find_subscription(host_of(chain[-1].manifest))
        if parent is None or parent in chain:
            return False
        chain.append(parent)
    return True
