"""Kubernetes manifests that meet the "restricted" profile, as plain data for a YAML library to quote."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peerfuse.agents.config.settings import split_address
from peerfuse.launcher.deploy.compose import GATEWAY_PORT, METRICS_PORT, PORT, SERVE, USER, Service

SECRET_BYTES = 700_000  # Kubernetes holds 1 MiB in a Secret
DNS_LABEL = re.compile(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?")


def name_prefix(swarm_name: str, identity: str) -> str:
    """Starts the name of every object of a swarm. It is the same for the same identity, so that volumes are kept."""
    words = re.sub(r"[^a-z0-9]+", "-", swarm_name.lower()).lstrip("0123456789-")[:12].strip("-")
    return f"{words or 'swarm'}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}"


@dataclass
class Manifests:
    prefix: str
    image: str
    documents: list[dict[str, Any]] = field(default_factory=list)
    to_copy: dict[str, Path] = field(default_factory=dict)  # volumes that must be filled by hand, and from where

    def add_swarm_file(self, shared: Path) -> None:
        self._add("v1", "ConfigMap", "swarm", data={file.name: file.read_text() for file in shared.iterdir()})

    def add_service(self, service: Service) -> None:
        host = service.host
        size = sum(file.stat().st_size for file in service.folder.rglob("*"))
        if size < SECRET_BYTES and all(file.is_file() for file in service.folder.iterdir()):
            site = self._secret(f"{host}-site", service.folder)
        else:
            site = self._claim(f"{host}-files", size)
            self.to_copy[f"{self.prefix}-{host}-files"] = service.folder

        metrics = [{"name": "metrics", "containerPort": METRICS_PORT}] if service.metrics else []
        container = {
            "name": service.arguments[0],
            "args": service.arguments,
            "ports": [{"containerPort": PORT}, *metrics],
            "startupProbe": _touched("/tmp/alive") | {"periodSeconds": 2, "failureThreshold": 150},
            "livenessProbe": _touched("/tmp/alive") | {"periodSeconds": 10},
            "readinessProbe": _touched("/tmp/ready") | {"periodSeconds": 5},
            "resources": _resources(512 + (4 * size >> 20)),
        }
        state = {"state": self._claim(f"{host}-state", 0)} if service.has_state else {}
        self._deployment(host, container, {"site": site, **state})

        # An agent is ready only in a quorum, so the others must be able to reach it before it is.
        ports = [{"port": service.published or PORT, "targetPort": PORT}]
        spec = {"selector": self._labels(host), "ports": ports, "publishNotReadyAddresses": True}
        document = self._add("v1", "Service", host, spec=spec)
        dialled = split_address(service.address)[0] if service.address else ""
        if DNS_LABEL.fullmatch(dialled) and dialled != "localhost":  # only a Service of that name can answer to it
            document["metadata"]["name"] = dialled

    def add_gateway(self, folder: Path) -> None:
        def probe(path: str) -> dict[str, Any]:
            return {"httpGet": {"path": path, "port": GATEWAY_PORT}, "timeoutSeconds": 5}

        container = {
            "name": "gateway",
            "args": SERVE,
            "ports": [{"containerPort": GATEWAY_PORT}],
            "startupProbe": probe("/live") | {"periodSeconds": 2, "failureThreshold": 60},
            "livenessProbe": probe("/live") | {"periodSeconds": 10},
            "readinessProbe": probe("/ready") | {"periodSeconds": 5},
            "resources": _resources(512),
        }
        self._deployment("gateway", container, {"gateway": self._secret("gateway", folder)})
        spec = {"selector": self._labels("gateway"), "ports": [{"port": GATEWAY_PORT}]}
        self._add("v1", "Service", "gateway", spec=spec)

    def _add(self, api: str, kind: str, name: str, **body: Any) -> dict[str, Any]:
        metadata = {"name": f"{self.prefix}-{name}", "labels": {"app.kubernetes.io/part-of": self.prefix}}
        self.documents.append({"apiVersion": api, "kind": kind, "metadata": metadata, **body})
        return self.documents[-1]

    def _labels(self, host: str) -> dict[str, str]:
        return {"app.kubernetes.io/name": "peerfuse", "app.kubernetes.io/instance": f"{self.prefix}-{host}"}

    def _secret(self, name: str, folder: Path) -> dict[str, Any]:
        """Adds it, and returns it as a volume."""
        data = {file.name: base64.b64encode(file.read_bytes()).decode() for file in sorted(folder.iterdir())}
        self._add("v1", "Secret", name, data=data)
        return {"secret": {"secretName": f"{self.prefix}-{name}", "defaultMode": 0o440}}

    def _claim(self, name: str, size: int) -> dict[str, Any]:
        """Adds it, and returns it as a volume."""
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{1 + (size >> 29)}Gi"}}}
        self._add("v1", "PersistentVolumeClaim", name, spec=spec)
        return {"persistentVolumeClaim": {"claimName": f"{self.prefix}-{name}"}}

    def _deployment(self, host: str, container: dict[str, Any], own_volumes: dict[str, Any]) -> None:
        volumes = {"swarm": {"configMap": {"name": f"{self.prefix}-swarm"}}, **own_volumes, "tmp": {"emptyDir": {}}}
        mounts = [{"name": name, "mountPath": f"/{name}", "readOnly": name not in ("state", "tmp")} for name in volumes]
        locked = {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        image = {"image": self.image, "imagePullPolicy": "IfNotPresent"}
        pod = {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER,
                "fsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container | image | {"volumeMounts": mounts, "securityContext": locked}],
            "volumes": [{"name": name, **source} for name, source in volumes.items()],
        }
        spec = {
            "replicas": 1,
            "strategy": {"type": "Recreate"},  # two pods with one key would fight over its links
            "selector": {"matchLabels": self._labels(host)},
            "template": {"metadata": {"labels": self._labels(host)}, "spec": pod},
        }
        self._add("apps/v1", "Deployment", host, spec=spec)


def _touched(path: str) -> dict[str, Any]:
    return {"exec": {"command": ["sh", "-c", f'test -n "$(find {path} -newermt -10seconds)"']}, "timeoutSeconds": 5}


def _resources(mebibytes: int) -> dict[str, Any]:
    """The processor has no limit: a throttled agent looks slow to its peers. Long jobs need room above the request."""
    return {"requests": {"cpu": "100m", "memory": f"{mebibytes}Mi"}, "limits": {"memory": f"{4 * mebibytes}Mi"}}
