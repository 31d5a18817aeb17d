"""The backend for one file at an HTTP(S) URL. A revision is the SHA-256 of the file."""

from channels.transport import Deadline, Http, login_of
from channels.transport.downloads import DownloadCache, DownloadFormat, join_chunks
from fetcher.backend import Context, MemoryTree, Revision, Selector, Source, Tree
from fetcher.errors import SourceUnreachable


class FileBackend:
    """Downloads the file in `pin`. The tree has one file, named `content`."""

    def __init__(self, context: Context) -> None:
        settings = self._settings = context.settings
        file = DownloadFormat("the file", "max_file_bytes", join_chunks, len)
        self._files = DownloadCache(Http(settings), settings, file, context.memory)

    def pin(self, source: Source, selector: Selector) -> Revision:
        request = (source, source.url, Deadline(self._settings), login_of(source))
        file = self._files.get(*request)
        # A truncated response with no length looks complete, but two downloads are unlikely to be
        # truncated at the same byte.
        if not file.framed and self._files.get(*request).digest != file.digest:
            raise SourceUnreachable(
                f"{source} came with no Content-Length and differs from one download to the next, "
                "so it may be truncated"
            )
        return Revision(f"sha256:{file.digest}", file.digest, file.content, len(file.content))

    def open(self, source: Source, revision: Revision) -> Tree:
        return MemoryTree({"content": revision.handle})
