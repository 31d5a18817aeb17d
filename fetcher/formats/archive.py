"""Unpacks an archive in memory: a chart's, as Helm reads it, or an OCI artifact's."""

import gzip
import io
import posixpath
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, cast

from fetcher.errors import FetcherError, InvalidManifest, LimitExceeded, SourceInvalid
from fetcher.formats.clashes import folders_of, without_clashes
from fetcher.settings import Settings

# The time that tarfile takes to parse a header grows with the square of its size.
_MAX_HEADER_BYTES = 20 << 10
_MAX_PATH_LENGTH = 1024
_PUSH_AGAIN = "push it with `flux push artifact`"

Members = dict[str, bytes | FetcherError]
"""The files by their paths. One that cannot be given is the error instead."""


_Namer = Callable[[tarfile.TarInfo, str], str]
"""Gives a member's path in the tree, or refuses the archive. It also takes the archive's name."""


def unpack(archive: bytes, shown: str, settings: Settings, check: Callable[[], None]) -> Members:
    """Unpack the chart. `check` may raise to stop the work."""
    files = _members(archive, shown, settings, check, _path_in_chart)
    if "Chart.yaml" not in files:
        raise InvalidManifest(f"the archive of {shown} has no Chart.yaml; package the chart again")
    # `helm package` has applied .helmignore. Applying it again would also match files of the
    # unpacked dependencies.
    files.pop(".helmignore", None)
    # Some tools write a folder as an empty file, and a template cannot tell that from no file.
    for path in folders_of(files) & files.keys():
        if files[path] == b"":
            del files[path]
    return without_clashes(files, lambda path: _refusal(shown, path, "is both a file and a folder"))


def unpack_artifact(
    archive: bytes, shown: str, settings: Settings, check: Callable[[], None]
) -> Members:
    """Unpack an artifact of manifests, whose root is the archive's."""
    files = _members(archive, shown, settings, check, _path_in_artifact)
    if clashes := folders_of(files) & files.keys():
        raise _refusal(shown, min(clashes), "is both a file and a folder", _PUSH_AGAIN)
    return files


def _members(
    archive: bytes, shown: str, settings: Settings, check: Callable[[], None], path_of: _Namer
) -> Members:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(archive)) as unzipped:
            stream = _Stream(unzipped, partial(_check_size, shown=shown, settings=settings))
            files = dict(_files(stream, shown, settings, check, path_of))
            stream.check_end()
    except (
        tarfile.TarError,
        OSError,
        EOFError,
        zlib.error,
        ValueError,
        IndexError,
        RecursionError,
    ):
        raise SourceInvalid(
            f"the archive of {shown} is not a complete gzipped tar file; publish it again"
        ) from None
    return files


class _Stream:
    """The unzipped bytes. It bounds what tarfile reads, which would trust any size or offset."""

    def __init__(self, unzipped: gzip.GzipFile, check_size: Callable[[int], None]) -> None:
        self._unzipped, self._check_size = unzipped, check_size
        self._last = b""
        self.tell = unzipped.tell
        self.allowance = _MAX_HEADER_BYTES
        """The bytes that may still be read."""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise tarfile.ReadError
        self.allowance -= size
        self._last = self._unzipped.read(size)
        return self._last

    def seek(self, position: int) -> int:
        # Going back would unzip everything again.
        if position < self.tell():
            raise tarfile.ReadError
        self._check_size(position)
        return self._unzipped.seek(position)

    def seekable(self) -> bool:
        return True

    def check_end(self) -> None:
        """Check that the last member is followed by an end mark, and have gzip verify its checksum.

        tarfile treats a damaged header as the end of the archive.
        """
        if (self._last + self._unzipped.read(tarfile.BLOCKSIZE)).strip(b"\0"):
            raise tarfile.ReadError
        try:
            while self._unzipped.read(1 << 16):
                self._check_size(self.tell())
        except gzip.BadGzipFile as error:
            # Bytes after a complete gzip stream do no harm, and only the message tells them apart.
            if not str(error).startswith("Not a gzipped file"):
                raise


def _files(
    stream: _Stream, shown: str, settings: Settings, check: Callable[[], None], path_of: _Namer
) -> Iterator[tuple[str, bytes | FetcherError]]:
    size = 0
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            check()
            settings.check("max_files", count, f"the number of files in {shown}")
            if member.size < 0:
                raise tarfile.ReadError
            # A sparse file is larger than its part of the stream.
            _check_size(size := size + member.size, shown, settings)
            if not (member.isdir() or stat.S_ISDIR(member.mode & 0o177777)):
                stream.allowance = member.size
                yield _file(archive, member, path_of(member, shown), shown, settings)
            stream.allowance = _MAX_HEADER_BYTES


def _file(
    archive: tarfile.TarFile, member: tarfile.TarInfo, path: str, shown: str, settings: Settings
) -> tuple[str, bytes | FetcherError]:
    what = f"{member.name[:200]!r} in {shown}"
    if len(path) > _MAX_PATH_LENGTH:
        error = LimitExceeded(f"the name of {what} is over {_MAX_PATH_LENGTH} characters")
        return path[:_MAX_PATH_LENGTH] + "~", error
    # Helm follows no link in an archive. To it, links and special files are empty files.
    if member.issym() or member.islnk() or member.isdev():
        return path, b""
    if member.size > settings.max_file_bytes:
        return path, LimitExceeded(f"{what} is over the limit {settings.named('max_file_bytes')}")
    content = archive.extractfile(member) or io.BytesIO()
    # tarfile copies all that one read has gathered for each hole of a sparse file.
    return path, b"".join(iter(partial(content.read, 1 << 16), b""))


def _check_size(size: int, shown: str, settings: Settings) -> None:
    settings.check("max_unpacked_bytes", size, f"the unpacked size of {shown}")


def _path_in_chart(member: tarfile.TarInfo, shown: str) -> str:
    r"""A member's path in the chart. As in Helm, the first folder is dropped, whatever its name.

    In a name that has a `\`, that folder ends at the first `\`.
    """
    name = member.name
    inner = name.partition("\\" if "\\" in name else "/")[2]
    path = posixpath.normpath(inner.replace("\\", "/"))
    if path.partition("/")[0] in ("", ".", ".."):
        raise _refusal(shown, name, "is outside the chart's folder")
    if "\0" in path:
        raise _refusal(shown, name, "is not a usable file name")
    return path


def _path_in_artifact(member: tarfile.TarInfo, shown: str) -> str:
    # Passing a link over could lose the manifests that it leads to.
    if not member.isreg():
        raise _refusal(shown, member.name, "is a link or a special file", "put a copy in its place")
    path = posixpath.normpath(member.name)
    if path.partition("/")[0] in ("", ".", "..") or "\0" in path:
        raise _refusal(shown, member.name, "is not a path within the artifact", _PUSH_AGAIN)
    return path


def _refusal(
    shown: str, name: str, fault: str, remedy: str = "package the chart with `helm package`"
) -> InvalidManifest:
    return InvalidManifest(f"{name[:200]!r} in the archive of {shown} {fault}; {remedy}")
