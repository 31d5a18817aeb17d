"""Checks that a bucket's keys make a tree of files."""

from collections.abc import Iterable
from typing import NamedTuple

from fetcher.errors import InvalidManifest
from fetcher.settings import Settings


class ListedObject(NamedTuple):
    key: str
    size: int
    etag: str
    """An opaque version marker, which is not always an MD5."""
    modified: str
    """The modification time, which is set only if the server gives no ETag."""


def validated_files(
    listing: Iterable[ListedObject], shown: str, settings: Settings
) -> list[ListedObject]:
    """Return the files sorted by key, without folder markers. Refuse a key that is not a path."""
    items: dict[str, ListedObject] = {}
    size = 0
    for count, item in enumerate(listing, 1):
        size += item.size
        settings.check("max_files", count, f"the number of objects in {shown}")
        settings.check("max_file_bytes", item.size, f"the size of {item.key!r} in {shown}")
        settings.check("max_unpacked_bytes", size, f"the size of {shown}")
        if item.size or not item.key.endswith("/"):
            _check_key(item.key, shown)
            items[item.key] = item
    for key in _folders(items) & items.keys():
        # Some tools mark a folder with an empty object that has no slash.
        if items.pop(key).size:
            raise InvalidManifest(f"{key!r} in {shown} is both a file and a folder; rename one")
    return sorted(items.values())


def _check_key(key: str, shown: str) -> None:
    if "\0" in key or len(key) > 1024 or {"", ".", ".."} & set(key.split("/")):
        raise InvalidManifest(
            f"the key {key[:200]!r} in {shown} is not a file path, since a part of it is empty, "
            "`.` or `..`; rename or delete the object"
        )


def _folders(keys: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for key in keys:
        while (key := key.rpartition("/")[0]) and key not in folders:
            folders.add(key)
    return folders
