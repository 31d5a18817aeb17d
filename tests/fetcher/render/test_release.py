"""The release that a chart is rendered as: its name, its revision, and the second digest."""

import pytest

from tests.fetcher.render.reference import inline, overriding, run, write
from tests.support.holding import hold
from tests.support.objects import as_yaml, chart, cm, secret


@pytest.mark.parametrize(
    ("name", "uid", "release"),
    [
        ("disk_exporter", "", "disk-exporter"),
        ("MyChart", "0123456789", "mychart-01234"),
        ("a.b--c", "", "a.b--c"),
        (f"{'a' * 24}.{'b' * 9}", "", None),
    ],
)
def test_any_chart_name_gives_a_release_name_that_helm_takes(
    either_helm, git, tmp_path, name, uid, release
):
    files = chart(name, template=cm("web", "{{ .Release.Name }}"))
    request = git.repository(files).request()
    request["subscription"]["metadata"]["uid"] = uid
    given = either_helm[0].resolve(request).data["web"]
    assert given.startswith(release or "a" * 24)
    write(tmp_path / "chart", files)
    assert given.encode() in run(tmp_path, either_helm[1], "template", given, "./chart")


def test_the_revision_is_a_field_and_a_query_parameter(either_helm, git):
    service, repository = (
        either_helm[0],
        git.repository(chart(template=cm("a", "{{ .Release.Revision }}"))),
    )
    assert service.resolve(repository.request()).data == {"a": "1"}
    assert service.resolve(repository.request(releaseRevision=12)).data == {"a": "12"}
    headers, body = {"Content-Type": "application/yaml"}, as_yaml(repository.request())
    response = service.call("POST", "/v1/resolve?releaseRevision=3", headers, data=body)
    assert response.json()["result"]["resources"][0]["manifest"]["data"] == {"v": "3"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"releaseRevision": -1}, "releaseRevision"),
        ({"cluster": {"apiVersionsComplete": True}}, "apiVersions is empty"),
    ],
)
def test_a_revision_or_a_list_that_cannot_be(service, git, fields, words):
    assert words in service.refusal(git.repository(chart()).request(**fields), "InvalidRequest")


FROM_SECRET = {"valuesFrom": {"kind": "Secret", "name": "values"}}
RELABELLED = {
    "sensitive": overriding(FROM_SECRET)
    | {"references": [secret("values", {"values.yaml": "v: a"})]},
    "release": {
        "spec": {
            "packageOverrides": [
                {
                    "packageName": "web",
                    "packageAlias": "b",
                    "packageOverrides": [inline({"v": "a"})],
                }
            ]
        }
    },
}


@pytest.mark.parametrize("field", RELABELLED)
def test_the_result_digest_tells_of_what_the_digest_leaves_out(service, git, field):
    repository = git.repository(chart())
    before = service.resolve(repository.request(**overriding(inline({"v": "a"}))))
    request = repository.request(knownDigest=before["digest"], **RELABELLED[field])
    assert service.resolve(request)["result"] is None
    after = service.resolve(
        request | {"knownResultDigest": before["resultDigest"], "waitSeconds": 300}
    )
    assert (after["digest"], after.manifests) == (before["digest"], before.manifests)
    assert after.resources[0][field] != before.resources[0][field]
    assert service.resolve(request | {"knownResultDigest": after["resultDigest"]})["result"] is None


def test_a_hold_ends_when_only_the_result_digest_moves(service, git):
    repository = git.repository(chart(template=cm("a")))
    before = service.resolve(repository.request())
    pending = hold(
        service, repository.request(knownResultDigest=before["resultDigest"], waitSeconds=300)
    )
    repository.commit(chart("renamed", template=cm("a")))
    after = pending.result().json()
    assert after["digest"] == before["digest"]
    assert after["result"]["resources"][0]["release"]["name"] == "renamed"
