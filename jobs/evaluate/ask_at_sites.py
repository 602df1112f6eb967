"""Having the sites score the live swarm, or a stored model, on their own holdouts."""

from pathlib import Path

from peerfuse.client.calibrated import tuning_for, warn_if_outdated
from peerfuse.client.connection import Route
from peerfuse.client.evaluation.at_sites import EvaluationAtSites
from peerfuse.client.evaluation.measuring import fingerprint_of
from peerfuse.client.evaluation.request import Request
from peerfuse.client.hosts import find_hosts
from peerfuse.client.labelled import fresh_lineup, require_same_lineup
from peerfuse.client.session import Session
from peerfuse.errors import InputError
from peerfuse.fusion.evaluate.adjustment import Adjustment
from peerfuse.fusion.evaluate.at_sites import EVALUATE_AT_SITE, MOST_ROWS, HoldoutOptions, HoldoutScores
from peerfuse.fusion.evaluate.metrics import error_metric
from peerfuse.fusion.evaluate.score import SCORE, ScoreOptions, SiteScore
from peerfuse.fusion.evaluate.scoring import Rival, Scores, Standard
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.rules.base import Rule
from peerfuse.fusion.rules.mean import PlainAverage
from peerfuse.fusion.rules.poe import ProductOfExperts
from peerfuse.fusion.rules.table import choose_rule


def evaluate_swarm_at_sites(session: Session, request: Request) -> EvaluationAtSites:
    """One job for each host, so that each has the whole of the deadline."""
    if request.by or request.target:
        raise InputError("`by` and `target` are for labelled rows of your own; at the sites, each site is a group")
    lineup = fresh_lineup(session, request.via)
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
    """In regression, every rule takes its spreads from them."""
    return facts.task.name == "regression" or not isinstance(rule, PlainAverage | ProductOfExperts)


def evaluate_model_at_sites(session: Session, path: Path, via: str | None) -> EvaluationAtSites:
    from peerfuse.client.estimator import load

    stored = load(path).stored
    scores, report = session.connection.ask(SCORE, ScoreOptions(model=stored), Route(via))
    missing = report.missing | scores.absent
    if not scores.sites:
        name = min(missing)
        raise InputError(f"no site could score the model; site {name}: {missing[name]}")

    metric = error_metric(stored.info.task).name
    return EvaluationAtSites(
        standard=Standard(task=stored.info.task, metric_name=metric),
        rule=stored.info.kind,
        of_model=True,
        missing=missing,
        fingerprints={path.name: fingerprint_of(path)},
        sites={name: _as_holdout_scores(own, metric) for name, own in scores.sites.items()},
        tuned_on=tuple(stored.info.tuned_on),
    )


def _as_holdout_scores(site: SiteScore, metric: str) -> HoldoutScores:
    own = Scores(rows=site.rows, values={metric: site.own, "error": site.own})
    model = Scores(rows=site.rows, values={metric: site.model, "error": site.model})
    return HoldoutScores(fusion=model, own=Rival(scores=own, gain=site.gain, metric_gain=site.gain))
