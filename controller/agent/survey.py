"""Resolves the Subscriptions on one URL, before one of them prunes.

One commit may have moved an object to any of them. Three things can hide such a move.

The Subscription that gets the object may itself be delivered by the same commit. So the survey also
resolves the Subscriptions in its answers, and in those of their deliverers, wherever the cluster
lacks them or their values in that form.

A later commit may have moved the object on, out of a Subscription that has since been deleted or
edited. So no answer is older than the last such change.

A push may also land in the middle of the survey, and move an object from a Subscription that is
asked later to one that was asked earlier. So unless all answers have one revision, the survey is
repeated, until two rounds agree.

A commit to a shared base can make every Subscription of a large repository prune at once. They are
therefore resolved in groups, the admins and the tenants of each namespace, and one round over a
group serves all who ask for it at about the same time.
"""

import asyncio
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from cachetools import TTLCache

from controller.agent.deliveries import Delivery
from controller.agent.managed.access import access_of
from controller.agent.roster import Roster
from controller.apply.ownership import Owner
from controller.apply.peers import Peer
from controller.objects import SubscriptionObject
from controller.runtime.context import ControllerContext
from controller.runtime.request import Reference
from controller.runtime.service import Answer
from fetcher.models import Manifest

_MAX_ROUNDS = 4
_CONCURRENT_PEERS = 16
_MAX_PENDING = 1000
_GROUP_SECONDS = 60
_MAX_GROUPS = 10_000


class _Round(NamedTuple):
    peers: list[Peer]
    not_before: datetime
    changes: int
    """The roster's count when the round began."""
    ended_at: float

    def serves(self, changes: int, not_before: datetime, asked_at: float) -> bool:
        # A failure is shared only with those who waited for it, so that a retry asks again.
        is_usable = self.ended_at >= asked_at or not any(peer.problem for peer in self.peers)
        return is_usable and self.changes == changes and self.not_before >= not_before


@dataclass
class _Group:
    """The Subscriptions on some URLs: the tenants of a namespace, or without one, the admins."""

    urls: frozenset[str]
    namespace: str | None
    not_before: datetime
    """The latest time that anybody has asked for."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    latest: _Round | None = None

    def includes(self, owner: Owner, sources: set[str]) -> bool:
        # If the pruner's Channel is gone and its URL was never recorded, any may share it.
        is_near = not self.urls or not self.urls.isdisjoint(sources)
        namespace = None if owner.cluster_admin else owner.subscription.namespace
        return is_near and namespace == self.namespace


class Surveyor:
    """Implements `Peers` for the workers."""

    def __init__(self, context: ControllerContext, roster: Roster) -> None:
        self._context, self._roster = context, roster
        self._groups: TTLCache[tuple[frozenset[str], str | None], _Group] = TTLCache(
            _MAX_GROUPS, _GROUP_SECONDS
        )

    def find(self, name: str) -> Owner | None:
        return self._roster.find(name)

    async def resolve(self, owner: Owner, not_before: datetime) -> Peer:
        return await self._roster.resolve(owner, not_before)

    async def survey(
        self, asker: Owner, namespaces: Collection[str], not_before: datetime
    ) -> list[Peer]:
        urls = frozenset(self._roster.all_sources(asker.subscription))

        async def ask(moment: datetime) -> list[Peer]:
            groups = [None, *sorted(filter(None, {*namespaces, asker.subscription.namespace}))]
            return [peer for group in groups for peer in await self._shared(urls, group, moment)]

        peers = latest = await ask(not_before)
        for _ in range(_MAX_ROUNDS - 1):
            if len(set(_revisions(latest).values())) <= 1:
                break
            newest = max(answer.seen_at for answer in _answers(latest).values())
            earlier, latest = latest, await ask(newest)
            if _revisions(latest) == _revisions(earlier):
                break
            peers = latest + peers
        else:
            latest = peers  # The source never holds still, so what any round found is spared.
        names = {peer.name for peer in latest}
        # What the others last wanted counts too, since knowing that costs no request.
        others = (state.latest for name, state in self._roster.desired.items() if name not in names)
        return latest + [
            replace(p, problem="") if p.problem else p for p in others if p and self.find(p.name)
        ]

    async def _shared(
        self, urls: frozenset[str], namespace: str | None, not_before: datetime
    ) -> list[Peer]:
        """A round over one group, which may be one that was made for somebody else."""
        group = self._groups.setdefault((urls, namespace), _Group(urls, namespace, not_before))
        group.not_before, asked_at = max(group.not_before, not_before), time.monotonic()
        async with group.lock:
            roster = self._roster
            if group.latest and group.latest.serves(roster.changes, not_before, asked_at):
                return group.latest.peers
            prefix = f"{namespace}/" if namespace else ""
            owners = filter(None, (roster.find(n) for n in roster.desired if n.startswith(prefix)))
            members = [o for o in owners if group.includes(o, roster.all_sources(o.subscription))]
            changes, moment = roster.changes, max(group.not_before, roster.changed_at)
            peers = await self._round(group, members, moment)
            group.latest = _Round(peers, moment, changes, time.monotonic())
            return peers

    async def _round(self, group: _Group, members: list[Owner], not_before: datetime) -> list[Peer]:
        roster, limit = self._roster, asyncio.Semaphore(_CONCURRENT_PEERS)

        async def resolve(owner: Owner) -> Peer:
            async with limit:
                return await roster.resolve(owner, not_before)

        peers = await asyncio.gather(*map(resolve, members))
        by_name, parents = {peer.name: peer for peer in peers}, list(peers)
        # A deliverer on another URL may be in the middle of applying one commit to its children.
        for owner in roster.deliverers(members):
            if (name := str(owner.subscription)) not in by_name:
                state = roster.desired.get(name)
                parents.append((state and state.latest) or await resolve(owner))
        seen: set[str] = set()
        for parent in parents:  # The loop also visits those that it appends.
            for child, given in self._undelivered(parent, by_name):
                is_new = str(child.subscription) not in seen and len(seen) < _MAX_PENDING
                urls = roster.sources(child.subscription, given, access_of(child))
                if is_new and group.includes(child, urls):
                    seen.add(str(child.subscription))
                    pending = await roster.new_desired_state().for_peer(child, not_before, given)
                    peers.append(replace(pending, is_pending=True))
                    parents.append(pending)
        return sorted(peers, key=lambda peer: peer.name)

    def _undelivered(
        self, parent: Peer, resolved: dict[str, Peer]
    ) -> Iterator[tuple[Owner, dict[Reference, Manifest]]]:
        """The Subscriptions in an answer that the cluster lacks in that form, with their inputs."""
        delivery = Delivery(self._roster, parent)
        for name, child in delivery.children.items():
            if live := self._context.local_subscription(name):
                answer = resolved[name].answer if name in resolved else None
                if live.is_deleted or not delivery.changes(live, answer):
                    continue
                metadata = child.manifest["metadata"] | {"uid": live.uid}
                child = SubscriptionObject(child.manifest | {"metadata": metadata})
            owner = self._roster.tenancy.pending_owner(child, parent.owner, delivery.inputs)
            yield owner, delivery.inputs


def _answers(peers: list[Peer]) -> dict[tuple[str, bool], Answer]:
    resolved = (peer for peer in peers if not peer.problem)
    return {(p.name, p.is_pending): p.answer for p in resolved if p.answer}


def _revisions(peers: list[Peer]) -> dict[tuple[str, bool], tuple[str, str | None]]:
    sources = {key: answer.response.source for key, answer in _answers(peers).items()}
    return {key: (it.revision, it.values_revisions) for key, it in sources.items()}
