import hashlib

import pytest
from dulwich.objects import Blob, Commit, ShaFile

from tests.servers.git import GitServer, git
from tests.support.objects import cm
from tests.support.web import Reply


def version(value):
    return {"app.yaml": cm("app", value)}


def at(repository, digits, **options):
    return repository.request(at={"git-desired-commit": digits}, **options)


def twin(repository, id, kind, text):
    """Add an object of this class, with a number after the text, that shares four digits."""
    for number in range(3_000_000):
        content = text + b"%d" % number
        whole = b"%b %d\0%b" % (kind.type_name, len(content), content)
        if hashlib.sha1(whole).hexdigest()[:4] == id[:4]:
            return repository.add(ShaFile.from_raw_string(kind.type_num, content))
    raise AssertionError("no twin")


@pytest.mark.parametrize("filters", [False, True], ids=["whole", "filtered"])
@pytest.mark.parametrize(
    "options", [{}, {"protocol": 0}, {"protocol": 0, "by_sha": False, "shallow": False}], ids=str
)
def test_an_abbreviation_names_the_commit_that_git_finds(service, start, options, filters):
    repository = start(GitServer, **options).repository()
    if filters:
        repository.allow_filters()
    old = repository.commit(version("old"))
    side = repository.commit(version("side"), branch="side")
    tagged = repository.commit(version("tagged"), branch="gone")
    tag = repository.tag("v1", annotated=True, sha=tagged)
    repository.tag("key", annotated=True, sha=repository.add(Blob.from_string(b"no commit")))
    repository.set_ref("refs/heads/gone", None)
    repository.commit(version("new"))
    for digits, value in [(old[:8], "old"), (side[:4].upper(), "side"), (tag[:39], "tagged")]:
        answer = service.resolve(at(repository, digits))
        expected = git(repository.path, "rev-parse", f"{digits}^{{commit}}")
        assert (answer.data["app"], answer["source"]["revision"]) == (value, expected)
    later = repository.commit(version("later"))
    assert service.resolve(at(repository, later[:8])).data == {"app": "later"}


def test_only_the_present_history_counts_whatever_is_cached(service, server):
    repository = server.repository(version("1"))
    first = repository.head()
    text = repository.objects[first.encode()].as_raw_string()
    other = twin(repository, first, Commit, text)
    blob = twin(repository, first, Blob, b"")
    repository.tag("blob", sha=blob)
    assert service.resolve(at(repository, first[:4]))["source"]["revision"] == first
    repository.set_ref("refs/heads/other", other)
    with pytest.raises(AssertionError, match="ambiguous"):
        git(repository.path, "rev-parse", f"{first[:4]}^{{commit}}")
    detail = service.refusal(at(repository, first[:4]), "RevisionNotFound")
    assert all(words in detail for words in ("ambiguous", first, other))
    assert service.resolve(at(repository, other[:12]))["source"]["revision"] == other
    repository.set_ref("refs/heads/other", None)
    assert service.resolve(at(repository, first[:4]))["source"]["revision"] == first
    assert "full id" in service.refusal(at(repository, other[:12]), "RevisionNotFound")


def test_the_history_comes_without_files_and_only_once(service, server):
    large = "".join(map(str, range(30_000)))
    repository = server.repository({"old.bin": large})
    repository.allow_filters()
    body = at(repository, repository.commit({"old.bin": None, **version("1")})[:8])
    service.resolve(body)
    assert sum(server.packs) < 2000
    server.calls.clear()
    service.resolve(body)
    assert len(server.calls) == 1
    server.intercept = lambda call: Reply(403)
    service.refusal(body, "SourceAuthFailed")
