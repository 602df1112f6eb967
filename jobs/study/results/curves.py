"""Kaplan-Meier curves, and curves of cumulative incidence."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from peerfuse._types import Array
from peerfuse.jobs.study.results.base import About, Described, count_text, p_sentence, weights_in_words
from peerfuse.jobs.study.sites.curves import CurveOptions, Curves
from peerfuse.jobs.study.sites.product_limit import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEPS_PRINTED = 6  # of each curve


class _Curves(Described):
    _figure: str  # the name of the column that it estimates
    _keys: tuple[str, ...]  # the columns that tell its curves apart

    def __init__(self, options: CurveOptions, outcome: Curves, title: str, facts: dict[str, str]) -> None:
        self._options = options
        provenance = outcome.provenance
        self._table = pd.concat([self._steps(curve) for curve in outcome.curves], ignore_index=True)
        weights, notes = weights_in_words(options.weights, provenance)
        notes.append(
            f"Each step holds the events of at least {provenance.min_count} people since the step before, and "
            "`at_risk` is from just before the first of them."
        )
        sizes = ", ".join(dict.fromkeys(f"{curve.group} ({curve.rows:,} rows)" for curve in outcome.curves))
        groups = {"groups": f"{options.by}: {sizes}"} if options.by else {}
        facts = {"time": options.time, "event": options.event, **groups, **weights, **facts}
        self.about = About(
            title + (f", by {options.by}" if options.by else ""), options.study, provenance, facts, tuple(notes)
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each step of each curve. `lower` and `upper` bound a 95% interval, on the log(-log) scale."""
        return self._table.copy()

    def _steps(self, curve: Curve) -> pd.DataFrame:
        share = 1 - curve.incidence if self._figure == "survival" else curve.incidence
        lower, upper = _interval(share, curve.variance)
        keys = {key: pd.Series([getattr(curve, key)] * len(share), dtype=str) for key in self._keys}
        figures = {"time": curve.times, "at_risk": curve.at_risk, "events": curve.events, self._figure: share}
        return pd.DataFrame({**keys, **figures, "lower": lower, "upper": upper})

    def for_reading(self) -> pd.DataFrame:
        """A few steps of each curve, spread over its events."""
        lines = []
        for keys, own in self._table.groupby(list(self._keys), sort=False):
            places = np.unique(np.linspace(0, len(own) - 1, STEPS_PRINTED + 1)[1:].round().astype(int))
            for step in own.assign(events=own["events"].cumsum()).iloc[places].to_dict("records"):
                estimate = "{:.3f} ({:.3f} to {:.3f})".format(
                    *(step[name] for name in (self._figure, "lower", "upper"))
                )
                lines.append(
                    [*keys, f"{step['time']:,.10g}", count_text(step["at_risk"]), count_text(step["events"]), estimate]
                )
        return pd.DataFrame(
            lines, columns=[*self._keys, "time", "at risk", "events so far", f"{self._figure} (95% CI)"]
        )

    def _draw(self, start: float, caption: str) -> "Figure":
        from peerfuse.jobs.study.results.figures import steps

        curves = {", cause ".join(keys): own for keys, own in self._table.groupby(list(self._keys), sort=False)}
        return steps(curves, self._figure, start, self._options.time, caption)


class KaplanMeier(_Curves):
    """Survival curves. `table` has `group`, `time`, `at_risk`, `events`, `survival`, `lower` and `upper`.

    `at_risk` and `events` count rows, even where there are weights.

    Attributes:
        logrank_statistic, logrank_df, logrank_p: The log-rank test, stratified by site. The p-value is NaN for one
            group, or if no site has two.

    Example:
        >>> study.kaplan_meier("days", "died", by="arm").logrank_p
    """

    _figure, _keys = "survival", ("group",)

    def __init__(self, options: CurveOptions, outcome: Curves) -> None:
        self.logrank_statistic, self.logrank_df = outcome.logrank or (math.nan, 0)
        self.logrank_p = float(chdtrc(self.logrank_df, self.logrank_statistic)) if self.logrank_df else math.nan
        test = f"chi-squared {self.logrank_statistic:.2f} on {self.logrank_df} df, {p_sentence(self.logrank_p)}"
        how = "stratified by site" + (", with robust variance" if options.weights else "")
        super().__init__(options, outcome, "Kaplan-Meier curves", {"log-rank": f"{test}; {how}"} if options.by else {})

    @property
    def statistics(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("logrank_statistic", "logrank_df", "logrank_p")}

    def plot(self) -> "Figure":
        return self._draw(
            1, f"{self._options.by}: log-rank {p_sentence(self.logrank_p)}"[-60:] if self._options.by else ""
        )


class CumulativeIncidence(_Curves):
    """Aalen-Johansen curves. `table` is as for Kaplan-Meier curves, with a `cause`, and `incidence` for `survival`.

    Example:
        >>> study.cumulative_incidence("days", "cause").plot().savefig("incidence.png")
    """

    _figure, _keys = "incidence", ("group", "cause")

    def __init__(self, options: CurveOptions, outcome: Curves) -> None:
        causes = ", ".join(dict.fromkeys(curve.cause for curve in outcome.curves))
        super().__init__(
            options, outcome, "Cumulative incidence", {"causes": f"{causes}; {options.censored} is censored"}
        )

    def plot(self) -> "Figure":
        return self._draw(0, "")


def _interval(share: Array, variance: Array) -> tuple[Array, Array]:
    inside = (share > 0) & (share < 1)
    safe = np.where(inside, share, 0.5)
    with np.errstate(over="ignore"):
        power = np.exp(ndtri(0.975) * np.sqrt(variance) / (safe * -np.log(safe)))
    return np.where(inside, safe**power, share), np.where(inside, safe ** (1 / power), share)
