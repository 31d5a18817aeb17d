"""The Helm backend. A revision is one chart archive, identified by its SHA-256.

`pin` selects a version from an index (repository.py) or an OCI registry (registry.py). `open`
downloads the archive, verifies its digest and unpacks it in memory. The root of the tree is the
chart's folder.
"""

from channels.helm.registry import Registries
from channels.helm.repository import Repositories
from channels.helm.version import ChartVersion
from channels.transport import Deadline, Http
from fetcher.backend import Context, MemoryTree, Revision, RevisionGone, Selector, Source, Tree
from fetcher.errors import ChartNotFound, InvalidRequest, VerificationFailed
from fetcher.formats.archive import unpack


class HelmBackend:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        http = Http(self._settings)
        self._registries = Registries(http, context)
        self._repositories = Repositories(http, self._registries, context)

    def pin(self, source: Source, selector: Selector) -> Revision:
        if not selector.chart:
            raise InvalidRequest(f"spec.name must name a chart of {source}")
        chart_version = self._find(source, selector, Deadline(self._settings))
        return Revision(
            chart_version.version,
            chart_version.digest,
            (selector, chart_version),
            chart_version.size,
        )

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
        return MemoryTree(unpack(archive, chart_version.shown, self._settings, deadline.check))

    def _find(self, source: Source, selector: Selector, deadline: Deadline) -> ChartVersion:
        is_oci = source.url.lower().startswith("oci://")
        finder = self._registries if is_oci else self._repositories
        return finder.find(source, selector, deadline)
