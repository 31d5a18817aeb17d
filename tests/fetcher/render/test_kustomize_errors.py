"""kustomize quotes its input in errors. What may be a Secret's data is taken out."""

import pytest

from tests.support.objects import as_yaml
from tests.support.service import run_command

SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  pw: hidden\n"
USES = "resources: [s.yaml]\n"
REPLACES = USES + "replacements: [{source: {kind: Secret, %s}, targets: [{select: {}}]}]"
INLINE = '"kind: Secret\\nstringData: {pw: hidden}"'
CASES = {
    "literal": ("secretGenerator: [{name: s, literals: [pw=hidden, 'x:hidden']}]", ""),
    "env file": ("secretGenerator: [{name: s, envs: [s.yaml]}]", b"PW=hidden\xff\n"),
    "patch": (f"{USES}patches: [{{patch: {INLINE}}}]", SECRET),
    "no target": (USES + "patches: [{patch: '[{op: add, path: /a, value: hidden}]'}]", SECRET),
    "old patch": (
        USES + "patchesJson6902: [{target: {name: s}, patch: '{value: hidden}'}]",
        SECRET,
    ),
    "both": (f"{USES}patches: [{{path: s.yaml, patch: {INLINE}}}]", SECRET),
    "number as a key": (USES, SECRET + "  1234: x\n"),
    "lines of a key": ("secretGenerator: [{name: s, envs: [s.yaml]}]", "hidden\nhidden\n"),
    "anchor": (USES, SECRET + "  b: *hidden\n"),
    "tag": (USES, SECRET + "  b: !!int hidden\n"),
    "template": (USES, SECRET + "  b: {{hidden}}\n"),
    "part": (REPLACES % "fieldPath: stringData.pw, options: {delimiter: ':', index: 3}", SECRET),
    "node": (REPLACES % "fieldPath: stringData.pw.x", SECRET),
    "old inline patch": (f"{USES}patchesStrategicMerge: [{INLINE}]", SECRET),
}


@pytest.mark.parametrize("case", CASES)
def test_an_error_quotes_no_secret(service, git, case):
    repo = git.repository(dict(zip(["kustomization.yaml", "s.yaml"], CASES[case], strict=True)))
    detail = service.refusal(repo.request(), "RenderFailed")
    assert "***" in detail
    assert "hidden" not in detail
    assert "104 105" not in detail


def test_an_object_in_place_of_a_path_is_not_quoted(service, git):
    repo = git.repository({"kustomization.yaml": f"resources: [{INLINE}]"})
    assert service.refusal(repo.request(), "RenderFailed").endswith("must be a path or a URL")


def test_other_text_is_quoted_and_the_owner_may_see_all(service, git, tmp_path):
    repo = git.repository(
        {"kustomization.yaml": "configMapGenerator: [{name: c, literals: [odd]}]"}
    )
    assert "source odd" in service.refusal(repo.request(), "RenderFailed")
    repo.commit({"kustomization.yaml": CASES["literal"][0]})
    shown = run_command(tmp_path, "resolve", "-f-", "--show-secrets", stdin=as_yaml(repo.request()))
    assert "x:hidden" in shown.stderr
