"""An S3 endpoint with one bucket: moto behind the tests' web server."""

import threading
import uuid
from functools import cache
from urllib.parse import quote

from tests.support import objects
from tests.support.web import Reply, WebServer

_SIGNED = "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{}/aws4_request"
_MOTO_LOCK = threading.Lock()


@cache
def _moto(service):
    from moto.moto_server.werkzeug_app import create_backend_app  # Slow, so only when needed.

    return create_backend_app(service)


def ask_moto(method, target, headers=(), body=b"", service="s3"):
    """As the account's owner: who may read is for the server before it to say."""
    headers = {**dict(headers), "Host": "localhost", "Authorization": _SIGNED.format(service)}
    with _MOTO_LOCK:
        client = _moto(service).test_client()
        with client.open(target, method=method, headers=headers, data=body) as answer:
            kept = {k: v for k, v in answer.headers if k.lower() not in ("content-length", "date")}
            return Reply(answer.status_code, answer.get_data(), kept)


def s3_error(status, code, more="", headers=None):
    body = f"<Error><Code>{code}</Code><Message>server-text</Message>{more}</Error>"
    return Reply(status, body, {"Content-Type": "application/xml", **(headers or {})})


class BucketServer(WebServer):
    """With `key_id`, it demands requests signed with that AccessKeyID, whatever the secret."""

    def __init__(self, *, key_id=None, **options):
        super().__init__(**options)
        self.key_id = key_id
        self.name = f"b{uuid.uuid4().hex[:12]}"  # moto's state is the whole process's.
        assert ask_moto("PUT", f"/{self.name}").status == 200

    def put(self, files):
        """Write objects by key; None deletes."""
        for key, content in files.items():
            method = "DELETE" if content is None else "PUT"
            headers = {"Content-Type": "application/octet-stream"}
            reply = ask_moto(method, f"/{self.name}/{quote(key)}", headers, content or b"")
            assert reply.status in (200, 204), reply

    def answer(self, call):
        if self.key_id and f"Credential={self.key_id}/" not in call.headers.get(
            "Authorization", ""
        ):
            return s3_error(403, "AccessDenied")
        return ask_moto(call.method, call.target, call.headers.items(), call.body)

    def request(self, *, url=None, **options):
        return objects.request("ObjectBucket", url or f"{self.url}/{self.name}", **options)
