"""Builders of requests and of what sources hold."""

import base64

import yaml

OCM = "apps.open-cluster-management.io"


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def cm(name, value="1", namespace=None):
    """A ConfigMap as YAML text; `value` is put in as YAML, between single quotes."""
    where = f"  namespace: {namespace}\n" if namespace else ""
    head = f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n{where}"
    return f"{head}data:\n  v: '{value}'\n"


def chart(name="web", version="1.0.0", template=None, values="v: default\n", more=""):
    """A chart's files. `more` is added to its Chart.yaml."""
    return {
        "Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: {version}\n{more}",
        "values.yaml": values,
        "templates/main.yaml": template or cm(name, "{{ .Values.v }}"),
    }


def under(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


def _object(api_version, kind, name, namespace, **fields):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def secret(name, data, namespace="team"):
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    return _object("v1", "Secret", name, namespace, data=encoded)


def config_map(name, data, namespace="team"):
    return _object("v1", "ConfigMap", name, namespace, data=data)


def request(
    type,
    url,
    *,
    credentials=None,
    config=None,
    insecure=False,
    at=None,
    labels=None,
    spec=None,
    name="app",
    references=(),
    **fields,
):
    """A body for /v1/resolve: the Subscription team/app on the Channel channels/source.

    `at` holds the Subscription's OCM annotations without their prefix. `maxAgeSeconds` is 0,
    unless `fields` says otherwise.
    """
    channel = _object(f"{OCM}/v1", "Channel", "source", "channels")
    channel["spec"] = {"type": type, "pathname": url, "insecureSkipVerify": insecure}
    references = list(references)
    if credentials is not None:
        channel["spec"]["secretRef"] = {"name": "login"}
        references.append(secret("login", credentials, "channels"))
    if config is not None:
        channel["spec"]["configMapRef"] = {"name": "trust"}
        references.append(config_map("trust", config, "channels"))
    subscription = _object(f"{OCM}/v1", "Subscription", name, "team")
    subscription["spec"] = {"channel": "channels/source", **(spec or {})}
    subscription["metadata"]["annotations"] = {f"{OCM}/{k}": v for k, v in (at or {}).items()}
    subscription["metadata"]["labels"] = labels or {}
    body = {"subscription": subscription, "channels": [channel], "references": references}
    return {**body, "maxAgeSeconds": 0, **fields}


def overriding(*items, chart="web"):
    """A `spec` with these items in the chart's `packageOverrides`."""
    return {"packageOverrides": [{"packageName": chart, "packageOverrides": list(items)}]}


def with_channel(body, other, name="config"):
    """Add the Channel of the request `other` to `body`, as team/NAME with a login of its own."""
    [channel] = other["channels"]
    for item in (channel, *other["references"]):
        item["metadata"] = {"name": name, "namespace": "team"}
    for field in channel["spec"].keys() & {"secretRef", "configMapRef"}:
        channel["spec"][field] = {"name": name}
    references = body["references"] + other["references"]
    return body | {"channels": [*body["channels"], channel], "references": references}


def as_yaml(body):
    """A request's objects, as the file that a user would apply."""
    objects = [*body["channels"], *body["references"], body["subscription"]]
    return yaml.safe_dump_all(objects, explicit_start=True)
