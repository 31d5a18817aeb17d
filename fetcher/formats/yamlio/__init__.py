"""YAML and JSON as Kubernetes reads them."""

from fetcher.formats.yamlio.reader import (
    file_text,
    load,
    load_all,
    load_first,
    load_plugin_configs,
    numbered,
)
from fetcher.formats.yamlio.writer import dump_all

__all__ = [
    "dump_all",
    "file_text",
    "load",
    "load_all",
    "load_first",
    "load_plugin_configs",
    "numbered",
]
