"""`Swarm.ensemble` and `Swarm.train`: Verma et al.'s ways of making one model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from peerfuse.agents.config.settings import check_settings
from peerfuse.client.connection import Route
from peerfuse.client.made_models import completed
from peerfuse.client.session import HasSession, Session
from peerfuse.client.stages import Advance, Progress, run_in_stages
from peerfuse.errors import PeerfuseError, warn
from peerfuse.experts.adapters.onnx import require_onnx
from peerfuse.fusion.ensemble.ensemble import ENSEMBLE, VISIT
from peerfuse.fusion.formats.model_file import ModelInfo, Stored, are_names
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.fusion.train.recipe import Recipe
from peerfuse.fusion.train.stages import (
    Checkpoint,
    FusedStage,
    Layers,
    StageOptions,
    StartOptions,
    TrainedLayers,
    TrainedNetwork,
)
from peerfuse.fusion.train.train import TRAIN_FINISH, TRAIN_STAGE, TRAIN_START

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


class Training(HasSession):
    def ensemble(self, server: str | None = None) -> "FusedModel":
        """Collect the sites' models as ONNX, weighted by how well each does at every site.

        Args:
            server: An agent that keeps the ensemble. Whoever is connected joins it, and no quorum applies.

        Returns:
            A fitted scikit-learn estimator, which `save` writes to a file.
        """
        require_onnx()
        job = VISIT if server else ENSEMBLE
        collected, report = self.session.connection.ask(job, NoOptions(), Route(server, only=bool(server)))
        return completed(self.session, collected.model, report.missing)

    def train(
        self,
        scheme: str = "ring",
        *,
        epochs: int = 1,
        iterations: int = 9,
        batch_size: int = 32,
        learning_rate: float = 0.002,
        server: str | None = None,
        checkpoint: str | Path | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> "FusedModel":
        """Train one model on every site's rows. Only its parameters travel.

        Args:
            scheme: "ring" passes the model round; "weighted" and "average" fuse the sites' parameters.
            epochs: Passes over each site's rows.
            iterations: How often "weighted" and "average" fuse.
            batch_size: Rows in each step.
            learning_rate: Adam's, for PyTorch. scikit-learn's models bring their own.
            server: The site that fuses. By default, the one with the largest holdout.
            checkpoint: A file that is written after each stage, and resumed from if it is there.
            seed: Fixes the first weights and the order of the rows.
            progress: Called after each stage, with the work done and the work in all.

        Returns:
            A fitted scikit-learn estimator, which `save` writes to a file.
        """
        if server:
            self.session.check_agents(server)
        settings = {"scheme": scheme, "epochs": epochs, "iterations": iterations, "batch_size": batch_size}
        settings |= {"learning_rate": learning_rate, "server": server, "seed": seed}
        work = _TrainingStages(self.session, check_settings(Recipe, settings, "train"))
        return completed(self.session, run_in_stages(work, checkpoint, progress), {})


@dataclass(frozen=True)
class _TrainingStages:
    session: Session
    recipe: Recipe

    def start(self) -> Stored:
        started, _ = self.session.connection.ask(TRAIN_START, StartOptions(recipe=self.recipe))
        columns = started.scaling.columns
        info = ModelInfo(
            kind="checkpoint",
            target=self.session.roster.target,
            columns=columns,
            named=are_names(columns),
            classes=started.scaling.classes,
            text_labels=started.text_labels,
        )
        return Stored.of(info, Checkpoint(recipe=self.recipe, scaling=started.scaling), started.state)

    def can_resume(self, state: Stored) -> bool:
        """The server may be another, as when the first has been lost."""
        if "recipe" not in state.info.details:
            return False
        return state.details(Checkpoint).recipe.model_copy(update={"server": self.recipe.server}) == self.recipe

    def is_over(self, state: Stored) -> bool:
        return state.details(Checkpoint).over

    def advance(self, state: Stored) -> Advance:
        before = state.details(Checkpoint)
        advanced, report = self.session.connection.ask(TRAIN_STAGE, self._options(state))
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
        finished, _ = self.session.connection.ask(TRAIN_FINISH, self._options(state))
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
