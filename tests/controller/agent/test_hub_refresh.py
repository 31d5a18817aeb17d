"""A refresh abandons a running hook, so each request for one must count exactly once."""

import pytest

from controller.agent.managed.copy import Sent, join, updated
from controller.objects import MANUAL_REFRESH, SubscriptionObject


@pytest.mark.parametrize(
    ("in_work", "on_cluster", "counted"),
    [
        pytest.param("122", "112", "122", id="the work comes first"),
        pytest.param("112", "122", "122", id="the live copy comes first"),
        pytest.param("111", "1x1", "1xx", id="the work agent undoes a local one"),
        pytest.param("1122", "1xx2", "1x22", id="the hub's follows a local one"),
        pytest.param("1--", "11x", "11x", id="the hub drops the annotation"),
    ],
)
def test_a_refresh_counts_once(in_work, on_cluster, counted):
    """Each character is the annotation's value at one step, and `-` is none."""
    record, seen = None, ""
    for hubs, own in zip(in_work, on_cluster, strict=True):
        names = {"namespace": "team", "name": "app"}
        marks = {MANUAL_REFRESH: hubs.strip("-")}
        sent = Sent(**names, labels={}, annotations=marks, spec={}, terms=None)
        live = {"metadata": names | {"uid": "1", "annotations": {MANUAL_REFRESH: own}}}
        record = updated(record, SubscriptionObject(live), sent)
        seen += join(live, record).annotation(MANUAL_REFRESH)
    assert seen == counted
