"""The three kinds of source behind one face, for what must hold of each."""

from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.support.objects import basic, chart, cm

KINDS = ["git", "helm", "bucket"]


class Source:
    """A private source. `publish(v)` makes its one ConfigMap, `web`, hold `v`."""

    def __init__(self, start, kind, password="right", **options):
        self.kind = kind
        if kind == "bucket":
            self.server = self._front = start(BucketServer, key_id=password, **options)
            self._store = self.server.put
        elif kind == "helm":
            self.server = start(ChartServer, authorization=basic("u", password), **options)
            self._front, self._store = self.server, self.server.publish
        else:
            self.server = start(GitServer, authorization=basic("u", password), **options)
            self._front = self.server.repository()
            self._store = self._front.commit
        self.credentials = self.login(password)

    def login(self, password):
        if self.kind == "bucket":
            return {"AccessKeyID": password, "SecretAccessKey": password}
        return {"user": "u", "accessToken" if self.kind == "git" else "password": password}

    def store(self, files):
        self._store(files)

    def publish(self, value):
        text = cm("web", value)
        self.store(chart(template=text) if self.kind == "helm" else {"web.yaml": text})

    def request(self, **options):
        return self._front.request(**{"credentials": self.credentials, **options})
