"""The first stage: validates a request, and turns it into a `Plan` of typed values.

The request's objects are parsed into the models of ocm.py, and the Channels, Secrets and ConfigMaps
that the Subscription names are looked up among them (request_objects.py). From these come the
sources to fetch (targets.py), the overrides and chart values (packages.py, values_channels.py,
kustomizations.py), and the time window and polling rate (schedule.py). What is misspelled
(typos.py) or does not apply (unused.py) gets a warning.

Planning reads no source and no clock, so equal requests give equal plans and a plan can be cached.
The annotations that select content, with their alternative spellings, are interpreted here, so that
backends see only a `Source` and a `Selector`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from fetcher.errors import InvalidRequest, NamespaceNotAllowed
from fetcher.formats import sops
from fetcher.formats.objects import is_true
from fetcher.models import Cluster, Manifest, Notice, ResolveRequest
from fetcher.plan import typos, unused
from fetcher.plan.ocm import Override, Subscription, parse
from fetcher.plan.packages import (
    Package,
    Release,
    channels_in,
    inline_values,
    read_packages,
    release_name,
)
from fetcher.plan.request_objects import RequestObjects
from fetcher.plan.schedule import ScheduleRules, read_schedule_rules
from fetcher.plan.targets import ChannelTarget, check_constraint, target_in
from fetcher.plan.values_channels import ValuesChannel
from fetcher.settings import Settings


@dataclass(frozen=True, eq=False)
class Plan:
    key: str
    """The cache key, which is equal for requests that differ only in their polling fields."""
    size: int
    """An estimate of the bytes of memory that the plan uses."""
    subscription: Subscription
    targets: tuple[ChannelTarget, ...]
    """The primary channel, followed by the secondary channel if there is one."""
    schedule_rules: ScheduleRules
    packages: dict[str, Package]
    values_channels: tuple[ValuesChannel, ...]
    cluster: Cluster
    cluster_overrides: list[Override]
    cluster_admin: bool
    is_upgrade: bool
    release_revision: int
    allow_empty: bool
    inputs_only: bool
    explain: bool
    explain_only: bool
    explain_paths: list[str]
    warnings: tuple[Notice, ...]

    @property
    def namespace(self) -> str:
        return self.subscription.metadata.namespace

    @property
    def keeps_namespaces(self) -> bool:
        """Whether objects may be in namespaces other than the Subscription's."""
        scoped = is_true(self.subscription.metadata.annotation("current-namespace-scoped"))
        return self.cluster_admin and not scoped

    @property
    def allows_ciphertext(self) -> bool:
        return is_true(self.subscription.metadata.annotation(sops.ALLOW))

    @property
    def version(self) -> str:
        wanted = self.subscription.spec.package_filter
        return wanted.version.strip() if wanted else ""

    def release(self, chart: str, warnings: list[Notice]) -> Release:
        """The Helm release to render for a chart. Ignored overrides are reported in `warnings`."""
        package, metadata = self.packages.get(chart, Package()), self.subscription.metadata
        inline, namespace = inline_values(chart, package.fields, self.cluster_overrides, warnings)
        if namespace and namespace != self.namespace and not self.keeps_namespaces:
            raise self.outside_namespace(f"the release of chart {chart}", namespace)
        name = release_name(chart, package.alias, metadata.uid)
        if package.alias not in ("", name):
            message = f"the packageAlias {package.alias} is too long; as in OCM, it becomes {name}"
            warnings.append(Notice(code="ReleaseRenamed", message=message))
        return Release(
            name=name,
            namespace=namespace or self.namespace,
            values=(*package.values, inline),
            patches=tuple(package.patches),
            sensitive=package.sensitive,
            is_upgrade=self.is_upgrade,
            revision=self.release_revision,
            skip_schema=is_true(metadata.annotation("skip-schema-validation")),
        )

    def outside_namespace(self, what: str, namespace: str) -> NamespaceNotAllowed:
        return NamespaceNotAllowed(
            f"{what} is in the namespace {namespace}, not in {self.namespace}; that needs "
            "clusterAdmin, and no current-namespace-scoped annotation"
        )


def make_plan(body: Any, key: str, size: int, types: Collection[str], settings: Settings) -> Plan:
    """Plan the request whose JSON is `body`. `types` are the channel types that have a backend."""
    _check_depth(body, settings)
    request = parse(ResolveRequest, body, "the request")
    subscription = parse(Subscription, request.subscription, "the Subscription")
    objects, spec = RequestObjects(request), subscription.spec
    names = {"spec.channel": spec.channel, "spec.secondaryChannel": spec.secondary_channel}
    channels = [
        objects.channel(subscription.channel_name(name), field)
        for field, name in names.items()
        if name
    ]
    warnings = list(typos.in_request(request, subscription, channels))
    targets = tuple(target_in(channel, subscription, objects, types) for channel in channels)
    if (wanted := spec.package_filter) and wanted.version.strip():
        check_constraint(wanted.version.strip(), "spec.packageFilter.version")
    if request.cluster.api_versions_complete and not any(request.cluster.api_versions):
        raise InvalidRequest("cluster.apiVersionsComplete is set, but cluster.apiVersions is empty")
    explain_only = request.explain_only or bool(request.explain_paths)
    if explain_only and request.inputs_only:
        raise InvalidRequest("inputsOnly excludes explainOnly and explainPaths; set one of them")
    packages = read_packages(subscription, objects, types, settings)
    values_channels = channels_in(packages)
    warnings += unused.in_channels([*targets, *values_channels])
    warnings += unused.in_annotations(subscription.metadata, targets)
    return Plan(
        key=key,
        size=size + 4 * sum(package.size for package in packages.values()),
        subscription=subscription,
        targets=targets,
        schedule_rules=read_schedule_rules(
            subscription, channels[0], targets[0].source.type == "git", warnings
        ),
        packages=packages,
        values_channels=values_channels,
        cluster=request.cluster,
        cluster_overrides=_cluster_overrides(subscription, request.cluster, warnings),
        cluster_admin=request.cluster_admin,
        is_upgrade=request.is_upgrade,
        release_revision=request.release_revision,
        allow_empty=request.allow_empty or request.inputs_only,
        inputs_only=request.inputs_only,
        explain=request.explain or explain_only,
        explain_only=explain_only,
        explain_paths=request.explain_paths,
        warnings=tuple(warnings),
    )


def _check_depth(body: Any, settings: Settings) -> None:
    level, depth = [body], 0
    while level := [value for value in level if isinstance(value, dict | list)]:
        settings.check("max_yaml_depth", depth := depth + 1, "the nesting of the request")
        level = [item for value in level for item in _children(value)]


def _children(value: Manifest | list[Any]) -> Collection[Any]:
    return value.values() if isinstance(value, dict) else value


def _cluster_overrides(
    subscription: Subscription, cluster: Cluster, warnings: list[Notice]
) -> list[Override]:
    entries = subscription.spec.overrides
    if not cluster.name and any(entry.cluster_name != "/" for entry in entries):
        message = "spec.overrides names clusters, but the request has no cluster.name"
        warnings.append(Notice(code="NoClusterName", message=message))
    ours = [entry for entry in entries if entry.cluster_name in (cluster.name or "/", "/")]
    # A later `/` is the default for the other clusters, so it is not a mistake.
    if any(entry.cluster_name in (cluster.name, ours[0].cluster_name) for entry in ours[1:]):
        message = (
            "spec.overrides has several entries for this cluster; as in OCM, only the first, for "
            f"{ours[0].cluster_name}, is used"
        )
        warnings.append(Notice(code="OverrideIgnored", message=message))
    return ours[0].cluster_overrides if ours else []
