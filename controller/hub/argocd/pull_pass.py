"""One pass of the pull controller: brings an Application's works, and its status, up to date.

An Application that cannot be delivered keeps the works that it has. A work is withdrawn only when
its Application is gone, is no longer labelled, or has arrived on another cluster.
"""

import structlog

from controller.errors import ClusterNotFound, NameTaken, ReconcileError
from controller.hub import argocd_pull
from controller.hub.argocd import pull_status, pull_work
from controller.hub.argocd.pull_application import HubApplication, Superseded
from controller.hub.argocd.pull_context import PullContext
from controller.hub.argocd.pull_withdrawal import withdraw
from controller.hub.argocd.pull_work import PullWork
from controller.hub.argocd.pull_writer import PullWriter
from controller.hub.fleet import is_offline, is_the_hub
from controller.kube.api import ApiError
from controller.kube.kinds import APPLICATION
from controller.objects import Key, annotations_of, key_of, labels_of
from controller.runtime.failures import reason_and_message
from controller.runtime.queue import Outcome
from fetcher.errors import FetcherError, InvalidManifest
from fetcher.formats.objects import is_true
from fetcher.models import Manifest

log = structlog.get_logger()


async def make_pass(context: PullContext, key: Key, manifest: Manifest | None) -> Outcome:
    """`manifest` is None if no Application of that name has the pull label."""
    if manifest and _is_pulled(context, manifest):
        try:
            return await _Pass(context, HubApplication(context.api, manifest)).run()
        except Superseded:
            return Outcome()
    context.held_since.pop(key, None)
    if works := context.controlled_works(key):
        # The watch of Applications may lag behind that of the works.
        live = await context.api.find(APPLICATION.path(*key))
        if not (live and _is_pulled(context, live)):
            await withdraw(context, works, live or {})
    return Outcome()


def _is_pulled(context: PullContext, application: Manifest) -> bool:
    """A label that is neither true nor false counts here, and is an error later."""
    if labels_of(application).get(argocd_pull.PULL_LABEL, "false").lower() == "false":
        return False
    annotations = annotations_of(application)
    name = annotations.get(argocd_pull.CLUSTER, "")
    if is_true(annotations.get(argocd_pull.SKIP_RECONCILE)) or context.works_on(
        name, key_of(application)
    ):
        return True
    # As under OCM, one for the hub is left to the hub's own Argo CD.
    return not ((cluster := context.fleet.cluster(name)) and is_the_hub(cluster))


class _Pass:
    def __init__(self, context: PullContext, application: HubApplication) -> None:
        self._context, self._application = context, application
        self._writer = PullWriter(context, application)

    async def run(self) -> Outcome:
        application, reason = self._application, ""
        try:
            if "deletionTimestamp" in application.manifest["metadata"]:
                await self._finalize()
            else:
                await self._deliver()
        except (ApiError, FetcherError, ReconcileError) as error:
            reason, message = reason_and_message(error)
            log.warning(reason, application=application.name, message=message)
            application.errors.append(message)
        await self._report()
        return Outcome(reason, self._writer.recheck_seconds)

    async def _deliver(self) -> None:
        context, application = self._context, self._application
        self._check(pull_work.wanted(application.manifest, None))
        work, others = self._current_work(), context.controlled_works(application.key)
        if not work and context.works_on(application.cluster, application.key):
            # A new work would find the old copy still being deleted, and lose it a moment later.
            message = f"its earlier ManifestWork for {application.cluster} is still being deleted"
            application.warnings.append(message)
        elif work := await self._writer.write(work, others):
            # A copy stays until this one has arrived, so that a mistake uninstalls nothing.
            surplus = [other for other in others if other.uid != work.uid]
            await self._withdraw([it for it in surplus if work.is_applied or not it.may_have_copy])

    def _check(self, wanted: Manifest) -> None:
        application, namespaces = self._application, self._context.options.argocd_namespaces
        if not is_true(labels_of(application.manifest)[argocd_pull.PULL_LABEL]):
            raise InvalidManifest(f'the label {argocd_pull.PULL_LABEL} must be "true" or "false"')
        for notice in argocd_pull.destination_warnings(application.manifest):
            application.warnings.append(notice.message)
        if not (cluster := self._context.fleet.cluster(application.cluster)):
            raise ClusterNotFound(f"there is no ManagedCluster {application.cluster}")
        namespace, name = target = key_of(pull_work.copy_of(wanted))
        if is_the_hub(cluster) and namespace in namespaces:
            raise NameTaken(
                f"{application.cluster} is the hub, where the copy would be among the originals; "
                f"name another namespace in {argocd_pull.APP_NAMESPACE}"
            )
        for home in namespaces - {application.key[0]}:
            for rival in self._context.works_on(application.cluster, (home, name)):
                if rival.copy and key_of(rival.copy) == target:
                    raise NameTaken(
                        f"Application {rival.application} is already sent to {rival.cluster} as "
                        f"{namespace}/{name}"
                    )

    async def _finalize(self) -> None:
        """Let a deleted Application go. It does not wait for the cluster to uninstall."""
        application = self._application
        theirs = pull_work.argo_finalizers(application.manifest)
        if await self._withdraw(self._context.controlled_works(application.key)) and theirs:
            kept = [it for it in application.manifest["metadata"]["finalizers"] if it not in theirs]
            await application.patch({"metadata": {"finalizers": kept}})

    async def _withdraw(self, works: list[PullWork]) -> bool:
        """Returns whether all are being deleted."""
        if awaited := await withdraw(self._context, works, self._application.manifest):
            message = f"its work on {awaited[0]} goes once that cluster has the new finalizers"
            self._application.warnings.append(message)
        return not awaited

    def _current_work(self) -> PullWork | None:
        """The work on the Application's cluster. Of several, it is one that has been applied."""
        works = self._context.works_on(self._application.cluster, self._application.key)
        live = (work for work in works if not work.is_deleted)
        return min(live, key=lambda work: (not work.may_have_copy, work.name), default=None)

    async def _report(self) -> None:
        application, work = self._application, self._current_work()
        feedback, cluster = (
            work.feedback if work else {},
            self._context.fleet.cluster(application.cluster),
        )
        if not cluster or is_offline(cluster):
            feedback = pull_status.outdated(feedback)
            application.warnings += [f"{application.cluster} is offline"] if cluster else []
        elif work and work.refusal:
            application.errors.append(f"{work.cluster} has refused it: {work.refusal}")
        for patch in pull_status.patches(application.manifest, feedback, application.condition):
            await application.patch({"status": patch})
