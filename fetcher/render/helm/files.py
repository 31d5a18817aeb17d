"""Reads the files in a chart's folder."""

from collections.abc import Callable

from fetcher.formats.paths import join
from fetcher.sources.reader import BadLink, TrackedReader


def read_files(
    reader: TrackedReader,
    folder: str,
    skip: Callable[[str, bool], bool] = lambda path, is_folder: False,
) -> dict[str, bytes]:
    """Every file below a folder, by its relative path. `skip` is given such a path too."""
    files: dict[str, bytes] = {}
    size = count = 0
    pending = [("", {reader.real_path(folder)})]
    while pending:
        parent, above = pending.pop()
        for name, entry in reader.entries(join(folder, parent).rstrip("/")).items():
            inner = join(parent, name)
            path = join(folder, inner)
            count += 1
            reader.settings.check("max_files", count, f"the number of files in {folder or '.'}")
            if skip(inner, entry.kind in ("folder", "submodule")):
                continue
            if reader.kind(path) != "folder":
                files[inner] = reader.read(path)
                size += len(files[inner])
                reader.settings.check("max_unpacked_bytes", size, f"the size of {folder or '.'}")
            elif (real := reader.real_path(path)) in above:
                raise BadLink(f"the link {path} leads to a folder above it; remove it")
            elif not skip(inner, True):
                pending.append((inner, above | {real}))
    return files
