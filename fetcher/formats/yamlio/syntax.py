"""Makes libyaml parse the few things that Go's port of it accepts, and libyaml itself does not.

They are `\'` between double quotes, a colon that ends a word in brackets (`[80:]`), and a comment
that is not UTF-8. Each such character is replaced with a stand-in, and put back in the scalars.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import yaml
from yaml.cyaml import CParser  # type: ignore[attr-defined]  # missing from the stubs

NOT_UTF8 = "the text is not UTF-8; save it as UTF-8"

_BACKSLASH, _COLON, _BAD_BYTE = "\U0010fffb", "\U0010fffc", "\U0010fffd"
_STAND_IN = re.compile(r"[\U0010fffb-\U0010fffd]|\\U0010(?i:fff)")
# An escaped backslash is matched too, so that its second half begins no escape.
_REFUSED = re.compile(r"""\\\\|\\(?=')|(?<![\s"'\[\]{},]):(?=[\[\]{},?])|[\udc80-\udcff]""")
_STAND_INS = {"\\\\": "\\\\", "\\": _BACKSLASH, ":": _COLON}
_CURABLE = ("found unknown escape character", "found unexpected ':'", NOT_UTF8)
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


class Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.next_event: Callable[[], Any] = CParser(text).get_event

    def has_comma_in_tag(self, event: Any) -> bool:
        """In `[!!null, a]`, Go takes `!!null,` for the tag of `a`, and so loses an item."""
        line, end = self._lines[event.end_mark.line], event.end_mark.column
        if event.style or line[end : end + 1] != ",":
            return False
        return "!" in line[line.rfind(" ", 0, end) + 1 : end]

    @cached_property
    def _lines(self) -> list[str]:
        return _LINE_BREAK.split(self.text)


class LenientParser(Parser):
    """It is slower, and so only for text that `Parser` refuses. Bad bytes are surrogates."""

    def __init__(self, text: str) -> None:
        super().__init__(_REFUSED.sub(lambda found: _STAND_INS.get(found[0], _BAD_BYTE), text))
        self._next_replaced, self.next_event = self.next_event, self._next_restored

    @staticmethod
    def can_help(text: str, error: str) -> bool:
        is_curable = any(cause in error for cause in _CURABLE)
        return is_curable and "\0" not in text and not _STAND_IN.search(text)

    def _next_restored(self) -> Any:
        event = self._next_replaced()
        if type(event) is yaml.ScalarEvent:
            if _BAD_BYTE in event.value:
                raise yaml.MarkedYAMLError(problem=NOT_UTF8, problem_mark=self._bad_line(event))
            backslash = "" if event.style == '"' else "\\"
            event.value = event.value.replace(_BACKSLASH, backslash).replace(_COLON, ":")
        return event

    def _bad_line(self, event: Any) -> yaml.Mark:
        lines = range(event.start_mark.line, event.end_mark.line + 1)
        line = next(number for number in lines if _BAD_BYTE in self._lines[number])
        return yaml.Mark("", 0, line, 0, None, 0)
