"""The wire models of `POST /v1/resolve`."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

Manifest = dict[str, Any]


def _omitted_if(default: object, **constraints: Any) -> Any:
    """A field that is left out at its default, so that an older program is not sent it."""
    return Field(exclude_if=lambda value: value == default, **constraints)


class WireModel(BaseModel):
    """snake_case in Python, camelCase on the wire."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )


class _RequestModel(WireModel):
    """A part of a request. What Go writes for a field that was never set counts as absent."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _unset_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: [item for item in value if item is not None] if isinstance(value, list) else value
            for key, value in given.items()
            # An unknown field stays, to be refused: its misspelling would matter once it is set.
            if not (_is_unset(key, value) and key in _wire_names(cls))
        }


def _is_unset(key: str, value: object) -> bool:
    """Null, or the zero value of a field for which that has no other meaning."""
    return value is None or (key, value) in (("releaseRevision", 0), ("notBefore", ""))


@cache
def _wire_names(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(map(to_camel, model.model_fields))


class Cluster(_RequestModel):
    """What the caller knows of the cluster that the result is for."""

    name: str = ""
    """Selects an entry of the Subscription's `spec.overrides`."""
    kube_version: str = ""
    """Charts see it as `.Capabilities.KubeVersion`."""
    api_versions: list[str] = []
    """`group/version` and `group/version/Kind`, for `.Capabilities.APIVersions`."""
    api_versions_complete: Annotated[bool, _omitted_if(False)] = False
    """Charts see only `apiVersions`, as in `helm install`, and not helm's built-in list too."""
    cluster_scoped_kinds: list[str] = []
    """`Kind.group` of the custom kinds that have no namespace."""


class Polling(_RequestModel):
    """The fields of a request that say how fresh the answer must be, not what it holds."""

    max_age_seconds: Annotated[float, Field(ge=0, le=3600)] | None = None
    """How old a look-up may be. The default is the service's `FETCHER_MAX_AGE_SECONDS`."""
    not_before: AwareDatetime | None = None
    """The `source.observedAt` of the caller's last answer; no older look-up is used."""
    known_digest: str | None = None
    """If the result still has this digest, `result` is null."""
    known_result_digest: Annotated[str | None, _omitted_if(None)] = None
    """The same for `resultDigest`. If both are given, both must match."""
    known_revision: Annotated[str | None, _omitted_if(None)] = None
    """Beside a known digest: `source.revision` must match too, so any new revision ends a hold."""
    known_values_revisions: Annotated[str | None, _omitted_if(None)] = None
    """The same for the revisions in `source.values`, in their order and joined by commas."""
    wait_seconds: Annotated[float, Field(ge=0, le=300)] = 0
    """Hold until a known digest or `schedule.blocked` moves, or resolving fails."""


class ResolveRequest(Polling):
    """Kubernetes objects come as the API server returns them; their unknown fields are ignored.

    A null counts as absent, here and in the objects, and an object may lack its `kind`.
    """

    subscription: Manifest
    channels: list[Manifest] = []
    """The Channels named by `spec.channel`, `spec.secondaryChannel` and values files."""
    references: Annotated[list[Manifest], Field(repr=False)] = []
    """The Secrets and ConfigMaps that these objects name."""
    cluster: Cluster = Cluster()
    cluster_admin: bool = False
    """Lets objects keep other namespaces, and turns on `spec.allow` and `spec.deny`."""
    is_upgrade: bool = False
    """Charts see it as `.Release.IsUpgrade`."""
    release_revision: Annotated[int, _omitted_if(1, ge=1, lt=1 << 31)] = 1
    """Charts see it as `.Release.Revision`. 0 counts as absent."""
    allow_empty: bool = False
    """Accept a result with no resources."""
    inputs_only: Annotated[bool, _omitted_if(False)] = False
    """Read charts and kustomizations, but list them as skipped. Never apply such a result."""
    explain: Annotated[bool, _omitted_if(False)] = False
    """Add `inputs` to the answer."""
    explain_only: Annotated[bool, _omitted_if(False)] = False
    """Find `inputs`, and render nothing. `result` is null, and a missing path is no error."""
    explain_paths: Annotated[list[str], _omitted_if([])] = []
    """As `explainOnly`, but `inputs` has these paths. A folder is listed if it ends in `/`."""


class ValuesSourceInfo(WireModel):
    """Another Channel, from which a chart has taken values."""

    channel: str
    """As `namespace/name`."""
    ref: str
    """As the Subscription gives it."""
    revision: str


class SourceInfo(WireModel):
    type: str
    channel: str
    """`namespace/name` of the Channel that served."""
    secondary: bool
    stale: bool
    """The source is unreachable, and this is its last good revision."""
    revision: str
    """A commit, a chart version, or the digest of an OCI manifest or of a bucket's listing."""
    tag: Annotated[str | None, _omitted_if(None)] = None
    """The Git or OCI tag that gave the revision, unless that is a chart's version."""
    values: Annotated[list[ValuesSourceInfo], _omitted_if([])] = []
    """The Channels that values files were read from. With `inputsOnly`, all that are named."""
    observed_at: AwareDatetime
    """When the oldest look-up behind this answer began."""
    last_observed_at: Annotated[AwareDatetime | None, _omitted_if(None)] = None
    """When the newest one began, if the answer draws on several sources."""
    inputs_digest: Annotated[str | None, _omitted_if(None)] = None
    """With `inputsOnly`: a digest of all that was read from the Channel and those in `values`."""

    @property
    def values_revisions(self) -> str | None:
        """What a later request gives as `knownValuesRevisions`."""
        return ",".join(source.revision for source in self.values) or None


class Schedule(WireModel):
    blocked: bool
    """Do not apply the result now."""
    reason: Literal["Paused", "TimeWindow"] | None
    """Why it is blocked."""
    until: AwareDatetime | None
    """When a blocking time window ends."""
    requeue_after_seconds: int | None
    """When to ask again; null if the reconcile rate is `off`."""


class Notice(WireModel):
    code: str
    message: str


class VolatileField(WireModel):
    """A field that differs from one render to the next. The digest does not cover it."""

    path: str
    """A JSON pointer into the manifest."""
    keep: Literal["untilChanged", "always"]
    """How long to keep the value that is in the cluster: until the digest moves, or always."""


class ReleaseInfo(WireModel):
    name: str
    namespace: str


class Resource(WireModel):
    id: str
    """`group/Kind/namespace/name`; the core group and a missing namespace are empty."""
    origin: str
    """The path in the source of the file or unit that it came from."""
    prune: bool
    """If false, the object must never be deleted."""
    volatile: list[VolatileField]
    release: ReleaseInfo | None = None
    """The Helm release that it belongs to, for chart output."""
    sensitive: bool = False
    """It was rendered with a Secret's values, so any field may contain them."""
    manifest: Annotated[Manifest, Field(repr=False)]


class Hook(Resource):
    events: list[str]
    """Helm's hook names, or `prehook` or `posthook`."""
    weight: int


class Skipped(WireModel):
    origin: str
    reason: str
    filtered_release: Annotated[ReleaseInfo | None, _omitted_if(None)] = None
    """The release of a chart that only `packageFilter.labelSelector` leaves out."""


class Result(WireModel):
    resources: list[Resource]
    """In an order that applies in one pass."""
    hooks: list[Hook]
    """Sorted by weight, then by name."""
    skipped: list[Skipped]


class InputPath(WireModel):
    path: str
    """From the source's root, which is `.`."""
    kind: str
    """What is there: `file`, `folder`, `link`, `submodule`, or `absent` for nothing."""
    read: bool
    """Its content was read, or the folder was listed. Otherwise only its kind matters."""
    digest: Annotated[str | None, _omitted_if(None)] = None
    """Of content that was read. Within one source, equal digests mean equal content."""


class InputSource(WireModel):
    """A source that a result depends on."""

    type: str
    url: str
    """Without its login and query."""
    ref: str
    """The full name of the Git branch or tag that gave the revision, or the empty string."""
    revision: str
    paths: list[InputPath]
    """Sorted. Each entry of a folder that was listed is among them."""


class ResolveResponse(WireModel):
    digest: str
    """Moves only when the resources or hooks do."""
    result_digest: str = ""
    """Moves with `digest`, and also when only an object's `sensitive` or `release` changes."""
    source: SourceInfo
    schedule: Schedule
    warnings: list[Notice]
    result: Result | None
    """Null when the caller's known digest still holds, and with `explainOnly`."""
    inputs: Annotated[list[InputSource] | None, _omitted_if(None)] = None
    """With `explain`: the Channel's own source, and then those that its content names."""


class Problem(WireModel):
    """An error, in the form of RFC 9457."""

    type: str
    title: str
    status: int
    code: str
    retryable: bool
    detail: str
