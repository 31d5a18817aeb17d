import json
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetcher.errors import InvalidRequest
from fetcher.formats.semver import Constraint, Version, best
from tests.support.properties import seeded

# What helm 3.19 and 4.2 answered.
HELM = json.loads(Path(__file__).with_name("oracles").joinpath("helm-constraints.json").read_text())

numbers = st.tuples(*[st.integers(0, 3)] * 3)
suffixes = st.sampled_from(["", "", "-0", "-rc.1", "-rc.10", "-alpha", "+b1"])
versions = st.builds(lambda parts, suffix: "{}.{}.{}".format(*parts) + suffix, numbers, suffixes)


@pytest.mark.parametrize("case", HELM["cases"], ids=lambda case: case["constraint"])
def test_agrees_with_helm(case):
    if case["invalid"]:
        with pytest.raises(InvalidRequest, match="not a Helm version constraint"):
            best(HELM["versions"], case["constraint"])
        return
    constraint = Constraint(case["constraint"])
    allowed = [text for text in HELM["versions"] if constraint.allows(Version.parse(text))]
    assert sorted(allowed, key=Version.parse, reverse=True) == case["matches"]
    assert best(HELM["versions"], case["constraint"]) == case["picks"]


@pytest.mark.parametrize(
    ("offered", "constraint", "picked"),
    [
        (["1.2.9", "1.2"], "1.2", "1.2"),
        (["1.0.0+a", "1.0.0+b"], "1.0.0+b", "1.0.0+b"),
        (["1.0.0", "2.0.0-rc.1"], "", "1.0.0"),
        (["2.0.0-rc.1"], "", "2.0.0-rc.1"),
        (["2.0.0-rc.1", "2.0.0-rc.2"], "", None),
        (["latest", "1.0.0-01", "9" * 30, "\u0661.0.0", "3.0.0\n", "0.1.0"], "*", "0.1.0"),
        ([], "", None),
    ],
)
def test_picks(offered, constraint, picked):
    assert best(offered, constraint) == picked


def test_precedence_is_that_of_semver():
    labels = ["2", "11", "alpha", "alpha.1", "alpha.beta", "beta", "beta.2", "beta.11", "rc.1"]
    ordered = [*(f"1.0.0-{label}" for label in labels), "1.0.0", "v1.2", "1.10.0"]
    assert all(low < high for low, high in pairwise(map(Version.parse, ordered)))


@seeded()
@given(st.text("0123456789xX*v.-+ ,|<>=!~^a\n", max_size=20) | st.text(), st.lists(versions))
def test_any_text_picks_an_offered_version_or_is_refused(text, offered):
    try:
        picked = best(offered, text)
    except InvalidRequest:
        return
    assert picked in [*offered, None]


@seeded()
@given(numbers, versions)
def test_shorthands_mean_their_ranges(bound, text):
    major, minor, patch = bound[0] + 1, *bound[1:]
    low, version = f"{major}.{minor}.{patch}", Version.parse(text)
    for short, long in [
        (f"^{low}", f">={low} <{major + 1}.0.0"),
        (f"~{low}", f">={low}, <{major}.{minor + 1}.0"),
        (f"{major}.x", f">={major}.0.0 <{major + 1}.0.0"),
        (f"0.1.0 - {low}", f">=0.1.0 <={low}"),
        (f"!={low}", f"<{low} || >{low}"),
    ]:
        assert Constraint(short).allows(version) == Constraint(long).allows(version), short


@seeded()
@given(st.lists(versions, min_size=1))
def test_the_pick_is_the_highest_in_any_order(offered):
    highest = max(map(Version.parse, offered))
    assert Version.parse(best(offered, ">=0.0.0-0")) == highest
    assert Version.parse(best(reversed(offered), ">=0.0.0-0")) == highest
