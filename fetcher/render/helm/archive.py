"""Unpacks vendored subcharts, and packs a loaded chart into the archive that helm is given."""

import gzip
import tarfile
from collections.abc import Mapping

from fetcher.errors import InvalidManifest, SourceInvalid
from fetcher.formats import archive
from fetcher.render.budget import Budget


def unpack(packed: bytes, name: str, budget: Budget) -> dict[str, bytes]:
    try:
        files = archive.unpack(packed, name, budget.settings, lambda: budget.spend(0))
    # A bad vendored archive is a fault of the content, and not of a server.
    except SourceInvalid as error:
        raise InvalidManifest(error.detail) from error
    budget.spend(sum(map(len, files.values())), files=0)
    return files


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
