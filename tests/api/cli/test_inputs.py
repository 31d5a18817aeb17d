"""What the commands make of the objects in `-f`."""

import json

import pytest
import yaml

from tests.support.objects import OCM, as_yaml, chart, cm, config_map, secret
from tests.support.service import run_command
from tests.support.web import Reply, WebServer


@pytest.fixture
def repo(git):
    return git.repository({"a/a.yaml": cm("a"), "b/b.yaml": cm("b")})


@pytest.fixture
def folder(repo, tmp_path):
    (inputs := tmp_path / "inputs").mkdir()
    (inputs / "one.yaml").write_text(as_yaml(repo.request(at={"git-path": "a"})))
    return inputs


def named(api_version, kind):
    return f"apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: other}}\n"


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        (f"{OCM}/v1", "subscription"),
        (f"{OCM}/v1", "Chanel"),
        (f"{OCM}/v1", "Thing"),
        ("app.open-cluster-management.io/v1", "Subscription"),
        (OCM, "Subscription"),
        ("v1", "secret"),
    ],
)
@pytest.mark.slow
def test_a_misspelled_kind_is_an_error(folder, tmp_path, api_version, kind):
    (folder / "two.yaml").write_text(named(api_version, kind))
    done = run_command(tmp_path, "resolve", "-f", folder)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"two.yaml: {kind} default/other of {api_version} is of an unknown kind" in done.stderr


def test_other_objects_get_a_warning_unless_they_are_for_the_hub(folder, tmp_path):
    others = [named("operators.coreos.com/v1alpha1", "Subscription"), "just: values\n"]
    others += [named("v1", "Namespace"), named(f"{OCM}/v1", "PlacementRule")]
    (folder / "two.yaml").write_text("---\n".join(others))
    done = run_command(tmp_path, "resolve", "-f", folder)
    assert (done.returncode, done.stderr.count("warning: InputIgnored")) == (0, 2)
    assert "operators.coreos.com/v1alpha1 is passed over" in done.stderr


@pytest.mark.parametrize("command", [["resolve"], ["diff", "--from", "main"]])
@pytest.mark.parametrize(
    ("options", "what"),
    [({}, "Subscription team/app"), ({"name": "b", "insecure": True}, "Channel channels/source")],
)
@pytest.mark.slow
def test_two_objects_of_one_name_in_a_folder(repo, folder, tmp_path, command, options, what):
    (folder / "two.yaml").write_text(as_yaml(repo.request(at={"git-path": "b"}, **options)))
    done = run_command(tmp_path, *command, "-f", folder)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert f"{what} is in {folder}/one.yaml and, differently, in {folder}/two.yaml" in done.stderr


def test_a_later_file_argument_replaces_an_object_with_a_warning(repo, folder, tmp_path):
    (later := tmp_path / "later.yaml").write_text(as_yaml(repo.request(at={"git-path": "b"})))
    done = run_command(tmp_path, "resolve", "-f", folder, "-f", later)
    assert yaml.safe_load(done.stdout)["metadata"]["name"] == "b"
    assert f"one.yaml and, differently, in {later}; the last is used" in done.stderr


def test_only_the_objects_that_are_named_go_to_the_server(git, start, service, tmp_path):
    overrides = [
        {"valuesFrom": {"kind": "Secret", "name": "values"}},
        {"path": "spec.v", "value": "x"},
    ]
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": overrides}]}
    strangers = [secret(name, {"a": "b"}, "other") for name in ("login", "values")]
    strangers += [secret("x", {"a": "b"}), config_map("values", {})]
    references = [secret("values", {"values.yaml": ""}), *strangers]
    request = git.repository(chart()).request(spec=spec, credentials={}, references=references)
    sent = []

    def forward(call):
        sent.extend(json.loads(call.body)["references"])
        return Reply(200, service.post(json.loads(call.body)).content)

    (front := start(WebServer)).intercept = forward
    done = run_command(
        tmp_path, "resolve", "-f", "-", "--server", front.url, stdin=as_yaml(request)
    )
    assert done.returncode == 0, done.stderr
    names = [(item["kind"], *item["metadata"].values()) for item in sent]
    assert names == [("Secret", "values", "team"), ("Secret", "login", "channels")]


def test_the_list_of_apis_can_be_complete(git, tmp_path):
    files = chart(template=cm("a", '{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}'))
    text, words = (
        as_yaml(git.repository(files).request()),
        ["resolve", "-f", "-", "--api-version", "v1"],
    )
    for flags, seen in (([], "true"), (["--api-versions-complete"], "false")):
        done = run_command(tmp_path, *words, *flags, stdin=text)
        assert yaml.safe_load(done.stdout)["data"] == {"v": seen}
