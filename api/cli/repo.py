"""`resolve --repo`: makes a Channel and a Subscription from flags, for a user who has neither."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from api.cli import repo_wording, revisions
from api.cli.local import WorkingCopies
from api.cli.revisions import Request
from fetcher.errors import (
    ChartNotFound,
    EmptyResult,
    FetcherError,
    InvalidRequest,
    RevisionNotFound,
    SourceNotFound,
)
from fetcher.formats.objects import OCM_GROUP
from fetcher.formats.urls import origin_of, split, without_secrets
from fetcher.models import ResolveResponse
from fetcher.text import encodable

if TYPE_CHECKING:
    from api.cli.runner import AnswerOrError, Attempt

_NAME = "preview"
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
# No object can have an annotation of this name. Charts are exempt from a filter, so only they pass.
_ONLY_CHARTS = {"part of the chart": "true"}


@dataclass(frozen=True)
class Repo:
    """What the flags select. None stands for a flag that was not given."""

    location: str
    path: str | None
    ref: str | None
    chart: str | None
    version: str | None
    namespace: str | None

    def check(self, server: str | None) -> None:
        """Refuse the flags that make no sense for this kind of location."""
        given = {"--repo": self.location, "--ref": self.ref, "--chart": self.chart}
        for flag, value in (given | {"--version": self.version}).items():
            # A shell variable that is not set must not select the default.
            if value is not None and not (value.strip() and value.isprintable()):
                raise InvalidRequest(f"{flag} is empty, or has a control character")
        is_registry = self._scheme == "oci"
        faults = {
            "--path is not UTF-8": self.path and encodable(self.path) != self.path,
            f"--repo: {self._shown} is neither a folder nor the URL of a server": (
                not self._is_folder and not self._scheme
            ),
            "--repo takes a folder only without --server, which cannot see your files": (
                self._is_folder and server
            ),
            "--repo with an OCI registry needs --chart NAME": is_registry and not self.chart,
            "--version needs --chart NAME; a Git revision is given with --ref": (
                self.version and not self.chart
            ),
            "--chart with this URL means a Helm repository, which has no --path or --ref": (
                self._is_helm and not is_registry and (self.path is not None or self.ref)
            ),
            f"--namespace: {self.namespace!r} is not a valid name for a namespace": (
                self.namespace is not None and not _NAMESPACE.fullmatch(self.namespace)
            ),
        }
        if fault := next((text for text, applies in faults.items() if applies), None):
            raise InvalidRequest(fault)

    @cached_property
    def copies(self) -> WorkingCopies:
        """The folder stands in for a Channel whose URL is its path."""
        if not self._is_folder:
            return WorkingCopies()
        from channels.git.local.checkout import Checkout

        checkout = Checkout.find(self.location)
        if self.ref and checkout.repository is None:
            raise InvalidRequest(f"--ref needs a Git repository, and {self.location} is in none")
        return WorkingCopies({self.location.strip(): checkout})

    def request(self) -> Request:
        """The request, before `resolve` adds the revision."""
        kind = "HelmRepo" if self._is_helm else "Git"
        spec: dict[str, Any] = {"channel": _NAME}
        if self.chart:
            wanted = {"version": self.version, "annotations": {} if self._is_helm else _ONLY_CHARTS}
            spec |= {"name": self.chart.strip(), "packageFilter": wanted}
        subscription = self._object("Subscription", spec)
        if self.path:
            subscription["metadata"]["annotations"] = {
                f"{OCM_GROUP}/{'oci' if self._is_helm else 'git'}-path": self.path
            }
        channel = self._object("Channel", {"type": kind, "pathname": self.location})
        return {"subscription": subscription, "channels": [channel], "references": []}

    async def resolve(self, request: Request, attempt: "Attempt") -> ResolveResponse:
        """Resolve the request at `--ref`. Errors and warnings speak of flags, not of fields."""
        for candidate in self._at_revision(request):
            if not self._lacks_ref(outcome := await attempt(candidate)):
                break
        if self.chart and not self._is_helm and _has_no_chart(outcome):
            wanted = " ".join(filter(None, [self.chart, self.version]))
            place = f"{self.path} in {self._shown}" if self.path else self._shown
            raise ChartNotFound(
                f"{place} has no chart {wanted} with objects; "
                "if it is below a kustomization, give its folder with --path"
            )
        if isinstance(outcome, FetcherError):
            raise repo_wording.error(outcome, self._hint(outcome))
        return outcome.model_copy(update={"warnings": repo_wording.warnings(outcome.warnings)})

    def _hint(self, error: FetcherError) -> str:
        """Advice for when the flags may have selected something else than was meant."""
        if isinstance(error, SourceNotFound) and self._scheme in ("http", "https"):
            if self._is_helm:
                return "; for a chart in a Git repository, give --path in place of --chart"
            return "; a Helm repository needs --chart NAME"
        if self.chart and not self._is_helm and "kustomiz" in error.detail:
            return "; to read nothing but the chart, give its folder with --path"
        return ""

    def _at_revision(self, request: Request) -> list[Request]:
        """The requests to try, in Git's order: a tag, a branch, an abbreviated id."""
        ref = (self.ref or "").strip()
        if self._is_folder:
            from channels.git.local.backend import LOCAL_REF, WORKING_COPY

            [checkout] = self.copies.by_url.values()
            branch = LOCAL_REF + (ref or "HEAD") if ref or checkout.is_bare else WORKING_COPY
            return [revisions.annotated(request, revisions.BRANCH, branch)]
        names = [revisions.OCI_TAG] if self._is_helm else revisions.git_annotations(ref)
        return [revisions.annotated(request, name, ref) for name in names] if ref else [request]

    def _lacks_ref(self, outcome: "AnswerOrError") -> bool:
        """Whether the ref itself is missing, and not one that a remote base names."""
        own = rf"{re.escape(self._shown)} has no (tag|branch) ['\"]"
        return isinstance(outcome, RevisionNotFound) and bool(re.match(own, outcome.detail))

    def _object(self, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        metadata = {"name": _NAME, "namespace": self.namespace or "default"}
        return {"apiVersion": f"{OCM_GROUP}/v1", "kind": kind, "metadata": metadata, "spec": spec}

    @cached_property
    def _is_folder(self) -> bool:
        return os.path.isdir(self.location)

    @property
    def _scheme(self) -> str:
        return split(self.location).scheme if origin_of(self.location) else ""

    @property
    def _is_helm(self) -> bool:
        return bool(self.chart) and self._scheme in ("http", "https", "oci")

    @property
    def _shown(self) -> str:
        return without_secrets(self.location.strip())


def _has_no_chart(outcome: "AnswerOrError") -> bool:
    if isinstance(outcome, FetcherError):
        return isinstance(outcome, EmptyResult)
    result = outcome.result
    return not (result and any(item.release for item in (*result.resources, *result.hooks)))
