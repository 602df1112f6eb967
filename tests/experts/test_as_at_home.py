"""A swarm of one gives the model's own answer, or refuses and names the column or the setting. Nothing else passes."""

import itertools
import os
import re
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import InMemory
from libraries import LIBRARIES, own_step, table, torch_file, xgboost_booster, xgboost_class, xgboost_file

from peerfuse import NoQuorum, PeerfuseError, Site
from peerfuse.experts.site import load_site
from peerfuse.tables.files.read import read_table
from peerfuse.tables.rows import Rows

WAYS = ("frame", "csv", "parquet", "xlsx")
SEEDS = int(os.environ.get("PEERFUSE_SEEDS", "1"))  # for a longer search


def saved(frame, way, path):
    """What a workbook can't hold goes in as text, as it would from a careful user."""
    if way == "frame":
        return frame
    path = path.with_suffix(f".{way}")
    if way == "xlsx":
        frame.astype({name: str for name in ("large", "moment") if name in frame}).to_excel(path, index=False)
    else:
        getattr(frame, f"to_{way}")(path, index=False)
    return path


def outcomes(make, columns, classifies, seed, folder, data_ways):
    """For each way in, "equal" or "refused"; anything else fails the test."""
    draws = np.random.default_rng(seed)
    x, y = table(columns, 96, draws)
    y = (y > y.median()).astype(int) if classifies else y
    with warnings.catch_warnings(action="ignore"):
        fitted = make(x, y, folder)

    asked = table(columns, 12, draws)[0]
    expected = np.asarray(fitted.at_home(asked))
    shuffled = asked[list(draws.permutation(list(asked)))].assign(note="not an input")
    questions = {}
    for way, one in itertools.product(WAYS, (False, True)):
        index = draws.integers(12, size=1) if one else np.arange(12)
        source = saved(shuffled.iloc[index], way, folder / "asked")
        questions[way, one] = index, Rows.of(source if way == "frame" else read_table(source))

    for data_way in data_ways:
        data = data_way and saved(x.assign(y=y), data_way, folder / "own")
        site = Site(fitted.model, train_data=data, features=list(x) if make is torch_file else None)
        try:
            swarm = InMemory({"only": site}, "y")
        except PeerfuseError as error:
            yield from [_refusal(str(error), columns)] * len(questions)
            continue
        for question, (index, rows) in questions.items():
            where = f"{make.__name__}, {columns}, seed {seed}, data as {data_way}, asked as {question}"
            yield _outcome(swarm, rows.select(list(asked)), expected[index], columns, where)


def _outcome(swarm, rows, expected, columns, where):
    try:
        answer = swarm.predict(rows, rule="mean")
    except NoQuorum as error:
        return _refusal(error.missing["only"], columns)
    said = answer["proba"][:, 1] if "proba" in answer else answer["mean"]
    given = ~np.isnan(said)
    np.testing.assert_allclose(said[given], expected[given], rtol=1e-4, atol=1e-4, err_msg=where)
    return "equal" if given.all() else _refusal(swarm.sites["only"].expert.vote(rows).why, columns)


def _refusal(reason, columns):
    assert re.search("`types`|`categories`", reason) and any(repr(name) in reason for name in columns), reason
    return "refused"


def keeps_its_schema(make):
    if make in (xgboost_class, xgboost_booster, xgboost_file):
        return hasattr(pytest.importorskip("xgboost").Booster, "get_categories")
    return make is not own_step


def cases():
    for make in LIBRARIES:
        yield pytest.param(make, id=make.__name__, marks=[pytest.mark.torch] if make is torch_file else [])


@pytest.mark.slow
@pytest.mark.parametrize("make", list(cases()))
def test_every_library_type_and_way_in(make, tmp_path_factory):
    if make is torch_file:
        pytest.importorskip("torch")
    counts = Counter()
    for seed in range(SEEDS):
        order = np.random.default_rng(seed).permutation(LIBRARIES[make]).tolist()
        size = 3 if keeps_its_schema(make) else 1  # or one refusal would hide the other columns
        for start in range(0, len(order), size):
            folder, classifies = tmp_path_factory.mktemp("case"), (seed + start) % 2 == 1
            counts.update(outcomes(make, order[start : start + size], classifies, seed, folder, (None, *WAYS)))
    print(make.__name__, dict(counts))
    assert counts["equal"] > 3 * counts["refused"]
    assert not (counts["refused"] and keeps_its_schema(make))


def test_a_pipeline_of_every_type_from_a_csv_file_with_no_data(tmp_path):
    make = next(iter(LIBRARIES))
    assert set(outcomes(make, LIBRARIES[make], False, 0, tmp_path, [None])) == {"equal"}


def test_settings_settle_what_a_model_s_own_step_hides(tmp_path):
    x, y = table(["grade", "digits", "moment", "blank_word"], 96, np.random.default_rng(0))
    fitted = own_step(x, y, tmp_path)
    site = Site(
        fitted.model,
        types={"digits": "text", "Moment": "datetime[Europe/Paris]", "blank_word": "text"},
        categories={"grade": ["low", "mid", "high", "top"]},
    )
    in_utc = x.assign(moment=pd.to_datetime(x.moment, utc=True))
    vote = load_site("a", site).expert.vote(Rows.of(read_table(saved(in_utc, "csv", tmp_path / "asked"))))
    np.testing.assert_allclose(vote.values[:, 0], fitted.at_home(x))
