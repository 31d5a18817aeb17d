"""Merges a release's values, as Helm merges one `--values` after another."""

from collections.abc import Iterable, Iterator
from functools import reduce

from fetcher.errors import InvalidManifest, InvalidRequest, PathNotFound
from fetcher.formats import gojson, yamlio
from fetcher.models import Manifest
from fetcher.render.job import ValuesFile
from fetcher.sources.reader import View, relative_to


def merged_values(view: View, chart: str, layers: Iterable[ValuesFile | Manifest]) -> bytes:
    merged: Manifest = reduce(_merge, _documents(view, chart, layers), {})
    try:
        return gojson.encode(merged)
    except TypeError:
        raise InvalidRequest("the chart's values hold a number or text that JSON cannot") from None


def _documents(
    view: View, chart: str, layers: Iterable[ValuesFile | Manifest]
) -> Iterator[Manifest]:
    for layer in layers:
        yield from _read(view, chart, layer.path) if isinstance(layer, ValuesFile) else [layer]


def _read(view: View, chart: str, reference: str) -> list[Manifest]:
    path = relative_to(view.real_path(chart), reference)
    if path is None or view.kind(path) != "file":
        fault = "leaves the source" if path is None else f"is not there: no file {path!r}"
        raise PathNotFound(f"valuesFile {reference!r} {fault}; give a path relative to the chart")
    documents = yamlio.load_all(view.read(path), path, view.settings)
    if not all(isinstance(document, dict) for document in documents):
        raise InvalidManifest(f"{path}: a values file must be a map")
    return documents


def _merge(earlier: Manifest, later: Manifest) -> Manifest:
    """A null stays: it is helm that deletes the chart's default with it."""
    merged = dict(earlier)
    for key, value in later.items():
        both_maps = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        merged[key] = _merge(earlier[key], value) if both_maps else value
    return merged
