"""The fields that name files, and how to find them as Go does: in any letter case."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

Use = Literal["resource", "component", "plugin", "yaml", "patch", "data", "keyed data"]
"""`yaml` is a file of documents, `patch` that or the text itself, `data` any file."""

_GENERATOR: dict[str, Use] = {"files.*": "keyed data", "envs.*": "data", "env": "data"}

KUSTOMIZATION: dict[str, Use] = {
    "resources.*": "resource",
    "bases.*": "resource",
    "components.*": "component",
    "generators.*": "plugin",
    "transformers.*": "plugin",
    "validators.*": "plugin",
    "crds.*": "yaml",
    "configurations.*": "yaml",
    "openapi.path": "yaml",
    "patches.*.path": "yaml",
    "patchesJson6902.*.path": "yaml",
    "patchesStrategicMerge.*": "patch",
    "replacements.*.path": "yaml",
    **{f"configMapGenerator.*.{name}": use for name, use in _GENERATOR.items()},
    **{f"secretGenerator.*.{name}": use for name, use in _GENERATOR.items()},
}

PLUGINS: dict[str, dict[str, Use]] = {
    "ConfigMapGenerator": _GENERATOR,
    "SecretGenerator": _GENERATOR,
    "PatchTransformer": {"path": "yaml"},
    "PatchJson6902Transformer": {"path": "yaml"},
    "PatchStrategicMergeTransformer": {"paths.*": "patch"},
    "ReplacementTransformer": {"replacements.*.path": "yaml"},
    "ValueAddTransformer": {"targetFilePath": "yaml"},
}


def rewrite(node: Any, field: str, change: Callable[[str], str]) -> None:
    """Replace each text at a dotted field, where `*` is every item of a list."""
    step, _, rest = field.partition(".")
    for key in list(_keys(node, step)):
        if rest:
            rewrite(node[key], rest, change)
        elif isinstance(node[key], str) and node[key]:
            node[key] = change(node[key])


def pop_field(node: dict[str, Any], name: str) -> Any:
    """Remove a field in all its spellings, and give its value."""
    values = [node.pop(key) for key in sorted(_keys(node, name))]
    return values[-1] if values else None


def is_inline(text: str) -> bool:
    return "\n" in text or text.lstrip().startswith("{")


def _keys(node: Any, step: str) -> Iterator[Any]:
    if step == "*":
        yield from range(len(node)) if isinstance(node, list) else ()
    elif isinstance(node, dict):
        yield from (key for key in node if key.casefold() == step.casefold())
