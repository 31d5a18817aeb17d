"""OCI artifacts of manifests. test_gitea.py has those that the real flux pushes."""

import tarfile

import pytest

from tests.servers.charts import ChartServer
from tests.servers.registry import RegistryServer
from tests.support.holding import hold_on, value_in
from tests.support.objects import basic, chart, cm, under

LATEST = {"oci-tag": "latest"}


@pytest.fixture
def registry(start):
    return start(RegistryServer)


def test_the_name_and_the_version_select_the_artifact_and_filter_nothing_in_it(service, registry):
    files = {"a.yaml": cm("a"), "b.json": '{"apiVersion": "v1", "kind": "Namespace"}'}
    digests = {
        tag: registry.push(files | under("db", chart("db", "9.0.0", values=f"v: {tag}")), tag)
        for tag in ("1.0.0", "v1.2.0_b1", "2.0.0", "latest")
    }
    for wanted, tag in [
        (None, "2.0.0"),
        ({"version": "^1"}, "v1.2.0_b1"),
        ({"version": "1.0.0"}, "1.0.0"),
        ({"version": "^2", "annotations": {"digest": digests["1.0.0"]}}, "1.0.0"),
    ]:
        answer = service.resolve(registry.request(spec={"packageFilter": wanted}))
        assert (answer["source"]["revision"], answer.warnings) == (digests[tag], [])
        assert (answer.data, len(answer.ids)) == ({"a": "1", "db": tag}, 3)
        assert answer["source"].get("tag") == (None if "annotations" in (wanted or {}) else tag)


def test_a_path_and_a_label_selector_narrow_it(service, registry):
    labelled = cm("b").replace("metadata:", "metadata:\n  labels: {tier: edge}")
    registry.push({"app/a.yaml": cm("a"), "app/b.yaml": labelled, "c.yaml": cm("c")}, "latest")
    for path, names in [("/app/", ["a", "b"]), ("app/a.yaml", ["a"]), ("", ["a", "b", "c"])]:
        assert list(service.resolve(registry.request(at=LATEST | {"oci-path": path})).data) == names
    spec = {"packageFilter": {"labelSelector": {"matchLabels": {"tier": "edge"}}}}
    assert list(service.resolve(registry.request(at=LATEST, spec=spec)).data) == ["b"]


def test_a_tag_selects_a_chart_too(service, registry):
    digest = registry.publish(chart(version="1.0.0-rc.1"), "latest")
    answer = service.resolve(registry.request(at=LATEST))
    assert (answer["source"]["revision"], answer.data) == (digest, {"web": "default"})
    body = registry.request(at=LATEST | {"oci-path": "templates"})
    assert "is a Helm chart, so the annotation oci-path" in service.refusal(body, "InvalidRequest")


def test_only_other_content_moves_the_digest_and_ends_a_hold(service, start):
    registry = start(RegistryServer, login=basic("u", "right"), tokens=True)
    at = LATEST | {"oci-path": "app"}
    body = registry.request(at=at, credentials={"user": "u", "password": "right"})
    registry.push({"app/a.yaml": cm("a", "one")}, "latest")
    first, pending = service.resolve(body), hold_on(service, body)
    registry.calls.clear()
    again = registry.push({"app/a.yaml": cm("a", "one")}, "latest", created="later")
    assert service.resolve(body)["source"]["revision"] == again != first["source"]["revision"]
    assert [call.path for call in registry.calls if "/blobs/" in call.path] == []
    registry.push({"app/a.yaml": cm("a", "one"), "other.yaml": cm("b")}, "latest")
    assert service.resolve(body)["digest"] == first["digest"]
    registry.push({"app/a.yaml": cm("a", "two")}, "latest")
    assert service.resolve(body)["digest"] != first["digest"]
    assert value_in(pending) == "two"
    wrong = registry.request(at=at, credentials={"user": "u", "password": "no"}, maxAgeSeconds=3600)
    service.refusal(wrong, "SourceAuthFailed")


def test_bad_input_names_the_field_and_the_cause(service, registry):
    link = tarfile.TarInfo("shared")
    link.type, link.linkname = tarfile.SYMTYPE, "base"
    registry.push({"a.yaml": cm("a")}, "latest")
    registry.push({"a.yaml": cm("a"), "": link}, "linked")
    registry.push({"../a.yaml": cm("a")}, "escaping")
    registry.push({"a": "file", "a/b.yaml": cm("b")}, "clashing")
    registry.publish(chart(), "image", media_type="application/vnd.oci.image.layer.v1.tar+gzip")
    for at, code, words in [
        ({}, "ChartNotFound", "in the annotation oci-tag"),
        ({"oci-tag": "typo"}, "ChartNotFound", "has no tag typo"),
        ({"oci-tag": "../x"}, "InvalidRequest", "oci-tag: '../x' is not a tag"),
        ({"oci-tag": "image"}, "ChartNotFound", "`flux push artifact`"),
        ({"oci-tag": "linked"}, "InvalidManifest", "is a link"),
        ({"oci-tag": "escaping"}, "InvalidManifest", "is not a path within the artifact"),
        ({"oci-tag": "clashing"}, "InvalidManifest", "both a file and a folder"),
        (LATEST | {"oci-path": "typo"}, "PathNotFound", "has no path 'typo'"),
        (LATEST | {"oci-path": "../x"}, "InvalidRequest", "leaves the source"),
    ]:
        assert words in service.refusal(registry.request(at=at), code)
    both = registry.request(at=LATEST, spec={"packageFilter": {"version": "^1"}})
    assert "oci-tag and spec.packageFilter.version" in service.refusal(both, "InvalidRequest")


def test_a_damaged_archive_is_refused(service, registry):
    registry.push({"a.yaml": cm("a")}, "latest")
    for path in [path for path in registry.files if "/blobs/" in path]:
        registry.files[path] += b"\0"
    service.refusal(registry.request(at=LATEST), "VerificationFailed")


def test_an_artifact_is_no_dependency_and_an_index_has_no_tags(service, registry, start):
    registry.push({"a.yaml": cm("a")}, "1.0.0", "db")
    needs = f"dependencies: [{{name: db, version: 1.0.0, repository: '{registry.oci_url}'}}]"
    registry.publish(chart(more=needs))
    assert "is not a Helm chart" in service.refusal(registry.request(), "ChartNotFound")
    charts = start(ChartServer)
    charts.publish(chart())
    assert service.resolve(charts.request(at=LATEST)).warnings == ["SettingIgnored"]
