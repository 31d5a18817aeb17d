"""Makes a chart's values schemas self-contained, since helm would fetch a URL or read a file."""

import re
from collections.abc import Mapping
from contextlib import suppress

import orjson

from fetcher.errors import BY_CODE, FetcherError, RenderFailed
from fetcher.formats.objects import OCM_GROUP, json_digest
from fetcher.formats.paths import join
from fetcher.render.budget import Budget
from fetcher.render.helm.schema_bundle import Bundle, is_self_contained
from fetcher.render.helm.schema_drafts import BUILT_IN
from fetcher.render.helm.schema_links import BadSchema, Linker, parse
from fetcher.sources.reader import TrackedReader
from fetcher.text import without_bom

# Helm ignores the entries of charts/ that begin with a dot or an underscore.
_SCHEMA_FILE = re.compile(r"(charts/[^/._][^/]*/)*values\.schema\.json")
_MAY_LOAD = re.compile(
    rb'"\$(?:ref|dynamicRef|recursiveRef|schema)"\s*:\s*"(?!#|%b["#])' % BUILT_IN.pattern.encode()
)
_ESCAPED_KEYWORD = re.compile(rb"\\u00(?:24|52|[67])")
_SWITCH = re.compile(rb"condition|tags|enabled")
_FAILING = re.compile(rb'\{"required":\["(\w+) (\([0-9a-f]{8}\)): ')
SKIP_HINT = f', or annotate the Subscription with {OCM_GROUP}/skip-schema-validation: "true"'


def bundled_schemas(
    files: Mapping[str, bytes], reader: TrackedReader, folder: str, budget: Budget, hint: str = ""
) -> dict[str, bytes]:
    """Return a self-contained replacement for each of the chart's schemas that needs one."""
    replacements = {}
    for path in filter(_SCHEMA_FILE.fullmatch, files):
        if not (_MAY_LOAD.search(files[path]) or _ESCAPED_KEYWORD.search(files[path])):
            continue
        try:
            bundle = _bundle(files[path], join(folder, path), reader, budget, hint)
        except FetcherError as error:
            if not _may_be_disabled(path, files):
                raise
            bundle = _failing_schema(error)
        if bundle:
            replacements[path] = bundle
    return replacements


def deferred_failure(files: Mapping[str, bytes], errors: str) -> FetcherError | None:
    """Why a subchart's schema could not be bundled, if helm's errors show that it needed it."""
    for path, content in files.items():
        found = path.endswith("values.schema.json") and _FAILING.match(content)
        if found and found[2].decode() in errors and (code := found[1].decode()) in BY_CODE:
            with suppress(ValueError):
                return BY_CODE[code](orjson.loads(content)["required"][0].partition(": ")[2])
    return None


def _bundle(
    content: bytes, name: str, reader: TrackedReader, budget: Budget, hint: str
) -> bytes | None:
    try:
        linker = Linker(parse(without_bom(content)), reader, budget)
        linker.link()
        return None if is_self_contained(linker) else Bundle(linker).encode()
    except (ValueError, orjson.JSONEncodeError):
        raise RenderFailed(f"{name} is not a valid JSON schema; fix it{hint}") from None
    except BadSchema as error:
        raise RenderFailed(f"{name} {error}{hint}") from None
    except FetcherError as error:
        detail = f"{name} refers to a schema that cannot be loaded: {error.detail}{hint}"
        raise type(error)(detail, retry_after=error.retry_after) from None


def _may_be_disabled(path: str, files: Mapping[str, bytes]) -> bool:
    """Whether a chart above this schema's may have a condition or a tag for a dependency."""
    steps = path.split("/")
    parents = ("/".join(steps[:end]) for end in range(0, len(steps) - 1, 2))
    lists = (join(p, name) for p in parents for name in ("Chart.yaml", "requirements.yaml"))
    return any(_SWITCH.search(files.get(name, b"")) for name in lists)


def _failing_schema(error: FetcherError) -> bytes:
    """A schema that no values meet. helm prints the error only if the subchart is enabled."""
    message = f"{error.code} ({json_digest(error.detail)[:8]}): {error.detail}"
    return orjson.dumps({"required": [message], "maxProperties": 0})
