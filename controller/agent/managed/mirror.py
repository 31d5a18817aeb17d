"""Mirrors the Channels, Secrets and ConfigMaps on the hub that the copies name.

An agent may read only named objects there, so each object needs a watch of its own, and each watch
a connection. Hundreds of clusters share the hub, so an agent watches only the objects with the most
readers, and reads the others again in turn, at a fixed rate. Either way an object is followed once,
however many Subscriptions name it.

A pass gets an object only after it is stored, so a restart during an outage never goes back to an
older one. Only the hub's own 404 means that an object is absent. A refusal is an error, since an
optional `valuesFrom` that passed for absent would be rolled out without its values.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from controller.agent.managed.connection import ANSWER_SECONDS, HubInformer, unreachable
from controller.agent.managed.records import Record, Records
from controller.errors import ClusterUnreachable, HubForbidden, HubUnreachable, ReconcileError
from controller.kube.api import Api, ApiError
from controller.kube.kinds import CHANNEL, CONFIG_MAP, SECRET
from controller.kube.ocm import agent_group
from controller.runtime.context import ControllerContext
from controller.runtime.request import Reference, stable_fields
from fetcher.models import Manifest

MAX_WATCHES = 32
_TICK_SECONDS = 1
_MIN_REREAD_SECONDS = 10
_GRANT_DELAYS = 0.25, 0.5, 1, 2
_KINDS = {kind.name: kind for kind in (CHANNEL, CONFIG_MAP, SECRET)}


class ObjectRecord(Record):
    manifest: Manifest | None
    """None if the hub said that the object does not exist."""
    readers: list[str]


@dataclass
class _Entry:
    readers: set[str] = field(default_factory=set)
    manifest: Manifest | None = None
    is_known: bool = False
    is_confirmed: bool = False
    """The hub has shown it in this term, and there is no cause to ask again."""
    is_refused: bool = False
    asked_at: float = 0
    changes: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    watch: asyncio.Task[None] | None = None


class Mirror:
    """`problem` says why the hub's works cannot be read, if so. Nothing else is read meanwhile.

    No pass then waits for a hub that is down. And if the kubeconfig leads to a cluster that is not
    the hub, the objects that this lacks are not taken to have been deleted.
    """

    def __init__(
        self,
        context: ControllerContext,
        hub: Api,
        state_namespace: str,
        problem: Callable[[], HubUnreachable | None],
    ) -> None:
        self._hub, self._problem, self._cluster = hub, problem, context.options.cluster_name
        self.store = Records(context.api, state_namespace, "object", ObjectRecord)
        self.on_change: Callable[[str], None] = lambda reader: None
        """Called with each Subscription that names an object which has changed."""
        self._entries: dict[Reference, _Entry] = {}

    def start(self) -> None:
        for subject, record in self.store.saved.items():
            kind, namespace, name = subject.split("/")
            entry = _Entry(set(record.readers), record.manifest, is_known=True)
            self._entries[_KINDS[kind], (namespace, name)] = entry

    def known(self, reference: Reference) -> Manifest | None:
        return entry.manifest if (entry := self._entries.get(reference)) else None

    def doubt(self, reader: str) -> None:
        """Have the reader's next pass ask the hub, since a watch or a turn may come too late."""
        for entry in self._entries.values():
            entry.is_confirmed &= reader not in entry.readers

    def keep_only(self, reader: str, references: Collection[Reference]) -> None:
        for reference, entry in self._entries.items():
            if reference not in references:
                entry.readers.discard(reader)

    async def find(self, reference: Reference, reader: str) -> Manifest | None:
        """The object as the hub has it or, while the hub is down, as it last had it."""
        entry = self._entries.setdefault(reference, _Entry())
        entry.readers.add(reader)
        async with entry.lock:
            if (problem := self._problem()) and not entry.is_known:
                raise HubUnreachable(problem.message)
            if not (entry.is_confirmed or problem):
                await self._read_patiently(reference, entry)
            if entry.is_refused:
                raise self._forbidden(reference)
            manifest = entry.manifest
            await self._save(reference, entry)
        return manifest

    async def run(self, tasks: asyncio.TaskGroup, may_read: Callable[[str], bool]) -> None:
        """Follow the objects until cancelled. `may_read` is false for a reader that has gone."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with suppress(ReconcileError):
                await self._drop_unread(may_read)
            if self._problem():
                for entry in self._entries.values():
                    _suspend(entry)
                continue
            known = [item for item in self._entries.items() if item[1].is_known]
            # At equal rank a watch stays where it is.
            known.sort(key=lambda item: (-len(item[1].readers), item[1].watch is None))
            for reference, entry in known[:MAX_WATCHES]:
                entry.watch = entry.watch or tasks.create_task(self._watch(reference, entry))
            for _, entry in known[MAX_WATCHES:]:
                _stop_watch(entry)
            if known[MAX_WATCHES:]:
                await self._reread(*min(known[MAX_WATCHES:], key=lambda item: item[1].asked_at))

    async def _read_patiently(self, reference: Reference, entry: _Entry) -> None:
        """The hub grants a right just before it writes the work, and RBAC takes a moment."""
        for delay in (*_GRANT_DELAYS, 0):
            try:
                await self._read(reference, entry)
            except (ApiError, ClusterUnreachable) as error:
                if not entry.is_known:
                    raise unreachable(error) from None
                return
            if not (entry.is_refused and delay):
                return
            await asyncio.sleep(delay)

    async def _reread(self, reference: Reference, entry: _Entry) -> None:
        if time.monotonic() > entry.asked_at + _MIN_REREAD_SECONDS and not entry.lock.locked():
            async with entry.lock:
                with suppress(ApiError, ClusterUnreachable):
                    await self._read(reference, entry)

    async def _read(self, reference: Reference, entry: _Entry) -> None:
        (kind, key), changes, entry.asked_at = reference, entry.changes, time.monotonic()
        try:
            found = await asyncio.wait_for(self._hub.find(kind.path(*key)), ANSWER_SECONDS)
        except TimeoutError:
            raise ClusterUnreachable(f"no answer in {ANSWER_SECONDS} s") from None
        except ApiError as error:
            if error.code != 403:
                raise
            entry.is_refused, entry.is_confirmed = True, False
        else:
            if changes == entry.changes:  # Otherwise the watch has told of it meanwhile.
                self._take(entry, found)

    async def _watch(self, reference: Reference, entry: _Entry) -> None:
        kind, key = reference
        informer = HubInformer(
            self._hub, kind, key[0], {"fieldSelector": f"metadata.name={key[1]}"}
        )

        def take(*_: object) -> None:
            if self._problem():
                _suspend(entry)
                return
            found = informer.objects.get(key)
            # The items of a list lack these two fields.
            self._take(entry, found and found | {"apiVersion": kind.api_version, "kind": kind.name})

        def on_failure(error: Exception) -> None:
            entry.is_confirmed = False

        informer.on_change, informer.on_listed, informer.on_failure = take, take, on_failure
        await informer.run()

    def _take(self, entry: _Entry, found: Manifest | None) -> None:
        manifest = found and stable_fields(found)
        is_news = entry.is_known and (entry.is_refused or manifest != entry.manifest)
        entry.manifest, entry.changes = manifest, entry.changes + 1
        entry.is_known, entry.is_confirmed, entry.is_refused = True, True, False
        for reader in sorted(entry.readers) if is_news else ():
            self.on_change(reader)

    async def _drop_unread(self, may_read: Callable[[str], bool]) -> None:
        """Delete what nobody names any longer, since it may be a credential."""
        for reference, entry in list(self._entries.items()):
            entry.readers = set(filter(may_read, entry.readers))
            if entry.lock.locked():
                continue
            async with entry.lock:
                if _subject(reference) in self.store.saved:
                    await self._save(reference, entry)
                if not entry.readers:
                    _stop_watch(entry)
                    del self._entries[reference]

    async def _save(self, reference: Reference, entry: _Entry) -> None:
        record = ObjectRecord(manifest=entry.manifest, readers=sorted(entry.readers))
        await self.store.put(_subject(reference), record if entry.readers else None)

    def _forbidden(self, reference: Reference) -> HubForbidden:
        kind, (namespace, name) = reference
        return HubForbidden(
            f"the hub does not let this cluster read {kind.name} {namespace}/{name}. Unless it is "
            f"about to, grant the group {agent_group(self._cluster)} get, list and watch on that "
            f"object, with a Role and a RoleBinding in {namespace} on the hub"
        )


def _subject(reference: Reference) -> str:
    return "/".join([reference[0].name, *reference[1]])


def _suspend(entry: _Entry) -> None:
    """Stop following the object. Its next watch, or its next reader, catches up with it."""
    _stop_watch(entry)
    entry.is_confirmed = False


def _stop_watch(entry: _Entry) -> None:
    if entry.watch:
        entry.watch.cancel()
    entry.watch = None
