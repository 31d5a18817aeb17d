"""`Accept: application/yaml`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.servers.git import GitServer
from tests.support.objects import as_yaml, chart, cm, request, under
from tests.support.programs import eventually
from tests.support.service import run_command

NAMESPACE = "apiVersion: v1\nkind: Namespace\nmetadata: {name: made}\n"


@pytest.fixture
def repo(git):
    return git.repository({"a.yaml": cm("a")})


def ask(service, body, accept="application/yaml"):
    return service.call("POST", "/v1/resolve", {"Accept": accept}, json=body)


def names(response):
    return [item["metadata"]["name"] for item in yaml.safe_load_all(response.text)]


def comments(response):
    return response.text.partition("\n---\n")[0].splitlines()


def hook(name, event):
    return cm(name).replace("data:\n  v", f"  annotations: {{helm.sh/hook: {event}}}\ndata:\n  v")


def test_it_is_what_the_command_prints(service, git, tmp_path):
    hooks = [hook(event, event) for event in ("post-install", "pre-install", "pre-delete")]
    files = under("web", chart(template="---\n".join([*hooks, cm("web", "on")])))
    deep = f"{cm('large', 'é ' * 100_000)}deep: {'[' * 199}{']' * 199}"
    repo = git.repository(files | {"n.yaml": NAMESPACE, "large.yaml": deep})
    response, answer = ask(service, repo.request()), service.resolve(repo.request())
    assert names(response) == ["made", "pre-install", "large", "web", "post-install"]
    printed = run_command(tmp_path, "resolve", "-f", "-", stdin=as_yaml(repo.request())).stdout
    opening = f"# revision: {repo.head()}\n# digest: {answer['digest']}\n"
    assert response.content.decode() == opening + printed
    assert {
        "content-type": "application/yaml",
        "vary": "Accept, Accept-Encoding",
        "fetcher-digest": answer["digest"],
        "fetcher-result-digest": answer["resultDigest"],
        "fetcher-revision": repo.head(),
        "fetcher-stale": "false",
        "fetcher-secondary": "false",
        "fetcher-blocked": "false",
    }.items() <= dict(response.headers).items()
    service.resolve(repo.request(notBefore=response.headers["Fetcher-Observed-At"]))


def test_yaml_goes_only_to_callers_that_prefer_it(service, repo):
    preferring = [
        "application/yaml",
        "Text/YAML ; charset=utf-8",
        "application/x-yaml, application/problem+json",
        "application/json;q=0.5, application/yaml",
        "application/yaml;charset=utf-8;q=0.2, */*;q=0.1",
        "application/yaml;q=0.1, application/json;q=0, */*",
    ]
    others = [
        "",
        "*/*",
        "text/html",
        "application/yaml, application/json, application/problem+json",
        "application/yaml, */*",
        "application/yaml;q=0.5, application/*",
        "application/yaml;q=0",
        "application/yaml;q=x",
    ]
    for accept in preferring + others:
        response = ask(service, repo.request(maxAgeSeconds=3600), accept)
        expected = "application/yaml" if accept in preferring else "application/json"
        assert response.headers["Content-Type"] == expected, accept


@pytest.mark.parametrize("wait", [0, 0.05])
def test_an_unchanged_result_is_sent_whole(service, repo, wait):
    digest = service.resolve(repo.request())["digest"]
    response = ask(service, repo.request(knownDigest=digest, waitSeconds=wait))
    assert (names(response), response.headers["Fetcher-Digest"]) == (["a"], digest)


def test_a_held_request_gets_the_change(service, repo):
    body = repo.request(knownDigest=service.resolve(repo.request())["digest"], waitSeconds=120)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, service, body)
        eventually(lambda: service.metric("requests_held"))
        repo.commit({"b.yaml": cm("b")})
        assert names(held.result()) == ["a", "b"]


@pytest.mark.parametrize("field", ["inputsOnly", "explain", "explainOnly"])
@pytest.mark.parametrize("value", [True, "true"])
def test_what_is_no_list_of_objects_is_refused(offline, field, value):
    response = ask(offline, request("Git", "http://never-contacted.test/a.git", **{field: value}))
    assert response.headers["Content-Type"] == "application/problem+json"
    assert (response.status_code, f"to {field} is" in response.json()["detail"]) == (400, True)


def test_a_warning_cannot_leave_its_comment(service, repo):
    forged = "".join(f"{end}---{end}{{kind: Forged}}" for end in "\n\r\x85\u2028")
    body = repo.request(at={forged: ""}, labels={"subscription-pause": "true"})
    response = ask(service, body)
    assert names(response) == ["a"]
    _, _, blocked, warning = comments(response)
    assert blocked == "# blocked: Paused; do not apply this now"
    assert response.headers["Fetcher-Blocked"] == "true"
    assert warning.startswith("# warning: SettingIgnored: ")
    assert warning.count("Forged") == 4


def test_a_secondary_answer_says_so(service, git, repo):
    with GitServer() as gone:
        primary = gone.repository({"a.yaml": cm("primary")}).request()
    [channel] = repo.request()["channels"]
    channel["metadata"]["name"] = "spare"
    primary["channels"].append(channel)
    primary["subscription"]["spec"]["secondaryChannel"] = "channels/spare"
    response = ask(service, primary)
    assert (names(response), response.headers["Fetcher-Secondary"]) == (["a"], "true")
    assert comments(response)[2].startswith("# secondary: this is from the Channel channels/spare")


def test_a_stale_answer_says_so(service):
    with GitServer() as gone:
        body = gone.repository({"a.yaml": cm("a")}).request(maxAgeSeconds=0.000001)
        service.resolve(body)
    response = ask(service, body)
    assert (names(response), response.headers["Fetcher-Stale"]) == (["a"], "true")
    assert comments(response)[2].startswith("# stale: ")
