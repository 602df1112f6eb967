"""A site whose model plays a fault: slow, NaN, or confidently wrong."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from peerfuse.agents.protocol.faults import Faults
from peerfuse.experts.expert import Expert
from peerfuse.experts.site import LoadedSite

WRONG_BY, TOO_SURE_BY = 5.0, 100.0


class FaultyModel:
    """Wraps a black box. A wrong regressor is 5 standard deviations off and 100 times too sure."""

    def __init__(self, model: Any, faults: Faults, scale: float | None, healed: threading.Event) -> None:
        self._model, self._faults, self._scale, self._healed = model, faults, scale, healed

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)
        if name not in ("predict", "predict_proba", "log_density"):
            return found

        def faulty(*args: Any, **options: Any) -> Any:
            if self._faults.model == "slow":
                self._healed.wait(self._faults.model_seconds)
                return found(*args, **options)
            if self._faults.model == "wrong" and name == "log_density":
                return np.asarray(found(args[0], args[1] - WRONG_BY * (self._scale or 1))) * TOO_SURE_BY**2
            return self._spoil(name, found(*args, **options))

        return faulty

    def _spoil(self, method: str, answer: Any) -> Any:
        mean, std = answer if isinstance(answer, tuple) else (answer, None)
        if self._faults.model == "nan":
            mean = np.full(np.shape(mean), np.nan)
        elif method == "predict_proba":
            mean = np.roll(np.eye(np.shape(mean)[1])[np.argmax(mean, axis=1)], 1, axis=1)
        else:
            mean = np.asarray(mean) + WRONG_BY * (self._scale or (1 if std is None else np.asarray(std)))
        return mean if std is None else (mean, np.asarray(std) / TOO_SURE_BY)


def with_faulty_model(site: LoadedSite, faults: Faults, healed: threading.Event) -> LoadedSite:
    if faults.model is None:
        return site
    expert: Expert = site.expert
    data = site.train or site.holdout
    scale = float(np.std(data.y)) if data and data.y is not None and data.y.dtype.kind == "f" else None
    spread = expert.spread / TOO_SURE_BY if faults.model == "wrong" and expert.kind == "point" else expert.spread
    return replace(site, expert=replace(expert, model=FaultyModel(expert.model, faults, scale, healed), spread=spread))
