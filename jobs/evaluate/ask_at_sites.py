"""Having the sites score the live swarm, or a stored model, on their own holdouts."""

from pathlib import Path
from typing import NamedTuple

from peerfuse.client.connection import Route
from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Session
from peerfuse.errors import InputError
from peerfuse.fusion.rules.base import Rule
from peerfuse.fusion.rules.mean import PlainAverage
from peerfuse.fusion.rules.poe import ProductOfExperts
from peerfuse.fusion.rules.table import choose_rule
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.evaluate.ask import fingerprint_of
from peerfuse.jobs.evaluate.job import EVALUATE_AT_SITE, MOST_ROWS, SCORE, HoldoutOptions, HoldoutScores, ScoreOptions
from peerfuse.jobs.evaluate.labelled import require_same_lineup
from peerfuse.jobs.evaluate.request import Request
from peerfuse.jobs.evaluate.results.at_sites import EvaluationAtSites
from peerfuse.jobs.evaluate.results.base import Evaluation
from peerfuse.jobs.evaluate.results.of_targets import EvaluationOfTargets, of_each_target
from peerfuse.jobs.evaluate.scores import Standard
from peerfuse.jobs.predict.calibration.adjustment import Adjustment
from peerfuse.jobs.predict.tuning import tuning_for, warn_if_outdated


class Hosts(NamedTuple):
    names: tuple[str, ...]
    unwilling: dict[str, str]  # the other sites of the swarm, and why
    most_rows: int | None  # of all the hosts together, if some site has a `rows_per_minute`


def find_hosts(session: Session, lineup: Lineup) -> Hosts:
    profiles = lineup.profiles
    names = tuple(name for name, own in profiles.items() if "share_holdout" in own.allow)
    if not names:
        raise InputError(
            "no site allows share_holdout; give labelled rows of your own, or ask the sites to add it to `allow`"
        )

    unwilling = {
        name: "it doesn't allow share_holdout" if name in profiles else "it is down, or allows nothing"
        for name in session.roster.agents
        if name not in names
    }
    limits = [own.rows_per_minute for own in profiles.values() if own.rows_per_minute]
    return Hosts(names, unwilling, min(limits, default=None))


def evaluate_swarm_at_sites(session: Session, request: Request) -> Evaluation:
    """One job for each host, so that each has the whole of the deadline."""
    if session.roster.has_several_targets:
        return of_each_target(session, request, evaluate_swarm_at_sites)
    if request.by or request.target:
        raise InputError("`by` and `target` are for labelled rows of your own; at the sites, each site is a group")
    lineup = session.fitted_lineup(request.via, fresh=True)
    facts, hosts = lineup.facts, find_hosts(session, lineup)

    standard = request.standard(facts.task, None)
    tuning = tuning_for(session, request.rule, request.coverage, request.calibration, via=request.via)
    adjustment = tuning.adjustment or Adjustment(coverage=standard.coverage)
    rule = choose_rule(tuning.rule, facts)
    most_rows = MOST_ROWS if hosts.most_rows is None else min(MOST_ROWS, hosts.most_rows // len(hosts.names) or 1)

    sites, missing = dict[str, HoldoutScores](), dict(hosts.unwilling)
    for done, host in enumerate(hosts.names, 1):
        options = HoldoutOptions(
            host=host, rule=rule.name, adjustment=adjustment, standard=standard, most_rows=most_rows
        )
        outcome, report = session.connection.ask(EVALUATE_AT_SITE, options, Route(request.via))
        require_same_lineup(lineup, [report.lineup_id])
        missing |= report.missing
        if outcome.scores:
            sites[host] = outcome.scores
        else:
            missing[host] = outcome.why
        if request.progress:
            request.progress(done, len(hosts.names))
    if not sites:
        raise InputError(f"no site could score the swarm; site {hosts.names[0]}: {missing[hosts.names[0]]}")

    voters = [name for name in lineup.profiles if any(name not in scores.silent for scores in sites.values())]
    tuned_on = {name for name, scores in sites.items() if scores.own and _uses_holdouts(rule, facts)}
    if learned := adjustment.calibration:
        warn_if_outdated(learned, lineup, voters)
        tuned_on |= set(learned.holdouts)

    return EvaluationAtSites(
        standard=standard,
        rule=rule.name,
        calibrated=learned is not None,
        missing=missing,
        fingerprints={name: lineup.profiles[name].fingerprint for name in voters},
        sites=sites,
        tuned_on=tuple(sorted(tuned_on)),
    )


def _uses_holdouts(rule: Rule, facts: Facts) -> bool:
    """Every rule takes its spreads from them, if predictions have any."""
    return facts.task.has_spread or not isinstance(rule, PlainAverage | ProductOfExperts)


def evaluate_model_at_sites(session: Session, path: Path, via: str | None) -> Evaluation:
    from peerfuse.client.estimator import load  # scikit-learn is slow to import

    model = load(path)
    if not model.targets:
        return _score_model(session, model.stored, path, via)
    if not session.roster.targets:
        return _score_model(session, model.about(session.roster.target or "").stored, path, via)
    return EvaluationOfTargets.of(
        {name: _score_model(session, model.about(name).stored, path, via) for name in model.targets}
    )


def _score_model(session: Session, stored: Stored, path: Path, via: str | None) -> EvaluationAtSites:
    if session.roster.has_several_targets:
        session = session.about(stored.info.target or "")
    scores, report = session.connection.ask(SCORE, ScoreOptions(model=stored), Route(via))
    missing = report.missing | scores.absent
    if not scores.sites:
        name = min(missing)
        raise InputError(f"no site could score the model; site {name}: {missing[name]}")

    return EvaluationAtSites(
        standard=Standard(task=stored.info.task, metric_name="error"),
        rule=stored.info.kind,
        of_model=True,
        missing=missing,
        fingerprints={path.name: fingerprint_of(path)},
        sites=scores.sites,
        tuned_on=tuple(stored.info.tuned_on),
    )
