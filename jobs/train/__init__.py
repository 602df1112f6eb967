"""Verma et al.'s ways of training one model on every site's rows."""

from peerfuse._features import Discloses, Feature

FEATURE = Feature(
    "train",
    permissions={"train": Discloses("parameters that were trained on its rows")},
    jobs={"train start": "job:TRAIN_START", "train": "job:TRAIN_STAGE", "train finish": "job:TRAIN_FINISH"},
    models={"trained": "onnx:TRAINED"},
    commands={"Make one model": ["cli:train"]},
    errands=["errands:KINDS"],
)
