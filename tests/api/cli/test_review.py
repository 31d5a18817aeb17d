"""`diff` on a folder of Subscriptions, as the review of a pull request."""

import json
import re
import subprocess

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.api.cli.monorepo import Monorepo, causes, overlay, statuses
from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer, Link, Submodule, git
from tests.support import programs
from tests.support.objects import as_yaml, basic, chart, cm, secret, under
from tests.support.service import COMMAND, environment

pytestmark = pytest.mark.slow

ROLLME = cm("roll") + "  rollme: {{ randAlpha 12 }}\n"
DO_NOT_DELETE = "apps.open-cluster-management.io/do-not-delete"


@pytest.fixture
def mono(start, tmp_path):
    return Monorepo(start(GitServer), tmp_path)


def test_only_the_apps_that_read_a_changed_file_are_rendered(mono, start_service):
    mono.change({"base/cm.yaml": cm("base", "2"), "plain/README.md": "More", "unread": ""})
    service = start_service()
    status, review = mono.review("--server", service.url)
    assert (status, statuses(review)) == (1, {"east": "changed", "west": "changed"})
    assert [name for name, item in review.items() if item["rendered"]] == ["east", "west"]
    assert service.renders == 4
    assert causes(review["east"]) == {"base/cm.yaml": "changed"}
    assert review["east"]["toRevision"] == mono.repo.head("feature")
    assert mono.review() == (status, review)


def test_a_change_is_found_though_no_file_that_was_read_has_changed(mono):
    module = mono.server.repository({"a.yaml": cm("m")}, name="module")
    first, second = module.head(), module.commit({"a.yaml": cm("m", "2")})
    old_and_new = {
        "deep": ({"sub/b.yaml": cm("b")}, {"sub/new/c.yaml": cm("c")}),
        "ignored": ({"b.yaml": cm("b")}, {".kubernetesignore": "b.yaml"}),
        "kustomized": ({}, {"kustomization.yaml": "{namePrefix: k-, resources: [a.yaml]}"}),
        "link": ({"l.yaml": Link("../base/cm.yaml")}, {"l.yaml": Link("../extra/cm.yaml")}),
        "module": ({"m": Submodule(module.url, first)}, {"m": Submodule(module.url, second)}),
        "retyped": ({"notes": ""}, {"notes": None, "notes/c.yaml": cm("c")}),
    }
    before, after = {}, {}
    for name, (old, new) in old_and_new.items():
        mono.subscribe(name)
        before |= under(name, old | {"a.yaml": cm("a")})
        after |= under(name, new)
    mono.repo.commit(before)
    mono.change(after)
    assert statuses(mono.review()[1]) == dict.fromkeys(old_and_new, "changed")


def test_a_file_that_is_newly_read_is_a_cause_only_if_it_changed(mono):
    mono.change(overlay("east", "../extra", "new.yaml") | {"east/new.yaml": cm("new")})
    _, review = mono.review()
    assert causes(review["east"]) == {
        "east/kustomization.yaml": "changed",
        "east/new.yaml": "added",
    }


def test_a_folder_that_is_added_or_removed_gives_its_objects(mono):
    mono.subscribe("new")
    mono.change({"new/a.yaml": cm("new"), "old/a.yaml": None, "plain/a.yaml": cm("a", "2")})
    done = mono.diff()
    assert (done.returncode, done.stderr.split(": ")[:3]) == (
        1,
        ["warning", "team/old", "PathGone"],
    )
    assert [line for line in done.stdout.splitlines() if line.startswith(("#", "---", "+++"))] == [
        "# team/new: its path is new, 1 object added",
        "#   added: new/a.yaml",
        "--- /dev/null",
        "+++ b/ConfigMap/team/new",
        "# team/old: its path is gone, 1 object removed",
        "#   removed: old/a.yaml",
        "--- a/ConfigMap/team/old",
        "+++ /dev/null",
        "# team/plain: 1 object changed",
        "#   changed: plain/a.yaml",
        "--- a/ConfigMap/team/a",
        "+++ b/ConfigMap/team/a",
        "# DELETION: team/old deletes ConfigMap/team/old",
        "# Subscriptions: 3 changed, 3 unchanged, 0 failed, 0 skipped. "
        "Objects: 1 added, 1 changed, 1 removed, with 1 deletion.",
    ]


def test_an_object_that_moves_or_is_kept_is_no_deletion(mono):
    kept = cm("kept").replace(
        "name: kept", f"name: kept\n  annotations: {{{DO_NOT_DELETE}: 'true'}}"
    )
    mono.repo.commit({"plain/kept.yaml": kept})
    mono.subscribe("far", spec={"placement": {"clusters": [{"name": "far"}]}})
    moves = {"old/b.yaml": cm("b"), "far/a.yaml": cm("a")}
    mono.change(moves | dict.fromkeys(["plain/a.yaml", "plain/b.yaml", "plain/kept.yaml"]))
    assert mono.review()[1]["plain"]["removals"] == [
        {"name": "ConfigMap/team/a", "outcome": "deleted", "movesTo": None},
        {"name": "ConfigMap/team/b", "outcome": "moved", "movesTo": "team/old"},
        {"name": "ConfigMap/team/kept", "outcome": "kept", "movesTo": None},
    ]


def test_placements_of_one_name_in_two_namespaces_are_not_the_same(mono):
    placement = {"placementRef": {"kind": "Placement", "name": "clusters"}}
    for name, namespace in {"from": "prod", "near": "prod", "far": "dev"}.items():
        body = mono.repo.request(at={"git-path": name}, spec={"placement": placement})
        body["subscription"]["metadata"]["namespace"] = namespace
        mono.add(name, body)
    x, y = (cm(name, namespace="shared") for name in "ab")
    mono.repo.commit({"from/x.yaml": x, "from/y.yaml": y, "from/z.yaml": cm("z")})
    mono.change({"from/x.yaml": None, "from/y.yaml": None, "near/x.yaml": x, "far/y.yaml": y})
    removals = mono.review("--cluster-admin")[1]["prod/from"]["removals"]
    assert [removal["movesTo"] for removal in removals] == ["prod/near", None]


def test_neither_a_pin_nor_a_preview_hides_a_change(mono):
    base = mono.repo.head()
    mono.change({"plain/a.yaml": None})
    mono.repo.set_ref("refs/tags/v2", mono.repo.head("feature"))
    mono.subscribe("preview", at={"git-path": "plain", "git-branch": "feature"})
    mono.subscribe("pinned", at={"git-path": "plain", "git-tag": "v2"})
    changed = {"plain": "changed", "preview": "changed", "pinned": "skipped"}
    assert statuses(mono.review(old=base)[1]) == changed
    # With no `--to`, each is compared with what it selects.
    assert statuses(mono.review("--to=", old=base)[1]) == dict.fromkeys(
        ["pinned", "preview"], "changed"
    )
    # A push to the default branch concerns only those that follow it.
    mono.repo.commit({"plain/b.yaml": None})
    found = statuses(mono.review("--to=main", old=base)[1])
    assert found == {"plain": "changed", "preview": "skipped", "pinned": "skipped"}


def test_only_those_that_follow_the_changed_branch_are_compared(mono, start):
    mono.repo.tag("v1")
    mono.repo.set_ref("refs/heads/release", mono.repo.head())
    for name, at in {
        "tagged": {"git-tag": "v1"},
        "at-commit": {"git-desired-commit": mono.repo.head()},
        "released": {"git-branch": "release"},
    }.items():
        mono.subscribe(name, at={"git-path": "plain"} | at)
    other = mono.server.repository({"plain/a.yaml": cm("a")}, name="other")
    mono.add("other", other.request(at={"git-path": "plain"}), "other")
    charts = start(ChartServer)
    charts.publish(chart())
    mono.add("chart", charts.request(), "charts")
    mono.add("bucket", start(BucketServer).request(), "bucket")
    mono.change({"plain/a.yaml": cm("a", "2")})

    status, review = mono.review()
    assert (status, review["plain"]["status"], charts.calls) == (1, "changed", [])
    assert {name: item["reason"] for name, item in review.items() if item["reason"]} == {
        "tagged": "it is pinned to a tag or commit",
        "at-commit": "it is pinned to a tag or commit",
        "released": "it follows another branch",
        "other": "its source does not have both revisions",
        "chart": "its Channel is not a Git one",
        "bucket": "its Channel is not a Git one",
    }

    # The default branch is at the same commit as this one, and is still another branch.
    _, review = mono.review(old="release")
    assert [name for name, item in review.items() if not item["reason"]] == ["released"]

    _, review = mono.review(old="v1")
    changed = {name for name, status in statuses(review).items() if status == "changed"}
    assert changed == {"plain", "released", "tagged", "at-commit"}


def test_a_branch_that_none_follows_is_compared_with_a_warning(mono):
    mono.repo.set_ref("refs/heads/staging", mono.repo.head())
    mono.change({"plain/a.yaml": cm("a", "2")})
    done = mono.diff(old="staging")
    assert (done.returncode, done.stderr.split(": ")[1]) == (1, "BranchNotFollowed")


@pytest.mark.parametrize("revisions", [("mian", "main"), ("main", "featur")])
def test_a_mistyped_revision_is_one_error(mono, start, revisions):
    mono.add("chart", start(ChartServer).request(), "charts")
    done = mono.diff("--to", revisions[1], old=revisions[0])
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert re.search("RevisionNotFound: .* has no branch '(mian|featur)'", line)


def test_a_name_that_only_a_clone_has_is_explained(mono):
    assert "read from the server" in mono.diff("--to=main", old="origin/main").stderr


def test_an_app_that_fails_is_named_and_the_others_are_shown(mono):
    mono.repo.commit({"old/a.yaml": cm("old") + "["})
    mono.subscribe("nowhere")
    mono.subscribe("unplanned", spec={"packageFilter": {"version": "?"}})
    mono.subscribe("orphan", spec={"channel": "channels/none"})
    mono.change(
        {
            "web/templates/main.yaml": "{{ fail 1 }}",
            "east/kustomization.yaml": "resources: [gone.yaml]",
            "old/a.yaml": cm("old"),
            "plain/a.yaml": cm("a", "2"),
        }
    )
    status, review = mono.review()
    errors = {name: item["error"] for name, item in review.items() if item["error"]}
    assert (status, review["plain"]["status"]) == (2, "changed")
    assert {name: error["sides"] for name, error in errors.items()} == {
        "web": ["to"],
        "east": ["to"],
        "old": ["from"],
        "nowhere": ["from", "to"],
        "unplanned": ["from", "to"],
        "orphan": ["from", "to"],
    }
    done = mono.diff()
    assert '+  v: "2"' in done.stdout
    assert "# FAILED: team/old fails only at main: InvalidManifest" in done.stdout
    assert "error: team/web: RenderFailed: " in done.stderr


def test_no_change_prints_nothing_but_warns_of_what_a_diff_cannot_show(mono):
    by_url = f"{mono.repo.url}//base?ref=main"
    mono.repo.commit(under("roll", chart("roll", template=ROLLME)) | overlay("far", by_url))
    mono.subscribe("roll")
    mono.subscribe("far")
    mono.change({"roll/values.yaml": "unused: 1"})
    done = mono.diff()
    assert (done.returncode, done.stdout) == (0, "")
    found = set(re.findall(r"warning: team/(\w+): (\w+)", done.stderr))
    wanted = {("far", "RemoteBaseNotCompared"), ("roll", "DigestMoves")}
    assert found >= wanted | {("roll", "ReleaseNameDiffers")}
    assert "# Subscriptions: 0 changed, 7 unchanged" in done.stderr
    assert "RemoteBaseNotCompared" in mono.diff(old=mono.repo.head()).stderr


def test_generated_values_hide_no_change(mono):
    off = (
        "dependencies: [{name: sub, version: 1.0.0, repository: 'file://../sub', condition: 'on'}]"
    )
    unused = chart("unused", template=ROLLME, values="'on': false")
    unused["Chart.yaml"] += f"\n{off}\n"
    mono.repo.commit(
        under("unused", unused)
        | under("sub", chart("sub"))
        | under("fixed", chart("fixed", template=ROLLME))
    )
    mono.subscribe("unused")
    mono.subscribe("fixed")
    mono.change(
        {"sub/values.yaml": "v: 2", "fixed/templates/main.yaml": cm("roll") + "  rollme: x"}
    )
    _, review = mono.review()
    assert "DigestMoves" in [warning["code"] for warning in review["unused"]["warnings"]]
    changes = [line for line in review["fixed"]["objects"][0]["diff"][2:] if line[0] in "+-"]
    assert changes == ["-  rollme: (volatile)", "+  rollme: x"]


@pytest.mark.parametrize("format", ["text", "markdown", "json"])
def test_secrets_stay_masked(mono, format):
    stored = "apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: {key: hidden-%s}"
    named = cm("'{{ .Values.v }}-{{ .Values.n }}'", "{{ .Values.v }}")
    mono.repo.commit(
        {"plain/s.yaml": stored % ("s", 1), "old/s.yaml": stored % ("gone", 1)}
        | under("vault", chart("vault", template=named, values="'n': 1"))
    )
    entry = {"valuesFrom": {"kind": "Secret", "name": "v"}}
    mono.subscribe(
        "vault",
        spec={"packageOverrides": [{"packageName": "vault", "packageOverrides": [entry]}]},
        references=[secret("v", {"values.yaml": "v: hidden"})],
    )
    mono.change({"east/kustomization.yaml": "secretGenerator: [{name: s, literals: [hidden]}]"})
    mono.change(
        {"plain/s.yaml": stored % ("s", 2), "old/s.yaml": None, "vault/values.yaml": "'n': 2"}
    )
    done = mono.diff("-o", format)
    assert (done.returncode, "*** (after)" in done.stdout) == (2, True)
    assert "hidden" not in done.stdout + done.stderr
    assert re.search('with 2 deletions|"deletions": 2', done.stdout)


def outside_code(markdown):
    """The text and the HTML that a forge would interpret."""
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    leaves = [leaf for token in tokens for leaf in token.children or [token]]
    return "".join(leaf.content for leaf in leaves if leaf.type not in ("fence", "code_inline"))


def test_markdown_keeps_users_text_as_text(mono):
    odd = "USER `` @USER <b>[USER](x) ` \n\n# USER\n```\n/USER `"
    block = json.dumps(f"```\n````\n</details>\n{odd}")
    mono.subscribe(f"odd {odd}", at={"git-path": "plain"})
    mono.subscribe(f"lost {odd}".replace("/", ""))
    mono.subscribe(f"pinned {odd}", at={"git-tag": "v1"})
    files = {f"plain/{odd.replace('/', '')}.yaml": cm("c").replace("'1'", block)}
    mono.repo.commit(files | {"plain/b.yaml": None}, "`USER`")
    done = mono.diff("-o", "markdown", "--to", "`USER`")
    assert (done.returncode, done.stdout.count("@USER") > 5) == (2, True)
    shown = outside_code(done.stdout)
    assert "USER" not in shown
    assert (shown.count("<details>"), shown.count("</details>")) == (2, 2)
    assert re.search("Failures.*Deletions.*Summary.*with 2 deletions", shown, re.S)


def test_a_files_name_steers_no_terminal_and_begins_no_line(mono):
    mono.change({"plain/\x9b\u202e.yaml": cm("c"), "old/a\n::error::b.yaml": cm("c") + "["})
    done = mono.diff("-o", "json")
    assert done.stdout.isascii()
    assert json.dumps("plain/\x9b\u202e.yaml") in done.stdout
    assert [line.split(": ")[:2] for line in done.stderr.splitlines()] == [["error", "team/old"]]


def test_markdown_fits_a_comment_and_keeps_the_summary(mono):
    many = {f"plain/{n}.yaml": cm(f"n{n}", "é" * 200) for n in range(400)}
    mono.repo.commit(many)
    mono.change(dict.fromkeys(many) | {"old/0.yaml": cm("long", "x" * 70_000)})
    mono.change({"old/a.yaml": cm("old", "2")})
    shown = mono.diff("-o", "markdown").stdout
    assert len(shown.encode()) < 65_536
    assert '+  v: "2"' in shown
    assert re.search(r"Not shown: \d+ more items.*Not shown: \d+ more lines", shown, re.S)
    assert shown.endswith("with 400 deletions.**\n")


def test_a_working_copy_is_reviewed_before_it_is_committed(mono, tmp_path):
    mono.repo.tag("v1")
    mono.subscribe("tagged", at={"git-path": "plain", "git-tag": "v1"})
    other = mono.server.repository({"a.yaml": cm("a")}, name="other")
    mono.add("other", other.request(), "other")
    git(tmp_path, "clone", "-q", mono.repo.url, copy := tmp_path / "copy")
    status, review = mono.review("--local", copy)
    assert (status, statuses(review)) == (0, {"tagged": "skipped", "other": "skipped"})
    assert not any(item["rendered"] for item in review.values())

    (copy / "web/values.yaml").write_text("v: new")
    (copy / "plain/c.yaml").write_text(cm("c"))
    (copy / "plain/b.yaml").unlink()
    status, review = mono.review("--local", copy)
    assert (status, [name for name, it in review.items() if it["rendered"]]) == (
        1,
        ["plain", "web"],
    )
    assert causes(review["plain"]) == {"plain/b.yaml": "removed", "plain/c.yaml": "added"}
    assert review["web"]["objects"][0]["diff"].count("+  v: new") == 1
    for option in (["--to", "main"], ["--server", "http://127.0.0.1:1"]):
        done = mono.diff("--local", copy, *option)
        assert (done.returncode, option[0] in done.stderr) == (2, True)


def test_the_docs_ci_job(start, tmp_path):
    server = start(GitServer, authorization=basic("x-access-token", "token"))
    repo = server.repository()

    def app(name):
        body = repo.request(name=name, at={"git-path": name}, credentials={}) | {"references": []}
        return {f"subscriptions/{name}.yaml": as_yaml(body), f"{name}/a.yaml": cm(name)}

    repo.commit(app("same") | app("old") | app("left"))
    repo.commit(dict.fromkeys([*app("old"), "subscriptions/left.yaml"]) | app("new"), "feature")
    git(tmp_path, "clone", "-q", "-b", "feature", repo.path, copy := tmp_path / "copy")
    git(copy, "remote", "set-url", "origin", repo.url)
    [job] = re.findall("```yaml\n(.*?)```", (programs.ROOT / "docs/review.md").read_text(), re.S)
    script = yaml.safe_load(job)["jobs"]["review"]["steps"][1]["run"]
    env = environment(tmp_path) | {"BASE": "main", "RUNNER_TEMP": str(tmp_path / "tmp")}
    env["PATH"] += f":{COMMAND.parent}:{programs.git().parent}:/usr/bin:/bin"

    def run(token):
        command = ["/bin/bash", "-ec", script]
        done = subprocess.run(command, cwd=copy, env=env | {"GH_TOKEN": token}, capture_output=True)
        return done.returncode, (tmp_path / "tmp/review.md").read_text()

    status, comment = run("token")
    assert (status, "`team/old` deletes `ConfigMap/team/old`" in comment) == (0, True)
    assert "`team/left` deletes `ConfigMap/team/left`" in comment
    assert "`team/new`: it is new, 1 object added" in comment
    status, comment = run("wrong")
    assert (status, "SourceAuthFailed" in comment) == (1, True)
