"""`resolve --repo`. Most cases call the command in this process, which spares a second each."""

import json
import re
import shlex
import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from api.cli import app
from fetcher.errors import FetcherError
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.servers.lfs import pointer
from tests.servers.registry import RegistryServer
from tests.support.clones import Clone
from tests.support.objects import basic, chart, cm, under
from tests.support.programs import ROOT
from tests.support.service import COMMAND, environment, run_command
from tests.support.web import authority


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    """Gives `data.v` by each object's `namespace/name`, or the error. Warnings are under `!`."""
    monkeypatch.chdir(tmp_path)
    env = environment(tmp_path, fetch_attempts=1) | {"GIT_CONFIG_NOSYSTEM": "1"}

    def run(line):
        done = CliRunner().invoke(app, ["resolve", "-o", "json", *shlex.split(line)], env=env)
        if isinstance(done.exception, FetcherError):
            return f"{done.exception.code}: {done.exception.detail}"
        assert done.exit_code == 0, (done.exception, done.output)
        [answer] = json.loads(done.stdout)
        found = {
            r["id"].split("/", 2)[2]: r["manifest"]["data"]["v"]
            for r in answer["result"]["resources"]
        }
        return found | ({"!": done.stderr} if done.stderr else {})

    return run


@pytest.mark.slow
def test_the_lines_in_the_docs_run(tmp_path):
    def objects(line):
        command = [COMMAND, *shlex.split(line)]
        done = subprocess.run(command, cwd=ROOT, env=environment(tmp_path), capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        return [item["metadata"]["name"] for item in yaml.safe_load_all(done.stdout)]

    text = (ROOT / "README.md").read_text() + (ROOT / "docs/local.md").read_text()
    lines = re.findall(r"(?m)^channel-fetcher (resolve --repo .*)", text)
    assert [objects(line)[-1] for line in lines] == ["shop", "hello", "web"]


def test_a_ref_means_the_same_on_a_server_and_on_disk(git, resolve, tmp_path):
    repo = git.repository({"app/a.yaml": cm("a", "first")})
    first = repo.head()
    repo.tag("both", annotated=True)
    repo.commit({"app/a.yaml": cm("a", "branch")}, "both")
    repo.commit({"app/a.yaml": cm("a", "main")})
    clone = Clone.of(repo.url, tmp_path)
    repo.set_ref("refs/heads/far", first)
    clone.git("fetch")
    assert resolve("--repo work --ref far").endswith("try origin/far")
    clone.git("branch", "both", "origin/both")
    clone.git("gc")
    clone.write({"app/a.yaml": cm("a", "edited")})
    refs = {"main": "main", "both": "first", "refs/heads/both": "branch", "HEAD": "main"}
    for ref, value in (refs | {first: "first", first[:7].upper(): "first"}).items():
        for place in (f"{repo.url} --path app", "work/app"):
            assert resolve(f"--repo {place} --ref {ref}") == {"default/a": value}, (place, ref)
    places = {repo.url: "main", repo.path: "main", "work": "edited"}
    for place, value in (places | {"work --ref origin/both": "branch"}).items():
        assert resolve(f"--repo {place} -n team") == {"team/a": value}
    for place in (repo.url, repo.path):
        for ref in ("nope", "../../HEAD", "0" * 40):
            assert resolve(f"--repo {place} --ref {ref}").startswith("RevisionNotFound")
    clone.write({"new/a.yaml": cm("a")})
    assert resolve("--repo work/new --ref main").startswith("PathNotFound: work/new is not")
    clone.write({".git/packed-refs": "damaged\n"})
    assert resolve("--repo work --ref both").startswith("SourceInvalid: cannot read the refs")
    [index] = clone.path.glob(".git/objects/pack/*.idx")
    clone.write({index: index.read_bytes()[:100]})
    assert re.match("SourceInvalid: .* damaged object", resolve(f"--repo work --ref {first}"))


def test_a_broken_tag_is_not_passed_over_for_a_branch(git, resolve):
    repo = git.repository({"a.yaml": cm("a")})
    repo.set_ref("refs/heads/v1", repo.head())
    repo.commit({"kustomization.yaml": f"resources: ['{repo.url}?ref=gone']"})
    repo.tag("v1")
    assert re.match("RevisionNotFound.*'gone'", resolve(f"--repo {repo.url} --ref v1"))


def test_a_chart_comes_from_a_helm_repository_or_a_folder(start, resolve, tmp_path, service):
    charts, folder = start(ChartServer), Clone(tmp_path / "plain", tmp_path)
    for version in ("1.0.0", "2.0.0"):
        files = chart("web", version, cm("{{ .Release.Name }}", "{{ .Chart.Version }}"))
        charts.publish(files)
        folder.write(under(version, files))
    folder.write(under("other", chart("other")) | {"loose/a.yaml": cm("web", "loose")})
    for place in (charts.url, "plain"):
        assert resolve(f"--repo {place} --chart web") == {"default/web": "2.0.0"}
        assert resolve(f"--repo {place} --chart web --version ^1 -n a") == {"a/web": "1.0.0"}
        for wanted in ("nope", "nope --allow-empty", "web --version 3"):
            error = resolve(f"--repo {place} --chart {wanted}")
            assert error.startswith("ChartNotFound")
            assert "spec." not in error
    assert resolve(f"--repo {charts.url} --chart web --server {service.url}") == {
        "default/web": "2.0.0"
    }


@pytest.mark.slow
def test_a_chart_comes_from_a_registry_with_a_private_authority(start, tmp_path):
    registry = start(RegistryServer, tls=True)
    registry.publish(chart("web", "1.2.0", cm("web", "{{ .Chart.Version }}")))
    authority().cert_pem.write_to_path(roots := tmp_path / "roots.pem")
    command = [COMMAND, "resolve", "--repo", registry.oci_url, "--chart", "web", "--version", "^1"]
    env = environment(tmp_path) | {"SSL_CERT_FILE": str(roots)}
    assert yaml.safe_load(subprocess.check_output(command, env=env))["data"] == {"v": "1.2.0"}


def test_lfs_objects_of_a_folder_come_from_its_own_store(resolve, tmp_path):
    clone = Clone.new(tmp_path)
    clone.git("lfs", "install", "--local")
    clone.commit({".gitattributes": "*.yaml filter=lfs -text\n", "a.yaml": cm("a", "old")})
    clone.write({"a.yaml": cm("a", "new")})
    assert resolve("--repo work") == {"default/a": "new"}
    assert resolve("--repo work --ref main") == {"default/a": "old"}
    clone.write({"b.yaml": pointer(cm("b"))})
    assert re.match("SourceNotFound: b.yaml .* git lfs pull", resolve("--repo work"))


def test_naming_nothing_is_a_fault_of_usage(tmp_path):
    done = run_command(tmp_path, "resolve")
    assert (done.returncode, "-f FILE" in done.stderr) == (2, True)


def test_messages_speak_of_flags(start, resolve, tmp_path):
    private = start(GitServer, authorization=basic("me", "s3cret")).repository({"a.yaml": cm("a")})
    files = {"empty/README": "", "moved/a.yaml": cm("a", namespace="other")}
    files |= under("chart", chart(template=cm("web", namespace="other")))
    files |= {".gitignore": "hidden", "hidden/a.yaml": cm("a")}
    Clone(tmp_path / "plain", tmp_path).write(files | {"up/Kustomization": "resources: [../moved]"})
    assert resolve(f"--repo {private.url.replace('//', '//me:s3cret@')}") == {"default/a": "1"}
    assert "give them with -f" in resolve(f"--repo {private.url}")
    assert "--cluster-admin" in resolve("--repo plain/moved")["!"]
    assert resolve("--repo plain/moved --cluster-admin") == {"other/a": "1"}
    assert resolve("--repo plain/empty --allow-empty") == {}
    hints = {
        "plain/empty": "no manifests were found; check --path, or give --allow-empty",
        "plain/chart": "needs --cluster-admin, or --namespace",
        "plain/up": "a folder that holds both",
        "plain --chart web": "give its folder with --path",
        "plain --path hidden": "less the files that Git ignores",
        start(ChartServer).url: "a Helm repository needs --chart",
        f"{start(GitServer).url}/app.git --chart web": "give --path in place of --chart",
        "plain --path ..": "--path '..' leaves",
        "plain --chart web --version 'x y z'": "--version: ",
    }
    for line, hint in hints.items():
        assert hint in (error := resolve(f"--repo {line}"))
        assert not re.search("Subscription|Channel|annotation", error)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--repo . --path \udcff", "--path is not UTF-8"),
        ("--repo . -f a.yaml", "-f works only without --repo"),
        ("--repo . --local .", "--local works only without --repo"),
        ("--repo . --cluster a", "--cluster works only without --repo"),
        ("--repo . -o manifestwork", "-o manifestwork works only without --repo"),
        ("-f a.yaml --ref main", "--ref works only with --repo"),
        ("-f a.yaml -n team", "--namespace works only with --repo"),
        ("--chart web", "--chart works only with --repo"),
        ("--repo . --version 1", "--version needs --chart"),
        ("--repo . --server http://service.test", "only without --server"),
        ("--repo . --ref main", "--ref needs a Git repository"),
        ("--repo . --ref ''", "--ref is empty"),
        ("--repo . -n Team/a", "not a valid name"),
        ("--repo missing", "neither a folder nor"),
        ("--repo file:///srv/app", "neither a folder nor"),
        ("--repo oci://registry.test/charts", "needs --chart"),
        ("--repo https://charts.test --chart web --ref v1", "has no --path or --ref"),
        ("--repo https://charts.test --chart web --path web", "has no --path or --ref"),
    ],
)
def test_a_senseless_mix_of_flags_is_refused(resolve, line, cause):
    assert re.fullmatch(f"InvalidRequest: .*{re.escape(cause)}.*", resolve(line))
