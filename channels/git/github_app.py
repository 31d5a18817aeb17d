"""Obtains a GitHub App's installation token: the App signs a JWT, and GitHub exchanges it."""

import re
import time
from dataclasses import dataclass, field
from typing import Self

import orjson
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from channels.transport import Deadline, Http, Response, basic_auth
from channels.transport.tokens import Token
from fetcher.backend import Source
from fetcher.errors import InvalidRequest, SourceAuthFailed, SourceInvalid, SourceUnreachable
from fetcher.formats.objects import json_digest
from fetcher.formats.urls import origin_of

_ID, _INSTALLATION, _KEY = "githubAppID", "githubAppInstallationID", "githubAppPrivateKey"
_BASE_URL = "githubAppBaseURL"
_HEADERS = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
# The token can then do nothing but read, whatever else the App may do.
_REQUEST = orjson.dumps({"permissions": {"contents": "read"}})
_REFUSALS = {
    401: f"check {_ID} and {_KEY}, and the service's clock",
    403: "the installation may be suspended",
    404: f"check {_INSTALLATION} and {_BASE_URL}",
    422: "the App needs the permission to read a repository's contents",
}


class _Issued(BaseModel):
    token: str = Field(pattern="^[!-~]+$")
    expires_at: AwareDatetime


@dataclass(frozen=True)
class GitHubApp:
    id: str
    private_key: str = field(repr=False)
    api: Source
    """Its URL is that at which the installation's tokens are issued."""

    @classmethod
    def of(cls, source: Source) -> Self | None:
        """None if the Secret has no key of an App."""
        given = {key: source.credential(key) or "" for key in (_ID, _INSTALLATION, _KEY)}
        base = source.credential(_BASE_URL)
        if not (base or any(given.values())):
            return None
        if missing := [key for key, value in given.items() if not value]:
            raise InvalidRequest(f"a GitHub App also needs {missing[0]} in the channel's Secret")
        if not re.fullmatch("[0-9]{1,20}", given[_INSTALLATION]):
            raise InvalidRequest(f"{_INSTALLATION} in the channel's Secret must be a number")
        base = _checked(base, source) if base else "https://api.github.com"
        url = f"{base}/app/installations/{given[_INSTALLATION]}/access_tokens"
        return cls(given[_ID], given[_KEY], source.towards(source.type, url).trusting(source))

    @property
    def key(self) -> str:
        """Equal for all repositories that are read as this installation, so they share a token."""
        return json_digest([self.id, self.private_key, self.api.identity])

    def issue(self, http: Http, deadline: Deadline) -> Token:
        login = f"Bearer {self._signed()}"
        with http.request(
            self.api, "POST", self.api.url, deadline, _HEADERS, _REQUEST, login, follow=False
        ) as response:
            _check(response)
            text = response.read("max_file_bytes", f"the answer of {response.shown}")
        try:
            issued = _Issued.model_validate_json(text)
        except ValidationError:
            raise SourceInvalid(f"{response.shown} sent no token; check {_BASE_URL}") from None
        seconds = issued.expires_at.timestamp() - (response.time_of("Date") or time.time())
        return Token(basic_auth("x-access-token", issued.token), seconds)

    def _signed(self) -> str:
        # It is imported late, since many installations have no App.
        import jwt

        # GitHub refuses one that begins in the future, or ends over ten minutes from now. Both
        # times allow for a clock that is a minute ahead.
        claims = {"iat": int(time.time()) - 60, "exp": int(time.time()) + 540, "iss": self.id}
        try:
            return jwt.encode(claims, self.private_key, "RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise InvalidRequest(
                f"{_KEY} in the channel's Secret must be the App's RSA private key, as "
                "unencrypted PEM"
            ) from None


def _checked(base: str, source: Source) -> str:
    """A login that the repository would get over TLS must not be asked for without it."""
    schemes = "https?" if source.url.lower().startswith("http://") else "https"
    if not (re.fullmatch(rf"(?i){schemes}://[^\s@?#]+", base) and origin_of(base)):
        raise InvalidRequest(
            f"{_BASE_URL} in the channel's Secret must be the https:// URL of GitHub's API, such "
            "as https://HOST/api/v3"
        )
    return base.rstrip("/")


def _check(response: Response) -> None:
    answered = f"{response.shown} answered HTTP {response.status}"
    headers = response.headers
    is_limited = headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in headers
    if response.status == 403 and is_limited:
        raise SourceUnreachable(f"{answered}, since its rate limit is reached")
    if hint := _REFUSALS.get(response.status):
        raise SourceAuthFailed(f"{answered} to the GitHub App of the channel's Secret; {hint}")
    if response.status != 201:
        response.raise_for_status()
