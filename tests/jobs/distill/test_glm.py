import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from distilling import distil, lenders
from helpers import InMemory, cli

import peerfuse
from peerfuse import InputError, NoQuorum, Site

FAMILIES = {"gaussian": None, "binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def patients(family, count=400):
    draws = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "sex": draws.choice(["female", "male"], count),
            "ward": draws.choice([2, 10, 30], count),
            "year": draws.normal(2000, 10, count),
            "dose": np.where(draws.random(count) < 0.05, np.nan, draws.exponential(1e-4, count)),
        }
    )
    score = (table.year - 2000) / 20 + (table.sex == "male") - (table.ward == 10) + np.arange(count) % 3 / 4
    if family == "binomial":
        return table.assign(y=(draws.logistic(size=count) < score).astype(int))
    return table.assign(y=draws.poisson(50 * np.exp(score)) if family == "poisson" else draws.normal(score) * 1e3)


def fitted(table, **request):
    sites = lenders(table, types={"ward": "category"})
    return distil(InMemory(sites, "y", masked=True), "glm", use_labels=True, **request)


@pytest.mark.parametrize("site_effects", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_statsmodels_on_the_pooled_rows(family, site_effects):
    table = patients(family)
    model = fitted(table, family="poisson" if family == "poisson" else "auto", site_effects=site_effects)

    formula = "y ~ sex + C(ward) + year + dose" + (" + C(site)" if site_effects else "")
    pooled = table.assign(site=np.arange(len(table)) % 3)
    if family == "gaussian":
        central = smf.ols(formula, pooled).fit(method="qr")
    else:
        central = smf.glm(formula, pooled, family=FAMILIES[family]).fit(tol=1e-13, maxiter=20)

    terms = {"intercept": "Intercept", "sex=male": "sex[T.male]", "ward=10": "C(ward)[T.10]"}
    terms |= {"ward=30": "C(ward)[T.30]", "year": "year", "dose": "dose"}
    if site_effects:
        terms |= {"site=s1": "C(site)[T.1]", "site=s2": "C(site)[T.2]"}
    wanted = pd.concat([central.params, central.bse, central.conf_int(), central.pvalues], axis=1)
    summary = model.summary()
    assert list(summary.index) == list(terms)
    np.testing.assert_allclose(summary.iloc[:, :5], wanted.loc[list(terms.values())], 1e-6, 1e-12)
    assert list(model.info["details"]["left_out"]) == [f"{table.dose.isna().sum()} rows"]

    if ratio := {"binomial": "odds_ratio", "poisson": "rate_ratio"}.get(family):
        assert summary[ratio]["sex=male"] == pytest.approx(np.exp(central.params["sex[T.male]"]))
    if not site_effects:
        said = model.predict_proba(table)[:, 1] if family == "binomial" else model.predict(table)
        np.testing.assert_allclose(said, central.predict(table), 1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(y=np.where(t.ward == 30, 0, t.y)), "separation: ward=30 can"),
        (lambda t: t.assign(y=(t.year > 2003).astype(int)), "separation: year can"),
        (lambda t: t.assign(age=2024 - t.year), "collinear: age follows from year;"),
        (lambda t: t.assign(arm=7.1), "arm is the same in every"),
        (
            lambda t: t.assign(name=[f"patient {n % 150}" for n in range(len(t))]),
            r"too few rows.* in name \(3",
        ),
        (lambda t: t.assign(y="well"), "only the class 'well'"),
        (
            lambda t: pd.concat([t[t.y == 0][:6], t[t.y == 1][:6]]).assign(**{f"x{n}": range(12) for n in range(3)}),
            "too few rows",
        ),
        (lambda t: t.assign(y=t.sex + t.ward.astype(str)), "two classes, and there are 6"),
    ],
)
def test_what_has_no_answer_is_named(change, message):
    with pytest.raises(InputError, match=message):
        fitted(change(patients("binomial")))


def test_counts_that_are_all_zero_in_a_category_are_separation():
    table = patients("poisson")
    with pytest.raises(InputError, match="separation: sex=male"):
        fitted(table.assign(y=table.y * (table.sex == "female")), family="poisson")


def test_it_takes_only_labels_that_are_allowed_and_site_effects_need_more():
    table = patients("gaussian")
    sites = lenders(table, allow=["distill", "use_labels"])
    with pytest.raises(InputError, match=r"`describe` in its `allow`.* s0, s1, s2"):
        distil(InMemory(sites, "y", masked=True), "glm", use_labels=True, site_effects=True)

    shy = Site(None, train_data=table.assign(y=0.5), allow=["distill"])
    model = distil(InMemory(sites | {"shy": shy}, "y", masked=True), "glm", use_labels=True)
    assert list(model.missing) == ["shy"] and model.info["details"]["rows"] == table.dose.notna().sum()
    with pytest.raises(NoQuorum):
        distil(InMemory(sites | {"s0": shy}, "y", masked=True), "glm", use_labels=True)


@pytest.mark.slow
def test_the_commands_fit_and_export_for_sites_with_no_model(tmp_path):
    table, lines = patients("binomial"), ['target = "y"']
    for name, site in lenders(table).items():
        site.train_data.to_csv(tmp_path / f"{name}.csv", index=False)
        lines += [f"[agents.{name}]", f'train_data = "{name}.csv"']
    (tmp_path / "swarm.toml").write_text("\n".join(lines))

    command = ["distill", tmp_path / "swarm.toml", "--surrogate", "glm", "--use-labels", "-o"]
    assert "peerfuse export" in cli(*command, tmp_path / "m.onnx", code=2).stderr
    done = cli(*command, tmp_path / "m.npz")
    assert "odds_ratio" in done.stdout and "MB will pass" in done.stderr

    central = smf.logit("y ~ sex + ward + year + dose", table).fit(disp=0)
    np.testing.assert_allclose(peerfuse.load(tmp_path / "m.npz").summary().estimate, central.params, 1e-6)
    cli("export", tmp_path / "m.npz", "-o", tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size
