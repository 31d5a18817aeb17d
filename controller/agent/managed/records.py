"""Keeps what the agent last knew of the hub, so that it can restart while the hub is down.

Each record is a Secret in the state namespace, where tenants cannot read or write it. It is written
only when its content changes. A record that cannot be read is replaced once the hub answers, since
all that it held came from there. One that a later release wrote is never overwritten.
"""

import asyncio
import base64
import gzip
import hashlib
import zlib
from typing import Generic, TypeVar

import orjson
import structlog

from controller.errors import InventoryNotSaved, InventoryTooNew
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.informer import Informer
from controller.kube.kinds import NAMESPACE, SECRET
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Manifest, WireModel

log = structlog.get_logger()

FORMAT = 1
_FAMILY = f"{OCM_GROUP}/hub-record"
_SUBJECT = f"{OCM_GROUP}/record-of"
_KEY = "record.json.gz"


class Record(WireModel):
    """A stored format. A change that an older reader cannot ignore needs a new `FORMAT`."""

    format: int = FORMAT


R = TypeVar("R", bound=Record)


class Records(Generic[R]):
    """The records of one family, each about one subject, such as a Subscription's name."""

    def __init__(self, api: Api, namespace: str, family: str, model: type[R]) -> None:
        self._api, self._namespace, self._family, self._model = api, namespace, family, model
        self.saved: dict[str, R] = {}
        self._unreadable: dict[str, int] = {}
        """The format of each record that cannot be read, or 0 if it is damaged."""
        self._writing = asyncio.Lock()

    async def load(self) -> None:
        selectors = {"labelSelector": f"{_FAMILY}={self._family}"}
        secrets = Informer(self._api, SECRET, namespace=self._namespace, selectors=selectors)
        await secrets.load()
        for (_, name), stored in secrets.objects.items():
            subject = (stored["metadata"].get("annotations") or {}).get(_SUBJECT, "")
            if name == self._name(subject):  # Any other is a duplicate, such as a backup.
                self._read(subject, stored)

    def is_unreadable(self, subject: str) -> bool:
        return subject in self._unreadable

    def require_writable(self, subject: str) -> None:
        if (found := self._unreadable.get(subject, 0)) > FORMAT:
            raise InventoryTooNew(
                f"{self.describe(subject)} has format {found}, and this release reads up to "
                f"{FORMAT}. Nothing was touched; run a later channel-fetcher"
            )

    def describe(self, subject: str) -> str:
        return f"Secret {self._namespace}/{self._name(subject)}"

    async def put(self, subject: str, record: R | None) -> None:
        """Store the record if it differs from the stored one. None deletes it."""
        self.require_writable(subject)
        async with self._writing:
            if self.saved.get(subject) == record:
                return
            try:
                if record is None:
                    await self._api.delete(SECRET.path(self._namespace, self._name(subject)))
                    del self.saved[subject]
                else:
                    await self._write(subject, record)
                    self.saved[subject] = record
            except ApiError as error:
                # The server's own text is left out, because it may quote the record.
                cause = f"{error} {error.reason}"
                raise InventoryNotSaved(f"cannot write {self.describe(subject)}: {cause}") from None
            self._unreadable.pop(subject, None)

    def _name(self, subject: str) -> str:
        return f"hub-{self._family}-{hashlib.sha256(subject.encode()).hexdigest()[:32]}"

    def _read(self, subject: str, stored: Manifest) -> None:
        try:
            content = orjson.loads(gzip.decompress(base64.b64decode(stored["data"][_KEY])))
            if content["format"] > FORMAT:
                self._unreadable[subject] = content["format"]
            else:
                self.saved[subject] = self._model.model_validate(content)
        except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
            log.warning("record damaged", record=self.describe(subject))
            self._unreadable[subject] = 0

    async def _write(self, subject: str, record: R) -> None:
        packed = gzip.compress(record.model_dump_json().encode(), mtime=0)
        secret = {
            "apiVersion": SECRET.api_version,
            "kind": SECRET.name,
            "metadata": {
                "name": self._name(subject),
                "labels": {
                    "app.kubernetes.io/managed-by": "channel-fetcher",
                    _FAMILY: self._family,
                },
                "annotations": {_SUBJECT: subject},
            },
            "data": {_KEY: base64.b64encode(packed).decode()},
        }
        path = SECRET.path(self._namespace, self._name(subject))
        with ignoring(404):
            await self._api.apply(path, secret)
            return
        with ignoring(409):
            await self._api.create(NAMESPACE.collection(), {"metadata": {"name": self._namespace}})
        await self._api.apply(path, secret)
