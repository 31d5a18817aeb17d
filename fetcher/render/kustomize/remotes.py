"""Parses the URLs by which a kustomization refers to other repositories and to files."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote

Reading = Literal["file", "repository"]

_HTTP = re.compile(r"https?://", re.IGNORECASE)
_GIT = re.compile(
    r"""(?:
        (?P<scheme>(?:https?|ssh)://)(?P<server>(?:[^/@]*@)?(?:\[[^/\]]*\]|[^/:]*)(?::\d+(?=/))?)[/:]
      | (?P<login>[a-z][\w.-]*@[^/:@]+)[/:]
      | (?P<host>[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::\d+(?=/))?|localhost:\d+(?=/))[/:]
    )(?P<path>.+)""",
    re.IGNORECASE | re.VERBOSE,
)
# These split a path into the repository and the folder in it. The first that matches is used.
_MARKED_ENDS = (r"(.*?(?<![^/])_git/[^/]+)(.*)", r"(.+?)//(.*)", r"(.+?\.git)(/.*|)")
_UNMARKED_END = r"(/?[^/]+/[^/]+|[^/]+)(.*)"
_GIT_PARAMETERS = {"ref", "version", "timeout", "submodules", "depth"}
_MANIFEST_NAME = re.compile(r"\.(ya?ml|json)$", re.IGNORECASE)
_DOWNLOAD = re.compile(r"^raw\.|/raw(/|$)|/releases/(latest/)?download/")


@dataclass(frozen=True)
class GitFolder:
    url: str = field(repr=False)
    ref: str
    path: str
    marked: bool
    """True if the reference can only mean a repository, as with `//`, `.git` or `git::`."""


def is_http(reference: str) -> bool:
    return _HTTP.match(reference) is not None


def git_folder(reference: str) -> GitFolder | None:
    address, parameters = _split(reference)
    forced = address.lower().startswith("git::")
    found = _GIT.fullmatch(address[5:] if forced else address)
    if found is None:
        return None
    marked = next(filter(None, (re.fullmatch(end, found["path"]) for end in _MARKED_ENDS)), None)
    parts = marked or re.fullmatch(_UNMARKED_END, found["path"])
    ref = parameters.get("ref") or parameters.get("version", "")
    sure = forced or bool(marked) or (found["host"] or "").lower() == "github.com"
    # Without a scheme, `example.com/a/b` could as well be a folder that is missing.
    if parts is None or (found["host"] and not (sure or ref)):
        return None
    return GitFolder(_server(found) + parts[1], ref, parts[2].strip("/"), sure)


def names_file(reference: str) -> bool:
    """Whether a URL among the resources looks like a file's, and not like a repository's."""
    if not is_http(reference):
        return False
    address, parameters = _split(reference)
    place, folder = address.partition("://")[2].rstrip("/"), git_folder(reference)
    if folder is None or _MANIFEST_NAME.search(place):
        return True
    unlike_git = _DOWNLOAD.search(place) or parameters.keys() - _GIT_PARAMETERS
    return not folder.marked and bool(unlike_git or (place.count("/") < 2 and not folder.ref))


def readings(reference: str) -> tuple[Reading, ...]:
    """What a URL among the resources may be, in the order in which to try it.

    kustomize always begins with the file. Where the form points to a repository, that would only
    fetch its web page at each look-up, and make the result depend on that page's server.
    """
    folder, (address, parameters) = git_folder(reference), _split(reference)
    if folder is None or (_MANIFEST_NAME.search(address) and parameters.keys() - _GIT_PARAMETERS):
        return ("file",)
    on_github = address.lower().startswith("https://github.com/")
    if not names_file(reference) and (folder.marked or "ref" in parameters or on_github):
        return "repository", "file"
    return "file", "repository"


def _split(reference: str) -> tuple[str, dict[str, str]]:
    address, _, query = reference.partition("?")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    return address, {name: unquote(value) for name, _, value in pairs}


def _server(found: re.Match[str]) -> str:
    if found["login"]:
        return f"{found['login']}:"
    if found["host"]:
        return f"https://{found['host']}/"
    return f"{found['scheme'].lower()}{found['server']}/"
