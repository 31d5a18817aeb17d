"""Flattens a result into the one list of objects that `kubectl apply` takes."""

from fetcher.models import Manifest, Result

_FIRST = ("Namespace", "CustomResourceDefinition")


def install_order(result: Result) -> list[Manifest]:
    """Namespaces and CRDs first, then pre-install hooks, the rest, and post-install hooks."""
    resources = [resource.manifest for resource in result.resources]
    first = [item for item in resources if item["kind"] in _FIRST]
    rest = [item for item in resources if item["kind"] not in _FIRST]
    before = [hook for hook in result.hooks if "pre-install" in hook.events]
    after = [hook for hook in result.hooks if "post-install" in hook.events and hook not in before]
    return [*first, *(h.manifest for h in before), *rest, *(h.manifest for h in after)]
