"""Brings a commit with all its files into a store. partial.py is for servers that can send less.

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

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from channels.git.database import StoreBroken
from channels.git.objects import TREE_GROWTH, GitObject, ObjectKind
from channels.git.pack import Incomplete, Unpacker
from channels.git.protocol import NoSuchObject, PackRequest, Ref, RefFilter, Remote
from channels.git.reuse import take_over_files, take_over_history
from channels.git.store import Extent, GitStore, GitStores, Row, TooLarge
from channels.git.stream import Malformed, Refused, Truncated
from channels.transport import Deadline
from fetcher.backend import Entry, Source
from fetcher.errors import LimitExceeded, RevisionNotFound
from fetcher.settings import Settings

# Few shallow commits are offered as haves, because the server walks the tree of each one.
SHALLOW_HAVES = 8
_DEEP_HAVES = 256
# An old login seldom has what the latest few lack.
_DONORS = 3
# What has arrived by the deadline may take this much longer to be stored, for the next try.
_GRACE_SECONDS = 1
_HEADER_BYTES = 12
# A pack begins with its commit and the top folders. This much is on its way in any case.
_START_BYTES = 32 * 1024
ALL_TIPS = RefFilter(("HEAD", "refs/heads/", "refs/tags/"))

Value = TypeVar("Value")


def with_store(
    stores: GitStores, source: Source, work: Callable[[GitStore], Value], kind: str = "git"
) -> Value:
    """Run work on the source's store. Try again if the store fails, and at last in memory.

    The server omits the objects that a store claims to have, so on the first try a missing object
    may be the store's fault. A damaged file is deleted, so the second try gets a new one.
    """

    def attempt(store: GitStore) -> Value:
        try:
            return work(store)
        except Incomplete:
            # The file stays, or one login's broken commit would cost all others their objects.
            store.forget_claims()
            raise

    with suppress(StoreBroken, Incomplete):
        return attempt(stores.on_disk(source, kind))
    with suppress(StoreBroken):
        return attempt(stores.on_disk(source, kind))
    return attempt(stores.in_memory())


class _Enough(Exception):
    """Leaves a pack unread, which drops its connection."""


@dataclass(frozen=True)
class Fetch:
    store: GitStore
    remote: Remote
    settings: Settings
    deadline: Deadline

    @property
    def file_limit(self) -> int:
        """The size of the largest file that can be read."""
        return min(self.settings.max_file_bytes, self.settings.max_git_object_bytes)

    def commit(self, ref: Ref) -> GitObject:
        """Return the commit, with all its files in the store. History is fetched only if needed."""
        commit = self.reuse(ref, prove=lambda: self._fetch_commit_only(ref))
        if commit and self._has_files(commit):
            if not self.store.has_tip(id := commit.id(len(ref.id)), Extent.files):
                self.store.add_tips([id], Extent.files)
            return commit
        omitted_size = 0
        try:
            self._download(ref)
        except LimitExceeded as error:
            omitted_size = self.file_limit + 1
            try:
                # With no haves, a file can be missing only because the filter left it out.
                self.unpack(PackRequest([ref.id], (), True, f"blob:limit={omitted_size}"))
            except Refused:
                raise error from None
        commit = self.peel(ref.peeled)
        if not (commit and self._has_files(commit, omitted_size)):
            raise Incomplete
        self.store.add_tips([commit.id(len(ref.id))], Extent.files)
        return commit

    def reuse(self, ref: Ref, prove: Callable[[], None]) -> GitObject | None:
        """Return the commit if it is in the store, or can be taken over from another login.

        `prove` has the server send the commit. It is called if the server has not named it.
        """
        if commit := self.peel(ref.peeled):
            return commit
        if donors := self.store.others_with(ref.peeled, _DONORS):
            if not ref.moving:
                prove()
                if not self.store.held_among([ref.peeled]):
                    return None
            for donor in donors:
                # The proof may have brought trees without their files, so those are not skipped.
                take_over_files(
                    self.store, donor, ref.peeled, self.settings, self.deadline, prune=ref.moving
                )
        return self.peel(ref.peeled)

    def unpack(self, wanted: PackRequest, file_limit: float = math.inf) -> None:
        with self.remote.pack(wanted) as pack:
            self._unpacker(wanted).unpack(pack, file_limit)

    def unpack_start(self, wanted: PackRequest, max_bytes: int, max_objects: int) -> bool:
        """Store a pack, or its start if it is larger than this. Return whether that was all of it.

        It is unpacked only after the connection is left, so that the server sends little in vain.
        """
        start = bytearray()
        try:
            with self.remote.pack(wanted) as pack:
                for chunk in pack:
                    start += chunk
                    if len(start) >= _HEADER_BYTES and int.from_bytes(start[8:12]) > max_objects:
                        max_bytes = min(max_bytes, _START_BYTES)
                    if len(start) > max_bytes:
                        del start[max_bytes:]
                        raise _Enough
        except _Enough:
            return False
        finally:
            # A delta is dropped if its base is among what an earlier fetch did without.
            with suppress(Truncated, Incomplete):
                self._unpacker(wanted, _GRACE_SECONDS).unpack([bytes(start)])
        return True

    def commits_behind(self, tips: set[str]) -> set[str]:
        """Fetch the history of these refs, if possible without files, and list its commits."""
        new = sorted(tips.difference(self.store.tips(len(tips) + _DEEP_HAVES, Extent.history)))
        if new := [tip for tip in new if not self._reuse_history(tip)]:
            try:
                self._receive(new, shallow=False, filter="tree:0")
            except Refused:
                self._receive(new, shallow=False)
        return self._history(tips)

    def _reuse_history(self, tip: str) -> bool:
        """Take over the commits behind a ref, if another login has fetched them."""
        for donor in self.store.others_with(tip, 1):
            take_over_history(self.store, donor, tip, self.settings, self.deadline)
            if self.store.held_among([tip]):
                self.store.add_tips([tip], Extent.history)
                return True
        return False

    def _fetch_commit_only(self, ref: Ref) -> None:
        with suppress(Refused):
            self.unpack_start(PackRequest([ref.id], (), True), _START_BYTES, 0)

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
        if new := tips.difference(self.store.tips(len(tips), Extent.history)):
            self._receive(sorted(new), shallow=False)
        commit = self.peel(ref.peeled)
        if not (commit and self._has_files(commit)):
            # The commit could be in a gap of the stored history, or be left from a partial fetch.
            reachable = self._history(tips)
            if commit is None or commit.id(len(ref.id)) not in reachable:
                raise NoSuchObject

    def _receive(self, wants: Sequence[str], shallow: bool, filter: str = "") -> None:
        count, extent = (SHALLOW_HAVES, Extent.files) if shallow else (_DEEP_HAVES, Extent.history)
        self.unpack(PackRequest(wants, self.store.tips(count, extent), shallow, filter))
        if not shallow:
            self.store.add_tips(wants, Extent.history)

    def _unpacker(self, wanted: PackRequest, grace: float = 0) -> Unpacker:
        return Unpacker(self.store, len(wanted.wants[0]), self.settings, self.deadline, grace)

    def _history(self, tips: set[str]) -> set[str]:
        """The commits that the tips lead to. Raises Incomplete if the stored history has gaps."""
        commits, seen = set(), set(tips)
        pending = list(tips - self.store.blobs_among(tips))
        while pending:
            if (found := self._get(id := pending.pop())) is None:
                raise Incomplete
            if found.kind == ObjectKind.commit:
                commits.add(id)
            behind = set(found.predecessors()) - seen
            seen |= behind
            pending += behind
        return commits

    def peel(self, id: str) -> GitObject | None:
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
        missing = blobs - self.store.blobs_among(blobs, self.file_limit)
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
