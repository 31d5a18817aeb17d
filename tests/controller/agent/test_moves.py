"""Random histories of a repository that several Subscriptions share, with crashes in between.

Each step commits some moves, additions, edits and removals, has some Subscriptions look, and may
pause one, delete one or kill the reconciler. It does not wait, so steps overlap with rollouts.
"""

import os
import random
import time

import pytest

from tests.controller.harness import claim, text
from tests.support.objects import cm
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("MOVES_SEEDS", "3")))
STEPS = 14
NAMES = ["a", "b", "c", "d"]
PVC = "PersistentVolumeClaim"


class History:
    def __init__(self, site, git, seed):
        self.site, self.random = site, random.Random(seed)
        self.space = site.tenant()
        # One is an admin's, which delivers into the tenants' namespace.
        self.apps = {name: self.space.beside(name) for name in NAMES[1:]}
        self.apps[NAMES[0]] = site.admin().beside(NAMES[0])
        self.wanted = {f"o{number}": (self.random.choice(NAMES), 0) for number in range(8)}
        self.numbers = iter(range(8, 1000))
        self.uids, self.files = {}, {}
        self.repository = git.repository({f"{n}/own.yaml": cm(f"of-{n}") for n in NAMES})
        self.commit()
        for app in self.apps.values():
            app.follow(self.repository)
        for app in self.apps.values():
            app.expect()

    def commit(self):
        namespace = self.space.namespace
        files = {
            f"{folder}/{name}.yaml": cm(name, value, namespace) + text(claim(name, namespace))
            for name, (folder, value) in self.wanted.items()
        }
        self.repository.commit(dict.fromkeys(self.files) | files)
        self.files = files

    def live(self):
        """The UID of each object. Claims are never finalized here, so one being deleted is gone."""
        return {
            (kind, name): item["metadata"]["uid"]
            for kind in ("ConfigMap", PVC)
            for name, item in self.space.list(kind).items()
            if name[1:].isdecimal() and "deletionTimestamp" not in item["metadata"]
        }

    def check_uids(self):
        """No name is used twice, so an object that is wanted has been wanted all along."""
        live = self.live()
        for key, uid in self.uids.items():
            assert key[1] not in self.wanted or live.get(key) == uid, key
        self.uids |= live

    def step(self):
        pick, folders = self.random.choice, sorted(self.apps)
        for _ in range(self.random.randint(1, 4)):
            name, change = pick(sorted(self.wanted)), pick(["move"] * 4 + ["add", "edit", "remove"])
            folder, value = self.wanted[name]
            if change == "add":
                self.wanted[f"o{next(self.numbers)}"] = pick(folders), 0
            elif change == "remove" and len(self.wanted) > 4:
                del self.wanted[name]
            else:
                self.wanted[name] = (
                    (pick(folders), value) if change == "move" else (folder, value + 1)
                )
        event, app = (
            pick(["kill", "kill", "pause", "resume", "delete", None]),
            self.apps[pick(folders)],
        )
        if event == "delete" and len(self.apps) > 2:
            del self.apps[app.name]
            for name, (folder, value) in self.wanted.items():
                self.wanted[name] = pick(sorted(self.apps)) if folder == app.name else folder, value
        self.commit()
        if app.name not in self.apps:
            app.unsubscribe(wait=False)
        elif event in ("pause", "resume"):
            app.edit(labels={"subscription-pause": "true" if event == "pause" else None})
        for name in self.random.sample(sorted(self.apps), self.random.randint(1, len(self.apps))):
            self.apps[name].refresh()
        time.sleep(self.random.uniform(0, 0.3))  # This only varies how far the rollouts have come.
        if event == "kill":
            self.site.reconciler.restart()
        self.check_uids()

    def settle(self):
        for app in self.apps.values():
            app.resume()
            app.refresh()

        def is_settled():
            self.check_uids()
            found = {key: self.space.identity(*key) for key in self.live()}
            hosts = {key: identity and identity[1] for key, identity in found.items()}
            data = {name: v for name, v in self.space.data.items() if name in self.wanted}
            return (hosts, data) == (
                {
                    (kind, name): self.apps[folder].key
                    for name, (folder, _) in self.wanted.items()
                    for kind in ("ConfigMap", PVC)
                },
                {name: str(value) for name, (_, value) in self.wanted.items()},
            )

        eventually(is_settled)
        for app in self.apps.values():
            app.sync()
        assert is_settled()


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_always_wanted_keeps_its_uid_and_the_cluster_ends_as_the_source(site, git, seed):
    history = History(site, git, seed)
    history.check_uids()
    for _ in range(STEPS):
        history.step()
    history.settle()
