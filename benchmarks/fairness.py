"""One tenant's healthy chart, while other tenants' sources hang or their charts are slow.

Every sample is a chart in a repository of its own, so it is looked up, fetched and rendered. The
other tenants ask again after each answer, so that their load lasts through all the samples.
"""

import asyncio
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial

import orjson

from benchmarks import crowd, ours, report
from benchmarks.apps import App
from benchmarks.contender import Wanted, WrongAnswer
from benchmarks.lab import Lab
from benchmarks.report import Options, Row, Table, amount, verdict
from tests.support.objects import chart, cm, under

_SAMPLES = 5
_HANGING = 1000
_HANGING_BRANCHES = 20
_HANGING_NAMESPACES = 50
# Not Gitea's address, since hosts are what the service shares its fetches between.
_HANGING_HOST = "127.0.0.2"
_SLOW_CHARTS = 12
_SLOW_TEMPLATE = "{{ range until 3000 }}{{ range until 3000 }}{{ $_ := add . 1 }}{{ end }}{{ end }}"
_HEAD_START_SECONDS = 2
_GIVE_UP_SECONDS = 20
_TARGET = 3

Neighbours = Callable[[ours.Ours], AbstractAsyncContextManager[None]]


class Unanswered(Exception):
    """The healthy chart was refused, or took too long."""


def measure(lab: Lab, options: Options) -> Table:
    crowd.allow_many_sockets()
    charts = [_publish(lab, App(f"healthy-{number}", "helm")) for number in range(_SAMPLES + 1)]
    hanging, slow_url = round(_HANGING * options.scale), _publish_slow_chart(lab)
    alone = _median_seconds(lab, charts, lambda _: nullcontext())
    rows: list[Row] = [["Alone", amount(alone * 1000, "ms"), "", "", ""]]
    neighbours: dict[str, Neighbours] = {
        f"Beside {hanging:,} requests on two hanging repositories": partial(_hanging, hanging),
        f"Beside another namespace's {_SLOW_CHARTS} slow charts": partial(_slow, slow_url),
    }
    for label, load in neighbours.items():
        try:
            seconds = _median_seconds(lab, charts, load)
            cells = [amount(seconds * 1000, "ms"), f"{seconds / alone:.2f}"]
            rows.append([label, *cells, f"≤ {_TARGET}", verdict(seconds <= _TARGET * alone)])
        except Unanswered as error:
            rows.append([label, str(error), "", f"≤ {_TARGET}", verdict(False)])
    header = [f"A healthy chart, median of {_SAMPLES}", "Time", "Ratio", "Target", "Result"]
    return Table(header, rows)


def _publish(lab: Lab, app: App) -> Wanted:
    return Wanted(app.name, lab.gitea.repository(app.files(0), name=app.name).url, app)


def _publish_slow_chart(lab: Lab) -> str:
    repository = lab.gitea.repository(name="slow")
    files = chart("slow", template=_SLOW_TEMPLATE + "\n" + cm("{{ .Release.Name }}"))
    repository.commit(under(App("slow", "helm").folder, files))
    lab.publish(repository)
    return str(repository.url)


def _median_seconds(lab: Lab, charts: list[Wanted], neighbours: Neighbours) -> float:
    """The first chart is not timed. It pays for what a new process does only once."""

    async def sample_all(server: ours.Ours) -> list[float]:
        await _time_chart(server, charts[0])
        async with neighbours(server):
            return [await _time_chart(server, wanted) for wanted in charts[1:]]

    with ours.started(lab.new_folder()) as server:
        times = asyncio.run(sample_all(server))
    report.progress("healthy chart: " + ", ".join(amount(it * 1000, "ms") for it in times))
    return statistics.median(times)


async def _time_chart(server: ours.Ours, wanted: Wanted) -> float:
    body = _encoded(wanted)
    with crowd.Caller(server.service) as caller:
        began = time.perf_counter()
        try:
            reply = await asyncio.wait_for(caller.resolve(body), _GIVE_UP_SECONDS)
        except TimeoutError:
            raise Unanswered(f"no answer in {_GIVE_UP_SECONDS} s") from None
        seconds = time.perf_counter() - began
    if reply.status > 500:
        raise Unanswered(f"status {reply.status}")
    names = reply.status == 200 and [it["metadata"]["name"] for it in server.objects(reply.body)]
    if not wanted.app or names != [wanted.name] * wanted.app.objects:
        raise WrongAnswer(f"{wanted.name}: {reply.body[:500]!r}")
    return seconds


@asynccontextmanager
async def _hanging(count: int, server: ours.Ours) -> AsyncIterator[None]:
    """The Git server accepts connections, and never answers."""
    connections: list[asyncio.StreamWriter] = []
    silent = await asyncio.start_server(lambda _, it: connections.append(it), _HANGING_HOST, 0)
    url = f"http://{_HANGING_HOST}:{silent.sockets[0].getsockname()[1]}"
    requests = [
        Wanted(
            f"app-{number}",
            f"{url}/{number % 2}.git",
            App(f"app-{number}", "plain"),
            revision=f"branch-{number // 2 % _HANGING_BRANCHES}",
            namespace=f"unlucky-{number % _HANGING_NAMESPACES}",
        )
        for number in range(count)
    ]
    try:
        async with _asking(server, [itertools.repeat(it) for it in requests], {502, 503, 504}):
            if not connections:
                raise WrongAnswer("no request has reached the hanging server")
            yield
    finally:
        silent.close()
        for connection in connections:
            connection.close()


def _slow(url: str, server: ours.Ours) -> AbstractAsyncContextManager[None]:
    """Each request names another release, so none is answered from the cache."""
    releases = (
        Wanted(f"slow-{number}", url, App("slow", "helm"), namespace="greedy")
        for number in itertools.count()
    )
    return _asking(server, [releases] * _SLOW_CHARTS, {200, 503, 504})


@asynccontextmanager
async def _asking(
    server: ours.Ours, callers: Sequence[Iterator[Wanted]], statuses: set[int]
) -> AsyncIterator[None]:
    """Each caller sends its requests one after another, until the block ends."""

    async def ask(requests: Iterator[Wanted]) -> None:
        with crowd.Caller(server.service) as caller:
            for wanted in requests:
                reply = await caller.resolve(_encoded(wanted))
                if reply.status not in statuses:
                    raise WrongAnswer(f"{wanted.name}: {reply.body[:500]!r}")
                await asyncio.sleep(0 if reply.status == 200 else reply.retry_after)

    tasks = [asyncio.create_task(ask(requests)) for requests in callers]
    try:
        await asyncio.sleep(_HEAD_START_SECONDS)
        waiting = await asyncio.to_thread(server.service.metric, "requests_waiting")
        report.progress(f"{waiting:,.0f} of the other tenants' {len(tasks):,} requests wait")
        if not waiting:
            raise WrongAnswer("the other tenants put no load on the service")
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


def _encoded(wanted: Wanted) -> bytes:
    return orjson.dumps(ours.body_for(wanted) | {"maxAgeSeconds": None})
