"""The Git backend. A revision is a commit.

`pin` asks the server which commit a selector names (selection.py). `open` brings that commit into
the source's store, with all its files (fetch.py) or only some (partial.py). It checks the commit's
signature, and returns a tree that reads from the store.
The other modules raise exceptions of their own, which are turned into the errors of
`fetcher.errors` here.

The same instance serves the repositories' LFS servers (lfs.py), so that both share connections and
the SSH host keys that were seen.
"""

import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from channels.git.fetch import Fetch, with_store
from channels.git.history import Histories
from channels.git.http import GitHttpClient, HttpRemote
from channels.git.lfs import LFS_TYPE, LfsClient
from channels.git.objects import GitObject
from channels.git.pack import Incomplete
from channels.git.partial import Lessons, PartsFetch, open_commit
from channels.git.protocol import SSH_SCHEMES, NoSuchObject, Remote
from channels.git.selection import TAGS, select
from channels.git.signatures import check_signature
from channels.git.store import Extent, GitStore, GitStores, TooLarge
from channels.git.stream import Malformed, Refused, Truncated
from channels.git.tree import GitTree, PartialGitTree
from channels.transport import Deadline
from fetcher.backend import (
    Context,
    Revision,
    RevisionGone,
    Selector,
    Source,
    Tree,
    Unfetched,
    Wanted,
)
from fetcher.errors import (
    FetcherError,
    InvalidRequest,
    LimitExceeded,
    RevisionNotFound,
    SourceAuthFailed,
    SourceInvalid,
    SourceNotFound,
    SourceUnreachable,
)
from fetcher.formats.urls import origin_of
from fetcher.settings import Settings

if TYPE_CHECKING:
    from channels.git.ssh import SshClient


_NOT_FOUND = re.compile(rb"(?i)not (be )?found|not appear|not exist|cannot find|no such")
_DENIED = re.compile(rb"(?i)denied|permission|unauthori[sz]ed|not authori[sz]ed|forbidden")


class GitBackend:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        self._stores = GitStores(context.disk)
        self._http = GitHttpClient(context.settings)
        self._histories = Histories(self._stores, context)
        self._lfs = LfsClient(self._http.http, self._http.logins, self._lfs_login, context.settings)
        self._ssh: SshClient | None = None
        self._lock = threading.Lock()

    def pin(self, source: Source, selector: Selector) -> Revision:
        deadline = Deadline(self._settings)
        with _translated(source, self._settings):
            if source.type == LFS_TYPE:
                return self._lfs.pin(source, selector, deadline)
            remote = self._remote(source, deadline)
            search = partial(self._histories.search, source, remote, deadline)
            ref = select(remote, source, selector, search)
        tag = ref.name.removeprefix(TAGS) if ref.name.startswith(TAGS) else ""
        return Revision(
            ref.peeled, ref.peeled, ref, warnings=remote.warnings, ref=ref.name, tag=tag
        )

    def open(self, source: Source, revision: Revision) -> Tree:
        deadline = Deadline(self._settings)
        with _translated(source, self._settings):
            if source.type == LFS_TYPE:
                return self._lfs.open(source, revision, deadline)
            return with_store(self._stores, source, partial(self._open, source, revision, deadline))

    def _open(
        self, source: Source, revision: Revision, deadline: Deadline, store: GitStore
    ) -> Tree:
        fetch = Fetch(store, self._remote(source, deadline), self._settings, deadline)
        try:
            commit, is_partial = self._commit(fetch, revision)
        except NoSuchObject:
            if revision.handle.moving:
                raise _gone(source) from None
            raise RevisionNotFound(
                f"{source} has no commit {revision.name}; check the id, and that it was pushed"
            ) from None
        check_signature(source, revision.name, commit)
        root = commit.link("tree")
        if not is_partial:
            return GitTree(store, root, source, self._settings)
        fetch_parts = partial(self._fetch_parts, source, revision, store, root, Lessons())
        return PartialGitTree(store, root, source, self._settings, fetch_parts)

    def _commit(self, fetch: Fetch, revision: Revision) -> tuple[GitObject, bool]:
        """The commit, and whether some of its files may be absent."""
        ref, store = revision.handle, fetch.store
        # What is in the store is opened with no request, so that it can serve a stale answer.
        if store.has_tip(ref.peeled, Extent.part) and (commit := fetch.peel(ref.peeled)):
            return commit, True
        is_allowed = self._settings.git_small_bytes < self._settings.max_pack_bytes
        if is_allowed and not store.has_tip(ref.peeled, Extent.files) and fetch.remote.can_filter():
            with suppress(Refused):
                return open_commit(fetch, ref), True
        return fetch.commit(ref), False

    def _fetch_parts(
        self,
        source: Source,
        revision: Revision,
        store: GitStore,
        root: str,
        lessons: Lessons,
        wanted: Collection[Wanted],
    ) -> Unfetched:
        deadline = Deadline(self._settings)
        with _translated(source, self._settings):
            fetch = Fetch(store, self._remote(source, deadline), self._settings, deadline)
            try:
                failed = PartsFetch(fetch, revision.handle, root, lessons).run(wanted)
            except NoSuchObject:
                # The tree also serves callers who pinned the commit. Opening it again must ask the
                # server, so that they hear that it does not exist.
                store.forget_commit(revision.name)
                raise _gone(source) from None
        return {id: _error_for_object(source, id, cause) for id, cause in failed.items()}

    def _remote(self, source: Source, deadline: Deadline) -> Remote:
        origin = origin_of(source.url)
        scheme = origin[0] if origin and not source.url.lower().startswith("oci://") else ""
        if scheme in ("http", "https"):
            return HttpRemote(self._http, source, deadline)
        if scheme in SSH_SCHEMES:
            return self._ssh_client().remote(source, deadline)
        raise InvalidRequest(
            f"{str(source)!r} is not the URL of a Git server; use https://host/path, "
            "ssh://user@host/path or user@host:path"
        )

    def _lfs_login(self, source: Source, deadline: Deadline) -> bytes | None:
        return self._ssh_client().remote(source, deadline).lfs_login()

    def _ssh_client(self) -> "SshClient":
        # Imported late: paramiko is large, and many installations never use SSH.
        from channels.git.ssh import SshClient

        with self._lock:
            self._ssh = self._ssh or SshClient(self._settings)
            return self._ssh


@contextmanager
def _translated(source: Source, settings: Settings) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise SourceInvalid(f"{source} sent {error}; check the URL and the server") from error
    except TooLarge:
        named = settings.named("max_git_object_bytes")
        raise LimitExceeded(f"a commit or tag of {source} is over the limit {named}") from None
    except Incomplete as error:
        raise SourceInvalid(f"{source} sent a pack that lacks objects; check the server") from error
    except Truncated as error:
        raise SourceUnreachable(
            f"{source} closed the connection before its response was complete"
        ) from error
    except Refused as error:
        raise _error_for_refusal(source, error.server_text) from error


def _gone(source: Source) -> RevisionGone:
    return RevisionGone(f"{source} no longer has the commit that it named")


def _error_for_object(source: Source, id: str, cause: Exception | None) -> FetcherError | None:
    if cause is None or isinstance(cause, FetcherError):
        return cause
    if isinstance(cause, Truncated):
        return SourceUnreachable(f"{source} closed the connection while it sent the object {id}")
    sent = f"sent {cause} for" if isinstance(cause, Malformed) else "does not send"
    return SourceInvalid(f"{source} {sent} the object {id} of the commit; check the server")


def _error_for_refusal(source: Source, server_text: bytes) -> FetcherError:
    if _NOT_FOUND.search(server_text):
        return SourceNotFound(
            f"the server has no repository {source}; "
            "check the URL, and that the credentials may see it"
        )
    if _DENIED.search(server_text):
        return SourceAuthFailed(f"{source} denied access; check the channel's Secret")
    return SourceInvalid(f"{source} refused to send the repository; see the server's log")
