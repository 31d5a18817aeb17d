"""Loads a chart, with all its dependencies, into one set of files.

helm runs with no network and no access to the source, so everything that it needs is collected
first. The chart's own files are read, minus those that .helmignore excludes. Vendored
`charts/*.tgz` archives are unpacked, so that the limits and the schema check cover their files too.

Each dependency that is not vendored is then loaded in the same way and added under `charts/`. It
comes from the same source (`file://`), or from its repository, at the locked version if there is a
lock file. The chain of charts being loaded is passed along to detect cycles and to limit the depth.

A dependency that the values turn off is not fetched, and a vendored one that is off may be broken.
Either gets a stand-in (conditions.py). Aliases, conditions and tags are then left to helm.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse

from fetcher.backend import Selector
from fetcher.errors import InvalidManifest, RenderFailed
from fetcher.formats import sops
from fetcher.formats.paths import join, resolve_path
from fetcher.models import Manifest
from fetcher.render.budget import Budget
from fetcher.render.helm import conditions
from fetcher.render.helm.archive import add_subchart, unpack_subcharts
from fetcher.render.helm.files import ChartFiles, ChartFolder, FolderReader
from fetcher.render.helm.ignore import HelmIgnore
from fetcher.render.helm.metadata import ChartMetadata, Dependency
from fetcher.render.helm.needs import Needs, is_used_by_helm
from fetcher.render.helm.values import Values, merge
from fetcher.render.job import Unneeded
from fetcher.sources.missing import Gathering
from fetcher.sources.reader import TrackedReader

# Helm ignores the entries of charts/ that begin with a dot or an underscore.
_SUBCHART = re.compile(r"(charts/[^/._][^/]*)/Chart\.yaml")
_DEFAULTS = re.compile(r"(charts/[^/]+/)*values\.yaml")
_REPOSITORY = re.compile(r"(https?|oci)://", re.IGNORECASE)
_MAX_FILE_BYTES_OF_HELM = 5 << 20
_OUTSIDE_TO_HELM = re.compile(r"\.\.|[a-zA-Z]:/")


@dataclass(frozen=True)
class Chart:
    name: str
    version: str
    files: ChartFiles = field(repr=False)
    """All that was read. The fingerprint of volatile fields covers it."""
    unneeded: frozenset[str]
    """Those of the files that helm is not given, since they are not needed and might stop it."""
    is_partial: bool
    encrypted: str
    """The name of values that it uses and that SOPS encrypted, if there are any."""

    @property
    def for_helm(self) -> ChartFiles:
        return {path: content for path, content in self.files.items() if path not in self.unneeded}


@dataclass(frozen=True)
class _ChartLocation:
    reader: TrackedReader
    folder: str
    shown: str

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.reader.source.url, self.reader.revision_key, self.folder


@dataclass
class _Loaded:
    name: str
    version: str
    folder: ChartFolder
    turned_off: list[str]
    """The folders of the vendored subcharts that the values turn off."""


def load_chart(
    reader: TrackedReader, folder: str, values: Values, budget: Budget, also_read: Unneeded
) -> Chart:
    """Load a chart for these values."""
    location = _ChartLocation(reader, reader.real_path(folder), folder)
    loaded = _Loader(budget, also_read).load((location,), values.merged)
    files, text = loaded.folder.files, values.text
    # A file that is read now may be a template for `tpl`, which names further files.
    while loaded.folder.set_aside and loaded.folder.require(Needs(files, text)):
        unpack_subcharts(loaded.folder, folder, budget)
    refused = [path for path, content in files.items() if _helm_refuses(path, content)]
    unneeded = set(filterfalse(Needs(files, text), refused)) if refused else set()
    off = tuple(f"{subchart}/" for subchart in loaded.turned_off)
    unneeded |= {p for p in files if p.startswith(off) and p.endswith("/values.schema.json")}
    defaults = (path for path in files if _DEFAULTS.fullmatch(path) and not path.startswith(off))
    encrypted = values.encrypted or next(
        (join(folder, path) for path in defaults if sops.has_metadata(files[path])), ""
    )
    return Chart(
        loaded.name, loaded.version, files, frozenset(unneeded), loaded.folder.is_partial, encrypted
    )


def _helm_refuses(path: str, content: bytes) -> bool:
    return len(content) > _MAX_FILE_BYTES_OF_HELM or _OUTSIDE_TO_HELM.match(path) is not None


def repository_reader(reader: TrackedReader, wanted: Dependency, named_in: str) -> TrackedReader:
    """Open a chart from its Helm repository. The reader's root is the chart's folder."""
    if not _REPOSITORY.match(wanted.repository):
        alias = "the name of a `helm repo add` on some other machine, and no lock file has its URL"
        raise RenderFailed(
            f"{named_in}: the repository of {wanted.name!r} is "
            f"{alias if wanted.names_local_repository else 'not supported'}; "
            "give its http://, https:// or oci:// URL, or vendor the chart"
        )
    selector = Selector(chart=wanted.name, version=wanted.version)
    return reader.remote("helmrepo", wanted.repository, selector)


@dataclass(frozen=True)
class _Loader:
    budget: Budget
    also_read: Unneeded

    def load(self, chain: tuple[_ChartLocation, ...], given: Manifest | None) -> _Loaded:
        """Load the last chart of the chain. `given` has its values, or None if they are unknown."""
        location, folder = chain[-1], self._own_files(chain[-1])
        metadata = ChartMetadata(folder.files, location.shown, self.budget.settings)
        about, wanted = metadata.document("Chart.yaml"), metadata.wanted()
        name, version = (str(about.get(key) or "") for key in ("name", "version"))
        values = _with_defaults(metadata, given) if wanted else None
        off = [] if values is None else conditions.turned_off(wanted, values, len(chain) == 1)
        unused = {d.name for d in off} - {d.name for d in wanted if d not in off}
        broken = self._open_vendored(folder, location.shown, unused)
        vendored = _vendored(metadata) if wanted else {}
        turned_off = [path for path, chart in vendored.items() if chart in unused]
        fetched: dict[tuple[str, str], _Loaded] = {}
        with Gathering() as step:
            for index, dependency in enumerate(wanted):
                if dependency.name in vendored.values():
                    continue
                is_local = dependency.repository.startswith("file://")
                is_read = self.also_read == "all" or (self.also_read == "local" and is_local)
                is_left_out = dependency.name in (broken if is_read else unused)
                if is_left_out and (found := conditions.stand_in(dependency)):
                    stand_in = ChartFolder(found[1], is_partial=dependency.name not in broken)
                    fetched[dependency.name, found[0]] = _Loaded(
                        dependency.name, found[0], stand_in, []
                    )
                    continue
                # Aliases of one chart share its files, so those cannot depend on one's values.
                is_shared = sum(other.name == dependency.name for other in wanted) > 1
                own = (
                    None
                    if values is None or is_shared
                    else conditions.values_for(dependency, values)
                )
                with step:
                    chart = self._dependency(
                        chain, _locate(location, metadata, dependency, index), dependency, own
                    )
                    fetched[chart.name, chart.version] = chart
        for chart in fetched.values():
            place = add_subchart(folder, "charts", chart.name, chart.folder)
            turned_off += [f"{place}/{inner}" for inner in chart.turned_off]
        return _Loaded(name, version, folder, turned_off)

    def _open_vendored(self, folder: ChartFolder, shown: str, unused: set[str]) -> set[str]:
        """Read and unpack the subcharts. Return the names of the unused ones that are broken."""
        broken = set(_drop_if_broken(folder, unused))
        folder.require(is_used_by_helm)
        unpack_subcharts(folder, shown, self.budget)
        # Unpacking shows which archives are damaged.
        broken.update(_drop_if_broken(folder, unused))
        folder.require(is_used_by_helm)
        return broken

    def _own_files(self, location: _ChartLocation) -> ChartFolder:
        reader, rules = location.reader, join(location.folder, ".helmignore")
        if reader.kind(join(location.folder, "Chart.yaml")) != "file":
            raise RenderFailed(f"{location.shown or '.'} is not a chart: it has no Chart.yaml")
        ignore = HelmIgnore(reader.read(rules) if reader.kind(rules) == "file" else b"", rules)
        folder = FolderReader(
            reader, location.folder, ignore.ignores, self.budget, self.also_read == "all"
        ).read()
        folder.require(lambda path: is_used_by_helm(path) and not path.startswith("charts/"))
        return folder

    def _dependency(
        self,
        chain: tuple[_ChartLocation, ...],
        location: _ChartLocation,
        wanted: Dependency,
        values: Manifest | None,
    ) -> _Loaded:
        trail = " -> ".join(step.shown or "." for step in (*chain, location))
        if any(step.identity == location.identity for step in chain):
            raise RenderFailed(f"the charts' dependencies form a cycle: {trail}")
        self.budget.settings.check(
            "max_nesting", len(chain), f"the nesting of dependencies ({trail})"
        )
        chart = self.load((*chain, location), values)
        local = location.reader is chain[-1].reader
        if chart.name != wanted.name or (local and not wanted.accepts(chart.version)):
            raise RenderFailed(
                f"{join(chain[-1].shown, 'Chart.yaml')} asks for {wanted.name} {wanted.version}, "
                f"but {location.shown or '.'} is {chart.name} {chart.version}"
            )
        return chart


def _with_defaults(metadata: ChartMetadata, given: Manifest | None) -> Manifest | None:
    """The values over those of the chart's values.yaml. If that is odd, helm is to judge it."""
    with suppress(InvalidManifest, RenderFailed):
        return None if given is None else merge(metadata.defaults(), given)
    return None


def _drop_if_broken(folder: ChartFolder, charts: set[str]) -> Iterator[str]:
    """Drop the vendored copies of these charts that are not wholly at hand, and yield their names.

    Such a copy may have no readable Chart.yaml, so it is recognised by its own name.
    """
    for name in charts:
        pattern = re.compile(rf"(charts/{re.escape(name)}(-v?\d+\.\d[^/]*|\.tgz)?)(/.*)?")
        for found in filter(None, map(pattern.fullmatch, list(folder.set_aside))):
            if name.encode() in folder.files.get(f"{found[1]}/Chart.yaml", name.encode()):
                folder.drop(found[1])
                yield name


def _vendored(metadata: ChartMetadata) -> dict[str, str]:
    """The name of the chart in each folder of charts/."""
    found = filter(None, map(_SUBCHART.fullmatch, metadata.files))
    return {path[1]: str(metadata.document(path[0]).get("name")) for path in found}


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
        is_lockable = _REPOSITORY.match(wanted.repository) or wanted.names_local_repository
        wanted = metadata.locked(wanted, index) if is_lockable else wanted
        remote = repository_reader(reader, wanted, named_in)
        return _ChartLocation(remote, "", join(str(remote.source).rstrip("/"), wanted.name))
    folder = resolve_path(parent.folder, wanted.repository.removeprefix("file://"))
    if folder is None or reader.kind(folder) != "folder":
        fault = "leaves the source" if folder is None else "is not a folder of the source"
        raise RenderFailed(f"{named_in}: the repository {wanted.repository!r} {fault}")
    return _ChartLocation(reader, reader.real_path(folder), folder)
