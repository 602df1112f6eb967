"""What each site tells the others about itself."""

import numpy as np

from peerfuse._types import Frozen
from peerfuse.experts.site import LoadedSite


class Profile(Frozen):
    """What a site tells the others about itself."""

    kind: str
    columns: tuple[str, ...] | None
    width: int | None
    measurable: tuple[str, ...]  # its columns, but for free text
    texts: tuple[str, ...]
    classes: tuple[str, ...]
    text_labels: bool
    has_train: bool
    knows_spread: bool
    allow: tuple[str, ...]
    rows_per_minute: int | None
    fingerprint: str
    warnings: tuple[str, ...]

    @property
    def votes(self) -> bool:
        return self.kind != "untrained" and "predict" in self.allow


def profile(site: LoadedSite) -> Profile:
    expert, classes = site.expert, site.expert.classes
    if expert.kind == "untrained" and site.train and site.train.y is not None and site.train.y.dtype.kind == "U":
        classes = tuple(np.unique(site.train.y).tolist())
    return Profile(
        kind=expert.kind,
        columns=expert.inputs.columns,
        width=expert.inputs.width,
        measurable=tuple(expert.inputs.measurable),
        texts=tuple(expert.inputs.categories or ()),
        classes=tuple(dict.fromkeys(classes)),
        text_labels=any(isinstance(name, str) for name in getattr(expert.model, "classes_", ())),
        has_train=site.train is not None,
        knows_spread=expert.kind != "point" or site.error is not None,
        allow=tuple(sorted(site.allow)),
        rows_per_minute=site.rows_per_minute,
        fingerprint=site.fingerprint,
        warnings=site.warnings,
    )
