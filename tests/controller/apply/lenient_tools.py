"""Three ways to apply a manifest, each in a namespace of its own: ours, kubectl's and Helm 3's."""

import asyncio
import copy
import json
import secrets
import subprocess

from controller.kube.api import Api
from controller.kube.config import connect
from controller.kube.kinds import Kind
from controller.kube.lenient import apply_leniently
from tests.controller.apply.lenient_cases import Edit
from tests.controller.harness import RBAC, Space, binding, manifest
from tests.support import programs

MANAGER, TENANT = "channel-fetcher:team/app", "tenant"


class ToolRefused(Exception):
    pass


def allow_tenant(kube):
    """Give the tenant the four verbs that the docs ask for, and no more."""
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "create", "patch", "delete"]}
    subject = {"apiGroup": RBAC.partition("/")[0], "kind": "User", "name": TENANT}
    bound = binding("ClusterRoleBinding", TENANT, TENANT, "") | {"subjects": [subject]}
    Space(kube, "").create(manifest("ClusterRole", TENANT, rules=[rule]), bound)
    question = ("auth", "can-i", "patch", "pods", "--as", TENANT)
    programs.eventually(lambda: kube.kubectl(*question, check=False).returncode == 0)


class Subject:
    """The one object that a history is about."""

    def __init__(self, kube, sample):
        self.kube, self.namespace = kube, f"n{secrets.token_hex(6)}"
        Space(kube, "").create(manifest("Namespace", self.namespace))
        kind = Kind(sample["apiVersion"], sample["kind"], f"{sample['kind'].lower()}s")
        self.path = kind.path(self.namespace, sample["metadata"]["name"])
        self.requests, self.before_request = [], lambda: None

    def read(self):
        response = self.kube.http.get(self.kube.url + self.path)
        return response.json() if response.ok else None

    def play(self, steps, apply):
        for step in steps:
            (self.edit if isinstance(step, Edit) else apply)(step)
        return self.read()

    def edit(self, edit):
        response = self.kube.http.patch(
            f"{self.kube.url}{self.path}?fieldManager=somebody",
            json=edit.patch,
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        )
        assert response.ok, response.text

    def ours(self, item, live=None):
        """Apply as the tenant, with preconditions. `requests` lists the methods that were used."""
        live, item = live or self.read(), copy.deepcopy(item)
        if live:
            item["metadata"] |= {key: live["metadata"][key] for key in ("uid", "resourceVersion")}
        arguments = copy.deepcopy((item, live))
        self.requests = []

        async def note(request):
            self.requests.append(request.method)
            self.before_request()

        async def run():
            pool = connect(self.kube.kubeconfig, None)
            async with pool.acquire() as client:
                client.event_hooks["request"].append(note)
            try:
                return await apply_leniently(Api(pool, TENANT), self.path, item, MANAGER, live)
            finally:
                await pool.aclose()

        applied = asyncio.run(run())
        assert (item, live) == arguments
        return applied

    def kubectl(self, item):
        arguments = ("apply", "-n", self.namespace, "-f", "-")
        _check(self.kube.kubectl(*arguments, stdin=json.dumps(item), check=False))

    def helm(self, item):
        chart = self.kube.folder / self.namespace
        (chart / "templates").mkdir(parents=True, exist_ok=True)
        (chart / "Chart.yaml").write_text("{apiVersion: v2, name: it, version: 1.0.0}")
        (chart / "templates/it.yaml").write_text(f"# YAML\n{json.dumps(item, indent=1)}")
        command = [programs.helm3(), "upgrade", "--install", "it", chart, "-n", self.namespace]
        env = {"KUBECONFIG": str(self.kube.kubeconfig), "HOME": str(self.kube.folder)}
        _check(subprocess.run(command, env=env, capture_output=True, text=True, check=False))


def _check(done):
    if done.returncode:
        raise ToolRefused(done.stderr)


def content(value, key=""):
    """An object without what differs between any two copies of it, or marks the tool."""
    marks = ("kubectl.kubernetes.io/", "meta.helm.sh/", "app.kubernetes.io/managed-by")
    unique = ("uid", "resourceVersion", "generation", "Timestamp", "managedFields", "namespace")
    if key in ("clusterIP", "clusterIPs", "nodePort") or key.endswith("controller-uid"):
        return bool(value)
    if isinstance(value, list):
        return [content(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {
        name: content(item, name)
        for name, item in value.items()
        if not name.startswith(marks) and not name.endswith(unique) and name != "status"
    }
    return {k: v for k, v in kept.items() if v or k not in ("labels", "annotations")}
