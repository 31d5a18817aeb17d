"""Merges a release's values, as Helm merges one `--values` after another."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from fetcher.errors import FetcherError, InvalidManifest, InvalidRequest, PathNotFound
from fetcher.formats import gojson, sops, yamlio
from fetcher.formats.paths import resolve_path
from fetcher.models import Manifest, Notice
from fetcher.plan.packages import ValuesFile
from fetcher.sources.missing import Gathering
from fetcher.sources.reader import TrackedReader


@dataclass(frozen=True, repr=False)
class Values:
    """The values that a chart is rendered with, apart from its own."""

    text: bytes
    merged: Manifest | None
    """None if they are merged by another program, in a way that is not followed here."""
    encrypted: str
    """The name of a layer that SOPS encrypted, if there is one."""
    warnings: tuple[Notice, ...] = ()


def merged_values(
    reader: TrackedReader, chart: str, layers: Iterable[ValuesFile | Manifest], is_helm_3: bool
) -> Values:
    merged: Manifest = {}
    warnings, encrypted = [], ""
    loaded: list[tuple[str, list[Manifest]]] = []
    with Gathering() as step:
        for layer in layers:
            if isinstance(layer, ValuesFile):
                with step:
                    documents = _read_layer(reader, chart, layer, is_helm_3)
                    loaded.append((f"the valuesFile {layer.path}", documents))
            else:
                loaded.append(("a valuesFrom or an inline value", [layer]))
    for what, documents in loaded:
        if is_helm_3 and len(documents) > 1:
            message = f"the documents of {what} are merged, whereas Helm 3 reads only the first"
            warnings.append(Notice(code="DiffersFromHelm", message=message))
        encrypted = what if any(map(sops.is_encrypted, documents)) else encrypted
        merged = reduce(merge, documents, merged)
    try:
        return Values(gojson.encode(merged), merged, encrypted, tuple(warnings))
    except TypeError:
        raise InvalidRequest(
            "the chart's values contain a number or text that cannot be written as JSON"
        ) from None


def file_beside(reader: TrackedReader, chart: str, reference: str, field: str) -> str:
    """The path of the file that this field of the Subscription names, relative to the chart."""
    path = resolve_path(reader.real_path(chart), reference)
    if path is None or reader.kind(path) != "file":
        fault = (
            "leaves the source" if path is None else f"does not exist (there is no file {path!r})"
        )
        raise PathNotFound(f"{field} {reference!r} {fault}; give a path relative to the chart")
    return path


def _read_layer(
    reader: TrackedReader, chart: str, layer: ValuesFile, is_helm_3: bool
) -> list[Manifest]:
    if not (channel := layer.channel):
        return _read(reader, file_beside(reader, chart, layer.path, "valuesFile"), is_helm_3)
    try:
        return _read(reader.open_other(channel.source, channel.selector), channel.path, is_helm_3)
    except FetcherError as error:
        detail = f"valuesFile {layer.path!r} of Channel {channel.channel}: {error.detail}"
        raise type(error)(detail, retry_after=error.retry_after) from None


def _read(reader: TrackedReader, path: str, is_helm_3: bool) -> list[Manifest]:
    documents = yamlio.load_all(content := reader.read(path), path, reader.settings)
    if is_helm_3 and len(documents) == 1 and not content.endswith(b"\n"):
        # Helm 3 adds no line break to a block scalar that ends the file.
        documents = [yamlio.load_first(content, path, reader.settings)]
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
