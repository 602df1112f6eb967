"""Settling a formula's levels and knots from the pooled rows, so that every site builds the same design."""

import math
from collections.abc import Mapping

import numpy as np

from peerfuse.errors import InputError
from peerfuse.fusion.pooled.quantiles import pooled_quantiles
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.study.language.design import Category, Number, Spline
from peerfuse.jobs.study.language.formula import CategoryWish, Factor, Formula, SplineWish
from peerfuse.jobs.study.language.syntax import nearest, shortened
from peerfuse.jobs.study.language.values import Values
from peerfuse.jobs.study.sites.sieve import Provenance
from peerfuse.jobs.study.sites.support import too_few
from peerfuse.tables.names import label


def is_category(factor: Factor, values: Values) -> bool:
    return isinstance(factor.wish, CategoryWish) or (factor.wish is None and values.kind in ("words", "truths"))


def settle_codings(
    me: Seat,
    provenance: Provenance,
    formula: Formula,
    values: Mapping[str, Values],
    levels: Mapping[str, tuple[str, ...]],
    intercept: bool,
) -> Method[dict[str, Number | Category | Spline]]:
    """`values` and `levels` are by the factors' texts."""
    codings: dict[str, Number | Category | Spline] = dict.fromkeys(formula.factors, Number())
    codings |= {text: _category(formula.factors[text], own) for text, own in levels.items()}
    splines = {
        text: _spline(me.gate, provenance, factor.name, factor.wish, values[text], intercept)
        for text, factor in formula.factors.items()
        if isinstance(factor.wish, SplineWish)
    }
    return codings | dict(zip(splines, (yield from together(me, *splines.values())), strict=True))


def _category(factor: Factor, levels: tuple[str, ...]) -> Category:
    wish = factor.wish if isinstance(factor.wish, CategoryWish) else CategoryWish()
    name, has = shortened(factor.name), f"its levels in the complete rows are {', '.join(levels[:12])}"
    if len(levels) < 2:
        raise InputError(f"the term {name} is the same in every complete row; leave it out of the formula")
    if wish.levels is not None:
        if sorted(listed := tuple(map(label, wish.levels))) != sorted(levels):
            raise InputError(f"{name} must list each level once; {has}")
        levels = listed
    reference = levels[0] if wish.reference is None else label(wish.reference)
    if reference not in levels:
        raise InputError(f"{name} has no level {reference!r}; {has}{nearest(reference, levels)}")
    return Category(levels=levels, reference=reference)


def _spline(
    gate: Gate, provenance: Provenance, name: str, wish: SplineWish, values: Values, intercept: bool
) -> Method[Spline]:
    """Knots that aren't given are at even quantiles. The outer ones are `min_count` people in from either end.

    The least and the greatest value, which statsmodels takes, are each one person's.
    """
    rows, is_natural, is_centred = provenance.count.used, wish.basis == "cr", wish.constraints is not None
    least_df = 2 - is_centred if is_natural else wish.degree
    if wish.df is not None and wish.df < least_df:
        raise InputError(f"{shortened(name)} needs a df of at least {least_df}")
    shares = [] if wish.df is None else np.linspace(0, 1, wish.df - least_df + 2)[1:-1].tolist()

    low, high, inner = wish.lower_bound, wish.upper_bound, sorted(wish.knots or ())
    if shares or low is None or high is None:
        least_rows = math.ceil(gate.min_count * rows / provenance.people)
        end = (least_rows - 1) / max(rows - 1, 1) + 1e-14  # a hair inside, so that rounding can't put it outside
        shares = [end, *shares, 1 - end]
        (found,) = yield from pooled_quantiles(values.data[:, None], np.array([rows]), shares, least_rows)
        if np.isnan(found).any():
            raise too_few(gate, f"a knot of {shortened(name)}", "lower its df")
        low, high = found[0] if low is None else low, found[-1] if high is None else high
        inner = inner or found[1:-1].tolist()

    knots = (low, *inner, high)
    gaps = np.diff(knots)  # a B-spline's inner knots may coincide, as the quantiles of tied values do
    if not (np.isfinite(knots).all() and (gaps >= 0).all() and (gaps if is_natural else gaps[[0, -1]]).all()):
        raise InputError(
            f"the knots of {shortened(name)} would be at {', '.join(f'{knot:g}' for knot in knots)}, which don't rise; "
            "lower its df, or give knots, lower_bound and upper_bound"
        )
    spline = Spline(coding=wish.basis, knots=knots, degree=wish.degree)
    if not is_centred:
        return spline.model_copy(update={"first": int(is_natural and intercept)})
    totals = yield from add_up((yield from compute(lambda: spline.columns(values, True).sum(axis=0))))
    return spline.model_copy(update={"means": tuple((totals / rows).tolist())})
