"""The asker's side of growing a forest: it holds the trees between stages, and makes the model's file."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.forest import race
from peerfuse.jobs.distill.forest.bins import Binner
from peerfuse.jobs.distill.forest.finish import FOREST_FINISH
from peerfuse.jobs.distill.forest.grow import SKETCH
from peerfuse.jobs.distill.forest.model import Blend, ForestDetails, Form, Growing
from peerfuse.jobs.distill.forest.race import LAP, Contender
from peerfuse.jobs.distill.forest.settings import Settings
from peerfuse.jobs.distill.forest.stage import FOREST_STAGE, Stage
from peerfuse.jobs.distill.forest.start import FOREST_START, Setup
from peerfuse.jobs.distill.forest.trees import TREES_A_ROUND
from peerfuse.jobs.distill.kernel.model import KernelDetails, KernelModel
from peerfuse.jobs.distill.penalised.model import Penalised, PenalisedDetails
from peerfuse.jobs.distill.run import Ask, Distillation, Fitting, Surrogate, Traffic, ask, ask_all, without
from peerfuse.jobs.distill.samples import OWN_ROWS

STAGES_A_DEADLINE = 6  # so that a stage still has time to start again when a site is lost
STARTS_A_HEAT, SECONDS_A_ROW = 6, 3e-4  # how long a heat is taken to be, until one has been timed
SPREAD_FEATURES = 12


@dataclass
class Race:
    """All that the asker holds between stages."""

    setup: Setup
    contenders: tuple[Contender, ...]
    history: list[Growing] = field(default_factory=list)
    rival_loss: float = math.inf  # of a model that the winner will be blended with


def fit(run: Distillation) -> Fitting[Stored]:
    grown = yield from start(run)
    yield from grow(run, grown)
    return (yield from finish(run, grown))


def start(run: Distillation) -> Fitting[Race]:
    setup = yield from ask(FOREST_START, family=run.request.family)
    return Race(setup, race.contenders(setup, run.rows))


def grow(run: Distillation, state: Race) -> Fitting[None]:
    """Each stage is as much of a heat as fits well within the deadline."""
    seconds_a_heat = max(STARTS_A_HEAT * run.seconds, SECONDS_A_ROW * run.rows)
    while not race.is_over(state.contenders):
        before = state.contenders
        rounds = _rounds(before, run.deadline / STAGES_A_DEADLINE / seconds_a_heat)
        stages = yield from _stages(state, rounds)
        seconds_a_heat = run.seconds / max(count / before[place].heat for place, count in rounds.items())

        latest = stages[min(stages)]
        if state.history and state.history[-1].took_part != latest.took_part:
            # The others' losses were measured on other sites' rows.
            idle = [place for place, each in enumerate(before) if each.rounds and place not in stages]
            stages |= yield from _stages(state, dict.fromkeys(idle, 0))
        after = tuple(each.after(stages[place]) if place in stages else each for place, each in enumerate(before))
        state.contenders = race.judged(after, state.rival_loss)

        done = sum(each.rounds for each in after)
        _record(state.history, latest, done, run.absent)
        run.work["forest"] = done, done if race.is_over(state.contenders) else max(race.USUAL_ROUNDS, done + LAP)


def _rounds(contenders: tuple[Contender, ...], heats: float) -> dict[int, int]:
    """By each growing forest's place, its rounds in a stage of about so many heats. The shortest has one forest."""
    rounds: dict[int, int] = {}
    for place, each in enumerate(contenders):
        abreast, left = each.settings.abreast, each.goal - each.rounds
        affordable = int(min(heats, 1) * each.heat) // abreast * abreast
        if left and (affordable or not rounds):
            rounds[place] = min(left, affordable or abreast)
    return rounds


def _stages(state: Race, rounds: dict[int, int]) -> Fitting[dict[int, Stage]]:
    asks = []
    for place, count in rounds.items():
        each = state.contenders[place]
        so_far = {"done": each.rounds, "digest": each.digest, "gains": each.gained(each.rounds)}
        options = {"setup": state.setup, "settings": each.settings, "rounds": count, **so_far}
        asks.append(Ask(FOREST_STAGE, options, reminder={"trees": each.trees}))
    return dict(zip(rounds, (yield from ask_all(asks)), strict=True))


def _record(history: list[Growing], stage: Stage, done: int, absent: dict[str, str]) -> None:
    if history and history[-1].took_part == stage.took_part:
        history.pop()
    absent = {name: why for name, why in absent.items() if name not in stage.took_part}
    history.append(Growing(last_round=done, took_part=stage.took_part, missing=absent | stage.missing))


def finish(
    run: Distillation, state: Race, kernel: Stored | None = None, penalised: Stored | None = None
) -> Fitting[Stored]:
    """The winning forest, blended with the other parts as far as they help."""
    best, setup = race.winner(state.contenders), state.setup
    trees, gains = best.trees.first(best.best_round), best.gained(best.best_round)
    by_gain = np.argsort(-gains, kind="stable")[:SPREAD_FEATURES]
    form = Form(binner=setup.binner, objective=setup.objective, spread_features=tuple(by_gain.tolist()))
    finished = yield from ask(FOREST_FINISH, form=form, trees=trees, kernel=kernel, penalised=penalised)

    form, importances = finished.form, _importances(form.binner, gains)
    model = Blend(form, trees, KernelModel.of_blend(kernel) if kernel and form.kernel_share else None, finished.spread)
    if penalised and (share := form.penalised_share):
        model, own = replace(model, penalised=Penalised.of(penalised)), penalised.details(PenalisedDetails).importances
        importances = {
            name: (1 - share) * importances.get(name, 0) + share * own.get(name, 0) for name in model.columns
        }

    of_kernel = kernel.details(KernelDetails) if kernel else None
    details = ForestDetails(
        **dict(finished.verdict),
        surrogate="auto" if kernel or penalised else "forest",
        form=form,
        encoder=of_kernel.encoder if of_kernel else None,
        y=of_kernel.y if of_kernel else (form.objective.centre, form.objective.unit),
        ridge=of_kernel.ridge if of_kernel else None,
        length_scale=of_kernel.length_scale if of_kernel else None,
        features=of_kernel.features if of_kernel else len(form.binner.features),
        probes=run.options.probe_count or OWN_ROWS,
        labels_from=finished.labels_from,
        trees=len(trees),
        link=form.objective.link,
        kernel_share=form.kernel_share,
        penalised=model.penalised.form if model.penalised else None,
        recipe=best.settings,
        importances=importances,
        history=state.history,
    )

    growers = {name for each in state.history for name in each.took_part}
    others = {name for part in (kernel, penalised) if part for name in part.info.contributors}
    contributors = sorted(growers | others | set(finished.info.contributors))
    left_out = {
        f"site {name} in {'some of the rounds' if name in growers else 'the forest'}": why
        for each in state.history
        for name, why in each.missing.items()
        if name in contributors
    }
    stored = Stored.of(finished.info, details, model.arrays()).described(contributors=tuple(contributors))
    return without(stored, left_out)


def _importances(binner: Binner, gains: Array) -> dict[str, float]:
    by_column = np.bincount([feature.column for feature in binner.features], gains, len(binner.columns))
    shares = by_column / (by_column.sum() or 1)
    return {column.name: share for column, share in zip(binner.columns, shares.tolist(), strict=True)}


WORD = 4
ROWS_AN_OPEN_NODE = 10  # times the fewest in a leaf, at the widest level
USUAL_HEATS = 3  # of the forest that wins; the other has one
BINNING_BYTES = 15_000  # for each column
OTHER_SUMS = 35  # before the first tree and after the last


def traffic(run: Distillation) -> Traffic:
    """If the deep forest wins."""
    outputs = run.facts.task.outputs if run.facts.task.outputs > 2 else 1
    (deep, heat), (shallow, shallow_heat) = race.entries(outputs, run.rows)
    rounds = USUAL_HEATS * heat
    size = rounds * _round_bytes(deep, run.rows, outputs) + shallow_heat * _round_bytes(shallow, run.rows, outputs)
    sums = sum(1 + deep.levels + len(batch) for batch in deep.batches(0, rounds)) + OTHER_SUMS
    return Traffic(int(len(run.columns) * BINNING_BYTES + size), sums)


def _round_bytes(settings: Settings, rows: int, outputs: int) -> float:
    widest = min(settings.width, rows / (ROWS_AN_OPEN_NODE * settings.least_rows))
    nodes = TREES_A_ROUND * sum(min(2**level, widest) for level in range(settings.levels))
    return nodes * WORD * (settings.candidates * (1 + min(outputs, SKETCH)) + 1 + outputs)


FOREST = Surrogate(fit, traffic, takes=("family", "probes"))
