"""A running swarm, as an asker sees it. Each group of its methods has a file of its own."""

from typing import Self

from peerfuse.client.describing import Describing
from peerfuse.client.distilling import Distilling
from peerfuse.client.fault_control import FaultControl
from peerfuse.client.judging import Judging
from peerfuse.client.predicting import Predicting
from peerfuse.client.status import Status
from peerfuse.client.training import Training


class Swarm(Predicting, Judging, Describing, Distilling, Training, Status, FaultControl):
    """What `connect` and `LocalSwarm` give. It is a context manager, and safe to ask from several threads at once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up. Calls that are under way end with an error."""
        self.session.connection.close()
