"""What each site tells the others about itself."""

from typing import Literal

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.experts.site import LoadedSite

USES_TRAIN_DATA = {"predict", "distill", "train", "forest", "describe"}  # the permissions that need its scales
FEW_VALUES = 20
ROWS_FOR_A_CLASS = 10  # on average; more values than a few, with fewer rows each, are no classes

NumbersLent = Literal["zeros and ones", "codes", "quantities"]


class Profile(Frozen):
    """What a site tells the others about itself."""

    kind: str
    columns: tuple[str, ...] | None
    width: int | None
    measurable: tuple[str, ...]  # its columns, but for free text
    texts: tuple[str, ...]
    classes: tuple[str, ...]
    text_labels: bool
    numbers_lent: NumbersLent | None  # what its labels look like, if they are numbers and it has no fitted model
    has_model: bool
    has_train: bool
    has_holdout: bool  # on which its model was measured
    allow: tuple[str, ...]
    rows_per_minute: int | None
    fingerprint: str
    warnings: tuple[str, ...]

    @property
    def votes(self) -> bool:
        return self.kind != "untrained" and "predict" in self.allow

    @property
    def knows_spread(self) -> bool:
        return self.kind != "point" or self.has_holdout

    @property
    def pools_train(self) -> bool:
        """Whether its training rows count in the pooled scales."""
        return self.has_train and not USES_TRAIN_DATA.isdisjoint(self.allow)


def profile(site: LoadedSite) -> Profile:
    expert, classes, numbers_lent = site.expert, site.expert.classes, None
    if expert.kind == "untrained" and site.train and site.train.y is not None:
        if site.train.y.dtype.kind == "U":
            classes = tuple(np.unique(site.train.y).tolist())
        else:
            numbers_lent = _look_of(site.train.y)

    return Profile(
        kind=expert.kind,
        columns=expert.inputs.columns,
        width=expert.inputs.width,
        measurable=tuple(expert.inputs.measurable),
        texts=tuple(expert.inputs.categories or ()),
        classes=tuple(dict.fromkeys(classes)),
        text_labels=site.text_labels,
        numbers_lent=numbers_lent,
        has_model=expert.model is not None,
        has_train=site.train is not None,
        has_holdout=site.error is not None,
        allow=tuple(sorted(site.allow)),
        rows_per_minute=site.rows_per_minute,
        fingerprint=site.fingerprint,
        warnings=site.warnings,
    )


def _look_of(y: Array) -> NumbersLent:
    values = np.unique(y)
    if np.isin(values, (0, 1)).all():
        return "zeros and ones"
    few = len(values) <= max(FEW_VALUES, len(y) / ROWS_FOR_A_CLASS)
    return "codes" if few and (values == np.floor(values)).all() else "quantities"
