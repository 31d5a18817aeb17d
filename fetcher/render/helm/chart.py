"""Loads a chart, with all its dependencies, into one set of files.

helm runs with no network and no access to the source, so everything that it needs is collected
first. The chart's own files are read, minus those that .helmignore excludes. Vendored
`charts/*.tgz` archives are unpacked, so that the limits and the schema check cover their files too.

Each dependency that is not vendored is then loaded in the same way and added under `charts/`. It
comes from the same source (`file://`), or from its repository, at the locked version if there is a
lock file. The chain of charts being loaded is passed along to detect cycles and to limit the depth.
Aliases, conditions and tags are left to helm.
"""

import re
from dataclasses import dataclass, field

from fetcher.backend import Selector
from fetcher.errors import RenderFailed
from fetcher.formats.paths import join, resolve_path
from fetcher.render.budget import Budget
from fetcher.render.helm.archive import unpack
from fetcher.render.helm.files import read_files
from fetcher.render.helm.ignore import HelmIgnore
from fetcher.render.helm.metadata import ChartMetadata, Dependency
from fetcher.sources.reader import TrackedReader

# Helm ignores the entries of charts/ that begin with a dot or an underscore.
_PACKED = re.compile(r"((?:charts/[^/._][^/]*/)*charts)/([^/._][^/]*)\.tgz")
_SUBCHART = re.compile(r"(charts/[^/._][^/]*)/Chart\.yaml")
_REPOSITORY = re.compile(r"(https?|oci)://", re.IGNORECASE)

ChartFiles = dict[str, bytes]


@dataclass(frozen=True)
class Chart:
    name: str
    version: str
    files: ChartFiles = field(repr=False)


@dataclass(frozen=True)
class _ChartLocation:
    reader: TrackedReader
    folder: str
    shown: str

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.reader.source.url, self.reader.revision_key, self.folder


def load_chart(reader: TrackedReader, folder: str, budget: Budget) -> Chart:
    return _load((_ChartLocation(reader, reader.real_path(folder), folder),), budget)


def repository_reader(reader: TrackedReader, wanted: Dependency, named_in: str) -> TrackedReader:
    """Open a chart from its Helm repository. The reader's root is the chart's folder."""
    if not _REPOSITORY.match(wanted.repository):
        alias = wanted.repository.startswith(("@", "alias:"))
        what = "the name of a `helm repo add` on some other machine" if alias else "not supported"
        raise RenderFailed(
            f"{named_in}: the repository of {wanted.name!r} is {what}; "
            "give its http://, https:// or oci:// URL, or vendor the chart"
        )
    selector = Selector(chart=wanted.name, version=wanted.version)
    return reader.remote("helmrepo", wanted.repository, selector)


def _load(chain: tuple[_ChartLocation, ...], budget: Budget) -> Chart:
    location = chain[-1]
    files = _own_files(location, budget)
    metadata = ChartMetadata(files, location.shown, budget.settings)
    about = metadata.document("Chart.yaml")
    wanted = metadata.dependencies("requirements.yaml", "Chart.yaml") or []
    vendored = _vendored(metadata) if wanted else set()
    fetched = {}
    for index, dependency in enumerate(wanted):
        if dependency.name not in vendored:
            chart = _dependency(chain, metadata, dependency, index, budget)
            fetched[chart.name, chart.version] = chart
    _add(files, [("charts", chart.name, chart.files) for chart in fetched.values()])
    name, version = (str(about.get(key) or "") for key in ("name", "version"))
    return Chart(name, version, files)


def _own_files(location: _ChartLocation, budget: Budget) -> ChartFiles:
    reader, rules = location.reader, join(location.folder, ".helmignore")
    if reader.kind(join(location.folder, "Chart.yaml")) != "file":
        raise RenderFailed(f"{location.shown or '.'} is not a chart: it has no Chart.yaml")
    content = reader.read(rules) if reader.kind(rules) == "file" else b""
    files = read_files(reader, location.folder, HelmIgnore(content, rules).ignores)
    # In an archive, helm reads a backslash as a path separator, and would find files at paths that
    # were not checked.
    if odd := next((path for path in files if "\\" in path), None):
        raise RenderFailed(f"{join(location.shown, odd)} has a backslash in its name; rename it")
    budget.spend(sum(map(len, files.values())), len(files))
    _unpack_subcharts(files, location.shown, budget)
    return files


def _unpack_subcharts(files: ChartFiles, shown: str, budget: Budget) -> None:
    """Replace each subchart archive with its files, so that helm gets only checked files."""
    while packed := [found for path in files if (found := _PACKED.fullmatch(path))]:
        subcharts = []
        for found in packed:
            name = join(shown, found[0])
            depth = found[1].count("/") // 2 + 1
            budget.settings.check("max_nesting", depth, f"the nesting of {name}")
            subcharts.append((found[1], found[2], unpack(files.pop(found[0]), name, budget)))
        _add(files, subcharts)


def _add(files: ChartFiles, subcharts: list[tuple[str, str, ChartFiles]]) -> None:
    """Add subcharts to `files`. Each is a tuple of its charts/ folder, its name and its files."""
    for parent, name, subchart in subcharts:
        # Helm takes a subchart's name from its Chart.yaml, so any folder name works unless Helm
        # would ignore it or read it as an archive or a provenance file.
        folder = f"{parent}/{re.sub(r'^[._]|/|[.](?=tgz$|prov$)', '-', name)}"
        while folder in files or f"{folder}/Chart.yaml" in files:
            folder += "-"
        files.update({f"{folder}/{path}": content for path, content in subchart.items()})


def _vendored(metadata: ChartMetadata) -> set[str]:
    paths = filter(_SUBCHART.fullmatch, metadata.files)
    return {str(metadata.document(path).get("name")) for path in paths}


def _dependency(
    chain: tuple[_ChartLocation, ...],
    metadata: ChartMetadata,
    wanted: Dependency,
    index: int,
    budget: Budget,
) -> Chart:
    location = _locate(chain[-1], metadata, wanted, index)
    trail = " -> ".join(step.shown or "." for step in (*chain, location))
    if any(step.identity == location.identity for step in chain):
        raise RenderFailed(f"the charts' dependencies form a cycle: {trail}")
    budget.settings.check("max_nesting", len(chain), f"the nesting of dependencies ({trail})")
    chart = _load((*chain, location), budget)
    local = location.reader is chain[-1].reader
    if chart.name != wanted.name or (local and not wanted.accepts(chart.version)):
        raise RenderFailed(
            f"{join(metadata.folder, 'Chart.yaml')} asks for {wanted.name} {wanted.version}, "
            f"but {location.shown or '.'} is {chart.name} {chart.version}"
        )
    return chart


def _locate(
    parent: _ChartLocation, metadata: ChartMetadata, wanted: Dependency, index: int
) -> _ChartLocation:
    named_in, reader = join(parent.shown, "Chart.yaml"), parent.reader
    if not wanted.repository:
        raise RenderFailed(
            f"{named_in}: {wanted.name!r} is not in charts/ and has no `repository`; vendor it, "
            "or add a `repository`"
        )
    if not wanted.repository.startswith("file://"):
        wanted = metadata.locked(wanted, index) if _REPOSITORY.match(wanted.repository) else wanted
        remote = repository_reader(reader, wanted, named_in)
        return _ChartLocation(remote, "", join(str(remote.source).rstrip("/"), wanted.name))
    folder = resolve_path(parent.folder, wanted.repository.removeprefix("file://"))
    if folder is None or reader.kind(folder) != "folder":
        fault = "leaves the source" if folder is None else "is not a folder of the source"
        raise RenderFailed(f"{named_in}: the repository {wanted.repository!r} {fault}")
    return _ChartLocation(reader, reader.real_path(folder), folder)
