"""A commit's files, read from the store as they are asked for."""

import io
import re
from collections.abc import Mapping

from dulwich.config import ConfigFile, parse_submodules

from channels.git.objects import GitObject
from channels.git.store import GitStore, StoreBroken, TooLarge
from fetcher.backend import CacheDamaged, Entry, Source
from fetcher.errors import InvalidManifest, LimitExceeded
from fetcher.settings import Settings

_ENTRY_BYTES = 250
_SERVER = re.compile(r"^([^/]*://[^/]*/?|[^/]*:/?|)")


class GitTree:
    """The `Tree` of a commit. It needs no lock: threads that list one folder get equal listings."""

    def __init__(self, store: GitStore, root: str, source: Source, settings: Settings) -> None:
        self._store, self._root = store, root
        self._source, self._settings = source, settings
        self._listings: dict[str, Mapping[str, Entry]] = {}
        self._entries = 0

    @property
    def size(self) -> int:
        return self._store.memory + self._entries * _ENTRY_BYTES

    def list(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._listings:
            id = self._entry(folder).digest if folder else self._root
            entries = [*self._load(id, "max_git_object_bytes", folder or ".").entries(len(id))]
            listing = dict(entries)
            if len(listing) < len(entries):
                raise InvalidManifest(
                    f"{folder or '.'} has two entries with the same name; remove one"
                )
            self._listings[folder] = listing
            self._entries += len(listing)
        return self._listings[folder]

    def read(self, path: str) -> bytes:
        entry = self._entry(path)
        if entry.kind == "submodule":
            return self._submodule_url(path).encode()
        return self._load(entry.digest, "max_file_bytes", path).content

    def _entry(self, path: str) -> Entry:
        folder, _, name = path.rpartition("/")
        return self.list(folder)[name]

    def _load(self, id: str, limit: str, path: str) -> GitObject:
        try:
            found = self._store.get(id, getattr(self._settings, limit))
        except TooLarge:
            named = self._settings.named(limit)
            raise LimitExceeded(f"the size of {path} is over the limit {named}") from None
        except StoreBroken as error:
            raise CacheDamaged from error
        if found is None:
            self._store.discard()
            raise CacheDamaged
        return found

    def _submodule_url(self, path: str) -> str:
        listed = self.list("").get(".gitmodules")
        text = self.read(".gitmodules") if listed and listed.kind == "file" else b""
        try:
            modules = parse_submodules(
                ConfigFile.from_file(io.BytesIO(text), expand_includes=False)
            )
            urls = {place.rstrip(b"/"): url for place, url, _ in modules}
        except (ValueError, IndexError):
            raise InvalidManifest(".gitmodules is not a valid Git configuration file") from None
        url = urls.get(path.encode(errors="surrogateescape"))
        if not url:
            raise InvalidManifest(
                f"{path} is a submodule with no URL in .gitmodules; add one, or ignore the folder"
            )
        return _absolute(url.decode(errors="replace"), self._source.url, path)


def _absolute(url: str, parent: str, path: str) -> str:
    """Resolve a submodule's URL against its parent's URL, which Git treats as a folder.

    Unlike in Git, `..` can never replace the host.
    """
    if not url.startswith(("./", "../")):
        return url
    parent, mark, query = parent.partition("?")
    _, server, rest = _SERVER.split(parent, maxsplit=1)
    segments = [segment for segment in rest.split("/") if segment]
    for segment in url.split("/"):
        if segment == ".." and not segments:
            raise InvalidManifest(
                f"the URL of the submodule {path} has more `..` than the repository's URL has "
                "folders; correct .gitmodules"
            )
        if segment == "..":
            segments.pop()
        elif segment not in ("", "."):
            segments.append(segment)
    slash = "" if server.endswith(("/", ":")) else "/"
    return server + slash + "/".join(segments) + mark + query
