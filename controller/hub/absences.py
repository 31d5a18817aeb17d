"""Decides when a cluster that is missing from a Placement's decisions has really left.

A Placement drops a cluster that goes offline. Acting on that would uninstall an application as soon
as the cluster is back, only to install it again. So such a cluster is waited for while it is
offline, and for a while after, in which the Placement can choose it again.

A Placement's decisions are also written one by one. A cluster that moves between two is in neither
for a moment, even while their sum is right. So its absence must last before it counts.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from controller.hub.fleet import Fleet, is_offline

_SETTLE_SECONDS = 2


class Wait(NamedTuple):
    seconds: float | None
    """None while the cluster is offline, which no timer ends."""
    was_offline: bool


class Absences:
    def __init__(self, fleet: Fleet, grace_seconds: float) -> None:
        self._fleet, self._grace_seconds = fleet, grace_seconds
        self._since: dict[str, float] = {}

    def note(self, absent: Iterable[str]) -> None:
        """Take the names of all clusters that are absent now."""
        now = time.monotonic()
        self._since = {name: self._since.get(name, now) for name in absent}

    def wait_for(self, name: str) -> Wait | None:
        """How long an absent cluster may yet return, or None if it has left."""
        if cluster := self._fleet.cluster(name):
            if is_offline(cluster):
                return Wait(None, was_offline=True)
            since = self._fleet.seconds_since_return(cluster)
            if since is not None and since < self._grace_seconds:
                return Wait(self._grace_seconds - since, was_offline=True)
        left = self._since[name] + _SETTLE_SECONDS - time.monotonic()
        return Wait(left, was_offline=False) if left > 0 else None
