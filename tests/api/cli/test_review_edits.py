"""`diff --from-file`: the review of a change to the Subscriptions themselves."""

import json
import shutil

import pytest

from tests.api.cli.monorepo import Monorepo, causes, statuses
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.support.objects import as_yaml, chart, cm
from tests.support.service import run_command

pytestmark = pytest.mark.slow

KEEP = {"subscription-delete-resources": "false"}


@pytest.fixture
def mono(start, tmp_path):
    return Monorepo(start(GitServer), tmp_path)


def edit(mono, deleted):
    """Keep the Subscriptions as they are for `--from-file`, and then delete these."""
    earlier = shutil.copytree(mono.folder, mono.home / "earlier")
    for path in list(mono.folder.iterdir()):
        if path.stem in deleted:
            path.unlink()
    return "--from-file", earlier


def removals(review):
    found = (removal for item in review.values() for removal in item["removals"])
    return {it["name"].rpartition("/")[2]: it["movesTo"] or it["outcome"] for it in found}


def test_each_side_has_its_own_subscriptions(mono):
    mono.repo.commit({"kept/a.yaml": cm("kept"), "named/a.yaml": cm("named")})
    body = mono.repo.request(at={"git-path": "kept"})
    body["subscription"]["metadata"]["labels"] = KEEP
    mono.add("kept", body)
    mono.subscribe("named")
    earlier = edit(mono, ["plain", "old", "kept", "named", "west"])
    mono.subscribe("plain", at={"git-path": "apps/plain"})
    mono.subscribe("renamed", at={"git-path": "named"})
    mono.subscribe("west", spec={"placement": {"clusters": [{"name": "far"}]}})
    mono.change({"plain/a.yaml": None, "plain/b.yaml": None, "apps/plain/a.yaml": cm("a")})

    status, review = mono.review(*earlier)
    assert (status, {name: (it["edit"], it["status"]) for name, it in review.items()}) == (
        1,
        {
            "east": (None, "unchanged"),
            "kept": ("removed", "removed"),
            "named": ("removed", "removed"),
            "old": ("removed", "removed"),
            "plain": ("changed", "changed"),
            "renamed": ("added", "added"),
            "web": (None, "unchanged"),
            "west": ("changed", "changed"),
        },
    )
    wanted = {"b": "deleted", "old": "deleted", "kept": "kept", "named": "team/renamed"}
    assert removals(review) == wanted
    assert causes(review["plain"])["apps/plain/a.yaml"] == "added"
    assert [warning["code"] for warning in review["west"]["warnings"]] == ["ClustersNotCompared"]
    assert (review["east"]["rendered"], review["east"]["reason"]) == (False, None)


def test_a_pin_or_a_charts_version_that_is_edited_is_compared_as_it_selects(mono, start):
    charts = start(ChartServer)
    for version in ("1.0.0", "2.0.0"):
        charts.publish(chart(version=version, template=cm("web", "{{ .Chart.Version }}")))
    mono.repo.tag("v1")
    mono.repo.commit({"old/a.yaml": cm("old", "2")})
    mono.repo.tag("v2")
    mono.change({"old/a.yaml": cm("old", "3")})

    def subscribe(number):
        mono.subscribe("tagged", at={"git-path": "old", "git-tag": f"v{number}"})
        wanted = {"packageFilter": {"version": f"{number}.0.0"}}
        mono.add("chart", charts.request(spec=wanted), "charts")

    def added(review, name):
        return [line for line in review[name]["objects"][0]["diff"][2:] if line[0] == "+"]

    subscribe(1)
    earlier = edit(mono, ["tagged", "chart"])
    subscribe(2)
    _, review = mono.review(*earlier)
    assert [added(review, name) for name in ("chart", "tagged", "old")] == [
        ["+  v: 2.0.0"],
        ['+  v: "2"'],
        ['+  v: "3"'],
    ]

    # With no revisions, the sources of the others are not even asked.
    mono.subscribe("unreachable", spec={"channel": "channels/none"})
    shutil.copy(mono.folder / "unreachable.yaml", earlier[1])
    done = run_command(mono.home, "diff", "-f", mono.folder, *earlier, "-o", "json")
    review = {item["name"]: item for item in json.loads(done.stdout)["subscriptions"]}
    assert statuses(review) == {"team/chart": "changed", "team/tagged": "changed"}


def test_an_edit_of_the_branch_is_shown_though_none_follows_from(mono):
    mono.repo.set_ref("refs/heads/staging", mono.repo.head())
    mono.repo.commit({"plain/b.yaml": None}, "prod")
    for path in list(mono.folder.iterdir()):
        path.unlink()
    mono.subscribe("plain", at={"git-branch": "staging"})
    earlier = edit(mono, ["plain"])
    mono.subscribe("plain", at={"git-branch": "prod"})
    mono.subscribe("odd", at={"git-path": "old", "git-branch": "prod"}, spec={"placement": ["x"]})
    assert removals(mono.review(*earlier, "--to=main")[1]) == {"b": "deleted"}
    assert "need --from" in mono.diff(*earlier, "--to=main", old="").stderr


def test_false_is_not_zero(mono):
    def subscribe(value):
        values = [{"path": "spec", "value": {"v": value}}]
        overrides = [{"packageName": "web", "packageOverrides": values}]
        mono.subscribe("web", spec={"packageOverrides": overrides})

    subscribe(0)
    earlier = edit(mono, ["web"])
    subscribe(False)
    mono.repo.commit({"old/a.yaml": cm("old") + "immutable: 1"})
    mono.change({"old/a.yaml": cm("old") + "immutable: true"})
    assert statuses(mono.review(*earlier)[1]) == {"web": "changed", "old": "changed"}


def test_an_edit_that_breaks_or_mends_a_subscription_fails_on_that_side(mono):
    mono.subscribe("mended", spec={"channel": "channels/none"})
    earlier = edit(mono, ["plain", "old", "mended"])
    mono.subscribe("plain", at={"git-path": "plian"})
    mono.subscribe("old", spec={"channel": "channels/none"})
    mono.subscribe("mended", at={"git-path": "old"})
    status, review = mono.review(*earlier, "--to=main")
    sides = {name: item["error"]["sides"] for name, item in review.items() if item["error"]}
    assert (status, sides) == (2, {"plain": ["to"], "old": ["to"], "mended": ["from"]})


def test_one_side_may_have_no_subscription(git, tmp_path):
    text, empty = as_yaml(git.repository({"a.yaml": cm("a")}).request()), tmp_path / "empty"
    empty.mkdir()

    def diff(*arguments):
        done = run_command(tmp_path, "diff", *arguments, stdin=text)
        return done.returncode, done.stdout + done.stderr

    assert "it is deleted, 1 object removed" in diff("-f", empty, "--from-file", "-")[1]
    assert "it is new, 1 object added" in diff("-f", "-", "--from-file", empty)[1]
    status, shown = diff("-f", empty, "--from-file", empty, "-o", "markdown")
    assert (status, shown.startswith("### The change could not be reviewed")) == (2, True)
    assert "by --from REVISION or --from-file" in diff("-f", "-")[1]
