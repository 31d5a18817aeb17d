"""Turns the bytes of users' files into text. No other module knows of byte order marks (BOMs)."""

import codecs

import webencodings


def decode(content: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, or UTF-16 where a BOM says so, as kubectl does. The BOM is dropped."""
    return webencodings.decode(content, webencodings.UTF8, errors)[0]


def without_bom(content: bytes) -> bytes:
    """Drops a UTF-8 BOM and decodes nothing, as Helm does with every file of a chart."""
    return content.removeprefix(codecs.BOM_UTF8)


def without_inner_boms(text: str) -> str:
    """Drops the BOMs that `cat a.yaml b.yaml` leaves at the start of a line."""
    return text.replace("\n\ufeff", "\n")


def encodable(text: str) -> str:
    """Escapes the surrogates of a file name that is not UTF-8, since JSON cannot carry them."""
    return text.encode(errors="backslashreplace").decode()
