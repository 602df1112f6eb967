"""Giving a site's model the methods that its outputs allow, by what it says of them and what the site does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters.base import Adapted, library_of
from peerfuse.experts.adapters.pytorch import TorchModel, is_bare_module
from peerfuse.experts.outputs.meaning import Interpreted, interpreted
from peerfuse.experts.outputs.offsets import WithOffset
from peerfuse.experts.outputs.settle import SETTINGS, Told, settle_meaning
from peerfuse.experts.outputs.source import Scorer, Source, only
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.tables.column import Column
from peerfuse.tables.names import label, match_names
from peerfuse.tables.rows import Rows, positions
from peerfuse.tables.types import NUMBER

T = TypeVar("T")
TRIAL_ROWS = 500


def with_offsets(adapted: Adapted, given: Mapping[str, str | None], features: Sequence[str] | None) -> Adapted:
    """The model with the columns of its `exposure` and `offset` among its inputs, after its own."""
    given = {key: column for key, column in given.items() if column is not None}
    if len(given) < len(adapted.offsets):
        given = {**adapted.offsets, **given}
    if lacking := [key for key, column in given.items() if column is None]:
        raise InputError(
            f"the model was fitted with an {lacking[0]}, and can't predict without; set `{lacking[0]}` to its column"
        )
    if not given:
        return adapted

    scorer, columns = adapted.model, [str(column) for column in given.values()]
    if not isinstance(scorer, Scorer) or not scorer.takes_offset:
        raise InputError(
            f"`{next(iter(given))}` is for a model of XGBoost, LightGBM, CatBoost or statsmodels whose objective takes "
            "one; leave it out, or wrap the model in a class of your own"
        )
    own = adapted.names or tuple(name for name in features or () if not match_names([name], columns))
    if adapted.names is None and features and adapted.width == len(features):  # they are features as well
        own = tuple(features)
    if not own:
        raise InputError(f"the model doesn't name its columns, so `{next(iter(given))}` needs `features` too")

    names = (*own, *(column for column in dict.fromkeys(columns) if not match_names([column], own)))
    places = {key: names.index(match_names([str(column)], names)[str(column)]) for key, column in given.items()}
    run = WithOffset(scorer.run, len(own), places.get("exposure"), places.get("offset"))
    return replace(
        adapted,
        model=replace(scorer, run=run, is_plain=False),
        names=names,
        width=adapted.width and adapted.width + len(names) - len(own),
        types={**adapted.types, **dict.fromkeys(range(len(own), len(names)), NUMBER)},
        doubt="",
    )


def told_by(output: Any, labels: Mapping[Any, Any] | None, targets: Sequence[Column]) -> Told:
    """From the site's settings, and from the targets of its tables."""
    if output is not None and output not in SETTINGS:
        raise InputError(f'`output` is "number", "probabilities" or "logits"; got {output!r}')
    keys = tuple(label(name) for name in labels or ())
    if any(target.texts is None and (np.abs(np.modf(target.values)[0]) > 0).any() for target in targets):
        return Told(output, keys, has_fractions=True)
    words = (word for target in targets for word in pd.unique(replace(target, cells=None).words()))
    return Told(output, keys, tuple(dict.fromkeys(label(word) for word in words if not pd.isna(word))))


def interpret(adapted: Adapted, told: Told, inputs: Inputs, rows: Rows | None, warnings: list[str]) -> Any:
    """`rows` are the site's own, under the swarm's names, if it has any."""
    model = adapted.model
    if told.output is None and adapted.refusal:
        raise InputError(adapted.refusal)
    if told.output is None and adapted.doubt:
        warnings.append(adapted.doubt)

    if is_bare_module(model):
        model = TorchModel(model, inputs.shape or (len(inputs.columns) if inputs.columns else inputs.width))
    elif not isinstance(model, Source):
        if model is None or told.output is None or (told.output == "number" and not hasattr(model, "classes_")):
            return model
        model = _by_its_methods(model)
    elif isinstance(model, Scorer) and model.is_plain and told.output in (None, model.output.says):
        return model.native
    return interpreted(model, settle_meaning(model.outputs(_Trial(inputs, rows, warnings)), told, warnings))


def _by_its_methods(model: Any) -> Source:
    """A model with scikit-learn's methods, which the setting `output` says otherwise of."""
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    output = only(None, getattr(model, "classes_", ()))
    return Scorer(model, lambda native, rows: getattr(native, method)(rows), output)


def title_of(model: Any) -> str:
    """What a model's fingerprint calls its type. Calibrations hold fingerprints, so these names stay."""
    if not isinstance(model, Interpreted):
        return type(model).__name__
    source, meaning = model.source, model.meaning
    titles = ("Point", "Gaussian", "Labeller", "Classifier")
    if isinstance(source, Scorer) and library_of(source.native) in ("xgboost", "lightgbm"):
        titles = ("BoosterRegressor", "", "BoosterVoter", "BoosterClassifier")
    elif isinstance(source, Scorer):
        titles = ("_Regressor", "_Uncertain", "", "_Classifier")
    elif isinstance(source, TorchModel):
        return "TorchModel"
    return titles[(2 if meaning.kind == "label" else 3) if meaning.classes else int(meaning.spread is not None)]


@dataclass(frozen=True)
class _Trial:
    inputs: Inputs
    own: Rows | None
    warnings: list[str]

    def __call__(self, ask: Callable[[Any], T], /) -> T:
        rows, failures = self._made_up_rows() if self.own is None else self._own_rows(self.own), []
        for form in self.inputs.forms_for(rows):
            try:
                answer = ask(self.inputs.present(rows, form))
            except Exception as error:
                failures.append(one_line(error))
                continue
            if failures and form == "array":
                self.warnings.append(
                    "its model refuses the columns by name, so their order is assumed; check `features`"
                )
            return answer

        if self.own is None:
            raise InputError(f"the model failed on made-up rows: {failures[0]}; give the site its data, or `types`")
        raise InputError(f"the model failed a trial on the site's own rows: {failures[0]}")

    def _own_rows(self, own: Rows) -> Rows:
        """From all over the table, which may be sorted by class. Those with no gap, if there are any."""
        spread = own.take(slice(None, None, -(-len(own) // (20 * TRIAL_ROWS))))
        rows = self.inputs.tidy(spread if own.names else own.take(slice(4)))[0]
        whole = np.flatnonzero(~np.isnan(rows.values).reshape(len(rows), -1).any(axis=1))
        choice = whole if len(whole) else np.arange(len(rows))
        return rows.take(choice[:: -(-len(choice) // TRIAL_ROWS)])

    def _made_up_rows(self) -> Rows:
        inputs = self.inputs
        if inputs.shape:
            return Rows.of(np.zeros((2, *inputs.shape)))
        names = inputs.columns or positions(inputs.width or 0)
        if not names:
            raise InputError("the server doesn't list the model's inputs; set `features`, or give the site its data")
        kinds = [inputs.types.get(name, NUMBER) for name in names]
        row = [kind.levels[0] if kind.levels else "word" if kind.holds_words else 0.0 for kind in kinds]
        return inputs.tidy(Rows.of(pd.DataFrame([row, row], columns=inputs.columns)))[0]
