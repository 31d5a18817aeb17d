"""The client of a Git LFS server: its batch API, and the downloads that this names.

An object's name is `<SHA-256>-<size>`. A server has no revisions, since an object never changes.
`pin` only proves access, by asking about the object in `selector.digest`. `open` downloads the
objects that are named in the revision's handle, and checks each against its name.

dulwich's client is not used, because it opens its own connections, past the network policy.
"""

import copy
import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from channels.git.http import url_under
from channels.git.login import GitLogins
from channels.git.protocol import SSH_SCHEMES
from channels.transport import Deadline, Http, Response
from fetcher.backend import MemoryTree, Revision, Selector, Source, Tree
from fetcher.errors import (
    FetcherError,
    SourceAuthFailed,
    SourceInvalid,
    SourceNotFound,
    SourceUnreachable,
    TransientError,
    VerificationFailed,
)
from fetcher.formats.urls import origin_of, split
from fetcher.settings import Settings

LFS_TYPE = "remote:lfs"
_MEDIA_TYPE = "application/vnd.git-lfs+json"
_AGENT = {"User-Agent": "git-lfs/channel-fetcher"}
_DOWNLOADS_AT_ONCE = 8
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~]*", re.ASCII)
# The transport decides these, whatever the server asks for.
_OWN_HEADERS = {"accept-encoding", "connection", "content-length", "host", "transfer-encoding"}

SshLogin = Callable[[Source, Deadline], bytes | None]
"""Returns what `git-lfs-authenticate` prints, or None if the server has no such command."""


class _Action(BaseModel):
    """Where to send a request, and with which headers."""

    href: str = ""
    header: dict[str, str] | None = None


class _Error(BaseModel):
    code: int = 0


class _Object(BaseModel):
    oid: str
    authenticated: bool | None = None
    actions: dict[str, _Action | None] | None = None
    error: _Error | None = None


class _Batch(BaseModel):
    objects: list[_Object]


Model = TypeVar("Model", bound=BaseModel)


class LfsClient:
    def __init__(
        self, http: Http, logins: GitLogins, ssh_login: SshLogin, settings: Settings
    ) -> None:
        self._http, self._logins = http, logins
        self._ssh_login, self._settings = ssh_login, settings

    def pin(self, server: Source, selector: Selector, deadline: Deadline) -> Revision:
        for found in self._batch(server, [selector.digest], deadline).values():
            error = _error_of(server, found.oid, found.error) if found.error else None
            # That the server lacks this object says nothing about the others.
            if isinstance(error, SourceAuthFailed | TransientError):
                raise error
        return Revision("lfs", "lfs")

    def open(self, server: Source, revision: Revision, deadline: Deadline) -> Tree:
        names: Sequence[str] = revision.handle
        listed = self._batch(server, names, deadline)

        def attempt(name: str) -> bytes | FetcherError:
            oid, size = _parts(name)
            try:
                return self._download(server, listed.get(oid) or _Object(oid=oid), size, deadline)
            except TransientError:
                raise
            except FetcherError as error:
                return copy.copy(error)

        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "lfs") as pool:
            return MemoryTree(dict(zip(names, pool.map(attempt, names), strict=True)))

    def _batch(
        self, server: Source, names: Sequence[str], deadline: Deadline
    ) -> dict[str, _Object]:
        api = self._api(server, deadline)
        action = _Action(
            href=url_under(api.href, "objects/batch"),
            header={"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE, **(api.header or {})},
        )
        objects = [{"oid": oid, "size": size} for oid, size in map(_parts, names)]
        body = orjson.dumps({"operation": "download", "transfers": ["basic"], "objects": objects})
        with self._request(server, action, deadline, body) as response:
            if response.status in (404, 501):
                raise SourceNotFound(
                    f"{response.shown} answered HTTP {response.status}; "
                    "check that the repository has LFS, and that the credentials may see it"
                )
            response.raise_for_status()
            text = response.read("max_file_bytes", f"the answer of {response.shown}")
        return {found.oid: found for found in _parse(_Batch, text, server, response.framed).objects}

    def _api(self, server: Source, deadline: Deadline) -> _Action:
        url = split(server.url)
        if url.scheme not in SSH_SCHEMES:
            return _Action(href=server.url)
        printed = self._ssh_login(server, deadline)
        login = _Action() if printed is None else _parse(_Action, printed, server)
        host = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}")
        guess = f"https://{host}{url.path.rstrip('/').removesuffix('.git')}.git/info/lfs"
        return _Action(href=login.href or guess, header=login.header)

    def _download(self, server: Source, found: _Object, size: int, deadline: Deadline) -> bytes:
        action = (found.actions or {}).get("download")
        if found.error or action is None:
            raise _error_of(server, found.oid, found.error or _Error(code=404))
        content = bytearray()
        with self._request(server, action, deadline, log_in=not found.authenticated) as response:
            response.raise_for_status()
            for chunk in response.chunks():
                content += chunk
                if len(content) > size:
                    break
        if len(content) < size and not response.framed:
            raise SourceUnreachable(f"{response.shown} closed the connection before the end")
        if len(content) != size or hashlib.sha256(content).hexdigest() != found.oid:
            raise VerificationFailed(
                f"what {response.shown} sent does not have the pointer's size and SHA-256; "
                "check the LFS server"
            )
        return bytes(content)

    def _request(
        self,
        server: Source,
        action: _Action,
        deadline: Deadline,
        body: bytes | None = None,
        log_in: bool = True,
    ) -> AbstractContextManager[Response]:
        """Send the action's own login, or else the channel's if that may go to its origin."""
        headers = _headers(server, action)
        origin = origin_of(action.href)
        if origin is None or split(action.href).scheme not in ("http", "https"):
            raise SourceInvalid(f"{server} named an address that is not an HTTP(S) URL")
        target = server.towards(LFS_TYPE, action.href)
        login = headers.pop("Authorization", None)
        send = partial(
            self._http.request,
            target.trusting(server),
            "POST" if body else "GET",
            action.href,
            deadline,
            _AGENT | {"Accept-Encoding": "identity"} | headers,
            body,
        )
        if login or not log_in:
            return send(login)
        holder = server if origin == origin_of(server.url) else target
        return self._logins.request(holder, deadline, send)


def _parts(name: str) -> tuple[str, int]:
    oid, _, size = name.partition("-")
    return oid, int(size)


def _headers(server: Source, action: _Action) -> dict[str, str]:
    given = {name.title(): value.strip() for name, value in (action.header or {}).items()}
    if not all(":" not in name and _HEADER.fullmatch(f"{name}:{given[name]}") for name in given):
        raise SourceInvalid(f"{server} asked for a header that HTTP does not allow")
    return {name: value for name, value in given.items() if name.lower() not in _OWN_HEADERS}


def _parse(model: type[Model], text: bytes, server: Source, framed: bool = True) -> Model:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        if not framed and "EOF while parsing" in error.errors()[0]["msg"]:
            raise SourceUnreachable(f"{server} closed the connection before the end") from None
        raise SourceInvalid(
            f"{server} did not answer as an LFS server does; check the URL and the credentials"
        ) from None


def _error_of(server: Source, oid: str, error: _Error) -> FetcherError:
    if error.code in (404, 410):
        return SourceNotFound(
            f"{server} does not have its object {oid}; upload it with `git lfs push --all`"
        )
    answered = f"{server} answered with the code {error.code} for its object"
    if error.code in (401, 403):
        return SourceAuthFailed(f"{answered}; check the credentials in the channel's Secret")
    if error.code in (408, 429) or error.code >= 500:
        return SourceUnreachable(answered)
    return SourceInvalid(f"{answered}; see the server's log")
