"""What a path, a filter or an override selects, where OCM and the real tools set the rule."""

import pytest

from tests.fetcher.render.reference import at, delivered, kustomization, printed, write
from tests.support.objects import chart, cm, under


def test_a_component_is_built_only_if_the_path_names_it(service, git, tmp_path):
    component = kustomization(
        apiVersion="kustomize.config.k8s.io/v1alpha1", kind="Component", resources=["a.yaml"]
    )
    files = under("part", component | {"a.yaml": cm("a")}) | {"b.yaml": cm("b")}
    repository = git.repository(files)
    write(tmp_path, files)
    built = printed(tmp_path, "kustomize", "build", "part")
    assert delivered(service.resolve(repository.request(**at("part")))) == built
    assert service.resolve(repository.request()).data == {"b": "1"}


@pytest.mark.parametrize("path", [".gitops", ".github/deploy"])
def test_a_path_may_begin_like_gits_own_folder(service, git, path):
    repository = git.repository({f"{path}/sub/a.yaml": cm("a"), "b.yaml": cm("b")})
    assert service.resolve(repository.request(**at(path))).data == {"a": "1"}
    assert service.resolve(repository.request()).data == {"b": "1"}


def selecting(**selector):
    return {"spec": {"packageFilter": {"labelSelector": selector}}}


def test_a_label_selector_selects_charts_by_keyword(service, git):
    files = under("web-1", chart("web", "1.0.0", cm("web", "old"), more="keywords: [prod]"))
    files |= under("web-2", chart("web", "2.0.0")) | under("db", chart("db", more="keywords: [x]"))
    repository = git.repository(files)
    answer = service.resolve(repository.request(**selecting(matchLabels={"prod": "true"})))
    assert answer.data == {"web": "old"}
    skipped = {item["origin"]: item.get("filteredRelease") for item in answer["result"]["skipped"]}
    assert skipped == {
        "db": {"name": "db", "namespace": "team"},
        "web-2": {"name": "web", "namespace": "team"},
    }
    absent = selecting(matchExpressions=[{"key": "prod", "operator": "DoesNotExist"}])
    assert service.resolve(repository.request(**absent)).data == {"web": "default", "db": "default"}

    for_objects = repository.request(**selecting(matchLabels={"tier": "a"}))
    assert "labelSelector" in service.refusal(for_objects, "ChartNotFound")
    repository.commit({"a.yaml": cm("a").replace("name: a", "name: a\n  labels: {tier: a}")})
    assert service.resolve(for_objects).data == {"a": "1"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["kustomization.yaml"], {"one-a-one", "one-b-one"}),
        (["kustomization-all"], {"one-a-one", "one-b-one"}),
        (["apps/a/"], {"one-a-one", "b"}),
        (["Apps/A/kustomization.yml"], {"one-a-one", "b"}),
        (["apps/a/", "kustomization"], {"two-a-one", "two-b"}),
        (["kustomization", "apps/a/kustomization.yaml"], {"two-a-one", "one-b-one"}),
        (["kustomization", "kustomization"], {"two-a-one", "two-b-one"}),
    ],
)
def test_every_matching_entry_overrides_a_kustomization_in_order(service, git, names, expected):
    files = {}
    for name in "ab":
        files |= under(f"apps/{name}", kustomization(resources=["a.yaml"]) | {"a.yaml": cm(name)})
    values = [{"namePrefix": "one-", "nameSuffix": "-one"}, "namePrefix: two-"]
    entries = [
        {"packageName": name, "packageOverrides": [{"value": value}]}
        for name, value in zip(names, values, strict=False)
    ]
    answer = service.resolve(git.repository(files).request(spec={"packageOverrides": entries}))
    assert (answer.data.keys(), answer.warnings) == (expected, [])
