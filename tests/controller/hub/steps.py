"""What the tests of the hub controller do again and again."""

from tests.controller.fleet import named
from tests.controller.fleet.clusters import TOKEN
from tests.support.objects import OCM
from tests.support.programs import eventually


def annotation(app, name):
    """One of OCM's annotations in each cluster's copy."""
    return {
        cluster: copy["metadata"]["annotations"].get(f"{OCM}/{name}")
        for cluster, copy in app.copies.items()
    }


def push(app, repository, files):
    """Commit, and tell the service as a Git host's webhook would."""
    commit = repository.commit(files)
    body = {"object_kind": "push", "project": {"git_http_url": repository.url}}
    headers = {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": TOKEN}
    assert app.site.service.call("POST", "/v1/webhook", headers, json=body).ok
    return commit


def restarted(hub, *apps):
    """Kill the controller, and wait until the new one follows the sources of these apps."""
    with hub.controller.killed():
        for app in apps:
            app.requests.clear()
    for app in apps:
        eventually(lambda app=app: any(request["waitSeconds"] for request in app.requests))


def writes_until_now(hub, repository):
    """What the controller has written since `hub.writes()` was last called.

    An app that is placed afterwards shows that the passes before it are over.
    """
    late = hub.admin().subscribe(repository, named("nowhere"))
    eventually(lambda: late.list("SubscriptionReport"))
    return [write for write in hub.writes() if write.namespace != late.namespace]


def deployed(app):
    """The number of clusters that its report counts as deployed. A pass writes that last."""
    report = app.get("SubscriptionReport", app.name)
    return report and int(report["summary"]["deployed"])
