"""Writes YAML that kubectl reads back unchanged."""

from collections.abc import Iterable
from typing import Any

import yaml

from fetcher.formats.yamlio.scalars import STANDARD_TAG, Timestamp, plain_value


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None
    if not text.replace("\n", "").isprintable() or not isinstance(plain_value(text), str):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar(f"{STANDARD_TAG}str", text, style)


def _represent_timestamp(dumper: _Dumper, text: Timestamp) -> yaml.ScalarNode:
    return dumper.represent_scalar(f"{STANDARD_TAG}timestamp", str(text))


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(Timestamp, _represent_timestamp)


def dump_all(documents: Iterable[Any], *, sort_keys: bool = False) -> str:
    return yaml.dump_all(
        documents,
        Dumper=_Dumper,
        sort_keys=sort_keys,
        allow_unicode=True,
        explicit_start=True,
        width=1 << 30,
    )
