"""Help, completion, and messages that speak of options."""

import re
import subprocess

import pytest
import typer
import yaml

from api.cli import app
from tests.support.objects import as_yaml, chart, cm
from tests.support.programs import free_port
from tests.support.service import COMMAND, environment, run_command

pytestmark = pytest.mark.slow


def commands(group, prefix=()):
    yield prefix
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*prefix, name))


def test_every_command_takes_h(tmp_path, capsys):
    assert "Usage: channel-fetcher diff" in run_command(tmp_path, "diff", "-h").stdout
    for words in commands(typer.main.get_command(app)):
        with pytest.raises(SystemExit, match=r"^0$"):
            app([*words, "-h"])
        assert "Usage:" in capsys.readouterr().out


def test_bash_completes_commands_options_and_values(tmp_path):
    script = """
        eval "$(channel-fetcher --show-completion; :)"
        function=$(complete -p channel-fetcher); function=${function#*-F }
        for line in 'expl' 'diff --lo' 'diff -o ma'; do
            COMP_WORDS=(channel-fetcher $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            ${function%% *} channel-fetcher; echo "${COMPREPLY[@]}"
        done
    """
    env = environment(tmp_path) | {"PATH": f"{COMMAND.parent}:/usr/bin:/bin"}
    done = subprocess.run(["/bin/bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["explain", "--local", "markdown"], done.stderr


@pytest.mark.parametrize("option", ["--port=99999", "--port=-1", f"--host={'x' * 70}..invalid"])
def test_a_bad_address_gets_a_message(tmp_path, option):
    done = run_command(tmp_path, "serve", option, "--allow-unauthenticated")
    assert (done.returncode != 0, "Traceback" in done.stderr) == (True, False)
    assert re.search("Invalid value for .--port|cannot listen", done.stderr)


def test_messages_name_options_and_not_fields(tmp_path, git):
    repo = git.repository(
        {f"web/{path}": text for path, text in chart(template=cm("a", "1", "other")).items()}
        | {"empty/notes.txt": "", "plain/a.yaml": cm("a")}
    )
    spec = {
        "overrides": [{"clusterName": "east"}],
        "deny": [{"apiVersion": "v1", "kinds": ["Pod"]}],
    }
    bodies = [
        repo.request(name=n, at={"git-path": n}, spec=spec) for n in ("web", "empty", "plain")
    ]
    text = "".join(map(as_yaml, bodies))
    said = run_command(tmp_path, "resolve", "-f", "-", stdin=text).stderr
    said += run_command(
        tmp_path, "resolve", "-f", "-", "--api-versions-complete", stdin=text
    ).stderr
    assert dict(re.findall(r": (\w+): .*?(--[\w-]+)", said)) == {
        "NamespaceNotAllowed": "--cluster-admin",
        "AllowDenyIgnored": "--cluster-admin",
        "EmptyResult": "--allow-empty",
        "NoClusterName": "--cluster",
        "InvalidRequest": "--api-versions-complete",
    }
    assert not re.search(r"clusterAdmin|allowEmpty|cluster\.", said)


def test_a_release_that_a_cluster_names_differently_gets_a_warning(tmp_path, git):
    repo = git.repository(chart())
    alias = {"packageOverrides": [{"packageName": "web", "packageAlias": "web"}]}
    bodies = [repo.request(name="bare"), repo.request(spec=alias), repo.request(name="stored")]
    bodies[2]["subscription"]["metadata"]["uid"] = "abcdef"
    done = run_command(tmp_path, "resolve", "-f", "-", stdin="".join(map(as_yaml, bodies)))
    [line] = done.stderr.splitlines()
    assert line.startswith("warning: team/bare: ReleaseNameDiffers: the release is named web here")


def test_the_cores_log_stays_out_of_the_results(tmp_path, git):
    repo = git.repository(chart())
    closed = f"redis://127.0.0.1:{free_port()}"
    done = run_command(
        tmp_path, "resolve", "-f", "-", stdin=as_yaml(repo.request()), redis_url=closed
    )
    assert [item["kind"] for item in yaml.safe_load_all(done.stdout)] == ["ConfigMap"]
    assert "shared cache unavailable" in done.stderr
