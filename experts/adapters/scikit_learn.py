"""scikit-learn: following each column through pipelines and wrappers, to the step that shows its type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from peerfuse.experts.adapters.base import Adapted, by_attributes, library_of
from peerfuse.experts.adapters.objectives import off_centre, refusal
from peerfuse.experts.outputs.source import Scorer
from peerfuse.tables.types import NUMBER, TEXT, ColumnType, type_of_levels

Route = dict[int, int]  # for a column's position at one step, its position in the rows
PROSE = replace(TEXT, levels=("",))  # to a vectorizer, an empty cell is an empty text
VECTORIZERS = ("CountVectorizer", "TfidfVectorizer", "HashingVectorizer")
BOOSTERS = ("xgboost", "lightgbm", "catboost")
THRESHOLDED = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")
# The attributes in which a wrapper keeps the fitted models that get its columns as they are.
WRAPPED = ("best_estimator_", "regressor_", "calibrated_classifiers_", "estimator_", "estimators_")


def adapt(model: Any, adapt_other: Callable[[Any], Adapted]) -> Adapted:
    """`adapt_other` is for a step from another library."""
    adapted = by_attributes(model)
    if adapted.width is None and _takes_texts(model):
        adapted = replace(adapted, width=1, forms=("texts",))

    walk = _Walk(adapt_other)
    walk.follow([model], {place: place for place in range(adapted.width or 0)})
    types = {place: kind for place, kind in walk.types.items() if place not in walk.unknown or kind != NUMBER}
    opaque = bool(walk.unknown) or adapted.width is None
    adapted = replace(adapted, types=types, opaque=opaque, warnings=_dropped_threshold(model))

    before, last = _unrolled(model)
    if library_of(last) not in BOOSTERS:
        return replace(adapted, refusal=refusal("quantile", _quantile_of(last)))
    inner = adapt_other(last)
    if isinstance(scorer := inner.model, Scorer):
        run = partial(_run_after, before, partial(scorer.run, scorer.native))
        adapted = replace(adapted, model=replace(scorer, native=model, run=run))
    return replace(adapted, may_give_std=inner.may_give_std, refusal=inner.refusal, doubt=inner.doubt)


def _unrolled(model: Any) -> tuple[list[Any], Any]:
    """The steps that the rows go through in turn, and the model whose answer is then given as it is."""
    if is_pipeline(model):
        before, last = _unrolled(model.steps[-1][1])
        return [*(step for _, step in model.steps[:-1]), *before], last
    if hasattr(model, "best_estimator_") or type(model).__name__ == "FrozenEstimator":
        return _unrolled(_wrapped(model)[0])
    return [], model


def _run_after(before: list[Any], run: Callable[..., Any], _: Any, rows: Any, *offset: Any) -> Any:
    for step in before:
        if hasattr(step, "transform"):  # a sampler has none, nor has "passthrough"
            rows = step.transform(rows)
    return run(rows, *offset)


def _quantile_of(model: Any) -> str | None:
    if type(model).__name__ != "QuantileRegressor" and getattr(model, "loss", None) != "quantile":
        return None
    return off_centre([model.quantile if hasattr(model, "quantile") else model.alpha])


def is_pipeline(model: Any) -> bool:
    """imbalanced-learn's is one too. Its samplers act only in training."""
    return library_of(model) in ("sklearn", "imblearn") and type(model).__name__ == "Pipeline"


def last_step(model: Any) -> Any:
    return last_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def is_fitted(model: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    last = last_step(model)
    if type(last).__name__ == "GaussianProcessRegressor":  # unfitted, it predicts 0 ± 1 without complaint
        return hasattr(last, "X_train_")
    if library_of(last) == "catboost":
        return bool(last.is_fitted())
    try:
        check_is_fitted(model)
    except NotFittedError:
        return library_of(last) not in ("sklearn", "xgboost", "lightgbm", "peerfuse")
    return True


@dataclass
class _Walk:
    adapt_other: Callable[[Any], Adapted]
    types: dict[int, ColumnType] = field(default_factory=dict)
    unknown: set[int] = field(default_factory=set)  # the columns that reach a step of the user's own

    def follow(self, steps: Sequence[Any], route: Route) -> None:
        """A number among the steps says how far the columns move, where outputs are laid side by side."""
        if not steps or not route:
            return
        step, *later = steps
        name = type(step).__name__

        if isinstance(step, int):
            self.follow(later, {place + step: source for place, source in route.items()})
        elif step is None or step == "passthrough" or (name == "FunctionTransformer" and step.func is None):
            self.follow(later, route)
        elif step == "drop":
            return
        elif is_pipeline(step):
            self.follow([*(inner for _, inner in step.steps if not hasattr(inner, "fit_resample")), *later], route)
        elif name == "FunctionTransformer" and isinstance(step.func, np.ufunc):
            self._arrive(dict.fromkeys(route, NUMBER), route)
        elif library_of(step) != "sklearn" or name in ("FunctionTransformer", "DictVectorizer", "FeatureHasher"):
            self._leave(step, route)
        elif name == "ColumnTransformer":
            self._branch(step, later, route)
        elif name == "FeatureUnion":
            for _, inner in step.transformer_list:
                self.follow([inner, _UNSEEN], route)
        elif name == "SimpleImputer" and step.strategy in ("most_frequent", "constant"):
            self._impute(step, later, route)
        elif inner := _wrapped(step):
            for each in inner:
                self.follow([each, _UNSEEN], route)
        else:
            self._arrive(_own_types(step, route), route)

    def _branch(self, step: Any, later: Sequence[Any], route: Route) -> None:
        for name, inner, _ in step.transformers_:
            taken = step._transformer_to_input_indices[name]
            branch = {place: route[column] for place, column in enumerate(taken) if column in route}
            self.follow([inner, int(step.output_indices_[name].start), *later], branch)

    def _impute(self, step: Any, later: Sequence[Any], route: Route) -> None:
        """It drops the columns in which it saw only gaps."""
        kept = [place for place, fill in enumerate(step.statistics_) if fill == fill or step.keep_empty_features]
        self.follow(later, {place: route[column] for place, column in enumerate(kept) if column in route})

    def _leave(self, step: Any, route: Route) -> None:
        """For a step that is not scikit-learn's own code."""
        self._arrive(self.adapt_other(step).types if library_of(step) != "sklearn" else {}, route)

    def _arrive(self, types: Any, route: Route) -> None:
        """A column may reach several steps. An encoder knows more about it than a scaler does."""
        for place, source in route.items():
            if place not in types:
                self.unknown.add(source)
            elif self.types.get(source, NUMBER) == NUMBER:
                self.types[source] = types[place]


_UNSEEN = object()  # stands for the steps that a column can't be followed to


def _own_types(step: Any, route: Route) -> dict[int, ColumnType]:
    if type(step).__name__ in VECTORIZERS:
        return dict.fromkeys(route, PROSE)
    if type(step).__name__.startswith("Dummy"):
        return {}
    if hasattr(step, "categories_"):
        return {place: type_of_levels(levels) for place, levels in enumerate(step.categories_)}

    types = dict.fromkeys(route, NUMBER)
    if getattr(step, "is_categorical_", None) is not None:  # histogram gradient boosting has an encoder inside
        places = [place for place, is_category in enumerate(step.is_categorical_) if is_category]
        encoder = step._preprocessor.named_transformers_["encoder"]
        types |= {place: type_of_levels(levels) for place, levels in zip(places, encoder.categories_, strict=True)}
    return types


def _wrapped(step: Any) -> list[Any]:
    """Forests and boosting hand numbers to their trees, so they are not wrappers."""
    name = type(step).__name__
    if name in ("FrozenEstimator", "_CalibratedClassifier"):
        return [step.estimator]
    if type(step).__module__.startswith("sklearn.ensemble") and not name.startswith(("Voting", "Stacking")):
        return []
    if type(step).__module__.startswith(("sklearn.feature_selection", "sklearn.linear_model")):
        return []
    inner: Any = next((getattr(step, attribute) for attribute in WRAPPED if hasattr(step, attribute)), [])
    return (
        [each for each in inner if type(each).__name__ != "_ConstantPredictor"] if isinstance(inner, list) else [inner]
    )


def _takes_texts(step: Any) -> bool:
    if hasattr(step, "steps"):
        return _takes_texts(step.steps[0][1])
    inner = [each for _, each in step.transformer_list] if hasattr(step, "transformer_list") else _wrapped(step)
    return type(step).__name__ in VECTORIZERS or any(map(_takes_texts, inner))


def _dropped_threshold(model: Any) -> tuple[str, ...]:
    last = last_step(model)
    if hasattr(last, "best_estimator_") or type(last).__name__ == "FrozenEstimator":
        return _dropped_threshold(_wrapped(last)[0])
    if type(last).__name__ not in THRESHOLDED:
        return ()
    threshold = getattr(last, "best_threshold_", getattr(last, "threshold", "auto"))
    return () if threshold == "auto" else (dropped_threshold(float(threshold)),)


def dropped_threshold(threshold: float) -> str:
    return (
        f"its model's own decision threshold of {threshold:.3g} is dropped, because the swarm fuses probabilities; "
        "ask with `threshold` and `positive` to apply one"
    )
