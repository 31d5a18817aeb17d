import itertools
import os
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.servers.git import GitServer
from tests.servers.routes import ROUTES, Route, SharedGitea
from tests.support.programs import ROOT
from tests.support.service import Service
from tests.support.sources import KINDS, Source

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

_LONG = (
    "tests/ship/",
    "tests/release/",
    "tests/docs/test_hub_tutorial",
    "tests/controller/hub/test_real_hub",
    "tests/controller/hub/test_set_up",
    "tests/controller/agent/test_hub_addon",
    "tests/controller/agent/test_moves",
    "tests/controller/agent/test_ocm.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Start the longest of the slow files first, so that no worker is left alone with one.

    Some have few tests, but build a wheel or an image, or set up clusters. Of the rest, size tells.
    """
    if config.getoption("markexpr") == "slow":
        sizes = Counter(item.path for item in items)
        items.sort(key=lambda item: (not item.nodeid.startswith(_LONG), -sizes[item.path]))


@pytest.fixture
def start():
    """Enter a server's context until the test ends: `start(GitServer, tls=True)`."""
    with ExitStack() as stack:
        yield lambda server, *args, **options: stack.enter_context(server(*args, **options))


@pytest.fixture
def start_service(start, tmp_path):
    """A service of the test's own, with these settings and an empty cache."""
    folders = (tmp_path / f"service-{number}" for number in itertools.count())
    return lambda **settings: start(Service, next(folders), **settings)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A service that tests share. Its render cache may hold what another test rendered."""
    with Service(tmp_path_factory.mktemp("service"), fetch_attempts=1) as shared:
        yield shared


@pytest.fixture
def git(start):
    return start(GitServer)


@pytest.fixture(params=KINDS)
def source(request, start):
    """Each kind of private source, holding `one`."""
    made = Source(start, request.param)
    made.publish("one")
    return made


@pytest.fixture(scope="module")
def shared_gitea(tmp_path_factory):
    with SharedGitea(tmp_path_factory.mktemp("gitea")) as shared:
        yield shared


@pytest.fixture(
    params=[pytest.param(it, marks=[pytest.mark.slow] if "gitea" in it else []) for it in ROUTES]
)
def start_route(request, start, shared_gitea):
    """Makes a large repository of the given files, on each Git server over each transport."""
    return lambda files: start(Route, request.param, shared_gitea, files)


@pytest.fixture(scope="session")
def offline(tmp_path_factory):
    """A service for made-up URLs. It allows none of them, and could not reach one if it did."""
    env = {"PYTHONPATH": str(ROOT / "tests/support/offline")}
    settings = {"allowed_sources": "http://only.test", "webhook_secret": "s"}
    with Service(tmp_path_factory.mktemp("offline"), env, **settings) as started:
        yield started
