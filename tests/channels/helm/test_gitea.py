"""Gitea's Helm repository and OCI registry, filled by the real helm and flux."""

import json
import subprocess

import pytest

from tests.servers.gitea import Gitea
from tests.support import objects, programs
from tests.support.objects import chart, cm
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


def test_artifacts_of_flux_resolve(service, gitea, tmp_path):
    def push(tag, files, path="."):
        for name, content in files.items():
            (file := tmp_path / tag / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content)
        command = [
            programs.installed("flux", "flux=2.8") / "flux",
            "push",
            "artifact",
            "-o",
            "json",
        ]
        command += [f"{url}/shop:{tag}", f"--path={tmp_path / tag / path}", "--source=tests"]
        command += [f"--revision={tag}", f"--creds={gitea.user}:{gitea.token}"]
        env = {"HOME": str(tmp_path), "SSL_CERT_FILE": str(gitea.folder / "ca.pem")}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["digest"]

    def request(version="", password=gitea.token, **at):
        login = {"user": gitea.user, "password": password}
        spec = {"name": "shop", "packageFilter": {"version": version}}
        return objects.request("HelmRepo", url, credentials=login, config=trust(), spec=spec, at=at)

    url = f"oci://127.0.0.1:{gitea.port}/team"
    base = {"base/a.yaml": cm("a"), "base/kustomization.yaml": "resources: [a.yaml]"}
    overlay = {"envs/prod/kustomization.yaml": "{resources: [../../base], namePrefix: prod-}"}
    plain = push("v1.0.0", {"a.yaml": cm("a"), "more/b.yaml": cm("b"), "README.md": "text"})
    push("v2.0.0", {"one.yaml": cm("alone")}, "one.yaml")
    layered = push("latest", base | overlay)
    for body, tag, digest, names in [
        (request("^1"), "v1.0.0", plain, ["a", "b"]),
        (
            request(**{"oci-tag": "latest", "oci-path": "./envs/prod"}),
            "latest",
            layered,
            ["prod-a"],
        ),
    ]:
        answer = service.resolve(body)
        assert (answer["source"]["tag"], answer["source"]["revision"]) == (tag, digest)
        assert (list(answer.data), answer.warnings) == (names, [])
    assert list(service.resolve(request()).data) == ["alone"]
    service.refusal(request("^1", password="wrong"), "SourceAuthFailed")
