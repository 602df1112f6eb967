"""Cox's partial likelihood over one site's strata. No time, and nothing by time, leaves this module.

A slot is one stratum's events at one time. A row is at risk in the slots after its entry, up to its own time. Under
Efron's rule the l-th of d tied events finds each of the d still there by a share of 1 - l/d, and all get their mean
weight, as in R's survival and in lifelines.
"""

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.fusion.likelihood.families import gram
from peerfuse.fusion.likelihood.newton import Shape


class PartialLikelihood:
    def __init__(
        self,
        x: Array,
        time: Array,
        event: Array,
        weights: Array,
        entry: Array | None = None,
        strata: Array | None = None,
        efron: bool = True,
    ) -> None:
        self.x, self.weights = x, weights
        strata = np.zeros(len(time), int) if strata is None else strata
        event_times = np.unique(time[event])
        span = len(event_times) + 1

        def keys(times: Array) -> Array:
            return np.asarray(strata * span + np.searchsorted(event_times, times, "right"))

        own_keys = keys(time)
        self.events = np.flatnonzero(event)[np.argsort(own_keys[event], kind="stable")]  # their rows, by slot
        slot_keys, firsts, self.slot, ties = np.unique(
            own_keys[self.events], return_index=True, return_inverse=True, return_counts=True
        )
        self._nowhere = len(slot_keys)
        self._strata = slot_keys // span

        def last_slots(keys: Array) -> Array:
            """Each row's last slot up to that key, if its stratum has one."""
            places = np.searchsorted(slot_keys, keys, "right") - 1
            return np.where(np.append(self._strata, -1)[places] == strata, places, self._nowhere)

        self._last, self._before = last_slots(own_keys), None if entry is None else last_slots(keys(entry))
        if self._before is not None:  # a row that is never at risk should add no rounding error either
            never = self._last == self._before
            self._last[never] = self._before[never] = self._nowhere

        self.ties = ties[self.slot]
        self.gone = efron * (np.arange(len(self.events)) - firsts[self.slot]) / self.ties
        self.event_times = time[self.events]
        self.event_weights = self.over_ties(weights[self.events]) / self.ties

    def at(self, estimates: Array) -> "RiskSets":
        return RiskSets(self, estimates)

    def shape(self, estimates: Array) -> Shape:
        risks = self.at(estimates)
        return Shape(risks.loss, risks.gradient(), risks.information())

    def scores(self, estimates: Array) -> Array:
        return self.at(estimates).scores()

    def over_ties(self, of_events: Array) -> Array:
        """For each event, the total over those in its slot."""
        return self._by_slot(self.slot, of_events)[self.slot]

    def over_risk_sets(self, of_rows: Array) -> Array:
        """For each event, the total over the rows at risk."""
        changes = self._by_slot(self._last, of_rows)
        if self._before is not None:
            changes -= self._by_slot(self._before, of_rows)
        return self._running(changes, -1)[self.slot] - self.gone * self.over_ties(of_rows[self.events])

    def over_times_at_risk(self, of_events: Array) -> Array:
        """For each row, the total over the events for which it is at risk."""
        so_far = np.append(self._running(self._by_slot(self.slot, of_events), 1), 0)
        totals = so_far[self._last] - (0 if self._before is None else so_far[self._before])
        totals[self.events] -= self.over_ties(of_events * self.gone)
        return np.asarray(totals)

    def _by_slot(self, slots: Array, values: Array) -> Array:
        return np.bincount(slots, values, self._nowhere + 1)[:-1].astype(float)

    def _running(self, of_slots: Array, direction: int) -> Array:
        """Totals that start afresh in each stratum, so that a large one leaves no rounding error in a small one."""
        values, strata = of_slots[::direction], self._strata[::direction]
        if len(strata) and strata[0] != strata[-1]:
            return np.asarray(pd.Series(values).groupby(strata).cumsum(skipna=False))[::direction]
        return np.cumsum(values)[::direction]


class RiskSets:
    """At some estimates. Where a method takes `by`, each event counts that many times; it is the same in a slot."""

    def __init__(self, cox: PartialLikelihood, estimates: Array) -> None:
        self._cox = cox
        scores = cox.x @ estimates
        scores -= scores.max(initial=0)
        self._risks = cox.weights * np.exp(scores)
        self._totals = cox.over_risk_sets(self._risks)
        self._hazards = cox.event_weights / self._totals
        self.loss = float(cox.event_weights @ np.log(self._totals) - (cox.weights * scores)[cox.events].sum())

        self._means = np.empty((len(cox.events), len(estimates)), order="F")  # of x, in each event's risk set
        for mean, column in zip(self._means.T, cox.x.T, strict=True):
            mean[:] = cox.over_risk_sets(self._risks * column) / self._totals

    def gradient(self, by: Array | float = 1.0) -> Array:
        cox = self._cox
        observed = np.zeros(len(cox.x))
        observed[cox.events] = by * cox.weights[cox.events]
        return np.asarray(cox.x.T @ observed - self._means.T @ (by * cox.event_weights))

    def information(self, by: Array | float = 1.0) -> Array:
        cox = self._cox
        expected = self._risks * cox.over_times_at_risk(by * self._hazards)
        return gram(cox.x, expected) - gram(self._means, by * cox.event_weights)

    def scores(self) -> Array:
        """Each row's part in the gradient: its score residual, times its weight."""
        cox, scores = self._cox, np.empty_like(self._cox.x)
        hazard = cox.over_times_at_risk(self._hazards)
        for score, column, mean in zip(scores.T, cox.x.T, self._means.T, strict=True):
            score[:] = self._risks * (cox.over_times_at_risk(self._hazards * mean) - column * hazard)
            score[cox.events] += cox.weights[cox.events] * (column[cox.events] - cox.over_ties(mean) / cox.ties)
        return np.asarray(scores)

    @property
    def tie_corrections(self) -> Array:
        """With no weights and no effects, `information` by these is the log-rank test's hypergeometric variance."""
        return np.asarray((self._totals - self._cox.ties) / np.maximum(self._totals - 1, 1))
