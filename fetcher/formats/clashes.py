"""Makes a tree of files from a bucket's or an archive's names, where `a` may exist beside `a/b`."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from fetcher.errors import FetcherError
from fetcher.formats.paths import join

File = TypeVar("File")

_HERE = "%2E"
_LOOKED_FOR = (".yaml", ".yml", ".json", ".lock", ".tgz", "ignore", "Kustomization")


def folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def without_clashes(
    files: Mapping[str, File], error_for: Callable[[str], FetcherError]
) -> dict[str, File | FetcherError]:
    """Replace each file that has a folder's name with an error, placed where a reader meets it.

    The folder keeps its name, and the error goes into a folder `%2E` beside it, where a walk finds
    it and an ignore pattern still matches its name. But tools look for a file such as values.yaml
    and do without it if it is missing, so there the error takes the folder's place.
    """
    tree: dict[str, File | FetcherError] = dict(files)
    folders = folders_of(files)
    replaced = set()
    for path in sorted(folders & files.keys()):
        parent, _, name = path.rpartition("/")
        aside = join(parent, f"{_HERE}/{name}")
        if aside in folders or join(parent, _HERE) in files:
            raise error_for(path)
        if name.endswith(_LOOKED_FOR):
            tree[path] = error_for(path)
            replaced.add(path)
        else:
            del tree[path]
            tree[aside] = error_for(path)
    if not replaced:
        return tree
    return {path: file for path, file in tree.items() if replaced.isdisjoint(folders_of([path]))}
