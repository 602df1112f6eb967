"""What is slow only the first time, such as an import or building a validator. A nursery does it for all its agents."""

import encodings.idna  # noqa: F401

import numpy as np
import sklearn.compose
import sklearn.ensemble
import sklearn.gaussian_process
import sklearn.linear_model
import sklearn.neural_network

import peerfuse.launcher.local.swarm  # noqa: F401
from peerfuse._features import built_in
from peerfuse.agents.config.settings import split_address
from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.experts.site import Site, load_site
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.tables.rows import Rows


def rehearse() -> None:
    """Two made-up sites survey each other and predict, with no socket and no thread."""
    built_in().jobs()
    split_address("127.0.0.1:1")
    rows = np.array([[0.0], [1.0], [3.0]])
    site = Site(sklearn.linear_model.BayesianRidge().fit(rows, [0.0, 2.0, 3.0]))
    swarm = InMemorySwarm({name: load_site(name, site, None) for name in ("north", "south")})
    swarm.ask(PREDICT, PredictOptions(rows=Rows.of(rows)))
