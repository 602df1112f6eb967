"""Collecting models in the simulator."""

import importlib.util
import random
from typing import Any

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict
from peerfuse.experts.onnx.graph import require_onnx
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.jobs.ensemble.job import ENSEMBLE, VISIT, Collected


def _collect(draws: random.Random, roster: Roster) -> Errand[Collected]:
    job = draws.choice([ENSEMBLE, VISIT])

    def check(collected: Collected, scene: Scene) -> Verdict:
        info = collected.model.info
        graphs = dict(zip(info.contributors, collected.model.arrays.values(), strict=True))
        present = {name: line for name, line in scene.lines.items() if name not in info.missing}
        right = all(
            name in graphs and _graph(graphs[name].tobytes()) == _graph(line.to_onnx())
            for name, line in present.items()
        )
        return Verdict(right and (job is VISIT or len(graphs) == len(present)), info.missing)

    return Errand(job, NoOptions(), check)


def _graph(data: bytes) -> Any:
    """Without the metadata, to which a site adds what the outputs mean."""
    return require_onnx()[0].load_from_string(data).graph


KINDS = [Kind(_collect, "model", most_agents=8, how_often=0.6)] if importlib.util.find_spec("onnxruntime") else []
