"""A PyTorch classifier. In a site's settings: model = "torch_model:Classifier"."""

import os

import torch


def network():
    return torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))


class Classifier:
    feature_names_in_ = ("age", "chol")  # the columns that it gets, in this order
    classes_ = ("well", "ill")  # the label of each output

    def __init__(self):
        self.network = network().eval()
        self.network.load_state_dict(torch.load(os.environ.get("WEIGHTS", "weights.pt"), weights_only=True))

    def predict_proba(self, rows):
        with torch.no_grad():
            return self.network(torch.tensor(rows.to_numpy(), dtype=torch.float32)).softmax(dim=1).numpy()
