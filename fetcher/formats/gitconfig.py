"""Reads Git's configuration files that a repository holds, such as .gitmodules and .lfsconfig."""

import io
from typing import TYPE_CHECKING

from fetcher.errors import InvalidManifest

if TYPE_CHECKING:
    from dulwich.config import CaseInsensitiveOrderedMultiDict

Section = tuple[tuple[bytes, ...], "CaseInsensitiveOrderedMultiDict[bytes, bytes]"]
"""A section's name in lower case, followed by any subsection's, and then its settings."""


def sections(content: bytes, shown: str) -> list[Section]:
    # dulwich is imported late, since many installations never meet such a file.
    from dulwich.config import ConfigFile

    try:
        config = ConfigFile.from_file(io.BytesIO(content), expand_includes=False)
    except (ValueError, IndexError):
        raise InvalidManifest(f"{shown} is not a valid Git configuration file") from None
    # dulwich keeps a section's spelling, whereas Git ignores its case.
    return [((name[0].lower(), *name[1:]), config[name]) for name in config.sections()]
