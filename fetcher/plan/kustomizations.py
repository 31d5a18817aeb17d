"""Finds the entries of `packageOverrides` that are for a kustomization, by OCM's rules.

An entry's `packageName` is a folder from the source's root, a file name, or both: `apps/web/`,
`kustomization.yaml` or `apps/web/kustomization.yaml`. With no folder it is for every kustomization.
"""

from fetcher.models import Manifest
from fetcher.plan.ocm import PackageOverrides, Subscription
from fetcher.plan.packages import as_map, maps_in
from fetcher.settings import Settings

_FILE_NAMES = ("", "kustomization", "kustomization.yaml", "kustomization.yml")


def replaced_keys(subscription: Subscription, folder: str, settings: Settings) -> Manifest:
    """The top-level keys to replace in the folder's kustomization file. Later entries win."""
    keys: Manifest = {}
    for entry in subscription.spec.package_overrides:
        item = next((item for item in entry.package_overrides if not item.is_for_chart), None)
        if item and is_for(entry, folder):
            what, value = f"the override of {entry.package_name}", item.value
            is_text = isinstance(value, str)
            for found in (
                maps_in(value.encode(), what, settings) if is_text else [as_map(value, what)]
            ):
                keys |= found
    return keys


def is_for(entry: PackageOverrides, folder: str) -> bool:
    named, slash, file = entry.package_name.rpartition("/")
    # OCM takes any name that begins with the word. With a `path`, such a name means an object.
    has_path = any(item.path for item in entry.package_overrides)
    if file.lower() not in _FILE_NAMES and (has_path or not file.startswith("kustomization")):
        return False
    return not slash or f"{named}/".removeprefix("./").strip("/").casefold() == folder.casefold()
