"""Takes a snapshot of what the reconciler leaves in a cluster, and restores one elsewhere."""

from tests.controller.harness import App, binding, manifest, text
from tests.release import apps
from tests.support.objects import cm

ADMIN_NAMESPACE = "platform"
_KINDS = ("Channel", "Subscription", "ConfigMap", "Secret", "Deployment", "Job")
_SET_BY_SERVER = ("uid", "resourceVersion", "creationTimestamp", "generation")


class Fleet:
    """The Subscriptions of a record, with their sources and their empty namespaces."""

    def __init__(self, site, git):
        self.site, self.git = site, git
        names = ("installed", "upgraded", "plain", "kustomized", ADMIN_NAMESPACE, "delivered")
        self.apps = {name: App(site, site.namespace(name).namespace) for name in names}
        for name in names[:4]:
            self.apps[name].create(binding("RoleBinding", "deployer", "cluster-admin", name))
            site.await_right(name, "default", "create", "configmaps")
        # Only a Subscription with clusterAdmin can write this object outside its namespace.
        leaf = git.repository({"a.yaml": cm("from-delivered", namespace="plain")}, "delivered")
        # The Channel is no part of this source, since its port would move the digest.
        self.delivered_channel, child = self.apps["delivered"].objects(leaf)
        self.sources = {
            "installed": git.repository(apps.VOLATILE_CHART, "installed"),
            "upgraded": git.repository(apps.VOLATILE_CHART, "upgraded"),
            "plain": git.repository(apps.PLAIN, "plain"),
            "kustomized": git.repository(apps.CHART_IN_KUSTOMIZATION, "kustomized"),
            ADMIN_NAMESPACE: git.repository({"child.yaml": text(child)}, ADMIN_NAMESPACE),
            "delivered": leaf,
        }

    def commit_upgrade(self):
        return self.sources["upgraded"].commit({"values.yaml": "v: upgraded\n"})

    def deploy(self):
        """Have the running reconciler install everything, and upgrade one chart."""
        self.apps["delivered"].create(self.delivered_channel)
        for name, jobs in {
            "installed": ["migrate", "announce"],
            "upgraded": ["migrate", "announce"],
            "plain": ["prepare", "verify"],
            "kustomized": [],
            ADMIN_NAMESPACE: [],
        }.items():
            app = self.apps[name].subscribe(self.sources[name], spec=apps.RELEASE_NAME)
            for job in jobs:
                app.finish(job)
            app.expect()
        self.apps["delivered"].expect()
        upgraded, commit = self.apps["upgraded"], self.commit_upgrade()
        upgraded.refresh()
        upgraded.finish("migrate")
        upgraded.finish("announce")
        upgraded.expect(saying=commit)

    def objects(self):
        """Every object of these apps, with their inventories and stored delete hooks."""
        places = [(app, kind) for app in self.apps.values() for kind in _KINDS]
        places += [(self.site.state, "ConfigMap"), (self.site.state, "Secret")]
        return [
            manifest(kind, name) | item
            for space, kind in places
            for name, item in space.list(kind).items()
        ]

    def snapshot(self):
        objects = self.objects()
        for item in objects:
            for field in _SET_BY_SERVER:
                item["metadata"].pop(field, None)
            if item["kind"] == "Channel":
                item["spec"]["pathname"] = item["spec"]["pathname"].removeprefix(self.git.url)
            elif item["kind"] == "Job":
                _drop_job_uid(item)
        return objects

    def restore(self, snapshot):
        """The reconciler must be down. Statuses and field ownership are restored too."""
        self.commit_upgrade()
        for item in snapshot:
            kind, metadata = item["kind"], item["metadata"]
            if kind == "Channel":
                item["spec"]["pathname"] = self.git.url + item["spec"]["pathname"]
            space, owners = App(self.site, metadata["namespace"]), metadata.pop("managedFields")
            space.create(item)
            if item.get("status"):
                space.patch(kind, f"{metadata['name']}/status", {"status": item["status"]})
            space.patch(kind, metadata["name"], {"metadata": {"managedFields": owners}})


def _drop_job_uid(job):
    """The API server derives a Job's selector from its UID, and refuses that of another."""
    del job["spec"]["selector"]
    for metadata in (job["metadata"], job["spec"]["template"]["metadata"]):
        labels = metadata.get("labels", {})
        metadata["labels"] = {k: v for k, v in labels.items() if not k.endswith("controller-uid")}
