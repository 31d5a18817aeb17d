"""Two replicas on a real Valkey."""

import json
import signal
from contextlib import contextmanager

import pytest
import redis

from tests.support import programs
from tests.support.load import in_background
from tests.support.objects import chart, cm, secret
from tests.support.programs import eventually
from tests.support.sources import Source

pytestmark = pytest.mark.slow


@contextmanager
def valkey(folder, port):
    program = programs.installed("valkey", "valkey-server") / "valkey-server"
    command = [
        program,
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--save",
        "",
        "--appendonly",
        "no",
    ]
    log = folder / "valkey.log"
    log.write_text("")
    with programs.running(command, log, cwd=folder) as process:
        eventually(lambda: "Ready to accept" in log.read_text())
        yield process


@pytest.fixture
def port():
    return programs.free_port()


@pytest.fixture
def replica(start_service, port):
    return lambda: start_service(redis_url=f"redis://127.0.0.1:{port}", webhook_secret="s")


@pytest.fixture
def store(tmp_path, port):
    with valkey(tmp_path, port), redis.Redis("127.0.0.1", port) as client:
        yield client


def test_replicas_share_renders_but_neither_access_nor_secrets(store, replica, start):
    one, two, source = replica(), replica(), Source(start, "git", "the-password")
    source.store(chart(template=cm("web", "{{ .Values.v }}-{{ randAlpha 9 }}")))
    first = one.resolve(source.request())
    for credentials in (source.login("wrong"), None):
        two.refusal(source.request(credentials=credentials, maxAgeSeconds=3600), "SourceAuthFailed")
    assert (two.resolve(source.request()).data, two.renders) == (first.data, 0)

    entry = {"valuesFrom": {"kind": "Secret", "name": "v"}}
    body = source.request(
        spec={"packageOverrides": [{"packageName": "web", "packageOverrides": [entry]}]},
        references=[secret("v", {"values.yaml": "v: the-value"})],
    )
    assert one.resolve(body)["digest"] == two.resolve(body)["digest"]
    [key] = store.keys()
    assert b"the-" not in key + store.get(key)

    store.set(key, store.get(key).replace(b"default", b"damaged"))
    assert replica().resolve(source.request()).data["web"].startswith("default")


def test_a_lagging_replica_never_answers_backwards(store, replica, git):
    one, two, repo = replica(), replica(), git.repository({"a.yaml": cm("a", "old")})
    two.resolve(repo.request())
    repo.commit({"a.yaml": cm("a", "new")})
    seen = one.resolve(repo.request())["source"]["observedAt"]
    assert two.resolve(repo.request(maxAgeSeconds=3600)).data == {"a": "old"}
    assert two.resolve(repo.request(maxAgeSeconds=3600, notBefore=seen)).data == {"a": "new"}


def test_replicas_carry_on_alone_and_hear_webhooks_once_valkey_is_up(replica, git, tmp_path, port):
    one, two, repo = replica(), replica(), git.repository(chart())
    digest = two.resolve(repo.request())["digest"]
    held = in_background(
        two.resolve, repo.request(knownDigest=digest, waitSeconds=300, maxAgeSeconds=3600)
    )
    eventually(lambda: two.metric("requests_held"))
    repo.commit({"values.yaml": "v: pushed"})
    with valkey(tmp_path, port) as process:
        eventually(lambda: "hearing other replicas" in two.log.read_text())
        push = json.dumps({"project": {"git_http_url": repo.url}})
        one.call("POST", "/v1/webhook", {"X-Gitlab-Token": "s"}, data=push)
        assert held.result().data == {"web": "pushed"}

        process.send_signal(signal.SIGSTOP)
        repo.commit({"values.yaml": "v: alone"})
        assert one.resolve(repo.request()).data == {"web": "alone"}
        process.send_signal(signal.SIGCONT)
