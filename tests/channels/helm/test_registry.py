"""Charts in an OCI registry."""

import pytest

from tests.servers.charts import package
from tests.servers.registry import RegistryServer, digest_of
from tests.support import objects
from tests.support.objects import basic, chart
from tests.support.web import Reply, WebServer, trust

LOGIN = {"user": "ann", "password": "pw"}


def filtered(server, **package_filter):
    return server.request(spec={"packageFilter": package_filter})


@pytest.fixture
def server(start):
    return start(RegistryServer, page=2)


@pytest.mark.parametrize(
    ("package_filter", "version"),
    [
        ({}, "2.0.0"),
        ({"version": "^1"}, "1.10.0"),
        ({"version": "1.2.0"}, "1.2.0"),
        ({"version": "1.0.0+b1"}, "1.0.0+b1"),
        ({"version": "1.0.0"}, "1.0.0+b1"),
        ({"version": "^3.0.0-0"}, "3.0.0-rc.1"),
        ({"labelSelector": {"matchLabels": {"lts": "true"}}}, "1.2.0"),
    ],
)
def test_selects_among_all_pages_of_tags(service, server, package_filter, version):
    for other in ("1.0.0+b1", "1.10.0", "2.0.0", "3.0.0-rc.1"):
        server.publish(chart(version=other))
    server.publish(chart(version="1.2.0", more="keywords: [lts]\n"))
    for tag in ("latest", "20260101", "sha256-abc.sig"):
        server.publish(chart(), tag)
    assert service.resolve(filtered(server, **package_filter))["source"]["revision"] == version


def test_a_digest_needs_no_tag_and_outlasts_a_push(service, server):
    digest = server.publish(chart(values="v: one\n"))
    assert service.resolve(server.request()).data == {"web": "one"}
    server.publish(chart(values="v: two\n"))
    assert service.resolve(server.request()).data == {"web": "two"}
    answer = service.resolve(filtered(server, annotations={"digest": digest}))
    assert (answer.data, answer["source"]["revision"]) == ({"web": "one"}, "1.0.0")
    service.refusal(filtered(server, annotations={"digest": digest}, version="2"), "ChartNotFound")
    service.refusal(filtered(server, annotations={"digest": "0" * 64}), "ChartNotFound")
    service.refusal(filtered(server, annotations={"digest": "../x"}), "InvalidRequest")


def test_polling_an_exact_version_costs_one_head(service, start):
    server = start(RegistryServer, tokens=True)
    server.publish(chart())
    service.resolve(filtered(server, version="1.0.0"))
    server.calls.clear()
    service.resolve(filtered(server, version="1.0.0"))
    assert {call.method for call in server.calls if call.path != "/token"} == {"HEAD"}


def test_a_registry_that_names_no_digest(service, server):
    server.publish(chart())
    server.intercept = lambda call: Reply(405) if call.method == "HEAD" else None
    assert service.resolve(server.request()).data == {"web": "default"}


@pytest.mark.parametrize("part", ["manifest", "archive"])
def test_digests_are_verified(service, server, part):
    manifest = server.publish(chart())
    archive = digest_of(package(chart()))
    path = {"manifest": f"manifests/{manifest}", "archive": f"blobs/{archive}"}[part]
    server.files[f"/v2/team/web/{path}"] += b" "
    service.refusal(server.request(), "VerificationFailed")


def test_what_is_missing_or_no_chart(service, server):
    assert "does not exist" in service.refusal(server.request(), "ChartNotFound")
    server.publish(chart(), media_type="application/vnd.oci.image.layer.v1.tar+gzip")
    assert "not a Helm chart" in service.refusal(server.request(), "ChartNotFound")
    assert "highest are 1.0.0" in service.refusal(
        filtered(server, version="2.0.0"), "ChartNotFound"
    )
    assert "valid OCI name" in service.refusal(
        server.request(spec={"name": "../x"}), "InvalidRequest"
    )


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(200, "<html>"), "SourceInvalid"),
        (Reply(200, "{}"), "SourceInvalid"),
        (Reply(200, '{"tags": []}', {"Link": '<?last=1.0.0>; rel="next"'}), "SourceInvalid"),
        (Reply(404), "SourceNotFound"),
        (Reply(503), "SourceUnreachable"),
    ],
)
def test_a_bad_later_page_is_an_error(service, start, reply, code):
    server = start(RegistryServer, page=1)
    server.publish(chart())
    server.publish(chart(version="2.0.0"))
    server.intercept = lambda call: "last=" in call.target and reply
    service.refusal(server.request(), code)


@pytest.mark.parametrize("tokens", [False, True], ids=["basic", "token"])
def test_a_warm_cache_needs_the_same_credentials(service, start, tokens):
    server = start(RegistryServer, login=basic("ann", "pw"), tokens=tokens, tls=True)
    pinned = {"packageFilter": {"annotations": {"digest": server.publish(chart())}}}
    for spec in ({}, pinned):
        service.resolve(server.request(spec=spec, credentials=LOGIN, config=trust()))
        for wrong in (None, {"user": "ann", "password": "wrong"}):
            request = server.request(spec=spec, credentials=wrong, config=trust(), maxAgeSeconds=99)
            service.refusal(request, "SourceAuthFailed")


def test_an_expired_token_is_renewed_at_a_realm_on_another_host(service, start):
    server, realm = start(RegistryServer, login=basic("ann", "pw")), start(WebServer)
    server.realm, realm.intercept = f"{realm.url}/auth", server.issue
    server.publish(chart())
    for _ in range(2):
        server.issued.clear()
        assert service.resolve(server.request(credentials=LOGIN)).data == {"web": "default"}
    assert basic("ann", "pw") not in [call.headers["Authorization"] for call in server.calls]


def test_a_password_never_goes_from_tls_to_a_plain_realm(service, start):
    server, realm = start(RegistryServer, tls=True), start(WebServer)
    server.realm = f"{realm.url}/auth"
    service.refusal(server.request(credentials=LOGIN, config=trust()), "SourceInvalid")
    assert realm.calls == []


def test_a_blob_store_gets_no_login_even_if_it_asks(service, start):
    server, store = start(RegistryServer, login=basic("ann", "pw")), start(WebServer)
    server.publish(chart())
    store.files = server.files
    server.intercept = lambda call: (
        "/blobs/" in call.path and Reply(307, b"", {"Location": store.url + call.path})
    )
    challenge = {"WWW-Authenticate": f'Bearer realm="{store.url}/token"'}
    store.intercept = lambda call: Reply(401, b"", challenge)
    service.refusal(server.request(credentials=LOGIN), "SourceAuthFailed")
    store.intercept = lambda call: None
    assert service.resolve(server.request(credentials=LOGIN)).data == {"web": "default"}
    assert {call.headers["Authorization"] for call in store.calls} == {None}


def test_plain_http_must_be_asked_for(service, server):
    request = objects.request("HelmRepo", server.oci_url, spec={"name": "web"})
    assert "does not speak TLS" in service.refusal(request, "SourceInvalid")
