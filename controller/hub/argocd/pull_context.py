"""What the passes of the pull controller share."""

from dataclasses import dataclass, field

from controller.hub.argocd.pull_work import PullWork
from controller.hub.fleet import Fleet
from controller.hub.options import HubOptions
from controller.hub.owned import OwnedInformer
from controller.kube.api import Api
from controller.kube.ocm import WORK
from controller.objects import Key
from fetcher.models import Manifest


@dataclass(frozen=True)
class PullContext:
    options: HubOptions
    api: Api
    fleet: Fleet
    works: OwnedInformer[PullWork]
    held_since: dict[Key, float] = field(default_factory=dict)
    """For each Application, since when an edit has been waiting for a sync to start."""

    def works_on(self, cluster: str, application: Key) -> list[PullWork]:
        """Those that are being deleted are among them."""
        return [it for it in self.works.of("/".join(application)).values() if it.cluster == cluster]

    def controlled_works(self, application: Key) -> list[PullWork]:
        """Its works on all clusters that may yet be withdrawn."""
        works = self.works.of("/".join(application)).values()
        return [work for work in works if work.is_controlled and not work.is_deleted]

    async def update(self, work: PullWork, changes: Manifest) -> PullWork | None:
        """Set values of a work, by their JSON pointers, and return its new record."""
        path = WORK.path(work.cluster, work.name)
        return self.works.record(await self.api.set_fields(path, work.uid, changes))
