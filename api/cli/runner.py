"""Resolves a command's requests, in this process or at a service."""

import asyncio
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import orjson

from api import memory
from api.cli.local import WorkingCopies
from api.cli.revisions import Request
from fetcher.client import Client
from fetcher.errors import FetcherError
from fetcher.metrics import Trace
from fetcher.models import ResolveRequest, ResolveResponse
from fetcher.plan.ocm import parse
from fetcher.service.resolver import Resolver
from fetcher.settings import Settings

_AT_ONCE = 8

AnswerOrError = ResolveResponse | FetcherError
Resolve = Callable[[Request], Awaitable[ResolveResponse]]
Attempt = Callable[[Request], Awaitable[AnswerOrError]]
Value = TypeVar("Value")
_Counting = Callable[[], AbstractContextManager[None]]


@dataclass(frozen=True)
class CommandRunner:
    settings: Settings
    server: str | None
    reveal_secrets: bool = False
    copies: WorkingCopies = field(default_factory=WorkingCopies)

    def resolve_all(self, requests: list[Request]) -> list[AnswerOrError]:
        """Give each request's answer or error, in order."""
        return self.run(lambda attempt: asyncio.gather(*map(attempt, requests)))

    def run(self, work: Callable[[Attempt], Awaitable[Value]]) -> Value:
        """Run work that makes its requests as it goes. On a terminal it shows progress."""
        memory.collect_less()
        with _progress() as counting:
            return asyncio.run(self._run(work, counting))

    def resolving(self) -> AbstractAsyncContextManager[Resolve]:
        """A context that gives a function which resolves one request."""
        return self._at_server(self.server) if self.server else self._in_process()

    async def _run(self, work: Callable[[Attempt], Awaitable[Value]], counting: _Counting) -> Value:
        limit = asyncio.Semaphore(_AT_ONCE)
        # The command sees every push that came before it, and its requests share their look-ups.
        freshness = {"notBefore": datetime.now(UTC).isoformat(), "maxAgeSeconds": 60}

        async def attempt(request: Request) -> AnswerOrError:
            with counting():
                async with limit:
                    try:
                        return await resolve(request | freshness)
                    except FetcherError as error:
                        return self.copies.reworded(request, error)

        async with self.resolving() as resolve:
            return await work(attempt)

    @asynccontextmanager
    async def _in_process(self) -> AsyncIterator[Resolve]:
        wrap = partial(self.copies.wrap, self.settings) if self.copies else None
        resolver = Resolver(
            self.settings,
            reveal_secrets=self.reveal_secrets,
            wrap_backends=wrap,
            reads_on_loop=True,
        )

        async def resolve(request: Request) -> ResolveResponse:
            plan, polling = await resolver.plan(request, trace := Trace())
            resolution = await resolver.resolve(plan, polling, trace)
            return ResolveResponse.model_validate(orjson.loads(resolution.to_json(polling)))

        async with resolver.running():
            yield resolve

    @asynccontextmanager
    async def _at_server(self, server: str) -> AsyncIterator[Resolve]:
        settings = self.settings
        token = settings.token.get_secret_value() if settings.token else None
        with Client(
            server, token=token, token_file=settings.token_file, ca_file=settings.server_ca
        ) as client:
            yield lambda request: asyncio.to_thread(
                client.resolve, parse(ResolveRequest, request, "the request")
            )


@contextmanager
def _progress() -> Iterator[_Counting]:
    """Gives a context manager within which a request counts as under way."""
    if not sys.stderr.isatty():
        yield nullcontext
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn

    columns = SpinnerColumn(), "Resolving", MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar, begun = progress.add_task("", total=None), itertools.count(1)

        @contextmanager
        def counting() -> Iterator[None]:
            progress.update(bar, total=next(begun))
            yield
            progress.advance(bar)

        yield counting
