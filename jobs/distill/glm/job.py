"""The job that fits a glm to all sites' labelled rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.people import People
from peerfuse.fusion.likelihood.families import GlmFamily, expected, glm_shape, slices
from peerfuse.fusion.likelihood.newton import maximise
from peerfuse.fusion.pooled.columns import pooled_columns
from peerfuse.fusion.pooled.row_counts import pooled_row_count
from peerfuse.fusion.pooled.scales import pooled_moments
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, gather
from peerfuse.fusion.runtime.sums import COUNTS, REALS, VOTES
from peerfuse.fusion.runtime.together import together
from peerfuse.fusion.survey.fills import refuse_fills
from peerfuse.fusion.tasks import Classification, Regression
from peerfuse.jobs.distill.glm.model import Glm, GlmForm, Terms
from peerfuse.jobs.distill.glm.terms import reasons, settle_terms
from peerfuse.jobs.distill.kernel.examples import ROWS_PER_FEATURE
from peerfuse.jobs.distill.kernel.job import Distilled
from peerfuse.jobs.distill.memory import memory_of, recall
from peerfuse.jobs.distill.samples import OWN_ROWS, WHY_LEFT_OUT, DistillOptions, Family, Sources
from peerfuse.jobs.distill.verdict import Provenance, judge
from peerfuse.tables.counts import RowCount
from peerfuse.tables.names import match_names

MAX_TERMS = 500
EXACT_FIT = 1 - 1e-6  # a leverage
REMEDY = "leave a column out, by the sites' `features`"


class GlmOptions(DistillOptions):
    family: Family = "auto"
    site_effects: bool = False
    positive: str | None = None

    @property
    def blurs(self) -> bool:
        """A glm is exact, so it leaves out rows and columns, and changes no value."""
        return False


class GlmDetails(Provenance, GlmForm):
    deviance: float
    pearson_dispersion: float | None = None  # of counts; the standard errors take it to be 1


def glm(me: Seat, facts: Facts, options: GlmOptions) -> Method[Distilled]:
    memory = memory_of(me, options)
    sources = _only_labels(me, (yield from recall(me, facts, options, memory)))
    memory.clear()
    own = [sources.own] if sources.own else []
    yield from refuse_fills(me, facts, me.train if own else None, in_inputs=True)
    event = _event(facts.task.classes, options.positive)

    all_rows = int((yield from add_up(np.array(sum(len(sample.y) for sample in own)), COUNTS)))
    people, gate = own[0].people if own else None, me.gate
    columns = yield from pooled_columns(
        facts.columns, [sample.rows for sample in own], all_rows, gate.min_count, people
    )
    design, complete, own_count, left_out = yield from settle_terms(me, columns, sources)
    if len(design.terms) > MAX_TERMS:
        widest = max(design.columns, key=lambda column: len(column.levels))
        raise InputError(
            f"the columns make {len(design.terms):,} terms, over a glm's limit of {MAX_TERMS}; "
            f"{widest.name!r} makes the most"
        )

    y, people = np.empty(0), None
    if complete:
        y, people = complete.y[:, -1 if event is None else event], complete.people
    whys = [*WHY_LEFT_OUT, *(reason for column in design.columns for reason in reasons(column, gate))]
    count, (is_rare, _) = yield from together(
        me, pooled_row_count(me, own_count, whys), gate.exceptions(people, y[:, None])
    )
    site_rows = (yield from _site_rows(me, sources, y, people)) if options.site_effects else {}
    x = Terms(design, complete.rows if complete else None, tuple(name == me.name for name in list(site_rows)[1:]))

    sites, *outcomes = yield from add_up(np.array([len(y) > 0, np.sum(y == 0), np.sum(y == 1), np.sum(y < 0)]), COUNTS)
    _check_enough(count, sites, x.shape[1])
    if is_rare.any():
        raise InputError(f"all but under {gate.min_count} people in the complete rows have the same outcome")
    family = _family(options.family, count.used, *outcomes)
    form = GlmForm(
        family=family,
        design=design,
        rows=count.used,
        site_rows=site_rows,
        dispersion=1.0,
        event=facts.task.classes[event] if event is not None else "1" if family == "binomial" else None,
        event_is_first=family == "binomial" and event == 0,
    )
    model, deviance, unit = yield from _fitted(form, x, y)
    pearson = (yield from _pearson_dispersion(model, x, y)) if family == "poisson" else None

    task = facts.task
    if family == "binomial" and event is None:
        task, sources = Classification(classes=("0", "1")), _recoded(sources, lambda y: np.hstack([1 - y, y]))
    elif family != "binomial" and event is not None:
        task, sources = Regression(), _recoded(sources, lambda y: y[:, [event]])
    verdict = yield from judge(me, model, task, unit, replace(sources, own=None))
    details = GlmDetails(
        **dict(model.form),
        **dict(verdict),
        features=len(form.terms),
        probes=OWN_ROWS,
        labels_from=sources.labellers,
        row_count=count,
        left_out=left_out,
        pearson_dispersion=pearson,
        deviance=deviance,
    )
    info = sources.info(task, facts.columns).model_copy(update={"tuned_on": ()})
    arrays = {"estimates": model.estimates, "std_errors": model.std_errors}
    return Distilled(model=Stored.of(info, details, arrays))


def _only_labels(me: Seat, sources: Sources) -> Sources:
    """Without the sites that would teach their models' answers."""
    why = "it doesn't allow use_labels, or has no target in its train_data"
    roles = {
        name: role if role.gives_labels or role.refusal else role.model_copy(update={"refusal": why})
        for name, role in sources.roles.items()
    }
    narrowed = replace(sources, roles=roles, own=sources.own if roles[me.name].gives_labels else None)
    me.require_quorum(narrowed.missing)
    return narrowed


def _event(classes: tuple[str, ...], positive: str | None) -> int | None:
    """The place of the class that counts as 1; None for a target of numbers."""
    if not classes:
        if positive not in (None, "1"):
            raise InputError("`positive` names a class, but the target is a number; list `classes` in the swarm file")
        return None
    if len(classes) != 2:
        raise InputError(
            f"a glm takes two classes, and there are {len(classes):,}; choose the surrogate auto or, "
            "if the target is a number with some words in it, set the sites' `na_values` or `types`"
        )
    if positive is None:
        return 1
    if not (found := match_names([positive], classes)):
        raise InputError(f"`positive` is {positive!r}, but the classes are {classes[0]} and {classes[1]}")
    return classes.index(found[positive])


def _check_enough(count: RowCount, sites: int, terms: int) -> None:
    if count.used < ROWS_PER_FEATURE * terms:
        raise InputError(f"too few rows: {terms} terms need {ROWS_PER_FEATURE * terms} ({count})")
    if sites < MASKED_QUORUM:
        raise InputError(f"too few rows: masks need some at {MASKED_QUORUM} sites, and {sites} have any ({count})")


def _site_rows(me: Seat, sources: Sources, y: Array, people: People) -> Method[dict[str, int]]:
    """The sums for a site's effect come from that site alone, so it must allow being described."""
    about_a_few, _ = me.gate.own_exceptions(people, y[:, None])
    able = me.allows("describe") and not about_a_few.any()
    if unable := (yield from gather(bool, True if me.name in sources.labellers and not able else None)):
        raise InputError(
            f"site_effects show each site's size and column means, so each needs `describe` in its `allow`, and "
            f"{me.gate.min_count} people who differ from its usual outcome; that is not so at {', '.join(unable)}"
        )
    return (yield from gather(int, len(y) or None))


def _family(asked: Family, rows: int, zeros: int, ones: int, negative: int) -> GlmFamily:
    """Two classes count as 0 and 1, so they can also be given a risk ratio or a difference of risks."""
    if rows in (zeros, ones):
        raise InputError("every complete row has the same outcome, so there is nothing to estimate")
    if asked == "binomial" and zeros + ones < rows:
        raise InputError("the family binomial needs two classes, or a target of 0 and 1; set `labels` to make it so")
    if asked == "poisson" and negative:
        raise InputError("the family poisson is for counts, but the target is negative in some rows")
    if asked == "auto":
        return "binomial" if zeros + ones == rows else "gaussian"
    return asked


def _fitted(form: GlmForm, x: Terms, y: Array) -> Method[tuple[Glm, float, float]]:
    """The model, its deviance, and the target's spread. It is fitted to standardised terms, and then scaled back."""
    centres, spreads = yield from _moments(x, y, form.rows)
    varies = spreads > 1e-12 * np.abs(centres)
    spreads[~varies] = 1
    z = replace(x, centres=centres[:-1], factors=(varies / spreads)[:-1])

    y_centre, y_spread = centres[-1], spreads[-1]
    standardised = (y - y_centre) / y_spread * varies[-1]
    targets = {"gaussian": standardised, "binomial": y, "poisson": y / (y_centre or 1)}[form.family]
    own = partial(glm_shape, form.family, z, targets)
    optimum, shape = yield from maximise(own, np.zeros(len(form.terms)), form.terms, REMEDY)

    if form.family != "binomial":  # there, a row that a term picks out has no estimate anyway
        yield from _refuse_exact_fits(form.family, z, optimum, shape.curvature)

    back = np.diag(1 / spreads[:-1])  # from standardised weights to estimates
    back[0, 1:] = -centres[1:-1] / spreads[1:-1]
    estimates, deviance = back @ optimum, 2 * shape.loss
    variances = yield from compute(lambda: np.sum(back * np.linalg.solve(shape.curvature, back.T).T, axis=1))

    if form.family == "gaussian":
        estimates, deviance = estimates * y_spread, deviance * y_spread**2
        estimates[0] += y_centre
        form = form.model_copy(update={"dispersion": deviance / (form.rows - len(estimates))})
        variances = variances * form.dispersion
    elif form.family == "poisson":
        estimates[0] += np.log(y_centre)
        variances, deviance = variances / y_centre, deviance * y_centre
    return Glm(form, estimates, np.sqrt(variances)), float(deviance), float(y_spread)


def _moments(x: Terms, y: Array, rows: int) -> Method[tuple[Array, Array]]:
    """The mean and standard deviation of each term, and last of the target. Those of a flag follow from its count."""
    is_number = np.append(x.are_numbers, True)

    def own() -> tuple[Array, Array]:
        numbers, ones = np.tile(y[:, None], is_number.sum()), np.zeros(len(is_number))
        for some in slices(x):
            part = x[some]
            numbers[some, :-1] = part[:, is_number[:-1]]
            ones[:-1] += (part == 1).sum(axis=0)
        return numbers, ones * ~is_number

    numbers, ones = yield from compute(own)
    centres = (yield from add_up(ones, COUNTS)) / rows
    spreads = np.sqrt(centres * (1 - centres))
    _, centres[is_number], spreads[is_number], _ = yield from pooled_moments(numbers)
    return centres, spreads


def _refuse_exact_fits(family: GlmFamily, terms: Terms, weights: Array, curvature: Array) -> Method[None]:
    """Columns that agree in all rows but one pick that row out, though each is common. Its leverage is then 1."""

    def leverages(z: Array) -> Array:
        variances = expected(family, z @ weights) if family == "poisson" else 1.0
        return np.asarray(variances * np.sum(z * np.linalg.solve(curvature, z.T).T, axis=1))

    has_one = yield from compute(lambda: any((leverages(terms[some]) > EXACT_FIT).any() for some in slices(terms)))
    if (yield from add_up(np.array(has_one), VOTES)):
        raise InputError(
            "the terms single out one row, whose outcome the model would give back: some columns agree in all the "
            f"others, or it has a value far beyond them; {REMEDY}"
        )


def _pearson_dispersion(model: Glm, x: Terms, y: Array) -> Method[float]:
    mean = np.maximum(expected("poisson", x.times(model.estimates)), 1e-12)
    squares = yield from add_up(np.array(np.sum((y - mean) ** 2 / mean)), REALS)
    return float(squares) / (model.form.rows - len(model.estimates))


def _recoded(sources: Sources, recode: Callable[[Array], Array]) -> Sources:
    """With the holdout's targets as the glm predicts them, where that is not as the swarm does."""
    holdout = sources.holdout and sources.holdout._replace(y=recode(sources.holdout.y))
    return replace(sources, holdout=holdout, holdout_as_said=None)


def _masks(options: GlmOptions) -> Masks:
    if options.probe_columns or not options.use_labels:
        raise InputError("a glm is fitted to the sites' labels alone")
    return options.masks()


GLM = Job("glm", GlmOptions, Distilled, permission="distill", masks=_masks, method=glm)
