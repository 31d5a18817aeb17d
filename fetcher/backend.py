"""The protocol that a kind of source implements: `pin` and `open`.

Both block, run on any thread and at the same time as other calls, and raise only the errors of
`fetcher.errors`. The core does the caching, the sharing of work and the retries.
"""

import copy
import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import SecretStr

from fetcher.cache.disk import DiskCache
from fetcher.cache.memory import MemoryBudget
from fetcher.errors import FetcherError, InvalidRequest
from fetcher.formats import urls
from fetcher.formats.objects import LabelSelector, is_true, json_digest
from fetcher.formats.urls import origin_of, without_secrets
from fetcher.models import Notice
from fetcher.settings import Settings

ENTRY_POINT_GROUP = "channel_fetcher.backends"

# The keys of a Channel's ConfigMap that apply to every remote input, and those that also apply at
# the origins in `loginOrigins`.
_FOLLOW_EVERYWHERE = ("ignoreIndexDigests",)
_FOLLOW_THE_LOGIN = (*_FOLLOW_EVERYWHERE, "caCerts", "knownHosts")


@dataclass(frozen=True, eq=False)
class Source:
    """Where to fetch from, as whom, and whom to trust."""

    type: str
    url: str = field(repr=False)
    """It may hold a password or a signed query, so messages use `str(source)`."""
    credentials: Mapping[str, SecretStr] = field(default_factory=dict)
    """The keys of the Channel's Secret, trimmed, without the empty ones."""
    config: Mapping[str, str] = field(default_factory=dict)
    """The keys of the Channel's ConfigMap, trimmed. Empty ones stay, as one may turn a check on."""
    insecure: bool = False
    not_text: frozenset[str] = frozenset()
    """The keys of `credentials` whose values were not UTF-8. `credential` refuses them."""

    def __str__(self) -> str:
        return without_secrets(self.url)

    @cached_property
    def identity(self) -> str:
        """A hash of the URL, credentials and trust settings. It must not be logged or stored."""
        secrets = {key: value.get_secret_value() for key, value in self.credentials.items()}
        trust = [dict(self.config), self.insecure]
        return json_digest([self.type, self.url, secrets, *trust, *sorted(self.not_text)])

    @property
    def has_own_trust(self) -> bool:
        """Whether its Channel has changed which certificates are accepted."""
        return self.insecure or "caCerts" in self.config

    def credential(self, *keys: str) -> str | None:
        """The value of the first of these Secret keys that is set."""
        key = next((key for key in keys if key in self.credentials), None)
        if key in self.not_text:
            raise InvalidRequest(
                f"the value of {key} in the channel's Secret is not UTF-8; save it as UTF-8"
            )
        return None if key is None else self.credentials[key].get_secret_value()

    def lists_origin_of(self, url: str) -> bool:
        """Whether `loginOrigins` in the Channel's ConfigMap lets the login go to this URL."""
        return origin_of(url) in self._login_origins

    @cached_property
    def _login_origins(self) -> set[object]:
        listed = urls.listed_urls(self.config.get("loginOrigins", ""))
        return {origin for url in listed if (origin := origin_of(url))}

    def towards(self, type: str, url: str) -> "Source":
        """The Source of a remote input that this source's content names.

        On the same origin it inherits the credentials and all trust settings. On one in
        `loginOrigins` it inherits the credentials and the means to verify the server. Elsewhere it
        gets no credentials, and so has none to pass on to what its own content names.
        """
        if origin_of(url) is not None and origin_of(url) == origin_of(self.url):
            login = self._login_towards(type, url)
            return Source(type, url, login, self.config, self.insecure, self.not_text)
        # A registry is reached without TLS only if the list says `http://` for it.
        plain = is_true(self.config.get("plainHTTP")) and url.lower().startswith("oci://")
        plain = plain and self.lists_origin_of(f"http{url[3:]}")
        if not (plain or self.lists_origin_of(url)):
            return Source(type, url, config=self._config_of(_FOLLOW_EVERYWHERE))
        config = self._config_of(_FOLLOW_THE_LOGIN) | ({"plainHTTP": "true"} if plain else {})
        # What the input names in turn may be on this source's origin again.
        config["loginOrigins"] = f"{urls.origin_text(self.url)}\n{self.config['loginOrigins']}"
        return Source(type, url, self._login_towards(type, url), config, False, self.not_text)

    def trusting(self, other: "Source") -> "Source":
        """This source with the other's `caCerts`, as a host gets them that the other points to."""
        return replace(self, config={**other._config_of(("caCerts",)), **self.config})

    def _config_of(self, keys: tuple[str, ...]) -> dict[str, str]:
        return {key: self.config[key] for key in keys if key in self.config}

    def _login_towards(self, type: str, url: str) -> Mapping[str, SecretStr]:
        """The credentials, with the user that this source sends beside a token that has none."""
        keys = self.credentials.keys()
        has_user = keys & {"user", "username"} or urls.http_user_in(url)
        user = urls.http_user_in(self.url) or ("git" if self.type == "git" != type else "")
        if has_user or not user or not keys & {"accessToken", "password"}:
            return self.credentials
        return {**self.credentials, "user": SecretStr(user)}


@dataclass(frozen=True)
class Selector:
    """What to take from a source, such as a branch. A backend reads the fields that it knows."""

    commit: str = ""
    tag: str = ""
    branch: str = ""
    ref: str = ""
    """A commit, a tag, a branch or a full ref name, from kustomize's `?ref=`."""
    chart: str = ""
    version: str = ""
    """A Helm constraint."""
    digest: str = ""
    keywords: LabelSelector | None = None
    prefix: str = ""
    """A bucket's folder, with no slash at either end. The tree's paths begin with it."""
    tag_range: str = ""
    """A Helm constraint on the versions among a Git repository's tags."""
    takes_artifacts: bool = False
    """Whether `chart` may name an OCI artifact of manifests too."""

    @property
    def is_pinned(self) -> bool:
        """Whether a push to a branch leaves its revision as it is."""
        return bool(self.commit or self.tag or self.tag_range)


@dataclass(frozen=True)
class Revision:
    """One immutable state of a source."""

    name: str
    """What the answer shows as `source.revision`."""
    key: str
    """Within one source, equal keys mean equal trees."""
    handle: Any = field(default=None, repr=False, compare=False)
    """Whatever `open` needs from `pin`."""
    size: int = field(default=0, compare=False)
    """The bytes of memory that `handle` holds, if they are many."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)
    ref: str = field(default="", compare=False)
    """The full name of the branch or tag that it was found under, for the answer's `inputs`."""
    tag: str = field(default="", compare=False)
    """The Git or OCI tag that it was found under, for the answer's `source.tag`."""
    is_artifact: bool = False
    """It is from a Helm repository, and yet its tree is any set of files and not one chart."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One child of a folder in a tree."""

    kind: Literal["file", "folder", "link", "submodule"]
    digest: str
    """Within one source, equal digests mean equal content, all the way down.

    A submodule's digest is its commit.
    """


class Tree(Protocol):
    """A revision's files. It never uses the network. Paths have `/`, and the root is ``""``.

    The core follows links and submodules, and asks only for paths that it has seen listed.
    """

    @property
    def size(self) -> int:
        """The bytes of memory that it holds."""

    def list(self, folder: str) -> Mapping[str, Entry]: ...

    def read(self, path: str) -> bytes:
        """A file's content, a link's target, or a submodule's absolute URL.

        A file that could not be fetched raises its error here, so that it fails only the results
        that need it.
        """


class Wanted(NamedTuple):
    """A part of a `PartialTree` that is to be fetched."""

    digest: str
    extent: Literal["file", "listing", "listings"]
    """A file's content, a folder's listing, or the listings of a folder and of all below it."""


class NotFetched(Exception):
    """Raised by a `PartialTree` for what it lacks: the core has it fetched, and reads again."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__()
        self.wanted = wanted


Unfetched = Mapping[str, FetcherError | None]
"""By digest, why each part of a fetch is still absent. None has the core ask for it again."""


class PartialTree(Tree, Protocol):
    """A `Tree` whose `list` and `read` may raise NotFetched. `open` may return one."""

    def fetch(self, wanted: Collection[Wanted]) -> Unfetched:
        """Fetch these parts, in as few requests as possible. It blocks, and raises as `open` does.

        The parts are those of many callers. So if the source works but some cannot be had, it
        fetches the others, and returns the errors. It may put parts off if it has settled any.
        """


class CacheDamaged(Exception):
    """A tree's storage is broken and has been discarded: the core opens the revision again."""


class RevisionGone(Exception):
    """Raised by a fetch when the source no longer has what `pin` saw: the core pins again."""


@dataclass(frozen=True)
class Context:
    """What a backend's class is called with, once per process."""

    settings: Settings
    disk: DiskCache

    @cached_property
    def memory(self) -> MemoryBudget:
        """The bound that every `MemoryCache` of the process shares."""
        return MemoryBudget(self.settings.memory_cache_bytes)


class Backend(Protocol):
    def pin(self, source: Source, selector: Selector) -> Revision:
        """Find the selector's revision. It must ask the source, as that proves access."""

    def open(self, source: Source, revision: Revision) -> Tree:
        """Fetch the files of a revision that `pin` returned."""


class MemoryTree:
    """A `Tree` of files that are in memory, given by path.

    A file that is given as an error is listed, and raises that error when it is read.
    """

    def __init__(self, files: Mapping[str, bytes | FetcherError]) -> None:
        self._files = files
        self.size = 0
        self._folders: dict[str, dict[str, Entry]] = {"": {}}
        for path, file in files.items():
            content = file.detail.encode() if isinstance(file, FetcherError) else file
            self.size += len(content) + len(path) + 300
            self._add(path, Entry("file", hashlib.sha256(content).hexdigest()))
        # Longest first, so that a folder's digest is taken after those of its children.
        for folder in sorted(filter(None, self._folders), key=len, reverse=True):
            self._add(folder, Entry("folder", self._digest_of(folder)))
        self.digest = self._digest_of("")

    def _digest_of(self, folder: str) -> str:
        listing = self._folders[folder].items()
        return json_digest({ascii(name): [entry.kind, entry.digest] for name, entry in listing})

    def _add(self, path: str, entry: Entry) -> None:
        folder, _, name = path.rpartition("/")
        self._folders.setdefault(folder, {})[name] = entry
        while folder:
            folder = folder.rpartition("/")[0]
            self._folders.setdefault(folder, {})

    def list(self, folder: str) -> Mapping[str, Entry]:
        return self._folders[folder]

    def read(self, path: str) -> bytes:
        if isinstance(file := self._files[path], FetcherError):
            raise copy.copy(file)
        return file
