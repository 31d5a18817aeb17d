"""A cluster, the service and the reconciler, and what a user does with them."""

import base64
import copy
import hashlib
import itertools
import json
import signal
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import programs
from tests.support.objects import OCM, with_channel
from tests.support.programs import eventually
from tests.support.service import COMMAND, environment
from tests.support.web import Reply, WebServer

HOSTING = f"{OCM}/hosting-subscription"
REFRESH = f"{OCM}/manual-refresh-time"
RBAC = "rbac.authorization.k8s.io/v1"
STATE = "channel-fetcher"
LEASE = "channel-fetcher-reconciler"
ADMIN_NAMESPACES = [f"admin-{number}" for number in range(40)]
"""The reconciler starts with these. `Site.admin` adds more when they are used up."""

_VERSIONS = {
    "v1": (
        "ConfigMap",
        "Event",
        "Namespace",
        "PersistentVolume",
        "PersistentVolumeClaim",
        "Pod",
        "Secret",
        "Service",
        "ServiceAccount",
    ),
    "admissionregistration.k8s.io/v1": ("ValidatingWebhookConfiguration",),
    "apps/v1": ("Deployment",),
    "autoscaling/v2": ("HorizontalPodAutoscaler",),
    "argoproj.io/v1alpha1": ("Application",),
    "authentication.open-cluster-management.io/v1beta1": ("ManagedServiceAccount",),
    "batch/v1": ("Job",),
    "coordination.k8s.io/v1": ("Lease",),
    "apiextensions.k8s.io/v1": ("CustomResourceDefinition",),
    "example.test/v1": ("Widget", "Gadget"),
    RBAC: ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    f"{OCM}/v1": ("Channel", "HelmRelease", "PlacementRule", "Subscription"),
    f"{OCM}/v1alpha1": ("SubscriptionReport", "SubscriptionStatus"),
    f"{OCM}/v1beta1": ("GitOpsCluster",),
    "cluster.open-cluster-management.io/v1": ("ManagedCluster",),
    "cluster.open-cluster-management.io/v1beta1": ("Placement", "PlacementDecision"),
    "cluster.open-cluster-management.io/v1beta2": ("ManagedClusterSet", "ManagedClusterSetBinding"),
    "work.open-cluster-management.io/v1": ("ManifestWork",),
}
_VERSION_OF = {kind: version for version, kinds in _VERSIONS.items() for kind in kinds}
_HEALTHY = (
    "Applied",
    "Paused",
    "TimeWindow",
    "Stale",
    "Secondary",
    "PruningHeld",
    "FieldConflict",
    "DriftBackoff",
    "DependencyNotReady",
    "DependencyNotFound",
)
_UNSCOPED = (
    "Namespace",
    "PersistentVolume",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "ManagedCluster",
    "ManagedClusterSet",
    "ValidatingWebhookConfiguration",
)


def manifest(kind, name, namespace=None, annotations=None, labels=None, **fields):
    given = {"name": name, "namespace": namespace, "annotations": annotations, "labels": labels}
    metadata = {key: value for key, value in given.items() if value}
    return {"apiVersion": _VERSION_OF[kind], "kind": kind, "metadata": metadata, **fields}


def text(*manifests):
    """A file of these objects. In a chart, `{{ }}` may stand in any string; quote with `."""
    return "".join(f"---\n{json.dumps(item, indent=1)}\n" for item in manifests)


def pod_spec(**container):
    return {"containers": [{"name": "main", "image": "example.test/app:1", **container}]}


def deployment(name="web", pod_annotations=None, **container):
    metadata = {"labels": {"app": name}, "annotations": pod_annotations or {}}
    template = {"metadata": metadata, "spec": pod_spec(**container)}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("Deployment", name, spec=spec)


def replicated(replicas=2, name="web", **container):
    item = deployment(name, **container)
    item["spec"]["replicas"] = replicas
    return item


def job(name, **spec):
    template = {"spec": pod_spec() | {"restartPolicy": "Never"}}
    return manifest("Job", name, spec={"template": template, **spec})


def claim(name="data", namespace=None, **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, **spec}
    return manifest("PersistentVolumeClaim", name, namespace, spec=spec)


def hook(item, events, weight=0, policy=None):
    marks = {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight)}
    marks |= {"helm.sh/hook-delete-policy": policy} if policy else {}
    return item | {"metadata": item["metadata"] | {"annotations": marks}}


def binding(kind, name, role, account_namespace, account="default", role_kind="ClusterRole"):
    subject = {"kind": "ServiceAccount", "name": account, "namespace": account_namespace}
    reference = {"apiGroup": RBAC.partition("/")[0], "kind": role_kind, "name": role}
    return manifest(kind, name, subjects=[subject], roleRef=reference)


def crd(kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return manifest("CustomResourceDefinition", f"{plural}.example.test", spec=spec)


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class Space:
    """The objects of one namespace, and those that have none, as an administrator sees them."""

    def __init__(self, kube, namespace):
        self.kube, self.namespace = kube, namespace

    def _call(self, method, kind, name="", body=None, content_type="application/json", **params):
        version = _VERSION_OF[kind]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        scope = "" if kind in _UNSCOPED else f"/namespaces/{self.namespace}"
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        response = self.kube.http.request(
            method,
            f"{self.kube.url}{root}{scope}/{plural}/{name}".rstrip("/"),
            data=body and json.dumps(body),
            headers={"Content-Type": content_type},
            params=params,
            timeout=120,
        )
        if response.status_code == 404 and method in ("GET", "DELETE"):
            return None
        assert response.ok, response.text
        return response.json()

    def get(self, kind, name):
        return self._call("GET", kind, name)

    def list(self, kind):
        return {item["metadata"]["name"]: item for item in self._call("GET", kind)["items"]}

    def create(self, *manifests):
        for item in manifests:
            metadata = {k: v for k, v in item["metadata"].items() if k != "namespace"}
            self._call("POST", item["kind"], body=item | {"metadata": metadata})

    def patch(self, kind, name, patch, manager="tests"):
        content_type = "application/merge-patch+json"
        return self._call("PATCH", kind, name, patch, content_type, fieldManager=manager)

    def identity(self, kind, name):
        """The object's UID and its host, or None if it is gone or being deleted."""
        metadata = (self.get(kind, name) or {"metadata": {"deletionTimestamp": ""}})["metadata"]
        host = metadata.get("annotations", {}).get(HOSTING)
        return None if "deletionTimestamp" in metadata else (metadata["uid"], host)

    def delete(self, kind, name):
        self._call("DELETE", kind, name, propagationPolicy="Background")

    @property
    def data(self):
        """`data.v` of each ConfigMap that has one."""
        found = self.list("ConfigMap").items()
        return {name: item["data"]["v"] for name, item in found if "v" in item.get("data", {})}

    def finish(self, name, succeeded=True):
        """What the Job controller would do, once the Job is there. Returns the Job."""
        found = eventually(lambda: (j := self.get("Job", name)) and not j["status"] and j)
        now = found["metadata"]["creationTimestamp"]
        steps = ("SuccessCriteriaMet", "Complete") if succeeded else ("FailureTarget", "Failed")
        status = {
            "startTime": now,
            "conditions": [{"type": s, "status": "True", "lastTransitionTime": now} for s in steps],
        }
        status |= {"completionTime": now} if succeeded else {}
        return self.patch("Job", f"{name}/status", {"status": status})

    def roll(self, name="web", available=None, stalled=False):
        """What the Deployment controller would report. By default every replica is available."""
        found = eventually(lambda: self.get("Deployment", name))
        wanted = found["spec"]["replicas"]
        count = wanted if available is None else available
        reason = "ProgressDeadlineExceeded" if stalled else "ReplicaSetUpdated"
        status = {
            "observedGeneration": found["metadata"]["generation"],
            **dict.fromkeys(("replicas", "updatedReplicas"), wanted),
            **dict.fromkeys(("readyReplicas", "availableReplicas"), count),
            "conditions": [{"type": "Progressing", "status": str(not stalled), "reason": reason}],
        }
        self.patch("Deployment", f"{name}/status", {"status": status})


class App(Space):
    """One Subscription, and its namespace."""

    def __init__(self, site, namespace, name="app"):
        super().__init__(site.kube, namespace)
        self.site, self.name, self.key = site, name, f"{namespace}/{name}"
        self.record = f"inventory-{hashlib.sha256(self.key.encode()).hexdigest()[:32]}"

    def subscribe(self, source, **options):
        """`source` is a test server or repository, and `options` are those of its `request`."""
        self.create(*self.objects(source, **options))
        return self

    def add_channel(self, source, name="config", **options):
        """Create a further Channel, such as one for values, with a login of the same name."""
        body = with_channel({"channels": [], "references": []}, source.request(**options), name)
        self.create(*body["references"], *body["channels"])

    def beside(self, name):
        """Another Subscription in the same namespace."""
        return App(self.site, self.namespace, name)

    def follow(self, repository, **at):
        """Subscribe to the repository's folder that has this Subscription's name."""
        return self.subscribe(repository, at={"git-path": self.name, **at})

    def pause(self):
        self.edit(labels={"subscription-pause": "true"})
        self.expect("Paused")

    def resume(self):
        self.edit(labels={"subscription-pause": None})

    def objects(self, source, **options):
        request = source.request(name=self.name, **options)
        subscription, [channel] = request["subscription"], request["channels"]
        channel["metadata"]["name"] = self.name
        subscription["spec"] = {
            "placement": {"local": True},
            **subscription["spec"],
            "channel": f"{self.namespace}/{self.name}",
        }
        objects = [*request["references"], channel, subscription]
        for item in objects:
            item["metadata"]["namespace"] = self.namespace
        return objects

    def edit(self, spec=None, **metadata):
        self.patch("Subscription", self.name, {"metadata": metadata, "spec": spec or {}})

    @property
    def status(self):
        return (self.get("Subscription", self.name) or {}).get("status", {})

    def expect(self, reason="Applied", saying="", phase=None):
        """The status's message, once it has this reason and holds these words."""

        def reached():
            status = self.status
            has_reason = status.get("reason") == reason and phase in (None, status["phase"])
            message = status.get("message", "")
            is_outdated = "(Progressing): an edit has yet" in message
            return has_reason and saying in message and not is_outdated and status

        try:
            status = eventually(reached)
        except AssertionError:
            raise AssertionError(f"not {reason} {saying!r}: {self.status}") from None
        assert status["phase"] == (phase or ("Subscribed" if reason in _HEALTHY else "Failed"))
        assert status["lastUpdateTime"]
        return status["message"]

    def reaches(self, condition, saying=""):
        """The status, once this condition is the only true one and its message has these words."""

        def reached():
            status = self.status
            true = [found for found in status.get("conditions", []) if found["status"] == "True"]
            return (
                [c["type"] for c in true] == [condition] and saying in true[0]["message"] and status
            )

        try:
            return eventually(reached)
        except AssertionError:
            raise AssertionError(f"not {condition} {saying!r}: {self.status}") from None

    def versions_since(self, version):
        """Each form that the Subscription has had after this resourceVersion, up to the present."""
        latest, found = self.get("Subscription", self.name)["metadata"]["resourceVersion"], []
        url = f"{self.kube.url}/apis/{OCM}/v1/namespaces/{self.namespace}/subscriptions"
        params = {
            "watch": 1,
            "resourceVersion": version,
            "fieldSelector": f"metadata.name={self.name}",
        }
        with self.kube.http.get(url, params=params, stream=True, timeout=90) as events:
            for line in events.iter_lines(None):
                found.append(json.loads(line)["object"])
                if found[-1]["metadata"]["resourceVersion"] == latest:
                    break
        return found

    def refresh(self):
        mark = str(next(self.site.numbers))
        self.edit(annotations={REFRESH: mark})
        return mark

    def sync(self, reason="Applied"):
        """Have one more pass made. It is over when the reconciler holds a request open again."""
        mark = self.refresh()

        def marked(request):
            return request["subscription"]["metadata"]["annotations"].get(REFRESH) == mark

        eventually(lambda: any(r["waitSeconds"] and marked(r) for r in self.requests))
        return self.expect(reason)

    @property
    def requests(self):
        return self.site.front.requests.get(self.key, [])

    def events(self, reason):
        return [
            event["message"]
            for event in self.list("Event").values()
            if event["reason"] == reason and event["involvedObject"]["name"] == self.name
        ]

    @property
    def inventory(self):
        return json.loads(self.site.state.get("ConfigMap", self.record)["data"]["inventory.json"])

    def write_inventory(self, inventory):
        data = {"inventory.json": json.dumps(inventory)}
        self.site.state.patch("ConfigMap", self.record, {"data": data})

    def unsubscribe(self, wait=True):
        self.delete("Subscription", self.name)
        if wait:
            eventually(lambda: self.get("Subscription", self.name) is None)


class Front(WebServer):
    """Stands before the service, wherever that listens, and notes each Subscription's requests."""

    def __init__(self, service):
        super().__init__()
        self._service, self.requests, self.gates = service, {}, {}

    def answer(self, call):
        body = json.loads(call.body)
        key = "{namespace}/{name}".format(**body["subscription"]["metadata"])
        self.requests.setdefault(key, []).append(body)
        headers = {name: call.headers.get(name, "") for name in ("Authorization", "Content-Type")}
        response = self._service.call("POST", call.path, headers, data=call.body)
        gate, polls_only = self.gates.get(key, (None, True))
        if gate and (body["waitSeconds"] or not polls_only):
            gate.wait(120)
        return Reply(response.status_code, response.content)


class Reconciler(ExitStack):
    """The real command, with the account and the rights that deploy/reconciler gives it."""

    def __init__(self, folder, kube, server, *flags, **settings):
        super().__init__()
        if not Space(kube, STATE).get("Namespace", STATE):
            kube.kubectl("create", "namespace", STATE)
        kube.kubectl("apply", "-k", programs.ROOT / "deploy/reconciler")
        token = kube.kubectl("create", "token", "-n", STATE, "channel-fetcher-reconciler").strip()
        kubeconfig = kube.kubeconfig_for("reconciler", token)
        self._env = environment(folder, **settings) | {"KUBECONFIG": str(kubeconfig)}
        self._command = [COMMAND, "reconcile", "--server", server, *flags]
        self._kube, self.log = kube, folder / "reconciler.log"
        self.log.touch()

    def another(self, log, *flags, via=None, token=None):
        """A second replica with the same flags and these, which writes to the file `log`.

        Enter it to start it. It reaches the API server at the URL `via`, or logs in with `token`.
        """
        replica = copy.copy(self)
        ExitStack.__init__(replica)
        config = json.loads(Path(self._env["KUBECONFIG"]).read_text())
        config["clusters"][0]["cluster"]["server"] = via or self._kube.url
        config["users"][0]["user"] |= {"token": token} if token else {}
        (kubeconfig := log.with_suffix(".kubeconfig")).write_text(json.dumps(config))
        replica._env = self._env | {"KUBECONFIG": str(kubeconfig)}
        replica._command, replica.log = [*self._command, *flags], log
        log.touch()
        return replica

    def logged(self, event):
        """The log's entries for this event. Each term as leader begins with one of `leading`."""
        lines = self.log.read_text().splitlines(keepends=True)
        mark = f'"event":"{event}"'
        return [json.loads(line) for line in lines if mark in line and line.endswith("\n")]

    @property
    def holds_lease(self):
        """Whether the Lease names the process that was started last."""
        started = self.logged("watching")[-1]
        namespace, _, name = started.get("lease", "").partition("/")
        lease = name and Space(self._kube, namespace).get("Lease", name)
        return bool(lease) and lease["spec"].get("holderIdentity") == started["identity"]

    def __enter__(self):
        self.start()
        return self

    def start(self, *flags):
        self._added_flags = flags
        starts = self.log.read_text().count('"watching"')
        command = programs.running([*self._command, *flags], self.log, env=self._env)
        self.process = self.enter_context(command)

        def watching():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().count('"watching"') > starts

        try:
            eventually(watching)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def killed(self, *flags):
        """Down for the block, and then started with these flags added.

        Its Lease is deleted, so that the new process need not wait for that to expire.
        """
        self.process.kill()
        self.close()
        if self.holds_lease:
            namespace, _, name = self.logged("watching")[-1]["lease"].partition("/")
            Space(self._kube, namespace).delete("Lease", name)
        try:
            yield
        finally:
            self.start(*flags)

    def restart(self, *flags):
        with self.killed(*flags):
            pass

    def add_admin_namespaces(self, names):
        """A running reconciler is restarted to read them, and keeps its other flags."""
        self._command += ["--admin-namespace", ",".join(names)]
        if self.process.poll() is None:
            self.restart(*self._added_flags)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Site:
    def __init__(self, kube, service, front, reconciler):
        self.kube, self.service, self.front, self.reconciler = kube, service, front, reconciler
        self.state, self.numbers = Space(kube, STATE), itertools.count()
        self._admin_namespaces = list(ADMIN_NAMESPACES)

    def namespace(self, name=None):
        space = Space(self.kube, name or f"team-{next(self.numbers)}")
        space.create(manifest("Namespace", space.namespace))
        return space

    def admin(self):
        """An app in a new namespace that the reconciler has as an --admin-namespace."""
        if not self._admin_namespaces:
            batch = next(self.numbers)
            self._admin_namespaces = [f"{name}-{batch}" for name in ADMIN_NAMESPACES]
            self.reconciler.add_admin_namespaces(self._admin_namespaces)
        return App(self, self.namespace(self._admin_namespaces.pop(0)).namespace)

    def tenant(self, rights=True):
        """With `rights`, its account may do anything inside its namespace."""
        app = App(self, self.namespace().namespace)
        if rights:
            app.create(binding("RoleBinding", "deployer", "cluster-admin", app.namespace))
            self.await_right(app.namespace, "default", "create", "configmaps")
        return app

    def await_right(self, namespace, account, verb, resource, allowed=True):
        """RBAC takes a moment to see a binding."""
        spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "resourceAttributes": {"namespace": namespace, "verb": verb, "resource": resource},
        }
        url = f"{self.kube.url}/apis/authorization.k8s.io/v1/subjectaccessreviews"
        review = lambda: self.kube.http.post(url, json={"spec": spec}).json()  # noqa: E731
        eventually(lambda: review()["status"]["allowed"] == allowed)

    @contextmanager
    def holding_back(self, app, polls_only=True):
        """During the block, the app's long poll gets no answer, or none of its requests does."""
        gate = threading.Event()
        self.front.gates[app.key] = gate, polls_only
        try:
            yield
        finally:
            gate.set()

    def forget_subscriptions(self):
        """So that one test's Subscriptions do not keep the reconciler busy during the next."""

        def none_left():
            url = f"{self.kube.url}/apis/{OCM}/v1"
            items = self.kube.http.get(f"{url}/subscriptions").json()["items"]
            for item in items:
                path = "{}/namespaces/{namespace}/subscriptions/{name}".format(
                    url, **item["metadata"]
                )
                headers = {"Content-Type": "application/merge-patch+json"}
                self.kube.http.patch(path, json={"metadata": {"finalizers": None}}, headers=headers)
                self.kube.http.delete(path)
            return not items

        eventually(none_left)


def install_crds(kube, *files):
    """Those of deploy/crds, unless files are given."""
    given = [word for file in files for word in ("-f", file)]
    kube.kubectl("apply", *(given or ["-k", programs.ROOT / "deploy/crds"]))
    for plural in ("channels", "subscriptions"):
        eventually(lambda plural=plural: kube.http.get(f"{kube.url}/apis/{OCM}/v1/{plural}").ok)
