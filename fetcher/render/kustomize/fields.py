"""Lists the fields of kustomizations and plugin configs that refer to files.

Field names are matched in any letter case, as Go's JSON decoder matches them.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal

Use = Literal["resource", "component", "plugin", "yaml", "patch", "data", "keyed data"]
"""What a field refers to.

`yaml` is a file of YAML documents, `patch` is such a file or an inline patch, `data` is any file,
and `keyed data` is a generator's `key=path`.
"""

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
    """Apply `change` to each string at a dotted path, in which `*` means every item of a list."""
    step, _, rest = field.partition(".")
    for key in list(_keys(node, step)):
        if rest:
            rewrite(node[key], rest, change)
        elif isinstance(node[key], str) and node[key]:
            node[key] = change(node[key])


def pop_field(node: dict[str, Any], name: str) -> Any:
    """Remove a field in all its letter cases, and return its value."""
    values = [node.pop(key) for key in sorted(_keys(node, name))]
    return values[-1] if values else None


def is_inline(text: str) -> bool:
    return "\n" in text or text.lstrip().startswith(("{", "#"))


def _keys(node: Any, step: str) -> Iterator[Any]:
    if step == "*":
        yield from range(len(node)) if isinstance(node, list) else ()
    elif isinstance(node, dict):
        yield from (key for key in node if key.casefold() == step.casefold())
