"""Sends HTTP requests on behalf of a source. Every backend's HTTP traffic passes through here.

Redirects are followed here, and not by `requests`, so that each hop is checked against the
allow-list and gets only what it may have. The source's login, client certificate and
`insecureSkipVerify` apply to its own origin, and to that host's redirect from port 80 to 443. An
origin in its `loginOrigins` gets the login and the client certificate, and is always verified. Any
other host gets only `caCerts`.

Connections are pooled by origin and TLS settings, so one that was opened with a channel's client
certificate, or without verification, never serves a channel with other settings.
"""

import logging
import ssl
import string
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from urllib.parse import quote, unquote, urljoin

from cachetools import LRUCache
from requests import PreparedRequest
from urllib3.util import Url, parse_url

from channels.transport.failures import translated
from channels.transport.login import basic_auth
from channels.transport.policy import Deadline, check_allowed, is_allowed
from channels.transport.pool import OriginPool
from channels.transport.response import Response
from channels.transport.tls import TlsSettings
from fetcher.backend import Source
from fetcher.errors import InvalidRequest, SourceInvalid
from fetcher.formats.urls import origin_of, without_secrets
from fetcher.settings import Settings

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_PORTS = {"http": 80, "https": 443}
_HEADERS = {"User-Agent": "channel-fetcher", "Accept-Encoding": "gzip"}


class Http:
    """The HTTP client. It is thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._pools: LRUCache[tuple[str, TlsSettings | None], OriginPool] = LRUCache(32)
        self._contexts: LRUCache[TlsSettings, ssl.SSLContext] = LRUCache(32)
        # urllib3 logs whole URLs, including signed queries.
        logging.getLogger("urllib3").propagate = False

    @contextmanager
    def request(
        self,
        source: Source,
        method: str,
        url: str,
        deadline: Deadline,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        authorization: str | None = None,
        *,
        follow: bool = True,
        known_as: Collection[str] = (),
    ) -> Iterator[Response]:
        """Send a request, follow its redirects, and yield the response with its body unread.

        `authorization`, or else a login in the source's URL, is sent only to the source's origin
        and to its `loginOrigins`. `known_as` has other names under which the allow-list may permit
        `url`, such as its `oci://` form.
        """
        target = _parse(url)
        if target is None:
            raise InvalidRequest(f"{without_secrets(url)!r} is not a valid http:// or https:// URL")
        first = shown = without_secrets(_without_login(target))
        for hop in range(_MAX_REDIRECTS + 1):
            if hop or not any(is_allowed(name, self._settings) for name in known_as):
                check_allowed(_without_login(target), self._settings)
            own = _is_own_origin(target, _parse(source.url))
            gets_login = own or source.lists_origin_of(target.url)
            login = _login(target, source, authorization) if gets_login else _login_in(target)
            tls = TlsSettings.of(source, own, gets_login) if target.scheme == "https" else None
            request = _prepare(method, target, {**(headers or {}), **login}, data)
            with translated(shown, deadline):
                raw = self._pool_for(target, tls).round_trip(request, deadline)
            with closing(
                Response(raw, _without_login(target), shown, deadline, self._settings)
            ) as answer:
                if not (follow and answer.status in _REDIRECTS):
                    yield answer
                    return
                target = _redirected(answer)
            shown = f"{first} (redirected to {target.netloc})"
            if answer.status == 303:
                method, data = "GET", None
        raise SourceInvalid(f"{first} redirects more than {_MAX_REDIRECTS} times")

    def _pool_for(self, target: Url, tls: TlsSettings | None) -> OriginPool:
        origin = f"{target.scheme}://{target.netloc}"
        with self._lock:
            if pool := self._pools.get((origin, tls)):
                return pool
        pool = OriginPool(origin, self._context(tls) if tls else None, self._settings)
        with self._lock:
            return self._pools.setdefault((origin, tls), pool)

    def _context(self, tls: TlsSettings) -> ssl.SSLContext:
        # The lock is held while loading, or each request of a burst would load the root
        # certificates.
        with self._lock:
            if tls not in self._contexts:
                self._contexts[tls] = tls.context()
            return self._contexts[tls]


def _parse(url: str) -> Url | None:
    """Parse and normalise an HTTP(S) URL, so that the policy checks exactly what is sent."""
    try:
        parts = parse_url(url)
    except ValueError:
        return None
    if parts.scheme not in _PORTS or not parts.host or parts.port == 0:
        return None
    return parts if origin_of(url) and origin_of(parts.url) else None


def _without_login(url: Url) -> str:
    return url._replace(auth=None, fragment=None).url


def _is_own_origin(target: Url, home: Url | None) -> bool:
    if home is None or home.host != target.host:
        return False
    here, there = ((url.scheme, url.port or _PORTS[str(url.scheme)]) for url in (home, target))
    return here == there or (here, there) == (("http", 80), ("https", 443))


def _login(target: Url, source: Source, authorization: str | None) -> dict[str, str]:
    if not authorization:
        return _login_in(target) or _login_in(parse_url(source.url))
    if not (authorization.isascii() and authorization.isprintable()):
        raise InvalidRequest("a credential in the channel's Secret must be one line of ASCII")
    return {"Authorization": authorization}


def _login_in(url: Url) -> dict[str, str]:
    if not url.auth:
        return {}
    user, _, password = url.auth.partition(":")
    return {"Authorization": basic_auth(unquote(user), unquote(password))}


def _prepare(method: str, url: Url, headers: dict[str, str], data: bytes | None) -> PreparedRequest:
    request = PreparedRequest()
    # `prepare_url` would quote the URL again, which breaks signed URLs.
    request.method, request.url = method, _without_login(url)
    request.prepare_headers(_HEADERS | headers)
    request.prepare_body(data, None)
    return request


def _redirected(answer: Response) -> Url:
    location = quote(answer.headers.get("Location", ""), string.punctuation, "latin-1")
    try:
        target = _parse(urljoin(answer.url, location))
    except ValueError:
        target = None
    if not location or target is None:
        raise SourceInvalid(f"{answer.shown} redirects to something that is not an HTTP(S) URL")
    return target
