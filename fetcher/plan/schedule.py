"""When a Subscription may be applied, and how often it is polled."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fetcher.errors import InvalidRequest
from fetcher.formats.objects import PAUSE_LABEL, is_true
from fetcher.models import Notice, Schedule
from fetcher.plan.ocm import Channel, Hours, Subscription, TimeWindow

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = re.compile(r"(0?[0-9]|1[0-2]):([0-5][0-9]) ?([AP])M", re.IGNORECASE)
_MINUTES_A_DAY = 24 * 60


@dataclass(frozen=True)
class Window:
    blocks_inside: bool
    zone: ZoneInfo
    days: frozenset[int]
    minutes: tuple[tuple[int, int], ...]

    def at(self, now: datetime) -> tuple[bool, datetime | None]:
        """Return whether the window blocks at `now`, and when that next changes, if ever."""
        inside_until = now
        for start, end in self._spans(now):
            if start > inside_until:
                if inside_until == now:
                    return not self.blocks_inside, start
                return self.blocks_inside, inside_until
            inside_until = max(inside_until, end)
        return (inside_until > now) == self.blocks_inside, None

    def _spans(self, now: datetime) -> list[tuple[datetime, datetime]]:
        """The window's start and end times for the next two weeks, in UTC.

        Minutes are added in local time, so that the hours follow daylight saving.
        """
        today = datetime.combine(now.astimezone(self.zone).date(), time(), self.zone)
        days = (today + timedelta(days=offset) for offset in range(15))
        return sorted(
            (_after(day, start), _after(day, end))
            for day in days
            if day.weekday() in self.days
            for start, end in self.minutes
            if start < end
        )


def _after(midnight: datetime, minutes: int) -> datetime:
    return (midnight + timedelta(minutes=minutes)).astimezone(UTC)


@dataclass(frozen=True)
class ScheduleRules:
    """What decides a Subscription's `Schedule`: its pause label, time window and polling rate."""

    paused: bool
    window: Window | None
    requeue_seconds: int | None

    def at(self, now: datetime) -> tuple[Schedule, datetime | None]:
        """Return the schedule at `now`, and the time at which its `blocked` next changes."""
        blocked, change = self.window.at(now) if self.window and not self.paused else (False, None)
        if not blocked:
            return self._outside_blocking_window, change
        update = {"blocked": True, "reason": "TimeWindow", "until": change}
        return self._outside_blocking_window.model_copy(update=update), change

    @cached_property
    def _outside_blocking_window(self) -> Schedule:
        """Nearly every answer has this schedule, so it is built once."""
        return Schedule(
            blocked=self.paused,
            reason="Paused" if self.paused else None,
            until=None,
            requeue_after_seconds=self.requeue_seconds,
        )


def read_schedule_rules(
    subscription: Subscription, channel: Channel, is_git: bool, warnings: list[Notice]
) -> ScheduleRules:
    rates = {"high": 120, "medium": 180 if is_git else 900, "low": 3600, "off": None}
    rate = channel.metadata.annotation("reconcile-rate").lower() or "medium"
    if rate not in rates:
        message = f"the reconcile rate {rate!r} is not one of {', '.join(rates)}; medium is used"
        warnings.append(Notice(code="UnknownReconcileRate", message=message))
        rate = "medium"
    if subscription.metadata.annotation("reconcile-rate").lower() == "off":
        rate = "off"
    paused = is_true(subscription.metadata.labels.get(PAUSE_LABEL))
    return ScheduleRules(paused, _window(subscription.spec.timewindow, warnings), rates[rate])


def _window(spec: TimeWindow, warnings: list[Notice]) -> Window | None:
    kind = spec.windowtype.lower() or "active"
    if kind not in ("active", "blocked"):
        raise _invalid_field("windowtype", spec.windowtype, "active or blocked")
    try:
        zone = ZoneInfo(spec.location or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        raise _invalid_field(
            "location", spec.location, "an IANA zone such as Europe/Paris"
        ) from None
    if not spec.daysofweek and not spec.hours:
        return None
    days = frozenset(map(_weekday, spec.daysofweek or _DAYS))
    spans = [_span(hours, warnings) for hours in spec.hours] or [(0, _MINUTES_A_DAY)]
    return Window(kind == "blocked", zone, days, _merge_overlapping(spans))


def _merge_overlapping(spans: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """Merge overlapping spans. That bounds their number, since every answer loops over them."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return tuple(joined)


def _weekday(name: str) -> int:
    if name.strip().lower() not in _DAYS:
        raise _invalid_field("daysofweek", name, "a day such as Monday")
    return _DAYS.index(name.strip().lower())


def _span(hours: Hours, warnings: list[Notice]) -> tuple[int, int]:
    start, end = _minute(hours.start), _minute(hours.end) or _MINUTES_A_DAY
    if start > end:
        message = (
            f"the hours {hours.start} to {hours.end} are read as {hours.end} to {hours.start}; "
            "to span midnight, give two ranges"
        )
        warnings.append(Notice(code="HoursSwapped", message=message))
    return min(start, end), max(start, end)


def _minute(text: str) -> int:
    if not (clock := _CLOCK.fullmatch(text.strip())):
        raise _invalid_field("hours", text, "a time such as 9:00AM")
    return (int(clock[1]) % 12 + 12 * (clock[3].upper() == "P")) * 60 + int(clock[2])


def _invalid_field(field: str, value: str, wanted: str) -> InvalidRequest:
    return InvalidRequest(f"spec.timewindow.{field}: {value!r} is not {wanted}")
