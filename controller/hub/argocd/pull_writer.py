"""Creates or updates the work on an Application's cluster, and hands its requests over to it.

A sync and a refresh are requests, which Argo CD removes from the copy when it has served them. They
are removed from the hub's Application too, or the work would make them again and again.
"""

import time

from controller.errors import NameTaken
from controller.hub.argocd import pull_status, pull_work, sync_requests
from controller.hub.argocd.pull_application import HubApplication
from controller.hub.argocd.pull_context import PullContext
from controller.hub.argocd.pull_withdrawal import has_finalizers
from controller.hub.argocd.pull_work import PullWork
from controller.hub.fleet import is_offline
from controller.kube.api import ignoring
from controller.kube.ocm import WORK
from controller.objects import annotations_of, key_of
from fetcher.models import Manifest

_REFRESH = "argocd.argoproj.io/refresh"


class PullWriter:
    def __init__(self, context: PullContext, application: HubApplication) -> None:
        self._context, self._application = context, application
        self.recheck_seconds: float | None = None

    async def write(self, work: PullWork | None, others: list[PullWork]) -> PullWork | None:
        """`others` are its works on clusters that it has left. Returns the work as it is now."""
        application = self._application
        held_since = self._context.held_since.pop(application.key, time.monotonic())
        if work and work.has_foreign_sync:
            application.warnings.append(f"it is adopted when its sync on {work.cluster} has ended")
            return work
        operation = await self._operation(work, others)
        wanted = pull_work.wanted(application.manifest, operation)
        if not work:
            work = await self._create(wanted)
        elif not await self._may_change(work, pull_work.copy_of(wanted), held_since):
            return work
        elif changes := pull_work.changes(work, wanted):
            work = await self._context.update(work, changes)
        if work:
            await self._clear_requests(work)
        return work

    async def _operation(self, work: PullWork | None, others: list[PullWork]) -> Manifest | None:
        """The operation that the work is to hold."""
        if work:
            await self._clear_requests(work)
            if operation := work.open_operation:
                return operation
            # Argo CD would drop another one when it ends its own, such as an automated sync.
            if sync_requests.is_busy(work.feedback):
                return None
        if asked := self._application.manifest.get("operation"):
            if not sync_requests.id_of(asked):
                # The ID is stored first, so that a later pass knows whether it was sent.
                await self._application.patch({"operation": (asked := sync_requests.marked(asked))})
            return dict(asked)
        unsent = (it.unsent_operation for it in ([work] if work else others))
        return next(filter(None, unsent), None)

    async def _clear_requests(self, work: PullWork) -> None:
        manifest, patch = self._application.manifest, Manifest()
        asked, held = manifest.get("operation"), work.operation
        if asked and held and sync_requests.is_sent(asked, held, work.feedback):
            patch["operation"] = None
        refresh = annotations_of(manifest).get(_REFRESH)
        if (
            refresh
            and work.is_applied
            and work.copy
            and annotations_of(work.copy).get(_REFRESH) == refresh
        ):
            patch["metadata"] = {"annotations": {_REFRESH: None}}
        if patch:
            await self._application.patch(patch)

    async def _may_change(self, work: PullWork, copy: Manifest, held_since: float) -> bool:
        if work.copy != copy and self._awaits_sync(work, held_since):
            self._application.warnings.append(
                f"an edit waits for the end of the sync on {work.cluster}"
            )
            return False
        is_moved = work.copy and key_of(work.copy) != key_of(copy)
        return not is_moved or await self._may_move(work, copy["spec"])

    async def _may_move(self, work: PullWork, spec: Manifest) -> bool:
        """The work agent deletes a copy that changes its namespace. Its resources must stay."""
        if work.awaits_finalizers and work.refusal and work.copy.get("spec") != spec:
            # The finalizers go only with a spec that the cluster accepts.
            await self._context.update(work, {"/spec/workload/manifests/0/spec": spec})
            return False
        # The work loses its operation with the finalizers, so the Application holds it again.
        lost = work.may_have_copy and pull_work.argo_finalizers(work.copy) and work.unsent_operation
        if lost and not self._application.manifest.get("operation"):
            await self._application.patch({"operation": sync_requests.unmarked(lost)})
        return await has_finalizers(self._context, work, [])

    def _awaits_sync(self, work: PullWork, since: float) -> bool:
        """Whether an edit must wait, since it could bring back an operation that has just ended.

        If Argo CD does not start the operation, the edit may be the cure, and waits only so long.
        """
        if not work.open_operation or work.unsent_operation:
            return False
        cluster = self._context.fleet.cluster(work.cluster)
        if pull_status.is_syncing(work.feedback) or (cluster and is_offline(cluster)):
            return True
        if (left := since + self._context.options.grace_seconds - time.monotonic()) > 0:
            self._context.held_since[self._application.key], self.recheck_seconds = since, left
        return left > 0

    async def _create(self, wanted: Manifest) -> PullWork | None:
        api, works, (cluster, name) = self._context.api, self._context.works, key_of(wanted)
        with ignoring(409):
            return works.record(await api.create(WORK.collection(cluster), wanted))
        found = works.record(await api.get(WORK.path(cluster, name)))
        if not found or found.application != self._application.name:
            raise NameTaken(f"ManifestWork {cluster}/{name} is not this Application's")
        works.on_news(found.application)
        return None
