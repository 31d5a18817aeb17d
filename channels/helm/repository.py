"""Finds charts in a repository that has an index.yaml."""

from dataclasses import replace
from functools import partial
from urllib.parse import urljoin, urlsplit, urlunsplit

from channels.helm.index import Index, IndexEntry, read_index
from channels.helm.registry import Registries
from channels.helm.version import ChartVersion, bare_digest, has_keywords, no_match
from channels.transport import Deadline, Http, login_of
from channels.transport.downloads import DownloadCache, DownloadFormat, join_chunks
from fetcher.backend import Context, Selector, Source
from fetcher.errors import (
    ChartNotFound,
    InvalidRequest,
    SourceInvalid,
    SourceNotFound,
    SourceUnreachable,
    VerificationFailed,
)
from fetcher.formats.objects import is_true
from fetcher.formats.semver import best
from fetcher.formats.urls import origin_of

_ACCEPT_STALE = (
    'publish the chart again, or accept the archive with ignoreIndexDigests: "true" in the '
    "channel's ConfigMap"
)


class Repositories:
    def __init__(self, http: Http, registries: Registries, context: Context) -> None:
        self._registries, settings = registries, context.settings
        parse = partial(read_index, settings=settings)
        index: DownloadFormat[Index] = DownloadFormat(
            "the index", "max_index_bytes", parse, lambda it: it.size
        )
        archive = DownloadFormat(
            "the archive", "max_chart_bytes", join_chunks, len, compressed=True
        )
        self._indexes = DownloadCache(http, settings, index, context.memory)
        self._archives = DownloadCache(http, settings, archive, context.memory)

    def find(self, source: Source, selector: Selector, deadline: Deadline) -> ChartVersion:
        index = self._indexes.get(source, _index_url(source), deadline, login_of(source)).content
        listed = _select(index, source, selector)
        shown = f"{selector.chart} {listed.version} in {source}"
        url = _archive_url(source, listed.url, shown)
        # A digest that the Subscription asks for is always verified.
        remedy = "check the digest in spec.packageFilter" if selector.digest else _ACCEPT_STALE
        if is_true(source.config.get("ignoreIndexDigests")) and not selector.digest:
            listed = listed._replace(digest="")
        if url.startswith("oci://"):
            return self._in_registry(source, url, listed, remedy, deadline)
        download = partial(self._download, source, url, bare_digest(listed.digest), shown)
        if listed.digest:
            return ChartVersion(
                listed.version, bare_digest(listed.digest), shown, download, remedy=remedy
            )
        # With no digest to go by, only the archive shows whether this version was pushed again.
        return ChartVersion.of(listed.version, shown, download(deadline))

    def _download(
        self, source: Source, url: str, digest: str, shown: str, deadline: Deadline
    ) -> bytes:
        try:
            archive = self._archives.get(source, url, deadline, login_of(source))
        except SourceNotFound as error:
            raise ChartNotFound(f"{shown} is listed, but {error.detail}") from None
        if not archive.framed and digest not in ("", archive.digest):
            raise SourceUnreachable(
                f"the archive of {shown} came with no Content-Length and does not have the digest "
                f"that is listed for it, so it may be truncated; if it is whole, {_ACCEPT_STALE}"
            )
        return archive.content

    def _in_registry(
        self, source: Source, url: str, listed: IndexEntry, remedy: str, deadline: Deadline
    ) -> ChartVersion:
        parent, _, last = url.rpartition("/")
        last, _, digest = last.partition("@")
        chart, _, tag = last.partition(":")
        version = "" if digest else tag.replace("_", "+") or listed.version
        selector = Selector(chart=chart, version=version, digest=digest)
        registry = source.towards(source.type, parent).trusting(source)
        chart_version = self._registries.find(registry, selector, deadline)
        if listed.digest and bare_digest(listed.digest) not in (
            chart_version.digest,
            chart_version.manifest,
        ):
            raise VerificationFailed(
                f"{chart_version.shown} does not have the digest that the index of {source} lists; "
                f"{remedy}"
            )
        return replace(chart_version, version=listed.version)


def _select(index: Index, source: Source, selector: Selector) -> IndexEntry:
    listed = index.versions(selector.chart)
    if not listed:
        raise ChartNotFound(f"{source} has no chart {selector.chart!r}; check spec.name")
    candidates: dict[str, IndexEntry] = {}
    for entry in listed:
        has_digest = not selector.digest or bare_digest(entry.digest) == bare_digest(
            selector.digest
        )
        if has_digest and has_keywords(selector, entry.keywords):
            candidates.setdefault(entry.version, entry)
    version = best(candidates, selector.version)
    # `best` accepts a pre-release if it is the only candidate. That must not happen merely because
    # keywords filtered out the others, but it may if a digest selects it.
    allows_prerelease = (
        selector.version or selector.digest or len({it.version for it in listed}) == 1
    )
    if version is None or not (allows_prerelease or best([version], "*")):
        raise no_match(str(source), selector, (entry.version for entry in listed))
    return candidates[version]


def _index_url(source: Source) -> str:
    origin = origin_of(source.url)
    if origin is None or origin[0] not in ("http", "https"):
        raise InvalidRequest(
            f"{str(source)!r} is not a Helm repository; its URL must begin with https://, http:// "
            "or oci://"
        )
    parts = urlsplit(source.url)
    folder = parts.path.removesuffix("/index.yaml").rstrip("/")
    return urlunsplit(parts._replace(path=f"{folder}/index.yaml", fragment=""))


def _archive_url(source: Source, reference: str, shown: str) -> str:
    """Resolve an entry's URL. A relative one inherits the repository's query, such as a token."""
    if reference.startswith("local://"):
        reference = reference.removeprefix("local://").lstrip("/")
    index = _index_url(source)
    try:
        given, url = urlsplit(reference), urlsplit(urljoin(index, reference))
    except ValueError:
        given = url = urlsplit("")
    if not given.path or url.scheme not in ("http", "https", "oci") or not origin_of(url.geturl()):
        raise SourceInvalid(f"the index has no usable URL for {shown}; publish the chart again")
    if given.scheme or given.netloc or origin_of(url.geturl()) != origin_of(index):
        return url.geturl()
    return url._replace(query="&".join(filter(None, [given.query, urlsplit(index).query]))).geturl()
