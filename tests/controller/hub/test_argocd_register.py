import base64
import json

import pytest

from fetcher.errors import InvalidRequest
from tests.support.service import run_command
from tests.support.web import authority, trust

URL = "--server=https://edge.test:6443"
ARN = "arn:aws:eks:eu-west-1:111122223333:cluster/edge"
ROLE = "arn:aws:iam::111122223333:role/argocd"
TOKEN = "eyJhbGciOiJub25lIn0.private.token"
CA = trust()["caCerts"]


@pytest.fixture
def register(argocd):
    def run(*options, name="edge", stdin=TOKEN):
        (secret,), _ = argocd("register", "cluster", name, *options, stdin=stdin)
        return secret

    return run


@pytest.mark.parametrize(
    ("options", "grants"),
    [
        ([], [("ClusterRole", None), ("ClusterRoleBinding", None)]),
        (
            ["--namespace=a", "--namespace=b", "--namespace=a"],
            [("Role", "a"), ("RoleBinding", "a"), ("Role", "b"), ("RoleBinding", "b")],
        ),
    ],
)
def test_the_account_comes_before_its_token(argocd, options, grants):
    objects, _ = argocd("register", "account", "--system-namespace=ops", *options)
    found = [(each["kind"], each["metadata"].get("namespace")) for each in objects]
    assert found == [("ServiceAccount", "ops"), *grants, ("Secret", "ops")]


def test_a_token_and_a_ca_as_an_editor_leaves_them(register, tmp_path):
    key = authority().private_key_pem.bytes().decode()
    (tmp_path / "ca.pem").write_text(f"# Zürich\n{CA}{key}", "utf-8")
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-16")
    files = f"--token-file={tmp_path}/token", f"--ca-file={tmp_path}/ca.pem"
    data = register(f"{URL}/", *files)["stringData"]
    assert data["server"] == "https://edge.test:6443"
    assert json.loads(data["config"]) == {
        "bearerToken": TOKEN,
        "tlsClientConfig": {"insecure": False, "caData": base64.b64encode(CA.encode()).decode()},
    }


def test_eks_by_iam(register):
    data = register(URL, "--aws-cluster-name=prod", f"--aws-role-arn={ROLE}")["stringData"]
    assert json.loads(data["config"]) == {
        "awsAuthConfig": {"clusterName": "prod", "roleARN": ROLE},
        "tlsClientConfig": {"insecure": False},
    }


def test_an_arn_needs_no_login(register):
    data = register(f"--server={ARN}")["stringData"]
    assert (data["server"], data["project"], "config" in data) == (ARN, "default", False)


def test_scope_and_labels(register):
    scope = "--namespace=a", "--namespace=b", "--cluster-resources", "--project=shop"
    secret = register(URL, "--token-file=-", *scope, "--label=a.io/b=c", "--argocd-namespace=cd")
    assert secret["metadata"] == {
        "name": "cluster.edge",
        "namespace": "cd",
        "labels": {"a.io/b": "c", "argocd.argoproj.io/secret-type": "cluster"},
    }
    expected = {"namespaces": "a,b", "clusterResources": "true", "project": "shop"}
    assert expected.items() <= secret["stringData"].items()


def test_names_that_differ_only_in_spelling_get_their_own_secrets(register):
    names = ["a-b", "a_b", "A-b", ARN]
    secrets = [register(f"--server={ARN}", name=name) for name in names]
    assert [secret["stringData"]["name"] for secret in secrets] == names
    assert len({secret["metadata"]["name"] for secret in secrets}) == len(names)


@pytest.mark.parametrize(
    ("options", "stdin", "words"),
    [
        ([URL], "", "either --token-file or --aws-cluster-name"),
        ([URL, "--token-file=-", "--aws-cluster-name=a"], TOKEN, "either"),
        ([URL, "--token-file=-", f"--aws-role-arn={ROLE}"], TOKEN, "not with a token"),
        ([URL, "--token-file=-"], "", "one token"),
        ([URL, "--token-file=-"], f"Bearer {TOKEN}", "one token"),
        ([URL, "--token-file=-"], base64.b64encode(TOKEN.encode()), "base64 -d"),
        ([URL, f"--token-file={TOKEN}"], "", "cannot read the file of --token-file"),
        ([URL, "--token-file=-", "--ca-file=-"], TOKEN, "only one"),
        ([URL, "--aws-cluster-name=a", "--ca-file=-"], base64.b64encode(b"-----"), "PEM"),
        ([URL, "--aws-cluster-name=a", "--aws-role-arn=admin"], "", "role/NAME"),
        (["--server=http://edge.test", "--token-file=-"], TOKEN, "https://"),
        ([f"--server=https://a:{TOKEN}@edge.test", "--token-file=-"], TOKEN, "no login"),
        (["--server=https://edge.test:port", "--token-file=-"], TOKEN, "https://"),
        ([f"--server={ROLE}"], "", "cluster/NAME"),
        ([f"--server={ARN}", "--token-file=-"], TOKEN, "takes no token"),
        ([f"--server={ARN}", "--cluster-resources"], "", "only with --namespace"),
        ([f"--server={ARN}", "--namespace=a,b"], "", "--namespace is 'a,b'"),
        ([f"--server={ARN}", "--label=tier"], "", "key=value"),
    ],
)
def test_refusals_do_not_show_the_token(register, options, stdin, words):
    with pytest.raises(InvalidRequest, match=words) as refusal:
        register(*options, stdin=stdin)
    assert TOKEN not in refusal.value.detail


def test_no_flag_takes_a_token(tmp_path):
    done = run_command(tmp_path, "argocd", "register", "cluster", "edge", URL, "--token", "abc")
    assert (done.returncode, done.stdout) == (2, "")
    assert "No such option" in done.stderr
