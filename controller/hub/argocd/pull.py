"""The pull controller: keeps a work for each labelled Application, on the cluster that it names.

This module watches, and says which Application needs a pass. `pull_pass` makes the pass.

An Application gets no finalizer of ours, since an ApplicationSet would remove it again and again.
Instead each work names its Application, and a work whose Application is gone gets a pass too. That
also finds what was deleted while no controller ran.
"""

from collections.abc import Callable
from operator import attrgetter

from controller.hub import argocd_pull
from controller.hub.argocd import pull_work
from controller.hub.argocd.pull_context import PullContext
from controller.hub.argocd.pull_pass import make_pass
from controller.hub.fleet import Fleet
from controller.hub.options import HubOptions
from controller.hub.owned import OwnedInformer
from controller.kube import ocm
from controller.kube.api import Api
from controller.kube.informer import Informer
from controller.kube.kinds import APPLICATION, Kind
from controller.objects import Key, annotations_of, parse_key
from controller.runtime.context import ControllerContext
from controller.runtime.queue import Outcome, PassQueue

_WORKERS = 8


class _Applications(Informer):
    """The labelled ones of a namespace. While they are not listed, that namespace gets no pass."""

    def __init__(self, api: Api, namespace: str, on_listed: Callable[[], None]) -> None:
        labelled = {"labelSelector": argocd_pull.PULL_LABEL}
        super().__init__(api, APPLICATION, namespace=namespace, selectors=labelled)
        self._on_listed = on_listed

    async def load(self) -> None:
        await super().load()
        self._on_listed()


class PullController:
    def __init__(self, options: HubOptions, runtime: ControllerContext, fleet: Fleet) -> None:
        api = runtime.api
        self._applications = {
            namespace: _Applications(api, namespace, self._add_all)
            for namespace in sorted(options.argocd_namespaces)
        }
        self._works = OwnedInformer(
            api, ocm.WORK, pull_work.read, pull_work.SELECTORS, attrgetter("application")
        )
        self._context = PullContext(options, api, fleet, self._works)
        # Applications of one name in several namespaces may want the same copy on a cluster. So
        # the queue holds bare names, and those Applications take turns.
        self._queue = PassQueue("application", self._make_passes, runtime.metrics)

    async def run(self) -> None:
        self._works.on_news = lambda application: self._queue.add(parse_key(application)[1])
        for informer in self._applications.values():
            informer.on_change = lambda kind, key, version: self._queue.add(key[1])
        await self._queue.run(_WORKERS, [self._works], list(self._applications.values()))

    def note_change(self, kind: Kind, key: Key) -> None:
        if kind != ocm.MANAGED_CLUSTER:
            return
        for informer in self._applications.values():
            for (_, name), application in informer.objects.items():
                if annotations_of(application).get(argocd_pull.CLUSTER) == key[1]:
                    self._queue.add(name)
        for cluster, name in self._works.objects:
            if cluster == key[1] and (work := self._works.find((cluster, name))):
                self._queue.add(parse_key(work.application)[1])

    def _add_all(self) -> None:
        listed = (key for informer in self._applications.values() for key in informer.objects)
        for _, name in [*listed, *map(parse_key, self._works.owners())]:
            self._queue.add(name)

    async def _make_passes(self, name: str) -> Outcome:
        self._works.require_current()
        outcomes = [
            await make_pass(
                self._context, (namespace, name), informer.objects.get((namespace, name))
            )
            for namespace, informer in self._applications.items()
            if informer.is_current
        ]
        return Outcome.of_all(outcomes)
