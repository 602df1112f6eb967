"""One site's vote, with no swarm around it."""

from typing import NamedTuple

import numpy as np

from peerfuse import Site
from peerfuse.experts.site import load_site
from peerfuse.tables.rows import Rows


class Said(NamedTuple):
    classes: tuple
    values: np.ndarray  # a probability for each class, or else the prediction
    std: np.ndarray
    warnings: str


def vote_of(model, rows, **settings):
    site = load_site("a", Site(model, **settings), "y")
    vote = site.expert.vote(Rows.of(rows))
    assert vote.ok.all(), vote.why
    values = vote.values if site.expert.classes else vote.values[:, 0]
    heard = [warning for warning in site.warnings if "no column names" not in warning]
    return Said(site.expert.classes, values, vote.values[:, 1], " ".join(heard))


def assert_votes(said, expected, tolerance=1e-5):
    """With no warning. A column for each class makes it a classifier."""
    np.testing.assert_allclose(said.values, expected, rtol=tolerance, atol=tolerance)
    assert said.values.shape == np.shape(expected)
    assert said.warnings == ""


def both(second):
    return np.column_stack([1 - second, second])
