"""Merges a release's values, as Helm merges one `--values` after another."""

from collections.abc import Iterable, Iterator
from functools import reduce

from fetcher.errors import InvalidManifest, InvalidRequest, PathNotFound
from fetcher.formats import gojson, yamlio
from fetcher.formats.paths import relative_to
from fetcher.models import Manifest
from fetcher.plan.packages import ValuesFile
from fetcher.sources.reader import TrackedReader


def merged_values(
    reader: TrackedReader, chart: str, layers: Iterable[ValuesFile | Manifest]
) -> bytes:
    merged: Manifest = reduce(_merge, _documents(reader, chart, layers), {})
    try:
        return gojson.encode(merged)
    except TypeError:
        raise InvalidRequest(
            "the chart's values contain a number or text that cannot be written as JSON"
        ) from None


def _documents(
    reader: TrackedReader, chart: str, layers: Iterable[ValuesFile | Manifest]
) -> Iterator[Manifest]:
    for layer in layers:
        yield from _read(reader, chart, layer.path) if isinstance(layer, ValuesFile) else [layer]


def _read(reader: TrackedReader, chart: str, reference: str) -> list[Manifest]:
    path = relative_to(reader.real_path(chart), reference)
    if path is None or reader.kind(path) != "file":
        fault = (
            "leaves the source" if path is None else f"does not exist (there is no file {path!r})"
        )
        raise PathNotFound(f"valuesFile {reference!r} {fault}; give a path relative to the chart")
    documents = yamlio.load_all(reader.read(path), path, reader.settings)
    if not all(isinstance(document, dict) for document in documents):
        raise InvalidManifest(f"{path}: a values file must be a map")
    return documents


def _merge(earlier: Manifest, later: Manifest) -> Manifest:
    """Merge maps recursively. A null is kept: helm uses it to delete the chart's default."""
    merged = dict(earlier)
    for key, value in later.items():
        both_maps = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        merged[key] = _merge(earlier[key], value) if both_maps else value
    return merged
