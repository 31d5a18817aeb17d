"""Hashes and parses Git's objects: commits, trees, blobs and tags."""

import hashlib
import re
import stat
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from dulwich.errors import ObjectFormatException
from dulwich.objects import S_ISGITLINK, parse_tree

from channels.git.stream import Malformed
from fetcher.backend import Entry

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
TREE_GROWTH = 8
"""A tree takes about this many times its size once it is parsed."""


class ObjectKind(IntEnum):
    """An object's type, with the number that it has in a pack."""

    commit = 1
    tree = 2
    blob = 3
    tag = 4


_NAMES = {kind: kind.name.encode() for kind in ObjectKind}


def new_hash(kind: ObjectKind, size: int, length: int) -> "hashlib._Hash":
    """Begin an object's id: SHA-1 if `length` is 40 hex digits, and otherwise SHA-256."""
    head = b"%s %d\0" % (_NAMES[kind], size)
    return hashlib.sha1(head) if length == 40 else hashlib.sha256(head)


class GitObject(NamedTuple):
    kind: ObjectKind
    content: bytes

    def id(self, length: int) -> str:
        digest = new_hash(self.kind, len(self.content), length)
        digest.update(self.content)
        return digest.hexdigest()

    def fields(self, name: str) -> list[bytes]:
        """The first line of each header of this name, in a commit or a tag."""
        headers = self.content.partition(b"\n\n")[0]
        return re.findall(rb"(?m)^%s (.*)$" % name.encode(), headers)

    def links(self, name: str) -> list[str]:
        """The object ids in the headers of this name, such as `parent`."""
        ids = [value.decode("latin-1") for value in self.fields(name)]
        if not all(map(OBJECT_ID.fullmatch, ids)):
            raise Malformed(f"a {self.kind.name} with a damaged {name} line")
        return ids

    def link(self, name: str) -> str:
        if not (ids := self.links(name)):
            raise Malformed(f"a {self.kind.name} with no {name} line")
        return ids[0]

    def predecessors(self) -> list[str]:
        """A commit's parents, or the commit or tag that a tag points to."""
        if self.kind == ObjectKind.tag and self.fields("type")[:1] in ([b"commit"], [b"tag"]):
            return self.links("object")
        return self.links("parent") if self.kind == ObjectKind.commit else []

    def entries(self, id_length: int) -> Iterator[tuple[str, Entry]]:
        if self.kind != ObjectKind.tree:
            raise Malformed("a folder whose object is not a tree")
        try:
            rows = list(parse_tree(self.content, id_length // 2))
        except ObjectFormatException as error:
            raise Malformed("a damaged tree") from error
        for name, mode, id in rows:
            yield name.decode(errors="surrogateescape"), entry_of(mode & 0o177777, id.decode())


def entry_of(mode: int, id: str) -> Entry:
    if stat.S_ISDIR(mode):
        return Entry("folder", id)
    if stat.S_ISLNK(mode):
        return Entry("link", id)
    return Entry("submodule" if S_ISGITLINK(mode) else "file", id)
