import pytest
from dulwich.objects import Blob

from tests.servers.git import GitServer, Link, Submodule, git, raw_tree
from tests.support.objects import basic, cm, request
from tests.support.web import trust

LOGIN = {"user": "ann", "accessToken": "token"}


def library(server, name="lib"):
    return server.repository({"lib.yaml": cm("lib")}, name=name)


def test_links_inside_the_repository_are_followed(service, server):
    repository = server.repository(
        {
            "app/file.yaml": Link("../shared/one.txt"),
            "app/folder": Link("../shared/more"),
            "shared/one.txt": cm("one"),
            "shared/more/two.yaml": cm("two"),
            "stray.yaml": Link("/outside.yaml"),
        }
    )
    body = repository.request(at={"git-path": "app"})
    assert service.resolve(body).data == {"one": "1", "two": "1"}
    repository.commit({"shared/one.txt": cm("one", "2")})
    assert service.resolve(body).data == {"one": "2", "two": "1"}


@pytest.mark.parametrize("target", ["/outside.yaml", "../outside.yaml", "stray.yaml"])
def test_a_link_that_leaves_is_refused_if_it_is_read(service, server, target):
    repository = server.repository({"app.yaml": cm("app"), "stray.yaml": Link(target)})
    assert "stray.yaml" in service.refusal(repository.request(), "InvalidManifest")


def test_old_modes_and_names_that_are_not_utf8(service, server):
    repository = server.repository()
    one, two = (repository.add(Blob.from_string(cm(name).encode())) for name in ("one", "two"))
    inner = raw_tree(repository, (b"100755 two.yaml", two))
    rows = [(b"100644 caf\xe9.txt", one), (b"040000 folder", inner), (b"100664 one.yaml", one)]
    repository.commit_tree(raw_tree(repository, *rows).encode())
    assert service.resolve(repository.request()).data == {"one": "1", "two": "1"}


@pytest.mark.parametrize("names", [(b"a.yaml", b"a.yaml"), (b"..", b"a.yaml")])
def test_names_that_no_folder_can_hold_are_refused(service, server, names):
    repository = server.repository()
    blobs = (repository.add(Blob.from_string(cm(name).encode())) for name in ("one", "two"))
    rows = zip((b"100644 " + name for name in names), blobs, strict=True)
    repository.commit_tree(raw_tree(repository, *rows).encode())
    service.refusal(repository.request(), "InvalidManifest")


@pytest.mark.parametrize(
    ("suffix", "url", "name"),
    [
        ("", "../lib", "team/lib"),
        ("/", "../lib.git", "team/lib"),
        ("", "../../other/lib", "other/lib"),
        ("", "./lib", "team/app.git/lib"),
        ("", "{server}/lib", "lib"),
    ],
)
def test_submodule_urls(service, server, suffix, url, name):
    submodule = Submodule(url.format(server=server.url), library(server, name).head())
    repository = server.repository({"vendor/lib": submodule}, name="team/app")
    assert service.resolve(request("Git", repository.url + suffix)).data == {"lib": "1"}


def test_a_submodule_stays_at_its_commit_and_may_hold_another(service, server):
    inner = library(server)
    outer = server.repository({"lib": Submodule("../lib", inner.head())}, name="outer")
    repository = server.repository({"outer": Submodule("../outer", outer.head())})
    moved = inner.commit({"lib.yaml": cm("lib", "2")})
    body = repository.request(at={"git-path": "outer/lib"})
    assert service.resolve(body).data == {"lib": "1"}
    repository.commit(
        {"outer": Submodule("../outer", outer.commit({"lib": Submodule("../lib", moved)}))}
    )
    assert service.resolve(body).data == {"lib": "2"}


def test_a_submodule_is_fetched_only_when_it_is_reached(service, server, start):
    other = start(GitServer)
    lib = library(other)
    repository = server.repository({"app/a.yaml": cm("a"), "lib": Submodule(lib.url, lib.head())})
    assert service.resolve(repository.request(at={"git-path": "app"})).data == {"a": "1"}
    assert other.calls == []
    repository.commit({"app/lib.yaml": Link("../lib/lib.yaml")})
    assert service.resolve(repository.request(at={"git-path": "app"})).data == {
        "a": "1",
        "lib": "1",
    }


def test_only_submodules_of_the_same_origin_get_the_channels_settings(service, start):
    home = start(GitServer, tls=True, authorization=basic("ann", "token"))
    other = start(GitServer)
    near, far = library(home), other.repository({"far.yaml": cm("far")})
    modules = {"near": Submodule("../lib", near.head()), "far": Submodule(far.url, far.head())}
    body = home.repository(modules).request(credentials=LOGIN, config=trust())
    assert service.resolve(body).data == {"lib": "1", "far": "1"}
    assert {call.headers["Authorization"] for call in other.calls} == {None}


def test_the_user_in_the_url_goes_with_the_token_to_the_same_origin(service, start):
    home = start(GitServer, authorization=basic("x-token-auth", "token"))
    lib = library(home)
    base = home.repository({"kustomization.yaml": "resources: [b.yaml]", "b.yaml": cm("b")}, "base")
    overlay = {"overlay/kustomization.yaml": f"resources: ['{base.url}']"}
    url = home.repository({"lib": Submodule(lib.url, lib.head())} | overlay).url
    body = request("Git", url.replace("//", "//x-token-auth@"), credentials={"password": "token"})
    assert service.resolve(body).data == {"lib": "1", "b": "1"}


@pytest.mark.parametrize(
    "text",
    [
        '[Submodule "x"]\nPath = lib\nURL = ../lib\n',
        '\ufeff[submodule "x"]\r\n\tpath = lib\r\n\turl = "../lib" ; note\r\n',
        "[submodule.x] path = lib\nurl = ../\\\nlib\nshallow\n",
        '[submodule "x"]\npath = lib\n[submodule "y"]\npath = y\n[submodule "x"]\nurl = ../lib',
    ],
)
def test_gitmodules_is_read_as_by_git(service, server, tmp_path, text):
    (tmp_path / ".gitmodules").write_bytes(text.encode())
    assert git(tmp_path, "config", "-f", ".gitmodules", "submodule.x.url") == "../lib"
    files = {"lib": Submodule("", library(server).head()), ".gitmodules": text}
    assert service.resolve(server.repository(files).request()).data == {"lib": "1"}


def test_a_private_submodule_in_the_cache_is_not_served_to_others(service, start, server):
    private = library(start(GitServer, authorization=basic("ann", "token")))
    service.resolve(private.request(credentials=LOGIN))
    repository = server.repository({"lib": Submodule(private.url, private.head())})
    service.refusal(repository.request(maxAgeSeconds=3600), "SourceAuthFailed")


@pytest.mark.parametrize(
    ("gitmodules", "code", "words"),
    [
        ("", "InvalidManifest", "with no URL"),
        ("[submodule", "InvalidManifest", ".gitmodules"),
        ("[include]\npath = {included}", "InvalidManifest", "with no URL"),
        ('[submodule "x"]\npath = lib\nurl = ../../elsewhere', "InvalidManifest", "more `..`"),
        ('[submodule "x"]\npath = lib\nurl = {local}', "InvalidRequest", "not the URL of a Git"),
        ('[submodule "x"]\npath = lib\nurl = ../gone', "SourceNotFound", "gone"),
    ],
)
def test_a_submodule_that_cannot_be_had_is_an_error(
    service, server, tmp_path, gitmodules, code, words
):
    lib, included = library(server), tmp_path / "included"
    included.write_text(f'[submodule "x"]\npath = lib\nurl = {lib.url}\n')
    text = gitmodules.format(included=included, local=lib.path)
    files = {"a.yaml": cm("a"), "lib": Submodule("", lib.head()), ".gitmodules": text}
    assert words in service.refusal(server.repository(files).request(), code)
