"""Asking a site's expert, and making a ballot of what it says."""

import numpy as np

from peerfuse.experts.expert import ModelFailure, Vote
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.adapting import adapt
from peerfuse.fusion.predict.distance import distance
from peerfuse.fusion.predict.own_density import locate_peak
from peerfuse.fusion.rules.ballot import Ballot, ClassBallot, NumberBallot, blank_ballot
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, query
from peerfuse.fusion.tasks import Classification, Regression
from peerfuse.tables.rows import Rows

UNMEASURED_BRIER = 0.5  # for a classifier with no holdout: that of a coin


def cast_ballot(
    me: Seat, facts: Facts, rows: Rows, with_distance: bool = False, adapted: bool = True
) -> Method[Ballot]:
    """A site that can't vote, or won't, casts a blank ballot with the reason."""
    try:
        site = me.site
        return (yield from query(lambda: _ask_expert(me, site, facts, rows, with_distance, adapted)))
    except ModelFailure as failure:
        return blank_ballot(facts.task, len(rows), str(failure))


def _ask_expert(me: Seat, site: LoadedSite, facts: Facts, rows: Rows, with_distance: bool, adapted: bool) -> Ballot:
    if with_distance and site.train is None:
        raise ModelFailure("it has no train_data")
    me.queries += len(rows)
    vote = site.expert.vote(rows)

    ballot: Ballot
    if isinstance(facts.task, Classification):
        ballot = _class_ballot(site, facts.task, vote)
    else:
        ballot = _number_ballot(site, facts.task, vote)
        if site.expert.kind == "density":
            locate_peak(me, ballot, rows)
    if with_distance:
        ballot.distance = distance(site, facts, rows)
    if adapted:
        adapt(ballot, site, facts.task)
    return ballot


def _number_ballot(site: LoadedSite, task: Regression, vote: Vote) -> NumberBallot:
    mean, std = vote.values.T
    if vote.why:
        mean, std = np.where(vote.ok, mean, task.centre), np.where(vote.ok, std, task.unit)
    return NumberBallot(ok=vote.ok, why=vote.why, mean=mean, std=std, error=site.misfit)


def _class_ballot(site: LoadedSite, task: Classification, vote: Vote) -> ClassBallot:
    own_classes = site.expert.classes
    proba = vote.values / np.where(vote.ok, vote.values.sum(axis=1), 1)[:, None]
    known = task.widen(np.ones((1, len(own_classes))), own_classes)[0] > 0
    error = site.error or UNMEASURED_BRIER
    return ClassBallot(ok=vote.ok, why=vote.why, proba=task.widen(proba, own_classes), known=known, error=error)
