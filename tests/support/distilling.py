"""`Swarm.distill` over a swarm in memory."""

import secrets
from types import SimpleNamespace

import numpy as np
import pandas as pd
from helpers import regression_table
from sklearn.ensemble import RandomForestRegressor

from peerfuse import Site
from peerfuse.agents.protocol.messages import Cost
from peerfuse.client.estimator import as_estimator
from peerfuse.jobs.distill.run import Distillation, Request
from peerfuse.jobs.distill.samples import DistillOptions
from peerfuse.jobs.distill.surrogates import make_model
from peerfuse.tables.rows import Rows


class Direct:
    """In place of a connection. `before_job` may change the swarm."""

    def __init__(self, swarm, before_job=None):
        self.swarm, self.before_job = swarm, before_job

    def ask(self, job, options, route):
        if self.before_job:
            self.before_job(job, options)
        return self.swarm.ask(job, options), SimpleNamespace(members=sorted(self.swarm.sites), missing={}, cost=Cost())


def distil(swarm, surrogate="auto", probes=None, use_labels=False, before_job=None, texts=(), deadline=1e6, **request):
    """However slow the machine, the default deadline cuts no stage short."""
    rows = None if probes is None else Rows.of(probes)
    options = DistillOptions(rows=rows, use_labels=use_labels, texts=texts, run=secrets.token_hex())
    connection, request = Direct(swarm, before_job), Request(surrogate, **request)
    run = Distillation(connection, None, options, request, swarm.facts, swarm.survey.profiles, deadline)
    return as_estimator(make_model(run))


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


def forest_sites(skewed, count=10):
    table = regression_table(300 * count)
    sites = {}
    for index, part in enumerate(np.array_split(table.a.argsort() if skewed else table.index, count)):
        own = table.iloc[np.sort(part)]
        model = RandomForestRegressor(10, random_state=0).fit(own[:240].drop(columns="y"), own.y[:240])
        sites[f"s{index}"] = Site(model, train_data=own[:240], holdout_data=own[240:])
    return sites
