"""Builds the Dockerfile with buildah. Its base is made here, so that no registry is needed."""

import json
import os
import platform
import re
import shlex
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from api import conda
from tests.ship.examples import assert_all_resolved
from tests.support import programs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(
        os.getuid() != 0
        or not Path("/etc/debian_version").is_file()
        or platform.freedesktop_os_release()["ID"] != "debian",
        reason="debootstrap and buildah need root on Debian",
    ),
]

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
WRITABLE = ("tmp", "var/cache/channel-fetcher")
# The loop is bounded, and the trap ends the service however the script ends.
SERVE_AND_RESOLVE = """
if {health} 2>/dev/null; then echo 'healthy with no service' >&2; exit 1; fi
{serve} >&2 &
trap "kill $!; wait" EXIT
for _ in $(seq 200); do {health} 2>/dev/null && break; sleep 0.5; done
{health}
channel-fetcher resolve -f /mnt --server http://127.0.0.1:$FETCHER_PORT
"""


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


def apt(*arguments):
    command = ["apt-get", "-o", "DPkg::Lock::Timeout=300", *arguments]
    return output(*command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def debian_mirror(release):
    query = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian", f"Codename: {release}"]
    if not apt(*query):
        apt("update")
    return apt(*query).split()[0]


def base_archive(scratch):
    """This machine's Debian release with Python, from this machine's mirror."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    archive = programs.TOOLS / f"base-{release}.tar"
    if not archive.is_file():
        options = "--variant=minbase", "--include=python3-venv,ca-certificates"
        output("debootstrap", *options, release, scratch, debian_mirror(release))
        unfinished = archive.with_suffix(".part")
        bulk = [f"--exclude=./{path}/*" for path in ("var/cache/apt", "var/lib/apt", "dev")]
        output("tar", "-C", scratch, *bulk, "-cf", unfinished, ".")
        unfinished.rename(archive)
        shutil.rmtree(scratch)
    return archive


def package_settings():
    """What makes pip and py-rattler inside the base reach the registries as they do out here."""
    listed = output(sys.executable, "-m", "pip", "config", "list")
    found = re.findall(r"^\S+\.(index-url|trusted-host|proxy)='(.*)'$", listed, re.MULTILINE)
    settings = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in found}
    return settings | {"PIP_CERT": CA_BUNDLE, "SSL_CERT_FILE": CA_BUNDLE}


@pytest.fixture
def buildah(tmp_path):
    """Runs buildah on a store of its own, which holds the image `base`."""
    if not (shutil.which("buildah") and shutil.which("debootstrap")):
        apt("update")
        apt("install", "-y", "--no-install-recommends", "buildah", "debootstrap")
    store = tmp_path / "store"
    options = ["--storage-driver=vfs", f"--root={store}/images", f"--runroot={store}/run"]

    def run(*arguments):
        return output(
            "buildah", *options, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"}
        )

    programs.TOOLS.mkdir(exist_ok=True)
    draft = run("from", "scratch")
    run("add", draft, base_archive(tmp_path / "debootstrap"), "/")
    run(
        "copy", draft, Path(ssl.get_default_verify_paths().cafile or CA_BUNDLE).resolve(), CA_BUNDLE
    )
    settings = {"PATH": "/usr/local/bin:/usr/bin:/bin", **package_settings()}
    run("config", *(f"--env={name}={value}" for name, value in settings.items()), draft)
    run("commit", "--rm", draft, "base")
    yield run
    shutil.rmtree(store, ignore_errors=True)


def changed_outside_volumes(root, since):
    skipped = [word for path in WRITABLE for word in ("-path", root / path, "-prune", "-o")]
    found = output("find", root, *skipped, "-user", "65532", "-newer", since, "-print")
    return found.splitlines()


def test_the_image_serves_the_examples(buildah, checkout, subscriptions):
    # Only Docker's format has a health check.
    options = "--format=docker", "--pull-never", "--build-arg=BASE=localhost/base"
    buildah("bud", *options, "-t", "fetcher", checkout)
    config = json.loads(buildah("inspect", "--type=image", "fetcher"))["Docker"]["config"]
    container = buildah("from", "--pull-never", "fetcher")

    def inside(script, *options):
        return buildah("run", *options, container, "--", "sh", "-ec", script)

    facts = inside("id -u; helm version --short; kustomize version; command -v git ssh || true")
    user, *versions = facts.splitlines()
    assert user == "65532"
    for version, pin in zip(versions, conda.PINNED, strict=True):
        assert pin.partition("==")[2] in version
    inside("python -c 'import lightkube, api.demo.compose'")
    assert sorted(config["Volumes"]) == [f"/{path}" for path in WRITABLE]

    script = SERVE_AND_RESOLVE.format(
        health=shlex.join(config["Healthcheck"]["Test"][1:]),
        serve=shlex.join(config["Entrypoint"] + config["Cmd"]),
    )
    settings = {"HOST": "127.0.0.1", "PORT": programs.free_port(), "TOKEN": "demo-token"}
    variables = [f"--env=FETCHER_{name}={value}" for name, value in settings.items()]
    assert_all_resolved(inside(script, f"--volume={subscriptions}:/mnt:ro", *variables))
    # A read-only root would have refused these writes.
    assert changed_outside_volumes(Path(buildah("mount", container)), subscriptions) == []
