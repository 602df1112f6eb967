"""The asker's side, as a state machine: find an agent that answers, give it the job, and move on if it dies.

Agents time a silent peer out all at once, as the asker does. So by the time the asker moves on, the next agent
already knows, and the time-outs don't add up.
"""

import itertools
import math
from functools import partial

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.effects import Effects, Outbox
from peerfuse.agents.protocol.link import BEATS_PER_TIMEOUT, Link, swarm_tag
from peerfuse.agents.protocol.messages import Answer, Ask, Problem, decode, encode
from peerfuse.fusion.runtime.packing import WireError

STAGGER = 0.2  # wait this long for an agent's hello before dialling more
OTHER_SIDE = 1.0  # after a refusal for want of quorum, look this long for agents that it couldn't reach


class Asker:
    """One job at a time. Driven like a Node, until `answer` is set."""

    def __init__(self, roster: Roster, epoch: int) -> None:
        self._roster, self._epochs = roster, itertools.count(epoch)
        self._outbox = Outbox()
        self.answer: Answer | None = None
        self.agent: str | None = None  # the one that has the job, or that answered last
        self._links: dict[str, Link] = {}
        self._ask: Ask | None = None
        self._ticked_at = -math.inf  # between jobs an asker sends no heartbeats

    def ask(self, ask: Ask, now: float, via: str | None = None, only: bool = False) -> None:
        """`via` is asked first, and its word on quorum is final. With `only`, nobody else is asked."""
        first = via or self.agent
        others = [] if only else [name for name in self._roster.entry_points if name != first]
        self._untried = [first, *others] if first else others
        self._ask, self._via, self._deadline = ask, via, now + ask.seconds
        self.answer, self.agent = None, None
        self._refusal: Answer | None = None
        self._failures: dict[str, str] = {}
        self._dial_at, self._give_up_at = now, math.inf
        for name, link in list(self._links.items()):
            if name != first or now - self._ticked_at > link.timeout / BEATS_PER_TIMEOUT:  # it may have forgotten us
                self._close(name)

    @property
    def due(self) -> float:
        if self._ask is None:
            return math.inf
        searching = () if self.agent else (self._give_up_at, self._dial_at if self._untried else math.inf)
        return min(
            self._deadline + (1 if self.agent else 0),
            math.inf,
            *searching,
            *[link.due for link in self._links.values()],
        )

    def receive(self, peer: str, frame: bytes, now: float) -> None:
        if not (link := self._links.get(peer)):
            return
        epoch = link.epoch
        messages = link.receive(frame, now)
        if link.mismatch or link.epoch != epoch:
            self.closed(peer, link.mismatch or "it restarted", now)
        for data in messages:
            try:
                answer = decode(data)
            except WireError as error:
                self.closed(peer, str(error), now)
                return
            if isinstance(answer, Answer) and self._ask and answer.job == self._ask.job and peer == self.agent:
                self._answered(answer, now)

    def closed(self, peer: str, cause: str, now: float) -> None:
        if peer in self._links:
            self._close(peer)
            if self._ask is not None:
                self._failures[peer], self._dial_at = cause, now
                self.agent = None if peer == self.agent else self.agent

    def tick(self, now: float) -> Effects:
        if self._ask is not None:
            self._advance(self._ask, now)
        return self._outbox.take()

    def _advance(self, ask: Ask, now: float) -> None:
        self._ticked_at = now
        for name, link in list(self._links.items()):
            if link.silent(now):
                self.closed(name, f"no answer for {link.timeout:g} s", now)
        if now >= self._deadline + (1 if self.agent else 0):  # the agent's own word comes first, and says more
            self._finish(self._failed(Problem.out_of_time(ask.seconds)))
        elif self.agent is None:
            self._search(ask, now)
        for link in self._links.values():
            link.tick(now)

    def _search(self, ask: Ask, now: float) -> None:
        if ready := [name for name, link in self._links.items() if link.up]:
            self.agent = ready[0]
            self._untried = [name for name in dict.fromkeys([*self._links, *self._untried]) if name != self.agent]
            for name in [name for name in self._links if name != self.agent]:
                self._close(name)
            self._links[self.agent].send(encode(ask._replace(seconds=self._deadline - now)), now)
        elif now >= self._give_up_at or not (self._untried or self._links):
            self._finish(self._refusal or self._failed(Problem("quorum", "no agent can be reached", self._failures)))
        elif now >= self._dial_at and self._untried:
            count = len(self._links) + 1
            names, self._untried = self._untried[:count], self._untried[count:]
            tag, timeout = swarm_tag(self._roster.name), self._roster.peer_timeout
            for name in names:
                self._links[name] = Link(tag, self._epochs, timeout, partial(self._outbox.send, name), now)
            self._dial_at = now + (timeout if names == [self._via] else STAGGER)

    def _answered(self, answer: Answer, now: float) -> None:
        self._untried = [name for name in self._untried if name not in answer.in_reach] if answer.problem else []
        if (
            answer.problem
            and answer.problem.kind == "quorum"
            and self._untried
            and self.agent
            and self.agent != self._via
        ):
            if self._refusal is None or len(answer.in_reach) > len(self._refusal.in_reach):
                self._refusal = answer
            self._close(self.agent)
            self.agent, self._dial_at, self._give_up_at = None, now, now + OTHER_SIDE
        else:
            self._finish(answer)

    def _failed(self, problem: Problem) -> Answer:
        return Answer(self._ask.job if self._ask else 0, problem=problem)

    def _finish(self, answer: Answer) -> None:
        self.answer, self._ask = answer, None

    def _close(self, peer: str) -> None:
        del self._links[peer]
        self._outbox.hang_up(peer)
