"""The one reading of a site's table, whatever it comes as, and the count of its rows in each job."""

import numpy as np
import pandas as pd
import pytest
from distilling import distil
from helpers import InMemory
from lending import dealt, description, glm, lending, saved
from sklearn.linear_model import LinearRegression, SGDRegressor

from peerfuse import InputError, Site
from peerfuse.experts.site import load_site
from peerfuse.jobs.evaluate.job import SCORE, ScoreOptions
from peerfuse.jobs.train.job import TRAIN_START
from peerfuse.jobs.train.stages import Recipe, StartOptions
from peerfuse.tables.counts import RowCount


def visits(seed, count=150, gaps=0.04):
    draws = np.random.default_rng(seed)
    days = pd.to_timedelta(draws.integers(0, 700, count), "D")
    table = pd.DataFrame(
        {
            "age": pd.array(draws.integers(20, 90, count), "Int64"),
            "mass": draws.normal(75, 12, count).round(1),
            "smokes": pd.array(draws.random(count) < 0.4, "boolean"),
            "ward": draws.choice(["north", "süd", "007"], count),
            "seen": pd.Timestamp("2023-01-01") + days,
            "sent": pd.Timestamp("2023-01-01", tz="UTC") + days[::-1] + pd.Timedelta(90, "min"),
            "stay": pd.to_timedelta(draws.integers(1, 200, count), "h"),
        }
    )
    table["y"] = (days.days / 100 + (table.ward == "007") + draws.normal(size=count)).round(3)
    return table.mask(draws.random(table.shape) < gaps)


def read(data, model=None, **settings):
    return load_site("a", Site(model, train_data=data, **settings), "y")


def from_text(folder, text, **settings):
    (folder / "t.csv").write_text(text)
    return read(folder / "t.csv", **settings)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_a_table_gives_the_same_describe_glm_and_forest_from_a_dataframe_csv_and_parquet(seed, tmp_path):
    def results(tables):
        swarm = lending(tables)
        forest = distil(swarm, "forest", use_labels=True) if seed else None
        return description(swarm), glm(swarm).summary(), forest.predict(visits(9)) if forest else []

    tables = dealt(visits(seed))
    described, estimates, predictions = results(tables)
    for suffix in (".csv", ".parquet"):
        others = results(saved(tables, tmp_path, suffix))
        pd.testing.assert_frame_equal(others[0], described)
        pd.testing.assert_frame_equal(others[1], estimates)
        np.testing.assert_allclose(others[2], predictions)


def test_describe_gives_durations_and_zones():
    table = visits(0, gaps=0).assign(sent=lambda own: own.sent.dt.tz_convert("Europe/Paris"))
    got = description(lending(dealt(table)))["50%"]
    assert got["stay"] == table.stay.median()
    assert str(got["sent"]) == str(table.sent.median())


@pytest.mark.parametrize("seed", range(3))
def test_rows_used_and_rows_left_out_add_up(seed):
    table = visits(seed, gaps=0.08 * seed)
    count = RowCount(**glm(lending(dealt(table))).info["details"]["row_count"])
    assert (count.had, count.used) == (len(table), len(table.dropna()))
    assert count.left_out.get("no target", 0) == table.y.isna().sum()


def test_train_and_score_count_their_rows_and_a_site_with_no_model_can_score():
    table = visits(0, 300, gaps=0.1)[["mass", "y"]]
    sites = {name: Site(SGDRegressor(), train_data=own) for name, own in zip("abc", dealt(table), strict=True)}
    count = InMemory(sites, "y").ask(TRAIN_START, StartOptions(recipe=Recipe(scheme="ring"))).row_count
    assert (count.had, count.used) == (300, len(table.dropna()))

    model, lender = glm(lending(dealt(table))), Site(None, train_data=table, holdout_data=table)
    scores = InMemory({"a": lender}, "y").ask(SCORE, ScoreOptions(model=model.stored)).sites["a"]
    assert scores.fusion.values["error"] == pytest.approx(np.nanmean((model.predict(table) - table.y) ** 2) ** 0.5)
    assert (scores.row_count.had, scores.row_count.used) == (300, len(table.dropna()))


def test_the_table_has_every_row_and_column_whatever_the_model_takes():
    table = visits(0)
    whole = table.dropna()
    site = read(
        table, LinearRegression().fit(whole[["mass"]], whole.y), rename={"ward": "unit"}, na_values={"ward": ["007"]}
    )
    assert (site.table.features, len(site.train.rows)) == (("mass",), table.y.count())
    got, expected = site.table.rows.frame(), table.assign(unit=table.ward.replace("007", np.nan)).drop(columns="ward")
    assert got.count().to_dict() == expected.count().to_dict()


def test_a_model_that_takes_dates_either_way_has_them_as_dates_and_one_that_needs_words_as_words(tmp_path):
    class Either:
        def predict(self, rows):
            return pd.to_datetime(rows.seen).dt.month.to_numpy(float)

    class Words:
        def predict(self, rows):
            return rows.seen.str[5:7].to_numpy(float)

    text = "seen,y\n2024-03-09,3\n2024-04-09,4\n"
    kinds = [from_text(tmp_path, text, model=model).table.rows.column("seen").kind for model in (Either(), Words())]
    assert kinds == ["datetime", "label"]


@pytest.mark.parametrize(
    ("cells", "expected", "remark"),
    [
        (["1", "0", "pending"], [1, 0, np.nan], "text where a number belongs"),
        (["kg", "1.5", "2.5"], [np.nan, 1.5, 2.5], "text where a number belongs"),
        (["$1929.53", '"$1,000.00"', "-$3"], [1929.53, 1000, -3], "without the sign $"),
        ([*map(str, range(30)), *["<1"] * 9], [*range(30), *[np.nan] * 9], "text where a number belongs"),
    ],
)
def test_a_bad_cell_costs_its_row_in_a_target_as_in_a_feature(cells, expected, remark, tmp_path):
    site = from_text(tmp_path, "x,y\n" + "".join(f"{cell},{cell}\n" for cell in cells))
    np.testing.assert_array_equal(site.table.rows.values.T, [expected, expected])
    assert [remark in warning for warning in site.warnings] == [True, True]


@pytest.mark.parametrize(
    ("cells", "remark"),
    [(["None", "Light"], "'None', which counts as a gap"), (["1", "2", "4a"], "read as categories")],
)
def test_what_is_in_doubt_is_reported_until_a_setting_settles_it(cells, remark, tmp_path):
    text = "x,y\n" + "".join(f"{cell},1.5\n" for cell in cells * 5)
    assert remark in from_text(tmp_path, text).warnings[0]
    settled = from_text(tmp_path, text, categories={"x": cells})
    assert (settled.warnings, settled.table.rows.words("x").tolist()) == ((), cells * 5)


def test_a_site_s_day_first_dates_are_read_together_and_a_short_year_is_not_guessed():
    table = pd.DataFrame({"x": ["03/04/2024", "25/04/2024"], "y": [1.5, 2.5]})
    assert read(table).table.rows.frame().x[0] == pd.Timestamp("2024-04-03")
    assert "write dates as" in read(table.assign(x=["03/04/24", "25/04/24"])).warnings[0]


def test_na_values_for_all_columns_spare_a_class():
    table = pd.DataFrame({"x": [0, 2, 3], "y": [0, 1, 0]})
    assert read(table, na_values=[0], labels={0: "well", 1: "ill"}).train.y.tolist() == ["well", "ill", "well"]


def test_a_site_whose_target_is_words_is_the_one_that_is_blamed():
    tables = dealt(visits(0, gaps=0))
    tables[0] = tables[0].assign(y=tables[0].y.astype(str) + " mg", mass="heavy")
    swarm = lending([*tables, visits(1)])
    assert list(swarm.facts.excluded) == ["s0"]
    assert "holds words at s0," in lending([tables[0].assign(y=1.5), *tables[1:]]).survey.warnings[0]


def test_a_setting_that_names_no_column_is_a_slip():
    with pytest.raises(InputError, match="`types` names 'wart'"):
        read(visits(0), types={"wart": "text"})
    assert "`na_values` names 'wart'" in read(visits(0), na_values={"wart": [0]}).warnings[0]


def test_dates_with_a_month_s_name_are_no_free_text_and_a_refused_row_leaves_them_dates():
    class Finite:
        def predict(self, rows):
            return np.asarray_chkfinite(rows.x) + pd.to_datetime(rows.seen).dt.day

    seen = pd.date_range("2024-01-01", periods=20).strftime("%d %b %Y")
    table = pd.DataFrame({"x": [np.nan, *range(19)], "seen": seen, "y": 1.5})
    assert read(table, Finite()).table.rows.column("seen").kind == "datetime"
