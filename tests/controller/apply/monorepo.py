"""Several Subscriptions on the folders of one repository."""

from tests.controller.harness import text
from tests.support.objects import cm

PVC = "PersistentVolumeClaim"
OFF = {"reconcile-rate": "off"}
"""With this annotation a Subscription sees no commit until it is refreshed."""


def pair(site, git, files, kind="tenant", **at):
    """The Subscriptions `a` and `b`, on the folders of those names in one repository."""
    repository = git.repository({"a/own.yaml": cm("of-a"), "b/own.yaml": cm("of-b"), **files})
    space = getattr(site, kind)()
    apps = [space.beside(name).follow(repository, **at) for name in "ab"]
    for app in apps:
        app.expect()
    return repository, *apps


def move(repository, name, source, target, content):
    return repository.commit({f"{source}/{name}.yaml": None, f"{target}/{name}.yaml": content})


def children(root, repository, *names, spec=None):
    """The file in which `root` delivers a Subscription for each of these folders."""
    found = (
        root.beside(name).objects(repository, at={"git-path": name}, spec=spec) for name in names
    )
    return {"root/apps.yaml": text(*(item for objects in found for item in objects))}


BROKEN = "kind: [\napiVersion: v1\n"
RELEASE = {"packageOverrides": [{"packageName": "web", "packageAlias": "web"}]}
