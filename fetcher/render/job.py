"""What all renderers share: the job that one prepares, and the render that the job returns."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import orjson
from pydantic import BaseModel

from fetcher.errors import LimitExceeded
from fetcher.formats.objects import json_digest
from fetcher.models import Manifest, Notice, ReleaseInfo, Skipped, VolatileField

FORMAT = 2
"""Raise it when a render's content or its stored form changes, so that caches are rebuilt."""

STAND_IN = "templates/not-fetched.yaml"
"""The template that fails if helm needs a dependency that a partial job has left out."""

Unneeded = Literal["none", "local", "all"]
"""Which inputs to read though the render should not need them. Local ones are in its source."""

# Digests of volatile charts derive from this number. Changing it would rotate their generated
# values and run their upgrade hooks in every cluster, so it never changes.
_FINGERPRINT_VERSION = 1


class Document(BaseModel):
    """One rendered object, before shaping."""

    manifest: Manifest
    origin: str
    """The path, from the source's root, of the file or unit that it came from."""
    plain: bool = False
    """It came from a plain file, not from a chart or a kustomization."""
    from_crds: bool = False
    """It came from a chart's `crds/`."""
    release: ReleaseInfo | None = None
    prune: bool = True
    sensitive: bool = False
    volatile: list[VolatileField] = []
    fingerprint: str = ""
    """A hash of the chart's inputs. In the digest it replaces the volatile fields, if any."""
    patched_by: str = ""
    """A hash of the Subscription's patches that have matched it, if any have."""
    events: list[str] = []
    """The events that it runs at, if it is a hook."""
    weight: int = 0


class Render(BaseModel):
    documents: list[Document] = []
    skipped: list[Skipped] = []
    warnings: list[Notice] = []


@dataclass(frozen=True)
class RenderJob:
    """A chart or kustomization with all its inputs read, ready to be rendered."""

    tool: str
    key: str
    run: Callable[[], Render]
    """It blocks. If it raises a ContentError other than LimitExceeded, that is cached too."""
    sensitive: bool = False
    """It uses a Secret's values, so its result stays in memory."""
    is_partial: bool = False
    """Remote inputs that the render is not expected to need were left out."""
    encrypted: str = ""
    """The name of values that it uses and that SOPS encrypted, if there are any."""
    warnings: tuple[Notice, ...] = ()
    """What was noticed while reading. The key does not cover it, so it is not cached."""


@contextmanager
def encoding_json() -> Iterator[None]:
    """Turn orjson's refusal to write an object into an error that names the likely causes."""
    try:
        yield
    except orjson.JSONEncodeError:
        raise LimitExceeded("an object nests too deeply, or a file's name is not UTF-8") from None


def cache_key(files: Mapping[str, bytes], *parameters: object) -> str:
    """The key under which the render of these files and JSON-like parameters is cached."""
    return _hash(FORMAT, files, parameters)


def fingerprint_of(files: Mapping[str, bytes], *parameters: object) -> str:
    """A hash of a chart's inputs that stands in for its volatile fields in the digest."""
    return _hash(_FINGERPRINT_VERSION, files, parameters)


def _hash(version: int, files: Mapping[str, bytes], parameters: tuple[object, ...]) -> str:
    """Hash the bytes here, since a source could forge a digest to get another tenant's render."""
    hashes = sorted(
        (ascii(path), hashlib.sha256(content).hexdigest()) for path, content in files.items()
    )
    return json_digest([version, hashes, parameters])
