"""A Compose project, as plain data for a YAML library to quote."""

from typing import Any

from peerfuse.launcher.deploy.containers import GATEWAY_PORT, PORT, SERVE, Service

ASK_IF_READY = f"import urllib.request as web; web.urlopen('http://127.0.0.1:{GATEWAY_PORT}/ready')"


def project(services: list[Service], image: str, user: str, with_asker: bool, with_gateway: bool) -> dict[str, Any]:
    def container(*volumes: str) -> dict[str, Any]:
        locked = {"read_only": True, "tmpfs": ["/tmp"], "cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}
        return {"image": image, "user": user, **locked, "volumes": ["./shared:/swarm:ro", *volumes]}

    entries = {}
    for service in services:
        own = container(f"./sites/{service.host}:/site:ro", f"{service.host}-state:/state")
        ports = {"ports": [f"{service.published}:{PORT}"]} if service.published else {}
        entries[service.host] = own | {"command": service.arguments, "restart": "unless-stopped", **ports}

    # Neither depends on the agents: Compose would wait for all of them, and start again one that was stopped.
    if with_asker:
        entries["ask"] = container("./asker:/asker:ro") | {
            "profiles": ["ask"],
            "environment": {"PEERFUSE_KEY_FILE": "/asker/asker.key"},
            "command": ["status", "/swarm/swarm.toml", "--wait=120"],
            "healthcheck": {"disable": True},
        }
    if with_gateway:
        entries["gateway"] = container("./gateway:/gateway:ro") | {
            "command": SERVE,
            "restart": "unless-stopped",
            "ports": [f"127.0.0.1:${{PEERFUSE_PORT:-{GATEWAY_PORT}}}:{GATEWAY_PORT}"],
            "healthcheck": {"test": ["CMD", "python", "-c", ASK_IF_READY], "interval": "5s", "start_period": "120s"},
        }
    return {"services": entries, "volumes": {f"{service.host}-state": {} for service in services}}
