"""Runs a controller: opens its connections, feeds it changes, and stops it on a signal.

The manager first checks the set-up, so a wrong kubeconfig or a missing CRD ends the command at
once, with advice. From then on everything is retried, and no outage or odd reply ends the process.

It then stands by until it is the leader (see `election`). Each term as leader starts afresh, with a
new controller and new lists of Subscriptions, Channels, Secrets, ConfigMaps and CRDs, because
another replica may have changed anything in the meantime. The controller starts only when every
list is complete, because it decides who owns an object by which Subscriptions exist. It is told of
each existing Subscription, and then of every change.

If asked to, it serves probes and metrics from before the check until the end (see `status_server`).

SIGTERM and SIGINT cancel all tasks without waiting for their work. A controller must be able to
resume after a crash in any case, so there is no separate way to shut down.
"""

import asyncio
import signal
import ssl
import traceback
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

import httpx2
import structlog

from controller.errors import ReconcileError
from controller.kube.api import Api, ApiError
from controller.kube.config import connect, verify_like_go
from controller.kube.discovery import Discovery
from controller.kube.informer import Informer, OptionalInformer
from controller.kube.kinds import CHANNEL, CONFIG_MAP, CRD, SECRET, SUBSCRIPTION, Kind
from controller.kube.pool import ConnectionPool
from controller.kube.rotating import RotatingPool
from controller.objects import Key
from controller.runtime.context import ControllerContext, RuntimeOptions
from controller.runtime.election import Election
from controller.runtime.metrics import Metrics
from controller.runtime.startup import check_set_up
from controller.runtime.status_server import StatusServer
from controller.runtime.token_secret import obtain_token
from controller.runtime.waiting import Interrupted, interruptible
from fetcher.client import request_headers
from fetcher.errors import InvalidRequest

log = structlog.get_logger()

_MAX_DELAY_SECONDS = 15


class Controller(Protocol):
    def on_change(self, kind: Kind, key: Key, version: str) -> None:
        """React to a change of a Subscription, Channel, Secret, ConfigMap or CRD, without blocking.

        `version` is the object's new resourceVersion, or empty if it was deleted. For a CRD,
        discovery has already been invalidated, so the next look-up of a kind sees the change.
        """


ControllerFactory = Callable[[ControllerContext, asyncio.TaskGroup], Controller]
"""Builds a controller, which must start its tasks in the given group. It is called each term."""


async def run(options: RuntimeOptions, make_controller: ControllerFactory) -> None:
    """Run a controller until the process gets SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with suppress(Interrupted):
        await interruptible(stop, _run(options, make_controller))


async def _run(options: RuntimeOptions, make_controller: ControllerFactory) -> None:
    connect_to_cluster = partial(connect, options.kubeconfig, options.kube_context)
    metrics = Metrics()
    status = StatusServer(metrics)
    async with AsyncExitStack() as stack:
        if options.status_address:
            await stack.enter_async_context(status.listening(*options.status_address))
        service_pool = await stack.enter_async_context(aclosing(_connect_to_service(options)))
        cluster_pool = await stack.enter_async_context(aclosing(connect_to_cluster()))
        hub_pool = None
        if options.hub_kubeconfig:  # Only the file is checked, since the hub may be down.
            rotating = RotatingPool(options.hub_kubeconfig, "--hub-kubeconfig")
            hub_pool = await stack.enter_async_context(aclosing(rotating))
        # Discovery outlives a term, since it remembers the kinds of an aggregated API that is down.
        discovery = Discovery(Api(cluster_pool), options.cluster_name)
        kinds = SUBSCRIPTION, *([] if hub_pool else [CHANNEL]), SECRET, CONFIG_MAP, CRD
        await check_set_up(Api(cluster_pool), kinds, discovery, options.lease)
        if options.token_secret:
            token = await obtain_token(Api(cluster_pool), options.token_secret)
            options = replace(options, token=token, token_file=None)
        status.is_ready = True

        def new_context(fence: Callable[[], None]) -> ControllerContext:
            api = Api(cluster_pool, fence=fence)
            return ControllerContext(
                options=options,
                api=api,
                service_pool=service_pool,
                discovery=discovery,
                subscriptions=Informer(api, SUBSCRIPTION),
                channels=(OptionalInformer if hub_pool else Informer)(api, CHANNEL),
                metrics=metrics,
                hub=Api(hub_pool, fence=fence) if hub_pool else None,
            )

        async def lead(fence: Callable[[], None]) -> None:
            await _keep_running(partial(new_context, fence), make_controller)

        if options.lease:
            election = Election(connect_to_cluster(), options.lease)
            log.info("watching", lease="/".join(options.lease), identity=election.identity)
            await election.run(lead)
        else:
            log.info("watching")
            await lead(lambda: None)


def _connect_to_service(options: RuntimeOptions) -> ConnectionPool:
    try:
        request_headers(options.token, options.token_file)
    except (OSError, UnicodeError) as error:
        raise InvalidRequest(f"cannot read FETCHER_TOKEN_FILE ({options.token_file})") from error
    try:
        trust = verify_like_go(ssl.create_default_context(cafile=options.server_ca))
    except OSError as error:
        raise InvalidRequest(f"cannot read FETCHER_SERVER_CA ({options.server_ca})") from error
    # An idle connection is dropped early, so that a request is not sent on one that the service,
    # or a proxy before it, is just closing.
    return ConnectionPool(verify=trust, limits=httpx2.Limits(keepalive_expiry=3))


async def _keep_running(
    new_context: Callable[[], ControllerContext], make_controller: ControllerFactory
) -> None:
    """Run the controller until cancelled. If it cannot start, or it fails, start a new one."""
    delay = 0.25
    while True:
        try:
            await _run_controller(new_context(), make_controller)
        except (ApiError, ReconcileError) as error:
            log.warning("cannot fill the caches", cause=str(error))
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            # The exception's own text is left out, because it may quote a manifest.
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("defect", error=type(error).__name__, traceback=frames)
        await asyncio.sleep(delay := min(delay * 2, _MAX_DELAY_SECONDS))


async def _run_controller(context: ControllerContext, make_controller: ControllerFactory) -> None:
    secrets, config_maps, crds = (
        Informer(context.api, kind, versions_only=True) for kind in (SECRET, CONFIG_MAP, CRD)
    )
    informers = [context.subscriptions, context.channels, secrets, config_maps, crds]
    for informer in informers:
        await informer.load()
    await context.discovery.refresh()
    async with AsyncExitStack() as stack:
        stack.enter_context(context.metrics.leading(context.api.fence))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        controller = make_controller(context, tasks)

        def on_crd_change(kind: Kind, key: Key, version: str) -> None:
            context.discovery.invalidate()
            if isinstance(context.channels, OptionalInformer):
                context.channels.note_crd_change()
            controller.on_change(kind, key, version)

        for informer in informers:
            informer.on_change = on_crd_change if informer is crds else controller.on_change
            tasks.create_task(informer.run())
        for key, manifest in context.subscriptions.objects.items():
            controller.on_change(SUBSCRIPTION, key, manifest["metadata"]["resourceVersion"])
        log.info("leading", subscriptions=len(context.subscriptions.objects))
