"""A running swarm, as an asker sees it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast, get_args

import numpy as np

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import check_settings
from peerfuse.client import training
from peerfuse.client.batches import Batches, Progress
from peerfuse.client.connection import Connection
from peerfuse.client.fault_control import FaultControl
from peerfuse.client.lineup import Lineup
from peerfuse.client.result import Result
from peerfuse.errors import InputError, warn
from peerfuse.experts.adapters.onnx import require_onnx
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.distill import distill
from peerfuse.fusion.distill import examples as lessons
from peerfuse.fusion.distill import surrogate as surrogates
from peerfuse.fusion.evaluate.calibration import Calibration
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.predict.predict import MAX_ITERATIONS, Solver, cells_per_row
from peerfuse.fusion.rules.rule import Rule
from peerfuse.fusion.runtime.steps import MASKED_QUORUM
from peerfuse.fusion.train.recipe import Recipe
from peerfuse.tables.reading import Table
from peerfuse.tables.rows import Rows
from peerfuse.topology.summation import Schedule

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def check_choice(what: str, value: Any, choices: Any) -> None:
    if value not in choices.__args__:
        raise InputError(f"there is no {what} {value!r}; choose from {', '.join(get_args(choices))}")


class Swarm(FaultControl):
    """Safe to ask from several threads at once."""

    def __init__(self, roster: Roster, keys: KeyPair, local: bool = False) -> None:
        super().__init__(Connection(roster, keys))
        self._roster, self._local = roster, local
        self._batches = Batches(self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def predict(
        self,
        rows: Any,
        rule: str | None = None,
        *,
        coverage: float = 0.9,
        calibration: str | Path | None = None,
        via: str | None = None,
        solver: str = "auto",
        schedule: str | None = None,
        iterations: int = 40,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> Result:
        """Fuse the sites' predictions for a DataFrame or an array. `rule` and `calibration` default to the swarm's."""
        schedule = schedule or ("rounds" if solver == "cigar" else "once")
        check_choice("rule", rule or "auto", Rule)
        check_choice("solver", solver, Solver)
        check_choice("schedule", schedule, Schedule)
        if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
            raise InputError(f"coverage is a share between 0 and 1, such as 0.9; got {coverage!r}")
        if not 0 <= iterations <= MAX_ITERATIONS:
            raise InputError(f"iterations must be from 0 to {MAX_ITERATIONS}; got {iterations}")
        options: dict[str, Any] = {"rule": rule or self._roster.rule, "coverage": coverage}
        if solver != "auto":
            options |= {"solver": solver, "iterations": iterations, "seed": seed}
        learned = Calibration.read(Path(path)) if (path := calibration or self._roster.calibration) else None
        if learned and not calibration and rule not in (None, "auto", learned.rule):
            learned = None  # the swarm file's calibration goes with its own rule
        if learned:
            if rule not in (None, "auto", learned.rule) or learned.task != self._batches.lineup(via).facts.task:
                raise InputError(
                    f"{path} calibrates {learned.task} with the rule {learned.rule}; calibrate again, or leave it out"
                )
            options |= {"rule": learned.rule, "weighting": learned.weighting.model_dump()}
        threshold = learned.threshold(coverage) if learned else None
        result = self._fuse(rows, options, threshold, progress, schedule=schedule, via=via)
        if learned:
            _warn_if_outdated(learned, self._batches.lineup(), result)
        return result

    def distill(
        self,
        probes: Any = None,
        *,
        surrogate: str = "kernel",
        solver: str = "auto",
        use_labels: bool = False,
        rule: str | None = None,
        iterations: int = 60,
        schedule: str | None = None,
        seed: int = 0,
        via: str | None = None,
    ) -> "FusedModel":
        """One model that imitates the swarm on `probes`, or else on the sites' own training inputs."""
        schedule = schedule or ("rounds" if solver == "colbi" else "once")
        check_choice("surrogate", surrogate, surrogates.Kind)
        check_choice("solver", solver, distill.Solver)
        check_choice("rule", rule or "auto", Rule)
        check_choice("schedule", schedule, Schedule)
        options = {
            "surrogate": surrogate,
            "solver": solver,
            "use_labels": use_labels,
            "rule": rule or self._roster.rule,
        }
        options |= {"iterations": iterations, "seed": seed}
        lineup = self._batches.lineup(via, fresh=True)
        lineup.require_fitted()
        if probes is not None:
            rows, select = self._prepare(probes, via)
            options["rows"] = select(lineup, Labelled(rows, None).thinned(lessons.MAX_ROWS).rows)
        masked = self._local and solver == "auto" and (probes is None or use_labels)
        if masked and len(self._roster.agents) < MASKED_QUORUM:
            raise InputError("the sites' own rows are used only under masks, which need three agents; give --probes")
        answer = self._connection.ask("distill", options, schedule=cast(Schedule, schedule), masked=masked, via=via)
        return self._model(answer)

    def ensemble(self, server: str | None = None) -> "FusedModel":
        """The sites' models, weighted. With `server`, whoever is connected joins the ensemble that it keeps."""
        require_onnx()
        return self._model(self._connection.ask("visit" if server else "ensemble", {}, via=server, only=bool(server)))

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
        """One model, trained on every site's rows round a `ring`, or by `weighted` or `average` fusion."""
        from peerfuse.client.estimator import as_estimator

        self._names([server] if server else [])
        settings = {"scheme": scheme, "epochs": epochs, "iterations": iterations, "batch_size": batch_size}
        recipe = check_settings(
            Recipe, settings | {"learning_rate": learning_rate, "server": server, "seed": seed}, "train"
        )
        return as_estimator(
            training.train(self._connection, recipe, Path(checkpoint) if checkpoint else None, progress)
        )

    def _model(self, answer: dict[str, Any]) -> "FusedModel":
        from peerfuse.client.estimator import as_estimator

        stored, report = Stored(**answer["model"]), answer["report"]
        absent = report["missing"] | stored.info.missing
        missing = {name: why for name, why in sorted(absent.items()) if name not in stored.info.contributors}
        members = sorted([report["root"], *(child for _, child in report["edges"])])
        trace = {name: answer["trace"][..., slot] for slot, name in enumerate(members)} if "trace" in answer else None
        return as_estimator(
            stored.described(missing=missing, target=self._roster.target, text_labels=report["text_labels"]), trace
        )

    def status(self, via: str | None = None) -> dict[str, Any]:
        """One agent's view: who is `up`, who is `missing` and why, and the `tree` that a job would use."""
        view = self._connection.ask("status", {}, via=via, seconds=2 * self._roster.peer_timeout + 1)
        up = sorted(view["stamps"])
        return {
            "asked": view["asked"],
            "up": up,
            "missing": view["missing"],
            "quorum": view["quorum"],
            "has_quorum": len(up) >= view["quorum"],
            "root": view["root"],
            "tree": view["edges"],
            "links_down": view["links_down"],
        }

    def _fuse(
        self,
        rows: Any,
        options: dict[str, Any],
        threshold: float | None = None,
        progress: Progress | None = None,
        **how: Any,
    ) -> Result:
        table, select = self._prepare(rows, how.get("via"))
        facts, members = self._batches.lineup().facts, len(self._roster.agents)
        cells = cells_per_row(
            facts, members, options["rule"], options.get("solver", "auto"), options.get("iterations", 0)
        )
        answers = []
        for answer in self._batches.ask("predict", table, options, cells, select, progress, **how):
            options["rule"] = answer["rule"]  # `auto` must not change its mind between batches
            answers.append(answer)
        return Result(answers, self._roster.masked, threshold)

    def _prepare(self, rows: Any, via: str | None = None) -> tuple[Rows, Any]:
        """The rows, and a function that cuts them down to what the sites present need."""
        source, spare = (rows.source, rows.spare) if isinstance(rows, Table) else ("the rows", ())
        table = Rows.of(rows.frame if isinstance(rows, Table) else rows)
        if not len(table):
            raise InputError("there are no rows to predict")

        def select(lineup: Lineup, batch: Rows) -> Rows:
            try:
                return lineup.select(batch, self._roster.target, source, spare)
            except InputError:  # the site that wants more may have left or reloaded since we last looked
                return self._batches.lineup(via, fresh=True).select(batch, self._roster.target, source, spare)

        self._batches.lineup(via).require_fitted()
        return table, select


def _warn_if_outdated(learned: Calibration, lineup: Lineup, result: Result) -> None:
    for name in sorted({*learned.fingerprints, *result.contributors}):
        if name not in result.contributors:
            warn(f"site {name} was calibrated but did not vote, so the intervals may not hold")
        elif name not in learned.fingerprints:
            warn(f"site {name} voted but was not calibrated; calibrate again")
        elif name in lineup.profiles and lineup.profiles[name].fingerprint != learned.fingerprints[name]:
            warn(f"the model of site {name} has changed since the calibration; calibrate again")
