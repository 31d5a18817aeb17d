"""Logging in to Amazon ECR. moto issues the tokens."""

import json
import re
import time

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.servers.bucket import ask_moto
from tests.servers.registry import RegistryServer
from tests.support import objects
from tests.support.holding import hold_on, value_in
from tests.support.objects import basic, chart, cm
from tests.support.programs import eventually
from tests.support.service import Service
from tests.support.web import Reply, WebServer, trust

KEYS = {"AccessKeyID": "tenant", "SecretAccessKey": "secret of tenant", "Region": "eu-west-1"}
MOTOS_TOKEN = basic("AWS", "123456789012-auth-token")

pytestmark = pytest.mark.slow


def signer_of(call):
    """The key ID with whose secret the call is signed, or None."""
    given = call.headers["Authorization"]
    key_id, region, names = re.search(r"=(\w+)/\d+/([\w-]+)/ecr/.*Headers=(.*),", given).groups()
    headers = {name: call.headers[name] for name in names.split(";")}
    request = AWSRequest(call.method, f"http://{headers['host']}/", headers, call.body)
    request.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(Credentials(key_id, f"secret of {key_id}"), "ecr", region)
    signature = auth.signature(
        auth.string_to_sign(request, auth.canonical_request(request)), request
    )
    return key_id if given.endswith(signature) and key_id in ("tenant", "service") else None


class Api(WebServer):
    """moto takes any keys, so this checks them first. `asked` has the IDs of those that passed."""

    token = token_seconds = None

    def answer(self, call):
        if not (key_id := signer_of(call)):
            return Reply(400, json.dumps({"__type": "UnrecognizedClientException"}))
        self.asked.append(key_id)
        reply = ask_moto(call.method, call.target, call.headers.items(), call.body, "ecr")
        # moto's tokens are all alike, and have ended in 2015.
        [issued] = json.loads(reply.body)["authorizationData"]
        issued |= {"expiresAt": time.time() + self.token_seconds} if self.token_seconds else {}
        issued |= {"authorizationToken": self.token} if self.token else {}
        return Reply(200, json.dumps({"authorizationData": [issued]}))


@pytest.fixture(scope="module")
def shared_api():
    with Api() as server:
        yield server


@pytest.fixture
def api(shared_api):
    shared_api.asked, shared_api.token, shared_api.token_seconds = [], None, None
    return shared_api


def environment(api):
    identity = {"AWS_ACCESS_KEY_ID": "service", "AWS_SECRET_ACCESS_KEY": "secret of service"}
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

    wrong = registry.request(credentials=KEYS | {"SecretAccessKey": "wrong"}, maxAgeSeconds=3600)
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
    # ECR answers 403 to a token that it no longer takes.
    api.token, registry.login = "bmV3", "Basic bmV3"
    registry.intercept = lambda call: call.headers["Authorization"] == MOTOS_TOKEN and Reply(403)
    assert service.resolve(body)["digest"] == digest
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
