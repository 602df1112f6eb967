"""Predicting with a stored model of any kind, at the asker or at a site."""

from collections.abc import Callable

from peerfuse.errors import InputError
from peerfuse.fusion.distill.surrogate import Surrogate
from peerfuse.fusion.ensemble.model import Ensemble
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.predictions import Predictions
from peerfuse.fusion.train.model import Trained
from peerfuse.tables.rows import Rows


def predictor(stored: Stored) -> Callable[[Rows], Predictions]:
    """It takes rows with the model's columns, and gives NaN for those that it can't answer."""
    if stored.info.kind == "checkpoint":
        raise InputError("this is a checkpoint; run the same `peerfuse train` again to finish the model")
    if stored.info.kind == "trained":
        return Trained(stored)
    return Surrogate.of(stored) if stored.info.kind == "distilled" else Ensemble.of(stored)
