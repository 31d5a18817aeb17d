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
