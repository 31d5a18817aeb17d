import pytest
import yaml
from typer.testing import CliRunner

from api.cli.argocd import app


@pytest.fixture
def argocd():
    """Runs `channel-fetcher argocd` in this process. Returns the objects and the warnings."""

    def run(*arguments, stdin=""):
        done = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return list(yaml.safe_load_all(done.stdout)), done.stderr

    return run
