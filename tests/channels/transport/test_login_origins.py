"""The further origins that a Channel's ConfigMap lists for its login."""

import json

import pytest

from tests.servers.charts import ChartServer, package
from tests.servers.git import GitServer, Submodule
from tests.servers.lfs import LfsServer
from tests.servers.registry import RegistryServer
from tests.servers.ssh import SshServer
from tests.support.objects import basic, chart, cm, request
from tests.support.web import Reply, WebServer, client_certificate, trust

LOGIN = {"user": "ann", "password": "pw"}
HEADER = basic("ann", "pw")


def listing(*servers):
    return {"loginOrigins": "\n".join(server.url for server in servers)}


def depending(name, on, url):
    wanted = {"name": on, "version": "1.0.0", "repository": url}
    return chart(name, more=f"dependencies: [{json.dumps(wanted)}]\n")


def logins(server):
    return {call.headers["Authorization"] for call in server.calls}


@pytest.mark.parametrize("way", ["entry", "redirect"])
def test_an_archive_on_another_host(service, start, way):
    server, other = start(ChartServer), start(WebServer, authorization=HEADER)
    other.files["/c.tgz"], there = package(chart()), f"{other.url}/c.tgz"
    server.publish(chart(), package(chart()), urls=[there if way == "entry" else "moved"])
    server.intercept = lambda call: call.path == "/moved" and Reply(302, b"", {"Location": there})
    config = {"loginOrigins": f"# ours\nhttps://a.test, {other.url.upper()}/ # archives"}
    answer = service.resolve(server.request(credentials=LOGIN, config=config))
    assert (answer.data, answer.warnings) == ({"web": "default"}, [])
    other.calls.clear()
    for near in (other.url.replace("http:", "https:"), "http://127.0.0.1", ""):
        body = server.request(credentials=LOGIN, config={"loginOrigins": near}, maxAgeSeconds=99)
        assert "loginOrigins" in service.refusal(body, "SourceAuthFailed")
    assert logins(other) == {None}


@pytest.mark.parametrize("kind", ["dependency", "base", "file", "submodule"])
def test_a_remote_input(service, start, git, kind):
    other = start(ChartServer if kind == "dependency" else GitServer, authorization=HEADER)
    if kind == "dependency":
        other.publish(chart("lib"))
        files = depending("web", "lib", other.url)
    else:
        other.files["/lib.yaml"] = cm("lib")
        lib = other.repository({"kustomization.yaml": "resources: [a.yaml]", "a.yaml": cm("lib")})
        files = {
            "base": {"kustomization.yaml": f"resources: ['{lib.url}?ref=main']"},
            "file": {"kustomization.yaml": f"resources: ['{other.url}/lib.yaml']"},
            "submodule": {"lib": Submodule(url=lib.url, sha=lib.head())},
        }[kind]
    repository, login = git.repository(files), {"user": "ann", "accessToken": "pw"}
    assert (
        "lib" in service.resolve(repository.request(credentials=login, config=listing(other))).data
    )
    service.refusal(repository.request(credentials=login, maxAgeSeconds=99), "SourceAuthFailed")


def test_a_submodule_over_ssh_gets_the_key_and_the_known_hosts(service, start, git):
    other = start(SshServer)
    lib = other.repository({"a.yaml": cm("lib")})
    repository = git.repository({"lib": Submodule(url=lib.url, sha=lib.head())})
    config = {"loginOrigins": f"ssh://127.0.0.1:{other.port}"}
    answer = service.resolve(repository.request(credentials=other.credentials, config=config))
    assert answer.data == {"lib": "1"}
    body = repository.request(credentials=other.credentials, config=config | {"knownHosts": ""})
    service.refusal(body, "SourceUntrusted")


@pytest.mark.parametrize(
    ("user_in_url", "credentials", "sent"),
    [
        ("", {"accessToken": "t"}, basic("git", "t")),
        ("x-token-auth@", {"accessToken": "t"}, basic("x-token-auth", "t")),
        ("bob@", {"user": "ann", "accessToken": "t", "password": "pw"}, HEADER),
        ("", {"authHeader": "Bearer t"}, "Bearer t"),
    ],
)
def test_a_git_login_at_a_helm_repository(service, start, git, user_in_url, credentials, sent):
    other = start(ChartServer)
    other.publish(chart("lib"))
    url = git.repository(depending("web", "lib", other.url)).url.replace("//", f"//{user_in_url}")
    service.resolve(request("Git", url, credentials=credentials, config=listing(other)))
    assert logins(other) == {sent}


def test_the_user_in_a_helm_pathname_goes_with_the_secrets_password(service, start):
    server = start(ChartServer, authorization=HEADER)
    server.publish(chart())
    url = server.url.replace("//", "//ann@")
    service.resolve(server.request(url=url, credentials={"password": "pw"}))


def test_only_the_content_of_trusted_origins_can_use_the_login(service, start):
    own, middle, last = (start(ChartServer) for _ in range(3))
    own.publish(depending("web", "middle", middle.url))
    middle.publish(depending("middle", "last", last.url))
    last.publish(depending("last", "lib", own.url))
    own.publish(chart("lib"))
    service.resolve(own.request(credentials=LOGIN, config=listing(middle, last)))
    assert logins(own) == logins(middle) == logins(last) == {HEADER}
    middle.calls.clear()
    last.calls.clear()
    service.resolve(own.request(credentials=LOGIN, config=listing(last)))
    assert logins(middle) == logins(last) == {None}


@pytest.mark.parametrize("way", ["entry", "dependency"])
def test_certificates_follow_the_login_and_insecure_does_not(service, start, way):
    server, other = start(ChartServer), start(ChartServer, client_certs=True)
    entry = other.publish(chart("web" if way == "entry" else "lib"))
    if way == "entry":
        server.publish(chart(), urls=[f"{other.url}/{entry['urls'][0]}"])
    else:
        server.publish(depending("web", "lib", other.url))
    login = client_certificate()
    service.resolve(server.request(credentials=login, config=listing(other) | trust()))
    body = server.request(credentials=login, config=listing(other), insecure=True)
    service.refusal(body, "SourceUntrusted")


def test_a_registry_is_plain_only_if_it_is_listed_so(service, start, git):
    registry = start(RegistryServer, login=HEADER, tokens=True)
    registry.publish(chart())
    repository = git.repository(depending("app", "web", registry.oci_url))
    config = {"plainHTTP": "true", "loginOrigins": registry.oci_url.removesuffix("/team")}
    body = repository.request(credentials=LOGIN, config=config)
    assert "does not speak TLS" in service.refusal(body, "SourceInvalid")
    body = repository.request(credentials=LOGIN, config=config | listing(registry))
    assert service.resolve(body).data.keys() == {"app", "web"}


def test_a_listed_blob_store_may_ask_for_the_login(service, start):
    server, store = start(RegistryServer, tokens=True), start(WebServer, authorization=HEADER)
    server.publish(chart())
    store.files = server.files
    server.intercept = lambda call: (
        "/blobs/" in call.path and Reply(307, b"", {"Location": store.url + call.path})
    )
    answer = service.resolve(server.request(credentials=LOGIN, config=listing(store)))
    assert answer.data == {"web": "default"}


@pytest.mark.slow
def test_the_allow_list_still_applies(start_service, start):
    server, other = start(ChartServer), start(WebServer)
    server.publish(chart(), urls=[f"{other.url}/c.tgz"])
    body = server.request(credentials=LOGIN, config=listing(other))
    start_service(allowed_sources=server.url).refusal(body, "SourceNotAllowed")
    assert other.calls == []


@pytest.mark.parametrize(
    "entry",
    [
        "a.test",
        "*",
        "https://*.a.test",
        "https://a.test/charts",
        "https://a.test?hidden",
        "https://ann:hidden@a.test",
        "https://a.test:99999",
        "https://a.test:0",
        "ftp://a.test",
        "git@a.test:team",
    ],
)
def test_a_bad_entry_is_refused(service, start, entry):
    body = start(ChartServer).request(config={"loginOrigins": f"https://fine.test {entry}"})
    detail = service.refusal(body, "InvalidRequest")
    assert "entry 2 of loginOrigins" in detail
    assert "hidden" not in detail


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "unlisted"])
def test_an_lfs_server_and_a_schema_get_the_login_only_if_listed(service, start, git, listed):
    login = {"user": "ann", "accessToken": "s3cret"}
    other = start(LfsServer, authorization=basic("ann", "s3cret"))
    config = {"loginOrigins": other.url} if listed else {}
    other.intercept = lambda call: (
        call.path == "/schema.json" and call.headers["Authorization"] and Reply(200, "{}")
    )
    in_lfs = other.keep({"a.yaml": cm("a")}) | {".lfsconfig": f"[lfs]\nurl = {other.url}/lfs\n"}
    with_schema = chart() | {"values.schema.json": f'{{"$ref": "{other.url}/schema.json"}}'}
    for name, files in (("lfs", in_lfs), ("schema", with_schema)):
        body = git.repository(files, name).request(credentials=login, config=config)
        assert service.post(body).json().get("code") == (None if listed else "SourceAuthFailed")
    sent = {call.headers["Authorization"] for call in other.calls}
    assert sent == {basic("ann", "s3cret") if listed else None}
