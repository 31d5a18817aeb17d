"""Gitea's Helm repository and OCI registry, filled by the real helm."""

import subprocess

import pytest

from tests.servers.gitea import Gitea
from tests.support import objects, programs
from tests.support.objects import chart
from tests.support.web import trust

pytestmark = pytest.mark.slow


def helm(folder, *arguments):
    command = [programs.pinned() / "helm", *arguments]
    done = subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gitea")
    with Gitea(folder, tls=True) as server:
        private = {"username": "team", "visibility": "private"}
        server.call("POST", "/api/v1/orgs", json=private)
        login = ["--username", server.user, "--password", server.password, "--ca-file", "ca.pem"]
        for version in ("1.0.0+b1", "1.2.0", "2.0.0"):
            for path, content in chart(version=version, values=f"v: '{version}'\n").items():
                (folder / "web" / path).parent.mkdir(exist_ok=True)
                (folder / "web" / path).write_text(content)
            helm(folder, "package", "web")
            archive = folder / f"web-{version}.tgz"
            server.call("POST", "/api/packages/team/helm/api/charts", data=archive.read_bytes())
            helm(folder, "push", archive, f"oci://127.0.0.1:{server.port}/team", *login)
        yield server


@pytest.fixture(params=["https://{}/api/packages/team/helm", "oci://{}/team"])
def ask(gitea, request):
    def build(version="", name="web", **options):
        login = {"user": gitea.user, "password": gitea.token}
        spec = {"name": name, "packageFilter": {"version": version}}
        options = {"credentials": login, "config": trust(), "spec": spec, **options}
        url = request.param.format(f"127.0.0.1:{gitea.port}")
        return objects.request("HelmRepo", url, **options)

    return build


@pytest.mark.parametrize(
    ("constraint", "version"),
    [("", "2.0.0"), ("^1", "1.2.0"), ("1.0.0+b1", "1.0.0+b1"), ("1.0.0", "1.0.0+b1")],
)
def test_selects(service, ask, constraint, version):
    answer = service.resolve(ask(constraint))
    assert (answer["source"]["revision"], answer.data) == (version, {"web": version})


def test_refuses(service, gitea, ask):
    service.resolve(ask())
    service.refusal(ask("3.0.0"), "ChartNotFound")
    service.refusal(ask(name="other"), "ChartNotFound")
    service.refusal(ask(config=None, maxAgeSeconds=99), "SourceUntrusted")
    for wrong in (None, {"user": gitea.user, "password": "wrong"}):
        service.refusal(ask(credentials=wrong, maxAgeSeconds=99), "SourceAuthFailed")
