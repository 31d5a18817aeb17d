"""Records a release: `python -m tests.release.record NAME`, in a checkout of that release.

A record is never edited afterwards. The tests beside this file hold all later code to every one.
"""

import json
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.controller.harness import Front, Reconciler, Site, install_crds
from tests.release import answers, surface
from tests.release.cluster import ADMIN_NAMESPACE, Fleet
from tests.servers.git import GitServer
from tests.servers.kube import Kube
from tests.support.service import Service

RECORDS = Path(__file__).with_name("records")
RELEASES = sorted(folder.name for folder in RECORDS.glob("*"))


def read(release, name):
    return json.loads((RECORDS / release / name).read_text())


def observe_surface(folder):
    """By section, the facts that hold of the code in this checkout."""
    with Service(folder / "service") as service:
        service.refusal({}, "InvalidRequest")  # A counter appears only once it has counted.
        sections = {
            "routes and fields": surface.routes(service.call("GET", "/openapi.json").json()),
            "CRD fields": surface.crds(),
            "error codes": surface.error_codes(),
            "warning codes": answers.warning_codes(service, folder),
            "status reasons": surface.reasons(),
            "commands and flags": surface.commands(),
            "settings": surface.settings(),
            "Python names": surface.python_names(),
            "examples": answers.examples(service, folder),
            "volatile charts": answers.volatile_charts(service),
        }
        observed = {name: surface.as_json(facts) for name, facts in sections.items()}
        exposition = service.call("GET", "/metrics").text
    return observed | {"metrics": surface.as_json(surface.metrics(exposition))}


@contextmanager
def running_fleet(folder):
    """A cluster with a reconciler, a service with an empty cache, and no Subscription yet."""
    with ExitStack() as stack:
        install_crds(kube := stack.enter_context(Kube(folder / "kube")))
        service = stack.enter_context(Service(folder / "service"))
        front, flags = stack.enter_context(Front(service)), ("--admin-namespace", ADMIN_NAMESPACE)
        reconciler = stack.enter_context(Reconciler(folder, kube, front.url, *flags))
        yield Fleet(Site(kube, service, front, reconciler), stack.enter_context(GitServer()))


def main(release):
    with tempfile.TemporaryDirectory() as scratch:
        observed = observe_surface(Path(scratch, "surface"))
        with running_fleet(Path(scratch, "cluster")) as fleet:
            fleet.deploy()
            objects = fleet.snapshot()
    (RECORDS / release).mkdir(parents=True)
    (RECORDS / release / "surface.json").write_text(json.dumps(observed, indent=1) + "\n")
    lines = ",\n".join(map(json.dumps, objects))
    (RECORDS / release / "cluster.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
