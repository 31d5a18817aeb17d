"""Parses versions and constraints as Helm does (Masterminds/semver 3), quirks included."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fetcher.errors import InvalidRequest

_MAX_VERSION_LENGTH = 256
_MAX_CONSTRAINT_LENGTH = 512
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SUFFIXES = rf"(?:-({_LABELS}))?(?:\+{_LABELS})?"
_VERSION = re.compile(rf"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?{_SUFFIXES}")
_PART = r"[0-9xX*]+"
_PATTERN = rf"v?({_PART}(?:\.{_PART}){{0,2}}){_SUFFIXES}"
_TERM = re.compile(rf"(!=|>=|=>|<=|=<|~>|[=><~^]?)\s*{_PATTERN}(?:\s*,\s*(?=\S)|\s+|\Z)")
_HYPHEN_RANGE = re.compile(rf"(?P<low>{_PATTERN})\s+-\s+(?P<high>{_PATTERN})")
_SPELLINGS = {"": "=", "=>": ">=", "=<": "<=", "~>": "~"}


@dataclass(frozen=True, order=True, slots=True)
class Version:
    """A version, ordered by semver precedence. A leading `v` and build metadata are ignored."""

    numbers: tuple[int, ...]
    stable: bool
    labels: tuple[tuple[bool, int, str], ...] = field(repr=False)
    """The pre-release's parts. Numeric ones sort first, by value."""

    @classmethod
    def parse(cls, text: str) -> "Version | None":
        found = _VERSION.fullmatch(text) if len(text) <= _MAX_VERSION_LENGTH else None
        if found is None:
            return None
        numbers = tuple(int(part or 0) for part in found.group(1, 2, 3))
        parts = found[4].split(".") if found[4] else []
        if max(numbers) >= 1 << 64 or any(re.fullmatch("0[0-9]+", part) for part in parts):
            return None
        labels = ((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
        return cls(numbers, not parts, tuple(labels))


@dataclass(frozen=True)
class _Term:
    operator: str
    bound: Version
    given: int
    """How many numbers the term gives before a wildcard or its end: 2 for `1.2.x` and `1.2`."""

    @classmethod
    def parse(cls, operator: str, pattern: str, prerelease: str | None) -> "_Term":
        parts = [*pattern.split("."), "x"]
        given = next(index for index, part in enumerate(parts) if part in ("x", "X", "*"))
        numbers = ".".join(parts[:given]) or "0"
        bound = Version.parse(f"{numbers}-{prerelease}" if prerelease else numbers)
        if bound is None:
            raise ValueError(f"{pattern!r} is not a version")
        return cls(_SPELLINGS.get(operator, operator), bound, given)

    def matches(self, version: Version) -> bool:
        partial = self.given in (1, 2)
        ours, theirs = self.bound.numbers[: self.given], version.numbers[: self.given]
        match self.operator:
            case "=" if self.given == 3:
                return version == self.bound
            case "!=":
                return self._differs(version)
            case ">":
                return theirs > ours if partial else version > self.bound
            case "<":
                return version < self.bound
            case "<=" if self.given == 3:
                return version <= self.bound
            case "<=":
                return theirs <= ours if partial else version.numbers[:2] == (0, 0)
        fixed = self._fixed_numbers()
        return version >= self.bound and version.numbers[:fixed] == self.bound.numbers[:fixed]

    def _differs(self, version: Version) -> bool:
        if self.given not in (1, 2):
            return version != self.bound
        if version.numbers[: self.given] != self.bound.numbers[: self.given]:
            return True
        return self.given == 2 and version.labels != self.bound.labels

    def _fixed_numbers(self) -> int:
        """How many leading numbers a version at or above the bound must share with it."""
        major, minor, _ = self.bound.numbers
        if self.operator == ">=":
            return 0
        if self.operator == "^":
            return 1 if major or self.given == 1 else 2 if minor or self.given == 2 else 3
        if self.given == 3 and not any(self.bound.numbers):
            return 0
        return min(self.given, 2)


class Constraint:
    """A version constraint such as `^1.2 || >=3`. Raises ValueError if the text is not valid."""

    def __init__(self, text: str) -> None:
        if len(text) > _MAX_CONSTRAINT_LENGTH:
            raise ValueError(f"it is longer than {_MAX_CONSTRAINT_LENGTH} characters")
        text = _HYPHEN_RANGE.sub(r">=\g<low>, <=\g<high>", text)
        self._choices = [_terms(choice.strip()) for choice in text.split("||")]

    def allows(self, version: Version) -> bool:
        """Whether the version matches. A pre-release matches only an alternative that has one."""
        return any(
            (version.stable or not all(term.bound.stable for term in terms))
            and all(term.matches(version) for term in terms)
            for terms in self._choices
        )


def _terms(text: str) -> list[_Term]:
    terms: list[_Term] = []
    position = 0
    while position < len(text) or not terms:
        found = _TERM.match(text, position)
        if found is None:
            raise ValueError(f"it cannot be read at {text[position:]!r}")
        terms.append(_Term.parse(found[1], found[2], found[3]))
        position = found.end()
    return terms


def best(versions: Iterable[str], constraint: str) -> str | None:
    """Pick a version as Helm does: the one spelled like the constraint, else the highest allowed.

    With no constraint, pick the highest stable version, or the only version. If several are equal,
    the first wins.
    """
    constraint = constraint.strip()
    try:
        wanted = Constraint(constraint or "*")
    except ValueError as error:
        raise InvalidRequest(
            f"{constraint[:80]!r} is not a Helm version constraint: {error}; write one such as "
            "1.2.3, ^1.2 or '>=1.0.0 <2.0.0'"
        ) from None
    parsed = {text: version for text in versions if (version := Version.parse(text))}
    if constraint in parsed:
        return constraint
    if not constraint and len(parsed) == 1:
        return next(iter(parsed))
    allowed = (text for text, version in parsed.items() if wanted.allows(version))
    return max(allowed, key=parsed.__getitem__, default=None)


def highest(texts: Iterable[str]) -> list[str]:
    """The few highest versions among these texts, for a message."""
    parsed = {text: version for text in texts if (version := Version.parse(text))}
    return sorted(parsed, key=parsed.__getitem__, reverse=True)[:5]
