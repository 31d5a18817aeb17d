"""Refuses a reply that has the form of the service's answer, but cannot be a true one.

The models in `fetcher.models` check types only. A controller also acts on values: it prunes what an
answer lacks, finds objects by their ids, and sleeps as long as it is told. An answer that breaks
the service's own rules is therefore treated like no answer, and nothing is touched.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from fetcher.client import read_answer
from fetcher.errors import FetcherError, ServiceUnreachable
from fetcher.formats.objects import object_id
from fetcher.models import ResolveRequest, ResolveResponse, Resource

_MAX_RETRY_AFTER_SECONDS = 300
_MAX_REQUEUE_SECONDS = 24 * 3600
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
# Time windows repeat every week. The rest allows for a clock that is set wrongly.
_HORIZON = timedelta(days=366)


def read_checked(
    request: ResolveRequest, status: int, headers: Mapping[str, str], body: bytes
) -> ResolveResponse:
    """Parse the service's reply to `request`. Whatever it holds, only FetcherError is raised."""
    try:
        response = read_answer(status, headers, body)
    except FetcherError as error:
        if not re.fullmatch(r"[A-Za-z0-9]{1,100}", error.code):  # It becomes a status's reason.
            raise _odd("its error code is not a word") from None
        error.retry_after = error.retry_after and min(error.retry_after, _MAX_RETRY_AFTER_SECONDS)
        raise
    except ValueError:
        raise _odd("its error code or its Retry-After cannot be read") from None
    if fault := _fault_in_times(response) or _fault_in_result(response, request.allow_empty):
        raise _odd(fault)
    return response


def _fault_in_times(response: ResolveResponse) -> str | None:
    schedule, latest = response.schedule, datetime.now(UTC) + _HORIZON
    seconds = schedule.requeue_after_seconds
    if seconds is not None and not 0 < seconds <= _MAX_REQUEUE_SECONDS:
        return "requeueAfterSeconds is out of range"
    if schedule.until and not (schedule.blocked and _EARLIEST < schedule.until < latest):
        return "`until` is not the end of a time window"
    moments = response.source.observed_at, response.source.last_observed_at
    if not all(_EARLIEST < moment < latest for moment in moments if moment):
        return "observedAt is out of range"
    return None


def _fault_in_result(response: ResolveResponse, allow_empty: bool) -> str | None:
    if not response.digest:
        return "it has no digest"
    if not (result := response.result):
        return None
    if not (result.resources or allow_empty):
        return "it has no objects"
    if not all(map(_has_true_id, [*result.resources, *result.hooks])):
        return "an object's id does not match its manifest"
    return None


def _has_true_id(resource: Resource) -> bool:
    try:
        return resource.id == object_id(resource.manifest)
    except (AttributeError, KeyError, TypeError):
        return False


def _odd(fault: str) -> ServiceUnreachable:
    return ServiceUnreachable(f"the service's answer cannot be used: {fault}")
