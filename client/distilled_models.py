"""The jobs that make each kind of distilled model."""

from collections.abc import Callable
from typing import NamedTuple

from peerfuse.client.distillation import Distillation
from peerfuse.client.forest_stages import ForestStages
from peerfuse.client.stages import Progress, advance_to_the_end
from peerfuse.errors import InputError, NoQuorum
from peerfuse.fusion.distill.counting import COUNT, Counted
from peerfuse.fusion.distill.details import Origin
from peerfuse.fusion.distill.distill import DISTILL
from peerfuse.fusion.distill.sources import Family
from peerfuse.fusion.distill.traffic import surrogate_bytes
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.forest.starting import FOREST_START, Plan
from peerfuse.fusion.forest.traffic import forest_bytes
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.glm.job import GLM, glm_bytes

VOTE_BYTES = 16  # of a number in a vote: 8 in the clear, and 32 under masks


class Request(NamedTuple):
    surrogate: str
    family: Family = "auto"
    site_effects: bool = False
    progress: Progress | None = None
    on_estimate: Callable[[int], None] | None = None


def make_model(distillation: Distillation, request: Request, facts: Facts, deadline: float) -> Stored:
    counted = distillation.ask(COUNT)
    if request.on_estimate:
        request.on_estimate(_expected_bytes(distillation, request.surrogate, facts, counted))

    if request.surrogate == "auto":
        return _blend(distillation, request, deadline)
    if request.surrogate == "forest":
        return _forest(distillation, distillation.ask(FOREST_START, family=request.family), None, request, deadline)
    if request.surrogate == "glm":
        return distillation.ask(GLM, family=request.family, site_effects=request.site_effects).model
    return distillation.ask(DISTILL, surrogate=request.surrogate).model


def _blend(distillation: Distillation, request: Request, deadline: float) -> Stored:
    """Of the forest and the kernel, or whichever of them the sites allow and have enough rows for."""
    try:
        plan = distillation.ask(FOREST_START, family=request.family)
    except (InputError, NoQuorum) as error:
        if request.family != "auto":
            raise
        return without(distillation.ask(DISTILL).model, {"the forest": str(error)})

    try:
        kernel = distillation.ask(DISTILL, to_blend=True).model
    except InputError as error:
        return without(_forest(distillation, plan, None, request, deadline), {"the kernel": str(error)})
    return _forest(distillation, plan, kernel, request, deadline)


def _forest(distillation: Distillation, plan: Plan, kernel: Stored | None, request: Request, deadline: float) -> Stored:
    work = ForestStages(distillation, plan, deadline)
    stored = work.finish(advance_to_the_end(work, work.start(), request.progress), kernel)

    left_out = {}
    for growing in work.history:
        for name, why in growing.missing.items():
            if name in stored.info.contributors:
                part = "some of the rounds" if any(name in each.took_part for each in work.history) else "the forest"
                left_out[f"site {name} in {part}"] = why
    return without(stored, left_out)


def without(stored: Stored, left_out: dict[str, str]) -> Stored:
    details = stored.info.details
    return stored.described(details=details | {"left_out": stored.details(Origin).left_out | left_out})


def _expected_bytes(distillation: Distillation, surrogate: str, facts: Facts, counted: Counted) -> int:
    """On all links, both ways."""
    probes, outputs = distillation.teaching.rows, facts.task.outputs
    columns = len(distillation.teaching.probe_columns or facts.columns)
    hidden_among = counted.own_rows if distillation.teaching.uses_own_rows else None

    one_way = probes.nbytes // 2 + len(probes) * (outputs + 2) * VOTE_BYTES if probes else 0
    if surrogate in ("auto", "forest") and counted.forest_allowed:
        one_way += forest_bytes(counted.own_rows + len(probes or ()), columns, outputs)
    if surrogate == "glm":
        one_way += glm_bytes(columns)
    elif surrogate != "forest":
        one_way += surrogate_bytes("kernel" if surrogate == "auto" else surrogate, hidden_among, columns, outputs)
    return one_way * 2 * (len(distillation.members) - 1)
