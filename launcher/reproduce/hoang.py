"""Figures 1 to 4 of Hoang et al., over real agent processes."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from peerfuse._types import Array
from peerfuse.client.display.console import say
from peerfuse.client.display.figures import BLUE, ORANGE, new_figure
from peerfuse.experiments.data import regression_data
from peerfuse.experiments.hoang.splits import SIZES, OnlyQueries, Split, pooled_error, rmse, train_experts
from peerfuse.jobs.distill.kernel.imitation import STEPS
from peerfuse.jobs.distill.kernel.model import KernelModel
from peerfuse.launcher.local.swarm import LocalSwarm
from peerfuse.tables.rows import Rows

ITERATIONS = 40
MIXES = {"5 SGP + 5 BRR": (5, 5), "10 SGP": (10, 0)}
METHODS = {"CIGAR": BLUE, "COLBI": ORANGE}
EXPERT_COUNTS, PROBE_COUNTS = (2, 4, 6, 8, 10), (50, 100, 250, 500)


class Run(NamedTuple):
    names: list[str]
    y: Array
    estimates: dict[str, Array]  # by method: agent, iteration, row
    scores: dict[str, float]

    def errors(self, method: str) -> Array:
        """Each agent's RMSE by iteration, over its own at the start."""
        errors = rmse(self.estimates[method], self.y)
        return np.asarray(errors / errors[:, :1])


def _run(split: Split, seed: int) -> Run:
    with LocalSwarm(split.models, rule="poe") as swarm:
        climbed = swarm.predict(split.rows, solver="cigar", iterations=ITERATIONS, seed=seed).trace
        model = swarm.distill(split.probes, surrogate="kernel", solver="colbi", iterations=ITERATIONS, seed=seed)
        results = {rule: swarm.predict(split.rows, rule) for rule in ("poe", "gpoe")}
    assert climbed is not None and model.trace is not None
    surrogate, rows = KernelModel.of(model.stored), Rows.of(split.rows).select(model.stored.info.columns)
    phi = surrogate.features(surrogate.encoder(rows))
    imitated = (
        np.array([model.trace[name][..., 0] for name in climbed]) @ phi.T * surrogate.y_scale + surrogate.y_centre
    )
    estimates = {"CIGAR": np.array(list(climbed.values())), "COLBI": imitated}
    scores: dict[str, Any] = {}
    for method, own in estimates.items():
        falls = 1 - rmse(own[:, -1], split.y) / rmse(own[:, 0], split.y)
        scores |= {f"{method} mean fall": falls.mean(), f"{method} greatest fall": falls.max()}
    scores["pooled SGP fall"] = np.mean(1 - pooled_error(split, seed) / rmse(estimates["CIGAR"][:, 0], split.y))
    scores |= {f"{rule} covers": np.mean((r.lower <= split.y) & (split.y <= r.upper)) for rule, r in results.items()}
    return Run(list(climbed), split.y, estimates, scores)


def reproduce(names: list[str], data_dir: Path | None, seeds: range) -> Iterator[tuple[str, pd.DataFrame | Figure]]:
    data = {name: regression_data(name, data_dir) for name in names}
    runs: dict[tuple[str, str], list[Run]] = {}
    for name, mix, seed in itertools.product(names, MIXES, seeds):
        say(f"{name}, {mix}, seed {seed}")
        runs.setdefault((name, mix), []).append(_run(train_experts(*data[name], *MIXES[mix], *SIZES[name], seed), seed))
    table = [
        {"data": name, "experts": mix, "seed": seed, **run.scores}
        for (name, mix), own in runs.items()
        for seed, run in zip(seeds, own, strict=True)
    ]
    yield "hoang", pd.DataFrame(table)
    yield "hoang-fig1", _by_agent(runs, names, "CIGAR")
    yield "hoang-fig2", _by_agent(runs, names, "COLBI")
    say("counting queries")
    yield "hoang-queries", (queries := _count_queries(seeds[0]))
    yield "hoang-fig3", _means(runs, names, queries)
    yield "hoang-fig4", _spread(runs[names[0], next(iter(MIXES))][0], names[0])


def _count_queries(seed: int) -> pd.DataFrame:
    """For one iteration, with experts that offer only their log-density."""
    x, y = regression_data("diabetes")
    split, table = train_experts(x, y, 0, max(EXPERT_COUNTS), *SIZES["diabetes"], seed), []
    for count in EXPERT_COUNTS:
        with LocalSwarm({name: OnlyQueries(model, y) for name, model in list(split.models.items())[:count]}) as swarm:
            one, two = (swarm.predict(split.rows, solver="cigar", iterations=n).queries for n in (1, 2))
            line: dict[str, Any] = {"experts": count, f"CIGAR, {len(split.rows)} rows": two - one}
            for probes in PROBE_COUNTS:
                rows = x.sample(probes, replace=True, random_state=seed)
                model = swarm.distill(rows, surrogate="linear", solver="colbi", rule="mean", iterations=0)
                line[f"COLBI, {probes} probes"] = model.info["details"]["imitation_queries"] // STEPS
        table.append(line)
    return pd.DataFrame(table)


def _by_agent(runs: dict[tuple[str, str], list[Run]], names: list[str], method: str) -> Figure:
    figure, grid = new_figure(9.5, 0.6 + 2.5 * len(names), len(names), len(MIXES))
    for axes, ((name, mix), own) in zip(np.ravel(grid), runs.items(), strict=True):
        for agent, curve in zip(own[0].names, own[0].errors(method), strict=True):
            axes.plot(curve, color=BLUE if agent.startswith("gp") else ORANGE, linewidth=1)
        axes.set(title=f"{name.upper()}, {mix}", xlabel="iteration", ylabel="RMSE / its own at the start")
    figure.suptitle(f"{method}: each agent's error on the first split (SGP in blue, BRR in orange)")
    return figure


def _means(runs: dict[tuple[str, str], list[Run]], names: list[str], queries: pd.DataFrame) -> Figure:
    figure, grid = new_figure(9.5, 3.2 * (len(names) // 2 + 1), len(names) // 2 + 1, 2)
    panels = np.ravel(grid)
    for axes, name in zip(panels, names, strict=False):
        for (method, colour), (mix, style) in itertools.product(METHODS.items(), zip(MIXES, ("-", "--"), strict=True)):
            curves = np.array([run.errors(method).mean(axis=0) for run in runs[name, mix]])
            mean, spread = curves.mean(axis=0), curves.std(axis=0)
            axes.plot(mean, style, color=colour, label=f"{method}, {mix}")
            axes.fill_between(range(len(mean)), mean - spread, mean + spread, color=colour, alpha=0.1, linewidth=0)
        axes.set(
            title=f"{name.upper()}: mean ± s.d. over splits", xlabel="iteration", ylabel="RMSE / that at the start"
        )
    panels[0].legend(fontsize=8)
    queries.plot(
        x="experts", ax=panels[len(names)], marker="o", logy=True, title="Black-box queries in one iteration"
    ).legend(fontsize=8)
    panels[len(names)].yaxis.set_major_formatter("{x:,.0f}")
    for axes in panels[len(names) + 1 :]:
        axes.axis("off")
    return figure


def _spread(run: Run, name: str) -> Figure:
    figure, grid = new_figure(9.5, 5.6, 2, 2)
    for row, (method, estimates) in zip(grid, run.estimates.items(), strict=True):
        row[1].sharey(row[0])
        for axes, (when, iteration) in zip(row, (("before", 0), ("after", -1)), strict=True):
            axes.boxplot(
                estimates[:, iteration, :35], flierprops={"markersize": 2}, medianprops={"color": METHODS[method]}
            )
            axes.set(
                title=f"{method}, {when} fusion",
                xlabel=f"test row of {name.upper()}",
                ylabel="the ten agents' predictions",
                xticks=[],
            )
    return figure
