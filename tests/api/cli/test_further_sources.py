"""The commands with values Channels, tag ranges and OCI artifacts."""

import json

import pytest
import yaml

from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.servers.registry import RegistryServer
from tests.support.clones import Clone
from tests.support.objects import as_yaml, chart, cm, overriding, under, with_channel
from tests.support.service import run_command
from tests.support.web import authority

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    def command(name, bodies, *flags, status=0):
        files = "".join(map(as_yaml, bodies))
        done = run_command(tmp_path, name, "-f", "-", *flags, stdin=files)
        assert done.returncode == status, done.stderr
        return done.stdout

    return command


def taking_values(source, config, name, ref="", spec=None, **options):
    item = {"valuesFile": f"{name}.yaml", "channel": "config", "ref": ref}
    body = source.request(name=name, spec=overriding(item) | (spec or {}), **options)
    return with_channel(body, config.request())


def outcomes(printed):
    """Each Subscription's status, with its changed files and the new lines of its diff."""
    return {
        item["name"].removeprefix("team/"): (
            item["status"],
            *(file["path"] for file in item["files"]),
            *(line for it in item["objects"] for line in it["diff"] if line.startswith("+  v")),
        )
        for item in json.loads(printed)["subscriptions"]
    }


def test_a_change_to_the_repository_of_the_values_is_reviewed(run, start, git, tmp_path):
    charts = start(ChartServer)
    charts.publish(chart())
    refs = {"prod": "main", "test": "", "same": "main", "pinned": "v1", "other": "stable"}
    config = git.repository({f"{name}.yaml": "v: old" for name in refs})
    config.tag("v1")
    config.commit({"README.md": "text"}, "stable")
    change = {f"{name}.yaml": "v: new" for name in refs if name != "same"}
    config.commit(change, "feature")
    bodies = [taking_values(charts, config, *it, spec={"name": "web"}) for it in refs.items()]
    wanted = {name: ("changed", f"{name}.yaml", "+  v: new") for name in ("prod", "test")}
    wanted |= {"same": ("unchanged",), "pinned": ("skipped",), "other": ("skipped",)}
    (clone := Clone.of(config.url, tmp_path)).write(change)
    for target in (("--to", "feature"), ("--local", clone.path)):
        assert (
            outcomes(run("diff", bodies, "--from", "main", *target, "-o", "json", status=1))
            == wanted
        )

    # A working copy needs no Secret of its Channel.
    for body in bodies[:2]:
        body["channels"][1]["spec"]["secretRef"] = {"name": "absent"}
    for body, value in [(bodies[0], "new"), (bodies[1], "new"), (bodies[3], "old")]:
        assert yaml.safe_load(run("resolve", [body], "--local", clone.path))["data"] == {"v": value}
    printed = run("diff", bodies[2:4], "--from", "main", "--to", "feature", "-o", "json")
    assert "it is pinned to a tag or commit" in printed
    assert run("explain", bodies[2:], "--reads", "pinned.yaml") == "team/pinned\n"


def test_a_chart_and_its_values_in_one_repository_are_reviewed_together(run, start):
    repo = start(GitServer).repository(under("web", chart()) | {"prod.yaml": "v: old"})
    repo.commit({"prod.yaml": "v: new"}, "feature")
    body = taking_values(repo, repo, "prod", "main", at={"git-path": "web"})
    printed = run("diff", [body], "--from", "main", "--to", "feature", "-o", "json", status=1)
    assert outcomes(printed) == {"prod": ("changed", "prod.yaml", "+  v: new")}
    assert "RemoteBaseNotCompared" not in printed


def test_revisions_that_the_values_have_too_hide_no_change_to_the_chart(run, start, git):
    charts, config = start(ChartServer), git.repository({"prod.yaml": "v: old"})
    for version, value in {"1.0.0": "old", "1.1.0": "new"}.items():
        charts.publish(chart(version=version, template=cm("web", value)))
        config.tag(version)
    body = taking_values(charts, config, "prod", "main", spec={"name": "web"})
    for target in (("--to", "1.1.0"), ()):
        printed = run("diff", [body], "--from", "1.0.0", *target, "-o", "json", status=1)
        assert outcomes(printed)["prod"][-1] == "+  v: new"

    repo = start(GitServer).repository(under("web", chart()))
    for source in (repo, config):
        source.commit({"README.md": "text"}, "feature")
    body = taking_values(repo, config, "prod", at={"git-path": "web", "git-branch": "feature"})
    printed = run("diff", [body], "--from", "main", "--to", "feature", "-o", "json")
    assert [it["code"] for it in json.loads(printed)["warnings"]] == ["OnlyValuesCompared"]


def test_a_tag_range_does_not_follow_a_branch(run, git, tmp_path):
    repo = git.repository({"a.yaml": cm("a", "old")})
    repo.tag("v1.0.0")
    repo.tag("v1.1.0", sha=repo.commit({"a.yaml": cm("a", "new")}, "feature"))
    ranged, plain = repo.request(at={"git-tag-range": "~1.0"}), repo.request(name="plain")
    printed = run(
        "diff", [ranged, plain], "--from", "main", "--to", "feature", "-o", "json", status=1
    )
    assert outcomes(printed)["app"] == ("skipped",)
    bodies = [ranged, plain, repo.request(name="later", at={"git-tag-range": "^2"})]
    found = outcomes(
        run("diff", bodies, "--from", "v1.0.0", "--to", "v1.1.0", "-o", "json", status=1)
    )
    assert (found["app"], found["later"]) == (("changed", "a.yaml", "+  v: new"), ("skipped",))
    (clone := Clone.of(repo.url, tmp_path)).write({"a.yaml": cm("a", "edited")})
    assert yaml.safe_load(run("resolve", [ranged], "--local", clone.path))["data"] == {"v": "old"}
    bad = as_yaml(repo.request(name="bad", at={"git-tag-range": "not one"})) + as_yaml(plain)
    done = run_command(tmp_path, "resolve", "-f", "-", "--local", clone.path, stdin=bad)
    assert "team/bad: InvalidRequest: the annotation git-tag-range" in done.stderr


def test_artifacts_are_compared_and_previewed(run, start, tmp_path):
    registry = start(RegistryServer, tls=True)
    for tag, value in {"stable": "old", "1.0.0": "old", "edge": "new", "1.1.0": "new"}.items():
        registry.push({"app/a.yaml": cm("a", value), "b.yaml": cm("b")}, tag)
    for at, old, new in [({"oci-tag": "stable"}, "stable", "edge"), ({}, "1.0.0", "^1")]:
        body = registry.request(at=at, insecure=True)
        printed = run("diff", [body], "--from", old, "--to", new, "-o", "json", status=1)
        assert outcomes(printed) == {"app": ("changed", "+  v: new")}
    authority().cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    flags = "--repo", registry.oci_url, "--chart", "web", "--ref", "edge", "--path", "app"
    done = run_command(tmp_path, "resolve", *flags, env={"SSL_CERT_FILE": str(ca)})
    assert (yaml.safe_load(done.stdout)["data"], done.stderr) == ({"v": "new"}, "")
