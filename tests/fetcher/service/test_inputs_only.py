"""Requests with `inputsOnly`, which tell whether a commit changes anything that they read."""

import pytest

from tests.support.objects import chart, cm, under

FILES = {
    **under("app/web", chart(template='{{ fail "not on this cluster" }}')),
    "app/plain.yaml": cm("plain"),
    "app/overlay/kustomization.yaml": "resources: [../../base]",
    "base/kustomization.yaml": "resources: [a.yaml]",
    "base/a.yaml": cm("a"),
    "values/prod.yaml": "v: prod",
}
VALUES = [{"packageName": "web", "packageOverrides": [{"valuesFile": "../../values/prod.yaml"}]}]


def ask(service, repo, **fields):
    spec = {"packageOverrides": VALUES}
    return service.resolve(repo.request(at={"git-path": "app"}, spec=spec, **fields))


def test_nothing_is_rendered(start_service, git):
    service = start_service()
    answer = ask(service, git.repository(FILES), inputsOnly=True)
    assert answer.data == {"plain": "1"}
    skipped = {item["origin"]: item["reason"] for item in answer["result"]["skipped"]}
    assert skipped == {"app/overlay": "inputsOnly", "app/web": "inputsOnly"}
    assert service.renders == 0


@pytest.mark.parametrize(
    ("change", "moves"),
    [
        ({"README.md": "text"}, False),
        ({"values/test.yaml": "v: test"}, False),
        ({"values/prod.yaml": "v: other"}, True),
        ({"base/a.yaml": cm("a", "2")}, True),
        ({"app/web/templates/new.yaml": ""}, True),
        ({"app/plain.yaml": None}, True),
    ],
)
def test_the_digest_moves_with_what_is_read(service, git, change, moves):
    repo = git.repository(FILES)
    before = ask(service, repo, inputsOnly=True)["source"]
    repo.commit(change)
    after = ask(service, repo, inputsOnly=True)["source"]
    assert after["revision"] != before["revision"]
    assert (after["inputsDigest"] != before["inputsDigest"]) == moves


def test_an_ordinary_answer_has_no_such_digest(service, git):
    answer = service.resolve(git.repository({"a.yaml": cm("a")}).request())
    assert "inputsDigest" not in answer["source"]
