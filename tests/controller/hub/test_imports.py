import subprocess
import sys


def test_the_builders_need_no_package_of_the_extra_controller():
    program = (
        "import sys; sys.modules.update(lightkube=None, httpx2=None); "
        "from controller.hub import argocd_pull, argocd_register, manifestwork"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
