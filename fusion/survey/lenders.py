"""Sites with no fitted model, whose labels are numbers. Only the other sites can tell if those stand for classes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, gather
from peerfuse.fusion.survey.profile import Profile
from peerfuse.tables.names import label


class Relabelled(NamedTuple):
    profiles: dict[str, Profile]  # with the lenders' classes, if the swarm has classes
    excluded: dict[str, str]
    warnings: list[str]


def relabel_lenders(me: Seat, profiles: Mapping[str, Profile], listed: bool) -> Method[Relabelled]:
    """Their values are told only once it is known that the swarm predicts a class."""
    lenders = {name: own for name, own in profiles.items() if own.numbers_lent}
    has_classes = listed or any(own.classes for own in profiles.values())
    warnings = []

    if lenders and not has_classes and not any(own.has_model for own in profiles.values()):
        kinds = {own.numbers_lent for own in lenders.values()}
        has_classes = kinds == {"zeros and ones"}
        if has_classes:
            warnings.append("no site has a model, so the target's 0 and 1 are taken for classes; list `classes`")
        elif "quantities" not in kinds:
            warnings.append(
                "no site has a model, so the target's whole numbers are taken for a quantity; "
                "if they stand for classes, list `classes`"
            )
    if not lenders or not has_classes:
        return Relabelled(dict(profiles), {}, warnings)

    unfit = [name for name, own in lenders.items() if own.numbers_lent == "quantities"]
    own_classes = None
    if me.name in lenders and me.name not in unfit:
        assert me.train is not None and me.train.y is not None
        own_classes = tuple(map(label, np.unique(me.train.y)))
    classes = yield from gather(tuple[str, ...], own_classes)

    relabelled = {name: profiles[name].model_copy(update={"classes": own}) for name, own in classes.items()}
    excluded = dict.fromkeys(unfit, "its target is a quantity, but the swarm predicts a class")
    return Relabelled({**profiles, **relabelled}, excluded, warnings)
