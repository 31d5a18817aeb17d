"""Sends requests to one repository of an OCI registry, and logs in when challenged.

A 401 response says how to log in. For a Bearer challenge, the channel's credentials are exchanged
for a token at the service and for the scope that the challenge names. For any other, they are sent
directly. The request is then repeated, and the header that worked is reused for a minute.
Amazon ECR gets a token from AWS instead (ecr.py).
"""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlencode, urlsplit

import orjson
from cachetools import TTLCache

from channels.helm.ecr import EcrLogins
from channels.transport import Deadline, Http, Response, login_of
from fetcher.backend import Source
from fetcher.errors import InvalidRequest, SourceAuthFailed, SourceInvalid
from fetcher.formats.objects import is_true
from fetcher.formats.urls import origin_of

# The protocol's minimum lifetime of a token. A revoked password is noticed within this time.
_LOGIN_SECONDS = 60
_NAME = re.compile(r"[a-z0-9]+(?:(?:[./]|_{1,2}|-+)[a-z0-9]+)*")
_PARAMETER = re.compile(r'\b(\w{1,20})=(?:"([^"]*)"|([^\s,]*))')
_API_PATH = re.compile(r"tags/list(\?.*)?|(manifests|blobs)/\w[\w.:-]*")
_TOKEN = re.compile(r"[!-~]+")
_ACCEPT = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, "
    "application/json;q=0.9, */*;q=0.1"
)


class LoginCache:
    """The Authorization headers that worked recently, by source identity, repository and use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._headers: TTLCache[tuple[str, ...], str] = TTLCache(2048, _LOGIN_SECONDS)

    def get(self, key: tuple[str, ...]) -> str | None:
        with self._lock:
            return self._headers.get(key)

    def put(self, key: tuple[str, ...], header: str) -> None:
        with self._lock:
            self._headers[key] = header


class RegistryClient:
    def __init__(
        self, http: Http, logins: LoginCache, ecr: EcrLogins, source: Source, chart: str
    ) -> None:
        parts = urlsplit(source.url if origin_of(source.url) else "")
        self._name = f"{parts.path.strip('/')}/{chart}".lstrip("/")
        if (
            not parts.netloc
            or "@" in parts.netloc
            or parts.query
            or not _NAME.fullmatch(self._name)
        ):
            raise InvalidRequest(
                f"{str(source)!r} and the chart {chart!r} do not form a valid OCI name; write "
                "oci://host/path in lower case, with no login or tag, and the chart's name in "
                "spec.name"
            )
        scheme = "http" if is_true(source.config.get("plainHTTP")) else "https"
        host = "registry-1.docker.io" if parts.netloc == "docker.io" else parts.netloc
        self._http, self._logins, self._ecr = http, logins, ecr
        self._source = replace(source, url=f"{scheme}://{host}")
        self.base = f"{self._source.url}/v2/{self._name}/"
        self.shown = f"oci://{parts.netloc}/{self._name}"
        self.key = (source.identity, self._name)

    def request(
        self, method: str, url: str, deadline: Deadline
    ) -> AbstractContextManager[Response]:
        if self._ecr.applies_to(self._source):
            return self._ecr.request(
                self._source, deadline, partial(self._send, method, url, deadline)
            )
        return self._answering_challenge(method, url, deadline)

    @contextmanager
    def _answering_challenge(self, method: str, url: str, deadline: Deadline) -> Iterator[Response]:
        # Listing tags may need another scope than pulling, so each has a token of its own.
        is_pull = url.startswith((f"{self.base}manifests/", f"{self.base}blobs/"))
        key = (*self.key, "pull" if is_pull else "list")
        remembered = self._logins.get(key) or self._source.credential("authHeader")
        with self._send(method, url, deadline, remembered) as response:
            is_own = origin_of(response.url) == origin_of(self.base)
            # A host that a blob was redirected to must not choose where the credentials go, unless
            # the channel trusts it with them.
            if response.status != 401 or not (is_own or self._source.lists_origin_of(response.url)):
                yield response
                return
            challenge = response.headers.get("WWW-Authenticate", "")
        authorization = self._authorization_for(challenge, deadline)
        with self._send(
            method, url if is_own else response.url, deadline, authorization
        ) as response:
            if authorization and is_own and response.status != 401:
                self._logins.put(key, authorization)
            yield response

    def _send(
        self, method: str, url: str, deadline: Deadline, authorization: str | None
    ) -> AbstractContextManager[Response]:
        is_blob = url.startswith(f"{self.base}blobs/")
        headers = {"Accept-Encoding": "identity"} if is_blob else {"Accept": _ACCEPT}
        is_inside = url.startswith(self.base) and _API_PATH.fullmatch(url, len(self.base))
        known_as = [self.shown] if is_inside else []
        return self._http.request(
            self._source, method, url, deadline, headers, None, authorization, known_as=known_as
        )

    def _authorization_for(self, challenge: str, deadline: Deadline) -> str | None:
        bearer = re.search(r"(?i)(?:^|,)\s*bearer\s(.*)", challenge[:4096])
        if bearer is None:
            self._ecr.explain_missing_login(self._source)
            return login_of(self._source)
        found = reversed(_PARAMETER.findall(bearer[1]))
        parameters = {name.lower(): quoted or bare for name, quoted, bare in found}
        realm = parameters.get("realm", "")
        service = {"service": parameters["service"]} if "service" in parameters else {}
        scopes = parameters.get("scope", "").split() or [f"repository:{self._name}:pull"]
        query = urlencode({**service, "scope": scopes}, doseq=True)
        return "Bearer " + self._token(realm + ("&" if "?" in realm else "?") + query, deadline)

    def _token(self, url: str, deadline: Deadline) -> str:
        token_service, login = self._token_service(url), login_of(self._source)
        with self._http.request(
            token_service, "GET", url, deadline, authorization=login
        ) as response:
            if response.status == 400:
                raise SourceAuthFailed(
                    f"{response.shown} gave no token; check the channel's Secret"
                )
            answer = json_of(response)
        token = answer.get("token") or answer.get("access_token")
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise SourceInvalid(f"the token service of {self.shown} sent no token")
        return token

    def _token_service(self, url: str) -> Source:
        """The Source for a token request. On an unlisted origin, it inherits only `caCerts`."""
        origin = origin_of(url)
        if origin == origin_of(self.base) or self._source.lists_origin_of(url):
            return self._source
        # A login that the registry would get over TLS must not be sent without it.
        may_be_plain = self.base.startswith("http://") or not login_of(self._source)
        schemes = ("https://", "http://") if may_be_plain else ("https://",)
        if origin is None or not url.lower().startswith(schemes):
            raise SourceInvalid(f"{self.shown} names a token service with no https:// URL")
        config = {"caCerts": self._source.config.get("caCerts", "")}
        return Source(self._source.type, url, config=config)


def json_of(response: Response) -> dict[str, Any]:
    response.raise_for_status()
    return parse_object(response.read("max_file_bytes", response.shown), response.shown)


def parse_object(content: bytes, shown: str) -> dict[str, Any]:
    try:
        value = orjson.loads(content)
    except orjson.JSONDecodeError:
        value = None
    if not isinstance(value, dict):
        raise SourceInvalid(f"{shown} did not answer like an OCI registry; check the URL")
    return value
