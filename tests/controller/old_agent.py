"""Leaves on a cluster what Open Cluster Management's own agent would have left."""

import subprocess

import yaml

from tests.controller.harness import HOSTING, Space, crd, manifest, text
from tests.support import programs
from tests.support.objects import OCM

MANAGER = "multicluster-operators-subscription"
CLUSTER_ADMIN = f"{OCM}/cluster-admin"
HELM_RELEASES = f"helmreleases.{OCM}"


def install_old_crds(kube):
    """Small CRDs for the two kinds that only OCM's add-on brings."""
    for kind, plural, version in (
        ("HelmRelease", "helmreleases", "v1"),
        ("SubscriptionStatus", "subscriptionstatuses", "v1alpha1"),
    ):
        item = crd(kind)
        item["metadata"]["name"] = f"{plural}.{OCM}"
        item["spec"] |= {"group": OCM, "names": {"kind": kind, "plural": plural}}
        item["spec"]["versions"][0]["name"] = version
        kube.kubectl("apply", "-f", "-", stdin=text(item))
    kube.kubectl("wait", "--for=condition=Established", "crd", "--all")


def reference_to(owner, **flags):
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **names, **flags}


class OldAgent:
    """Deploys for the Subscription of `app`, which must exist. Stop the reconciler meanwhile."""

    def __init__(self, app, folder):
        self._app, self._folder, self._packages = app, folder, []

    def _space(self, item):
        return Space(self._app.kube, item["metadata"].get("namespace") or self._app.namespace)

    def apply(self, *manifests, **metadata):
        """Create plain objects, and list them."""
        for item in manifests:
            notes = {HOSTING: self._app.key} | item["metadata"].get("annotations", {})
            hosted = item | {"metadata": item["metadata"] | metadata | {"annotations": notes}}
            self._space(item).create(hosted)
            self._sign(item)
        self.list(*manifests)

    def list(self, *manifests):
        """Add these to the SubscriptionStatus, whoever they belong to."""
        self._packages += [
            {"apiVersion": item["apiVersion"], "kind": item["kind"], "phase": "Deployed"}
            | {"namespace": self._space(item).namespace, "name": item["metadata"]["name"]}
            | {"lastUpdateTime": "2025-01-01T00:00:00Z"}
            for item in manifests
        ]
        name = self._app.name.removesuffix("-local")
        self._app.delete("SubscriptionStatus", name)
        self._app.create(
            manifest("SubscriptionStatus", name, statuses={"packages": self._packages})
        )

    def helm(self, *arguments):
        kube = self._app.kube
        env = {"KUBECONFIG": str(kube.kubeconfig), "HOME": str(kube.folder)}
        command = [programs.helm3(), *arguments, "-n", self._app.namespace]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    def write(self, release, files):
        folder = self._folder / self._app.namespace / release
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(content)
        return folder

    def helm_release(self, release, deployed="", **fields):
        """Create the HelmRelease alone."""
        app = self._app
        item = manifest("HelmRelease", release, annotations={HOSTING: app.key}, **fields)
        item["status"] = {"deployedRelease": {"name": release, "manifest": deployed}}
        item["metadata"] |= {
            "finalizers": ["uninstall-helm-release"],
            "ownerReferences": [reference_to(app.get("Subscription", app.name))],
        }
        app.create(item)
        return app.get("HelmRelease", release)

    def install(self, release, files, revisions=1, **fields):
        """Install a chart with the real helm, under a HelmRelease that owns its objects."""
        for _ in range(revisions):
            self.helm("upgrade", "--install", release, self.write(release, files))
        deployed, hooks = (self.helm("get", part, release) for part in ("manifest", "hooks"))
        owner = self.helm_release(release, deployed, **fields)
        reference = reference_to(owner, controller=True, blockOwnerDeletion=True)
        objects = list(filter(None, yaml.safe_load_all(deployed)))
        for item in filter(None, [*objects, *yaml.safe_load_all(hooks)]):
            kind, name = item["kind"], item["metadata"]["name"]
            if not (live := self._space(item).get(kind, name)):
                continue
            is_kept = "helm.sh/resource-policy" in live["metadata"].get("annotations", {})
            if live["metadata"].get("namespace") == self._app.namespace and not is_kept:
                patch = {"metadata": {"ownerReferences": [reference]}}
                self._app.patch(kind, name, patch, manager="helm")
            self._sign(item)
        # OCM lists each of a chart's objects as if it were in the HelmRelease's namespace.
        self.list(*(item | {"metadata": {"name": item["metadata"]["name"]}} for item in objects))
        self.list(owner)

    def _sign(self, item):
        """Make OCM's agent the manager of the object's fields."""
        space, kind, name = self._space(item), item["kind"], item["metadata"]["name"]
        entries = space.get(kind, name)["metadata"]["managedFields"]
        signed = [entry | {"manager": MANAGER} for entry in entries]
        space.patch(kind, name, {"metadata": {"managedFields": signed}})
