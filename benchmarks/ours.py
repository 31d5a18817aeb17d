"""This service as a contender: on its defaults, with a token, its metrics and its log."""

import secrets
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from queue import LifoQueue
from typing import Any
from urllib.parse import urlsplit

import orjson

from benchmarks.contender import IN_FLIGHT, KUBE_VERSION, Call, Wanted, WrongAnswer, comparable
from benchmarks.usage import Usage
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Manifest
from tests.support import programs
from tests.support.objects import request
from tests.support.service import Service


@contextmanager
def started(folder: Path, **settings: str) -> Iterator["Ours"]:
    token = secrets.token_hex(16)
    with Service(folder, token=token, helm=programs.helm3(), **settings) as service:
        ours = Ours(service)
        ours.usage.settle()
        yield ours


class Ours:
    def __init__(self, service: Any) -> None:
        self.service, self.usage = service, Usage(service.process.pid)
        self._headers = {
            "Authorization": f"Bearer {service.token}",
            "Content-Type": "application/json",
        }
        self._idle = LifoQueue[HTTPConnection]()
        for _ in range(IN_FLIGHT):
            self._idle.put(self._connection())

    def prepare(self, wanted: Wanted, fresh: bool = False) -> Call:
        return self.prepare_body(body_for(wanted), fresh)

    def prepare_body(self, body: Manifest, fresh: bool = False) -> Call:
        return partial(self._resolve, orjson.dumps(body | {"maxAgeSeconds": 0 if fresh else None}))

    def objects(self, reply: bytes) -> list[Manifest]:
        manifests = [item["manifest"] for item in orjson.loads(reply)["result"]["resources"]]
        return comparable(manifests, f"{OCM_GROUP}/hosting-subscription")

    def renders(self) -> int:
        return int(self.service.renders)

    def look_ups(self) -> int:
        return int(self.service.metric("fetches_total", stage="pin"))

    def _connection(self) -> HTTPConnection:
        connection = HTTPConnection(urlsplit(self.service.url).netloc, timeout=300)
        self.service.callback(connection.close)
        connection.connect()
        return connection

    def _resolve(self, body: bytes) -> bytes:
        connection = self._idle.get()
        try:
            connection.request("POST", "/v1/resolve", body, self._headers)
            return _reply(connection)
        finally:
            self._idle.put(connection)


def body_for(wanted: Wanted) -> Manifest:
    """Argo CD names a release after the app, so the alias does too."""
    spec: Manifest = {}
    if wanted.app is None or wanted.app.kind == "helm":
        spec["packageOverrides"] = [{"packageName": wanted.name, "packageAlias": wanted.name}]
    if wanted.app:
        type, at = "Git", {"git-path": wanted.app.path, "git-branch": wanted.revision}
    else:
        type, at = "HelmRepo", {}
        spec |= {"name": wanted.chart, "packageFilter": {"version": wanted.revision}}
    login = wanted.login and dict(zip(("user", "accessToken"), wanted.login, strict=True))
    body: Manifest = request(
        type, wanted.url, name=wanted.name, at=at, spec=spec, credentials=login
    )
    body["subscription"]["metadata"]["namespace"] = wanted.namespace
    for item in (body["subscription"], *body["channels"], *body["references"]):
        item["metadata"] |= _as_stored(item["metadata"]["name"])
    return body | {"cluster": {"kubeVersion": KUBE_VERSION}}


def _as_stored(name: str) -> Manifest:
    return {
        "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, name)),
        "resourceVersion": "48213",
        "generation": 1,
        "creationTimestamp": "2026-04-01T00:00:00Z",
    }


def _reply(connection: HTTPConnection) -> bytes:
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        raise WrongAnswer(content.decode())
    return content
