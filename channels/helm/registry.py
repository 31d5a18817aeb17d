"""Finds charts in an OCI registry.

A chart version is a tag. The tag points to a manifest, which names two blobs: a config with the
chart's metadata, and the archive. Each is verified against its SHA-256. An artifact that
`flux push artifact` made has the same form, with another media type and no metadata.

An exact version or a digest is looked up with one HEAD request. A range needs the list of tags,
whose versions are tried from the highest down until one has the wanted keywords. What a manifest
and its config say is cached by the manifest's digest, so polling an unchanged chart downloads
neither. registry_client.py handles the login.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urljoin

from requests.utils import parse_header_links

from channels.helm.ecr import EcrLogins
from channels.helm.registry_client import LoginCache, RegistryClient, json_of, parse_object
from channels.helm.version import ChartVersion, bare_digest, has_keywords, no_match, strings_in
from channels.transport import Deadline, Http, Response
from fetcher.backend import Context, Selector, Source
from fetcher.cache.memory import MemoryCache
from fetcher.errors import (
    ChartNotFound,
    InvalidRequest,
    SourceAuthFailed,
    SourceInvalid,
    VerificationFailed,
)
from fetcher.formats.semver import Version, best
from fetcher.formats.urls import origin_of

_CHART_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_FLUX_LAYER = "application/vnd.cncf.flux.content.v1.tar+gzip"
# What registries, and proxies in front of them, answer if they take only GET.
_NO_HEAD = (400, 403, 405, 501)
_MOST_MANIFESTS = 16
_NO_CHART = "is not a Helm chart; push it with `helm push`"
_NEITHER = f"{_NO_CHART}, or push manifests with `flux push artifact`"
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
# Among tags, Helm accepts only versions with three numbers, and not `1.2` or `20260101`.
_WHOLE_VERSION = re.compile(r"v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?")


@dataclass(frozen=True)
class _Artifact:
    """What a manifest and its config say about a chart. `archive` is the digest of its blob."""

    archive: str
    version: str = ""
    keywords: tuple[str, ...] = ()
    is_chart: bool = True


class Registries:
    def __init__(self, http: Http, context: Context) -> None:
        self._http = http
        self._settings = context.settings
        self._logins, self._ecr = LoginCache(), EcrLogins(http, self._settings)
        self._artifacts: MemoryCache[tuple[str, ...], _Artifact] = MemoryCache(
            context.memory, lambda artifact: len(repr(artifact)) + 500
        )

    def find(self, source: Source, selector: Selector, deadline: Deadline) -> ChartVersion:
        client = RegistryClient(self._http, self._logins, self._ecr, source, selector.chart)
        seen: list[str] = []
        for tag, digest in self._candidates(client, selector, deadline, seen):
            artifact = self._artifact(client, digest, deadline)
            if not (artifact.is_chart or selector.takes_artifacts):
                raise ChartNotFound(f"{client.shown}@{digest} {_NO_CHART}")
            version = artifact.version if selector.tag else tag or artifact.version
            is_wanted = best([version], selector.version) and has_keywords(
                selector, artifact.keywords
            )
            if is_wanted or not artifact.is_chart:
                return ChartVersion(
                    version,
                    bare_digest(artifact.archive),
                    f"{selector.chart} {tag or version or digest} in {source}",
                    partial(_blob, client, artifact.archive, "max_chart_bytes"),
                    manifest=bare_digest(digest),
                    is_artifact=not artifact.is_chart,
                    tag=tag.replace("+", "_"),
                )
        raise no_match(str(source), selector, seen)

    def _candidates(
        self, client: RegistryClient, selector: Selector, deadline: Deadline, seen: list[str]
    ) -> Iterator[tuple[str, str]]:
        """Yield each tag and its manifest's digest, best first. Add listed tags to `seen`."""
        wanted = selector.version.strip()
        if selector.digest:
            if digest := _digest_of(client, _reference(selector.digest), deadline):
                yield "", digest
            return
        if selector.tag:
            if not (digest := _digest_of(client, selector.tag, deadline)):
                raise ChartNotFound(
                    f"{client.shown} has no tag {selector.tag}; check spec.name and the annotation "
                    "oci-tag"
                )
            yield selector.tag, digest
            return
        if _WHOLE_VERSION.fullmatch(wanted) and (digest := _digest_of(client, wanted, deadline)):
            yield wanted, digest
            return
        try:
            tags = self._tags(client, deadline)
        except SourceAuthFailed:
            # A login may be allowed only to pull, and Helm takes a version such as `1.2` as a tag.
            if not (Version.parse(wanted) and _digest_of(client, wanted, deadline)):
                raise
            tags = {wanted}
        seen += (tag for tag in tags if _WHOLE_VERSION.fullmatch(tag) or tag == wanted)
        left = sorted(seen)
        constraint = wanted or ("*" if len(left) > 1 else "")
        while version := best(left, constraint):
            left.remove(version)
            if not (digest := _digest_of(client, version, deadline)):
                raise ChartNotFound(f"{client.shown} lists the tag {version}, but does not have it")
            yield version, digest

    def _tags(self, client: RegistryClient, deadline: Deadline) -> set[str]:
        """List the tags on all pages, as versions: `_` in a tag means `+`."""
        tags: set[str] = set()
        url: str | None = f"{client.base}tags/list"
        asked = set()
        while url:
            asked.add(url)
            with client.request("GET", url, deadline) as response:
                if response.status == 404 and len(asked) == 1:
                    raise ChartNotFound(f"{client.shown} does not exist; check spec.name")
                page, url = json_of(response).get("tags", False), _next_page(response)
            if url in asked or not isinstance(page, list | None):
                raise SourceInvalid(
                    f"{client.shown} sent an invalid list of tags, or one whose pages form a loop"
                )
            tags.update(tag.replace("_", "+") for tag in strings_in(page) if len(tag) <= 128)
            count = max(len(tags), len(asked))
            self._settings.check("max_files", count, f"the number of tags of {client.shown}")
        return tags

    def _artifact(self, client: RegistryClient, digest: str, deadline: Deadline) -> _Artifact:
        key = (*client.key, digest)
        artifact = self._artifacts.get(key)
        if artifact is None:
            artifact = _read_artifact(client, digest, deadline)
            self._artifacts.put(key, artifact)
        return artifact


def _reference(digest: str) -> str:
    if not _DIGEST.fullmatch(reference := f"sha256:{bare_digest(digest)}"):
        raise InvalidRequest("the digest in spec.packageFilter must be sha256: and 64 hex digits")
    return reference


def _digest_of(client: RegistryClient, reference: str, deadline: Deadline) -> str | None:
    """The digest of the manifest for a tag or digest, or None if there is no such manifest.

    HEAD is tried first, because registries count each GET of a manifest as a pull.
    """
    url = f"{client.base}manifests/{reference.replace('+', '_')}"
    with client.request("HEAD", url, deadline) as response:
        if response.status == 404:
            return None
        if response.status not in _NO_HEAD:
            response.raise_for_status()
        claimed = response.headers.get("Docker-Content-Digest", "")
        # A refused HEAD proves no access, so GET must decide even if the digest is known.
        known = (reference, claimed) if response.status == 200 else ()
    for digest in known:
        if _DIGEST.fullmatch(digest):
            return digest
    with client.request("GET", url, deadline) as response:
        if response.status == 404:
            return None
        response.raise_for_status()
        content = response.read("max_file_bytes", response.shown)
    return reference if _DIGEST.fullmatch(reference) else _sha256(content)


def _read_artifact(client: RegistryClient, digest: str, deadline: Deadline) -> _Artifact:
    manifests = [_manifest(client, digest, deadline)]
    # An image index lists manifests, of which one may be the chart's.
    if isinstance(listed := manifests[0].get("manifests"), list) and len(listed) <= _MOST_MANIFESTS:
        manifests = [_manifest(client, it, deadline) for it in map(_digest_in, listed) if it]
    charts = {blobs for manifest in manifests if (blobs := _chart_blobs(manifest))}
    folders = {blob for manifest in manifests for blob in _layers(manifest, [_FLUX_LAYER])}
    if len(folders) == 1 and not charts:
        return _Artifact(folders.pop(), is_chart=False)
    if len(charts) != 1:
        several = "Helm charts" if charts else "archives of manifests"
        fault = f"has several {several}; push only one" if charts or folders else _NEITHER
        raise ChartNotFound(f"{client.shown}@{digest} {fault}")
    archive, config = charts.pop()
    content = _blob(client, config, "max_file_bytes", deadline)
    metadata = parse_object(_verified(content, config, client), client.shown)
    version = str(metadata.get("version"))
    keywords = tuple(strings_in(metadata.get("keywords")))
    return _Artifact(archive, version if Version.parse(version) else "", keywords)


def _manifest(client: RegistryClient, digest: str, deadline: Deadline) -> dict[str, Any]:
    content = _get(client, f"{client.base}manifests/{digest}", "max_file_bytes", deadline)
    return parse_object(_verified(content, digest, client), client.shown)


def _chart_blobs(manifest: dict[str, Any]) -> tuple[str, str] | None:
    """The digests of the archive and of the config, or None if the manifest is not a chart's."""
    archive = next(iter(_layers(manifest, _CHART_LAYERS)), None)
    config = _digest_in(manifest.get("config"))
    return (archive, config) if archive and config else None


def _layers(manifest: dict[str, Any], types: Sequence[str]) -> list[str]:
    """The digests of the layers that have one of these media types."""
    layers = listed if isinstance(listed := manifest.get("layers"), list) else []
    wanted = (it for it in layers if isinstance(it, dict) and it.get("mediaType") in types)
    return list(filter(None, map(_digest_in, wanted)))


def _blob(client: RegistryClient, digest: str, limit: str, deadline: Deadline) -> bytes:
    return _get(client, f"{client.base}blobs/{digest}", limit, deadline)


def _get(client: RegistryClient, url: str, limit: str, deadline: Deadline) -> bytes:
    with client.request("GET", url, deadline) as response:
        if response.status == 404:
            raise ChartNotFound(f"{response.shown} is missing; push the chart again")
        response.raise_for_status()
        return response.read(limit, response.shown, decode=limit != "max_chart_bytes")


def _verified(content: bytes, digest: str, client: RegistryClient) -> bytes:
    if _sha256(content) != digest:
        raise VerificationFailed(
            f"the content that {client.shown} sent for {digest} does not match that digest"
        )
    return content


def _sha256(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _digest_in(descriptor: Any) -> str | None:
    digest = descriptor.get("digest") if isinstance(descriptor, dict) else None
    return digest if isinstance(digest, str) and _DIGEST.fullmatch(digest) else None


def _next_page(response: Response) -> str | None:
    links = parse_header_links(response.headers.get("Link", ""))
    target = next((link["url"] for link in links if link.get("rel") == "next"), None)
    if target is None:
        return None
    with suppress(ValueError):
        if origin_of(url := urljoin(response.url, target)):
            return url
    raise SourceInvalid(f"{response.shown} links to a next page with no valid URL")
