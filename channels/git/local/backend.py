"""Wraps a backend, so that certain branch names select what is on this machine.

The names have a space, which Git forbids, so they hide no real branch and the Git backend itself
refuses them. Only a Channel's source is selected by a branch: remote bases give a `ref`, and
submodules a commit. They therefore still come from the server, even if they name the same URL.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from channels.git.lfs import LFS_TYPE
from channels.git.local.checkout import Checkout
from channels.git.local.folder import unreadable
from fetcher.backend import Backend, MemoryTree, Revision, Selector, Source, Tree
from fetcher.errors import FetcherError, SourceNotFound
from fetcher.formats.urls import origin_of
from fetcher.settings import Settings

WORKING_COPY = "working copy"
"""The branch that selects a working copy, and the name of that revision."""
LOCAL_REF = "local ref "
"""A branch that begins with this selects a branch, tag or commit of the local repository."""


@dataclass(frozen=True)
class _Local:
    """The handle of a revision that is on this machine."""

    open: Callable[[], Tree]


class LocalBackend:
    def __init__(
        self, checkouts: Mapping[str, Checkout], settings: Settings, wrapped: Backend
    ) -> None:
        """`checkouts` are by the URL of the source that each stands in for."""
        self._checkouts, self._settings, self._wrapped = checkouts, settings, wrapped
        self._working_copy = cache(self._new_working_copy)

    def pin(self, source: Source, selector: Selector) -> Revision:
        if source.type == LFS_TYPE:
            if origin_of(source.url) is None or self._lfs_object(selector.digest) is not None:
                return Revision("lfs", "lfs")
        elif source.type == "git" and (checkout := self._checkouts.get(source.url)):
            if selector.branch == WORKING_COPY:
                return self._working_copy(source.url)
            if selector.branch.startswith(LOCAL_REF) and checkout.repository:
                ref = selector.branch.removeprefix(LOCAL_REF)
                commit, tree = checkout.commit(ref, str(source), self._settings)
                opener = partial(checkout.committed_tree, tree, source, self._settings)
                return Revision(commit, f"local-{commit}", _Local(opener))
        return self._wrapped.pin(source, selector)

    def open(self, source: Source, revision: Revision) -> Tree:
        if source.type == LFS_TYPE:
            return self._open_lfs(source, revision)
        if not isinstance(revision.handle, _Local):
            return self._wrapped.open(source, revision)
        try:
            return revision.handle.open()
        except OSError as error:
            raise unreadable(error) from None

    def _new_working_copy(self, url: str) -> Revision:
        """All requests of a command share one tree, and so see each file in one state."""
        opener = cache(partial(self._checkouts[url].working_tree, url, self._settings))
        return Revision(WORKING_COPY, f"local-{secrets.token_hex(16)}", _Local(opener))

    def _open_lfs(self, server: Source, revision: Revision) -> Tree:
        here = {name: self._lfs_object(name) for name in revision.handle}
        objects: dict[str, bytes | FetcherError] = {
            name: content for name, content in here.items() if content is not None
        }
        absent = tuple(name for name in here if name not in objects)
        if origin_of(server.url) is None:
            missing = SourceNotFound(f"{server} does not have its content; run git lfs pull")
            objects |= dict.fromkeys(absent, missing)
        elif absent:
            fetched = self._wrapped.open(server, replace(revision, handle=absent))
            for name in absent:
                try:
                    objects[name] = fetched.read(name)
                except FetcherError as error:
                    objects[name] = error
        return MemoryTree(objects)

    def _lfs_object(self, name: str) -> bytes | None:
        found = (checkout.lfs.get(name) for checkout in self._checkouts.values())
        return next((content for content in found if content is not None), None)
