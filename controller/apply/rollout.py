"""Brings the cluster to an answer: an install, an upgrade, or a pass that undoes drift."""

from collections.abc import Sequence

from controller.agent.status import Reporter
from controller.apply import volatile
from controller.apply.applier import Applier
from controller.apply.hooks import DELETE_EVENTS, HookRunner, refuse_unsupported, runs_to_an_end
from controller.apply.prune import Pruner, goes_last
from controller.entries import entry_for, in_transition
from controller.errors import Failure, Unreachable, raise_together
from controller.inventory.model import Entry, release_of
from controller.inventory.store import Ledger
from controller.kube.kinds import CRD, NAMESPACE, ObjectId
from controller.releases import releases_in
from controller.runtime.service import Answer
from fetcher.models import Hook, Resource


class Rollout:
    """Each step can be taken again after an error or a crash."""

    def __init__(self, answer: Answer, applier: Applier, ledger: Ledger, reporter: Reporter):
        self._answer, self._applier, self._ledger = answer, applier, ledger
        self._inventory, self._admin = ledger.inventory, applier.owner.cluster_admin
        self._digest, self._hooks = answer.response.digest, answer.result.hooks
        self._releases = releases_in(answer.result)
        self._runner = HookRunner(applier, ledger, reporter, self._digest)
        self._pruner = Pruner(applier, ledger, reporter)
        self.is_new = self._digest != self._inventory.digest
        self._progress = self._inventory.pursue(self._digest) if self.is_new else None
        self._resources, self._entries = self._plan()

    async def run(self) -> None:
        refuse_unsupported(self._hooks)
        await self._announce()
        await (self._change() if self.is_new else self._restore())
        await self._conclude()

    async def _change(self) -> None:
        upgraded = self._releases & set(self._inventory.releases)
        installed = self._releases - upgraded
        groundwork = [r for r in self._resources if self._hooks and _is_groundwork(r)]
        await self._apply(groundwork)
        await self._runner.run("prehook", self._hooks, [None])
        await self._runner.run("pre-install", self._hooks, installed)
        await self._runner.run("pre-upgrade", self._hooks, upgraded)
        await self._apply([r for r in self._resources if not (groundwork and _is_groundwork(r))])
        self._inventory.pursue(self._digest).applied = True
        await self._prune()
        await self._runner.run("post-install", self._hooks, installed)
        await self._runner.run("post-upgrade", self._hooks, upgraded)
        await self._runner.run("posthook", self._hooks, [None])

    async def _restore(self) -> None:
        await self._apply(self._resources)
        await self._prune()

    def _plan(self) -> tuple[list[Resource], list[Entry]]:
        """An object with a volatile name keeps the name that it has, unless that is renewed."""
        named = {entry.slot: entry.id for entry in reversed(self._inventory.entries) if entry.slot}
        resources, entries = [], []
        wanted = self._answer.result.resources
        for resource, slot in zip(wanted, volatile.slots(wanted), strict=True):
            if slot in named and volatile.keeps_name(resource, self._renews(resource)):
                resource = volatile.renamed(resource, named[slot])
            resources.append(resource)
            entries.append(entry_for(resource, slot, self._admin))
        return resources, entries

    def _renews(self, resource: Resource) -> bool:
        is_unapplied = self._progress is not None and not self._progress.applied
        return is_unapplied and release_of(resource) not in self._inventory.adopted

    async def _announce(self) -> None:
        """Nothing is applied before it is on record, so a crash leaves no orphan."""
        earlier = {entry.id: entry for entry in self._inventory.entries}
        self._list_first([in_transition(e, earlier.get(e.id)) for e in self._entries])
        if self.is_new:
            self._inventory.observed_at = self._answer.response.source.observed_at
        await self._ledger.save()

    async def _apply(self, resources: Sequence[Resource]) -> None:
        failures = []
        for resource in resources:
            try:
                await self._applier.apply(resource, self._renews(resource))
            except Unreachable:
                raise
            except Failure as failure:
                failures.append(failure)
        raise_together(failures)

    async def _prune(self) -> None:
        """A release that left the source is uninstalled, with its delete hooks."""
        gone = {*self._inventory.releases} - self._releases
        concerns_charts = gone or (self.is_new and self._releases)
        stored = await self._ledger.delete_hooks(self._admin) if concerns_charts else []
        if not self._answer.degraded:
            await self._runner.run("pre-delete", stored, gone)
            await self._pruner.prune([e for e in self._obsolete() if not goes_last(e)])
            await self._runner.run("post-delete", stored, gone)
            await self._pruner.prune([e for e in self._obsolete() if goes_last(e)])
            self._inventory.releases = [r for r in self._inventory.releases if r not in gone]
            gone = set()
        if concerns_charts:
            await self._keep_delete_hooks(stored, gone)

    async def _keep_delete_hooks(self, stored: list[Hook], lingering: set[str]) -> None:
        hooks = [hook for hook in self._hooks if DELETE_EVENTS.intersection(hook.events)]
        hooks += [hook for hook in stored if release_of(hook) in lingering]
        if hooks or stored:
            await self._ledger.save_delete_hooks(hooks, self._admin)

    def _obsolete(self) -> list[Entry]:
        resources = {entry.id for entry in self._entries}
        hooks = {hook.id for hook in self._hooks} | set(filter(None, volatile.slots(self._hooks)))

        def is_standing_hook(entry: Entry) -> bool:
            # An upgrade's render may lack a hook, say a Secret, that the release still uses.
            serves_release = entry.release in self._releases and not runs_to_an_end(entry.target)
            return entry.hook and (serves_release or (entry.slot or entry.id) in hooks)

        entries = self._inventory.entries
        return [e for e in entries if e.id not in resources and not is_standing_hook(e)]

    async def _conclude(self) -> None:
        inventory = self._inventory
        self._list_first(self._entries)
        inventory.digest, inventory.is_upgrade = self._digest, self._answer.request.is_upgrade
        inventory.releases = sorted({*inventory.releases, *self._releases})
        inventory.adopted, inventory.progress = [], None
        await self._ledger.save()

    def _list_first(self, entries: list[Entry]) -> None:
        self._inventory.forget({entry.id for entry in entries})
        self._inventory.entries[:0] = entries


def _is_groundwork(resource: Resource) -> bool:
    """What hooks may need: Namespaces, and the CRDs that Helm installs ahead of them."""
    target = ObjectId.parse(resource.id)
    return target.is_a(NAMESPACE) or (target.is_a(CRD) and not resource.prune)
