"""Models of OCM's Channel and Subscription, with only the fields that this service uses."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from fetcher.errors import InvalidRequest
from fetcher.formats.objects import OCM_GROUP, LabelSelector, Operator, Requirement
from fetcher.models import WireModel

NonEmptyStr = Annotated[str, Field(min_length=1)]
Model = TypeVar("Model", bound=WireModel)
Reference = tuple[str, str]
"""An object's kind and its `namespace/name`."""


def parse(model: type[Model], value: object, what: str) -> Model:
    """Validate `value` as a `model`. The InvalidRequest names fields, but never their values."""
    try:
        return model.model_validate(value, by_name=False)
    except ValidationError as error:
        faults = [_describe(fault) for fault in error.errors(include_input=False)[:5]]
        raise InvalidRequest(f"{what}: {'; '.join(faults)}") from None


def _describe(fault: Any) -> str:
    field = ".".join(map(str, fault["loc"]))
    message = {
        "string_type": "must be a string (in YAML, quote it)",
        "missing": "is required",
        "extra_forbidden": "is not a known field",
        "model_type": "must be an object",
    }.get(fault["type"], f"is not valid ({fault['msg']})")
    return f"{field} {message}".strip()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item is not None}
    return value


_SpecMap = Annotated[dict[str, str], BeforeValidator(_without_nulls)]
"""A map in a `spec`, from which the API server would drop a key whose value is null."""


class OcmModel(WireModel):
    """The base of these models. A field that is null counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: Any) -> Any:
        return _without_nulls(value)


class Metadata(OcmModel):
    name: NonEmptyStr
    namespace: str = "default"
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @field_validator("namespace")
    @classmethod
    def _empty_is_default(cls, namespace: str) -> str:
        return namespace or "default"

    @field_validator("labels", "annotations", mode="before")
    @classmethod
    def _null_is_empty(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: "" if item is None else item for key, item in value.items()}
        return value

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    def annotation(self, *names: str) -> str:
        """The value of the first of these OCM annotations that is set, or the empty string."""
        values = (self.annotations.get(f"{OCM_GROUP}/{name}", "").strip() for name in names)
        return next(filter(None, values), "")


class NamedObject(OcmModel):
    kind: str = ""
    metadata: Metadata


class DataObject(NamedObject):
    """A Secret or a ConfigMap."""

    data: dict[str, str | None] = {}
    string_data: dict[str, str | None] = {}
    binary_data: dict[str, str | None] = {}


class ObjectRef(OcmModel):
    name: str = ""
    namespace: str = ""


class ChannelSpec(OcmModel):
    type: NonEmptyStr
    pathname: str = ""
    insecure_skip_verify: bool = False
    secret_ref: ObjectRef = ObjectRef()
    config_map_ref: ObjectRef = ObjectRef()


class Channel(OcmModel):
    metadata: Metadata
    spec: ChannelSpec

    def full_name_of(self, ref: ObjectRef) -> str:
        return f"{ref.namespace or self.metadata.namespace}/{ref.name}"

    def references(self) -> Iterator[Reference]:
        yield "Secret", self.full_name_of(self.spec.secret_ref)
        yield "ConfigMap", self.full_name_of(self.spec.config_map_ref)


class MatchExpression(OcmModel):
    key: str
    operator: Operator
    values: list[str] = []


class LabelSelectorSpec(OcmModel):
    match_labels: _SpecMap = {}
    match_expressions: list[MatchExpression] = []

    def selector(self) -> LabelSelector:
        equal = [Requirement(key, "In", (value,)) for key, value in self.match_labels.items()]
        rest = [Requirement(e.key, e.operator, tuple(e.values)) for e in self.match_expressions]
        return LabelSelector((*equal, *rest))


class PackageFilter(OcmModel):
    label_selector: LabelSelectorSpec = LabelSelectorSpec()
    annotations: _SpecMap = {}
    version: str = ""
    filter_ref: ObjectRef = ObjectRef()


class ValuesFrom(OcmModel):
    kind: Literal["Secret", "ConfigMap"]
    name: NonEmptyStr
    values_key: str = "values.yaml"
    target_path: str = ""
    optional: bool = False

    @field_validator("values_key")
    @classmethod
    def _empty_is_default(cls, key: str) -> str:
        return key or "values.yaml"


class PatchTarget(OcmModel):
    """As in kustomize. A misspelled field would widen it, so none is passed over."""

    model_config = ConfigDict(extra="forbid")

    group: str = ""
    version: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    label_selector: str = ""
    annotation_selector: str = ""


class PatchOptions(OcmModel):
    allow_name_change: bool = False
    allow_kind_change: bool = False


class Patch(OcmModel):
    """An item of a kustomization's `patches`."""

    model_config = ConfigDict(extra="forbid")

    patch: Any = None
    path: str = ""
    target: PatchTarget | None = None
    options: PatchOptions = PatchOptions()


class Override(OcmModel):
    path: str = ""
    value: Any = None
    values_file: str = ""
    channel: str = ""
    ref: str = ""
    values_from: ValuesFrom | None = None
    patches: list[Patch] | None = None

    @property
    def is_for_chart(self) -> bool:
        return bool(self.values_file or self.values_from) or self.patches is not None


class PackageOverrides(OcmModel):
    package_name: NonEmptyStr
    package_alias: str = ""
    package_overrides: list[Override] = []


class ClusterOverrides(OcmModel):
    cluster_name: str
    cluster_overrides: list[Override] = []


class KindList(OcmModel):
    api_version: str = ""
    kinds: list[str] = []


class Hours(OcmModel):
    start: str
    end: str


class TimeWindow(OcmModel):
    windowtype: str = ""
    location: str = ""
    daysofweek: list[str] = []
    hours: list[Hours] = []


class SubscriptionSpec(OcmModel):
    channel: NonEmptyStr
    secondary_channel: str = ""
    name: str = ""
    package_filter: PackageFilter | None = None
    package_overrides: list[PackageOverrides] = []
    overrides: list[ClusterOverrides] = []
    allow: list[KindList] = []
    deny: list[KindList] = []
    timewindow: TimeWindow = TimeWindow()


class Subscription(OcmModel):
    kind: Literal["Subscription", ""] = "Subscription"
    metadata: Metadata
    spec: SubscriptionSpec

    def channel_name(self, given: str) -> str:
        return given if "/" in given else f"{self.metadata.namespace}/{given}"

    def values_channels(self) -> list[tuple[str, str]]:
        """The full name and the `ref` of each Channel that a values file is in."""
        items = (item for entry in self.spec.package_overrides for item in entry.package_overrides)
        named = ((item.channel.strip(), item.ref.strip()) for item in items)
        return list(dict.fromkeys((self.channel_name(name), ref) for name, ref in named if name))

    def references(self) -> Iterator[Reference]:
        spec, namespace = self.spec, self.metadata.namespace
        for name in (spec.channel, spec.secondary_channel):
            yield "Channel", self.channel_name(name)
        yield from (("Channel", name) for name, _ in self.values_channels())
        if spec.package_filter:
            yield "ConfigMap", f"{namespace}/{spec.package_filter.filter_ref.name}"
        for entry in spec.package_overrides:
            for ref in filter(None, (item.values_from for item in entry.package_overrides)):
                yield ref.kind, f"{namespace}/{ref.name}"
