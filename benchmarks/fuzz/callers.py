"""Targets for what callers and webhooks send."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson

from api import inputs
from api.web.webhook import pushed_repositories
from benchmarks.fuzz.target import SETTINGS, Target, joined, parts_of, text_of
from channels.bucket.location import locate
from channels.transport import check_allowed
from fetcher.errors import FetcherError
from fetcher.formats import semver, urls
from fetcher.models import Manifest
from fetcher.plan import make_plan
from fetcher.plan.kustomizations import replaced_keys
from tests.support.objects import as_yaml, config_map, request, secret

_TYPES = ("git", "github", "helmrepo", "objectbucket")
_NOW = datetime(2026, 3, 29, 1, 30, tzinfo=UTC)
_ALLOWING = SETTINGS.model_copy(update={"allowed_sources": ("https://git.example.test/org",)})
_URLS = [
    b"https://user:password@git.example.test:443/org/%2e%2e/app.git?token=1#part",
    b"git@git.example.test:org/app.git",
    b"ssh://git@[::1]:22/~/app",
    b"oci://registry.example.test/charts",
    b"s3://bucket",
    b"https://bucket.s3.dualstack.eu-west-1.amazonaws.com/",
    b"https://s3.console.aws.amazon.com/s3/buckets/bucket?region=eu-west-1",
]
_WEBHOOKS = [
    b'{"repository": {"clone_url": "https://a.test/b.git", "ssh_url": "git@a.test:b"}}',
    b'{"repository": {"links": {"html": {"href": "a"}, "clone": [{"href": "ssh://a:7/b"}]}}}',
    b"payload=%7B%22project%22%3A%7B%22web_url%22%3A%22https%3A%2F%2Fa.test%2Fb%22%7D%7D",
]
_VALUES = [
    {"valuesFile": "production.yaml"},
    {"valuesFrom": {"kind": "Secret", "name": "values", "targetPath": "db.password"}},
    {"valuesFrom": {"kind": "ConfigMap", "name": "values", "valuesKey": "v", "optional": True}},
    {"path": "spec.image.tag", "value": {"a": [1]}},
]
_SPEC = {
    "name": "web",
    "secondaryChannel": "channels/source",
    "packageFilter": {
        "version": "^1.2",
        "annotations": {"digest": "ab"},
        "filterRef": {"name": "values"},
        "labelSelector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]},
    },
    "packageOverrides": [
        {"packageName": "web", "packageAlias": "alias", "packageOverrides": _VALUES},
        {"packageName": "kustomization", "packageOverrides": [{"value": "namePrefix: a"}]},
    ],
    "overrides": [
        {"clusterName": "/", "clusterOverrides": [{"path": "metadata.namespace", "value": "team"}]}
    ],
    "timewindow": {
        "windowtype": "blocked",
        "location": "Europe/Berlin",
        "daysofweek": ["Sunday"],
        "hours": [{"start": "1:00AM", "end": "12:00AM"}],
    },
}
_REQUEST: Manifest = request(
    "Git",
    "https://git.example.test/app",
    credentials={"user": "a", "accessToken": "b"},
    config={"insecureSkipVerify": "true"},
    at={"git-branch": "main", "git-path": "", "git-desired-commit": "", "bucket-path": "a/b"},
    spec=_SPEC,
    references=[
        secret("values", {"values.yaml": "a: 1"}),
        config_map("values", {"v": "a: 1", "path": "apps/a"}),
    ],
    cluster={"name": "east", "kubeVersion": "v1.34.0", "clusterScopedKinds": ["A.b"]},
    notBefore="2026-01-01T00:00:00Z",
)


def _pick_version(data: bytes) -> None:
    constraint, listed = map(text_of, parts_of(data, 2))
    semver.best(listed.split(), constraint)


def _read_url(data: bytes) -> None:
    url = text_of(data)
    urls.origin_of(url)
    urls.without_secrets(url)
    urls.repository_key(url)
    with suppress(FetcherError):
        check_allowed(url, _ALLOWING)
    locate(url)


def _read_webhook(data: bytes) -> None:
    orjson.dumps(pushed_repositories({"x-gitlab-token": "secret"}, data, b"secret"))


def _plan(body: Manifest) -> None:
    plan = make_plan(body, "key", 0, _TYPES, SETTINGS)
    plan.schedule_rules.at(_NOW)
    plan.release("web", [])
    replaced_keys(plan.subscription, "", SETTINGS)
    assert all(target.source.identity for target in plan.targets)


def _plan_yaml(data: bytes) -> None:
    for body in inputs.requests_in([inputs.parse(data, "body", SETTINGS)]).bodies:
        _plan(body)


def _plan_edited(data: bytes) -> None:
    """Plan a valid request after applying the edits in `data`.

    Mutated bytes are seldom valid JSON, so each line of `data` is a field's number and a new value.
    """
    body = orjson.loads(orjson.dumps(_REQUEST))
    fields = list(_fields_of(body))
    for line in data.split(b"\n"):
        holder, key = fields[int.from_bytes(line[:2]) % len(fields)]
        try:
            holder[key] = orjson.loads(line[2:])
        except orjson.JSONDecodeError:
            holder[key] = text_of(line[2:])
    _plan(body)


def _fields_of(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _fields_of(value[key])


def _edits() -> Iterator[bytes]:
    for number, (holder, key) in enumerate(_fields_of(_REQUEST)):
        value = holder[key]
        text = value.encode() if isinstance(value, str) else orjson.dumps(value)
        for new in (text, b"null", b"[{}]", b"1", b"HelmRepo", b"ObjectBucket"):
            yield number.to_bytes(2) + new


def targets() -> dict[str, Target]:
    constraints = [b">=1.2.3-rc.1+b, <2 || ~v3.x", b"1.2 - 1.4.5", b"^0.0.1 != *"]
    return {
        "constraints": Target(
            _pick_version, [joined(it, b"1.2.3 v1.3-a.1+b") for it in constraints]
        ),
        "urls": Target(_read_url, _URLS),
        "webhook": Target(_read_webhook, _WEBHOOKS),
        "plan": Target(_plan_edited, list(_edits())),
        "plan-yaml": Target(_plan_yaml, [as_yaml(_REQUEST).encode()]),
    }
