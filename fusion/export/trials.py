"""Made-up rows that reach all parts of a model, to check its graph on."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.export import graph_inputs
from peerfuse.fusion.distill.columns import InputColumn
from peerfuse.fusion.distill.surrogate import Surrogate
from peerfuse.fusion.ensemble.model import Ensemble
from peerfuse.fusion.forest.bins import Quantiles
from peerfuse.fusion.forest.model import Blend
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.glm.model import Glm
from peerfuse.fusion.portable import Model
from peerfuse.fusion.train.stages import TrainedDetails
from peerfuse.tables.names import match_names

COUNT = 400
WITH_A_GAP = 40  # of those rows


def made_up_rows(stored: Stored, model: Model, words: Mapping[str, list[str]]) -> pd.DataFrame:
    """`words` are the categories of a surrogate's text columns."""
    draws, names = np.random.default_rng(0), stored.info.columns
    if isinstance(model, Surrogate):
        likely = _normals(names, model.encoder.centres, model.encoder.scales, draws) | _objects(words)
    elif isinstance(model, Blend):
        likely = _for_a_forest(model)
    elif isinstance(model, Glm):
        likely = _for_a_glm(model, draws)
    elif isinstance(model, Ensemble):
        likely = _for_an_ensemble(model, names, draws)
    else:
        scaling = stored.details(TrainedDetails).scaling
        likely = _normals(names, scaling.centres or (0,) * len(names), scaling.scales or (1,) * len(names), draws)

    columns = [draws.choice(likely.get(name, np.zeros(1)), COUNT) for name in names]
    for row in range(WITH_A_GAP):
        columns[row % len(columns)][row] = np.nan
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def _normals(
    names: tuple[str, ...], centres: tuple[float, ...], scales: tuple[float, ...], draws: np.random.Generator
) -> dict[str, Array]:
    return dict(zip(names, draws.normal(centres, scales, (COUNT, len(names))).T, strict=True))


def _objects(words: Mapping[str, list[str]]) -> dict[str, Array]:
    return {name: np.array(listed or ["?"], object) for name, listed in words.items()}


def _levels(columns: tuple[InputColumn, ...]) -> dict[str, Array]:
    codes = {each.name: np.array([*each.levels, "0.5"]).astype(float) for each in columns if each.kind == "codes"}
    return codes | _objects({each.name: [*each.levels, "?"] for each in columns if each.kind == "words"})


def _for_a_forest(model: Blend) -> dict[str, Array]:
    binner = model.form.binner
    likely = _levels(binner.columns)
    for feature in binner.features:
        if isinstance(feature, Quantiles) and feature.period is None:
            likely[binner.columns[feature.column].name] = np.append(feature.cuts, np.nextafter(feature.cuts, np.inf))
    return likely


def _for_a_glm(model: Glm, draws: np.random.Generator) -> dict[str, Array]:
    """Numbers of such a size that together they undo the intercept, and each moves the score by about one."""
    design = model.form.design
    weights = dict(zip(design.terms, model.weights, strict=True))
    numbers = [column.name for column in design.columns if not column.is_category]
    scores = {name: draws.normal(-model.weights[0] / len(numbers), 1, COUNT) for name in numbers}
    return _levels(design.columns) | {name: scores[name] / (weights[name] or 1) for name in numbers}


def _for_an_ensemble(model: Ensemble, names: tuple[str, ...], draws: np.random.Generator) -> dict[str, Array]:
    """The file doesn't say how large its numbers are, so they come in many sizes."""
    likely = {name: draws.normal(0.5, 1, COUNT) * 10.0 ** draws.integers(0, 3, COUNT) for name in names}
    for member in model.graphs.values():
        columns = match_names(member.signature.columns, names)
        for own, kind in graph_inputs(member.data.tobytes(), member.signature.columns, True).types.items():
            if kind.holds_words:
                likely |= _objects({columns[own]: [word for word in kind.levels if word]})
            elif kind.kind != "number":
                likely[columns[own]] = np.arange(2.0 if kind.kind == "boolean" else 5.0)
    return likely
