"""A model that the swarm trained, as it predicts from its file; and the scaling that it was trained under."""

from typing import Self

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import PeerfuseError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.sandbox import GraphOverran, Sandbox
from peerfuse.experts.site_data import Labelled
from peerfuse.experts.trainable import run_layers
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.rules.rule import Fused
from peerfuse.tables.rows import Rows


class Scaling(Frozen):
    """A scaler of each site's own would make their parameters incomparable, so all use the pooled one."""

    columns: tuple[str, ...]
    classes: tuple[str, ...]
    centres: tuple[float, ...] = ()  # none for a PyTorch module, which takes the rows as they are
    scales: tuple[float, ...] = ()
    y_centre: float = 0.0
    y_scale: float = 1.0

    @classmethod
    def of(cls, facts: Facts, standardise: bool) -> Self:
        if not standardise:
            return cls(columns=facts.columns, classes=facts.classes)
        shared = facts.model_dump(include={"columns", "classes", "centres", "scales", "y_centre"})
        return cls(**shared, y_scale=facts.y_scale or 1.0)

    def inputs(self, rows: Rows) -> Array:
        rows = rows.select(self.columns)
        x = np.column_stack([rows.numbers(name) for name in self.columns]) if rows.texts else rows.values
        return np.asarray((x - self.centres) / self.scales) if self.scales else x

    def pairs(self, data: Labelled) -> tuple[Array, Array]:
        """The complete rows whose class is one of ours."""
        assert data.y is not None
        x = self.inputs(data.rows)
        keep = np.isfinite(x).all(axis=1)
        if not self.classes:
            return x[keep], (data.y[keep] - self.y_centre) / self.y_scale
        match = data.y[:, None] == np.array(self.classes)
        keep &= match.any(axis=1)
        return x[keep], match[keep].argmax(axis=1)


class Trained:
    def __init__(self, stored: Stored) -> None:
        self._details, self._arrays = stored.info.details, stored.arrays
        self._scaling, self._sandbox = Scaling(**self._details["scaling"]), Sandbox()

    def __call__(self, rows: Rows) -> Fused:
        scaling, details = self._scaling, self._details
        x = scaling.inputs(rows)
        if "onnx" in self._arrays:
            try:
                out = self._sandbox.run(self._arrays["onnx"].tobytes(), np.nan_to_num(x), len(scaling.classes) or 1)
            except (ModelFailure, GraphOverran) as failure:
                raise PeerfuseError(str(failure)) from None
            out = out[:, details["places"]] if scaling.classes else out
        else:
            out = run_layers(np.nan_to_num(x), self._arrays, details["activation"], details["output"])
        out = np.where(np.isfinite(x).all(axis=1, keepdims=True), out, np.nan)
        if scaling.classes:
            return Fused(proba=out)
        return Fused(
            out[:, 0] * scaling.y_scale + scaling.y_centre, np.full(len(x), details["holdout_error"] or np.nan)
        )
