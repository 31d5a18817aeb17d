"""Histories of one object, each a list of steps. A step is a manifest to apply, or an `Edit`."""

from typing import NamedTuple

from tests.controller.harness import crd, deployment, job, manifest, pod_spec


class Edit(NamedTuple):
    """A strategic merge patch by somebody else."""

    patch: dict


def web(spec=None, pod=None, **container):
    item = deployment("it", **container)
    item["spec"]["template"]["spec"] |= pod or {}
    item["spec"] |= spec or {}
    return item


def edit_pod(**pod):
    return Edit({"spec": {"template": {"spec": pod}}})


def edit_main(**container):
    return edit_pod(containers=[{"name": "main", **container}])


def env(*pairs):
    return [dict(zip(("name", "value"), pair.split("="), strict=True)) for pair in pairs]


def other(version, kind, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "it"}, **fields}


def workload(kind, **spec):
    return web(spec) | {"kind": kind}


def service(*ports, **spec):
    return manifest("Service", "it", spec={"ports": list(ports or [HTTP]), **spec})


def claim(**spec):
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return other("v1", "PersistentVolumeClaim", spec=size | spec)


def budget(**spec):
    return other("policy/v1", "PodDisruptionBudget", spec=spec)


def task(**container):
    template = {"metadata": {"labels": None}, "spec": pod_spec(**container)}
    template["spec"]["restartPolicy"] = "Never"
    return job("it", template=template)


def config(**fields):
    return manifest("ConfigMap", "it") | fields


def widget(**spec):
    return manifest("Widget", "it", labels={"app": "it"}, spec=spec)


def widget_crd():
    text = {"type": "string"}
    item = {"type": "object", "required": ["name"], "properties": {"name": text, "v": text}}
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    fields = {
        "text": text,
        "a.b": text,
        "nullable": text | {"nullable": True},
        "preset": text | {"default": "x"},
        "map": {"type": "object", "additionalProperties": text},
        "list": {"type": "array", "items": text},
        "keyed": {"type": "array", "items": item, **keyed},
    }
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    definition = crd("Widget")
    definition["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": schema}
    return definition


HTTP = {"name": "http", "port": 80}
TWICE = env("A=1", "B=$(A)", "A=2", "C=$(A)")
RECREATE = {"strategy": {"type": "Recreate"}}
ON_DELETE = {"type": "OnDelete"}
GET, EXEC = {"httpGet": {"port": 80}}, {"exec": {"command": ["true"]}}
FROM_FIELD = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
FROM_CONFIG = {"volumes": [{"name": "v", "configMap": {"name": "c"}}]}
PORTS = [{"name": "a", "containerPort": 80}, {"name": "b", "containerPort": 80, "protocol": "TCP"}]
DNS = [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53}]
ALIASES = [{"ip": "192.0.2.1", "hostnames": [name]} for name in "ab"]
BOUND = Edit({"spec": {"volumeName": "pv"}})
SIDECAR = edit_pod(containers=[{"name": "side", "image": "side"}])

# The object must end up as `kubectl apply` leaves it.
AS_KUBECTL = {
    "env twice": [web(env=TWICE)],
    "env twice, then another image": [web(env=TWICE), web(env=TWICE, image="new")],
    "env twice, then none": [web(env=TWICE), web()],
    "env twice beside a sidecar": [web(env=TWICE), SIDECAR, web(env=TWICE, image="new")],
    "env twice, and a field leaves": [web(env=TWICE, args=["x"]), web(env=TWICE)],
    "env twice in a Job": [task(env=TWICE)],
    "env twice in a Pod": [manifest("Pod", "it", spec=pod_spec(env=TWICE))],
    "env twice, and Recreate": [web(env=TWICE), web(RECREATE, env=TWICE)],
    "env twice, and another probe": [
        web(env=TWICE, livenessProbe=GET),
        web(env=TWICE, livenessProbe=EXEC),
    ],
    "env twice, and 2.0 replicas": [web({"replicas": 2.0}, env=TWICE)],
    "env twice, and a status": [web(env=TWICE) | {"status": {"replicas": 3}}],
    "a port twice": [web(ports=PORTS + DNS)],
    "a pull secret twice": [web(pod={"imagePullSecrets": [{"name": "a"}] * 2})],
    "a pull secret without a name": [web(pod={"imagePullSecrets": [{}, {"name": ""}]})],
    "a host alias twice": [web(pod={"hostAliases": ALIASES})],
    "a finalizer twice": [config(metadata={"name": "it", "finalizers": ["a.test/b"] * 2})],
    "Recreate": [web(), web(RECREATE)],
    "Recreate after an empty strategy": [web({"strategy": {}}), web(RECREATE)],
    "Recreate after an edit": [
        web(),
        Edit({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 3}}, "minReadySeconds": 4}}),
        web(RECREATE),
    ],
    "Recreate with a null": [web(), web({"strategy": {"type": "Recreate", "rollingUpdate": None}})],
    "Recreate with a null from the start": [
        web({"strategy": {"type": "RollingUpdate", "rollingUpdate": None}}),
        web({"strategy": {"type": "Recreate", "rollingUpdate": None}}),
    ],
    "OnDelete with a null": [
        workload("StatefulSet"),
        workload("StatefulSet", updateStrategy=ON_DELETE | {"rollingUpdate": None}),
    ],
    "OnDelete in a DaemonSet": [
        workload("DaemonSet"),
        workload("DaemonSet", updateStrategy=ON_DELETE),
    ],
    "a volume gets a source": [web(pod={"volumes": [{"name": "v"}]}), web(pod=FROM_CONFIG)],
    "a volume's source was edited": [
        web(pod=FROM_CONFIG),
        edit_pod(volumes=[{"name": "v", "configMap": None, "secret": {"secretName": "s"}}]),
        web(pod=FROM_CONFIG),
    ],
    "another probe after an edit": [
        web(livenessProbe=GET),
        edit_main(livenessProbe={"httpGet": {"path": "/x"}, "timeoutSeconds": 7}),
        web(livenessProbe=EXEC),
    ],
    "a probe becomes null": [web(livenessProbe=GET), web(livenessProbe=None)],
    "a handler becomes null": [web(livenessProbe=GET), web(livenessProbe=EXEC | {"httpGet": None})],
    "resources become null": [web(resources={"limits": {"cpu": 1}}), web(resources=None)],
    "a context becomes null": [web(securityContext={"runAsUser": 1}), web(securityContext=None)],
    "a context becomes empty": [web(securityContext={"runAsUser": 1}), web(securityContext={})],
    "value to valueFrom": [web(env=env("A=1")), web(env=[FROM_FIELD])],
    "valueFrom to value": [web(env=[FROM_FIELD]), web(env=env("A=1"))],
    "value to valueFrom after an edit": [
        web(env=env("A=1")),
        edit_main(env=env("A=2")),
        web(env=[FROM_FIELD]),
    ],
    "numbers as quantities": [web(resources={"limits": {"cpu": 0.5, "memory": 1e9}})],
    "a null timestamp": [
        web() | {"metadata": {"name": "it", "creationTimestamp": None}, "status": {}}
    ],
    "another Service port": [service(), service(HTTP | {"port": 81})],
    "NodePort to ClusterIP": [service(type="NodePort"), service(type="ClusterIP")],
    "LoadBalancer to ClusterIP": [
        service(type="LoadBalancer", externalTrafficPolicy="Local"),
        service(),
    ],
    "ClusterIP to ExternalName": [service(), service(type="ExternalName", externalName="a.test")],
    "no more affinity": [service(sessionAffinity="ClientIP"), service(sessionAffinity="None")],
    "an empty clusterIP": [service(clusterIP="")],
    "a null clusterIP": [service(clusterIP=None)],
    "nodePort 0": [service(HTTP | {"nodePort": 0}, type="NodePort")],
    "a null nodePort": [service(HTTP | {"nodePort": None}, type="NodePort")],
    "a Service with a status": [
        service() | {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}
    ],
    "another budget": [budget(minAvailable=1), budget(maxUnavailable=1)],
    "another budget after an edit": [
        budget(minAvailable=1),
        Edit({"spec": {"minAvailable": 2}}),
        budget(maxUnavailable=1),
    ],
    "nulls in a custom resource": [widget(text=None, preset=None, map={"a": None, "b": "1"})],
    "a custom field becomes null": [widget(text="a", map={"a": "1"}), widget(text=None, map=None)],
    "a custom map becomes empty": [widget(map={"a": "1"}), widget(map={})],
    "a custom map loses its value": [widget(map={"a": "1"}), widget(map={"a": None})],
    "a custom list becomes empty": [widget(keyed=[{"name": "a"}]), widget(keyed=[])],
    "a custom spec becomes empty": [widget(text="a"), widget()],
    "account secrets twice": [manifest("ServiceAccount", "it", secrets=[{"name": "a"}] * 2)],
    "an empty protocol": [web(ports=[{"containerPort": 80, "protocol": ""}])],
    "an empty Service protocol": [service(HTTP | {"protocol": ""})],
    "a null pull secret name": [web(pod={"imagePullSecrets": [{"name": None}]})],
    "a value in data becomes null": [
        config(data={"a": "1", "b": "1"}),
        config(data={"a": None, "b": "1"}),
    ],
    "an empty custom list beside a null": [widget(text=None, keyed=[], map={"a": "1"})],
    "only an empty custom list remains": [widget(text="a"), widget(keyed=[])],
    "another reference after an edit": [
        web(env=[FROM_FIELD]),
        edit_main(env=[{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]),
        web(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]),
    ],
    "a null for an edited rollingUpdate": [
        workload("StatefulSet"),
        Edit({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 2}}}}),
        workload("StatefulSet", updateStrategy=ON_DELETE | {"rollingUpdate": None}),
    ],
}

# kubectl refuses these, or drops their nulls. The object must end up as Helm 3 leaves it.
AS_HELM = {
    "a misplaced field": [web(pod={"livenessProbe": GET})],
    "a misplaced field arrives": [web(args=["x"]), web(pod={"replicas": 2}, image="new")],
    "a misplaced field is corrected": [web(pod={"replicas": 2}), web({"replicas": 2})],
    "a misplaced null": [web(pod={"replicas": None})],
    "misplaced fields everywhere": [
        web({"template.spec": 1}, ports=[{"containerPort": 80, "port": 80}], tolerations=[])
        | {"metadata": {"name": "it", "label": {"a": "b"}}, "data": {}}
    ],
    "300 unknown fields": [config(), config(data={"a": "1"}, **{f"x{n}": n for n in range(300)})],
    "unknown custom fields": [
        widget(text="a", wrong=1),
        widget(**{"a.b": "1", "a": {"b": "2"}, "keyed": [{"name": "a", "wrong": 1}]}),
    ],
    "a nullable null": [widget(nullable=None, text=None)],
    "a null in data": [config(data={"a": None})],
    "a null in data, beside an unknown field": [config(data={"a": None}, wrong=1)],
    "a null label": [config(metadata={"name": "it", "labels": {"a": None}})],
    "a null pull secret": [web(pod={"imagePullSecrets": [None]})],
    "a null argument": [web(args=["a", None])],
}

# Both tools refuse or garble these updates. The object must end up as if it were created anew.
AS_CREATED = {
    "env becomes twice": [web(env=env("A=1")), web(env=TWICE)],
    "env twice, then once": [web(env=TWICE), web(env=env("A=1", "B=2"))],
    "env twice, then others twice": [web(env=TWICE), web(env=env("B=1", "A=3", "B=2"))],
    "the first duplicate changes": [web(env=env("A=1", "A=2")), web(env=env("A=3", "A=2"))],
    "a duplicate was edited": [web(env=TWICE), edit_main(env=env("A=9")), web(env=TWICE)],
    "a port twice, then once": [web(ports=PORTS + DNS), web(ports=PORTS[1:] + DNS[1:])],
    "the handler was edited": [
        web(livenessProbe=GET),
        edit_main(livenessProbe=EXEC | {"httpGet": None}),
        web(livenessProbe=GET),
    ],
    "a Service port was edited": [
        service(),
        Edit({"spec": {"ports": [{"port": 80, "$patch": "delete"}, HTTP | {"port": 81}]}}),
        service(),
    ],
    "OnDelete": [workload("StatefulSet"), workload("StatefulSet", updateStrategy=ON_DELETE)],
}

# Both tools refuse the last step. The text is a part of the server's message.
REFUSED = {
    "a container twice": ([web(pod={"containers": pod_spec()["containers"] * 2})], "Duplicate"),
    "a volume twice": ([web(pod={"volumes": [{"name": "v"}] * 2})], "Duplicate"),
    "a mount twice": (
        [web(pod=FROM_CONFIG, volumeMounts=[{"name": "v", "mountPath": "/v"}] * 2)],
        "must be unique",
    ),
    "a Service port twice": ([service(HTTP, HTTP | {"name": "b"})], "Duplicate"),
    "a custom key twice": ([widget(text="a"), widget(keyed=[{"name": "a"}] * 2)], "Duplicate"),
    "a custom item without a key": ([widget(keyed=[{"v": "a"}])], "Required"),
    "a null in a custom list": ([widget(list=[None])], "must be of type string"),
    "a null variable": ([web(env=[None])], "Required"),
    "a wrong type": ([web(env=[{"name": "A", "value": 1}])], "cannot unmarshal number"),
    "a wrong type arrives": ([web(), web({"replicas": "2"})], "cannot unmarshal string"),
    "a wrong custom type": ([widget(text="a"), widget(text=1)], "must be of type string"),
    "a number as a label": (
        [widget(text="a"), widget() | {"metadata": {"name": "it", "labels": {"a": 1}}}],
        "cannot unmarshal number",
    ),
    "two sources": (
        [web(), web(pod={"volumes": [{"name": "v", "emptyDir": {}, "configMap": {"name": "c"}}]})],
        "more than 1",
    ),
    "Recreate with rollingUpdate": (
        [web(), web({"strategy": {"type": "Recreate", "rollingUpdate": {"maxSurge": 1}}})],
        "may not be specified",
    ),
    "Recreate with an invalid value": ([web(), web(RECREATE | {"replicas": -1})], "spec.replicas"),
    "a null image": ([web(), web(image=None)], "Required"),
    "another selector": (
        [web(), web({"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}})],
        "immutable",
    ),
    "another Job": ([task(env=TWICE), task(env=TWICE, image="new")], "immutable"),
    "another volume": ([claim(), BOUND, claim(volumeName="other")], "immutable"),
    "no more class": ([claim(storageClassName="fast"), claim(storageClassName="")], "immutable"),
    "null arguments in a Job": ([task(args=["x"]), task(args=None)], "immutable"),
    "a limit below somebody's request": (
        [
            web(),
            edit_main(resources={"requests": {"cpu": 2}}),
            web(resources={"limits": {"cpu": 1}}),
        ],
        "less than",
    ),
    "a volume that somebody mounts": (
        [
            web(pod=FROM_CONFIG),
            edit_pod(
                containers=[
                    {
                        "name": "side",
                        "image": "side",
                        "volumeMounts": [{"name": "v", "mountPath": "/v"}],
                    }
                ]
            ),
            web(),
        ],
        "Not found",
    ),
    "somebody's source ranges": (
        [
            service(type="LoadBalancer"),
            Edit({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}),
            service(type="ClusterIP"),
        ],
        "may only be used",
    ),
    "a deadline below somebody's delay": (
        [web(), Edit({"spec": {"minReadySeconds": 30}}), web({"progressDeadlineSeconds": 20})],
        "must be greater",
    ),
}
