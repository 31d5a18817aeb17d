import pytest

from tests.servers.git import Submodule
from tests.servers.gitea import Gitea
from tests.servers.ssh import key
from tests.support.objects import chart, cm, request, under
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
        config = {"knownHosts": gitea.known_hosts()}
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
