"""Carries a conversation with a Git server (conversation.py) over smart HTTP."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from cachetools import LRUCache
from urllib3.util import parse_url

from channels.git.conversation import Conversation, StatelessClient
from channels.git.login import GitLogins
from channels.git.protocol import PackRequest, Ref, RefFilter
from channels.git.screening import Advertisement, read_advertisement
from channels.git.stream import Malformed, Refused, Stream, Truncated
from channels.transport import Deadline, Http, Response
from fetcher.backend import Source
from fetcher.errors import SourceInvalid, SourceNotFound
from fetcher.models import Notice
from fetcher.settings import Settings

_KNOWN_SOURCES = 2000
_MEDIA_TYPE = "application/x-git-upload-pack"
_VERSION_2 = {"Git-Protocol": "version=2"}
# GitHub and Bitbucket treat any other user agent as a browser, at least at a URL without `.git`.
_AGENT = {"User-Agent": "git/channel-fetcher"}


@dataclass(frozen=True)
class _Endpoint:
    url: str
    advertisement: Advertisement


class GitHttpClient:
    """Caches each source's endpoint and capabilities, which saves a round trip per call."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.http = Http(settings)
        self.logins = GitLogins(self.http)
        self._lock = threading.Lock()
        self._known = LRUCache[str, _Endpoint](_KNOWN_SOURCES)

    def cached_endpoint(self, source: Source) -> _Endpoint | None:
        with self._lock:
            return self._known.get(source.identity)

    def remember(self, source: Source, endpoint: _Endpoint) -> None:
        with self._lock:
            self._known[source.identity] = _Endpoint(
                endpoint.url, endpoint.advertisement.without_refs()
            )

    def forget(self, source: Source) -> None:
        with self._lock:
            self._known.pop(source.identity, None)


class HttpRemote:
    """A `Remote` over HTTP(S)."""

    warnings: tuple[Notice, ...] = ()

    def __init__(self, client: GitHttpClient, source: Source, deadline: Deadline) -> None:
        self._client, self._source, self._deadline = client, source, deadline
        self._settings = client.settings
        self._discovered: _Endpoint | None = None

    def refs(self, wanted: RefFilter) -> dict[str, Ref]:
        known = self._client.cached_endpoint(self._source)
        if known and known.advertisement.version == 2:
            # On failure, discover again: the server may have been replaced, or the repository
            # moved.
            with suppress(SourceInvalid, SourceNotFound, Malformed, Refused, Truncated):
                return self._list(known, wanted)
        return self._list(self._discover(wanted), wanted)

    def can_filter(self) -> bool:
        return self._endpoint().advertisement.can_filter

    @contextmanager
    def pack(self, wanted: PackRequest) -> Iterator[Iterator[bytes]]:
        with self._conversation(self._endpoint()) as (conversation, drain):

            def whole(pack: Iterator[bytes]) -> Iterator[bytes]:
                yield from pack
                drain()

            yield whole(conversation.pack(wanted))

    def _endpoint(self) -> _Endpoint:
        known = self._discovered or self._client.cached_endpoint(self._source)
        return known or self._discover(RefFilter())

    def _discover(self, wanted: RefFilter) -> _Endpoint:
        url = url_under(self._source.url, "info/refs", "service=git-upload-pack")
        with self._request("GET", url, _VERSION_2) as response:
            stream = self._body(response, "advertisement")
            advertisement = read_advertisement(stream, wanted, self._settings)
            stream.drain()
        endpoint = self._discovered = _Endpoint(_upload_pack_beside(response), advertisement)
        # A redirect is never cached: it may be removed, and the old name be given to another
        # repository.
        if response.url == parse_url(url)._replace(auth=None).url:
            self._client.remember(self._source, endpoint)
        else:
            self._client.forget(self._source)
        return endpoint

    def _list(self, endpoint: _Endpoint, wanted: RefFilter) -> dict[str, Ref]:
        with self._conversation(endpoint) as (conversation, drain):
            refs = conversation.refs(wanted)
            drain()
            return refs

    @contextmanager
    def _conversation(
        self, endpoint: _Endpoint
    ) -> Iterator[tuple[Conversation, Callable[[], None]]]:
        """Also yields a function that reads the response to its end, to keep the connection."""
        headers = {"Content-Type": f"{_MEDIA_TYPE}-request", "Accept": f"{_MEDIA_TYPE}-result"}
        headers |= _VERSION_2 if endpoint.advertisement.version == 2 else {}
        responses, stream = ExitStack(), Stream((), self._settings)

        def post(body: bytes) -> Stream:
            nonlocal stream
            response = responses.enter_context(self._request("POST", endpoint.url, headers, body))
            if response.status == 400:
                raise Refused
            stream = self._body(response, "result")
            return stream

        def drain() -> None:
            stream.drain()

        try:
            with responses:
                yield (
                    Conversation(StatelessClient, endpoint.advertisement, post, self._settings),
                    drain,
                )
        except Exception:
            self._discovered = None
            self._client.forget(self._source)
            raise

    def _request(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None = None
    ) -> AbstractContextManager[Response]:
        source, deadline = self._source, self._deadline
        send = partial(
            self._client.http.request, source, method, url, deadline, _AGENT | headers, body
        )
        return self._client.logins.request(source, deadline, send)

    def _body(self, response: Response, kind: str) -> Stream:
        response.raise_for_status()
        media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if media_type == "text/html":
            raise SourceInvalid(
                f"{self._source} answered with a web page, perhaps a login page; "
                "give the repository's clone URL, and credentials that the server accepts"
            )
        # Like Git, it asks only the first response to prove its type.
        if kind == "advertisement" and media_type != f"{_MEDIA_TYPE}-{kind}":
            raise SourceInvalid(
                f"{self._source} does not speak Git's smart HTTP protocol; "
                "give the repository's clone URL (plain file servers are not supported)"
            )
        return Stream(response.chunks(), self._settings)


def url_under(url: str, path: str, parameter: str = "") -> str:
    base, _, query = url.partition("#")[0].partition("?")
    query = "&".join(filter(None, [query, parameter]))
    return f"{base.rstrip('/')}/{path}{query and '?'}{query}"


def _upload_pack_beside(response: Response) -> str:
    path, _, query = response.url.partition("?")
    if not path.endswith("/info/refs"):
        raise SourceInvalid(f"{response.shown} redirects to something that is not a Git repository")
    query = "&".join(part for part in query.split("&") if not part.startswith("service="))
    return url_under(f"{path.removesuffix('/info/refs')}?{query}", "git-upload-pack")
