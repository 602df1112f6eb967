"""A swarm whose parties run in containers, with the faults of a local swarm."""

import time
from collections.abc import Callable, Collection
from typing import Literal

from peerfuse.client.session import Session
from peerfuse.client.status import glance
from peerfuse.errors import NoQuorum, OutOfTime
from peerfuse.swarm import Swarm

Strike = Literal["kill", "start", "pause", "unpause", "disconnect", "reconnect"]
RETURN_SECONDS = 90.0  # for a container to start, load its model and be found again


class ContainerSwarm(Swarm):
    """A container is struck at once, whatever the `step`: its first process can't signal itself."""

    def __init__(self, session: Session, names: Collection[str], engine: Callable[[Strike, str], None]) -> None:
        """`names` are those of the agents, relays and gateways that `engine` can strike."""
        super().__init__(session)
        self.names, self._engine = names, engine
        self.stopped, self.frozen, self.disconnected = set[str](), set[str](), set[str]()

    @property
    def untold(self) -> set[str]:
        """The agents that a change of their link and model faults doesn't reach."""
        return self._injector.frozen

    def kill(self, name: str, step: int | None = None) -> None:
        self._engine("kill", name)
        self.stopped.add(name)
        self.frozen.discard(name)
        self.untold.add(name)

    def restart(self, name: str) -> None:
        """It starts with no link or model fault."""
        self.kill(name)
        self._engine("start", name)
        self.stopped.discard(name)
        self.untold.discard(name)

    def freeze(self, name: str, step: int | None = None) -> None:
        if name not in self.stopped:
            self._engine("pause", name)
            self.frozen.add(name)
            self.untold.add(name)

    def thaw(self, name: str) -> None:
        self._engine("unpause", name)
        self.frozen.discard(name)
        if name in self._injector.faults and name not in self.stopped | self.disconnected:
            self.untold.discard(name)
            self._injector.deliver(name, self._injector.faults[name], None)

    def disconnect(self, name: str, step: int | None = None) -> None:
        self._engine("disconnect", name)
        self.disconnected.add(name)
        self.untold.add(name)

    def heal(self) -> None:
        """It waits for those that are on their way back, or they would miss the news."""
        while self.disconnected:
            self._engine("reconnect", self.disconnected.pop())
        roster, down = self.session.roster, self.stopped | self.frozen
        deadline = time.monotonic() + (RETURN_SECONDS if down.isdisjoint(roster.relays) else 0)
        silent = {name for name in roster.entry_points if name not in down and not self._await(name, 1, deadline)}
        self._injector.frozen = down | silent
        super().heal()

    def repair(self) -> list[str]:
        """Ends every fault. Returns the agents that are not back among all the others."""
        for name in sorted(self.frozen):
            self.thaw(name)
        for name in sorted(self.stopped):
            self.restart(name)
        self.heal()
        roster, deadline = self.session.roster, time.monotonic() + RETURN_SECONDS
        return [name for name in roster.entry_points if not self._await(name, len(roster.agents), deadline)]

    def _await(self, name: str, members: int, deadline: float) -> bool:
        """Until that agent answers, and sees so many."""
        while True:
            try:
                if len(glance(self.session, name, only=True).tree.members) >= members:
                    return True
            except (NoQuorum, OutOfTime):
                pass
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.2)
