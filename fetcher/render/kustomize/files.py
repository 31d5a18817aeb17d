"""Stages the single files that a kustomization names."""

import posixpath
import re

from fetcher.backend import Selector
from fetcher.formats import yamlio
from fetcher.render.kustomize.remotes import is_http
from fetcher.render.kustomize.staging import COPIES, Folder, Stage, shown_reference
from fetcher.settings import Settings
from fetcher.text import without_inner_boms

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_LONE_RETURN = re.compile(r"\r(?!\n)")


def read(folder: Folder, reference: str) -> bytes:
    if is_http(reference):
        return folder.reader.remote("remote:file", reference, Selector()).read("content")
    path = folder.locate(reference)
    if folder.reader.kind(path) != "file":
        raise folder.fault(f"there is no file {shown_reference(reference)!r}")
    return folder.reader.read(path)


def as_utf8(content: bytes, name: str, settings: Settings) -> bytes:
    """kustomize finds `---` by its bytes, and silently drops the documents that it overlooks."""
    # Bytes that are not UTF-8 pass through unchanged, for kustomize to accept or refuse.
    text = _LONE_RETURN.sub("\n", yamlio.file_text(content, name, "surrogateescape"))
    content = without_inner_boms(text).encode(errors="surrogateescape")
    if b"\n..." in content:
        yamlio.load_all(content, name, settings)  # Refuses a document that no `---` begins.
    return content


def place(stage: Stage, folder: Folder, reference: str, content: bytes, changed: bool) -> str:
    """Stage the file, and give the name by which the kustomization finds it."""
    name = posixpath.normpath(reference)
    elsewhere = is_http(reference) or name.startswith(("../", f"{COPIES}/"))
    # A kustomization is staged rewritten, which is not what a generator wants of it.
    if changed or elsewhere or posixpath.basename(name) in KUSTOMIZATION_NAMES:
        reference = name = f"{COPIES}/{stage.number_for(reference, changed)}/file"
    stage.put(folder, name, content)
    return reference


def place_data(stage: Stage, folder: Folder, reference: str) -> str:
    return place(stage, folder, reference, read(folder, reference), changed=False)


def place_keyed_data(stage: Stage, folder: Folder, entry: str) -> str:
    """A generator's `key=path`, or a path whose last part is the key."""
    key, separator, reference = entry.partition("=")
    if is_http(entry) or not separator:
        key, reference = posixpath.basename(shown_reference(entry)), entry
    staged = place_data(stage, folder, reference)
    return entry if staged == reference else f"{key}={staged}"


def place_yaml(stage: Stage, folder: Folder, reference: str) -> str:
    content = read(folder, reference)
    text = as_utf8(content, name_of(folder, reference), folder.reader.settings)
    return place(stage, folder, reference, text, changed=text != content)


def name_of(folder: Folder, reference: str) -> str:
    return shown_reference(reference) if is_http(reference) else folder.locate(reference)
