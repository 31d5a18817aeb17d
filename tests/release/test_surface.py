"""Nothing that a release offered may disappear or change. Additions pass."""

import pytest

from tests.release import record


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    return record.observe_surface(tmp_path_factory.mktemp("surface"))


def still_holds(section, fact, released, now):
    """A command may require fewer flags than it did, since each released call still works."""
    if section == "commands and flags" and fact.endswith(", requires") and now != "gone":
        return set(now) <= set(released)
    return now == released


@pytest.mark.parametrize("release", record.RELEASES)
def test_the_released_surface_still_holds(release, observed):
    broken = [
        f"{section}: {fact}: was {value!r}, is {observed[section].get(fact, 'gone')!r}"
        for section, facts in record.read(release, "surface.json").items()
        for fact, value in facts.items()
        if not still_holds(section, fact, value, observed[section].get(fact, "gone"))
    ]
    assert not broken, "\n".join(broken)


def test_the_first_release_is_on_record():
    """With no record, the tests of this folder would be skipped, not failed."""
    assert "09ee873" in record.RELEASES
