"""Reads a chart into one set of files: subcharts unpacked, missing dependencies fetched."""

import re
from dataclasses import dataclass, field

from fetcher.backend import Selector
from fetcher.errors import RenderFailed
from fetcher.formats.paths import join, relative_to
from fetcher.render.budget import Budget
from fetcher.render.helm.archive import unpack
from fetcher.render.helm.ignore import HelmIgnore
from fetcher.render.helm.metadata import Dependency, Metadata
from fetcher.sources.reader import TrackedReader

# Helm passes over what begins with a dot or an underscore in charts/.
_PACKED = re.compile(r"((?:charts/[^/._][^/]*/)*charts)/([^/._][^/]*)\.tgz")
_SUBCHART = re.compile(r"(charts/[^/._][^/]*)/Chart\.yaml")
_REPOSITORY = re.compile(r"(https?|oci)://", re.IGNORECASE)

Files = dict[str, bytes]


@dataclass(frozen=True)
class Chart:
    name: str
    version: str
    files: Files = field(repr=False)


@dataclass(frozen=True)
class _Place:
    reader: TrackedReader
    folder: str
    shown: str

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.reader.source.url, self.reader.revision_key, self.folder


def load_chart(reader: TrackedReader, folder: str, budget: Budget) -> Chart:
    return _load((_Place(reader, reader.real_path(folder), folder),), budget)


def repository_reader(reader: TrackedReader, wanted: Dependency, named_in: str) -> TrackedReader:
    """The chart from its repository; the reader's root is the chart's."""
    if not _REPOSITORY.match(wanted.repository):
        alias = wanted.repository.startswith(("@", "alias:"))
        what = "the name of a `helm repo add` on some other machine" if alias else "not supported"
        raise RenderFailed(
            f"{named_in}: the repository of {wanted.name!r} is {what}; "
            "give its http://, https:// or oci:// URL, or vendor the chart"
        )
    selector = Selector(chart=wanted.name, version=wanted.version)
    return reader.remote("helmrepo", wanted.repository, selector)


def _load(chain: tuple[_Place, ...], budget: Budget) -> Chart:
    place = chain[-1]
    files = _own_files(place, budget)
    metadata = Metadata(files, place.shown, budget.settings)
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


def _own_files(place: _Place, budget: Budget) -> Files:
    reader, rules = place.reader, join(place.folder, ".helmignore")
    if reader.kind(join(place.folder, "Chart.yaml")) != "file":
        raise RenderFailed(f"{place.shown or '.'} is no chart: it has no Chart.yaml")
    content = reader.read(rules) if reader.kind(rules) == "file" else b""
    files = reader.files(place.folder, HelmIgnore(content, rules).ignores)
    # In an archive, helm would take it for a folder's end, and so find files that were not checked.
    if odd := next((path for path in files if "\\" in path), None):
        raise RenderFailed(f"{join(place.shown, odd)} has a backslash in its name; rename it")
    budget.spend(sum(map(len, files.values())), len(files))
    _unpack_subcharts(files, place.shown, budget)
    return files


def _unpack_subcharts(files: Files, shown: str, budget: Budget) -> None:
    """So that what is checked here, and nothing else, is what helm gets."""
    while packed := [found for path in files if (found := _PACKED.fullmatch(path))]:
        subcharts = []
        for found in packed:
            name = join(shown, found[0])
            depth = found[1].count("/") // 2 + 1
            budget.settings.check("max_nesting", depth, f"the nesting of {name}")
            subcharts.append((found[1], found[2], unpack(files.pop(found[0]), name, budget)))
        _add(files, subcharts)


def _add(files: Files, subcharts: list[tuple[str, str, Files]]) -> None:
    """Each is given with the charts/ folder that it belongs in, and a name."""
    for parent, name, subchart in subcharts:
        # Helm names a subchart after its Chart.yaml: any folder that it reads as one will do.
        folder = f"{parent}/{re.sub(r'^[._]|/|[.](?=tgz$|prov$)', '-', name)}"
        while folder in files or f"{folder}/Chart.yaml" in files:
            folder += "-"
        files.update({f"{folder}/{path}": content for path, content in subchart.items()})


def _vendored(metadata: Metadata) -> set[str]:
    paths = filter(_SUBCHART.fullmatch, metadata.files)
    return {str(metadata.document(path).get("name")) for path in paths}


def _dependency(
    chain: tuple[_Place, ...], metadata: Metadata, wanted: Dependency, index: int, budget: Budget
) -> Chart:
    place = _locate(chain[-1], metadata, wanted, index)
    route = " -> ".join(step.shown or "." for step in (*chain, place))
    if any(step.identity == place.identity for step in chain):
        raise RenderFailed(f"the charts' dependencies form a cycle: {route}")
    budget.settings.check("max_nesting", len(chain), f"the nesting of dependencies ({route})")
    chart = _load((*chain, place), budget)
    local = place.reader is chain[-1].reader
    if chart.name != wanted.name or (local and not wanted.accepts(chart.version)):
        raise RenderFailed(
            f"{join(metadata.folder, 'Chart.yaml')} asks for {wanted.name} {wanted.version}, "
            f"but {place.shown or '.'} is {chart.name} {chart.version}"
        )
    return chart


def _locate(parent: _Place, metadata: Metadata, wanted: Dependency, index: int) -> _Place:
    named_in, reader = join(parent.shown, "Chart.yaml"), parent.reader
    if not wanted.repository:
        raise RenderFailed(
            f"{named_in}: {wanted.name!r} is not in charts/ and has no `repository`; add either"
        )
    if not wanted.repository.startswith("file://"):
        wanted = metadata.locked(wanted, index) if _REPOSITORY.match(wanted.repository) else wanted
        remote = repository_reader(reader, wanted, named_in)
        return _Place(remote, "", join(str(remote.source).rstrip("/"), wanted.name))
    folder = relative_to(parent.folder, wanted.repository.removeprefix("file://"))
    if folder is None or reader.kind(folder) != "folder":
        fault = "leaves the source" if folder is None else "is no folder of the source"
        raise RenderFailed(f"{named_in}: the repository {wanted.repository!r} {fault}")
    return _Place(reader, reader.real_path(folder), folder)
