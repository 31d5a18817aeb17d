"""Rewords the core's messages for `--repo`, whose user wrote no Channel and no Subscription."""

import re

from fetcher.errors import FetcherError
from fetcher.models import Notice

_FLAGS = {
    "the Subscription selects no resources": "no manifests were found",
    ", so a caller would delete them all": "",
    "check its path and filter, or set allowEmpty": "check --path, or give --allow-empty",
    "the Subscription's path": "--path",
    "clusterAdmin, and no current-namespace-scoped annotation": "--cluster-admin, or --namespace",
    "spec.name and spec.packageFilter": "--chart and --version",
    "spec.packageFilter.version": "--version",
    "spec.name": "--chart",
    "the annotation oci-tag": "--ref",
    "the annotation oci-path": "--path",
    "the channel's pathname": "--repo",
    "use a path within it, or a URL": "give --repo a folder that holds both, and add --path",
}
# A login, a certificate authority or a host key can be given only in those objects.
_NEEDS_OBJECTS = re.compile(r"channel's (Secret|ConfigMap)")
_USE_FILES = "; for that, write a Channel and a Subscription, and give them with -f"


def error(original: FetcherError, hint: str) -> FetcherError:
    return type(original)(_reworded(original.detail) + hint)


def warnings(originals: list[Notice]) -> list[Notice]:
    hints = {"NamespaceMoved": "; give --namespace, or --cluster-admin to keep each namespace"}
    return [
        Notice(code=notice.code, message=_reworded(notice.message) + hints.get(notice.code, ""))
        for notice in originals
    ]


def _reworded(message: str) -> str:
    for field, flag in _FLAGS.items():
        message = message.replace(field, flag)
    return message + _USE_FILES if _NEEDS_OBJECTS.search(message) else message
