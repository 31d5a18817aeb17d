"""The Helm backend. A revision is one chart archive, identified by its SHA-256.

`pin` selects a version from an index (repository.py) or an OCI registry (registry.py). `open`
downloads the archive, verifies its digest and unpacks it in memory. The root of the tree is the
chart's folder. In a registry, a Channel may also select an artifact of manifests, which is unpacked
as it is.
"""

from channels.helm.registry import Registries
from channels.helm.repository import Repositories
from channels.helm.version import ChartVersion
from channels.transport import Deadline, Http
from fetcher.backend import Context, MemoryTree, Revision, RevisionGone, Selector, Source, Tree
from fetcher.errors import ChartNotFound, InvalidRequest, VerificationFailed
from fetcher.formats.archive import unpack, unpack_artifact


class HelmBackend:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        http = Http(self._settings)
        self._registries = Registries(http, context)
        self._repositories = Repositories(http, self._registries, context)

    def pin(self, source: Source, selector: Selector) -> Revision:
        if not selector.chart:
            raise InvalidRequest(f"spec.name must name a chart of {source}")
        found = self._find(source, selector, Deadline(self._settings))
        handle = selector, found
        if not (found.is_artifact or selector.tag):
            return Revision(found.version, found.digest, handle, found.size)
        # A tag can be moved, so only the digest says what was taken.
        name, is_artifact = f"sha256:{found.manifest}", found.is_artifact
        key = f"artifact-{found.digest}" if is_artifact else found.digest
        return Revision(name, key, handle, tag=found.tag, is_artifact=is_artifact)

    def open(self, source: Source, revision: Revision) -> Tree:
        selector, chart_version = revision.handle
        deadline = Deadline(self._settings)
        try:
            archive = chart_version.verified(chart_version.download(deadline))
        except (VerificationFailed, ChartNotFound):
            # If another archive is listed by now, the chart was replaced after `pin`, and the core
            # should pin again.
            if self._find(source, selector, deadline).digest != chart_version.digest:
                raise RevisionGone(
                    f"{chart_version.shown} was replaced while it was read"
                ) from None
            raise
        read = unpack_artifact if chart_version.is_artifact else unpack
        return MemoryTree(read(archive, chart_version.shown, self._settings, deadline.check))

    def _find(self, source: Source, selector: Selector, deadline: Deadline) -> ChartVersion:
        is_oci = source.url.lower().startswith("oci://")
        finder = self._registries if is_oci else self._repositories
        return finder.find(source, selector, deadline)
