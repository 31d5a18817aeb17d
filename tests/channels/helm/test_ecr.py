"""Logging in to Amazon ECR. moto issues the tokens."""

import json
import re
import time

import pytest

from tests.servers.bucket import ask_moto
from tests.servers.registry import RegistryServer
from tests.support import objects
from tests.support.holding import hold_on, value_in
from tests.support.objects import basic, chart, cm
from tests.support.programs import eventually
from tests.support.service import Service
from tests.support.web import Reply, WebServer, trust

KEYS = {"AccessKeyID": "tenant", "SecretAccessKey": "secret", "Region": "eu-west-1"}
MOTOS_TOKEN = basic("AWS", "123456789012-auth-token")

pytestmark = pytest.mark.slow


class Api(WebServer):
    """moto takes any keys, so this refuses those of strangers. `asked` has the others' IDs."""

    token_seconds = None

    def answer(self, call):
        key_id = re.search(r"Credential=(\w+)/\d+/[\w-]+/ecr/", call.headers["Authorization"])[1]
        if key_id not in ("tenant", "service"):
            return Reply(400, json.dumps({"__type": "UnrecognizedClientException"}))
        self.asked.append(key_id)
        reply = ask_moto(call.method, call.target, call.headers.items(), call.body, "ecr")
        if self.token_seconds:  # moto's tokens have all ended in 2015.
            end = f'"expiresAt": {time.time() + self.token_seconds}'.encode()
            reply.body = re.sub(rb'"expiresAt": [^,}]+', end, reply.body)
        return reply


@pytest.fixture(scope="module")
def shared_api():
    with Api() as server:
        yield server


@pytest.fixture
def api(shared_api):
    shared_api.asked, shared_api.token_seconds = [], None
    return shared_api


def environment(api):
    identity = {"AWS_ACCESS_KEY_ID": "service", "AWS_SECRET_ACCESS_KEY": "its-secret"}
    return identity | {"AWS_ENDPOINT_URL_ECR": api.url}


@pytest.fixture(scope="module")
def service(shared_api, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with Service(folder, environment(shared_api), fetch_attempts=1, ecr_identity=True) as started:
        yield started


@pytest.fixture
def registry(start):
    server = start(RegistryServer, login=MOTOS_TOKEN)
    server.publish(chart())
    return server


def test_keys_read_charts_and_artifacts_and_wrong_ones_get_nothing(service, api, registry):
    assert service.resolve(registry.request(credentials=KEYS)).warnings == []
    registry.push({"a.yaml": cm("a", "one")}, "latest")
    body = registry.request(credentials=KEYS, at={"oci-tag": "latest"})
    digest, pending = service.resolve(body)["digest"], hold_on(service, body)
    registry.push({"a.yaml": cm("a", "two")}, "latest")
    assert service.resolve(body)["digest"] != digest
    assert value_in(pending) == "two"
    assert api.asked == ["tenant"]
    assert "/eu-west-1/ecr/" in api.calls[-1].headers["Authorization"]

    wrong = registry.request(credentials=KEYS | {"AccessKeyID": "other"}, maxAgeSeconds=3600)
    assert "check AccessKeyID and SecretAccessKey" in service.refusal(wrong, "SourceAuthFailed")
    half = registry.request(credentials={"AccessKeyID": "tenant"})
    assert "needs both" in service.refusal(half, "InvalidRequest")
    odd = registry.request(credentials=KEYS | {"Region": "no region"})
    assert "Region" in service.refusal(odd, "InvalidRequest")
    files = (path for path in service.folder.rglob("*") if path.is_file())
    assert not any(MOTOS_TOKEN.split()[1].encode() in path.read_bytes() for path in files)


def test_a_token_is_renewed_and_nothing_is_fetched_again(service, api, registry):
    api.token_seconds, body = 2, registry.request(credentials=KEYS)
    digest = service.resolve(body)["digest"]
    registry.calls.clear()
    eventually(lambda: service.resolve(body)["digest"] == digest and len(api.asked) >= 2)
    assert [call.path for call in registry.calls if "/blobs/" in call.path] == []


def test_the_services_identity_goes_only_where_the_operator_lets_it(
    service, api, registry, start, start_service
):
    assert service.resolve(registry.request()).data == {"web": "default"}
    assert api.asked == ["service"]
    for options in ({"config": trust()}, {"insecure": True}, {"config": {"loginOrigins": api.url}}):
        detail = service.refusal(
            registry.request(**options, maxAgeSeconds=3600), "SourceAuthFailed"
        )
        assert "without caCerts, insecureSkipVerify and loginOrigins" in detail
    service.refusal(
        registry.request(credentials={"user": "AWS", "password": "old"}), "SourceAuthFailed"
    )

    other = start(RegistryServer, login=MOTOS_TOKEN, host="127.0.0.2")
    service.refusal(other.request(), "SourceAuthFailed")
    detail = service.refusal(other.request(credentials=KEYS), "SourceAuthFailed")
    assert "AccessKeyID in the channel's Secret is used only at" in detail
    unwilling = start_service(env=environment(api), aws_identity=True)
    assert "FETCHER_ECR_IDENTITY" in unwilling.refusal(registry.request(), "SourceAuthFailed")
    assert api.asked == ["service"]


@pytest.mark.parametrize(
    ("host", "asked"),
    [
        ("111122223333.dkr.ecr.eu-west-1.amazonaws.com", "https://api.ecr.eu-west-1.amazonaws.com"),
        ("111122223333.dkr.ecr.cn-north-1.amazonaws.com.cn", "ecr.cn-north-1.amazonaws.com.cn"),
        ("111122223333.dkr.ecr-fips.us-east-2.amazonaws.com", "ecr-fips.us-east-2.amazonaws.com"),
        ("111122223333.dkr-ecr.us-west-1.on.aws", "https://ecr.us-west-1.api.aws"),
        ("111122223333.dkr.ecr.eu-west-1.amazonaws.com.test", "amazonaws.com.test/v2/"),
    ],
)
def test_the_registrys_name_says_which_api_to_ask(offline, host, asked):
    """This service can reach nothing, and its refusal names the first URL that it would ask."""
    body = objects.request("HelmRepo", f"oci://{host}", credentials=KEYS, spec={"name": "web"})
    assert asked in offline.refusal(body, "SourceNotAllowed")
