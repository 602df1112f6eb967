"""Gains in words."""

from collections.abc import Mapping
from typing import NamedTuple

from peerfuse.fusion.evaluate.losses import Gain
from peerfuse.fusion.evaluate.metrics import Metric


class Tally(NamedTuple):
    """Names, by what the 95% interval of the gain on them shows."""

    beaten: list[str]
    ahead: list[str]
    undecided: list[str]

    @classmethod
    def of(cls, gains: Mapping[str, Gain | None]) -> "Tally":
        beaten = [name for name, gain in gains.items() if gain and gain.low > 0]
        ahead = [name for name, gain in gains.items() if gain and gain.high < 0]
        return cls(beaten, ahead, [name for name in gains if name not in {*beaten, *ahead}])


def describe_gain(gain: Gain | None, metric: Metric) -> str:
    """As in "the fusion's log loss is 4.0% lower (2.1% to 5.9%)"."""
    if gain is None:
        return ""
    better, worse = ("lower", "higher") if metric.is_loss else ("higher", "lower")
    form = ".1%" if metric.is_loss else ".3f"
    if gain.middle < 0:
        return f"{-gain.middle:{form}} {worse} ({-gain.high:{form}} to {-gain.low:{form}})"
    return f"{gain.middle:{form}} {better} ({gain.low:{form}} to {gain.high:{form}})"
