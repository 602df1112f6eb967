"""A multi-centre study: cohorts, Table 1, regressions and curves, exact and under masks."""

from peerfuse._features import Discloses, Feature

FEATURE = Feature(
    "study",
    permissions={
        "study": Discloses(
            "counts and sums over the rows of a study that it has approved, hidden in all sites' totals"
        ),
        "by_site": Discloses("its own size, estimate and scores in a study that it has approved, under its name"),
    },
    jobs={
        "study flow": "sites.table_one:FLOW",
        "study table": "sites.table_one:TABLE_ONE",
        "study curves": "sites.curves:CURVES",
        "study fit": "regression.fit:FIT",
        "study propensity": "regression.propensity:PROPENSITY",
        "study by site": "regression.by_site:BY_SITE",
        "study validate": "regression.validate:VALIDATE",
    },
    models={"study": "model:STUDY"},
    commands={"Run a study": ["cli:study"], "Consent and records": ["cli:approve"]},
    errands=["errands:KINDS"],
)
