"""Telling agents to play faults on their links and models. A deployed agent obeys only with `--allow-faults`."""

from collections.abc import Iterable, Sequence
from typing import Any

from peerfuse.agents.config.settings import check_settings
from peerfuse.agents.protocol.questions import FAULT, HEALTHY, FaultCommand, Faults
from peerfuse.client.connection import Route
from peerfuse.client.session import Session
from peerfuse.client.waiting import wait
from peerfuse.errors import InputError, NoQuorum, OutOfTime

TRIES = 3  # on a busy machine, a link waits longer for a silent agent than one question does


class Injector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.faults = dict.fromkeys(session.roster.agents, HEALTHY)  # that each agent has been told to play
        self.frozen: set[str] = set()  # these can't be told anything

    def partition(self, sides: Iterable[Iterable[str]], step: int | None) -> None:
        groups = [[side] if isinstance(side, str) else list(side) for side in sides]
        named = [name for group in groups for name in group]
        self._session.check_agents(*named)
        if not named or len(named) > len(set(named)):
            raise InputError("a partition needs one or more lists of agents, with no agent on two sides")
        for group in [*groups, [name for name in self.faults if name not in named]]:
            others = tuple(name for name in self.faults if name not in group)
            for name in group:
                self.change(name, step, mute_to=others, deaf_to=others)

    def cut(self, source: str, target: str, step: int | None) -> None:
        self._session.check_agents(source, target)
        self.change(source, step, mute_to=(*self.faults[source].mute_to, target))
        self.change(target, step, deaf_to=(*self.faults[target].deaf_to, source))

    def disturb(self, names: Sequence[str], step: int | None, **mishaps: float | None) -> None:
        self._session.check_agents(*names)
        for name in names or list(self.faults):
            self.change(name, step, **mishaps)

    def heal(self) -> None:
        for name in self.faults:
            self.faults[name] = HEALTHY
            self.deliver(name, HEALTHY, None)

    def change(self, name: str, step: int | None, **changes: Any) -> None:
        self._session.check_agents(name)
        faults = check_settings(Faults, self.faults[name].model_dump() | changes, "fault")
        self.deliver(name, faults, step)
        self.faults[name] = faults.model_copy(update={"process": None})

    def deliver(self, name: str, faults: Faults, step: int | None) -> None:
        command = check_settings(FaultCommand, {"faults": faults, "step": step}, "fault")
        if name in self._session.roster.entry_points and name not in self.frozen:
            for tries_left in reversed(range(TRIES)):
                try:
                    wait(self._session.connection.asking_agent(FAULT, command, Route(name, only=True)))
                except NoQuorum:  # it is down, which is fault enough
                    pass
                except OutOfTime:
                    if tries_left:
                        continue
                    raise
                return
