"""`resolve --local`."""

import json
import re

import pytest

from api.cli.local import WorkingCopies
from api.cli.runner import CommandRunner
from channels.git.local.backend import LOCAL_REF, WORKING_COPY
from fetcher.errors import InvalidRequest
from fetcher.settings import Settings
from tests.servers.git import Link, Submodule
from tests.servers.lfs import ATTRIBUTES, LfsServer
from tests.support.clones import Clone
from tests.support.objects import as_yaml, basic, chart, cm, request, under
from tests.support.service import run_command

LOGIN = {"user": "me", "accessToken": "s3cret"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


def resolve(tmp_path, bodies, *flags):
    text = "".join(map(as_yaml, bodies))
    return run_command(tmp_path, "resolve", "-f", "-", "-o", "json", *flags, stdin=text)


def answers(done):
    assert done.returncode == 0, done.stderr
    return {
        answer["subscription"].removeprefix("team/"): answer for answer in json.loads(done.stdout)
    }


def values(answer):
    manifests = [resource["manifest"] for resource in answer["result"]["resources"]]
    return {manifest["metadata"]["name"]: manifest["data"]["v"] for manifest in manifests}


@pytest.mark.slow
def test_a_working_copy_gives_the_servers_digests_until_it_changes(start, service, tmp_path):
    server = start(LfsServer)
    library = server.repository({"a.yaml": cm("library")}, "library")
    volatile = chart(template=cm("web", "{{ randAlphaNum 9 }}{{ .Files.Get `note` | b64enc }}"))
    large = {"lfs/smudged.yaml": cm("smudged"), "lfs/bare.yaml": cm("bare"), "web/icon.png": "x"}
    files = {
        ".gitattributes": f"lfs/* {ATTRIBUTES}\n*.png {ATTRIBUTES}\n",
        **under("web", volatile | {"note": "two\nlines\n"}),
        "plain/a.yaml": cm("a"),
        "plain/gone.yaml": cm("gone"),
        "plain/link.yaml": Link("../base/a.yaml"),
        "plain/library": Submodule("../library.git", library.head()),
        "base/kustomization.yaml": "resources: [a.yaml]\n",
        "base/a.yaml": cm("base"),
        "remote/kustomization.yaml": f"resources: ['{server.url}/app.git//base']\n",
    }
    repo = server.repository(files | server.keep(large))
    repo.tag("v1")
    clone = Clone.of(repo.url, tmp_path, "-c", "core.autocrlf=true")
    assert (clone.path / "web/note").read_bytes() == b"two\r\nlines\r\n"
    clone.git("config", "filter.lfs.process", "git-lfs filter-process")
    # A file that was written again has to be converted, as the index no longer vouches for it.
    clone.write({"web/note": "two\r\nlines\r\n", "lfs/smudged.yaml": cm("smudged")})
    paths = ("web", "plain", "lfs", "remote")
    bodies = [repo.request(name=path, at={"git-path": path}) for path in paths]
    bodies.append(repo.request(name="pinned", at={"git-path": "base", "git-tag": "v1"}))

    same = answers(resolve(tmp_path, bodies, "--local", clone.path))
    assert [a["digest"] for a in same.values()] == [service.resolve(b)["digest"] for b in bodies]
    assert [a["source"]["revision"] for a in same.values()] == [*["working copy"] * 4, repo.head()]
    assert same["web"]["result"]["resources"][0]["volatile"]

    edits = {"base/a.yaml": cm("base", "2"), "plain/new.yaml": cm("new"), "plain/gone.yaml": None}
    clone.write(edits | {"lfs/smudged.yaml": cm("smudged", "not pushed")})
    changed = answers(resolve(tmp_path, bodies, "--local", clone.path))
    assert values(changed["plain"]) == {"a": "1", "base": "2", "library": "1", "new": "1"}
    assert values(changed["lfs"]) == {"bare": "1", "smudged": "not pushed"}
    unchanged = [name for name in same if same[name]["digest"] == changed[name]["digest"]]
    assert unchanged == ["web", "remote", "pinned"]


def test_only_remote_inputs_need_the_channels_secret(start, tmp_path):
    server = start(LfsServer, authorization=basic("me", "s3cret"))
    library = server.repository({"kustomization.yaml": "resources: [a.yaml]", "a.yaml": cm("lib")})
    url, folder = f"{server.url}/unpushed.git", Clone(tmp_path / "a=b", tmp_path)
    folder.write({"own/a.yaml": cm("a"), "uses/kustomization.yaml": f"resources: [{library.url}]"})
    given = request("Git", url, name="given", at={"git-path": "uses"}, credentials=LOGIN)
    lacking = request(
        "GitHub",
        url,
        name="lacking",
        at={"git-path": "own", "github-branch": "other"},
        spec={"channel": "elsewhere/source", "secondaryChannel": "channels/mirror"},
        credentials=LOGIN,
        config={},
    )
    lacking["channels"][0]["metadata"]["namespace"] = "elsewhere"
    done = resolve(tmp_path, [given, lacking | {"references": []}], "--local", f"{url}=~/a=b")
    assert [values(answer) for answer in answers(done).values()] == [{"lib": "1"}, {"a": "1"}]
    assert done.stderr == ""


def test_nothing_outside_the_copy_is_read(tmp_path):
    clone, url = Clone.new(tmp_path, {"a.yaml": cm("a")}), "https://git.example.test/app"
    Clone(tmp_path / "outside", tmp_path).write({"a.yaml": cm("outside")})
    clone.write({".git/a.yaml": cm("hidden"), "up": Link("../outside"), "in": Link(".git")})
    clone.write({"absolute/a.yaml": Link(f"{tmp_path}/outside/a.yaml")})
    codes = dict.fromkeys(["up", "absolute"], "InvalidManifest")
    codes |= dict.fromkeys(["in", ".git"], "PathNotFound")
    bodies = [request("Git", url, name=path, at={"git-path": path}) for path in codes]
    done = resolve(tmp_path, bodies, "--local", f"{url}={clone.path}")
    assert (done.returncode, done.stdout) == (1, "")
    assert dict(re.findall(r"(?m)^error: team/(\S+): (\w+)", done.stderr)) == codes


def test_one_runner_serves_the_copy_and_the_server(git, tmp_path):
    repo = git.repository({"a.yaml": cm("a", "pushed")})
    (clone := Clone.of(repo.url, tmp_path)).write({"a.yaml": cm("a", "edited")})
    body = repo.request()
    copies = WorkingCopies.from_options([str(clone.path)], None, [body])
    runner = CommandRunner(Settings(cache_dir=tmp_path / "cache"), None, copies=copies)
    both = runner.resolve_all([copies.stand_in(body), body])
    assert [values(answer.model_dump()) for answer in both] == [{"a": "edited"}, {"a": "pushed"}]


def test_the_service_reads_no_folder(service, git, tmp_path):
    repo = git.repository({"a.yaml": cm("a")})
    clone = Clone.of(repo.url, tmp_path)
    for branch in ("main", WORKING_COPY, f"{LOCAL_REF}main"):
        for url in (str(clone.path), f"file://{clone.path}", f"file://localhost{repo.path}"):
            body = request("Git", url, at={"git-branch": branch})
            assert "is not the URL of a Git server" in service.refusal(body, "InvalidRequest")
    body = repo.request(at={"git-branch": WORKING_COPY})
    assert "not a valid Git ref name" in service.refusal(body, "InvalidRequest")


def covered(options, *urls, server=None):
    bodies = [request("Git", url) for url in urls]
    copies = WorkingCopies.from_options(list(map(str, options)), server, bodies)
    return [url for url, body in zip(urls, bodies, strict=True) if copies.covers(body)]


@pytest.fixture
def clone(tmp_path):
    made = Clone.new(tmp_path, {"sub/a": "1"})
    made.git("remote", "add", "origin", "short:team/app")
    made.git("remote", "add", "fork", "https://me:s3cret@fork.test:8443/app.git?token=s3cret")
    made.git("config", "--global", "url.ssh://git@host.test:2222/.insteadOf", "short:")
    return made


def test_a_copy_stands_in_for_each_spelling_of_its_remotes(clone):
    ours = ["https://HOST.test/team/app.git/", "ssh://host.test:2222/team/app", "git@fork.test:app"]
    others = ["git@host.test:team/app", "https://fork.test/app", "https://host.test/team/app2"]
    assert covered([clone.path], *ours[:2], others[0], others[2]) == ours[:2]
    assert covered([clone.path, clone.path], ours[2], others[2]) == ours[2:]
    assert covered([f"{others[1]}?a=b={clone.path}/sub"], *others) == [others[1]]
    assert not WorkingCopies.from_options(None, "http://service.test", [])


def test_a_copy_that_is_in_doubt_is_an_error(clone, tmp_path):
    url, plain = "https://host.test/team/app", tmp_path / "plain"
    plain.mkdir()
    cases = [
        ([clone.path], ["https://fork.test/app"], r"https://fork.test:8443/app.git, .*URL=/"),
        ([clone.path], [url, "https://host.test:8443/team/app"], "could be"),
        ([clone.path, f"{url}={plain}"], [url], "both .* would stand in"),
        ([clone.path, f"https://me:s3cret@other.test/a={plain}"], [url], "URL https://other.test"),
        ([clone.path / "sub"], [url], f"a part of the working copy {clone.path};"),
        ([clone.path / ".git"], [url], "a bare repository"),
        ([f"{url}={clone.path}/.git/refs"], [url], "among Git's own files"),
        ([plain], [url], "has no Git remote"),
        (["https://me:s3cret@host.test/a?b=s3cret"], [url], "does not name a folder"),
        ([f"{url}={tmp_path}/missing"], [url], "missing. does not name a folder"),
    ]
    for options, urls, message in cases:
        with pytest.raises(InvalidRequest, match=message) as raised:
            covered(options, *urls)
        assert "s3cret" not in raised.value.detail
    with pytest.raises(InvalidRequest, match="only without --server"):
        covered([clone.path], url, server="http://service.test")
    with pytest.raises(InvalidRequest, match="no Subscription has a Git Channel"):
        WorkingCopies.from_options([str(clone.path)], None, [request("HelmRepo", url)])
    with pytest.raises(InvalidRequest, match=r"the Channel channels/\w+ of team/\w+ is not in the"):
        WorkingCopies.from_options(
            [str(clone.path)], None, [request("Git", url) | {"channels": []}]
        )
