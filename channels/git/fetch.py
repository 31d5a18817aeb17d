"""Brings a commit into a store, with as small a pack as the server allows.

Nothing is downloaded if the store already has the commit and all its files. Otherwise there are
three attempts, each made only if the server refuses the one before: the commit without its history
(a shallow fetch), the commit with its history, and the history of every branch and tag. Each
request lists recently fetched commits as "haves", so that the server sends only the objects that
changed. If the pack is over the limit, a server that can filter is asked once more, for the commit
without the files that are too large to be read.

An interrupted fetch can leave part of a commit in the store. A commit is therefore used only after
a walk of its trees has found every file. The store remembers which trees are complete, so the walk
for the next commit visits only the folders that changed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from channels.git.objects import TREE_GROWTH, GitObject, ObjectKind
from channels.git.pack import Incomplete, Unpacker
from channels.git.protocol import NoSuchObject, PackRequest, Ref, RefFilter, Remote
from channels.git.store import GitStore, GitStores, Row, StoreBroken, TooLarge
from channels.git.stream import Malformed, Refused
from channels.transport import Deadline
from fetcher.backend import Entry, Source
from fetcher.errors import LimitExceeded, RevisionNotFound
from fetcher.settings import Settings

# Few shallow commits are offered as haves, because the server walks the tree of each one.
_SHALLOW_HAVES = 8
_DEEP_HAVES = 256
ALL_TIPS = RefFilter(("HEAD", "refs/heads/", "refs/tags/"))

Value = TypeVar("Value")


def with_store(
    stores: GitStores, source: Source, work: Callable[[GitStore], Value], kind: str = "git"
) -> Value:
    """Run work on the source's existing store file, then on a new file, then in memory.

    The server omits the objects that a store claims to have, so on the first try a missing object
    may be the store's fault.
    """

    def attempt(store: GitStore) -> Value:
        try:
            return work(store)
        except Incomplete:
            store.discard()
            raise

    with suppress(StoreBroken, Incomplete):
        return attempt(stores.on_disk(source, kind))
    with suppress(StoreBroken):
        return attempt(stores.on_disk(source, kind))
    return attempt(stores.in_memory())


@dataclass(frozen=True)
class Fetch:
    store: GitStore
    remote: Remote
    settings: Settings
    deadline: Deadline

    def commit(self, ref: Ref) -> GitObject:
        """Return the commit, with all its files in the store. History is fetched only if needed."""
        commit = self._peel(ref.peeled)
        if commit and self._has_files(commit):
            return commit
        omitted_size = 0
        try:
            self._download(ref)
        except LimitExceeded as error:
            omitted_size = min(self.settings.max_file_bytes, self.settings.max_git_object_bytes) + 1
            try:
                # With no haves, a file can be missing only because the filter left it out.
                self._unpack(PackRequest([ref.id], (), True, f"blob:limit={omitted_size}"))
            except Refused:
                raise error from None
        commit = self._peel(ref.peeled)
        if not (commit and self._has_files(commit, omitted_size)):
            raise Incomplete
        self.store.add_tips([commit.id(len(ref.id))], shallow=True)
        return commit

    def commits_behind(self, tips: set[str]) -> set[str]:
        """Fetch the history of these refs, if possible without files, and list its commits."""
        if new := sorted(tips.difference(self.store.tips(len(tips) + _DEEP_HAVES, shallow=False))):
            try:
                self._receive(new, shallow=False, filter="tree:0")
            except Refused:
                self._receive(new, shallow=False)
        return self._history(tips)

    def _download(self, ref: Ref) -> None:
        for shallow in (True, False):
            try:
                self._receive([ref.id], shallow)
            except Refused:
                continue
            return
        self._search_history(ref)

    def _search_history(self, ref: Ref) -> None:
        """Fetch the history of every ref, for a server that refuses to send a commit by its id."""
        tips = {tip.id for tip in self.remote.refs(ALL_TIPS).values()}
        if new := tips.difference(self.store.tips(len(tips), shallow=False)):
            self._receive(sorted(new), shallow=False)
        if self._get(ref.peeled) is None:
            self._history(tips)  # The commit could be in a gap of the stored history.
            raise NoSuchObject

    def _receive(self, wants: Sequence[str], shallow: bool, filter: str = "") -> None:
        haves = self.store.tips(_SHALLOW_HAVES if shallow else _DEEP_HAVES, shallow=shallow)
        self._unpack(PackRequest(wants, haves, shallow, filter))
        if not shallow:
            self.store.add_tips(wants, shallow=False)

    def _unpack(self, wanted: PackRequest) -> None:
        with self.remote.pack(wanted) as pack:
            Unpacker(self.store, len(wanted.wants[0]), self.settings, self.deadline).unpack(pack)

    def _history(self, tips: set[str]) -> set[str]:
        """The commits that the tips lead to. Raises Incomplete if the stored history has gaps."""
        commits, seen = set(), set(tips)
        pending = list(tips - self.store.blobs_among(tips))
        while pending:
            if (found := self._get(id := pending.pop())) is None:
                raise Incomplete
            if found.kind == ObjectKind.commit:
                commits.add(id)
            behind = set(_behind(found)) - seen
            seen |= behind
            pending += behind
        return commits

    def _peel(self, id: str) -> GitObject | None:
        """Follow annotated tags to their commit. Return None if the store lacks an object."""
        found = self._get(id)
        while found and found.kind == ObjectKind.tag:
            found = self._get(found.link("object"))
        if found and found.kind != ObjectKind.commit:
            raise RevisionNotFound(f"{id} is a file or a folder, not a commit; give a commit's id")
        return found

    def _has_files(self, commit: GitObject, omitted_size: int = 0) -> bool:
        """Whether the store has all of the commit's files. Skips trees known to be complete.

        With `omitted_size`, a missing file is recorded as having at least that many bytes.
        """
        visited: set[str] = set()
        level = {commit.link("tree")}
        try:
            while level := level - visited - self.store.complete_trees_among(level):
                visited |= level
                level = set(self._subtrees(level, omitted_size))
        except Incomplete:
            return False
        self.store.mark_complete(visited)
        return True

    def _subtrees(self, trees: set[str], omitted_size: int) -> Iterator[str]:
        """Yield the children that are trees. Raise Incomplete if a tree or a file is missing."""
        blobs: set[str] = set()
        for id in trees:
            entries = self._entries(id)
            blobs.update(entry.digest for entry in entries if entry.kind in ("file", "link"))
            yield from (entry.digest for entry in entries if entry.kind == "folder")
        missing = blobs - self.store.blobs_among(blobs)
        if missing and not omitted_size:
            raise Incomplete
        self.store.put([Row.omitted(id, ObjectKind.blob, omitted_size) for id in missing])

    def _entries(self, id: str) -> list[Entry]:
        """A tree's entries. One that cannot be listed has none here, and fails whoever lists it."""
        try:
            if (tree := self._get(id, TREE_GROWTH)) is None:
                raise Incomplete
            return [entry for _, entry in tree.entries(len(id))]
        except (TooLarge, Malformed):
            return []

    def _get(self, id: str, growth: int = 1) -> GitObject | None:
        self.deadline.check()
        return self.store.get(id, self.settings.max_git_object_bytes // growth)


def _behind(found: GitObject) -> list[str]:
    """A commit's parents, or the commit or tag that a tag points to."""
    if found.kind == ObjectKind.tag and found.fields("type")[:1] in ([b"commit"], [b"tag"]):
        return found.links("object")
    return found.links("parent") if found.kind == ObjectKind.commit else []
