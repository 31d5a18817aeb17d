"""A repository of several apps, with a folder of Subscriptions to review."""

import json
from urllib.parse import quote

from tests.support.objects import as_yaml, chart, cm, under
from tests.support.service import run_command


def overlay(name, *resources):
    return {f"{name}/kustomization.yaml": f"namePrefix: {name}-\nresources: {list(resources)}\n"}


FILES = {
    "base/kustomization.yaml": "resources: [cm.yaml]\n",
    "base/cm.yaml": cm("base"),
    "extra/kustomization.yaml": "resources: [cm.yaml]\n",
    "extra/cm.yaml": cm("extra"),
    **overlay("east", "../base"),
    **overlay("west", "../base"),
    **under("web", chart()),
    "plain/a.yaml": cm("a"),
    "plain/b.yaml": cm("b"),
    "plain/README.md": "Notes",
    "old/a.yaml": cm("old"),
}
ALIAS = {"packageOverrides": [{"packageName": "web", "packageAlias": "web"}]}


class Monorepo:
    def __init__(self, server, folder):
        self.server, self.home = server, folder
        self.repo = server.repository(FILES)
        self.folder = folder / "subscriptions"
        self.folder.mkdir()
        for name in ("east", "west", "plain", "old"):
            self.subscribe(name)
        self.subscribe("web", at={"git-branch": "main"}, spec=ALIAS)

    def subscribe(self, name, at=None, **options):
        self.add(name, self.repo.request(at={"git-path": name} | (at or {}), **options))

    def add(self, name, body, channel=None):
        body["subscription"]["metadata"]["name"] = name
        if channel:
            body["channels"][0]["metadata"]["name"] = channel
            body["subscription"]["spec"]["channel"] = f"channels/{channel}"
        (self.folder / f"{quote(name, safe='')}.yaml").write_text(as_yaml(body))

    def change(self, files):
        self.repo.commit(files, "feature")

    def diff(self, *arguments, old="main"):
        if not {"--local", "--to"} & {str(it).partition("=")[0] for it in arguments}:
            arguments = ("--to=feature", *arguments)
        return run_command(self.home, "diff", "-f", self.folder, "--from", old, *arguments)

    def review(self, *arguments, **options):
        done = self.diff("-o", "json", *arguments, **options)
        found = json.loads(done.stdout)["subscriptions"]
        return done.returncode, {item["name"].removeprefix("team/"): item for item in found}


def statuses(review):
    return {name: item["status"] for name, item in review.items() if item["status"] != "unchanged"}


def causes(item):
    return {file["path"]: file["change"] for file in item["files"]}
