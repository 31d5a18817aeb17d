"""The docs that are made from the code. Run as a module, it writes them."""

import json
import tempfile

from api.web.app import create_app
from api.web.auth import Tokens
from fetcher.service.resolver import Resolver
from fetcher.settings import GIB, MIB, Settings
from tests.support.programs import ROOT

INTRODUCTION = """# Configuration

Every setting is an environment variable; an empty one counts as unset. `serve` also has the flags
`--host`, `--port`, `--cache-dir` and `--allow-unauthenticated`, which win. Give sizes in bytes.
Past a limit (`FETCHER_MAX_*` and the times), the answer is a refusal that names it.
`HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` apply to HTTP sources.

| Variable | Default | Meaning |
|---|---|---|
"""


def shown(name, default):
    if name.endswith("_bytes"):
        return f"{default // GIB} GiB" if default >= GIB else f"{default // MIB} MiB"
    if isinstance(default, str | int | float):
        return f"`{str(default).lower()}`"
    return ""


def row(name, field):
    meaning = " ".join(field.description.split())
    return f"| `FETCHER_{name.upper()}` | {shown(name, field.default)} | {meaning} |\n"


def configuration():
    return INTRODUCTION + "".join(row(*item) for item in Settings.model_fields.items())


def openapi():
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(cache_dir=folder)
        document = create_app(Resolver(settings), Tokens(settings)).openapi()
    return json.dumps(document, indent=1) + "\n"


FILES = {ROOT / "docs/configuration.md": configuration, ROOT / "docs/openapi.json": openapi}

if __name__ == "__main__":
    for path, make in FILES.items():
        path.write_text(make())
