"""The penalised surrogate, against scikit-learn on the pooled rows."""

import io

import numpy as np
import pandas as pd
import pytest
from distilling import distil, lenders, shops
from helpers import InMemory, gaussians, regression_table, some_rows
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import peerfuse
from peerfuse import InputError, LocalSwarm, Site
from peerfuse.fusion.runtime.packing import parcel
from peerfuse.jobs.distill.job import AT_ONCE, AtOnceOptions
from peerfuse.jobs.distill.kernel.job import KernelOptions
from peerfuse.jobs.distill.penalised.words import hashed

TOPICS = {"card": ["card", "pin", "Swallowed"], "loan": ["loan", "rate", "Überweisung"], "fraud": ["stolen", "my card"]}


def wide(count, columns, sparse=False):
    """Columns that follow a few hidden ones; or independent ones, of which four matter."""
    draws = np.random.default_rng(0)
    hidden = draws.normal(size=(count, columns if sparse else 4))
    x = hidden if sparse else hidden * [5, 3, 1, 0.5] @ draws.normal(size=(4, columns))
    x = x + draws.normal(0, 0.1, x.shape)
    return pd.DataFrame(x).add_prefix("x").assign(y=hidden[:, :4].sum(axis=1) + draws.normal(0, 0.5, count))


def messages(count, seed=0):
    draws = np.random.default_rng(seed)
    topics = draws.choice(list(TOPICS), count)

    def text(topic):
        cues = [draws.choice(TOPICS[topic if draws.random() < 0.8 else draws.choice(topics)]) for _ in range(2)]
        return ", ".join(draws.permutation([*cues, *(f"word{number}" for number in draws.integers(0, 60, 5))])) + "?"

    return pd.DataFrame({"text": [text(topic) for topic in topics], "y": topics})


def fitted(train, holdout=None, surrogate="penalised", texts=(), **request):
    sites = lenders(train, holdout=holdout, types=dict.fromkeys(texts, "text"))
    return distil(InMemory(sites, "y", masked=True), surrogate, use_labels=True, texts=texts, **request)


def inputs(table):
    return table.drop(columns="y")


def rmse(model, table):
    return np.sqrt(np.mean((model.predict(inputs(table)) - table.y) ** 2))


def pooled(model, table):
    return make_pipeline(StandardScaler(), model).fit(inputs(table), table.y)


def penalty_of(model):
    return model.info["details"]["penalised"]["penalty"]


@pytest.fixture(scope="module")
def of_texts():
    return fitted(messages(450), messages(150, 1), texts=("text",))


@pytest.fixture(scope="module")
def of_shops():
    return fitted(shops(300)[0], shops(90, 1)[0])


def test_it_is_the_pooled_ridge_regression_with_more_columns_than_rows():
    table = wide(600, 70)
    train, test = table[:60], table[200:]
    model = fitted(train, table[60:200])
    assert not model.info["details"]["penalised"]["lasso"]
    same = pooled(Ridge(60 * penalty_of(model)), train)
    np.testing.assert_allclose(model.predict(test), same.predict(inputs(test)), atol=0.01)
    assert rmse(model, test) < 1.05 * rmse(pooled(RidgeCV(np.logspace(-3, 3, 19)), train), test)

    frame = model.to_frame(test).set_axis(test.index)
    assert 0.84 < np.mean((frame.lower < test.y) & (test.y < frame.upper)) < 0.96


def test_it_is_the_pooled_lasso_where_few_columns_matter():
    table = wide(150, 90, sparse=True)
    model = fitted(table[:90], table[90:])
    same = pooled(Lasso(penalty_of(model) * table.y[:90].std(ddof=0), tol=1e-8), table[:90])
    slopes = pd.Series(same[-1].coef_ / same[0].scale_, inputs(table).columns)
    np.testing.assert_allclose(model.summary().coefficient[slopes.index], slopes, atol=0.005)
    assert (model.summary().coefficient == 0).sum() == pytest.approx((slopes == 0).sum(), abs=2)
    assert set(model.summary().index[:4]) == {"x0", "x1", "x2", "x3"}


@pytest.mark.parametrize("cuts", [[1.5], [-1, 1.5, 4]])
def test_it_is_the_pooled_logistic_regression(cuts):
    table = regression_table(400)
    table = table.assign(y=np.array(list("abcd"))[np.digitize(table.y, cuts)])
    model = fitted(table[:300], table[300:])
    same = pooled(LogisticRegression(C=1 / (300 * penalty_of(model)), tol=1e-8, max_iter=999), table[:300])
    np.testing.assert_allclose(model.predict_proba(table), same.predict_proba(inputs(table)), atol=0.02)


def test_counts_get_the_pooled_poisson_regression_if_it_is_asked_for():
    table = regression_table(400)
    table = table.assign(y=np.random.default_rng(0).poisson(np.exp(1 + table.a / 3)))
    model = fitted(table[:300], table[300:], family="poisson")
    same = pooled(PoissonRegressor(alpha=penalty_of(model) * table.y[:300].mean(), tol=1e-8), table[:300])
    np.testing.assert_allclose(model.predict(table), same.predict(inputs(table)), rtol=0.005)


def test_without_holdouts_the_rows_that_chose_the_penalty_are_learned_from_too():
    table = regression_table(90)
    np.testing.assert_allclose(fitted(table).predict(table).mean(), table.y.mean(), atol=1e-3)


def test_stages_that_the_deadline_cuts_short_and_a_restart_lead_to_as_good_a_model():
    table = regression_table(150)
    swarm = InMemory(lenders(table[:90], holdout=table[90:]), "y", masked=True)
    jobs = []

    def restart(job, options):
        jobs.append(job.name)
        if len(jobs) == 4:
            swarm.sites["s1"].cache.clear()

    model = distil(swarm, "penalised", use_labels=True, before_job=restart, deadline=1e-9)
    same = pooled(Ridge(90 * penalty_of(model)), table[:90])
    assert jobs.count("penalised_stage") > 3
    np.testing.assert_allclose(model.predict(table), same.predict(inputs(table)), atol=0.01)


def test_it_follows_the_swarm_at_probes_with_no_masks():
    swarm, probes = InMemory(gaussians(3)), some_rows(200)
    said = swarm.predict(probes)["mean"]
    assert np.std(distil(swarm, "penalised", probes).predict(probes) - said) < 0.3 * said.std()


def test_gaps_and_unknown_categories_get_answers_and_mistakes_get_none(of_shops):
    odd = shops(5, 2)[0].assign(price=[np.inf, "dear", 1e30, None, 500], town="Nowhere")
    assert np.isnan(of_shops.predict(odd)).tolist() == [True, True, True, False, False]


def test_texts_are_classified_as_well_as_by_pooled_tf_idf(of_texts):
    train, test = messages(450), messages(600, 2)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10)).fit(train.text, train.y)
    assert of_texts.score(test, test.y) > pipeline.score(test.text, test.y) - 0.02


def test_letter_case_and_punctuation_change_no_answer_and_an_empty_text_gets_one(of_texts):
    said = of_texts.predict_proba(pd.DataFrame({"text": ["my card stolen", "MY  card... Stolen!", "", None]}))
    np.testing.assert_array_equal(said[0], said[1])
    assert np.isfinite(said).all()


def test_a_word_of_few_rows_leaves_no_trace_in_the_model():
    table = messages(60)
    table.loc[:3, "text"] += " Zebedee"
    table.loc[:4, "text"] += " Ermintrude"
    (block,) = fitted(table, messages(30, 1), texts=("text",)).info["details"]["penalised"]["vectoriser"]["blocks"]
    _, buckets = hashed(np.array(["zebedee", "ermintrude"], object))
    assert np.isin(buckets, block["buckets"]).tolist() == [False, True]


@pytest.mark.slow
def test_auto_blends_it_in_where_a_text_stands_beside_numbers(tmp_path):
    table = messages(700).rename(columns={"y": "topic"}).assign(a=np.random.default_rng(1).uniform(-1, 1, 700))
    table = table.assign(y=3 * (table.topic == "loan") + (table.a > 0)).drop(columns="topic")
    model = fitted(table[:400], table[400:520], "auto", texts=("text",))
    assert model.info["columns"] == ("a", "text")
    assert rmse(model, table[520:]) < 0.8 * table.y.std()
    assert model.feature_importances_.sum() == pytest.approx(1)

    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(peerfuse.load(tmp_path / "model.npz").predict(table), model.predict(table))
    pytest.importorskip("onnxruntime")
    model.export(tmp_path / "model.onnx", table)


def test_the_rows_of_a_site_that_doesn_t_allow_it_are_left_out():
    table = regression_table(120)
    sites = lenders(table, 4) | {
        "s0": Site(None, train_data=table[::4].assign(y=table.y[::4].to_numpy()[::-1]), allow=["distill", "use_labels"])
    }
    model = distil(InMemory(sites, "y", masked=True), "penalised", use_labels=True)
    assert model.missing == {"s0": "it doesn't allow penalised"}
    others = {name: site for name, site in sites.items() if name != "s0"}
    without_it = distil(InMemory(others, "y", masked=True), "penalised", use_labels=True)
    np.testing.assert_allclose(model.predict(table), without_it.predict(table), atol=1e-6)

    del sites["s1"]
    with pytest.raises(InputError, match="`penalised` is not in the `allow` of s0"):
        distil(InMemory(sites, "y", masked=True), "penalised", use_labels=True)


def test_gradients_are_summed_only_under_masks():
    with pytest.raises(InputError, match="masked = true"):
        distil(InMemory(lenders(regression_table(90)), "y"), "penalised", use_labels=True)


@pytest.mark.parametrize(
    ("name", "why"),
    [("describe", "not a job of distill"), ("distill_at_once", "not a job of distill"), ("distill", "colbi")],
)
def test_running_at_once_lets_no_job_past_its_own_rules(name, why):
    options = AtOnceOptions(use_labels=True, jobs=[(name, parcel(KernelOptions(solver="colbi")))])
    with pytest.raises(InputError, match=why):
        InMemory(lenders(regression_table(90)), "y", masked=True).ask(AT_ONCE, options)


def test_its_graph_gives_its_answers(of_shops, of_texts, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    of_shops.export(tmp_path / "shops.onnx", shops(50, 3)[0])
    of_texts.export(tmp_path / "texts.onnx")

    session = runtime.InferenceSession(tmp_path / "texts.onnx")
    for texts in (list(messages(20, 3).text), [""], ["ÜBERWEISUNG", "pin_card #"]):
        (got,) = session.run(["probabilities"], {"text": np.array(texts, object)[:, None]})
        np.testing.assert_allclose(got, of_texts.predict_proba(pd.DataFrame({"text": texts})), atol=1e-6)


def test_damaged_coefficients_are_refused(of_texts, tmp_path):
    arrays = dict(np.load(io.BytesIO(of_texts.stored.to_bytes())))
    np.savez(tmp_path / "model.npz", **arrays | {"coefficients": arrays["coefficients"][1:]})
    with pytest.raises(InputError, match="damaged"):
        peerfuse.load(tmp_path / "model.npz")


@pytest.mark.slow
def test_real_agents_distil_their_text_pipelines_and_outlive_a_death():
    def site(seed):
        own = messages(200, seed)
        model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(own.text, own.y)
        return Site(model, train_data=own, holdout_data=messages(50, 10 + seed))

    test, told = messages(300, 9), []
    with LocalSwarm({f"s{seed}": site(seed) for seed in range(4)}, target="y") as swarm:
        assert swarm.distill().score(test, test.y) > 0.8
        with pytest.raises(InputError, match="'text' is free text"):
            swarm.distill(surrogate="forest")

        def kill_once(done, total):
            told.append(done / total)
            if len(told) == 1:
                swarm.kill("s1", step=3)

        with pytest.warns(peerfuse.PeerfuseWarning, match="site s1 in some steps"):
            model = swarm.distill(use_labels=True, progress=kill_once)
    assert model.score(list(test.text), test.y) > 0.8
    assert told[-1] == 1
