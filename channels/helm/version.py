"""A selected chart version, and the selection helpers that indexes and registries share."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from channels.transport import Deadline
from fetcher.backend import Selector
from fetcher.errors import ChartNotFound, VerificationFailed
from fetcher.formats.semver import highest


@dataclass(frozen=True)
class ChartVersion:
    version: str
    digest: str
    """The SHA-256 that the archive must have, in hex."""
    shown: str
    """The chart, its version and its source, as messages name them."""
    download: Callable[[Deadline], bytes] = field(repr=False)
    size: int = 0
    """The bytes that `download` keeps in memory, if the archive has been downloaded already."""
    manifest: str = ""
    """The SHA-256 of the OCI manifest, if the chart is in a registry."""
    remedy: str = "publish the chart again"
    """What to do if the archive has another digest."""
    is_artifact: bool = False
    """The archive is not a chart's, but a folder of manifests that Flux has pushed."""
    tag: str = ""
    """The OCI tag that it was found under."""

    @classmethod
    def of(cls, version: str, shown: str, archive: bytes) -> "ChartVersion":
        digest = hashlib.sha256(archive).hexdigest()
        return cls(version, digest, shown, lambda _: archive, len(archive))

    def verified(self, archive: bytes) -> bytes:
        if (found := hashlib.sha256(archive).hexdigest()) != self.digest:
            raise VerificationFailed(
                f"the archive of {self.shown} has the digest {found}, which is not the one that "
                f"is listed for it; {self.remedy}"
            )
        return archive


def bare_digest(digest: str) -> str:
    return digest.strip().lower().removeprefix("sha256:")


def strings_in(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def has_keywords(selector: Selector, keywords: Iterable[str]) -> bool:
    return not selector.keywords or selector.keywords.matches(dict.fromkeys(keywords, "true"))


def no_match(place: str, selector: Selector, versions: Iterable[str]) -> ChartNotFound:
    default = "" if selector.digest else "the default (a stable version)"
    demands = [
        f"the version {selector.version!r}" if selector.version else default,
        f"the digest {selector.digest!r}" if selector.digest else "",
        "the label selector" if selector.keywords else "",
    ]
    wanted = " and ".join(filter(None, demands))
    listed = ", ".join(highest(versions))
    hint = f"the highest are {listed}" if listed else "check spec.name and spec.packageFilter"
    if selector.takes_artifacts and not (listed or selector.digest):
        hint += ", or name a tag that is no version in the annotation oci-tag"
    return ChartNotFound(f"no version of {selector.chart!r} in {place} meets {wanted}; {hint}")
