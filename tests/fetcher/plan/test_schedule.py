from datetime import UTC, datetime, timedelta

import pytest

from fetcher.plan import make_plan
from fetcher.settings import Settings
from tests.support.objects import OCM, cm, request

OFFICE = {"hours": [{"start": "9:00AM", "end": "5:00PM"}], "daysofweek": ["Monday", "friday"]}
LUNCH = [{"start": "12:00PM", "end": "1:00PM"}]
NIGHT = {"hours": [{"start": "10:00PM", "end": "12:00AM"}, {"start": "12:00AM", "end": "2:00AM"}]}


@pytest.fixture
def repo(git):
    return git.repository({"a.yaml": cm("a")})


def utc(text):
    return text and datetime.fromisoformat(f"2026-{text}+00:00")


# 2026-03-02 is a Monday, and Paris moves its clocks on the 29th.
@pytest.mark.parametrize(
    ("window", "now", "blocked", "change"),
    [
        (OFFICE, "03-02T08:59", True, "03-02T09:00"),
        (OFFICE, "03-02T09:00", False, "03-02T17:00"),
        (OFFICE, "03-02T17:00", True, "03-06T09:00"),
        (OFFICE | {"windowtype": "blocked"}, "03-02T12:00", True, "03-02T17:00"),
        (OFFICE | {"location": "Europe/Paris"}, "03-27T17:00", True, "03-30T07:00"),
        (OFFICE | {"location": "Asia/Tokyo"}, "03-01T23:59", True, "03-02T00:00"),
        (NIGHT | {"windowtype": "blocked"}, "03-02T23:00", True, "03-03T02:00"),
        ({"daysofweek": ["Saturday", "Sunday"]}, "03-07T10:00", False, "03-09T00:00"),
        ({"hours": [{"start": "12:30PM", "end": "1:00AM"}]}, "03-02T00:30", True, "03-02T01:00"),
        ({"hours": [{"start": "12:00AM", "end": "12:00AM"}]}, "03-02T00:30", False, None),
        ({"hours": [{"start": "1:00AM", "end": "1:00AM"}]}, "03-02T00:30", True, None),
        ({"hours": OFFICE["hours"] * 2 + LUNCH}, "03-02T12:30", False, "03-02T17:00"),
        ({"windowtype": "blocked"}, "03-02T00:30", False, None),
    ],
)
def test_time_windows(window, now, blocked, change):
    body = request("Git", "http://never-contacted.test/a.git", spec={"timewindow": window})
    schedule, next_change = make_plan(body, "", 0, ["git"], Settings()).schedule_rules.at(utc(now))
    assert (schedule.blocked, next_change) == (blocked, utc(change))
    assert schedule.until == (utc(change) if blocked else None)


def test_a_blocked_subscription_is_still_resolved(service, repo):
    later = (datetime.now(UTC) + timedelta(days=3)).replace(hour=1, minute=0, second=0)
    window = {"daysofweek": [f"{later:%A}"], "hours": [{"start": "2:00PM", "end": "1:00AM"}]}
    answer = service.resolve(repo.request(spec={"timewindow": window}))
    until = f"{later:%Y-%m-%dT%H:%M:%S}Z"
    expected = {"blocked": True, "reason": "TimeWindow", "until": until, "requeueAfterSeconds": 180}
    assert (answer["schedule"], answer.warnings, answer.data) == (
        expected,
        ["HoursSwapped"],
        {"a": "1"},
    )
    paused = service.resolve(repo.request(labels={"subscription-pause": "true"}))
    assert (paused["schedule"]["reason"], paused["digest"]) == ("Paused", answer["digest"])


@pytest.mark.parametrize(
    "window",
    [
        {"location": "Mars/Olympus"},
        {"location": "../etc"},
        {"location": "Europe"},
        {"windowtype": "open"},
        {"daysofweek": ["Mon"]},
        {"hours": [{"start": "17:00", "end": "9:00PM"}]},
    ],
)
def test_a_window_that_does_not_parse(service, repo, window):
    detail = service.refusal(repo.request(spec={"timewindow": window}), "InvalidRequest")
    assert f"spec.timewindow.{next(iter(window))}" in detail


def test_reconcile_rates(service, source):
    medium = 180 if source.kind == "git" else 900
    for rate, own, seconds in [
        ("", "", medium),
        ("High", "", 120),
        ("low", "high", 3600),
        ("off", "", None),
        ("high", "off", None),
        ("hourly", "", medium),
    ]:
        body = source.request(at={"reconcile-rate": own}, maxAgeSeconds=3600)
        body["channels"][0]["metadata"]["annotations"] = {f"{OCM}/reconcile-rate": rate}
        assert service.resolve(body)["schedule"]["requeueAfterSeconds"] == seconds
