"""Merges a release's values, as Helm merges one `--values` after another."""

from dataclasses import dataclass

from fetcher.errors import InvalidManifest, InvalidRequest, PathNotFound
from fetcher.formats import gojson, sops, yamlio
from fetcher.formats.paths import resolve_path
from fetcher.models import Manifest
from fetcher.plan.packages import Release, ValuesFile
from fetcher.sources.reader import TrackedReader


@dataclass(frozen=True, repr=False)
class Values:
    """The values that a chart is rendered with, apart from its own."""

    text: bytes
    merged: Manifest | None
    """None if they are merged by another program, in a way that is not followed here."""


def merged_values(reader: TrackedReader, chart: str, release: Release) -> Values:
    merged: Manifest = {}
    for layer in release.values:
        if isinstance(layer, ValuesFile):
            what, documents = f"the valuesFile {layer.path}", _read(reader, chart, layer.path)
        else:
            what, documents = "a valuesFrom or an inline value", [layer]
        for document in documents:
            if sops.is_encrypted(document) and not release.allow_ciphertext:
                raise sops.refusal(what)
            merged = merge(merged, document)
    try:
        return Values(gojson.encode(merged), merged)
    except TypeError:
        raise InvalidRequest(
            "the chart's values contain a number or text that cannot be written as JSON"
        ) from None


def _read(reader: TrackedReader, chart: str, reference: str) -> list[Manifest]:
    path = resolve_path(reader.real_path(chart), reference)
    if path is None or reader.kind(path) != "file":
        fault = (
            "leaves the source" if path is None else f"does not exist (there is no file {path!r})"
        )
        raise PathNotFound(f"valuesFile {reference!r} {fault}; give a path relative to the chart")
    documents = yamlio.load_all(reader.read(path), path, reader.settings)
    if not all(isinstance(document, dict) for document in documents):
        raise InvalidManifest(f"{path}: a values file must be a map")
    return documents


def merge(earlier: Manifest, later: Manifest) -> Manifest:
    """Merge maps recursively. A null is kept: helm uses it to delete the chart's default."""
    merged = dict(earlier)
    for key, value in later.items():
        both_maps = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        merged[key] = merge(earlier[key], value) if both_maps else value
    return merged
