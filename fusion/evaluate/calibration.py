"""Learning from the asker's labelled rows: a weight for each site, and split conformal intervals or label sets."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.facts import Facts, Task
from peerfuse.fusion.rules import rule as rules
from peerfuse.fusion.rules.ballot import Ballot

FIT_SHARE = 0.4
MIN_ROWS, MAX_FIT_ROWS, MAX_SCORES = 30, 4000, 5000
PRIOR = 4.0  # the pull of the log-weights towards the rule's own, in rows' worth of log-likelihood
SHARPNESS = 4  # a mixture is underconfident; unsharpened, the fit would mend that at the cost of accuracy
MAX_FILE_BYTES = 4 << 20


class Calibration(Frozen):
    format: Literal["peerfuse calibration"] = "peerfuse calibration"
    version: Literal[1] = 1
    task: Task
    rule: Literal["poe", "gpoe", "mean", "support", "robust"]
    weighting: rules.Weighting
    fingerprints: dict[str, str]
    scores: Annotated[tuple[float, ...], Field(min_length=1)]  # |error| / std, or 1 − p(true class), in order

    def threshold(self, coverage: float) -> float:
        """The score that a new row stays within with probability `coverage`, if it is like the labelled ones."""
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        if rank > len(self.scores):
            most = len(self.scores) / (len(self.scores) + 1)
            raise InputError(f"the calibration has rows for a coverage of {most:.3f} at most; calibrate on more")
        return self.scores[rank - 1]

    def save(self, path: Path) -> None:
        write_whole(path, self.model_dump_json(indent=1).encode() + b"\n")

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        try:
            with path.open("rb") as file:
                return cls.model_validate_json(file.read(MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf"))
        except OSError as error:
            raise InputError(f"can't read the calibration {path}: {error.strerror}") from None
        except ValidationError as error:
            newer = any(entry["loc"] == ("version",) for entry in error.errors())
            problem = "is for a newer peerfuse; upgrade, or" if newer else "is damaged or not a calibration;"
            raise InputError(f"{path} {problem} run `peerfuse calibrate` again") from None


def some_rows(ballots: dict[str, Ballot], index: Array) -> dict[str, Ballot]:
    fields = ("ok", "mean", "std", "proba", "distance")
    return {
        name: replace(
            ballot, **{key: getattr(ballot, key)[index] for key in fields if getattr(ballot, key) is not None}
        )
        for name, ballot in ballots.items()
    }


def true_class_probability(proba: Array, y: Array) -> Array:
    """`y` holds class indices, with -1 for a class that no site knows."""
    return np.where(y >= 0, proba[np.arange(len(y)), y], 0.0)


def learn_weighting(rule: str, ballots: dict[str, Ballot], facts: Facts, y: Array) -> rules.Weighting:
    """Maximum likelihood of the labels, with a prior that keeps a few rows from overruling the sites' holdouts."""
    from scipy.optimize import minimize

    exponent = rules.CLASS_EXPONENT if facts.classes else rules.REGRESSION_EXPONENT

    def weighting(theta: Array) -> rules.Weighting:
        weights = dict(zip(ballots, np.exp(theta[1:] - theta[1:].mean()).tolist(), strict=True))
        return rules.Weighting(weights=weights, exponent=exponent * math.exp(theta[0]) if rule == "support" else None)

    def loss(theta: Array) -> float:
        fused = rules.fuse(rule, ballots, facts, weighting(theta))
        if fused.proba is not None:
            sharp = fused.proba**SHARPNESS
            misfit = -np.log(true_class_probability(sharp / sharp.sum(axis=1, keepdims=True), y) + 0.01).sum()
        else:
            misfit = len(y) / 2 * np.log(np.mean((fused.mean - y) ** 2) + 1e-300)
        return float(misfit + PRIOR * theta @ theta / 2) / len(y)

    limits = [(-3, math.log(15.9 / exponent))] + [(-8, 8)] * len(ballots)
    return weighting(minimize(loss, np.zeros(len(limits)), method="L-BFGS-B", bounds=limits, options={"maxiter": 50}).x)


def split_rows(count: int) -> tuple[Array, Array]:
    """The rows that fit the weights, and the others, which set the widths."""
    if count < MIN_ROWS:
        raise InputError(f"calibrating needs {MIN_ROWS} labelled rows or more that the swarm can predict; got {count}")
    order, cut = np.random.default_rng(0).permutation(count), min(int(FIT_SHARE * count), MAX_FIT_ROWS)
    return order[:cut], order[cut : cut + MAX_SCORES]


def conformal_scores(fused: rules.Fused, y: Array) -> tuple[float, ...]:
    if fused.proba is not None:
        scores = 1 - true_class_probability(fused.proba, y)
    else:
        scores = np.abs(fused.mean - y) / fused.std
    return tuple(np.sort(scores[np.isfinite(scores)]).tolist())
