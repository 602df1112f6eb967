"""Pickles name their modules. These stand-ins let those of earlier releases open, though the modules have moved."""

import importlib
import sys
from types import ModuleType
from typing import Any


class Leftover:
    """Takes the place of an inner class of a pickled model. It only holds the fields, for the model to rebuild from."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.fields: dict[str, Any] = state.get("__dict__", state)  # pydantic wraps them


# Each old module, and the module that has its classes now. Where there is none, they become Leftovers.
MOVED: dict[str, str | None] = {
    # Version 0.1
    "agents.estimator": "client.estimator",
    "experts.sparse_gp": "experiments.hoang.sparse_gp",
    "fusion.ensemble": None,
    "fusion.model_file": None,
    "fusion.surrogate": None,
    "fusion.trained": None,
    # Version 0.2
    "agents.protocol.faults": "agents.protocol.questions",
    "client.async_swarm": "async_swarm",
    "client.calibrated": "jobs.predict.tuning",
    "client.evaluation.at_sites": "jobs.evaluate.results.at_sites",
    "client.evaluation.on_rows": "jobs.evaluate.results.on_rows",
    "client.live_estimator": "jobs.predict.estimator",
    "client.result": "jobs.predict.result",
    "client.swarm": "swarm",
    "experts.sandbox": "experts.onnx.sandbox",
    "fusion.evaluate.adjustment": "jobs.predict.calibration.adjustment",
    "fusion.evaluate.at_sites": "jobs.evaluate.job",
    "fusion.evaluate.losses": "jobs.evaluate.scores",
    "fusion.evaluate.scoring": "jobs.evaluate.scores",
    "fusion.formats.calibration_file": "jobs.predict.calibration.file",
    "fusion.predict.options": "jobs.predict.options",
    "fusion.predictions": "fusion.tasks",
    "fusion.rules.ballot": "fusion.tasks",
}
RENAMED = {"client.evaluation.on_rows:Vote": "jobs.evaluate.results.standings:VoteShares"}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name.lstrip("_")[0].isupper():  # tools that look through all modules must not set off an import
            raise AttributeError(name)
        old = self.__name__.removeprefix("peerfuse.")
        home = MOVED[old]
        if renamed := RENAMED.get(f"{old}:{name}"):
            home, name = renamed.split(":")
        return getattr(importlib.import_module(f"peerfuse.{home}"), name) if home else Leftover


def stand_in_for_old_modules() -> None:
    for name in MOVED:
        sys.modules[f"peerfuse.{name}"] = _OldModule(f"peerfuse.{name}")
