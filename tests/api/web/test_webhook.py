"""Push notifications, in each provider's form."""

import hmac
import json
from urllib.parse import urlencode

import pytest

from tests.support.holding import hold, value_in, waiting_request
from tests.support.objects import cm
from tests.support.service import Service

SECRET = "hook-secret"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("webhook")
    with Service(folder, webhook_secret=SECRET, token="t") as started:
        yield started


@pytest.fixture
def repo(git):
    return git.repository({"app/a.yaml": cm("a", "old")})


def signature(body, secret=SECRET):
    return hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()


def github(body, secret):
    return {"X-Hub-Signature-256": f"sha256={signature(body, secret)}"}


def bitbucket(body, secret):
    return {"X-Hub-Signature": f"sha256={signature(body, secret)}"}


GITHUB_PUSH = json.dumps({"repository": {"clone_url": "https://127.0.0.1/App.git"}})
PUSHES = {
    "GitHub": (GITHUB_PUSH, github),
    "GitHub form": (urlencode({"payload": GITHUB_PUSH}), github),
    "GitLab": (
        json.dumps({"project": {"git_ssh_url": "git@127.0.0.1:app.git"}}),
        lambda body, secret: {"X-Gitlab-Token": secret},
    ),
    "Gitea": (
        json.dumps({"repository": {"html_url": "http://127.0.0.1:3000/app/"}}),
        lambda body, secret: {"X-Gitea-Signature": signature(body, secret)},
    ),
    "Bitbucket Cloud": (
        json.dumps({"repository": {"links": {"html": {"href": "https://127.0.0.1/app"}}}}),
        bitbucket,
    ),
    "Bitbucket Data Center": (
        json.dumps(
            {"repository": {"links": {"clone": [{"href": "https://u@127.0.0.1/scm/app.git"}]}}}
        ),
        bitbucket,
    ),
}


@pytest.mark.parametrize(("push", "sign"), PUSHES.values(), ids=PUSHES)
def test_a_webhook_wakes_held_requests(service, git, repo, push, sign):
    unrelated = git.repository({"b.yaml": cm("b")}, "unrelated").request(maxAgeSeconds=3600)
    service.resolve(unrelated)
    pending = hold(service, waiting_request(service, repo, maxAgeSeconds=3600))
    repo.commit({"app/a.yaml": cm("a", "new")})

    assert service.call("POST", "/v1/webhook", sign(push, "wrong"), data=push).status_code == 401
    headers = sign(push, SECRET) | {"Authorization": "none"}
    assert service.call("POST", "/v1/webhook", headers, data=push).status_code == 202
    assert value_in(pending) == "new"
    assert service.resolve(unrelated).headers["Cache-Status"].endswith("hit")


@pytest.mark.parametrize(("body", "status"), [("[", 400), ("[]", 400), ('{"repository": 1}', 202)])
def test_odd_webhooks(service, body, status):
    assert (
        service.call("POST", "/v1/webhook", github(body, SECRET), data=body).status_code == status
    )


def test_a_blank_secret_leaves_webhooks_off(start_service):
    service = start_service(webhook_secret="\n")
    assert service.call("POST", "/v1/webhook", data=GITHUB_PUSH).status_code == 404
