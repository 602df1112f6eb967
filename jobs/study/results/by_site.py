"""The results that show single sites: each one's estimate, and each one's scores when it is left out."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from peerfuse._types import Array
from peerfuse.fusion.likelihood.wald import wald_table
from peerfuse.jobs.study.regression.by_site import OwnEstimate, SiteEstimates
from peerfuse.jobs.study.regression.specification import FitOptions
from peerfuse.jobs.study.regression.validate import Score, Validation
from peerfuse.jobs.study.results.base import (
    WITHHELD,
    About,
    DescribedFrame,
    count_text,
    figure_text,
    interval_text,
    p_sentence,
)
from peerfuse.jobs.study.results.fit import Fit, measure_of
from peerfuse.jobs.study.results.wording import outcome_of, title_of
from peerfuse.jobs.study.sites.sieve import Provenance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DISCRIMINATION = {"binomial": "auc", "cox": "c_index", "gaussian": "r_squared", "poisson": "r_squared"}


class SiteEffects(DescribedFrame):
    """By site: its `rows`, and the figures of `Fit.summary` for one term. NaN is withheld.

    Attributes:
        i2: I², the share of the estimates' variation that is beyond chance, from 0 to 1.
        q, heterogeneity_p: Cochran's test.
        tau2: DerSimonian and Laird's variance of the sites' true effects.
        pooled: The term's figures in the fit of all sites.

    Example:
        >>> fit.by_site("arm[T.new]").plot().savefig("sites.png")
    """

    _metadata: ClassVar[list[str]] = ["about", "i2", "q", "heterogeneity_p", "tau2", "pooled"]
    i2: float
    q: float
    heterogeneity_p: float
    tau2: float
    pooled: dict[str, float]

    @classmethod
    def from_outcome(cls, fit: Fit, term: str, outcome: SiteEstimates) -> "SiteEffects":
        found = {name: own for name, own in outcome.sites.items() if isinstance(own, OwnEstimate)}
        estimates, errors = np.array([(own.estimate, own.std_error) for own in found.values()]).reshape(-1, 2).T
        table = wald_table(list(found), estimates, errors, fit.family, 0.95)
        table.insert(0, "rows", pd.array([own.rows for own in found.values()], "Int64"))

        q, freedom, tau2 = _heterogeneity(estimates, errors)
        i2, p_value = max(1 - freedom / q, 0.0) if q else 0.0, float(chdtrc(freedom, q))
        facts = outcome_of(fit.options.model, fit.classes) | {"model": fit.about.title}
        if freedom:
            facts["heterogeneity"] = (
                f"I² {i2:.0%}; Q {q:.1f} on {freedom} df, {p_sentence(p_value)}; τ² {figure_text(tau2)}"
            )
        notes = []
        if set(outcome.sites) != set(fit.contributors):
            notes.append(f"The pooled estimate is from another set of sites: {', '.join(fit.contributors)}.")

        provenance = _with_reasons(outcome.provenance, outcome.sites, "estimate")
        about = About(f"{term}, site by site", fit.options.study, provenance, facts, tuple(notes))
        frame = cls.of(table.reindex(pd.Index(list(outcome.sites), name="site")), about)
        frame.i2, frame.q, frame.heterogeneity_p, frame.tau2 = i2 if freedom else math.nan, q, p_value, tau2
        frame.pooled = {"rows": fit.nobs, **fit.table.loc[term]}
        return frame

    @property
    def statistics(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._metadata[1:]}

    def _with_pooled(self) -> tuple[list[str], list[Any], str, Array]:
        table = pd.concat([self.table, pd.DataFrame([self.pooled], ["all sites"])])
        return list(table.index), list(table["rows"]), *measure_of(table)

    def for_reading(self) -> pd.DataFrame:
        names, rows, measure, intervals = self._with_pooled()
        texts = [interval_text(*each) or WITHHELD for each in intervals]
        return pd.DataFrame({"site": names, "rows": list(map(count_text, rows)), f"{measure} (95% CI)": texts})

    def plot(self) -> "Figure":
        from peerfuse.jobs.study.results.figures import forest

        names, _, measure, intervals = self._with_pooled()
        texts = [interval_text(*each) or WITHHELD for each in intervals]
        label = f"{measure} (95% CI)" + ("" if math.isnan(self.i2) else f"; I² = {self.i2:.0%}")
        return forest(names, intervals, texts, label, measure != "estimate", pooled=True)


def _heterogeneity(estimates: Array, errors: Array) -> tuple[float, int, float]:
    """Cochran's Q, its degrees of freedom, and τ²."""
    if len(estimates) < 2:
        return math.nan, 0, math.nan
    weights, freedom = errors**-2.0, len(estimates) - 1
    q = float(weights @ (estimates - np.average(estimates, weights=weights)) ** 2)
    return q, freedom, max((q - freedom) / float(weights.sum() - weights @ weights / weights.sum()), 0.0)


def _with_reasons(provenance: Provenance, sites: Mapping[str, object], what: str) -> Provenance:
    by_reason: dict[str, list[str]] = {}
    for name, why in sites.items():
        if isinstance(why, str):
            by_reason.setdefault(why, []).append(name)
    return provenance.withholding(*(f"the {what} of {', '.join(names)} ({why})" for why, names in by_reason.items()))


class SiteScores(DescribedFrame):
    """By the site that was left out: its `rows` and `events`; the `auc`, `c_index` or `r_squared`; the
    `calibration_slope`; and `observed_over_expected`. NaN is withheld, or undefined.

    Example:
        >>> study.validate("arm + age", time="days", event="died")["c_index"]
    """

    @classmethod
    def from_outcome(cls, options: FitOptions, outcome: Validation) -> "SiteScores":
        model = options.model
        found = {name: own.model_dump() for name, own in outcome.sites.items() if isinstance(own, Score)}
        table = pd.DataFrame(list(found.values()), list(found), list(Score.model_fields), float)
        table = table.reindex(pd.Index(list(outcome.sites), name="site")).astype({"rows": "Int64", "events": "Int64"})
        table = table.rename(columns={"discrimination": DISCRIMINATION[model.family], "slope": "calibration_slope"})
        if "r_squared" in table:
            table = table.drop(columns="events")

        facts = outcome_of(model, outcome.classes) | ({"penalty": f"ridge {model.penalty:g}"} if model.penalty else {})
        notes = ("Each site scores the model that the other sites fitted without it.",)
        provenance = _with_reasons(outcome.provenance, outcome.sites, "scores")
        return cls.of(
            table, About(f"Leaving out each site. {title_of(model)}", options.study, provenance, facts, notes)
        )

    def for_reading(self) -> pd.DataFrame:
        table = self.table
        counts, figures = table.iloc[:, :-3].astype(object).map(count_text), table.iloc[:, -3:]
        shown = pd.concat([counts, figures.map("{:.3f}".format).mask(figures.isna(), "")], axis=1)
        return shown.rename(columns=lambda name: name.replace("_", " ")).reset_index()

    def plot(self) -> "Figure":
        from peerfuse.jobs.study.results.figures import panels

        return panels(self.table, dict(zip(self.columns[-3:], (None, 1, 1), strict=True)))
