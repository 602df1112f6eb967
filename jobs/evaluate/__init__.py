"""Judging predictions against labels."""

from peerfuse._features import Discloses, Feature

HOLDOUT = ("holdout_data",)

FEATURE = Feature(
    "evaluate",
    permissions={
        "evaluate": Discloses("its model's own vote on the asker's rows", by_default=True, draws_on=()),
        "score": Discloses("the errors of a stored model, and of its own, on its holdout", draws_on=HOLDOUT),
        "share_holdout": Discloses("the inputs of its holdout, to every site, and scores on it", draws_on=HOLDOUT),
    },
    jobs={"evaluate": "poll:POLL_TO_EVALUATE", "evaluate at a site": "job:EVALUATE_AT_SITE", "score": "job:SCORE"},
    commands={"Ask a swarm": ["cli:evaluate"]},
    errands=["errands:KINDS"],
)
