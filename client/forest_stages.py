"""The asker's side of growing a forest: it holds the trees between stages, and makes the model's file."""

import time
from dataclasses import dataclass, field

import numpy as np

from peerfuse._types import Array
from peerfuse.client.distillation import Distillation
from peerfuse.client.stages import Advance
from peerfuse.fusion.distill.details import DistilledDetails
from peerfuse.fusion.distill.sources import OWN_ROWS
from peerfuse.fusion.distill.surrogate import Surrogate
from peerfuse.fusion.forest import race
from peerfuse.fusion.forest.bins import Binner
from peerfuse.fusion.forest.details import ForestDetails, Growing
from peerfuse.fusion.forest.finishing import FOREST_FINISH
from peerfuse.fusion.forest.model import Blend, Form
from peerfuse.fusion.forest.race import LAP, Contender
from peerfuse.fusion.forest.stage import FOREST_STAGE, Stage
from peerfuse.fusion.forest.starting import Plan
from peerfuse.fusion.formats.model_file import Stored

STAGES_A_DEADLINE = 6  # so that a stage still has time to start again when a site is lost
SPREAD_FEATURES = 12
Field = tuple[Contender, ...]


@dataclass
class ForestStages:
    distillation: Distillation
    plan: Plan
    deadline: float
    rounds_a_stage: int = 1
    history: list[Growing] = field(default_factory=list)

    def start(self) -> Field:
        return race.contenders(self.plan)

    def is_over(self, state: Field) -> bool:
        return race.next_to_grow(state) is None

    def advance(self, state: Field) -> Advance:
        place = race.next_to_grow(state)
        assert place is not None
        before = state[place]
        rounds = min(self.rounds_a_stage, LAP - before.rounds % LAP)

        began = time.monotonic()
        stage = self._grow(before, rounds)
        seconds_a_round = (time.monotonic() - began) / rounds
        self.rounds_a_stage = max(1, int(self.deadline / STAGES_A_DEADLINE / seconds_a_round))

        after = list(state)
        after[place] = before.after(stage)
        if self.history and self.history[-1].took_part != stage.took_part:
            for other, contender in enumerate(state):  # their losses were measured on other sites' checks
                if other != place and contender.rounds:
                    after[other] = contender.after(self._grow(contender, 0))

        done = sum(each.rounds for each in after)
        self._record(stage, done)
        return Advance(tuple(after), done, done if self.is_over(tuple(after)) else max(race.USUAL_ROUNDS, done + LAP))

    def finish(self, state: Field, kernel: Stored | None) -> Stored:
        best = race.winner(state)
        trees, gains = best.trees.first(best.best_round), best.gained(best.best_round)
        by_gain = np.argsort(-gains, kind="stable")[:SPREAD_FEATURES]
        form = Form(binner=self.plan.binner, objective=self.plan.objective, spread_features=tuple(by_gain.tolist()))
        finish = self.distillation.ask(FOREST_FINISH, form=form, trees=trees, kernel=kernel)

        of_kernel = kernel.details(DistilledDetails) if kernel else None
        blended = Surrogate.of(kernel) if kernel and finish.form.kernel_share else None
        details = ForestDetails(
            **dict(finish.verdict),
            surrogate="auto" if kernel else "forest",
            form=finish.form,
            encoder=of_kernel.encoder if of_kernel else None,
            y=of_kernel.y if of_kernel else (form.objective.centre, form.objective.unit),
            ridge=of_kernel.ridge if of_kernel else None,
            length_scale=of_kernel.length_scale if of_kernel else None,
            features=of_kernel.features if of_kernel else len(form.binner.features),
            probes=self.distillation.teaching.probe_count or OWN_ROWS,
            labels_from=finish.labels_from,
            trees=len(trees),
            link=form.objective.link,
            kernel_share=finish.form.kernel_share,
            recipe=best.recipe,
            importances=_importances(form.binner, gains),
            history=self.history,
        )

        contributors = {name for each in self.history for name in each.took_part} | set(finish.info.contributors)
        contributors |= set(kernel.info.contributors if kernel else ())
        arrays = Blend(finish.form, trees, blended, finish.spread).arrays()
        return Stored.of(finish.info, details, arrays).described(contributors=tuple(sorted(contributors)))

    def _grow(self, contender: Contender, rounds: int) -> Stage:
        return self.distillation.ask(
            FOREST_STAGE,
            reminder={"trees": contender.trees},
            plan=self.plan,
            recipe=contender.recipe,
            done=contender.rounds,
            rounds=rounds,
            digest=contender.digest,
            gains=contender.gained(contender.rounds),
        )

    def _record(self, stage: Stage, done: int) -> None:
        if self.history and self.history[-1].took_part == stage.took_part:
            self.history.pop()
        absent = {name: why for name, why in self.distillation.absent.items() if name not in stage.took_part}
        self.history.append(Growing(last_round=done, took_part=stage.took_part, missing=absent | stage.missing))


def _importances(binner: Binner, gains: Array) -> dict[str, float]:
    by_column = np.bincount([feature.column for feature in binner.features], gains, len(binner.columns))
    shares = by_column / (by_column.sum() or 1)
    return {column.name: share for column, share in zip(binner.columns, shares.tolist(), strict=True)}
