"""The temporary folder in which a tool runs.

A folder is locked with `flock` while it is in use. The kernel releases the lock when its process
dies, which is how `remove_orphaned_folders` recognises the folders that it may delete.
"""

import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fetcher.errors import Overloaded, RenderFailed

_PREFIX = "channel-fetcher-render-"
_BAD_NAME_ERRORS = (errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EILSEQ)


@contextmanager
def work_folder(files: Mapping[str, bytes]) -> Iterator[str]:
    """Create a temporary folder with these files, and remove it afterwards."""
    with ExitStack() as cleanup:
        try:
            folder = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            cleanup.enter_context(_locked(folder, fcntl.LOCK_EX))
            _write(folder, files)
        except OSError as error:
            raise Overloaded(
                f"cannot write a render's files to the temporary folder: {error.strerror}",
                retry_after=5,
            ) from error
        yield folder


def remove_orphaned_folders() -> None:
    """Remove the folders of processes that died during a render."""
    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError), _locked(str(folder), fcntl.LOCK_EX | fcntl.LOCK_NB):
                # A new, empty folder is left alone, because its owner may be about to lock it.
                if any(folder.iterdir()) or folder.stat().st_mtime < time.time() - 60:
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: str, how: int) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, how)
        yield
    finally:
        os.close(handle)


def _write(folder: str, files: Mapping[str, bytes]) -> None:
    made = {""}
    for path, content in files.items():
        try:
            if (parent := os.path.dirname(path)) not in made:
                os.makedirs(f"{folder}/{parent}", exist_ok=True)
                made.add(parent)
            with open(f"{folder}/{path}", "xb") as file:
                file.write(content)
        except OSError as error:
            if error.errno not in _BAD_NAME_ERRORS:
                raise
            name = os.path.basename(path)
            raise RenderFailed(
                f"cannot write the file {name!r} for the render: {error.strerror}; rename it"
            ) from error
