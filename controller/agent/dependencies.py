"""Decides whether a Subscription's changes must wait for those named in its `depends-on`.

A dependency's stored status is not enough. When one commit changes a database and its API, the
database is still ready on the previous commit at the moment that the API asks. So a dependency must
be ready by this process's own watches, and must have no change of its own to come: neither from
the commit that the dependent has seen, nor from changed values, nor from a Subscription that is
delivering it anew. The same goes for all that the dependency needs in turn: its own dependencies,
and the Subscriptions that it delivers.

A tenant may wait for a Subscription in any namespace. Outside its own, it is told the same whether
that one is unready, missing or part of a cycle.
"""

import re
from collections.abc import Callable, Iterable
from datetime import datetime

from controller.agent.deliveries import Delivery
from controller.agent.managed.copy import LOCAL_SUFFIX, HubCopy
from controller.agent.roster import Roster
from controller.agent.standing import CYCLE, Caveat
from controller.apply.applier import ApplyContext
from controller.apply.health import awaited_deliveries, subscription_id
from controller.apply.ownership import Owner
from controller.apply.peers import Peer
from controller.errors import InvalidDependsOn, first_few
from controller.kube.kinds import ObjectId
from controller.objects import DEPENDS_ON, SubscriptionObject, parse_key
from controller.runtime.context import ControllerContext

_NAME = re.compile(r"([a-z0-9-]{1,63}/)?[a-z0-9][a-z0-9.-]{0,252}")
_SEPARATORS = re.compile(r"[,\s\ufeff]+")


def read_dependencies(subscription: SubscriptionObject) -> list[str]:
    """The dependencies as `namespace/name`. Raises InvalidDependsOn if one is not a name."""
    words = list(filter(None, _SEPARATORS.split(subscription.annotation(DEPENDS_ON) or "")))
    for word in words:
        if not _NAME.fullmatch(word):
            raise InvalidDependsOn(
                f"the annotation depends-on has {word[:100]!r}, which is not the name of a "
                "Subscription; write it like `db, platform/ingress`",
            )
    return list(dict.fromkeys("/".join(parse_key(w, subscription.namespace)) for w in words))


class Dependencies:
    """The dependencies of one Subscription, during one pass and the wait that follows it."""

    def __init__(
        self, runtime: ControllerContext, apply: ApplyContext, roster: Roster, owner: Owner
    ) -> None:
        self._runtime, self._apply, self._roster, self._owner = runtime, apply, roster, owner
        self._name, self._names = str(owner.subscription), self._read(owner.subscription)
        self.consulted: set[str] = set()
        """The Subscriptions whose next change may change the verdict. The worker hears of it."""

    def flaw(self) -> Caveat | None:
        """A cycle or a missing dependency, which no waiting will mend."""
        visible = [name for name in self._names if self._may_see(name)]
        if cycle := self._find_cycle(visible):
            message = f"depends-on forms a cycle: {' -> '.join(cycle)}"
            return Caveat(CYCLE, message)
        if missing := [name for name in visible if not self._exists(name)]:
            message = f"depends-on names what does not exist: Subscription {first_few(missing)}"
            return Caveat("DependencyNotFound", message)
        return None

    async def obstacle(self, seen_at: datetime) -> Caveat | None:
        """Why a change that was looked up at `seen_at` must wait, if it must."""
        if flaw := self.flaw():
            return flaw
        trees = {name: self._reachable([name], self._needs) for name in self._names}
        members = dict.fromkeys(member for tree in trees.values() for member in tree)
        late: dict[str, str] = {}  # For each that holds the change, on whose account it does.
        if not any(map(self._is_unready, members)):
            late = {m: sender for m in members if (sender := await self._change_due(m, seen_at))}
        # Readiness is asked again, since it may have changed while the service answered.
        late |= {member: member for member in members if self._is_unready(member)}
        waiting = [self._describe(n, late) for n, tree in trees.items() if late.keys() & tree]
        return Caveat("DependencyNotReady", first_few(waiting, "; ")) if waiting else None

    @property
    def is_undecided(self) -> bool:
        """Whether a Subscription that was consulted has yet to end its first pass in this term."""
        local = filter(self._runtime.local_subscription, self.consulted - {self._name})
        return any(self._roster.readiness(name) is None for name in local)

    def _read(self, subscription: SubscriptionObject) -> list[str]:
        """The dependencies by their names here. On the hub's own cluster, `x` runs as `x-local`."""
        names, find = read_dependencies(subscription), self._runtime.local_subscription
        if not (isinstance(subscription, HubCopy) and subscription.is_twin):
            return names
        twins = {name: name + LOCAL_SUFFIX for name in names}
        return [n if find(n) and not isinstance(find(t), HubCopy) else t for n, t in twins.items()]

    def _may_see(self, name: str) -> bool:
        return self._owner.cluster_admin or parse_key(name)[0] == self._owner.subscription.namespace

    def _consult(self, name: str) -> SubscriptionObject | None:
        self.consulted.add(name)
        self._roster.await_news(self._name, name)
        return self._runtime.local_subscription(name)

    def _exists(self, name: str) -> bool:
        self._consult(name)
        return parse_key(name) in self._runtime.subscriptions.objects

    def _named_by(self, name: str) -> list[str]:
        subscription = self._consult(name)
        try:
            return self._read(subscription) if subscription else []
        except InvalidDependsOn:
            return []  # Its own status says so.

    def _needs(self, name: str) -> list[str]:
        """The dependencies of a Subscription, and the local ones that it delivers."""
        delivered = awaited_deliveries(self._apply, name) if self._consult(name) else []
        return [*self._named_by(name), *filter(self._runtime.local_subscription, delivered)]

    def _may_hold(self, name: str) -> list[str]:
        """All for whom a change of this Subscription may have to wait."""
        members = self._reachable(self._named_by(name), self._needs)
        deliverers = self._roster.deliverers(filter(None, map(self._roster.find, members)))
        return [*members, *(str(deliverer.subscription) for deliverer in deliverers)]

    def _visible_needs(self, name: str) -> list[str]:
        return list(filter(self._may_see, self._needs(name)))

    def _find_cycle(self, starts: list[str]) -> list[str]:
        """The shortest way from this Subscription back to itself, if there is one."""
        came_from = self._reachable(starts, self._visible_needs)
        if self._name not in came_from:
            return []
        way = [self._name]
        while previous := came_from[way[-1]]:
            way.append(previous)
        return [self._name, *reversed(way)]

    @staticmethod
    def _reachable(starts: list[str], edges: Callable[[str], Iterable[str]]) -> dict[str, str]:
        """Search breadth first. Each name that is reached maps to the one before it, if any."""
        came_from, queue = dict.fromkeys(starts, ""), list(starts)
        for name in queue:
            for following in edges(name):
                if following not in came_from:
                    came_from[following] = name
                    queue.append(following)
        return came_from

    def _is_unready(self, name: str) -> bool:
        readiness = self._roster.readiness(name) if self._consult(name) else None
        if not (readiness and readiness.is_ready and self._roster.reporters[name].is_settled):
            return True
        inputs = self._roster.desired[name].requests.references
        ids = [ObjectId(kind.group, kind.name, *key).id for kind, key in inputs]
        return any(map(self._is_being_written, [subscription_id(name), *ids]))

    def _is_being_written(self, id: str) -> bool:
        """Whether another Subscription's rollout has announced a new form of this object."""
        inventories = self._apply.inventories
        for writer in set(inventories.listing(id)) - {self._name}:
            entry = inventories.entry(writer, id)
            is_announced = entry and entry.applied and not entry.applied.state
            if is_announced and inventories.saved(writer).progress and self._consult(writer):
                return True
        return False

    async def _change_due(self, name: str, seen_at: datetime) -> str | None:
        """Who has yet to bring it our source as of `seen_at`: itself, a deliverer, or nobody."""
        child = self._roster.find(name)
        if child is None or await self._unapplied(child, seen_at):
            return name
        for deliverer in self._roster.deliverers([child]):
            peer = await self._unapplied(deliverer, seen_at)
            # A deliverer that may itself be waiting for this Subscription cannot go first.
            if peer and self._name not in self._reachable([peer.name], self._may_hold):
                state = self._roster.desired.get(str(child.subscription))
                answer = state.latest.answer if state and state.latest else None
                is_unknown = not peer.answer or peer.answer.response.source.observed_at < seen_at
                if is_unknown or Delivery(self._roster, peer).changes(child.subscription, answer):
                    return peer.name
            child = deliverer
        return None

    async def _unapplied(self, other: Owner, seen_at: datetime) -> Peer | None:
        """Its answer at `seen_at`, if it follows one of our URLs and has yet to roll that out."""
        name, ours = str(other.subscription), self._roster.sources(self._owner.subscription)
        if ours.isdisjoint(self._roster.sources(other.subscription)):
            return None
        self._consult(name)
        peer = await self._roster.resolve(other, seen_at)
        # After an error, the peer has an earlier answer or none.
        if not (response := peer.answer and peer.answer.response):
            return peer
        # With the rate `off` it takes no commit by itself, so waiting for one would never end.
        if not response.schedule.requeue_after_seconds:
            return None
        is_applied = response.digest == self._apply.inventories.saved(name).digest
        return None if is_applied and response.source.observed_at >= seen_at else peer

    def _describe(self, name: str, late: dict[str, str]) -> str:
        """Why this dependency holds the change: by itself, or by the nearest one that it needs."""
        if not self._may_see(name):
            return f"Subscription {name} is not ready"
        culprit = next((n for n in self._reachable([name], self._visible_needs) if n in late), None)
        if culprit is None:
            return f"Subscription {name} needs one in another namespace that is not ready"
        needed = "" if culprit == name else f", which {name} needs,"
        if (sender := late[culprit]) == culprit:
            return f"Subscription {culprit}{needed} {self._state_of(culprit)}"
        who = f"its deliverer {sender}" if self._may_see(sender) else "its deliverer"
        return f"Subscription {culprit}{needed} may have a change to come from {who}"

    def _state_of(self, name: str) -> str:
        if not self._exists(name):
            return "does not exist"
        if not self._runtime.local_subscription(name):
            return "is not placed on this cluster"
        if not (readiness := self._roster.readiness(name)):
            return "is not ready"
        if readiness.is_ready:
            return "has a change to roll out first"
        return f"is not ready ({readiness.reason})"
