import tracemalloc

import numpy as np
import pandas as pd
import pytest
from distilling import distil, lenders
from helpers import InMemory


@pytest.mark.slow
def test_many_categories_never_make_a_whole_matrix():
    draws, rows, levels = np.random.default_rng(0), 90_000, 200
    wards = draws.integers(0, levels, rows)
    table = pd.DataFrame({"ward": [f"w{ward:03}" for ward in wards], "y": wards + draws.normal(size=rows)})
    swarm = InMemory(lenders(table), "y", masked=True)

    tracemalloc.start()
    try:
        model = distil(swarm, "glm", use_labels=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 8 * rows * levels
    means = table.groupby("ward").y.mean().to_numpy()
    np.testing.assert_allclose(model.summary().estimate[1:], means[1:] - means[0], atol=1e-6)
