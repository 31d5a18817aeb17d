"""What the real tools print, in a form that compares with the service's answers."""

import json
import subprocess

import yaml

from fetcher.formats.yamlio import dump_all
from tests.servers.git import ISOLATED, Link
from tests.support import programs
from tests.support.objects import OCM


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            (folder / path).symlink_to(content.target)
        else:
            (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)


def run(folder, *command):
    path = f"{programs.pinned()}:{programs.git().parent}"
    env = {"PATH": path, "HOME": str(folder / ".home"), **ISOLATED}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def printed(folder, *command):
    documents = filter(None, yaml.safe_load_all(run(folder, *command)))
    return _comparable(item for document in documents for item in document.get("items", [document]))


def delivered(answer):
    return _comparable(r["manifest"] for r in answer.resources + answer["result"]["hooks"])


def _comparable(manifests):
    """Remove what shaping adds: the Subscription's namespace and the hosting annotation."""
    manifests = json.loads(json.dumps(list(manifests)))
    for metadata in (manifest["metadata"] for manifest in manifests):
        if metadata.get("namespace") == "team":
            del metadata["namespace"]
        metadata["annotations"] = metadata.get("annotations") or {}
        metadata["annotations"].pop(f"{OCM}/hosting-subscription", None)
    assert manifests
    return sorted(manifests, key=lambda m: (m["kind"], m["metadata"]["name"]))


def at(path):
    return {"at": {"git-path": path}}


def overriding(*entries, name="web"):
    """The options of a request with these `packageOverrides`."""
    return {"spec": {"packageOverrides": [{"packageName": name, "packageOverrides": entries}]}}


def inline(values):
    return {"path": "spec", "value": values}


def depending(*dependencies):
    """The `dependencies` of a Chart.yaml or a lock file."""
    return f"dependencies: {json.dumps(dependencies)}\n"


def kustomization(**fields):
    return {"kustomization.yaml": dump_all([json.loads(json.dumps(fields))])}


def deployment(name="app", annotation="x"):
    return f"""apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  replicas: 1
  template:
    metadata:
      annotations:
        rollme: "{annotation}"
    spec:
      containers:
      - name: main
        image: app:1
        envFrom:
        - configMapRef:
            name: settings
"""


def with_crd(kind, owner):
    """The `crds/` of a chart. The CRD's label `by` says whose it is."""
    plural, schema = f"{kind.lower()}s", {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return {"crds/a.yaml": f"{crd(plural)}  labels: {{by: {owner}}}\nspec: {json.dumps(spec)}\n"}


def crd(plural):
    return f"""apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {plural}.example.test
"""
