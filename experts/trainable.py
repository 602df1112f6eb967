"""Models that can be trained a batch at a time, behind one protocol. Only their arrays ever leave a site."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, Protocol, TypedDict

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import one_line
from peerfuse.experts.adapters.pytorch import TorchModel
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.onnx.convert import of_network
from peerfuse.experts.onnx.outputs import with_meaning
from peerfuse.experts.onnx.sandbox import shared_graph
from peerfuse.experts.outputs.meaning import Interpreted, Meaning, source_of
from peerfuse.tables.names import label

State = dict[str, Array]
OPTIMISER = "optimiser."  # marks the arrays that training needs and predicting doesn't


class Form(TypedDict):
    """What it takes, besides its arrays, to run a model: the first two for layers, or the last for a graph."""

    activation: NotRequired[str]
    output: NotRequired[str]
    places: NotRequired[list[int]]  # of the swarm's classes among its outputs


class Exported(NamedTuple):
    form: Form
    arrays: State


class Trainable(Protocol):
    """`y` holds numbers, or indices into the swarm's classes. `outputs` gives one column, or class probabilities."""

    model: Any
    learned: list[str]  # the arrays that gradients move, and not the running statistics or counters

    def state(self) -> State: ...

    def load(self, state: State) -> None: ...

    def step(self, x: Array, y: Array) -> None: ...

    def outputs(self, x: Array) -> Array: ...

    def export(self) -> Exported: ...

    def check_export(self, x: Array) -> None:
        """Raises ModelFailure unless the exported model answers these rows as the library's own does."""


def trainable(expert: Expert, width: int, classes: Sequence[str], rate: float, seed: int) -> Trainable:
    """A fresh copy, so that training never changes the model that the site predicts with."""
    model = expert.model
    if isinstance(network := source_of(model), TorchModel):
        if sorted(expert.classes) != sorted(classes) or model.meaning.kind == "label":
            raise ModelFailure(
                f"its module has {network.width} outputs, which are not the swarm's {len(classes)} classes"
            )
        return TorchTrainer(network.copy(), model.meaning, [expert.classes.index(name) for name in classes], rate)
    if type(model).__name__ in ("SGDClassifier", "SGDRegressor", "MLPClassifier", "MLPRegressor"):
        _refuse_options(model)
        return SklearnTrainer(model, width, classes, seed)
    if model is None:
        raise ModelFailure("it has no model")
    name = type(getattr(network, "native", network)).__name__
    raise ModelFailure(f"a {name} can't be trained here; use scikit-learn's SGD or MLP, or a PyTorch module")


def _refuse_options(model: Any) -> None:
    """Only weights and biases travel, and the saved model is those alone."""
    options = model.get_params()
    reasons = {
        "average": (options.get("average"), "the averaged weights are not the ones that are trained"),
        "loss": (options.get("loss") in ("poisson", "modified_huber"), "a saved model can't give its outputs"),
        "solver": (options.get("solver") == "lbfgs", "it can't learn a batch at a time"),
        "class_weight": (options.get("class_weight") == "balanced", "a batch doesn't show the balance; give a dict"),
    }
    for name, (is_set, why) in reasons.items():
        if is_set:
            raise ModelFailure(f"`train` can't carry {name}={options[name]!r}: {why}")


def _require_same(exported: Array, own: Array) -> None:
    if exported.shape != own.shape or not np.allclose(exported, own, rtol=1e-3, atol=1e-4 * (1 + np.abs(own).max())):
        raise ModelFailure("the exported model answers differently from the library's own; try its default options")


class SklearnTrainer:
    def __init__(self, architecture: Any, width: int, classes: Sequence[str], seed: int) -> None:
        from sklearn.base import clone

        self.model = clone(architecture).set_params(random_state=seed, early_stopping=False)
        self._classes = len(classes)
        if weights := getattr(self.model, "class_weight", None):  # it is trained on the classes' places
            if strangers := set(map(label, weights)) - set(classes):
                raise ModelFailure(f"its class_weight names {min(strangers)}, which is not a class of the swarm")
            self.model.set_params(class_weight={classes.index(label(name)): w for name, w in weights.items()})

        options = {"classes": np.arange(len(classes))} if classes else {}
        try:
            self.model.partial_fit(np.zeros((1, width)), np.zeros(1, int), **options)  # this makes its arrays
        except (ValueError, TypeError) as error:
            raise ModelFailure(f"training raised {one_line(error)}") from None
        self._deep = hasattr(self.model, "coefs_")
        self.learned = list(self.export().arrays)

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
        form, arrays = self.export()
        return run_layers(x, arrays, form["activation"], form["output"])

    def check_export(self, x: Array) -> None:
        outputs = self.outputs(x)
        if not self._classes:
            _require_same(outputs[:, 0], self.model.predict(x))
        elif self._deep:
            _require_same(outputs, self.model.predict_proba(x))
        else:  # the loss may give no probabilities, and far from the boundary the library's underflow
            named = outputs[np.arange(len(x)), self.model.predict(x)]
            _require_same(named, outputs.max(axis=1))

    def export(self) -> Exported:
        output = "identity" if not self._classes else "softmax" if self._deep and self._classes > 2 else "logistic"
        arrays = {name: array for name, array in self.state().items() if not name.startswith(OPTIMISER)}
        return Exported(Form(activation=getattr(self.model, "activation", "identity"), output=output), arrays)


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

    def __init__(self, model: TorchModel, meaning: Meaning, places: list[int], rate: float) -> None:
        import torch

        self.model, self._meaning, self._places = model, meaning, np.array(places, np.int64)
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
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in self._tensors().items()}

    def load(self, state: State) -> None:
        import torch

        for name, tensor in self._tensors().items():
            tensor.detach().copy_(torch.tensor(state[name]).reshape(tensor.shape))

    def step(self, x: Array, y: Array) -> None:
        import torch

        module = self.model.module.train(len(x) > 1)  # BatchNorm can't train on one row
        out = module(self.model.tensor(x)).reshape(len(x), -1)
        if len(self._places):
            gives_logits = self._meaning.kind == "logits"
            if out.shape[1] == 1:  # of the second class
                out = torch.cat([torch.zeros_like(out) if gives_logits else 1 - out, out], dim=1)
            out = out if gives_logits else out.clamp_min(1e-30).log()
            loss = torch.nn.functional.cross_entropy(out, torch.tensor(self._places[y], device=out.device))
        else:
            loss = torch.nn.functional.mse_loss(out[:, 0], torch.tensor(y, dtype=out.dtype, device=out.device))
        self._adam.zero_grad()
        loss.backward()
        self._adam.step()

    def outputs(self, x: Array) -> Array:
        values = Interpreted(self.model, self._meaning).values(x)
        return values[:, self._places] if len(self._places) else values

    def check_export(self, x: Array) -> None:
        try:
            said = shared_graph(self._graph(), classifies=len(self._places) > 0).values(x)
        except Exception as error:
            raise ModelFailure(f"its module can't be exported to ONNX ({one_line(error)})") from None
        _require_same(said, Interpreted(self.model, self._meaning).values(x))

    def _graph(self) -> bytes:
        return with_meaning(of_network(self.model), self._meaning)

    def export(self) -> Exported:
        arrays = {f"parameter.{name}": array for name, array in self.state().items() if not name.startswith(OPTIMISER)}
        graph = np.frombuffer(self._graph(), np.uint8)
        return Exported(Form(places=self._places.tolist()), arrays | {"onnx": graph})
