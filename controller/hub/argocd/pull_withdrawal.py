"""Withdraws an Application's works.

The copy's finalizers decide whether Argo CD deletes the application's resources with it. People
choose that at the last moment: `argocd app delete` edits them just before it deletes. So a work is
deleted only once the cluster has the finalizers that the hub's Application had last. One that is
gone had none, or it would still be there.
"""

import structlog

from controller.hub.argocd import pull_work
from controller.hub.argocd.pull_context import PullContext
from controller.hub.argocd.pull_work import PullWork
from controller.kube.ocm import WORK
from fetcher.models import Manifest

log = structlog.get_logger()


async def withdraw(context: PullContext, works: list[PullWork], application: Manifest) -> list[str]:
    """Returns the clusters that are still waited for. `application` is empty if it is gone."""
    finalizers = pull_work.argo_finalizers(application)
    return [work.cluster for work in works if not await _delete(context, work, finalizers)]


async def has_finalizers(context: PullContext, work: PullWork, finalizers: list[str]) -> bool:
    """Give the copy these of Argo CD's finalizers, and return whether it can be deleted now."""
    if not (work.may_have_copy and context.fleet.cluster(work.cluster)):
        return True
    if changes := pull_work.finalizer_changes(work, finalizers):
        await context.update(work, changes)
    return not (changes or work.awaits_finalizers)


async def _delete(context: PullContext, known: PullWork, finalizers: list[str]) -> bool:
    # The record may not show yet that an earlier pass has deleted the work.
    stored = await context.api.find(path := WORK.path(known.cluster, known.name))
    work = context.works.record(stored) if stored else None
    if not work or work.is_deleted or work.uid != known.uid:
        return True
    if not await has_finalizers(context, work, finalizers):
        return False
    await context.api.delete(path, uid=work.uid)
    log.info("withdrawn", application=work.application, cluster=work.cluster)
    return True
