"""GitOpsClusters. The hub's own API server is also the cluster that Argo CD logs in to."""

import base64
import json
import subprocess

import pytest
import trustme
import yaml

from tests.controller.fleet import HubApp
from tests.controller.harness import Space, binding, decoded, manifest
from tests.controller.hub.argocd.set_up import GITOPS_CLUSTER, SELECTOR, argocd
from tests.support import programs
from tests.support.objects import OCM
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

ROLE = "arn:aws:iam::111122223333:role/argocd"
ARN = "arn:aws:eks:eu-west-1:111122223333:cluster/capable"
EKS_URL = "https://0123ABCD.gr7.eu-west-1.eks.amazonaws.com"
CA = trustme.CA().cert_pem.bytes().decode()
BLANK = {"createBlankClusterSecrets": True}


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": [], "controller": False}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def join(hub, name, *urls, token="token", ca=CA, bundle=None, labels=None, **annotations):
    """A cluster with the ManagedServiceAccount `argocd`, unless `token` is None."""
    hub.join(name, labels=labels)
    trust = {"caBundle": encoded(bundle)} if bundle else {}
    configs = [{"url": url, **trust} for url in urls or [f"https://{name}.example.com:6443"]]
    marks = {f"{OCM}/{key.replace('_', '-')}": value for key, value in annotations.items()}
    patch = {"metadata": {"annotations": marks}, "spec": {"managedClusterClientConfigs": configs}}
    hub.state.patch("ManagedCluster", name, patch)
    if token is not None:
        issue(hub, name, token, ca)


def issue(hub, cluster, token, ca=CA, account="argocd", secret="argocd"):
    """Write a token as OCM's add-on for ManagedServiceAccounts does."""
    space, data = Space(hub.kube, cluster), {"token": token, "ca.crt": ca}
    if space.get("Secret", secret):
        space.patch("Secret", secret, {"stringData": data})
    else:
        space.create(manifest("Secret", secret, stringData=data))
    if not space.get("ManagedServiceAccount", account):
        space.create(manifest("ManagedServiceAccount", account, spec={"rotation": {}}))
    reference = {"name": secret, "lastRefreshTimestamp": "2026-01-01T00:00:00Z"}
    status = {"status": {"tokenSecretRef": reference}}
    space.patch("ManagedServiceAccount", f"{account}/status", status)


class GitOps(HubApp):
    """The manual's GitOpsCluster, with a Placement of the same name."""

    def __init__(self, hub, clusters, namespace="argocd", name="fleet", to="argocd", **spec):
        super().__init__(hub, namespace, name)
        self.choose(clusters)
        spec |= {"argoServer": {"argoNamespace": to}}
        spec = GITOPS_CLUSTER["spec"] | spec
        spec["placementRef"] = spec["placementRef"] | {"name": name}
        spec = {key: value for key, value in spec.items() if value is not None}
        self.create(GITOPS_CLUSTER | {"metadata": {"name": name}, "spec": spec})

    def choose(self, clusters, **options):
        self.decide(clusters, self.name, **options)

    def edit(self, **spec):
        self.patch("GitOpsCluster", self.name, {"spec": spec})

    @property
    def status(self):
        return self.get("GitOpsCluster", self.name).get("status", {})

    def succeeds(self, saying=""):
        return self._has(saying, phase="successful")

    def fails(self, saying):
        return self._has(saying, phase="failed")


def secrets(hub, namespace="argocd"):
    found = argocd(hub, namespace).list("Secret").items()
    return {name: item for name, item in found if SELECTOR in item["metadata"].get("labels", {})}


def registered(hub, *names, namespace="argocd"):
    """The Secrets, once they have exactly these names, less their common ending."""
    wanted = {f"{name}-cluster-secret" for name in names}
    return eventually(lambda: (found := secrets(hub, namespace)).keys() == wanted and [found])[0]


def config(hub, name):
    return json.loads(decoded(secrets(hub)[f"{name}-cluster-secret"])["config"])


def theirs(name, labels=None, **data):
    labels = {SELECTOR: "cluster"} if labels is None else labels
    return manifest("Secret", name, labels=labels, stringData={"name": data.pop("cluster"), **data})


def test_argocd_reads_each_kind_of_secret_back(hub, tmp_path):
    space, kube, ca = argocd(hub), hub.kube, (hub.kube.folder / "ca.pem").read_text()
    space.create(
        manifest("Secret", "argocd-secret"),
        manifest("ConfigMap", "argocd-cm", labels={"app.kubernetes.io/part-of": "argocd"}),
        manifest("ServiceAccount", "manager"),
        binding("ClusterRoleBinding", "manager", "cluster-admin", "argocd", "manager"),
    )
    token = kube.kubectl("-n", "argocd", "create", "token", "manager").strip()
    labels = {"tier": "edge", "app.kubernetes.io/instance": "clusters"}
    # The token's own CA is not the one that the URL needs.
    join(hub, "real", kube.url, token=token, bundle=ca, labels=labels)
    join(hub, "iam", EKS_URL, token=None, bundle=CA, aws_role_arn=ROLE, aws_cluster_name="Prod_1")
    join(hub, "named", token=None, aws_role_arn=ROLE)
    join(hub, "capable", token=None, aws_cluster_arn=ARN)
    join(hub, "pulling", aws_role_arn=ROLE)
    GitOps(hub, ["pulling"], name="pull", **BLANK).succeeds("Registered in argocd: pulling")
    GitOps(hub, ["real", "iam", "named", "capable"]).succeeds("capable, iam, named, real")
    found = registered(hub, "real-argocd", "iam", "named", "capable", "pulling")
    assert found["real-argocd-cluster-secret"]["metadata"]["labels"] == {
        SELECTOR: "cluster",
        f"{OCM}/acm-cluster": "true",
        f"{OCM}/cluster-name": "real",
        f"{OCM}/cluster-server": "127.0.0.1",
        "tier": "edge",
    }
    assert decoded(found["capable-cluster-secret"])["project"] == "default"

    def admin(*arguments):
        program = programs.installed("argocd", "argocd-cli=3.4") / "argocd"
        command = [program, "admin", "cluster", *arguments, "--namespace", "argocd"]
        env = {"KUBECONFIG": kube.kubeconfig, "HOME": tmp_path}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    def read_back(server):
        admin("kubeconfig", server, tmp_path / "read-back")
        written = yaml.safe_load((tmp_path / "read-back").read_text())
        cluster = written["clusters"][0]["cluster"]
        assert (cluster["server"], cluster.get("insecure-skip-tls-verify")) == (server, None)
        return written["users"][0]["user"]

    assert read_back(kube.url) == {"token": token}
    assert (
        kube.kubectl("--kubeconfig", tmp_path / "read-back", "auth", "can-i", "*", "*") == "yes\n"
    )
    for server, name in [(EKS_URL, "Prod_1"), ("https://named.example.com:6443", "named")]:
        arguments = read_back(server)["exec"]["args"]
        assert arguments == ["aws", "--cluster-name", name, "--role-arn", ROLE]
    for server in (ARN, "https://pulling-control-plane"):
        assert read_back(server).keys().isdisjoint({"token", "exec"})
    assert token not in hub.controller.log.read_text()


def test_a_token_is_followed_when_it_rotates(hub):
    join(hub, "a", token="first")
    GitOps(hub, ["a"]).succeeds()
    tls = {"insecure": False, "caData": encoded(CA)}
    assert config(hub, "a-argocd") == {"bearerToken": "first", "tlsClientConfig": tls}
    Space(hub.kube, "a").patch("Secret", "argocd", {"stringData": {"token": "second"}})
    eventually(lambda: config(hub, "a-argocd")["bearerToken"] == "second")
    issue(hub, "a", "third\n", ca="", secret="renamed")
    wanted = {"bearerToken": "third", "tlsClientConfig": {"insecure": False}}
    eventually(lambda: config(hub, "a-argocd") == wanted)


def test_clusters_come_and_go_with_their_labels(hub):
    join(hub, "a", labels={"tier": "edge", SELECTOR: "repository"})
    gitops, name = GitOps(hub, ["a"], createPolicyTemplate=True), "a-argocd-cluster-secret"
    gitops.succeeds("createPolicyTemplate is ignored")
    join(hub, "b")
    gitops.choose(["a", "b"])
    registered(hub, "a-argocd", "b-argocd")

    own = {"metadata": {"labels": {"mine": "1"}}, "stringData": {"namespaces": "shop"}}
    argocd(hub).patch("Secret", name, own | {"data": {"server": encoded("https://wrong")}})
    hub.label("a", {"tier": None, "zone": "north"})
    eventually(lambda: "zone" in secrets(hub)[name]["metadata"]["labels"])
    labels, data = secrets(hub)[name]["metadata"]["labels"], decoded(secrets(hub)[name])
    assert (labels.get("tier"), labels["mine"], labels[SELECTOR]) == (None, "1", "cluster")
    assert (data["server"], data["namespaces"]) == ("https://a.example.com:6443", "shop")
    argocd(hub).delete("Secret", "b-argocd-cluster-secret")
    registered(hub, "a-argocd", "b-argocd")

    hub.taint("a")
    gitops.choose([])
    registered(hub, "a-argocd")
    hub.remove("a")
    registered(hub)
    gitops.succeeds("no cluster")


def test_an_error_deletes_no_secret(hub):
    for name in ("a", "b", "c"):
        join(hub, name)
    gitops = GitOps(hub, ["a", "b", "c"])
    before = registered(hub, "a-argocd", "b-argocd", "c-argocd")
    # Its Secret goes after the wait that any cluster gets which has left.
    witness = GitOps(hub, ["a"], name="witness", **BLANK)
    registered(hub, "a", "a-argocd", "b-argocd", "c-argocd")
    gitops.choose([], count=3)
    gitops.fails("has selected 3 clusters, but its decisions name 0")
    witness.choose([])
    assert registered(hub, "a-argocd", "b-argocd", "c-argocd") == before
    gitops.delete("Placement", "fleet")
    gitops.fails("Placement argocd/fleet does not exist")
    gitops.choose(["a", "b", "c"])
    for spec, cause in [
        ({"placementRef": {"kind": "PlacementRule"}}, "kind must be Placement"),
        (
            {"placementRef": {"kind": "Placement"}, "managedServiceAccountRef": "typo"},
            "c/typo does",
        ),
        ({"argoServer": {"argoNamespace": "typo"}}, "is not an --argocd-namespace"),
    ]:
        gitops.edit(**spec)
        gitops.fails(cause)
        assert secrets(hub) == before

    gitops.edit(argoServer={"argoNamespace": "argocd"}, managedServiceAccountRef="argocd")
    Space(hub.kube, "a").delete("Secret", "argocd")
    issue(hub, "b", "rotated")
    gitops.choose(["a", "b"])
    after = registered(hub, "a-argocd", "b-argocd")
    gitops.fails("a: Secret a/argocd does not exist, or has no token. Registered in argocd: b")
    assert after["a-argocd-cluster-secret"] == before["a-argocd-cluster-secret"]
    assert config(hub, "b-argocd")["bearerToken"] == "rotated"


def test_bad_input_names_its_cause(hub):
    cases = [
        ({"token": "two words"}, (), "the token of Secret {}/argocd must hold one token"),
        ({"ca": "junk"}, (), "ca.crt of Secret {}/argocd, or the caBundle"),
        ({"token": None}, (), "ManagedServiceAccount {}/argocd does not exist"),
        ({}, ["http://plain.example.com"], "managedClusterClientConfigs must begin with https://"),
        ({}, ["https://a:b@example.com"], "managedClusterClientConfigs must be an https:// URL"),
        ({}, ["https://example.com:port"], "managedClusterClientConfigs must be an https:// URL"),
        ({}, ["https://Kubernetes.default.svc/"], "by which Argo CD means its own cluster"),
        ({}, ["https://GOOD.example.com:6443/"], "good-argocd-cluster-secret has its server"),
        ({"aws_role_arn": "admin"}, (), f"{OCM}/aws-role-arn must look like"),
        ({"aws_cluster_arn": "arn:prod"}, (), f"{OCM}/aws-cluster-arn must look like"),
        ({"aws_cluster_arn": "https://example.com"}, (), "aws-cluster-arn must begin with arn:"),
        ({"aws_cluster_arn": ARN, "aws_role_arn": ROLE}, (), "keep one"),
        ({"aws_cluster_name": "prod"}, [f"{EKS_URL}.example.com"], "is an endpoint of EKS"),
    ]
    join(hub, "good")
    gitops = GitOps(hub, ["good"])
    gitops.succeeds()
    for number, (options, urls, cause) in enumerate(cases):
        join(hub, name := f"bad-{number}", *urls, **options)
        gitops.choose(["good", name])
        gitops.fails(f"{name}: ")
        gitops.fails(cause.format(name))
        registered(hub, "good-argocd")
    hub.join("bare")
    gitops.choose(["bare"])
    gitops.fails("bare: its ManagedCluster has no URL")
    assert "two words" not in hub.controller.log.read_text()


def test_a_secret_that_is_not_ours_is_never_touched(hub):
    space = argocd(hub)
    space.create(
        theirs("by-name", cluster="a", server="https://elsewhere.example.com"),
        theirs("by-server", cluster="other", server="https://b.example.com:6443"),
        theirs("c-argocd-cluster-secret", cluster="third", server="https://third.example.com"),
        theirs("d-argocd-cluster-secret", labels={}, cluster="d"),
    )
    before = space.list("Secret")
    for name in "abcde":
        join(hub, name)
    gitops = GitOps(hub, list("abcde"))
    assert gitops.fails("Registered in argocd: e")["message"].split(". ")[:4] == [
        "a: Secret argocd/by-name registers it already, and is not ours",
        "b: Secret argocd/by-server has its server already, for another cluster",
        "c: Secret argocd/c-argocd-cluster-secret exists, and is for another cluster",
        "d: Secret argocd/d-argocd-cluster-secret exists, and is not ours",
    ]
    gitops.delete("GitOpsCluster", "fleet")
    eventually(lambda: space.list("Secret") == before)
    space.delete("Secret", "d-argocd-cluster-secret")


def test_secrets_of_ocm_are_adopted_in_place_and_get_tls_checks(hub):
    urls = "https://inside.example.com", "https://outside.example.com"
    labels = {SELECTOR: "cluster", f"{OCM}/acm-cluster": "true"}
    unchecked = json.dumps({"bearerToken": "old", "tlsClientConfig": {"insecure": True}})
    argocd(hub).create(
        theirs("a-cluster-secret", labels, cluster="a", server=urls[1], config=unchecked),
        theirs("z-cluster-secret", labels, cluster="z", server="https://z.example.com"),
    )
    before = secrets(hub)
    join(hub, "a", *urls, token=None)
    issue(hub, "a", "new", account="application-manager")
    gitops = GitOps(hub, ["a"], managedServiceAccountRef=None)
    gitops.succeeds()
    adopted = registered(hub, "a", "z")["a-cluster-secret"]
    assert adopted["metadata"]["uid"] == before["a-cluster-secret"]["metadata"]["uid"]
    assert decoded(adopted)["server"] == urls[1]
    assert config(hub, "a")["tlsClientConfig"]["insecure"] is False

    # Its restrictions outlast a new address and another kind of login.
    argocd(hub).patch("Secret", "a-cluster-secret", {"stringData": {"namespaces": "shop"}})
    for change, server, project in [
        ({"spec": {"managedClusterClientConfigs": [{"url": EKS_URL}]}}, EKS_URL, None),
        ({"metadata": {"annotations": {f"{OCM}/aws-cluster-arn": ARN}}}, ARN, "default"),
        ({"metadata": {"annotations": None}}, EKS_URL, None),
    ]:
        hub.state.patch("ManagedCluster", "a", change)
        eventually(lambda s=server: decoded(secrets(hub)["a-cluster-secret"])["server"] == s)
        data = decoded(registered(hub, "a", "z")["a-cluster-secret"])
        assert (data["namespaces"], data.get("project")) == ("shop", project)

    gitops.edit(**BLANK)
    eventually(lambda: "config" not in decoded(secrets(hub)["a-cluster-secret"]))
    gitops.delete("GitOpsCluster", "fleet")
    assert registered(hub, "z")["z-cluster-secret"] == before["z-cluster-secret"]


def test_no_tenant_obtains_a_token(hub):
    join(hub, "a")
    tenant, admin = hub.tenant().namespace, hub.admin().namespace
    GitOps(hub, ["a"], tenant, to=tenant).fails("its namespace is no --argocd-namespace")
    GitOps(hub, ["a"], tenant, "second").fails("its namespace is no --argocd-namespace")
    for namespace, to in [("argocd", tenant), (admin, admin)]:
        GitOps(hub, ["a"], namespace, to=to).fails("argoNamespace is not an --argocd-namespace")
    assert [secrets(hub, name) for name in (tenant, admin, "argocd")] == [{}] * 3
    allowed = GitOps(hub, ["a"], admin, "second")
    registered(hub, "a-argocd")
    allowed.edit(argoServer={"argoNamespace": "gitops"})
    registered(hub, "a-argocd", namespace="gitops")
    registered(hub)


def test_gitops_clusters_share_a_secret_and_a_restart_writes_only_what_was_missed(hub):
    for name in ("a", "b"):
        join(hub, name)
    first = GitOps(hub, ["a", "b"], name="first")
    first.succeeds()
    GitOps(hub, ["a"], name="second").succeeds()
    issue(hub, "a", "another", account="other", secret="other")
    third = GitOps(hub, ["a"], name="third", managedServiceAccountRef="other")
    third.fails("a: GitOpsCluster argocd/first has another login")
    assert config(hub, "a-argocd")["bearerToken"] == "token"
    third.delete("GitOpsCluster", "third")
    owners = f"{OCM}/gitops-clusters"
    eventually(
        lambda: (
            "third"
            not in secrets(hub)["a-argocd-cluster-secret"]["metadata"]["annotations"][owners]
        )
    )
    with hub.controller.killed():
        first.delete("GitOpsCluster", "first")
        hub.writes()
    registered(hub, "a-argocd")
    GitOps(hub, [], name="late").succeeds()
    assert [(write.verb, write.name) for write in hub.writes() if write.name != "late"] == [
        ("patch", "a-argocd-cluster-secret"),
        ("delete", "b-argocd-cluster-secret"),
    ]


def test_a_refused_write_says_which_right_to_check(hub):
    join(hub, "a")
    space, name = argocd(hub, "gitops"), "channel-fetcher-hub-argocd"
    rules = space.get("Role", name)["rules"]
    space.patch("Role", name, {"rules": rules[:1]})
    gitops = GitOps(hub, ["a"], to="gitops")
    gitops.fails(
        "refused Secret gitops/a-argocd-cluster-secret with HTTP 403; check the hub's Role"
    )
    space.patch("Role", name, {"rules": rules})
    gitops.succeeds()
