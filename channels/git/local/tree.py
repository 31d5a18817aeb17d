"""The `Tree` of a working copy, or of a folder in one. folder.py decides what it holds."""

from collections.abc import Mapping

from channels.git.local.files import Blob
from channels.git.local.folder import Folder, unreadable
from channels.git.tree import submodule_url
from fetcher.backend import Entry


class WorkingTree:
    size = 0
    """A command keeps it for as long as it runs, so the cache need not count it."""

    def __init__(self, top: Folder, root: Folder, url: str) -> None:
        """`url` is what the relative URLs of submodules are resolved against."""
        self._top, self._root, self._url = top, root, url

    def list(self, folder: str) -> Mapping[str, Entry]:
        return self._folder(folder)

    def read(self, path: str) -> bytes:
        folder, _, name = path.rpartition("/")
        blob = self._folder(folder).child(name)
        assert isinstance(blob, Blob)
        try:
            if blob.entry.kind == "submodule":
                from_top = self._root.path.decode(errors="surrogateescape") + path
                return submodule_url(self._gitmodules(), from_top, self._url).encode()
            return blob.read()
        except OSError as error:
            raise unreadable(error) from None

    def _folder(self, path: str) -> Folder:
        folder = self._root
        for name in filter(None, path.split("/")):
            child = folder.child(name)
            assert isinstance(child, Folder)
            folder = child
        return folder

    def _gitmodules(self) -> bytes:
        found = self._top.child(".gitmodules") if ".gitmodules" in self._top else None
        return found.read() if isinstance(found, Blob) and found.entry.kind == "file" else b""
