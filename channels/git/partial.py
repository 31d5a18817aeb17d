"""Fetches only as much of a commit as is read, from a server that filters and sends objects by id.

Nothing tells a repository's size beforehand. So the first request is one that is complete for a
small repository: the commit with all but its large files. If the pack's header counts too many
objects, or the pack grows too long, the connection is dropped, and what has arrived is kept. A
later commit is asked for in the same way, with earlier ones as haves. Its pack is then small even
in a large repository, and brings the changed folders and files in one request.

All else is fetched by id when a reader misses it. One request serves many readers, so an object
that is too large, or that the server cannot send, is singled out by splitting the request.

No file's size is known before it arrives. So a fetch puts off its remaining parts once it has
brought as much as one unit may read. The readers then run again, and one that is over its limit
fails before more is fetched for it.

Only the filters `blob:limit`, `blob:none` and `tree:0` are used, as hosts often allow no others.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from channels.git.fetch import SHALLOW_HAVES, Fetch
from channels.git.objects import TREE_GROWTH, GitObject, ObjectKind
from channels.git.pack import Incomplete, Oversized
from channels.git.protocol import NoSuchObject, PackRequest, Ref
from channels.git.store import Extent, Row
from channels.git.stream import Malformed, Refused, Truncated
from fetcher.backend import Wanted
from fetcher.errors import LimitExceeded, Timeout

# What counts as small, as shares of the setting `git_small_bytes`.
_BYTES_PER_OBJECT = 1024
_SHARE_OF_ONE_FILE = 8
_WANTS_PER_REQUEST = 10_000
# While a request is being split, the server is checked again after this many failures.
_FAILURES_PER_CHECK = 8
_NO_FILES, _NOTHING_BELOW = "blob:none", "tree:0"


def open_commit(fetch: Fetch, ref: Ref) -> GitObject:
    """Return the commit, with as many of its files in the store as are cheap to get."""
    store, small = fetch.store, fetch.settings.git_small_bytes
    commit = fetch.reuse(ref, prove=lambda: _fetch_alone(fetch, ref.id, is_commit=True))
    is_large = False
    if commit is None:
        haves = store.tips(SHALLOW_HAVES, Extent.part) or store.tips(SHALLOW_HAVES, Extent.files)
        if small and (haves or not store.is_known_as_large()):
            request = PackRequest(
                [ref.id], haves, True, f"blob:limit={small // _SHARE_OF_ONE_FILE}"
            )
            # A file that the server cannot read, or that is over a limit, ends the pack early.
            # Some servers refuse only this filter.
            with suppress(Truncated, LimitExceeded, Refused):
                is_large = not fetch.unpack_start(request, small, small // _BYTES_PER_OBJECT)
        if (commit := fetch.peel(ref.peeled)) is None:
            _fetch_alone(fetch, ref.id, is_commit=True)
    if (commit := commit or fetch.peel(ref.peeled)) is None:
        raise Incomplete
    store.add_tips([id := commit.id(len(ref.id))], Extent.part)
    store.add_tips([id] if is_large else [], Extent.little)
    return commit


def _fetch_alone(fetch: Fetch, id: str, is_commit: bool) -> None:
    """Fetch a commit or a tree, with as little of what it names as the server allows."""
    try:
        fetch.unpack(PackRequest([id], (), is_commit, _NOTHING_BELOW))
    except Refused:
        fetch.unpack(PackRequest([id], (), is_commit, _NO_FILES))


@dataclass
class Lessons:
    """What the fetches for one commit have learnt, so that later ones need not find it out."""

    tree_filter: str = _NOTHING_BELOW
    suspects: set[str] = field(default_factory=set)
    """The objects that have failed. They are asked for alone, after all others."""


class _PutOff(Exception):
    """Ends a fetch that has made progress, and leaves the other parts to the next."""


class PartsFetch:
    """One call's fetch of a commit's trees and files by their ids."""

    def __init__(self, fetch: Fetch, ref: Ref, root: str, lessons: Lessons) -> None:
        self._fetch, self._ref, self._root, self._lessons = fetch, ref, root, lessons
        self._failed: dict[str, Exception] = {}
        self._failures = 0
        settings = fetch.settings
        bound = {"max_pack_bytes": min(settings.max_pack_bytes, settings.max_unpacked_bytes)}
        self._bounded = replace(fetch, settings=settings.model_copy(update=bound))

    def run(self, wanted: Collection[Wanted]) -> Mapping[str, Exception | None]:
        """Return why each object is absent, or None if it is put off. Raise if the server fails."""
        asked = self._lacking(wanted)
        try:
            try:
                self._by_id(asked)
            except Refused:
                return self._whole(asked)
        except _PutOff:
            return {part.digest: self._failed.get(part.digest) for part in self._lacking(asked)}
        except Timeout as error:
            # On a slow link, those whose objects have arrived need not fail with the others.
            rest = [part.digest for part in self._lacking(asked)]
            self._lessons.suspects.update(rest[:1])
            if len(rest) == len(asked):
                raise
            return dict.fromkeys(rest, error) | self._failed
        return self._failed

    def _whole(self, parts: list[Wanted]) -> dict[str, Exception]:
        """Fetch all of the commit, from a server that refuses ids though it seemed to take them."""
        with suppress(Incomplete):
            self._fetch.commit(self._ref)
        if self._lacking(parts):
            self._fetch.store.forget_claims()
            self._fetch.commit(self._ref)
        return {part.digest: Incomplete() for part in self._lacking(parts)}

    def _by_id(self, parts: list[Wanted]) -> None:
        suspects = self._lessons.suspects.copy()
        # Files come first: Git leaves out a wanted file if it has just filtered it from a tree.
        usual = sorted((p for p in parts if p.digest not in suspects), key=lambda p: p.extent)
        # A request has one filter. Files go with either, but the two kinds of folders do not mix.
        groups = [usual]
        if any(part.extent == "listing" for part in usual):
            groups = [
                [p for p in usual if (p.extent == "listings") == deep] for deep in (False, True)
            ]
        pending = [chunk for group in groups for chunk in _chunks(group)]
        pending += ([part] for part in parts if part.digest in suspects)
        while pending:
            pending[:1] = self._request(pending[0])

    def _request(self, parts: list[Wanted]) -> list[list[Wanted]]:
        """Ask for the parts once. Return the requests that must follow."""
        filter = self._filter_for(parts)
        request = PackRequest(list(dict.fromkeys(p.digest for p in parts)), (), False, filter)
        failure: Exception = Incomplete()
        try:
            fetch = self._fetch if len(request.wants) == 1 else self._bounded
            fetch.unpack(request, fetch.file_limit)
            if len(rest := self._lacking(parts)) == len(parts):
                raise Refused  # The server has applied the filter to the wants themselves.
        except Refused:
            if filter != _NOTHING_BELOW:
                raise
            self._lessons.tree_filter = _NO_FILES
            return [parts]
        except (Oversized, LimitExceeded, Incomplete) as error:
            failure, rest = error, self._lacking(parts)
            if isinstance(error, LimitExceeded) and len(rest) < len(parts):
                raise _PutOff from None
        except (NoSuchObject, Truncated, Malformed) as error:
            self._check_server()
            failure, rest = error, self._lacking(parts)
        if not rest:
            return []
        if len(request.wants) > 1:
            # Objects tend to arrive in the order of the wants, so the first that is absent is
            # likely the bad one. Halving the others bounds the requests if it is not.
            middle = len(rest) // 2 + 1
            return [some for some in (rest[:1], rest[1:middle], rest[middle:]) if some]
        return self._give_up_on(rest[0], failure)

    def _give_up_on(self, part: Wanted, failure: Exception) -> list[list[Wanted]]:
        if isinstance(failure, Oversized) and part.extent == "file":
            self._fetch.store.put([Row.omitted(part.digest, ObjectKind.blob, failure.size)])
        elif part.extent == "listings":
            # The fault may lie in a folder below, which perhaps nobody lists.
            return [[part._replace(extent="listing")]]
        else:
            self._lessons.suspects.add(part.digest)
            self._failed[part.digest] = failure
        return []

    def _check_server(self) -> None:
        """Raise unless the server still has the commit, and sends its objects by id."""
        self._failures += 1
        if self._failures % _FAILURES_PER_CHECK == 1:
            _fetch_alone(self._fetch, self._ref.id, is_commit=True)
            try:
                _fetch_alone(self._fetch, self._root, is_commit=False)
            except NoSuchObject:
                raise Refused from None

    def _filter_for(self, parts: Sequence[Wanted]) -> str:
        is_flat = any(part.extent == "listing" for part in parts)
        return self._lessons.tree_filter if is_flat else _NO_FILES

    def _lacking(self, parts: Collection[Wanted]) -> list[Wanted]:
        store = self._fetch.store
        files = {part.digest for part in parts if part.extent == "file"}
        trees = {part.digest for part in parts if part.extent != "file"}
        absent_files = store.lacking_among(files, self._fetch.file_limit)
        tree_limit = self._fetch.settings.max_git_object_bytes // TREE_GROWTH
        absent_trees = store.lacking_among(trees, tree_limit)
        return [
            p for p in parts if p.digest in (absent_files if p.extent == "file" else absent_trees)
        ]


def _chunks(parts: list[Wanted]) -> Iterator[list[Wanted]]:
    for start in range(0, len(parts), _WANTS_PER_REQUEST):
        yield parts[start : start + _WANTS_PER_REQUEST]
