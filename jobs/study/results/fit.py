"""A fitted model. Its attributes are named as statsmodels names them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import chdtrc, fdtrc

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.likelihood.wald import RATIOS, wald_table
from peerfuse.fusion.runtime.model_file import ModelInfo, Stored
from peerfuse.fusion.tasks import check_coverage
from peerfuse.jobs.study.definition import listed
from peerfuse.jobs.study.language.design import INTERCEPT, Spline
from peerfuse.jobs.study.model import FitDetails, inputs_of
from peerfuse.jobs.study.regression.fit import Fitted
from peerfuse.jobs.study.regression.specification import FitOptions, GlmModel
from peerfuse.jobs.study.results.base import (
    About,
    Described,
    DescribedFrame,
    figure_text,
    interval_text,
    p_sentence,
    p_text,
)
from peerfuse.jobs.study.results.contrasts import read_contrast, read_hypothesis
from peerfuse.jobs.study.results.wording import about_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class WaldTest(NamedTuple):
    """A joint test. `statistic` is a chi-squared; or an F, if it has a `df_denom`."""

    terms: tuple[str, ...]
    statistic: float
    df: int
    df_denom: int | None
    pvalue: float

    def __repr__(self) -> str:
        on = (
            f"F {self.statistic:.2f} on {self.df} and {self.df_denom:,}"
            if self.df_denom
            else f"chi-squared {self.statistic:.2f} on {self.df}"
        )
        return f"Wald test of {', '.join(self.terms)}: {on} df, {p_sentence(self.pvalue)}"


def measure_of(table: pd.DataFrame) -> tuple[str, Array]:
    """What a table of estimates is best read as, such as "odds ratio"; and each row's, with its interval."""
    ratio = next((name for name in RATIOS.values() if name in table), None)
    columns = [ratio, "ratio_lower", "ratio_upper"] if ratio else ["estimate", "lower", "upper"]
    return str(columns[0]).replace("_", " "), table[columns].to_numpy(float)


class Summary(DescribedFrame):
    """By term: `estimate`, `std_error`, `lower`, `upper` and `p_value`; and unless the model is linear, the
    `odds_ratio`, `rate_ratio` or `hazard_ratio`, with `ratio_lower` and `ratio_upper`.
    """

    _metadata = ["about", "coverage", "_plotted"]  # noqa: RUF012
    coverage: float
    _plotted: list[str]

    def for_reading(self) -> pd.DataFrame:
        table = self.table
        measure, intervals = measure_of(table)
        shown = pd.DataFrame(
            {
                "estimate": [figure_text(each, 4) for each in table["estimate"]],
                "std error": [figure_text(each, 4) for each in table["std_error"]],
                f"{measure} ({self.coverage:.0%} CI)": [interval_text(*each) for each in intervals],
                "p": table["p_value"].map(p_text),
            },
            table.index,
        )
        return shown.reset_index()

    def plot(self) -> "Figure":
        """A forest plot. The intercept and a spline's columns mean nothing by themselves, so they are left out."""
        from peerfuse.jobs.study.results.figures import forest

        table = self.table.loc[self._plotted] if self._plotted else self.table
        measure, intervals = measure_of(table)
        texts = [interval_text(*each) for each in intervals]
        return forest(list(table.index), intervals, texts, f"{measure} ({self.coverage:.0%} CI)", measure != "estimate")


class Fit(Described):
    """What `Study.glm` and `Study.cox` give: the fit of the pooled rows.

    Attributes:
        params, bse, pvalues: Series, by term.
        llf: The log-likelihood; for a Cox model the partial one, without any penalty.
        nobs, left_out: The rows used, and the others by the reason.
        events: The rows with the event, or with the positive class. None for other outcomes.
        classes: Of a binomial outcome: the value that counts as 0, and then the one that counts as 1.
        scale: A linear model's residual variance. For a Poisson model Pearson's dispersion, which the errors ignore.
        site_variance: With `sites="random"`, the variance of the sites' intercepts. Otherwise None.

    Example:
        >>> fit = study.cox("arm + age", time="days", event="died")
        >>> np.exp(fit.params)
    """

    def __init__(self, options: FitOptions, outcome: Fitted, ask_by_site: Callable[["Fit", str], Any] | None) -> None:
        self.options, self._outcome, self._ask_by_site = options, outcome, ask_by_site
        model, estimates, terms = options.model, outcome.estimates, pd.Index(outcome.design.terms)
        self.family, self.classes = model.family, outcome.classes
        self.params = pd.Series(estimates.values, terms)
        self.bse = pd.Series(np.sqrt(np.maximum(estimates.covariance.diagonal(), 0)), terms)
        self.pvalues = pd.Series(self.table["p_value"].to_numpy(), terms)
        self.llf, self.scale, self.site_variance = (
            estimates.log_likelihood,
            estimates.dispersion,
            estimates.site_variance,
        )
        self.events = outcome.events if self.family in ("cox", "binomial") else None
        self.about: About = about_fit(options, outcome)

    def __getstate__(self) -> dict[str, Any]:
        """Without the way back to the swarm, which holds the asker's secret key."""
        return {**self.__dict__, "_ask_by_site": None}

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates.

        Returns:
            A row and a column for each term.

        Example:
            >>> fit.cov_params().loc["age", "age"]
        """
        return pd.DataFrame(self._outcome.estimates.covariance, self.params.index, self.params.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald's intervals.

        Args:
            alpha: One less their coverage.

        Returns:
            By term, the ends in the columns 0 and 1, as in statsmodels.

        Example:
            >>> np.exp(fit.conf_int())
        """
        return self.summary(1 - alpha)[["lower", "upper"]].set_axis([0, 1], axis=1).rename_axis(None)

    def summary(self, coverage: float = 0.95) -> Summary:
        """The table of estimates, as a DataFrame that prints what it is of.

        Args:
            coverage: Of the intervals.

        Returns:
            By term: `estimate`, `std_error`, `lower`, `upper` and `p_value`; and unless the model is linear, the
            `odds_ratio`, `rate_ratio` or `hazard_ratio`, with `ratio_lower` and `ratio_upper`.

        Example:
            >>> print(fit.summary(0.99))
        """
        check_coverage(coverage)
        design = self._outcome.design
        splines = {factor.name for text, factor in design.factors.items() if isinstance(design.codings[text], Spline)}
        summary = Summary.of(self._wald(design.terms, self.params, self.bse, coverage), self.about)
        summary.coverage = coverage
        summary._plotted = [
            term
            for term, factors in zip(design.terms, design.formula_terms, strict=True)
            if term != INTERCEPT and splines.isdisjoint(factors)
        ]
        return summary

    def contrast(self, terms: str, coverage: float = 0.95) -> pd.Series:
        """A sum of multiples of the estimates, with the figures of a row of `summary`.

        Args:
            terms: The sum, in the names of `params`.
            coverage: Of its interval.

        Returns:
            Its estimate, standard error, interval and p-value.

        Example:
            >>> fit.contrast("RXASP[T.Y] + RXASP[T.Y]:old[T.True]")  # the effect among the old
        """
        check_coverage(coverage)
        multiples = read_contrast(terms, list(self.params.index))
        variance = multiples @ self._outcome.estimates.covariance @ multiples
        return self._wald([terms], [multiples @ self.params], [np.sqrt(variance)], coverage).iloc[0]

    def wald_test(self, terms: str | Sequence[str]) -> WaldTest:
        """Tests that some estimates are all 0.

        Args:
            terms: Each is one of `params`, a contrast, or a term of the formula with all its columns, such as
                "bs(RSBP, df=4)" or "RXASP:old".

        Returns:
            Its `statistic`, `df` and `pvalue`.

        Example:
            >>> fit.wald_test(["arm", "age"]).pvalue
        """
        texts, estimates = tuple(listed(terms)), self._outcome.estimates
        units = np.where(self.bse > 0, self.bse, 1)  # in standard errors, the terms are all of one size
        lines = read_hypothesis(texts, self._outcome.design) * units
        lines = orth((lines / np.abs(lines).max(axis=1, keepdims=True)).T).T
        found, covariance = lines @ (estimates.values / units), estimates.covariance / np.outer(units, units)
        statistic, freedom = float(found @ np.linalg.solve(lines @ covariance @ lines.T, found)), len(lines)
        if (residual := estimates.residual_freedom) is None:
            return WaldTest(texts, statistic, freedom, None, float(chdtrc(freedom, statistic)))
        return WaldTest(
            texts, statistic / freedom, freedom, residual, float(fdtrc(freedom, residual, statistic / freedom))
        )

    def proportional_hazards(self) -> pd.DataFrame:
        """For a Cox model, score tests that each term's effect changes in step with time, and last that any does.

        Returns:
            By term, and for "GLOBAL": `chi2`, `df` and `p_value`, as from R's `cox.zph(transform="identity")`.

        Example:
            >>> fit.proportional_hazards().loc["GLOBAL", "p_value"]
        """
        if (statistics := self._outcome.estimates.hazard_tests) is None:
            why = "was withheld" if self.family == "cox" else "is for Cox models"
            raise InputError(f"the test of proportional hazards {why}")
        freedom = np.append(np.ones(len(self.params), int), len(self.params))
        columns = {"chi2": statistics, "df": freedom, "p_value": chdtrc(freedom, statistics)}
        return pd.DataFrame(columns, pd.Index([*self.params.index, "GLOBAL"], name="term"))

    def by_site(self, term: str) -> Any:
        """Each site's own estimate of one term, with I² and a forest plot. Every site must allow `by_site`.

        It asks the swarm again. For a fit from an async swarm, await it.

        Args:
            term: One of `params`.

        Returns:
            A `SiteEffects`.

        Example:
            >>> fit.by_site("arm[T.new]").i2
        """
        if self._ask_by_site is None:
            raise InputError("this fit has no swarm to ask; make it again, by the study's `glm` or `cox`")
        return self._ask_by_site(self, term)

    def predict(self, rows: Any) -> Array:
        """Each row's mean, or its chance of the positive class; for a Cox model, its hazard over the mean row's.

        Args:
            rows: A table with the sites' own columns. One with a gap or an unknown level gets NaN.

        Returns:
            A number for each row.

        Example:
            >>> fit.predict(pd.DataFrame({"arm": ["new", "control"], "age": [70, 70]}))
        """
        from peerfuse.client.estimator import as_estimator  # scikit-learn is slow to import

        return np.asarray(as_estimator(self._stored()).answer(rows).outputs[:, -1])

    def save(self, path: str | Path) -> None:
        """Write a model file, for `peerfuse.load`, `peerfuse predict` and `peerfuse serve`.

        Args:
            path: By custom it ends in .npz.

        Example:
            >>> fit.save("risk.npz")
        """
        self._stored().save(path)

    @property
    def table(self) -> pd.DataFrame:
        return self._wald(self._outcome.design.terms, self.params, self.bse, 0.95)

    @property
    def statistics(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("llf", "events", "scale", "site_variance")}
        if self._outcome.estimates.hazard_tests is not None:
            figures["proportional_hazards"] = self.proportional_hazards().reset_index().to_dict("records")
        return {name: value for name, value in figures.items() if value is not None} | {
            "covariance": self._outcome.estimates.covariance.tolist()
        }

    def for_reading(self) -> pd.DataFrame:
        shown = self.summary().for_reading()
        if self._outcome.estimates.hazard_tests is not None:
            shown["p of proportionality"] = [p_text(each) for each in self.proportional_hazards()["p_value"][:-1]]
        return shown

    def plot(self) -> "Figure":
        return self.summary().plot()

    def _wald(self, terms: Sequence[str], estimates: Any, std_errors: Any, coverage: float) -> pd.DataFrame:
        freedom = self._outcome.estimates.residual_freedom
        return wald_table(terms, np.asarray(estimates), np.asarray(std_errors), self.family, coverage, freedom)

    def _stored(self) -> Stored:
        study, model, outcome = self.options.study, self.options.model, self._outcome
        offset = model.offset if isinstance(model, GlmModel) else None
        columns, derived = study.derived.behind(inputs_of(outcome.design, offset))
        if not columns:
            raise InputError("this fit has no column to predict from; its intercept is in `params`")
        details = FitDetails(
            title=self.about.title,
            family=self.family,
            design=outcome.design,
            offset=offset,
            derive={name: study.derive[name] for name in derived},
            kinds={name: outcome.kinds[name] for name in columns},
            constant=outcome.estimates.constant,
            residual_variance=(self.scale or 0) + (self.site_variance or 0) if self.family == "gaussian" else None,
            residual_freedom=outcome.estimates.residual_freedom,
        )
        target = model.parsed.outcome
        info = ModelInfo(
            kind="study",
            target=target and target.text,
            columns=tuple(columns),
            classes=outcome.classes,
            contributors=tuple(self.contributors),
            missing=self.missing,
        )
        return Stored.of(info, details, {"estimates": self.params.to_numpy(), "std_errors": self.bse.to_numpy()})
