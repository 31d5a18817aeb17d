"""The client gives a true answer or an error, whatever a proxy makes of the API server's reply."""

import asyncio
import gzip
import itertools
import json

import pytest

from controller.errors import ClusterTooOld, ClusterUnreachable
from controller.kube.api import METADATA, ApiError
from controller.kube.discovery import Discovery
from controller.kube.kinds import CONFIG_MAP, Kind
from tests.controller.harness import Space, install_crds, manifest
from tests.support.programs import eventually
from tests.support.web import Reply

pytestmark = pytest.mark.slow

COLLECTION, PATH = CONFIG_MAP.collection("default"), CONFIG_MAP.path("default", "a")
GONE = object()


@pytest.fixture(scope="module", autouse=True)
def space(kube):
    install_crds(kube)
    space = Space(kube, "default")
    space.create(manifest("ConfigMap", "a"))
    listed = lambda: kube.kubectl("api-resources", check=False).stdout  # noqa: E731
    eventually(lambda: "subscriptions" in listed())
    return space


async def first_event(api):
    events = api.watch(COLLECTION, "0")
    try:
        return await anext(events)
    finally:
        await events.aclose()


CALLS = {
    "find": lambda api: api.find(PATH),
    "list": lambda api: api.get(CONFIG_MAP.collection()),
    "apply": lambda api: api.apply(PATH, manifest("ConfigMap", "a")),
    "create": lambda api: api.create(COLLECTION, {"metadata": {"generateName": "z-"}}),
    "delete": lambda api: api.delete(CONFIG_MAP.path("default", "absent")),
    "watch": first_event,
    "discovery": lambda api: Discovery(api, "").refresh(),
}
STATUS = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
ODD = {
    "a page": Reply(200, "<html>Please log in</html>\n"),
    "nothing": Reply(200),
    "no content": Reply(204),
    "half a body": Reply(200, '{"kind": "Con'),
    "a cut body": Reply(200, iter([]), {"Content-Length": 100}),
    "bytes": Reply(200, b"\xff\xfe\x00\n"),
    "null": Reply(200, "null\n"),
    "an array": Reply(200, "[]\n"),
    "an empty object": Reply(200, "{}\n"),
    "empty metadata": Reply(200, '{"metadata": {}, "items": []}\n'),
    "deep nesting": Reply(200, "[" * 5000 + "]" * 5000 + "\n"),
    "a failure as a success": Reply(200, json.dumps(STATUS | {"reason": "NotFound"}) + "\n"),
    "bad gzip": Reply(200, "{}", {"Content-Encoding": "gzip"}),
    "cut gzip": Reply(200, gzip.compress(b"{}" * 99)[:15], {"Content-Encoding": "gzip"}),
    "a redirect": Reply(302, headers={"Location": "/login"}),
    "a redirect to no URL": Reply(307, headers={"Location": "http://[:x"}),
    "a 404 page": Reply(404, "<html>Not Found</html>"),
    "an empty 404": Reply(404),
    "a 404 in other JSON": Reply(404, '{"message": "no route"}'),
    "a Go proxy's 404": Reply(404, "404 page not found\n"),
    "a 404 of another reason": Reply(404, json.dumps(STATUS | {"reason": 7})),
    "a 403 page": Reply(403, "<html>Blocked</html>"),
    "an empty 409": Reply(409),
    "a 502 page": Reply(502, "<html>Bad Gateway</html>"),
    "an unknown code": Reply(999, json.dumps(STATUS)),
}


@pytest.mark.parametrize("odd", ODD)
def test_an_odd_reply_is_no_answer(proxy, call, odd):
    proxy.intercept = lambda _: ODD[odd]
    for work in CALLS.values():
        with pytest.raises(ClusterUnreachable):
            call(work)


def editing(proxy, path, value, only=""):
    """Have the proxy set the field at a dotted path, in the reply or in a watch's first event."""

    def edited(call):
        if only and call.path != only:
            return None
        reply = proxy.answer(call)
        parent = document = json.loads(
            reply.body if isinstance(reply.body, bytes) else next(reply.body).splitlines()[0]
        )
        *steps, last = (int(step) if step.isdecimal() else step for step in path.split("."))
        for step in steps:
            parent = parent[step]
        if value is GONE:
            del parent[last]
        else:
            parent[last] = value
        return Reply(200, json.dumps(document) + "\n")

    proxy.intercept = edited


@pytest.mark.parametrize(
    ("work", "path", "value"),
    [
        ("find", "metadata", None),
        ("find", "metadata.name", "b"),
        ("find", "metadata.namespace", "other"),
        ("find", "metadata.uid", GONE),
        ("find", "metadata.annotations", ["a"]),
        ("find", "metadata.labels", {"a": 1}),
        ("find", "metadata.deletionTimestamp", None),
        ("find", "apiVersion", "apps/v1"),
        ("apply", "metadata.resourceVersion", 7),
        ("create", "metadata.resourceVersion", GONE),
        ("list", "items", GONE),
        ("list", "items", None),
        ("list", "items", {}),
        ("list", "items.0", "a"),
        ("list", "items.0.metadata.namespace", GONE),
        ("list", "items.0.status", "a"),
        ("list", "metadata.resourceVersion", GONE),
        ("list", "metadata.continue", 1),
        ("watch", "type", "RENAMED"),
        ("watch", "type", "ERROR"),
        ("watch", "object", None),
        ("watch", "object.metadata.resourceVersion", GONE),
        ("/version", "gitVersion", "latest"),
        ("/api", "items", []),
        ("/apis", "items", []),
        ("/apis", "items", GONE),
        ("/apis", "items.0.versions", "v1"),
        ("/apis", "items.0.versions.0.resources.0.resource", GONE),
    ],
)
def test_a_reply_with_one_wrong_field_is_no_answer(proxy, call, work, path, value):
    is_discovery = work.startswith("/")
    editing(proxy, path, value, only=work if is_discovery else "")
    with pytest.raises(ClusterUnreachable, match="odd reply"):
        call(CALLS["discovery" if is_discovery else work])


@pytest.mark.parametrize("work", ["find", "watch"])
def test_an_endless_reply_is_cut_off(proxy, call, work):
    proxy.intercept = lambda _: Reply(200, itertools.repeat(b"x" * (1 << 20), 300))
    with pytest.raises(ClusterUnreachable, match="large"):
        call(CALLS[work])


def test_the_api_servers_own_replies_are_believed(call):
    for work in CALLS.values():
        call(work)
    assert call(lambda api: api.find(CONFIG_MAP.path("default", "absent"))) is None
    assert call(lambda api: api.find(Kind("absent.test/v1", "A", "as").path("a", "a"))) is None
    assert call(lambda api: api.get(CONFIG_MAP.collection("no"), f"{METADATA}List"))["items"] == []
    new, content_type = manifest("ConfigMap", "new"), "application/json"
    assert call(lambda api: api.write("POST", COLLECTION, new, content_type, dryRun="All"))


@pytest.mark.parametrize(
    ("fields", "details"),
    [
        ({"reason": [], "message": {"a": 1}, "details": "a"}, {}),
        ({"details": {"kind": 1, "causes": "a"}}, {}),
        (
            {"details": {"causes": [None, {"field": 1}, {"field": "a"}]}},
            {"causes": [{}, {}, {"field": "a"}]},
        ),
    ],
)
def test_a_status_loses_its_fields_of_the_wrong_type(proxy, call, fields, details):
    proxy.intercept = lambda _: Reply(422, json.dumps(STATUS | fields))
    with pytest.raises(ApiError) as raised:
        call(CALLS["apply"])
    error = raised.value
    assert (error.reason, error.text, error.details) == ("", "HTTP 422", details)


@pytest.mark.parametrize("wait", ["the limiter", "a 429"])
def test_the_fence_is_checked_after_each_wait(proxy, call, wait):
    shut, limiter = [], asyncio.Semaphore(0 if wait == "the limiter" else 1)

    def fence():
        if shut:
            raise ClusterUnreachable("fenced")

    async def write(api):
        writing = asyncio.create_task(CALLS["apply"](api.impersonating("tenant")))
        if wait == "the limiter":
            await asyncio.sleep(0)
            shut.append(True)
            limiter.release()
        await writing

    proxy.intercept = lambda _: shut.append(True) or Reply(429, headers={"Retry-After": "9" * 30})
    with pytest.raises(ClusterUnreachable, match="fenced"):
        call(write, fence=fence, limiter=limiter)
    assert len(proxy.calls) == (wait == "a 429")
    proxy.intercept = lambda _: None
    assert call(CALLS["find"], fence=fence)


def test_a_cluster_without_aggregated_discovery_is_too_old(proxy, call):
    proxy.intercept = lambda asked: asked.headers.replace_header("Accept", "application/json")
    with pytest.raises(ClusterTooOld):
        call(CALLS["discovery"])


def test_of_two_resources_with_one_kind_the_usable_one_is_chosen(proxy, call):
    def resource(plural, *verbs):
        kind = {"kind": "Template"}
        return {"resource": plural, "responseKind": kind, "scope": "Namespaced", "verbs": verbs}

    async def look_up(api):
        discovery = Discovery(api, "")
        exact = await discovery.exact("template.openshift.io/v1", "Template")
        preferred = await discovery.preferred("template.openshift.io", "Template")
        return exact.plural, preferred.plural, (await discovery.cluster()).api_versions

    resources = [
        resource("processedtemplates", "create"),
        resource("templates", "create", "delete", "get", "list", "patch", "update", "watch"),
    ]
    versions = [{"version": "v1", "resources": resources}]
    group = {"metadata": {"name": "template.openshift.io"}, "versions": versions}
    editing(proxy, "items.1", group, only="/apis")
    exact, preferred, api_versions = call(look_up)
    assert (exact, preferred) == ("templates", "templates")
    listed = [name for name in api_versions if "openshift" in name]
    assert listed == ["template.openshift.io/v1", "template.openshift.io/v1/Template"]
