"""describe, against pandas on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import InMemory

from peerfuse import NoQuorum, Site
from peerfuse.fusion.pooled.quantiles import LEVELS
from peerfuse.fusion.runtime.packing import pack
from peerfuse.jobs.describe.ask import QUANTILES, as_frame
from peerfuse.jobs.describe.job import DESCRIBE, DescribeOptions
from peerfuse.jobs.describe.report import description_page


def patients(seed, count=120):
    draws = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": draws.integers(20, 90, count),
            "mass": np.where(draws.random(count) < 0.1, np.nan, draws.normal(75, 12, count)),
            "stamp": 1.7e12 + draws.normal(size=count),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(draws.integers(0, 300, count), "D"),
            "ward": draws.choice(["north", "süd", "<b>east"], count, p=[0.6, 0.3, 0.1]),
            "y": draws.choice(["ill", "well"], count),
        }
    )


def described(tables, masked=False, **sites):
    lenders = {f"s{index}": Site(None, train_data=table) for index, table in enumerate(tables)}
    return InMemory(lenders | sites, "y", masked=masked).ask(DESCRIBE, DescribeOptions(target="y"))


@pytest.mark.parametrize("masked", [False, True])
def test_the_figures_are_those_of_the_pooled_rows(masked):
    tables = [patients(seed) for seed in range(3)]
    got, pooled = as_frame(described(tables, masked)), pd.concat(tables)

    assert list(got.index) == list(pooled.columns)
    assert got["count"].to_dict() == pooled.count().to_dict()
    assert got.gaps.to_dict() == pooled.isna().sum().to_dict()
    figures = ["mean", "std", *QUANTILES]
    expected = pooled.describe(percentiles=[0.05, 0.25, 0.5, 0.75, 0.95])
    for name, slack in {"age": 1e-9, "mass": 1e-5, "stamp": 1e-3}.items():
        np.testing.assert_allclose(got.loc[name, figures].astype(float), expected[name][figures], 0, slack)
    assert abs(got.loc["seen", "50%"] - pooled.seen.median()) < pd.Timedelta(10, "s")
    for name in ("ward", "y"):
        assert got.shares[name] == pytest.approx(pooled[name].value_counts(normalize=True).to_dict())
    assert not any(got.out_of_line)


def test_what_rests_on_under_five_rows_is_withheld():
    tables = [patients(seed, 20).assign(dose=np.nan) for seed in range(3)]
    for table in tables:
        table.loc[:1, "ward"] = "two at each"
        table.loc[2, ["ward", "dose"]] = "one at each", 7.5
    description = described(tables)
    got = as_frame(description)

    assert got.shares["ward"]["two at each"] == pytest.approx(0.1, abs=0.02)
    assert b"one at each" not in pack(description)
    assert got.loc["dose", ["count", "mean", "50%"]].isna().all()
    assert got.loc["age", QUANTILES].isna().tolist() == [True, False, False, False, True]


def test_common_words_are_found_among_thousands_of_rare_ones():
    tables = [patients(seed, 2000).assign(ward=[f"{seed} {row}" for row in range(2000)]) for seed in range(3)]
    for table in tables:
        table.loc[:19, "ward"] = "common"
    assert as_frame(described(tables)).shares["ward"] == {"common": 0.01}


@pytest.mark.parametrize("masked", [False, True])
def test_the_site_and_column_that_are_out_of_line_are_named(masked):
    tables = [patients(seed).assign(town=f"town {seed}") for seed in range(5)]
    tables[0]["mass"] *= 1000
    tables[1]["ward"] = tables[1].ward.str.upper()
    tables[2].loc[:90, "stamp"] = np.nan
    tables[3].loc[:3, "age"] = 999999
    description = described(tables, masked)

    named = {(site, column) for site, column, _ in description.oddities}
    assert named == {("s0", "mass"), ("s1", "ward"), ("s2", "stamp"), ("s3", "age")}
    assert as_frame(description).loc["age", "mean"] == pytest.approx(pd.concat(tables).age.mean())

    page = description_page(description, "<i>wards")
    assert "Out of line: s0, s1, s2, s3." in page and "<b>" not in page and "<i>" not in page


def test_only_sites_that_allow_it_count_and_masks_need_three_for_each_column():
    tables = [patients(0).assign(dose=1.5), patients(1).assign(dose=2.5), patients(2)]
    shy = Site(None, train_data=patients(3), allow=["predict"])
    description = described(tables, True, shy=shy)

    assert description.absent == {"shy": "it doesn't allow describe"}
    assert as_frame(description).loc["age", "count"] == 360
    assert as_frame(description).loc["dose", ["count", "mean"]].isna().all()
    assert as_frame(described(tables)).loc["dose", "mean"] == 2
    with pytest.raises(NoQuorum):
        described(tables[:2], True, shy=shy)


def test_quantiles_are_right_in_a_long_tail_and_the_commonest_of_many_values_come_first():
    draws = np.random.default_rng(0)
    table = pd.DataFrame({"titre": draws.lognormal(0, 5, 30_000), "code": draws.integers(0, 2000, 30_000)})
    table = table.assign(code="C" + table.code.astype(str), y=1.5)
    got = as_frame(described([table[part::3] for part in range(3)]))

    np.testing.assert_allclose(got.loc["titre", QUANTILES].astype(float), table.titre.quantile(LEVELS))
    np.testing.assert_allclose(list(got.shares["code"].values()), table.code.value_counts(normalize=True)[:128])
