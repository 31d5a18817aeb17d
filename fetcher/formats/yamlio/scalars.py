"""Types YAML scalars as Kubernetes does, which follows neither YAML 1.1 nor 1.2."""

import base64
import math
import re
from ctypes import c_float
from datetime import datetime
from decimal import Decimal

Scalar = str | int | float | bool | None

STANDARD_TAG = "tag:yaml.org,2002:"
NULLS = ("", "~", "null", "Null", "NULL")

_WORDS: dict[str, Scalar] = {
    **{
        spelling: value
        for words, value in (("y yes on true", True), ("n no off false", False))
        for word in words.split()
        for spelling in (word, word.capitalize(), word.upper())
    },
    **{f"{s}.{word}": float(s + word) for s in ("", "+", "-") for word in ("inf", "Inf", "INF")},
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **dict.fromkeys(NULLS),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_SIGN_AFTER_PREFIX = re.compile(r"0b([-+])([01]+)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_BETWEEN_DIGITS = re.compile(r"(?<=[0-9])_(?=[0-9])")
_TIMESTAMP = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)"
    r"(?:(?:([Tt])| +)(\d\d?):(\d\d?):(\d\d?)(?:[.,]\d+)?(?(4)(?:Z|[-+]\d\d:\d\d)))?",
    re.ASCII,
)
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_TAG_TYPES = {"int": int, "float": float, "bool": bool, "null": type(None)}


def plain_value(text: str) -> Scalar:
    """The value of an unquoted scalar. It may be infinity or NaN, which JSON lacks.

    A whole float such as `1.0` stays a float here; `json_number` converts it.
    """
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = _BETWEEN_DIGITS.sub("", text) if text[0] == "." else text.replace("_", "")
    if digits[:2] == "0b" and (signed := _SIGN_AFTER_PREFIX.fullmatch(digits)):
        digits = f"{signed[1]}0b{signed[2]}"
    if integer := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if integer[2] else 0)
        if -(2**63) <= number < (2**63 if digits[0] == "+" else 2**64):
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return text


class Timestamp(str):
    """A date with no quotes. kustomize reformats those, so it is written back with none."""

    __slots__ = ()


def kustomize_value(text: str) -> Scalar:
    """Like `plain_value`, but only `true` and `false` are booleans."""
    value = plain_value(text)
    if isinstance(value, bool) and text.lower() not in ("true", "false"):
        return text
    return Timestamp(text) if _is_timestamp(text) else value


def tagged_value(tag: str, text: str) -> Scalar:
    """The value of a scalar with a tag. Any tag that Kubernetes does not know means text."""
    name = tag.removeprefix(STANDARD_TAG) if tag.startswith(STANDARD_TAG) else ""
    if name == "binary":
        if _BASE64.fullmatch(encoded := text.replace("\n", "").replace("\r", "")):
            # Go replaces each bad byte, where Python would replace a broken sequence as a whole.
            decoded = base64.b64decode(encoded).decode(errors="surrogateescape")
            return _BAD_BYTE.sub("\ufffd", decoded)
    elif name in _TAG_TYPES:
        value = plain_value(text)
        if name == "float" and type(value) is int and value < 2**63:
            return float(value)
        if type(value) is _TAG_TYPES[name]:
            return value
    elif name != "timestamp" or _is_timestamp(text):
        return text
    raise ValueError(f"the value is not a valid !!{name}")


def _is_timestamp(text: str) -> bool:
    if not (found := _TIMESTAMP.fullmatch(text)):
        return False
    year, month, day, hour, minute, second = (int(n or 0) for n in found.group(1, 2, 3, 5, 6, 7))
    try:
        datetime(year or 400, month, day, hour, minute, second)  # Python has no year 0.
    except ValueError:
        return False
    return True


def json_number(number: int | float) -> int | float:
    """Whole numbers that fit 64 bits are integers, and all others are floats."""
    if type(number) is float and 2**53 < abs(number) <= 2**63:
        # Go writes the shortest digits that identify the float, and fills up with zeros.
        number = int(Decimal(repr(number)))
    return int(number) if -(2**63) <= number < 2**63 and number == int(number) else float(number)


def key_text(key: Scalar) -> str | None:
    """Convert a map's key to the string that Kubernetes would use, or None if it has none."""
    if isinstance(key, bool):
        return str(key).lower()
    if isinstance(key, float):
        return _shortest_float32(c_float(key).value)
    return None if key is None or (isinstance(key, int) and key >= 2**63) else str(key)


def _shortest_float32(number: float) -> str:
    """Go's `FormatFloat(number, 'g', -1, 32)`, with YAML's names for infinity and NaN."""
    if not math.isfinite(number):
        return str(number).replace("inf", ".inf").replace("nan", ".nan")
    candidates = (f"{number:.{digits}e}" for digits in range(17))
    text = next(c for c in candidates if c_float(float(c)).value == number)
    return f"{Decimal(text):f}" if -4 <= int(text.partition("e")[2]) < 6 else text
