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
    "private",
]
PRIVATE: Permission = "private"  # a `privacy_budget` grants it, and nothing else does
PERMISSIONS: tuple[Permission, ...] = tuple(name for name in get_args(Permission) if name != PRIVATE)
# A deployed site's default: these neither use its rows nor move its model.
HARMLESS_JOBS: tuple[Permission, ...] = ("predict", "evaluate", "calibrate")
