import numpy as np
import pandas as pd
import pytest
from helpers import InMemory
from sklearn.linear_model import LinearRegression

from peerfuse import InputError, Site
from peerfuse.experts.site import load_site


def visits(people=40, each=2):
    ids = np.repeat(np.arange(people), each)
    return pd.DataFrame({"Patient ID": ids, "dose": np.arange(len(ids)) / 7, "y": ids + 0.5})


def loaded(tmp_path, listed, table=None, **settings):
    (tmp_path / "out.csv").write_text(listed)
    site = Site(
        None, train_data=visits() if table is None else table, person="patient_id", opt_outs="out.csv", **settings
    )
    return load_site("north", site, "y", tmp_path)


def test_the_persons_column_is_no_feature(tmp_path):
    site = loaded(tmp_path, "patient_id\n")
    assert site.train.rows.names == ("dose",)
    assert site.train.people.tolist() == np.repeat(np.arange(40), 2).tolist()


@pytest.mark.parametrize(
    "listed", ["patient_id\n7\n", "\ufeffPatient ID;why\r\n\r\n007;asked\r\n", "patient_id\n7.0\n"]
)
def test_a_listed_person_leaves_with_some_others(tmp_path, listed):
    left = set(loaded(tmp_path, listed, min_count=6).train.y - 0.5)
    assert 7 not in left
    assert len(left) == 40 - 1 - 6


def test_no_two_lists_differ_by_one_person(tmp_path):
    lists = ["patient_id\n" + "".join(f"{each}\n" for each in range(count)) for count in range(6)]
    kept = [frozenset(loaded(tmp_path, listed).train.y) for listed in lists]
    assert min(len(a ^ b) for place, a in enumerate(kept) for b in kept[:place]) >= 5


def test_the_same_list_leaves_the_same_people_out(tmp_path):
    first, second = (loaded(tmp_path, "patient_id\n3\n").train.y.tolist() for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("listed", "table", "message"),
    [
        ("7\n", None, "first line of out.csv should be 'patient_id'"),
        ("name\n7\n", None, "has no column 'patient_id'"),
        ("patient_id\n", visits().drop(columns="Patient ID"), "train_data has no column 'patient_id'"),
        ("patient_id\n", visits().replace({"Patient ID": {3: np.nan}}), "has 2 rows with no 'Patient ID'"),
        ("patient_id\n1\n", visits(people=4), "too few people"),
    ],
)
def test_people_that_cannot_be_told_apart_are_refused(tmp_path, listed, table, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, listed, table)


def test_a_model_may_not_take_the_persons_column():
    model = LinearRegression().fit(visits()[["Patient ID", "dose"]], visits().y)
    with pytest.raises(InputError, match="fit it without that"):
        load_site("north", Site(model, train_data=visits(), person="Patient ID"), "y")


def test_a_job_goes_by_its_sites_largest_min_count():
    sites = {
        name: Site(None, train_data=visits(), min_count=count) for name, count in [("a", 3), ("b", 11), ("c", None)]
    }
    assert InMemory(sites, "y").facts.min_count == 11
