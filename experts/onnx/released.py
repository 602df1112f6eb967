"""How 0.2 read a graph's outputs. The ensembles and networks that it stored say nothing, and keep their numbers."""

import numpy as np

from peerfuse.experts.onnx.model import OnnxModel
from peerfuse.experts.onnx.outputs import listed_classes
from peerfuse.experts.outputs.meaning import EXACT, ROUNDING, Meaning
from peerfuse.experts.outputs.source import Output


def released_meaning(model: OnnxModel, classifies: bool) -> Meaning:
    """By the order of the outputs, and by whether the scores of some made-up rows add up to one."""
    outputs = model.outputs()
    scores = [output for output in outputs if output.name in model.fractional]
    named = next((output.name for output in outputs if output.name not in model.fractional), None)
    if not classifies:
        return Meaning(kind="number", outputs=((scores or outputs)[0].name,))

    classes = tuple(listed_classes(model.graph(), named) or range(scores[-1].width))
    used = scores if len(scores) == len(classes) else scores[-1:]
    if used and _add_up(used, len(classes), unless_linear=named is None):
        return Meaning(kind="probabilities", outputs=tuple(output.name for output in used), classes=classes)
    if named:
        return Meaning(kind="label", outputs=(named,), classes=classes)
    return Meaning(kind="logits", outputs=tuple(output.name for output in used), classes=classes)


def _add_up(outputs: list[Output], count: int, unless_linear: bool) -> bool:
    tried = [output.values for output in outputs if output.values is not None]
    if not tried:
        return not (unless_linear and outputs[-1].says == "linear")
    values = np.hstack(tried)
    values = values[~np.isnan(values).any(axis=1)]
    is_whole = values.shape[1] == count and (values > -ROUNDING).all()
    return bool(is_whole and np.allclose(values.sum(axis=1), 1, atol=EXACT))
