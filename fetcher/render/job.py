"""What a renderer takes and gives."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel

from fetcher.formats.objects import json_digest
from fetcher.models import Manifest, Notice, ReleaseInfo, Skipped, VolatileField

FORMAT = 1


class Document(BaseModel):
    """One rendered object, before shaping."""

    manifest: Manifest
    origin: str
    """The path, from the source's root, of the file or unit that it came from."""
    plain: bool = False
    release: ReleaseInfo | None = None
    prune: bool = True
    sensitive: bool = False
    volatile: list[VolatileField] = []
    fingerprint: str = ""
    """With volatile fields: a hash of the chart's content and values, which stands in for them."""
    events: list[str] = []
    """Not empty for a hook."""
    weight: int = 0


class Render(BaseModel):
    documents: list[Document] = []
    skipped: list[Skipped] = []
    warnings: list[Notice] = []


@dataclass(frozen=True)
class Job:
    """A render whose every input has been read."""

    tool: str
    key: str
    run: Callable[[], Render]
    """Blocks. A ContentError other than LimitExceeded is remembered for the key."""
    secret: bool = False
    """It uses a Secret's values, so its result stays in memory."""


@dataclass(frozen=True)
class ValuesFile:
    path: str
    """Relative to the chart."""


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    values: tuple[ValuesFile | Manifest, ...] = field(default=(), repr=False)
    """Merged as Helm merges `--values`, the later winning."""
    secret: bool = False
    is_upgrade: bool = False
    skip_schema: bool = False


def content_key(files: Mapping[str, bytes], *parameters: object) -> str:
    """A hash, computed here, of these very bytes and of JSON-like parameters."""
    hashes = sorted(
        (ascii(path), hashlib.sha256(content).hexdigest()) for path, content in files.items()
    )
    return json_digest([FORMAT, hashes, parameters])
