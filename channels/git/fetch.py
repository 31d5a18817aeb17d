"""Brings a commit into a store, with as small a pack as the server allows."""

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

# The server walks the tree of each shallow commit that we offer.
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
        """The commit, with all its files in the store. Its history is fetched only if need be."""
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
        """For a server that hands out only what its refs name."""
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
        """A commit that is missing from a history with gaps may yet exist."""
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
        found = self._get(id)
        while found and found.kind == ObjectKind.tag:
            found = self._get(found.link("object"))
        if found and found.kind != ObjectKind.commit:
            raise RevisionNotFound(f"{id} is no commit, but a file or folder; name a commit")
        return found

    def _has_files(self, commit: GitObject) -> bool:
        """Looks only into the trees that no earlier commit had."""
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
        blobs: set[str] = set()
        for id in trees:
            if (tree := self._get(id)) is None:
                raise Incomplete
            if tree.kind != ObjectKind.tree:
                raise Malformed("a folder that is no tree")
            entries = [entry for _, entry in tree.entries(len(id))]
            blobs.update(entry.digest for entry in entries if entry.kind in ("file", "link"))
            yield from (entry.digest for entry in entries if entry.kind == "folder")
        if blobs - self.store.blobs_among(blobs):
            raise Incomplete

    def _get(self, id: str) -> GitObject | None:
        self.deadline.check()
        return self.store.get(id, self.settings.max_git_object_bytes)
