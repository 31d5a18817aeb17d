import pytest

from tests.servers.charts import package
from tests.servers.git import Submodule
from tests.servers.gitea import Gitea
from tests.servers.lfs import git_with_lfs, pointer
from tests.servers.ssh import key
from tests.support.objects import basic, chart, cm, request, under
from tests.support.programs import eventually
from tests.support.web import trust

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea"), tls=True, ssh=True) as server:
        server.authorize(key("user").public)
        yield server


@pytest.fixture(params=["https", "ssh"])
def channel(request, gitea):
    """The scheme, a function from a repository's name to its URL, and the channel's options."""
    if request.param == "ssh":
        credentials = {"sshKey": key("user").private("sesame"), "passphrase": "sesame"}
        config = {"knownHosts": gitea.known_hosts(), **trust()}
        return "ssh", gitea.ssh_url, {"credentials": credentials, "config": config}
    credentials = {"user": gitea.user, "accessToken": gitea.token}
    options = {"credentials": credentials, "config": trust()}
    return "https", lambda name: f"{gitea.url}/{gitea.user}/{name}", options


def test_a_private_repository_as_teams_use_it(service, gitea, channel):
    scheme, url, options = channel
    library = {"kustomization.yaml": "resources: [lib.yaml]", "lib.yaml": cm("lib")}
    lib = gitea.repository(library, name=f"lib-{scheme}", private=True)
    overlay = f"namePrefix: my-\nresources: ['{url(f'lib-{scheme}')}?ref=main']"
    files = {
        "plain/app.yaml": cm("app", "old"),
        "lib": Submodule(f"../lib-{scheme}.git", lib.head()),
        "overlay/kustomization.yaml": overlay,
        **under("web", chart()),
    }
    repository = gitea.repository(files, name=scheme, private=True)

    def resolve(**at):
        return service.resolve(request("Git", url(scheme), at=at, **options)).data

    assert resolve() == {"app": "old", "lib": "1", "my-lib": "1", "web": "default"}
    middle = repository.commit({"plain/app.yaml": cm("app", "middle")})
    repository.commit({"plain/app.yaml": cm("app", "tagged")})
    repository.tag("v1", annotated=True)
    repository.commit({"plain/app.yaml": cm("app", "new")})
    lib.commit({"lib.yaml": cm("lib", "2")})
    gitea.push(repository)
    gitea.push(lib)
    assert resolve() == {"app": "new", "lib": "1", "my-lib": "2", "web": "default"}
    assert resolve(**{"git-tag": "v1"})["app"] == "tagged"
    assert resolve(**{"git-desired-commit": middle})["app"] == "middle"
    assert resolve(**{"git-desired-commit": middle[:8]})["app"] == "middle"


def test_a_pull_request(service, gitea):
    repository = gitea.repository(name="proposals")
    repository.commit({"app.yaml": cm("app")})
    repository.commit({"app.yaml": cm("app", "proposed")}, branch="proposal")
    gitea.push(repository)
    api = f"/api/v1/repos/{gitea.user}/proposals"
    # Gitea learns of a pushed branch in the background.
    eventually(lambda: len(gitea.call("GET", f"{api}/branches").json() or ()) == 2)
    gitea.call("POST", f"{api}/pulls", json={"base": "main", "head": "proposal", "title": "Change"})
    body = repository.request(at={"git-branch": "refs/pull/1/head"}, config=trust())
    assert service.resolve(body).data == {"app": "proposed"}


def test_files_that_git_lfs_pushed(service, gitea, channel, tmp_path):
    scheme, url, options = channel
    remote = gitea.repository(name=f"lfs-{scheme}", private=True).url
    login = f"http.extraHeader=Authorization: {basic(gitea.user, gitea.token)}"
    config = [login, f"http.sslCAInfo={gitea.folder / 'ca.pem'}", "lfs.allowincompletepush=true"]
    files = {
        **{f"app/{number}.yaml": cm(f"app{number}") for number in range(7)},
        **under("app/web", chart(values="v: large\n")),
        "app/web/charts/db-1.0.0.tgz": package(chart("db")),
        "lost/app.yaml": pointer(cm("lost")),
    }
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content.encode() if isinstance(content, str) else content)
    for step in [
        ["init", "-b", "main"],
        ["lfs", "track", "*.yaml", "*.tgz"],
        ["add", "."],
        ["commit", "-m", "Add"],
        ["push", remote, "main"],
    ]:
        git_with_lfs(tmp_path, *step, config=config)
    assert git_with_lfs(tmp_path, "show", "@:app/0.yaml") == pointer(cm("app0"))

    def at(path):
        return request("Git", url(f"lfs-{scheme}"), at={"git-path": path}, **options)

    expected = {f"app{number}": "1" for number in range(7)} | {"web": "large", "db": "default"}
    assert service.resolve(at("app")).data == expected
    assert "git lfs push" in service.refusal(at("lost"), "SourceNotFound")


def test_refusals(service, gitea, channel):
    scheme, url, options = channel
    name = f"refusing-{scheme}"
    pinned = {"git-desired-commit": gitea.repository({"a.yaml": cm("a")}, name, True).head()}
    gitea.repository(name=f"empty-{scheme}")
    service.resolve(request("Git", url(name), at=pinned, **options))
    wrong = {"user": gitea.user, "accessToken": "wrong", "sshKey": key("stranger").private()}
    untrusting = {"knownHosts": f"* {key('host').public}"}
    for asked, changes, code in [
        (name, {"at": pinned, "credentials": wrong}, "SourceAuthFailed"),
        (name, {"at": pinned, "credentials": None}, "SourceAuthFailed"),
        (name, {"config": untrusting}, "SourceUntrusted"),
        (name, {"at": {"git-desired-commit": "1" * 40}}, "RevisionNotFound"),
        (f"empty-{scheme}", {}, "RevisionNotFound"),
        ("missing", {}, "SourceNotFound"),
    ]:
        service.refusal(request("Git", url(asked), **options | changes), code)
