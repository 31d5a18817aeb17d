"""Reads the configs that `generators`, `transformers` and `validators` name."""

from collections.abc import Iterator
from typing import Any

from fetcher.formats import yamlio
from fetcher.render.kustomize.staging import Folder


def read_configs(owner: Folder, content: bytes, name: str) -> list[dict[str, Any]]:
    """Parse a file of plugin configs, and refuse any that is not for a built-in plugin."""
    configs = list(_flattened(yamlio.load_plugin_configs(content, name, owner.reader.settings)))
    for config in configs:
        if not isinstance(config, dict) or not isinstance(config.get("kind"), str):
            raise owner.error(f"{name} contains a document that is not a plugin config")
        if config.get("apiVersion") != "builtin":
            raise owner.error(
                f"{name} asks for the plugin {config['kind']} ({config.get('apiVersion')}), and "
                "exec and container plugins never run here; commit the plugin's output instead"
            )
    return configs


def _flattened(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        if is_list and isinstance(document.get("items", ""), list | None):
            yield from _flattened(document["items"] or [])
        elif document not in (None, {}):
            yield document
