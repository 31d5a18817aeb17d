"""A session is one attempt's access to its sources: it pins them, opens them and reads them.

A result may draw on several sources: the channel's own, and the remote bases, submodules and chart
dependencies that its content names. The session pins each of them once, so the whole attempt sees
each at one revision. It opens nothing that it has not pinned, so a cached tree needs the same
access as a fetch.

Readers work on threads, and a thread never waits for the network. When a reader reaches a source
that is not open yet, it raises `NotOpenYet`. The session then fetches that source on the event
loop, and runs the work again from its start. If that fetch failed, the reader raises the error at
the same place, so work that can do without the source may catch it. Git LFS objects, and the files
and folders of a partial tree, are fetched in the same way, many at a time (missing.py).

A session decides nothing about outages. It is told which look-ups have already failed and whether
it may fall back on last good pins, and afterwards it reports what it saw.
"""

import copy
from collections.abc import Awaitable, Callable, Container, Coroutine, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from fetcher.backend import CacheDamaged, MemoryTree, RevisionGone, Selector, Source, Wanted
from fetcher.errors import FetcherError, Timeout, TransientError
from fetcher.metrics import Trace
from fetcher.settings import Settings
from fetcher.sources.explanation import Explanation, explain
from fetcher.sources.lfs import LfsNeed, LfsReads, Objects
from fetcher.sources.lfs_files import LfsSelector, Pointer
from fetcher.sources.missing import Missing
from fetcher.sources.pins import Freshness, Pin, PinCache, PinKey, PinState
from fetcher.sources.reader import NotOpenYet, ReadSet, TrackedReader
from fetcher.sources.trees import OpenTree, TreeCache, TreeNeed

Value = TypeVar("Value")

Failures = Mapping[PinKey, FetcherError]
"""The look-ups and fetches that failed. A later attempt of the request does not repeat them."""


class Threads(Protocol):
    def run(self, work: Callable[..., Value], /, *arguments: Any) -> Awaitable[Value]: ...


class Pinned(NamedTuple):
    state: PinState
    pin: Pin


class SessionReport(NamedTuple):
    pinned: list[Pinned]
    """The channel's own source comes first."""
    failures: Failures
    stale: bool
    """Whether a last good pin stood in for a source that is down."""


@dataclass(frozen=True, slots=True)
class Input:
    """What was read from one source, and at which revision."""

    source: Source
    selector: Selector
    revision_key: str
    read_set: ReadSet


class SourceSession:
    def __init__(
        self,
        failures: Failures,
        allow_stale: bool,
        *,
        pins: PinCache,
        trees: TreeCache,
        threads: Threads,
        settings: Settings,
        freshness: Freshness,
        trace: Trace,
        admit: Callable[[], None],
    ) -> None:
        """`admit` is called before any wait, and raises if the service is overloaded."""
        self.trace, self.admit = trace, admit
        self._pins, self._trees, self._threads, self._settings = pins, trees, threads, settings
        self._freshness, self._allow_stale = freshness, allow_stale
        self._earlier_failures, self._failures = failures, dict(failures)
        self._pinned: dict[PinKey, Pinned] = {}
        self._readers: dict[PinKey, TrackedReader] = {}
        self._unopened: dict[PinKey, FetcherError] = {}
        self._stale = False

    async def pin(self, source: Source, selector: Selector) -> Pin:
        """The pin stage. Later calls for the same source and selector give the same pin."""
        key = source.identity, selector
        if (pinned := self._pinned.get(key)) is None:
            state = self._pins.state(source, selector)
            if failure := self._failures.get(_blamed(key)):
                pin = self._last_good(state, failure)
            else:
                fresh = self._pins.fresh(state, self._freshness.oldest)
                pin = fresh or await self._look_up(key, state)
            pinned = self._pinned.setdefault(key, Pinned(state, pin))
        return pinned.pin

    async def open(self, source: Source, selector: Selector) -> TrackedReader:
        """The open stage. What the reader reads becomes one of the session's `inputs`."""
        key = source.identity, selector
        if key not in self._readers:
            await self.pin(source, selector)
            self._require_one_commit(key)
            tree = await self.tree(source, selector)
            reader = TrackedReader(source, selector, tree, self._settings, self._open_reader)
            self._readers.setdefault(key, reader)
        return self._readers[key]

    async def tree(self, source: Source, selector: Selector) -> OpenTree:
        """The pinned revision's files, with no reads tracked."""
        key, revision = (source.identity, selector), (await self.pin(source, selector)).revision
        if tree := self._trees.cached(source, revision):
            return tree
        if isinstance(selector, LfsSelector):
            return OpenTree(source, revision, MemoryTree({}))  # Objects are fetched when read.
        return await self._fetch(key, partial(self._trees.open, source, revision))

    async def run(self, work: Callable[..., Value], *arguments: object) -> Value:
        """Run work on a thread. It starts over after each fetch that it turns out to need."""
        self.admit()
        lfs = LfsReads(self._trees.lfs, self._settings)
        fetched: set[Hashable] = set()
        while True:
            try:
                return await self._threads.run(lfs.run, partial(work, *arguments))
            except NotOpenYet as needed:
                step = partial(self._open_for_work, needed.source, needed.selector)
            except Missing as missing:
                step = partial(self._fetch_missing, missing.needs, lfs, fetched)
            await step()

    def inputs(self) -> tuple[Input, ...]:
        """What was read so far. Each source comes after the one whose content names it."""
        return tuple(
            Input(reader.source, selector, reader.revision_key, reader.read_set.compacted())
            for (_, selector), reader in self._readers.items()
        )

    def explanation(self) -> Explanation:
        """The same reads in full. It blocks."""
        return explain(self._readers.values())

    def report(self) -> SessionReport:
        return SessionReport(list(self._pinned.values()), self._failures, self._stale)

    def forget_unopened(self) -> None:
        """Drop the sources that the work did without, so that the answer does not report them."""
        for key in self._unopened:
            # An LFS server's failure is kept under its repository, which may be down itself.
            if _blamed(key) == key or _blamed(key) not in self._earlier_failures:
                self._failures.pop(_blamed(key), None)
            if key not in self._readers:
                self._pinned.pop(key, None)

    def unpin_remote_inputs(self) -> None:
        """Keep only the channel's own pin. A new result may need other sources than the last."""
        own = next(iter(self._pinned))
        self._pinned = {own: self._pinned[own]}

    def mark_pins_good(self) -> None:
        """Make these the pins that an outage falls back on, and free the earlier pins' trees."""
        for state, pin in self._pinned.values():
            if replaced := self._pins.mark_good(state, pin):
                self._trees.drop(state.source, replaced)

    def drop_trees(self) -> None:
        for state, pin in self._pinned.values():
            self._trees.drop(state.source, pin.revision)

    def close_readers(self) -> None:
        """They refer back to the session, so their trees would wait for the garbage collector."""
        self._readers.clear()

    def _require_one_commit(self, key: PinKey) -> None:
        """Start over if two spellings of one Git ref were looked up on either side of a push.

        A chart and its values would otherwise be a pair that no commit has.
        """
        state, pin = self._pinned[key]
        url, ref = state.source.url, pin.revision.ref
        if not ref.startswith("refs/"):
            return
        for other_key, (other_state, other) in self._pinned.items():
            is_twin = other_state.source.url == url and other.revision.ref == ref
            if is_twin and other.revision.name != pin.revision.name:
                if failure := self._failures.get(key) or self._failures.get(other_key):
                    raise copy.copy(failure)
                self._pins.mark_gone(state if pin.observed_at < other.observed_at else other_state)
                raise RevisionGone(f"{ref} of {state.source} keeps moving")

    def _open_reader(self, source: Source, selector: Selector) -> TrackedReader:
        key = source.identity, selector
        if reader := self._readers.get(key):
            return reader
        raise copy.copy(self._unopened.get(key)) or NotOpenYet(source, selector)

    async def _open_for_work(self, source: Source, selector: Selector) -> None:
        try:
            await self.open(source, selector)
        except FetcherError as error:
            self._unopened[source.identity, selector] = error

    async def _fetch_missing(
        self, needs: list[Hashable], lfs: LfsReads, fetched: set[Hashable]
    ) -> None:
        """Fetch what a run missed. `fetched` has the parts of trees that earlier runs missed."""
        parts: dict[OpenTree, list[Wanted]] = {}
        objects: list[LfsNeed] = []
        for need in dict.fromkeys(needs):
            if isinstance(need, LfsNeed):
                objects.append(need)
            elif isinstance(need, TreeNeed):
                if need in fetched:
                    raise CacheDamaged  # The tree has lost it again.
                parts.setdefault(need.tree, []).append(need.wanted)
        for tree, wanted in parts.items():
            put_off = await self._fetch_parts(tree, wanted)
            fetched.update(TreeNeed(tree, part) for part in wanted if part.digest not in put_off)
        if objects:
            await lfs.fetch(objects, self._fetch_objects)

    async def _fetch_parts(self, tree: OpenTree, wanted: list[Wanted]) -> Container[str]:
        """Fetch more of a partial tree, and return the digests that were put off.

        A failure ends the work, and is not raised where the file is read. There a chart might do
        without the file, and its result would then depend on what the server could send that day.
        """
        key = self._key_of(tree)
        unfetched = await self._fetch(key, partial(self._trees.fetch, tree, wanted))
        if error := next(filter(None, (unfetched.get(digest) for digest, _ in wanted)), None):
            # The source works for other apps, so its pins are left alone.
            if isinstance(error, TransientError):
                self._failures[key] = copy.copy(error)
            raise copy.copy(error)
        return unfetched

    def _key_of(self, tree: OpenTree) -> PinKey:
        """The pin that gave the tree. For a tree of an earlier revision, a pin of its source."""
        pins = {
            key: pin for key, (_, pin) in self._pinned.items() if key[0] == tree.source.identity
        }
        return min(pins, key=lambda key: pins[key].revision.key != tree.revision_key)

    async def _fetch_objects(
        self, server: Source, selector: Selector, pointers: Sequence[Pointer]
    ) -> Objects:
        key = server.identity, selector
        try:
            return await self._fetch(key, partial(self._trees.lfs.download, server, pointers))
        except FetcherError as error:
            self._unopened[key] = copy.copy(error)
            raise

    async def _fetch(self, key: PinKey, fetch: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        """Fetch from a source that is pinned, unless it has failed already in this request."""
        if failure := self._failures.get(_blamed(key)):
            raise copy.copy(failure)
        self.admit()
        state = self._pinned[key].state
        try:
            with self.trace.stage("open", even_if_it_fails=True):
                return await self._pins.fetch(state, fetch, self._freshness)
        except RevisionGone:
            self._pins.mark_gone(state)
            raise
        except FetcherError as error:
            self._failures[_blamed(key)] = copy.copy(error)
            self._pins.mark_failed(state, error)
            raise

    async def _look_up(self, key: PinKey, state: PinState) -> Pin:
        self.admit()
        if self.trace.cache == "hit":
            self.trace.cache = "revalidated"
        oldest = self._freshness.oldest
        try:
            with self.trace.stage("pin", even_if_it_fails=True):
                if self._freshness.shares_outages and (outage := state.outage_since(oldest)):
                    raise copy.copy(outage)
                # The answer will be stale in any case, so one time limit is enough for all sources.
                failures = self._earlier_failures.values() if self._allow_stale else ()
                is_late = any(isinstance(failure, Timeout) for failure in failures)
                return await self._pins.look_up(state, self._freshness, is_late)
        except FetcherError as error:
            self._failures[_blamed(key)] = copy.copy(error)
            raise

    def _last_good(self, state: PinState, failure: FetcherError) -> Pin:
        """The pin that stands in for a source that is down. Raises the failure if none may."""
        pin, oldest = state.last_good, self._freshness.oldest_stale
        allowed = self._allow_stale and isinstance(failure, TransientError)
        if not allowed or pin is None or oldest is None or pin.observed_at < oldest:
            raise copy.copy(failure)
        self._stale = True
        return pin


def _blamed(key: PinKey) -> PinKey:
    """Whose failure it is when this source fails.

    An LFS server is a part of its repository. While it is down, a new commit may name objects that
    cannot be had, so the secondary channel or the repository's last good pin has to stand in.
    """
    return key[1].owner if isinstance(key[1], LfsSelector) else key
