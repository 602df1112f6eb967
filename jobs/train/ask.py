"""`Swarm.train`"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from peerfuse.agents.config.settings import check_settings
from peerfuse.client.hand_over import completed
from peerfuse.client.long_work.long_job import LongJob
from peerfuse.client.long_work.stages import Advance, Progress, run_in_stages
from peerfuse.client.session import Session
from peerfuse.errors import PeerfuseError, warn
from peerfuse.fusion.runtime.model_file import ModelInfo, Stored, are_names
from peerfuse.jobs.train.job import TRAIN_FINISH, TRAIN_STAGE, TRAIN_START
from peerfuse.jobs.train.stages import (
    Checkpoint,
    FusedStage,
    Layers,
    Recipe,
    StageOptions,
    StartOptions,
    TrainedLayers,
    TrainedNetwork,
)

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def train(
    session: Session,
    scheme: str,
    *,
    epochs: int,
    iterations: int,
    batch_size: int,
    learning_rate: float,
    server: str | None,
    checkpoint: str | Path | None,
    seed: int,
    progress: Progress | None,
) -> "FusedModel":
    if server:
        session.check_agents(server)
    settings = {"scheme": scheme, "epochs": epochs, "iterations": iterations, "batch_size": batch_size}
    settings |= {"learning_rate": learning_rate, "server": server, "seed": seed}
    work = _TrainingStages(LongJob(session), check_settings(Recipe, settings, "train"))
    return completed(session, run_in_stages(work, checkpoint, progress), {})


@dataclass(frozen=True)
class _TrainingStages:
    job: LongJob
    recipe: Recipe

    def start(self) -> Stored:
        started, _ = self.job.ask(TRAIN_START, StartOptions(recipe=self.recipe))
        columns = started.scaling.columns
        info = ModelInfo(
            kind="checkpoint",
            target=self.job.roster.target,
            columns=columns,
            named=are_names(columns),
            classes=started.scaling.classes,
            text_labels=started.text_labels,
        )
        if started.row_count.left_out:
            warn(f"of the sites' training rows, {started.row_count}")
        first = Checkpoint(recipe=self.recipe, scaling=started.scaling, row_count=started.row_count)
        return Stored.of(info, first, started.state)

    def can_resume(self, state: Stored) -> bool:
        """The server may be another, as when the first has been lost."""
        if "recipe" not in state.info.details:
            return False
        return state.details(Checkpoint).recipe.model_copy(update={"server": self.recipe.server}) == self.recipe

    def is_over(self, state: Stored) -> bool:
        return state.details(Checkpoint).over

    def advance(self, state: Stored) -> Advance:
        before = state.details(Checkpoint)
        advanced, report = self.job.ask(TRAIN_STAGE, self._options(state))
        stage = advanced.stage
        if stage.missing and not stage.took_part:
            if not any(earlier.took_part for earlier in before.history):
                name, why = next(iter(stage.missing.items()))
                raise PeerfuseError(f"no site could train the model; site {name}: {why}")
            warn(f"no site gave an update in stage {len(before.history) + 1}, so the last good model is kept")

        history = [*before.history, stage.model_copy(update={"missing": report.missing | stage.missing})]
        after = before.model_copy(update={"done": advanced.done, "history": history, "over": advanced.over})
        return Advance(Stored.of(state.info, after, advanced.state), *advanced.progress)

    def finish(self, state: Stored) -> Stored:
        last = state.details(Checkpoint)
        finished, _ = self.job.ask(TRAIN_FINISH, self._options(state))
        kind = TrainedLayers if isinstance(finished.form, Layers) else TrainedNetwork
        details = kind(**dict(finished.form), **dict(last), holdout_error=finished.holdout_error)

        servers = {stage.server for stage in last.history if isinstance(stage, FusedStage)}
        return Stored.of(state.info, details, finished.arrays).described(
            kind="trained",
            contributors=tuple(sorted({name for stage in last.history for name in stage.took_part})),
            missing={name: why for stage in last.history for name, why in stage.missing.items()},
            tuned_on=tuple(sorted(servers)) if self.recipe.scheme == "weighted" else (),
        )

    def _options(self, state: Stored) -> StageOptions:
        last = state.details(Checkpoint)
        return StageOptions(
            recipe=self.recipe, scaling=last.scaling, state=state.arrays, done=last.done, iteration=len(last.history)
        )
