import resource
from resource import RLIM_INFINITY as UNLIMITED

import pytest

from api.open_files import raise_open_file_limit


@pytest.mark.parametrize(
    ("limits", "changes"),
    [
        ((1024, 4096), [(4096, 4096)]),
        ((1024, 1 << 20), [(1 << 20, 1 << 20)]),
        ((1024, UNLIMITED), [(65536, UNLIMITED)]),
        ((4096, 4096), []),
        ((100_000, UNLIMITED), []),
        ((UNLIMITED, UNLIMITED), []),
    ],
)
def test_the_soft_limit_is_raised_and_never_lowered(monkeypatch, limits, changes):
    made = []
    monkeypatch.setattr(resource, "getrlimit", lambda which: limits)
    monkeypatch.setattr(resource, "setrlimit", lambda which, new: made.append(new))
    raise_open_file_limit()
    assert made == changes


@pytest.mark.parametrize("error", [ValueError, OSError])
def test_a_refusal_is_ignored(monkeypatch, error):
    def refuse(which, new):
        raise error

    monkeypatch.setattr(resource, "getrlimit", lambda which: (1024, 4096))
    monkeypatch.setattr(resource, "setrlimit", refuse)
    raise_open_file_limit()
