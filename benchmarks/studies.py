"""Studies on real agents. `python benchmarks/studies.py [--data-dir DATA] [PART...]`.

DATA/studies holds the trials; without it, only `scale` runs. A trial's ten largest centres are its sites, and one with
no centres is dealt out to three. The references are fitted to the pooled rows, by statsmodels and by R's survival and
lme4.
"""

import argparse
import contextlib
import subprocess
import tempfile
import threading
import time
import warnings
from pathlib import Path

from common import COMMAND, seconds  # isort: skip
import numpy as np
import pandas as pd
import patsy
import psutil
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight
from wide_area import wide_area

import peerfuse
from peerfuse.client.connection import Connection
from peerfuse.jobs.study.ask import Study
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.regression.validate import concordance

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
PENALTIES = (1, 10, 30, 100, 300, 1000)


@contextlib.contextmanager
def trial(data, name, centre=None, **settings):
    """Gives the swarm, and the pooled rows with their `site`."""
    rows = pd.read_csv(data / f"{name}.csv")
    sites = rows[centre] if centre else rows.get("id", rows.index.to_series()) % 3
    rows = rows.assign(site=sites.astype(str))[sites.isin(sites.value_counts().index[:10])]
    tables = [own.drop(columns="site") for _, own in rows.groupby("site")]
    sites = {f"s{place}": peerfuse.Site(None, train_data=own, **settings) for place, own in enumerate(tables)}
    with peerfuse.LocalSwarm(sites) as swarm:
        print(f"{name}: {len(rows):,} rows at {len(sites)} sites", flush=True)
        yield swarm, rows


def show(what, fit, params, bse):
    """The largest relative difference, of an estimate or a standard error."""
    if isinstance(params, pd.Series):
        params, bse = params[fit.params.index], bse[fit.params.index]
    apart = np.abs(np.append(fit.params / params, fit.bse / bse) - 1).max()
    print(f"  {what:<58}{apart:.0e}", flush=True)


def glm(study, rows, formula, family, sites="pooled", cov="model"):
    fit = study.glm(formula, family, sites=sites, cov=cov)
    model = smf.glm(formula + " + site" * (sites == "fixed"), rows, family=FAMILIES[family])
    pooled = model.fit(tol=1e-13, cov_type="HC0" if cov == "robust" else "nonrobust")
    show(f"{family}, {sites} sites, {cov} errors; statsmodels", fit, pooled.params, pooled.bse)


def cox(study, rows, formula, time, event, entry=None):
    x = patsy.dmatrix(formula, rows.dropna(subset=[time]), return_type="dataframe").iloc[:, 1:]
    own = rows.loc[x.index]
    entries = entry and own[entry] + 1e-9  # PHReg has a row at risk from its entry, and not after it
    pooled = sm.PHReg(own[time], x, own[event], entry=entries, strata=own.site, ties="efron").fit()
    show("Cox; statsmodels", study.cox(formula, time, event, entry=entry), pooled.params, pooled.bse)


def in_r(library, rows, script):
    program = (
        f'suppressMessages(library({library})); d <- read.csv(file("stdin")); cat(format({{{script}}}, digits=15))'
    )
    return np.array(subprocess.check_output(["Rscript", "-e", program], input=rows.to_csv(), text=True).split(), float)


def coxph(fit, rows, arguments):
    script = f"f <- coxph({arguments}, data=d, robust=TRUE, eps=1e-11); c(coef(f), sqrt(diag(vcov(f))))"
    show("Cox, robust errors; R's survival", fit, *np.split(in_r("survival", rows, script), 2))


def curves(study, rows, time, event, by, weights=None):
    table, apart = study.kaplan_meier(time, event, by, weights).table, []
    for group, own in rows.dropna(subset=[time]).groupby(by):
        steps, pooled = (
            table[table.group == str(group)],
            SurvfuncRight(own[time], own[event], freq_weights=own.get("w")),
        )
        apart += list(steps.survival - pooled.surv_prob[np.searchsorted(pooled.surv_times, steps.time, "right") - 1])
    what = f"{'weighted ' * bool(weights)}curves, {len(apart)} steps; statsmodels"
    print(f"  {what:<58}{np.abs(apart).max():.0e}", flush=True)


def exact(data):
    with trial(data, "ist", "COUNTRY") as (swarm, rows):
        study = swarm.study(where=["AGE >= 18", "RXHEP != 'H'"], derive={"old": "AGE >= 75"})
        rows = rows.query("AGE >= 18 and RXHEP != 'H'").assign(old=lambda own: own.AGE >= 75)
        glm(study, rows, "ID14 ~ RXASP * old + RATRIAL + bs(RSBP, df=4, lower_bound=60, upper_bound=300)", "binomial")
        glm(study, rows, "ID14 ~ RXASP + RXHEP + AGE + RCONSC", "binomial", "fixed", "robust")
        cox(study, rows, "RXASP + AGE + SEX + RCONSC", "TD", "DIED")
        curves(study, rows, "TD", "DIED", "RXASP")
    with trial(data, "lung", "inst") as (swarm, rows):
        cox(swarm.study(), rows, "age + sex + Q('ph.ecog') + Q('wt.loss')", "time", "event")
        curves(swarm.study(), rows, "time", "event", "sex")
    with trial(data, "medpar", "provnum") as (swarm, rows):
        glm(swarm.study(), rows, "los ~ hmo + white + age80 + C(type)", "poisson", cov="robust")
        glm(swarm.study(), rows, "died ~ hmo + white + los + C(type)", "binomial", "fixed")
    with trial(data, "heart_startstop") as (swarm, rows):
        cox(swarm.study(), rows, "age + year + surgery + transplant", "stop", "event", "start")
    with trial(data, "cgd", "center", person="id") as (swarm, rows):
        cox(swarm.study(), rows, "treat + inherit + age", "tstop", "status", "tstart")
        fit = swarm.study().cox("treat + age", "tstop", "status", entry="tstart", cov="robust")
        coxph(fit, rows, "Surv(tstart, tstop, status) ~ I(treat != 'placebo') + age + strata(site), id=id")
    with trial(data, "rhc") as (swarm, rows):
        study, terms = swarm.study(), "age + sex + race + cat1 + aps1 + meanbp1 + pafi1 + crea1 + dnr1 + surv2md1"
        weights, rows["treated"] = study.propensity(f"swang1 ~ {terms}"), (rows.swang1 == "RHC") * 1
        pooled = smf.glm(f"treated ~ {terms}", rows, family=FAMILIES["binomial"]).fit(tol=1e-13)
        show("propensity; statsmodels", weights.fit, pooled.params, pooled.bse)
        cox(study, rows, f"swang1 + {terms}", "time", "event")
        rows["w"] = 1 / np.where(rows.treated, pooled.mu, 1 - pooled.mu)
        fit = study.cox("swang1", "time", "event", weights=weights, cov="robust")
        coxph(fit, rows, "Surv(time, event) ~ treated + strata(site), weights=w")
        curves(study, rows, "time", "event", "swang1", weights)
    with trial(data, "mgus2") as (swarm, rows):
        table = swarm.study().cumulative_incidence("ptime", "ifelse(pstat == 1, 1, 2 * death)").table
        pooled = CumIncidenceRight(rows.ptime, np.where(rows.pstat == 1, 1, 2 * rows.death))
        places = table.cause.astype(int) - 1, np.searchsorted(pooled.times, table.time, "right") - 1
        apart = np.abs(table.incidence - np.array(pooled.cinc)[places]).max()
        print(f"  {f'cumulative incidence, {len(table)} steps; statsmodels':<58}{apart:.0e}")


def mixed(data):
    with trial(data, "exam", "school") as (swarm, rows):
        formula = "normexam ~ standLRT + sex + schavg"
        fit = swarm.study().glm(formula, sites="random")
        pooled = smf.mixedlm(formula, rows, groups="site").fit(reml=False, method="bfgs", gtol=1e-9)
        show("linear; statsmodels", fit, pooled.params, pooled.bse)
        print(f"  site variance {fit.site_variance:.6f}, against {pooled.cov_re.iloc[0, 0]:.6f}")
    with trial(data, "contraception", "district") as (swarm, rows):
        fit = swarm.study().glm("use ~ urban + livch + age", "binomial", sites="random")
        script = """f <- glmer(use == "Y" ~ urban + livch + age + (1 | site), d, binomial, nAGQ=25)
            c(fixef(f), sqrt(diag(as.matrix(vcov(f)))), VarCorr(f)$site[1])"""
        *figures, variance = in_r("lme4", rows, script)
        show("logistic; R's lme4, with 25 nodes", fit, *np.split(np.array(figures), 2))
        print(f"  site variance {fit.site_variance:.6f}, against {variance:.6f}")


def tcga(data):
    """The penalty is the one that does best on the training rows of the sites left out in turn."""
    with trial(data, "tcga_brca", "centre") as (swarm, rows):
        study, formula = swarm.study(where="split == 'train'"), " + ".join(f"`{name}`" for name in rows.columns[1:40])
        scores = {}
        for penalty in PENALTIES:
            left_out = study.validate(formula, time="time", event="event", penalty=penalty).dropna()
            scores[penalty] = np.average(left_out.c_index, weights=left_out.events.astype(float))
        best, test = max(scores, key=scores.get), rows[rows.split == "test"]
        risks = study.cox(formula, "time", "event", penalty=best).predict(test)
    print("  left-out C-index by penalty:", ", ".join(f"{penalty}: {score:.3f}" for penalty, score in scores.items()))
    print(f"  at {best}, on the test rows: {concordance(risks, test.time.to_numpy(), test.event.to_numpy() == 1):.3f}")


def far(data):
    """The stroke trial, dealt out to three deployed sites."""
    columns = ["RXASP", "AGE", "SEX", "RCONSC", "TD", "DIED"]
    study = Definition(name="far", purpose="speed", asker="asker", until="2999-12-31", columns=columns)
    with tempfile.TemporaryDirectory() as folder:
        split = [*COMMAND, "split", data / "ist.csv", "--no-models", "--sites", "3", "-o", folder]
        subprocess.run(split, capture_output=True, check=True)
        with wide_area(Path(folder), study=study) as connect, connect() as swarm:
            replies, connection = [], swarm.session.connection
            connection.ask = lambda *given: replies.append(Connection.ask(connection, *given)) or replies[-1]
            fit = lambda: Study(swarm.session, study).cox("RXASP + AGE + SEX + RCONSC", "TD", "DIED")  # noqa: E731
            first, *later = (seconds(fit) for _ in range(6))
    sums = replies[-1].report.cost.sums
    print(f"a Cox fit 100 ms apart: {sums} sums, {np.median(later):.2f} s; the first, with a survey, {first:.2f} s")


def _made_up(rows, seed):
    draws = np.random.default_rng(seed)
    frame = pd.DataFrame(draws.normal(size=(rows, 8))).add_prefix("x").assign(arm=draws.choice(["a", "b", "c"], rows))
    ends, censorings = draws.exponential(np.exp(-frame.x0 / 2)), draws.exponential(2, rows)
    return frame.assign(time=np.minimum(ends, censorings), event=(ends < censorings) * 1)


def scale(data):
    """Ten terms and robust errors, with one large site beside two small ones. The memory is its agent's, in all."""
    formula = " + ".join([*(f"x{place}" for place in range(8)), "arm"])
    for rows in (250_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for name, size in (("large", rows), ("b", 1000), ("c", 1001)):
                _made_up(size, size).to_parquet(f"{folder}/{name}.parquet")
            sites = {path.stem: peerfuse.Site(None, train_data=path) for path in Path(folder).iterdir()}
            with peerfuse.LocalSwarm(sites) as swarm:
                study = swarm.study()
                study.flow()
                for what, ask in {
                    "Cox": lambda study: study.cox(formula, "time", "event", cov="robust"),
                    "logistic": lambda study: study.glm(f"event ~ {formula}", "binomial", cov="robust"),
                    "curves": lambda study: study.kaplan_meier("time", "event", "arm"),
                    "Table 1": lambda study: study.describe("arm"),
                }.items():
                    used, peak = _watched(ask, study)
                    print(f"{rows:>9,} rows, {what:<9}{used:6.1f} s of processor{peak / 1e6:6.0f} MB", flush=True)


def _watched(ask, study):
    """The processor time and the most resident memory of whichever agent has most."""
    agents, peak = psutil.Process().children(recursive=True), 0
    before, asking = [sum(agent.cpu_times()[:2]) for agent in agents], threading.Thread(target=ask, args=[study])
    asking.start()
    while asking.is_alive():
        peak = max(peak, *(agent.memory_info().rss for agent in agents))
        time.sleep(0.01)
    return max(sum(agent.cpu_times()[:2]) - start for agent, start in zip(agents, before, strict=True)), peak


if __name__ == "__main__":
    parts = {part.__name__: part for part in (exact, mixed, tcga, far, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--data-dir", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.parts or (parts if args.data_dir else ["scale"]):
        parts[name](args.data_dir and args.data_dir / "studies")
