"""One Subscription's calls to the service."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime

import httpx2

from controller.runtime.context import Shared
from fetcher.client import no_answer, read_answer, request_headers
from fetcher.errors import FetcherError, Overloaded, ServiceUnreachable
from fetcher.models import ResolveRequest, ResolveResponse, Result

_MAX_HOLD_SECONDS = 300
_MAX_AGE_SECONDS = 3600
_ANSWER_SECONDS = 300


@dataclass(frozen=True)
class Answer:
    request: ResolveRequest
    response: ResolveResponse
    result: Result
    """Also where the response has none, because its digest was known."""

    @property
    def degraded(self) -> bool:
        """It may lag behind the real source, so what it lacks must not be deleted."""
        return self.response.source.stale or self.response.source.secondary

    @property
    def gist(self) -> tuple[str, bool, bool]:
        return self.response.digest, self.response.schedule.blocked, self.degraded


class Resolver:
    def __init__(self, shared: Shared) -> None:
        self._options, self._lanes = shared.options, shared.service
        self._url = f"{shared.options.server.rstrip('/')}/v1/resolve"
        self._by_is_upgrade: dict[bool, Answer] = {}
        self._not_before: datetime | None = None

    def never_before(self, moment: datetime | None) -> None:
        self._not_before = max(filter(None, (self._not_before, moment)), default=None)

    async def resolve(self, request: ResolveRequest, **changes: object) -> Answer:
        request = request.model_copy(update=changes)
        known = self._by_is_upgrade.get(request.is_upgrade)
        polling = {"known_digest": known and known.response.digest, "not_before": self._not_before}
        response = await self._post(request.model_copy(update=polling))
        if response.result:
            answer = Answer(request, response, response.result)
        elif known and known.response.digest == response.digest:
            answer = Answer(request, response, known.result)
        else:
            raise ServiceUnreachable("the service's answer has no result")
        self.never_before(response.source.observed_at)
        self._by_is_upgrade[request.is_upgrade] = answer
        return answer

    async def await_change(self, answer: Answer, seconds: float, poll_seconds: float) -> None:
        """Hold requests open until the answer differs, resolving fails, or the time is up."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            # However soon the service answers, it is asked only once a second.
            next_call = time.monotonic() + min(left, 1)
            try:
                later = await self.resolve(
                    answer.request,
                    wait_seconds=min(left, _MAX_HOLD_SECONDS),
                    max_age_seconds=min(poll_seconds, _MAX_AGE_SECONDS),
                )
                if later.gist != answer.gist:
                    return
            except Overloaded as error:
                next_call += min(left, error.retry_after or 5)
            except FetcherError:
                deadline = 0
            await asyncio.sleep(max(0, next_call - time.monotonic()))

    async def _post(self, request: ResolveRequest) -> ResolveResponse:
        try:
            async with self._lanes.take() as client:
                response = await client.post(
                    self._url,
                    content=request.model_dump_json().encode(),
                    headers=request_headers(self._options.token, self._options.token_file),
                    timeout=httpx2.Timeout(30, read=_ANSWER_SECONDS + request.wait_seconds),
                )
        except (httpx2.HTTPError, OSError) as error:
            raise no_answer(self._url, error) from error
        return read_answer(response.status_code, response.headers, response.content)
