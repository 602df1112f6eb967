"""Scoring a stored model at each site, against the site's own."""

from typing import Any

import numpy as np

from peerfuse._types import Frozen
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.evaluate.losses import gain, losses
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.portable import predictor
from peerfuse.fusion.runtime.steps import Method, Seat, compute, gather, query

SCORED_ROWS = 20_000


class ScoreOptions(Frozen):
    model: Stored


def score_at_sites(me: Seat, facts: Facts, job: ScoreOptions) -> Method[dict[str, Any]]:
    """Each site compares the model with its own, on its own holdout. Only the two errors leave it."""
    me.refuse_masks("a score for each site")
    info, site = job.model.info, me.site
    try:
        if me.refusal or site.holdout is None:
            raise ModelFailure(me.refusal or "it has no holdout_data")
        data = site.holdout.thinned(SCORED_ROWS)
        if not set(info.columns) <= set(data.rows.names) or bool(info.classes) != bool(site.expert.classes):
            raise ModelFailure("its holdout doesn't have the model's columns and kind of target")
        vote = yield from query(lambda: site.expert.vote(data.rows))
    except ModelFailure as failure:
        return {"sites": (yield from gather({"failed": str(failure)}))}
    assert data.y is not None
    said = yield from compute(lambda: predictor(job.model)(data.rows.select(info.columns)))
    if info.classes:
        theirs = losses(said, np.array([info.classes.index(name) if name in info.classes else -1 for name in data.y]))
        names = np.unique(site.expert.classes)
        own = names[(vote.values @ (np.array(site.expert.classes)[:, None] == names)).argmax(axis=1)] != data.y
    else:
        theirs, own = losses(said, data.y), (vote.values[:, 0] - data.y) ** 2
    if not (both := vote.ok & ~np.isnan(theirs)).any():
        return {"sites": (yield from gather({"failed": "no holdout row suits both models"}))}
    theirs, own, power = theirs[both], own[both].astype(float), 1 if info.classes else 0.5
    note = {
        "rows": len(own),
        "own": own.mean() ** power,
        "model": theirs.mean() ** power,
        "gain": gain(theirs, own, not info.classes),
    }
    return {"sites": (yield from gather(note))}
