"""Finding out what a model is, and how it wants its rows, by trying it."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.adapters.scikit_learn import is_fitted, last_step
from peerfuse.experts.data.settle import Schema
from peerfuse.experts.expert import Expert, ExpertKind, ImpossibleAnswer, ModelFailure, SeveralTargets, Vote
from peerfuse.experts.holdout import losses
from peerfuse.experts.schema.inputs import Form
from peerfuse.experts.schema.judging import PROBE_ROWS, compare, hint_at_types, that_matter
from peerfuse.experts.schema.readings import Doubt, about_order, doubts
from peerfuse.experts.site_data import Labelled
from peerfuse.tables.column import Column
from peerfuse.tables.convert import category_of
from peerfuse.tables.names import tidy_word
from peerfuse.tables.rows import Rows, positions
from peerfuse.tables.seeming import words_in
from peerfuse.tables.types import LABEL, NUMBER

TRIAL_ROWS = 32
WEIGHED_ROWS = 200  # on which two readings of a column are compared
CLEARLY = 2.5  # standard errors between their losses, before one is taken to be right


def declared_kind(model: Any) -> ExpertKind:
    """What the model looks like. Only a real call tells a Gaussian from a point predictor for certain."""
    if model is None:
        return "untrained"
    if hasattr(model, "__sklearn_tags__") and hasattr(model, "fit") and not is_fitted(model):
        if hasattr(model, "partial_fit"):
            return "untrained"
        raise InputError("the model has not been fitted; call fit before saving it")
    if hasattr(model, "predict_survival_function"):
        raise InputError("the model predicts survival, and a swarm fuses a number or a class")

    if hasattr(model, "log_density"):
        span = np.asarray(getattr(model, "y_range", (0, 1) if hasattr(model, "predict") else ()))
        if span.shape != (2,) or span.dtype.kind not in "fiu" or not -np.inf < span[0] < span[1] < np.inf:
            raise InputError("a model with log_density needs predict(rows), or y_range = (low, high), to start from")
        return "density"
    if len(getattr(model, "classes_", ())) and (hasattr(model, "predict_proba") or hasattr(model, "predict")):
        if any(np.ndim(entry) for entry in model.classes_):
            raise InputError("the model predicts several targets; list their names in `target`")
        return "classifier"
    if hasattr(model, "predict_proba"):
        raise InputError("a model with predict_proba needs classes_, the label of each column")
    if not hasattr(model, "predict"):
        raise InputError(f"a {type(model).__name__} is not a model: it has no predict, predict_proba or log_density")

    try:
        return "gaussian" if "return_std" in inspect.signature(last_step(model).predict).parameters else "point"
    except (TypeError, ValueError):
        return "point"


def try_out(expert: Expert, rows: Rows, may_give_std: bool = True) -> Expert:
    """The expert with its kind and input form settled by real calls. Raises ModelFailure if none works."""
    sample = _most_complete(expert, rows)
    kinds: list[ExpertKind] = (
        ["gaussian", "point"] if expert.kind in ("gaussian", "point") and may_give_std else [expert.kind]
    )
    forms = expert.inputs.forms_for(expert.inputs.tidy(sample)[0])

    failures = []
    for kind in kinds:
        for form in forms:
            tried = replace(expert, kind=kind, inputs=replace(expert.inputs, forms=(form,)))
            try:
                vote = tried.vote_as_read(sample)
            except ModelFailure as failure:
                if kind == "gaussian" and isinstance(failure, ImpossibleAnswer):
                    raise
                failures.append((kind != expert.kind, failure))
                continue
            if vote.ok.any():
                known = tried.inputs.tidy(sample.take(np.flatnonzero(vote.ok)[:3]))[0]
                return replace(tried, inputs=replace(tried.inputs, forms=_kept_forms(expert, form)), sample=known)
            failures.append((kind != expert.kind, ModelFailure(vote.why)))
    raise min(failures, key=lambda entry: entry[0])[1]


def _most_complete(expert: Expert, rows: Rows) -> Rows:
    """At least two, so that a model which answers once for a whole table is found out."""
    rows = rows.take(slice(50 * TRIAL_ROWS)) if rows.names else rows.take(slice(4))
    gaps = np.isnan(expert.inputs.tidy(rows)[0].values).reshape(len(rows), -1).any(axis=1)
    return rows.take(np.resize(np.argsort(gaps, kind="stable")[:TRIAL_ROWS], max(2, min(len(rows), TRIAL_ROWS))))


def _kept_forms(expert: Expert, form: Form) -> tuple[Form, ...]:
    """Integers with a gap among them are objects, which a model may refuse though it took the trial's."""
    if form == "frame" and "floats" in expert.inputs.forms:
        return ("frame", "floats")
    return (form,)


def try_without_data(expert: Expert, may_give_std: bool) -> Expert:
    """Made-up rows can settle what a model is, but their failure proves nothing, unless it shows several targets."""
    inputs = expert.inputs
    if not (inputs.width or inputs.shape):
        return expert
    try:
        tried = try_out(expert, _made_up_rows(expert), may_give_std)
    except SeveralTargets as failure:
        raise InputError(str(failure)) from None
    except ModelFailure:
        return expert
    is_open = inputs.types.keys() < set(inputs.columns or positions(inputs.width or 0))
    return replace(tried, inputs=inputs) if is_open else tried  # an open column may yet come in any type


def _made_up_rows(expert: Expert) -> Rows:
    inputs = expert.inputs
    names = inputs.columns or positions(inputs.width or 0)
    if not names:
        return Rows((), np.zeros((2, *(inputs.shape or ())), np.float32), {}, False)

    values, texts = np.zeros((2, len(names))), {}
    for place, name in enumerate(names):
        kind = inputs.types.get(name, NUMBER)
        if kind.holds_words:
            texts[name] = [inputs.categories[name][0] if kind.levels else "word"]
        elif kind.kind in ("datetime", "duration"):
            texts[name] = ["1 day" if kind.kind == "duration" else "2020-01-01" + ("T00:00Z" if kind.zone else "")]
        elif kind.levels:
            values[:, place] = float(kind.levels[0])
    return Rows(names, values, texts, inputs.columns is not None)


def try_on_data(expert: Expert, schema: Schema, data: Labelled, may_give_std: bool, warnings: list[str]) -> Expert:
    """As `try_out`, on the site's own rows as they came. They also settle what its guessed columns mean."""
    doubted = {name: column for name, column in schema.guessed.items() if _repeats_itself(column)}
    pending = [*doubts(doubted, thorough=True), *_about_spelling(schema)]
    unordered = list(schema.unordered)
    try:
        expert = try_out(expert, data.rows, may_give_std)
    except ModelFailure as failure:
        expert, adopted = _rescued(expert, schema, pending, data, may_give_std, failure)
        pending = [doubt for doubt in pending if doubt.types.keys().isdisjoint(adopted.types)]
        unordered += [name for name, kind in adopted.types.items() if kind.kind == "category"]

    if not pending and not unordered:
        return expert

    pending = [_with_levels(doubt, data.rows) for doubt in pending]
    for name in unordered:
        pending += about_order(name, data.rows.column(name), expert.inputs.types[name])
    data = data.thinned(WEIGHED_ROWS)
    settled, vote = expert, expert.vote_as_read(data.rows)
    for doubt in that_matter(pending, expert.vote_as_read, data.rows, vote, {}):
        is_open = all(settled.inputs.types[name] == expert.inputs.types[name] for name in doubt.types)
        if is_open and _is_borne_out(settled, vote, doubt, data, warnings):
            settled = settled.retyped(doubt.types)
            vote = settled.vote_as_read(data.rows)
    return expert if settled is expert else try_out(settled, data.rows, may_give_std=False)


def _repeats_itself(column: Column) -> bool:
    """As codes and words do, and measurements don't."""
    return column.kind != "number" or 2 * len(np.unique(column.values)) <= len(column.values)


def _rescued(
    expert: Expert, schema: Schema, pending: list[Doubt], data: Labelled, may_give_std: bool, failure: ModelFailure
) -> tuple[Expert, Doubt]:
    for doubt in [*pending, *_as_categories(schema)]:
        with contextlib.suppress(ModelFailure):
            other = expert.retyped(_with_levels(doubt, data.rows).types)
            return try_out(other, data.rows.take(slice(PROBE_ROWS)), may_give_std), doubt
    suspects = [name for name, column in schema.guessed.items() if column.mark or column.kind in ("label", "integer")]
    suspects.sort(key=lambda name: schema.guessed[name].kind == "number")
    raise ModelFailure(f"{failure}{hint_at_types(suspects)}")


def _about_spelling(schema: Schema) -> Iterator[Doubt]:
    """The site's words have been tidied, but its model may have learned them with their spaces or loose accents."""
    for name, column in schema.guessed.items():
        untidy = [word for word in column.texts or () if word != tidy_word(word)]
        if untidy and schema.inputs.types[name].kind == "label":
            question = f"the model may know {untidy[0]!r} in the column {name!r} spelled just so; set `categories`"
            yield Doubt({name: replace(LABEL, levels=words_in([column], LABEL))}, question, "cells")


def _as_categories(schema: Schema) -> Iterator[Doubt]:
    words = {name: category_of(column) for name, column in schema.guessed.items() if column.kind == "label"}
    if words:
        yield Doubt(words, "", "fallback")


def _with_levels(doubt: Doubt, rows: Rows) -> Doubt:
    """The site's rows show the words of a column that the doubt reads as words."""
    types = dict(doubt.types)
    for name, kind in types.items():
        if kind.kind == "label" and not kind.levels:
            types[name] = replace(kind, levels=words_in([rows.column(name)], kind))
    return doubt._replace(types=types)


def _is_borne_out(expert: Expert, first: Vote, doubt: Doubt, data: Labelled, warnings: list[str]) -> bool:
    """Whether the doubt's is the reading that the model heeds, or else that the labels clearly favour."""
    if (found := compare(doubt, expert.vote_as_read, data.rows, first, {})) is None:
        return False
    differ = first.differs_from(found.other)
    if not differ.any():
        return doubt.standing == "cells" and bool(found.other.ok.sum() > first.ok.sum())
    if doubt.standing == "order":
        raise InputError(doubt.question)
    if found.first_is_right.any() != found.other_is_right.any():
        return bool(found.other_is_right.any())

    if data.y is not None and differ.sum() > 2:
        ours, theirs = (losses(expert, vote.values[differ], data.y[differ]) for vote in (first, found.other))
        excess = ours - theirs
        if abs(excess.mean()) > CLEARLY * excess.std() / differ.sum() ** 0.5:
            return bool(excess.mean() > 0)
    if expert.inputs.opaque:
        raise InputError(doubt.question)
    warnings.append(doubt.question)
    return False
