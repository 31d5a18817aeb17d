"""The patterns that decide which files Git ignores, and which attributes a file has.

Each folder has the `Rules` of its parent and those of its own two files. dulwich matches a single
pattern. Its own stacks of them are not used, since they put `core.excludesFile` before
`info/exclude`, and know neither macros such as `binary` nor files that only the index has.
"""

import codecs
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dulwich.attrs import AttributeValue, parse_git_attributes
from dulwich.ignore import Pattern
from dulwich.wildmatch import MalformedPattern

from channels.git.local.config import Config, is_set
from channels.git.local.repository import Repository

Attributes = Mapping[bytes, AttributeValue]

_MACRO = b"[attr]"
_BUILT_IN = b"[attr]binary -diff -merge -text"
_NAME = re.compile(rb"[\w.][\w.-]*")
_TRAILING_SPACES = re.compile(rb"(\\.)| +\Z")
_ODD_SPELLINGS = re.compile(rb"\\(/)|(\\.)|(\*\*)\*+")
_QUOTED = re.compile(rb'\s*"((?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*)"(.*)')


class _Rule(NamedTuple):
    folder: bytes
    """That of the file which has the pattern. It is empty or ends in a slash."""
    pattern: Pattern
    attributes: Attributes

    def matches(self, path: bytes, is_folder: bool) -> bool:
        return self.pattern.matches(path[len(self.folder) :], is_folder)


@dataclass(frozen=True)
class Rules:
    """Paths are from the top of the working copy. In each list, the first rule that fits wins."""

    ignore_case: bool
    ignores: tuple[_Rule, ...] = ()
    attributes: tuple[_Rule, ...] = ()
    overrides: tuple[_Rule, ...] = ()
    """Those of `info/attributes`, which come before every folder's."""
    macros: tuple[tuple[bytes, Attributes], ...] = ()
    sparse: tuple[_Rule, ...] | None = None

    @staticmethod
    def at_top(
        config: Config,
        top: Path,
        repository: Repository | None,
        gitignore: bytes,
        gitattributes: bytes,
    ) -> "Rules":
        """The rules at the top, which has files of this content, with those from outside it."""
        info = repository.common_dir / "info" if repository else None
        sparse = repository.git_dir / "info/sparse-checkout" if repository else None
        rules = Rules(config.flag("core.ignorecase"))
        system = None if is_set("GIT_ATTR_NOSYSTEM") else Path("/etc/gitattributes")
        user_ignores = _content(top / config.user_file("core.excludesfile", "ignore"))
        user_attributes = _content(top / config.user_file("core.attributesfile", "attributes"))
        # Each file overrides those before it.
        ignores = [user_ignores, _content(info and info / "exclude"), gitignore]
        attributes = [_BUILT_IN, _content(system), user_attributes, gitattributes]
        overrides = _content(info and info / "attributes")
        for text in ignores:
            rules = rules.below(b"", text, b"")
        for text in attributes:
            rules = rules.below(b"", b"", text)
        is_sparse = sparse and sparse.is_file() and config.flag("core.sparsecheckout")
        return replace(
            rules,
            overrides=rules._attribute_rules(b"", overrides),
            macros=tuple(macro for text in (*attributes, overrides) for macro in _macros(text)),
            sparse=rules._patterns(b"", _content(sparse)) if is_sparse else None,
        )

    def below(self, folder: bytes, gitignore: bytes, gitattributes: bytes) -> "Rules":
        """The rules within a folder that has files of this content."""
        return replace(
            self,
            ignores=self._patterns(folder, gitignore) + self.ignores,
            attributes=self._attribute_rules(folder, gitattributes) + self.attributes,
        )

    def is_ignored(self, path: bytes, is_folder: bool) -> bool:
        """Whether the path itself is ignored. The caller knows whether a folder above it is."""
        return bool(_verdict(self.ignores, path, is_folder))

    def is_checked_out(self, path: bytes) -> bool:
        """False for a file that is outside the patterns of a sparse checkout."""
        is_folder = False
        while self.sparse is not None and path:
            if (verdict := _verdict(self.sparse, path, is_folder)) is not None:
                return verdict
            path, is_folder = path.rpartition(b"/")[0], True
        return self.sparse is None

    def attributes_of(self, path: bytes) -> Attributes:
        found: dict[bytes, AttributeValue] = {}
        macros = dict(self.macros)

        def fill(given: Attributes) -> None:
            for name, value in reversed(list(given.items())):
                if name not in found:
                    found[name] = value
                    fill(macros.get(name, {}) if value is True else {})

        for rule in (*self.overrides, *self.attributes):
            if rule.matches(path, False):
                fill(rule.attributes)
        return found

    def _patterns(self, folder: bytes, text: bytes) -> tuple[_Rule, ...]:
        lines = (line for line in _split(text) if not line.startswith(b"#"))
        return self._compiled(folder, [(_TRAILING_SPACES.sub(rb"\1", line), {}) for line in lines])

    def _attribute_rules(self, folder: bytes, text: bytes) -> tuple[_Rule, ...]:
        lines = [line for line in _lines(text) if not line[0].startswith((_MACRO, b"!"))]
        return self._compiled(folder, lines)

    def _compiled(self, folder: bytes, lines: list[tuple[bytes, Attributes]]) -> tuple[_Rule, ...]:
        rules = []
        for pattern, attributes in reversed(lines):
            # In Git, a malformed pattern matches nothing.
            with suppress(MalformedPattern):
                compiled = Pattern(_plainly_spelled(pattern), self.ignore_case)
                rules.append(_Rule(folder, compiled, attributes))
        return tuple(rules)


def _verdict(rules: tuple[_Rule, ...], path: bytes, is_folder: bool) -> bool | None:
    return next((rule.pattern.is_exclude for rule in rules if rule.matches(path, is_folder)), None)


def _plainly_spelled(pattern: bytes) -> bytes:
    """dulwich differs from Git on an escaped slash, a third star and a final backslash."""
    if re.sub(rb"\\.", b"", pattern.removesuffix(b"/")).endswith(b"\\"):
        raise MalformedPattern(pattern)
    return _ODD_SPELLINGS.sub(rb"\1\2\3", pattern)


def _split(text: bytes) -> list[bytes]:
    return [line.removesuffix(b"\r") for line in text.removeprefix(codecs.BOM_UTF8).split(b"\n")]


def _lines(text: bytes) -> Iterator[tuple[bytes, Attributes]]:
    """The patterns of an attributes file. dulwich would split a quoted one at its spaces."""
    for line in _split(text):
        quoted = _QUOTED.match(line)
        rest = b"quoted " + quoted[2] if quoted else line
        for pattern, attributes in parse_git_attributes(io.BytesIO(rest)):
            unquoted = quoted[1].decode("unicode_escape").encode("latin-1") if quoted else pattern
            # Git drops the whole line if one of its attributes has an invalid name.
            if all(map(_NAME.fullmatch, attributes)):
                yield unquoted, attributes


def _macros(text: bytes) -> list[tuple[bytes, Attributes]]:
    return [(name[len(_MACRO) :], rest) for name, rest in _lines(text) if name.startswith(_MACRO)]


def _content(path: Path | None) -> bytes:
    return path.read_bytes() if path and path.is_file() else b""
