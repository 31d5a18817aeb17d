import pytest
from dulwich.objects import Blob, Tree

from tests.servers.git import GitServer, git
from tests.support.objects import cm, request

SERVERS = {
    "v2": {},
    "v0": {"protocol": 0},
    "v2 without shallow": {"shallow": False},
    "v0 without shallow": {"protocol": 0, "shallow": False},
    "v2 by refs only": {"by_sha": False},
    "v0 by refs only": {"protocol": 0, "by_sha": False},
    "v0 with neither": {"protocol": 0, "by_sha": False, "shallow": False},
}


def version(value):
    return {"app.yaml": cm("app", value)}


@pytest.mark.parametrize("options", SERVERS.values(), ids=SERVERS)
def test_each_annotation_selects_its_own_kind_of_ref(service, start, options):
    repository = start(GitServer, **options).repository(default="trunk")
    names = ["old", "annotated", "light", "nested", "head"]
    commits = {name: repository.commit(version(name)) for name in names}
    commits["branch"] = repository.commit(version("branch"), branch="same")
    repository.commit(version("longer name"), branch="same-but-longer")
    repository.tag("same", annotated=True, sha=commits["annotated"])
    repository.tag("light", sha=commits["light"])
    inner = repository.tag("inner", annotated=True, sha=commits["nested"])
    repository.tag("outer", annotated=True, sha=inner)
    for at, expected in [
        ({}, "head"),
        ({"git-branch": "same"}, "branch"),
        ({"github-branch": "refs/heads/same"}, "branch"),
        ({"git-tag": "same"}, "annotated"),
        ({"git-tag": "light", "git-branch": "same"}, "light"),
        ({"git-tag": "outer"}, "nested"),
        ({"git-desired-commit": commits["old"].upper(), "git-tag": "light"}, "old"),
    ]:
        answer = service.resolve(repository.request(at=at))
        assert (answer.data["app"], answer["source"]["revision"]) == (expected, commits[expected])


@pytest.mark.parametrize("options", SERVERS.values(), ids=SERVERS)
def test_an_old_commit_is_found_and_an_unknown_one_is_not(service, start, options):
    server = start(GitServer, **options)
    repository = server.repository()
    old = repository.commit(version("old"))
    repository.commit(version("new"))
    assert service.resolve(repository.request(at={"git-desired-commit": old})).data == {
        "app": "old"
    }
    for unknown in ("1" * 40, "2" * 40, "3" * 64):
        packs = len(server.packs)
        body = repository.request(at={"git-desired-commit": unknown})
        assert unknown in service.refusal(body, "RevisionNotFound")
        # The history is searched only if the server cannot report a missing commit, and only once.
        may_search = unknown[0] == "1" and server.protocol == 0 and server.by_sha
        assert len(server.packs) == packs + may_search


@pytest.mark.parametrize("options", SERVERS.values(), ids=SERVERS)
def test_force_pushes_and_moved_tags_are_followed(service, start, options):
    repository = start(GitServer, **options).repository()
    first = repository.commit(version("first"))
    for value in ("second", "rewritten", None):
        repository.set_ref("refs/heads/main", first)
        if value:
            repository.commit(version(value))
        repository.tag("stable", annotated=True)
        for at in ({}, {"git-tag": "stable"}):
            assert service.resolve(repository.request(at=at)).data == {"app": value or "first"}


def test_the_ref_of_a_remote_base_may_be_of_any_kind(service, server):
    base = server.repository({"kustomization.yaml": "resources: [app.yaml]"}, name="base")
    old = base.commit(version("tag"))
    base.tag("same", annotated=True)
    base.commit(version("branch"), branch="same")
    base.set_ref("refs/pull/1/head", base.commit(version("pull"), branch="feature/x"))
    repository = server.repository()

    def using(ref):
        repository.commit({"kustomization.yaml": f"resources: ['{base.url}?ref={ref}']"})
        return repository.request()

    refs = {"same": "tag", "refs/heads/same": "branch", "feature/x": "pull", "pull/1/head": "pull"}
    for ref, expected in (refs | {old: "tag", old[:8]: "tag"}).items():
        assert service.resolve(using(ref)).data == {"app": expected}
    service.refusal(using(old[:6]), "RevisionNotFound")
    base.commit(version("named like a commit"), branch=old[:8])
    assert service.resolve(using(old[:8])).data == {"app": "named like a commit"}


def test_a_branch_may_be_any_ref_that_git_fetches(service, either, tmp_path):
    repository = either.repository(version("main"))
    repository.set_ref("refs/pull/7/head", repository.commit(version("pull"), branch="gone"))
    repository.tag("v1", annotated=True, sha=repository.commit(version("tag"), branch="gone"))
    repository.set_ref("refs/heads/gone", None)
    repository.commit(version("impostor"), branch="refs/tags/v1")
    repository.commit(version("branch"), branch="refs/odd")
    git(tmp_path, "init", "-q")
    for name in ("refs/pull/7/head", "pull/7/head", "refs/tags/v1", "refs/odd", "HEAD"):
        git(tmp_path, "fetch", repository.url, name)
        answer = service.resolve(repository.request(at={"git-branch": name}))
        assert answer["source"]["revision"] == git(tmp_path, "rev-parse", "FETCH_HEAD^{commit}")
    body = repository.request(at={"git-branch": "refs/pull/7/head"})
    repository.set_ref("refs/pull/7/head", repository.head())
    assert service.resolve(body).data == {"app": "main"}
    repository.set_ref("refs/pull/7/head", None)
    assert "ref 'refs/pull/7/head'" in service.refusal(body, "RevisionNotFound")


@pytest.mark.parametrize(
    ("at", "code", "words"),
    [
        ({"git-branch": "v1"}, "RevisionNotFound", "branch 'v1'"),
        ({"git-branch": "mai"}, "RevisionNotFound", "branch 'mai'"),
        ({"git-tag": "main"}, "RevisionNotFound", "tag 'main'"),
        ({"git-tag": "blob"}, "RevisionNotFound", "not a commit"),
        ({"git-desired-commit": "abc1234"}, "RevisionNotFound", "no commit abc1234"),
        ({"git-desired-commit": "abc"}, "InvalidRequest", "4 to 40"),
        ({"git-desired-commit": "main"}, "InvalidRequest", "4 to 40"),
        ({"git-branch": "main\nref-prefix x"}, "InvalidRequest", "branch"),
        ({"git-branch": "x" * 70_000}, "InvalidRequest", "branch"),
    ],
)
def test_what_names_no_commit_is_refused(service, either, at, code, words):
    repository = either.repository(version("1"))
    repository.tag("v1")
    repository.tag("blob", sha=repository.add(Blob.from_string(b"no commit")))
    assert words in service.refusal(repository.request(at=at), code)


def test_a_repository_with_no_default_branch_says_so(service, either):
    repository = either.repository()
    assert "is empty" in service.refusal(repository.request(), "RevisionNotFound")
    repository.commit(version("1"), branch="other")
    assert "name a branch" in service.refusal(repository.request(), "RevisionNotFound")


def test_a_commit_with_no_files_is_an_empty_result(service, either):
    repository = either.repository()
    repository.commit_tree(repository.add(Tree()).encode())
    service.refusal(repository.request(), "EmptyResult")
    assert service.resolve(repository.request(allowEmpty=True)).resources == []


def test_a_branch_name_may_be_any_text(service, either):
    repository = either.repository(version("main"))
    repository.commit(version("other"), branch="größe/名前#1")
    assert (
        service.resolve(repository.request(at={"git-branch": "größe/名前#1"})).data["app"]
        == "other"
    )


@pytest.mark.parametrize("forced", [False, True], ids=["push", "force push"])
def test_a_branch_may_move_between_look_up_and_fetch(service, start, forced):
    server = start(GitServer, protocol=0, by_sha=False)
    repository = server.repository()
    first, seen = repository.commit(version("first")), repository.commit(version("seen"))

    def push_once(call):
        if call.method == "POST" and repository.head() == seen:
            repository.set_ref("refs/heads/main", first if forced else seen)
            repository.commit(version("later"))

    server.intercept = push_once
    answer = service.resolve(repository.request())
    expected = ("later", repository.head()) if forced else ("seen", seen)
    assert (answer.data["app"], answer["source"]["revision"]) == expected
    assert repository.head() != seen


def test_sha256_repositories_work(service, either, tmp_path):
    repository = either.repository()
    repository.path = tmp_path / ".git"
    git(tmp_path, "init", "-q", "--object-format=sha256", "-b", "main")
    for value in ("first", "second"):
        (tmp_path / "app.yaml").write_text(cm("app", value) + "# padding\n" * 50)
        git(tmp_path, "add", "app.yaml")
        git(
            tmp_path, "-c", "user.name=T", "-c", "user.email=t@example.test", "commit", "-qm", value
        )
        answer = service.resolve(repository.request())
        head = git(tmp_path, "rev-parse", "@")
        assert (answer.data["app"], answer["source"]["revision"]) == (value, head)
    for digits in (head[:8], head[:40]):
        answer = service.resolve(repository.request(at={"git-desired-commit": digits}))
        assert answer["source"]["revision"] == head


@pytest.mark.parametrize(
    "form", ["{path}", "file://{path}", "app", "git://{host}/app", "ftp://{host}/app"]
)
def test_only_network_urls_are_accepted(service, server, form):
    url = form.format(path=server.repository(version("1")).path, host=f"127.0.0.1:{server.port}")
    service.refusal(request("Git", url), "InvalidRequest")
