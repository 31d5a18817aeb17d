"""Charts see what they see in `helm install` and `helm upgrade` against a real API server."""

import json
import subprocess

import pytest

from tests.fetcher.render.reference import depending, kustomization, with_crd, write
from tests.servers.kube import Kube
from tests.support.objects import chart, cm, under
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

SEEN = [
    '{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}',
    '{{ .Capabilities.APIVersions.Has "policy/v1" }}',
    '{{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}',
    '{{ has "extensions/v1beta1" .Capabilities.APIVersions }}',
    '{{ with .Capabilities }}{{ .APIVersions.Has "v1" }} {{ .KubeVersion.Minor }}{{ end }}',
    "{{ .Capabilities.KubeVersion }} {{ $.Capabilities.KubeVersion | toJson | b64enc }}",
    "{{ .Capabilities.KubeVersion.GitVersion }} {{ .Capabilities.KubeVersion.String }}",
    "{{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.HelmVersion.Version }}",
    "{{ with .Capabilities }}{{ .KubeVersion }}{{ end }} {{ (.Capabilities).KubeVersion }}",
    "{{ tpl .Values.global.text . }} {{ .Values.global.text | b64enc }}",
    "{{ `{{ .Capabilities.KubeVersion }}` }} {{ .Values.Capabilities.KubeVersion }}",
    "{{ .Release.Revision }} {{ add1 .Release.Revision }} {{ typeOf .Release.Revision }}",
    "{{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Template.BasePath }}",
]
TEXT = '{{ .Capabilities.APIVersions.Has "policy/v1beta1" }} {{ .Capabilities.KubeVersion }}'


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with Kube(tmp_path_factory.mktemp("kube")) as server:
        yield server


@pytest.fixture
def helm(either_helm, kube, tmp_path):
    """Runs the service's helm on a chart, as the release `web` in a namespace of the test's own."""
    namespace = tmp_path.name.replace("_", "-")[-40:]
    env = {"KUBECONFIG": str(kube.kubeconfig), "HOME": str(tmp_path)}

    def upgrade(files):
        write(tmp_path / "chart", files)
        words = ["upgrade", "--install", "web", tmp_path / "chart", "--create-namespace"]
        subprocess.run([either_helm[1], *words, "-n", namespace], env=env, check=True)
        found = json.loads(kube.kubectl("get", "configmaps", "-n", namespace, "-o", "json"))
        return {item["metadata"]["name"]: item["data"]["v"] for item in found["items"]}

    return upgrade


def described(kube):
    rows = (row.split() for row in kube.kubectl("api-resources", "--no-headers").splitlines())
    versions = [*kube.kubectl("api-versions").split(), *(f"{r[-3]}/{r[-1]}" for r in rows)]
    version = kube.http.get(f"{kube.url}/version").json()["gitVersion"]
    return {"kubeVersion": version, "apiVersions": versions, "apiVersionsComplete": True}


def telling(name, more=""):
    values = json.dumps({"global": {"text": TEXT}, "Capabilities": {"KubeVersion": "mine"}})
    return chart(name, template=cm("{{ .Chart.Name }}", " | ".join(SEEN)), values=values, more=more)


def test_revision_and_capabilities_in_every_subchart(either_helm, helm, kube, git):
    files = telling("web", depending({"name": "db", "version": "1.0.0", "alias": "store"}))
    files |= under("charts/db", telling("db") | under("charts/inner", telling("inner")))
    files["charts/db/charts/inner/templates/a/b/c/z.yaml"] = cm("deep", SEEN[0] + SEEN[-2])
    repository, cluster = git.repository(files), described(kube)
    for revision in (1, 2, 3):
        asked = {"cluster": cluster, "releaseRevision": revision, "isUpgrade": revision > 1}
        expected = helm(files)
        assert either_helm[0].resolve(repository.request(**asked)).data == expected
    assert expected.keys() == {"web", "store", "inner", "deep"}
    assert expected["deep"] == "false3 4 int"

    del cluster["apiVersionsComplete"]
    assert either_helm[0].resolve(repository.request(cluster=cluster)).data["deep"] == "true1 2 int"


def test_a_chart_in_a_kustomization_sees_only_the_clusters_apis(either_helm, helm, kube, git):
    files = telling("web") | {"templates/main.yaml": cm("web", " ".join(SEEN[:-2]))}
    repository = git.repository(
        kustomization(helmCharts=[{"name": "web"}]) | under("charts/web", files)
    )
    assert either_helm[0].resolve(repository.request(cluster=described(kube))).data == helm(files)


def unique(kind, request):
    return kind + request.node.callspec.id.title().replace("-", "")


def test_a_chart_sees_its_own_crds_unless_their_chart_is_off(either_helm, helm, kube, git, request):
    kinds = unique("Own", request), unique("Off", request)
    seen = " ".join(f'{{{{ .Capabilities.APIVersions.Has "example.test/v1/{k}" }}}}' for k in kinds)
    needs = depending({"name": "db", "version": "1.0.0", "condition": "on"})
    files = chart(template=cm("web", seen), values='"on": false', more=needs)
    files |= with_crd(kinds[0], "web") | under("charts/db", chart("db") | with_crd(kinds[1], "db"))
    answer = either_helm[0].resolve(git.repository(files).request(cluster=described(kube)))
    assert answer.data == {"web": "true false"}
    # Helm may render before the server's discovery lists a CRD that it has just applied.
    eventually(lambda: helm(files) == answer.data)


@pytest.mark.parametrize("parent", [False, True], ids=["subcharts", "parent"])
def test_of_several_revisions_of_a_crd_helms_is_delivered(
    either_helm, helm, kube, git, request, parent
):
    kind = unique("Twice", request)
    listed = [{"name": name, "version": "1.0.0"} for name in "mza"]
    files = chart(more=depending(*listed[:2], listed[2] | {"alias": "b"}))
    for name in "mza":
        files |= under(f"charts/{name}", chart(name) | with_crd(kind, f"by-{name}"))
    files |= with_crd(kind, "web") if parent else {}
    answer = either_helm[0].resolve(git.repository(files).request())
    helm(files)
    live = json.loads(kube.kubectl("get", "crd", f"{kind.lower()}s.example.test", "-o", "json"))
    [delivered] = [item for item in answer.manifests if item["kind"] == live["kind"]]
    assert delivered["metadata"]["labels"] == live["metadata"]["labels"]
    assert set(answer.warnings) == {"DuplicateReplaced"}
