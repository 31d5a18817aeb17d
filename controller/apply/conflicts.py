"""Keeps two Subscriptions that apply one object from flipping a field on which they disagree.

The Subscription that holds a field keeps it. The other leaves the field out of its manifest, and
notes the conflict in its inventory, where both find it for their status. An admin Subscription
never gives way to a tenant, so only admins count as rivals.

A value that differs from the live one is not yet a disagreement: one commit may change it in both
sources, or the server may have normalized it. The rival's own manifest decides.
"""

from collections.abc import Iterator

from controller.apply.applier import LiveObject
from controller.apply.drift import shown_paths
from controller.apply.foreign_fields import ForeignFields
from controller.apply.handover import Handover
from controller.apply.ownership import Owner
from controller.apply.volatile import to_apply
from controller.errors import first_few
from controller.inventory.index import Inventories
from controller.kube import fields
from controller.kube.fields import HeldField
from controller.kube.kinds import ObjectId
from controller.objects import host_of
from fetcher.formats.objects import RECONCILE_OPTION, pointer_to
from fetcher.models import Resource

# Each Subscription stamps its own option on its objects, and reads it from its own manifest.
_OPTION_POINTER = pointer_to("/metadata/annotations", RECONCILE_OPTION)


async def host_insists(
    handover: Handover, live: LiveObject, resource: Resource, rivals: list[Owner]
) -> bool:
    """Whether the object's host is a rival that would take the ownership back."""
    for rival in rivals:
        if str(rival.subscription) == host_of(live.manifest):
            theirs = (await handover.resolve(rival)).wanted.get(resource.id)
            return theirs is None or rival.takes_ownership(theirs)
    return False


async def leave_to_rivals(
    handover: Handover,
    foreign: ForeignFields,
    resource: Resource,
    rivals: list[Owner],
    is_changed: bool,
) -> dict[str, list[str]]:
    """Leave out the fields that rivals hold with other values. Return the entry's `conflicts`.

    A value that the rival wants too is applied if the manifest `is_changed`, since the rival may be
    paused. After that it is left out: if the server stores it in another form, each would otherwise
    take the field from the other for ever.
    """
    differing: dict[str, list[HeldField]] = {}
    for field in foreign.held:
        if field.wanted != field.live or field.live is None:
            differing.setdefault(field.manager, []).append(field)
    conflicts: dict[str, list[str]] = {}
    for rival in (rival for rival in rivals if rival.field_manager in differing):
        peer = await handover.resolve(rival)
        wanted = peer.wanted.get(resource.id)
        manifest = to_apply(wanted, None, renew=True) if wanted else {}
        for field in differing[rival.field_manager]:
            found = fields.find(manifest, field.path)
            theirs = found[1] if found else field.live if peer.problem else None
            agrees = found is not None and theirs == field.wanted
            # An empty map is held without its content, which others are free to fill.
            if foreign.is_foreign(field.pointer) or (theirs in (None, {}, []) and not agrees):
                continue
            if agrees and is_changed:
                continue
            foreign.leave_out(field.pointer)
            disputed = conflicts.setdefault(peer.name, [])
            if not agrees and field.pointer != _OPTION_POINTER:
                disputed.append(field.pointer)
    return {name: shown_paths(found, resource.sensitive) for name, found in conflicts.items()}


def describe_conflicts(inventories: Inventories, owner: Owner) -> Iterator[str]:
    """A sentence for each conflict that the Subscription has, whichever side it is on."""
    own = str(owner.subscription)
    for entry in inventories.saved(own).entries:
        for name, paths in entry.conflicts.items():
            if paths:
                yield _sentence(entry.target, name, "holds", paths)
    for name in filter(owner.find_subscription, inventories.mentioning(own)):
        for entry in inventories.saved(name).entries:
            if (paths := entry.conflicts.get(own, [])) and inventories.entry(own, entry.id):
                yield _sentence(entry.target, name, "wants", paths)


def _sentence(target: ObjectId, other: str, verb: str, paths: list[str]) -> str:
    return f"{target}: Subscription {other} {verb} other values in {first_few(paths)}"
