"""Who may call the service."""

import pytest

from tests.support.objects import as_yaml, cm
from tests.support.programs import eventually
from tests.support.service import run_command
from tests.support.web import authority


def status_with(service, authorization):
    headers = {"Authorization": authorization}
    return service.call("POST", "/v1/resolve", headers, json={}).status_code


def test_a_token_file_is_rotated(start_service, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_bytes(b"\xef\xbb\xbfold\r\n")
    service = start_service(token_file=tokens)
    tried = ["Bearer old", "bearer old", "Bearer ol", "Basic old", "Bearer", "Bearer é"]
    assert [status_with(service, value) for value in tried] == [400, 400, 401, 401, 401, 401]
    assert [service.call("GET", path).status_code for path in ("/healthz", "/readyz")] == [200, 200]

    tokens.write_text("new\nnewer\n", "utf-16")
    eventually(lambda: status_with(service, "Bearer newer") == 400)
    assert status_with(service, "Bearer old") == 401
    tokens.write_text("")
    eventually(lambda: status_with(service, "Bearer new") == 401)
    assert status_with(service, "Bearer ") == 401


def test_the_token_is_checked_before_the_body_and_the_query(start_service):
    service = start_service(token="right", max_request_bytes=10)
    for path in ("/v1/resolve", "/v1/resolve?unknown=1"):
        response = service.call("POST", path, {"Authorization": "Bearer wrong"}, data=b" " * 11)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert service.metric("errors_total", code="Unauthenticated") == 2


@pytest.mark.slow
def test_the_command_reaches_a_tls_service_with_its_token(start_service, tmp_path, git):
    pair, ca = tmp_path / "pair.pem", tmp_path / "ca.pem"
    authority().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    authority().cert_pem.write_to_path(ca)
    service = start_service(token="right", tls_cert=pair, tls_key=pair)
    text = as_yaml(git.repository({"a.yaml": cm("served")}).request())

    def resolve(**settings):
        arguments = "resolve", "-f", "-", "--server", service.url
        return run_command(tmp_path / "user", *arguments, stdin=text, **settings)

    assert "name: served" in resolve(token="right", server_ca=ca).stdout
    assert "Unauthenticated" in resolve(token="wrong", server_ca=ca).stderr
    assert "certificate" in resolve(token="right").stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        # No machine has this address, so nothing would listen if the guard failed.
        ({"host": "192.0.2.1"}, "--allow-unauthenticated"),
        ({"token": " "}, "holds no token"),
        ({"tls_cert": "missing.pem"}, "FETCHER_TLS_CERT"),
        ({"denied_networks": "nonsense"}, "FETCHER_DENIED_NETWORKS"),
    ],
)
@pytest.mark.slow
def test_the_service_refuses_to_start(tmp_path, settings, cause):
    done = run_command(tmp_path, "serve", "--port", "0", **settings)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
