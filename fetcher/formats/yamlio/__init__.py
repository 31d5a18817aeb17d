"""YAML and JSON as Kubernetes reads them."""

from fetcher.formats.yamlio.reader import decode, load, load_all, numbered
from fetcher.formats.yamlio.writer import dump_all

__all__ = ["decode", "dump_all", "load", "load_all", "numbered"]
