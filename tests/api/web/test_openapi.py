"""What the OpenAPI document promises, and a client that is generated from it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
from filelock import FileLock

from fetcher.errors import BY_CODE
from tests.support import programs
from tests.support.objects import cm, request

# Its version of typer conflicts with ours, so it has an environment of its own.
GENERATOR = "openapi-python-client==0.29.1"


@pytest.fixture(scope="module")
def document(offline):
    return offline.call("GET", "/openapi.json").json()


def test_the_codes_are_listed_and_no_list_of_values_is_closed(document):
    description = document["components"]["schemas"]["Problem"]["properties"]["code"]["description"]
    listed = re.findall(r"^- `(\w+)`", description, re.M)
    assert {*listed, "ServiceUnreachable"} == BY_CODE.keys()
    assert not re.search('"(enum|const)":', json.dumps(document))


def test_the_document_allows_what_go_sends(document):
    schema = jsonschema_rs.validator_for(document | {"$ref": "#/components/schemas/ResolveRequest"})
    body = request("Git", "http://never-contacted.test/a.git")
    schema.validate(body | {"references": None, "cluster": None, "releaseRevision": 0})
    schema.validate(body | {"cluster": {"apiVersions": None, "clusterScopedKinds": None}})
    assert not schema.is_valid(body | {"subscription": None})


def test_no_default_is_an_object(document):
    """openapi-generator would write Go that does not compile."""
    assert '"default": {' not in json.dumps(document)


def generator_environment():
    """The `bin` folder of an environment with the generator, installed once per checkout."""
    folder = programs.TOOLS.resolve() / GENERATOR.replace("==", "-")
    programs.TOOLS.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
            subprocess.run([*pip, "install", "-q", "--no-compile", GENERATOR], check=True)
            (folder / "installed").touch()
    return folder / "bin"


@pytest.mark.slow
def test_a_generated_client_works_with_its_defaults(start_service, git, tmp_path):
    tools = generator_environment()
    command = [tools / "openapi-python-client", "generate", "--meta", "none"]
    command += ["--path", programs.ROOT / "docs/openapi.json", "--output-path", "generated"]
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run(command, env={"PATH": str(tools)}, check=True, **options)
    # The generator cannot send YAML. It must pass over nothing else.
    said = re.sub(r"(?ms)^\{$.*?^\}$", "", done.stdout + done.stderr)
    assert [line for line in said.splitlines() if line][2:-1] == [
        "WARNING parsing POST /v1/resolve within default.",
        "Unsupported content type application/yaml",
    ]

    service = start_service(token="right")
    body = git.repository({"a.yaml": cm("a")}).request()
    program = Path(__file__).with_name("generated_caller.py")
    command = [tools / "python", program, service.url, json.dumps(body)]
    done = subprocess.run(command, env={"PYTHONPATH": str(tmp_path)}, check=False, **options)
    assert done.stdout.splitlines() == [
        "ResolveResponse /ConfigMap/team/a {'v': '1'}",
        "ResolveResponse None True",
        "Problem 400 MissingReference False",
        "Problem 401 Unauthenticated False",
    ], done.stderr
