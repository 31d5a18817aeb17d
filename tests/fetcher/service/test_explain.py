"""`explain`, `explainOnly`, and the reason for a miss in the log."""

import pytest

from tests.servers.git import GitServer, Link, Submodule
from tests.support.objects import chart, cm, under


def paths(source):
    return {it["path"]: (it["kind"], it["read"]) for it in source["paths"]}


def test_inputs_are_each_source_with_its_revision_and_paths(service, git):
    remote = git.repository({"kustomization.yaml": "resources: [r.yaml]", "r.yaml": cm("r")}, "far")
    remote.tag("v1", annotated=True)
    module = git.repository({"m.yaml": cm("m")}, "module")
    repo = git.repository(
        {
            "app/far/kustomization.yaml": f"resources: ['{remote.url}?ref=v1']",
            "app/link.yaml": Link("../shared.yaml"),
            "app/module": Submodule(module.url, module.head()),
            "app/README.md": "",
            "shared.yaml": cm("a"),
            "other/a.yaml": cm("other"),
        }
    )
    body = repo.request(at={"git-path": "app"})
    plain, answer = service.resolve(body), service.resolve(body | {"explain": True})
    assert "inputs" not in plain
    assert (answer["digest"], answer["result"]) == (plain["digest"], plain["result"])
    own, *others = answer["inputs"]
    assert [(it["type"], it["url"], it["ref"], it["revision"]) for it in (own, *others)] == [
        ("git", repo.url, "refs/heads/main", repo.head()),
        ("git", module.url, "", module.head()),
        ("git", remote.url, "refs/tags/v1", remote.head()),
    ]
    assert paths(own).items() >= {
        ("app", ("folder", True)),
        ("app/Chart.yaml", ("absent", False)),
        ("app/README.md", ("file", False)),
        ("app/link.yaml", ("link", True)),
        ("app/module", ("submodule", True)),
        ("shared.yaml", ("file", True)),
    }
    assert "other" not in paths(own)
    assert paths(others[1])["r.yaml"] == ("file", True)

    # A result that is reused tells the new revision, also to a caller who knows its digest.
    head = repo.commit({"other/a.yaml": cm("other", "2")})
    again = service.resolve(body | {"explain": True, "knownDigest": answer["digest"]})
    assert "fwd=stale" in again.headers["Cache-Status"]
    assert (again["result"], again["inputs"]) == (None, [own | {"revision": head}, *others])


def test_every_kind_of_source_is_explained_without_its_login(service, source):
    [found] = service.resolve(source.request(explain=True))["inputs"]
    assert [it["path"] for it in found["paths"] if "digest" in it] == (
        ["Chart.yaml", "templates/main.yaml", "values.yaml"]
        if source.kind == "helm"
        else ["web.yaml"]
    )
    assert "right" not in str(found)


@pytest.mark.parametrize("protocol", [0, 2])
def test_the_default_branch_is_named(service, start, protocol):
    repo = start(GitServer, protocol=protocol).repository({"a.yaml": cm("a")}, default="trunk")
    body = repo.request(explain=True)
    body["channels"][0]["spec"]["pathname"] = repo.url.replace("://", "://u:password@")
    [found] = service.resolve(body)["inputs"]
    assert (found["ref"], found["url"]) == ("refs/heads/trunk", repo.url)


def test_explain_only_reads_the_same_and_renders_nothing(start_service, git):
    files = under("app/web", chart()) | {"app/k/kustomization.yaml": "resources: [a.yaml]"}
    repo = git.repository(files | {"app/k/a.yaml": cm("k"), "app/a.yaml": cm("a"), "app/NOTES": ""})
    service, body = start_service(), repo.request(at={"git-path": "app"}, explainOnly=True)
    first = service.resolve(body)
    assert (first["result"], service.renders) == (None, 0)
    rendered = service.resolve(body | {"explainOnly": False, "explain": True})
    assert (first["inputs"], service.renders) == (rendered["inputs"], 2)

    repo.commit({"app/NOTES": "unread"})
    assert service.resolve(body)["digest"] == first["digest"]
    repo.commit({"app/a.yaml": cm("a") + "["})
    assert service.resolve(body)["digest"] != first["digest"]

    missing = service.resolve(repo.request(at={"git-path": "app/none/x"}, explainOnly=True))
    assert (missing["result"], missing.warnings) == (None, ["PathNotFound"])
    assert paths(missing["inputs"][0])["app/none"] == ("absent", False)
    assert "exclude" in service.refusal(body | {"inputsOnly": True}, "InvalidRequest")


@pytest.mark.parametrize("partial", [False, True])
def test_explain_paths_describes_the_named_paths(start_service, start, partial):
    files = {"app/a.yaml": cm("a") + "[", "app/link": Link("../base"), "base/b.yaml": cm("b")}
    repo = start(GitServer, filters=partial).repository(files | {"far/deep/c.yaml": cm("c")})
    service = start_service(git_small_bytes=1)
    wanted = ["app/a.yaml", "app/link/b.yaml", "app/none/x", "base/", "far/deep", "../base"]
    body = repo.request(at={"git-path": "gone"}, explainPaths=wanted)
    first = service.resolve(body)
    assert (first["result"], first.warnings) == (None, [])
    assert paths(first["inputs"][0]) == {
        ".": ("folder", False),
        "..": ("absent", False),
        "app": ("folder", False),
        "app/a.yaml": ("file", True),
        "app/link": ("link", False),
        "app/none": ("absent", False),
        "base": ("folder", True),
        "base/b.yaml": ("file", False),
        "far": ("folder", False),
        "far/deep": ("folder", False),
    }

    head = repo.commit({"far/deep/d.yaml": cm("d"), "base/b.yaml": cm("b", "2")})
    same = service.resolve(body)
    assert same["inputs"] == [first["inputs"][0] | {"revision": head}]
    digests = {first["digest"], same["digest"]}
    for change in ({"app/a.yaml": cm("a")}, {"base/new": ""}, {"app/none": ""}):
        repo.commit(change)
        digests.add((answer := service.resolve(body))["digest"])
        assert change.keys() <= paths(answer["inputs"][0]).keys()
    assert len(digests) == 4


@pytest.mark.parametrize("partial", [False, True])
def test_the_log_line_of_a_miss_says_which_input_changed(start_service, start, partial):
    git = start(GitServer, filters=partial)
    base = git.repository({"kustomization.yaml": "resources: [r.yaml]", "r.yaml": cm("r")}, "base")
    files = {"app/k/kustomization.yaml": f"resources: ['{base.url}']", "app/deep/a.yaml": cm("a")}
    repo, service = git.repository(files), start_service(git_small_bytes=1)

    def miss():
        service.post(repo.request(at={"git-path": "app"}))
        return service.lines()[-1].get("miss")

    assert (miss(), miss()) == ({"reason": "NoResult"}, None)
    head = repo.commit({"app/deep/a.yaml": cm("a", "2"), "app/b.yaml": cm("b"), "unread": ""})
    changed = {"reason": "InputChanged", "source": repo.url, "revision": head}
    assert miss() == changed | {"paths": ["app/b.yaml", "app/deep/a.yaml"]}
    head = base.commit({"r.yaml": cm("r", "2")})
    assert miss() == changed | {"source": base.url, "revision": head, "paths": ["r.yaml"]}
    del git.repositories["base"]
    assert miss() == {"reason": "InputFailed", "source": base.url, "code": "SourceNotFound"}
