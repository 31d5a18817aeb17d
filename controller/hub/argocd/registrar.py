"""The GitOpsCluster controller: keeps Argo CD's Secret for each cluster of a Placement.

Several GitOpsClusters may choose one cluster, and share its Secret. So each pass looks at all of
them, and a `Registration` does the work in each of Argo CD's namespaces.
"""

import asyncio
from datetime import UTC, datetime

import structlog

from controller.errors import NotRegistered
from controller.hub.absences import Absences
from controller.hub.argocd.logins import Logins
from controller.hub.argocd.registration import Registration, Request
from controller.hub.fleet import Fleet, is_offline
from controller.hub.options import HubOptions
from controller.kube import ocm
from controller.kube.api import ignoring
from controller.kube.informer import Informer
from controller.kube.kinds import SECRET, Kind
from controller.objects import Key, annotations_of, key_of, labels_of
from controller.runtime.context import ControllerContext
from controller.runtime.events import timestamp
from controller.runtime.queue import Outcome, PassQueue
from fetcher.formats.objects import json_digest

log = structlog.get_logger()

_ALL = "all"
# Changes come in bursts, such as a Placement's status and its decisions.
_GATHER_SECONDS = 0.1


class Registrar:
    def __init__(self, options: HubOptions, runtime: ControllerContext, fleet: Fleet) -> None:
        self._options, self._api, self._fleet = options, runtime.api, fleet
        self._requests = Informer(runtime.api, ocm.GITOPS_CLUSTER)
        has_accounts = fleet.serves(ocm.MANAGED_ACCOUNT)
        accounts = Informer(runtime.api, ocm.MANAGED_ACCOUNT) if has_accounts else None
        self._informers = [self._requests, *([accounts] if accounts else [])]
        self._logins = Logins(runtime.api, accounts)
        self._absences = {
            namespace: Absences(fleet, options.grace_seconds)
            for namespace in sorted(options.argocd_namespaces)
        }
        self._traits: dict[Key, str] = {}
        self._queue = PassQueue("gitopsclusters", self._make_pass, runtime.metrics)

    async def run(self) -> None:
        for informer in self._informers:
            informer.on_change = lambda kind, key, version: self._queue.add(_ALL)
        self._queue.add(_ALL)
        await self._queue.run(1, self._informers)

    def note_change(self, kind: Kind, key: Key) -> None:
        if kind == SECRET:
            matters = self._logins.note_secret_change(key) or key[0] in self._absences
        elif kind == ocm.MANAGED_CLUSTER:
            matters = self._note_cluster(key)
        else:
            matters = kind in (ocm.PLACEMENT, ocm.DECISION) and self._counts(key[0])
        if matters:
            self._queue.add(_ALL)

    def _note_cluster(self, key: Key) -> bool:
        """Returns whether the change can matter. Most are of the status, such as the capacity."""
        earlier = self._traits.pop(key, None)
        cluster = self._fleet.informers[ocm.MANAGED_CLUSTER].objects.get(key)
        if not cluster or "deletionTimestamp" in cluster["metadata"]:
            return True
        traits = (
            labels_of(cluster),
            annotations_of(cluster),
            cluster.get("spec"),
            is_offline(cluster),
        )
        self._traits[key] = json_digest(traits)
        return self._traits[key] != earlier

    def _counts(self, namespace: str) -> bool:
        return namespace in self._options.argocd_namespaces | self._options.admin_namespaces

    async def _make_pass(self, _: str) -> Outcome:
        await asyncio.sleep(_GATHER_SECONDS)
        self._requests.require_current()
        live = [
            m for m in self._requests.objects.values() if "deletionTimestamp" not in m["metadata"]
        ]
        # Where two disagree, the older one has its way.
        live.sort(
            key=lambda manifest: (manifest["metadata"]["creationTimestamp"], key_of(manifest))
        )
        requests = [Request(manifest) for manifest in live]
        for request in requests:
            self._admit(request)
        outcomes = []
        for namespace, absences in self._absences.items():
            registration = Registration(self._api, self._fleet, self._logins, absences, namespace)
            outcomes.append(await registration.run(requests))
        for request in requests:
            await self._report(request)
        return Outcome.of_all(outcomes)

    def _admit(self, request: Request) -> None:
        if not self._counts(key_of(request.manifest)[0]):
            cause = "its namespace is no --argocd-namespace or --admin-namespace of the hub"
            request.fail(NotRegistered(cause))
        elif request.target not in self._options.argocd_namespaces:
            cause = "spec.argoServer.argoNamespace is not an --argocd-namespace of the hub"
            request.fail(NotRegistered(cause))

    async def _report(self, request: Request) -> None:
        status, stored = request.status(), request.manifest.get("status") or {}
        if all(stored.get(name) == value for name, value in status.items()):
            return
        if status["phase"] == "failed":
            log.warning(request.reason, gitopscluster=request.name, message=status["message"])
        path = f"{ocm.GITOPS_CLUSTER.path(*key_of(request.manifest))}/status"
        status["lastUpdateTime"] = timestamp(datetime.now(UTC))
        with ignoring(404):
            await self._api.merge(path, {"status": status})
