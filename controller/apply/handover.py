"""Passes an object from the Subscription that no longer wants it to one that does.

One commit may move an object between two apps' folders, and either Subscription can see it first.
If the new one does, it asks whether the host still wants the object, and takes it if not. If the
host does, it looks for an heir before it prunes: in the other inventories, and in the answers of
the Subscriptions on the same URL. Those answers are at least as new as its own.

Either way the object is only annotated with its new host, and its fields are moved to that host's
field manager. The heir's inventory lists it before that, so it is never without a record.
"""

from collections.abc import Collection, Iterator
from datetime import datetime
from functools import partial
from itertools import chain

from controller.apply.applier import Applier, LiveObject
from controller.apply.finalizer import set_finalizer
from controller.apply.ownership import Owner
from controller.apply.peers import Peer, Peers
from controller.apply.releases import releases_in
from controller.inventory.model import Inventory, InventoryEntry, entry_for
from controller.inventory.store import InventoryStore
from controller.kube.kinds import CLAIM, JOB, NAMESPACE, ObjectId
from controller.objects import annotations_of, delivery_fingerprint, host_of
from controller.runtime.events import EventRecorder
from controller.runtime.waiting import Interrupted, interruptible
from fetcher.formats.objects import HOSTING_SUBSCRIPTION
from fetcher.models import Resource


class Handover:
    """Takes and hands over objects during one pass. `seen_at` is that of its answer."""

    def __init__(
        self,
        applier: Applier,
        store: InventoryStore,
        events: EventRecorder,
        peers: Peers,
        seen_at: datetime,
    ) -> None:
        self._applier, self._store, self._events, self._peers = applier, store, events, peers
        self._owner, self._inventories = applier.owner, applier.context.inventories
        self._seen_at = seen_at
        self._resolved: dict[str, Peer] = {}

    @property
    def _not_before(self) -> datetime:
        # A peer that hands an object over moves the inventory's time on, also during this pass.
        return max(self._seen_at, self._store.inventory.observed_at or self._seen_at)

    async def resolve(self, other: Owner) -> Peer:
        """What another Subscription's source asks for. It is resolved once in a pass."""
        if (name := str(other.subscription)) not in self._resolved:
            self._resolved[name] = await self._peers.resolve(other, self._not_before)
        return self._resolved[name]

    async def survey(self, targets: Collection[ObjectId]) -> list[Peer]:
        """Resolve the Subscriptions that may have a say in pruning these objects."""
        namespaces = {t.name if t.is_a(NAMESPACE) else t.namespace for t in targets}
        surveying = self._peers.survey(self._owner, namespaces, self._not_before)
        return await interruptible(self._applier.interruption, surveying)

    def heir_of_release(self, release: str, survey: list[Peer]) -> Peer | None:
        """A Subscription that wants the release, if any. It may be this very one."""
        target = ObjectId("", "", *release.split("/", 1))
        eligible = (peer for peer in survey if peer.owner.may_take(target))
        return next(
            (p for p in eligible if p.answer and release in releases_in(p.answer.result)), None
        )

    def others_listing(self, target: ObjectId) -> Iterator[Owner]:
        """The other Subscriptions that list the object in their inventories, and may take it."""
        for name in self._inventories.listing(target.id):
            if other := self.eligible(name, target):
                yield other

    def eligible(self, name: str, target: ObjectId) -> Owner | None:
        """The Subscription of this name, if it is another one and may take the object."""
        other = self._peers.find(name) if name != str(self._owner.subscription) else None
        return other if other and other.may_take(target) else None

    async def heir_of(
        self, target: ObjectId, live: LiveObject | None, survey: list[Peer]
    ) -> Peer | None:
        """The Subscription that wants the object, if any. It may be this very one.

        Raises Interrupted if one that wanted it has been deleted since the survey, because a later
        commit may have moved the object on.
        """
        wanting = [p for p in survey if target.id in p.wanted and p.owner.may_take(target)]
        if any(not (peer.is_pending or self._peers.find(peer.name)) for peer in wanting):
            raise Interrupted
        existing = [peer for peer in wanting if not peer.is_pending]
        existing.sort(key=lambda peer: peer.name != str(self._owner.subscription))
        listing = (Peer(other, None) for other in self.others_listing(target))
        for peer in chain(existing, listing, (peer for peer in wanting if peer.is_pending)):
            if await self._may_inherit(peer.owner, live):
                return peer
        return None

    async def _may_inherit(self, heir: Owner, live: LiveObject | None) -> bool:
        """A tenant must not keep alive what an admin withdraws, unless it may write that itself.

        Data is the exception: it is worse to lose it over a binding that is late.
        """
        if heir.cluster_admin or not self._owner.cluster_admin or live is None:
            return True
        as_heir = Applier(self._applier.context, heir, self._applier.interruption)
        return live.target.is_a(CLAIM) or await as_heir.may_patch(live)

    async def take(self, live: LiveObject, resource: Resource) -> LiveObject:
        """Take the object if its host no longer wants it. The caller holds its lock."""
        host, owner = host_of(live.manifest), self._owner
        if owner.hosts(live.manifest) or not owner.find_subscription(host):
            return live
        if owner.subscription.is_deleted or not owner.may_take(live.target):
            return live
        if other := self.eligible(host, live.target):
            peer, listed = await self.resolve(other), self._inventories.entry(host, resource.id)
            # An object whose name is volatile has another id in each answer.
            if peer.problem or resource.id in peer.wanted or (listed and listed.slot):
                return live
        if not (taken := await self._applier.set_host(live, owner, resource.sensitive)):
            return live
        if other and self._inventories.entry(host, resource.id):
            # A paused host would otherwise seem to want the object, and get it back.
            await self._inventories.amend(host, lambda theirs: theirs.remove({resource.id}))
        await self._events.record("TookOver", f"Took {live.target} from Subscription {host}")
        return taken

    async def give(self, live: LiveObject | None, entry: InventoryEntry, heir: Peer) -> bool:
        """Hand the object over, and return whether it was. The caller holds its lock.

        Of a finished Job that is gone, the heir gets only the record that keeps it from running.
        """
        await set_finalizer(self._applier.context.api, heir.owner.subscription, present=True)
        await self._inventories.amend(heir.name, partial(self._bequeath, live, entry, heir))
        if live and not await self._applier.set_host(live, heir.owner, entry.sensitive):
            return False
        # The heir must not find the entry here, or it could hand the object back.
        self._store.inventory.remove({entry.id})
        await self._store.save()
        await self._events.record(
            "HandedOver", f"Handed {entry.target} to Subscription {heir.name}"
        )
        return True

    def _bequeath(
        self, live: LiveObject | None, entry: InventoryEntry, heir: Peer, inventory: Inventory
    ) -> None:
        """Enter the object in the heir's inventory."""
        is_admin, resource = heir.owner.cluster_admin, heir.wanted.get(entry.id)
        if not (inherited := inventory.entry(entry.id)):
            inherited = (
                entry_for(resource, None, is_admin) if resource else InventoryEntry(id=entry.id)
            )
            inherited.deleting = entry.deleting
            inventory.entries.append(inherited)
            inventory.tombstones.pop(entry.id, None)
            if inherited.release in {entry.release} & {*self._store.inventory.releases}:
                inventory.adopt(entry.release)
        if entry.target.is_a(JOB) and entry.applied and not inherited.applied:
            inherited.applied = entry.applied.model_copy(update={"state": ""})
        if (
            live
            and is_admin
            and entry.grants
            and delivery_fingerprint(live.manifest) in entry.grants
        ):
            # A delivered Subscription keeps clusterAdmin, though its hosting annotation changes.
            annotations = annotations_of(live.manifest) | {HOSTING_SUBSCRIPTION: heir.name}
            metadata = live.manifest["metadata"] | {"annotations": annotations}
            fingerprint = delivery_fingerprint(live.manifest | {"metadata": metadata})
            inherited.grants = sorted({*inherited.grants, fingerprint})
        if heir.answer:
            # This keeps the heir from pruning the object on an answer from before the move.
            inventory.advance_observed_at(heir.answer.seen_at)
