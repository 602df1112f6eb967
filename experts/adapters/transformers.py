"""transformers: a classifier or regressor of texts or images, as a pipeline or as the folder that one was saved to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.adapters.objectives import SEVERAL, refusal
from peerfuse.experts.adapters.pytorch import as_array, placed
from peerfuse.experts.adapters.scikit_learn import PROSE
from peerfuse.experts.outputs.source import ONLY, Output, Says, Source, Trial
from peerfuse.tables.images import as_picture

BATCH = 32
TASKS = {"ForSequenceClassification": "text-classification", "ForImageClassification": "image-classification"}


def read(folder: Path) -> Any:
    """No code from the folder is run, and nothing is fetched."""
    from transformers import pipeline

    architecture = (json.loads((folder / "config.json").read_text("utf-8")).get("architectures") or ["network"])[0]
    return pipeline(_task_of(architecture), model=str(folder), device="cpu", trust_remote_code=False)


def _task_of(architecture: str) -> str:
    if task := next((task for ending, task in TASKS.items() if ending in architecture), None):
        return task
    raise InputError(
        f"the model is a {architecture}, which doesn't classify a text or an image; "
        "if it only turns them into numbers, name it as the site's `encoder`"
    )


def adapt(pipeline: Any, device: str | None) -> Adapted:
    if not hasattr(pipeline, "task"):
        raise InputError("a transformers model needs its tokenizer or image processor; give a pipeline, or its folder")
    takes_texts = _task_of(type(pipeline.model).__name__) == "text-classification"
    if pipeline.task.startswith("zero-shot"):
        raise InputError("a zero-shot pipeline has no classes of its own; wrap it in a class with predict_proba")

    config, model = pipeline.model.config, Pipelined(pipeline, placed(pipeline.model, device).eval(), takes_texts)
    has_several = config.problem_type in ("regression", "multi_label_classification") and config.num_labels > 1
    instead = refusal(config.problem_type, SEVERAL if has_several else None)
    if takes_texts:
        return Adapted(model, width=1, types={0: PROSE}, forms=("texts",), may_give_std=False, refusal=instead)
    return Adapted(model, forms=("array",), may_give_std=False, refusal=instead)


@dataclass(frozen=True)
class Pipelined(Source):
    """Its rows are prepared as the pipeline would, and go through the network in batches."""

    pipeline: Any
    network: Any
    takes_texts: bool

    def outputs(self, trial: Trial) -> list[Output]:
        config = self.network.config
        labels = [config.id2label[place] for place in range(config.num_labels)]
        if config.problem_type == "regression" or len(labels) == 1:
            says: Says = "number" if config.problem_type == "regression" else "linear"
            return [
                Output(ONLY, len(labels), "logits" if config.problem_type == "multi_label_classification" else says)
            ]
        are_unnamed = labels == [f"LABEL_{place}" for place in range(len(labels))]
        return [Output(ONLY, len(labels), "logits", tuple(range(len(labels)) if are_unnamed else labels))]

    def infer(self, rows: Any, names: Sequence[str]) -> dict[str, Array]:
        import torch

        prepare = self._tokens if self.takes_texts else self._pixels
        if self.takes_texts:
            self._check_lengths(rows)
        network, logits = self.network, []
        size = 1 if self.takes_texts and self.pipeline.tokenizer.pad_token is None else BATCH
        for start in range(0, len(rows), size):
            given = {name: tensor.to(network.device) for name, tensor in prepare(rows[start : start + size]).items()}
            with torch.no_grad():
                said = network(**{k: t.to(network.dtype) if t.is_floating_point() else t for k, t in given.items()})
            logits.append(as_array(said.logits))
        return {ONLY: np.concatenate(logits)}

    @property
    def _options(self) -> dict[str, Any]:
        """For the tokenizer, such as `truncation`."""
        return dict(self.pipeline._preprocess_params)

    def _check_lengths(self, texts: Sequence[str]) -> None:
        """Before any is run, so that the search for the rows to blame costs little."""
        positions = getattr(self.network.config, "max_position_embeddings", None) or np.inf
        limit = min(self.pipeline.tokenizer.model_max_length, positions)
        if max(map(len, self.pipeline.tokenizer(list(texts), verbose=False, **self._options)["input_ids"])) > limit:
            raise ValueError(
                f"a text is longer than its {limit} tokens; to read only the beginning, make the site's model "
                "a pipeline with truncation=True"
            )

    def _tokens(self, texts: Sequence[str]) -> Any:
        return self.pipeline.tokenizer(list(texts), return_tensors="pt", **{"padding": len(texts) > 1, **self._options})

    def _pixels(self, images: Array) -> Any:
        return self.pipeline.image_processor(images=[as_picture(image) for image in images], return_tensors="pt")
