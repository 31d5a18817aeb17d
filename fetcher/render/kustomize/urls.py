"""Finds out whether a URL among the resources is a file or a folder of a repository."""

from collections.abc import Callable

from fetcher.errors import (
    FetcherError,
    InvalidManifest,
    LimitExceeded,
    SourceInvalid,
    SourceNotFound,
    TransientError,
)
from fetcher.formats import yamlio
from fetcher.render.kustomize import files, remotes
from fetcher.render.kustomize.remotes import Reading
from fetcher.render.kustomize.staging import Folder, shown_reference


def base_at(parent: Folder, url: str, locate: Callable[[Folder, str], Folder]) -> Folder | None:
    """The folder that a URL names, or None if it names a file."""
    readings, looks_like_file = remotes.readings(url), remotes.names_file(url)
    if len(readings) == 1:
        return None
    errors: dict[Reading, FetcherError] = {}
    for reading in readings:
        try:
            if reading == "repository":
                return locate(parent, url)
            _check_file(parent, url, may_be_empty=looks_like_file)
        # These leave open what is there, so trying the other could give a different answer.
        except (TransientError, LimitExceeded):
            raise
        except FetcherError as error:
            errors[reading] = error
        else:
            return None
    if looks_like_file and isinstance(errors["file"], InvalidManifest):
        return None  # kustomize has the last word on the file, and names what is wrong with it.
    raise _combined(errors, url)


def _check_file(parent: Folder, url: str, may_be_empty: bool) -> None:
    """Raise unless the file begins with an object. An empty page must not replace a base."""
    content = files.read(parent, url)
    if content.lstrip().startswith(b"<"):
        raise InvalidManifest("it is a web page, perhaps a login page")
    first = yamlio.load_first(content, shown_reference(url), parent.reader.settings)
    if not (isinstance(first, dict) and "kind" in first) and (first or not may_be_empty):
        raise InvalidManifest("it does not begin with a Kubernetes object")


def _combined(errors: dict[Reading, FetcherError], url: str) -> FetcherError:
    """An error with both causes. Its code is that of the reading that came closer."""
    closer, other = errors.values()
    if next(iter(errors)) == "file" and not remotes.names_file(url):
        no_file = isinstance(closer, SourceNotFound)
        no_repository = isinstance(other, SourceNotFound | SourceInvalid)
        closer = other if no_file or not no_repository else closer
    causes = ". ".join(f"As a {reading}: {error.detail}" for reading, error in errors.items())
    return type(closer)(f"{shown_reference(url)} cannot be read. {causes}")
