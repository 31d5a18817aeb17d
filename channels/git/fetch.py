"""Brings a commit into a store, with as small a pack as the server allows.

Nothing is downloaded if the store already has the commit and all its files. Otherwise there are
three attempts, each made only if the server refuses the one before: the commit without its history
(a shallow fetch), the commit with its history, and the history of every branch and tag. Each
request lists recently fetched commits as "haves", so that the server sends only the objects that
changed.

An interrupted fetch can leave part of a commit in the store. A commit is therefore used only after
a walk of its trees has found every file. The store remembers which trees are complete, so the walk
for the next commit visits only the folders that changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from channels.git.objects import GitObject, ObjectKind
from channels.git.pack import Incomplete, Unpacker
from channels.git.protocol import NoSuchObject, PackRequest, Ref, RefFilter, Remote
from channels.git.store import GitStore
from channels.git.stream import Malformed, Refused
from channels.transport import Deadline
from fetcher.errors import RevisionNotFound
from fetcher.settings import Settings

# Few shallow commits are offered as haves, because the server walks the tree of each one.
_SHALLOW_HAVES = 8
_DEEP_HAVES = 256
_ALL_TIPS = RefFilter(("HEAD", "refs/heads/", "refs/tags/"))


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
        self._download(ref)
        commit = self._peel(ref.peeled)
        if not (commit and self._has_files(commit)):
            raise Incomplete
        self.store.add_tips([commit.id(len(ref.id))], shallow=True)
        return commit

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
        tips = {tip.id for tip in self.remote.refs(_ALL_TIPS).values()}
        if new := tips.difference(self.store.tips(len(tips), shallow=False)):
            self._receive(sorted(new), shallow=False)
        if self._get(ref.peeled) is None:
            self._check_history(tips)
            raise NoSuchObject

    def _receive(self, wants: Sequence[str], shallow: bool) -> None:
        haves = self.store.tips(_SHALLOW_HAVES if shallow else _DEEP_HAVES, shallow=shallow)
        with self.remote.pack(PackRequest(wants, haves, shallow)) as pack:
            Unpacker(self.store, len(wants[0]), self.settings, self.deadline).unpack(pack)
        if not shallow:
            self.store.add_tips(wants, shallow=False)

    def _check_history(self, tips: set[str]) -> None:
        """Raise Incomplete if the stored history has gaps, since the commit could be in one."""
        seen, level = set(tips), tips
        while level:
            level = {parent for id in level for parent in self._parents(id)} - seen
            seen |= level

    def _parents(self, id: str) -> list[str]:
        if (found := self._get(id)) is None:
            raise Incomplete
        if found.kind == ObjectKind.tag:
            return found.links("object")
        return found.links("parent") if found.kind == ObjectKind.commit else []

    def _peel(self, id: str) -> GitObject | None:
        """Follow annotated tags to their commit. Return None if the store lacks an object."""
        found = self._get(id)
        while found and found.kind == ObjectKind.tag:
            found = self._get(found.link("object"))
        if found and found.kind != ObjectKind.commit:
            raise RevisionNotFound(f"{id} is a file or a folder, not a commit; give a commit's id")
        return found

    def _has_files(self, commit: GitObject) -> bool:
        """Whether the store has all of the commit's files. Skips trees known to be complete."""
        visited: set[str] = set()
        level = {commit.link("tree")}
        try:
            while level := level - visited - self.store.complete_trees_among(level):
                visited |= level
                level = set(self._subtrees(level))
        except Incomplete:
            return False
        self.store.mark_complete(visited)
        return True

    def _subtrees(self, trees: set[str]) -> Iterator[str]:
        """Yield the children that are trees. Raise Incomplete if a tree or a file is missing."""
        blobs: set[str] = set()
        for id in trees:
            if (tree := self._get(id)) is None:
                raise Incomplete
            if tree.kind != ObjectKind.tree:
                raise Malformed("a folder whose object is not a tree")
            entries = [entry for _, entry in tree.entries(len(id))]
            blobs.update(entry.digest for entry in entries if entry.kind in ("file", "link"))
            yield from (entry.digest for entry in entries if entry.kind == "folder")
        if blobs - self.store.blobs_among(blobs):
            raise Incomplete

    def _get(self, id: str) -> GitObject | None:
        self.deadline.check()
        return self.store.get(id, self.settings.max_git_object_bytes)
