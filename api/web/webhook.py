"""`POST /v1/webhook`: takes the push notifications of GitHub, GitLab, Gitea and Bitbucket.

A notification is only a hint. It expires the repository's pins, and the next request asks the
source itself, so nothing in the body but the repository's URLs is believed.
"""

import asyncio
import hmac
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs

import orjson
from fastapi import APIRouter, Request
from pydantic import BaseModel

from api.web import problems
from api.web.body import read_body
from api.web.requestlog import RequestRecord
from fetcher.errors import InvalidRequest, RequestTooLarge, RouteNotFound, Unauthenticated
from fetcher.formats.urls import repository_key
from fetcher.service.resolver import Resolver

# These are sent by GitHub and Gitea, by Bitbucket, and by older Gitea. Each has an HMAC-SHA256.
_SIGNATURE_HEADERS = ("x-hub-signature-256", "x-hub-signature", "x-gitea-signature")
_URL_FIELDS = ("clone_url", "ssh_url", "html_url", "git_http_url", "git_ssh_url", "web_url", "href")

router = APIRouter()


class Pushed(BaseModel):
    repositories: list[str]


@router.post(
    "/v1/webhook",
    operation_id="webhook",
    summary="Take a push notification from GitHub, GitLab, Gitea or Bitbucket",
    status_code=202,
    response_description="The next request for each of these repositories asks its server again.",
    responses=problems.documented(
        [InvalidRequest, Unauthenticated, RouteNotFound, RequestTooLarge]
    ),
    # The body is not a parameter, because its signature must be checked before it is parsed.
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}
    },
)
async def webhook(request: Request) -> Pushed:
    resolver: Resolver = request.app.state.resolver
    setting = resolver.settings.webhook_secret
    # A blank secret would match a header that is absent.
    if not (secret := setting.get_secret_value().strip().encode() if setting else b""):
        raise RouteNotFound("webhooks are off; set FETCHER_WEBHOOK_SECRET to turn them on")
    record: RequestRecord = request.state.record
    headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in record.headers.items()}
    body = bytes(await read_body(record, request.receive, resolver.settings))
    repositories = await asyncio.to_thread(pushed_repositories, headers, body, secret)
    await resolver.notify_push(repositories)
    record.fields["repositories"] = repositories
    return Pushed(repositories=repositories)


def pushed_repositories(headers: Mapping[str, str], body: bytes, secret: bytes) -> list[str]:
    """Check the signature, and return the `repository_key` of each URL of the repository."""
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
