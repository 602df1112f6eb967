"""Every model that statsmodels lists, with its data and without: the library's own meaning, or a refusal by name."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from voting import assert_votes, both, vote_of

from peerfuse import InputError, Site
from peerfuse.experts.site import load_site
from peerfuse.tables.rows import Rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
DRAWS = np.random.default_rng(0)
X = pd.DataFrame(DRAWS.normal(size=(150, 2)), columns=["a", "b"])
NOISY = X.a / 2 + DRAWS.normal(size=150)
AMOUNT, TWO, THREE, SHARE = np.exp(NOISY / 2), (NOISY > 0) * 1, np.digitize(NOISY, [-0.5, 0.5]), expit(NOISY)
GROUPS, YEARS = np.arange(150) // 5, DRAWS.uniform(1, 5, 150)
COUNTS = pd.Series(DRAWS.poisson(YEARS * np.exp(NOISY / 2)))
WITH_ONES = X.assign(const=1.0)[["const", "a", "b"]]

COUNT_MODELS = "Poisson NegativeBinomial NegativeBinomialP GeneralizedPoisson HurdleCountModel"
ZERO_INFLATED = "ZeroInflatedPoisson ZeroInflatedNegativeBinomialP ZeroInflatedGeneralizedPoisson"
TARGETS = {
    **dict.fromkeys(("OLS", "WLS", "GLS", "GLSAR", "RLM", "QuantReg", "GLM", "GEE", "MixedLM"), AMOUNT),
    **dict.fromkeys(f"{COUNT_MODELS} {ZERO_INFLATED}".split(), COUNTS),
    **dict.fromkeys(("TruncatedLFPoisson", "TruncatedLFNegativeBinomialP"), COUNTS + 1),
    **dict.fromkeys(("Logit", "Probit"), TWO),
    "MNLogit": THREE,
}
BAYESIAN = {"BinomialBayesMixedGLM": TWO, "PoissonBayesMixedGLM": COUNTS}
REFUSED = {
    "PHReg": (AMOUNT, "survival"),
    "RecursiveLS": (AMOUNT, "time series"),
    "MultivariateLS": (np.c_[AMOUNT, SHARE], "several targets"),
    **dict.fromkeys(("ConditionalLogit", "ConditionalMNLogit", "ConditionalPoisson", "QIF"), (TWO, "no predictions")),
    **dict.fromkeys(("MANOVA", "Factor"), (np.c_[AMOUNT, SHARE], "no predictions")),
    **dict.fromkeys(("NominalGEE", "OrdinalGEE"), (THREE, "use MNLogit")),
    "GLMGam": (AMOUNT, "smoothed columns"),
}


@pytest.fixture(scope="module")
def sm():
    return pytest.importorskip("statsmodels.api")


def made(sm, name, *data, **options):
    kind = getattr(sm, name, None) or pytest.skip(f"this version has no {name}")
    grouped = "GEE" in name or "Conditional" in name or name in ("MixedLM", "QIF")
    options |= {"groups": GROUPS} if grouped else {}
    return kind.from_formula(data[0], data=data[1], **options) if isinstance(data[0], str) else kind(*data, **options)


def without_data(results, path):
    results.save(path, remove_data=True)
    return path


def test_statsmodels_lists_no_other_model(sm):
    from statsmodels.base.model import Model

    listed = {name for name, kind in vars(sm).items() if inspect.isclass(kind) and issubclass(kind, Model)}
    assert listed <= {*TARGETS, *BAYESIAN, *REFUSED}


@pytest.mark.parametrize("form", ["table", "array", "formula"])
@pytest.mark.parametrize("name", TARGETS)
def test_each_model_in_each_form(sm, name, form, tmp_path):
    y = TARGETS[name]
    data = {
        "table": (y, WITH_ONES),
        "array": (np.asarray(y), WITH_ONES.to_numpy()),
        "formula": ("y ~ a + b", X.assign(y=y)),
    }
    results = made(sm, name, *data[form]).fit()
    expected = np.asarray(results.predict(X if form == "formula" else WITH_ONES.to_numpy()))
    expected = both(expected) if y is TWO else expected

    settings = {"features": ["a", "b"], "holdout_data": X.assign(y=y)[:4]}
    assert_votes(vote_of(results, X, **settings), expected)
    if "Inflated" in name or "Hurdle" in name:  # statsmodels itself fails on these
        with pytest.raises(InputError, match="without remove_data"):
            vote_of(without_data(results, tmp_path / "m.pkl"), X, **settings)
    elif name != "MixedLM":  # which can't remove its data
        assert_votes(vote_of(without_data(results, tmp_path / "m.pkl"), X, **settings), expected)


@pytest.mark.parametrize("family", ["Gaussian", "Poisson", "Gamma", "InverseGaussian", "NegativeBinomial", "Tweedie"])
def test_each_family_predicts_its_mean(sm, family):
    results = sm.GLM(AMOUNT, WITH_ONES, family=getattr(sm.families, family)(sm.families.links.Log())).fit()
    assert_votes(vote_of(results, X), results.fittedvalues)


@pytest.mark.parametrize("name", BAYESIAN)
def test_a_bayesian_mixed_model_predicts_by_its_fixed_effects(sm, name):
    results = getattr(sm, name)(BAYESIAN[name], WITH_ONES, np.eye(3)[GROUPS % 3], np.zeros(3, int)).fit_vb()
    expected = results.predict(WITH_ONES.to_numpy())
    assert_votes(vote_of(results, X, features=["a", "b"]), both(expected) if BAYESIAN[name] is TWO else expected)


@pytest.mark.parametrize("name", REFUSED)
def test_the_others_are_refused_by_name(sm, name):
    y, why = REFUSED[name]
    if name == "GLMGam":
        model = sm.GLMGam(y, WITH_ONES[["const", "a"]], smoother=sm.gam.BSplines(X[["b"]], df=[4], degree=[3]))
    else:
        model = sm.Factor(y) if name == "Factor" else made(sm, name, np.asarray(y), X.to_numpy())
    with pytest.raises(InputError, match=f"{name}, .*{why}"):
        vote_of(model if name == "MANOVA" else model.fit(), X)


def test_a_quantile_other_than_the_median_is_refused(sm):
    with pytest.raises(InputError, match=r"QuantReg predicts the quantile 0\.9"):
        vote_of(sm.QuantReg(AMOUNT, WITH_ONES).fit(0.9), X)


def test_a_binomial_model_of_proportions_is_no_classifier(sm, tmp_path):
    results = sm.GLM(SHARE, WITH_ONES, family=sm.families.Binomial()).fit()
    expected = results.fittedvalues.to_numpy()
    assert_votes(vote_of(results, X), expected)
    path = without_data(results, tmp_path / "m.pkl")
    assert_votes(vote_of(path, X, features=["a", "b"], train_data=X.assign(y=SHARE)), expected)
    assert_votes(vote_of(path, X, features=["a", "b"], output="number"), expected)
    assert "set `output`" in vote_of(path, X, features=["a", "b"]).warnings


@pytest.mark.parametrize("term", [{"exposure": YEARS}, {"offset": np.log(YEARS)}], ids=["exposure", "offset"])
@pytest.mark.parametrize("name", ["GLM", "GEE", "Poisson", "NegativeBinomial"])
def test_an_exposure_is_found_in_a_formula_s_table_or_else_asked_for(sm, name, term, tmp_path):
    own = X.assign(years=YEARS, y=COUNTS)
    options = term | ({"family": sm.families.Poisson()} if name in ("GLM", "GEE") else {})
    results = made(sm, name, "y ~ a + b", own, **options).fit()
    expected = np.asarray(results.predict(X, exposure=YEARS))
    assert_votes(vote_of(results, own.drop(columns="y")), expected)

    path = without_data(made(sm, name, COUNTS, WITH_ONES, **options).fit(), tmp_path / "m.pkl")
    with pytest.raises(InputError, match=f"set `{next(iter(term))}`"):
        vote_of(path, X, features=["a", "b"])
    assert_votes(vote_of(path, own, features=["a", "b"], exposure="years", train_data=own), expected, 1e-3)


def test_a_row_with_no_exposure_loses_only_itself(sm):
    results = sm.GLM(COUNTS, WITH_ONES, family=sm.families.Poisson(), exposure=YEARS).fit()
    expert = load_site("a", Site(pickle.loads(pickle.dumps(results)), exposure="years")).expert
    vote = expert.vote(Rows.of(X[:3].assign(years=[np.nan, YEARS[1], -1])))
    assert vote.ok.tolist() == [False, True, False]
    assert vote.values[1, 0] == pytest.approx(results.fittedvalues[1])
