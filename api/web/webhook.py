"""Reads the push notifications of GitHub, GitLab, Gitea and Bitbucket."""

import hmac
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs

import orjson

from fetcher.errors import InvalidRequest, Unauthenticated
from fetcher.formats.urls import repository_key

# GitHub and Gitea, Bitbucket, and older Gitea. Each is an HMAC-SHA256 of the body.
_SIGNATURE_HEADERS = ("x-hub-signature-256", "x-hub-signature", "x-gitea-signature")
_URL_FIELDS = ("clone_url", "ssh_url", "html_url", "git_http_url", "git_ssh_url", "web_url", "href")


def pushed_repositories(headers: Mapping[str, str], body: bytes, secret: bytes) -> list[str]:
    """The `repository_key`s that a genuine notification names."""
    _verify(headers, body, secret)
    if body.startswith(b"payload="):  # GitHub's default is a form.
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    try:
        event = orjson.loads(body)
    except orjson.JSONDecodeError:
        event = None
    if not isinstance(event, dict):
        raise InvalidRequest("the webhook's body is not a JSON object")
    urls = [url for key in ("repository", "project") for url in _urls(event.get(key))]
    return sorted(set(filter(None, map(repository_key, urls))))


def _verify(headers: Mapping[str, str], body: bytes, secret: bytes) -> None:
    signature = hmac.new(secret, body, "sha256").hexdigest().encode()
    claims = [
        (headers.get(name, "").removeprefix("sha256="), signature) for name in _SIGNATURE_HEADERS
    ]
    claims.append((headers.get("x-gitlab-token", ""), secret))
    if not any(hmac.compare_digest(given.encode("latin-1"), right) for given, right in claims):
        raise Unauthenticated("the webhook is not signed with FETCHER_WEBHOOK_SECRET")


def _urls(repository: Any) -> Iterator[str]:
    if not isinstance(repository, dict):
        return
    places: list[Any] = [repository]
    if isinstance(links := repository.get("links"), dict):  # Bitbucket Cloud, and Data Center
        clones = links.get("clone")
        places += [links.get("html"), *(clones if isinstance(clones, list) else [])]
    for place in places:
        if isinstance(place, dict):
            yield from (url for key in _URL_FIELDS if isinstance(url := place.get(key), str))
