import pytest

from tests.controller.harness import ADMIN_NAMESPACES
from tests.support.objects import cm

pytestmark = pytest.mark.slow


def test_admin_namespaces_do_not_run_out(site, with_flags, git):
    with_flags("--cluster-name", "edge")
    apps = [site.admin() for _ in range(len(ADMIN_NAMESPACES) + 1)]
    with site.reconciler.killed("--cluster-name", "edge"):
        apps += [site.admin() for _ in ADMIN_NAMESPACES]
    apps += [site.admin() for _ in ADMIN_NAMESPACES]

    repository = git.repository({"a.yaml": cm("a")})
    for app in apps[:: len(ADMIN_NAMESPACES)]:
        app.subscribe(repository).expect()
        request = app.requests[0]
        assert (request["clusterAdmin"], request["cluster"]["name"]) == (True, "edge")
