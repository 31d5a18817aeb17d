"""Makes the content of each cluster's work, during one pass."""

from dataclasses import dataclass, field

from controller.errors import LabelMissing
from controller.hub.cluster_states import ClusterState, not_propagated
from controller.hub.options import HubOptions
from controller.hub.placement import Choice
from controller.hub.templates import Template, as_sent, with_controls
from controller.hub.variables import for_cluster
from controller.hub.work import Content, Work
from controller.kube.works import Terms
from controller.objects import SubscriptionObject
from fetcher.models import Manifest


@dataclass
class Plan:
    """What a pass wants for the chosen clusters."""

    contents: dict[str, Content] = field(default_factory=dict)
    """By cluster. The work of a cluster that is missing here is left as it is."""
    states: dict[str, ClusterState] = field(default_factory=dict)
    """What the hub knows of a cluster, and its work's feedback would not say."""
    is_staged: bool = False
    suspension: str = ""
    """The reason for which a staged rollout starts no cluster, if there is one."""
    halted_by: list[str] = field(default_factory=list)
    revision: str | None = None
    """The revision of the last staged rollout that succeeded."""
    pending_revision: str | None = None
    recheck_seconds: list[float] = field(default_factory=list)
    """When a soak time or a deadline ends."""


class Copies:
    """Clusters with equal copies share the effort of making them."""

    def __init__(self, subscription: SubscriptionObject, options: HubOptions) -> None:
        self._subscription, self._options = subscription, options
        self._made: dict[tuple[str, str], Content] = {}

    def content(self, template: Template, cluster: Manifest, work: Work | None) -> Content:
        """The template as this cluster gets it. Raises LabelMissing."""
        own, earlier = for_cluster(template, cluster), work.content.copy if work else None
        key = own.digest, earlier.digest if earlier else ""
        if key not in self._made:
            copy = with_controls(as_sent(own, earlier), self._subscription, may_lift=True)
            self._made[key] = Content(copy, self._terms(copy), is_signed=True)
        return self._made[key]

    def with_new_controls(self, work: Work, may_lift: bool) -> Content:
        """The work as it is, but for a pause and the wish to keep its objects."""
        copy = with_controls(work.content.copy, self._subscription, may_lift)
        if copy is work.content.copy:
            return work.content
        return work.content._replace(copy=copy, asks_for_feedback=True)

    def _terms(self, copy: Template) -> Terms:
        channels = SubscriptionObject(copy.manifest(*self._subscription.key)).channels.values()
        trusted = {"/".join(key) for key in channels if key[0] in self._options.admin_namespaces}
        return Terms(admin_channels=tuple(sorted(trusted)))


def plan_at_once(
    template: Template, choice: Choice, works: dict[str, Work], copies: Copies
) -> Plan:
    """Without a staged rollout, every cluster gets the template now, and follows the source."""
    plan = Plan()
    for name, cluster in choice.clusters.items():
        try:
            plan.contents[name] = copies.content(template, cluster, works.get(name))
        except LabelMissing as error:
            plan.states[name] = not_propagated(error.reason, error.message)
    return plan
