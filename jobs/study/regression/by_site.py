"""The job in which each site fits the pooled design to its own rows, and tells one term's estimate."""

from dataclasses import replace

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.people import count_people
from peerfuse.fusion.likelihood.families import gram
from peerfuse.fusion.likelihood.newton import NoEstimate, redundant
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather
from peerfuse.jobs.study.language.design import INTERCEPT
from peerfuse.jobs.study.language.syntax import nearest, shortened
from peerfuse.jobs.study.regression.checks import PEOPLE_A_TERM, heavy_in_estimates
from peerfuse.jobs.study.regression.fit import Problem, estimate, prepare
from peerfuse.jobs.study.regression.one_site import SiteFigures, alone, too_small, without_telling_sizes
from peerfuse.jobs.study.regression.specification import FitOptions, GlmModel
from peerfuse.jobs.study.sites.cohort import enrol, study_job
from peerfuse.jobs.study.sites.sieve import Analysed
from peerfuse.jobs.study.sites.support import few_carry


class BySiteOptions(FitOptions):
    term: str


class OwnEstimate(SiteFigures):
    estimate: float
    std_error: float


class SiteEstimates(Analysed):
    sites: dict[str, OwnEstimate | str]  # or why it has none


def by_site(me: Seat, facts: Facts, options: BySiteOptions) -> Method[SiteEstimates]:
    model, term = options.model, options.term
    cohort = yield from enrol(me, facts, options.study, model.expressions, f"its own {shortened(term)} in {model}")
    cohort.require_by_site(me, "by_site")
    sampled, problem = yield from prepare(me, cohort, model)
    slopes = [each for each in problem.rows.terms if each != INTERCEPT]
    if term not in slopes:
        raise InputError(f"the fit has no term {shortened(term)!r} to show by site{nearest(term, slopes)}")

    if isinstance(model, GlmModel) and model.sites == "random":
        problem = problem._replace(model=model.model_copy(update={"sites": "pooled"}))
    own = None if me.refusal else (yield from compute(lambda: _own_estimate(problem, problem.rows.terms.index(term))))
    sites = yield from gather(OwnEstimate | str, own)  # type: ignore[arg-type]
    return SiteEstimates(provenance=sampled.provenance, sites=without_telling_sizes(me.gate, problem.all_rows, sites))


def _own_estimate(pooled: Problem, place: int) -> OwnEstimate | str:
    gate, rows, sample = pooled.gate, pooled.rows, pooled.rows.sample
    if why := too_small(gate, pooled.model, sample):
        return why

    # Terms that the others determine here are dropped, such as a level that the site lacks. The one asked for is last.
    order = np.array([*np.delete(np.arange(len(rows.terms)), place), place])
    weights = sample.weights / sample.weights.mean()
    products = gram(sample.x, weights)[np.ix_(order, order)]
    varies = products.diagonal() > 1e-16
    needed = ~redundant(products * np.outer(varies, varies))
    if not needed[-1]:
        return "the term doesn't vary there, apart from the other terms"
    kept, products = order[needed], products[np.ix_(needed, needed)]
    sample = replace(sample, x=sample.x[:, kept])

    people = count_people(sample.people, np.ones(len(sample.y), bool))
    if people < PEOPLE_A_TERM * len(kept):
        return f"it has fewer than {PEOPLE_A_TERM} people for each term"
    nearly_constant, _ = alone(gate.exceptions(sample.people, sample.x[:, -1:]))
    heavy = heavy_in_estimates(gate, sample, weights, products, np.linalg.inv(products)[-1:])
    if nearly_constant.any() or few_carry(gate, heavy).any():
        return f"the term rests on fewer than {gate.min_count} people there"

    own_rows = replace(
        rows,
        sample=sample,
        terms=[rows.terms[each] for each in kept],
        **{name: getattr(rows, name)[kept] for name in ("centres", "spreads", "own_means", "start")},
    )
    try:
        found = alone(estimate(pooled._replace(rows=own_rows, all_rows=len(sample.y), sites=1)))
    except NoEstimate:
        return "its own fit has no finite estimates"
    except InputError:
        return f"its own fit rests on fewer than {gate.min_count} people"
    return OwnEstimate(rows=len(sample.y), estimate=found.values[-1], std_error=np.sqrt(found.covariance[-1, -1]))


BY_SITE = study_job("study by site", BySiteOptions, SiteEstimates, by_site)
