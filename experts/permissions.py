"""The entries of a site's `allow` list. Each kind of disclosure has its own, and docs/security.md says what it is."""

from typing import Literal, get_args

Permission = Literal[
    "predict",
    "evaluate",
    "calibrate",
    "distill",
    "use_labels",
    "forest",
    "score",
    "share_holdout",
    "describe",
    "ensemble",
    "share_rows",
    "train",
]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)
# A deployed site's default: these neither use its rows nor move its model.
HARMLESS_JOBS: tuple[Permission, ...] = ("predict", "evaluate", "calibrate")
