"""Names the changed files among those that a Subscription reads."""

import asyncio
from typing import TYPE_CHECKING

from api.cli import revisions
from api.cli.review.model import FileChange
from api.cli.revisions import Request
from fetcher.errors import FetcherError
from fetcher.models import InputPath, ResolveResponse

if TYPE_CHECKING:
    from api.cli.runner import Attempt

_Content = tuple[str, str | None] | None
"""The kind and the digest of what is at a path. None if there is nothing, or a folder."""


class Revision:
    """One side of a comparison: a request, and what it read from its Channel's own source."""

    def __init__(self, attempt: "Attempt", request: Request, explained: ResolveResponse) -> None:
        self._attempt, self._request = attempt, request
        self._paths = _own_paths(explained)

    @property
    def files(self) -> set[str]:
        return {path for path, found in self._paths.items() if found.digest}

    async def content(self, path: str) -> _Content:
        """What is at the path. If this side did not read it, that takes a request of its own."""
        found = self._paths.get(path)
        if not (found and found.digest) and self._may_have(path):
            probe = revisions.at_path(self._request, path) | revisions.EXPLAIN_ONLY
            answer = await self._attempt(probe)
            found = None if isinstance(answer, FetcherError) else _own_paths(answer).get(path)
        return (found.kind, found.digest) if found and found.digest else None

    def _may_have(self, path: str) -> bool:
        while path and path not in self._paths:
            path = path.rpartition("/")[0]
        return not path or self._paths[path].kind != "absent"


async def changed_files(before: Revision, after: Revision) -> list[FileChange]:
    """A file that only one side reads, such as that of a new base, may well be unchanged."""

    async def compare(path: str) -> FileChange | None:
        old, new = await before.content(path), await after.content(path)
        if old == new:
            return None
        return FileChange(
            path=path, change="changed" if old and new else "added" if new else "removed"
        )

    return list(
        filter(None, await asyncio.gather(*map(compare, sorted(before.files | after.files))))
    )


def _own_paths(answer: ResolveResponse) -> dict[str, InputPath]:
    return {found.path: found for found in revisions.inputs_of(answer)[0].paths}
