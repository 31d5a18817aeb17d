"""Stages the single files that a kustomization names."""

import posixpath
import re

from fetcher.backend import Selector
from fetcher.discover.units import KUSTOMIZATION_NAMES
from fetcher.formats import yamlio
from fetcher.render.kustomize.remotes import is_http
from fetcher.render.kustomize.staging import COPIES, Folder, Staging, shown_reference
from fetcher.settings import Settings
from fetcher.text import has_bom, without_inner_boms

_LONE_RETURN = re.compile(r"\r(?!\n)")


def read(folder: Folder, reference: str) -> bytes:
    if is_http(reference):
        return folder.reader.remote("remote:file", reference, Selector()).read("content")
    path = folder.locate(reference)
    if folder.reader.kind(path) != "file":
        raise folder.error(f"there is no file {shown_reference(reference)!r}")
    return folder.reader.read(path)


def as_utf8(content: bytes, name: str, settings: Settings) -> bytes:
    """Convert a YAML file to UTF-8, without BOMs or lone carriage returns.

    kustomize looks for `---` byte by byte, and silently drops the documents whose separator it
    misses.
    """
    # A file with no BOM declares no encoding, so its bytes are left for kustomize to judge.
    errors = "strict" if has_bom(content) else "surrogateescape"
    text = _LONE_RETURN.sub("\n", yamlio.file_text(content, name, errors))
    content = without_inner_boms(text).encode(errors="surrogateescape")
    if b"\n..." in content:
        yamlio.load_all(content, name, settings)  # Raises if a document does not begin with `---`.
    return content


def add(staging: Staging, folder: Folder, reference: str, content: bytes, changed: bool) -> str:
    """Stage a file, and return the reference that the staged kustomization must use for it."""
    name = posixpath.normpath(reference)
    elsewhere = is_http(reference) or name.startswith(("../", f"{COPIES}/"))
    # Kustomization files are rewritten when staged, so a generator that reads one needs a separate
    # copy of the original.
    if changed or elsewhere or posixpath.basename(name) in KUSTOMIZATION_NAMES:
        reference = name = f"{COPIES}/{staging.number_for(reference, changed)}/file"
    staging.put(folder, name, content)
    return reference


def add_data(staging: Staging, folder: Folder, reference: str) -> str:
    return add(staging, folder, reference, read(folder, reference), changed=False)


def add_keyed_data(staging: Staging, folder: Folder, entry: str) -> str:
    """Stage a generator's file, given as `key=path` or as a path whose last part is the key."""
    key, separator, reference = entry.partition("=")
    if is_http(entry) or not separator:
        key, reference = posixpath.basename(shown_reference(entry)), entry
    staged = add_data(staging, folder, reference)
    return entry if staged == reference else f"{key}={staged}"


def add_yaml(staging: Staging, folder: Folder, reference: str) -> str:
    content = read(folder, reference)
    text = as_utf8(content, name_of(folder, reference), folder.reader.settings)
    return add(staging, folder, reference, text, changed=text != content)


def name_of(folder: Folder, reference: str) -> str:
    return shown_reference(reference) if is_http(reference) else folder.locate(reference)
