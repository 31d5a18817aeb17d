"""Which values of a render are applied, and which live ones are kept."""

import copy

import pytest

from controller.apply import volatile
from tests.controller.apply.builders import resource
from tests.controller.harness import manifest

NAME = {"/metadata/name": "untilChanged"}


def named(name, kind="Job", namespace="team", paths=NAME, **fields):
    return resource(manifest(kind, name, namespace), paths, **fields)


def applied(rendered, live, paths, renew=False, kind="Widget"):
    """The fields that are applied, given those of the render and those of the live object."""
    wanted = resource(manifest(kind, "a", "team", **rendered), paths)
    untouched = copy.deepcopy(wanted)
    found = None if live is None else manifest(kind, "a", "team", **live)
    result = volatile.to_apply(wanted, found, renew)
    assert wanted == untouched, "the answer is cached, so it must not be changed"
    return {k: v for k, v in result.items() if k not in ("apiVersion", "kind", "metadata")}


@pytest.mark.parametrize(
    ("keep", "renew", "live", "value"),
    [
        ("untilChanged", False, {"spec": {"v": "live"}}, "live"),
        ("untilChanged", True, {"spec": {"v": "live"}}, "new"),
        ("always", False, {"spec": {"v": "live"}}, "live"),
        ("always", True, {"spec": {"v": "live"}}, "live"),
        ("always", False, {"spec": {"v": ""}}, ""),
        ("always", False, {"spec": {}}, "new"),
        ("always", False, {}, "new"),
        ("always", False, None, "new"),
    ],
)
def test_the_keep_mode_decides_between_the_live_and_the_new_value(keep, renew, live, value):
    result = applied({"spec": {"v": "new"}}, live, {"/spec/v": keep}, renew)
    assert result == {"spec": {"v": value}}


def test_only_volatile_fields_that_the_render_has_are_kept():
    rendered = {"spec": {"a/b": "new", "stable": "new"}}
    live = {"spec": {"a/b": "live", "stable": "drifted", "dropped": "live"}}
    paths = {"/spec/a~1b": "always", "/spec/dropped": "always"}
    assert applied(rendered, live, paths) == {"spec": {"a/b": "live", "stable": "new"}}


@pytest.mark.parametrize(
    ("rendered", "paths", "expected"),
    [
        ({"stringData": {"p": "new"}}, {}, {"data": {"p": "bmV3"}}),
        ({"stringData": {"p": None}}, {}, {"data": {"p": ""}}),
        (
            {"data": {"p": "eA==", "q": "eA=="}, "stringData": {"p": "new"}},
            {},
            {"data": {"p": "bmV3", "q": "eA=="}},
        ),
        (
            {"stringData": {"p": "new", "q": "new"}},
            {"/stringData/p": "always"},
            {"data": {"p": "bGl2ZQ==", "q": "bmV3"}},
        ),
        ({"data": {"p": "bmV3"}}, {"/data/p": "always"}, {"data": {"p": "bGl2ZQ=="}}),
        ({"stringData": {"p": 5}}, {}, {"stringData": {"p": 5}}),
    ],
    ids=["encoded", "null", "overrides data", "kept", "kept in data", "left for the server"],
)
def test_a_secrets_string_data_is_applied_as_data(rendered, paths, expected):
    live = {"data": {"p": "bGl2ZQ==", "q": "bGl2ZQ=="}}
    assert applied(rendered, live, paths, kind="Secret") == expected


def test_string_data_of_another_kind_is_left_as_it_is():
    assert applied({"stringData": {"p": "new"}}, None, {}) == {"stringData": {"p": "new"}}


def env(name, value):
    return {"name": name, "value": value}


@pytest.mark.parametrize(
    ("rendered", "live", "path", "expected"),
    [
        (env("A", "new"), [env("A", "live")], "/env/0/value", env("A", "live")),
        (env("A", "new"), [env("X", "x"), env("A", "live")], "/env/0/value", env("A", "live")),
        (env("A", "new"), [env("X", "x")], "/env/0/value", env("A", "new")),
        (env("new", "v"), [env("live", "v")], "/env/0/name", env("live", "v")),
        ({"value": "new"}, [{"value": "live"}], "/env/0/value", {"value": "live"}),
        ("new", ["live", "other"], "/env/0", "live"),
        ("new", [], "/env/0", "new"),
    ],
    ids=["same place", "moved", "absent", "volatile name", "no name", "scalar", "empty list"],
)
def test_a_list_item_is_matched_by_name_or_else_by_position(rendered, live, path, expected):
    assert applied({"env": [rendered]}, {"env": live}, {path: "always"}) == {"env": [expected]}


def test_metadata_that_the_server_sets_is_never_applied():
    live = manifest("ConfigMap", "a", "team", {"v": "live"})
    server_set = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
    live["metadata"] |= dict.fromkeys(server_set, "1")
    wanted = resource(manifest("ConfigMap", "a", "team", {"v": "new"}), {"/metadata": "always"})
    assert volatile.to_apply(wanted, live, False) == manifest(
        "ConfigMap", "a", "team", {"v": "live"}
    )


@pytest.mark.parametrize(
    ("other", "same"),
    [
        (named("y", events=["pre-install"]), True),
        (named("y", events=["pre-install"], paths={"/metadata": "always"}), True),
        (named("x", events=["pre-install"], origin="other.yaml"), False),
        (named("x", "Pod", events=["pre-install"]), False),
        (named("x", namespace="elsewhere", events=["pre-install"]), False),
        (named("x", events=["post-install"]), False),
        (named("x", events=["pre-install"], weight=1), False),
        (named("x"), False),
    ],
)
def test_a_slot_depends_on_where_an_object_comes_from_but_not_on_its_name(other, same):
    [slot] = volatile.slots([named("x", events=["pre-install"])])
    assert (volatile.slots([other]) == [slot]) == same


def test_objects_of_one_origin_are_numbered_and_stable_names_get_no_slot():
    stable = named("b", paths={"/metadata/labels/v": "always"})
    place = "df4179f5f8d885a37da7c5786cf9a832"
    assert volatile.slots([named("x"), stable, named("y")]) == [f"{place}-1", None, f"{place}-2"]


@pytest.mark.parametrize(
    ("paths", "renew", "keeps"),
    [
        (NAME, False, True),
        (NAME, True, False),
        ({"/metadata/name": "always"}, True, True),
        ({"/metadata": "untilChanged"}, False, True),
        ({"/spec/name": "always"}, False, False),
    ],
)
def test_a_volatile_name_is_kept_like_any_other_field(paths, renew, keeps):
    assert volatile.keeps_name(named("x", paths=paths), renew) == keeps


def test_renaming_changes_the_id_and_the_name_of_a_copy():
    original = named("x")
    assert volatile.renamed(original, "batch/Job/team/y") == named("y")
    assert original == named("x")
