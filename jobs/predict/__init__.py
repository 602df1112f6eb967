"""One fused prediction for each row."""

from peerfuse._features import Discloses, Feature

FEATURE = Feature(
    "predict",
    permissions={"predict": Discloses("its model's weighted vote on the asker's rows", by_default=True, draws_on=())},
    jobs={"predict": "job:PREDICT", "predict several": "several.job:PREDICT_SEVERAL"},
    commands={"Ask a swarm": ["cli:predict"]},
    errands=["errands:KINDS"],
)
