"""Compose and Kubernetes descriptions of a deployment, as plain data for a YAML library to quote."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

PORT = 7400
USER = 10001  # as in the Dockerfile
SECRET_BYTES = 700_000  # Kubernetes holds 1 MiB in a Secret
HEALTHY = ["sh", "-c", 'test -n "$(find /tmp/alive -newermt -10seconds)"']


class Service(NamedTuple):
    name: str
    host: str
    folder: Path
    published: int | None  # the port that other organisations dial


def _arguments(service: Service) -> list[str]:
    return ["agent", "/swarm/swarm.toml", f"--name={service.name}", "--site=/site/site.toml"]


def compose(services: list[Service], image: str, user: str, with_asker: bool) -> dict[str, Any]:
    def container(*volumes: str) -> dict[str, Any]:
        locked = {"read_only": True, "tmpfs": ["/tmp"], "cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}
        return {"image": image, "user": user, **locked, "volumes": ["./shared:/swarm:ro", *volumes]}

    entries = {}
    for service in services:
        own = container(f"./sites/{service.host}:/site:ro", f"{service.host}-state:/state")
        ports = {"ports": [f"{service.published}:{PORT}"]} if service.published else {}
        entries[service.host] = own | {"command": _arguments(service), "restart": "on-failure", **ports}
    if with_asker:
        entries["ask"] = container("./asker:/asker:ro") | {
            "profiles": ["ask"],
            "environment": {"PEERFUSE_KEY_FILE": "/asker/asker.key"},
            "command": ["status", "/swarm/swarm.toml"],
            "healthcheck": {"disable": True},
        }
    return {"services": entries, "volumes": {f"{service.host}-state": {} for service in services}}


def kubernetes(services: list[Service], shared: Path, image: str) -> tuple[list[dict[str, Any]], list[Service]]:
    """The documents, and the services whose files must be copied to a volume by hand."""
    documents = [_document("v1", "ConfigMap", "peerfuse-swarm", data={f.name: f.read_text() for f in shared.iterdir()})]
    to_copy = []
    for service in services:
        host, files = service.host, sorted(service.folder.iterdir())
        if all(file.is_file() for file in files) and sum(file.stat().st_size for file in files) < SECRET_BYTES:
            data = {file.name: base64.b64encode(file.read_bytes()).decode() for file in files}
            documents.append(_document("v1", "Secret", f"{host}-site", data=data))
            site: dict[str, Any] = {"secret": {"secretName": f"{host}-site", "defaultMode": 0o440}}
        else:
            to_copy.append(service)
            documents.append(_claim(f"{host}-files", sum(file.stat().st_size for file in service.folder.rglob("*"))))
            site = {"persistentVolumeClaim": {"claimName": f"{host}-files"}}
        labels = {"app.kubernetes.io/name": "peerfuse", "app.kubernetes.io/instance": host}
        template = {"metadata": {"labels": labels}, "spec": _pod(service, image, site)}
        rollout = {"replicas": 1, "strategy": {"type": "Recreate"}}  # two pods with one key would fight over its links
        ports = [{"port": service.published or PORT, "targetPort": PORT}]
        documents += [
            _claim(f"{host}-state", 0),
            _document(
                "apps/v1",
                "Deployment",
                host,
                spec={**rollout, "selector": {"matchLabels": labels}, "template": template},
            ),
            _document("v1", "Service", host, spec={"selector": labels, "ports": ports}),
        ]
    return documents, to_copy


def _document(api: str, kind: str, name: str, **body: Any) -> dict[str, Any]:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **body}


def _claim(name: str, size: int) -> dict[str, Any]:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{1 + (size >> 29)}Gi"}}}
    return _document("v1", "PersistentVolumeClaim", name, spec=spec)


def _pod(service: Service, image: str, site: dict[str, Any]) -> dict[str, Any]:
    volumes = {
        "swarm": {"configMap": {"name": "peerfuse-swarm"}},
        "site": site,
        "state": {"persistentVolumeClaim": {"claimName": f"{service.host}-state"}},
        "tmp": {"emptyDir": {}},
    }
    container = {
        "name": "agent",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": _arguments(service),
        "ports": [{"containerPort": PORT}],
        "volumeMounts": [
            {"name": name, "mountPath": f"/{name}", "readOnly": name in ("swarm", "site")} for name in volumes
        ],
        "startupProbe": {"exec": {"command": list(HEALTHY)}, "periodSeconds": 2, "failureThreshold": 150},
        "livenessProbe": {"exec": {"command": list(HEALTHY)}, "periodSeconds": 10},
        "securityContext": {
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "runAsUser": USER, "fsGroup": USER},
        "containers": [container],
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
    }
