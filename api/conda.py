"""Fetches programs from conda-forge."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from fetcher.errors import InvalidRequest, SourceUnreachable

PINNED = ("kubernetes-helm==4.2.0", "kustomize==5.8.1")


def install(prefix: Path, packages: Sequence[str] = PINNED) -> Path:
    """Install the packages under `prefix`, unless they are there. Returns their `bin` folder."""
    receipt, wanted = prefix / "installed.txt", "\n".join(packages)
    if not receipt.is_file() or receipt.read_text() != wanted:
        asyncio.run(_download(prefix, packages))
        receipt.write_text(wanted)
    return prefix / "bin"


async def _download(prefix: Path, packages: Sequence[str]) -> None:
    try:
        import rattler
    except ImportError as error:
        raise InvalidRequest(
            "downloading helm and kustomize needs py-rattler: install the extra `tools`"
        ) from error
    try:
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=system)
        await rattler.install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise SourceUnreachable(f"cannot get {', '.join(packages)}: {error}") from error
