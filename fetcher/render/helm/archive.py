"""Unpacks vendored subcharts, and packs a loaded chart into the archive that helm is given."""

import gzip
import re
import tarfile
from collections.abc import Mapping

from fetcher.errors import InvalidManifest, SourceInvalid
from fetcher.formats import archive
from fetcher.formats.paths import join
from fetcher.render.budget import Budget
from fetcher.render.helm.files import ChartFolder

# Helm ignores the entries of charts/ that begin with a dot or an underscore.
_PACKED = re.compile(r"((?:charts/[^/._][^/]*/)*charts)/([^/._][^/]*)\.tgz")


def unpack_subcharts(chart: ChartFolder, shown: str, budget: Budget) -> None:
    """Replace each subchart archive with its files, so that helm gets only checked files.

    An archive that is damaged is set aside, since the values may turn its chart off.
    """
    while packed := [found for path in chart.files if (found := _PACKED.fullmatch(path))]:
        subcharts = []
        for found in packed:
            name = join(shown, found[0])
            depth = found[1].count("/") // 2 + 1
            budget.settings.check("max_nesting", depth, f"the nesting of {name}")
            try:
                subcharts.append((found, _unpack(chart.files.pop(found[0]), name, budget)))
            except InvalidManifest as error:
                chart.set_aside_broken(found[0], error)
        for found, subchart in subcharts:
            add_subchart(chart, found[1], found[2], subchart)


def add_subchart(chart: ChartFolder, parent: str, name: str, subchart: ChartFolder) -> str:
    """Add a subchart to the charts/ folder `parent`, and return the folder that it got."""
    # Helm takes a subchart's name from its Chart.yaml, so any folder name works unless Helm would
    # ignore it or read it as an archive or a provenance file.
    folder = f"{parent}/{re.sub(r'^[._]|/|[.](?=tgz$|prov$)', '-', name)}"
    while folder in chart.files or f"{folder}/Chart.yaml" in chart.files:
        folder += "-"
    chart.add(folder, subchart)
    return folder


def _unpack(packed: bytes, name: str, budget: Budget) -> ChartFolder:
    try:
        files = archive.unpack(packed, name, budget.settings, lambda: budget.spend(0))
    # A bad vendored archive is a fault of the content, and not of a server.
    except SourceInvalid as error:
        raise InvalidManifest(error.detail) from error
    chart = ChartFolder()
    for path, file in files.items():
        if isinstance(file, bytes):
            budget.spend(len(file), files=0)
            chart.files[path] = file
        else:
            chart.set_aside_broken(path, file)
    return chart


def pack(files: Mapping[str, bytes]) -> bytes:
    """Pack the chart.

    One file is cheaper to write than many, and helm applies no .helmignore to it.
    """
    blocks = []
    # Use the order in which helm walks a folder, since it decides the order of the CRDs.
    for path in sorted(files, key=lambda path: path.split("/")):
        header = tarfile.TarInfo(f"chart/{path}")
        header.size = len(files[path])
        blocks += [header.tobuf(tarfile.GNU_FORMAT), files[path], bytes(-header.size % 512)]
    return gzip.compress(b"".join([*blocks, bytes(1024)]), compresslevel=0, mtime=0)
