"""The tables in oracles/ hold what kubectl 1.34 made of each input."""

import base64
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetcher.errors import InvalidManifest, LimitExceeded
from fetcher.formats import yamlio
from fetcher.settings import Settings
from tests.support.properties import seeded

SETTINGS = Settings()

# kubectl refuses these two, which are valid YAML.
VALUE_EXCEPTIONS = {'"a\\/b"': "a/b", "[a:b, http://h/p?q=1]": ["a:b", "http://h/p?q=1"]}
FILE_EXCEPTIONS = {
    # kubectl silently loses data.
    "... bare": "error",
    "latin1": "error",
    # kubectl refuses what has only one meaning.
    "BOM before ---": [1, 2],
    "--- inline": [1, 2],
    "%YAML": [1],
}


def oracle(name):
    text = Path(__file__).with_name("oracles").joinpath(name).read_text()
    return json.loads(text, parse_int=lambda n: int(n) if abs(int(n)) < 2**63 else float(n))


def values_of(content):
    try:
        return [document["v"] for document in yamlio.load_all(content, "file", SETTINGS)]
    except InvalidManifest:
        return "error"


@pytest.mark.parametrize("case", oracle("yaml-values.json"), ids=lambda case: ascii(case["yaml"]))
def test_values_are_typed_as_kubectl_types_them(case):
    expected = VALUE_EXCEPTIONS.get(case["yaml"], case["json"])
    found = values_of(f"v: {case['yaml']}\n".encode())
    expected = expected if expected == "error" else [expected]
    assert json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("case", oracle("yaml-files.json"), ids=lambda case: case["name"])
def test_files_are_read_as_kubectl_reads_them(case):
    expected = FILE_EXCEPTIONS.get(case["name"], case["v_of_each_document"])
    assert values_of(base64.b64decode(case["base64"])) == expected


def test_json_documents_may_follow_each_other():
    content = b'{"v": 1.0}\n\n{"v": "\\u00e9"}'
    assert yamlio.numbered(content, "file", SETTINGS) == [(1, {"v": 1}), (3, {"v": "é"})]


def chain(first, each, count):
    lines = [f"a{n}: &a{n} {each.replace('@', f'*a{n - 1}')}" for n in range(1, count)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("[" * 100_000, "MAX_YAML_DEPTH"),
        ('{"a":' * 100_000, "MAX_YAML_DEPTH"),
        ('{"a":' * 201 + "1" + "}" * 201, "MAX_YAML_DEPTH"),
        (chain("[]", "[@]", 300), "MAX_YAML_DEPTH"),
        (chain("x", "[@, @, @, @, @, @, @, @, @]", 12), "MAX_ALIAS_NODES"),
        (chain("x" * 1_000_000, "[@, @, @, @, @, @, @, @, @]", 4), "MAX_ALIAS_NODES"),
    ],
    ids=["lists", "open JSON", "JSON", "depth by aliases", "many nodes", "long text"],
)
def test_bombs_name_their_limit(text, limit):
    with pytest.raises(LimitExceeded, match=limit):
        yamlio.load_all(text.encode(), "file", SETTINGS)


TRICKY = st.sampled_from(
    ["08", "1e3", "y", "0o7", "1_0", ".inf", "<<", "=", "", "a\n\n", "\n---\n"]
)
TEXT = st.text() | TRICKY
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.just(0.5) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@seeded()
@given(st.lists(DATA, max_size=3))
def test_what_is_written_reads_back(values):
    documents = [{"v": value} for value in values]
    for text in (yamlio.dump_all(documents), "".join(map(json.dumps, documents))):
        assert repr(yamlio.load_all(text.encode(), "file", SETTINGS)) == repr(documents)


@seeded()
@given(st.lists(st.sampled_from([*"{}[],:-?|>'\"#\n\t 1a", "&a ", "*a", "<<", "!!int ", "---"])))
def test_any_text_gives_json_or_an_error_with_its_line(pieces):
    try:
        outcome = json.dumps(yamlio.load_all("".join(pieces).encode(), "file", SETTINGS))
    except InvalidManifest as error:
        outcome = error.detail
    assert outcome.startswith("[") or outcome.split(":")[1].isdecimal()
