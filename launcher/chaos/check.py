"""Whether an answer is right: by the rule's definition where that is within reach, and otherwise by what must hold."""

import itertools
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.node.faults import with_faulty_model
from peerfuse.agents.protocol.questions import Faults
from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.agents.simulation.oracle.closed_forms import ROUNDING, TOLERANCE
from peerfuse.agents.simulation.oracle.pool import Pool
from peerfuse.agents.simulation.oracle.rules import DEFINED, FROM_VOTES, by_definition, from_votes
from peerfuse.agents.simulation.oracle.votes import Expected, Question, Votes, count_voters
from peerfuse.client.connection import Reply
from peerfuse.client.session import Session
from peerfuse.errors import InputError, NoQuorum
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.tasks import Ballot, ClassBallot, Numbers, Predictions
from peerfuse.jobs.evaluate.poll import POLL_TO_EVALUATE, PollOptions
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import Fusion, PredictOptions
from peerfuse.tables.rows import Rows

Check = Literal["definition", "in_memory", "closed_form"]
CHECKS: dict[Check, str] = {
    "definition": "against the rule's definition, worked out with none of the fusion code",
    "in_memory": "only against the same job run in memory, and the range of the votes",
    "closed_form": "against a closed form, or the same computation on the pooled rows",
}
AVERAGES_OF_CLASSES = ("mean", "support", "robust")
REMEMBERED = 256


class Verdict(NamedTuple):
    right: bool
    check: Check


class Said(NamedTuple):
    """An answer, for each row."""

    values: Array  # the prediction, spread and interval; or the probabilities
    voters: Array


class Case(NamedTuple):
    """All that the right answer to one job depends on."""

    question: Question
    batch: int
    span: tuple[int, int]  # of its rows: a batch may have been asked in pieces
    members: tuple[str, ...]
    voters: tuple[str, ...]
    wrong: tuple[str, ...] = ()  # the voters that play a wrong model


class FromModels:
    """For a swarm whose sites are all at hand, and have been loaded a second time."""

    def __init__(self, sites: Mapping[str, LoadedSite], roster: Roster, batches: Sequence[Rows]) -> None:
        self._sites, self._roster, self._batches = sites, roster, batches
        self._votes = lru_cache(REMEMBERED)(self._ask_experts)
        self._defined = lru_cache(REMEMBERED)(self._by_definition)
        self._rerun = lru_cache(REMEMBERED)(self._run_in_memory)
        self._pool = lru_cache(REMEMBERED)(self._make_pool)
        self._in_memory = lru_cache(REMEMBERED)(self._survey)

    def judge(self, case: Case, said: Said) -> Verdict:
        got, votes = said.values, self._votes(case)
        if not votes or votes.keys() != set(case.voters):
            return Verdict(not votes and bool(np.isnan(got).all()), "definition")

        has_densities = any(self._sites[name].expert.kind == "density" for name in case.members)
        if case.question.rule in DEFINED and not has_densities:
            if self._defined(case).matches(got):
                return Verdict(True, "definition")

            # Only the survey can tell which sites don't fit, and which values are fill values.
            facts = self._in_memory(case.members).facts
            fitting = case._replace(members=tuple(name for name in case.members if name not in facts.excluded))
            if not set(case.voters) <= set(fitting.members):
                return Verdict(False, "definition")
            if self._defined(fitting).matches(got):
                return Verdict(True, "definition")
            if not self._is_out_of_reach(fitting, facts, said):
                return Verdict(False, "definition")

        among = has_densities or _lies_among(got, list(votes.values()), case.question)
        return Verdict(among and self._rerun(case).matches(got), "in_memory")

    def _is_out_of_reach(self, case: Case, facts: Facts, said: Said) -> bool:
        rule = case.question.rule
        if rule not in FROM_VOTES and (facts.encoded or np.isfinite(facts.limits).any()):
            return True
        if rule == "adaptive" and np.isfinite(facts.task.limit):
            return True
        if rule == "adaptive" and self._pool(case.members, case.question.classes).knee_is_unsure:
            return True
        # A site gives up a vote that masked sums can't hold.
        return self._roster.masked and bool((said.voters < count_voters(list(self._votes(case).values()))).any())

    def _ask_experts(self, case: Case) -> dict[str, Votes]:
        votes = {}
        for name in case.voters:
            try:
                votes[name] = Votes.of(self._site(name, case).expert, self._rows(case))
            except ModelFailure:
                continue
        return votes

    def _by_definition(self, case: Case) -> Expected:
        pool = self._pool(case.members, case.question.classes)
        with np.errstate(all="ignore"):
            return by_definition(case.question, self._votes(case), pool, self._rows(case))

    def _run_in_memory(self, case: Case) -> Expected:
        swarm = self._in_memory(case.members)
        swarm.sites = {name: self._site(name, case) for name in case.members}
        try:
            values = _columns(swarm.ask(PREDICT, PredictOptions(rows=self._rows(case), rule=case.question.rule)).said)
        except NoQuorum:
            values = np.full((len(self._rows(case)), len(case.question.classes) or 4), np.nan)

        if case.question.classes:
            return Expected(values, np.full(len(values), TOLERANCE))
        size = np.fmax(np.abs(values[:, 0]), self._pool(case.members, ()).target_size)
        return Expected(values, TOLERANCE * np.nan_to_num(values[:, 1]) + ROUNDING * size)

    def _make_pool(self, members: tuple[str, ...], classes: tuple[str, ...]) -> Pool:
        return Pool({name: self._sites[name] for name in members}, classes, self._roster.masked)

    def _survey(self, members: tuple[str, ...]) -> InMemorySwarm:
        roster, sites = self._roster, {name: self._sites[name] for name in members}
        return InMemorySwarm(sites, roster.quorum, roster.masked, roster.classes, target_range=roster.target_range)

    def _site(self, name: str, case: Case) -> LoadedSite:
        if name in case.wrong:
            return with_faulty_model(self._sites[name], Faults(model="wrong"), threading.Event())
        return self._sites[name] if name in case.voters else replace(self._sites[name], allow=frozenset())

    def _rows(self, case: Case) -> Rows:
        return self._batches[case.batch].take(slice(*case.span))


class FromBallots:
    """For a deployed swarm: each site's own vote is fetched while all is well."""

    def __init__(self, session: Session, batches: Sequence[Rows], rule: str) -> None:
        facts = session.lineup().facts
        if rule not in FROM_VOTES or facts.unsure or (facts.densities and rule != "mean"):
            raise InputError(
                "without the models, chaos can only check poe, gpoe and mean, for sites that know their spread"
            )

        self._votes = []
        for rows in batches:
            ballots = session.connection.ask(POLL_TO_EVALUATE, PollOptions(rows=rows)).outcome.by_site
            self._votes.append({name: _votes_of(ballot, facts.task.classes) for name, ballot in ballots.items()})

    def judge(self, case: Case, said: Said) -> Verdict:
        got = said.values
        if not case.voters:
            return Verdict(bool(np.isnan(got).all()), "definition")

        whole = [self._votes[case.batch][name] for name in case.voters]
        votes = [own._replace(values=own.values[slice(*case.span)]) for own in whole]
        with np.errstate(all="ignore"):
            return Verdict(from_votes(case.question, votes).matches(got), "definition")


Reference = FromModels | FromBallots


def judge_answer(
    reference: Reference,
    roster: Roster,
    batch: int,
    replies: Sequence[Reply[Fusion]],
    maybe_wrong: Collection[str] = (),
) -> Verdict:
    start = 0
    check: Check = "definition"
    for fusion, report in replies:
        count = len(fusion.voters)
        silent = {name for name, note in fusion.abstentions.items() if note.skips(count).all()}
        members = tuple(sorted(report.members))
        voters = tuple(name for name in members if name not in silent)
        question = question_of(roster, fusion.rule, fusion.task.classes)
        case = Case(question, batch, (start, start + count), members, voters)
        verdict = judge_case(reference, case, Said(_columns(fusion.said), fusion.voters), maybe_wrong)
        if not verdict.right:
            return verdict

        start += count
        if verdict.check != "definition":
            check = verdict.check
    return Verdict(True, check)


def question_of(roster: Roster, rule: str, classes: tuple[str, ...]) -> Question:
    return Question(rule, classes, max(roster.quorum, 3 if roster.masked else 1), roster.target_range)


def judge_case(reference: Reference, case: Case, said: Said, maybe_wrong: Collection[str]) -> Verdict:
    """A site in `maybe_wrong` has been told to play a wrong model, so that vote is also its own."""
    for wrong in subsets([name for name in case.voters if name in maybe_wrong]):
        if (verdict := reference.judge(case._replace(wrong=wrong), said)).right:
            break
    return verdict


def subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for count in range(len(names) + 1):
        yield from itertools.combinations(names, count)


def _lies_among(got: Array, votes: list[Votes], question: Question) -> bool:
    """A weighted average can't lie outside its votes, whatever the weights."""
    if not question.classes:
        got = got[:, :1]
        each = np.clip([own.values[:, :1] for own in votes], *question.target_range or (-np.inf, np.inf))
        slack = TOLERANCE * (np.fmax.reduce(each) - np.fmin.reduce(each) + np.fmax.reduce(np.abs(each), axis=None))
    elif question.rule in AVERAGES_OF_CLASSES:
        each, slack = np.array([own.probabilities(question.classes) for own in votes]), TOLERANCE
    else:
        return True
    return not ((got < np.fmin.reduce(each) - slack) | (got > np.fmax.reduce(each) + slack)).any()


def _votes_of(ballot: Ballot, classes: tuple[str, ...]) -> Votes:
    if isinstance(ballot, ClassBallot):
        return Votes(ballot.predictions().proba[:, ballot.known], tuple(itertools.compress(classes, ballot.known)))
    said = ballot.predictions()
    return Votes(np.column_stack([said.mean, said.std]))


def _columns(said: Predictions) -> Array:
    if not isinstance(said, Numbers):
        return said.proba
    assert said.lower is not None and said.upper is not None
    return np.column_stack([said.mean, said.std, said.lower, said.upper])
