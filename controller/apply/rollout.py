"""Makes the cluster match an answer of the service.

If the answer's digest differs from the inventory's, the rollout is an install or an upgrade: it
runs the pre hooks, applies, prunes, and runs the post hooks. If the digest is the same, it only
applies and prunes, which undoes drift.

A rollout can be repeated after an error or a crash at any point. Every object is recorded in the
inventory before it is applied, so none is orphaned. Each finished hook is recorded, so none runs
twice. The new digest is recorded last, so an unfinished rollout still counts as new. Nothing is
pruned after a failed apply, or on an answer that may lag behind the primary source.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from controller.apply import volatile
from controller.apply.applier import Applier
from controller.apply.drift import mark_finished
from controller.apply.handover import Handover
from controller.apply.holds import Hold
from controller.apply.hooks import DELETE_EVENTS, HookRunner, refuse_unsupported, runs_to_completion
from controller.apply.prune import Pruner, outlives_delete_hooks
from controller.apply.releases import releases_in
from controller.apply.sync import Syncer, SyncOptions
from controller.apply.tombstones import relist_late_objects
from controller.errors import ClusterUnreachable, ReconcileError, raise_together
from controller.inventory.model import InventoryEntry, entry_for, release_of
from controller.inventory.store import InventoryStore
from controller.kube.kinds import CRD, JOB, NAMESPACE, ObjectId
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer
from fetcher.models import Hook, Resource


class Rollout:
    """Applies one answer for one Subscription, during one reconcile pass."""

    def __init__(
        self,
        answer: Answer,
        applier: Applier,
        store: InventoryStore,
        events: EventRecorder,
        handover: Handover,
        options: SyncOptions,
    ) -> None:
        self._handover = handover
        self._answer, self._applier, self._store = answer, applier, store
        self._inventory, self._cluster_admin = store.inventory, applier.owner.cluster_admin
        self._digest, self._hooks = answer.response.digest, answer.result.hooks
        self._releases = releases_in(answer.result)
        self._runner = HookRunner(applier, store, events, handover, self._digest)
        self._pruner = Pruner(applier, store, events, handover)
        self._syncer = Syncer(applier, handover, events, options, answer)
        self._recorded: dict[str, InventoryEntry] = {}
        self.is_new = self._digest != self._inventory.digest
        self._progress = self._inventory.progress_for(self._digest) if self.is_new else None
        self._resources, self._entries = self._resources_and_entries()

    @property
    def holds(self) -> list[Hold]:
        """The objects that have left the source, but must not be pruned yet."""
        return self._pruner.holds

    async def run(self) -> None:
        refuse_unsupported(self._hooks)
        await self._record_intent()
        await (self._install_or_upgrade() if self.is_new else self._undo_drift())
        await self._record_completion()

    async def repair(self) -> None:
        """Undo drift from this answer, which has been rolled out before, and do nothing else."""
        self._recorded = {entry.id: entry for entry in self._inventory.entries}
        await self._apply([r for r in self._resources if r.id in self._recorded])
        await self._store.save()

    async def retry_pruning(self) -> None:
        """Prune what was held when this answer was rolled out, and do nothing else."""
        wanted, entries = {entry.id for entry in self._entries}, self._inventory.entries
        self._applier.uids |= {e.id: e.applied.uid for e in entries if e.applied and e.id in wanted}
        await self._prune()
        self._inventory.progress = None
        await self._store.save()

    async def _install_or_upgrade(self) -> None:
        upgraded = self._releases & set(self._inventory.releases)
        installed = self._releases - upgraded
        if self._digest == self._inventory.found_running:
            upgraded -= set(self._inventory.adopted)
        early = [r for r in self._resources if self._hooks and _is_hook_prerequisite(r)]
        await self._apply(early)
        await self._runner.run("prehook", self._hooks, [None])
        await self._runner.run("pre-install", self._hooks, installed)
        await self._runner.run("pre-upgrade", self._hooks, upgraded)
        await self._apply([r for r in self._resources if not (early and _is_hook_prerequisite(r))])
        self._inventory.progress_for(self._digest).applied = True
        await self._prune()
        await self._runner.run("post-install", self._hooks, installed)
        await self._runner.run("post-upgrade", self._hooks, upgraded)
        await self._runner.run("posthook", self._hooks, [None])

    async def _undo_drift(self) -> None:
        await self._apply(self._resources)
        await self._prune()

    def _resources_and_entries(self) -> tuple[list[Resource], list[InventoryEntry]]:
        """The objects to apply and their entries, with the recorded names where those are kept."""
        named = {entry.slot: entry.id for entry in reversed(self._inventory.entries) if entry.slot}
        resources, entries = [], []
        wanted = self._answer.result.resources
        for resource, slot in zip(wanted, volatile.slots(wanted), strict=True):
            if slot in named and volatile.keeps_name(resource, self._renews(resource)):
                resource = volatile.renamed(resource, named[slot])
            resources.append(resource)
            entries.append(entry_for(resource, slot, self._cluster_admin))
        return resources, entries

    def _renews(self, resource: Resource) -> bool:
        """Whether the object's `untilChanged` fields take the values of the new render.

        They do until a new digest has been applied in full. They do not in a release that is
        being taken over, so that its pods keep running.
        """
        is_unapplied = self._progress is not None and not self._progress.applied
        return is_unapplied and release_of(resource) not in self._inventory.adopted

    async def _record_intent(self) -> None:
        earlier = {entry.id: entry for entry in self._inventory.entries}
        self._recorded = {e.id: e.succeeding(earlier.get(e.id)) for e in self._entries}
        was_rolled_out = self._inventory.progress is None
        for resource in self._resources:
            is_known = was_rolled_out and resource.id in earlier
            self._syncer.announce(resource, self._recorded[resource.id], is_known)
        self._inventory.put_first(list(self._recorded.values()))
        for entry in self._inventory.entries:
            entry.obsolete = not (entry.hook or entry.id in self._recorded)
        mark_finished(self._applier.context.watches, self._recorded.values())
        # The history also gains what is found rolled out, or rolled back to, without hooks.
        revision = self._answer.response.source.revision
        self._inventory.begin_revision(revision, self._digest, datetime.now(UTC))
        if self._progress:
            self._progress.copy_from(self._answer.request)
            self._inventory.advance_observed_at(self._answer.response.source.observed_at)
        await self._store.save()

    async def _apply(self, resources: Sequence[Resource]) -> None:
        """Try every object, and then raise the errors together."""
        errors = []
        for resource in resources:
            try:
                entry = self._recorded[resource.id]
                is_created = await self._syncer.sync(resource, entry, self._renews(resource))
                if is_created and entry.target.is_a(JOB):
                    await self._store.save()  # It may finish and vanish while this process is down.
            except ClusterUnreachable:
                raise
            except ReconcileError as error:
                errors.append(error)
        if errors:
            await self._store.save()  # The retry then writes only what is still missing.
        raise_together(errors)

    async def _prune(self) -> None:
        """Delete what left the source. A release that left it has its delete hooks run."""
        gone = {*self._inventory.releases} - self._releases
        charts_changed = bool(gone or (self.is_new and self._releases))
        stored = await self._store.load_delete_hooks(self._cluster_admin) if charts_changed else []
        if not self._answer.degraded:
            await relist_late_objects(self._applier, self._inventory)
            with_hooks = gone.intersection(map(release_of, stored))
            uninstalled = await self._pruner.to_uninstall(with_hooks, self._obsolete())
            await self._runner.run("pre-delete", stored, uninstalled)
            await self._pruner.prune([e for e in self._obsolete() if not outlives_delete_hooks(e)])
            await self._runner.run("post-delete", stored, uninstalled)
            await self._pruner.prune([e for e in self._obsolete() if outlives_delete_hooks(e)])
            # A release with held objects stays installed, so that an heir can upgrade it.
            waiting = self._pruner.held_releases() - uninstalled
            self._inventory.releases = [
                r for r in self._inventory.releases if r not in gone - waiting
            ]
            gone.intersection_update(waiting)
        if charts_changed:
            await self._save_delete_hooks(stored, gone)

    async def _save_delete_hooks(self, stored: list[Hook], not_yet_pruned: set[str]) -> None:
        """Store the answer's delete hooks, and keep those of releases that await pruning."""
        hooks = [hook for hook in self._hooks if DELETE_EVENTS.intersection(hook.events)]
        hooks += [hook for hook in stored if release_of(hook) in not_yet_pruned]
        if hooks or stored:
            await self._store.save_delete_hooks(hooks, self._cluster_admin)

    def _obsolete(self) -> list[InventoryEntry]:
        """The inventory's entries that the answer has no more use for."""
        resources = {entry.id for entry in self._entries}
        hooks = {hook.id for hook in self._hooks} | set(filter(None, volatile.slots(self._hooks)))

        def is_needed_hook(entry: InventoryEntry) -> bool:
            # An upgrade's render may lack a hook, such as a Secret, that the release still uses.
            in_use = entry.release in self._releases and not runs_to_completion(entry.target)
            return entry.hook and (in_use or (entry.slot or entry.id) in hooks)

        entries = self._inventory.entries
        return [e for e in entries if e.id not in resources and not is_needed_hook(e)]

    async def _record_completion(self) -> None:
        inventory = self._inventory
        for entry in self._entries:
            self._recorded[entry.id].grants = entry.grants
        inventory.put_first(list(self._recorded.values()))
        inventory.digest, inventory.is_upgrade = self._digest, self._answer.request.is_upgrade
        inventory.copy_from(self._answer.request)
        inventory.releases = sorted({*inventory.releases, *self._releases})
        inventory.adopted, inventory.progress, inventory.failure = [], None, None
        inventory.found_running = None
        newest = inventory.history[0]
        newest.finished_at, newest.error = newest.finished_at or datetime.now(UTC), ""
        await self._store.save()


def _is_hook_prerequisite(resource: Resource) -> bool:
    """Whether hooks may need the object: a Namespace, or a CRD that is never pruned (`crds/`)."""
    target = ObjectId.parse(resource.id)
    return target.is_a(NAMESPACE) or (target.is_a(CRD) and not resource.prune)
