"""A penalised model's descent in the simulator, by itself or as one of two jobs at once."""

import random

import numpy as np

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows
from peerfuse.agents.simulation.oracle.closed_forms import agree
from peerfuse.fusion.runtime.model_file import ModelInfo, Stored
from peerfuse.fusion.runtime.packing import open_parcel, parcel
from peerfuse.jobs.distill.job import AT_ONCE, COUNT, AtOnceOptions, Counted, CountOptions, Outcomes
from peerfuse.jobs.distill.objective import Objective
from peerfuse.jobs.distill.penalised import job
from peerfuse.jobs.distill.penalised.model import HasPenalised, PenalisedForm
from peerfuse.jobs.distill.penalised.vectoriser import Number, Vectoriser

SCALE, ROWS = 4.0, 100  # of the one column and of the target; and what the summed loss is divided by
SETUP = job.Setup(
    vectoriser=Vectoriser(columns=("0",), blocks=(Number(column="0", centre=0, scale=SCALE, flags_gaps=False),)),
    objective=Objective(link="identity", start=(0.0,), unit=SCALE),
    rows=ROWS,
    mean_squares=np.ones(1),
    info=ModelInfo(kind="distilled", columns=("0",), named=False),
)


def _start(draws: random.Random, roster: Roster) -> Errand[job.Setup]:
    def check(setup: job.Setup, scene: Scene) -> Verdict:
        x, _ = pooled_rows(list(scene.without(setup.info.missing)))
        found = [(block.centre, block.scale) for block in setup.vectoriser.blocks if isinstance(block, Number)]
        return Verdict(agree(np.array(found), np.array([(x.mean(), x.std())]), x.std()), setup.info.missing)

    return Errand(job.PENALISED_START, job.StartOptions(use_labels=True), check)


def _ridge(draws: random.Random) -> job.StageOptions:
    penalties = (draws.uniform(0.01, 1),)
    return job.StageOptions(
        use_labels=True, setup=SETUP, lasso=False, penalties=penalties, weights=np.zeros((1, 2)), steps=4
    )


def _is_the_pooled_ridge(stage: job.Stage, options: job.StageOptions, scene: Scene) -> bool:
    x, y = (each / SCALE for each in pooled_rows(list(scene.without(stage.missing))))
    slope = np.sum((x - x.mean()) * y) / (np.sum((x - x.mean()) ** 2) + ROWS * options.penalties[0])
    return agree(stage.weights[0], np.array([y.mean() - slope * x.mean(), slope]), 1.0, 1e-3)


def _descend(draws: random.Random, roster: Roster) -> Errand[job.Stage]:
    options = _ridge(draws)

    def check(stage: job.Stage, scene: Scene) -> Verdict:
        return Verdict(_is_the_pooled_ridge(stage, options, scene), stage.missing)

    return Errand(job.PENALISED_STAGE, options, check)


def _descend_and_count(draws: random.Random, roster: Roster) -> Errand[Outcomes]:
    options = _ridge(draws)

    def check(outcomes: Outcomes, scene: Scene) -> Verdict:
        stage, counted = open_parcel(outcomes.each[0], job.Stage), open_parcel(outcomes.each[1], Counted)
        x, _ = pooled_rows(list(scene.without(stage.missing)))
        return Verdict(_is_the_pooled_ridge(stage, options, scene) and counted.rows.used == len(x), stage.missing)

    jobs = [(job.PENALISED_STAGE.name, parcel(options)), (COUNT.name, parcel(CountOptions()))]
    return Errand(AT_ONCE, AtOnceOptions(use_labels=True, jobs=jobs), check)


def _finish(draws: random.Random, roster: Roster) -> Errand[job.Finish]:
    slope = draws.random()
    form = PenalisedForm(vectoriser=SETUP.vectoriser, objective=SETUP.objective, lasso=False, penalty=1)
    model = Stored.of(SETUP.info, HasPenalised(penalised=form), {"coefficients": np.array([[0], [slope]])})

    def check(finish: job.Finish, scene: Scene) -> Verdict:
        x, y = pooled_rows(list(scene.lines), holdout=True)
        error = np.sqrt(np.mean((slope * x - y) ** 2))
        return Verdict(agree(np.array(finish.verdict.holdout_error, float), error, error))

    return Errand(job.PENALISED_FINISH, job.FinishOptions(use_labels=True, model=model), check)


KINDS = [
    Kind(make, "model and rows", most_agents=5, how_often=0.5)
    for make in (_start, _descend, _descend_and_count, _finish)
]
