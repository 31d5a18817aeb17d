"""No reply of the API server or of the service ends the process, or gets an object pruned."""

import json
import random
from collections import Counter

import pytest

from tests.controller.harness import hook, job, text
from tests.servers.kube_proxy import KubeProxy
from tests.support.objects import chart, cm
from tests.support.programs import eventually
from tests.support.web import Reply

pytestmark = pytest.mark.slow

ODD = [
    Reply(200, "<html>Please log in</html>\n"),
    Reply(200, "{}\n"),
    Reply(404, "<html>Not Found</html>"),
    Reply(200),
    Reply(200, "null\n"),
    Reply(200, "{}", {"Content-Encoding": "gzip"}),
    Reply(302, headers={"Location": "http://[:x"}),
    Reply(500, '{"kind": "Status", "message": [], "details": 1}'),
]


def test_every_kind_of_request_gets_an_odd_reply_first(site, start, git, tmp_path):
    """That covers the start, lists, watches, discovery, the Lease, statuses and Events."""
    proxy, seen, order = start(KubeProxy, site.kube), Counter(), random.Random(1)

    def odd_at_first(call):
        # The start-up check begins again after each odd reply, so there it gets only a few.
        is_check = call.target.endswith("limit=1") or "Discovery" in call.headers["Accept"]
        is_list = call.target.endswith("limit=500")
        what = "check" if is_check else "list" if is_list else call.path
        seen[key := (call.method, what, "watch=1" in call.target)] += 1
        if what == "check":
            return ODD[seen[key] - 1] if seen[key] <= 3 else None
        return order.choice(ODD) if seen[key] == 1 else None

    repository = git.repository(chart(template=cm("a") + text(hook(job("j"), "post-upgrade"))))
    app = site.tenant().subscribe(repository)
    app.expect()
    uid = app.get("ConfigMap", "a")["metadata"]["uid"]
    proxy.intercept = odd_at_first
    with site.reconciler.killed():
        commit = repository.commit({"templates/b.yaml": cm("b")})
        log = tmp_path / "odd.log"
        with site.reconciler.another(log, "--poll-seconds", "1", via=proxy.url) as reconciler:
            eventually(lambda: any("/jobs" in path and watch for _, path, watch in list(seen)))
            app.finish("j")
            app.expect(saying=commit)
            assert reconciler.process.poll() is None
    assert app.data == {"a": "1", "b": "1"}
    assert app.get("ConfigMap", "a")["metadata"]["uid"] == uid
    assert reconciler.logged("watch broke")
    assert not reconciler.logged("defect")


def with_field(path, value):
    """Makes a real answer odd. Its digest is new, so that the reconciler would roll it out."""

    def edited(answer):
        parent = answer = answer | {"digest": "sha256:new"}
        *steps, last = (int(step) if step.isdecimal() else step for step in path.split("."))
        for step in steps:
            parent = parent[step]
        parent[last] = value
        return Reply(200, json.dumps(answer))

    return edited


def problem(code, retry_after):
    fields = {"type": "", "title": "", "status": 503, "retryable": True, "detail": "busy"}
    return lambda _: Reply(503, json.dumps(fields | {"code": code}), {"Retry-After": retry_after})


ODD_ANSWERS = [
    (with_field("result.resources", []), "it has no objects"),
    (with_field("schedule.requeueAfterSeconds", 0), "requeueAfterSeconds"),
    (with_field("result.resources.0.id", "a"), "id does not match"),
    (with_field("schedule.until", "9999-12-31T23:59:59-12:00"), "until"),
    (with_field("result.resources.0.id", "/ConfigMap/default/b"), "id does not match"),
    (with_field("schedule.requeueAfterSeconds", -1), "requeueAfterSeconds"),
    (with_field("result.resources.0.manifest", {}), "id does not match"),
    (with_field("source.observedAt", "9999-01-01T00:00:00Z"), "observedAt"),
    (with_field("result", None), "no result"),
    (problem("Overloaded", "9" * 5000), "Retry-After"),
    (problem("", "-1"), "not a word"),
    (problem("a\0", "1"), "error code or"),
    (lambda _: Reply(200, "<html>"), "not from channel-fetcher"),
    (lambda _: Reply(200, "{}", {"Content-Encoding": "gzip"}), "no answer"),
]


def test_an_odd_answer_of_the_service_touches_nothing(site, git, monkeypatch):
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}))
    app.expect()
    uid = app.get("ConfigMap", "a")["metadata"]["uid"]
    real = site.service.call("POST", "/v1/resolve", json=app.requests[0]).content
    for make_odd, words in ODD_ANSWERS:
        reply = make_odd(json.loads(real))
        monkeypatch.setattr(site.front, "intercept", lambda call, reply=reply: reply)
        app.refresh()
        app.expect("ServiceUnreachable", words)
    monkeypatch.undo()
    app.sync()
    assert app.get("ConfigMap", "a")["metadata"]["uid"] == uid
