"""What a fit says of itself, above its estimates and below them."""

from scipy.special import chdtrc

from peerfuse.jobs.study.language.design import Category, Design, Spline
from peerfuse.jobs.study.regression.fit import Fitted
from peerfuse.jobs.study.regression.specification import CoxModel, FitOptions, GlmModel
from peerfuse.jobs.study.results.base import About, figure_text, p_sentence, weights_in_words
from peerfuse.jobs.study.sites.weights import PropensityModel

NAMES = {"gaussian": "Linear", "binomial": "Logistic", "poisson": "Poisson", "cox": "Cox"}
OVERDISPERSED = 1.5


def title_of(model: GlmModel | CoxModel) -> str:
    return f"{NAMES[model.family]} regression: {model.formula}"


def outcome_of(model: GlmModel | CoxModel, classes: tuple[str, ...]) -> dict[str, str]:
    if isinstance(model, CoxModel):
        return {"event": model.event, "time": model.time + (f", from {model.entry}" if model.entry else "")}
    outcome = model.parsed.outcome
    assert outcome is not None
    return {"event": f"{outcome.text} is {classes[1]}, and not {classes[0]}"} if classes else {"outcome": outcome.text}


def about_fit(options: FitOptions, fitted: Fitted) -> About:
    model, provenance = options.model, fitted.provenance
    facts = outcome_of(model, fitted.classes)
    if "event" in facts:
        facts["event"] += f" ({fitted.events:,} rows)"
    weights, notes = weights_in_words(model.weights, provenance)
    facts |= (_of_cox(model, fitted) if isinstance(model, CoxModel) else _of_glm(model, fitted)) | weights
    facts |= _of_design(fitted.design)

    has_repeats = provenance.people < provenance.count.used
    facts["errors"] = "from the model" if model.cov == "model" else "robust" + (", by person" if has_repeats else "")
    facts["log-likelihood"] = f"{fitted.estimates.log_likelihood:,.2f}"
    if model.cov == "model":
        if isinstance(model.weights, PropensityModel):
            notes.append("With propensity weights the model's own errors are wrong; ask for cov='robust'.")
        if has_repeats and not (isinstance(model, CoxModel) and model.entry):
            notes.append("People have several rows, which these errors take as independent; cov='robust' doesn't.")
        if model.family == "poisson" and (fitted.estimates.dispersion or 0) > OVERDISPERSED:
            notes.append(
                "The counts vary more than Poisson's law allows, so these errors are too small; ask for cov='robust'."
            )
    if fitted.estimates.site_variance == 0:
        notes.append("The sites differ no more than chance would make them, so their variance is estimated as 0.")
    if model.penalty:
        notes.append("The penalty shrinks the estimates, so their intervals and p-values are only a guide.")
    return About(title_of(model), options.study, provenance, facts, tuple(notes))


def _of_cox(model: CoxModel, fitted: Fitted) -> dict[str, str]:
    facts = {"strata": ", ".join(["site", *model.strata]), "ties": model.ties.capitalize()}
    if model.penalty:
        facts["penalty"] = f"ridge {model.penalty:g}, on standardised terms"
    if (tests := fitted.estimates.hazard_tests) is not None:
        facts["proportional hazards"] = f"global {p_sentence(float(chdtrc(len(tests) - 1, tests[-1])))}"
    return facts


def _of_glm(model: GlmModel, fitted: Fitted) -> dict[str, str]:
    estimates = fitted.estimates
    facts = {"offset": model.offset} if model.offset else {}
    if estimates.site_variance is not None:
        facts["site effects"] = f"random intercepts, of variance {figure_text(estimates.site_variance)}"
    else:
        facts["site effects"] = "fixed; each site keeps its own intercept" if model.own_intercepts else "none"
    if estimates.dispersion is not None:
        facts["residual variance" if model.family == "gaussian" else "dispersion"] = figure_text(estimates.dispersion)
    return facts


def _of_design(design: Design) -> dict[str, str]:
    references, knots = [], []
    for text, factor in design.factors.items():
        coding = design.codings[text]
        if isinstance(coding, Category) and any(block.get(text) is False for block in design.blocks):
            references.append(f"{factor.name}: {coding.reference}")
        elif isinstance(coding, Spline):
            knots.append(f"{factor.name}: {', '.join(f'{knot:.6g}' for knot in coding.knots)}")
    return {name: "; ".join(texts) for name, texts in (("reference levels", references), ("knots", knots)) if texts}
