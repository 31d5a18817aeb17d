"""A resolved Subscription, and its form on the wire."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import orjson

from fetcher.models import Notice
from fetcher.plan import Plan
from fetcher.plan.targets import ChannelTarget
from fetcher.shape import Shaped
from fetcher.sources.pins import Name, Pin

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


@dataclass(frozen=True, slots=True)
class Answer:
    plan: Plan
    target: ChannelTarget
    shaped: Shaped
    pinned: list[tuple[Name, Pin]]
    """The channel's own comes first."""
    stale: bool
    outages: list[Notice]

    @property
    def secondary(self) -> bool:
        return self.target is not self.plan.targets[0]

    @property
    def degraded(self) -> bool:
        return self.stale or self.secondary

    @property
    def observed_at(self) -> int:
        return min(pin.observed_at for _, pin in self.pinned)

    def to_json(self, known_digest: str | None) -> bytes:
        """A `ResolveResponse`, written by hand since a cached answer does little else."""
        schedule, _ = self.plan.timetable.at(datetime.now(UTC))
        of_sources = [notice for _, pin in self.pinned for notice in pin.revision.warnings]
        unchanged = known_digest == self.shaped.digest
        response = {
            "digest": self.shaped.digest,
            "source": {
                "type": self.target.source.type,
                "channel": self.target.channel,
                "secondary": self.secondary,
                "stale": self.stale,
                "revision": self.pinned[0][1].revision.name,
                "observedAt": _EPOCH + self.observed_at * _MICROSECOND,
            },
            "schedule": {
                "blocked": schedule.blocked,
                "reason": schedule.reason,
                "until": schedule.until,
                "requeueAfterSeconds": schedule.requeue_after_seconds,
            },
            "warnings": [*self.plan.warnings, *self.outages, *of_sources, *self.shaped.warnings],
            "result": None if unchanged else orjson.Fragment(self.shaped.result),
        }
        return orjson.dumps(response, default=vars, option=orjson.OPT_UTC_Z)
