"""The cluster's Subscriptions as each other's peers: who exists, and what each one wants.

Before a Subscription prunes, it surveys those on the same URL, since one commit may have moved an
object to any of them. Two things can hide such a move.

The Subscription that gets the object may itself be delivered by the same commit. So the survey also
resolves the Subscriptions in its answers, wherever the cluster lacks them in that form.

A push may also land in the middle of the survey, and move an object from a Subscription that is
asked later to one that was asked earlier. So unless all answers have one revision, the survey is
repeated, until two rounds agree.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from controller.agent.desired import DesiredState
from controller.agent.options import AgentOptions
from controller.agent.request import Reference
from controller.agent.tenancy import has_cluster_admin
from controller.apply.applier import ApplyContext
from controller.apply.ownership import Owner
from controller.apply.peers import Peer
from controller.apply.volatile import to_apply
from controller.errors import ReconcileError
from controller.inventory.model import delivery_fingerprint
from controller.kube.kinds import CHANNEL, CONFIG_MAP, SECRET, SUBSCRIPTION, ObjectId
from controller.objects import SubscriptionObject, host_of
from controller.runtime.context import ControllerContext
from fetcher.formats.objects import object_id
from fetcher.formats.urls import repository_key
from fetcher.models import Manifest

_MAX_ROUNDS = 4
_CONCURRENT_PEERS = 16
_MAX_PENDING = 1000

_cached_key = lru_cache(maxsize=4096)(repository_key)


class Roster:
    """Implements `Peers` for the workers."""

    def __init__(
        self, options: AgentOptions, context: ControllerContext, apply_context: ApplyContext
    ) -> None:
        self._options, self._context, self._apply_context = options, context, apply_context
        self._inventories = apply_context.inventories
        self.desired: dict[str, DesiredState] = {}
        """The desired state of each Subscription that has a worker, by `namespace/name`."""
        self.awaiting: dict[str, set[str]] = {}
        """For a Subscription's name, those whose pruning it holds up. They hear of its changes."""

    def owner(self, subscription: SubscriptionObject) -> Owner:
        """The Subscription with its rights. Raises ReconcileError if they are in doubt."""
        admin = has_cluster_admin(self._options, self._context, self._inventories, subscription)
        return Owner(subscription, admin, self._context.local_subscription)

    def find(self, name: str) -> Owner | None:
        subscription = self._context.local_subscription(name)
        if subscription is None or self._is_leaving(subscription):
            return None
        try:
            return self.owner(subscription)
        except ReconcileError:
            # It may be an admin's. Its objects are protected, but `resolve` does not believe it.
            return Owner(subscription, True, self._context.local_subscription)

    def sources(
        self, subscription: SubscriptionObject, given: Mapping[Reference, Manifest] | None = None
    ) -> set[str]:
        """The URLs of the Subscription's Channels, in a form that can be compared."""
        channels = (
            (given or {}).get((CHANNEL, key)) or self._context.channels.objects.get(key) or {}
            for key in subscription.channels.values()
        )
        urls = ((channel.get("spec") or {}).get("pathname") for channel in channels)
        return {_cached_key(str(url)) for url in urls if url}

    async def resolve(self, owner: Owner, not_before: datetime) -> Peer:
        try:
            self.owner(owner.subscription)
        except ReconcileError as error:
            return Peer(owner, None, error.reason)
        desired = self.desired.get(str(owner.subscription)) or self._new_desired_state()
        return await desired.for_peer(owner, not_before)

    async def survey(
        self, asker: Owner, namespaces: Collection[str], not_before: datetime
    ) -> list[Peer]:
        peers = latest = await self._round(asker, namespaces, not_before)
        for _ in range(_MAX_ROUNDS - 1):
            sources = [peer.answer.response.source for peer in latest if peer.answer]
            if len({source.revision for source in sources}) <= 1:
                break
            newest = max(source.observed_at for source in sources)
            earlier, latest = latest, await self._round(asker, namespaces, newest)
            if _revisions(latest) == _revisions(earlier):
                return latest + self._elsewhere(latest)
            # If the source never holds still, whatever any round found is spared.
            peers = latest + peers
        else:
            latest = peers
        return latest + self._elsewhere(latest)

    async def _round(
        self, asker: Owner, namespaces: Collection[str], not_before: datetime
    ) -> list[Peer]:
        urls = self._all_sources(asker.subscription)
        limit = asyncio.Semaphore(_CONCURRENT_PEERS)

        def has_a_say(owner: Owner, sources: set[str]) -> bool:
            # If the asker's Channel is gone and its URL was never recorded, any may share it.
            is_near = not urls or not urls.isdisjoint(sources)
            return is_near and (owner.cluster_admin or owner.subscription.namespace in namespaces)

        async def resolve(owner: Owner) -> Peer:
            async with limit:
                return await self.resolve(owner, not_before)

        peers, unknown = [], []
        for name, desired in self.desired.items():
            if (owner := self.find(name)) and has_a_say(
                owner, self._all_sources(owner.subscription)
            ):
                if known := desired.known(owner, not_before):
                    peers.append(known)
                else:
                    unknown.append(owner)
        peers += await asyncio.gather(*map(resolve, unknown))
        seen: set[str] = set()
        for peer in peers:  # The loop also visits the peers that it appends.
            for child, given in self._undelivered(peer):
                name = str(child.subscription)
                if (
                    name not in seen
                    and len(seen) < _MAX_PENDING
                    and has_a_say(child, self.sources(child.subscription, given))
                ):
                    seen.add(name)
                    pending = await self._new_desired_state().for_peer(child, not_before, given)
                    peers.append(replace(pending, is_pending=True))
        return sorted(peers, key=lambda peer: peer.name)

    def _elsewhere(self, surveyed: list[Peer]) -> list[Peer]:
        """The latest answers of the others, which count too, since they cost no request."""
        names = {peer.name for peer in surveyed}
        known = (desired.latest for name, desired in self.desired.items() if name not in names)
        return [
            replace(peer, problem="") if peer.problem else peer
            for peer in known
            if peer and self.find(peer.name)
        ]

    def _undelivered(self, parent: Peer) -> Iterator[tuple[Owner, dict[Reference, Manifest]]]:
        """The Subscriptions in an answer that the cluster lacks in that form, with their inputs."""
        children = [
            r
            for id, r in parent.wanted.items()
            if id.startswith(f"{SUBSCRIPTION.group}/{SUBSCRIPTION.name}/")
        ]
        given: dict[Reference, Manifest] = {
            (kind, target[2:]): to_apply(resource, None, renew=True)
            for id, resource in (parent.wanted.items() if children else ())
            for kind in (CHANNEL, SECRET, CONFIG_MAP)
            if (target := ObjectId.parse(id)).is_a(kind) and parent.owner.may_take(target)
        }
        for resource in children:
            child = SubscriptionObject(resource.manifest)
            if not (
                isinstance(child.spec, dict)
                and isinstance(child.spec.get("placement"), dict)
                and child.is_local
            ):
                continue
            metadata = dict(resource.manifest["metadata"])
            if live := self._context.local_subscription(str(child)):
                is_same = delivery_fingerprint(live.manifest) == delivery_fingerprint(
                    child.manifest
                )
                if live.is_deleted or (
                    is_same and self.sources(live) == self.sources(child, given)
                ):
                    continue
                metadata["uid"] = live.uid
            admin = parent.owner.cluster_admin or child.namespace in self._options.admin_namespaces
            child = SubscriptionObject(resource.manifest | {"metadata": metadata})
            yield Owner(child, admin, self._context.local_subscription), given

    def _all_sources(self, subscription: SubscriptionObject) -> set[str]:
        """Its present URLs and the recorded ones, since its Channel may be edited or deleted."""
        return self.sources(subscription) | set(self._inventories.saved(str(subscription)).sources)

    def _is_leaving(self, subscription: SubscriptionObject) -> bool:
        """Whether it is being deleted, or a Subscription that delivered it is about to do so.

        Such a one must hold up nothing, since its deliverer may be waiting for the pruner.
        """
        chain = [subscription]
        while not (child := chain[-1]).is_deleted:
            parent = self._context.local_subscription(host_of(child.manifest))
            entry = (
                self._inventories.entry(str(parent), object_id(child.manifest)) if parent else None
            )
            if not (parent and entry and entry.prune) or parent.keeps_resources or parent in chain:
                return False
            if entry.deleting:
                break
            chain.append(parent)
        return True

    def _new_desired_state(self) -> DesiredState:
        return DesiredState(self._options, self._context, self._apply_context)


def _revisions(peers: list[Peer]) -> list[tuple[str, str | None]]:
    return [(p.name, p.answer.response.source.revision if p.answer else None) for p in peers]
