"""The table of surrogates, and what is done for all of them."""

from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.auto import AUTO
from peerfuse.jobs.distill.forest.ask import FOREST
from peerfuse.jobs.distill.glm.ask import POOLED_GLM
from peerfuse.jobs.distill.job import COUNT
from peerfuse.jobs.distill.kernel.ask import KERNEL, LINEAR, NEURAL
from peerfuse.jobs.distill.penalised.ask import PENALISED
from peerfuse.jobs.distill.run import Distillation, Estimate, Traffic, ask, without
from peerfuse.jobs.distill.verdict import Provenance

SURROGATES = {
    "auto": AUTO,
    "forest": FOREST,
    "glm": POOLED_GLM,
    "kernel": KERNEL,
    "linear": LINEAR,
    "neural": NEURAL,
    "penalised": PENALISED,
}
VOTE_BYTES = 16  # of a number in a vote: 8 in the clear, and 32 under masks


def make_model(run: Distillation) -> Stored:
    request, surrogate = run.request, SURROGATES[run.request.surrogate]
    run.counted = run.complete(ask(COUNT, surrogate=request.surrogate, thins_rows=surrogate.thins_rows))
    if request.on_estimate:
        request.on_estimate(_estimate(run, surrogate.traffic(run)))

    stored = run.complete(surrogate.fit(run))
    rows = stored.details(Provenance).row_count or run.counted.rows  # a glm leaves out more, and counts for itself
    if not rows.had:
        return stored
    stored = stored.described(details=stored.info.details | {"row_count": rows.model_dump()})
    how_many = f"{rows.had - rows.used:,} rows" if rows.had > rows.used else "a few rows"
    return without(stored, {how_many: rows.reasons} if rows.left_out else {})


def _estimate(run: Distillation, traffic: Traffic) -> Estimate:
    """On all links, both ways."""
    probes = run.options.rows
    for_probes = probes.nbytes // 2 + len(probes) * (run.facts.task.outputs + 2) * VOTE_BYTES if probes else 0
    return Estimate((traffic.bytes + for_probes) * 2 * (len(run.members) - 1), run.sums + traffic.sums)
