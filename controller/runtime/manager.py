"""Watches the cluster, and keeps one worker running for each Subscription."""

import asyncio
import signal
import ssl
from contextlib import aclosing, suppress

import httpx2
import structlog

from controller.agent.worker import Worker
from controller.errors import Failure
from controller.kube.api import Api, ApiError
from controller.kube.config import connect
from controller.kube.discovery import Discovery
from controller.kube.informer import Key, Mirror
from controller.kube.kinds import CHANNEL, CONFIG_MAP, CRD, SECRET, SUBSCRIPTION, Kind
from controller.kube.pool import Lanes
from controller.objects import Subscription
from controller.options import Options
from controller.runtime.context import Shared
from controller.runtime.waiting import Interrupted, unless
from fetcher.client import request_headers
from fetcher.errors import InvalidRequest

log = structlog.get_logger()


async def run(options: Options) -> None:
    """Until SIGTERM or SIGINT. Work that they cut short is taken up at the next start."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with (
        aclosing(_connect_to_service(options)) as service,
        aclosing(connect(options.kubeconfig, options.context)) as cluster,
    ):
        api = Api(cluster)
        discovery = Discovery(api, options.cluster_name)
        mirrors = Mirror(api, SUBSCRIPTION), Mirror(api, CHANNEL)
        with suppress(Interrupted):
            await unless(stop, Reconciler(Shared(options, api, service, discovery, *mirrors)).run())


def _connect_to_service(options: Options) -> Lanes:
    try:
        request_headers(options.token, options.token_file)
    except (OSError, UnicodeError) as error:
        raise InvalidRequest(f"cannot read FETCHER_TOKEN_FILE ({options.token_file})") from error
    try:
        trust = ssl.create_default_context(cafile=options.server_ca)
    except OSError as error:
        raise InvalidRequest(f"cannot read FETCHER_SERVER_CA ({options.server_ca})") from error
    # uvicorn closes a connection that has been idle for 5 s.
    return Lanes(verify=trust, limits=httpx2.Limits(keepalive_expiry=3))


class Reconciler:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._workers: dict[Key, tuple[Worker, asyncio.Task[None]]] = {}
        self._tasks = asyncio.TaskGroup()
        others = [Mirror(shared.api, k, versions_only=True) for k in (SECRET, CONFIG_MAP, CRD)]
        self._mirrors = [shared.subscriptions, shared.channels, *others]

    async def run(self) -> None:
        await self._load()
        async with self._tasks:
            for mirror in self._mirrors:
                mirror.on_change = self._notice
                self._tasks.create_task(mirror.follow())
            for key in self._shared.subscriptions.objects:
                self._assign(key)
            log.info("watching", subscriptions=len(self._workers))

    async def _load(self) -> None:
        try:
            for mirror in self._mirrors:
                await mirror.load()
            await self._shared.discovery.refresh()
        except Failure as failure:
            raise InvalidRequest(failure.message) from failure
        except ApiError as error:
            if error.code == 404:
                advice = "the Channel and Subscription CRDs are missing; apply deploy/crds"
                raise InvalidRequest(advice) from error
            raise InvalidRequest(f"the API server refused the reconciler: {error.text}") from error

    def _notice(self, kind: Kind, key: Key, version: str) -> None:
        if kind is SUBSCRIPTION:
            self._assign(key)
        elif kind is CRD:
            self._shared.discovery.outdate()
        else:
            for worker, _ in self._workers.values():
                if worker.inputs.are_outdated_by((kind, key), version):
                    worker.wake()

    def _assign(self, key: Key) -> None:
        manifest = self._shared.subscriptions.objects.get(key)
        subscription = Subscription(manifest) if manifest else None
        if key in self._workers:
            worker, task = self._workers[key]
            if subscription and subscription.uid == worker.subscription.uid:
                worker.update(subscription)
                return
            task.cancel()
            del self._workers[key]
        if subscription:
            worker = Worker(self._shared, subscription)
            self._workers[key] = worker, self._tasks.create_task(worker.run())
