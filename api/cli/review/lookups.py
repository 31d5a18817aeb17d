"""Finds out whether a source has a revision, through requests that render nothing."""

import asyncio
import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeGuard

from api.cli import revisions
from api.cli.revisions import Request
from fetcher.errors import ChartNotFound, FetcherError, PathNotFound, RevisionNotFound
from fetcher.formats.semver import Constraint

if TYPE_CHECKING:
    from api.cli.runner import Attempt

_Select = Callable[[Request], Request]


@dataclass(frozen=True)
class Found:
    revision: str
    ref: str
    select: _Select
    """Points a request of the same source at this revision."""

    @property
    def is_branch(self) -> bool:
        return self.ref.startswith("refs/heads/")


Outcome = Found | FetcherError

AS_SELECTED = Found("", "", lambda request: request)
"""What an empty `--from` stands for: the revision that each Subscription selects."""


def is_missing(outcome: object) -> TypeGuard[FetcherError]:
    """Whether the source works, but has no such commit, chart version or folder."""
    return isinstance(outcome, RevisionNotFound | ChartNotFound | PathNotFound)


class Lookups:
    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self._in_git: dict[tuple[str, str, str], asyncio.Task[Outcome]] = {}

    async def in_git(self, request: Request, revision: str) -> Outcome:
        """The commit of a revision, or of the default branch. Each Channel is asked once."""
        primary, secondary, _ = revisions.source_and_selector(request)
        if (key := (primary, secondary, revision)) not in self._in_git:
            # The outcome serves many Subscriptions, so no mistake in this one may reach it.
            spec = {"channel": primary, "secondaryChannel": secondary}
            bare = request | {"subscription": {"metadata": {"name": "review"}, "spec": spec}}
            self._in_git[key] = asyncio.create_task(self._find_commit(bare, revision))
        return await self._in_git[key]

    async def in_other(self, request: Request, revision: str) -> Outcome:
        """A chart's version, a bucket's folder, or a revision of another backend."""
        channel = revisions.channel_of(request)
        match channel and revisions.source_type(channel):
            case "helmrepo" if revisions.subscription_of(request).metadata.annotation(
                revisions.OCI_TAG
            ):
                return await self._first(request, [partial(_at_tag, revision)])
            case "helmrepo":
                try:
                    Constraint(revision)
                except ValueError:
                    return ChartNotFound(f"{revision!r} is not a chart's version or a constraint")
                return await self._first(request, [partial(_at_version, revision)])
            case "objectbucket":
                return await self._first(request, _annotating(["bucket-path"], revision))
        return await self._first(
            request, _annotating(revisions.git_annotations(revision), revision)
        )

    async def _find_commit(self, request: Request, revision: str) -> Outcome:
        names = revisions.git_annotations(revision) if revision else [revisions.BRANCH]
        found = await self._first(request | {"explainPaths": ["."]}, _annotating(names, revision))
        if isinstance(found, FetcherError):
            return found
        [select] = _annotating([revisions.COMMIT], found.revision)
        return Found(found.revision, found.ref, select)

    async def _first(self, request: Request, choices: list[_Select]) -> Outcome:
        for select in choices:
            answer = await self._attempt(select(request) | revisions.EXPLAIN_ONLY)
            if not isinstance(answer, RevisionNotFound):
                break
        if isinstance(answer, FetcherError):
            return answer
        if error := revisions.missing_path(answer):
            return error
        return Found(answer.source.revision, revisions.inputs_of(answer)[0].ref, select)


def _annotating(names: list[str], value: str) -> list[_Select]:
    return [partial(revisions.annotated, name=name, value=value) for name in names]


def _at_tag(tag: str, request: Request) -> Request:
    return revisions.annotated(_at_version("", request), revisions.OCI_TAG, tag)


def _at_version(version: str, request: Request) -> Request:
    subscription = copy.deepcopy(request["subscription"])
    # A digest belongs to the version that the Subscription names. Its other filters still apply.
    wanted = subscription["spec"].get("packageFilter") or {}
    annotations = {k: v for k, v in (wanted.get("annotations") or {}).items() if k != "digest"}
    subscription["spec"]["packageFilter"] = wanted | {
        "version": version,
        "annotations": annotations,
    }
    return request | {"subscription": subscription}
