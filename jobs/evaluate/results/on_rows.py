"""An evaluation on the asker's labelled rows."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import pandas as pd

from peerfuse.client.display.html import note
from peerfuse.jobs.evaluate.results.base import Evaluation, Matches, TextTable, gain_columns, section
from peerfuse.jobs.evaluate.results.standings import AVERAGE, CONSTANT, Predicted, Standings, Workings
from peerfuse.jobs.evaluate.scores import NO_RIVAL, Gain, Rival, describe_gain


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EvaluationOnRows(Evaluation):
    predicted: Predicted
    overall: Standings
    by: str | None = None
    groups: dict[str, Standings] = field(default_factory=dict)
    without: dict[str, Rival] = field(default_factory=dict)  # the fusion without each site
    class_coverage: dict[str, float] = field(default_factory=dict)  # of the label sets
    workings: Workings | None = None  # None for a stored model

    @property
    def rows(self) -> int:
        return len(self.predicted.y)

    @property
    def verdict(self) -> str:
        if self.overall.fusion.values[self.metric] is None:
            return f"The {self.standard.metric.title} is not defined on these rows; choose another `metric`."

        sentences = self._about_the_model() if self.of_model else self._about_the_sites()
        against_constant = self.overall.constant.metric_gain
        if against_constant and against_constant.high < 0:
            sentences.append("It is clearly worse than a constant guess.")
        elif against_constant and against_constant.low <= 0:
            sentences.append("It is not clearly better than a constant guess.")
        return " ".join(sentences)

    def _about_the_model(self) -> list[str]:
        value = self.overall.fusion.values[self.metric]
        return [f"On these rows, the {self.standard.metric.title} of the {self.rule} model is {value:.4g}."]

    def _about_the_sites(self) -> list[str]:
        metric = self.standard.metric
        sites = {name: rival for name, rival in self.overall.sites.items() if rival.value(metric.name) is not None}
        matches = Matches.of({name: rival.metric_gain for name, rival in sites.items()})
        sentences = [
            f"The fusion clearly beats {len(matches.beaten)} of the {len(sites)} sites alone, by {metric.title}."
        ]
        if matches.ahead:
            sentences.append(f"On these rows it is clearly worse than {', '.join(matches.ahead)}.")
        elif matches.undecided:
            sentences.append("For the others, these rows are too few to tell.")

        best = self._best_site()
        if best and (gain := sites[best].metric_gain):
            sentences.append(f"Against the best site, {best}, its {metric.title} is {describe_gain(gain, metric)}.")
        return sentences

    def _best_site(self) -> str | None:
        values = {name: rival.value(self.metric) for name, rival in self.overall.sites.items()}
        known = {name: value for name, value in values.items() if value is not None}
        best = min if self.standard.metric.is_loss else max
        return best(known, key=known.__getitem__, default=None)

    @property
    def notes(self) -> list[str]:
        notes = self._standard_notes()
        notes += self._undefined_for(
            [name for name, own in self.overall.sites.items() if own.value(self.metric) is None]
        )
        if self.class_coverage:
            name = min(self.class_coverage, key=self.class_coverage.__getitem__)
            notes.append(f"The label sets cover the class {name} least: {self.class_coverage[name]:.1%} of its rows.")
        if self.workings:
            notes += [f"The robust rule overruled {name} on most rows." for name in self.workings.outliers]
        return notes

    def contenders(self, standings: Standings) -> list[tuple[str, Rival]]:
        """The fusion comes last, with no gain on itself."""
        name = "model" if self.of_model else f"fusion ({self.rule})"
        return [*standings.rivals, (name, Rival(scores=standings.fusion))]

    def tables(self) -> list[TextTable]:
        tables = [self.score_table(), self.group_table(), self.contribution_table()]
        return [table for table in tables if table.rows]

    def score_table(self) -> TextTable:
        metric = self.standard.metric
        titles = {each.name: each.title for each in self.shown_metrics}
        if "width" in self.overall.fusion.values:
            titles |= {"coverage": f"in {self.standard.coverage:.0%} interval", "width": "its width"}
        elif self.predicted.label_sets is not None:
            titles |= {"coverage": "in label set", "set_size": "its size"}

        rows = [
            [name, rival.scores.rows, *map(rival.scores.values.get, titles), describe_gain(rival.metric_gain, metric)]
            for name, rival in self.contenders(self.overall)
        ]
        header = ["", "rows", *titles.values(), f"the {self.subject}'s {metric.title} (95% interval)"]
        return TextTable(f"Scores on {self.rows:,} labelled rows", header, rows, strong=[len(rows) - 1])

    def group_table(self) -> TextTable:
        """All groups are compared with one site. The best in each would be picked by luck that no user could have."""
        metric, best = self.standard.metric, self._best_site()
        header = [self.by or "", "rows", self.subject, CONSTANT]
        if not self.of_model:
            header += [AVERAGE, f"{best}, the best site overall", "against it (95% interval)"]

        rows = []
        for group, standings in self.groups.items():
            row: list[object] = [group, standings.fusion.rows, standings.fusion.values.get(metric.name)]
            row.append(standings.constant.value(metric.name))
            if standings.plain_average:
                site = standings.sites[best] if best else NO_RIVAL
                row.append(standings.plain_average.value(metric.name))
                row += [site.value(metric.name), describe_gain(site.metric_gain, metric)]
            rows.append(row)
        return TextTable(f"The {metric.title} by {self.by}", header, rows)

    @property
    def contributions(self) -> dict[str, Gain | None]:
        return {name: rival.metric_gain for name, rival in self.without.items()}

    def contribution_table(self) -> TextTable:
        metric = self.standard.metric
        header = ["site", "rows", f"{metric.title} without it", "with it (95% interval)"]
        rows = [
            [name, rival.scores.rows, rival.value(metric.name), describe_gain(rival.metric_gain, metric)]
            for name, rival in self.without.items()
        ]
        return TextTable("What the fusion loses without each site", header, rows)

    def to_frame(self) -> pd.DataFrame:
        """A line for each site, the baselines and the fusion. With `by`, the index has the group first."""
        overall = self._frame(self.overall)
        if self.without:
            overall["fusion_without"] = [
                self.without[name].value(self.metric) if name in self.without else None for name in overall.index
            ]
        if not self.groups:
            return overall
        frames = [overall, *map(self._frame, self.groups.values())]
        return pd.concat(frames, keys=["(all)", *self.groups], names=["group", "predictor"])

    def _frame(self, standings: Standings) -> pd.DataFrame:
        names = [*(name for name, _ in standings.rivals), self.subject]
        columns = ["rows", *self.overall.fusion.values, *gain_columns(None)]
        lines = [rival.scores.to_dict() | gain_columns(rival.metric_gain) for _, rival in self.contenders(standings)]
        return pd.DataFrame(lines, pd.Index(names, name="predictor"), columns, float).astype({"rows": int})

    def to_dict(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"rows": self.rows}
        summary |= self._common_keys() | self.overall.to_dict()
        if self.class_coverage:
            summary["fusion"]["class_coverage"] = self.class_coverage
        if self.by:
            summary["by"] = self.by
            summary["groups"] = {name: standings.to_dict() for name, standings in self.groups.items()}
        if self.workings:
            summary["without"] = {name: rival.to_dict() for name, rival in self.without.items()}
            summary |= self.workings._asdict() | {"vote": self.workings.vote._asdict()}
        return summary

    def _sections(self, figures: ModuleType) -> list[str]:
        parts = section(self.score_table())
        parts.append(note("They hold for rows like these. A site whose own cases differ should evaluate on its own."))
        if not self.of_model:
            parts.append(figures.against_rivals(self.contenders(self.overall), self.standard.metric))
        parts += figures.CURVES[self.standard.task.name](self.predicted, self.standard, self.subject)
        if self.groups:
            parts += section(self.group_table())
        return parts + (figures.workings(self.workings) if self.workings else [])
