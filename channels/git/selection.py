"""Looks up the commit that a selector names."""

import re

from channels.git.objects import OBJECT_ID
from channels.git.protocol import Ref, RefFilter, Remote
from fetcher.backend import Selector, Source
from fetcher.errors import InvalidRequest, RevisionNotFound

_ABBREVIATED = re.compile(r"[0-9a-fA-F]{4,39}")
_REF_NAME = re.compile(r"[^\x00-\x20\x7f\ud800-\udfff]{1,1000}(?<!/)")
_GIVE_FULL_ID = "give all 40 digits (64 with SHA-256), since no Git server looks up a short one"


def select(remote: Remote, source: Source, selector: Selector) -> Ref:
    if commit := _commit_of(selector):
        remote.refs(RefFilter(("HEAD",)))  # The result is unused: the request proves access.
        return Ref(commit, commit, moving=False)
    described, names = _candidates(selector)
    if not all(map(_REF_NAME.fullmatch, names)):
        raise InvalidRequest(f"the {described} is not a valid Git ref name")
    refs = remote.refs(RefFilter(names))
    for name in names:
        if name in refs:
            return refs[name]
    raise RevisionNotFound(f"{source} has no {described}; {_hint(selector)}")


def _commit_of(selector: Selector) -> str | None:
    if selector.commit and not OBJECT_ID.fullmatch(selector.commit.lower()):
        raise InvalidRequest(f"{selector.commit!r} is not a full commit id; {_GIVE_FULL_ID}")
    text = selector.commit or ("" if selector.tag or selector.branch else selector.ref)
    return text.lower() if OBJECT_ID.fullmatch(text.lower()) else None


def _candidates(selector: Selector) -> tuple[str, tuple[str, ...]]:
    """Describe the selector for messages, and list the refs that it may name, in Git's order."""
    if tag := selector.tag:
        return f"tag {tag!r}", (f"refs/tags/{tag.removeprefix('refs/tags/')}",)
    if branch := selector.branch:
        return f"branch {branch!r}", (f"refs/heads/{branch.removeprefix('refs/heads/')}",)
    if ref := selector.ref:
        return f"branch or tag {ref!r}", (
            ref,
            f"refs/{ref}",
            f"refs/tags/{ref}",
            f"refs/heads/{ref}",
        )
    return "default branch", ("HEAD",)


def _hint(selector: Selector) -> str:
    if not (selector.tag or selector.branch or selector.ref):
        return "push a commit if the repository is empty, or else name a branch"
    if _ABBREVIATED.fullmatch(selector.ref):
        return f"if that is a commit, {_GIVE_FULL_ID}"
    return "check the name, or push it"
