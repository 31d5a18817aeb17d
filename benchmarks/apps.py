"""A repository of apps: of every ten, four are plain, three kustomize and three Helm.

A plain app is ten files of one object each, and a kustomize app is an overlay on such a base.
A Helm app is what `helm create` writes. A small app has three of the ten files.
"""

import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from benchmarks import bulk
from tests.support import programs

Kind = Literal["plain", "kustomize", "helm", "small"]
Files = dict[str, str]

COMMITS = 200
_KINDS: tuple[Kind, ...] = (*("plain", "kustomize", "helm") * 3, "plain")

_DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  labels: {labels}
spec:
  replicas: 2
  selector:
    matchLabels: {labels}
  template:
    metadata:
      labels: {labels}
    spec:
      serviceAccountName: {name}
      securityContext:
        runAsNonRoot: true
      containers:
        - name: server
          image: {image}
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            - configMapRef:
                name: {name}
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 256Mi
"""
_SERVICE = """\
apiVersion: v1
kind: Service
metadata:
  name: {name}
  labels: {labels}
spec:
  selector: {labels}
  ports:
    - name: http
      port: 80
      targetPort: http
"""
_CONFIG_MAP = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
  labels: {labels}
data:
  LOG_LEVEL: info
  DATABASE_HOST: {name}-db.example.test
  FEATURES: search,export,audit
"""
_ACCOUNT = """\
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {name}
  labels: {labels}
automountServiceAccountToken: false
"""
_INGRESS = """\
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {name}
  labels: {labels}
spec:
  ingressClassName: public
  tls:
    - hosts:
        - {name}.example.test
      secretName: {name}-tls
  rules:
    - host: {name}.example.test
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {name}
                port:
                  name: http
"""
_AUTOSCALER = """\
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {name}
  labels: {labels}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {name}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
"""
_DISRUPTION_BUDGET = """\
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {name}
  labels: {labels}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {labels}
"""
_NETWORK_POLICY = """\
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {name}
  labels: {labels}
spec:
  podSelector:
    matchLabels: {labels}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: ingress
      ports:
        - port: http
          protocol: TCP
"""
_ROLE = """\
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {name}
  labels: {labels}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
"""
_ROLE_BINDING = """\
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {name}
  labels: {labels}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {name}
subjects:
  - kind: ServiceAccount
    name: {name}
    namespace: team
"""
_OVERLAY = """\
resources:
  - ../../base
labels:
  - pairs:
      environment: production
images:
  - name: {repository}
    newTag: {tag}
patches:
  - target:
      kind: Deployment
    patch: |
      - op: replace
        path: /spec/replicas
        value: 3
"""
_MANIFESTS = {
    "deployment.yaml": _DEPLOYMENT,
    "service.yaml": _SERVICE,
    "configmap.yaml": _CONFIG_MAP,
    "serviceaccount.yaml": _ACCOUNT,
    "ingress.yaml": _INGRESS,
    "hpa.yaml": _AUTOSCALER,
    "pdb.yaml": _DISRUPTION_BUDGET,
    "networkpolicy.yaml": _NETWORK_POLICY,
    "role.yaml": _ROLE,
    "rolebinding.yaml": _ROLE_BINDING,
}
_CHART_NAME = "placeholder-name"


@dataclass(frozen=True)
class App:
    name: str
    kind: Kind

    @property
    def folder(self) -> str:
        """All that it reads."""
        return f"apps/{self.name}"

    @property
    def path(self) -> str:
        return f"{self.folder}/overlays/production" if self.kind == "kustomize" else self.folder

    @property
    def objects(self) -> int:
        return 3 if self.kind in ("helm", "small") else len(_MANIFESTS)

    def files(self, release: int) -> Files:
        """From one release to the next, one file changes."""
        build = {"plain": _plain, "kustomize": _kustomization, "helm": chart, "small": _small}
        files = build[self.kind](self.name, image_tag(release))
        return {f"{self.folder}/{path}": content for path, content in files.items()}


def fleet(count: int = 100) -> list[App]:
    return [App(f"app-{number:04}", _KINDS[number % 10]) for number in range(count)]


def first_of(kind: Kind) -> App:
    return next(app for app in fleet() if app.kind == kind)


def write_history(repository: Any, apps: list[App]) -> None:
    first = {path: text for app in apps for path, text in app.files(0).items()}
    releases = (apps[release % len(apps)].files(release) for release in range(1, COMMITS))
    bulk.import_commits(repository.path, [first, *releases])


def image_tag(release: int) -> str:
    return f"1.{release}.0"


def chart(name: str, tag: str, version: str = "1.0.0") -> Files:
    files = {path: text.replace(_CHART_NAME, name) for path, text in _created_chart().items()}
    files["values.yaml"] = files["values.yaml"].replace('tag: ""', f"tag: {tag}")
    files["Chart.yaml"] = files["Chart.yaml"].replace("version: 0.1.0", f"version: {version}")
    return files


@cache
def _created_chart() -> Files:
    with tempfile.TemporaryDirectory() as home:
        folder = Path(home, _CHART_NAME)
        subprocess.check_output([programs.helm3(), "create", folder], env={"HOME": home})
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_text() for path in files}


def _plain(name: str, tag: str) -> Files:
    labels = f"{{app.kubernetes.io/name: {name}, app.kubernetes.io/part-of: shop}}"
    fields = {"name": name, "labels": labels, "image": f"{_image(name)}:{tag}"}
    return {path: text.format(**fields) for path, text in _MANIFESTS.items()}


def _small(name: str, tag: str) -> Files:
    files = _plain(name, tag)
    return {path: files[path] for path in ("deployment.yaml", "service.yaml", "configmap.yaml")}


def _kustomization(name: str, tag: str) -> Files:
    base = _plain(name, "latest")
    return {
        **{f"base/{path}": content for path, content in base.items()},
        "base/kustomization.yaml": "resources:\n" + "".join(f"  - {path}\n" for path in base),
        "overlays/production/kustomization.yaml": _OVERLAY.format(repository=_image(name), tag=tag),
    }


def _image(name: str) -> str:
    return f"registry.example.test/shop/{name}"
