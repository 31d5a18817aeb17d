import subprocess

import pytest
import yaml

from tests.support import programs


@pytest.fixture
def helm(tmp_path):
    """Runs `helm template` on Helm 3 and 4, which must agree.

    It returns `data.v` of each object by name, as `Answer.data` does, or None for a refusal.
    """

    def run(program, arguments):
        command = [program, "template", "web", *arguments]
        env = {"HOME": str(tmp_path / program.parent.parent.name)}
        done = subprocess.run(command, env=env, capture_output=True, timeout=120, check=False)
        print(done.stderr.decode(errors="replace"))
        if done.returncode:
            return None
        objects = (it for it in yaml.safe_load_all(done.stdout) if it and "kind" in it)
        return {it["metadata"]["name"]: it["data"]["v"] for it in objects}

    def on_both(*arguments, only_4=False):
        found = run(programs.pinned() / "helm", arguments)
        assert only_4 or run(programs.helm3(), arguments) == found
        return found

    return on_both
