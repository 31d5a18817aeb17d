"""Tells a caller what was read from each source, as the `paths` of an answer's `inputs`.

The result cache keeps a folder's digest in place of all that is below it. A person wants the files,
so an explanation is made from the whole read set, while the readers are still open. It has no
digest for a folder, and names each entry of a listed folder instead. Two revisions with equal
explanations therefore give equal results, even if a file that nothing reads has changed.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from fetcher.backend import Entry
from fetcher.cache.memory import compact
from fetcher.formats.paths import join
from fetcher.sources.lfs_files import LfsSelector
from fetcher.sources.missing import Gathering
from fetcher.sources.pins import PinKey
from fetcher.sources.reader import TrackedReader
from fetcher.text import encodable


class ExplainedSource(NamedTuple):
    key: PinKey
    paths: bytes
    """A list of `InputPath` as JSON, so that a cached answer need not be serialised again."""


Explanation = tuple[ExplainedSource, ...]


def explain(readers: Iterable[TrackedReader]) -> Explanation:
    """An LFS server is left out, since the pointers in its repository name its content."""
    return tuple(
        ExplainedSource((reader.source.identity, reader.selector), _paths(reader))
        for reader in readers
        if not isinstance(reader.selector, LfsSelector)
    )


def note_paths(reader: TrackedReader, paths: list[str]) -> None:
    """Have the explanation describe the paths of a request's `explainPaths`."""
    with Gathering() as step:
        for path in paths:
            with step:
                reader.note(path, list_folder=path.endswith("/"))


def _paths(reader: TrackedReader) -> bytes:
    read: dict[str, bool] = {}
    for path, is_read in _reads(reader):
        read[path] = is_read or read.get(path, False)
    described = [_to_wire(path, reader.tree.entry(path), read[path]) for path in sorted(read)]
    return compact(orjson.dumps(described))


def _reads(reader: TrackedReader) -> Iterator[tuple[str, bool]]:
    for path, is_read in reader.read_set.reads:
        yield path, is_read
        if is_read and (entry := reader.tree.entry(path)) and entry.kind == "folder":
            for name, child in reader.tree.listing(path).items():
                # A chart's submodule is opened only if helm turns out to need it.
                yield join(path, name), child.kind == "submodule"


def _to_wire(path: str, entry: Entry | None, is_read: bool) -> dict[str, Any]:
    shown = encodable(path) or "."
    if entry is None:
        return {"path": shown, "kind": "absent", "read": False}
    digest = {"digest": entry.digest} if is_read and entry.kind != "folder" else {}
    return {"path": shown, "kind": entry.kind, "read": is_read, **digest}
