"""Finds the commits whose ids begin with some digits, which no Git server can be asked.

Like Git in a new clone, it searches the history of all branches and tags. A commit counts only if
the server's present refs lead to it, so whatever else a store has collected changes no answer.

The history has a store of its own, because it is fetched without files where the server allows
that, and so must never be offered as a "have" in a fetch that needs them.
"""

import re
from functools import partial

from channels.git.fetch import ALL_TIPS, Fetch, with_store
from channels.git.protocol import NoSuchObject, Remote
from channels.git.store import GitStore, GitStores
from channels.transport import Deadline
from fetcher.backend import Context, Source
from fetcher.cache.memory import MemoryCache
from fetcher.errors import SourceUnreachable
from fetcher.formats.objects import json_digest


class Histories:
    """Remembers the commits behind each set of refs, so an unchanged repository is not walked."""

    def __init__(self, stores: GitStores, context: Context) -> None:
        self._stores, self._settings = stores, context.settings
        self._known: MemoryCache[str, str] = MemoryCache(context.memory, lambda ids: len(ids) + 200)

    def search(self, source: Source, remote: Remote, deadline: Deadline, digits: str) -> list[str]:
        """The commits that begin with the digits, and those of annotated tags that do."""
        refs = remote.refs(ALL_TIPS).values()
        tips = {ref.id: ref.peeled for ref in refs}
        key = json_digest([source.identity, tips])
        if (ids := self._known.get(key)) is None:
            walk = partial(self._walk, source, remote, deadline, set(tips))
            ids = with_store(self._stores, source, walk, "history")
            self._known.put(key, ids)
        tagged = (commit for id, commit in tips.items() if id != commit and id.startswith(digits))
        return sorted({*re.findall(rf" ({digits}\w*)", ids), *tagged})

    def _walk(
        self,
        source: Source,
        remote: Remote,
        deadline: Deadline,
        tips: set[str],
        store: GitStore,
    ) -> str:
        """All commits' ids, each after a space. One string takes far less memory than a set."""
        try:
            commits = Fetch(store, remote, self._settings, deadline).commits_behind(tips)
        except NoSuchObject:
            raise SourceUnreachable(f"{source} no longer has a commit that it named") from None
        return "".join(f" {id}" for id in commits)
