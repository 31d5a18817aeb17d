"""Paths within a source. They have `/` on every system, and the root is the empty string."""

import posixpath


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def relative_to(folder: str, path: str) -> str | None:
    """Resolve `path` against `folder`. Return None if it is absolute or leaves the source."""
    joined = posixpath.normpath(posixpath.join(folder, path))
    if joined == ".." or joined.startswith(("/", "../")):
        return None
    return "" if joined == "." else joined
