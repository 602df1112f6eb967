"""An evaluation on the sites' own holdouts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from peerfuse.client.display.html import note
from peerfuse.jobs.evaluate.job import HoldoutScores
from peerfuse.jobs.evaluate.results.base import Evaluation, Matches, TextTable, gain_columns, section
from peerfuse.jobs.evaluate.scores import NO_RIVAL, Gain, Rival, describe_gain, gain_list


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EvaluationAtSites(Evaluation):
    sites: dict[str, HoldoutScores]
    tuned_on: tuple[str, ...]  # the sites whose holdouts also tuned what is scored

    @property
    def gains(self) -> dict[str, Gain | None]:
        """On each site's own model, for the sites that have one."""
        return {name: scores.own.metric_gain for name, scores in self.sites.items() if scores.own}

    @property
    def _rises(self) -> dict[str, float]:
        """The fusion's value of the metric less the site's own, for the sites that have both."""
        pairs = {
            name: (scores.fusion.values[self.metric], (scores.own or NO_RIVAL).value(self.metric))
            for name, scores in self.sites.items()
        }
        return {name: fused - own for name, (fused, own) in pairs.items() if fused is not None and own is not None}

    @property
    def mean_gain(self) -> Gain | None:
        return _mean_gain([scores.own for scores in self.sites.values() if scores.own])

    @property
    def contributions(self) -> dict[str, Gain | None]:
        """The mean over the holdouts."""
        voters = sorted({name for scores in self.sites.values() for name in scores.without})
        return {
            name: _mean_gain([scores.without[name] for scores in self.sites.values() if name in scores.without])
            for name in voters
        }

    @property
    def verdict(self) -> str:
        metric, rises = self.standard.metric, self._rises
        if not self.gains:
            return f"No site has a model of its own to compare the {self.subject} with."
        if not rises:
            return f"The {metric.title} is not defined on any site's holdout; choose another `metric`."

        gains = {name: self.gains[name] for name in rises}
        matches = Matches.of(gains)
        leads = sum(rise < 0 if metric.is_loss else rise > 0 for rise in rises.values())
        sentences = [
            f"On their own holdouts, {leads} of {len(gains)} sites do better with the {self.subject} than alone, "
            f"by {metric.title}; {len(matches.beaten)} of them clearly."
        ]
        if matches.ahead:
            sentences.append(f"It is clearly worse for {', '.join(matches.ahead)}.")
        if len(gains) > 1 and self.mean_gain:
            sentences.append(f"In the mean, its {metric.title} is {describe_gain(self.mean_gain, metric)}.")
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        tuned = ", ".join(name for name in self.sites if name in self.tuned_on)
        if self.of_model:
            optimism = f"The holdouts of {tuned} also tuned this model, so its error there is a little optimistic."
            return [optimism] * bool(tuned) + self._rows_left_out()

        notes = [f"The holdout inputs of {', '.join(self.sites)} went to every site. Their labels stayed at home."]
        if tuned:
            what = "the rule or its calibration" if self.calibrated else "the rule"
            notes.append(f"The holdouts of {tuned} also tuned {what}, so the fusion's scores are a little optimistic.")
        if not self.contributions and len(self.fingerprints) > 1:
            notes.append("What each site adds is not shown: that needs no masks, and every site to allow evaluate.")
        notes += self._undefined_for([name for name in self.gains if name not in self._rises])
        return notes + self._rows_left_out() + self._silences() + self._standard_notes()

    def _rows_left_out(self) -> list[str]:
        counts = {name: scores.row_count for name, scores in self.sites.items()}
        return [f"The holdout of {name}: {count}." for name, count in counts.items() if count.left_out]

    def _silences(self) -> list[str]:
        hosts = defaultdict[tuple[str, str], list[str]](list)
        for host, scores in self.sites.items():
            for name_and_why in scores.silent.items():
                hosts[name_and_why].append(host)
        return [
            f"Site {name} had no vote on the holdouts of {', '.join(some)}: {why}"
            for (name, why), some in hosts.items()
        ]

    def tables(self) -> list[TextTable]:
        return [table for table in (self.gain_table(), self.contribution_table()) if table.rows]

    def gain_table(self) -> TextTable:
        metric = self.standard.metric
        header = ["site", "holdout rows", f"its own {metric.title}", f"the {self.subject}'s"]
        if not self.of_model:
            header.append("a constant's")

        rows = []
        for name, scores in self.sites.items():
            own = scores.own or NO_RIVAL
            row = [name, scores.fusion.rows, own.value(metric.name), scores.fusion.values[metric.name]]
            if scores.constant:
                row.append(scores.constant.scores.values[metric.name])
            rows.append([*row, describe_gain(own.metric_gain, metric)])
        return TextTable("Each site's gain", [*header, f"the {self.subject}'s is (95% interval)"], rows)

    def contribution_table(self) -> TextTable:
        metric = self.standard.metric
        rows = [[name, describe_gain(gain, metric)] for name, gain in self.contributions.items()]
        header = ["site", f"with it, the fusion's {metric.title} is (95% interval)"]
        return TextTable("What the fusion loses without each site", header, rows)

    def score_table(self) -> TextTable:
        """Every metric, for each site's model and for the fusion."""
        metrics = self.shown_metrics
        rows: list[list[object]] = []
        strong = []
        for name, scores in self.sites.items():
            if scores.own:
                rows.append([f"{name}, alone", *(scores.own.value(metric.name) for metric in metrics)])
            strong.append(len(rows))
            rows.append([f"{name}, fused", *(scores.fusion.values.get(metric.name) for metric in metrics)])
        return TextTable("All scores", ["holdout", *(metric.title for metric in metrics)], rows, strong)

    def to_frame(self) -> pd.DataFrame:
        """A line for each site: `own` and `fusion` in `metric`, the gain, and then both in every metric."""
        lines = []
        for name, scores in self.sites.items():
            own = scores.own or NO_RIVAL
            line = {
                "rows": scores.fusion.rows,
                "own": own.value(self.metric),
                self.subject: scores.fusion.values[self.metric],
                **gain_columns(own.metric_gain),
                "tuned_it": name in self.tuned_on,
            }
            for key, value in scores.fusion.values.items():
                line |= {f"own_{key}": own.value(key), f"{self.subject}_{key}": value}
            lines.append(line)
        return pd.DataFrame(lines, pd.Index(list(self.sites), name="site"))

    def to_dict(self) -> dict[str, Any]:
        summary = self._common_keys() | {"sites": {name: self._site_dict(name) for name in self.sites}}
        summary["mean_gain"] = gain_list(self.mean_gain)
        summary["contributions"] = {name: gain_list(gain) for name, gain in self.contributions.items()}
        summary["notes"] = self.notes
        return summary

    def _site_dict(self, name: str) -> dict[str, Any]:
        """`own`, `model` and `gain` are about the RMSE or the error rate, whatever the metric."""
        scores = self.sites[name]
        own = scores.own or NO_RIVAL
        return {
            "rows": scores.fusion.rows,
            "row_count": scores.row_count.model_dump(),
            "own": own.value("error"),
            "model": scores.fusion.values["error"],
            "gain": gain_list(own.gain),
            "metric_gain": gain_list(own.metric_gain),
            "tuned_it": name in self.tuned_on,
            "alone": own.scores.to_dict(),
            "fusion": scores.fusion.to_dict(),
            "constant": scores.constant.to_dict() if scores.constant else None,
        }

    def _sections(self, figures: ModuleType) -> list[str]:
        pairs = {name: (scores.own or NO_RIVAL, scores.fusion) for name, scores in self.sites.items()}
        parts = [*section(self.gain_table()), figures.alone_and_fused(pairs, self.standard.metric, self.subject)]
        if not self.of_model:
            parts += section(self.score_table())
            parts.append(note("Curves of single predictions need the labels, which stay at the sites."))
        return parts


def _mean_gain(rivals: Sequence[Rival]) -> Gain | None:
    """Weighted by rows. The holdouts are independent, so the reaches of their intervals add up as squares."""
    known = [(rival.scores.rows, *rival.metric_gain) for rival in rivals if rival.metric_gain]
    if not known:
        return None
    rows, middles, lows, highs = np.array(known).T
    shares = rows / rows.sum()
    middle = float(shares @ middles)
    return Gain(
        middle, middle - math.hypot(*shares * (middles - lows)), middle + math.hypot(*shares * (highs - middles))
    )
