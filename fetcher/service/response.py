"""A resolved request, and the JSON that the caller gets for it."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import orjson

from fetcher.models import Notice, Polling
from fetcher.plan import Plan
from fetcher.plan.targets import ChannelTarget
from fetcher.shape import Shaped
from fetcher.sources.session import SessionReport
from fetcher.text import encodable

RESULT_OPENING = b'{"result":'
"""With a result and `Resolution.json_after_result`, this makes up a `ResolveResponse`."""

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


class Resolution(NamedTuple):
    """A result, with the channel that served it and the pins that it rests on."""

    plan: Plan
    target: ChannelTarget
    shaped: Shaped
    sources: SessionReport

    @property
    def secondary(self) -> bool:
        return self.target is not self.plan.targets[0]

    @property
    def degraded(self) -> bool:
        """Whether it may lag behind the primary channel, so that a caller must not prune by it."""
        return self.sources.stale or self.secondary

    @property
    def observed_at(self) -> int:
        return min(pin.system_time for _, pin in self.sources.pinned)

    @property
    def revision(self) -> str:
        return self.sources.pinned[0].pin.revision.name

    @property
    def values(self) -> list[dict[str, str]]:
        """The `source.values` of the answer."""
        if not self.plan.values_channels:
            return []
        pins = {(state.source.identity, state.selector): pin for state, pin in self.sources.pinned}
        return [
            {"channel": it.channel, "ref": it.ref, "revision": pins[it.key].revision.name}
            for it in self.plan.values_channels
            if it.key in pins
        ]

    def is_known(self, polling: Polling) -> bool:
        """Whether the caller has this answer already."""
        values = polling.known_values_revisions
        return (
            self.shaped.is_known(polling)
            and polling.known_revision in (None, "", self.revision)
            and (not values or values == ",".join(it["revision"] for it in self.values))
        )

    def to_json(self, polling: Polling) -> bytes:
        """Write a `ResolveResponse`. Pydantic would parse the cached result again to do so."""
        result = None if self.is_known(polling) else orjson.Fragment(self.shaped.result)
        return _dumps(self._envelope() | {"result": result})

    def json_after_result(self) -> bytes:
        """The end of a response that begins with its result, so that the beginning is shared."""
        return b"," + _dumps(self._envelope()).removeprefix(b"{")

    def _envelope(self) -> dict[str, Any]:
        schedule, _ = self.plan.schedule_rules.at(datetime.now(UTC))
        pinned, failures, stale = self.sources
        outages = [Notice(code=error.code, message=error.detail) for error in failures.values()]
        of_sources = [notice for _, pin in pinned for notice in pin.revision.warnings]
        newest = max(pin.system_time for _, pin in pinned) if len(pinned) > 1 else 0
        return {
            "digest": self.shaped.digest,
            "resultDigest": self.shaped.result_digest,
            "source": {
                "type": self.target.source.type,
                "channel": self.target.channel,
                "secondary": self.secondary,
                "stale": stale,
                "revision": self.revision,
                **({"tag": encodable(tag)} if (tag := pinned[0].pin.revision.tag) else {}),
                **({"values": values} if (values := self.values) else {}),
                "observedAt": _EPOCH + self.observed_at * _MICROSECOND,
                **({"lastObservedAt": _EPOCH + newest * _MICROSECOND} if newest else {}),
                **({"inputsDigest": self.shaped.inputs_digest} if self.plan.inputs_only else {}),
            },
            "schedule": {
                "blocked": schedule.blocked,
                "reason": schedule.reason,
                "until": schedule.until,
                "requeueAfterSeconds": schedule.requeue_after_seconds,
            },
            "warnings": [*self.plan.warnings, *outages, *of_sources, *self.shaped.warnings],
            **({"inputs": self._inputs()} if self.plan.explain else {}),
        }

    def _inputs(self) -> list[dict[str, Any]]:
        """The revisions are this answer's, since a cached result outlives those that it read."""
        pinned = {(it.state.source.identity, it.state.selector): it for it in self.sources.pinned}
        inputs = []
        for key, paths in self.shaped.explanation:
            state, pin = pinned[key]
            inputs.append(
                {
                    "type": state.source.type,
                    "url": encodable(str(state.source)),
                    "ref": encodable(pin.revision.ref),
                    "revision": pin.revision.name,
                    "paths": orjson.Fragment(paths),
                }
            )
        return inputs


def _dumps(response: dict[str, Any]) -> bytes:
    return orjson.dumps(response, default=vars, option=orjson.OPT_UTC_Z)
