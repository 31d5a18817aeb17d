"""The CRDs of OCM's hub: the real ones if they lie beside the checkout, or else small ones."""

import os

import yaml

from controller.kube import ocm
from controller.kube.kinds import APPLICATION
from tests.support.programs import ROOT, eventually

KINDS = {
    kind.name: kind
    for kind in (
        ocm.MANAGED_CLUSTER,
        ocm.CLUSTER_SET,
        ocm.CLUSTER_SET_BINDING,
        ocm.PLACEMENT,
        ocm.DECISION,
        ocm.PLACEMENT_RULE,
        ocm.WORK,
        ocm.REPORT,
    )
}
_REAL = ROOT.parent / "shared/data/ocm/hub-crds"
_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_REQUIRED_OF_APPLICATIONS = ["status"], ["operation", "phase", "startedAt"]


def _holding(**properties):
    return _OPEN | {"properties": properties}


def small(kind):
    """It accepts any field. As in OCM, the metadata of a work's manifests is validated."""
    schema = _OPEN
    if kind == ocm.WORK:
        manifests = {"type": "array", "items": _OPEN | {"x-kubernetes-embedded-resource": True}}
        schema = _holding(spec=_holding(workload=_holding(manifests=manifests)))
    if kind == APPLICATION:
        sync, state = (_OPEN | {"required": names} for names in _REQUIRED_OF_APPLICATIONS)
        schema = _holding(status=_holding(sync=sync, operationState=state))
    version = {
        "name": kind.api_version.partition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {} if kind in (ocm.REPORT, APPLICATION) else {"status": {}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [version],
        },
    }


def read(file):
    return next(filter(None, yaml.load_all(file.read_text(), yaml.CSafeLoader)))


def definition(name):
    """The CRD of the hub's kind that has this name, such as `Placement`."""
    return definition_of(KINDS[name])


def definition_of(kind):
    file = _REAL / f"{kind.plural}.yaml"
    is_real = file.is_file() and not os.environ.get("SMALL_OCM_CRDS")
    return read(file) if is_real else small(kind)


def install(kube, *definitions):
    """Create these CRDs, and wait until their kinds are served."""
    for crd in definitions:
        url = f"{kube.url}/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        response = kube.http.post(url, json={key: crd[key] for key in crd if key != "status"})
        assert response.ok, response.text
    for spec in (crd["spec"] for crd in definitions):
        version = next(version["name"] for version in spec["versions"] if version["storage"])
        url = f"{kube.url}/apis/{spec['group']}/{version}/{spec['names']['plural']}"
        eventually(lambda url=url: kube.http.get(url).ok)
