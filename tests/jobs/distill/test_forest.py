import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
from distilling import distil, lenders, shops
from helpers import InMemory, regression_table
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss

import peerfuse
from peerfuse import InputError, LocalSwarm, PeerfuseWarning, Site
from peerfuse.jobs.distill.forest import race
from peerfuse.jobs.distill.forest.model import Blend
from peerfuse.jobs.distill.forest.trees import LAST_BIN, Nodes, Scorer
from peerfuse.tables.files.read import read_table
from peerfuse.tables.rows import Rows

SHOPS, NEW_SHOPS, NEW_MEANS = shops(1500)[0], *shops(2000, 1)
HOLDOUT = shops(450, 2)[0]


@pytest.fixture(scope="module", autouse=True)
def short_race():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(race, "MOST_ROUNDS", 2 * race.LAP)
        yield


def grown(sites, **request):
    return distil(InMemory(sites, "y", masked=True), "forest", use_labels=True, **request)


def rmse(said, truth):
    return np.sqrt(np.mean((said - truth) ** 2))


def with_lines(table, **settings):
    """Each site's model is a plane, which fits badly."""
    sites = lenders(table[:-300], 4, table[-300:], **settings)
    return {
        name: dataclasses.replace(
            site, model=LinearRegression().fit(site.train_data[["a", "b", "c"]], site.train_data.y)
        )
        for name, site in sites.items()
    }


@pytest.fixture(scope="module")
def forest():
    return grown(lenders(SHOPS, holdout=HOLDOUT))


def test_counts_with_categories_dates_and_gaps_match_boosting_on_the_pooled_rows(forest):
    def by_hand(table):
        return table[["price", "noise"]].assign(town=table.town.astype("category"), day=table.day.dt.day_of_week)

    pooled = HistGradientBoostingRegressor(loss="poisson", max_depth=3).fit(by_hand(SHOPS), SHOPS.y)
    frame = forest.to_frame(NEW_SHOPS)
    assert rmse(frame.prediction, NEW_SHOPS.y) < 1.08 * rmse(pooled.predict(by_hand(NEW_SHOPS)), NEW_SHOPS.y)
    assert forest.info["details"]["link"] == "log" and frame.prediction.min() > 0
    assert forest.summary().index[-1] == "noise" and forest.feature_importances_.sum() == pytest.approx(1)

    inside = (frame.lower <= NEW_SHOPS.y) & (NEW_SHOPS.y <= frame.upper)
    assert all(0.84 < inside[rows].mean() < 0.96 for rows in (NEW_MEANS < 3, NEW_MEANS > 15))


def test_a_forest_does_not_depend_on_how_the_rows_are_dealt(forest):
    by_target = SHOPS.sort_values("y")
    sites = lenders(SHOPS, 4, HOLDOUT[::-1])
    cuts = zip(sites.items(), [0, 30, 700, 1400], [30, 700, 1400, 1500], strict=True)
    other = grown({name: dataclasses.replace(site, train_data=by_target[a:b]) for (name, site), a, b in cuts})
    for name, array in forest.stored.arrays.items():
        np.testing.assert_array_equal(other.stored.arrays[name], array)


def test_the_trees_score_as_a_plain_walk_does_and_no_leaf_is_small(forest):
    model = Blend.of(forest.stored)
    bins, nodes = model.form.binner(Rows.of(SHOPS)), Nodes.of(model.trees)
    scores, rows_in = np.zeros((len(bins), 1)), []

    def walk(node, rows):
        if nodes.threshold[node] == LAST_BIN:
            scores[rows] += nodes.values[node]
            rows_in.append(len(rows))
        else:
            left = bins[rows, nodes.feature[node]] <= nodes.threshold[node]
            walk(nodes.left[node], rows[left])
            walk(nodes.left[node] + 1, rows[~left])

    for root in nodes.roots:
        walk(root, np.arange(len(bins)))
    np.testing.assert_array_equal(Scorer(model.trees)(bins), scores)
    assert min(rows_in) >= 5 and len(rows_in) == len(model.trees.leaves)


def test_a_file_s_rows_get_the_same_answers_and_mistakes_get_none(forest, tmp_path):
    NEW_SHOPS[:50].assign(town=NEW_SHOPS.town.replace("Ely", "ELY ")).to_csv(tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(forest.predict(read_table(tmp_path / "rows.csv")), forest.predict(NEW_SHOPS[:50]))
    odd = NEW_SHOPS[:5].assign(price=[np.inf, "dear", 1e30, None, 500], town="Nowhere")
    assert np.isnan(forest.predict(odd)).tolist() == [True, True, True, False, False]


def test_a_category_of_few_rows_is_not_stored():
    table = SHOPS[:300].assign(town=["Secret"] * 4 + ["ely"] * 6 + list(SHOPS.town[10:300]))
    (town,) = [each for each in Blend.of(grown(lenders(table)).stored).form.binner.columns if each.name == "town"]
    assert (town.levels, town.other_spellings) == (("Ely", "Hull", "None", "York", "ely"), ())


def test_many_classes_match_boosting_on_the_pooled_rows():
    def table(count, seed):
        rows = regression_table(count, seed)
        return rows.assign(y=np.array(list("abcdef"))[np.digitize(rows.y, [-2, 0, 1.5, 3, 5])])

    train, test = table(900, 0), table(1000, 1)
    model = grown(lenders(train, holdout=table(240, 2)))
    pooled = HistGradientBoostingClassifier(max_iter=25).fit(train.drop(columns="y"), train.y)
    assert log_loss(test.y, model.predict_proba(test)) < log_loss(test.y, pooled.predict_proba(test.drop(columns="y")))


def test_sites_that_restart_or_share_their_time_grow_the_same_forest(forest):
    swarm, jobs = InMemory(lenders(SHOPS, holdout=HOLDOUT), "y", masked=True), []

    def meddle(job, options):
        jobs.append(options.afresh)
        if len(jobs) == 5:
            swarm.sites["s1"].cache.clear()
        if len(jobs) == 7:
            distil(swarm, "glm", use_labels=True)

    again = distil(swarm, "forest", use_labels=True, before_job=meddle, deadline=1e-9)  # in the shortest stages
    np.testing.assert_array_equal(again.predict(NEW_SHOPS), forest.predict(NEW_SHOPS))
    assert jobs[:7] == [True, False, False, False, False, True, False]
    assert sum(jobs) <= 3


def test_auto_uses_what_the_sites_allow_and_says_what_it_left_out():
    table, test = regression_table(900), regression_table(500, 1)
    sites = with_lines(table, allow=["distill", "use_labels"])
    with pytest.raises(InputError, match="`forest` is not in the `allow` of s0, s1, s2, s3"):
        grown(sites)
    kernel = distil(InMemory(sites, "y", masked=True), use_labels=True)
    assert kernel.info["details"]["surrogate"] == "kernel" and list(kernel.info["details"]["left_out"]) == [
        "the forest"
    ]

    sites = with_lines(table) | {"s3": sites["s3"]}
    blend = distil(InMemory(sites, "y", masked=True), use_labels=True)
    assert blend.info["details"]["left_out"] == {"site s3 in the forest": "it doesn't allow forest"}
    assert blend.info["details"].keys() >= kernel.info["details"].keys() and len(blend.contributors) == 4
    assert rmse(blend.predict(test), test.y) < 1.01 * rmse(kernel.predict(test), test.y) < 0.45


def test_without_labels_it_follows_the_sites_models_or_the_swarm_at_probes():
    sites, test = with_lines(regression_table(900)), regression_table(500, 1)
    plane = sites["s0"].model.predict(test[["a", "b", "c"]])
    assert rmse(distil(InMemory(sites, "y", masked=True), "forest").predict(test), plane) < 0.35 * plane.std()

    swarm = InMemory({name: Site(site.model, allow=["predict", "distill"]) for name, site in sites.items()})
    model = distil(swarm, "forest", regression_table(600, 2).drop(columns="y"))
    assert rmse(model.predict(test), swarm.predict(test[["a", "b", "c"]])["mean"]) < 0.1 * plane.std()


def test_rows_are_summed_only_under_masks_and_among_three():
    with pytest.raises(InputError, match="masked = true"):
        distil(InMemory(lenders(SHOPS), "y"), "forest", use_labels=True)
    with pytest.raises(InputError, match="needs the rows of 3 sites"):
        grown(lenders(SHOPS) | {"s0": Site(None, train_data=SHOPS, allow=["distill", "use_labels"])})
    with pytest.raises(InputError, match="needs the rows of 20 people"):
        grown(lenders(SHOPS[:15]))
    two_holdouts = lenders(SHOPS[:90], holdout=HOLDOUT) | {"s0": Site(None, train_data=SHOPS[90:120])}
    assert grown(two_holdouts).info["tuned_on"] == ()


@pytest.mark.parametrize(("name", "place", "value"), [("splits", (3, 0), 999), ("splits", (3, 1), 99), ("sizes", 0, 1)])
def test_damaged_trees_are_refused(forest, tmp_path, name, place, value):
    arrays = dict(np.load(io.BytesIO(forest.stored.to_bytes())))
    arrays[name][place] = value
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(InputError, match="damaged"):
        peerfuse.load(tmp_path / "model.npz")


@pytest.mark.slow
def test_real_agents_lose_one_stage_to_a_death_and_keep_to_the_range(monkeypatch):
    monkeypatch.setattr("peerfuse.jobs.distill.forest.ask.STAGES_A_DEADLINE", 1e9)  # so that there are several
    table, test = regression_table(1100), regression_table(500, 1)
    estimates, steps = [], []
    with LocalSwarm(with_lines(table.assign(y=table.y.clip(0))), target="y", target_range=(0, np.inf)) as swarm:

        def progress(done, total):
            steps.append(done / total)
            if len(steps) == 1:
                swarm.kill("s1", step=20)

        with pytest.warns(PeerfuseWarning, match="site s1 in some of the rounds"):
            model = swarm.distill(use_labels=True, progress=progress, on_estimate=estimates.append)

    before, after = model.info["details"]["history"]
    assert "s1" in before["took_part"] and list(after["missing"]) == list(model.missing) == ["s1"]
    assert steps == sorted(steps) and steps[-1] == 1 and len(estimates) == 1

    frame = model.to_frame(test)
    assert rmse(frame.prediction, test.y.clip(0)) < 0.5 and frame.prediction.min() == frame.lower.min() == 0


@pytest.mark.slow
def test_free_text_is_left_out_or_refused_by_name():
    table = regression_table(300).assign(note=[f"seen on day {day}" for day in range(300)])
    some, only = (lenders(each, types={"note": "text"}) for each in (table, table[["note", "y"]]))
    with LocalSwarm(some, target="y") as swarm, pytest.warns(PeerfuseWarning, match="the columns note"):
        assert swarm.distill(use_labels=True).info["columns"] == ("a", "b", "c")
    with LocalSwarm(only, target="y") as swarm, pytest.raises(InputError, match="'note' is free text"):
        swarm.distill(surrogate="forest", use_labels=True)


@pytest.mark.slow
def test_it_warns_when_the_sites_own_models_do_better():
    def site(number):
        table = regression_table(200, number)
        table = table.assign(y=table.y + 20 * number)  # which no column tells
        model = LinearRegression().fit(table[["a", "b", "c"]], table.y)
        return Site(model, train_data=table[:150], holdout_data=table[150:])

    with LocalSwarm({f"s{number}": site(number) for number in range(3)}, target="y") as swarm:
        with pytest.warns(PeerfuseWarning, match="worse than the sites' own models"):
            swarm.distill(use_labels=True)
        with pytest.raises(InputError, match="image"):
            swarm.distill(np.zeros((20, 4, 4)))
        with pytest.raises(InputError, match="use_labels"):
            swarm.distill(surrogate="glm")
        assert isinstance(swarm.distill(surrogate="glm", use_labels=True).summary(), pd.DataFrame)
