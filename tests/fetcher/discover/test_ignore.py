"""What the rewrite of pathspec's regular expressions relies on."""

import pytest
from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from fetcher.discover.ignore import _CHILD, _FOLDERS, _ONE, _STAR, _pattern


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("/a*b", f"^a{_STAR}b(?:/|$)"),
        ("/a?b", f"^a{_ONE}b(?:/|$)"),
        ("a/**/b", f"^a{_FOLDERS}/b(?:/|$)"),
        ("a/*", f"^a/{_CHILD}"),
    ],
)
def test_pathspec_emits_the_fragments_that_are_rewritten(pattern, expected):
    assert GitIgnoreBasicPattern.pattern_to_regex(pattern)[0] == expected, (
        f"pathspec translates {pattern!r} differently than fetcher/discover/ignore.py expects. "
        "Update that module's fragments, or keep the version that pyproject.toml pins: "
        "otherwise a pattern can backtrack without end, or match other paths."
    )


def test_pathspec_compiles_the_rewritten_expression():
    assert "(?>" in _pattern("/a*b*c", "test").regex.pattern, (
        "pathspec does not call the `pattern_to_regex` that fetcher/discover/ignore.py overrides, "
        "so a pattern can backtrack without end."
    )
