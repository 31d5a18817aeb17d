"""Against Open Cluster Management's own files, where a checkout has them beside it."""

import pytest
import yaml

from tests.controller.harness import Space, install_crds, text
from tests.servers.git import GitServer
from tests.servers.kube import Kube
from tests.servers.registry import RegistryServer
from tests.support import programs
from tests.support.objects import basic, chart, cm, overriding, secret
from tests.support.programs import eventually

FILES = programs.ROOT.parent / "shared/data/ocm"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FILES.is_dir(), reason="no OCM files")]


@pytest.fixture(scope="module")
def crd_files():
    return sorted(FILES.glob("crds/apps.*"))


def test_the_examples_are_accepted_unchanged_under_our_crds(start, tmp_path):
    """No reconciler watches this cluster and nothing is stored: the examples name real hosts."""
    kube = start(Kube, tmp_path)
    install_crds(kube)
    documents = (
        d for path in FILES.glob("examples/**/*.yaml") for d in yaml.safe_load_all(path.read_text())
    )
    examples = [d for d in documents if d and d["kind"] in ("Channel", "Subscription")]
    assert len(examples) > 40
    for namespace in {example["metadata"].get("namespace", "default") for example in examples}:
        if not Space(kube, namespace).get("Namespace", namespace):
            kube.http.post(f"{kube.url}/api/v1/namespaces", json={"metadata": {"name": namespace}})
    flags = "--dry-run=server", "--validate=strict", "-o", "jsonpath={.spec}{'\\n'}"
    stored = kube.kubectl("create", "-f", "-", *flags, stdin=text(*examples))
    assert list(map(yaml.safe_load, stored.splitlines())) == [
        example["spec"] for example in examples
    ]


def test_the_reconciler_works_under_ocms_crds(site, git):
    values = [{"valuesFrom": {"kind": "Secret", "name": "values"}}]
    app = site.tenant().subscribe(
        git.repository(chart()),
        spec={"packageOverrides": [{"packageName": "web", "packageOverrides": values}]},
        references=[secret("values", {"values.yaml": "v: one"})],
    )
    app.expect(saying="Applied 1 objects")
    app.patch("Secret", "values", {"stringData": {"values.yaml": "v: two"}})
    eventually(lambda: app.data == {"web": "two"})
    app.unsubscribe()
    assert app.data == {}


def test_they_store_values_channels_patches_tag_ranges_and_artifacts(site, git, start):
    config = start(GitServer, authorization=basic("u", "new")).repository({"prod.yaml": "v: one"})
    repo, app = git.repository(chart()), site.tenant()
    repo.tag("v1.2.3")
    app.add_channel(config, credentials={"user": "u", "accessToken": "old"})
    patch = {"target": {"kind": "ConfigMap"}, "patch": "[{op: add, path: /data/w, value: added}]"}
    values = {"valuesFile": "prod.yaml", "channel": f"{app.namespace}/config", "ref": "main"}
    app.subscribe(repo, spec=overriding(values, {"patches": [patch]}), at={"git-tag-range": "^1.2"})
    app.expect("SourceAuthFailed", f"of Channel {app.namespace}/config")
    app.patch("Secret", "config", {"stringData": {"accessToken": "new"}})
    app.expect(saying=f"at {repo.head()} (tag v1.2.3)")
    assert app.get("ConfigMap", "web")["data"] == {"v": "one", "w": "added"}

    registry = start(RegistryServer)
    digest = registry.push({"prod/a.yaml": cm("a"), "test/b.yaml": cm("b")}, "latest")
    other = site.tenant().subscribe(registry, at={"oci-tag": "latest", "oci-path": "prod"})
    other.expect(saying=digest)
    assert other.data == {"a": "1"}
