"""A real MinIO, which checks signatures, regions and conditions."""

import pytest

from tests.servers.minio import Minio
from tests.support.objects import chart, cm, under
from tests.support.web import trust

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio"), tls=True, region="eu-west-1") as server:
        yield server


def test_follows_changes_in_a_private_bucket_of_another_region(service, minio):
    minio.s3.create_bucket(Bucket="apps")
    minio.put("apps", under("v 1/web", chart()) | {"v 1/a+é~%&.yaml": cm("a"), "v 1/empty/": ""})
    options = {"config": trust(), "at": {"bucket-path": "v 1"}}
    assert service.resolve(minio.request("apps", **options)).data == {"web": "default", "a": "1"}
    minio.put("apps", {"v 1/a+é~%&.yaml": cm("a", "2")})
    assert service.resolve(minio.request("apps", **options)).data == {"web": "default", "a": "2"}
    for wrong in (None, minio.credentials | {"SecretAccessKey": "wrong-password"}):
        request = minio.request("apps", credentials=wrong, maxAgeSeconds=99, **options)
        service.refusal(request, "SourceAuthFailed")
    service.refusal(minio.request("apps"), "SourceUntrusted")
    service.refusal(minio.request("missing", **options), "SourceNotFound")


def test_more_than_one_page_and_a_multipart_etag(service, minio):
    minio.s3.create_bucket(Bucket="many")
    minio.put("many", {f"{number}.yaml": cm(f"c{number}") for number in range(1005)})
    place = {"Bucket": "many", "Key": "parts.yaml"}
    place["UploadId"] = minio.s3.create_multipart_upload(**place)["UploadId"]
    etag = minio.s3.upload_part(**place, PartNumber=1, Body=cm("parts").encode())["ETag"]
    parts = {"Parts": [{"PartNumber": 1, "ETag": etag}]}
    minio.s3.complete_multipart_upload(**place, MultipartUpload=parts)
    assert len(service.resolve(minio.request("many", insecure=True)).data) == 1006
