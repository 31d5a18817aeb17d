"""`channel-fetcher reconcile` says what is wrong with its set-up."""

import json
import subprocess
import sys

import pytest

from tests.support.service import environment, run_command
from tests.support.web import Reply, WebServer


@pytest.fixture
def server(start):
    """Stands for both the API server and the service."""
    return start(WebServer)


def kubeconfig(url):
    return {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": url}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    }


@pytest.mark.parametrize(
    ("content", "status", "flags", "settings", "words"),
    [
        (None, 404, [], {}, "CRDs are missing; apply deploy/crds"),
        (None, 401, [], {}, "the API server refused the reconciler"),
        (None, 404, ["--context", "other"], {}, "'other' not found"),
        ("users: [{token: hunter", 404, [], {}, "the kubeconfig is malformed"),
        (None, 404, [], {"token_file": "absent"}, "cannot read FETCHER_TOKEN_FILE"),
        (None, 404, ["--admin-namespace", "a,B"], {}, "'B' is not a Kubernetes name"),
        (None, 404, ["--server", "fetcher:8080"], {}, "http(s)://"),
        (None, 404, ["--hub-kubeconfig", "absent"], {}, "needs --cluster-name"),
        (None, 404, ["--hub-kubeconfig=absent", "--cluster-name=a"], {}, "see --hub-kubeconfig"),
        (None, 404, ["--trust-hub-cluster-admin"], {}, "need --hub-kubeconfig"),
        (None, 404, ["--token-secret", "token"], {}, "NAMESPACE/NAME"),
    ],
)
@pytest.mark.slow
def test_a_bad_set_up(server, tmp_path, content, status, flags, settings, words):
    server.intercept = lambda call: Reply(status)
    path = tmp_path / "kubeconfig"
    path.write_text(content or json.dumps(kubeconfig(server.url)))
    arguments = "reconcile", "--server", server.url, "--kubeconfig", path, *flags
    done = run_command(tmp_path, *arguments, env={"COLUMNS": "200"}, **settings)
    assert done.returncode in (1, 2)
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert "hunter" not in done.stderr


def test_without_the_extra(server, tmp_path):
    program = "import sys; sys.modules['lightkube'] = None; from api.cli import main; main()"
    flags = "--server", server.url, "--kubeconfig", tmp_path / "absent"
    command = [sys.executable, "-c", program, "reconcile", *flags]
    done = subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 1
    assert "install the extra `controller`" in done.stderr
