"""Finds the entries of `packageOverrides` that are for a kustomization, by OCM's rules.

An entry's `packageName` is a folder from the source's root, a file name, or both: `apps/web/`,
`kustomization.yaml` or `apps/web/kustomization.yaml`. With no folder it is for every kustomization.
"""

from collections.abc import Iterator

from fetcher.models import Manifest
from fetcher.plan.ocm import Override, PackageOverrides, Subscription
from fetcher.plan.packages import as_map, maps_in
from fetcher.settings import Settings

_FILE_NAMES = ("", "kustomization", "kustomization.yaml", "kustomization.yml")


def overrides_for(subscription: Subscription, folder: str) -> Iterator[tuple[str, Override]]:
    """The first item of each entry for the kustomization in `folder`, with the entry's name."""
    for entry in subscription.spec.package_overrides:
        item = next((item for item in entry.package_overrides if not item.names_values), None)
        if item and _is_for(entry, item, folder):
            yield entry.package_name, item


def replaced_keys(subscription: Subscription, folder: str, settings: Settings) -> Manifest:
    """The top-level keys to replace in the folder's kustomization file. Later entries win."""
    keys: Manifest = {}
    for name, item in overrides_for(subscription, folder):
        what, value = f"the override of {name}", item.value
        is_text = isinstance(value, str)
        for found in maps_in(value.encode(), what, settings) if is_text else [as_map(value, what)]:
            keys |= found
    return keys


def _is_for(entry: PackageOverrides, item: Override, folder: str) -> bool:
    named, slash, file = entry.package_name.rpartition("/")
    # OCM takes any name that begins with the word. With a `path`, such a name means an object.
    if file.lower() not in _FILE_NAMES and (item.path or not file.startswith("kustomization")):
        return False
    return not slash or f"{named}/".removeprefix("./").strip("/").casefold() == folder.casefold()
