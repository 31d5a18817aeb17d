import json
import os
from pathlib import Path

import pytest

from tests.fetcher.render.reference import overriding
from tests.support.objects import chart, cm, secret
from tests.support.service import run_command

MARKER = "plumvelvet"
SCHEMA = {"values.schema.json": json.dumps({"properties": {"v": {"pattern": "^[0-9]$"}}})}
FAILING = chart(template="\n\n{{ fail .Values.v }}")


def with_secret(repository, value=MARKER):
    options = overriding({"valuesFrom": {"kind": "Secret", "name": "values"}})
    references = [secret("values", {"values.yaml": json.dumps({"v": value})})]
    return repository.request(references=references, **options)


def assert_no_trace(service):
    # Unlike rglob, walk skips a folder that is removed meanwhile, as that of `version` may be.
    files = (Path(folder, name) for folder, _, names in os.walk(service.folder) for name in names)
    assert [path for path in files if MARKER.encode() in path.read_bytes()] == []


def test_a_changed_secret_moves_the_digest_at_once(service, git):
    repository = git.repository(chart())
    first = service.resolve(with_secret(repository))
    second = service.resolve(with_secret(repository, "next") | {"maxAgeSeconds": 600})
    assert (first.data, second.data) == ({"web": MARKER}, {"web": "next"})
    assert first["digest"] != second["digest"]
    assert first.resources[0]["sensitive"]
    assert_no_trace(service)


@pytest.mark.parametrize(
    ("files", "value", "said"),
    [
        (FAILING, MARKER, "templates/main.yaml:3: a `required` or `fail` stopped"),
        (FAILING, f"a/templates/{MARKER}:7", "templates/main.yaml:3: "),
        (chart() | SCHEMA, MARKER, "the values do not meet the chart's schema"),
        (
            chart(template="{{ .Values.no.such }}"),
            MARKER,
            "templates/main.yaml:1: a value is missing",
        ),
        (
            chart(template="{{ tpl .Values.v . }}"),
            f"{{{{ {MARKER} }}}}",
            "main.yaml:1: a function failed",
        ),
        (
            chart(template="a: {{ .Values.v }}"),
            f"*{MARKER}",
            "main.yaml: the output is not valid YAML",
        ),
        (
            chart(template="a: 1\nb: {{ .Values.v }}"),
            f"{MARKER}: c",
            "main.yaml, line 2 of its output",
        ),
        (
            chart(template="kind: {{ .Values.v }}\nmetadata: {}"),
            MARKER,
            "not a valid Kubernetes object",
        ),
    ],
)
def test_an_error_gives_only_the_place_and_the_class(either_helm, git, files, value, said):
    service = either_helm[0]
    detail = service.refusal(with_secret(git.repository(files), value), "RenderFailed")
    assert said in detail
    assert MARKER not in detail
    assert_no_trace(service)


def test_a_value_cannot_pass_for_the_name_of_a_template(service, git):
    repository = git.repository(chart(template=cm("web") + "{{ .Values.v }}"))
    forged = f"---\n# Source: web/templates/{MARKER}\nkind: A\nmetadata: {{}}"
    assert MARKER not in service.refusal(with_secret(repository, forged), "RenderFailed")


def test_warnings_name_no_field_of_such_a_render(service, git):
    template = cm("{{ .Values.v }}") + "  {{ .Values.v }}: a{{ randAlphaNum 20 }}\n"
    answer = service.resolve(with_secret(git.repository(chart(template=template))))
    assert answer.warnings == ["VolatileFields"]
    assert "templates/main.yaml" in answer["warnings"][0]["message"]
    assert MARKER not in answer["warnings"][0]["message"]


def test_the_secrets_owner_can_ask_for_the_whole_error(git, tmp_path):
    request = with_secret(git.repository(FAILING))
    objects = [request["subscription"], *request["channels"], *request["references"]]
    stdin = "\n---\n".join(map(json.dumps, objects))
    done = run_command(tmp_path, "resolve", "-f", "-", "--show-secrets", stdin=stdin)
    assert done.returncode == 1
    assert MARKER in done.stderr
