"""Reads what Helm recorded of a release, and compares that with a new render.

Helm keeps each revision of a release in a Secret in the release's namespace. A tenant can write
such a Secret, so a record proves nothing about who owns an object, and one that cannot be read
counts as missing. Scalars are read as text, because YAML's merge keys could expand without end.
"""

import asyncio
import base64
import zlib
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
import yaml

from controller.apply.volatile import stable_content
from controller.inventory.model import release_of
from controller.kube.api import METADATA, Api
from controller.kube.discovery import Discovery
from controller.kube.health.model import Fields
from controller.kube.kinds import CRD, SECRET, ObjectId, is_name
from controller.objects import annotations_of, labels_of
from fetcher.formats.objects import HOSTING_SUBSCRIPTION
from fetcher.models import Manifest, Resource, Result

_MAX_BYTES = 32 << 20
_MAX_DEPTH = 200
_MAX_SCALAR_LENGTH = 40
_GZIP = 16 + zlib.MAX_WBITS


class Record(NamedTuple):
    """The deployed revision of a release."""

    revision: int
    objects: dict[ObjectId, Manifest]
    """Its objects without the hooks, in Helm's order."""


def revision_of(record: Manifest) -> int:
    """The revision in the labels of one of Helm's records, or 0 if they have none."""
    label = labels_of(record).get("version", "")
    return int(label) if label.isdecimal() and len(label) < 10 else 0


async def read_record(api: Api, discovery: Discovery, release: str) -> Record | None:
    """Read the record of the release called `namespace/name`."""
    namespace, _, name = release.partition("/")
    if len(name) > 63:  # No label can hold it.
        return None
    selector = f"owner=helm,name={name},status=deployed"
    listed = await api.get(SECRET.collection(namespace), f"{METADATA}List", labelSelector=selector)
    newest = max(listed["items"] or [], key=revision_of, default=None)
    secret = newest and await api.find(SECRET.path(namespace, newest["metadata"]["name"]))
    if not (secret and revision_of(secret) and (text := _manifest_in(secret))):
        return None
    return Record(revision_of(secret), await objects_in(text, namespace, discovery))


async def objects_in(text: str, namespace: str, discovery: Discovery) -> dict[ObjectId, Manifest]:
    """The objects in a release's manifest, whose default namespace is `namespace`."""
    found = {}
    for document in await asyncio.to_thread(_documents, text):
        item, metadata = Fields(document), Fields(document).at("metadata")
        place = metadata.text("namespace") or namespace, metadata.text("name")
        if target := identify(discovery, item.text("apiVersion"), item.text("kind"), *place):
            found[target] = document
    return found


def identify(
    discovery: Discovery, api_version: str, kind: str, namespace: str, name: str
) -> ObjectId | None:
    """The id of an object that somebody lists, or None if the cluster can have no such object."""
    served = discovery.known(group := api_version.rpartition("/")[0], kind)
    if not (served and is_name(name)) or (served[0].namespaced and not is_name(namespace)):
        return None
    return ObjectId(group, kind, namespace if served[0].namespaced else "", name)


def is_as_recorded(result: Result, release: str, record: Record) -> bool:
    """Whether the release has the recorded objects, apart from their volatile fields."""
    rendered = {ObjectId.parse(r.id): r for r in result.resources if release_of(r) == release}
    # Helm does not record what it installs from `crds/`.
    unrecorded = (rendered[target] for target in rendered.keys() - record.objects.keys())
    return all(ObjectId.parse(r.id).is_a(CRD) and not r.prune for r in unrecorded) and all(
        target in rendered and _is_same_object(rendered[target], manifest)
        for target, manifest in record.objects.items()
    )


def _is_same_object(resource: Resource, recorded: Manifest) -> bool:
    before = stable_content(resource.model_copy(update={"manifest": recorded}))
    return _is_same(_unstamped(stable_content(resource)), _unstamped(before))


def _unstamped(manifest: Manifest) -> Manifest:
    """The manifest without what the service adds to a chart's output."""
    if not isinstance(manifest["metadata"], dict):
        return manifest
    notes = annotations_of(manifest) if isinstance(annotations_of(manifest), dict) else {}
    notes = {key: value for key, value in notes.items() if key != HOSTING_SUBSCRIPTION}
    return manifest | {"metadata": manifest["metadata"] | {"namespace": "", "annotations": notes}}


def _is_same(value: Any, recorded: Any) -> bool:
    if isinstance(value, dict) and isinstance(recorded, dict):
        is_alike = value.keys() == recorded.keys()
        return is_alike and all(_is_same(item, recorded[key]) for key, item in value.items())
    if isinstance(value, list) and isinstance(recorded, list):
        return len(value) == len(recorded) and all(map(_is_same, value, recorded))
    if isinstance(recorded, str) and len(recorded) < _MAX_SCALAR_LENGTH and value != recorded:
        with suppress(yaml.YAMLError, ValueError):
            return not isinstance(value, str) and bool(yaml.safe_load(recorded) == value)
    return bool(value == recorded)


def _manifest_in(secret: Manifest) -> str:
    with suppress(KeyError, TypeError, ValueError, zlib.error):
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        release = orjson.loads(zlib.decompressobj(_GZIP).decompress(packed, _MAX_BYTES))
        return Fields(release).text("manifest")
    return ""


def _documents(text: str) -> list[Manifest]:
    with suppress(yaml.YAMLError, ValueError):
        depth = 0
        # libyaml's loader recurses, and would crash the process on deep nesting.
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                return []
        return [item for item in yaml.load_all(text, yaml.CBaseLoader) if isinstance(item, dict)]
    return []
