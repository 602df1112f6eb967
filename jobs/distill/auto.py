"""The surrogate `auto`: a blend of a forest, a kernel and a penalised model, or of those that can be had."""

from typing import Any, TypeVar

from peerfuse.errors import InputError
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.forest import ask as forest
from peerfuse.jobs.distill.kernel import ask as kernel
from peerfuse.jobs.distill.penalised import ask as penalised
from peerfuse.jobs.distill.run import Distillation, Fitting, Surrogate, Traffic, side_by_side, without
from peerfuse.jobs.distill.verdict import Provenance

T = TypeVar("T")
FOREST, KERNEL, PENALISED = "the forest", "the kernel", "the penalised model"


class _Parts:
    """Why any part can't be had: the sites don't allow it, or their rows don't suit it."""

    def __init__(self, run: Distillation) -> None:
        refused = run.counted.refused
        names = {"forest": FOREST, "penalised": PENALISED}
        self.left_out = {names[surrogate]: why for surrogate, why in refused.items()}
        self.unsuited = set() if run.columns else {FOREST, KERNEL}  # only texts, so nobody misses them

    def attempt(self, part: str, fitting: Fitting[T]) -> Fitting[T | None]:
        if part in self.left_out or part in self.unsuited:
            return None
        try:
            return (yield from fitting)
        except InputError as error:
            self.left_out[part] = str(error)
            return None


def fit(run: Distillation) -> Fitting[Stored]:
    parts = _Parts(run)
    race, path = yield from side_by_side(
        parts.attempt(FOREST, forest.start(run)), parts.attempt(PENALISED, penalised.start(run))
    )
    if race:
        stored = yield from _blend(run, parts, race, path)
    else:
        stored = yield from _better_part(run, parts, path)

    left_out = {part: why for part, why in parts.left_out.items() if part not in parts.unsuited}
    if KERNEL not in left_out and not run.options.texts:  # a kernel has a ridge regression in it
        left_out.pop(PENALISED, None)
    return without(stored, left_out)


def _blend(run: Distillation, parts: _Parts, race: forest.Race, path: penalised.Path | None) -> Fitting[Stored]:
    fittings: list[Fitting[Any]] = [parts.attempt(KERNEL, _rival_kernel(run, race)), forest.grow(run, race)]
    if path:
        fittings.append(parts.attempt(PENALISED, penalised.search(run, path)))
    of_kernel, _, *searched = yield from side_by_side(*fittings)

    tuned = searched[0] if searched else None
    stored = yield from forest.finish(run, race, of_kernel, tuned)
    return penalised.refitted(stored, path) if path else stored


def _rival_kernel(run: Distillation, race: forest.Race) -> Fitting[Stored]:
    """It is done with the forests' first stage, so they need not grow on if they are far behind it."""
    fitted, objective = (yield from kernel.distilled("kernel", run, to_blend=True)), race.setup.objective
    if fitted.error is not None and objective.link == "identity":
        race.rival_loss = (fitted.error / objective.unit) ** 2
    return fitted.model


def _better_part(run: Distillation, parts: _Parts, path: penalised.Path | None) -> Fitting[Stored]:
    """With no forest to blend into, the holdouts choose. Without them, the kernel goes first unless there are texts."""
    if run.request.family != "auto" and not path:
        raise InputError(parts.left_out[PENALISED if FOREST in parts.unsuited else FOREST])

    fittings = [parts.attempt(KERNEL, kernel.fit("kernel", run))] if run.request.family == "auto" else []
    if path:
        fittings.insert(0 if run.options.texts else 1, parts.attempt(PENALISED, penalised.complete(run, path)))
    made = [stored for stored in (yield from side_by_side(*fittings)) if stored]
    if not made:
        raise InputError(parts.left_out[PENALISED if KERNEL in parts.unsuited else KERNEL])
    return min(made, key=lambda stored: stored.details(Provenance).holdout_error or 0)  # type: ignore[no-any-return]


def traffic(run: Distillation) -> Traffic:
    """The parts share their round trips."""
    each = {"kernel": kernel.traffic("kernel", run), "forest": forest.traffic(run)} if run.columns else {}
    each["penalised"] = penalised.traffic(run)
    allowed = [own for surrogate, own in each.items() if surrogate not in run.counted.refused]
    return Traffic(sum(own.bytes for own in allowed), max((own.sums for own in allowed), default=0))


AUTO = Surrogate(fit, traffic, takes=("family", "probes", "texts"))
