"""The set-up of Verma et al. §5: one small network, and its training data dealt out among sites."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.pytorch import TorchModel
from peerfuse.experts.expert import Expert
from peerfuse.experts.outputs.meaning import Meaning, interpreted
from peerfuse.experts.outputs.source import ONLY
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.experts.trainable import State, Trainable, trainable
from peerfuse.jobs.train.scaling import Scaling

CLASSES = tuple("0123456789")
BATCH, LEARNING_RATE = 32, 0.002


def cnn(seed: int) -> Any:
    """Two convolutions of 8 and 16 filters, 5×5, and two dense layers. It takes 784 pixels from 0 to 255."""
    try:
        import torch
    except ImportError:
        raise InputError(
            'the paper\'s network needs PyTorch: pip install "peerfuse[torch]", or use --data digits'
        ) from None
    nn = torch.nn
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    convolutions = [nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)), *convolutions, nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10)
    )
    network.register_forward_pre_hook(lambda _, inputs: inputs[0] / 255)
    return network


@dataclass(frozen=True)
class Images:
    """MNIST gets the paper's network and one pass. The small digits get a scikit-learn network and more passes."""

    x: Array
    y: Array
    test_x: Array
    test_y: Array

    @property
    def is_mnist(self) -> bool:
        return bool(self.x.shape[1] == 784)

    @property
    def epochs(self) -> int:
        return 1 if self.is_mnist else 10

    def architecture(self, seed: int) -> Any:
        return cnn(seed) if self.is_mnist else MLPClassifier(hidden_layer_sizes=(32,), learning_rate_init=0.01)

    def learner(self, seed: int) -> Trainable:
        model = self.architecture(seed)
        if self.is_mnist:
            model = interpreted(TorchModel(model, 784), Meaning(kind="logits", outputs=(ONLY,), classes=CLASSES))
        return trainable(Expert(model, "untrained", Inputs(), CLASSES), self.x.shape[1], CLASSES, LEARNING_RATE, seed)

    def train_alone(self, rows: Array, seed: int) -> Trainable:
        learner, draws = self.learner(seed), np.random.default_rng(seed)
        for _ in range(self.epochs):
            for batch in np.array_split(draws.permutation(rows), -(-len(rows) // BATCH)):
                learner.step(self.x[batch], self.y[batch].astype(int))
        return learner

    def accuracy(self, learner: Trainable, state: State | None = None, scaling: Scaling | None = None) -> float:
        x = (self.test_x - scaling.centres) / scaling.scales if scaling and scaling.scales else self.test_x
        if state is not None:
            learner.load(state)
        return float(np.mean(learner.outputs(x).argmax(axis=1) == self.test_y))

    def deal(self, sites: int, seed: int, three_digits: bool = False) -> tuple[list[Array], Array]:
        """Each site's rows, and a fiftieth (or at least 100) of all kinds that are kept for validation."""
        draws = np.random.default_rng(seed)
        validation, rows = np.split(draws.permutation(len(self.x)), [max(100, len(self.x) // 50)])
        home = (
            (self.y[rows] + draws.integers(0, 3, len(rows))) % sites if three_digits else np.arange(len(rows)) % sites
        )
        return [rows[home == site] for site in range(sites)], validation
