"""Pooled statistics of each column, from sums alone."""

from peerfuse._features import Discloses, Feature

FEATURE = Feature(
    "describe",
    permissions={"describe": Discloses("counts and sums of each column of its training rows")},
    jobs={"describe": "job:DESCRIBE"},
    commands={"Ask a swarm": ["cli:describe"]},
    errands=["errands:KINDS"],
)
