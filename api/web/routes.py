"""The /v1 routes."""

import asyncio
from typing import Any
from urllib.parse import parse_qsl

import orjson

from api import inputs
from api.web.auth import Tokens
from api.web.exchange import Exchange, Reply
from api.web.webhook import pushed_repositories
from fetcher.errors import InvalidRequest, RouteNotFound
from fetcher.service.resolver import Resolver
from fetcher.text import without_bom

QUERY_FIELDS = (
    "clusterAdmin",
    "isUpgrade",
    "allowEmpty",
    "maxAgeSeconds",
    "notBefore",
    "knownDigest",
    "waitSeconds",
)
CLUSTER_QUERY_FIELDS = {"cluster": "name", "kubeVersion": "kubeVersion"}
_CACHE_STATUS = {
    "hit": b"channel-fetcher; hit",
    "revalidated": b"channel-fetcher; fwd=stale; fwd-status=304",
    "miss": b"channel-fetcher; fwd=miss",
}
# Below this, a hop to a thread costs the event loop more than the parsing does.
_SMALL_BODY_BYTES = 128 * 1024


class Routes:
    def __init__(self, resolver: Resolver, tokens: Tokens) -> None:
        self._resolver, self._settings, self._tokens = resolver, resolver.settings, tokens

    async def resolve(self, exchange: Exchange) -> Reply:
        self._tokens.check(exchange.headers.get(b"authorization", b""))
        resolver, trace = self._resolver, exchange.trace
        plan, polling = await resolver.plan(await self._request(exchange), trace)
        exchange.log_fields["subscription"] = plan.subscription.metadata.full_name
        answer = await resolver.answer(plan, polling, trace)
        if polling.wait_seconds and polling.known_digest == answer.shaped.digest:
            answer = await exchange.while_connected(resolver.await_change(answer, polling, trace))
        exchange.log_fields["cache"] = trace.outcome
        timing = ", ".join([f"{stage};dur={s * 1000:.2f}" for stage, s in trace.seconds.items()])
        headers = [
            (b"cache-status", _CACHE_STATUS[trace.outcome]),
            (b"server-timing", timing.encode()),
        ]
        return Reply(200, answer.to_json(polling.known_digest), headers=headers)

    async def webhook(self, exchange: Exchange) -> Reply:
        setting = self._settings.webhook_secret
        # A blank secret would match a header that is absent.
        if not (secret := setting.get_secret_value().strip().encode() if setting else b""):
            raise RouteNotFound("webhooks are off; set FETCHER_WEBHOOK_SECRET to turn them on")
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in exchange.headers.items()}
        body = await exchange.body(self._settings)
        repositories = await asyncio.to_thread(pushed_repositories, headers, body, secret)
        await self._resolver.pushed(repositories)
        exchange.log_fields["repositories"] = repositories
        return Reply(202, orjson.dumps({"repositories": repositories}))

    async def _request(self, exchange: Exchange) -> Any:
        body = await exchange.body(self._settings)
        if b"yaml" in exchange.headers.get(b"content-type", b"").lower():
            return await asyncio.to_thread(self._from_yaml, body, exchange.query)
        if exchange.query:
            raise InvalidRequest("query parameters go with a YAML body; in JSON they are fields")
        if len(body) > _SMALL_BODY_BYTES:
            return await asyncio.to_thread(_from_json, body)
        return _from_json(body)

    def _from_yaml(self, body: bytes, query: bytes) -> dict[str, Any]:
        request, *others = inputs.requests_in(inputs.parse(body, "body", self._settings))
        if others:
            raise InvalidRequest(
                f"the body holds {len(others) + 1} Subscriptions; send one at a time"
            )
        for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
            if name in QUERY_FIELDS:
                # A time zone's `+` that was not escaped arrives as a space.
                request[name] = value.replace(" ", "+")
            elif name in CLUSTER_QUERY_FIELDS:
                request.setdefault("cluster", {})[CLUSTER_QUERY_FIELDS[name]] = value
            else:
                raise InvalidRequest(f"{name!r} is no known query parameter")
        return request


def _from_json(body: bytes) -> Any:
    try:
        return orjson.loads(without_bom(body))
    except orjson.JSONDecodeError as error:
        raise InvalidRequest(
            f"the body is not JSON (line {error.lineno}, column {error.colno}); "
            "for YAML, send Content-Type: application/yaml"
        ) from None
