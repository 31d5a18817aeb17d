import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.objects import cm, request


@pytest.mark.slow
def test_a_backend_in_another_package_plugs_in(start_service, tmp_path):
    package, site = Path(__file__).with_name("plugin"), tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-t", site, package], check=True)
    service, folder = start_service(env={"PYTHONPATH": str(site)}), tmp_path / "content"
    service.refusal(request("Folder", str(folder)), "SourceNotFound")

    folder.mkdir()
    (folder / "kustomization.yaml").write_text("resources: [a.yaml]\nnamePrefix: p-")
    for value in ("old", "new"):
        (folder / "a.yaml").write_text(cm("a", value))
        assert service.resolve(request("Folder", str(folder))).data == {"p-a": value}


BROKEN_BACKEND = """
from fetcher.errors import PassingError

class Backend:
    def __init__(self, context):
        pass

    def pin(self, source, selector):
        raise PassingError("later") if source.url == "busy" else KeyError("top" + "secret")
"""


@pytest.fixture
def with_broken_backend(start_service, tmp_path):
    """The metadata of an installed package is written by hand, which is faster than pip."""
    info = tmp_path / "site/broken-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[channel_fetcher.backends]\nbroken = broken:Backend\n")
    (info.parent / "broken.py").write_text(BROKEN_BACKEND)
    return start_service(env={"PYTHONPATH": str(info.parent)})


def test_a_bug_is_logged_with_its_stack_and_without_its_message(with_broken_backend):
    service = with_broken_backend
    response = service.post(request("Broken", "anywhere"))
    assert (response.status_code, response.json()["code"]) == (500, "InternalError")
    request_id = response.headers["X-Request-Id"]
    assert request_id in response.json()["detail"]
    defect, line = (line for line in service.lines() if line.get("request_id") == request_id)
    assert (defect["error"], "broken.py" in defect["stack"][-1]) == ("KeyError", True)
    assert (line["status"], service.metric("errors_total", code="InternalError")) == (500, 1)
    assert "topsecret" not in service.log.read_text() + response.text


def test_a_backend_may_still_raise_passing_error(with_broken_backend):
    assert with_broken_backend.refusal(request("Broken", "busy"), "PassingError") == "later"
