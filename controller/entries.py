"""What the inventory notes of an object."""

from controller.agent.tenancy import fingerprint
from controller.inventory.model import Entry, release_of
from controller.kube.kinds import SUBSCRIPTION, ObjectId
from fetcher.models import Hook, Resource


def entry_for(resource: Resource, slot: str | None, cluster_admin: bool) -> Entry:
    inherits = cluster_admin and ObjectId.parse(resource.id).is_a(SUBSCRIPTION)
    return Entry(
        id=resource.id,
        prune=resource.prune,
        sensitive=resource.sensitive,
        hook=isinstance(resource, Hook),
        release=release_of(resource),
        slot=slot,
        grants=[fingerprint(resource.manifest)] if inherits else [],
    )


def in_transition(entry: Entry, earlier: Entry | None) -> Entry:
    """Until it is applied, a delivered Subscription may still be in its earlier form."""
    if earlier is None or not entry.grants:
        return entry
    return entry.model_copy(update={"grants": sorted({*entry.grants, *earlier.grants})})
