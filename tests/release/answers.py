"""Observes what a running service and the command answer: digests, fields and warning codes."""

import json
import re
from contextlib import ExitStack

import yaml

from api.demo import content, seed, servers
from tests.controller.harness import manifest, text
from tests.release import apps
from tests.servers.git import GitServer
from tests.servers.ssh import SshServer
from tests.support.objects import OCM, as_yaml, cm
from tests.support.service import run_command


def examples(service, folder):
    """The digest of each example, and the fields and headers that its answer really has."""
    with servers.running(folder) as addresses:
        login = seed.Login("demo", "demo-password")
        seed.seed(addresses, login, login)
        for name, body in content.subscriptions(addresses).items():
            headers = {"Content-Type": "application/yaml"}
            response = service.call("POST", "/v1/resolve", headers, data=body)
            yield name, response.json()["digest"]
            yield from ((f"header {header.lower()}", True) for header in response.headers)
            yield from _fields("answer", response.json())


def volatile_charts(service):
    with GitServer() as git:
        own, nested = git.repository(apps.VOLATILE_CHART), apps.CHART_IN_KUSTOMIZATION
        requests = {
            "install": own.request(spec=apps.RELEASE_NAME),
            "upgrade": own.request(spec=apps.RELEASE_NAME, isUpgrade=True),
            "in a kustomization": git.repository(nested, "nested").request(),
        }
        for name, request in requests.items():
            answer = service.resolve(request)
            yield name, answer["digest"]
            yield from _fields("answer", answer)


def _fields(name, value):
    if isinstance(value, list):
        for item in value:
            yield from _fields(f"{name}[]", item)
    elif isinstance(value, dict) and not name.endswith(".manifest"):
        for key, item in value.items():
            yield f"{name}.{key}", True
            yield from _fields(f"{name}.{key}", item)


def warning_codes(service, folder):
    """Provokes each warning, since a code that only stands in the source reaches no caller."""
    with ExitStack() as stack:
        git, ssh = stack.enter_context(GitServer()), stack.enter_context(SshServer())
        for request in _doubtful_requests(git, ssh):
            yield from ((code, True) for code in service.resolve(request).warnings)
        for arguments, stdin in _doubtful_commands(git):
            done = run_command(folder, *arguments, "-f", "-", stdin=stdin)
            assert done.returncode == 0, done.stderr
            codes = re.findall(r"^warning: (?:[^:]*/[^:]*: )?(\w+): ", done.stderr, re.MULTILINE)
            yield from ((f"{code}, from {arguments[0]}", True) for code in codes)


def _doubtful_requests(git, ssh):
    removed = {"apiVersion": "batch/v1beta1", "kind": "CronJob", "metadata": {"name": "old"}}
    files = {"a.yaml": cm("a", "1"), "b.yaml": cm("a", "2"), "c.yaml": cm("c", namespace="other")}
    spec = {
        "deny": [{"apiVersion": "v1", "kinds": ["Secret"]}],
        "overrides": [{"clusterName": "edge", "clusterOverrides": []}],
        "timewindow": {"hours": [{"start": "5:00PM", "end": "9:00AM"}]},
    }
    repository = git.repository(files | {"d.json": json.dumps(removed)})
    plain = repository.request(spec=spec, cluster={"kubeVersion": "v1.34.0"})
    plain["channels"][0]["metadata"]["annotations"] = {f"{OCM}/reconcile-rate": "often"}
    yield plain
    ignored = [{"packageName": "web", "packageOverrides": [{"path": "other", "value": 1}]}]
    yield git.repository(apps.VOLATILE_CHART, "chart").request(spec={"packageOverrides": ignored})
    yield ssh.repository({"a.yaml": cm("a")}).request(credentials=ssh.credentials)


def _doubtful_commands(git):
    kept = manifest("Widget", "kept", annotations={"helm.sh/resource-policy": "keep"})
    files = apps.VOLATILE_CHART | {"templates/kept.yaml": text(kept)}
    request = git.repository(files, "work").request(labels={"subscription-pause": "true"})
    yield ["resolve", "-o", "manifestwork", "--cluster", "edge"], as_yaml(request)
    marks = {"ocm-managed-cluster": "edge", "destination-name": "a", "destination-server": "b"}
    application = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {
            "name": "shop",
            "labels": {f"{OCM}/pull-to-ocm-managed-cluster": "true"},
            "annotations": {f"{OCM}/{name}": value for name, value in marks.items()},
        },
        "spec": {"project": "default"},
    }
    yield ["argocd", "pull"], yaml.safe_dump_all([application, manifest("ConfigMap", "other")])
