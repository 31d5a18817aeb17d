"""An object that cannot be read fails only the results that need it."""

import pytest

from tests.servers.bucket import BucketServer, s3_error
from tests.support.objects import chart, cm, request, under

FAULTS = {
    "denied": (s3_error(403, "AccessDenied"), "SourceAuthFailed"),
    "archived": (s3_error(403, "InvalidObjectState"), "SourceInvalid"),
    "encrypted with a customer's key": (s3_error(400, "InvalidRequest"), "SourceInvalid"),
    "broken": (s3_error(500, "InternalError"), "SourceUnreachable"),
    "listed but missing": (s3_error(404, "NoSuchKey"), "SourceUnreachable"),
}
DENIED, BROKEN = FAULTS["denied"][0], FAULTS["broken"][0]


@pytest.fixture
def server(start):
    return start(BucketServer)


def failing(reply):
    """An `intercept` for the objects whose names begin with `bad`."""
    return lambda call: "/bad" in call.path.split("/", 1)[1] and reply


@pytest.mark.parametrize("fault", FAULTS)
def test_fails_only_if_it_is_needed_and_only_while_the_fault_lasts(service, server, fault):
    reply, code = FAULTS[fault]
    server.intercept = failing(reply)
    server.put(under("web", chart() | {".helmignore": "bad*", "bad.yaml": cm("bad")}))
    server.put(under("k", {"Kustomization": "resources: [a]", "a": cm("k"), "bad": cm("bad")}))
    server.put({".kubernetesignore": "/bad.yaml", "bad.yaml": cm("bad"), "a.yaml": cm("a")})
    assert service.resolve(server.request()).data.keys() == {"web", "k", "a"}
    server.put({".kubernetesignore": None})
    for _ in range(2):
        assert "bad.yaml" in service.refusal(server.request(), code)
    server.intercept = lambda call: None
    assert service.resolve(server.request()).data.keys() == {"web", "k", "a", "bad"}


@pytest.mark.parametrize("reply", [DENIED, BROKEN], ids=["denied", "broken"])
def test_a_repair_is_seen_by_the_first_request_that_needs_the_object(service, server, reply):
    server.intercept = failing(reply)
    server.put({"Kustomization": "resources: [a]", "a": cm("a"), "bad": cm("bad")})
    assert service.resolve(server.request()).data.keys() == {"a"}
    server.intercept = lambda call: None
    entry = {"packageName": "kustomization", "packageOverrides": [{"value": "resources: [bad]"}]}
    body = server.request(spec={"packageOverrides": [entry]})
    assert service.resolve(body).data.keys() == {"bad"}


def test_a_look_up_retries_few_objects_and_first_the_one_that_was_needed(service, server):
    server.put({f"bad{number:02}": cm(f"n{number}") for number in range(40)})
    server.put({"Kustomization": "resources: [bad39]"})
    server.intercept = failing(DENIED)
    service.refusal(server.request(), "SourceAuthFailed")
    server.calls.clear()
    service.refusal(server.request(), "SourceAuthFailed")
    assert len(server.calls) == 1 + 16
    server.intercept = lambda call: not call.path.endswith("39") and failing(DENIED)(call)
    assert service.resolve(server.request()).data.keys() == {"n39"}


def test_an_outage_of_a_needed_object_gives_a_stale_answer(service, server):
    server.put({"a.yaml": cm("a")})
    service.resolve(server.request())
    server.put({"bad.yaml": cm("bad")})
    server.intercept = failing(BROKEN)
    answer = service.resolve(server.request(maxAgeSeconds=1e-6))
    assert (answer["source"]["stale"], answer.data) == (True, {"a": "1"})


@pytest.mark.parametrize("readable", [{}, {"good.yaml": cm("b")}], ids=["all", "some"])
def test_denied_objects_lead_to_the_secondary_channel(service, server, start, readable):
    mirror = start(BucketServer)
    for bucket in (server, mirror):
        bucket.put({"bad.yaml": cm("a")} | readable)
    server.intercept = failing(DENIED)
    body = server.request(spec={"secondaryChannel": "channels/mirror"})
    body["channels"] += request("ObjectBucket", f"{mirror.url}/{mirror.name}")["channels"]
    body["channels"][1]["metadata"]["name"] = "mirror"
    assert service.resolve(body)["source"]["secondary"]


def test_odd_keys_can_be_ignored(service, server):
    odd = ["logs//a", "logs/../b", "logs/", "x/./c.log", "tmp", "tmp/d", "out.json", "out.json/e"]
    server.put(dict.fromkeys(odd, cm("odd")) | {"a.yaml": cm("a")})
    server.put({".kubernetesignore": "logs/\n*.log\ntmp\nout.json\n"})
    assert service.resolve(server.request()).data == {"a": "1"}


@pytest.mark.parametrize(
    "key", ["web//values.yaml", "web/./templates/b.yaml", "web/values.yaml/x", "web"]
)
def test_an_odd_key_that_may_be_part_of_the_result_is_never_passed_over(service, server, key):
    server.put(under("web", chart()) | {key: cm("odd")})
    service.refusal(server.request(), "InvalidManifest")


def test_large_objects_are_not_downloaded(start_service, server):
    service = start_service(max_file_bytes=5000, max_unpacked_bytes=9000)
    server.put({"a.yaml": cm("a"), "1.bin": "x" * 5001, "2.bin": "x" * 4900, "3.bin": "x" * 4900})
    server.put({".kubernetesignore": "*.bin"})
    assert service.resolve(server.request()).data == {"a": "1"}
    for name, limit in [("1.bin", "MAX_FILE_BYTES"), ("2.bin", "MAX_UNPACKED_BYTES")]:
        server.put({".kubernetesignore": f"*.bin\n!{name}"})
        assert limit in service.refusal(server.request(), "LimitExceeded")
    assert not any(call.path.endswith(".bin") for call in server.calls)
