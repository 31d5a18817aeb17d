"""Looks up the commit that a selector names."""

import re
from collections.abc import Callable

from channels.git.objects import OBJECT_ID
from channels.git.protocol import Ref, RefFilter, Remote
from fetcher.backend import Selector, Source
from fetcher.errors import InvalidRequest, RevisionNotFound
from fetcher.formats.semver import Constraint, Version, highest

TAGS = "refs/tags/"
_DIGITS = re.compile(r"[0-9a-f]{4,64}")
# With fewer digits, the name of a deleted tag such as `2024` could well match some commit.
_DIGITS_IN_REF = re.compile(r"[0-9a-f]{7,64}")
_REF_NAME = re.compile(r"[^\x00-\x20\x7f\ud800-\udfff]{1,1000}(?<!/)")
_SHOWN_MATCHES = 5

Search = Callable[[str], list[str]]
"""Lists the commits that an abbreviated id may stand for."""


def select(remote: Remote, source: Source, selector: Selector, search: Search) -> Ref:
    loose = "" if selector.tag or selector.branch else selector.ref.lower()
    if selector.commit or OBJECT_ID.fullmatch(loose):
        return _commit(remote, source, selector.commit or loose, search)
    if selector.tag_range and not selector.tag:
        return _highest_tag(remote, source, selector.tag_range)
    described, names = _candidates(selector)
    if not all(map(_REF_NAME.fullmatch, names)):
        raise InvalidRequest(f"the {described} is not a valid Git ref name")
    refs = remote.refs(RefFilter(names))
    for name in names:
        if name in refs:
            return refs[name]
    if _DIGITS_IN_REF.fullmatch(loose):
        return _abbreviated(source, loose, search, "branch, tag or commit")
    raise RevisionNotFound(f"{source} has no {described}; {_hint(selector)}")


def _highest_tag(remote: Remote, source: Source, constraint: str) -> Ref:
    refs = remote.refs(RefFilter((TAGS,)))
    wanted, ranks = Constraint(constraint), {}
    # A bare number is a date, a build, or a name like `v1` that moves, and no version.
    tags = [name.removeprefix(TAGS) for name in sorted(refs) if "." in name]
    for tag in tags:
        if (version := Version.parse(tag)) and wanted.allows(version):
            # Of equal versions, `v1.2` is the one that may move.
            ranks[tag] = version, tag == constraint, tag.partition("-")[0].count(".")
    if ranks:
        return refs[TAGS + max(ranks, key=ranks.__getitem__)]
    listed = ", ".join(highest(tags))
    hint = f"the highest are {listed}" if listed else "none of its tags is a version like v1.2.3"
    raise RevisionNotFound(f"{source} has no tag in the git-tag-range {constraint!r}; {hint}")


def _commit(remote: Remote, source: Source, text: str, search: Search) -> Ref:
    digits = text.lower()
    if not _DIGITS.fullmatch(digits):
        raise InvalidRequest(
            f"{text!r} is not a commit id; give 4 to 40 hexadecimal digits (64 with SHA-256)"
        )
    if OBJECT_ID.fullmatch(digits):
        # The request proves access, and shows whether 40 digits are a whole id in this repository.
        head = remote.refs(RefFilter(("HEAD",))).get("HEAD")
        if head is None or len(head.id) <= len(digits):
            return Ref(digits, digits, moving=False)
    return _abbreviated(source, digits, search, "commit")


def _abbreviated(source: Source, digits: str, search: Search, described: str) -> Ref:
    matches = search(digits)
    if not matches:
        raise RevisionNotFound(
            f"{source} has no {described} {digits}; check it, and give the full id "
            "of a commit that is on no branch or tag"
        )
    if len(matches) > 1:
        shown = ", ".join(matches[:_SHOWN_MATCHES])
        raise RevisionNotFound(
            f"the commit id {digits} is ambiguous in {source}, which has {shown}; give more digits"
        )
    return Ref(matches[0], matches[0], moving=False)


def _candidates(selector: Selector) -> tuple[str, tuple[str, ...]]:
    """Describe the selector for messages, and list the refs that it may name, the best first."""
    if tag := selector.tag:
        return f"tag {tag!r}", (f"refs/tags/{tag.removeprefix('refs/tags/')}",)
    if branch := selector.branch:
        head = f"refs/heads/{branch}"
        if branch.startswith("refs/"):
            return f"ref {branch!r}", (branch, head)
        if branch == "HEAD":
            return "default branch", (head, branch)
        return f"branch {branch!r}", (head, f"refs/{branch}") if "/" in branch else (head,)
    if ref := selector.ref:
        places = ("", "refs/", "refs/tags/", "refs/heads/", "refs/remotes/")
        return f"branch or tag {ref!r}", tuple(place + ref for place in places)
    return "default branch", ("HEAD",)


def _hint(selector: Selector) -> str:
    if not (selector.tag or selector.branch or selector.ref):
        return "push a commit if the repository is empty, or else name a branch"
    return "check the name, or push it"
