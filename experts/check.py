"""Telling a model's author what is wrong with it."""

from dataclasses import replace
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.site import Site, open_site
from peerfuse.tables.rows import Rows


def check_expert(model: Any, rows: Any) -> list[str]:
    """Try a model as an agent would.

    Args:
        model: The model, or the path of its file.
        rows: Rows that it should take, in any form that `predict` accepts.

    Returns:
        What is wrong with it, a sentence each. An empty list means that nothing is.

    Example:
        >>> check_expert("north.joblib", rows)
        []
    """
    table = Rows.of(rows)
    if not len(table):
        raise InputError("check_expert needs at least one row to try the model on")
    try:
        expert = open_site("", Site(model, train_data=table), targets=False).expert
        table = table if table.named or not table.names else table.select(table.names, expert.inputs.columns)
        first, again, backwards = (expert.vote(each) for each in (table, table, table.take(slice(None, None, -1))))
    except (InputError, ModelFailure) as problem:
        return [str(problem)]

    problems = []
    if not first.ok.all():
        problems.append(f"{np.sum(~first.ok)} of {len(table)} rows get no vote: {first.why}")
    slack = 1e-5 * np.nanmax(np.abs(first.values))
    if not np.allclose(first.values, again.values, rtol=0, atol=slack, equal_nan=True):
        problems.append("the same rows got two different answers; fix the seed, or switch off dropout")
    elif not np.allclose(first.values, backwards.values[::-1], rtol=0, atol=slack, equal_nan=True):
        problems.append("a row's answer depends on the other rows or their order; answer each row by itself")
    if len(set(expert.classes)) < len(expert.classes):
        problems.append("classes_ names a label twice")
    if not problems and _needs_types(model, expert, table):
        problems.append(
            "it needs its int, bool or date columns as such, which a CSV file doesn't show; "
            "give its site train_data, holdout_data or `types`"
        )
    return problems


def _needs_types(model: Any, expert: Expert, rows: Rows) -> bool:
    """Whether it answers otherwise without the types that only these rows show."""
    if "frame" not in expert.inputs.forms or "floats" not in expert.inputs.forms:
        return False
    alone = open_site("", Site(model)).expert.inputs.types
    tidy = expert.inputs.tidy(rows)[0]
    shown = {name: kind for name, kind in tidy.types.items() if name not in alone and kind.kind != "category"}
    plain = replace(tidy, types={name: kind for name, kind in tidy.types.items() if name in shown or name in alone})
    if all(kind.holds_words for kind in shown.values()):
        return False
    try:
        other = replace(expert, inputs=replace(expert.inputs, forms=("plain",))).vote(plain)
    except ModelFailure:
        return not any(kind.levels for kind in alone.values())
    return bool(expert.vote(rows).differs_from(other).any())
