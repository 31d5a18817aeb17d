"""Seeded searches for a wrong answer and for a 500."""

import copy
import itertools
import os
import random
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.servers.git import Link
from tests.servers.routes import FOLLOW_UP_BYTES, SMALL_BYTES, UNREAD_BYTES, bulky
from tests.support.objects import chart, cm, request, secret, under
from tests.support.properties import seeded
from tests.support.service import COMMAND, Service

START = {
    "apps/plain/a.yaml": cm("a"),
    "apps/overlay/kustomization.yaml": "resources: [../../base]",
    "base/kustomization.yaml": "resources: [b.yaml]",
    "base/b.yaml": cm("b"),
    "lib/one/l.yaml": cm("l", "one"),
    "lib/two/l.yaml": cm("l", "two"),
    "lib/values.yaml": "v: linked",
    **under("apps/chart", chart()),
}
EDITS = {
    "apps/plain/a.yaml": [cm("a", "2"), "kind: [", None],
    "apps/plain/link": [Link("../../lib/one"), Link("../../lib/two"), Link("../../new"), None],
    "apps/plain/kustomization.yaml": ["resources: [a.yaml]\nnamePrefix: p-", None],
    "apps/.kubernetesignore": ["plain/", "*\n!chart/", None],
    "apps/chart/values.yaml": ["v: other", Link("../../lib/values.yaml"), None],
    "apps/chart/templates/more.yaml": [cm("more"), None],
    "apps/chart/.helmignore": ["more.yaml", None],
    "base/b.yaml": [cm("b", "2"), Link("../lib/one/l.yaml"), None],
    "base/kustomization.yaml": ["resources: [b.yaml]\nnameSuffix: -s", "resources: [b.yaml]"],
    "lib/one/l.yaml": [cm("l", "changed")],
    "lib/values.yaml": ["v: relinked"],
    "new/n.yaml": [cm("n")],
}
ALL_EDITS = [(path, content) for path in EDITS for content in EDITS[path]]
EDIT = st.sampled_from(ALL_EDITS)
FOLDERS = ("apps", "apps/plain", "apps/overlay")


def outcome(service, body):
    """An error may name the source, whose URL is left out so that two servers can be compared."""
    answer = service.post(body).json()
    answer["detail"] = re.sub(r"\w+://\S+", "URL", answer.get("detail", ""))
    return [answer.get(field) for field in ("code", "detail", "digest", "warnings", "result")]


@pytest.mark.slow
def test_a_warm_service_answers_what_a_cold_one_does(start_service, git):
    warm, cold = start_service(), start_service(memory_cache_bytes=1, disk_cache_bytes=1)
    names = itertools.count()

    @seeded(examples=12)
    @given(st.lists(EDIT, min_size=6, max_size=8))
    def check(edits):
        repo, files = git.repository(START, f"r{next(names)}"), dict(START)
        for path, content in edits:
            if content != files.get(path):
                repo.commit({path: content})
                files[path] = content
            for folder in FOLDERS:
                body = repo.request(at={"git-path": folder})
                assert outcome(warm, body) == outcome(cold, body)

    check()


@pytest.fixture(scope="module")
def warm_and_cold(tmp_path_factory):
    nothing = {"memory_cache_bytes": 1, "disk_cache_bytes": 1}
    with (
        Service(tmp_path_factory.mktemp("warm"), git_small_bytes=SMALL_BYTES) as warm,
        Service(tmp_path_factory.mktemp("cold"), **nothing) as cold,
    ):
        yield warm, cold


def variant(choose):
    """START with a few edits. A comment makes some texts too large to come with their commit."""
    files = START | dict(choose.sample(ALL_EDITS, 3))
    for path in choose.sample(sorted(files), 4):
        if isinstance(files[path], str):
            files[path] += f"\n# {bulky(choose.random())}\n"
    return {path: content for path, content in files.items() if content}


@pytest.mark.slow
def test_a_warm_partial_fetch_answers_what_a_cold_whole_one_does(warm_and_cold, start_route, git):
    """Each route has one history of its own, since a new repository costs Gitea a second.

    One folder is asked for after each push, so each has skipped commits when its turn comes.
    """
    warm, cold = warm_and_cold
    files, route, whole = START, start_route(START), git.repository(START)
    choose, codes = random.Random(route.name), []
    rounds = int(os.environ.get("PARTIAL_ROUNDS", 2 if "gitea" in route.name else 5))
    for folder in FOLDERS * rounds:
        gone, files = dict.fromkeys(files), variant(choose)
        route.commit(gone | files)
        whole.commit(gone | files)
        expected = outcome(cold, whole.request(at={"git-path": folder}))
        assert outcome(warm, route.request(folder)) == expected
        codes.append(expected[0])
    assert codes.count(None) > len(codes) // 2
    assert sum(exchange.size > FOLLOW_UP_BYTES for exchange in route.proxy.exchanges) >= rounds
    assert route.longest_reply < UNREAD_BYTES


ODD = [None, "", "\0", "../x", "a\nb", "é" * 300, "-x", -1, 1e300, True, [], [None], {}, {"": {}}]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def full_request(repo):
    values = [{"path": "spec.v", "value": 1}, {"valuesFile": "values.yaml"}]
    values.append(
        {"valuesFrom": {"kind": "Secret", "name": "v", "valuesKey": "k", "targetPath": "a"}}
    )
    packages = [
        {"packageName": "web", "packageAlias": "w", "packageOverrides": values},
        {"packageName": "kustomization", "packageOverrides": [{"value": {"namePrefix": "p"}}]},
        {
            "packageName": "a",
            "packageOverrides": [{"path": "metadata.labels", "value": {"a": "b"}}],
        },
    ]
    body = repo.request(
        at={"git-path": "apps", "git-branch": "main"},
        references=[secret("v", {"k": "x"})],
        credentials={"user": "u", "password": "p"},
        config={"caCerts": ""},
        cluster={"name": "c", "kubeVersion": "1.30.0", "apiVersions": ["a/v1"]},
        notBefore="2020-01-01T00:00:00Z",
        maxAgeSeconds=3600,
        spec={
            "packageOverrides": packages,
            "packageFilter": {"version": "*", "labelSelector": {"matchLabels": {}}},
            "overrides": [
                {"clusterName": "c", "clusterOverrides": [{"path": "spec.a", "value": 1}]}
            ],
            "timewindow": {"location": "UTC", "hours": [{"start": "1:00AM", "end": "2:00AM"}]},
        },
    )
    body["subscription"]["metadata"]["uid"] = "abcdef"
    return body


@pytest.mark.slow
def test_no_odd_value_in_any_field_gives_a_500(start_service, git):
    # Only the test's own server is allowed, since a mangled pathname may look like a host.
    service = start_service(allowed_sources=git.url, log_level="error")
    whole = full_request(git.repository(START))
    service.resolve(whole)
    defects = []
    for (*parents, last), odd in itertools.product(filter(None, places(whole)), ODD):
        body = parent = copy.deepcopy(whole)
        for key in parents:
            parent = parent[key]
        parent[last] = odd
        if service.post(body).status_code == 500:
            defects.append((parents, last, odd))
    assert defects == [], service.log.read_text()


@pytest.mark.parametrize("kind", ["Git", "HelmRepo", "ObjectBucket"])
def test_no_url_gives_a_500(offline, kind):
    starts = ["http://", "https://", "oci://", "ssh://", "s3://", "file://", "git@", ""]
    pieces = st.sampled_from([*"/:@[]%?#\\. é", "127.0.0.1", "::1", "99999", "..", "%2F", "%00"])

    @seeded(examples=150)
    @given(st.sampled_from(starts), st.lists(pieces, max_size=8))
    def check(start, rest):
        response = offline.post(request(kind, start + "".join(rest), spec={"name": "web"}))
        assert 400 <= response.status_code < 500, response.text

    check()


@pytest.mark.slow
def test_schemathesis_finds_no_500(offline, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [COMMAND.with_name("schemathesis"), "run", f"{offline.url}/openapi.json"]
    command += ["--checks", f"{checks},response_schema_conformance", "--max-examples", "50"]
    command += ["--seed", "1", "--suppress-health-check", "all", "--request-timeout", "120"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert offline.metric("requests_total", route="/v1/webhook") > 10
