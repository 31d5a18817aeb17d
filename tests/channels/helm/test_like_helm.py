"""Repositories and registries with quirks that Helm puts up with."""

import json

import pytest

from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.registry import RegistryServer
from tests.support.objects import basic, chart
from tests.support.web import Reply, WebServer, trust

STALE = "0" * 64
ACCEPT = {"ignoreIndexDigests": "true"}
LOGIN = {"user": "ann", "password": "pw"}


def version(text):
    return {"packageFilter": {"version": text}}


def from_registry(server, wanted, *options):
    return f"{server.oci_url}/web", "--plain-http", "--version", wanted, *options


def test_a_stale_digest_is_accepted_on_request_and_a_new_archive_is_noticed(service, start, helm):
    server = start(ChartServer)
    for value in ("one", "two"):
        server.publish(chart(values=f"v: {value}\n"), digest=STALE)
        answer = service.resolve(server.request(config=ACCEPT))
        assert answer.data == helm("--repo", server.url, "web") == {"web": value}
        assert answer.warnings == []
        assert "ignoreIndexDigests" in service.refusal(server.request(), "VerificationFailed")


def test_a_digest_in_the_subscription_is_verified_all_the_same(service, start):
    server = start(ChartServer)
    server.publish(chart(), digest=STALE)
    pinned = {"packageFilter": {"annotations": {"digest": STALE}}}
    detail = service.refusal(server.request(spec=pinned, config=ACCEPT), "VerificationFailed")
    assert "ignoreIndexDigests" not in detail


@pytest.mark.parametrize("named_by", ["chart", "kustomization"])
def test_a_stale_digest_on_another_origin(service, start, named_by):
    bucket, middle, last = start(BucketServer), start(ChartServer), start(ChartServer)

    def depending(name, on, server):
        wanted = {"name": on, "version": "1.0.0", "repository": server.url}
        return chart(name, more=f"dependencies: [{json.dumps(wanted)}]\n")

    middle.publish(depending("middle", "last", last), digest=STALE)
    charts = f"helmCharts: [{{name: middle, version: 1.0.0, repo: '{middle.url}'}}]"
    files = {
        "chart": depending("web", "middle", middle),
        "kustomization": {"Kustomization": charts},
    }
    bucket.put(files[named_by])
    for value in ("one", "two"):
        last.publish(chart("last", values=f"v: {value}\n"), digest=STALE)
        assert service.resolve(bucket.request(config=ACCEPT)).data["last"] == value
    assert "ignoreIndexDigests" in service.refusal(bucket.request(), "VerificationFailed")


def test_a_stale_digest_of_an_entry_in_a_registry_on_another_origin(service, start):
    server, registry = start(ChartServer), start(RegistryServer, tls=True)
    registry.publish(chart())
    server.publish(chart(), digest=STALE, urls=[f"{registry.oci_url}/web:1.0.0"])
    detail = service.refusal(server.request(config=trust()), "VerificationFailed")
    assert "ignoreIndexDigests" in detail
    assert service.resolve(server.request(config=trust() | ACCEPT)).data == {"web": "default"}


def test_a_repeated_key_in_an_index(service, start, helm):
    server = start(ChartServer)
    entry = json.dumps(server.publish(chart()))
    text = f'"apiVersion": "v1", "entries": {{"web": [{{"version": "9.0.0", {entry[1:]}]}}'
    server.files["/index.yaml"] = f"{{{text}}}"
    assert service.resolve(server.request()).data == helm("--repo", server.url, "web")
    server.files["/index.yaml"] = f"---\n{{{text}}}"
    assert helm("--repo", server.url, "web") is None
    service.refusal(server.request(), "SourceInvalid")


def test_the_scope_in_the_challenge_is_asked_for(service, start, helm):
    server = start(RegistryServer, login=basic("ann", "pw"), scoped=True)
    for number in ("1.0.0", "1.1.0"):
        server.publish(chart(version=number, values=f"v: {number}\n"))
    # The exact version leaves a token for pulling in the cache.
    for wanted in ("1.0.0", "^1", "1.0.0"):
        expected = helm(*from_registry(server, wanted, "--username", "ann", "--password", "pw"))
        request = server.request(spec=version(wanted), credentials=LOGIN)
        assert service.resolve(request).data == expected


def test_a_token_for_one_scope_is_not_sent_for_another(service, start):
    server = start(RegistryServer, scoped=True)
    server.publish(chart())
    service.resolve(server.request())
    sent = [(call.path.endswith("/list"), call.headers["Authorization"]) for call in server.calls]
    for_tags = {token for is_list, token in sent if is_list and token}
    assert for_tags.isdisjoint(token for is_list, token in sent if not is_list)


def test_a_login_that_may_not_list_tags_can_pull_a_short_version(service, start, helm):
    server = start(RegistryServer)
    server.publish(chart(version="1.2"))
    server.intercept = lambda call: call.path.endswith("/tags/list") and Reply(403)
    expected = helm(*from_registry(server, "1.2"))
    assert service.resolve(server.request(spec=version("1.2"))).data == expected
    service.refusal(server.request(spec=version("1.3")), "SourceAuthFailed")


@pytest.mark.parametrize("status", [400, 403, 405, 501])
def test_a_registry_that_refuses_head_must_allow_get(service, start, status):
    server = start(RegistryServer)
    pinned = {"packageFilter": {"annotations": {"digest": server.publish(chart())}}}
    for spec in (version("1.0.0"), pinned):
        server.intercept = lambda call: call.method == "HEAD" and Reply(status)
        assert service.resolve(server.request(spec=spec)).data == {"web": "default"}
        server.intercept = lambda call: Reply(status if call.method == "HEAD" else 403)
        service.refusal(server.request(spec=spec), "SourceAuthFailed")


def test_a_chart_in_an_image_index(service, start, helm):
    server = start(RegistryServer)
    first = server.publish(chart(), "first")
    server.publish_index("web", "1.0.0", first)
    expected = helm(*from_registry(server, "1.0.0"), only_4=True)
    assert service.resolve(server.request()).data == expected
    server.publish_index("web", "1.0.0", first, server.publish(chart(values="v: 2"), "second"))
    assert "several" in service.refusal(server.request(), "ChartNotFound")


def test_a_plain_realm_is_asked_if_no_login_is_at_stake_or_it_is_listed(service, start):
    server, realm = start(RegistryServer, tls=True), start(WebServer)
    server.realm, realm.intercept = f"{realm.url}/auth", server.issue
    server.publish(chart())
    assert service.resolve(server.request(config=trust())).data == {"web": "default"}
    server.login = basic("ann", "pw")
    request = server.request(credentials=LOGIN, config=trust() | {"loginOrigins": realm.url})
    assert service.resolve(request).data == {"web": "default"}
