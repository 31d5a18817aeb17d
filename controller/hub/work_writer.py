"""Creates, updates and deletes one Subscription's works."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from controller.errors import ClusterUnreachable, NameTaken, ReconcileError
from controller.hub.context import HubContext
from controller.hub.names import object_name
from controller.hub.work import Address, Content, Work, work_label, work_manifest
from controller.kube.api import ApiError, ignoring
from controller.kube.ocm import WORK
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, json_digest

CONCURRENT_WRITES = 16

Write = Callable[[], Awaitable[None]]


class WorkWriter:
    def __init__(self, context: HubContext, subscription: str) -> None:
        self._api, self._works, self._turns = (
            context.runtime.api,
            context.works,
            context.write_turns,
        )
        self._subscription, self._signer = subscription, context.signer

    def by_cluster(self) -> dict[str, Work]:
        """Each cluster's work. Of several, it is one that is not being deleted, and is signed."""
        works = self._works.of(self._subscription).values()
        return {
            work.cluster: work
            for work in sorted(works, key=lambda w: (-w.is_deleted, w.content.is_signed, w.name))
        }

    async def reread(self) -> None:
        """Ask the API server, in case a write whose reply was lost has yet to be seen."""
        selector = f"{HOSTING_SUBSCRIPTION}={work_label(self._subscription)}"
        for item in (await self._api.get(WORK.collection(), labelSelector=selector))["items"] or []:
            self._works.record(item)

    async def run(self, writes: Mapping[str, Write]) -> dict[str, Exception]:
        """Make each cluster's write, and return the errors. An outage is raised instead."""
        pending, errors = iter(writes.items()), dict[str, Exception]()
        outages: list[ClusterUnreachable] = []

        async def work() -> None:
            for cluster, write in pending:
                try:
                    async with self._turns:
                        await write()
                except ClusterUnreachable as error:
                    outages.append(error)
                    return
                except (ApiError, ReconcileError) as error:
                    errors[cluster] = error

        await asyncio.gather(*(work() for _ in range(min(len(writes), CONCURRENT_WRITES))))
        if outages:
            raise outages[0]
        return errors

    async def create(self, cluster: str, copy_name: str, content: Content) -> None:
        """OCM's name for a work is the same for `a-b/c` and `a/b-c`, so there is a second one."""
        usual = self._subscription.replace("/", "-")
        for name in map(object_name, (usual, f"{usual}-{json_digest(self._subscription)[:8]}")):
            manifest = work_manifest(
                Address(self._subscription, cluster, name, copy_name), content, self._signer
            )
            with ignoring(409):
                self._works.record(await self._api.create(WORK.collection(cluster), manifest))
                return
            found = self._works.record(await self._api.get(WORK.path(cluster, name)))
            if found and found.subscription == self._subscription:
                self._works.on_news(self._subscription)
                return
        raise NameTaken(f"ManifestWork {cluster}/{name} exists, and is not this Subscription's")

    async def update(self, work: Work, content: Content) -> None:
        wanted = work_manifest(
            Address(self._subscription, work.cluster, work.name, work.copy_name),
            content,
            self._signer,
        )
        annotations = dict(work.other_annotations) | wanted["metadata"]["annotations"]
        spec = {f"/spec/{name}": wanted["spec"][name] for name in ("workload", "manifestConfigs")}
        path, fields = WORK.path(work.cluster, work.name), {"/metadata/annotations": annotations}
        self._works.record(await self._api.set_fields(path, work.uid, fields | spec))

    async def delete(self, cluster: str) -> None:
        for work in self._works.of(self._subscription).values():
            if work.cluster == cluster and not work.is_deleted:
                await self._api.delete(WORK.path(cluster, work.name), uid=work.uid)
