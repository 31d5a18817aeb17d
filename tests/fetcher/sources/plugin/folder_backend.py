from pathlib import Path

from fetcher.backend import Context, MemoryTree, Revision, Selector, Source, Tree
from fetcher.errors import SourceNotFound


class FolderBackend:
    """Serves the folder that a Channel's pathname names."""

    def __init__(self, context: Context) -> None:
        self._settings = context.settings

    def pin(self, source: Source, selector: Selector) -> Revision:
        root = Path(source.url)
        if not root.is_dir():
            raise SourceNotFound(f"{source} is not a folder")
        paths = [path for path in root.rglob("*") if path.is_file()]
        self._settings.check("max_files", len(paths), f"the number of files in {source}")
        tree = MemoryTree({path.relative_to(root).as_posix(): path.read_bytes() for path in paths})
        return Revision(name=tree.digest, key=tree.digest, handle=tree, size=tree.size)

    def open(self, source: Source, revision: Revision) -> Tree:
        return revision.handle
