"""Lays a bucket's keys out as a tree of files, and decides which objects may be downloaded."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from fetcher.errors import FetcherError, InvalidManifest, LimitExceeded
from fetcher.formats.clashes import folders_of, without_clashes
from fetcher.settings import Settings

_MAX_KEY_LENGTH = 1024


class ListedObject(NamedTuple):
    key: str
    size: int
    etag: str
    """An opaque version marker, which is not always an MD5."""
    modified: str
    """The modification time, which is set only if the server gives no ETag."""


Layout = dict[str, ListedObject | FetcherError]
"""For each path, the object to download, or why it cannot be read."""


def without_markers(
    listing: Iterable[ListedObject], shown: str, settings: Settings
) -> list[ListedObject]:
    """Return the objects sorted by key, without those that only mark a folder."""
    items: dict[str, ListedObject] = {}
    for count, item in enumerate(listing, 1):
        settings.check("max_files", count, f"the number of objects in {shown}")
        if item.size or not item.key.endswith("/"):
            items[item.key] = item
    # Some tools mark a folder with an empty object that has no slash.
    folders = folders_of(key[:_MAX_KEY_LENGTH] for key in items)
    return sorted(item for item in items.values() if item.size or item.key not in folders)


def layout_of(items: list[ListedObject], shown: str, settings: Settings) -> Layout:
    """Give each object a path. One that cannot be read keeps a place, so that a walk meets it."""
    files: Layout = {}
    too_large = _first_size_over_total(items, settings)
    for item in items:
        what = f"{item.key[:200]!r} in {shown}"
        if (path := _path_of(item.key)) != item.key:
            files[path] = InvalidManifest(
                f"the key {what} is not a file path, since a part of it is empty, `.` or `..`; "
                "rename or delete the object"
            )
        elif item.size > settings.max_file_bytes:
            limit = settings.named("max_file_bytes")
            files[path] = LimitExceeded(f"the size of {what} is over the limit {limit}")
        elif item.size >= too_large:
            limit = settings.named("max_unpacked_bytes")
            files[path] = LimitExceeded(
                f"the size of {shown} is over the limit {limit}, so its largest objects, such as "
                f"{item.key!r}, are not read"
            )
        else:
            # If an odd key stands for the same path, it is unknown which of the two is meant.
            files.setdefault(path, item)

    def clash(key: str) -> FetcherError:
        return InvalidManifest(f"{key!r} in {shown} is both a file and a folder; rename one")

    return without_clashes(files, clash)


def _first_size_over_total(items: list[ListedObject], settings: Settings) -> float:
    """The size from which objects are left out, so that all smaller ones fit the folder's limit."""
    sizes = sorted(item.size for item in items)
    totals = zip(sizes, accumulate(sizes), strict=True)
    over = (size for size, total in totals if total > settings.max_unpacked_bytes)
    return next(over, float("inf"))


def _path_of(key: str) -> str:
    """The key if it is a file path, and otherwise the path that it comes closest to."""
    *folders, name = key[:_MAX_KEY_LENGTH].replace("\0", "%00").split("/")
    parts = [*(part for part in folders if part not in ("", ".")), name]
    return "/".join({"": "%2F", ".": "%2F.", "..": "%2E%2E"}.get(part, part) for part in parts)
