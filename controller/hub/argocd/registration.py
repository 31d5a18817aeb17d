"""One pass of the registrar in one of Argo CD's namespaces.

An ApplicationSet deletes the Applications of a cluster whose Secret goes. So a Secret is deleted
only when each of its GitOpsClusters is gone, or is known to want it no more. One that has an error
keeps its Secrets, and so does a cluster that is chosen and cannot be registered.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import structlog

from controller.errors import InvalidPlacement, NameTaken, ReconcileError, first_few
from controller.hub.absences import Absences
from controller.hub.argocd.cluster_secrets import ClusterSecret, ClusterSecrets
from controller.hub.argocd.logins import Login, Logins
from controller.hub.fleet import Fleet
from controller.hub.placement import by_reference
from controller.kube import ocm
from controller.kube.api import Api, ApiError
from controller.kube.health.model import Fields
from controller.objects import key_of
from controller.runtime.failures import reason_and_message
from controller.runtime.queue import Outcome
from fetcher.errors import FetcherError
from fetcher.models import Manifest

log = structlog.get_logger()


class Request:
    """A GitOpsCluster, and how it has fared in this pass."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.spec = manifest, Fields(manifest).at("spec")
        self.name = "/".join(key_of(manifest))
        self.target = self.spec.at("argoServer").text("argoNamespace")
        self.clusters: dict[str, Manifest] = {}
        self.faults: dict[str, str] = {}
        """The message of each error, by cluster. The empty name is for the GitOpsCluster itself."""
        self.reason = ""

    def fail(self, error: Exception, cluster: str = "") -> None:
        self.reason, message = reason_and_message(error)
        self.faults[cluster] = f"{cluster}: {message}" if cluster else message

    @contextmanager
    def noting_errors(self, cluster: str = "") -> Iterator[None]:
        try:
            yield
        except (ApiError, FetcherError, ReconcileError) as error:
            self.fail(error, cluster)

    def status(self) -> Manifest:
        done = [name for name in self.clusters if name not in self.faults]
        parts = [self.faults[name] for name in sorted(self.faults)]
        parts = [first_few(parts, ". ", "And {} more")] if parts else []
        if "" not in self.faults:
            parts.append(f"Registered in {self.target}: {first_few(done) or 'no cluster'}")
        if self.spec.text("createPolicyTemplate") == "True":
            parts.append("createPolicyTemplate is ignored")
        return {"phase": "failed" if self.faults else "successful", "message": ". ".join(parts)}


@dataclass
class _Wish:
    """A Secret that one or more GitOpsClusters ask for."""

    cluster: Manifest
    login: Login
    requests: list[Request] = field(default_factory=list)


class Registration:
    def __init__(
        self, api: Api, fleet: Fleet, logins: Logins, absences: Absences, namespace: str
    ) -> None:
        self._fleet, self._logins, self._absences = fleet, logins, absences
        self._namespace, self._secrets = namespace, ClusterSecrets(api, namespace)
        self._wishes: dict[str, _Wish] = {}
        self._requests: list[Request] = []

    async def run(self, requests: list[Request]) -> Outcome:
        """`requests` are all that exist. Those that are not allowed have their error already."""
        self._requests = requests
        here = [r for r in requests if r.target == self._namespace and not r.faults]
        await self._secrets.load()
        for request in here:
            with request.noting_errors():
                request.clusters = self._choose(request)
            for name, cluster in request.clusters.items():
                with request.noting_errors(name):
                    await self._wish(request, cluster)
        for name, wish in self._wishes.items():
            await self._grant(name, wish)
        return Outcome.of_all([*await self._prune(), *(Outcome(r.reason) for r in here)])

    def _choose(self, request: Request) -> dict[str, Manifest]:
        reference = request.spec.at("placementRef")
        if reference.text("kind") != ocm.PLACEMENT.name:
            raise InvalidPlacement("spec.placementRef.kind must be Placement")
        return by_reference(reference, key_of(request.manifest)[0], self._fleet).clusters

    async def _wish(self, request: Request, cluster: Manifest) -> None:
        name = key_of(cluster)[1]
        known_servers = {secret.server for secret in self._secrets.of(name)}
        login = await self._logins.of(cluster, request.spec, known_servers)
        # Argo CD cannot tell two Secrets with one server apart.
        rivals = (
            secret_name
            for secret_name, wish in self._wishes.items()
            if wish.cluster is cluster and wish.login.data["server"] == login.data["server"]
        )
        secret_name = next(rivals, None) or self._secrets.name_for(name, login)
        wish = self._wishes.setdefault(secret_name, _Wish(cluster, login))
        if wish.cluster is not cluster or wish.login.data != login.data:
            raise NameTaken(
                f"GitOpsCluster {wish.requests[0].name} has another login for the Secret "
                f"{self._namespace}/{secret_name}"
            )
        wish.requests.append(request)

    async def _grant(self, name: str, wish: _Wish) -> None:
        stored, cluster = self._secrets.by_name.get(name), key_of(wish.cluster)[1]
        owners = {request.name for request in wish.requests}
        owners |= set(self._in_doubt(stored)) if stored else set()
        try:
            await self._secrets.write(name, wish.cluster, wish.login, list(owners))
        except ReconcileError as error:
            for request in wish.requests:
                request.fail(error, cluster)

    def _in_doubt(self, secret: ClusterSecret) -> list[str]:
        """The GitOpsClusters whose errors leave it open whether they want the Secret."""
        return [
            request.name
            for request in self._requests
            if ("" in request.faults and request.name in secret.owners)
            or (secret.cluster in request.faults and request.target == self._namespace)
        ]

    async def _prune(self) -> list[Outcome]:
        """Delete the Secrets that nobody wants."""
        spare = [
            secret
            for name, secret in self._secrets.by_name.items()
            if secret.owners and name not in self._wishes and not self._in_doubt(secret)
        ]
        self._absences.note(secret.cluster for secret in spare)
        return [await self._delete(secret) for secret in spare]

    async def _delete(self, secret: ClusterSecret) -> Outcome:
        owners = [
            r for r in self._requests if r.name in secret.owners and r.target == self._namespace
        ]
        has_left = any(secret.cluster not in request.clusters for request in owners)
        if has_left and (wait := self._absences.wait_for(secret.cluster)):
            return Outcome(recheck_seconds=wait.seconds)
        try:
            await self._secrets.delete(secret)
        except ReconcileError as error:
            log.warning(error.reason, cluster=secret.cluster, message=error.message)
            for request in owners:
                request.fail(error, secret.cluster)
            return Outcome(error.reason)
        return Outcome()
