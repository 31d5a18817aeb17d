"""Turns the bytes of users' files into text, and is the one place that matches their BOMs."""

import codecs

import webencodings


def decode(content: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 where a BOM says so, as kubectl does. The BOM is dropped."""
    return webencodings.decode(content, webencodings.UTF8, errors)[0]


def has_bom(content: bytes) -> bool:
    return content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def without_bom(content: bytes) -> bytes:
    """Drop a UTF-8 BOM and decode nothing, as Helm does with every file of a chart."""
    return content.removeprefix(codecs.BOM_UTF8)


def without_inner_boms(text: str) -> str:
    """Drop the BOMs that `cat a.yaml b.yaml` leaves at the start of a line."""
    return text.replace("\n\ufeff", "\n")


def encodable(text: str) -> str:
    """Escape the surrogates of a file name that is not UTF-8, since JSON cannot carry them."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str, keep: str = "") -> str:
    """Escape control characters and line breaks, but those in `keep`, so that text stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
