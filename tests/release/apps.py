"""The sources behind the records. Editing one would change its digests: add another instead."""

from tests.controller.harness import deployment, hook, job, manifest, text
from tests.support.objects import chart, cm, under

_RANDOM = "{{ randAlphaNum 16 | lower }}"
_PASSWORD = """
{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
apiVersion: v1
kind: Secret
metadata:
  name: db
stringData:
  password: {{ if $old }}{{ $old.data.password | b64dec }}{{ else }}x{{ randAlphaNum 16 }}{{ end }}
"""
_OBJECTS = (
    manifest("ConfigMap", "web", data={"v": "{{ .Values.v }}", "up": "{{ .Release.IsUpgrade }}"}),
    manifest("ConfigMap", f"named-{_RANDOM}", data={"random": "name"}),
    deployment("web", {"rollme": _RANDOM}),
    hook(job("migrate"), "pre-install,pre-upgrade"),
    hook(job("announce"), "post-install,post-upgrade", policy="hook-succeeded"),
    hook(manifest("ConfigMap", f"hook-{_RANDOM}", data={"random": "hook"}), "pre-install"),
    hook(job("backup"), "pre-delete"),
)

VOLATILE_CHART = chart(template=text(*_OBJECTS)) | {"templates/password.yaml": _PASSWORD}
# A release's default name holds the Subscription's UID, which a restored Subscription lacks.
RELEASE_NAME = {"packageOverrides": [{"packageName": "web", "packageAlias": "web"}]}

PLAIN = {
    "web.yaml": text(deployment("web")),
    "settings.yaml": cm("settings"),
    "prehook/prepare.yaml": text(job("prepare")),
    "posthook/verify.yaml": text(job("verify")),
}

CHART_IN_KUSTOMIZATION = {
    "kustomization.yaml": "helmCharts: [{name: web}]\nnamePrefix: a-\n",
    **under("charts/web", chart(template=text(deployment("web", {"rollme": _RANDOM})))),
}
