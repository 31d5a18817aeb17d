"""TLS settings apply only to their own channel and its origin."""

import pytest
import trustme

from tests.servers.charts import package
from tests.support.objects import chart
from tests.support.web import WebServer, authority, client_certificate, trust

STRANGER = trustme.CA()


def test_trust_does_not_leak_between_channels(service, filled, kind):
    server = filled(kind, tls=True)
    assert "web" in service.resolve(server.request(config=trust())).data
    assert "web" in service.resolve(server.request(insecure=True)).data
    for config in (None, {"caCerts": STRANGER.cert_pem.bytes().decode()}):
        request = server.request(config=config, maxAgeSeconds=3600)
        assert "caCerts" in service.refusal(request, "SourceUntrusted")


def test_a_client_certificate_does_not_leak_between_channels(service, filled, kind):
    server = filled(kind, client_certs=True)
    request = server.request(config=trust(), credentials=client_certificate())
    assert "web" in service.resolve(request).data
    server.calls.clear()
    request = server.request(config=trust(), maxAgeSeconds=3600)
    assert "clientCert" in service.refusal(request, "SourceAuthFailed")
    assert server.calls == []


def test_ca_certs_may_hold_comments_and_several_certificates(service, filled):
    bundle = f"# Büro\n{STRANGER.cert_pem.bytes().decode()}\nsubject=x\n{trust()['caCerts']}"
    indented = bundle.replace("\n", "\r\n  ")
    assert "web" in service.resolve(filled(tls=True).request(config={"caCerts": indented})).data


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"config": {"caCerts": "hidden"}}, "caCerts"),
        ({"credentials": {"clientCert": "hidden", "clientKey": "hidden"}}, "clientKey"),
        ({"credentials": {"authHeader": "hidden\nX: y"}, "insecure": True}, "one line"),
    ],
)
def test_bad_settings_are_named_and_not_shown(service, filled, options, words):
    detail = service.refusal(filled(tls=True).request(**options), "InvalidRequest")
    assert words in detail
    assert "hidden" not in detail


def test_only_ca_certs_carry_to_another_host(service, start, filled):
    server = filled(tls=True)
    for options, settings, code in [
        ({"tls": True}, {"insecure": True}, "SourceUntrusted"),
        ({"client_certs": True}, {"config": trust()}, "SourceAuthFailed"),
        ({"tls": True}, {"config": trust()}, None),
    ]:
        other = start(WebServer, **options)
        other.files["/c.tgz"] = package(chart(), "web")
        server.publish(chart(), urls=[f"{other.url}/c.tgz"])
        response = service.post(server.request(credentials=client_certificate(), **settings))
        assert response.json().get("code") == code


def test_ca_certs_add_to_the_systems_roots(start_service, filled, tmp_path):
    authority().cert_pem.write_to_path(tmp_path / "roots.pem")
    service = start_service(env={"SSL_CERT_FILE": str(tmp_path / "roots.pem")})
    server = filled(tls=True)
    for config in (None, {"caCerts": STRANGER.cert_pem.bytes().decode()}):
        assert "web" in service.resolve(server.request(config=config)).data
    service.resolve(server.request(insecure=True))
    assert "InsecureRequestWarning" not in service.log.read_text()
