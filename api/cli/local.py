"""`--local`: stands working copies in for the Channels that name their repositories.

A request is made to read a working copy by giving it a branch name that only the command's own
backend knows (channels/git/local/backend.py). Other requests for the same Channel still go to its
server, so one runner serves both sides of a diff.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations
from typing import TYPE_CHECKING

from api import inputs
from api.cli import revisions
from api.cli.revisions import Request, ValuesRef
from fetcher.backend import Backend
from fetcher.errors import EmptyResult, FetcherError, InvalidRequest, PathNotFound
from fetcher.formats.urls import origin_of, repository_key, split, without_secrets
from fetcher.models import Manifest
from fetcher.plan.ocm import Channel, parse
from fetcher.settings import Settings

if TYPE_CHECKING:
    from channels.git.local.checkout import Checkout


@dataclass(frozen=True)
class WorkingCopies:
    by_url: Mapping[str, "Checkout"] = field(default_factory=dict, repr=False)
    """By the `spec.pathname` of each Channel that has one."""

    @staticmethod
    def from_options(
        values: list[str] | None, server: str | None, requests: list[Request]
    ) -> "WorkingCopies":
        """Match each `--local` with the Git Channels of these requests."""
        if not values:
            return WorkingCopies()
        if server:
            raise InvalidRequest("--local works only without --server, which cannot see your files")
        requests = [
            *requests,
            *(it for r in requests for it in revisions.values_requests(r).values()),
        ]
        urls = list(dict.fromkeys(filter(None, map(_git_url, requests))))
        by_url: dict[str, Checkout] = {}
        for value in values:
            checkout, matching = _stand_in_for(value, urls, requests)
            for url in matching:
                if (other := by_url.setdefault(url, checkout)) != checkout:
                    raise InvalidRequest(
                        f"both {other.root} and {checkout.root} would stand in for "
                        f"{without_secrets(url)}; give one, or say which with --local URL=DIR"
                    )
        return WorkingCopies(by_url)

    def __bool__(self) -> bool:
        return bool(self.by_url)

    def covers(self, request: Request) -> bool:
        """Whether the request's Channel has a working copy, even if the Subscription is pinned."""
        return bool(self) and _git_url(request) in self.by_url

    def stand_in(self, request: Request) -> Request:
        """The request that reads the working copies. A pin on a tag or a commit is kept."""
        moving = [
            key
            for key, own in revisions.values_requests(request).items()
            if self.covers(own) and not self.by_url[_git_url(own) or ""].is_pin(key[1])
        ]
        return self.stand_in_for_values(self.stand_in_for_own(request), moving)

    def stand_in_for_own(self, request: Request) -> Request:
        """The same for the Subscription's own Channel alone."""
        if not self.covers(request) or not _follows_branch(request):
            return request
        from channels.git.local.backend import WORKING_COPY

        primary, _, _ = revisions.source_and_selector(request)
        request = request | {
            "subscription": _without(request["subscription"], {"secondaryChannel"})
        }
        return _self_contained(
            revisions.annotated(request, revisions.BRANCH, WORKING_COPY), primary
        )

    def stand_in_for_values(self, request: Request, values: list[ValuesRef]) -> Request:
        """The request that reads these of its values Channels from their working copies."""
        if not values:
            return request
        from channels.git.local.backend import WORKING_COPY

        refs = dict.fromkeys(values, f"refs/heads/{WORKING_COPY}")
        names = (channel for channel, _ in values)
        return reduce(_self_contained, names, revisions.with_values_refs(request, refs))

    def reworded(self, request: Request, error: FetcherError) -> FetcherError:
        """A file that the user can see may be missing, and its server is then not to blame."""
        is_absence = isinstance(error, PathNotFound | EmptyResult) or "not exist" in error.detail
        if not (is_absence and self.covers(request) and _follows_branch(request)):
            return error
        from channels.git.local.backend import WORKING_COPY

        if revisions.selector_of(request).branch != WORKING_COPY:
            return error
        root = self.by_url[_git_url(request) or ""].root
        return type(error)(f"{error.detail} (read from {root}, less the files that Git ignores)")

    def wrap(self, settings: Settings, backend: Backend) -> Backend:
        from channels.git.local.backend import LocalBackend

        return LocalBackend(self.by_url, settings, backend)


def _git_url(request: Request) -> str | None:
    try:
        channel = revisions.channel_of(request)
    except InvalidRequest:
        return None  # The plan stage reports it, with the Subscription's name.
    is_git = channel is not None and revisions.source_type(channel) == "git"
    return channel.spec.pathname.strip() if channel and is_git else None


def _follows_branch(request: Request) -> bool:
    try:
        return not revisions.selector_of(request).is_pinned
    except InvalidRequest:
        return False  # The plan stage reports it, with the Subscription's name.


def _require_channels(requests: list[Request]) -> None:
    """A Channel that is malformed or missing may be the very one that no working copy matched."""
    for request in requests:
        if revisions.channel_of(request) is None:
            channel, _, _ = revisions.source_and_selector(request)
            name = inputs.full_name(request["subscription"])
            raise InvalidRequest(f"the Channel {channel} of {name} is not in the input; add it")


def _stand_in_for(
    value: str, urls: list[str], requests: list[Request]
) -> tuple["Checkout", list[str]]:
    """The folder of one `--local`, and those of the Channels' URLs that it stands in for."""
    from channels.git.local.checkout import Checkout

    named, folder = _parts(value)
    checkout = Checkout.find(folder)
    if checkout.is_bare:
        raise InvalidRequest(f"--local: {folder} is a bare repository, and not a working copy")
    if not named and checkout.root != checkout.top:
        raise InvalidRequest(
            f"--local: {folder} is only a part of the working copy {checkout.top}; give that, or "
            f"make the part a repository's root with --local URL={folder}"
        )
    remotes = [named] if named else checkout.remotes()
    matching: list[str] = []
    for remote in remotes:
        found = [url for url in urls if _is_same(remote, url, checkout.config.rewritten(url))]
        for one, other in combinations(found, 2):
            if _ports_differ(one, other):
                raise InvalidRequest(
                    f"--local: {folder} could be {without_secrets(one)} or "
                    f"{without_secrets(other)}; say which with --local URL={folder}"
                )
        matching += found
    if matching:
        return checkout, matching
    _require_channels(requests)
    if named:
        raise InvalidRequest(
            f"--local: no Subscription has a Git Channel with the URL {without_secrets(named)}"
        )
    shown = ", ".join(dict.fromkeys(map(without_secrets, remotes)))
    reason = f"no Subscription has a Git Channel with one of the remotes of {folder} ({shown})"
    raise InvalidRequest(
        f"--local: {reason if remotes else f'{folder} has no Git remote'}; "
        f"say which repository it stands in for with --local URL={folder}"
    )


def _parts(value: str) -> tuple[str, str]:
    """Split `[URL=]DIR`. Either part may have a `=` of its own."""
    marks = [at for at, character in enumerate(value) if character == "="]
    readings = [("", value), *((value[:at], value[at + 1 :]) for at in marks)]
    for url, folder in readings:
        # A shell leaves a tilde alone after `URL=`.
        if os.path.isdir(folder := os.path.expanduser(folder)):
            return url, folder
    raise InvalidRequest(f"--local: {without_secrets(value)!r} does not name a folder")


def _is_same(remote: str, *spellings: str) -> bool:
    """Whether a remote is the repository that has one of these URLs."""
    return any(
        repository_key(remote) == repository_key(url) and not _ports_differ(remote, url)
        for url in spellings
        if origin_of(remote) and origin_of(url)
    )


def _ports_differ(one: str, other: str) -> bool:
    """Two ports of one protocol are two servers. An SSH port says nothing about an HTTP one."""
    ports: dict[bool, set[int | None]] = {}
    for parts in (split(url) for url in (one, other) if origin_of(url)):
        port = None if parts.port in (22, 80, 443) else parts.port
        ports.setdefault(parts.scheme.startswith("http"), set()).add(port)
    return any(len(seen) > 1 for seen in ports.values())


def _self_contained(request: Request, name: str) -> Request:
    """The request without what only this Channel's server needs, as people keep no Secrets in Git.

    The Channel keeps a Secret or ConfigMap that is in the input, for the remote inputs.
    """
    given = {(item.get("kind"), inputs.full_name(item)) for item in request["references"]}

    def trimmed(item: Manifest) -> Manifest:
        references = parse(Channel, item, f"Channel {name}").references()
        fields = zip(("secretRef", "configMapRef"), references, strict=True)
        return _without(item, {field for field, reference in fields if reference not in given})

    channels = [trimmed(it) if inputs.full_name(it) == name else it for it in request["channels"]]
    return request | {"channels": channels}


def _without(item: Manifest, fields: set[str]) -> Manifest:
    return item | {"spec": {key: value for key, value in item["spec"].items() if key not in fields}}
