"""Sites whose every answer is known in closed form, and simulators of them."""

import hashlib
import importlib.util
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import zmq
from zmq.utils import z85

from peerfuse._types import Array
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer, Roster
from peerfuse.agents.simulation.simulator import Simulator
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.experts.site import LoadedSite, Site, load_site

Holding = Literal["model", "model and rows", "rows to train on", "two targets"]
TWO_TARGETS = ("y", "minus y")
LEARNING_RATE = 0.01
TRAINING_ROWS, HOLDOUT_ROWS = 12, 30  # of each site; a calibration needs 30
BUDGET = 1e5 if importlib.util.find_spec("opendp") else None  # of a site with rows; more than any trial spends


@dataclass(frozen=True)
class Line:
    """Each site has its own line and spread, so that leaving one out or counting it twice always shows."""

    number: int
    version: int = 0  # rises with each reload
    n_features_in_ = 1

    @property
    def slope(self) -> float:
        return 1 + self.number

    @property
    def intercept(self) -> float:
        return float(self.number**1.5 + self.version / 7)

    @property
    def refused_x(self) -> float:
        """The one row that it has no answer for."""
        return 1 + self.number

    def predict(self, rows: Any, return_std: bool = False) -> tuple[Array, Array]:
        x = np.asarray(rows)[:, 0]
        mean = np.where(x == self.refused_x, np.nan, self.slope * x + self.intercept)
        return mean, np.full(len(x), 1 + (self.number * 0.618) % 1)

    def to_onnx(self) -> bytes:
        import onnx.parser

        graph = f"""<ir_version: 8, opset_import: ["": 17]>
            line (float[N, 1] x) => (float[N, 1] y) <float a = {{{self.slope}}}, float b = {{{self.intercept}}}>
            {{ ax = Mul(x, a)  y = Add(ax, b) }}"""
        return bytes(onnx.parser.parse_model(graph).SerializeToString())


class MirroredLine(Line):
    """Its second target is the negative of its first."""

    def predict(self, rows: Any, return_std: bool = False) -> tuple[Array, Array]:
        mean, std = super().predict(rows)
        return np.column_stack([mean, -mean]), np.column_stack([std, std])


def number_of(name: str) -> int:
    return int(name[1:])


@cache
def labelled_rows(number: int, holdout: bool = False) -> tuple[Array, Array]:
    """Near enough to the site's line that it has no cause to doubt it, and of a like size at every site."""
    draws = np.random.default_rng([number, holdout])
    x = draws.uniform(-5, -1, (HOLDOUT_ROWS if holdout else TRAINING_ROWS, 1))
    return x, Line(number).predict(x)[0] + draws.uniform(-1, 1, len(x))


def training_row(number: int) -> tuple[float, float]:
    """A site that trains has this one row, twice, so that their order can't matter."""
    return 1 + number / 50, 2 + number / 10


@cache
def line_site(name: str, holding: Holding = "model", version: int = 0) -> LoadedSite:
    return load_site(name, line_settings(name, holding, version), _targets(holding) or None)


def _targets(holding: Holding) -> tuple[str, ...]:
    return TWO_TARGETS if holding == "two targets" else ()


def line_settings(name: str, holding: Holding, version: int = 0) -> Site:
    number = number_of(name)
    if holding == "model":
        return Site(Line(number, version))
    if holding == "two targets":
        return Site(MirroredLine(number, version))
    if holding == "model and rows":
        train, holdout = labelled_rows(number), labelled_rows(number, holdout=True)
        site = Site(Line(number, version), train_data=train, holdout_data=holdout)
        return replace(site, allow=PERMISSIONS, privacy_budget=BUDGET)

    from sklearn.linear_model import SGDRegressor

    x, y = training_row(number)
    rows = np.full((2, 1), x), np.full(2, y)
    model = SGDRegressor(penalty=None, learning_rate="constant", eta0=LEARNING_RATE)
    return Site(model, train_data=rows, holdout_data=rows, min_count=1)


def line_swarm(count: int, seed: int, holding: Holding = "model", **settings: Any) -> Simulator:
    """None of its agents is started. `settings` are the roster's."""
    keys = {name: _keys(name) for name in (f"a{number:03}" for number in range(count))}
    settings.setdefault("quorum", count // 2 + 1)
    settings["targets"] = _targets(holding)
    askers = {name: Peer(None, _keys(name).public) for name in ("asker", "asker0", "asker1", "asker2")}
    roster = Roster({name: Peer("simulated:1", own.public) for name, own in keys.items()}, askers, **settings)
    sites = {name: line_site(name, holding) for name in keys}
    return Simulator(roster, sites, keys, seed)


@cache
def _keys(name: str) -> KeyPair:
    secret = z85.encode(hashlib.sha256(name.encode()).digest())
    return KeyPair(zmq.curve_public(secret).decode(), secret.decode())
