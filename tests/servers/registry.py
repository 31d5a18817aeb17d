"""An OCI registry that holds charts and Flux's artifacts, in the namespace `team`."""

import hashlib
import json
import secrets
from urllib.parse import parse_qs, urlsplit

from tests.servers.charts import metadata_of, package
from tests.support import objects
from tests.support.web import Reply, WebServer

CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
CHART_CONFIG = "application/vnd.cncf.helm.config.v1+json"
FLUX_LAYER = "application/vnd.cncf.flux.content.v1.tar+gzip"
FLUX_CONFIG = "application/vnd.cncf.flux.config.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class RegistryServer(WebServer):
    """`login` is the Authorization header that it demands: itself, or at `realm` with `tokens`.

    It lists `page` tags at a time. With `scoped`, as at Azure, a token is good for one action, and
    listing tags needs `metadata_read`.
    """

    def __init__(self, *, login=None, tokens=False, scoped=False, page=100, **options):
        super().__init__(**options)
        self.login, self.page, self.tags, self.issued = login, page, {}, set()
        self.realm = f"{self.url}/token" if tokens or scoped else None
        self.scoped, self._actions = scoped, {}
        self.oci_url = f"oci://{urlsplit(self.url).netloc}/team"

    def publish(self, files, tag=None, media_type=CHART_LAYER):
        """Push a chart, and return its manifest's digest."""
        metadata = metadata_of(files)
        name, tag = metadata["name"], tag or metadata["version"].replace("+", "_")
        config = self._blob(name, CHART_CONFIG, json.dumps(metadata).encode())
        layer = self._blob(name, media_type, package(files))
        return self._tag(name, tag, mediaType=MANIFEST, config=config, layers=[layer])

    def push(self, files, tag, name="web", **annotations):
        """Push files as `flux push artifact` does, and return the manifest's digest."""
        config, layer = self._blob(name, FLUX_CONFIG, b"{}"), package(files, ".")
        layers = [self._blob(name, FLUX_LAYER, layer)]
        fields = {"config": config, "layers": layers, "annotations": annotations}
        return self._tag(name, tag, mediaType=MANIFEST, **fields)

    def publish_index(self, name, tag, *digests):
        """Push an image index that lists these manifests."""
        sizes = {it: len(self.files[f"/v2/team/{name}/manifests/{it}"]) for it in digests}
        listed = [{"mediaType": MANIFEST, "digest": it, "size": sizes[it]} for it in digests]
        return self._tag(name, tag, mediaType=INDEX, manifests=listed)

    def _blob(self, name, media_type, content):
        digest = self._store(name, "blobs", content)
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def _tag(self, name, tag, **fields):
        manifest = json.dumps({"schemaVersion": 2, **fields}).encode()
        self.files[f"/v2/team/{name}/manifests/{tag}"] = manifest
        self.tags.setdefault(name, set()).add(tag)
        return self._store(name, "manifests", manifest)

    def _store(self, name, kind, content):
        self.files[f"/v2/team/{name}/{kind}/{digest_of(content)}"] = content
        return digest_of(content)

    def answer(self, call):
        if call.path == "/token":
            return self.issue(call)
        if challenge := self._challenge(call):
            return Reply(401, headers={"WWW-Authenticate": challenge})
        if call.path.endswith("/tags/list"):
            return self._list(call)
        reply = super().answer(call)
        headers = {"Docker-Content-Digest": digest_of(reply.body)}
        if "/manifests/" in call.path:
            headers["Content-Type"] = INDEX if INDEX.encode() in reply.body else MANIFEST
        return Reply(reply.status, reply.body, headers)

    def issue(self, call):
        query = parse_qs(urlsplit(call.target).query)
        scopes = [scope.rpartition(":") for scope in query.get("scope", [])]
        actions = {action for _, _, listed in scopes for action in listed.split(",")}
        if query.get("service") != ["a, b"] or {it[0] for it in scopes} != {"repository:team/web"}:
            return Reply(400)
        if not self.scoped and actions != {"pull"}:
            return Reply(400)
        if self.login and call.headers.get("Authorization") != self.login:
            return Reply(401)
        token = secrets.token_hex()
        self.issued.add(f"Bearer {token}")
        self._actions[f"Bearer {token}"] = actions
        return Reply(200, json.dumps({"token": token}))

    def _challenge(self, call):
        given = call.headers.get("Authorization")
        if self.scoped:
            action = "metadata_read" if call.path.endswith("/tags/list") else "pull"
            scope = f'scope="repository:team/web:{action}"'
            allowed = action in self._actions.get(given, ())
            return not allowed and f'Bearer realm="{self.realm}",service="a, b",{scope}'
        if self.realm:
            return given not in self.issued and f'Bearer realm="{self.realm}",service="a, b"'
        return self.login and given != self.login and 'Basic realm="test"'

    def _list(self, call):
        name = call.path.split("/")[3]
        if name not in self.tags:
            return Reply(404)
        last = parse_qs(urlsplit(call.target).query).get("last", [""])[0]
        left = sorted(tag for tag in self.tags[name] if tag > last)
        page = left[: self.page]
        link = {"Link": f'<{call.path}?last={page[-1]}>; rel="next"'} if page != left else {}
        return Reply(200, json.dumps({"tags": page}), link)

    def request(self, *, spec=None, config=None, **options):
        plain = {"plainHTTP": "true"} if self.url.startswith("http:") else {}
        options |= {"spec": {"name": "web", **(spec or {})}, "config": plain | (config or {})}
        return objects.request("HelmRepo", self.oci_url, **options)
