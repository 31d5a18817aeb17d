"""Shares a fixed number of places, such as render slots, fairly among groups, such as namespaces.

A group alone may take every place. A place that comes free goes to the waiting group that holds
the fewest, so work that is slow or hangs cannot collect them all. Groups may nest: with the path
`(host, repository)`, places are shared among hosts first, and then within each host.

Waiting for a free place is not enough where the holders may take minutes. A newcomer can therefore
displace the latest arrival of a group that holds at least two places more than its own. That
group's oldest holder is never displaced, so every group makes progress.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

Path = tuple[Hashable, ...]
"""A group's name at each level. All paths of one queue have the same length."""


@dataclass(eq=False, slots=True)
class _Group:
    """Dicts serve as ordered sets. The holders include those of the subgroups."""

    subgroups: dict[Hashable, "_Group"] = field(default_factory=dict)
    holders: dict["Place", None] = field(default_factory=dict)
    waiters: dict["Place", None] = field(default_factory=dict)
    """Only innermost groups have any."""
    in_line: dict["_Group", None] = field(default_factory=dict)
    """The subgroups that have waiters, the one that was served longest ago first."""


class Place:
    """One piece of work's claim on a queue. After `release`, it can be taken again."""

    __slots__ = ("granted", "on_displaced", "path", "queue", "taken_at")

    def __init__(
        self, queue: "FairQueue", path: Path, on_displaced: Callable[[], object] = lambda: None
    ) -> None:
        self.queue, self.path, self.on_displaced = queue, path, on_displaced
        self.taken_at: float | None = None
        self.granted: asyncio.Future[None] | None = None

    async def take(self) -> None:
        if self.queue.try_take(self):
            return
        try:
            await self.queue.join_line(self)
        except asyncio.CancelledError:
            self.release()
            raise

    def release(self) -> None:
        self.queue.release(self)


class FairQueue:
    """Use it on one event loop."""

    def __init__(self, places: int) -> None:
        self._places, self._root = places, _Group()
        self.waiting = 0

    @property
    def taken(self) -> int:
        return len(self._root.holders)

    def allows(self, held: int) -> bool:
        """Whether an outermost group that holds so many may take another place now."""
        return self.taken < self._places

    def try_take(self, place: Place) -> bool:
        if not self._may(place):
            return False
        self._hold(place)
        return True

    def take_from_rival(self, place: Place) -> bool:
        """Displace a holder at once, if a group has more than its share."""
        rival = self._rival_of(place.path)
        displaced = next(reversed(rival.holders)) if rival else self._spread_rival_of(place.path)
        if displaced is None:
            return False
        self._remove(displaced)
        self._hold(place)
        displaced.on_displaced()
        return True

    def join_line(self, place: Place) -> asyncio.Future[None]:
        place.granted = asyncio.get_running_loop().create_future()
        groups = self._groups(place.path)
        groups[-1].waiters[place] = None
        for outer, inner in pairwise(groups):
            outer.in_line.setdefault(inner)
        self.waiting += 1
        return place.granted

    def release(self, place: Place) -> None:
        """Give up the place, or the wait for it. It is no error if there is neither."""
        if place.taken_at is None and place.granted is None:
            return
        self._remove(place)
        while (waiter := self._next_waiter()) and self._may(waiter):
            granted = waiter.granted
            self._remove(waiter)
            if granted and not granted.done():
                self._hold(waiter)
                granted.set_result(None)

    def _may(self, place: Place) -> bool:
        own = self._root.subgroups.get(place.path[0])
        return self.allows(len(own.holders) if own else 0)

    def _groups(self, path: Path) -> list[_Group]:
        """The root and each group along the path, which are made if they are missing."""
        groups = [group := self._root]
        for name in path:
            if name not in group.subgroups:
                group.subgroups[name] = _Group()
            groups.append(group := group.subgroups[name])
        return groups

    def _hold(self, place: Place) -> None:
        place.taken_at = time.monotonic()
        groups = self._groups(place.path)
        for group in groups:
            group.holders[place] = None
        for outer, inner in pairwise(groups):
            if inner in outer.in_line:
                outer.in_line[inner] = outer.in_line.pop(inner)

    def _remove(self, place: Place) -> None:
        groups = self._groups(place.path)
        for group in groups:
            group.holders.pop(place, None)
        if place.granted:
            del groups[-1].waiters[place]
            self.waiting -= 1
        place.taken_at = place.granted = None
        for depth in reversed(range(len(place.path))):
            outer, inner = groups[depth : depth + 2]
            if not (inner.waiters or inner.in_line):
                outer.in_line.pop(inner, None)
                if not inner.holders:
                    del outer.subgroups[place.path[depth]]

    def _next_waiter(self) -> Place | None:
        group = _neediest(self._root)
        if group is None:
            return None
        while inner := _neediest(group):
            group = inner
        return next(iter(group.waiters))

    def _rival_of(self, path: Path) -> _Group | None:
        """The innermost group that has to give a place to this path, if any has."""
        for group, own in self._levels(path):
            rival = _largest(group)
            if rival and len(rival.holders) >= own + 2:
                while inner := _largest(rival):
                    rival = inner
                return rival
        return None

    def _spread_rival_of(self, path: Path) -> Place | None:
        """A holder whose innermost name has more than its share, counted over all outer groups.

        Such a tenant holds one place in each of many groups. Only a path whose enclosing group
        holds nothing may displace it, or a group that hangs could grow at its cost.
        """
        if len(list(self._levels(path))) == len(path):
            return None
        held = Counter([place.path[-1] for place in self._root.holders])
        [(name, most)] = held.most_common(1)
        if most < held[path[-1]] + 2:
            return None
        return next(place for place in reversed(self._root.holders) if place.path[-1] == name)

    def _levels(self, path: Path) -> Iterator[tuple[_Group, int]]:
        """Each existing group along the path, with the places that the next one in it holds."""
        group: _Group | None = self._root
        for name in path:
            if group is not None:
                inner = group.subgroups.get(name)
                yield group, len(inner.holders) if inner else 0
                group = inner


class ReservingQueue(FairQueue):
    """For work that cannot be displaced. The places beyond `shared` go only to groups with none."""

    def __init__(self, places: int, shared: int, per_group: int) -> None:
        super().__init__(places)
        self._shared, self._per_group = shared, per_group

    def allows(self, held: int) -> bool:
        if held:
            return held < self._per_group and self.taken < self._shared
        return super().allows(held)


class PreemptiveQueue(FairQueue):
    """For work that can start over. A group loses a place only once it has proved to be slow.

    The displaced holder keeps its place until it has stopped, so the bound is never passed.
    """

    def __init__(self, places: int, slow_seconds: float) -> None:
        super().__init__(places)
        self._slow_seconds = slow_seconds
        self._timer: asyncio.TimerHandle | None = None

    def join_line(self, place: Place) -> asyncio.Future[None]:
        granted = super().join_line(place)
        self._preempt()
        return granted

    def release(self, place: Place) -> None:
        super().release(place)
        self._preempt()

    def _preempt(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiter = self._next_waiter()
        if waiter is None or (rival := self._rival_of(waiter.path)) is None:
            return
        oldest, *_, newest = rival.holders
        left = (oldest.taken_at or 0) + self._slow_seconds - time.monotonic()
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._preempt)
        else:
            newest.on_displaced()


def _neediest(group: _Group) -> _Group | None:
    """Of the subgroups that wait, the one that holds the fewest places."""
    best = None
    for inner in group.in_line:
        if not inner.holders:
            return inner  # Thousands may be in line, but few of them can be holders.
        if best is None or len(inner.holders) < len(best.holders):
            best = inner
    return best


def _largest(group: _Group) -> _Group | None:
    return max(group.subgroups.values(), key=lambda inner: len(inner.holders), default=None)
