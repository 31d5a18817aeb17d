"""Types YAML scalars as Kubernetes does, which follows neither YAML 1.1 nor 1.2."""

import base64
import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
} | {"": None}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TAG = "tag:yaml.org,2002:"
_TAG_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


def plain_value(text: str) -> Scalar:
    """The value of an unquoted scalar. Raises ValueError for infinity and NaN, which JSON lacks.

    A whole float such as `1.0` stays a float here; `json_number` converts it.
    """
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError("infinity and NaN cannot be stored; quote the value")
    digits = text if text[0] == "." else text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if integer[2] else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return text


def tagged_value(tag: str, text: str) -> Scalar:
    name = tag.removeprefix(_TAG)
    if name == "binary":
        return base64.b64decode(text).decode(errors="replace")
    if name not in _TAG_TYPES:
        return text
    value = plain_value(text)
    if type(value) not in _TAG_TYPES[name]:
        raise ValueError(f"the value is not a valid !!{name}")
    return value


def json_number(number: int | float) -> int | float:
    """Whole numbers that fit 64 bits are integers, and all others are floats."""
    return int(number) if -(2**63) <= number < 2**63 and number == int(number) else float(number)


def key_text(key: object) -> str:
    """Convert a map's key to the string that Kubernetes would use."""
    if isinstance(key, bool):
        return str(key).lower()
    if isinstance(key, float):
        return _shortest_float32(key)
    if isinstance(key, str | int):
        return str(key)
    raise ValueError("a key must be a string or a number")


def _shortest_float32(number: float) -> str:
    """Go's `FormatFloat(number, 'g', -1, 32)`."""
    if abs(number) > 3.4e38:
        raise ValueError("the key is too large a number; quote it")
    candidates = (f"{number:.{digits}e}" for digits in range(17))
    text = next(c for c in candidates if struct.pack("f", float(c)) == struct.pack("f", number))
    return f"{Decimal(text):f}" if -4 <= int(text.partition("e")[2]) < 6 else text
