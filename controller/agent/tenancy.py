"""Decides which Subscriptions have clusterAdmin, and which may read from the hub.

A Subscription has clusterAdmin if it is in an admin namespace, or if one that has clusterAdmin
delivered it. Its `hosting-subscription` annotation names the deliverer, but a tenant can write any
annotation, so that only says where to look. The proof is in the deliverer's inventory, which
tenants cannot write: it holds a fingerprint of the Subscription as it was delivered. Each link is
checked in this way, up to an admin namespace or to a hub's copy, whose work decides its rights.

A delivered Subscription that no longer matches its fingerprint fails. Applying it as a tenant
instead would move its objects into its own namespace, and prune the originals. For the same reason
one that looks like a hub's fails for as long as no work proves it.

Only a copy, and what an admin copy has delivered unchanged, reads from the hub. What a tenant's
copy delivers has no fingerprint, so it is a local tenant like any other.
"""

from collections.abc import Collection, Sequence

from controller.agent.managed.access import HubAccess, HubOwner
from controller.agent.managed.copy import LOCAL_SUFFIX, HubCopy, claims_hub
from controller.agent.managed.link import HubLink
from controller.agent.managed.rights import copy_has_cluster_admin
from controller.agent.managed.tenants import tenant_user
from controller.agent.options import AgentOptions
from controller.apply.ownership import Owner
from controller.errors import EditedAfterDelivery, HubUnreachable, NotFromHub, ReconcileError
from controller.inventory.index import Inventories
from controller.kube.kinds import CHANNEL, ObjectId
from controller.objects import Key, SubscriptionObject, delivery_fingerprint, host_of
from controller.runtime.context import ControllerContext
from controller.runtime.references import Reference
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, object_id


class Tenancy:
    def __init__(
        self,
        options: AgentOptions,
        context: ControllerContext,
        inventories: Inventories,
        link: HubLink | None,
    ) -> None:
        self._options, self._inventories, self._link = options, inventories, link
        self._find = context.local_subscription

    def owner(self, subscription: SubscriptionObject) -> Owner:
        """The Subscription with its rights. Raises ReconcileError if they are in doubt."""
        # A deletion uses only the inventory, so neither an edit nor a missing work blocks it.
        is_strict = not subscription.is_deleted
        if is_strict:
            self._require_known_origin(subscription)
        is_admin = self._has_cluster_admin(subscription, is_strict)
        if not (access := self.hub_access(subscription)):
            return Owner(subscription, is_admin, self._find)
        user = None
        if isinstance(subscription, HubCopy) and (is_strict or self._was_admitted(subscription)):
            user = tenant_user(subscription.namespace)
        return HubOwner(subscription, is_admin, self._find, user, access=access)

    def doubtful_owner(self, subscription: SubscriptionObject) -> Owner:
        """A Subscription for which `owner` fails, with the rights that it may have had."""
        try:
            is_admin = self._has_cluster_admin(subscription, is_strict=False)
        except ReconcileError:
            is_admin = True
        return Owner(subscription, is_admin, self._find)

    def pending_owner(
        self, child: SubscriptionObject, parent: Owner, given: Collection[Reference]
    ) -> Owner:
        """One that `parent` is about to deliver, beside the objects that are `given`."""
        is_admin = parent.cluster_admin or child.namespace in self._options.admin_namespaces
        if not (isinstance(parent, HubOwner) and parent.cluster_admin):
            return Owner(child, is_admin, self._find)
        above = parent.access
        access = HubAccess(
            above.mirror,
            self._options,
            str(child),
            above.terms,
            has_values=False,
            is_delivered=lambda key: (CHANNEL, key) in given or above.is_delivered(key),
        )
        return HubOwner(child, is_admin, self._find, access=access)

    def hub_access(self, subscription: SubscriptionObject) -> HubAccess | None:
        """What the Subscription reads from the hub, if anything."""
        if not self._link:
            return None
        chain = [subscription]
        while not isinstance(child := chain[-1], HubCopy):
            parent = self._find(host_of(child.manifest))
            grants = self._grants(parent, child) if parent and parent not in chain else ()
            if not (parent and grants and delivery_fingerprint(child.manifest) in grants):
                return None
            chain.append(parent)
        if child is not subscription and not self._admitted_rights(child):
            return None

        def is_delivered(key: Key) -> bool:
            # Whether the cluster has such a Channel must not decide, since tenants create them.
            id = ObjectId(CHANNEL.group, CHANNEL.name, *key).id
            return any(self._inventories.entry(str(above), id) for above in chain[1:])

        terms, is_copy = child.record.sent.terms, child is subscription
        return HubAccess(
            self._link.mirror, self._options, str(subscription), terms, is_copy, is_delivered
        )

    def _has_cluster_admin(self, subscription: SubscriptionObject, is_strict: bool) -> bool:
        chain = [subscription]
        edited: list[tuple[SubscriptionObject, SubscriptionObject]] = []
        while (is_admin := self._own_rights(chain, is_strict)) is None:
            child = chain[-1]
            parent = self._find(host_of(child.manifest))
            if parent is None or parent in chain:
                return False
            self._inventories.require_readable(str(parent))
            if not (grants := self._grants(parent, child)):
                return False
            if delivery_fingerprint(child.manifest) not in grants:
                edited.append((child, parent))
            chain.append(parent)
        if is_strict and is_admin and edited:
            raise _edited(*edited[0])
        return is_admin

    def _own_rights(self, chain: list[SubscriptionObject], is_strict: bool) -> bool | None:
        """Whether the last of the chain has clusterAdmin, or None if its deliverer decides that."""
        if isinstance(subscription := chain[-1], HubCopy):
            if is_strict and not subscription.is_deleted:
                try:
                    return copy_has_cluster_admin(self._options, subscription)
                except ReconcileError as error:
                    whose = f"its deliverer {subscription} fails: " if chain[1:] else ""
                    raise type(error)(whose + error.message) from None
            if self._was_admitted(subscription):
                return self._admitted_rights(subscription)
        return True if subscription.namespace in self._options.admin_namespaces else None

    def _admitted_rights(self, copy: HubCopy) -> bool | None:
        """The rights with which the copy was last applied. Its own record may be older."""
        record = self._link.copies.records.get(copy.key) if self._link else None
        return (record if record and record.uid == copy.uid else copy.record).cluster_admin

    def _was_admitted(self, copy: HubCopy) -> bool:
        return self._admitted_rights(copy) is not None

    def _grants(self, parent: SubscriptionObject, child: SubscriptionObject) -> Sequence[str]:
        entry = self._inventories.entry(str(parent), object_id(child.manifest))
        return entry.grants if entry else ()

    def _require_known_origin(self, subscription: SubscriptionObject) -> None:
        """Refuse one that seems to come from the hub, directly or not, and has no proof of it."""
        if not self._link or isinstance(subscription, HubCopy):
            return
        chain = [subscription]
        while host := host_of((child := chain[-1]).manifest):
            parent = self._find(host) or self._find(host + LOCAL_SUFFIX)
            is_listed = self._inventories.entry(str(parent), object_id(child.manifest))
            if is_listed and child is subscription:
                return
            if isinstance(child, HubCopy) or (claims_hub(child) and not is_listed):
                raise self._unproven(subscription, child, self._link.copies.problem)
            if parent is None or parent in chain:
                return
            chain.append(parent)

    @staticmethod
    def _unproven(
        subscription: SubscriptionObject, root: SubscriptionObject, problem: HubUnreachable | None
    ) -> ReconcileError:
        remedy = f"If it is this cluster's own, remove its annotation {HOSTING_SUBSCRIPTION}"
        if root is not subscription:
            host = host_of(subscription.manifest)
            return NotFromHub(
                f"it is annotated as delivered by {host}, which comes from the hub and has not "
                f"delivered it here, so nothing was touched. {remedy}"
            )
        if problem:
            return HubUnreachable(f"it is unknown whether the hub sent this: {problem.message}")
        return NotFromHub(
            "it is annotated as a hub's copy, but no work in this cluster's namespace on the hub "
            f"carries it, so nothing was touched. {remedy}"
        )


def _edited(child: SubscriptionObject, parent: SubscriptionObject) -> EditedAfterDelivery:
    return EditedAfterDelivery(
        f"Subscription {child} has clusterAdmin from {parent}, but its spec, labels or annotations "
        f"are not what {parent} delivered. Undo the edit, and make it in the source of {parent}",
    )
