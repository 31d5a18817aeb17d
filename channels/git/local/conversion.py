"""What Git does to a file's content when it adds the file, as gitattributes(5) describes.

Line endings, `ident` and Git LFS are done here. Any other filter is a program, and another encoding
needs iconv's exact tables, so a file that needs either is refused. dulwich's filters are not used,
since they run programs, and tell text from binary by other rules than Git's.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from channels.git.local.config import Config
from channels.git.local.rules import Attributes

_IDENT = re.compile(rb"\$Id:[^$\n]*\$")
_UNPRINTABLE = bytes({*range(32), 127} - set(b"\b\t\n\f\r\x1b"))


@dataclass(frozen=True)
class Conversion:
    obstacle: str
    """Why the file cannot be converted here. It continues a sentence about the file."""
    is_lfs: bool
    line_endings: Literal["keep", "convert", "convert if text"]
    has_ident: bool

    @staticmethod
    def of(attributes: Attributes, config: Config) -> "Conversion":
        name = attributes.get(b"filter")
        driver = name.decode(errors="replace") if isinstance(name, bytes) else ""
        # Git passes over a filter that the configuration does not define.
        is_defined = any(config.get(f"filter.{driver}.{key}") for key in ("clean", "process"))
        is_filtered = is_defined or config.flag(f"filter.{driver}.required")
        is_lfs = is_filtered and driver == "lfs"
        is_lfs = is_lfs and not any(config.subsections(r"lfs\.extension", "clean"))
        encoding, obstacle = attributes.get(b"working-tree-encoding"), ""
        if is_filtered and not is_lfs:
            obstacle = f"needs the filter {driver}, which is a program that is not run"
        elif isinstance(encoding, bytes) and encoding.lower() not in (b"", b"utf-8", b"utf8"):
            obstacle = "has a working-tree-encoding, which only Git converts"
        has_ident = attributes.get(b"ident") is True
        return Conversion(obstacle, is_lfs, _line_endings(attributes, config), has_ident)

    def apply(self, content: bytes, staged: Callable[[], bytes]) -> bytes:
        """Convert all but LFS. `staged` gives what the index has for the file."""
        # When Git has to guess, it leaves alone a file that was committed with CRLF.
        is_guess = self.line_endings == "convert if text"
        if self.line_endings == "convert" or (
            is_guess and _is_crlf_text(content) and not _is_crlf_text(staged())
        ):
            content = content.replace(b"\r\n", b"\n")
        return _IDENT.sub(b"$Id$", content) if self.has_ident else content

    def may_change(self, piece: bytes) -> bool:
        """Whether `apply` might change a file of which this is a piece."""
        return self.has_ident or (self.line_endings != "keep" and b"\r" in piece)


def _line_endings(
    attributes: Attributes, config: Config
) -> Literal["keep", "convert", "convert if text"]:
    given = (attributes.get(name) for name in (b"text", b"crlf"))
    text = next((value for value in given if value in (True, False, b"input", b"auto")), None)
    if text is False:
        return "keep"
    if text == b"auto":
        return "convert if text"
    if text or attributes.get(b"eol") in (b"lf", b"crlf"):
        return "convert"
    return "convert if text" if config.flag("core.autocrlf") else "keep"


def _is_crlf_text(content: bytes) -> bool:
    """Git takes for text what has no zero byte, no lone CR, and few control characters."""
    returns = content.count(b"\r")
    if not returns or b"\0" in content or returns != content.count(b"\r\n"):
        return False
    others = len(content.translate(None, _UNPRINTABLE))
    unprintable = len(content) - others - content.endswith(b"\x1a")
    return (others - returns - content.count(b"\n")) >> 7 >= unprintable
