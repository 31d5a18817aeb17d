import pytest

from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.support.objects import as_yaml, chart, cm, secret
from tests.support.service import run_command

SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {same: hidden, key: %s}"
ROLLME = cm("web", "{{ .Values.v }}") + "  rollme: {{ randAlpha 12 }}\n"


@pytest.fixture
def diff(tmp_path):
    def run(body, *arguments):
        done = run_command(tmp_path, "diff", "-f", "-", *arguments, stdin=as_yaml(body))
        changes = [line for line in done.stdout.splitlines() if line[0] in "+-"]
        assert "hidden" not in done.stdout + done.stderr
        return done.returncode, changes

    return run


def test_git_revisions(diff, start):
    files = {"gone.yaml": cm("gone"), "same.yaml": cm("same"), "s.yaml": SECRET % "hidden-1"}
    repo = start(GitServer).repository(files)
    repo.tag("v1")
    new = repo.commit({"gone.yaml": None, "s.yaml": SECRET % "hidden-2"})
    status, changes = diff(repo.request(), "--from", "v1")
    assert (status, changes[:2]) == (1, ["--- a/ConfigMap/team/gone", "+++ /dev/null"])
    assert changes[-3:] == [
        "+++ b/Secret/team/s",
        "-  key: '*** (before)'",
        "+  key: '*** (after)'",
    ]
    assert diff(repo.request(at={"git-tag": "v1"}), "--from", new, "--to", "main") == (0, [])
    assert diff(repo.request(), "--from", "nowhere") == (2, [])


def test_chart_versions_without_their_volatile_fields_and_secret_values(diff, start):
    charts = start(ChartServer)
    charts.publish(chart(template=ROLLME, values="v: old"))
    charts.publish(chart(version="1.1.0", template=ROLLME.replace("}}'", "}}!'"), values="v: new"))
    assert diff(charts.request(), "--from", "1.0.0")[1][2:] == ["-  v: old", "+  v: new!"]

    entry = {"valuesFrom": {"kind": "Secret", "name": "v"}}
    body = charts.request(
        spec={"packageOverrides": [{"packageName": "web", "packageOverrides": [entry]}]},
        references=[secret("v", {"values.yaml": "v: hidden"})],
    )
    assert diff(body, "--from", "1.0.0")[1][2:] == ["-  v: '*** (before)'", "+  v: '*** (after)'"]


def test_bucket_folders(diff, start):
    bucket = start(BucketServer)
    bucket.put({"v1/a": cm("a", "old"), "v2/a": cm("a", "new")})
    assert diff(bucket.request(), "--from", "v1", "--to", "v2")[1][2:] == ["-  v: old", "+  v: new"]
