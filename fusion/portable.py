"""Predicting with a stored model of any kind, at the asker or at a site."""

from collections.abc import Callable

from peerfuse.errors import InputError
from peerfuse.fusion.distill.surrogate import Surrogate
from peerfuse.fusion.ensemble.model import Ensemble
from peerfuse.fusion.forest.model import Blend
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.glm.model import Glm
from peerfuse.fusion.predictions import Numbers, Predictions
from peerfuse.fusion.train.model import Trained
from peerfuse.tables.rows import Rows

Model = Surrogate | Blend | Glm | Ensemble | Trained


def open_model(stored: Stored) -> Model:
    kind = stored.info.kind
    if kind == "checkpoint":
        raise InputError("this is a checkpoint; run the same `peerfuse train` again to finish the model")
    if kind == "trained":
        return Trained(stored)
    if kind == "ensemble":
        return Ensemble.of(stored)

    surrogate = stored.info.details.get("surrogate")
    if surrogate == "glm":
        return Glm.of(stored)
    return Blend.of(stored) if surrogate in ("forest", "auto") else Surrogate.of(stored)


def predictor(stored: Stored) -> Callable[[Rows], Predictions]:
    """It takes rows with the model's columns, and gives NaN for those that it can't answer."""
    model = open_model(stored)

    def predict(rows: Rows) -> Predictions:
        said = model(rows)
        return said.clipped(stored.info.limits) if isinstance(said, Numbers) else said

    return predict
