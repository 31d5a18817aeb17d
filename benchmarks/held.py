"""Many different Subscriptions, held by `waitSeconds` on one repository.

Each Subscription has its own name and its own folder. A first service tells their digests. Then
they all ask a new service, whose caches are empty, to hold them, as reconcilers do after it has
restarted. Once they are held, the service is watched at rest, and then single apps are changed and
announced by a webhook. A tenth of the Subscriptions go through the same steps for comparison.
"""

import asyncio
import hmac
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from benchmarks import apps, bulk, crowd, ours, report
from benchmarks.apps import App
from benchmarks.contender import Wanted, WrongAnswer, once_each
from benchmarks.lab import Lab
from benchmarks.report import Options, Row, Table, amount, verdict
from fetcher.models import Manifest
from fetcher.settings import Settings

_SUBSCRIPTIONS = 10_000
_PER_NAMESPACE = 20
_ARRIVAL_SECONDS = 10
_GIVE_UP_SECONDS = 120
_WAIT_SECONDS = 300
_POLL_SECONDS = Settings.model_fields["max_age_seconds"].default
_REST_SECONDS = 2.3 * _POLL_SECONDS  # Two polls, with their jitter.
_WEBHOOKS = 5
_SECRET = "bench"


@dataclass
class Subscription:
    app: App
    body: Manifest
    digest: str = ""
    expected: "asyncio.Future[bytes] | None" = None
    """Set while its app is being changed. Any other answer is wrong."""


@dataclass
class Figures:
    held: int = 0
    seconds_to_hold: float = 0
    cpu_to_hold: float = 0
    refusals: int = 0
    threads: int = 0
    cores_at_rest: float = 0
    look_ups_at_rest: int = 0
    resident_mib: float = 0
    peak_mib: float = 0
    webhook_seconds: list[float] = field(default_factory=list)
    probe_while_arriving: float = 0
    probe_while_pushing: float = 0


class Fleet:
    """The repository, and what each Subscription knows of it."""

    def __init__(self, lab: Lab, count: int) -> None:
        self._lab, self._release = lab, 0
        self._repository = bulk.repository_in(lab.gitea, "held")
        self.url: str = self._repository.url
        every_app = [App(f"app-{number:05}", "small") for number in range(count)]
        files = (file for app in every_app for file in app.files(0).items())
        bulk.import_commits(self._repository.path, [files])
        lab.publish(self._repository)
        self.subscriptions = [self._subscription(*pair) for pair in enumerate(every_app)]
        self._learn_digests()

    def release(self, app: App) -> bytes:
        """Push a change to the app, and return the text by which an answer shows it."""
        self._release += 1
        self._repository.commit(app.files(self._release))
        self._lab.publish(self._repository)
        return f":{apps.image_tag(self._release)}".encode()

    def _subscription(self, number: int, app: App) -> Subscription:
        namespace = f"team-{number // _PER_NAMESPACE}"
        body = ours.body_for(Wanted(app.name, self.url, app, namespace=namespace))
        return Subscription(app, body | {"maxAgeSeconds": None})

    def _learn_digests(self) -> None:
        with ours.started(self._lab.new_folder()) as server:
            _, replies = once_each([server.prepare_body(it.body) for it in self.subscriptions])
            for subscription, reply in zip(self.subscriptions, replies, strict=True):
                names = [it["metadata"]["name"] for it in server.objects(reply)]
                if names != [subscription.app.name] * subscription.app.objects:
                    raise WrongAnswer(f"{subscription.app.name} has the objects {names}")
                subscription.digest = orjson.loads(reply)["digest"]


class Trial:
    """These Subscriptions on one new service."""

    def __init__(self, fleet: Fleet, count: int, server: ours.Ours) -> None:
        self._fleet, self._subscriptions = fleet, fleet.subscriptions[:count]
        self._server, self._usage = server, server.usage
        self._service: Any = server.service
        self._figures = Figures()

    async def run(self) -> Figures:
        async with asyncio.TaskGroup() as group:
            step = _ARRIVAL_SECONDS / len(self._subscriptions)
            callers = [
                group.create_task(self._keep_held(subscription, number * step))
                for number, subscription in enumerate(self._subscriptions)
            ]
            await self._arrive()
            if self._figures.held == len(self._subscriptions):
                await self._rest()
                await self._push()
            self._figures.resident_mib = self._usage.resident_mib()
            self._figures.peak_mib = self._usage.peak_mib()
            for caller in callers:
                caller.cancel()
        return self._figures

    async def _keep_held(self, subscription: Subscription, delay: float) -> None:
        """Ask as a reconciler does: again after each answer, and after a 503 when told to."""
        await asyncio.sleep(delay)
        with crowd.Caller(self._service) as caller:
            while True:
                polling = {"knownDigest": subscription.digest, "waitSeconds": _WAIT_SECONDS}
                began = time.monotonic()
                reply = await caller.resolve(orjson.dumps(subscription.body | polling))
                if reply.status == 503:
                    self._figures.refusals += 1
                    await asyncio.sleep(reply.retry_after)
                else:
                    _take_answer(subscription, reply, time.monotonic() - began)

    async def _arrive(self) -> None:
        began, cpu = time.monotonic(), self._usage.cpu_seconds()
        async with crowd.probing(self._service) as delays:
            self._figures.held = await self._await_all_held()
        self._figures.seconds_to_hold = time.monotonic() - began
        self._figures.cpu_to_hold = self._usage.cpu_seconds() - cpu
        self._figures.probe_while_arriving = max(delays)
        report.progress(f"{self._figures.held:,} held after {self._figures.seconds_to_hold:.1f} s")

    async def _rest(self) -> None:
        look_ups = await asyncio.to_thread(self._server.look_ups)
        began, cpu = time.monotonic(), self._usage.cpu_seconds()
        await asyncio.sleep(_REST_SECONDS)
        self._figures.cores_at_rest = (self._usage.cpu_seconds() - cpu) / (time.monotonic() - began)
        self._figures.look_ups_at_rest = await asyncio.to_thread(self._server.look_ups) - look_ups
        self._figures.threads = self._usage.server.num_threads()

    async def _push(self) -> None:
        """Each change is to another app. They are spread evenly over the order of arrival."""
        times, step = self._figures.webhook_seconds, len(self._subscriptions) // _WEBHOOKS
        async with crowd.probing(self._service) as delays:
            for attempt in range(4 * _WEBHOOKS):
                changed = self._subscriptions[len(times) * step + attempt % step]
                if (seconds := await self._deliver(changed)) is not None:
                    report.progress(f"webhook to answer: {amount(seconds * 1000, 'ms')}")
                    times.append(seconds)
                if await self._await_all_held() != len(self._subscriptions):
                    raise WrongAnswer("not every Subscription is held again after a push")
                if len(times) == _WEBHOOKS:
                    break
        self._figures.probe_while_pushing = max(delays)

    async def _deliver(self, changed: Subscription) -> float | None:
        """The seconds from webhook to answer, or None if a regular poll may have come first."""
        changed.expected = answer = asyncio.get_running_loop().create_future()
        look_ups = await asyncio.to_thread(self._server.look_ups)
        sign = await asyncio.to_thread(self._fleet.release, changed.app)
        polled = await asyncio.to_thread(self._server.look_ups) != look_ups or answer.done()
        began = time.perf_counter()
        await self._announce()
        reply = await asyncio.wait_for(answer, _GIVE_UP_SECONDS)
        seconds = time.perf_counter() - began
        if sign not in reply:
            raise WrongAnswer("the answer after the webhook does not show the push")
        return None if polled else seconds

    async def _announce(self) -> None:
        push = {"ref": "refs/heads/main", "repository": {"clone_url": self._fleet.url}}
        event = orjson.dumps(push)
        headers = {"X-Gitea-Signature": hmac.new(_SECRET.encode(), event, "sha256").hexdigest()}
        with crowd.Caller(self._service) as caller:
            if (reply := await caller.call("POST /v1/webhook", headers, event)).status >= 300:
                raise WrongAnswer(f"the webhook was refused: {reply.body!r}")

    async def _await_all_held(self) -> int:
        """Return how many are held, once all are or the time is up."""
        end = time.monotonic() + _GIVE_UP_SECONDS
        while True:
            await asyncio.sleep(0.25)
            held = int(await asyncio.to_thread(self._service.metric, "requests_held"))
            if held == len(self._subscriptions) or time.monotonic() > end:
                return held


def _take_answer(subscription: Subscription, reply: crowd.Reply, seconds: float) -> None:
    digest = orjson.loads(reply.body).get("digest")
    if reply.status == 200 and digest == subscription.digest and seconds > _WAIT_SECONDS - 1:
        return
    if reply.status != 200 or digest == subscription.digest or not subscription.expected:
        raise WrongAnswer(f"{subscription.app.name} was not held: {reply.body[:500]!r}")
    subscription.expected.set_result(reply.body)
    subscription.digest, subscription.expected = digest, None


def measure(lab: Lab, options: Options) -> Table:
    crowd.allow_many_sockets()
    count = max(10 * _WEBHOOKS, round(_SUBSCRIPTIONS * options.scale))
    fleet = Fleet(lab, count)
    many, few = (_run_trial(lab, fleet, it) for it in (count, count // 10))
    header = ["Held Subscriptions", f"{count:,}", f"{count // 10:,}", "Target", "Result"]
    return Table(header, list(_rows(count, many, few)))


def _run_trial(lab: Lab, fleet: Fleet, count: int) -> Figures:
    with ours.started(lab.new_folder(), webhook_secret=_SECRET) as server:
        report.progress(f"holding {count:,}, in process {server.usage.server.pid}")
        return asyncio.run(Trial(fleet, count, server).run())


def _rows(count: int, many: Figures, few: Figures) -> Iterator[Row]:
    def both(figure: str, unit: str = "", factor: int = 1) -> list[str]:
        return [amount(getattr(side, figure) * factor, unit) for side in (many, few)]

    all_held = many.held == count and few.held == count // 10
    yield ["Held", *both("held"), "all", verdict(all_held)]
    arrival = f"Time until then, asking within {_ARRIVAL_SECONDS} s"
    yield [arrival, *both("seconds_to_hold", "s"), "", ""]
    yield ["CPU until then", *both("cpu_to_hold", "s"), "", ""]
    yield ["Answers of 503", *both("refusals"), "0", verdict(not many.refusals + few.refusals)]
    yield ["Slowest /healthz until then", *both("probe_while_arriving", "ms", 1000), "", ""]
    small = verdict(all_held and many.resident_mib < 500)
    yield ["Resident memory", *both("resident_mib", "MiB"), "< 500 MiB", small]
    yield ["Resident memory, peak", *both("peak_mib", "MiB"), "", ""]
    if not (many.webhook_seconds and few.webhook_seconds):
        yield ["At rest, and from webhook to answer", "not measured", "", "", verdict(False)]
        return
    idle = verdict(many.cores_at_rest < 0.1)
    yield ["CPU at rest", *both("cores_at_rest", "core"), "< 0.1 core", idle]
    shared = verdict(1 <= many.look_ups_at_rest <= 3)
    yield [f"Look-ups in {_REST_SECONDS:.0f} s", *both("look_ups_at_rest"), "1 to 3", shared]
    yield ["Threads", *both("threads"), "< 10 more", verdict(many.threads - few.threads < 10)]
    slow, quick = (statistics.median(side.webhook_seconds) for side in (many, few))
    times = [amount(seconds * 1000, "ms") for seconds in (slow, quick)]
    label = f"From webhook to the changed answer, median of {len(many.webhook_seconds)}"
    yield [label, *times, "< 1 s", verdict(slow < 1)]
    yield ["The same, ratio", f"{slow / quick:.2f}", "", "≤ 2", verdict(slow <= 2 * quick)]
    yield ["Slowest /healthz meanwhile", *both("probe_while_pushing", "ms", 1000), "", ""]
