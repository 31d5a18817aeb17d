"""Reads what `helm template` prints."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fetcher.errors import InvalidManifest, LimitExceeded, RenderFailed
from fetcher.formats import yamlio
from fetcher.formats.paths import join
from fetcher.models import ReleaseInfo, Skipped
from fetcher.render.helm.crds import is_crd_file
from fetcher.render.helm.failures import WITHHELD
from fetcher.render.job import Document, Render
from fetcher.render.plain import objects_in
from fetcher.settings import Settings
from fetcher.text import without_bom

_HEADER = re.compile(rb"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)
_TEST_EVENTS = ("test", "test-success")


@dataclass(frozen=True)
class OutputReader:
    folder: str
    files: Mapping[str, bytes]
    release: ReleaseInfo
    settings: Settings
    sensitive: bool
    withhold: bool
    """True if errors must not quote the output, because it may contain a Secret's values."""

    def read(self, output: bytes) -> Render:
        render = Render()
        # Sort the CRDs, because Helm prints those of subcharts in Go's random map order.
        sections = sorted(self._sections(output), key=lambda s: s[0] if is_crd_file(s[0]) else "~")
        for source, text in sections:
            try:
                self._add(render, source, text)
            except (InvalidManifest, LimitExceeded) as error:
                raise self._unreadable(source, error) from None
        return render

    def _sections(self, output: bytes) -> Iterator[tuple[str, bytes]]:
        """Split the output at its `# Source:` headers. Yield each file's path and its text."""
        crds = [without_bom(text) for p, text in self.files.items() if is_crd_file(p)]
        header = _HEADER.search(output)
        while header:
            source, start = header[1].decode(errors="replace"), header.end()
            # A CRD file is printed verbatim. If `helm template` generated it, it contains headers
            # of its own, which must be skipped.
            copies = (len(text) for text in crds if output.startswith(text, start))
            header = _HEADER.search(
                output, start + max(copies if is_crd_file(source) else (), default=0)
            )
            yield source, output[start : header.start() if header else None]

    def _add(self, render: Render, source: str, text: bytes) -> None:
        origin = join(self.folder, source)
        for document in yamlio.load_all(text, f"the output of {origin}", self.settings):
            kept, weight = ([], 0) if is_crd_file(source) else hook_of(document)
            if kept is None:
                render.skipped.append(Skipped(origin=origin, reason="a test hook"))
                continue
            manifests, skipped = objects_in([document], origin)
            render.skipped += skipped
            render.documents += (
                Document(
                    manifest=manifest,
                    origin=origin,
                    release=self.release,
                    from_crds=is_crd_file(source),
                    prune=not is_crd_file(source),
                    sensitive=self.sensitive,
                    events=kept,
                    weight=weight,
                )
                for manifest in manifests
            )

    def _unreadable(self, source: str, error: InvalidManifest | LimitExceeded) -> Exception:
        if isinstance(error, LimitExceeded):
            return error
        if not self.withhold:
            return RenderFailed(error.detail)
        origin = join(self.folder, source)
        return RenderFailed(f"{origin}: the output is not a valid Kubernetes object. {WITHHELD}")


def hook_of(document: Any) -> tuple[list[str] | None, int]:
    """A template's hook events and their weight. The events are None for a mere test hook."""
    hook = _annotation(document, "helm.sh/hook")
    events = [event.strip().lower() for event in hook.split(",")] if hook else []
    kept = [event for event in events if event not in _TEST_EVENTS]
    return None if events and not kept else kept, _weight(document) if kept else 0


def _annotation(document: Any, name: str) -> str | None:
    for key in ("metadata", "annotations", name):
        document = document.get(key) if isinstance(document, dict) else None
    return None if document is None else str(document)


def _weight(document: Any) -> int:
    text = _annotation(document, "helm.sh/hook-weight") or ""
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else 0
