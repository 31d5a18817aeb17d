"""Reading the annotation `ignore-fields`."""

import re

import pytest

from controller.apply.ignore_fields import ignored_paths, read_rules
from controller.errors import InvalidIgnoreFields
from controller.kube.kinds import ObjectId
from tests.controller.apply.builders import owner
from tests.support.objects import OCM


def rules(text):
    return read_rules(owner(annotations={f"{OCM}/ignore-fields": text}).subscription)


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("", []),
        ("# None yet.\n", []),
        ("[]", []),
        ("- {kind: Widget, name: 007, paths: [/b, /a~1c]}", ["/a~1c", "/b"]),
        ('[{"kind": "Widget", "paths": ["/a"]}]', ["/a"]),
        ("\ufeff- kind: Widget\r\n  paths:\r\n  - /a\r\n", ["/a"]),
        ("- {kind: Widget, name: '7', paths: [/a]}", []),
        ("- {kind: Gadget, paths: [/a]}", []),
    ],
)
def test_the_paths_for_an_object(text, paths):
    assert ignored_paths(rules(text), ObjectId("example.test", "Widget", "team", "007")) == paths


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- {kind: A\n- b", "is not valid YAML, at line 2"),
        ("{kind: A, paths: [/a]}", "is not a list"),
        ("[/spec/replicas]", "entry 1 is not a map"),
        (
            "[{kind: A, paths: [/a]}, {kind: A, jsonPointers: [/a]}]",
            "entry 2 has the unknown key 'jsonPointers'",
        ),
        ("[{name: a, paths: [/a]}]", "needs a kind"),
        ("[{kind: A, name: [a], paths: [/a]}]", "a name that is not text"),
        ("[{kind: A, paths: /a}]", "needs a list of paths"),
        ("[{kind: A, paths: [/a~b]}]", "'/a~b' is not a JSON pointer"),
        ("[{kind: A, paths: [/spec/]}]", "is not a JSON pointer"),
        ("[{kind: A, paths: [/metadata]}]", "cannot be ignored"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(InvalidIgnoreFields, match=re.escape(words)):
        rules(text)
