"""The asker's side, as a state machine: for each job, find an agent that answers, and move on if it dies.

All jobs share one link to each agent. Agents time a silent peer out all at once, as the asker does. So by the time
the asker moves on, the next agent already knows, and the time-outs don't add up.
"""

import itertools
import math
from dataclasses import dataclass, field
from functools import partial

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.codec import OLDER_VERSION, PROTOCOL_VERSION, decode, encode
from peerfuse.agents.protocol.effects import Effects, Outbox
from peerfuse.agents.protocol.links.awareness import Awareness
from peerfuse.agents.protocol.links.link import PROBE_AFTER_LOSS, SPOKEN, Body, End, Link
from peerfuse.agents.protocol.links.window import FIRST
from peerfuse.agents.protocol.messages import UPGRADE, Answer, Ask, Cancel, Problem
from peerfuse.agents.protocol.preference import Preference
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.packing import WireError
from peerfuse.fusion.survey.job import SURVEY

STAGGER = 0.2  # wait this long for an agent's hello before dialling more
OTHER_SIDE = 1.0  # after a refusal for want of quorum, look this long for agents that it couldn't reach
AGENT_S_WORD = 1.0  # past the deadline: the agent's own refusal comes first, and says more
BUSY_PAUSE = 0.1
NO_TIME = 0.01  # seconds, that are not worth taking off the time that an agent is given
MAX_UNDER_WAY = 512  # jobs; more wait here, until their deadline
KEEP_PREFERRED, KEEP_OTHERS = 60.0, 5.0  # seconds, for which a link that no job uses stays open


@dataclass(eq=False)
class _Job:
    ask: Ask
    via: str | None
    only: bool
    deadline: float
    agent: str | None = None  # the one that has it
    dialled: list[str] = field(default_factory=list)  # those whose hello it waits for
    sent_ahead: str | None = None  # one of those, that was sent the job without waiting
    ruled_out: set[str] = field(default_factory=set)
    failures: dict[str, str] = field(default_factory=dict)
    refusal: Answer | None = None  # for want of quorum, from the largest side so far
    dial_at: float = -math.inf
    give_up_at: float = math.inf


class Asker:
    """Driven like a Node. After each tick, `take_answers` has those that have come."""

    def __init__(self, roster: Roster, epoch: int, is_site: bool = False) -> None:
        """One that `is_site` has an agent's key. An agent of the last release would take it for that agent."""
        self._roster, self._outbox = roster, Outbox()
        self._end = End(itertools.count(epoch), Awareness(), SPOKEN[-1:] if is_site else SPOKEN)
        self._preference = Preference(roster.entry_points, len(roster.agents))
        self._links: dict[str, Link] = {}
        self._close_at: dict[str, float] = {}
        self._answers: list[Answer] = []

        self._queued: dict[int, _Job] = {}
        self._under_way: dict[int, _Job] = {}
        self._searching: dict[int, _Job] = {}  # those under way that no agent has
        self._first_deadline = math.inf  # or earlier
        self._links_due = math.inf  # or earlier, because to find it out would cost more than a small job does

    @property
    def due(self) -> float:
        due = min(self._first_deadline, self._links_due)
        for job in self._searching.values():
            due = min(due, job.dial_at, job.give_up_at)
        return due

    @property
    def window(self) -> float:
        """The bytes that the link to the usual agent can have under way. Any thread may read this."""
        link = self._links.get(self._preference.agent)
        return link.window.size if link else FIRST

    def ask(self, ask: Ask, now: float, via: str | None = None, only: bool = False) -> None:
        """`via` is asked first, and its word on quorum is final. With `only`, nobody else is asked."""
        self._queued[ask.job] = _Job(ask, via, only, now + ask.seconds)
        self._first_deadline = min(self._first_deadline, now + ask.seconds)

    def cancel(self, number: int, now: float) -> None:
        """The job gets no answer, and its agent is told to drop it."""
        job = self._queued.get(number) or self._under_way.get(number)
        if job is None:
            return
        if job.agent:
            self._links[job.agent].discard(number, now)
            self._links[job.agent].send(encode(Cancel(number)), now)
            self._links_due = now
        self._forget(job)

    def receive(self, peer: str, frame: Body, now: float) -> None:
        link = self._links.get(peer)
        if link is None:
            return
        was_up, epoch = link.up, link.epoch
        messages = link.receive(frame, now)
        self._links_due = min(self._links_due, now + PROBE_AFTER_LOSS) if messages else now
        if link.mismatch or link.epoch != epoch:
            self._lose(peer, link.mismatch or "it restarted", may_redial=was_up)
            return
        if peer != self._preference.agent and link.heartbeats.is_measured:
            self._preference.consider(peer, self._links)

        for data in messages:
            try:
                answer = decode(data)
            except WireError as error:
                self._lose(peer, str(error), may_redial=False)
                return
            job = self._under_way.get(answer.job) if isinstance(answer, Answer) else None
            if job and job.sent_ahead == peer:
                self._hand_over(job, peer, now)
            if job and job.agent == peer and isinstance(answer, Answer):
                self._answered(job, answer, now)

    def closed(self, peer: str, cause: str, now: float) -> None:
        if peer in self._links:
            self._lose(peer, cause, may_redial=self._links[peer].up)

    def tick(self, now: float) -> Effects:
        if now >= self._links_due:
            self._check_links(now)
        if now >= self._first_deadline:
            self._check_deadlines(now)
        for job in list(self._searching.values()):
            self._search(job, now)
        while self._queued and len(self._under_way) < MAX_UNDER_WAY:
            number = next(iter(self._queued))
            job = self._under_way[number] = self._searching[number] = self._queued.pop(number)
            usual = self._links.get(self._preference.agent)
            if job.via is None and usual and usual.up:
                self._hand_over(job, self._preference.agent, now)
            else:
                self._search(job, now)
        if now >= self._links_due:
            for link in self._links.values():
                link.tick(now)
            self._links_due = min(
                [*(link.due for link in self._links.values()), *self._close_at.values()], default=math.inf
            )
        return self._outbox.take()

    def take_answers(self) -> list[Answer]:
        answers, self._answers = self._answers, []
        return answers

    def _check_links(self, now: float) -> None:
        due = min([link.due for link in self._links.values()], default=now)
        self._end.awareness.woke(now, due, self._roster.peer_timeout)
        for name, link in list(self._links.items()):
            if link.silent(now):
                self._lose(name, f"no answer for {link.timeout:g} s", may_redial=False)
            elif now >= self._close_at[name]:
                if any(name == job.agent or name in job.dialled for job in self._under_way.values()):
                    self._keep_open(name, now)
                else:
                    self._close(name)

    def _check_deadlines(self, now: float) -> None:
        self._first_deadline = math.inf
        for job in [*self._queued.values(), *self._under_way.values()]:
            deadline = job.deadline + AGENT_S_WORD if job.agent else job.deadline
            if now >= deadline:
                self.cancel(job.ask.job, now)
                self._answers.append(Answer(job.ask.job, problem=Problem.out_of_time(job.ask.seconds)))
            else:
                self._first_deadline = min(self._first_deadline, deadline)

    def _search(self, job: _Job, now: float) -> None:
        if now >= job.dial_at:
            self._dial_more(job, now)
        ready = next((name for name in job.dialled if self._links[name].up), None)
        if ready:
            self._hand_over(job, ready, now)
        elif now >= job.give_up_at or not (job.dialled or job.dial_at < math.inf):
            nobody = Answer(job.ask.job, problem=Problem("quorum", "no agent can be reached", job.failures))
            self._finish(job, job.refusal or nobody)

    def _dial_more(self, job: _Job, now: float) -> None:
        """Twice as many each time. An agent that has failed the job once comes last."""
        first = job.via or self._preference.agent
        if not job.dialled and not job.failures and first not in job.ruled_out:
            names = [first]
        else:
            order = [first] if job.only else self._preference.order(job.via)
            untried = [name for name in order if name not in job.ruled_out and name not in job.dialled]
            names = sorted(untried, key=lambda name: name in job.failures)[: len(job.dialled) + 1]

        for name in names:
            self._dial(name, now)
        if names == [first] and not job.dialled and job.ask.kind == SURVEY.name and not self._links[first].up:
            job.sent_ahead = first  # it is an asker's first question, and costs an agent nothing if another wins
            self._links[first].send(encode(job.ask, OLDER_VERSION), now, job.ask.job)
        job.dialled += names
        if names:
            job.dial_at = now + (self._roster.peer_timeout if names == [job.via] else STAGGER)
        else:
            job.dial_at = math.inf

    def _hand_over(self, job: _Job, agent: str, now: float) -> None:
        if now >= job.deadline:
            self._finish(job, Answer(job.ask.job, problem=Problem.out_of_time(job.ask.seconds)))
            return
        version, left = self._links[agent].version, job.deadline - now
        if job.ask.needs and version < PROTOCOL_VERSION:
            job.ruled_out.add(agent)
            job.dialled = [name for name in job.dialled if name != agent]
            job.failures[agent] = UPGRADE
            self._search_again(job, now)
            return
        try:
            message = encode(job.ask if left > job.ask.seconds - NO_TIME else job.ask._replace(seconds=left), version)
        except InputError as too_large:
            self._finish(job, Answer(job.ask.job, problem=Problem("input", str(too_large))))
            return
        if agent != job.sent_ahead:
            self._links[agent].send(message, now, job.ask.job)
            self._links_due = min(self._links_due, now + PROBE_AFTER_LOSS)
        job.agent, job.dialled, job.sent_ahead = agent, [], None
        del self._searching[job.ask.job]

    def _answered(self, job: _Job, answer: Answer, now: float) -> None:
        agent, problem = job.agent, answer.problem
        assert agent is not None
        if problem is None:
            self._learn(job, answer, now)
        elif problem.kind == "busy":
            self._search_again(job, now + BUSY_PAUSE)
            return
        elif problem.kind == "elsewhere" and not job.only:
            job.ruled_out |= {agent, *answer.in_reach}
            job.refusal = job.refusal or answer
            self._search_again(job, now)
            return
        elif problem.kind == "quorum" and agent != job.via and not job.only:
            job.ruled_out |= {agent, *answer.in_reach}
            if job.give_up_at == math.inf or (job.refusal and len(answer.in_reach) > len(job.refusal.in_reach)):
                job.refusal = answer
            job.give_up_at = now + OTHER_SIDE
            self._search_again(job, now)
            return
        self._keep_open(agent, now)
        self._finish(job, answer)

    def _learn(self, job: _Job, answer: Answer, now: float) -> None:
        """Go on with whoever answered, if the usual agent didn't; and find out whether another would be quicker."""
        preference = self._preference
        assert job.agent is not None
        usual = self._links.get(preference.agent)
        if job.via is None and (job.refusal or not (usual and usual.up)):
            preference.agent = job.agent
        if answer.report and job.agent == preference.agent:
            for name in preference.to_measure(answer.report.reach, self._links, now):
                self._dial(name, now)

    def _search_again(self, job: _Job, dial_at: float) -> None:
        job.agent, job.dial_at = None, dial_at
        self._searching[job.ask.job] = job

    def _lose(self, peer: str, cause: str, may_redial: bool) -> None:
        """With `may_redial`, a job may try it once more: it may only have restarted, or forgotten us."""
        self._close(peer)
        for job in self._under_way.values():
            if peer != job.agent and peer not in job.dialled:
                continue
            if peer in job.failures or not may_redial:
                job.ruled_out.add(peer)
            if peer == job.sent_ahead:
                job.sent_ahead = None
            job.failures.setdefault(peer, cause)
            job.dialled = [name for name in job.dialled if name != peer]
            self._search_again(job, -math.inf)

    def _finish(self, job: _Job, answer: Answer) -> None:
        self._forget(job)
        self._answers.append(answer)

    def _forget(self, job: _Job) -> None:
        for jobs in (self._queued, self._under_way, self._searching):
            jobs.pop(job.ask.job, None)

    def _dial(self, name: str, now: float) -> None:
        if name not in self._links:
            emit = partial(self._outbox.send, name)
            self._links[name] = Link(self._end, self._roster.name, self._roster.peer_timeout, emit, now)
        self._keep_open(name, now)
        self._links_due = now

    def _keep_open(self, name: str, now: float) -> None:
        self._close_at[name] = now + (KEEP_PREFERRED if name == self._preference.agent else KEEP_OTHERS)

    def _close(self, peer: str) -> None:
        del self._links[peer], self._close_at[peer]
        self._outbox.hang_up(peer)
