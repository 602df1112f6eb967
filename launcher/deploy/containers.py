"""What Compose and Kubernetes both need to know of a deployment's containers."""

from pathlib import Path
from typing import NamedTuple

PORT = 7400
GATEWAY_PORT = 8080
USER = 10001  # as in the Dockerfile
SERVE = [
    *("serve", "/swarm/swarm.toml", "--key=/gateway/secret.key", "--token-file=/gateway/token"),
    *("--host=0.0.0.0", f"--port={GATEWAY_PORT}"),
]


class Service(NamedTuple):
    """One agent's container."""

    name: str  # the agent's
    host: str  # the same, as DNS accepts it
    folder: Path
    address: str | None  # in the swarm file
    published: int | None  # the port that other organisations dial

    @property
    def arguments(self) -> list[str]:
        return ["agent", "/swarm/swarm.toml", f"--name={self.name}", "--site=/site/site.toml"]
