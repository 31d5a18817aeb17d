import json

import pytest

from tests.servers.charts import ChartServer
from tests.servers.git import git as run_git
from tests.support.objects import as_yaml, chart, cm, under
from tests.support.service import run_command

pytestmark = pytest.mark.slow

FILES = {
    "base/kustomization.yaml": "resources: [cm.yaml]",
    "base/cm.yaml": cm("base"),
    "base/unused.yaml": cm("unused"),
    "east/kustomization.yaml": "resources: [../base]",
    "plain/a.yaml": cm("a"),
    "plain/README.md": "",
    **under("web", chart()),
}


@pytest.fixture
def repo(git):
    return git.repository(FILES)


@pytest.fixture
def explain(repo, start, tmp_path):
    (folder := tmp_path / "subscriptions").mkdir()
    for name in ("east", "plain", "web"):
        (folder / f"{name}.yaml").write_text(
            as_yaml(repo.request(name=name, at={"git-path": name}))
        )
    charts = start(ChartServer)
    charts.publish(chart())
    body = charts.request(name="chart", spec={"channel": "channels/charts"})
    body["channels"][0]["metadata"]["name"] = "charts"
    (folder / "chart.yaml").write_text(as_yaml(body))
    return lambda *arguments, **options: run_command(
        tmp_path, "explain", "-f", folder, *arguments, **options
    )


def test_it_prints_each_subscriptions_inputs(explain, repo):
    done = explain()
    east = done.stdout.partition("team/east\n")[2].partition("team/plain\n")[0].splitlines()
    assert (done.returncode, east[0]) == (0, f"  git {repo.url} refs/heads/main {repo.head()}")
    assert {"    base/cm.yaml", "    east/Chart.yaml (absent)"} <= {*east}
    assert "    base/unused.yaml" not in east
    [found] = json.loads(explain("-o", "json", "--reads", "web").stdout)
    assert (found["subscription"], found["inputs"][0]["revision"]) == ("team/web", repo.head())


@pytest.mark.parametrize(
    ("paths", "affected"),
    [
        (["./base/"], ["east"]),
        (["base/cm.yaml", "plain/new/deep.yaml"], ["east", "plain"]),
        (["east/Chart.yaml", "web/templates/main.yaml"], ["east", "web"]),
        (["."], ["east", "plain", "web"]),
        (["base/unused.yaml", "base/new.yaml", "plain/README.md", "bas", "values.yaml"], []),
    ],
)
def test_reads_lists_the_subscriptions_that_a_path_affects(explain, service, paths, affected):
    done = explain("--server", service.url, *(f"--reads={path}" for path in paths))
    assert (done.returncode, done.stdout.split()) == (0, [f"team/{name}" for name in affected])


def test_a_failure_is_named_since_the_list_may_lack_it(explain, repo):
    repo.commit({"east/kustomization.yaml": "resources: [gone.yaml]"})
    done = explain("--reads", ".")
    assert (done.returncode, done.stdout.split()) == (1, ["team/plain", "team/web"])
    assert done.stderr.startswith("error: team/east: ")
    assert "from the source's root" in explain("--reads", "/base").stderr


def test_it_reads_a_working_copy(explain, repo, tmp_path):
    run_git(tmp_path, "clone", "-q", repo.url, copy := tmp_path / "copy")
    (copy / "base/kustomization.yaml").write_text("resources: [unused.yaml]")
    assert explain("--local", copy, "--reads", "base/unused.yaml").stdout == "team/east\n"
