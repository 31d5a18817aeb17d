"""A marker is planted in every kind of secret, and sought in all that the service gives off."""

import base64
import json
import socket
from pathlib import Path

import pytest

from tests.support.objects import basic, chart, cm, request, secret
from tests.support.sources import KINDS, Source
from tests.support.web import Reply

MARKER = "zq7marker4x"
SPELLINGS = [MARKER, base64.b64encode(MARKER.encode()).decode()[:12], basic("u", MARKER)[6:]]
VALUE = "{{ .Values.v }}"
ENTRY = {"valuesFrom": {"kind": "Secret", "name": "v", "targetPath": "v", "valuesKey": "k"}}
FROM_SECRET = {
    "spec": {"packageOverrides": [{"packageName": "web", "packageOverrides": [ENTRY]}]},
    "references": [secret("v", {"k": MARKER})],
}
SCHEMA = json.dumps({"properties": {"v": {"type": "string", "pattern": "^a$"}}})
FAILING = [
    chart(template="{{ fail .Values.v }}"),
    chart(template=f"{VALUE}: [{VALUE}"),
    chart(template=f"kind: {VALUE}\nmetadata: {{}}"),
    chart(template=cm(VALUE, "1", VALUE)),
    chart(template=f"{cm(VALUE, '1')}---\n{cm(VALUE, '2')}"),
    chart() | {"values.schema.json": SCHEMA},
]


@pytest.fixture
def closed():
    """An address that refuses connections, and that nothing else can take."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def bad_requests(closed):
    with_values = request("Git", f"http://{closed}/a.git", **FROM_SECRET)
    whole_file = json.loads(json.dumps(with_values).replace('"targetPath": "v", ', ""))
    return [
        request("Git", f"http://u:{MARKER}@{closed}/a.git"),
        request("Git", f"http://u:{MARKER}@127.0.0.1:x/a.git"),
        request("ObjectBucket", f"http://u:{MARKER}@{closed}/b"),
        request("HelmRepo", f"http://{closed}/?sig={MARKER}", spec={"name": "web"}),
        request(
            "Git", f"ssh://git@{closed}/a", credentials={"sshKey": MARKER, "passphrase": MARKER}
        ),
        request(
            "Git", f"https://{closed}/a", credentials={"clientCert": MARKER, "clientKey": MARKER}
        ),
        request(
            "HelmRepo",
            f"http://{closed}",
            credentials={"authHeader": f"a\n{MARKER}"},
            spec={"name": "w"},
        ),
        whole_file | {"references": [secret("v", {"k": f"a: *{MARKER}"})]},
        whole_file | {"references": [secret("v", {"k": f"a: !!int {MARKER}"})]},
        with_values | {"references": [secret("v", {}) | {"data": {"k": [MARKER]}}]},
        with_values | {"references": MARKER},
    ]


def test_a_marker_is_found_nowhere_but_in_the_result(start_service, start, git, closed, tmp_path):
    record = tmp_path / "children"
    spy = {"PYTHONPATH": str(Path(__file__).with_name("spy")), "SPY_RECORD": str(record)}
    service = start_service(env=spy, log_level="debug", fetch_attempts=1, token=MARKER)
    said, refusals = [], []
    for kind in KINDS:
        source = Source(start, kind, MARKER)
        source.store(chart(template=cm("a", VALUE) + f"{kind}: {{{{ randAlpha 9 }}}}"))
        answer = service.resolve(source.request(**FROM_SECRET))
        assert (answer.data, answer.resources[0]["sensitive"]) == ({"a": MARKER}, True)
        said += [answer["warnings"], answer.headers, service.resolve(source.request())]
        for status in (400, 401, 503):
            echo = Reply(status, f"<Error><Code>{MARKER}</Code><Message>{MARKER}</Message></Error>")
            source.server.intercept = lambda call, echo=echo: echo
            refusals.append(service.post(source.request()))
    for number, files in enumerate(FAILING):
        refusals.append(service.post(git.repository(files, f"r{number}").request(**FROM_SECRET)))
    refusals += map(service.post, bad_requests(closed))
    assert [response.text for response in refusals if response.status_code in (200, 500)] == []

    files = {path.name: path.read_bytes() for path in service.folder.rglob("*") if path.is_file()}
    assert {name.split("-")[0] for name in files} >= {"git", "render", "service.log"}
    children = record.read_text().splitlines()
    assert any("'template'" in child and ".Values.v" in child for child in children)
    said += [response.text for response in refusals] + [service.call("GET", "/metrics").text]
    everything = map(str, [*said, *files.values(), *children])
    assert [text for text in everything if any(form in text for form in SPELLINGS)] == []
