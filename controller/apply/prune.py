"""Deletes objects that the inventory lists, if they are still the Subscription's."""

from collections.abc import Iterable, Sequence

from controller.agent.status import Reporter
from controller.apply.applier import Applier, Live
from controller.errors import Failure, Unreachable, raise_together
from controller.inventory.model import Entry
from controller.inventory.store import Ledger
from controller.kube.kinds import CRD, NAMESPACE, SUBSCRIPTION, ObjectId
from controller.objects import annotations_of
from fetcher.formats.objects import DO_NOT_DELETE, is_true, object_id


def goes_last(entry: Entry) -> bool:
    """A post-delete hook may still need it."""
    return entry.hook or _is_container(entry)


def _is_container(entry: Entry) -> bool:
    """Deleting it deletes other objects."""
    return entry.target.is_a(CRD, NAMESPACE)


class Pruner:
    def __init__(self, applier: Applier, ledger: Ledger, reporter: Reporter) -> None:
        self._applier, self._ledger, self._reporter = applier, ledger, reporter
        self._owner, self._inventory = applier.owner, ledger.inventory
        self._itself = ObjectId.parse(object_id(self._owner.subscription.manifest))

    async def prune(self, doomed: Sequence[Entry]) -> None:
        """In the reverse order of applying, and containers only if all else went."""
        if not doomed:
            return
        await self._ledger.save()
        containers = {entry.id for entry in self._inventory.entries if _is_container(entry)}
        await self._remove([e for e in reversed(doomed) if not _is_container(e)], containers)
        ids = {entry.id for entry in doomed}
        staying = [e.target for e in self._inventory.entries if e.id not in ids or not e.prune]
        occupied = self._containers_of([self._itself, *staying])
        self._inventory.forget({entry.id for entry in doomed if entry.id in occupied})
        await self._remove([e for e in doomed if _is_container(e) and e.id not in occupied], set())

    async def _remove(self, entries: list[Entry], containers: set[str]) -> None:
        in_use = {written.uid for written in self._applier.written.values()}
        in_use -= {w.uid for e in entries if (w := self._applier.written.get(e.id))}
        finished, deleted, failures = set(), [], []
        for entry in entries:
            held_in = containers & self._containers_of([entry.target])
            try:
                if live := await self._deletable(entry, in_use):
                    await self._delete(live, entry, held_in)
                    deleted.append(str(entry.target))
                # An object that is spared stays listed, to protect the container that it is in.
                if entry.prune or not held_in:
                    finished.add(entry.id)
            except Unreachable:
                raise
            except Failure as failure:
                failures.append(failure)
                if failure.reason == "TimedOut":  # What it waits for may be next in line.
                    break
        self._inventory.forget(finished)
        if deleted:
            await self._reporter.event("Pruned", f"Deleted {', '.join(deleted)}")
        raise_together(failures)

    async def _deletable(self, entry: Entry, in_use: set[str]) -> Live | None:
        """`in_use` has the UIDs just applied: two ids can name one object."""
        live = await self._applier.peek(entry.target) if entry.prune else None
        if live is None or live.uid in in_use or not self._owner.hosts(live.manifest):
            return None
        marks = annotations_of(live.manifest)
        if is_true(marks.get(DO_NOT_DELETE)) or marks.get("helm.sh/resource-policy") == "keep":
            entry.prune = False
            return None
        return live

    async def _delete(self, live: Live, entry: Entry, held_in: set[str]) -> None:
        await self._applier.delete(live, entry.sensitive)
        # A delivered Subscription needs its entry here to clean up with clusterAdmin, and a
        # custom resource needs the operator that came with its CRD.
        has_own_crd = any(ObjectId.parse(id).is_a(CRD) for id in held_in)
        if (live.target.is_a(SUBSCRIPTION) or has_own_crd) and live.target != self._itself:
            await self._applier.await_deletion(live)

    def _containers_of(self, targets: Iterable[ObjectId]) -> set[str]:
        """The ids of the Namespaces and CRDs that these objects cannot outlive."""
        found = set()
        for target in targets:
            found.add(f"/{NAMESPACE.name}//{target.namespace}")
            for kind in self._owner.shared.discovery.known(target.group, target.kind):
                found.add(f"{CRD.group}/{CRD.name}//{kind.resource}")
        return found
