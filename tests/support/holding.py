"""Requests that the service holds open with `waitSeconds`."""

from tests.support.load import in_background
from tests.support.programs import eventually


def waiting_request(service, repo, **options):
    body = repo.request(at={"git-path": "app"}, **options)
    return {"waitSeconds": 300, **body, "knownDigest": service.resolve(body)["digest"]}


def hold_on(service, body):
    """Resolve the request, and then have it held until its digest moves."""
    known = {"waitSeconds": 300, "knownDigest": service.resolve(body)["digest"]}
    return hold(service, body | known)


def hold(service, body):
    eventually(lambda: service.metric("requests_held") == 0)
    pending = in_background(service.post, body)
    eventually(lambda: service.metric("requests_held") == 1)
    return pending


def value_in(pending):
    return pending.result().json()["result"]["resources"][0]["manifest"]["data"]["v"]
