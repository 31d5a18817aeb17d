"""Compares what a Subscription reads with what a Git revision has at the same paths.

`explainPaths` asks for the kinds and digests of many paths at once, and loads none of the files. So
one request shows which of a hundred Subscriptions would read something else at the other revision.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from api.cli import revisions
from api.cli.review.model import Change, FileChange
from api.cli.revisions import Request
from fetcher.errors import FetcherError
from fetcher.models import InputPath, ResolveResponse

if TYPE_CHECKING:
    from api.cli.runner import Attempt

# This keeps a request well within the service's limit on its size.
_PATHS_PER_REQUEST = 5000


class Snapshot:
    """Some paths of one revision."""

    def __init__(self, answers: list[ResolveResponse]) -> None:
        self.revision = answers[0].source.revision
        self._paths = {found.path: found for answer in answers for found in _own_paths(answer)}
        self._entries: defaultdict[str, set[str]] = defaultdict(set)
        for path, found in self._paths.items():
            if found.kind != "absent" and path != ".":
                self._entries[path.rpartition("/")[0] or "."].add(path)

    def has_same(self, explained: ResolveResponse) -> bool:
        """Whether each read of that answer would find the same here."""
        paths = _own_paths(explained)
        seen = {was.path for was in paths}
        return all(
            (now := self._paths.get(was.path))
            and now.kind == was.kind
            and was.digest in (None, now.digest)
            and (not _is_listed(was) or self._entries[was.path] <= seen)
            for was in paths
        )

    def content(self, path: str) -> tuple[str, str] | None:
        """The kind and the digest of what is at the path. None for nothing, or for a folder."""
        found = self._paths.get(path)
        return (found.kind, found.digest) if found and found.digest else None


async def snapshot_for(
    explained: Iterable[ResolveResponse], request: Request, attempt: "Attempt"
) -> Snapshot | FetcherError:
    """What the request's revision has at all the paths that these answers depend on."""
    paths = (found for answer in explained for found in _own_paths(answer))
    wanted = {f"{found.path}/" if _is_listed(found) else found.path for found in paths}
    return await _snapshot(sorted(wanted), request, attempt)


async def changed_files(
    requests: Iterable[Request], explained: Iterable[ResolveResponse], attempt: "Attempt"
) -> list[FileChange]:
    """Of the files that either side reads, those that differ between the two requests' revisions.

    A file that only one side reads, such as that of a new base, may well be unchanged.
    """
    paths = sorted({it.path for answer in explained for it in _own_paths(answer) if it.digest})
    before, after = await asyncio.gather(*(_snapshot(paths, side, attempt) for side in requests))
    if isinstance(before, FetcherError):
        raise before
    if isinstance(after, FetcherError):
        raise after
    changes = []
    for path in paths:
        if (old := before.content(path)) != (new := after.content(path)):
            change: Change = "changed" if old and new else "added" if new else "removed"
            changes.append(FileChange(path=path, change=change))
    return changes


def changed_values_files(old: ResolveResponse, new: ResolveResponse) -> list[FileChange]:
    """The files that both sides read in a values Channel, and that differ."""

    def digests(answer: ResolveResponse) -> dict[tuple[str, str], str]:
        read = {source.revision for source in answer.source.values}
        sources = (it for it in revisions.inputs_of(answer)[1:] if it.revision in read)
        return {(it.url, at.path): at.digest for it in sources for at in it.paths if at.digest}

    before, after = digests(old), digests(new)
    changed = (key for key in sorted(before.keys() & after.keys()) if before[key] != after[key])
    return [FileChange(path=path, change="changed") for _, path in changed]


async def _snapshot(
    paths: list[str], request: Request, attempt: "Attempt"
) -> Snapshot | FetcherError:
    paths, answers = paths or ["."], []
    for start in range(0, len(paths), _PATHS_PER_REQUEST):
        answer = await attempt(request | {"explainPaths": paths[start:][:_PATHS_PER_REQUEST]})
        if isinstance(answer, FetcherError):
            return answer
        answers.append(answer)
    return Snapshot(answers)


def _own_paths(answer: ResolveResponse) -> list[InputPath]:
    return revisions.inputs_of(answer)[0].paths


def _is_listed(found: InputPath) -> bool:
    return found.read and found.kind == "folder"
