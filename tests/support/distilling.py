"""`Swarm.distill` over a swarm in memory."""

import secrets
from types import SimpleNamespace

import numpy as np
import pandas as pd

from peerfuse import Site
from peerfuse.agents.protocol.messages import Cost
from peerfuse.client.distillation import Distillation
from peerfuse.client.distilled_models import Request, make_model
from peerfuse.client.estimator import as_estimator
from peerfuse.fusion.distill.sources import Teaching
from peerfuse.tables.rows import Rows


class Direct:
    """In place of a connection. `before_job` may change the swarm."""

    def __init__(self, swarm, before_job=None):
        self.swarm, self.before_job = swarm, before_job

    def ask(self, job, options, route):
        if self.before_job:
            self.before_job(job, options)
        return self.swarm.ask(job, options), SimpleNamespace(members=sorted(self.swarm.sites), missing={}, cost=Cost())


def distil(swarm, surrogate="auto", probes=None, use_labels=False, before_job=None, **request):
    rows = None if probes is None else Rows.of(probes)
    teaching = Teaching(rows=rows, use_labels=use_labels, run=secrets.token_hex())
    distillation = Distillation(Direct(swarm, before_job), None, teaching)
    return as_estimator(make_model(distillation, Request(surrogate, **request), swarm.facts, 120))


def shops(count, seed=0):
    """Categories, dates and gaps, with `mean` as the true rate of the counts `y`."""
    draws = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "price": draws.uniform(0, 2, count),
            "noise": draws.normal(size=count),
            "town": draws.choice(["Ely", "Hull", "None", "York"], count),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(draws.integers(0, 700, count), "D"),
        }
    )
    table.loc[draws.random(count) < 0.15, "price"] = np.nan
    effects = table.town.map({"Ely": 1.0, "Hull": 0.0, "None": 1.5, "York": -0.5}) + (table.day.dt.day_of_week >= 5)
    mean = np.exp(1.5 + effects - table.price.fillna(-0.5))
    return table.assign(y=draws.poisson(mean)), mean


def lenders(table, parts=3, holdout=None, **settings):
    """Sites with no model, among which the rows are dealt in turn."""
    return {
        f"s{part}": Site(
            None,
            train_data=table[part::parts],
            holdout_data=None if holdout is None else holdout[part::parts],
            **settings,
        )
        for part in range(parts)
    }
