"""Starts the servers of a fleet, and the agent of each managed cluster."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import yaml

from controller.kube import ocm
from tests.controller import harness
from tests.controller.fleet import crds, hub
from tests.controller.fleet.work_agent import WorkAgent
from tests.controller.harness import RBAC, Front, Reconciler, Site, Space, manifest
from tests.servers.audit import AuditLog
from tests.servers.kube import Kube
from tests.servers.kube_proxy import Wire
from tests.support.programs import ROOT, eventually
from tests.support.service import Service

TOKEN = "the-fleets-token"
AGENT_ROLE = "channel-fetcher-agent"
_SUBSCRIPTION_CRD = ROOT / "deploy/crds/subscriptions.yaml"


def agent_user(cluster):
    return f"{ocm.agent_group(cluster)}:agent:test"


class ManagedCluster(Site):
    """A real API server with no Channel CRD. `agent` is None until it is started.

    `hub_kubeconfig` logs in to the hub as its agent does, and `audit` has those requests.
    """

    def __init__(self, fleet, name, kube):
        super().__init__(kube, fleet.service, fleet.enter_context(Front(fleet.service)), None)
        self.name, self.numbers, self._fleet = name, fleet.hub.numbers, fleet
        hub_kube, user = fleet.hub.kube, agent_user(name)
        self.wire, self.audit = fleet.enter_context(Wire(hub_kube)), fleet.hub.audit.of(user)
        self.hub_kubeconfig = hub_kube.kubeconfig_for(name, hub_kube.tokens[user], self.wire.url)
        self.work_agent = fleet.enter_context(WorkAgent(hub_kube, kube, name))

    @property
    def agent(self):
        return self.reconciler

    def start_agent(self, *flags):
        """Start the real command, until the fleet ends. Use `agent.restart` to add flags later."""
        self._grant_add_on_rights()
        flags += ("--hub-kubeconfig", self.hub_kubeconfig, "--cluster-name", self.name)
        flags += ("--admin-namespace", ",".join(harness.ADMIN_NAMESPACES))
        agent = Reconciler(self.kube.folder.parent, self.kube, self.front.url, *flags, token=TOKEN)
        self.reconciler = self._fleet.enter_context(agent)

    def _grant_add_on_rights(self):
        """What OCM's add-on manager does in the cluster's namespace on the hub."""
        group = RBAC.partition("/")[0]
        subject = {"apiGroup": group, "kind": "Group", "name": ocm.agent_group(self.name)}
        role = {"apiGroup": group, "kind": "ClusterRole", "name": AGENT_ROLE}
        kube, space = self._fleet.hub.kube, Space(self._fleet.hub.kube, self.name)
        [definition] = (
            item
            for item in yaml.safe_load_all((ROOT / "deploy/addon/hub/rbac.yaml").read_text())
            if (item["kind"], item["metadata"]["name"]) == ("ClusterRole", AGENT_ROLE)
        )
        url = f"{kube.url}/apis/{RBAC}/clusterroles"
        assert kube.http.post(url, json=definition).status_code in (201, 409)
        space.create(manifest("RoleBinding", AGENT_ROLE, subjects=[subject], roleRef=role))
        eventually(lambda: self.asks_hub(ocm.WORK.collection(self.name)).ok)

    def aggregate_roles(self):
        """Fill the ClusterRole `admin`, as a whole cluster's controller manager does."""

        def rules(name):
            return self.state.get("ClusterRole", name)["rules"] or []

        # The rights to read arrive last, by way of the roles `view` and `edit`.
        parts = [f"system:aggregate-to-{name}" for name in ("admin", "edit", "view")]
        wanted = [rule for name in parts for rule in rules(name)]
        with self.kube.controllers("clusterrole-aggregation"):
            eventually(lambda: (found := rules("admin")) and all(r in found for r in wanted))

    def asks_hub(self, path):
        """The hub's response when this cluster's agent asks for this path."""
        kube = self._fleet.hub.kube
        login = {"Authorization": f"Bearer {kube.tokens[agent_user(self.name)]}"}
        return kube.http.get(kube.url + path, headers=login)

    def cut_off(self):
        """A context in which the agent cannot reach the hub. The work agent still can."""
        return self.wire.cut()

    @contextmanager
    def offline(self):
        """During the block, neither the agent nor the work agent reaches the hub."""
        with self.work_agent.paused(), self.cut_off():
            yield


class Fleet(ExitStack):
    """A hub, one service, and a real managed cluster `fleet[NAME]` for each name in `clusters`.

    `controller` and `agents` say whether those are started at once, with `hub_flags` and
    `agent_flags`. `without` names kinds of OCM whose CRDs the hub lacks. `hub_crd` and
    `cluster_crd` are files with another Subscription CRD. `settings` are the service's.
    """

    def __init__(
        self,
        folder,
        clusters=("east", "west"),
        *,
        controller=True,
        agents=True,
        hub_flags=(),
        agent_flags=(),
        without=(),
        hub_crd=_SUBSCRIPTION_CRD,
        cluster_crd=_SUBSCRIPTION_CRD,
        **settings,
    ):
        super().__init__()
        self.folder, self._names, self.clusters = folder, list(clusters), {}
        self._hub_flags = hub_flags if controller else None
        self._agent_flags = agent_flags if agents else None
        self._hub_crds = [crds.read(ROOT / "deploy/crds/channels.yaml"), crds.read(hub_crd)]
        self._hub_crds += [crds.definition(name) for name in crds.KINDS if name not in without]
        self._cluster_crd = crds.read(cluster_crd)
        self._settings = {"token": TOKEN, "webhook_secret": TOKEN, "fetch_attempts": 1} | settings

    def __getitem__(self, name):
        return self.clusters[name]

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self):
        users = {agent_user(name): [ocm.agent_group(name)] for name in self._names}
        (self.folder / "hub").mkdir(parents=True, exist_ok=True)
        audit = AuditLog(self.folder / "hub", [hub.USER, *users])
        hub_kube = Kube(self.folder / "hub/kube", *audit.options, users=users)
        kubes = {name: Kube(self.folder / name / "kube") for name in self._names}
        self.service = Service(self.folder / "service", **self._settings)
        _together(
            (self.enter_context, self.service),
            (self._start_kube, hub_kube, *self._hub_crds),
            *((self._start_kube, kube, self._cluster_crd) for kube in kubes.values()),
        )
        front = self.enter_context(Front(self.service))
        self.hub = hub.Hub(hub_kube, self.service, front, audit.of(hub.USER))
        self.hub.join(*self._names)
        self.clusters = {name: ManagedCluster(self, name, kube) for name, kube in kubes.items()}
        starts = [] if self._hub_flags is None else [(self.start_controller, *self._hub_flags)]
        if self._agent_flags is not None:
            starts += [(each.start_agent, *self._agent_flags) for each in self.clusters.values()]
        _together(*starts)

    def _start_kube(self, kube, *definitions):
        crds.install(self.enter_context(kube), *definitions)

    def start_controller(self, *flags):
        """Start the hub command, until the fleet ends. `hub.controller.restart` adds flags."""
        flags += ("--admin-namespace", ",".join(hub.ADMIN_NAMESPACES))
        kube, server = self.hub.kube, self.hub.front.url
        controller = hub.HubController(self.folder / "hub", kube, server, *flags, token=TOKEN)
        self.hub.reconciler = self.enter_context(controller)

    @property
    def logs(self):
        """The log files of the controller and the agents that have been started."""
        sites = (self.hub, *self.clusters.values())
        return [site.reconciler.log for site in sites if site.reconciler]

    def tidy(self):
        """Undo a test: no Subscription, work, placement or simulated cluster is left."""
        self.hub.tidy(self._names)
        for name, cluster in self.clusters.items():
            with cluster.work_agent.paused():
                cluster.forget_subscriptions()
            if not (found := self.hub.state.get("ManagedCluster", name)):
                self.hub.join(name)
                continue
            if labels := found["metadata"].get("labels"):
                self.hub.label(name, dict.fromkeys(labels))
            if found["spec"].get("taints"):
                self.hub.taint(name, None)


def _together(*calls):
    """Make these calls at once, each a function and its arguments. All end before one raises."""
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(*call) for call in calls]
    for future in futures:
        future.result()
