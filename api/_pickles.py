"""Pickles name their modules. These stand-ins let those that version 0.1 wrote open, though the modules have moved."""

import importlib
import sys
from types import ModuleType
from typing import Any


class Leftover:
    """Takes the place of an inner class of a pickled model. It only holds the fields, for the model to rebuild from."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.fields: dict[str, Any] = state.get("__dict__", state)  # pydantic wraps them


# Each old module's classes, and the module that has them now. Those with none become Leftovers.
MOVED: dict[str, tuple[tuple[str, ...], str | None]] = {
    "agents.estimator": (("FusedRegressor", "FusedClassifier"), "client.estimator"),
    "experts.sparse_gp": (("SparseGP",), "experiments.hoang.sparse_gp"),
    "fusion.model_file": (("Stored", "ModelInfo"), None),
    "fusion.surrogate": (("Surrogate", "Encoder", "Features"), None),
    "fusion.trained": (("Trained", "Scaling"), None),
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        classes, home = MOVED[self.__name__.removeprefix("peerfuse.")]
        if name not in classes:
            raise AttributeError(name)
        return getattr(importlib.import_module(f"peerfuse.{home}"), name) if home else Leftover


def stand_in_for_old_modules() -> None:
    for name in MOVED:
        sys.modules[f"peerfuse.{name}"] = _OldModule(f"peerfuse.{name}")
