"""Unpacks a chart's archive in memory."""

import gzip
import io
import posixpath
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from fetcher.errors import InvalidManifest, SourceInvalid
from fetcher.settings import Settings

_MAX_HEADER_BYTES = 16 << 10
_LONG_HEADERS = (b"x", b"X", b"g", b"L", b"K")
# Control characters, and bytes that are not UTF-8.
_UNUSABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """Refuse oversized headers and sparse files. tarfile would read a header of any size."""
        too_long = self.type in _LONG_HEADERS and self.size > _MAX_HEADER_BYTES
        if too_long or self.size < 0 or self.type == tarfile.GNUTYPE_SPARSE:
            raise tarfile.ReadError
        return super()._proc_member(archive)  # type: ignore[misc]  # not in the stubs

    def _proc_gnusparse_10(self, *_: Any) -> None:
        raise tarfile.ReadError


def unpack(
    archive: bytes, shown: str, settings: Settings, check: Callable[[], None]
) -> dict[str, bytes]:
    """Return the chart's files by their path in its folder. `check` may raise to stop the work."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(archive)) as stream:
            files = dict(_files(stream, shown, settings, check))
            _check_end(stream, shown, settings)
    except (tarfile.TarError, OSError, EOFError, zlib.error, ValueError, RecursionError):
        raise SourceInvalid(
            f"the archive of {shown} is not a complete gzipped tar file; publish the chart again"
        ) from None
    if "Chart.yaml" not in files:
        raise InvalidManifest(f"the archive of {shown} has no Chart.yaml; package the chart again")
    for path in files:
        while path := path.rpartition("/")[0]:
            if path in files:
                raise _refusal(shown, path, "is both a file and a folder")
    # `helm package` has applied .helmignore. Applying it again would also match files of the
    # unpacked dependencies.
    files.pop(".helmignore", None)
    return files


def _files(
    stream: gzip.GzipFile, shown: str, settings: Settings, check: Callable[[], None]
) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=_Member) as archive:
        for count, member in enumerate(archive, 1):
            check()
            settings.check("max_files", count, f"the number of files in {shown}")
            _check_size(member.offset_data + member.size, shown, settings)
            if member.isdir():
                continue
            if not member.isreg() or member.issparse() or member.size < 0:
                raise _refusal(shown, member.name, "is a link or a special file")
            settings.check("max_file_bytes", member.size, f"{member.name[:200]!r} in {shown}")
            content = archive.extractfile(member)
            yield _path_of(member.name, shown), content.read() if content else b""


def _check_end(stream: gzip.GzipFile, shown: str, settings: Settings) -> None:
    """Check that only padding follows the last member, and have gzip verify its checksum.

    tarfile treats a damaged header as the end of the archive.
    """
    while rest := stream.read(1 << 16):
        _check_size(stream.tell(), shown, settings)
        if rest.strip(b"\0"):
            raise tarfile.ReadError


def _check_size(size: int, shown: str, settings: Settings) -> None:
    settings.check("max_unpacked_bytes", size, f"the unpacked size of {shown}")


def _path_of(name: str, shown: str) -> str:
    r"""A member's path in the chart. As in Helm, the first folder is dropped and `\` means `/`."""
    parts = name.replace("\\", "/").split("/")
    path = posixpath.normpath("/".join(parts[1:]))
    if not parts[0] or ".." in parts or path == "." or path.startswith("/"):
        raise _refusal(shown, name, "is outside the chart's folder")
    if _UNUSABLE.search(path) or len(path) > 1024:
        raise _refusal(shown, name, "is not a usable file name")
    return path


def _refusal(shown: str, name: str, fault: str) -> InvalidManifest:
    return InvalidManifest(
        f"{name[:200]!r} in the archive of {shown} {fault}; package the chart with `helm package`"
    )
