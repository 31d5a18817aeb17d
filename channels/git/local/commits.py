"""Finds a commit of a repository on disk by a branch, a tag or an id, and opens its files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from channels.git.local.repository import Repository
from channels.git.objects import GitObject, ObjectKind
from channels.git.store import TooLarge
from fetcher.backend import Entry, Tree
from fetcher.errors import PathNotFound, RevisionNotFound

# These are Git's own, in its order.
_PLACES = "{} refs/{} refs/tags/{} refs/heads/{} refs/remotes/{} refs/remotes/{}/HEAD"


def find_commit(repository: Repository, ref: str, shown: str, limit: int) -> GitObject:
    """`limit` bounds the size of a commit or a tag."""
    digits = ref.lower() if re.fullmatch("[0-9a-fA-F]{4,64}", ref) else ""
    names = [] if len(digits) == repository.id_length else _PLACES.split()
    named = next(filter(None, (repository.ref(place.format(ref)) for place in names)), None)
    ids = [named] if named else repository.objects.beginning_with(digits) if digits else []
    commits = set(filter(None, (_peeled(repository, id, limit) for id in ids)))
    if not commits:
        hint = f"; try origin/{ref}" if repository.ref(f"refs/remotes/origin/{ref}") else ""
        raise RevisionNotFound(f"{shown} has no branch, tag or commit {ref!r}{hint}")
    if len(commits) > 1:
        raise RevisionNotFound(f"the commit id {ref} is ambiguous in {shown}; give more digits")
    return commits.pop()


def _peeled(repository: Repository, id: str, limit: int) -> GitObject | None:
    try:
        while (found := repository.objects.get(id, limit)).kind == ObjectKind.tag:
            id = found.link("object")
    except TooLarge:
        return None
    return found if found.kind == ObjectKind.commit else None


@dataclass(frozen=True)
class Subtree:
    """The `Tree` whose root is a folder of another."""

    whole: Tree
    prefix: str
    """It is empty or ends in a slash."""

    @staticmethod
    def of(whole: Tree, prefix: str, shown: str) -> "Subtree":
        folder = ""
        for name in prefix.split("/")[:-1]:
            entry = whole.list(folder.rstrip("/")).get(name)
            if entry is None or entry.kind != "folder":
                raise PathNotFound(f"{shown} is not a folder at this revision")
            folder += f"{name}/"
        return Subtree(whole, prefix)

    @property
    def size(self) -> int:
        return self.whole.size

    def list(self, folder: str) -> Mapping[str, Entry]:
        return self.whole.list((self.prefix + folder).rstrip("/"))

    def read(self, path: str) -> bytes:
        return self.whole.read(self.prefix + path)
