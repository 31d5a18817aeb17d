"""The docs are current, their links lead somewhere, and their examples run."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from api import inputs
from fetcher.errors import BY_CODE
from fetcher.plan import make_plan
from fetcher.settings import Settings
from tests.docs import generated
from tests.servers.git import GitServer
from tests.support import programs
from tests.support.objects import as_yaml, cm
from tests.support.programs import ROOT
from tests.support.service import COMMAND, environment

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.mark.parametrize("path", generated.FILES, ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text() == generated.FILES[path](), "run `make generated`"


def test_the_service_serves_that_document(service):
    assert service.call("GET", "/openapi.json").json() == json.loads(generated.openapi())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    named = {name.lower() for name in re.findall(r"FETCHER_([A-Z_]+[A-Z])\b", text)}
    assert named <= Settings.model_fields.keys()


def test_every_error_and_page_is_listed():
    api, readme = (ROOT / "docs/api.md").read_text(), (ROOT / "README.md").read_text()
    assert [code for code in BY_CODE if f"`{code}`" not in api] == []
    assert [page.name for page in PAGES if page.name not in readme] == ["README.md"]


def test_every_subscription_is_understood():
    settings = Settings()
    texts = [
        text for page in PAGES for text in blocks(page, "yaml") if "kind: Subscription" in text
    ]
    assert len(texts) >= 6
    for text in texts:
        for body in inputs.requests_in([inputs.parse(text.encode(), "example", settings)]).bodies:
            make_plan(body, "", 0, ["git", "helmrepo", "objectbucket"], settings)


def test_the_example_backend_is_the_tested_one():
    tested = (ROOT / "tests/fetcher/sources/plugin/folder_backend.py").read_text()
    assert blocks("docs/backends.md", "python") == [tested]


@pytest.fixture
def run(start, service, tmp_path):
    """Runs a command beside the files that the docs name."""
    repo = start(GitServer).repository({"a.yaml": cm("web", "old")})
    repo.tag("v1")
    repo.commit({"a.yaml": cm("web", "new")})
    (tmp_path / "app.yaml").write_text(as_yaml(repo.request()))
    (tmp_path / "request.json").write_text(json.dumps(repo.request()))
    env = environment(tmp_path, token="any") | {"FETCHER": service.url, "GOTOOLCHAIN": "local"}
    env["PATH"] += f":{COMMAND.parent}:{programs.installed('curl', 'curl')}"

    def output_of(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output_of


def test_shell_examples(run):
    [example] = blocks("docs/cli.md", "sh")
    assert "ConfigMap/team/web" in run("/bin/sh", "-ec", example)


def test_the_curl_examples(run):
    *in_json, in_yaml = [run("/bin/sh", "-ec", text) for text in blocks("docs/api.md", "sh")]
    ids = [json.loads(text)["result"]["resources"][0]["id"] for text in in_json]
    assert ids == ["/ConfigMap/team/web"] * 2
    assert yaml.safe_load(in_yaml)["data"] == {"v": "new"}


def test_the_python_example(run):
    [text] = blocks("docs/api.md", "python")
    assert "ConfigMap/team/web" in run(sys.executable, "-c", text)


@pytest.mark.slow
def test_the_go_example(run, tmp_path):
    [text] = blocks("docs/api.md", "go")
    (tmp_path / "main.go").write_text(text)
    printed = run(programs.installed("go", "go-nocgo") / "go", "run", "main.go")
    assert printed.splitlines() == ["[{/ConfigMap/team/web}]", "unchanged: true"]
