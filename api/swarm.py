"""A running swarm, as an asker sees it. Each method is its keywords, its docstring and a call into its feature.

A feature is imported when it is first used, so a program pays only for those that it uses.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from peerfuse._features import Feature
from peerfuse.client.faults import Injector
from peerfuse.client.long_work.stages import Progress
from peerfuse.client.plugin_jobs import JobResult, run
from peerfuse.client.session import Session
from peerfuse.client.status import notebook_view
from peerfuse.client.waiting import wait
from peerfuse.errors import InputError
from peerfuse.jobs.predict.ask import predicting
from peerfuse.jobs.predict.calibration.file import Calibration, Calibrations
from peerfuse.jobs.predict.result import Result
from peerfuse.jobs.predict.tuning import GivenCalibration, looking_with_calibration

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel
    from peerfuse.jobs.evaluate.results.base import Evaluation
    from peerfuse.jobs.predict.estimator import LiveModel
    from peerfuse.jobs.study.ask import Study


class Swarm:
    """What `connect` and `LocalSwarm` give. It is a context manager, and safe to ask from several threads at once.

    Example:
        >>> with connect("swarm.toml", key="app.key") as swarm:
        ...     print(swarm.status()["up"])
    """

    def __init__(self, session: Session) -> None:
        self.session = session  # for peerfuse's own packages; it is not part of the public surface
        self._injector = Injector(session)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["Swarm"], tuple[Session]]:
        """A copy can ask the same agents. Those of a local swarm are not its own to stop."""
        return Swarm, (self.session,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Swarm.__init__(self, state["session"])  # version 0.2 pickled the attributes

    def _repr_html_(self) -> str:
        return notebook_view(self.session)

    def close(self) -> None:
        """Hang up. Calls that are under way end with an error.

        Example:
            >>> swarm.close()  # a `with` block does this for you
        """
        self.session.connection.close()

    def predict(
        self,
        rows: Any,
        rule: str | None = None,
        *,
        coverage: float = 0.9,
        calibration: GivenCalibration = None,
        threshold: float | None = None,
        positive: object = None,
        within: float | None = None,
        via: str | None = None,
        solver: str = "auto",
        schedule: str | None = None,
        iterations: int = 40,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> Result:
        """Fuse the sites' predictions.

        Args:
            rows: A DataFrame or an array. Only the columns that some model takes are sent.
            rule: How votes are fused. By default, the swarm file's.
            coverage: The share of true values that intervals, or label sets, should hold.
            calibration: What `calibrate` gave, or its file. By default, the swarm file's.
            threshold: Predict `positive` from this probability up. By default, the likeliest class is predicted.
            positive: The class that `threshold` is for. Among 0 and 1, or False and True, it may be left out.
            within: Seconds. A site whose model has not voted by then is left out, and named as missing.
            via: The agent to ask first.
            solver: "auto", or "cigar" for the paper's gradient ascent.
            schedule: "once", or "rounds" for Eq. 11 as printed, which is the default for "cigar".
            iterations: Of the cigar solver.
            seed: Of the cigar solver.
            progress: Called after each batch, with the rows done and the rows in all.

        Returns:
            A `Result`, with an entry for each row.

        Raises:
            NoQuorum: Too few sites could vote.
            OutOfTime: A batch passed the swarm's deadline.

        Example:
            >>> result = swarm.predict(rows, coverage=0.95, within=2)
            >>> result.to_frame()
        """
        return wait(
            predicting(
                self.session,
                rows,
                rule,
                coverage=coverage,
                calibration=calibration,
                threshold=threshold,
                positive=positive,
                within=within,
                via=via,
                solver=solver,
                schedule=schedule,
                iterations=iterations,
                seed=seed,
                progress=progress,
            )
        )

    def evaluate(
        self,
        labelled: Any = None,
        metric: str | None = None,
        by: str | None = None,
        *,
        target: str | None = None,
        rule: str | None = None,
        coverage: float = 0.9,
        calibration: GivenCalibration = None,
        threshold: float | None = None,
        positive: object = None,
        via: str | None = None,
        progress: Progress | None = None,
    ) -> "Evaluation":
        """Score the fusion against each site alone. No label travels.

        Args:
            labelled: A path, a DataFrame that includes the target, or a pair `(rows, targets)`. Without it, each site
                that allows `share_holdout` scores the swarm on its own holdout, whose inputs go to every site.
            metric: What the verdict goes by: "rmse" (the default), "mae" or "r2"; for classes "log_loss" (the
                default), "error", "accuracy", "balanced_accuracy", "auc", "average_precision", "brier", "precision",
                "recall" or "specificity".
            by: A column of `labelled`, to score each of its groups as well.
            target: The column of labels. By default, the swarm file's.
            rule, coverage, calibration, threshold, via: As for `predict`.
            positive: The class that `threshold` and the average precision are about.
            progress: Called with the work done and the work in all.

        Returns:
            An `Evaluation`, with a `verdict`, `to_frame()`, `to_dict()` and `save(path)`.

        Example:
            >>> swarm.evaluate(labelled, metric="auc", by="region").save("report.html")
        """
        from peerfuse.jobs.evaluate.ask import evaluate_swarm
        from peerfuse.jobs.evaluate.ask_at_sites import evaluate_swarm_at_sites
        from peerfuse.jobs.evaluate.request import Request

        _check_names(metric=metric, by=by)
        request = Request(
            metric=metric,
            by=by,
            target=target,
            rule=rule,
            coverage=coverage,
            calibration=calibration,
            threshold=threshold,
            positive=positive,
            via=via,
            progress=progress,
        )
        if labelled is None:
            return evaluate_swarm_at_sites(self.session, request)
        return evaluate_swarm(self.session, labelled, request)

    def calibrate(
        self,
        labelled: Any = None,
        rule: str | None = None,
        *,
        target: str | None = None,
        via: str | None = None,
        progress: Progress | None = None,
    ) -> Calibration | Calibrations:
        """Learn the rule, the sites' weights, a correction of probabilities, and interval widths or label sets.

        Args:
            labelled: Rows like those that you will ask about, given as for `evaluate`. Without them, the holdouts of
                the sites that allow `share_holdout` are used, and their inputs go to every site.
            rule: Keep to this rule. By default the swarm file's; "auto" tries them all.
            target: The column of labels. By default, the swarm file's.
            via: The agent to ask first.
            progress: Called with the rows done and the rows in all.

        Returns:
            A `Calibration`, to pass to `predict` or to `save`. The swarm itself doesn't change.

        Example:
            >>> swarm.calibrate(labelled).save("calibration.json")
        """
        from peerfuse.jobs.calibrate.ask import calibrate_swarm

        _check_names(rule=rule)
        return calibrate_swarm(self.session, labelled, target, rule, via, progress)

    def as_estimator(
        self,
        rule: str | None = None,
        *,
        calibration: GivenCalibration = None,
        threshold: float | None = None,
        positive: object = None,
    ) -> "LiveModel":
        """The live swarm as a fitted scikit-learn estimator. Every prediction asks the sites, so they must be running.

        Args:
            rule, calibration, threshold, positive: As for `predict`.

        Returns:
            A regressor or a classifier. It pickles; the pickle holds the asker's secret key, so treat it as one.

        Example:
            >>> permutation_importance(swarm.as_estimator(), rows, targets)
        """
        from peerfuse.jobs.predict.estimator import live_model

        return live_model(self.session, rule, calibration, threshold, positive)

    def describe(self, *, via: str | None = None) -> pd.DataFrame:
        """Pooled statistics of the training rows of the sites that allow `describe`. It works under masks.

        Args:
            via: The agent to ask first.

        Returns:
            A row for each column, and last the target. It has the column's `kind`; how many `sites` have it; its
            `count` of values and of `gaps`; for numbers, times and durations, the `mean`, `std` and quantiles from
            `5%` to `95%`, in that type; for categories, a dict of `shares`; and in `out_of_line`, a dict from each
            site that looks unlike the others to the reason. Whatever would show a few people is withheld or rounded.

        Raises:
            NoQuorum: Too few sites have data and allow it.

        Example:
            >>> swarm.describe()[["count", "gaps", "mean", "out_of_line"]]
        """
        from peerfuse.jobs.describe.ask import describe

        return describe(self.session, via=via)

    def study(
        self,
        file: str | Path | None = None,
        *,
        where: str | Sequence[str] | None = None,
        derive: Mapping[str, str] | None = None,
    ) -> "Study":
        """A cohort over all sites' rows, for Table 1, regressions and curves that equal those of the pooled rows.

        Args:
            file: A study file. A deployed site runs only a study that it has approved.
            where: Or else the criteria that a row must meet, such as "age >= 18".
            derive: New columns by name, such as `{"old": "age >= 75"}`.

        Returns:
            The study, with `flow`, `describe`, `glm`, `cox`, `kaplan_meier`, `cumulative_incidence`, `propensity` and
            `validate`. No site is asked until one of those is called.

        Example:
            >>> study = swarm.study(where=["age >= 18"])
            >>> study.cox("arm + age", time="days", event="died").summary()
        """
        from peerfuse.jobs.study.ask import open_study

        return open_study(self.session, file, where, derive)

    def distill(
        self,
        probes: Any = None,
        *,
        surrogate: str = "auto",
        solver: str = "auto",
        use_labels: bool = False,
        family: str | None = None,
        site_effects: bool = False,
        positive: Any = None,
        epsilon: float | None = None,
        delta: float | None = None,
        rule: str | None = None,
        iterations: int = 60,
        schedule: str | None = None,
        seed: int = 0,
        via: str | None = None,
        progress: Progress | None = None,
        on_estimate: Callable[[int], None] | None = None,
        checkpoint: str | Path | None = None,
    ) -> "FusedModel":
        """Make one model from the sites' labels or their models' answers. It needs no agent.

        Args:
            probes: Unlabelled rows to imitate the swarm on. Without them, each site's own training inputs.
            surrogate: "auto" blends "forest" and "kernel", as far as the sites allow. "glm" is the exact pooled
                regression, and needs `use_labels`. There are also "linear" and "neural".
            solver: "auto", or "colbi" for the paper's iteration, which needs probes and by default fits a kernel.
            use_labels: Whether sites that allow it add their training labels.
            family: "gaussian", "binomial" or "poisson", for a glm or a forest. By default it follows the target.
            site_effects: Whether a glm gives each site an intercept of its own.
            positive: The class whose odds a glm estimates. By default the second, such as 1, True or "yes".
            epsilon: Makes a forest with differential privacy, from the labels of the sites that have a
                `privacy_budget`, and spends this much of it. The probes then only say what the columns may hold.
            delta: The other half of that guarantee; 1e-6 by default.
            rule: How votes at the probes are fused. By default, the swarm file's.
            iterations: Of the colbi solver.
            schedule: "once", or "rounds" for Eq. 11 as printed, which is the default for "colbi".
            seed: Fixes the random features and the candidates for splits.
            via: The agent to ask first.
            progress: Called after each stage of a forest, with the rounds grown and the rounds expected.
            on_estimate: Called before any fitting, with about how many bytes will pass between the sites.
            checkpoint: A file that each stage is added to. If the work is cut short, the same call resumes from it,
                and a private run pays nothing more. It is left for the caller to remove.

        Returns:
            A fitted scikit-learn estimator, which `save` writes to a file and `export` to ONNX.

        Example:
            >>> swarm.distill(use_labels=True).save("fused.npz")
        """
        from peerfuse.jobs.distill.ask import distill

        return distill(
            self.session,
            probes,
            surrogate=surrogate,
            solver=solver,
            use_labels=use_labels,
            family=family,
            site_effects=site_effects,
            positive=positive,
            epsilon=epsilon,
            delta=delta,
            rule=rule,
            iterations=iterations,
            schedule=schedule,
            seed=seed,
            via=via,
            progress=progress,
            on_estimate=on_estimate,
            checkpoint=checkpoint,
        )

    def ensemble(self, server: str | None = None) -> "FusedModel":
        """Collect the sites' models as ONNX, weighted by how well each does at every site.

        Args:
            server: An agent that keeps the ensemble. Whoever is connected joins it, and no quorum applies.

        Returns:
            A fitted scikit-learn estimator, which `save` writes to a file.

        Example:
            >>> swarm.ensemble().save("ensemble.npz")
        """
        from peerfuse.jobs.ensemble.ask import ensemble

        return ensemble(self.session, server)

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

        Example:
            >>> swarm.train("ring", epochs=10).save("trained.npz")
        """
        from peerfuse.jobs.train.ask import train

        return train(
            self.session,
            scheme,
            epochs=epochs,
            iterations=iterations,
            batch_size=batch_size,
            learning_rate=learning_rate,
            server=server,
            checkpoint=checkpoint,
            seed=seed,
            progress=progress,
        )

    def run(self, plugin: str | Feature, /, *, via: str | None = None, **options: Any) -> JobResult:
        """Run a plug-in's job, among the sites that list the plug-in and allow it.

        Args:
            plugin: The name of an installed plug-in, or "plugin.job" for one of several jobs; or its `Feature`.
            via: The agent to ask first.
            **options: The job's own.

        Returns:
            The job's `outcome`, with the `contributors` and the `missing`. Each missing site is also warned of.

        Raises:
            NoQuorum: Too few sites could take part.

        Example:
            >>> swarm.run("correlation", columns=["age", "dose"]).outcome.to_frame()
        """
        return run(self.session, plugin, via, options)

    def status(self, via: str | None = None) -> dict[str, Any]:
        """Look at the swarm through one agent.

        Args:
            via: The agent to ask. If it can't be reached, another is asked, with a warning.

        Returns:
            Who was `asked`, and `unreachable` if that was not `via`; who is `up`, and who is `missing` and why; the
            `quorum`, and whether it `has_quorum`; whether this asker `can_predict`, or `why_not`; the `root` and the
            edges of the `tree` that a job would use; the `round_trips` of links in seconds, and the `links_down`; and
            for each of the `sites` its `version`, its model's `fingerprint`, whether it `offers_votes` to this asker,
            why it has `no_vote`, how its swarm file `differs`, and its `privacy_left`; its `model_version` and
            `data_fingerprint`; and whether its last `reload_failed`, its `relays_lost`, and its neighbours that are
            `twins`, run by two processes. `calibration_stale` says how the sites differ from those that the swarm
            file's calibration was learned on.

        Example:
            >>> swarm.status()["missing"]
        """
        return wait(looking_with_calibration(self.session, via))

    def partition(self, *sides: Iterable[str], step: int | None = None) -> None:
        """Cut every link between the sides. Agents that are not named make one more side.

        Args:
            sides: Lists of agents.
            step: Wait for the next job: 0 is its arrival at the agent, and n is its n-th sum.

        Example:
            >>> swarm.partition(["north"], ["south", "east"])
        """
        self._injector.partition(sides, step)

    def cut(self, source: str, target: str, step: int | None = None) -> None:
        """Lose everything from `source` to `target`. The other way still works.

        Args:
            source, target: Agents.
            step: Wait for the next job: 0 is its arrival at the agent, and n is its n-th sum.

        Example:
            >>> swarm.cut("north", "south")
        """
        self._injector.cut(source, target, step)

    def disturb(
        self,
        *names: str,
        delay: float = 0,
        loss: float = 0,
        duplicate: float = 0,
        reorder: float = 0,
        bytes_per_second: float | None = None,
        step: int | None = None,
    ) -> None:
        """Spoil what these agents send.

        Args:
            names: Agents. By default, all.
            delay: In seconds.
            loss, duplicate, reorder: The chance of each for a frame.
            bytes_per_second: The most that each link carries.
            step: Wait for the next job: 0 is its arrival at the agent, and n is its n-th sum.

        Example:
            >>> swarm.disturb("north", delay=0.05, loss=0.1)
        """
        self._injector.disturb(
            names, step, delay=delay, loss=loss, duplicate=duplicate, reorder=reorder, bytes_per_second=bytes_per_second
        )

    def slow_model(self, name: str, seconds: float, step: int | None = None) -> None:
        """Make each call of that agent's model take so many seconds longer.

        Args:
            name: The agent.
            seconds: Added to each call.
            step: Wait for the next job: 0 is its arrival at the agent, and n is its n-th sum.

        Example:
            >>> swarm.slow_model("north", 3)
            >>> swarm.predict(rows, within=1).missing
        """
        self._injector.change(name, step, model="slow", model_seconds=seconds)

    def nan_model(self, name: str, step: int | None = None) -> None:
        """Make that agent's model answer NaN.

        Args:
            name: The agent.
            step: Wait for the next job: 0 is its arrival at the agent, and n is its n-th sum.

        Example:
            >>> swarm.nan_model("north")
            >>> swarm.predict(rows).missing
        """
        self._injector.change(name, step, model="nan")

    def wrong_model(self, name: str, step: int | None = None) -> None:
        """Make that agent's model 5 standard deviations off and 100 times too sure, or certain of a wrong class.

        Args:
            name: The agent.
            step: Wait for the next job: 0 is its arrival at the agent, and n is its n-th sum.

        Example:
            >>> swarm.wrong_model("north")
            >>> swarm.predict(rows, rule="robust").outliers
        """
        self._injector.change(name, step, model="wrong")

    def heal(self) -> None:
        """End all link, message and model faults. Killed and frozen agents stay as they are.

        Example:
            >>> swarm.heal()
        """
        self._injector.heal()


def _check_names(**names: object) -> None:
    """These follow `labelled`, where scikit-learn would have the targets."""
    for keyword, name in names.items():
        if name is not None and not isinstance(name, str):
            raise InputError(
                f"`{keyword}` is one name; got {type(name).__name__}. Targets go in a pair: `labelled=(rows, targets)`"
            )
