"""Reads the configs that `generators`, `transformers` and `validators` name."""

from collections.abc import Iterator
from typing import Any

from fetcher.formats import yamlio
from fetcher.render.kustomize.staging import Folder


def read_configs(owner: Folder, content: bytes, name: str) -> list[dict[str, Any]]:
    """Parse a file of plugin configs, and refuse any that is not for a built-in plugin."""
    settings = owner.reader.settings
    typed, texts = (yamlio.load_all(content, name, settings, text=text) for text in (False, True))
    configs = list(_flattened(_as_yaml_1_2(typed, texts)))
    for config in configs:
        if not isinstance(config, dict) or not isinstance(config.get("kind"), str):
            raise owner.error(f"{name} contains a document that is not a plugin config")
        if config.get("apiVersion") != "builtin":
            raise owner.error(
                f"{name} asks for the plugin {config['kind']} ({config.get('apiVersion')}), and "
                "exec and container plugins never run here; commit the plugin's output instead"
            )
    return configs


def _as_yaml_1_2(typed: Any, text: Any) -> Any:
    """Turn `yes`, `on` and the like back into strings, as kustomize does in plugin configs."""
    if isinstance(typed, dict) and len(typed) == len(text):
        return dict(zip(typed, map(_as_yaml_1_2, typed.values(), text.values()), strict=True))
    if isinstance(typed, list):
        return list(map(_as_yaml_1_2, typed, text))
    return text if isinstance(typed, bool) and str(text).lower() != str(typed).lower() else typed


def _flattened(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        if is_list and isinstance(document.get("items"), list):
            yield from _flattened(document["items"])
        else:
            yield document
