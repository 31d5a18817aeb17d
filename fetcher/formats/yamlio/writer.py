"""Writes YAML that kubectl reads back unchanged."""

from collections.abc import Iterable
from typing import Any

import yaml

from fetcher.formats.yamlio.scalars import plain_value


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _reads_as_text(text: str) -> bool:
    try:
        return isinstance(plain_value(text), str)
    except ValueError:
        return False


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None
    if not text.replace("\n", "").isprintable() or not _reads_as_text(text):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def dump_all(documents: Iterable[Any], *, sort_keys: bool = False) -> str:
    return yaml.dump_all(
        documents,
        Dumper=_Dumper,
        sort_keys=sort_keys,
        allow_unicode=True,
        explicit_start=True,
        width=1 << 30,
    )
