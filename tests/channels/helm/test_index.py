"""The index reader against a full YAML parse, however the text is laid out and cut into chunks."""

import json
from collections import deque

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from channels.helm.index import read_index
from channels.transport import Deadline
from channels.transport.downloads import Body
from fetcher.errors import LimitExceeded, SourceInvalid
from fetcher.settings import Settings
from tests.support.properties import seeded

SETTINGS = Settings()


def read(text, chunk=1 << 16):
    content = text.encode()
    chunks = deque(content[start : start + chunk] for start in range(0, len(content), chunk))
    return read_index(Body(chunks, True, "index.yaml", Deadline(SETTINGS)), SETTINGS)


def web(*lines):
    return "entries:\n  web:\n" + "".join(f"  {line}\n" for line in lines) + "generated: x\n"


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        (
            web("- null", "- {}", "-", "- name: x", "- version:", "- text", "- version: 1.10"),
            "1.10",
        ),
        (web("- version: [1]", "- version: '1'", "  urls: 5", "  keywords: {a: b}"), "1"),
        (web("- dependencies:", "  - version: 9", "  version: 1"), "1"),
        (web("- description: |", "    version: 9", "", "    - version: 8", "  version: 1"), "1"),
        (web("- appVersion: &v 1.0", "  version: 2", "- name: x", "  version: *v"), "2 1.0"),
        (web("- &e", "  version: 1", "- <<: *e", "  name: x", "- <<: *e", "  version: 2"), "1 1 2"),
        (web("- home: x", "# note", "  version: 1", "  # note", "  icon: x"), "1"),
        (web("- sources: [", "    a,", "  ]", "  version: 1"), "1"),
        (web("- description: |", "    a\u2028    version: 1", "  name: x"), "1"),
        (web("- version: 1", "  description: 'a\n\n\u2028      b'"), "1"),
        (web("- version: 1", "  description: 'a\n\n'"), "1"),
        (web("- name: x", "  version:", "    1.0"), "1.0"),
        (web("- name: x", '  "version": 1'), "1"),
        ("\ufeff---\n" + web("- name: x", "  version: 1").replace("\n", "\r\n"), "1"),
        ("entries:\n    web:\n    -   name: x\n        version: 1\ngenerated: x\n", "1"),
        ("x: &all {web: [{version: 1}]}\nentries: *all\n", "1"),
        ("entries:\n  old: &list\n  - version: 1\n  web: *list\n", "1"),
        ("{entries: {web: [{version: 1}]}}", "1"),
        ('{"entries":{"web":[{"a":"\\ud83d \\\\ud83d \\/","version":1.10}]}}', "1.10"),
        ("entries:\n  web:\n  other: 5\n", ""),
        ("apiVersion: v1\nentries:\n", ""),
    ],
)
def test_reads(text, versions):
    assert [entry.version for entry in read(text).versions("web")] == versions.split()


BOMB = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        (web("- a: 1", "  b: 2", "  version: 1", "- version: ]"), SourceInvalid, "line 6"),
        (web("- version: 1", "  version: 2"), SourceInvalid, "repeats a key"),
        (web("- version: 1", "web: []"), SourceInvalid, "repeats a key"),
        (web("- version: *none"), SourceInvalid, "no anchor"),
        ("entries: [web]", SourceInvalid, "no map of entries"),
        (f"a0: &a0 x\n{BOMB}entries: {{}}", LimitExceeded, "FETCHER_MAX_ALIAS_NODES"),
        ("x: " + "[" * 300, LimitExceeded, "FETCHER_MAX_YAML_DEPTH"),
        ("entries: {web: " + "[{urls: " * 300, LimitExceeded, "FETCHER_MAX_YAML_DEPTH"),
    ],
    ids=range(8),
)
def test_refuses(text, error, words):
    with pytest.raises(error, match=words):
        read(text)


class Indented(yaml.SafeDumper):
    """Indents lists under their keys, as Go's yaml.v3 does."""

    def increase_indent(self, flow=False, indentless=False):
        return super().increase_indent(flow, False)


PIECES = ["a", " ", "\n", "\n    ", "- ", "version: 9", "'", '"', "#", "&x", "\\", ",", "\u2028"]
texts = st.lists(st.sampled_from([*PIECES, "\U0001f680", "\x80"]), max_size=6).map("".join)
entries = st.fixed_dictionaries(
    {"version": texts},
    optional={
        "digest": texts,
        "description": texts,
        "keywords": st.lists(texts, max_size=2),
        "urls": st.lists(texts, min_size=1, max_size=2),
        "dependencies": st.lists(st.fixed_dictionaries({"version": texts}), max_size=2),
    },
)
writers = st.sampled_from(
    [
        json.dumps,
        lambda index: json.dumps(index, indent=2),
        lambda index: yaml.dump(index, Dumper=yaml.CSafeDumper, allow_unicode=True, width=20),
        lambda index: yaml.safe_dump(index, sort_keys=False),
        lambda index: yaml.dump(index, Dumper=Indented),
    ]
)


@seeded()
@given(st.lists(entries, max_size=4), writers, st.integers(20, 600), st.booleans())
def test_finds_what_was_written(listed, write, chunk, with_aliases):
    listed += listed[:1] if with_aliases else []
    index = read(write({"entries": {"web": listed}, "generated": "x"}), chunk)
    assert index.versions("web") == [
        (
            it["version"],
            it.get("digest", ""),
            it.get("urls", [""])[0].strip(),
            it.get("keywords", []),
        )
        for it in listed
    ]


def test_what_is_kept_is_a_small_part_of_the_text():
    lines = [f"- description: {'words ' * 150}", "  urls: [c.tgz]", "  version: 1.0.0"] * 20
    charts = (f"  chart{n}:\n" + "".join(f"  {line}\n" for line in lines) for n in range(100))
    text = f"entries:\n{''.join(charts)}"
    index = read(text)
    assert len(index.versions("chart99")) == 20
    assert index.size < len(text) / 20
