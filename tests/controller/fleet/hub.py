"""The hub: its controller, its apps, and what OCM's own controllers would write there."""

import itertools
from contextlib import ExitStack, suppress
from typing import NamedTuple

from controller.kube import ocm, works
from controller.kube.kinds import SUBSCRIPTION
from tests.controller.fleet import crds
from tests.controller.fleet.work_agent import condition, manifests_of, work_status
from tests.controller.harness import HOSTING, STATE, App, Reconciler, Site, Space, manifest
from tests.servers.audit import NOT_OBJECTS, WRITES
from tests.support.objects import OCM
from tests.support.programs import ROOT, eventually
from tests.support.service import COMMAND, environment

ACCOUNT = "channel-fetcher-hub"
USER = f"system:serviceaccount:{STATE}:{ACCOUNT}"
ADMIN_NAMESPACES = [f"hub-admin-{number}" for number in range(200)]
"""None of them is an admin namespace of an agent."""
EVERY_CLUSTER = "global"
"""The name of a cluster set that holds every cluster."""
AVAILABLE = "ManagedClusterConditionAvailable"
_PER_DECISION = 100
_MERGE = {"Content-Type": "application/merge-patch+json"}


def named(*clusters):
    """A `spec.placement` that lists these clusters."""
    return {"clusters": [{"name": name} for name in clusters]}


class Write(NamedTuple):
    verb: str
    resource: str
    """With its subresource, such as `subscriptions/status`."""
    namespace: str
    name: str
    """Empty for `create`, since a request is recorded before its body is read."""


class HubController(Reconciler):
    """The real command, with the account and the rights that deploy/hub gives it."""

    def __init__(self, folder, kube, server, *flags, **settings):
        ExitStack.__init__(self)
        if not Space(kube, STATE).get("Namespace", STATE):
            Space(kube, STATE).create(manifest("Namespace", STATE))
        kube.kubectl("apply", "-k", ROOT / "deploy/hub")
        token = kube.kubectl("create", "token", "-n", STATE, "--duration=12h", ACCOUNT).strip()
        self.kubeconfig = kube.kubeconfig_for("hub", token)
        self._env = environment(folder, **settings) | {"KUBECONFIG": str(self.kubeconfig)}
        self._command = [COMMAND, "hub", "--server", server, *flags]
        self._kube, self.log = kube, folder / "hub.log"
        self.log.touch()


class HubApp(App):
    """One Subscription on the hub, and its namespace."""

    def subscribe(self, source, placement=None, **options):
        """Without a `placement`, it goes to every cluster."""
        placement = {"clusterSelector": {}} if placement is None else placement
        options["spec"] = {"placement": placement, **options.get("spec", {})}
        return super().subscribe(source, **options)

    def beside(self, name):
        return HubApp(self.site, self.namespace, name)

    def on(self, cluster, name=None):
        """Its copy on a real managed cluster."""
        return App(cluster, self.namespace, name or self.name)

    def bind(self, cluster_set=EVERY_CLUSTER):
        """Bind a cluster set to its namespace."""
        kind = "ManagedClusterSetBinding"
        self.create(manifest(kind, cluster_set, spec={"clusterSet": cluster_set}))
        status = {"conditions": [condition("Bound", reason="ClusterSetBound")]}
        self.patch(kind, f"{cluster_set}/status", {"status": status})

    def decide(self, clusters, name="chosen", count=None, spec=None):
        """Write a Placement and its decisions, in the order in which OCM's controller does.

        `clusters` is a list, or maps the names of decision groups to lists. `count` is a wrong
        numberOfSelectedClusters. Returns the `spec.placement` that refers to the Placement.
        """
        if not self.get("Placement", name):
            self.create(manifest("Placement", name, spec=spec or {}))
        groups, summaries = clusters if isinstance(clusters, dict) else {"": clusters}, []
        names = (f"{name}-decision-{number}" for number in itertools.count(1))
        for index, (group, members) in enumerate(groups.items()):
            marks = {"placement": name, "decision-group-index": index, "decision-group-name": group}
            labels = {f"{ocm.CLUSTER_GROUP}/{key}": str(value) for key, value in marks.items()}
            summary = {"decisionGroupIndex": index, "decisionGroupName": group, "decisions": []}
            for start in range(0, len(members) or 1, _PER_DECISION):
                summary["decisions"].append(decision := next(names))
                self._write_decision(decision, labels, sorted(members)[start:][:_PER_DECISION])
            summaries.append(summary | {"clusterCount": len(members)})
        while self.get("PlacementDecision", surplus := next(names)):
            self.delete("PlacementDecision", surplus)
        total = sum(map(len, groups.values()))
        generation = self.get("Placement", name)["metadata"]["generation"]
        status = {
            "numberOfSelectedClusters": total if count is None else count,
            "decisionGroups": summaries,
            "conditions": [
                condition("PlacementMisconfigured", False, observedGeneration=generation),
                condition("PlacementSatisfied", total > 0, observedGeneration=generation),
            ],
        }
        self.patch("Placement", f"{name}/status", {"status": status})
        return {"placementRef": {"kind": "Placement", "name": name}}

    def _write_decision(self, name, labels, clusters):
        if self.get("PlacementDecision", name):
            self.patch("PlacementDecision", name, {"metadata": {"labels": labels}})
        else:
            self.create(manifest("PlacementDecision", name, labels=labels))
        decisions = [{"clusterName": cluster, "reason": ""} for cluster in clusters]
        self.patch("PlacementDecision", f"{name}/status", {"status": {"decisions": decisions}})

    @property
    def works(self):
        """Its works by cluster, including those that are being deleted."""
        label = f"{HOSTING}={ocm.label_value(f'{self.namespace}.{self.name}')}"
        return {
            work["metadata"]["namespace"]: work
            for work in self.site.everywhere(ocm.WORK, labelSelector=label)
            if (copy := works.copy_in(work))
            and copy["metadata"]["annotations"][HOSTING] == self.key
        }

    @property
    def copies(self):
        """The Subscriptions that its works hold, by cluster."""
        return {cluster: works.copy_in(work) for cluster, work in self.works.items()}

    def placed_on(self, *clusters):
        """Its works by cluster, once exactly these clusters have one."""
        try:
            return eventually(lambda: set(found := self.works) == set(clusters) and [found])[0]
        except AssertionError:
            raise AssertionError(f"on {sorted(self.works)}: {self.status}") from None

    def propagated(self, saying=""):
        """The status, once it has the phase Propagated and its message holds these words."""
        return self._has(saying, phase="Propagated")

    def fails(self, reason, saying=""):
        """The status, once it has the phase PropagationFailed, this reason and these words."""
        return self._has(saying, phase="PropagationFailed", reason=reason)

    def _has(self, saying, **fields):
        def reached():
            status = self.status
            matches = all(status.get(name) == value for name, value in fields.items())
            return matches and saying in status.get("message", "") and status

        try:
            return eventually(reached)
        except AssertionError:
            raise AssertionError(f"not {fields} {saying!r}: {self.status}") from None

    def answer(self, cluster, error=None, ready=True, refused=None, **status):
        """Report for a simulated cluster on the copy that its work holds now.

        The copy has failed with the message `error`, or is ready or not. `status` replaces fields
        of its status, and None removes one. `refused` is why the copy could not be created.
        """
        work = eventually(lambda: self.works.get(cluster))
        answer_work(self.kube, work, error, ready, refused, **status)

    def send(self, cluster, annotations=None, terms=None, name=None):
        """Write or rewrite its work in place of a hub, for tests that run no hub controller.

        `annotations` are added to the copy's. With `terms`, a `works.Terms`, the work is marked as
        our hub's and asks for feedback. It grants the agent no right to the Channel.
        """
        original, host = self.get("Subscription", self.name), {HOSTING: self.key}
        marks = original["metadata"].get("annotations", {}) | host | (annotations or {})
        spec = original["spec"] | {"placement": {"local": True}}
        labels, name = original["metadata"].get("labels"), name or self.name
        copy = manifest("Subscription", name, self.namespace, marks, labels, spec=spec)
        spec = {
            "workload": {"manifests": [manifest("Namespace", self.namespace, None, host), copy]}
        }
        if terms:
            about = {"group": OCM, "resource": "subscriptions", "namespace": self.namespace}
            paths = [{"name": key, "path": path} for key, path in works.FEEDBACK_PATHS.items()]
            rules = [{"type": "JSONPaths", "jsonPaths": paths}]
            spec["manifestConfigs"] = [
                {"resourceIdentifier": about | {"name": name}, "feedbackRules": rules}
            ]
        work = manifest(
            "ManifestWork",
            f"{self.namespace}-{self.name}",
            annotations=terms and {works.TERMS: terms.model_dump_json(by_alias=True)},
            labels={HOSTING: ocm.label_value(f"{self.namespace}.{self.name}")},
            spec=spec,
        )
        space = Space(self.kube, cluster)
        if space.get("ManifestWork", work["metadata"]["name"]):
            space.patch("ManifestWork", work["metadata"]["name"], work)
        else:
            space.create(work)


def answer_work(kube, work, error=None, ready=True, refused=None, **fields):
    """Write the status that a work gets once our agent has dealt with its copy."""
    marks = works.copy_in(work)["metadata"]["annotations"]
    reason = "ApplyFailed" if error else "Applied" if ready else "Progressing"
    status = {
        "phase": "Failed" if error else "Subscribed",
        "reason": reason if error else "Applied",
        "message": error or ("applied" if ready else "Not ready (Progressing): starting"),
        "revision": marks.get(f"{OCM}/git-desired-commit"),
        "hubFingerprint": marks.get(f"{OCM}/hub-fingerprint"),
        "conditions": [
            condition("Ready", ready and not error, reason),
            condition("Stalled", bool(error), reason),
        ],
    } | fields
    items = manifests_of(work)
    copy = next(index for index, item in enumerate(items) if item["kind"] == "Subscription")
    live = [
        *items[:copy],
        None if refused else items[copy] | {"status": status},
        *items[copy + 1 :],
    ]
    patch = {"status": work_status(work, live, {copy: refused} if refused else None)}
    metadata = work["metadata"]
    Space(kube, metadata["namespace"]).patch("ManifestWork", f"{metadata['name']}/status", patch)


class Hub(Site):
    """`controller` is None until it is started. `audit` has its requests."""

    def __init__(self, kube, service, front, audit):
        super().__init__(kube, service, front, None)
        self.audit, self._admin_namespaces = audit, list(ADMIN_NAMESPACES)

    @property
    def controller(self):
        return self.reconciler

    def admin(self, name="app"):
        """An app in a new namespace that the controller has as an --admin-namespace."""
        return HubApp(self, self.namespace(self._admin_namespaces.pop(0)).namespace, name)

    def tenant(self, name="app", bound=True, namespace=None):
        """With `bound`, its namespace is bound to a cluster set that holds every cluster."""
        app = HubApp(self, self.namespace(namespace).namespace, name)
        if bound:
            self.cluster_set(EVERY_CLUSTER, selector={})
            app.bind()
        return app

    def cluster_set(self, name, selector=None):
        """Without a label selector, it holds the clusters that have joined with `cluster_set`."""
        chooser = {"selectorType": "ExclusiveClusterSetLabel"}
        if selector is not None:
            chooser = {"selectorType": "LabelSelector", "labelSelector": selector}
        if not self.state.get("ManagedClusterSet", name):
            self.state.create(
                manifest("ManagedClusterSet", name, spec={"clusterSelector": chooser})
            )

    def join(self, *names, labels=None, cluster_set=None, **status):
        """Register available clusters. `status` has more fields, such as `allocatable`."""
        labels = dict(labels or {})
        labels |= {f"{ocm.CLUSTER_GROUP}/clusterset": cluster_set} if cluster_set else {}
        types = ("HubAcceptedManagedCluster", "ManagedClusterJoined", AVAILABLE)
        for name in names:
            if not self.state.get("Namespace", name):
                self.namespace(name)
            spec = {"hubAcceptsClient": True}
            self.state.create(manifest("ManagedCluster", name, labels=labels, spec=spec))
            self.report(name, **{"conditions": [condition(type) for type in types], **status})

    def report(self, cluster, **status):
        """Change fields of a ManagedCluster's status."""
        self.state.patch("ManagedCluster", f"{cluster}/status", {"status": status})

    def label(self, cluster, labels):
        """None removes a label."""
        self.state.patch("ManagedCluster", cluster, {"metadata": {"labels": labels}})

    def taint(self, cluster, key="unreachable"):
        """Mark a cluster `unreachable` or `unavailable`, as OCM does. None says that it is back."""
        available = condition(AVAILABLE) | {
            "status": {"unreachable": "Unknown", "unavailable": "False", None: "True"}[key]
        }
        conditions = self.state.get("ManagedCluster", cluster)["status"]["conditions"]
        others = [found for found in conditions if found["type"] != AVAILABLE]
        self.report(cluster, conditions=[*others, available])
        taint = {"key": f"{ocm.CLUSTER_GROUP}/{key}", "effect": "NoSelect"}
        taint["timeAdded"] = available["lastTransitionTime"]
        self.state.patch("ManagedCluster", cluster, {"spec": {"taints": [taint] if key else None}})

    def remove(self, cluster):
        """Delete a ManagedCluster. Its namespace and its works stay."""
        self.state.delete("ManagedCluster", cluster)

    def everywhere(self, kind, **params):
        """The objects of a `Kind` in all namespaces. There are none if its CRD is missing."""
        response = self.kube.http.get(self.kube.url + kind.collection(), params=params)
        assert response.status_code in (200, 404), response.text
        return response.json()["items"] if response.ok else []

    def writes(self):
        """What the controller has written since the last call, but for its Lease and reviews."""
        return [
            Write(
                event["verb"],
                "/".join(filter(None, [about["resource"], about.get("subresource")])),
                about.get("namespace", ""),
                about.get("name", ""),
            )
            for event in self.audit.events()
            if event["verb"] in WRITES
            and (about := event["objectRef"])["resource"]
            not in {*NOT_OBJECTS, "subjectaccessreviews"}
        ]

    def tidy(self, kept_clusters):
        """Remove what a test has made, but for namespaces, Channels and Secrets."""
        if self.controller and self.controller.process.poll() is None:
            # A controller that has let go of its Subscriptions writes nothing in the next test.
            with suppress(AssertionError):
                eventually(self._withdrawn, 15)
        self.forget_subscriptions()
        self.purge(*reversed(crds.KINDS.values()), kept_clusters=kept_clusters)

    def purge(self, *kinds, kept_clusters=()):
        """Delete all objects of each `Kind`, whatever their finalizers."""
        for kind in kinds:
            eventually(lambda kind=kind: not self._purge(kind, kept_clusters))

    def _withdrawn(self):
        subscriptions = self.everywhere(SUBSCRIPTION)
        for item in subscriptions:
            self.kube.http.delete(self._url(SUBSCRIPTION, item))
        for work in self.everywhere(ocm.WORK):
            if "deletionTimestamp" in work["metadata"]:
                self._unblock(ocm.WORK, work)
        return not subscriptions

    def _purge(self, kind, kept_clusters):
        kept = kept_clusters if kind == ocm.MANAGED_CLUSTER else ()
        items = [item for item in self.everywhere(kind) if item["metadata"]["name"] not in kept]
        for item in items:
            self.kube.http.delete(self._url(kind, item))
            if item["metadata"].get("finalizers"):
                self._unblock(kind, item)
        return items

    def _unblock(self, kind, item):
        patch = {"metadata": {"finalizers": None}}
        self.kube.http.patch(self._url(kind, item), json=patch, headers=_MERGE)

    def _url(self, kind, item):
        metadata = item["metadata"]
        return self.kube.url + kind.path(metadata.get("namespace", ""), metadata["name"])
