"""One row's prediction, shared out among its columns."""

import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS

import peerfuse
from peerfuse import InputError
from peerfuse.client.explain import contributions
from peerfuse.tables.rows import Rows

ROWS = pd.read_csv(FORMATS / "2/expected.csv", parse_dates=["day"], keep_default_na=False, na_values="")


def test_they_are_the_shapley_values_of_a_known_function():
    def predict(rows):
        a, b, c, _ = rows.values.T
        return (a * b + 2 * c)[:, None]

    found = contributions(
        predict, Rows.of(np.array([[3.0, 4, 5, 6]])), Rows.of(np.array([[0.0, 0, 0, 0], [0, 0, 2, 9]]))
    )
    np.testing.assert_allclose(found[:, 0], [2, 6, 6, 8, 0])


@pytest.mark.parametrize("name", ["blend", "classes", "counts", "glm", "kernel"])
def test_they_add_up_to_the_prediction(name):
    model = peerfuse.load(FORMATS / f"2/{name}.npz")
    answered = ROWS[model.answer(ROWS).answered]
    explained = model.explain(answered[:1], ROWS)
    assert list(explained.index) == ["baseline", *model.info["columns"]]
    np.testing.assert_allclose(explained.sum(), model.answer(answered[:1]).outputs[0])
    np.testing.assert_allclose(explained.loc["baseline"], model.answer(answered).outputs.mean(axis=0))


def test_a_row_with_a_mistake_or_several_rows_are_refused():
    model = peerfuse.load(FORMATS / "2/counts.npz")
    with pytest.raises(InputError, match="one row"):
        model.explain(ROWS, ROWS)
    with pytest.raises(InputError, match="can't take this row"):
        model.explain(ROWS[:1].assign(price=np.inf), ROWS)
