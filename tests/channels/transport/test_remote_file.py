"""A file that a kustomization names by URL."""

import pytest

from tests.servers.bucket import BucketServer
from tests.support.objects import cm
from tests.support.web import Reply, WebServer


@pytest.fixture
def remote(start):
    server, bucket = start(WebServer), start(BucketServer)
    bucket.put({"kustomization.yaml": f"resources: ['{server.url}/a.yaml']\n"})
    server.request = bucket.request
    return server


def test_follows_the_file(service, remote):
    service.refusal(remote.request(), "SourceNotFound")
    for value in "12":
        remote.files["/a.yaml"] = cm("a", value)
        assert service.resolve(remote.request()).data == {"a": value}


def test_a_file_with_no_length_must_come_the_same_twice(service, remote):
    whole = f"{cm('a')}---\n{cm('b')}".encode()
    bodies = iter([cm("a").encode()])
    remote.intercept = lambda call: Reply(200, iter([next(bodies, whole)]))
    assert "truncated" in service.refusal(remote.request(), "SourceUnreachable")
    assert service.resolve(remote.request()).data.keys() == {"a", "b"}
