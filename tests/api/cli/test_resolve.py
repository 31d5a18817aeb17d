import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
import yaml

from tests.servers.git import GitServer
from tests.support.objects import as_yaml, chart, cm, under
from tests.support.service import COMMAND, environment, run_command


def hook(name, events):
    return cm(name).replace(
        "data:\n  v", f"  annotations: {{helm.sh/hook: '{events}'}}\ndata:\n  v"
    )


HOOKS = {"after": "post-install", "before": "pre-install,pre-upgrade", "never": "pre-delete"}
TEMPLATES = [cm("web", "08"), *(hook(name, events) for name, events in HOOKS.items())]
TEMPLATES.append("apiVersion: v1\nkind: Namespace\nmetadata: {name: team}\n")


@pytest.fixture
def repo(start):
    files = under("web", chart(template="---\n".join(TEMPLATES)))
    return start(GitServer).repository(files | {"plain/a.yaml": cm("a", "é", "other")})


@pytest.fixture
def folder(repo, tmp_path):
    (inputs := tmp_path / "subscriptions").mkdir()
    for name in ("plain", "web"):
        (inputs / f"{name}.yaml").write_text(
            as_yaml(repo.request(name=name, at={"git-path": name}))
        )
    return inputs


def test_the_default_output_is_for_kubectl(folder, tmp_path, service):
    here = run_command(tmp_path, "resolve", "-f", folder, env={"LANG": "C"})
    objects = list(yaml.safe_load_all(here.stdout))
    assert [item["metadata"]["name"] for item in objects] == ["a", "team", "before", "web", "after"]
    assert 'v: "08"' in here.stdout
    assert here.stderr.startswith("warning: team/plain: NamespaceMoved")
    there = run_command(tmp_path, "resolve", "-f", folder, "--server", service.url)
    assert (here.returncode, there.stdout, there.stderr) == (0, here.stdout, here.stderr)


def test_json_and_table(folder, tmp_path, repo):
    done = run_command(tmp_path, "resolve", "-f", folder, "-o", "json", "--cluster-admin")
    plain, web = json.loads(done.stdout)
    assert (web["subscription"], len(web["result"]["hooks"])) == ("team/web", 3)
    assert plain["result"]["resources"][0]["id"] == "/ConfigMap/other/a"
    row = run_command(tmp_path, "resolve", "-f", folder, "-o", "table").stdout.splitlines()[1]
    assert row.split() == ["team/plain", repo.head()[:19], "ConfigMap/team/a", "-", "plain/a.yaml"]


def test_one_failure_prints_no_objects(folder, tmp_path, repo):
    (folder / "bad.yml").write_text(as_yaml(repo.request(name="bad", at={"git-path": "x\x1b[2J"})))
    done = run_command(tmp_path, "resolve", "-f", folder)
    assert (done.returncode, done.stdout) == (1, "")
    assert "error: team/bad: PathNotFound" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-f", "missing.yaml"], "cannot read missing.yaml"),
        (["-f", "-"], "no Subscription"),
        (["-f", "-", "-o", "manifestwork"], "needs --cluster"),
    ],
)
def test_an_error_is_one_line(tmp_path, arguments, cause):
    done = run_command(tmp_path, "resolve", *arguments)
    [line] = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (1, True)


def on_a_terminal(tmp_path, *arguments):
    ours, theirs = pty.openpty()
    env = environment(tmp_path) | {"TERM": "xterm"}
    with subprocess.Popen([COMMAND, *arguments], env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_progress_and_colour(folder, tmp_path, repo):
    old = repo.head()
    repo.commit({"plain/a.yaml": cm("a", "new")})
    shown = on_a_terminal(tmp_path, "diff", "-f", folder / "plain.yaml", "--from", old)
    assert "Resolving" in shown
    assert "\x1b[32m+  v: new" in shown
