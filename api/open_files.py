"""Raises the limit on open files, for the service and the reconciler."""

import resource
from contextlib import suppress

_FILES_IF_UNLIMITED = 65536


def raise_open_file_limit() -> None:
    """Raise the soft limit on open files to the hard limit, or to 65,536 if there is none.

    Each long poll keeps a connection open, and the usual soft limit is only 1,024. The limit is
    never lowered, and it stays as it is if the system refuses the change.
    """
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _FILES_IF_UNLIMITED if hard == resource.RLIM_INFINITY else hard
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
