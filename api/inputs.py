"""Turns the files that a user would `kubectl apply` into requests."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fetcher.errors import InvalidManifest, InvalidRequest
from fetcher.formats.objects import OCM_GROUP, group_of
from fetcher.models import Manifest
from fetcher.render.plain import render_file
from fetcher.settings import Settings

_ENDINGS = (".yaml", ".yml", ".json")


def read_objects(paths: list[str], settings: Settings) -> list[Manifest]:
    """The objects in files, in folders and below them, or on standard input (`-`)."""
    try:
        return [
            item for name, content in _contents(paths) for item in parse(content, name, settings)
        ]
    except OSError as error:
        raise InvalidRequest(f"cannot read {error.filename}: {error.strerror}") from None


def _contents(paths: list[str]) -> Iterator[tuple[str, bytes]]:
    for given in paths:
        if given == "-":
            yield "standard input", sys.stdin.buffer.read()
        elif not Path(given).is_dir():
            yield given, Path(given).read_bytes()
        else:
            for path in sorted(Path(given).rglob("*")):
                hidden = any(part.startswith(".") for part in path.relative_to(given).parts)
                if path.suffix.lower() in _ENDINGS and path.is_file() and not hidden:
                    yield str(path), path.read_bytes()


def parse(content: bytes, name: str, settings: Settings) -> list[Manifest]:
    try:
        render = render_file(content, name, settings, hint="")
    except InvalidManifest as error:
        raise InvalidRequest(error.detail) from None
    return [document.manifest for document in render.documents]


def full_name(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return f"{metadata.get('namespace') or 'default'}/{metadata.get('name')}"


def requests_in(objects: list[Manifest]) -> list[dict[str, Any]]:
    """A request for each Subscription. As with `kubectl apply`, the last of one name wins."""

    def named(group: str, *kinds: str) -> list[Manifest]:
        found = (item for item in objects if group_of(item) == group and item["kind"] in kinds)
        return list({(item["kind"], full_name(item)): item for item in found}.values())

    subscriptions = named(OCM_GROUP, "Subscription")
    if not subscriptions:
        raise InvalidRequest(f"the input holds no Subscription of {OCM_GROUP}")
    channels, references = named(OCM_GROUP, "Channel"), named("", "Secret", "ConfigMap")
    return [_request(subscription, channels, references) for subscription in subscriptions]


def _request(
    subscription: Manifest, channels: list[Manifest], references: list[Manifest]
) -> dict[str, Any]:
    """Includes only objects that the Subscription names, so no other team's Secret is sent."""
    channels = _mentioned(channels, [subscription])
    references = _mentioned(references, [subscription, *channels])
    return {"subscription": subscription, "channels": channels, "references": references}


def _mentioned(candidates: list[Manifest], by: list[Manifest]) -> list[Manifest]:
    names = {text.rpartition("/")[2] for item in by for text in _strings(item.get("spec"))}
    return [item for item in candidates if item["metadata"].get("name") in names]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
