"""The annotation git-tag-range."""

import pytest

from tests.servers.git import GitServer
from tests.support.holding import hold_on, value_in
from tests.support.objects import basic, cm

TAGS = (
    "v1 v1.2 v1.2.0 1.2.9 v1.9.0 v1.10.0 v1.11.0-rc.1 2.0.0 v2.0.0 3.1 20260101 app/v9.0.0 latest"
)


def release(repo, tag, value=None):
    commit = repo.commit({"a.yaml": cm("a", value or tag)})
    repo.tag(tag, annotated=len(tag) % 2)
    return commit


def following(repo, constraint, **options):
    return repo.request(at={"git-tag-range": constraint, **options.pop("at", {})}, **options)


@pytest.mark.parametrize("protocol", [0, 2])
def test_the_highest_matching_tag_is_taken_and_named(service, start, protocol):
    repo = start(GitServer, protocol=protocol).repository()
    commits = {tag: release(repo, tag) for tag in TAGS.split()}
    repo.commit({"a.yaml": cm("a", "a branch")}, "v1.99.0")
    for constraint, tag in {
        "^1.2": "v1.10.0",
        "v1": "v1.10.0",
        "v1.2": "1.2.9",
        " ~1.2 ": "1.2.9",
        "<=1.2.0": "v1.2.0",
        "^1.0.0-0": "v1.11.0-rc.1",
        "^2": "2.0.0",
        "v2.0.0": "v2.0.0",
        "*": "3.1",
    }.items():
        answer = service.resolve(following(repo, constraint))
        assert (answer["source"]["tag"], answer["source"]["revision"]) == (tag, commits[tag])
        assert (answer.data, answer.warnings) == ({"a": tag}, [])


def test_an_error_names_the_annotation_and_the_cause(service, git):
    repo = git.repository({"a.yaml": cm("a")})
    assert "git-tag-range: 'newest'" in service.refusal(following(repo, "newest"), "InvalidRequest")
    assert "none of its tags is a version" in service.refusal(
        following(repo, "^1"), "RevisionNotFound"
    )
    release(repo, "v0.9.0")
    detail = service.refusal(following(repo, "^1"), "RevisionNotFound")
    assert detail.endswith("git-tag-range '^1'; the highest are v0.9.0")


def test_a_tag_wins_over_it_and_it_wins_over_a_branch(service, git):
    repo = git.repository()
    for tag in ("v1.0.0", "v1.1.0", "v2.0.0"):
        release(repo, tag)
    assert service.resolve(following(repo, "^1", at={"git-branch": "main"})).data == {"a": "v1.1.0"}
    answer = service.resolve(following(repo, "^1", at={"git-tag": "v1.0.0"}))
    assert (answer["source"]["tag"], answer.warnings) == ("v1.0.0", ["SettingIgnored"])
    assert "tag" not in service.resolve(repo.request())["source"]


def test_only_a_new_tag_with_other_content_moves_the_digest_and_ends_a_hold(service, start):
    repo = start(GitServer, authorization=basic("u", "right")).repository()
    body = following(repo, "^1", credentials={"user": "u", "accessToken": "right"})
    release(repo, "v1.0.0", "one")
    digest, pending = service.resolve(body)["digest"], hold_on(service, body)
    release(repo, "v2.0.0")
    release(repo, "v1.1.0", "one")
    answer = service.resolve(body)
    assert (answer["source"]["tag"], answer["digest"]) == ("v1.1.0", digest)
    release(repo, "v1.2.0", "two")
    assert service.resolve(body)["digest"] != digest
    assert value_in(pending) == "two"
    wrong = following(
        repo, "^1", credentials={"user": "u", "accessToken": "no"}, maxAgeSeconds=3600
    )
    service.refusal(wrong, "SourceAuthFailed")
