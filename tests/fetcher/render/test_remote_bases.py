import pytest

from fetcher.render.kustomize.remotes import git_folder, names_file
from tests.fetcher.render.reference import at, delivered, kustomization, printed, write
from tests.servers.git import GitServer
from tests.servers.ssh import SshServer, key
from tests.support.objects import basic, cm, under
from tests.support.web import Reply, WebServer, trust

PLAIN = "submodules=false"  # With them, the real kustomize needs a shell's tools on PATH.
LOGIN = {"user": "me", "accessToken": "right"}


def base(value="1"):
    return kustomization(resources=["a.yaml"]) | {"a.yaml": cm("a", value)}


def using(git, *resources, name="app", **fields):
    return git.repository(kustomization(resources=resources, **fields), name)


# These name public servers that a test cannot replace, so they are only parsed.
@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("github.com/o/r/a/b", ("https://github.com/o/r", "", "a/b")),
        ("github.com:o/r?ref=v1", ("https://github.com/o/r", "v1", "")),
        ("git.test/o/r/a?ref=x", ("https://git.test/o/r", "x", "a")),
        ("git.test:8443/o/r//a", ("https://git.test:8443/o/r", "", "a")),
        ("https://git.test/g/sub/r//a?ref=f%2Fx", ("https://git.test/g/sub/r", "f/x", "a")),
        (
            "https://git.test/o/r.github.io/a?ref=1+b",
            ("https://git.test/o/r.github.io", "1+b", "a"),
        ),
        ("https://u@git.test/o/p/_git/r/a?version=1", ("https://u@git.test/o/p/_git/r", "1", "a")),
        ("https://git.test/o/r/a", ("https://git.test/o/r", "", "a")),
        ("git::https://git.test/o/r", ("https://git.test/o/r", "", "")),
        ("https://[::1]:8443/r.git", ("https://[::1]:8443/r.git", "", "")),
        ("ssh://git@git.test:2222/o/r.git//a?ref=x", ("ssh://git@git.test:2222/o/r.git", "x", "a")),
        ("ssh://git@github.com:o/r/a", ("ssh://git@github.com/o/r", "", "a")),
        ("git@git.test:o/r.git/a?version=1&ref=2", ("git@git.test:o/r.git", "2", "a")),
        ("org-1@git.test/o/r/a", ("org-1@git.test:o/r", "", "a")),
        ("git@git.test:/srv/r.git//a", ("git@git.test:/srv/r.git", "", "a")),
        ("https://git.test/o/r/raw/main/a", "file"),
        ("https://git.test/api/v4/projects/1/repository/files/a/raw?ref=main", "file"),
        ("https://git.test/o/r/releases/download/v1/install", "file"),
        ("https://git.test/o/r/a.YAML?ref=x", "file"),
        ("https://files.test/install/latest?namespace=a", "file"),
        ("https://files.test/install", "file"),
        ("https://files.test/a/b/c?file", "file"),
        ("my.app/base/a", None),
        ("../base", None),
    ],
)
def test_url_forms(reference, expected):
    folder = git_folder(reference)
    found = "file" if names_file(reference) else folder and (folder.url, folder.ref, folder.path)
    assert found == expected


def test_each_form_of_ref(service, git):
    library = git.repository(under("deploy", base("first")), "org/lib")
    first = library.tag("v1", annotated=True) and library.head()
    library.commit(under("deploy", base("branch")), "release/1")
    library.commit(under("deploy", base("main")))
    app = git.repository()
    for reference, value in {
        f"{library.url}//deploy": "main",
        f"{library.url}/deploy?ref=v1": "first",
        f"{git.url}/org/lib/deploy?version=v1&timeout=90s": "first",
        f"{git.url}/org/lib//deploy/?ref=release/1": "branch",
        f"git::{library.url}//deploy?ref={first}": "first",
    }.items():
        app.commit(kustomization(resources=[reference]))
        assert service.resolve(app.request()).data == {"a": value}, reference


def test_a_base_over_ssh_uses_the_channels_key(service, start):
    ssh = start(SshServer)
    library = ssh.repository(under("deploy", base()), "lib")
    request = using(ssh, f"{library.url}//deploy?ref=main").request
    assert service.resolve(request(credentials={"sshKey": key("user").private()})).data == {
        "a": "1"
    }


def test_nested_bases_components_and_origins_equal_kustomize_build(service, git, tmp_path):
    inner = git.repository(under("base", base()), "org/inner")
    component = kustomization(kind="Component", configMapGenerator=[{"name": "made"}])
    outer = git.repository(
        under("over", kustomization(resources=["../mid"], namePrefix="outer-"))
        | under("mid", kustomization(resources=[f"{inner.url}//base?ref=main&{PLAIN}", "b.yaml"]))
        | {"mid/b.yaml": cm("b")}
        | under("part", component),
        "org/outer",
    )
    files = kustomization(
        resources=[f"{outer.url}//over?ref=main&{PLAIN}"],
        components=[f"{outer.url}//part?{PLAIN}"],
        buildMetadata=["originAnnotations", "transformerAnnotations"],
    )
    write(tmp_path, files)
    answer = service.resolve(git.repository(files).request())
    assert delivered(answer) == printed(tmp_path, "kustomize", "build")


def test_a_moved_branch_moves_only_the_overlays_that_follow_it(service, git):
    library = git.repository(under("x", base()) | under("y", base()), "lib")
    library.tag("v1")
    ends = {"follows": "x?ref=main", "pinned": "x?ref=v1", "other": "y?ref=main"}
    app = git.repository()
    for name, end in ends.items():
        app.commit(under(name, kustomization(resources=[f"{library.url}//{end}"])))

    def digests():
        return {name: service.resolve(app.request(**at(name)))["digest"] for name in ends}

    before, renders = digests(), service.renders
    library.commit({"x/a.yaml": cm("a", "2")})
    assert [name for name, digest in digests().items() if digest != before[name]] == ["follows"]
    assert service.renders == renders + 1


def test_a_remote_file_is_followed_and_its_query_stays_private(service, git, start):
    web = start(WebServer)
    app = using(git, f"{web.url}/a.yaml?token=quince")
    assert "quince" not in service.refusal(app.request(), "SourceNotFound")
    for value in "12":
        web.files["/a.yaml"] = cm("a", value)
        assert service.resolve(app.request()).data == {"a": value}
    web.files["/a.yaml"] = "a: b: c"
    detail = service.refusal(app.request(), "RenderFailed")
    assert (f"{web.url}/a.yaml" in detail, "quince" in detail) == (True, False)
    assert {call.target for call in web.calls} == {"/a.yaml?token=quince"}


PAGE = "<!DOCTYPE html>\n<pre>\nkind: ConfigMap\n</pre>"


@pytest.mark.parametrize(
    ("path", "served", "value"),
    [
        ("install/latest", cm("a", "file"), "file"),
        ("install/latest?version=1", cm("a", "file"), "file"),
        ("install/latest?ref=v1", cm("a", "file"), "file"),
        ("files/a.git/latest", cm("a", "file"), "file"),
        (f"org/lib/deploy?{PLAIN}", cm("a", "file"), "file"),
        (f"org/lib/gone?ref=main&{PLAIN}", cm("a", "file"), "file"),
        (f"org/lib/deploy?{PLAIN}", None, "base"),
        (f"org/lib/deploy?{PLAIN}", PAGE, "base"),
        (f"org/lib/deploy?{PLAIN}", '{"error": "log in"}', "base"),
        (f"org/lib/raw?{PLAIN}", None, "base"),
        (f"org/lib//a.yaml?{PLAIN}", PAGE, "base"),
    ],
)
def test_a_url_is_a_file_or_a_repository_as_for_kustomize(
    service, git, tmp_path, path, served, value
):
    folders = [under(name, base("base")) for name in ("deploy", "raw", "a.yaml")]
    git.repository(folders[0] | folders[1] | folders[2], "org/lib")
    git.files = {"/" + path.partition("?")[0]: served} if served else {}
    files = kustomization(resources=[f"{git.url}/{path}"])
    write(tmp_path, files)
    answer = service.resolve(git.repository(files).request())
    assert delivered(answer) == printed(tmp_path, "kustomize", "build")
    assert (answer.data, answer.warnings) == ({"a": value}, [])


def test_a_repositorys_page_is_not_fetched_where_the_form_says_enough(service, git):
    library = git.repository(base(), "org/lib")
    for number, url in enumerate([library.url, f"{git.url}/org/lib?ref=main"]):
        assert service.resolve(using(git, url, name=f"app{number}").request()).data == {"a": "1"}
    assert all(call.path.endswith(("/info/refs", "/git-upload-pack")) for call in git.calls)


def test_an_outage_or_an_empty_page_gives_no_other_answer(service, git):
    git.repository(under("deploy", base("base")), "org/lib")
    request = using(git, f"{git.url}/org/lib/deploy").request()
    git.intercept = lambda call: Reply(503) if call.path == "/org/lib/deploy" else None
    service.refusal(request, "SourceUnreachable")
    git.intercept, git.files["/org/lib/deploy"] = lambda call: None, ""
    assert service.resolve(request).data == {"a": "base"}


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        (Reply(404), "SourceNotFound", "/install/latest answered HTTP 404"),
        (Reply(401), "SourceAuthFailed", "/install/latest answered HTTP 401"),
        (Reply(200, PAGE), "InvalidManifest", "perhaps a login page"),
        (Reply(200, ""), "InvalidManifest", "does not begin with a Kubernetes object"),
        (Reply(200, "a: b: c"), "InvalidManifest", "/install/latest:1: mapping values"),
    ],
)
def test_a_url_that_is_neither_names_both_causes(service, git, reply, code, words):
    git.intercept = lambda call: reply if call.path == "/install/latest" else None
    app = using(git, f"{git.url}/install/latest?version=quince")
    detail = service.refusal(app.request(), code)
    assert (words in detail, "As a repository: " in detail, "quince" in detail) == (
        True,
        True,
        False,
    )


def test_a_cycle_shows_its_chain(service, git):
    one, two = f"{git.url}/one.git", f"{git.url}/two.git"
    using(git, two, name="one")
    using(git, one, name="two")
    detail = service.refusal(using(git, one).request(), "RenderFailed")
    assert f"cycle: . -> {one}// -> {two}// -> {one}//" in detail


def test_nesting_is_limited(service, git):
    library = git.repository(under("11", base()), "lib")
    for level in range(11):
        library.commit(under(str(level), kustomization(resources=[f"{library.url}//{level + 1}"])))
    assert service.resolve(library.request(**at("1"))).data == {"a": "1"}
    assert "FETCHER_MAX_NESTING" in service.refusal(library.request(**at("0")), "LimitExceeded")


@pytest.mark.parametrize(
    ("end", "code", "words"),
    [
        ("//gone", "RenderFailed", "lib.git//gone is not a folder"),
        ("//../_source", "RenderFailed", "leaves its repository"),
        ("//escapes", "RenderFailed", "lib.git//escapes: '../../_source/a.yaml' leaves"),
        ("//broken", "RenderFailed", "lib.git//broken"),
        ("?ref=gone", "RevisionNotFound", "gone"),
    ],
)
def test_failures_name_the_base(service, git, end, code, words):
    files = under("escapes", kustomization(resources=["../../_source/a.yaml"]))
    library = git.repository(files | under("broken", kustomization(unknown=1)), "lib")
    detail = service.refusal(using(git, library.url + end).request(), code)
    assert words in detail
    assert "_remote" not in detail


def test_a_cached_base_needs_the_same_access(service, start):
    """The overlay is public, and its base on the same self-signed host is not."""
    git = start(GitServer, tls=True)
    git.intercept = lambda call: (
        Reply(401, headers={"WWW-Authenticate": "Basic"})
        if call.path.startswith("/lib") and call.headers["Authorization"] != basic("me", "right")
        else None
    )
    library = git.repository(base(), "lib")
    app = using(git, f"{library.url}?ref={library.head()}", name="on-private-base")
    assert service.resolve(app.request(credentials=LOGIN, config=trust())).data == {"a": "1"}
    for credentials in (LOGIN | {"accessToken": "wrong"}, None):
        request = app.request(credentials=credentials, config=trust(), maxAgeSeconds=600)
        service.refusal(request, "SourceAuthFailed")


def test_credentials_and_trust_stay_with_their_origin(service, start):
    git = start(GitServer, tls=True, authorization=basic("me", "right"))
    plain, self_signed = start(GitServer), start(GitServer, tls=True)
    plain.files["/b.yaml"] = cm("b")
    app = using(git, plain.repository(base()).url, f"{plain.url}/b.yaml")
    request = app.request(credentials=LOGIN, insecure=True)
    assert service.resolve(request).data == {"a": "1", "b": "1"}
    assert {call.headers.get("Authorization") for call in plain.calls} == {None}
    app.commit(kustomization(resources=[self_signed.repository(base()).url]))
    service.refusal(request, "SourceUntrusted")
