"""Which credentials and which endpoint are used to read a bucket."""

import pytest

from channels.bucket.location import Location, locate
from fetcher.errors import InvalidRequest
from tests.servers.bucket import BucketServer, s3_error
from tests.support.objects import cm
from tests.support.web import Reply, WebServer

KEYS = {"AccessKeyID": "ann", "SecretAccessKey": "pw"}
OWN = {"AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "x", "AWS_SESSION_TOKEN": "own-token"}


@pytest.fixture
def bucket(start):
    def make(**options):
        server = start(BucketServer, **options)
        server.put({"a.yaml": cm("a")})
        return server

    return make


def sent(server, header):
    return {call.headers[header] for call in server.calls}


def test_a_warm_cache_needs_the_same_keys(service, bucket):
    server = bucket(key_id="ann")
    service.resolve(server.request(credentials=KEYS | {"SessionToken": "token"}))
    assert sent(server, "X-Amz-Security-Token") == {"token"}
    for wrong in (None, KEYS | {"AccessKeyID": "bob"}):
        service.refusal(server.request(credentials=wrong, maxAgeSeconds=3600), "SourceAuthFailed")


def test_leave_to_list_does_not_get_objects_that_another_read(service, bucket):
    server = bucket()
    server.intercept = lambda call: (
        call.path.endswith(".yaml") and not call.headers["Authorization"] and Reply(403)
    )
    service.resolve(server.request(credentials=KEYS))
    assert "'a.yaml'" in service.refusal(server.request(), "SourceAuthFailed")


@pytest.mark.parametrize(
    "credentials",
    [{"AccessKeyID": "ann"}, KEYS | {"AccessKeyID": "a\nb"}, KEYS | {"Region": "a/b"}],
)
def test_a_bad_secret_is_refused(service, bucket, credentials):
    service.refusal(bucket().request(credentials=credentials), "InvalidRequest")


def test_follows_the_region_once(service, bucket):
    server = bucket()
    moved = s3_error(301, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-west-1"})
    server.intercept = lambda call: "/eu-west-1/" not in call.headers["Authorization"] and moved
    for _ in range(2):
        assert service.resolve(server.request(credentials=KEYS)).data == {"a": "1"}
    assert sum(bool(server.intercept(call)) for call in server.calls) == 1


def test_a_signed_request_is_not_redirected(service, start, bucket):
    server, other = bucket(), start(WebServer)
    server.intercept = lambda call: Reply(307, b"", {"Location": other.url + call.target})
    service.refusal(server.request(credentials=KEYS), "SourceInvalid")
    assert other.calls == []


def test_the_environments_identity_is_not_used_by_default(start_service, bucket):
    server = bucket()
    env = OWN | {"AWS_ENDPOINT_URL": server.url, "AWS_PROFILE": "missing"}
    service = start_service(env=env, allowed_sources=f"s3://{server.name}")
    service.refusal(server.request(url="s3://other"), "SourceNotAllowed")
    assert service.resolve(server.request(url=f"s3://{server.name}")).data == {"a": "1"}
    assert sent(server, "Authorization") == sent(server, "X-Amz-Security-Token") == {None}


def test_the_services_identity_goes_only_to_the_operators_endpoint(start_service, bucket):
    home, other = bucket(key_id="own"), bucket()
    service = start_service(env=OWN | {"AWS_ENDPOINT_URL": home.url}, aws_identity=True)
    for url in (f"s3://{home.name}", None):
        assert service.resolve(home.request(url=url)).data == {"a": "1"}
    service.refusal(home.request(credentials=KEYS), "SourceAuthFailed")
    service.refusal(home.request(insecure=True), "SourceAuthFailed")
    assert service.resolve(other.request()).data == {"a": "1"}
    assert sent(other, "Authorization") == sent(other, "X-Amz-Security-Token") == {None}


AWS_CHINA = "s3.cn-north-1.amazonaws.com.cn"


@pytest.mark.parametrize(
    ("pathname", "expected"),
    [
        ("s3://apps/", Location("apps")),
        ("https://s3.console.aws.amazon.com/s3/buckets/apps", Location("apps")),
        (
            "https://eu-west-1.console.aws.amazon.com/s3/buckets/apps?region=eu-west-1&tab=x",
            Location("apps", None, "eu-west-1"),
        ),
        ("s3.amazonaws.com/apps", Location("apps", virtual=True)),
        ("https://s3-eu-west-1.amazonaws.com/apps", Location("apps", None, "eu-west-1", True)),
        (
            "https://a.b.s3.us-gov-west-1.amazonaws.com/",
            Location("a.b", None, "us-gov-west-1", True),
        ),
        (f"https://apps.{AWS_CHINA}", Location("apps", None, "cn-north-1", True)),
        (
            "https://apps.s3-fips.us-east-2.amazonaws.com",
            Location("apps", "https://s3-fips.us-east-2.amazonaws.com", "us-east-2", True),
        ),
        ("http://minio:9000/apps/", Location("apps", "http://minio:9000")),
        ("minio.test:9000/apps", Location("apps", "https://minio.test:9000")),
        ("https://gateway.test/s3/apps", Location("apps", "https://gateway.test/s3")),
        ("https://apps.store.test:8443", Location("apps", "https://store.test:8443", None, True)),
    ],
)
def test_pathname_forms(monkeypatch, pathname, expected):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    assert locate(pathname) == expected
    assert expected.is_trusted_endpoint == ("aws" in pathname or pathname.startswith("s3:"))


@pytest.mark.parametrize(
    "host", ["s3-1.us-east-1.elb.amazonaws.com", "s3.amazonaws.com.test", "s3.amazonaws.com:81"]
)
def test_look_alikes_are_not_aws(host):
    assert not locate(f"https://{host}/apps").is_trusted_endpoint


@pytest.mark.parametrize(
    "pathname",
    [
        "",
        "http://minio:9000",
        "http://127.0.0.1:9000/",
        "s3://apps/folder",
        "https://apps.s3.amazonaws.com/folder",
        "https://ann:hidden@minio/apps",
        "http://minio/..",
        "ftp://minio/apps",
        "http://[/apps",
    ],
)
def test_pathnames_with_no_bucket(pathname):
    with pytest.raises(InvalidRequest, match="does not name a bucket") as raised:
        locate(pathname)
    assert "hidden" not in raised.value.detail
