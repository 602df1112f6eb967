"""A model behind an HTTP service. In a site's settings: model = "remote_model:RemoteModel"."""

import json
import os
import urllib.request

import numpy as np


class RemoteModel:
    """Posts {"rows": [{column: value}, ...]} to MODEL_URL, and expects {"mean": [...], "std": [...]}."""

    def predict(self, rows, return_std=False):
        body = f'{{"rows": {rows.to_json(orient="records", double_precision=15)}}}'.encode()
        request = urllib.request.Request(os.environ["MODEL_URL"], body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=30) as response:  # a time-out frees the agent's thread
            answer = json.load(response)
        mean, std = np.array(answer["mean"], float), np.array(answer["std"], float)
        return (mean, std) if return_std else mean
