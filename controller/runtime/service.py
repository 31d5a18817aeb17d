"""The controllers' client for the service's `POST /v1/resolve`."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime

import httpx2

from controller.kube.pool import describe_failure, read_body
from controller.runtime.answer_checks import read_checked
from controller.runtime.context import ControllerContext
from fetcher.client import no_answer, request_headers
from fetcher.errors import FetcherError, Overloaded, ServiceUnreachable
from fetcher.models import ResolveRequest, ResolveResponse, Result

_MAX_HOLD_SECONDS = 300
_MAX_AGE_SECONDS = 3600
_ANSWER_SECONDS = 300
_MAX_ANSWER_BYTES = 512 << 20


@dataclass(frozen=True)
class Answer:
    """A response of the service, with its request and its manifests."""

    request: ResolveRequest
    response: ResolveResponse
    result: Result
    """Always set. If the response omits it because the digest was known, it is the earlier one."""

    @property
    def degradation(self) -> str:
        """Why the answer may lag behind the primary source, as a status's reason, if it may."""
        source = self.response.source
        return "Stale" if source.stale else "Secondary" if source.secondary else ""

    @property
    def degraded(self) -> bool:
        """Whether the answer may lag behind the primary source, so that nothing may be pruned."""
        return bool(self.degradation)

    @property
    def seen_at(self) -> datetime:
        """Another answer that is no older than this has every commit that this one has.

        During an outage it is the oldest look-up, since no peer could get a later one.
        """
        source = self.response.source
        return (not source.stale and source.last_observed_at) or source.observed_at

    def needs_pass_after(self, earlier: "Answer") -> bool:
        """Whether this answer differs from `earlier` in a way that calls for a reconcile pass."""
        return (
            self.response.digest != earlier.response.digest
            or self.response.result_digest != earlier.response.result_digest
            or self.response.schedule.blocked != earlier.response.schedule.blocked
            or self.degraded != earlier.degraded
            or self.request.known_revision not in (None, self.response.source.revision)
            or self.request.known_values_revisions
            not in (None, self.response.source.values_revisions)
        )


class ServiceClient:
    """Resolves one Subscription, and remembers its latest answer.

    It sends the known digests, so that unchanged manifests are not transferred again. It also sends
    the time of the newest look-up as `notBefore`, so that no replica answers from an older one.
    """

    def __init__(self, context: ControllerContext) -> None:
        self._options, self._pool = context.options, context.service_pool
        self._url = f"{context.options.server.rstrip('/')}/v1/resolve"
        self._latest: Answer | None = None
        self._not_before: datetime | None = None

    def advance_not_before(self, moment: datetime | None) -> None:
        """From now on, accept no answer that was looked up before this moment."""
        self._not_before = max(filter(None, (self._not_before, moment)), default=None)

    async def resolve(self, request: ResolveRequest, **changes: object) -> Answer:
        """Send the request, with the fields in `changes` replaced."""
        request = request.model_copy(update=changes)
        known = self._latest
        polling = {
            "known_digest": known and known.response.digest,
            "known_result_digest": (known and known.response.result_digest) or None,
            "not_before": self._not_before,
        }
        response = await self._post(request.model_copy(update=polling))
        if response.result:
            answer = Answer(request, response, response.result)
        elif known and known.response.digest == response.digest:
            answer = Answer(request, response, known.result)
        else:
            raise ServiceUnreachable("the service's answer has no result")
        self.advance_not_before(response.source.observed_at)
        self._latest = answer
        return answer

    async def await_change(self, answer: Answer, seconds: float, poll_seconds: float) -> None:
        """Long-poll until the answer differs, resolving fails, or the time is up."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            # Ask at most once a second, even if the service answers at once.
            next_call = time.monotonic() + min(left, 1)
            try:
                later = await self.resolve(
                    answer.request,
                    wait_seconds=min(left, _MAX_HOLD_SECONDS),
                    max_age_seconds=min(poll_seconds, _MAX_AGE_SECONDS),
                )
                if later.needs_pass_after(answer):
                    return
            except Overloaded as error:
                next_call += min(left, error.retry_after or 5)
            except FetcherError:
                deadline = 0
            await asyncio.sleep(max(0, next_call - time.monotonic()))

    async def _post(self, request: ResolveRequest) -> ResolveResponse:
        content = request.model_dump_json().encode()
        try:
            async with (
                asyncio.timeout(_ANSWER_SECONDS + request.wait_seconds),
                self._pool.acquire() as client,
                client.stream(
                    "POST",
                    self._url,
                    content=content,
                    headers=request_headers(self._options.token, self._options.token_file),
                    timeout=httpx2.Timeout(30, read=None),
                ) as response,
            ):
                body = await read_body(response, _MAX_ANSWER_BYTES)
        except Exception as error:
            # On an odd reply, httpx and the libraries below it raise more than httpx's own errors.
            raise no_answer(self._url, OSError(describe_failure(error))) from error
        return read_checked(request, response.status_code, response.headers, body)
