"""Figures 6 and 7 and the time formulas of Verma et al., and their open question, over real agent processes."""

import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from peerfuse._types import Array
from peerfuse.client.display.console import say
from peerfuse.client.display.figures import new_figure
from peerfuse.experiments.data import images
from peerfuse.experiments.verma.images import BATCH, Images
from peerfuse.experiments.verma.times import training_times
from peerfuse.experts.site import Site
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.train.stages import Checkpoint
from peerfuse.launcher.local.swarm import LocalSwarm

Outputs = Iterator[tuple[str, pd.DataFrame | Figure]]
PATIENT: dict[str, Any] = {
    "peer_timeout": 30,
    "model_timeout": 600,
    "deadline": 1200,
}  # ten networks may share two cores


class Verma:
    def __init__(self, name: str, data_dir: Path | None, seeds: range) -> None:
        self._data, self._seeds = Images(*images(name, data_dir)), seeds
        self._central = cache(
            lambda seed: self._data.accuracy(self._data.train_alone(np.arange(len(self._data.x)), seed))
        )

    def _fitted(self, shares: list[Array], seed: int, with_rows: bool = False) -> tuple[dict[str, Site], float]:
        """Sites that trained alone, each from its own start, and their mean accuracy."""
        data, sites, accuracies = self._data, {}, []
        for index, rows in enumerate(shares):
            holdout, train = np.split(rows, [min(300, len(rows) // 5)])
            learner = data.train_alone(train, 100 * seed + index)
            accuracies.append(data.accuracy(learner))
            near = data.x[train[:2000]] if with_rows else None
            sites[f"s{index}"] = Site(learner.model, train_data=near, holdout_data=(data.x[holdout], data.y[holdout]))
        return sites, float(np.mean(accuracies))

    def _learners(self, shares: list[Array], validation: Array, seed: int, wrong: int = 0) -> LocalSwarm:
        """The first site validates. The last `wrong` ones have every label shifted by one."""
        data, sites = self._data, {}
        for index, rows in enumerate(shares):
            labels = (data.y[rows] + (index >= len(shares) - wrong)) % 10
            holdout = None if index else (data.x[validation], data.y[validation])
            sites[f"s{index}"] = Site(data.architecture(seed), train_data=(data.x[rows], labels), holdout_data=holdout)
        return LocalSwarm(sites, **PATIENT)

    def _curve(self, swarm: LocalSwarm, scheme: str, seed: int) -> list[float]:
        """The accuracy after each stage, read from the checkpoint."""
        curve, learner = [], self._data.learner(seed)
        with tempfile.TemporaryDirectory() as folder:

            def measure(*_: int) -> None:
                saved = Stored.read(Path(folder, "c"))
                curve.append(self._data.accuracy(learner, saved.arrays, saved.details(Checkpoint).scaling))

            swarm.train(scheme, epochs=self._data.epochs, seed=seed, checkpoint=Path(folder, "c"), progress=measure)
        return curve

    def ensemble(self) -> Outputs:
        data, table = self._data, []
        for seed in self._seeds:
            for count in range(2, 11):
                say(f"ensemble of {count} sites, seed {seed}")
                sites, alone = self._fitted(data.deal(count, seed)[0], seed)
                with LocalSwarm(sites, **PATIENT) as swarm:
                    together = swarm.ensemble().score(data.test_x, data.test_y)
                table.append(
                    {
                        "sites": count,
                        "seed": seed,
                        "mean site": alone,
                        "ensemble": together,
                        "central": self._central(seed),
                    }
                )
        yield "verma-ensemble", (frame := pd.DataFrame(table))
        yield "verma-fig6", _lines(frame, "sites", "Sites alone and their ensemble")

    def fusion(self) -> Outputs:
        table, curves = [], []
        for seed in self._seeds:
            own: dict[str, list[float]] = {}
            for wrong, schemes in ((0, ("weighted", "average", "ring")), (2, ("weighted", "average"))):
                with self._learners(*self._data.deal(6, seed), seed, wrong) as swarm:
                    for scheme in schemes:
                        say(f"{scheme}, {wrong} sites with wrong labels, seed {seed}")
                        own[scheme + ", 2 sites' labels wrong" * bool(wrong)] = self._curve(swarm, scheme, seed)
            central = self._central(seed)
            table += [
                {"scheme": name, "seed": seed, "accuracy": c[-1], "of central": c[-1] / central}
                for name, c in own.items()
            ]
            del own["ring"]
            curves.append(pd.DataFrame(own).assign(central=central, seed=seed, iteration=lambda frame: frame.index + 1))
        yield "verma-fusion", pd.DataFrame(table)
        yield "verma-fig7", _lines(pd.concat(curves), "iteration", "Parameter fusion at six sites")

    def skewed(self) -> Outputs:
        data, table = self._data, []
        for seed in self._seeds:
            say(f"ten sites with three digits each, seed {seed}")
            shares, validation = data.deal(10, seed, three_digits=True)
            sites, alone = self._fitted(shares, seed, with_rows=True)
            scores = {"central": self._central(seed), "mean site": alone}
            with LocalSwarm(sites, **PATIENT) as swarm:
                scores["ensemble"] = swarm.ensemble().score(data.test_x, data.test_y)
                scores["predict"] = float(np.mean(swarm.predict(data.test_x).prediction == data.test_y))
            with self._learners(shares, validation, seed) as swarm:
                for scheme in ("ring", "weighted", "average"):
                    scores[scheme] = swarm.train(scheme, epochs=data.epochs, seed=seed).score(data.test_x, data.test_y)
            table += [{"method": method, "seed": seed, "accuracy": accuracy} for method, accuracy in scores.items()]
        yield "verma-skewed", pd.DataFrame(table)

    def times(self) -> Outputs:
        """Four sites with ten batches each. `average` fuses after every batch, as §4's server does."""
        data, table, sites, batches = self._data, [], 4, 10
        for seed in self._seeds:
            shares, validation = data.deal(sites, seed)
            learner, began = data.learner(seed), time.perf_counter()
            for batch in shares[0][: batches * BATCH].reshape(batches, -1):
                learner.step(data.x[batch], data.y[batch].astype(int))
            step, model_mb = (
                (time.perf_counter() - began) / batches,
                sum(a.nbytes for a in learner.state().values()) / 1e6,
            )
            with self._learners([rows[: batches * BATCH] for rows in shares], validation, seed) as swarm:
                swarm.train("average", iterations=1)  # so that nothing is measured cold
                for models_a_second in (10, 40):
                    swarm.disturb(bytes_per_second=(speed := models_a_second * model_mb) * 1e6)
                    formula = training_times(sites, batches, data.x[:BATCH].nbytes / 1e6, model_mb, speed, step)
                    line = {
                        "link": f"{speed:.2g} MB/s",
                        "seed": seed,
                        **{f"{k} formula": v for k, v in formula.items()},
                    }
                    for name, scheme in (("ring", "ring"), ("server", "average")):
                        began = time.perf_counter()
                        swarm.train(scheme, iterations=batches, seed=seed)
                        line[f"{name} measured"] = time.perf_counter() - began
                    table.append(line)
        yield "verma-times", pd.DataFrame(table)


def _lines(frame: pd.DataFrame, across: str, title: str) -> Figure:
    figure, axes = new_figure(7, 4)
    groups = frame.drop(columns="seed").groupby(across)
    for name, mean in groups.mean().items():
        style = {"color": "black", "linestyle": ":"} if name == "central" else {"marker": "o", "markersize": 3}
        axes.errorbar(mean.index, mean, groups.std(ddof=0)[name], label=name, capsize=2, **style)
    axes.set(title=f"{title}: mean ± s.d. over seeds", xlabel=across, ylabel="test accuracy")
    axes.legend()
    return figure
