"""The kernel, linear and neural surrogates at the asker. Each takes one job."""

from functools import partial

from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.kernel.examples import ROWS_PER_FEATURE
from peerfuse.jobs.distill.kernel.fit import NEURAL_STEPS, RIDGES
from peerfuse.jobs.distill.kernel.job import DISTILL, HIDDEN, Distilled, hidden_features
from peerfuse.jobs.distill.kernel.search import SEARCH_FEATURES
from peerfuse.jobs.distill.run import Distillation, Fitting, Surrogate, Traffic, ask

USUAL_TRIES = 8  # of a kernel's search
KERNEL_SUMS, OTHER_SUMS = 35, 20
GRADIENT_BYTES = 32  # of a masked real


def fit(basis: str, run: Distillation) -> Fitting[Stored]:
    return (yield from distilled(basis, run)).model


def distilled(basis: str, run: Distillation, to_blend: bool = False) -> Fitting[Distilled]:
    """A table that is plainly too wide is refused here, so that the jobs beside this one need not be run again."""
    hidden_features(basis, 1 + len(run.columns), run.counted.rows.used if run.options.uses_own_rows else None)
    return (yield from ask(DISTILL, surrogate=basis, to_blend=to_blend))


def traffic(basis: str, run: Distillation) -> Traffic:
    columns, outputs = len(run.columns), run.facts.task.outputs
    size = 1 + columns + HIDDEN[basis]
    if run.options.uses_own_rows:
        size = min(size, run.counted.rows.used // ROWS_PER_FEATURE)

    def one_fit(size: int, word: int) -> int:
        return word * size * (size // 2 + outputs) + word // 2 * len(RIDGES) * size * outputs

    if basis == "kernel":
        in_full = one_fit(size, 4) if size > SEARCH_FEATURES else 0  # twice, but only towards the opener
        return Traffic(USUAL_TRIES * one_fit(min(size, SEARCH_FEATURES), 4) + in_full, KERNEL_SUMS + OTHER_SUMS)
    steps = NEURAL_STEPS if basis == "neural" else 0
    return Traffic(one_fit(size, 8) + steps * GRADIENT_BYTES * size * (1 + columns + outputs), steps + OTHER_SUMS)


KERNEL, LINEAR, NEURAL = (
    Surrogate(partial(fit, basis), partial(traffic, basis), takes=("probes", "solver"), thins_rows=True)
    for basis in ("kernel", "linear", "neural")
)
