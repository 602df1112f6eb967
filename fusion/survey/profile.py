"""What each site tells the others about itself."""

import math
from typing import Annotated, Literal

import numpy as np

from peerfuse._types import ADDED, Array, Frozen
from peerfuse.experts.encoders.mark import Encoding
from peerfuse.experts.people import MIN_COUNT
from peerfuse.experts.remark import as_told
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
    min_count: Annotated[int, ADDED] = MIN_COUNT
    quorum: Annotated[int, ADDED] = 1
    same_voters: Annotated[bool, ADDED] = False
    model_version: Annotated[str | None, ADDED] = None
    data_fingerprint: Annotated[str, ADDED] = ""
    times: Annotated[tuple[str, ...], ADDED] = ()  # its columns of times and durations
    lends_words: Annotated[bool, ADDED] = False  # as labels, though none may be common enough to be among `classes`
    lopsided: Annotated[bool, ADDED] = False  # most of its model's classes are rare among its rows
    encoding: Annotated[Encoding | None, ADDED] = None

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
    expert, classes, numbers_lent, lends_words = site.expert, site.expert.classes, None, False
    if expert.kind == "untrained" and site.train and site.train.y is not None:
        if lends_words := site.train.y.dtype.kind == "U":
            classes = site.train.common_classes(site.min_count)
        else:
            numbers_lent = _look_of(site.train.y)

    least_rows = math.inf if site.register.person else site.min_count
    return Profile(
        kind=expert.kind,
        columns=expert.inputs.columns,
        width=expert.inputs.width,
        measurable=tuple(expert.inputs.measurable),
        texts=tuple(expert.inputs.categories or ()),
        classes=tuple(dict.fromkeys(classes)),
        text_labels=site.text_labels,
        numbers_lent=numbers_lent,
        lends_words=lends_words,
        has_model=expert.model is not None,
        has_train=site.train is not None,
        has_holdout=site.error is not None,
        allow=tuple(sorted(site.allow)),
        rows_per_minute=site.rows_per_minute,
        fingerprint=site.fingerprint,
        model_version=site.model_version,
        data_fingerprint=site.data_fingerprint,
        warnings=tuple(as_told(text, least_rows) for text in site.warnings),
        min_count=site.min_count,
        lopsided=_is_lopsided(site),
        encoding=site.encoder.encoding if site.encoder else None,
        quorum=site.quorum,
        same_voters=site.same_voters,
        times=tuple(name for name, kind in expert.inputs.types.items() if kind.kind in ("datetime", "duration")),
    )


def _is_lopsided(site: LoadedSite) -> bool:
    """Whether two of its rows have the same class over twice as often as they would if its classes were even."""
    data = site.train or site.holdout
    if not site.expert.classes or data is None or data.y is None:
        return False
    shares = np.unique(data.y, return_counts=True)[1] / len(data.y)
    return bool(shares @ shares * len(set(site.expert.classes)) > 2)


def _look_of(y: Array) -> NumbersLent:
    values = np.unique(y)
    if np.isin(values, (0, 1)).all():
        return "zeros and ones"
    few = len(values) <= max(FEW_VALUES, len(y) / ROWS_FOR_A_CLASS)
    return "codes" if few and (values == np.floor(values)).all() else "quantities"
