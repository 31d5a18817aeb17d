"""Which Subscriptions have clusterAdmin.

An annotation only says where to look. The proof that an admin Subscription delivered another is
in the deliverer's inventory, as a fingerprint of what it delivered.
"""

from typing import Any

from controller.errors import Failure
from controller.inventory.store import Ledger
from controller.objects import (
    DELETE_RESOURCES,
    MANUAL_REFRESH,
    Subscription,
    annotations_of,
    labels_of,
)
from controller.runtime.context import Shared
from fetcher.formats.objects import (
    HOSTING_SUBSCRIPTION,
    OCM_GROUP,
    PAUSE_LABEL,
    json_digest,
    object_id,
)
from fetcher.models import Manifest


async def has_cluster_admin(shared: Shared, subscription: Subscription) -> bool:
    chain = [subscription]
    edited: list[tuple[Subscription, Subscription]] = []
    while (child := chain[-1]).namespace not in shared.options.admin_namespaces:
        parent = shared.subscription(child.annotation(HOSTING_SUBSCRIPTION) or "")
        if parent is None or parent in chain:
            return False
        entry = (await Ledger.open(shared, str(parent))).inventory.entry(object_id(child.manifest))
        if entry is None or not entry.grants:
            return False
        if fingerprint(child.manifest) not in entry.grants:
            edited.append((child, parent))
        chain.append(parent)
    # Deletion follows the inventory alone, which no edit has reached.
    if edited and not subscription.is_deleted:
        raise _edited(*edited[0])
    return True


def fingerprint(manifest: Manifest) -> str:
    """Covers all that decides what a Subscription delivers. Labels do: objects inherit them."""
    labels = {
        name: value
        for name, value in labels_of(manifest).items()
        if name not in (PAUSE_LABEL, DELETE_RESOURCES)
    }
    annotations = {
        name: value
        for name, value in annotations_of(manifest).items()
        if name.startswith(f"{OCM_GROUP}/") and name != MANUAL_REFRESH
    }
    return json_digest([_as_stored(manifest.get("spec")), labels, annotations])


def _as_stored(value: Any, keep_nulls: bool = False) -> Any:
    """The API server writes 1.0 as 1, and drops nulls except in an override's free-form value."""
    if isinstance(value, dict):
        return {
            key: _as_stored(item, keep_nulls or key == "value")
            for key, item in value.items()
            if item is not None or keep_nulls or key == "value"
        }
    if isinstance(value, list):
        return [_as_stored(item, keep_nulls) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1 << 63
    return int(value) if is_whole else value


def _edited(child: Subscription, parent: Subscription) -> Failure:
    # Going on as a tenant would move its objects to its own namespace, and prune the originals.
    return Failure(
        "EditedAfterDelivery",
        f"Subscription {child} has clusterAdmin from {parent}, but its spec, labels or annotations "
        f"are not what {parent} delivered. Undo the edit, and make it in the source of {parent}",
    )
