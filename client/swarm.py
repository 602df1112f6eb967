"""A running swarm, as an asker sees it. Each group of its methods has a file of its own."""

from typing import Any, Self

from peerfuse.agents.protocol.questions import STATUS
from peerfuse.client.connection import Route
from peerfuse.client.describing import Describing
from peerfuse.client.distilling import Distilling
from peerfuse.client.fault_control import FaultControl
from peerfuse.client.judging import Judging
from peerfuse.client.predicting import Predicting
from peerfuse.client.training import Training
from peerfuse.client.waiting import Waiting, blocking
from peerfuse.fusion.runtime.job import NoOptions


class Swarm(Predicting, Judging, Describing, Distilling, Training, FaultControl):
    """What `connect` and `LocalSwarm` give. It is a context manager, and safe to ask from several threads at once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up. Calls that are under way end with an error."""
        self.session.connection.close()

    def looking(self, via: str | None = None) -> Waiting[dict[str, Any]]:
        """Look at the swarm through one agent.

        Args:
            via: The agent to ask first.

        Returns:
            Who was `asked`; who is `up`, and who is `missing` and why; the `quorum`, and whether it `has_quorum`;
            the `root` and the edges of the `tree` that a job would use; and the `links_down` between those who are up.
        """
        view = yield from self.session.connection.asking_agent(STATUS, NoOptions(), Route(via))
        up = list(view.tree.members)
        return {
            "asked": view.asked,
            "up": up,
            "missing": view.missing,
            "quorum": view.quorum,
            "has_quorum": len(up) >= view.quorum,
            "root": view.tree.root,
            "tree": [list(edge) for edge in view.tree.edges],
            "links_down": [list(link) for link in view.links_down],
        }

    status = blocking(looking)
