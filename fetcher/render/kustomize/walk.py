"""Follows a kustomization's references, and stages a copy that builds without a network.

kustomize would fetch remote bases and files itself, with no network policy, credentials or cache.
So the walk visits every field that can refer to a file (fields.py), reads the target through a
`TrackedReader`, stages it, and rewrites the field to point to the staged copy. Bases and components
are visited recursively, and the configs of built-in plugins are treated like kustomizations.

Only files that are referred to get staged. The render's cache key is a hash of them, so a change to
any other file does not cause a new build.
"""

import copy
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fetcher.backend import Selector
from fetcher.discover.units import KUSTOMIZATION_NAMES
from fetcher.errors import LimitExceeded
from fetcher.formats import gojson, yamlio
from fetcher.formats.paths import join, resolve_path
from fetcher.formats.urls import without_secrets
from fetcher.render.kustomize import fields, files, remotes, urls
from fetcher.render.kustomize.charts import ChartStager
from fetcher.render.kustomize.plugins import read_configs
from fetcher.render.kustomize.staging import Folder, Staging, shown_reference
from fetcher.sources.missing import Gathering

_MAX_LOCAL_DEPTH = 50
_NON_TRANSFORMING_KEYS = {"apiversion", "kind", "metadata", "resources", "bases"}
_WITH_INLINE_YAML = ("patches", "generators", "transformers", "validators")
_BLOCK_SCALAR_IN_JSON = re.compile(rb"[|>]\+?\\n")


@dataclass(frozen=True)
class _Step:
    """Where the walk is. `chain` has the folders that led here, and ends in the current one."""

    chain: tuple[Folder, ...]
    plugins_of: Folder | None = None
    """Set if the resources here are plugin configs. Their paths are relative to this folder."""

    @property
    def folder(self) -> Folder:
        return self.chain[-1]


@dataclass
class Walk:
    staging: Staging
    charts: ChartStager
    network_is_blocked: bool
    _seen: set[tuple[str, str | None]] = field(default_factory=set)

    def start(self, folder: Folder, overrides: Mapping[str, Any]) -> None:
        self._visit(_Step((folder,)), copy.deepcopy(dict(overrides)))

    def _visit(self, step: _Step, overrides: dict[str, Any]) -> None:
        folder = step.folder
        name, kustomization = _read_kustomization(folder)
        kustomization.update(overrides)
        changing = {key.casefold() for key in kustomization} - _NON_TRANSFORMING_KEYS
        if step.plugins_of and changing and not self.network_is_blocked:
            # A patch could put a URL into a config after it has been checked.
            raise folder.error(
                "it changes plugin configs, which is allowed only where Landlock keeps kustomize "
                "off the network; write the configs out in full"
            )
        with Gathering() as part:
            with part:
                self._follow(step, kustomization, fields.KUSTOMIZATION)
            self.charts.add_all(folder, kustomization)
        # It is staged as JSON, so that kustomize cannot parse it differently than it was parsed
        # here.
        self.staging.put(folder, name, gojson.encode(kustomization))

    def _follow(self, step: _Step, node: dict[str, Any], uses: Mapping[str, fields.Use]) -> None:
        def replaced(use: fields.Use, reference: str) -> str:
            with part:
                return self._reference(step, use, reference)
            return reference

        with Gathering() as part:
            for name, use in uses.items():
                fields.rewrite(node, name, partial(replaced, use))

    def _reference(self, step: _Step, use: fields.Use, reference: str) -> str:
        """Stage the target of a reference, and return the reference that replaces it."""
        match use:
            case "resource":
                return self._resource(step, reference)
            case "component" if _local_kind(step.folder, reference) == "file":
                raise step.folder.error(f"the component {reference!r} must be a folder")
            case "component":
                return self._base(step, self._locate(step.folder, reference))
            case "plugin" if _is_inline(step.folder, reference):
                configs = self._configs(step.folder, reference.encode(), "an inline plugin config")
                return configs.decode()
            case "plugin":
                return self._resource(replace(step, plugins_of=step.folder), reference)
            case "patch" if _is_inline(step.folder, reference):
                return reference
            case "data":
                return files.add_data(self.staging, step.folder, reference)
            case "keyed data":
                return files.add_keyed_data(self.staging, step.folder, reference)
        return files.add_yaml(self.staging, step.folder, reference)

    def _resource(self, step: _Step, reference: str) -> str:
        folder = step.folder
        if remotes.is_http(reference):
            if base := urls.base_at(folder, reference, self._locate):
                return self._base(step, base)
        elif _local_kind(folder, reference) != "file":
            return self._base(step, self._locate(folder, reference))
        if step.plugins_of is None:
            return files.add_yaml(self.staging, folder, reference)
        content, name = files.read(folder, reference), files.name_of(folder, reference)
        configs = self._configs(step.plugins_of, content, name)
        return files.add(self.staging, folder, reference, configs, changed=configs != content)

    def _base(self, step: _Step, base: Folder) -> str:
        inner = replace(step, chain=(*step.chain, base))
        _check_chain(inner.chain)
        visit = base.staged, step.plugins_of.staged if step.plugins_of else None
        if visit not in self._seen:
            self._seen.add(visit)
            self._visit(inner, {})
        # The leading `./` keeps kustomize from reading a folder's name as a URL.
        return "./" + posixpath.relpath(f"/{base.staged}", f"/{step.folder.staged}")

    def _locate(self, parent: Folder, reference: str) -> Folder:
        remote = remotes.git_folder(reference)
        # kustomize clones these even if a folder has the same name.
        on_github = remote and reference.lower().startswith("github.com/")
        if not on_github and _local_kind(parent, reference) == "folder":
            path = parent.reader.real_path(parent.locate(reference))
            return replace(parent, path=path, shown=_shown(parent, path))
        if remote is None:
            if "\n" in reference.strip():  # It is not quoted, since it may be a Secret.
                raise parent.error("an entry has several lines, but must be a path or a URL")
            if "://" in reference:
                raise parent.error(
                    f"{shown_reference(reference)!r} is not an http, https or ssh Git URL"
                )
            raise parent.error(
                f"{reference!r} does not exist (there is no {parent.locate(reference)!r})"
            )
        shown = f"{without_secrets(remote.url)}//{remote.path}"
        nesting = parent.nesting + 1
        parent.reader.settings.check(
            "max_nesting", nesting, f"the nesting of remote bases at {shown}"
        )
        reader = parent.reader.remote("git", remote.url, Selector(ref=remote.ref))
        inner = resolve_path("", remote.path)
        if inner is None or reader.kind(inner) != "folder":
            fault = (
                "leaves its repository" if inner is None else "is not a folder of that repository"
            )
            raise parent.error(f"{shown} {fault}")
        return Folder(
            reader, self.staging.root_for(remote), reader.real_path(inner), shown, nesting
        )

    def _configs(self, owner: Folder, content: bytes, name: str) -> bytes:
        """Stage the files that plugin configs refer to, and return the rewritten configs."""
        configs = read_configs(owner, content, name)
        before = copy.deepcopy(configs)
        with Gathering() as part:
            for config in configs:
                with part:
                    self._follow(_Step((owner,)), config, fields.PLUGINS.get(config["kind"], {}))
                    if config["kind"] == "HelmChartInflationGenerator":
                        self.charts.add_plugin(owner, config)
        if configs == before:
            return files.as_utf8(content, name, owner.reader.settings)
        return yamlio.dump_all(configs).encode()


def _read_kustomization(folder: Folder) -> tuple[str, dict[str, Any]]:
    reader = folder.reader
    names = [n for n in KUSTOMIZATION_NAMES if reader.kind(join(folder.path, n)) == "file"]
    if len(names) != 1:
        raise folder.error(f"it needs exactly one of {', '.join(KUSTOMIZATION_NAMES)}")
    path = join(folder.path, names[0])
    content = reader.read(path)
    load = partial(yamlio.load_first, content, _shown(folder, path), reader.settings)
    kustomization = load()
    if not isinstance(kustomization, dict | None):
        raise folder.error(f"{names[0]} must be a map")
    if kustomization and not content.endswith(b"\n"):
        # Staged bytes go into fingerprints. So inline YAML at the file's end gets a final line
        # break, unless that could end up in one of its own values.
        for key, value in load(ends_line=True).items():
            is_yaml = key.casefold().startswith(_WITH_INLINE_YAML)
            if is_yaml and not _BLOCK_SCALAR_IN_JSON.search(gojson.encode(value)):
                kustomization[key] = value
    return names[0], kustomization or {}


def _shown(neighbour: Folder, path: str) -> str:
    return f"{neighbour.reader.source}//{path}" if neighbour.nesting else path or "."


def _local_kind(folder: Folder, reference: str) -> str | None:
    path = None if "://" in reference else resolve_path(folder.path, reference)
    return None if path is None else folder.reader.kind(path)


def _is_inline(folder: Folder, text: str) -> bool:
    return fields.is_inline(text) and ("\n" in text or _local_kind(folder, text) != "file")


def _check_chain(chain: tuple[Folder, ...]) -> None:
    if any(folder.staged == chain[-1].staged for folder in chain[:-1]):
        trail = " -> ".join(folder.shown for folder in chain)
        raise chain[0].error(f"its bases form a cycle: {trail}")
    if len(chain) > _MAX_LOCAL_DEPTH:
        raise LimitExceeded(f"the bases of {chain[0].shown} are over {_MAX_LOCAL_DEPTH} deep")
