"""Compares our reading of generated YAML with that of the real kubectl."""

import json
import re
import subprocess

import pytest

from fetcher.errors import InvalidManifest
from fetcher.formats import yamlio
from fetcher.settings import Settings
from tests.fetcher.formats.generated_yaml import Generator
from tests.fetcher.render.reference import write
from tests.servers.kube import kube_programs

SETTINGS = Settings()
HEAD = "apiVersion: example.test/v1\nkind: Thing\nmetadata: {{name: {}}}\n"


def whole_or_float(digits):
    return int(digits) if -(2**63) <= int(digits) < 2**63 else float(digits)


def read_by_kubectl(folder, files):
    """The objects by name. kubectl passes over the files that it refuses."""
    write(folder, files)
    command = [kube_programs() / "kubectl", "label", "--local", "-f", folder, "none-", "-o", "json"]
    done = subprocess.run(command, env={"HOME": str(folder)}, capture_output=True, text=True)
    texts = re.split(r"(?m)^(?=\{$)", done.stdout)[1:]
    assert texts, done.stderr
    objects = (json.loads(text, parse_int=whole_or_float) for text in texts)
    return {found["metadata"]["name"]: found for found in objects}


def is_refused(content):
    try:
        yamlio.load_all(content.encode(), "file", SETTINGS)
    except InvalidManifest:
        return True
    return False


def typed(value):
    """Python holds 1, 1.0 and True to be equal."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))]
)
def test_generated_yaml_is_read_as_by_kubectl(service, git, tmp_path, seed):
    generator = Generator(seed)
    texts = {f"n{n}": f"{HEAD.format(f'n{n}')}v: {generator.value()}\n" for n in range(400)}
    expected = read_by_kubectl(tmp_path, {f"{name}.yaml": text for name, text in texts.items()})
    assert 300 < len(expected) < len(texts)
    for name, text in texts.items():
        assert is_refused(text) == (name not in expected), text
    accepted = git.repository({"all.yaml": "---\n".join(texts[name] for name in expected)})
    found = {m["metadata"]["name"]: m["v"] for m in service.resolve(accepted.request()).manifests}
    for name, manifest in expected.items():
        assert typed(found[name]) == typed(manifest["v"]), texts[name]


def test_unusual_files_are_read_as_by_kubectl(service, git, tmp_path):
    bodies = {
        "yq": "base: &base {a: 1, b: 1}\nv: {!!merge <<: *base, b: 2}\n",
        "escape": r"""v: ["it\'s", "\\'", 'a\', b\'c]""",
        "colon": 'v: [80:, {a:, "b":[1]}, "c:,", d:]',
        "latin": "# café\nv: 1 # thé\n",
    }
    files = {f"{n}.yaml": (HEAD.format(n) + body).encode("latin-1") for n, body in bodies.items()}
    item = {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "item"}, "v": 1}
    files["items.yaml"] = f"{HEAD.format('outer')}items: [{json.dumps(item)}]"
    untyped = item | {"apiVersion": "", "kind": "", "metadata": {"name": "untyped"}}
    files["untyped.json"] = json.dumps(
        {"apiVersion": "v1", "kind": "ThingList", "items": [untyped]}
    )
    files["labels.yaml"] = HEAD.format("labels, labels: {y: a, 1.10: b}")

    def essence(manifests):
        return {m["metadata"]["name"]: m.get("v") or m["metadata"]["labels"] for m in manifests}

    expected = essence(read_by_kubectl(tmp_path, files).values())
    assert len(expected) == len(files)
    assert essence(service.resolve(git.repository(files).request()).manifests) == expected


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("v: [!!null, a]", "a.yaml:4: kubectl would read this comma"),
        ("# é\nv: |\n  a\n  é\n", "a.yaml:7: the text is not UTF-8"),
        ("...\nv: 1", "a.yaml:5: did not find expected <document start>"),
    ],
)
def test_what_kubectl_would_damage_is_refused(service, git, tmp_path, body, words):
    files = {"a.yaml": (HEAD.format("a") + body).encode("latin-1")}
    assert read_by_kubectl(tmp_path, files)["a"].get("v") in (["a"], "a\n\ufffd\n", None)
    assert words in service.refusal(git.repository(files).request(), "InvalidManifest")
