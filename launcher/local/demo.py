"""The demo: the paper's mixed experts on DIABETES, as real processes."""

from pathlib import Path
from typing import Any

import numpy as np

from peerfuse.client.display.console import print_table, tree_lines
from peerfuse.experiments.data import regression_data
from peerfuse.experiments.hoang.splits import Split, rmse, train_experts
from peerfuse.launcher.local.split import write_swarm_folder
from peerfuse.launcher.local.swarm import LocalSwarm

ROWS_EACH, ITERATIONS = 30, 40
SHOWN = (0, 1, 2, 3, 5, 10, 20, 40)


def _experts(sites: int, seed: int) -> Split:
    x, y = regression_data("diabetes")
    return train_experts(x, y, sites - sites // 2, sites // 2, ROWS_EACH, len(x), seed)


def write_demo(out: Path, sites: int, seed: int) -> None:
    split = _experts(sites, seed)
    models = {f"site{index}": (model, None, None) for index, model in enumerate(split.models.values())}
    write_swarm_folder(
        out, "progression", models, {"labelled": split.rows.assign(progression=split.y), "rows": split.rows}
    )


def run_demo(sites: int, seed: int) -> dict[str, Any]:
    split = _experts(sites, seed)
    with LocalSwarm(split.models) as swarm:
        climbed = swarm.predict(split.rows, solver="cigar", iterations=ITERATIONS, seed=seed)
        summed, pids = swarm.predict(split.rows), swarm.pids
    assert climbed.trace is not None and summed.lower is not None
    trace = np.array(list(climbed.trace.values()))
    return {
        "pids": pids,
        "rows": len(split.y),
        "root": climbed.tree.graph["root"],
        "tree": list(climbed.tree.edges),
        "diameter": climbed.diameter,
        "disagreement": trace.std(axis=0).mean(axis=1),
        "mean_error": rmse(trace, split.y).mean(axis=0),
        "alone": {name: float(rmse(own[0], split.y)) for name, own in climbed.trace.items()},
        "fused": float(rmse(climbed.prediction, split.y)),
        "cigar": {"messages": climbed.messages, "queries": climbed.queries},
        "one_sum": {"messages": summed.messages, "queries": summed.queries, "rule": summed.rule},
        "difference": float(np.abs(climbed.prediction - summed.prediction).max()),
        "coverage": float(np.mean((summed.lower <= split.y) & (split.y <= summed.upper))),
    }


def print_demo(demo: dict[str, Any]) -> None:
    agents, d = len(demo["pids"]), demo["diameter"]
    print(
        f"{agents} agent processes on DIABETES: sparse Gaussian processes (gp) and Bayesian ridge regressions (ridge)."
    )
    print(f"Each learned from its own {ROWS_EACH} patients. They are asked about {demo['rows']} others.\n")
    print(f"The spanning tree, of diameter d = {d}:", *tree_lines(demo["root"], demo["tree"]), "", sep="\n")
    print(f"CIGAR. An iteration shares the estimates and adds up the gradients, each in d = {d} rounds")
    print(f"of {2 * (agents - 1)} Eq. 11 messages:")
    print_table(
        ["iteration", "disagreement between agents", "their mean RMSE"],
        [[i, float(demo["disagreement"][i]), float(demo["mean_error"][i])] for i in SHOWN],
    )
    fused, alone = demo["fused"], demo["alone"] | {"mean": float(np.mean(list(demo["alone"].values())))}
    print_table(
        ["site", "RMSE alone", "fused", "change"], [[n, e, fused, f"{fused / e - 1:+.1%}"] for n, e in alone.items()]
    )
    cigar, one = demo["cigar"], demo["one_sum"]
    print(
        f"CIGAR took {cigar['messages']:,} messages and {cigar['queries']:,} black-box queries. "
        "The default solver gives the same"
    )
    print(f"answer, to within {demo['difference']:.1g}, with {one['messages']} and {one['queries']:,}.", end=" ")
    print(f"Its 90% intervals hold {demo['coverage']:.0%} of the true values.")
