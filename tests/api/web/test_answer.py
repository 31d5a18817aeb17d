"""Compressed answers."""

import gzip
import json
import zlib
from contextlib import ExitStack

import pytest

from fetcher.client import Client
from fetcher.models import ResolveRequest, ResolveResponse
from tests.api.web.sockets import connect, post, response_on
from tests.support.objects import as_yaml, cm

TEXT = "words " * 20_000


@pytest.fixture
def repo(git):
    """The server's port is in the result, so that no other test has had it compressed."""
    return git.repository({"a.yaml": cm("a", TEXT), "b.yaml": cm("b", git.url)})


def exchange(service, sent):
    with connect(service) as caller:
        caller.sendall(sent)
        response = response_on(caller)
        return response.headers, response.read()


def compressions(service):
    return service.metric("cache_lookups_total", cache="gzip", outcome="miss")


def test_gzip_goes_only_to_callers_that_accept_it(service, repo):
    body = repo.request(maxAgeSeconds=3600)
    headers, plain = exchange(service, post(body))
    assert "Content-Encoding" not in headers
    assert ResolveResponse.model_validate_json(plain).model_dump(mode="json") == json.loads(plain)
    accepting = ["gzip", "br, GZip ; Q=0.5", "x-gzip", "*", "*;q=0, gzip", "identity;q=0.1, *"]
    refusing = [
        "",
        "br",
        "gzip;q=0",
        "*, gzip;q=0.000",
        "*;q=0",
        "identity, gzip;q=0.5",
        "gzip;q=x",
    ]
    for accepted in accepting + refusing:
        headers, content = exchange(service, post(body, headers={"Accept-Encoding": accepted}))
        assert headers["Vary"] == "Accept, Accept-Encoding"
        assert headers["Content-Encoding"] == ("gzip" if accepted in accepting else None), accepted
        if accepted in accepting:
            assert len(content) < len(plain) / 20
            # Unlike gzip.decompress, this reads one member only, as some clients do.
            content = zlib.decompress(content, 16 + zlib.MAX_WBITS)
        assert content == plain


def test_a_yaml_request_with_a_query_is_answered_compressed(service, repo):
    headers = {"Accept-Encoding": "gzip", "Content-Type": "application/yaml"}
    sent = post(as_yaml(repo.request()), "/v1/resolve?isUpgrade=true", headers)
    assert TEXT.encode() in gzip.decompress(exchange(service, sent)[1])


def test_small_and_unchanged_answers_are_not_compressed(service, git, repo):
    known = repo.request(knownDigest=service.resolve(repo.request())["digest"])
    for body in (known, git.repository({"a.yaml": cm("a")}, "small").request()):
        assert "Content-Encoding" not in service.resolve(body).headers


def test_an_equal_result_is_compressed_once(service, repo):
    before = compressions(service)
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(service)) for _ in range(10)]
        for number, caller in enumerate(callers):
            body = repo.request(cluster={"name": f"edge-{number}"})
            caller.sendall(post(body, headers={"Accept-Encoding": "gzip"}))
        first, *others = [json.loads(gzip.decompress(response_on(c).read())) for c in callers]
    assert [answer["result"] for answer in others] == [first["result"]] * 9

    repo.commit({"README.md": "A new revision changes only the envelope."})
    later = service.resolve(repo.request(maxAgeSeconds=0))
    assert (later["source"]["revision"], later["result"]) == (repo.head(), first["result"])
    assert compressions(service) - before == 1


def test_results_with_equal_digests_are_not_confused(service, repo):
    first = service.resolve(repo.request())
    repo.commit({"notes.yaml": "just: notes"})
    later = service.resolve(repo.request(maxAgeSeconds=0))
    assert later["resultDigest"] == first["resultDigest"]
    assert [item["origin"] for item in later["result"]["skipped"]] == ["notes.yaml"]
    assert later.headers["Content-Encoding"] == "gzip"


def test_the_client_asks_for_gzip_and_reads_it(service, repo):
    before = compressions(service)
    with Client(service.url) as client:
        answer = client.resolve(ResolveRequest.model_validate(repo.request()))
    assert answer.result.resources[0].manifest["data"] == {"v": TEXT}
    assert compressions(service) - before == 1
