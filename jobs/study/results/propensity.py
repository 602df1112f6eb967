"""Propensity weights, and the balance that they bring."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from peerfuse.jobs.study.language.design import INTERCEPT
from peerfuse.jobs.study.regression.propensity import Propensities, PropensityOptions
from peerfuse.jobs.study.regression.specification import FitOptions
from peerfuse.jobs.study.results.base import WITHHELD, About, Described, DescribedFrame, figure_text
from peerfuse.jobs.study.results.cohort import NOTICEABLE, standardised_difference
from peerfuse.jobs.study.results.fit import Fit
from peerfuse.jobs.study.sites.weights import PropensityModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ESTIMANDS = {
    "ate": "the effect on everyone",
    "att": "the effect on the treated",
    "overlap": "the effect where arms overlap",
}


class Balance(DescribedFrame):
    """By term: the means of the `untreated` and the `treated`, and their standardised difference `before` weighting;
    then `weighted_untreated`, `weighted_treated`, and the difference `after`. Both are in the same, unweighted, units.
    """

    def for_reading(self) -> pd.DataFrame:
        table = self.table
        shown = table.map(figure_text)
        shown[["before", "after"]] = table[["before", "after"]].map("{:z.3f}".format)
        shown = shown.mask(table.isna(), WITHHELD).rename(columns={"before": "SMD before", "after": "SMD after"})
        return shown.rename(columns=lambda name: name.replace("_", " ")).reset_index()

    def plot(self) -> "Figure":
        from peerfuse.jobs.study.results.figures import dots

        series = {f"{when} weighting": self[when].to_numpy() for when in ("after", "before")}
        return dots(list(self.index), series, "standardised difference", [-NOTICEABLE, 0, NOTICEABLE])


class Propensity(Described):
    """What `Study.propensity` gives, to pass as `weights`. It holds the model; each site works out its own weights.

    Attributes:
        fit: The logistic regression of the treatment.
        effective_rows: By arm, how many unweighted rows would give a mean as precise.

    Example:
        >>> study.propensity("arm ~ age + sex", positive="new").effective_rows
    """

    def __init__(self, options: PropensityOptions, fitted: Propensities) -> None:
        treatment = options.model.parsed.outcome
        assert treatment is not None
        self.fit, self._arms = Fit(FitOptions(study=options.study, model=options.model), fitted, None), fitted.arms
        self.model = PropensityModel(
            formula=options.formula,
            treatment=treatment.text,
            arms=(fitted.classes[0], fitted.classes[1]),
            design=fitted.design,
            estimates=fitted.estimates.values.tolist(),
            estimand=options.estimand,
            sites=tuple(self.fit.contributors),
        )
        arms = dict(zip(fitted.classes, fitted.arms, strict=True))
        self.effective_rows = {name: arm.effective_rows for name, arm in arms.items()}
        facts = {
            role: f"{treatment.text} is {name}: {arm.rows:,} rows, worth {arm.effective_rows:,.0f} once weighted"
            for role, (name, arm) in zip(("untreated", "treated"), arms.items(), strict=True)
        }
        facts["estimand"] = f"{options.estimand}, {ESTIMANDS[options.estimand]}"
        self.about = About(f"Propensity weights: {options.formula}", options.study, fitted.provenance, facts)

    def balance(self) -> Balance:
        """Each term's means in the two arms, and their standardised difference, before weighting and after.

        Returns:
            By term, each arm's mean and their standardised difference, `before` and `after` weighting.

        Example:
            >>> weights.balance()[["before", "after"]]
        """
        untreated, treated = self._arms
        variances = untreated.variances, treated.variances
        columns = {
            "untreated": untreated.means,
            "treated": treated.means,
            "before": standardised_difference(treated.means - untreated.means, *variances),
            "weighted_untreated": untreated.weighted_means,
            "weighted_treated": treated.weighted_means,
            "after": standardised_difference(treated.weighted_means - untreated.weighted_means, *variances),
        }
        table = pd.DataFrame(columns, self.fit.params.index.rename("term"))
        return Balance.of(table.drop(INTERCEPT, errors="ignore"), self.about)

    @property
    def table(self) -> pd.DataFrame:
        return self.balance().table

    @property
    def statistics(self) -> dict[str, Any]:
        return {"effective_rows": self.effective_rows, "params": self.fit.params.to_dict()}

    def for_reading(self) -> pd.DataFrame:
        return self.balance().for_reading()

    def plot(self) -> "Figure":
        return self.balance().plot()
