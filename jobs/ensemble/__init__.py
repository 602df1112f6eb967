"""Verma et al. §5, first algorithm: an ensemble of the sites' models, weighted by how they score at every site."""

from peerfuse._features import Discloses, Feature

FEATURE = Feature(
    "ensemble",
    permissions={
        "ensemble": Discloses(
            "its model, and its scores of the others' models", draws_on=("train_data", "holdout_data")
        ),
        "share_rows": Discloses("its model, even if that holds training rows"),
    },
    jobs={"ensemble": "job:ENSEMBLE", "visit": "job:VISIT"},
    models={"ensemble": "onnx:ENSEMBLE"},
    commands={"Make one model": ["cli:ensemble"]},
    errands=["errands:KINDS"],
)
