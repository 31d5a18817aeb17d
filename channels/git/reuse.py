"""Lets one login take over the objects that another has fetched, as after a token's rotation.

A look-up proves access to the repository, but not to any given object: a server may hide refs from
some users, or show each a different repository. So objects change hands only under one commit, and
only if both of these hold:

- The server has named that commit to this login as a ref's, or has sent it to this login. That a
  Subscription gives its id proves nothing. The callers (fetch.py) see to this.
- The other login, the donor, has fetched that very commit. It is not enough that it has an object
  which the commit names, since anyone who can push can write a tree that names any id.

Only what the donor holds is followed, and only if it is of the kind that its entry says. Otherwise
a tree could bring along a hidden commit by calling it a folder.
"""

from contextlib import suppress

from channels.git.objects import TREE_GROWTH, ObjectKind
from channels.git.store import GitStore, TooLarge
from channels.git.stream import Malformed
from channels.transport import Deadline
from fetcher.settings import Settings


def take_over_files(
    store: GitStore, donor: GitStore, id: str, settings: Settings, deadline: Deadline, prune: bool
) -> None:
    """Take over a commit and its files. With `prune`, trees that are held already are skipped."""
    commit = donor.get(id, settings.max_git_object_bytes)
    if commit is None or commit.kind != ObjectKind.commit:
        return
    level, seen = {commit.link("tree")}, set[str]()
    while level := level - seen - (store.held_among(level) if prune else set()):
        seen |= level
        trees = store.take_over(donor, level, ObjectKind.tree)
        level, files = set(), set[str]()
        for tree in trees:
            deadline.check()
            with suppress(TooLarge, Malformed):
                found = donor.get(tree, settings.max_git_object_bytes // TREE_GROWTH)
                for _, entry in found.entries(len(id)) if found else ():
                    if entry.kind != "submodule":
                        (level if entry.kind == "folder" else files).add(entry.digest)
        store.take_over(donor, files, ObjectKind.blob)
    store.take_over(donor, [id], ObjectKind.commit)


def take_over_history(
    store: GitStore, donor: GitStore, tip: str, settings: Settings, deadline: Deadline
) -> None:
    """Take over the commits and tags that a ref leads to, without their files."""
    behind: dict[ObjectKind, list[str]] = {ObjectKind.commit: [], ObjectKind.tag: []}
    level, seen = {tip}, set[str]()
    while level := level - seen - store.held_among(level):
        seen |= level
        ids, level = level - donor.blobs_among(level), set()
        for id in ids:
            deadline.check()
            if (found := donor.get(id, settings.max_git_object_bytes)) and found.kind in behind:
                behind[found.kind].append(id)
                level.update(found.predecessors())
    for kind, found_ids in behind.items():
        store.take_over(donor, found_ids, kind)
