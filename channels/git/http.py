"""Git's smart HTTP protocol."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import unquote

from cachetools import LRUCache
from urllib3.util import parse_url

from channels.git import protocol
from channels.git.protocol import Advertisement, PackRequest, Ref, RefFilter
from channels.git.stream import Malformed, Refused, Stream, Truncated
from channels.transport import Deadline, Http, Response, basic_auth
from fetcher.backend import Source
from fetcher.errors import SourceInvalid, SourceNotFound
from fetcher.formats.urls import split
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
        self._lock = threading.Lock()
        self._known = LRUCache[str, _Endpoint](_KNOWN_SOURCES)

    def cached_endpoint(self, source: Source) -> _Endpoint | None:
        with self._lock:
            return self._known.get(source.identity)

    def remember(self, source: Source, endpoint: _Endpoint) -> None:
        advertisement = endpoint.advertisement
        if advertisement.refs:  # The refs are not reused, and there may be many.
            advertisement = Advertisement(advertisement.capabilities, {})
        with self._lock:
            self._known[source.identity] = _Endpoint(endpoint.url, advertisement)

    def forget(self, source: Source) -> None:
        with self._lock:
            self._known.pop(source.identity, None)


class HttpRemote:
    """A `Remote` over HTTP(S)."""

    warnings: tuple[Notice, ...] = ()

    def __init__(self, client: GitHttpClient, source: Source, deadline: Deadline) -> None:
        self._client, self._source, self._deadline = client, source, deadline
        self._settings = client.settings

    def refs(self, wanted: RefFilter) -> dict[str, Ref]:
        known = self._client.cached_endpoint(self._source)
        if known and known.advertisement.refs is None:
            # On failure, discover again: the server may have been replaced, or the repository
            # moved.
            with suppress(SourceInvalid, SourceNotFound, Malformed, Refused, Truncated):
                return self._list(known, wanted)
        endpoint = self._discover(wanted)
        refs = endpoint.advertisement.refs
        return self._list(endpoint, wanted) if refs is None else refs

    @contextmanager
    def pack(self, wanted: PackRequest) -> Iterator[Iterator[bytes]]:
        endpoint = self._client.cached_endpoint(self._source) or self._discover(RefFilter())
        with self._post(endpoint, protocol.pack_request(endpoint.advertisement, wanted)) as stream:
            yield protocol.read_pack(stream, endpoint.advertisement)

    def _discover(self, wanted: RefFilter) -> _Endpoint:
        url = url_under(self._source.url, "info/refs", "service=git-upload-pack")
        with self._request("GET", url, _VERSION_2) as response:
            stream = self._body(response, "advertisement")
            advertisement = protocol.read_advertisement(stream, wanted, self._settings)
            stream.drain()
        endpoint = _Endpoint(_upload_pack_beside(response), advertisement)
        # A redirect is never cached: it may be removed, and the old name be given to another
        # repository.
        if response.url == parse_url(url)._replace(auth=None).url:
            self._client.remember(self._source, endpoint)
        else:
            self._client.forget(self._source)
        return endpoint

    def _list(self, endpoint: _Endpoint, wanted: RefFilter) -> dict[str, Ref]:
        with self._post(endpoint, protocol.refs_request(endpoint.advertisement, wanted)) as stream:
            return protocol.read_refs(stream, wanted, self._settings)

    @contextmanager
    def _post(self, endpoint: _Endpoint, body: bytes) -> Iterator[Stream]:
        headers = {"Content-Type": f"{_MEDIA_TYPE}-request", "Accept": f"{_MEDIA_TYPE}-result"}
        headers |= _VERSION_2 if endpoint.advertisement.refs is None else {}
        try:
            with self._request("POST", endpoint.url, headers, body) as response:
                if response.status == 400:
                    raise Refused
                stream = self._body(response, "result")
                yield stream
                stream.drain()
        except Exception:
            self._client.forget(self._source)
            raise

    def _request(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None = None
    ) -> AbstractContextManager[Response]:
        login = authorization(self._source)
        return self._client.http.request(
            self._source, method, url, self._deadline, _AGENT | headers, body, login
        )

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


def authorization(source: Source) -> str | None:
    """The Authorization header for the source. The URL supplies what the Secret leaves out."""
    if header := source.credential("authHeader"):
        return header
    url = split(source.url)
    user = source.credential("user", "username") or unquote(url.username or "")
    token = source.credential("accessToken", "password") or unquote(url.password or "")
    # Most hosts that need only a token accept any user name with it.
    return basic_auth(user or "git", token) if user or token else None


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
