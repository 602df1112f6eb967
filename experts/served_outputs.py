"""Finding out what a served model's outputs mean. The protocol doesn't say, so the model is tried on some rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.model_server import ServerError
from peerfuse.experts.adapters.scores import are_probabilities, softmax
from peerfuse.experts.adapters.served import Served
from peerfuse.experts.inputs import Inputs
from peerfuse.experts.site_data import Opened, own_columns
from peerfuse.tables.names import label, typed_labels
from peerfuse.tables.rows import Rows, positions
from peerfuse.tables.types import NUMBER

TRIAL_ROWS = 200
PREDICTIONS = ("prediction", "predict", "mean", "label")  # the names that settle it, among several outputs
PROBABILITIES = "predict_proba"  # which MLServer gives only if it is asked for
LIST_THE_CLASSES = 'make each of its classes a key of `labels`, such as {ill = "ill", well = "well"}'


@dataclass(frozen=True)
class Point:
    served: Served
    output: str

    def predict(self, rows: Any) -> Array:
        return self.served.infer(rows, [self.output])[self.output]


@dataclass(frozen=True)
class Gaussian:
    served: Served
    output: str

    def predict(self, rows: Any, return_std: bool = False) -> Any:
        said = self.served.infer(rows, [self.output, "std"])
        return (said[self.output], said["std"]) if return_std else said[self.output]


@dataclass(frozen=True)
class Labeller(Point):
    classes_: Array


@dataclass(frozen=True)
class Classifier:
    served: Served
    outputs: list[str]  # one with a column for each class, or one for each
    classes_: Array
    gives_logits: bool = False

    def predict_proba(self, rows: Any) -> Array:
        said = self.served.infer(rows, self.outputs)
        scores = np.hstack([said[name] for name in self.outputs])
        return softmax(scores) if self.gives_logits else scores


def settle_outputs(
    model: Any, inputs: Inputs, tables: Sequence[Opened], labels: Mapping[Any, Any] | None, warnings: list[str]
) -> Any:
    """A served model with the methods that its outputs allow. Any other model is returned as it is."""
    if not isinstance(model, Served):
        return model
    model, said = _tried(model, inputs, _trial_rows(inputs, tables), not tables, warnings)
    output = _main_output(said)
    predicted = None if output is None else said[output][:, 0]

    if len(each := [name for name in said if name.startswith("p_")]) > 1:
        is_text = predicted is not None and predicted.dtype == object
        return Classifier(model, each, typed_labels([name.removeprefix("p_") for name in each], is_text))

    known = [label(name) for name in labels] if labels else _labels_in(tables)
    if wide := [name for name, values in said.items() if values.shape[1] > 1 and values.dtype.kind == "f"]:
        name = next((name for name in wide if are_probabilities(said[name])), wide[0])
        gives_logits = not are_probabilities(said[name])
        if gives_logits and len(labels or ()) != said[name].shape[1]:
            raise InputError(
                f"the served model gives {said[name].shape[1]} numbers a row, and a swarm fuses one target; "
                'if they are logits, name their classes in `labels`, such as {0 = "well", 1 = "ill"}'
            )
        return Classifier(model, [name], _classes_of_columns(said[name], predicted, known), gives_logits)

    if output is None or predicted is None:
        raise InputError(f"the served model's outputs are {', '.join(said)}; name the one to use `prediction`")
    if predicted.dtype.kind == "f":
        return (Gaussian if "std" in said else Point)(model, output)
    if not known:
        raise InputError(f"the served model gives labels; give the site its data, or {LIST_THE_CLASSES}")
    return Labeller(model, output, _sorted({*known, *_labels_of(predicted)}, predicted))


def _trial_rows(inputs: Inputs, tables: Sequence[Opened]) -> Rows:
    """The site's own, those with no gap if there are any; or else made-up ones."""
    if tables:
        rows = inputs.tidy(own_columns(tables[0], inputs).take(slice(50 * TRIAL_ROWS)))[0]
        whole = np.flatnonzero(~np.isnan(rows.values).reshape(len(rows), -1).any(axis=1))
        choice = whole if len(whole) else np.arange(len(rows))
        return rows.take(choice[:: -(-len(choice) // TRIAL_ROWS)] if rows.names else choice[:4])
    if inputs.shape:
        return Rows.of(np.zeros((2, *inputs.shape)))

    names = inputs.columns or positions(inputs.width or 0)
    if not names:
        raise InputError("the server doesn't list the model's inputs; set `features`, or give the site its data")
    kinds = [inputs.types.get(name, NUMBER) for name in names]
    row = [kind.levels[0] if kind.levels else "word" if kind.holds_words else 0.0 for kind in kinds]
    return inputs.tidy(Rows.of(pd.DataFrame([row, row], columns=inputs.columns)))[0]


def _tried(
    model: Served, inputs: Inputs, rows: Rows, is_made_up: bool, warnings: list[str]
) -> tuple[Served, dict[str, Array]]:
    """The model with one of these rows, and all its outputs for them, in the first form that it takes."""
    failures: list[Exception] = []
    for form in inputs.forms_for(rows):
        given = inputs.present(rows, form)
        try:
            said = model.infer(given, model.outputs)
            if not model.outputs:
                said |= _probabilities(model, given)
        except (ServerError, ValueError) as error:
            failures.append(error)
            continue
        if failures and form == "array":
            warnings.append("its server refuses the columns by name, so their order is assumed; check `features`")
        return replace(model, full_row=None if form == "array" else given[:1]), said

    if is_made_up:
        raise InputError(f"the served model failed on made-up rows: {failures[0]}; give the site its data, or `types`")
    raise InputError(f"the served model failed a trial on the site's own rows: {failures[0]}")


def _probabilities(model: Served, rows: Any) -> dict[str, Array]:
    """Nothing if the server refuses them. An outage must not be taken for that."""
    try:
        return model.infer(rows, [PROBABILITIES])
    except ServerError as error:
        if error.status not in (400, 404, 422, 500):
            raise
        return {}


def _main_output(said: Mapping[str, Array]) -> str | None:
    narrow = [name for name, values in said.items() if values.shape[1] == 1 and name != "std"]
    return narrow[0] if len(narrow) == 1 else next((name for name in PREDICTIONS if name in narrow), None)


def _classes_of_columns(scores: Array, predicted: Array | None, known: list[str]) -> Array:
    """Sorted, as scikit-learn has them, if the model's own labels bear that out. With no labels: 0, 1, 2..."""
    places = np.arange(scores.shape[1])
    if predicted is None:
        return places

    names = {*known, *_labels_of(predicted)}
    if len(names) != len(places):
        raise InputError(f"the served model has {len(places)} classes, but doesn't name them; {LIST_THE_CLASSES}")

    classes = _sorted(names, predicted)
    likeliest = [label(name) for name in classes[scores.argmax(axis=1)]]
    agreement = Counter(ours == label(theirs) for ours, theirs in zip(likeliest, predicted, strict=True))
    if agreement[False] > agreement[True]:
        raise InputError(
            "the served model's labels don't follow its probabilities, taken in the sorted order of its classes; "
            "serve it with an output `p_LABEL` for each class"
        )
    return classes


def _labels_in(tables: Sequence[Opened]) -> list[str]:
    return [name for table in tables if table.target for name in _labels_of(table.target.words())]


def _labels_of(values: Array) -> list[str]:
    return [label(value) for value in pd.unique(values) if not pd.isna(value)]


def _sorted(names: set[str], like: Array) -> Array:
    return np.sort(typed_labels(list(names), as_text=like.dtype == object))
