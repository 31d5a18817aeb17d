"""Reads plain manifest files, and separates Kubernetes objects from other documents."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from fetcher.errors import InvalidManifest
from fetcher.formats import yamlio
from fetcher.models import Manifest, Skipped
from fetcher.render.job import Document, Render
from fetcher.settings import Settings

_MENTIONS_OBJECT = re.compile(rb"""apiVersion|\bkind["']?\s*:""")
_HINT = "; fix the file, or list it in .kubernetesignore"


def render_file(content: bytes, path: str, settings: Settings, hint: str = _HINT) -> Render:
    """Read one file. One that does not parse is skipped, unless it seems to contain objects."""
    try:
        documents = yamlio.numbered(content, path, settings)
    except InvalidManifest as error:
        # Removing the zero bytes lets the pattern match UTF-16 text too.
        if _MENTIONS_OBJECT.search(content.replace(b"\0", b"")):
            raise InvalidManifest(error.detail + hint) from None
        return Render(skipped=[Skipped(origin=path, reason=f"not YAML or JSON: {error.detail}")])
    render = Render()
    for line, document in documents:
        try:
            objects, skipped = objects_in([document], f"{path}:{line}")
        except InvalidManifest as error:
            raise InvalidManifest(error.detail + hint) from None
        render.documents += [Document(manifest=item, origin=path, plain=True) for item in objects]
        render.skipped += [
            Skipped(origin=path, reason=f"line {line}: {item.reason}") for item in skipped
        ]
    return render


def objects_in(documents: Iterable[Any], origin: str) -> tuple[list[Manifest], list[Skipped]]:
    """Return the objects, with Lists flattened, and what was skipped. Errors quote no content."""
    objects, skipped = [], []
    for document in _flattened(documents, origin):
        if _is_object(document, origin):
            check_object(document, origin)
            objects.append(document)
        else:
            skipped.append(Skipped(origin=origin, reason="not a Kubernetes object"))
    return objects, skipped


def check_object(manifest: Manifest, origin: str) -> None:
    """Refuse an object whose identity or metadata has a wrong type. Add `metadata` if missing."""
    for field in ("apiVersion", "kind"):
        if not manifest.get(field) or not isinstance(manifest[field], str):
            raise InvalidManifest(f"{origin}: {field} must be a string")
    if manifest.get("metadata") is None:
        manifest["metadata"] = {}
    if not isinstance(metadata := manifest["metadata"], dict):
        raise InvalidManifest(f"{origin}: metadata must be a map")
    for field in ("name", "generateName", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            raise InvalidManifest(f"{origin}: metadata.{field} must be a string, so quote it")
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field), dict | None):
            raise InvalidManifest(f"{origin}: metadata.{field} must be a map")


def _flattened(documents: Iterable[Any], origin: str) -> Iterator[Any]:
    for document in documents:
        if not _is_list(document):
            yield document
            continue
        kind = document["kind"]
        if not isinstance(document["items"], list | None):
            raise InvalidManifest(f"{origin}: the items of a List must be a list")
        items = [item for item in document["items"] or [] if item is not None]
        if kind != "List":
            # Without this check, a custom resource such as an AllowList would silently be replaced
            # by its entries.
            if _looks_like_object(document) and not all(map(_has_metadata, items)):
                raise InvalidManifest(
                    f"{origin}: a kind that ends in List and has `items` is read as a list of "
                    "objects, and this one has an item that is not an object"
                )
            # The API server leaves the type out of a typed list's items.
            typed = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
            items = [_with_type(item, typed) if isinstance(item, dict) else item for item in items]
        yield from _flattened(items, origin)


def _is_list(document: Any) -> bool:
    """kubectl takes all that has `items` for a list. Here its kind or its items must say so too."""
    if not (isinstance(document, dict) and isinstance(document.get("kind"), str)):
        return False
    if document["kind"].endswith("List"):
        return "items" in document
    items = document.get("items")
    return isinstance(items, list) and bool(items) and all(map(_looks_like_object, items))


def _with_type(item: Manifest, typed: Manifest) -> Manifest:
    return typed | item | {field: item.get(field) or value for field, value in typed.items()}


def _is_object(document: Any, origin: str) -> bool:
    """Whether a document is a Kubernetes object.

    Raises for a malformed document that was clearly meant as one, because skipping it would delete
    the object from the cluster.
    """
    if isinstance(document, dict):
        missing = [field for field in ("apiVersion", "kind") if not document.get(field)]
        if len(missing) == 1 and "metadata" in document:
            raise InvalidManifest(f"{origin}: the object has no {missing[0]}")
        if missing and any(_has_unspaced_type(key) for key in document):
            raise InvalidManifest(
                f"{origin}: `apiVersion:` and `kind:` must each be followed by an ordinary space"
            )
        return not missing
    if isinstance(document, list) and any(_looks_like_object(item) for item in document):
        raise InvalidManifest(
            f"{origin}: objects cannot be in a bare list; use `---` or `kind: List`"
        )
    if isinstance(document, str) and _has_unspaced_type(document):
        raise InvalidManifest(
            f"{origin}: `apiVersion:` and `kind:` must each be followed by an ordinary space"
        )
    return False


def _has_unspaced_type(text: str) -> bool:
    return "apiVersion:" in text


def _looks_like_object(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() >= {"apiVersion", "kind", "metadata"}


def _has_metadata(item: Any) -> bool:
    return isinstance(item, dict) and "metadata" in item
