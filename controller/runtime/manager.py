"""Runs a controller: opens its connections, feeds it changes, and stops it on a signal.

The manager first lists Subscriptions, Channels, Secrets, ConfigMaps and CRDs, and reads discovery.
A wrong kubeconfig or a missing CRD therefore ends the command at once, with advice. From then on
the informers retry by themselves, and an outage of the API server does not end the process.

The controller starts only when every list is complete, because it decides who owns an object by
which Subscriptions exist. It is told of each existing Subscription, and then of every change.

SIGTERM and SIGINT cancel all tasks without waiting for their work. A controller must be able to
resume after a crash in any case, so there is no separate way to shut down.
"""

import asyncio
import signal
import ssl
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Protocol

import httpx2
import structlog

from controller.errors import ReconcileError
from controller.kube.api import Api, ApiError
from controller.kube.config import connect
from controller.kube.discovery import Discovery
from controller.kube.informer import Informer
from controller.kube.kinds import CHANNEL, CONFIG_MAP, CRD, SECRET, SUBSCRIPTION, Kind
from controller.kube.pool import ConnectionPool
from controller.objects import Key
from controller.runtime.context import ControllerContext, RuntimeOptions
from controller.runtime.waiting import Interrupted, interruptible
from fetcher.client import request_headers
from fetcher.errors import InvalidRequest

log = structlog.get_logger()


class Controller(Protocol):
    def on_change(self, kind: Kind, key: Key, version: str) -> None:
        """React to a change of a Subscription, Channel, Secret or ConfigMap, without blocking.

        `version` is the object's new resourceVersion, or empty if it was deleted.
        """


ControllerFactory = Callable[[ControllerContext, asyncio.TaskGroup], Controller]
"""Builds a controller, which must start its tasks in the given group."""


async def run(options: RuntimeOptions, make_controller: ControllerFactory) -> None:
    """Run a controller until the process gets SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with (
        aclosing(_connect_to_service(options)) as service_pool,
        aclosing(connect(options.kubeconfig, options.kube_context)) as cluster_pool,
    ):
        api = Api(cluster_pool)
        context = ControllerContext(
            options=options,
            api=api,
            service_pool=service_pool,
            discovery=Discovery(api, options.cluster_name),
            subscriptions=Informer(api, SUBSCRIPTION),
            channels=Informer(api, CHANNEL),
        )
        with suppress(Interrupted):
            await interruptible(stop, _run_controller(context, make_controller))


def _connect_to_service(options: RuntimeOptions) -> ConnectionPool:
    try:
        request_headers(options.token, options.token_file)
    except (OSError, UnicodeError) as error:
        raise InvalidRequest(f"cannot read FETCHER_TOKEN_FILE ({options.token_file})") from error
    try:
        trust = ssl.create_default_context(cafile=options.server_ca)
    except OSError as error:
        raise InvalidRequest(f"cannot read FETCHER_SERVER_CA ({options.server_ca})") from error
    # An idle connection is dropped early, so that a request is not sent on one that the service,
    # or a proxy before it, is just closing.
    return ConnectionPool(verify=trust, limits=httpx2.Limits(keepalive_expiry=3))


async def _run_controller(context: ControllerContext, make_controller: ControllerFactory) -> None:
    secrets, config_maps, crds = (
        Informer(context.api, kind, versions_only=True) for kind in (SECRET, CONFIG_MAP, CRD)
    )
    informers = [context.subscriptions, context.channels, secrets, config_maps, crds]
    await _fill_caches(informers, context.discovery)
    async with asyncio.TaskGroup() as tasks:
        controller = make_controller(context, tasks)
        for informer in informers:
            informer.on_change = controller.on_change
            tasks.create_task(informer.run())
        crds.on_change = lambda kind, key, version: context.discovery.invalidate()
        for key, manifest in context.subscriptions.objects.items():
            controller.on_change(SUBSCRIPTION, key, manifest["metadata"]["resourceVersion"])
        log.info("watching", subscriptions=len(context.subscriptions.objects))


async def _fill_caches(informers: list[Informer], discovery: Discovery) -> None:
    try:
        for informer in informers:
            await informer.load()
        await discovery.refresh()
    except ReconcileError as error:
        raise InvalidRequest(error.message) from error
    except ApiError as error:
        if error.code == 404:
            advice = "the Channel and Subscription CRDs are missing; apply deploy/crds"
            raise InvalidRequest(advice) from error
        raise InvalidRequest(f"the API server refused the reconciler: {error.text}") from error
