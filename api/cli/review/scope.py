"""Decides which Subscriptions a review compares, and makes the two requests for each.

`--from` and `--to` name revisions but no source, and a folder of Subscriptions may draw on several
repositories, branches and charts. So each Git repository is asked whether it has both revisions.
Among the Subscriptions of those that do, the first of these groups that is not empty is compared:

1. Those that follow the branch `--from`. This is the review of a pull request.
2. Those that follow the branch `--to`, as when a push is reviewed after it has landed. If `--from`
   is not a branch, `--to` must be the default one, since a preview may follow a pull request's.
3. Those that are not pinned, or are pinned to one of the two revisions.
4. All of them, since the user has then asked about a pinned Subscription on purpose.

With no `--to` and no working copy, each is compared with what it selects, so all of them are.
Only if no repository has the revisions are they taken for chart versions or bucket folders. A
repository of values counts here only if one of them is followed, since it may have a chart's tags.

A Git revision is looked up once, and all requests name its commit. A push that lands during the
review therefore cannot mix two states of a branch.
"""

import asyncio
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from api import inputs
from api.cli import revisions
from api.cli.local import WorkingCopies
from api.cli.review.lookups import AS_SELECTED, Found, Lookups, Outcome, is_missing
from api.cli.review.model import SubscriptionReview
from api.cli.revisions import Request
from fetcher.backend import Selector
from fetcher.errors import FetcherError
from fetcher.formats.semver import Constraint, Version
from fetcher.models import Notice

if TYPE_CHECKING:
    from api.cli.runner import Attempt

NOT_GIT, OTHER_BRANCH = "its Channel is not a Git one", "it follows another branch"
_LOCAL_NAME = re.compile(r"^(origin|upstream)/|^HEAD[~^]|@\{")
_SERVERS_NAMES = "revisions are read from the server, so give a name that it has, or a commit id"


@dataclass(frozen=True)
class Pair:
    """One Subscription at the two revisions."""

    name: str
    before: Request
    after: Request
    old_ref: str
    is_followed: bool
    """Whether it follows one of the two revisions as its branch."""
    git_revision: Hashable | None
    """Equal for pairs whose `after` is one revision of one Channel. None if that is not Git."""


@dataclass(frozen=True)
class _Candidate:
    request: Request
    old: Outcome
    new: Outcome | None
    """None without `--to`."""
    selector: Selector | None = None
    """None if its Channel is not a Git one."""
    default: Outcome | None = None
    """The repository's default branch, if it matters."""

    @property
    def name(self) -> str:
        return _name(self.request)

    @property
    def missing(self) -> FetcherError | None:
        """The error that says that its source lacks one of the revisions."""
        return next(filter(is_missing, (self.old, self.new)), None)

    @property
    def is_found(self) -> bool:
        return not any(isinstance(side, FetcherError) for side in (self.old, self.new))

    @property
    def is_pinned(self) -> bool:
        return bool(self.selector and self.selector.is_pinned)

    def follows(self, side: Outcome | None) -> bool:
        """Whether it follows this branch. If a look-up failed, whether it might."""
        if side is None or self.selector is None or self.is_pinned:
            return False
        if isinstance(side, FetcherError):
            return True
        if _follows_default(self.selector):
            return self.is_default(side)
        branch = self.selector.branch
        return side.ref in (f"refs/heads/{branch}", f"refs/{branch}", branch)

    def is_default(self, side: Outcome | None) -> bool:
        """Whether this is the default branch. If a look-up failed, whether it might be."""
        if not isinstance(side, Found) or not isinstance(self.default, Found):
            return True
        if self.default.ref == "HEAD":  # The server does not name its default branch.
            return side.is_branch and side.revision == self.default.revision
        return side.ref == self.default.ref

    def is_pinned_to(self, side: Outcome | None) -> bool:
        if not isinstance(side, Found) or self.selector is None:
            return False
        commit, tag = self.selector.commit.lower(), self.selector.tag
        if self.selector.tag_range and not (commit or tag):
            version = Version.parse(side.ref.removeprefix("refs/tags/"))
            return bool(version and Constraint(self.selector.tag_range).allows(version))
        return side.revision.startswith(commit) if commit else side.ref == f"refs/tags/{tag}"

    def why_skipped(self) -> str:
        if self.missing or self.selector is None:
            return "its source does not have both revisions"
        return "it is pinned to a tag or commit" if self.is_pinned else OTHER_BRANCH


Value = TypeVar("Value")
_Rule = Callable[[_Candidate], bool]


@dataclass
class Scope:
    attempt: "Attempt"
    old: str
    new: str | None
    copies: WorkingCopies
    has_edits: bool
    """Each side has its own Subscriptions, whose pins therefore say what they are at."""

    def __post_init__(self) -> None:
        self.warnings: list[Notice] = []
        self.lookups = Lookups(self.attempt)

    async def select(
        self, own: list[Request], of_values: list[Request]
    ) -> list[Pair | SubscriptionReview]:
        """For each request in both lists, what to compare, or else its finished review."""
        requests = [*own, *of_values]
        if self.has_edits and not self.old:
            return [SubscriptionReview(name=_name(it), status="unchanged") for it in requests]
        sorted_out = await asyncio.gather(*map(self._in_git, requests))
        candidates = [item for item in sorted_out if isinstance(item, _Candidate)]
        found = [item for item in candidates if item.is_found]
        rule = self._rule(found)
        has_own = any(isinstance(it, _Candidate) and it.is_found for it in sorted_out[: len(own)])
        is_followed = any(_follows_old(it) or (it.new and _follows_new(it)) for it in found)
        if not (has_own or is_followed or self.copies):
            sorted_out = await asyncio.gather(*map(self._in_other, requests, sorted_out))
            candidates = [item for item in sorted_out if isinstance(item, _Candidate)]
        if candidates and all(item.missing for item in candidates):
            # A mistyped revision must not pass for a change that affects nothing.
            git_first = sorted(candidates, key=lambda item: item.selector is None)
            error = next(filter(None, (item.missing for item in git_first)))
            if any(_LOCAL_NAME.search(revision or "") for revision in (self.old, self.new)):
                raise type(error)(f"{error.detail.partition('; ')[0]}; {_SERVERS_NAMES}")
            raise error
        return [
            self._decide(item, rule)
            if isinstance(item, _Candidate)
            else item or _skipped(request, NOT_GIT)
            for request, item in zip(requests, sorted_out, strict=True)
        ]

    async def _in_git(self, request: Request) -> _Candidate | SubscriptionReview | None:
        """Look the revisions up in the request's repository. None if its Channel has none."""
        try:
            channel, selector = revisions.channel_of(request), revisions.selector_of(request)
        except FetcherError as error:
            return SubscriptionReview.failed(_name(request), error, error)
        # A missing Channel may be any, so the look-up goes ahead and reports it.
        if channel and revisions.source_type(channel) != "git":
            return None
        if channel and self.copies and not self.copies.covers(request):
            return _skipped(request, "its repository is not the working copy's")
        if self.copies and selector.is_pinned:
            return _skipped(request, "it is pinned to a tag or commit")
        # The first revision is fetched alone, so that the others bring only what differs from it.
        old = await self.lookups.in_git(request, self.old) if self.old else AS_SELECTED
        needs_default = self.new or _follows_default(selector)
        new, default = await asyncio.gather(
            self.lookups.in_git(request, self.new) if self.new else _given(None),
            self.lookups.in_git(request, "") if needs_default else _given(None),
        )
        return _Candidate(request, old, new, selector, default)

    async def _in_other(
        self, request: Request, known: _Candidate | SubscriptionReview | None
    ) -> _Candidate | SubscriptionReview | None:
        if known:
            return known
        old, new = await asyncio.gather(
            self.lookups.in_other(request, self.old) if self.old else _given(AS_SELECTED),
            self.lookups.in_other(request, self.new) if self.new else _given(None),
        )
        return _Candidate(request, old, new)

    def _rule(self, found: list[_Candidate]) -> _Rule:
        if not (self.new or self.copies):
            return lambda _: True
        for rule in (_follows_old, _follows_new):
            if any(map(rule, found)):
                return rule
        if any(isinstance(item.old, Found) and item.old.is_branch for item in found):
            message = f"no Subscription follows {self.old}, so they are compared as if they did"
            self.warnings.append(Notice(code="BranchNotFollowed", message=message))
        return _can_move if any(map(_can_move, found)) else lambda _: True

    def _decide(self, candidate: _Candidate, rule: _Rule) -> Pair | SubscriptionReview:
        request, old, new = candidate.request, candidate.old, candidate.new
        if candidate.missing or not rule(candidate) or (self.has_edits and candidate.is_pinned):
            return _skipped(request, candidate.why_skipped())
        if isinstance(old, FetcherError) or isinstance(new, FetcherError):
            return SubscriptionReview.failed(candidate.name, old, new)
        after = new.select(request) if new else self.copies.stand_in_for_own(request)
        git_revision = candidate.selector and revisions.source_and_selector(after)
        is_followed = candidate.follows(old) or candidate.follows(new)
        return Pair(candidate.name, old.select(request), after, old.ref, is_followed, git_revision)


def _follows_old(candidate: _Candidate) -> bool:
    return candidate.follows(candidate.old)


def _follows_new(candidate: _Candidate) -> bool:
    old, new = candidate.old, candidate.new
    is_from_branch = not isinstance(old, Found) or old.is_branch
    return candidate.follows(new) and (is_from_branch or candidate.is_default(new))


def _follows_default(selector: Selector) -> bool:
    return not selector.is_pinned and selector.branch in ("", "HEAD")


def _can_move(candidate: _Candidate) -> bool:
    sides = candidate.old, candidate.new
    return not candidate.is_pinned or any(map(candidate.is_pinned_to, sides))


def _skipped(request: Request, reason: str) -> SubscriptionReview:
    return SubscriptionReview.skipped(_name(request), reason)


def _name(request: Request) -> str:
    return inputs.full_name(request["subscription"])


async def _given(value: Value) -> Value:
    return value
