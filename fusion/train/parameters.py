"""Checking and combining models' parameters."""

import hashlib

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.trainable import OPTIMISER, State


def least_squares_weights(outputs: Array, truth: Array) -> Array:
    """The weights that bring the models' outputs nearest to the labels. They scale parameters, so they are
    kept non-negative and adding up to one."""
    from scipy.optimize import nnls

    misses = (outputs - truth).reshape(len(outputs), -1).T
    # With weights that add up to one the misses mix as the outputs do. Any soft pull on the sum then gives
    # the constrained optimum, times a factor.
    misses = misses / (np.linalg.norm(misses) or 1)
    weights, _ = nnls(np.vstack([misses, np.ones(len(outputs))]), np.append(np.zeros(len(misses)), 1))
    return np.asarray(weights / weights.sum())


def combine(states: list[State], weights: Array) -> State:
    """Counters are not averaged: they come from the model with the most weight."""
    combined = dict(states[int(weights.argmax())])
    for name, like in combined.items():
        if like.dtype.kind == "f":
            combined[name] = np.tensordot(weights, [state[name] for state in states], 1).astype(like.dtype)
    return combined


def signature(state: State) -> str:
    """The same for models of one architecture."""
    shapes = sorted((name, array.shape, array.dtype.str) for name, array in state.items())
    return hashlib.sha256(str(shapes).encode()).hexdigest()[:16]


def check_state(state: State) -> State:
    if not all(np.isfinite(array).all() for array in state.values()):
        raise ModelFailure("training gave NaN parameters")
    if not any(array.any() for name, array in state.items() if not name.startswith(OPTIMISER)):
        raise ModelFailure("training gave all-zero parameters")
    return state
