"""One pass of the pull controller: brings an Application's works, and its status, up to date.

An Application that cannot be delivered keeps the works that it has. A work is withdrawn only when
its Application is gone, is no longer labelled, or has a work on another cluster.
"""

import time

import structlog

from controller.errors import ClusterNotFound, NameTaken, ReconcileError
from controller.hub import argocd_pull
from controller.hub.argocd import pull_status, pull_work, sync_requests
from controller.hub.argocd.pull_context import PullContext
from controller.hub.argocd.pull_status import ERROR, WARNING, Condition
from controller.hub.argocd.pull_withdrawal import withdraw
from controller.hub.argocd.pull_work import PullWork
from controller.hub.fleet import is_offline, is_the_hub
from controller.kube.api import ApiError, ignoring
from controller.kube.kinds import APPLICATION
from controller.kube.ocm import WORK
from controller.objects import Key, annotations_of, key_of, labels_of
from controller.runtime.failures import reason_and_message
from controller.runtime.queue import Outcome
from fetcher.errors import FetcherError, InvalidManifest
from fetcher.formats.objects import is_true
from fetcher.models import Manifest

log = structlog.get_logger()


class _Superseded(Exception):
    """The Application has changed since it was read. Its watch will ask for another pass."""


class PullPass:
    """`application` is None if no Application of that name has the pull label."""

    def __init__(self, context: PullContext, key: Key, application: Manifest | None) -> None:
        self._context, self._api, self._works = context, context.api, context.works
        self._key, self._owner, self._application = key, "/".join(key), application or {}
        self._cluster = (
            annotations_of(application).get(argocd_pull.CLUSTER, "") if application else ""
        )
        self._condition: Condition | None = None
        self._recheck_seconds: float | None = None

    async def run(self) -> Outcome:
        try:
            if not self._is_pulled(self._application):
                await self._withdraw_orphans()
                return Outcome()
            reason = await self._attempt()
            await self._report()
        except _Superseded:
            return Outcome()
        return Outcome(reason, self._recheck_seconds)

    def _is_pulled(self, application: Manifest | None) -> bool:
        """A label that is neither true nor false counts here, and is an error later."""
        if not application:
            return False
        if labels_of(application).get(argocd_pull.PULL_LABEL, "false").lower() == "false":
            return False
        # As under OCM, one for the hub is left to the hub's own Argo CD, unless that skips it.
        annotations = annotations_of(application)
        cluster = self._context.fleet.cluster(annotations.get(argocd_pull.CLUSTER, ""))
        is_skipped = is_true(annotations.get(argocd_pull.SKIP_RECONCILE))
        return is_skipped or not (cluster and is_the_hub(cluster) and not self._has_work())

    def _has_work(self) -> bool:
        return any(work.cluster == self._cluster for work in self._works.of(self._owner).values())

    async def _attempt(self) -> str:
        """Deliver or withdraw. Returns the reason of an error, which the status is to show."""
        try:
            if "deletionTimestamp" in self._application["metadata"]:
                await self._finalize()
            else:
                await self._deliver()
        except (ApiError, FetcherError, ReconcileError) as error:
            reason, message = reason_and_message(error)
            log.warning(reason, application=self._owner, message=message)
            self._condition = Condition(ERROR, message)
            return reason
        return ""

    async def _deliver(self) -> None:
        self._check(pull_work.wanted(self._application, None))
        if not (work := self._current_work()) and self._has_work():
            # A new work would find the old copy still being deleted, and lose it a moment later.
            self._warn(f"its earlier ManifestWork for {self._cluster} is still being deleted")
            return
        if not (work := await self._write(work)):
            return
        # Of two works on one cluster, the first to go would delete a copy that only it has applied.
        surplus = [
            other
            for other in self._controlled_works()
            if other.uid != work.uid and (other.cluster != work.cluster or work.is_applied)
        ]
        await self._withdraw(surplus, self._application)

    def _check(self, wanted: Manifest) -> None:
        if not is_true(labels_of(self._application)[argocd_pull.PULL_LABEL]):
            raise InvalidManifest(f'the label {argocd_pull.PULL_LABEL} must be "true" or "false"')
        for notice in argocd_pull.destination_warnings(self._application):
            self._warn(notice.message)
        if not (cluster := self._context.fleet.cluster(self._cluster)):
            raise ClusterNotFound(f"there is no ManagedCluster {self._cluster}")
        namespace, name = target = key_of(pull_work.copy_of(wanted))
        if is_the_hub(cluster) and namespace in self._context.options.argocd_namespaces:
            raise NameTaken(
                f"{self._cluster} is the hub, where the copy would be among the originals; name "
                f"another namespace in {argocd_pull.APP_NAMESPACE}"
            )
        for home in self._context.options.argocd_namespaces - {self._key[0]}:
            for rival in self._works.of(f"{home}/{name}").values():
                if rival.cluster == self._cluster and rival.copy and key_of(rival.copy) == target:
                    raise NameTaken(
                        f"Application {rival.application} is already sent to {self._cluster} as "
                        f"{namespace}/{name}"
                    )

    async def _write(self, work: PullWork | None) -> PullWork | None:
        """Create or update the work, and hand the Application's operation over to it."""
        held, feedback = (work.operation, work.feedback) if work else (None, {})
        asked = self._application.get("operation")
        if asked and held and sync_requests.is_sent(asked, held, feedback):
            await self._patch({"operation": None})
        is_open = held and not sync_requests.is_finished(held, feedback)
        asked = None if is_open else await self._marked_operation()
        wanted = pull_work.wanted(self._application, held if is_open else asked)
        held_since = self._context.held_since.pop(self._key, time.monotonic())
        if not work:
            work = await self._create(wanted)
        elif is_open and work.copy != pull_work.copy_of(wanted) and self._holds(work, held_since):
            self._warn(f"an edit waits for the end of the sync on {self._cluster}")
        elif changes := pull_work.changes(work, wanted):
            work = await self._context.update(work, changes)
        if asked and work and sync_requests.id_of(work.operation) == sync_requests.id_of(asked):
            await self._patch({"operation": None})
        return work

    async def _marked_operation(self) -> Manifest | None:
        """The ID is stored first, so that a later pass knows whether the operation was sent."""
        operation: Manifest | None = self._application.get("operation")
        if operation and not sync_requests.id_of(operation):
            await self._patch({"operation": (operation := sync_requests.marked(operation))})
        return operation or None

    def _holds(self, work: PullWork, since: float) -> bool:
        """Whether an edit must wait, since it could bring back an operation that has just ended.

        If Argo CD does not start the operation, the edit may be the cure, and waits only so long.
        """
        is_received = sync_requests.is_received(work.operation or {}, work.feedback)
        if is_received and pull_status.is_syncing(work.feedback):
            return True
        left = since + self._context.options.grace_seconds - time.monotonic()
        if left <= 0 or not (is_received or work.is_applied):
            return False
        self._context.held_since[self._key], self._recheck_seconds = since, left
        return True

    async def _create(self, wanted: Manifest) -> PullWork | None:
        with ignoring(409):
            return self._works.record(
                await self._api.create(WORK.collection(self._cluster), wanted)
            )
        found = self._works.record(await self._api.get(WORK.path(*key_of(wanted))))
        if not found or found.application != self._owner:
            raise NameTaken(f"ManifestWork {'/'.join(key_of(wanted))} is not this Application's")
        self._works.on_news(self._owner)
        return None

    async def _finalize(self) -> None:
        """Let a deleted Application go. It does not wait for the cluster to uninstall."""
        finalizers = self._application["metadata"].get("finalizers")
        theirs = pull_work.argo_finalizers(self._application)
        if await self._withdraw(self._controlled_works(), self._application) and theirs:
            kept = [name for name in finalizers if name not in theirs]
            await self._patch({"metadata": {"finalizers": kept}})

    async def _withdraw_orphans(self) -> None:
        self._context.held_since.pop(self._key, None)
        if works := self._controlled_works():
            # The watch of Applications may lag behind that of the works.
            live = await self._api.find(APPLICATION.path(*self._key))
            if not self._is_pulled(live):
                await self._withdraw(works, live or {})

    async def _withdraw(self, works: list[PullWork], application: Manifest) -> bool:
        """Returns whether all are being deleted."""
        if awaited := await withdraw(self._context, works, application):
            self._warn(f"its work on {awaited[0]} goes once that cluster has the new finalizers")
        return not awaited

    def _controlled_works(self) -> list[PullWork]:
        works = self._works.of(self._owner).values()
        return [work for work in works if work.is_controlled and not work.is_deleted]

    def _current_work(self) -> PullWork | None:
        """The work on the Application's cluster. Of several, it is one that has been applied."""
        works = self._works.of(self._owner).values()
        here = [work for work in works if work.cluster == self._cluster and not work.is_deleted]
        return min(here, key=lambda work: (not work.may_have_copy, work.name), default=None)

    async def _report(self) -> None:
        work, cluster = self._current_work(), self._context.fleet.cluster(self._cluster)
        feedback = work.feedback if work else {}
        if not cluster or is_offline(cluster):
            feedback = pull_status.outdated(feedback)
            self._warn(f"{self._cluster} is offline")
        elif work and work.refusal and not (self._condition and self._condition.type == ERROR):
            self._condition = Condition(ERROR, f"{self._cluster} has refused it: {work.refusal}")
        for patch in pull_status.patches(self._application, feedback, self._condition):
            await self._patch({"status": patch})

    def _warn(self, message: str) -> None:
        self._condition = self._condition or Condition(WARNING, message)

    async def _patch(self, patch: Manifest) -> None:
        """Change the Application, unless somebody else has done so since it was read."""
        version = {"resourceVersion": self._application["metadata"]["resourceVersion"]}
        patch = patch | {"metadata": patch.get("metadata", {}) | version}
        with ignoring(404, 409):
            self._application = await self._api.merge(APPLICATION.path(*self._key), patch)
            return
        raise _Superseded
