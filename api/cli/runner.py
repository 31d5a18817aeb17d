"""Resolves a command's requests, in this process or at a service."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn

from fetcher.client import Client
from fetcher.errors import FetcherError
from fetcher.metrics import Trace
from fetcher.models import ResolveRequest, ResolveResponse
from fetcher.plan.ocm import parse
from fetcher.service.resolver import Resolver
from fetcher.settings import Settings

_AT_ONCE = 8

Request = dict[str, Any]
AnswerOrError = ResolveResponse | FetcherError
Resolve = Callable[[Request], Awaitable[ResolveResponse]]


@dataclass(frozen=True)
class CommandRunner:
    settings: Settings
    server: str | None
    reveal_secrets: bool = False

    def resolve_all(self, requests: list[Request]) -> list[AnswerOrError]:
        """Give each request's answer or error, in order. On a terminal it shows progress."""
        console = Console(stderr=True)
        columns = SpinnerColumn(), "Resolving", MofNCompleteColumn()
        quiet = not console.is_terminal
        with Progress(*columns, console=console, transient=True, disable=quiet) as progress:
            bar = progress.add_task("", total=len(requests))
            return asyncio.run(self._resolve_all(requests, lambda: progress.advance(bar)))

    def resolving(self) -> AbstractAsyncContextManager[Resolve]:
        """A context that gives a function which resolves one request."""
        return self._at_server(self.server) if self.server else self._in_process()

    async def _resolve_all(
        self, requests: list[Request], tick: Callable[[], None]
    ) -> list[AnswerOrError]:
        limit = asyncio.Semaphore(_AT_ONCE)
        # The command sees every push that came before it, and its requests share their look-ups.
        freshness = {"notBefore": datetime.now(UTC).isoformat(), "maxAgeSeconds": 60}

        async def one(resolve: Resolve, request: Request) -> AnswerOrError:
            async with limit:
                try:
                    return await resolve(request | freshness)
                except FetcherError as error:
                    return error
                finally:
                    tick()

        async with self.resolving() as resolve:
            return await asyncio.gather(*(one(resolve, request) for request in requests))

    @asynccontextmanager
    async def _in_process(self) -> AsyncIterator[Resolve]:
        resolver = Resolver(self.settings, reveal_secrets=self.reveal_secrets)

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
