"""Where a site's types come from, what it does when they stay in doubt, and inputs that are not tables."""

import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, InMemory
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from peerfuse import LocalSwarm, Site
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.site import load_site
from peerfuse.tables.files.read import read_table
from peerfuse.tables.rows import Rows


class Lookup:
    """A black box that says 0 for what it doesn't know."""

    def __init__(self, effects):
        self.effects = effects

    def predict(self, rows):
        return np.array([self.effects.get(value, 0) for value in rows.iloc[:, 0]], float)


class Codes:
    def predict(self, rows):
        return rows.grade.cat.codes.to_numpy(float)


def csv(folder, text, name="t.csv"):
    (folder / name).write_text(text)
    return folder / name


def vote(site, rows):
    return load_site("a", site, "y").expert.vote(Rows.of(rows))


@pytest.mark.parametrize("known", [["11", "12"], [11, 12], ["None", "NA"], ["TRUE", "FALSE"], [" a", " b"]], ids=str)
def test_a_site_s_own_file_is_read_as_its_black_box_heeds_it(known, tmp_path):
    data = csv(tmp_path, "x,y\n" + f"{known[0]},5\n{known[1]},7\n" * 10)
    site = Site(Lookup(dict(zip(known, [5, 7], strict=True))), train_data=data)
    assert vote(site, Rows.of(read_table(data))).values[:2, 0].tolist() == [5, 7]


def test_stray_spaces_and_loose_accents_in_a_site_s_data_change_nothing():
    x = pd.DataFrame({"x": ["café", "thé"] * 10})
    untidy = x.assign(x=[unicodedata.normalize("NFD", word) + " " for word in x.x], y=[5, 7] * 10)
    encoded = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(1e-9)).fit(x, untidy.y)
    for model in (encoded, Lookup({"café": 5, "thé": 7})):
        site = load_site("a", Site(model, train_data=untidy), "y")
        assert list(site.train.rows.words("x")) == list(x.x)
        np.testing.assert_allclose(site.expert.vote(Rows.of(x)).values[:, 0], untidy.y)


def test_a_cell_that_stays_in_doubt_loses_its_row_and_names_the_setting(tmp_path):
    class Both(Lookup):
        def predict(self, rows):
            return np.where(rows.x.isna(), -1, super().predict(rows))

    asked = read_table(csv(tmp_path, "x\nNA\nMild\n"))
    said = vote(Site(Both({"NA": 5, "Mild": 7})), asked)
    assert said.ok.tolist() == [False, True] and "'NA' in the column 'x'" in said.why and "`types`" in said.why
    assert vote(Site(Both({"NA": 5}), types={"x": "text"}), asked).values[0, 0] == 5
    assert vote(Site(Both({"NA": 5}), na_values=["NA"]), asked).values[0, 0] == -1


def test_a_step_that_compares_numbers_needs_no_setting(tmp_path):
    x = pd.DataFrame({"x": [1, 2] * 5})
    model = make_pipeline(FunctionTransformer(lambda rows: rows == 1), Ridge()).fit(x, x.x)
    np.testing.assert_allclose(
        vote(Site(model), read_table(csv(tmp_path, "x\n1\n2\n"))).values[:, 0], model.predict(x[:2])
    )


def test_the_order_of_a_category_is_never_guessed():
    asked = pd.DataFrame({"grade": ["low", "high"]})
    unlisted = vote(Site(Codes(), types={"grade": "category"}), asked)
    assert not unlisted.ok.any() and "`categories`" in unlisted.why
    assert vote(Site(Codes(), categories={"grade": ["low", "mid", "high"]}), asked).values[:, 0].tolist() == [0, 2]
    with pytest.raises(ValueError, match="`categories`"):
        vote(Site(Codes(), train_data=asked.assign(y=[0, 2])), asked)


def test_a_model_that_is_worse_than_a_constant_is_named_and_a_fill_value_is_not_its_fault():
    x = pd.DataFrame({"x": np.linspace(-1, 1, 40)})
    model, data = Ridge(1e-9).fit(x, x.x), x.assign(y=x.x + np.resize([0.1, -0.1], 40))
    assert "worse than a constant" in load_site("a", Site(model, holdout_data=x.assign(y=-x.x))).warnings[0]

    site = load_site("a", Site(model, holdout_data=data.assign(y=data.y.mask(x.index == 3, 999999))))
    assert site.error == pytest.approx(0.01) and len(site.warnings) == 1 and "fill value" in site.warnings[0]


@pytest.mark.parametrize(
    ("y", "labels", "expected"), [([1, 0], None, [1.0, 0.0]), ([1, 0], {0: "well"}, ["1", "well"])]
)
def test_a_site_may_lend_only_its_rows(y, labels, expected):
    site = load_site("a", Site(None, train_data=pd.DataFrame({"x": [1, 2], "y": y}), labels=labels), "y")
    assert site.train.y.tolist() == expected and site.expert.inputs.columns == ("x",)
    with pytest.raises(ModelFailure, match="it has no model"):
        site.expert.vote(site.train.rows)


MEMOS = ["stolen card", "stolen wallet", "coffee shop", "None", "rent paid", "book shop"]


def test_texts_reach_a_pipeline_and_a_black_box_as_a_list(tmp_path):
    class Lengths:
        def predict(self, texts):
            return np.array([len(text) for text in texts], float)

    model = make_pipeline(TfidfVectorizer(), Ridge()).fit(MEMOS, np.arange(6))
    frame = pd.DataFrame({"memo": MEMOS})
    for each in (model, Lengths()):
        for asked in (MEMOS, MEMOS[:1], frame, frame[:1]):
            np.testing.assert_allclose(vote(Site(each), asked).values[:, 0], each.predict(MEMOS[: len(asked)]))

    site = load_site("a", Site(model, train_data=csv(tmp_path, frame.assign(y=1).to_csv(index=False))), "y")
    assert list(site.train.rows.words("memo")) == MEMOS and site.expert.inputs.measurable == ()


class Corner:
    def predict(self, images):
        return images[:, 0, 1, 2]


def test_arrays_keep_their_shape_and_another_order_of_axes_is_refused():
    images = np.random.default_rng(0).random((6, 2, 4, 5))
    for site in (Site(Corner(), shape=(2, 4, 5)), Site(Corner(), train_data=(images, np.arange(6)))):
        assert load_site("a", site).expert.inputs.measurable == ()
        for asked in (images, images.reshape(6, -1)):
            np.testing.assert_array_equal(vote(site, asked).values[:, 0], images[:, 0, 1, 2])
        with pytest.raises(ModelFailure, match="shape"):
            vote(site, images.transpose(0, 2, 3, 1))


def test_sites_that_spell_a_column_differently_share_it():
    x = pd.DataFrame({"dose": np.arange(9.0), "Age": np.arange(9.0) % 3})
    spellings = {"a": x, "b": x.rename(columns=str.upper)}
    sites = {name: Site(Ridge().fit(own, x.dose), train_data=x.assign(y=x.dose)) for name, own in spellings.items()}
    swarm = InMemory(sites, "y")
    assert len(swarm.facts.columns) == 2
    np.testing.assert_allclose(swarm.predict(x, rule="support")["mean"], Ridge().fit(x, x.dose).predict(x))


@pytest.mark.slow
def test_the_example_of_three_text_pipelines():
    said = subprocess.check_output([sys.executable, ROOT / "examples/texts.py"], text=True)
    assert [line.split()[1] for line in said.splitlines()[1:3]] == ["fraud", "fine"]


@pytest.mark.slow
def test_three_text_pipelines_in_their_own_processes():
    labels = np.array(["fraud", "fraud", "fine", "fine", "fine", "fine"])
    models = [make_pipeline(TfidfVectorizer(), LogisticRegression(C=c)).fit(MEMOS, labels) for c in (1, 10, 100)]
    sites = {
        f"s{n}": Site(model, train_data=(MEMOS, labels), holdout_data=(MEMOS, labels)) for n, model in enumerate(models)
    }
    with LocalSwarm(sites) as swarm:
        assert list(swarm.predict(MEMOS[:3]).prediction) == list(labels[:3])
        proba = swarm.predict(MEMOS, "mean").proba
    np.testing.assert_allclose(proba, np.mean([model.predict_proba(MEMOS) for model in models], axis=0))


def test_a_slow_black_box_is_asked_little_at_start_up(tmp_path):
    class Counted:
        calls = 0
        feature_names_in_ = tuple("abcdefgh")

        def predict(self, rows, return_std=False):
            self.calls += 1
            return np.asarray(rows, float).sum(axis=1), np.ones(len(rows))

    table = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (50, 9)), columns=list("abcdefghy"))
    load_site("a", Site(alone := Counted()))
    load_site("a", Site(with_data := Counted(), train_data=csv(tmp_path, table.to_csv(index=False))))
    assert alone.calls == 0
    assert with_data.calls <= 6  # of which one is to see that it beats a constant
