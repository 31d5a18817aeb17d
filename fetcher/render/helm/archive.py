"""Chart archives: unpacks vendored subcharts, and packs the one file that helm is given."""

import gzip
import tarfile
from collections.abc import Mapping

from fetcher.errors import InvalidManifest, SourceInvalid
from fetcher.formats import archive
from fetcher.render.budget import Budget


def unpack(packed: bytes, name: str, budget: Budget) -> dict[str, bytes]:
    try:
        files = archive.unpack(packed, name, budget.settings, lambda: budget.spend(0))
    except SourceInvalid as error:  # Here it is the content that is at fault, not a server.
        raise InvalidManifest(error.detail) from error
    budget.spend(sum(map(len, files.values())), files=0)
    return files


def pack(files: Mapping[str, bytes]) -> bytes:
    """One file is cheaper to write than many, and helm applies no .helmignore to it."""
    blocks = []
    # In the order in which helm walks a folder, which is the order of the CRDs.
    for path in sorted(files, key=lambda path: path.split("/")):
        header = tarfile.TarInfo(f"chart/{path}")
        header.size = len(files[path])
        blocks += [header.tobuf(tarfile.GNU_FORMAT), files[path], bytes(-header.size % 512)]
    return gzip.compress(b"".join([*blocks, bytes(1024)]), compresslevel=0, mtime=0)
