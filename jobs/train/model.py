"""A model that the swarm trained, as it predicts from its file."""

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import PeerfuseError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.onnx.sandbox import GraphOverran, Sandbox
from peerfuse.experts.trainable import run_layers
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.tasks import Predictions
from peerfuse.jobs.train.stages import TrainedLayers, TrainedNetwork
from peerfuse.tables.rows import Rows


class Trained:
    def __init__(self, stored: Stored) -> None:
        self._details = stored.details(TrainedNetwork) if "onnx" in stored.arrays else stored.details(TrainedLayers)
        self._arrays, self._task, self._sandbox = stored.arrays, stored.info.task, Sandbox()

    def __call__(self, rows: Rows) -> Predictions:
        scaling = self._details.scaling
        x = scaling.inputs(rows)
        complete = np.isfinite(x).all(axis=1, keepdims=True)
        out = np.where(complete, self._outputs(np.nan_to_num(x)), np.nan)
        return self._task.predictions(out * scaling.y_scale + scaling.y_centre, self._details.holdout_error or np.nan)

    def _outputs(self, x: Array) -> Array:
        details = self._details
        if isinstance(details, TrainedLayers):
            return run_layers(x, self._arrays, details.activation, details.output)
        try:
            out = self._sandbox.run(self._arrays["onnx"].tobytes(), x, self._task.outputs)
        except (ModelFailure, GraphOverran) as failure:
            raise PeerfuseError(str(failure)) from None
        return out[:, details.places] if details.places else out
