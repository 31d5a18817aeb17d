"""The agent of a managed cluster. The tests write the works and the grants in place of a hub."""

import base64
import gzip
import json
from collections import Counter

import pytest

from controller.agent.managed.mirror import MAX_WATCHES
from controller.agent.managed.tenants import BINDING, tenant_user
from controller.kube import ocm
from controller.kube.works import Terms
from tests.controller.fleet import HubApp, crds
from tests.controller.harness import HOSTING, RBAC, STATE, App, Space, manifest, text
from tests.servers.audit import WRITES
from tests.servers.git import GitServer
from tests.support.objects import OCM, basic, chart, cm, secret
from tests.support.programs import ROOT, eventually
from tests.support.service import run_command

pytestmark = pytest.mark.slow

OURS = Terms()
ADMIN = {"cluster-admin": "true"}
PAUSE = "subscription-pause"
_GROUP = RBAC.partition("/")[0]


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": ["east"], "controller": False, "agent_flags": ["--poll-seconds", "2"]}


@pytest.fixture(scope="module", autouse=True)
def aggregated_roles(shared_fleet):
    shared_fleet["east"].aggregate_roles()


@pytest.fixture
def east(fleet):
    return fleet["east"]


@pytest.fixture
def app(fleet):
    """A Subscription on the hub that has yet to be created. Its work decides its rights."""
    return fleet.hub.tenant(bound=False)


def grant(app, **names):
    """Let the cluster read these objects in the app's namespace, as our hub does."""
    rules = [
        {
            "apiGroups": [OCM if plural == "channels" else ""],
            "resources": [plural],
            "resourceNames": listed,
            "verbs": ["get", "list", "watch"],
        }
        for plural, listed in names.items()
    ]
    name = f"grant-{next(app.site.numbers)}"
    subject = {"apiGroup": _GROUP, "kind": "Group", "name": ocm.agent_group("east")}
    role = {"apiGroup": _GROUP, "kind": "Role", "name": name}
    app.create(manifest("Role", name, rules=rules))
    app.create(manifest("RoleBinding", name, subjects=[subject], roleRef=role))


def send(app, marks=None, terms=OURS, name=None):
    app.send("east", {f"{OCM}/{key}": value for key, value in (marks or {}).items()}, terms, name)


def place(app, east, source, marks=None, terms=OURS, name=None, **options):
    """Subscribe on the hub, grant the Channel and its Secret, and send the work."""
    app.subscribe(source, **options)
    grant(app, channels=[app.name], secrets=["login"])
    send(app, marks, terms, name)
    return app.on(east, name)


def withdraw(app, **patch):
    works, name = Space(app.kube, "east"), f"{app.namespace}-{app.name}"
    if patch:
        works.patch("ManifestWork", name, patch)
    works.delete("ManifestWork", name)


def values_from(*names, **fields):
    sources = [{"valuesFrom": {"kind": "Secret", "name": name, **fields}} for name in names]
    return {"packageOverrides": [{"packageName": "web", "packageOverrides": sources}]}


def values(name, value):
    return secret(name, {"values.yaml": f"v: {value}"})


def records(east, app):
    """The Secrets in which the agent remembers things of the app's namespace, by their subject."""
    found = east.state.list("Secret").values()
    subjects = (
        (s["metadata"].get("annotations", {}).get(f"{OCM}/record-of", ""), s) for s in found
    )
    return {subject: item for subject, item in subjects if f"{app.namespace}/" in subject}


def report(fleet):
    found = Space(fleet.hub.kube, "east").get("SubscriptionReport", "east") or {}
    return {item["source"]: item["result"] for item in found.get("results", [])}


def test_an_admin_copy_comes_and_goes_with_its_work(fleet, east, app, git):
    elsewhere = east.namespace()
    repo = git.repository({"a.yaml": cm("a", "1", elsewhere.namespace)})
    copy = place(app, east, repo, ADMIN | {"hub-fingerprint": "one"})
    assert copy.reaches("Ready")["hubFingerprint"] == "one"
    assert elsewhere.data == {"a": "1"}
    assert len(records(east, app)) == 2
    assert copy.get("RoleBinding", BINDING) is None

    # The agent is away while the work goes and the grants are revoked.
    with east.agent.killed():
        for name in app.list("RoleBinding"):
            app.delete("RoleBinding", name)
        withdraw(app, metadata={"finalizers": None})
        eventually(lambda: "deletionTimestamp" in copy.get("Subscription", "app")["metadata"])
    eventually(lambda: copy.get("Subscription", "app") is None)
    assert elsewhere.data == {}
    eventually(lambda: records(east, app) == {})


def test_a_tenant_has_its_own_namespace_and_no_more(fleet, east, app, git):
    repo = git.repository({"a.yaml": cm("a")})
    copy = place(app, east, repo)
    copy.expect()
    assert copy.events("Forbidden") == []
    assert copy.data == {"a": "1"}
    bound = copy.get("RoleBinding", BINDING)
    assert bound["roleRef"]["name"] == "admin"
    assert [subject["name"] for subject in bound["subjects"]] == [tenant_user(app.namespace)]
    east.await_right(app.namespace, "default", "create", "configmaps", allowed=False)

    copy.delete("RoleBinding", BINDING)
    repo.commit({"a.yaml": cm("a", "2")})
    eventually(lambda: copy.data == {"a": "2"} and copy.get("RoleBinding", BINDING))
    repo.commit({"role.yaml": text(manifest("ClusterRole", app.namespace))})
    copy.expect("Forbidden", "clusterroles")
    assert copy.get("ClusterRole", app.namespace) is None

    withdraw(app)
    eventually(lambda: copy.get("RoleBinding", BINDING) is None)
    assert (copy.get("Subscription", "app"), copy.data) == (None, {})


def test_tenants_are_refused_in_guarded_namespaces(fleet, east, git):
    repo = git.repository({"a.yaml": cm("a")})
    names = "kube-x", "openshift", "open-cluster-management-x", "admin-39", STATE
    copies = [place(fleet.hub.tenant(bound=False, namespace=n), east, repo) for n in names]
    for copy in copies:
        copy.expect("NamespaceNotAllowed", copy.namespace)
        assert (copy.data, copy.get("RoleBinding", BINDING)) == ({}, None)


def test_a_forged_delivery_gains_nothing(east, app, git):
    elsewhere = east.namespace()
    repo = git.repository({"a.yaml": cm("a", "1", elsewhere.namespace)})
    real = place(app, east, repo, ADMIN | {"hub-fingerprint": "one"})
    real.expect()
    original = real.get("Subscription", "app")
    forger = east.tenant()
    hosts = {"itself": f"{forger.namespace}/itself", "original": real.key, "none": None}
    for name, host in hosts.items():
        marks = original["metadata"]["annotations"] | {HOSTING: host}
        marks = {key: value for key, value in marks.items() if value}
        forged = manifest("Subscription", name, None, marks, spec=original["spec"])
        forged["metadata"]["ownerReferences"] = original["metadata"]["ownerReferences"]
        forger.create(forged)
    forger.beside("itself").expect("NotFromHub", "no work")
    forger.beside("original").expect("NotFromHub", "has not delivered it")
    eventually(lambda: forger.beside("none").status.get("phase") == "Failed")
    assert f"Channel {app.key}" in forger.beside("none").status["message"]
    for forged in map(forger.beside, hosts):
        assert "hubFingerprint" not in forged.status
        assert not any(r["clusterAdmin"] or r["channels"] for r in forged.requests)
    assert forger.data == {}


def test_a_withdrawn_copy_cannot_be_revived_while_the_hub_is_down(east, app, git):
    copy = place(app, east, git.repository({"a.yaml": cm("a")}), ADMIN)
    copy.expect()
    original = copy.get("Subscription", "app")
    outages = len(east.agent.logged("hub unreachable"))
    with east.cut_off():
        eventually(lambda: len(east.agent.logged("hub unreachable")) > outages)
        withdraw(app)
        eventually(lambda: app.works == {})
        marks = original["metadata"]["annotations"]
        copy.create(manifest("Subscription", "app", None, marks, spec=original["spec"]))
        copy.expect("HubUnreachable")
    copy.expect("NotFromHub")
    assert copy.data == {}


def test_the_work_counts_and_not_the_live_copy(east, app, git, tmp_path):
    repo = git.repository({"one/a.yaml": cm("a", "tagged"), "two/a.yaml": cm("b")})
    repo.tag("v1")
    repo.commit({"one/a.yaml": cm("a", "head")})
    copy = place(app, east, repo, {"git-tag": "v1"}, terms=None, at={"git-path": "one"})
    copy.expect()
    assert copy.data == {"a": "tagged"}

    send(app, terms=None)
    eventually(lambda: copy.data == {"a": "head"})
    assert copy.get("Subscription", "app")["metadata"]["annotations"][f"{OCM}/git-tag"] == "v1"

    marks = {"git-path": "two", "cluster-admin": "true", "hub-fingerprint": "forged"}
    annotations = {f"{OCM}/{key}": value for key, value in marks.items()} | {HOSTING: None}
    copy.edit({"channel": "other/other"}, annotations=annotations, labels={"added": "x"})
    pushed = repo.commit({"one/a.yaml": cm("a", "newer")})
    copy.expect(saying=pushed)
    copy.sync()
    assert copy.data == {"a": "newer"}
    assert "added" not in copy.get("ConfigMap", "a")["metadata"].get("labels", {})
    assert "hubFingerprint" not in copy.status
    assert not any(request["clusterAdmin"] for request in copy.requests)
    arguments = "status", copy.key, "-o", "json", "--kubeconfig", east.kube.kubeconfig
    assert json.loads(run_command(tmp_path, *arguments).stdout)["subscriptions"][0]["ready"]


def test_a_work_and_its_copy_arrive_in_either_order(east, app, git):
    repo = git.repository({f"{n}/a.yaml": cm("a", n) for n in ("one", "two", "three")})

    def version(name):
        return {"git-path": name, "hub-fingerprint": name}

    with east.cut_off():
        copy = place(app, east, repo, version("one"))
        copy.expect("HubUnreachable")
        assert (copy.requests, copy.status.get("hubFingerprint")) == ([], None)
    assert copy.reaches("Ready")["hubFingerprint"] == "one"

    with east.work_agent.paused():
        send(app, version("two"))
        eventually(lambda: copy.status["hubFingerprint"] == "two")
        copy.reaches("Ready")
        assert copy.data == {"a": "two"}

    with east.cut_off():
        send(app, version("three"))
        eventually(lambda: "three" in str(copy.get("Subscription", "app")["metadata"]))
        copy.sync()
        assert (copy.data, copy.status["hubFingerprint"]) == ({"a": "two"}, "two")
    eventually(lambda: copy.data == {"a": "three"} and copy.status["hubFingerprint"] == "three")


def test_a_copy_can_be_paused_and_kept_on_the_cluster(east, app, git):
    repo = git.repository({"a.yaml": cm("a")})
    copy = place(app, east, repo, terms=None)
    copy.expect()
    copy.pause()
    copy.resume()
    copy.expect()

    app.edit(labels={PAUSE: "true"})
    send(app, terms=None)
    eventually(lambda: PAUSE in copy.get("Subscription", "app")["metadata"].get("labels", {}))
    copy.edit(labels={PAUSE: "false"})
    copy.sync("Paused")
    copy.edit(labels={PAUSE: "true"})
    app.edit(labels={PAUSE: None})
    send(app, terms=None)
    copy.expect()

    copy.edit(labels={"subscription-delete-resources": "false"})
    withdraw(app)
    eventually(lambda: copy.get("Subscription", "app") is None)
    assert copy.data == {"a": "1"}


def test_a_copy_that_the_hub_lets_go_is_left_as_it_is(east, app, git):
    copy = place(app, east, git.repository({"a.yaml": cm("a")}))
    copy.expect()
    withdraw(app, spec={"deleteOption": {"propagationPolicy": "Orphan"}})
    copy.expect("NotFromHub", "any longer")
    eventually(lambda: list(records(east, app)) == [copy.key])
    assert copy.data == {"a": "1"}
    copy.edit(annotations={HOSTING: None})
    eventually(lambda: records(east, app) == {})
    assert copy.get("RoleBinding", BINDING) is None
    assert copy.data == {"a": "1"}


def test_a_rotated_secret_and_an_edited_channel_arrive(east, app, start):
    server = start(GitServer, authorization=basic("u", "new"))
    first, second = (server.repository({"a.yaml": cm("a", n)}, name=n) for n in ("one", "two"))
    # With the rate `off`, only the change on the hub can start the last pass.
    login = {"user": "u", "accessToken": "old"}
    copy = place(app, east, first, credentials=login, at={"reconcile-rate": "off"})
    eventually(lambda: copy.status.get("phase") == "Failed")
    app.patch("Secret", "login", {"stringData": {"accessToken": "new"}})
    copy.expect()
    assert copy.list("Secret") == {}
    app.patch("Channel", "app", {"spec": {"pathname": second.url}})
    eventually(lambda: copy.data == {"a": "two"})


def test_only_so_many_objects_are_watched_and_the_others_still_arrive(east, app, git):
    names = [f"values-{number}" for number in range(MAX_WATCHES + 1)]
    app.create(*(values(name, "old") for name in names))
    grant(app, secrets=names)
    east.audit.events()
    spec, at = values_from(*names), {"reconcile-rate": "off"}
    copy = place(app, east, git.repository(chart()), spec=spec, at=at)
    copy.expect()
    watched = set()

    def are_watched():
        mine = (e for e in east.audit.events() if e["objectRef"]["namespace"] == app.namespace)
        watched.update(e["objectRef"]["name"] for e in mine if e["verb"] == "watch")
        return len(watched) >= MAX_WATCHES

    eventually(are_watched)
    app.patch("Secret", names[-1], values(names[-1], "new") | {"metadata": {}})
    eventually(lambda: copy.data == {"web": "new"})
    are_watched()
    assert len(watched) == MAX_WATCHES
    assert names[-1] not in watched


def test_forbidden_values_are_not_absent_values(east, app, git):
    app.create(values("values", "given"))
    spec = values_from("values", optional=True)
    copy = place(app, east, git.repository(chart()), terms=None, spec=spec)
    copy.expect("HubForbidden", f"Secret {app.namespace}/values")
    assert copy.data == {}
    grant(app, secrets=["values"])
    eventually(lambda: copy.data == {"web": "given"})
    app.delete("Secret", "values")
    eventually(lambda: copy.data == {"web": "default"})


def test_ocms_hub_has_resolved_the_filter_itself(east, app, git):
    repo = git.repository({"web/a.yaml": cm("a"), "b.yaml": cm("b")})
    spec = {"packageFilter": {"filterRef": {"name": "unreadable"}}}
    copy = place(app, east, repo, {"git-path": "web"}, terms=None, spec=spec)
    copy.expect()
    assert copy.data == {"a": "1"}


def test_which_channel_may_name_a_secret_elsewhere(fleet, east, app, start):
    repo = start(GitServer, authorization=basic("u", "p")).repository({"a.yaml": cm("a")})
    vault, channels = fleet.hub.tenant(bound=False), HubApp(fleet.hub, "admin-38")
    fleet.hub.namespace(channels.namespace)
    vault.create(secret("login", {"user": "u", "accessToken": "p"}))
    reference = {"name": "login", "namespace": vault.namespace}
    spec = {"type": "Git", "pathname": repo.url, "secretRef": reference}
    channels.create(manifest("Channel", "app", spec=spec))
    grant(vault, secrets=["login"])
    grant(channels, channels=["app"])
    app.subscribe(repo)
    app.edit({"channel": channels.key})
    grant(app, channels=["app"])
    copy = app.on(east)

    send(app)  # Under our hub, the agent's own admin namespaces do not count.
    copy.expect("SecretNotAllowed", "on the hub")
    send(app, terms=Terms(admin_channels=[channels.key]))
    copy.expect()

    other = app.beside("other").subscribe(repo)
    other.patch("Channel", "other", {"spec": {"secretRef": reference}})
    grant(app, channels=["other"])
    send(other, terms=None)
    other.on(east).expect("SecretNotAllowed")
    other.patch("Channel", "other", {"spec": {"secretRef": None, "configMapRef": reference}})
    send(other)
    other.on(east).expect("ChannelNotAllowed", "on the hub")

    third = fleet.hub.tenant(bound=False).subscribe(repo)
    third.edit({"channel": channels.key})
    send(third, terms=None)  # Under OCM's hub they do.
    third.on(east).expect()


def test_cluster_admin_is_never_lost_by_accident(east, app, git):
    elsewhere = east.namespace()
    repo = git.repository({"a.yaml": cm("a", "1", elsewhere.namespace)})
    copy = place(app, east, repo, ADMIN, terms=None)
    copy.expect("WouldLoseClusterAdmin", "--trust-hub-cluster-admin")
    assert (copy.requests, copy.get("RoleBinding", BINDING)) == ([], None)
    send(app, terms=None)  # The annotation lingers, and OCM's agent would go on believing it.
    copy.expect("WouldLoseClusterAdmin", "no longer gives")

    east.agent.restart("--trust-hub-cluster-admin", "--tenant-role", "edit")
    try:
        send(app, ADMIN, terms=None)
        copy.expect()
        send(app, {"cluster-admin": ""})
        copy.expect("WouldLoseClusterAdmin", "no longer gives")
        assert (elsewhere.data, copy.data) == ({"a": "1"}, {})
        send(app, {"cluster-admin": "false"})
        copy.expect("Forbidden", f"ConfigMap {elsewhere.namespace}/a")
        assert (elsewhere.data, copy.data) == ({"a": "1"}, {"a": "1"})
        assert copy.get("RoleBinding", BINDING)["roleRef"]["name"] == "edit"
    finally:
        east.agent.restart()
    eventually(lambda: (b := copy.get("RoleBinding", BINDING)) and b["roleRef"]["name"] == "admin")


def test_an_outage_of_the_hub_with_a_restart(fleet, east, app, start):
    server = start(GitServer, authorization=basic("u", "p"))
    repo, login = server.repository({"a.yaml": cm("a")}), {"user": "u", "accessToken": "p"}
    copy = place(app, east, repo, ADMIN | {"hub-fingerprint": "one"}, credentials=login)
    copy.reaches("Ready")
    eventually(lambda: report(fleet).get(app.key) == "deployed")
    stored = records(east, app)
    assert len(stored) == 3
    east.audit.take()

    with east.offline():
        east.agent.restart()
        pushed = repo.commit({"b.yaml": cm("b")})
        copy.expect(saying=pushed)
        assert copy.data == {"a": "1", "b": "1"}
        assert copy.reaches("Ready")["hubFingerprint"] == "one"

    # A cluster that is not the hub lacks the works and the Secrets, and has deleted none.
    east.agent.restart("--hub-kubeconfig", east.kube.kubeconfig)
    try:
        eventually(lambda: str(east.agent.logged("hub unreachable")).count("is not a hub") > 2)
        copy.expect(saying=repo.commit({"c.yaml": cm("c")}))
    finally:
        version = copy.get("Subscription", "app")["metadata"]["resourceVersion"]
        with east.agent.killed():
            requests = east.audit.take()
    after = Counter()
    eventually(lambda: after.update(east.audit.take()) or after["get", ocm.REPORT.plural])
    copy.requests.clear()
    eventually(lambda: len(copy.requests) > 2)
    assert [verb for verb, _ in [*requests, *after, *east.audit.take()] if verb in WRITES] == []
    assert records(east, app) == stored
    assert copy.get("Subscription", "app")["metadata"]["resourceVersion"] == version


def test_records_that_cannot_be_read(east, app, git):
    repo = git.repository({"app/a.yaml": cm("a"), "other/b.yaml": cm("b")})
    other = app.beside("other")
    newer, damaged = (place(a, east, repo, at={"git-path": a.name}) for a in (app, other))
    newer.expect()
    damaged.expect()
    contents = {newer.key: gzip.compress(b'{"format": 2}'), damaged.key: b"junk"}
    with east.agent.killed():
        for subject, content in contents.items():
            data = {"record.json.gz": base64.b64encode(content).decode()}
            name = records(east, app)[subject]["metadata"]["name"]
            east.state.patch("Secret", name, {"data": data})
        stored = records(east, app)
    newer.expect("InventoryTooNew", "format 2")
    damaged.sync()
    assert records(east, app)[newer.key] == stored[newer.key]
    assert records(east, app)[damaged.key]["data"] != stored[damaged.key]["data"]
    assert newer.data == {"a": "1", "b": "1"}


def child(name, channel, path):
    spec = {"channel": channel, "placement": {"local": True}}
    return text(manifest("Subscription", name, None, {f"{OCM}/git-path": path}, spec=spec))


def test_what_an_admin_copy_delivers_reads_the_hubs_channels(east, app, git):
    files = {"top/web.yaml": child("web", app.key, "web"), "web/a.yaml": cm("a")}
    repo = git.repository(files | {"private/b.yaml": cm("b")})
    copy = place(app, east, repo, ADMIN, at={"git-path": "top"})
    copy.reaches("Ready")
    web = copy.beside("web")
    assert web.data == {"a": "1"}

    # One commit moves the object to a Subscription that does not exist yet.
    uid = web.identity("ConfigMap", "a")[0]
    moved = {"web/a.yaml": None, "web/c.yaml": cm("c"), "new/a.yaml": cm("a")}
    repo.commit(moved | {"top/new.yaml": child("new", app.key, "new")})
    eventually(lambda: web.identity("ConfigMap", "a") == (uid, f"{app.namespace}/new"))

    copy.pause()
    web.edit(annotations={f"{OCM}/git-path": "private"})
    web.expect("EditedAfterDelivery")
    withdraw(app)
    eventually(lambda: copy.list("Subscription") == {})
    assert web.data == {}


def test_what_a_tenants_copy_delivers_reads_nothing_from_the_hub(east, app, git):
    space = east.namespace(app.namespace)
    subject = {"apiGroup": _GROUP, "kind": "User", "name": tenant_user(app.namespace)}
    role = {"apiGroup": _GROUP, "kind": "ClusterRole", "name": "channel-fetcher-subscriber"}
    space.create(manifest("RoleBinding", "subscriber", subjects=[subject], roleRef=role))
    repo = git.repository({"top/web.yaml": child("web", app.key, "web"), "web/a.yaml": cm("a")})
    web = place(app, east, repo, at={"git-path": "top"}).beside("web")
    eventually(lambda: web.status.get("phase") == "Failed")
    assert f"Channel {app.key}" in web.status["message"]
    assert not any(request["channels"] for request in web.requests)


def test_a_dependency_is_found_under_its_local_name(east, app, git):
    repo = git.repository({"app/a.yaml": cm("a"), "db/b.yaml": cm("b")})
    at = {"git-path": "app", "depends-on": "db"}
    copy = place(app, east, repo, name="app-local", at=at)
    copy.expect("DependencyNotFound", "db-local")
    place(app.beside("db"), east, repo, name="db-local", at={"git-path": "db"})
    copy.expect()
    assert copy.data == {"a": "1", "b": "1"}


def test_a_copy_that_is_paused_from_the_start_is_not_reported_as_deployed(fleet, east, app, git):
    repo, other = git.repository({"a.yaml": cm("a")}), fleet.hub.tenant(bound=False)
    place(app, east, repo, labels={PAUSE: "true"}).expect("Paused")
    place(other, east, repo)
    eventually(lambda: other.key in report(fleet))
    assert app.key not in report(fleet)


def test_the_clusters_report(fleet, east, app, git):
    repo = git.repository({"app/a.yaml": cm("a")})
    place(app, east, repo, name="app-local", at={"git-path": "app"})
    eventually(lambda: report(fleet) == {app.key: "deployed"})
    space = Space(fleet.hub.kube, "east")
    written = space.get("SubscriptionReport", "east")
    assert written["reportType"] == "Cluster"
    assert written["metadata"]["labels"] == {f"{OCM}/cluster": "true"}
    assert set(written["summary"].values()) == {"n/a"}

    hubs = {"source": "other/app", "result": "propagationFailed"}
    space.patch("SubscriptionReport", "east", {"results": [*written["results"], hubs]})
    broken = app.beside("broken")
    place(broken, east, repo, at={"git-path": "absent"})
    eventually(lambda: report(fleet).get(broken.key) == "failed")
    assert space.get("SubscriptionReport", "east")["results"][:2] == [*written["results"], hubs]
    withdraw(app)
    eventually(lambda: report(fleet) == {"other/app": "propagationFailed", broken.key: "failed"})


def test_the_clusters_own_subscriptions_work_once_it_has_channels(east, app, git):
    """This comes last, since it leaves a Channel CRD on the cluster."""
    repo, own = git.repository({"a.yaml": cm("a")}), east.tenant()
    channel, subscription = own.objects(repo)
    own.create(subscription)
    eventually(lambda: own.status.get("phase") == "Failed")
    crds.install(east.kube, crds.read(ROOT / "deploy/crds/channels.yaml"))
    both = App(east, east.tenant().namespace)
    both.subscribe(repo, spec={"placement": {"local": True, "clusterSelector": {}}})
    own.create(channel)
    own.expect()
    other = git.repository({"a.yaml": cm("a", "other")}, name="other")
    own.patch("Channel", "app", {"spec": {"pathname": other.url}})
    eventually(lambda: own.data == {"a": "other"})
    assert (both.status, both.requests, both.list("Event")) == ({}, [], {})

    # A Channel of the same name on the cluster is not the one that a copy names.
    east.namespace(app.namespace).create(own.objects(other)[0])
    copy = place(app, east, repo, ADMIN)
    copy.expect()
    assert copy.data == {"a": "1"}
