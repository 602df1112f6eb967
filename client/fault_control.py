"""Telling agents to play faults on their links and models. A deployed agent obeys only with `--allow-faults`."""

import contextlib
from collections.abc import Iterable
from typing import Any

from peerfuse.agents.config.settings import check_settings
from peerfuse.agents.protocol.faults import HEALTHY, Faults
from peerfuse.agents.protocol.questions import FAULT, FaultCommand
from peerfuse.client.connection import Route
from peerfuse.client.session import HasSession, Session
from peerfuse.client.waiting import wait
from peerfuse.errors import InputError, NoQuorum


class FaultControl(HasSession):
    """With `step`, a fault waits for the next job: step 0 is its arrival at the agent, and n is its n-th sum."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._faults = dict.fromkeys(session.roster.agents, HEALTHY)

    def partition(self, *sides: Iterable[str], step: int | None = None) -> None:
        """Cut every link between the sides. Agents that are not named make one more side."""
        groups = [[side] if isinstance(side, str) else list(side) for side in sides]
        named = [name for group in groups for name in group]
        self.session.check_agents(*named)
        if not named or len(named) > len(set(named)):
            raise InputError("a partition needs one or more lists of agents, with no agent on two sides")
        for group in [*groups, [name for name in self._faults if name not in named]]:
            others = tuple(name for name in self._faults if name not in group)
            for name in group:
                self._change(name, step, mute_to=others, deaf_to=others)

    def cut(self, source: str, target: str, step: int | None = None) -> None:
        """Lose everything from `source` to `target`. The other way still works."""
        self.session.check_agents(source, target)
        self._change(source, step, mute_to=(*self._faults[source].mute_to, target))
        self._change(target, step, deaf_to=(*self._faults[target].deaf_to, source))

    def disturb(
        self,
        *names: str,
        delay: float = 0,
        loss: float = 0,
        duplicate: float = 0,
        reorder: float = 0,
        bytes_per_second: float | None = None,
        step: int | None = None,
    ) -> None:
        """Spoil what these agents (or all) send: a delay in seconds, and the chance of each mishap for a frame."""
        self.session.check_agents(*names)
        for name in names or list(self._faults):
            self._change(
                name,
                step,
                delay=delay,
                loss=loss,
                duplicate=duplicate,
                reorder=reorder,
                bytes_per_second=bytes_per_second,
            )

    def slow_model(self, name: str, seconds: float, step: int | None = None) -> None:
        """Make each call of that agent's model take so many seconds longer."""
        self._change(name, step, model="slow", model_seconds=seconds)

    def nan_model(self, name: str, step: int | None = None) -> None:
        """Make that agent's model answer NaN."""
        self._change(name, step, model="nan")

    def wrong_model(self, name: str, step: int | None = None) -> None:
        """Off by 5 standard deviations and 100 times too sure; a classifier is certain of a wrong class."""
        self._change(name, step, model="wrong")

    def heal(self) -> None:
        """End all link, message and model faults. Killed and frozen agents stay as they are."""
        for name in self._faults:
            self._faults[name] = HEALTHY
            self._deliver(name, HEALTHY, None)

    def _change(self, name: str, step: int | None, **changes: Any) -> None:
        self.session.check_agents(name)
        faults = check_settings(Faults, self._faults[name].model_dump() | changes, "fault")
        self._deliver(name, faults, step)
        self._faults[name] = faults.model_copy(update={"process": None})

    def _deliver(self, name: str, faults: Faults, step: int | None) -> None:
        command = check_settings(FaultCommand, {"faults": faults, "step": step}, "fault")
        if name in self.session.roster.entry_points:
            with contextlib.suppress(NoQuorum):  # it is down, which is fault enough
                wait(self.session.connection.asking_agent(FAULT, command, Route(name, only=True)))
