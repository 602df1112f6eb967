"""What both jobs that show single sites need: whether a site has enough people, and fitting with no other site."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from peerfuse._types import Frozen
from peerfuse.experts.people import count_people
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.steps import Compute, Method, Sum, T, Total
from peerfuse.jobs.study.regression.sample import Sample
from peerfuse.jobs.study.regression.specification import CoxModel, GlmModel


class SiteFigures(Frozen):
    """What is None is withheld."""

    rows: int | None
    events: int | None = None


Figures = TypeVar("Figures", bound=SiteFigures)


def without_telling_sizes(gate: Gate, all_rows: int, sites: Mapping[str, Figures | str]) -> dict[str, Figures | str]:
    """If the sites that show nothing have few rows in all, the smallest other size is withheld, to hide theirs."""
    sizes = {name: own.rows or 0 for name, own in sites.items() if not isinstance(own, str)}
    cover = min(sizes, key=sizes.__getitem__) if sizes and gate.few(all_rows - sum(sizes.values())) else None
    hidden = {"rows": None, "events": None}
    return {
        name: own.model_copy(update=hidden) if name == cover and not isinstance(own, str) else own
        for name, own in sites.items()
    }


def alone(method: Method[T]) -> T:
    """Runs a method as if this were the only site: each total is its own terms."""
    reply: Any = None
    while True:
        try:
            step = method.send(reply)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        assert isinstance(step, Sum | Compute)
        reply = Total(np.asarray(step.values), {}) if isinstance(step, Sum) else step.call()


def too_small(gate: Gate, model: GlmModel | CoxModel, sample: Sample) -> str:
    """Why no figure of this site alone may be shown. Empty if one may."""
    groups = {"": np.ones(len(sample.y), bool)}
    if model.family != "gaussian":
        groups[" with the outcome"] = sample.y != 0
    if model.family == "binomial":
        groups[" without the outcome"] = sample.y == 0
    for which, rows in groups.items():
        if count_people(sample.people, rows) < gate.min_count:
            return f"it has fewer than {gate.min_count} people{which}"
    return ""
