"""Interprets `packageOverrides` and `overrides` for plain objects, charts and kustomizations."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import orjson

from fetcher.errors import InvalidManifest, InvalidRequest, MissingReference
from fetcher.formats import yamlio
from fetcher.models import Manifest, Notice
from fetcher.plan.dotted import set_path
from fetcher.plan.ocm import Override, PackageOverrides, Patch, Subscription, ValuesFrom
from fetcher.plan.request_objects import RequestObjects
from fetcher.plan.values_channels import ValuesChannel, values_channel
from fetcher.settings import Settings

_MAX_RELEASE_NAME = 31
_RELEASE_NAME = re.compile(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*")


@dataclass(frozen=True)
class ValuesFile:
    path: str
    """The file's path, relative to the chart's folder, or else to the root of `channel`."""
    channel: ValuesChannel | None = None


@dataclass(frozen=True)
class Release:
    """What a Subscription asks of one chart: the Helm release to render."""

    name: str
    namespace: str
    values: tuple[ValuesFile | Manifest, ...] = field(default=(), repr=False)
    """Layers of values, merged as Helm merges `--values` flags: later layers win."""
    patches: tuple[Patch, ...] = field(default=(), repr=False)
    sensitive: bool = False
    is_upgrade: bool = False
    revision: int = 1
    skip_schema: bool = False


@dataclass
class Package:
    """All entries of `packageOverrides` that have the same `packageName`."""

    alias: str = ""
    fields: list[Override] = field(default_factory=list)
    values: list[ValuesFile | Manifest] = field(default_factory=list, repr=False)
    patches: list[Patch] = field(default_factory=list, repr=False)
    sensitive: bool = False
    size: int = 0
    """The size, as JSON, of the values that came from `valuesFrom`."""


def read_packages(
    subscription: Subscription, objects: RequestObjects, types: Collection[str], settings: Settings
) -> dict[str, Package]:
    packages: dict[str, Package] = {}
    total = 0
    for entry in subscription.spec.package_overrides:
        package = packages.setdefault(entry.package_name, Package())
        package.alias = package.alias or entry.package_alias
        for override in entry.package_overrides:
            _check_one_form(entry, override)
            if override.values_file:
                channel = values_channel(override, subscription, objects, types)
                package.values.append(ValuesFile(override.values_file, channel))
            elif override.patches is not None:
                package.patches += override.patches
            elif not (ref := override.values_from):
                package.fields.append(override)
            elif values := _values_from(ref, subscription.metadata.namespace, objects, settings):
                package.values += values
                package.sensitive |= ref.kind == "Secret"
                package.size += (size := len(orjson.dumps(values)))
                total += size
                settings.check("max_request_bytes", total, "the size of the valuesFrom values")
    return packages


def channels_in(packages: dict[str, Package]) -> tuple[ValuesChannel, ...]:
    """The other Channels that values files are in."""
    layers = (layer for package in packages.values() for layer in package.values)
    found = (layer.channel for layer in layers if isinstance(layer, ValuesFile) and layer.channel)
    return tuple({(it.key, it.channel, it.ref): it for it in found}.values())


def _check_one_form(entry: PackageOverrides, override: Override) -> None:
    what = f"spec.packageOverrides of {entry.package_name}"
    sets_field, has_patches = (
        override.path or override.value is not None,
        override.patches is not None,
    )
    if sum(map(bool, [sets_field, override.values_file, override.values_from, has_patches])) != 1:
        raise InvalidRequest(
            f"{what}: each item needs exactly one of path with value, valuesFile and valuesFrom, "
            "or else patches"
        )
    if override.channel and not override.values_file:
        raise InvalidRequest(f"{what}: channel goes only with valuesFile")
    if override.ref and not override.channel.strip():
        raise InvalidRequest(f"{what}: ref needs a channel, since it selects that one's revision")
    if any(bool(patch.patch) == bool(patch.path) for patch in override.patches or ()):
        raise InvalidRequest(f"{what}: each item of patches needs exactly one of patch and path")


def _values_from(
    ref: ValuesFrom, namespace: str, objects: RequestObjects, settings: Settings
) -> list[Manifest]:
    """The layers of values in the key: one for each YAML document that is not empty."""
    full_name = f"{namespace}/{ref.name}"
    if ref.optional and not objects.has(ref.kind, full_name):
        return []
    content = objects.data(ref.kind, full_name, "valuesFrom").get(ref.values_key)
    if content is None:
        if ref.optional:
            return []
        raise MissingReference(f"valuesFrom: {ref.kind} {full_name} has no key {ref.values_key}")
    what = f"{ref.kind} {full_name}, key {ref.values_key}"
    if not ref.target_path:
        return maps_in(content, what, settings)
    try:
        text = content.decode()
    except UnicodeDecodeError:
        raise InvalidRequest(f"{what}: a Helm value must be UTF-8 text") from None
    values: Manifest = {}
    set_path(values, ref.target_path, text, "valuesFrom.targetPath")
    return [values]


def maps_in(content: bytes, what: str, settings: Settings) -> list[Manifest]:
    try:
        documents = yamlio.load_all(content, what, settings)
    except InvalidManifest as error:
        raise InvalidRequest(error.detail) from None
    return [found for document in documents if (found := as_map(document, what))]


def as_map(value: Any, what: str) -> Manifest:
    if not isinstance(value, dict | None):
        raise InvalidRequest(f"{what} must be a map")
    return value or {}


def release_name(chart: str, alias: str, uid: str) -> str:
    """The name that OCM gives the release. One that comes from the chart is made valid for Helm."""
    name = alias or (f"{chart}-{uid[:5]}" if uid else chart)
    if len(name) > _MAX_RELEASE_NAME:
        name = f"{name[:25]}-{hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()[:5]}"
    if alias or _RELEASE_NAME.fullmatch(name):
        return name
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-") or "release"


def inline_values(
    chart: str, own: list[Override], for_cluster: list[Override], warnings: list[Notice]
) -> tuple[Manifest, str]:
    """Build a chart's values from the `path` overrides, and return them with its namespace.

    The namespace is empty unless one of the cluster's overrides sets `metadata.namespace`.
    """
    what = f"the overrides of chart {chart}"
    document: Manifest = {}
    namespace = ""
    for position, override in enumerate([*own, *for_cluster]):
        if override.path.removeprefix(".").partition(".")[0] == "spec":
            set_path(document, override.path, override.value, what)
        elif override.path == "metadata.namespace" and position >= len(own):
            if not isinstance(namespace := override.value, str):
                raise InvalidRequest(f"{what}: metadata.namespace must be a string")
        else:
            message = f"{what}: the path {override.path!r} is ignored, since values are under spec"
            warnings.append(Notice(code="OverrideIgnored", message=message))
    return as_map(document.get("spec"), f"spec in {what}"), namespace
