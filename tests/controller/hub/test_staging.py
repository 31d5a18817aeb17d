"""Staged rollouts and cluster variables. The clusters are simulated."""

import json

import pytest

from tests.controller.fleet import named
from tests.controller.harness import Space, manifest
from tests.controller.hub.steps import annotation, deployed, push, restarted, writes_until_now
from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.servers.registry import RegistryServer
from tests.support.objects import OCM, chart, cm, overriding, under
from tests.support.programs import eventually, free_port

pytestmark = pytest.mark.slow

VARIABLES = {"cluster-variables": "true"}


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": []}


@pytest.fixture
def hub(fleet):
    fleet.hub.join("a", "b", labels={"env": "test"})
    fleet.hub.join("c", "d", labels={"env": "prod"})
    return fleet.hub


@pytest.fixture
def repo(git):
    return git.repository({"app/a.yaml": cm("a"), "other/b.yaml": cm("b")})


def progressive(type="Progressive", **settings):
    section = type[0].lower() + type[1:]
    return {"git-path": "app", "rollout": json.dumps({"type": type, section: settings})}


def commits(app):
    return annotation(app, "git-desired-commit")


def at(app, commit):
    return "".join(sorted(name for name, found in commits(app).items() if found == commit))


def expect(app, commit, clusters, saying):
    """Once the status says this, exactly these clusters have the commit."""
    eventually(lambda: at(app, commit) == clusters)
    app.propagated(saying)
    assert at(app, commit) == clusters


def finish(app):
    """Have each cluster answer in its turn, until the rollout has succeeded."""

    def is_over():
        for cluster in app.works:
            app.answer(cluster)
        status = app.status
        return status.get("reason") == "Propagated" and "pendingRevision" not in status

    eventually(is_over)


def rolled_out(app, repo, placement=None, **annotations):
    finish(app.subscribe(repo, placement, at=annotations))
    assert app.status["revision"] == repo.head()
    return app


def test_a_failed_canary_halts_the_rollout_and_its_fix_resumes_it(hub, repo):
    app, first = hub.admin(), repo.head()
    placement = app.decide({"": ["a", "b", "d"], "canary": ["c"]})
    strategy = progressive(maxConcurrency=2, mandatoryDecisionGroups=[{"groupName": "canary"}])
    rolled_out(app, repo, placement, **strategy)
    broken = push(app, repo, {"app/a.yaml": cm("a", "broken")})
    expect(app, broken, "c", "c (Progressing)")
    app.answer("c", error="it broke")
    status = app.reaches("Stalled", "the rollout is halted by c (ApplyFailed): it broke")
    assert (status["reason"], status["revision"]) == ("RolloutHalted", first)
    assert status["pendingRevision"] == broken
    assert [c["health"] for c in status["clusters"]] == ["Failed", *["Waiting"] * 3]
    assert at(app, first) == "abd"
    fixed = push(app, repo, {"app/a.yaml": cm("a", "fixed")})
    expect(app, fixed, "c", "c (Progressing)")
    app.answer("c")
    expect(app, fixed, "abc", "Ready on 1 of 4")
    app.answer("b")
    expect(app, fixed, "abcd", "Ready on 2 of 4")
    finish(app)
    assert app.status["revision"] == fixed


def test_a_kill_in_mid_rollout_loses_nothing(hub, repo):
    app = rolled_out(hub.admin(), repo, **progressive(maxConcurrency=1))
    second = push(app, repo, {"app/a.yaml": cm("a", "2")})
    expect(app, second, "a", "a (Progressing)")
    app.answer("a")
    expect(app, second, "ab", "b (Progressing)")
    eventually(lambda: deployed(app) == 1)
    hub.writes()
    restarted(hub, app)
    assert writes_until_now(hub, repo) == []
    with hub.controller.killed():
        app.answer("b")
    expect(app, second, "abc", "c (Progressing)")


def test_failed_clusters_get_a_newer_change_first(hub, repo):
    app = rolled_out(hub.admin(), repo, **progressive(maxConcurrency=1, maxFailures=1))
    second = push(app, repo, {"app/a.yaml": cm("a", "2")})
    for cluster, error, reached in [("a", None, "a"), ("b", "no", "ab"), ("c", "no", "abc")]:
        eventually(lambda reached=reached: at(app, second) == reached)
        app.answer(cluster, error=error)
    expect(app, second, "abc", "halted by b")
    third = push(app, repo, {"app/a.yaml": cm("a", "3")})
    for cluster, reached in [("b", "b"), ("c", "bc"), ("a", "abc")]:
        eventually(lambda reached=reached: at(app, third) == reached)
        app.answer(cluster)
    expect(app, third, "abcd", "d (Progressing)")


def test_groups_go_one_after_another(hub, repo):
    app, strategy = hub.admin(), progressive("ProgressivePerGroup", maxFailures="50%")
    app.subscribe(repo, app.decide({"first": ["b", "d"], "second": ["a", "c"]}), at=strategy)
    expect(app, repo.head(), "bd", "b, d (Progressing)")
    app.answer("b", error="no")
    expect(app, repo.head(), "bd", "b (ApplyFailed)")
    app.answer("d", error="no")
    expect(app, repo.head(), "bd", "halted by b")
    app.answer("d")
    expect(app, repo.head(), "abcd", "Ready on 1 of 4")


def test_the_default_concurrency_is_the_placements_group_size(hub, repo):
    app, spec = hub.admin(), {"groupStrategy": {"clustersPerDecisionGroup": "50%"}}
    app.subscribe(repo, app.decide([*"abc"], spec={"decisionStrategy": spec}), at=progressive())
    expect(app, repo.head(), "ab", "a, b (Progressing)")


def test_a_cluster_that_joins_gets_the_last_version_that_succeeded(hub, repo):
    first = repo.head()
    app = rolled_out(hub.admin(), repo, named("a"), **progressive(maxConcurrency=1))
    second = push(app, repo, {"app/a.yaml": cm("a", "2")})
    expect(app, second, "a", "a (Progressing)")
    app.answer("a", error="no")
    app.reaches("Stalled")
    restarted(hub, app)  # By now no work holds the first version.
    app.edit({"placement": named("a", "b")})
    expect(app, first, "b", "of 2 clusters")
    finish(app)
    app.answer("a", error="it fails long after its rollout")
    app.edit({"placement": named("a", "b", "c", "d")})
    expect(app, second, "abcd", "of 4 clusters")


def test_an_edit_is_staged_and_a_pause_is_not(hub, repo):
    app = rolled_out(hub.admin(), repo, named("a", "b"), **progressive(maxConcurrency=1))
    app.edit(annotations={f"{OCM}/git-path": "other"})
    app.propagated("a (Progressing)")
    assert annotation(app, "git-path") == {"a": "other", "b": "app"}
    app.edit(labels={"subscription-pause": "true"})
    eventually(lambda: all(copy["metadata"].get("labels") for copy in app.copies.values()))
    app.answer("a")
    app.propagated("(Paused): the newest version has yet to reach b")
    assert annotation(app, "git-path") == {"a": "other", "b": "app"}
    app.resume()
    eventually(lambda: annotation(app, "git-path") == {"a": "other", "b": "other"})


def test_a_cluster_soaks_before_the_next_one_starts(hub, repo):
    strategy = progressive(maxConcurrency=1, minSuccessTime="1h")
    app = hub.admin().subscribe(repo, named("a", "b"), at=strategy)
    app.answer("a")
    expect(app, repo.head(), "a", "has yet to reach b")
    progress = f"{OCM}/rollout-progress"
    eventually(lambda: json.loads(app.works["a"]["metadata"]["annotations"][progress])["readyAt"])
    hub.writes()
    restarted(hub, app)
    assert "manifestworks" not in {write.resource for write in writes_until_now(hub, repo)}
    shorter = progressive(maxConcurrency=1, minSuccessTime="1s")["rollout"]
    app.edit(annotations={f"{OCM}/rollout": shorter})
    app.answer("b")
    eventually(lambda: app.status.get("revision") == repo.head())


def test_a_cluster_that_runs_out_of_time_has_failed(hub, repo):
    app = hub.admin().subscribe(repo, at=progressive(maxConcurrency=1, progressDeadline="1s"))
    expect(app, repo.head(), "a", "halted by a (ProgressDeadlineExceeded)")
    app.answer("a")
    expect(app, repo.head(), "ab", "halted by b")


def test_a_cluster_that_has_passed_is_not_timed_again(hub, repo):
    strategy = progressive(maxConcurrency=1, progressDeadline="1s", maxFailures=0)
    app = hub.admin().subscribe(repo, named("a", "b"), at=strategy)
    app.answer("a")
    expect(app, repo.head(), "ab", "halted by b (")
    app.answer("a", ready=False)
    eventually(lambda: len(app.status["clusters"]) == 2)
    assert [found["health"] for found in app.status["clusters"]] == ["Failed", "Progressing"]


def test_a_failed_cluster_that_goes_offline_still_halts_the_rollout(hub, repo):
    app = hub.admin()
    app.subscribe(repo, app.decide([*"abc"]), at=progressive(maxConcurrency=1))
    app.answer("a", error="no")
    app.reaches("Stalled")
    hub.taint("a")
    app.decide([*"bc"])
    app.propagated("Kept on a")
    expect(app, repo.head(), "a", "halted by a")
    hub.remove("a")
    eventually(lambda: at(app, repo.head()) == "b")


def test_deleting_a_failed_clusters_work_starts_no_other(hub, repo):
    app = hub.admin().subscribe(repo, at=progressive(maxConcurrency=2))
    app.answer("a", error="no")
    app.reaches("Stalled")
    app.answer("b")
    app.propagated("Ready on 1 of 4")
    space, name = Space(hub.kube, "a"), app.works["a"]["metadata"]["name"]
    space.patch("ManifestWork", name, {"metadata": {"finalizers": ["example.test/agent"]}})
    space.delete("ManifestWork", name)
    expect(app, repo.head(), "ab", "still being deleted")


def test_an_offline_cluster_does_not_soak(hub, repo):
    strategy = progressive(maxConcurrency=1, minSuccessTime="1h")
    app = hub.admin().subscribe(repo, named("a", "b"), at=strategy)
    app.answer("a")
    app.propagated("Ready on 1 of 2")
    hub.taint("a")
    shorter = progressive(maxConcurrency=1, minSuccessTime="1ms", progressDeadline="2s")
    app.propagated("a (Offline)")
    app.edit(annotations={f"{OCM}/rollout": shorter["rollout"]})
    expect(app, repo.head(), "a", "went offline before its minSuccessTime")


def test_a_work_that_is_refused_counts_as_a_failure(hub, repo):
    hub.state.create(manifest("ManagedCluster", "0-homeless", spec={"hubAcceptsClient": False}))
    strict = hub.admin().subscribe(repo, at=progressive(maxConcurrency=1))
    lenient = hub.admin().subscribe(repo, at=progressive(maxConcurrency=1, maxFailures=1))
    strict.reaches("Stalled", "halted by 0-homeless (ClusterError)")
    assert strict.works == {}
    lenient.placed_on("a")
    hub.namespace("0-homeless")
    strict.placed_on("0-homeless")


def test_a_version_that_no_cluster_ran_has_not_succeeded(hub, repo):
    first = repo.head()
    app = rolled_out(hub.admin(), repo, named("a"), **progressive(maxFailures="10%"))
    second = push(app, repo, {"app/a.yaml": cm("a", "2")})
    expect(app, second, "a", "a (Progressing)")
    app.answer("a", error="no")
    status = app.reaches("Stalled")
    assert (status["revision"], status["pendingRevision"]) == (first, second)


def test_a_strategy_that_comes_with_an_edit_pins_the_clusters_that_wait(hub, repo):
    first, app = repo.head(), hub.admin().subscribe(repo, named("a", "b"), at={"git-path": "other"})
    app.placed_on("a", "b")
    app.edit(annotations={f"{OCM}/{k}": v for k, v in progressive(maxConcurrency=1).items()})
    expect(app, first, "ab", "")
    assert annotation(app, "git-path") == {"a": "app", "b": "other"}
    expect(app, push(app, repo, {"app/a.yaml": cm("a", "2")}), "a", "")
    assert at(app, first) == "b"


def test_a_waiting_cluster_that_is_pinned_already_is_left_alone(hub, repo):
    repo.tag("v1")
    app = hub.admin().subscribe(repo, named("a", "b"), at={"git-path": "other", "git-tag": "v1"})
    app.placed_on("a", "b")
    app.edit(annotations={f"{OCM}/git-tag": None, f"{OCM}/git-desired-commit": repo.head()})
    expect(app, repo.head(), "ab", "")
    before = app.works["b"]
    app.edit(annotations={f"{OCM}/{k}": v for k, v in progressive(maxConcurrency=1).items()})
    eventually(lambda: app.status.get("pendingRevision"))
    assert app.works["b"] == before


def test_ocms_agent_or_crd_fails_a_rollout_by_name(hub, repo):
    app = hub.admin().subscribe(repo, at=progressive(maxConcurrency=1))
    app.answer("a", conditions=None, hubFingerprint=None)
    assert (
        app.reaches("Stalled", "agent and its Subscription CRD")["reason"] == "RolloutUnsupported"
    )
    assert app.works.keys() == {"a"}


def test_a_mandatory_group_with_no_cluster_holds_the_rollout(hub, repo):
    app, strategy = hub.admin(), progressive(mandatoryDecisionGroups=[{"groupName": "canary"}])
    app.subscribe(repo, app.decide({"canery": ["a"], "": ["b"]}), at=strategy)
    app.fails("InvalidRollout", "mandatory group canary")
    assert app.works == {}


def test_adding_a_strategy_pins_every_cluster_and_removing_it_frees_them(hub, repo):
    app = hub.admin().subscribe(repo, at={"git-path": "app"})
    app.placed_on(*"abcd")
    app.edit(annotations={f"{OCM}/rollout": progressive(maxConcurrency=1)["rollout"]})
    expect(app, repo.head(), "abcd", "")
    app.edit(annotations={f"{OCM}/rollout": None})
    expect(app, "", "abcd", "")
    assert not any("rollout" in name for name in app.works["a"]["metadata"]["annotations"])


def test_only_a_commit_to_a_file_that_some_copy_reads_writes_works(hub, git):
    files = under("app", chart()) | {f"env/{env}.yaml": f"v: {env}" for env in ("test", "prod")}
    repo, values = git.repository(files), [{"valuesFile": "../env/${cluster.labels.env}.yaml"}]
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": values}]}
    app = hub.admin().subscribe(repo, spec=spec, at=progressive("All") | VARIABLES)
    finish(app)
    first = repo.head()
    unread = push(app, repo, {"README.md": "text", "env/other.yaml": "v: 1"})

    def comparisons():
        asked = (r["subscription"]["metadata"]["annotations"] for r in app.requests)
        return [found for found in asked if found.get(f"{OCM}/git-desired-commit") == unread]

    eventually(lambda: len(comparisons()) == 2)  # One for each distinct copy.
    app.answer("a", ready=False)
    expect(app, first, "abcd", "starting")
    prod = push(app, repo, {"env/prod.yaml": "v: changed"})
    expect(app, prod, "abcd", "")
    # The hub's own render does not have this API, and so does not change.
    branch = '{{ if .Capabilities.APIVersions.Has "x.test/v1" }}' + cm("x") + "{{ end }}"
    expect(app, push(app, repo, {"app/templates/x.yaml": branch}), "abcd", "")


def test_a_push_is_found_by_polling(hub, repo):
    hub.controller.restart("--poll-seconds", "1")
    try:
        app = rolled_out(hub.admin(), repo, named("a"), **progressive())
        expect(app, repo.commit({"app/a.yaml": cm("a", "2")}), "a", "")
    finally:
        hub.controller.restart()


def test_a_broken_commit_reaches_no_cluster(hub, repo):
    first = repo.head()
    app = rolled_out(hub.admin(), repo, **progressive())
    push(app, repo, {"app/a.yaml": cm("a") + "  broken: ["})
    app.fails("InvalidManifest", "app/a.yaml")
    push(app, repo, {"app/a.yaml": "no: object"})
    app.fails("EmptyResult", "app/a.yaml")
    assert at(app, first) == "abcd"


def test_a_lagging_secondary_channel_rolls_nothing_back(hub, start):
    primary, app = start(GitServer).repository({"app/a.yaml": cm("a")}), hub.admin()
    mirror = start(GitServer).repository({"app/a.yaml": cm("a", "old")})
    [channel, _] = app.beside("mirror").objects(mirror)
    app.create(channel)
    spec = {"secondaryChannel": "mirror"}
    finish(app.subscribe(primary, named("a"), spec=spec, at=progressive()))
    app.patch("Channel", "app", {"spec": {"pathname": f"http://127.0.0.1:{free_port()}/x.git"}})
    eventually(lambda: "x.git" in app.requests[-1]["channels"][0]["spec"]["pathname"])
    app.edit(labels={"an": "edit"})
    app.fails("SourceUnreachable", "once the primary Channel answers")
    app.edit(labels={"an": None})
    expect(app, primary.head(), "a", "Ready on 1 of 1")


def test_a_chart_is_pinned_to_its_version(hub, start):
    charts, app = start(ChartServer), hub.admin()
    charts.publish(chart(version="1.2"))
    spec = {"name": "web", "packageFilter": {"version": "^1"}}
    strategy = {"rollout": progressive(maxConcurrency=1)["rollout"]}
    finish(app.subscribe(charts, named("a", "b"), spec=spec, at=strategy))
    charts.publish(chart(version="1.2.1"))
    app.refresh()
    app.propagated("a (Progressing)")
    versions = {name: c["spec"]["packageFilter"]["version"] for name, c in app.copies.items()}
    assert versions == {"a": "1.2.1", "b": "1.2.0"}


def test_a_tag_range_is_pinned_to_its_commit(hub, repo):
    first = repo.tag("v1.0.0")
    app = rolled_out(hub.admin(), repo, **progressive(maxConcurrency=1), **{"git-tag-range": "^1"})
    second = repo.tag("v1.1.0", sha=repo.commit({"app/a.yaml": cm("a", "2")}))
    push(app, repo, {"app/a.yaml": cm("a", "untagged")})
    expect(app, second, "a", "a (Progressing)")
    assert at(app, first) == "bcd"
    assert not any(annotation(app, "git-tag-range").values())


@pytest.mark.parametrize("selection", ["tag", "version", "chart by tag"])
def test_an_oci_tag_is_pinned_to_its_digest(hub, start, service, selection):
    registry, app = start(RegistryServer), hub.admin()

    def publish(value):
        if selection == "chart by tag":
            return registry.publish(chart(values=f"v: {value}"), "1.0.0")
        return registry.push({"a.yaml": cm("web", value)}, "1.0.0")

    first, strategy = publish("one"), {"rollout": progressive(maxConcurrency=1)["rollout"]}
    tag = {} if selection == "version" else {"oci-tag": "1.0.0"}
    finish(app.subscribe(registry, named("a", "b"), at=strategy | tag))
    second = publish("two")
    app.refresh()
    app.propagated("a (Progressing)")
    assert (app.status["revision"], app.status["pendingRevision"]) == (first, second)
    for cluster, digest, value in [("a", second, "two"), ("b", first, "one")]:
        spec = {"packageFilter": app.copies[cluster]["spec"]["packageFilter"]}
        answer = service.resolve(registry.request(spec=spec, at=tag))
        assert (answer["source"]["revision"], answer.data) == (digest, {"web": value})


def test_a_values_channel_is_pinned_and_only_a_file_that_some_copy_reads_is_news(hub, git, start):
    charts, app = start(ChartServer), hub.admin()
    charts.publish(chart())
    config = git.repository({"test.yaml": "v: 1", "prod.yaml": "v: 1"})
    first, item = config.head(), {"valuesFile": "${cluster.labels.env}.yaml", "channel": "config"}
    app.add_channel(config)
    strategy = {"rollout": progressive(maxConcurrency=1)["rollout"]}
    spec = {"name": "web"} | overriding(item | {"ref": "main"})
    finish(app.subscribe(charts, named("a", "c"), spec=spec, at=strategy | VARIABLES))

    def refs():
        specs = (copy["spec"] for _, copy in sorted(app.copies.items()))
        return [spec["packageOverrides"][0]["packageOverrides"][0]["ref"] for spec in specs]

    assert refs() == [first, first]
    unread = push(app, config, {"README.md": "text"})
    eventually(lambda: any(r.get("knownValuesRevisions") == unread for r in app.requests))
    restarted(hub, app)
    assert refs() == [first, first]
    second = push(app, config, {"prod.yaml": "v: 2"})
    app.propagated("a (Progressing)")
    assert refs() == [second, first]
    finish(app)
    assert refs() == [second, second]
    app.edit(overriding(item | {"ref": "${cluster.name}"}))
    app.fails("InvalidRollout", "packageOverrides[0].ref cannot hold a variable")


def test_a_strategy_that_comes_with_a_values_channel_pins_those_who_wait(hub, git, start):
    repo, app = git.repository(under("app", chart())), hub.admin()
    app.add_channel(start(GitServer).repository({"prod.yaml": "v: 1"}))
    app.subscribe(repo, named("a", "b"), at={"git-path": "app"}).placed_on("a", "b")
    strategy = {f"{OCM}/rollout": progressive(maxConcurrency=1)["rollout"]}
    app.edit(overriding({"valuesFile": "prod.yaml", "channel": "config"}), annotations=strategy)
    app.propagated("a (Progressing)")
    eventually(lambda: at(app, repo.head()) == "ab")
    assert "packageOverrides" not in app.copies["b"]["spec"]


def test_a_bucket_is_not_pinned_but_edits_are_staged(hub, start):
    bucket, app = start(BucketServer), hub.admin()
    bucket.put({"a.yaml": cm("a")})
    strategy = {"rollout": progressive(maxConcurrency=1)["rollout"]}
    app.subscribe(bucket, named("a", "b"), at=strategy).propagated("a (Progressing)")
    assert commits(app) == {"a": None}
    finish(app)
    assert "revision" not in app.status


def test_a_strategy_that_cannot_be_read_is_refused(hub, repo):
    app = hub.admin().subscribe(repo)
    works = app.placed_on(*"abcd")
    for given, words in [
        ("type: [", "not valid YAML"),
        ("Progressive", "Expected `object`"),
        ("type: progressive", "'progressive'"),
        ("progressive: {maxConcurrency: 1}", "type All, so `progressive` would have no effect"),
        (progressive(maxConcurency=1)["rollout"], "maxConcurency"),
        (progressive(maxConcurrency=0)["rollout"], "maxConcurrency that is a number from 1"),
        (progressive(maxFailures="101%")["rollout"], "maxFailures"),
        (progressive(minSuccessTime=300)["rollout"], "minSuccessTime with a unit"),
        (progressive(progressDeadline="1d")["rollout"], "progressDeadline with a unit"),
        (progressive(mandatoryDecisionGroups=[{}])["rollout"], "neither groupName"),
    ]:
        app.edit(annotations={f"{OCM}/rollout": given})
        app.fails("InvalidRollout", words)
    varying = {"git-branch": "${cluster.name}", **progressive(), **VARIABLES}
    app.edit(annotations={f"{OCM}/{name}": value for name, value in varying.items()})
    app.fails("InvalidRollout", "git-branch cannot hold a variable")
    assert app.works == works


def test_variables_are_replaced_as_text(hub, git):
    repo = git.repository(under("test", chart()) | under("prod", chart()))
    hub.label("a", {"example.test/zone": "007"})
    value = {"v": "${cluster.name}: ${ cluster.labels.example.test/zone }", "n": 1}
    value |= {"kept": "${HOME} $${cluster.name}", "valuesFrom": {"name": "${cluster.name}"}}
    overrides = [{"packageName": "web", "packageOverrides": [{"path": "spec", "value": value}]}]
    app, path = hub.admin(), {"git-path": "${cluster.labels.env}"}
    app.subscribe(repo, named("a"), spec={"packageOverrides": overrides}, at=path | VARIABLES)
    app.placed_on("a")
    assert annotation(app, "git-path") == {"a": "test"}
    [sent] = app.copies["a"]["spec"]["packageOverrides"][0]["packageOverrides"]
    expected = {"v": "a: 007", "kept": "${HOME} ${cluster.name}", "valuesFrom": {"name": "a"}}
    assert sent["value"] == value | expected
    hub.label("a", {"env": "prod"})
    eventually(lambda: annotation(app, "git-path") == {"a": "prod"})


@pytest.mark.parametrize("value", [None, ""])
def test_a_missing_label_fails_only_its_cluster(hub, git, value):
    repo = git.repository({f"{env}/a.yaml": cm("a", env) for env in ("test", "prod")})
    app = hub.admin().subscribe(repo, at={"git-path": "${cluster.labels.env}", **VARIABLES})
    before = app.placed_on(*"abcd")["b"]
    hub.label("b", {"env": value})
    app.reaches("Stalled", "b (LabelMissing): ManagedCluster b has no value for the label env")
    app.edit(labels={"an": "edit"})
    eventually(lambda: app.copies["d"]["metadata"].get("labels"))
    assert app.works["b"] == before


def test_a_path_that_one_cluster_lacks_does_not_hold_up_the_others(hub, git):
    repo = git.repository({"prod/a.yaml": cm("a")})
    app = hub.admin().subscribe(repo, at={"git-path": "${cluster.labels.env}", **VARIABLES})
    app.placed_on(*"abcd")


def test_a_canary_without_its_label_halts_the_rollout(hub, git):
    repo = git.repository({f"{env}/a.yaml": cm("a", env) for env in ("test", "prod")})
    hub.label("a", {"env": None})
    at = progressive(maxConcurrency=1) | {"git-path": "${cluster.labels.env}"} | VARIABLES
    app = hub.admin().subscribe(repo, at=at)
    app.reaches("Stalled", "halted by a (LabelMissing)")
    assert app.works == {}


def test_a_variable_cannot_choose_what_a_cluster_reads_or_may_do(hub, repo):
    name = "${cluster.labels.env}"
    values = [{"valuesFrom": {"kind": "Secret", "name": name}}]
    for spec, at, words in [
        ({"secondaryChannel": name}, {}, "could relabel itself"),
        ({"packageFilter": {"filterRef": {"name": name}}}, {}, "could relabel itself"),
        ({"packageOverrides": [{"packageName": "x", "packageOverrides": values}]}, {}, "relabel"),
        (overriding({"valuesFile": "a.yaml", "channel": name}), {}, "could relabel itself"),
        ({}, {"cluster-admin": name}, "rights"),
        ({"name": name}, {}, "variables are replaced in"),
        ({}, {"git-path": "${cluster.label.env}"}, "is not ${cluster.name}"),
        ({}, {"git-path": "${cluster." + " " * 200_000 + "x}"}, "is not ${cluster.name}"),
        ({}, {"git-path": "${cluster.name"}, "is not ${cluster.name}"),
    ]:
        app = hub.admin().subscribe(repo, spec=spec, at=at | VARIABLES)
        app.fails("InvalidVariable", words)
        assert app.works == {}
