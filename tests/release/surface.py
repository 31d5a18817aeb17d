"""Observes the surface that other programs depend on, as a flat table of facts.

A fact is a name, such as `command resolve, flag --output, default`, with a JSON value. Whatever may
grow has one fact for each member, so that an addition passes. Whatever must not grow, such as a
request's required fields, is one fact that lists them all.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import re
import sys
from enum import Enum
from importlib.metadata import distribution

import typer
import yaml
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

from fetcher import backend, errors
from tests.support.programs import ROOT

PUBLIC_MODULES = ("fetcher.backend", "fetcher.client", "fetcher.errors", "fetcher.models")
_CONSTRAINTS = ("type", "format", "default", "minimum", "maximum", "exclusiveMinimum", "pattern")
# The document states these facts as extensions where the keyword would break a generated client.
_EXTENSIONS = {"x-extensible-enum": "enum", "x-default": "default"}


def routes(document):
    """Every operation of an OpenAPI document, with the fields that it takes and gives."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route, operation["operationId"]
            for parameter in operation.get("parameters", []):
                name = f"{route}, {parameter['in']} {parameter['name']}"
                yield f"{name}, required", parameter.get("required", False)
                yield from _schema(name, parameter["schema"])
            yield from _bodies(f"{route}, request", operation.get("requestBody", {}))
            for status, response in operation["responses"].items():
                yield f"{route}, {status}", True
                yield from ((f"{route}, {status}, {h}", True) for h in response.get("headers", {}))
                yield from _bodies(f"{route}, {status}", response)
    for name, schema in document["components"]["schemas"].items():
        yield from _schema(name, schema, is_input=name in ("ResolveRequest", "Cluster"))


def _bodies(name, message):
    for media_type, body in message.get("content", {}).items():
        yield f"{name}, {media_type}", True
        if reference := body["schema"].get("$ref"):
            yield f"{name}, {media_type}, schema", reference


def _schema(name, schema, is_input=False):
    schema = {_EXTENSIONS.get(keyword, keyword): value for keyword, value in schema.items()}
    for choice in schema.get("anyOf", []):
        if choice.get("type") == "null":
            yield f"{name}, nullable", True
        else:
            yield from _schema(name, choice, is_input)
    for keyword in ("$ref", *_CONSTRAINTS):
        if schema.get(keyword) is not None:
            yield f"{name}, {keyword}", schema[keyword]
    yield from ((f"{name}, may be {value}", True) for value in schema.get("enum", []))
    if "items" in schema:
        yield from _schema(f"{name}[]", schema["items"], is_input)
    required = sorted(schema.get("required", []))
    if is_input and "properties" in schema:
        yield f"{name}, requires", required
    for field, inner in schema.get("properties", {}).items():
        yield f"{name}.{field}", "always" if field in required else "optional"
        yield from _schema(f"{name}.{field}", inner, is_input)


def crds():
    for file in ("channels.yaml", "subscriptions.yaml"):
        spec = yaml.safe_load((ROOT / "deploy/crds" / file).read_text())["spec"]
        yield from (
            (f"{file}, short name {name}", True) for name in spec["names"].get("shortNames", [])
        )
        for version in spec["versions"]:
            name = f"{spec['names']['kind']} {version['name']}"
            yield from _schema(name, version["schema"]["openAPIV3Schema"], is_input=True)


def error_codes():
    for code, error in errors.BY_CODE.items():
        problem = error("detail").problem().model_dump()
        yield code, {key: problem[key] for key in ("type", "title", "status", "code", "retryable")}


def reasons():
    """The phases and reasons, of a status or an Event, that the reconciler's source still has."""
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("reconciler.md", "status.md"))
    documented = re.findall(r"`([A-Z][a-z]\w+)`", pages)
    known = {*documented, "HookRunning", "Pruned", "CleanupSkipped"}
    for file in (ROOT / "controller").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and node.value in known:
                yield node.value, True


def commands():
    points = distribution("channel-fetcher").entry_points
    yield from ((f"entry point {point.group} {point.name}", point.value) for point in points)
    main = points["channel-fetcher"].load()
    yield from _command("channel-fetcher", typer.main.get_command(sys.modules[main.__module__].app))


def _command(name, command):
    yield f"{name}, requires", sorted(p.opts[0] for p in command.params if p.required)
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{name} {flag}, takes a value", not getattr(parameter, "is_flag", False)
            yield f"{name} {flag}, default", parameter.default
            if parameter.multiple:
                yield f"{name} {flag}, repeatable", True
            choices = type(parameter.default) if isinstance(parameter.default, Enum) else ()
            yield from ((f"{name} {flag}, may be {choice}", True) for choice in choices)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)


def settings():
    """A default that depends on the machine comes from a factory, and so has no fact."""
    prefix, schema = (
        backend.Settings.model_config["env_prefix"],
        backend.Settings.model_json_schema(),
    )
    yield "requires", schema.get("required", [])
    for name, field in schema["properties"].items():
        yield from _schema(f"{prefix}{name.upper()}", field)


def metrics(exposition):
    for family in text_string_to_metric_families(exposition):
        if not family.name.endswith("_created"):
            yield family.name, family.type
            for sample in family.samples:
                yield f"{sample.name}, labels", sorted(sample.labels)
                yield from ((f"{sample.name}, {k}={v}", True) for k, v in sample.labels.items())


def python_names():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name, value in vars(module).items():
            if not name.startswith("_") and _is_ours(module, name):
                yield f"{module.__name__}.{name}", value if isinstance(value, str) else True
                yield from _definition(f"{module.__name__}.{name}", value, module)


def _is_ours(module, name):
    """Whether the module defines the name, or imports it from this project."""
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported = {alias.asname or alias.name for alias in node.names}
            if name in imported:
                return getattr(node, "module", "").startswith("fetcher")
    return True


def _definition(name, value, module):
    if getattr(value, "__module__", None) in set(PUBLIC_MODULES) - {module.__name__}:
        return  # It is described in the public module that defines it.
    if inspect.isfunction(value):
        yield from _signature(name, value)
    elif inspect.isclass(value):
        yield from _class(name, value, module)


def _class(name, cls, module):
    for other, base in vars(module).items():
        if inspect.isclass(base) and base in cls.__mro__[1:] and _is_ours(module, other):
            yield f"{name}, is a {other}", True
    if issubclass(cls, BaseModel):
        yield from ((f"{name}.{key}, on the wire", f.alias) for key, f in cls.model_fields.items())
    elif dataclasses.is_dataclass(cls):
        yield from ((f"{name}.{field.name}", True) for field in dataclasses.fields(cls))
    if issubclass(cls, errors.FetcherError):
        yield f"{name}, traits", [cls("detail").code, cls.status, cls.retryable]
    members = {key: item for key, item in vars(cls).items() if _is_public_member(key, item)}
    if getattr(cls, "_is_protocol", False):
        members.pop("__init__", None)
        yield f"{name}, a backend must implement", sorted(members)
    for key, member in members.items():
        yield f"{name}.{key}", True
        if inspect.isfunction(member):
            yield from _signature(f"{name}.{key}", member)


def _is_public_member(name, member):
    is_public = not name.startswith("_") or name in ("__init__", "__enter__", "__exit__")
    return is_public and (inspect.isroutine(member) or isinstance(member, property))


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{name}(), requires", [p.name for p in parameters if p.default is p.empty]
    for position, parameter in enumerate(parameters):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else position
        yield f"{name}({parameter.name})", place
        if isinstance(parameter.default, str | int | float | None):
            yield f"{name}({parameter.name}), default", parameter.default


def as_json(facts):
    """The facts as they read back from a record, so that a tuple equals its list."""
    return json.loads(json.dumps(dict(facts), default=str, sort_keys=True))
