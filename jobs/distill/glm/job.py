"""The job that fits a glm to all sites' labelled rows."""

from dataclasses import replace

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.distill.cells import LEAST_ROWS
from peerfuse.fusion.distill.columns import pooled_columns
from peerfuse.fusion.distill.details import Origin
from peerfuse.fusion.distill.distill import Distilled
from peerfuse.fusion.distill.examples import ROWS_PER_FEATURE
from peerfuse.fusion.distill.judging import judge
from peerfuse.fusion.distill.memory import memory_of, recall
from peerfuse.fusion.distill.sources import OWN_ROWS, Family, Lesson, Sources, Teaching
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.glm.model import Design, Glm, GlmFamily, GlmForm
from peerfuse.fusion.glm.newton import maximise
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, gather
from peerfuse.fusion.runtime.sums import COUNTS, REALS_IN_ANY_UNIT
from peerfuse.fusion.tasks import Classification, Task

MAX_TERMS = 500
USUAL_STEPS = 8
LARGEST_VALUE = 1e140  # so that its square can be summed


class GlmOptions(Teaching):
    family: Family = "auto"
    site_effects: bool = False


class GlmDetails(Origin, GlmForm):
    deviance: float


def glm(me: Seat, facts: Facts, options: GlmOptions) -> Method[Distilled]:
    memory = memory_of(me, options)
    sources = _only_labels(me, (yield from recall(me, facts, options, memory)))
    memory.clear()
    own = [sources.own] if sources.own else []

    all_rows = int((yield from add_up(np.array(sum(len(lesson.y) for lesson in own)), COUNTS)))
    design = Design(columns=(yield from pooled_columns(facts.columns, [lesson.rows for lesson in own], all_rows)))
    if len(design.terms) > MAX_TERMS:
        widest = max(design.columns, key=lambda column: len(column.levels))
        raise InputError(
            f"the columns make {len(design.terms):,} terms, over a glm's limit of {MAX_TERMS}; "
            f"{widest.name!r} makes the most"
        )

    x, y, gaps = yield from compute(lambda: _complete_rows(design, own))
    rows, contributing, *gaps_by_column = (yield from add_up(np.array([len(y), len(y) > 0, *gaps]), COUNTS)).tolist()
    left_out = _incomplete(facts.columns, gaps_by_column, all_rows - rows)
    site_rows = (yield from _site_rows(me, sources, len(y))) if options.site_effects else {}
    x = np.hstack([x, np.tile([name == me.name for name in list(site_rows)[1:]], (len(x), 1))])
    _check_enough(rows, contributing, x.shape[1], left_out)

    family = yield from _family(facts.task, options.family, y, rows)
    form = GlmForm(family=family, design=design, rows=rows, site_rows=site_rows, dispersion=1.0)
    model, deviance, unit = yield from _fitted(me, form, x, y)

    task = facts.task
    if family == "binomial" and not isinstance(task, Classification):
        task, sources = Classification(classes=("0", "1")), _as_classes(sources)
    verdict = yield from judge(model, task, unit, replace(sources, own=None))
    details = GlmDetails(
        **dict(model.form),
        **dict(verdict),
        features=len(form.terms),
        probes=OWN_ROWS,
        labels_from=sources.labellers,
        left_out=left_out,
        deviance=deviance,
    )
    info = sources.info(task, facts.columns).model_copy(update={"tuned_on": ()})
    arrays = {"estimates": model.estimates, "std_errors": model.std_errors}
    return Distilled(model=Stored.of(info, details, arrays))


def glm_bytes(columns: int) -> int:
    """About how many it puts on one link, one way."""
    return USUAL_STEPS * 16 * (columns + 3) ** 2 + 2000 * columns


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


def _complete_rows(design: Design, own: list[Lesson]) -> tuple[Array, Array, list[int]]:
    """Their terms and targets, and for each column how many rows it spoils."""
    if not own:
        return np.empty((0, len(design.terms))), np.empty(0), [0] * len(design.columns)
    rows, y, _ = own[0]
    x = design(rows)
    complete = (np.abs(x) < LARGEST_VALUE).all(axis=1) & (np.abs(y[:, -1]) < LARGEST_VALUE)
    gaps = [int(np.isnan(Design(columns=(column,))(rows)).any(axis=1).sum()) for column in design.columns]
    return x[complete], y[complete, -1], gaps


def _incomplete(columns: tuple[str, ...], gaps: list[int], rows: int) -> dict[str, str]:
    if not rows:
        return {}
    worst = sorted(zip(columns, gaps, strict=True), key=lambda pair: -pair[1])[:4]
    listed = ", ".join(f"{name} ({count:,})" for name, count in worst if count)
    return {f"{rows:,} rows": f"they have a gap, or a category of under {LEAST_ROWS} rows, in {listed}"}


def _check_enough(rows: int, sites: int, terms: int, left_out: dict[str, str]) -> None:
    cause = "".join(f"; {what} are left out because {why}" for what, why in left_out.items())
    if rows < ROWS_PER_FEATURE * terms:
        raise InputError(f"too few rows: {terms} terms need {ROWS_PER_FEATURE * terms}, and there are {rows}{cause}")
    if sites < MASKED_QUORUM:
        raise InputError(f"too few rows: masks need some at {MASKED_QUORUM} sites, and {sites} have any{cause}")


def _site_rows(me: Seat, sources: Sources, own_rows: int) -> Method[dict[str, int]]:
    """The sums for a site's effect come from that site alone, so it must allow being described."""
    able = me.allows("describe") and not 0 < own_rows < LEAST_ROWS
    if unable := (yield from gather(bool, True if me.name in sources.labellers and not able else None)):
        raise InputError(
            f"site_effects show each site's size and column means, so each needs {LEAST_ROWS} complete rows and "
            f"`describe` in its `allow`; that is not so at {', '.join(unable)}"
        )
    return (yield from gather(int, own_rows or None))


def _family(task: Task, asked: Family, y: Array, rows: int) -> Method[GlmFamily]:
    if isinstance(task, Classification):
        if task.outputs != 2:
            raise InputError(f"a glm takes two classes, and there are {task.outputs}; choose the surrogate auto")
        if asked not in ("auto", "binomial"):
            raise InputError(f"the family {asked} is for numbers, but the swarm predicts classes; leave it out")

    zeros, ones, negative = yield from add_up(np.array([np.sum(y == 0), np.sum(y == 1), np.sum(y < 0)]), COUNTS)
    if rows in (zeros, ones):
        raise InputError("every complete row has the same outcome, so there is nothing to estimate")
    if asked == "binomial" and zeros + ones < rows:
        raise InputError("the family binomial needs two classes, or a target of 0 and 1; set `labels` to make it so")
    if asked == "poisson" and negative:
        raise InputError("the family poisson is for counts, but the target is negative in some rows")
    if asked == "auto":
        return "binomial" if zeros + ones == rows else "gaussian"
    return asked


def _fitted(me: Seat, form: GlmForm, x: Array, y: Array) -> Method[tuple[Glm, float, float]]:
    """The model, its deviance, and the target's spread. It is fitted to standardised terms, and then scaled back."""
    data = np.column_stack([x, y])
    centres = (yield from add_up(data.sum(axis=0), REALS_IN_ANY_UNIT)) / form.rows
    spreads = np.sqrt((yield from add_up(np.square(data - centres).sum(axis=0), REALS_IN_ANY_UNIT)) / form.rows)
    varies = spreads > 1e-12 * np.abs(centres)
    spreads[~varies] = 1
    z = np.where(varies, (data - centres) / spreads, 0)
    z[:, 0] = 1

    y_centre, y_spread = centres[-1], spreads[-1]
    targets = {"gaussian": z[:, -1], "binomial": y, "poisson": y / (y_centre or 1)}[form.family]
    optimum = yield from maximise(me, form.family, z[:, :-1], targets, form.terms)

    back = np.diag(1 / spreads[:-1])  # from standardised weights to estimates
    back[0, 1:] = -centres[1:-1] / spreads[1:-1]
    estimates, deviance = back @ optimum.weights, optimum.deviance
    variances = yield from compute(lambda: np.sum(back * np.linalg.solve(optimum.curvature, back.T).T, axis=1))

    if form.family == "gaussian":
        estimates, deviance = estimates * y_spread, deviance * y_spread**2
        estimates[0] += y_centre
        form = form.model_copy(update={"dispersion": deviance / (form.rows - len(estimates))})
        variances = variances * form.dispersion
    elif form.family == "poisson":
        estimates[0] += np.log(y_centre)
        variances, deviance = variances / y_centre, deviance * y_centre
    return Glm(form, estimates, np.sqrt(variances)), float(deviance), float(y_spread)


def _as_classes(sources: Sources) -> Sources:
    """With a holdout's numbers read as the classes 0 and 1."""
    holdout = sources.holdout
    if holdout is not None:
        holdout = holdout._replace(y=np.hstack([1 - holdout.y, holdout.y]))
    return replace(sources, holdout=holdout, holdout_as_said=None)


def _masks(options: GlmOptions) -> Masks:
    if options.probe_columns or not options.use_labels:
        raise InputError("a glm is fitted to the sites' labels alone")
    return options.masks()


GLM = Job("glm", GlmOptions, Distilled, permission="distill", masks=_masks, method=glm)
