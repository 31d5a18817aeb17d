import pytest

from tests.fetcher.render.reference import at, deployment, inline, kustomization, overriding
from tests.servers.charts import package
from tests.support.objects import chart, cm, under

RANDOM = "{{ randAlphaNum 20 }}"
ROLLME = "/spec/template/metadata/annotations/rollme"
MANY_KEYS = "m:\n" + "".join(f"  k{number}: {number}\n" for number in range(300))


def volatile(answer):
    return [(field["path"], field["keep"]) for r in answer.resources for field in r["volatile"]]


def test_the_digest_of_a_rollme_chart_moves_only_with_the_chart(service, other_service, git):
    repository = git.repository(under("prod", chart(template=deployment("web", RANDOM))))
    request = repository.request(**at("prod"))
    first = service.resolve(request)
    assert volatile(first) == [(ROLLME, "untilChanged")]
    assert first.warnings == ["VolatileFields"]
    assert f"Deployment web {ROLLME}" in first["warnings"][0]["message"]

    repository.commit({"staging/a.yaml": cm("a")})
    assert service.resolve(request)["digest"] == first["digest"]
    # Another instance, with an empty cache and another helm.
    elsewhere = other_service.resolve(request)
    assert elsewhere.manifests != first.manifests
    assert elsewhere["digest"] == first["digest"]
    upgrade = request | {"isUpgrade": True, "cluster": {"kubeVersion": "1.30.0"}}
    assert service.resolve(upgrade)["digest"] == first["digest"]

    given = repository.request(**at("prod"), **overriding(inline({"v": "given"})))
    repository.commit({"prod/values.yaml": "v: own"})
    assert len({first["digest"], *(service.resolve(r)["digest"] for r in (request, given))}) == 3


@pytest.mark.parametrize(
    ("files", "fields"),
    [
        (chart(template=cm("web", "{{ now | unixEpoch }}")), ["/data/v"]),
        (chart(template=cm("web", '{{ date "15:04:05" "" }}')), ["/data/v"]),
        (chart(template=cm("web", '{{ printf "}}%s" (uuidv4) }}')), ["/data/v"]),
        (chart(template=cm("web", '{{ htpasswd "a" "b" }}')), ["/data/v"]),
        (chart(template=cm("web", "{{ keys .Values.m }}"), values=MANY_KEYS), ["/data/v"]),
        (chart(template=cm("web", "{{ tpl .Values.v . }}"), values=f"v: '{RANDOM}'"), ["/data/v"]),
        (chart(template=cm("web", f'{{{{ tpl "{RANDOM}" . }}}}')), ["/data/v"]),
        (chart(template=cm("web", '{{ tpl (.Files.Get "f") . }}')) | {"f": RANDOM}, ["/data/v"]),
        (chart() | {"charts/db.tgz": package(chart("db", template=cm("db", RANDOM)))}, ["/data/v"]),
        (chart(template=cm(f"a{RANDOM[:-2]}| lower }}}}", RANDOM)), ["/data/v", "/metadata/name"]),
        (chart(template=cm("web") + f"  a{RANDOM}: x\n"), ["/data"]),
        (
            chart(template=cm("web") + f"  a/b~: a{RANDOM}\nl: [a, a{RANDOM}]"),
            ["/data/a~1b~0", "/l/1"],
        ),
        (chart(template=cm("web") + "l: {{ keys .Values.m | toJson }}", values=MANY_KEYS), ["/l"]),
    ],
)
def test_fields_that_differ_are_found_and_masked(service, git, files, fields):
    request = git.repository(files).request()
    answer = service.resolve(request)
    assert volatile(answer) == [(field, "untilChanged") for field in fields]
    assert answer.warnings == ["VolatileFields"]
    assert service.resolve(request | {"isUpgrade": True})["digest"] == answer["digest"]


def test_a_template_among_the_subscriptions_values_counts(service, git):
    repository = git.repository(chart(template=cm("web", "{{ tpl .Values.v . }}")))
    answer = service.resolve(repository.request(**overriding(inline({"v": "{{\nuuidv4 }}"}))))
    assert volatile(answer) == [("/data/v", "untilChanged")]


def test_a_chart_that_looks_up_what_it_generated_keeps_it(service, git):
    password = (
        f'{{{{ if lookup "v1" "Secret" "team" "web" }}}}old{{{{ else }}}}{RANDOM}{{{{ end }}}}'
    )
    files = chart(template=cm("web", password)) | {"templates/d.yaml": deployment("web", RANDOM)}
    answer = service.resolve(git.repository(files).request())
    assert volatile(answer) == [("/data/v", "always"), (ROLLME, "untilChanged")]
    assert answer.warnings == ["VolatileFields", "LookupFindsNothing"]


def test_names_of_functions_are_not_calls(service, git):
    words = '{{/* lookup */}} lookup {{ .Values.lookup }}{{ $lookup := "lookup" }}{{ `lookup` }}'
    files = chart(template=cm("web", words), values="unused: '{{ lookup }}'")
    assert service.resolve(git.repository(files).request()).warnings == []


def test_a_call_that_changes_nothing_leaves_no_trace(service, git):
    steady = cm("web", "{{ keys .Values.m | sortAlpha | first }}")
    repository = git.repository(chart(template=steady, values=MANY_KEYS))
    answer = service.resolve(repository.request())
    assert (volatile(answer), answer.warnings) == ([], [])
    repository.commit({"README.md": "Changed"})
    assert service.resolve(repository.request())["digest"] == answer["digest"]


def test_a_volatile_chart_in_a_kustomization(service, other_service, git):
    files = kustomization(helmCharts=[{"name": "web"}], namePrefix="a-")
    repository = git.repository(
        files | under("charts/web", chart(template=deployment("web", RANDOM)))
    )
    answer = service.resolve(repository.request())
    assert volatile(answer) == [(ROLLME, "untilChanged")]
    assert other_service.resolve(repository.request())["digest"] == answer["digest"]
    repository.commit({"charts/web/values.yaml": "v: changed"})
    assert service.resolve(repository.request())["digest"] != answer["digest"]


def test_a_patch_within_a_volatile_list_moves_the_digest(service, git):
    template = cm("web") + "l: {{ keys .Values.m | toJson }}"
    repository = git.repository(under("charts/web", chart(template=template, values=MANY_KEYS)))

    def digest(added):
        patch = f"- {{op: add, path: /l/-, value: {added}}}"
        patches = [{"patch": patch, "target": {"name": "web"}}]
        repository.commit(kustomization(helmCharts=[{"name": "web"}], patches=patches))
        answer = service.resolve(repository.request())
        assert volatile(answer) == [("/l", "untilChanged")]
        return answer["digest"]

    assert digest("one") != digest("two")
