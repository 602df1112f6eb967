"""Models that can be trained a batch at a time, behind one protocol. Only their arrays ever leave a site."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.adapters.pytorch import TorchModel
from peerfuse.experts.expert import Expert, ModelFailure

State = dict[str, Array]
OPTIMISER = "optimiser."  # marks the arrays that training needs and predicting doesn't


class Trainable(Protocol):
    """`y` holds numbers, or indices into the swarm's classes. `outputs` gives one column, or class probabilities."""

    model: Any
    learned: list[str]  # the arrays that gradients move, and not the running statistics or counters

    def state(self) -> State: ...

    def load(self, state: State) -> None: ...

    def step(self, x: Array, y: Array) -> None: ...

    def outputs(self, x: Array) -> Array: ...

    def export(self) -> tuple[dict[str, Any], State]: ...


def trainable(expert: Expert, width: int, classes: Sequence[str], rate: float, seed: int) -> Trainable:
    """A fresh copy, so that training never changes the model that the site predicts with."""
    model = expert.model
    if isinstance(model, TorchModel):
        if sorted(expert.classes) != sorted(classes):
            raise ModelFailure(
                f"its module has {model.outputs} outputs, which are not the swarm's {len(classes)} classes"
            )
        return TorchTrainer(model.copy(), [expert.classes.index(name) for name in classes], rate)
    if type(model).__name__ in ("SGDClassifier", "SGDRegressor", "MLPClassifier", "MLPRegressor"):
        return SklearnTrainer(model, width, len(classes), seed)
    raise ModelFailure(
        f"a {type(model).__name__} can't be trained here; use scikit-learn's SGD or MLP, or a PyTorch module"
    )


class SklearnTrainer:
    def __init__(self, architecture: Any, width: int, classes: int, seed: int) -> None:
        from sklearn.base import clone

        self.model, self._classes = clone(architecture).set_params(random_state=seed, early_stopping=False), classes
        options = {"classes": np.arange(classes)} if classes else {}
        self.model.partial_fit(np.zeros((1, width)), np.zeros(1, int), **options)  # this makes its arrays
        self._deep = hasattr(self.model, "coefs_")
        self.learned = list(self.export()[1])

    def _layers(self) -> list[tuple[Array, Array]]:
        if self._deep:
            return list(zip(self.model.coefs_, self.model.intercepts_, strict=True))
        return [(np.atleast_2d(self.model.coef_).T, self.model.intercept_)]

    def state(self) -> State:
        state = {f"{OPTIMISER}t": np.array(int(self.model.t_))}
        for index, (weights, bias) in enumerate(self._layers()):
            state |= {f"weights{index}": weights.copy(), f"bias{index}": bias.copy()}
        return state

    def load(self, state: State) -> None:
        self.model.t_ = type(self.model.t_)(state[f"{OPTIMISER}t"])
        for index, (weights, bias) in enumerate(self._layers()):
            weights[:], bias[:] = state[f"weights{index}"], state[f"bias{index}"]

    def step(self, x: Array, y: Array) -> None:
        self.model.partial_fit(x, y)

    def outputs(self, x: Array) -> Array:
        details, arrays = self.export()
        return run_layers(x, arrays, details["activation"], details["output"])

    def export(self) -> tuple[dict[str, Any], State]:
        output = "identity" if not self._classes else "softmax" if self._deep and self._classes > 2 else "logistic"
        arrays = {name: array for name, array in self.state().items() if not name.startswith(OPTIMISER)}
        return {"activation": getattr(self.model, "activation", "identity"), "output": output}, arrays


def run_layers(x: Array, arrays: State, activation: str, output: str) -> Array:
    """What scikit-learn's SGD and MLP models compute, from their arrays alone."""
    from scipy.special import expit, log_expit, softmax

    inner: Any = {"identity": np.asarray, "logistic": expit, "tanh": np.tanh, "relu": lambda v: np.maximum(v, 0)}[
        activation
    ]
    for index in range(len(arrays) // 2):
        x = (inner(x) if index else x) @ arrays[f"weights{index}"] + arrays[f"bias{index}"]
    if output == "logistic":  # one class against the rest, each
        x = log_expit(np.hstack([-x, x]) if x.shape[1] == 1 else x)
    return x if output == "identity" else np.asarray(softmax(x, axis=1))


class TorchTrainer:
    """Adam. Its moments are part of the state, so a model that goes round a ring trains as it would in one place."""

    def __init__(self, model: TorchModel, places: list[int], rate: float) -> None:
        import torch

        self.model, self._places = model, np.array(places, np.int64)
        self._parameters = {name: p for name, p in model.module.named_parameters() if p.requires_grad}
        self.learned = list(self._parameters)
        self._adam = torch.optim.Adam(self._parameters.values(), lr=rate)
        for p in self._parameters.values():
            self._adam.state[p] = {
                "step": torch.tensor(0.0),
                "exp_avg": torch.zeros_like(p),
                "exp_avg_sq": torch.zeros_like(p),
            }

    def _tensors(self) -> dict[str, Any]:
        """BatchNorm's running statistics and its integer counter are in the state dictionary too."""
        moments = {
            f"{OPTIMISER}{name}.{key}": t
            for name, p in self._parameters.items()
            for key, t in self._adam.state[p].items()
        }
        return dict(self.model.module.state_dict()) | moments

    def state(self) -> State:
        return {name: tensor.detach().numpy().copy() for name, tensor in self._tensors().items()}

    def load(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor.detach().numpy()[...] = state[name]

    def step(self, x: Array, y: Array) -> None:
        import torch

        module = self.model.module.train(len(x) > 1)  # BatchNorm can't train on one row
        out = module(self.model.tensor(x)).reshape(len(x), -1)
        if len(self._places):
            out = out if self.model.gives_logits else out.clamp_min(1e-30).log()
            loss = torch.nn.functional.cross_entropy(out, torch.tensor(self._places[y]))
        else:
            loss = torch.nn.functional.mse_loss(out[:, 0], torch.tensor(y, dtype=out.dtype))
        self._adam.zero_grad()
        loss.backward()
        self._adam.step()

    def outputs(self, x: Array) -> Array:
        return self.model.run(x)[:, self._places] if len(self._places) else self.model.run(x)

    def export(self) -> tuple[dict[str, Any], State]:
        arrays = {f"parameter.{name}": array for name, array in self.state().items() if not name.startswith(OPTIMISER)}
        return {"places": self._places.tolist()}, arrays | {"onnx": np.frombuffer(self.model.to_onnx(), np.uint8)}
