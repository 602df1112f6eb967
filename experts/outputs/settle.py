"""Settling what a model's outputs mean: from the setting `output`, from what the model says, and from their names.

Their order never counts. Their values can only rule a meaning out. What is merely assumed is said in a warning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.outputs.classes import LIST_THE_CLASSES, classes_of_columns, sorted_classes
from peerfuse.experts.outputs.meaning import Meaning, in_unit_range
from peerfuse.experts.outputs.names import LOGITS, PREDICTIONS, PROBABILITIES, plain, spread_named
from peerfuse.experts.outputs.source import Output
from peerfuse.tables.names import label, typed_labels

Setting = Literal["number", "probabilities", "logits"]
SETTINGS: tuple[Setting, ...] = get_args(Setting)
MOST_ROUNDING = 0.2  # how far from one the sum of rounded probabilities may be


@dataclass(frozen=True)
class Told:
    """What the site says of its model's outputs."""

    output: Setting | None = None
    labels: tuple[str, ...] = ()  # the keys of `labels`
    targets: tuple[str, ...] = ()  # the distinct targets in its data, unless they are fractions
    has_fractions: bool = False  # whether they are

    @property
    def has_two_classes(self) -> bool:
        return bool(self.labels) or len(self.targets) == 2 or self.targets in (("0",), ("1",))

    @property
    def has_numbers(self) -> bool:
        return not self.labels and (self.has_fractions or len(self.targets) > 2)


def settle_meaning(outputs: Sequence[Output], told: Told, warnings: list[str]) -> Meaning:
    """Raises InputError, which names the remedy, where the meaning can't be known."""
    outputs = [output for output in outputs if output.width]
    main = _main(outputs)
    named = main if main is not None and not main.is_fractional else None
    if told.output != "number":
        if (each := _one_for_each_class(outputs, named, told)) is not None:
            return each
        if (scores := _scores(outputs, main, told)) is not None:
            return _of_scores(scores, named, told, warnings)
        if named is not None and told.output is None and (named.classes or not told.has_fractions):
            return _of_label(named, told)

    main = main or (outputs[0] if len(outputs) == 1 else None)
    if main is None:
        listed = ", ".join(output.name for output in outputs)
        raise InputError(f"the model's outputs are {listed}; name the one to use `prediction`, and its spread `std`")
    kind = told.output or _kind_of_one(main, told, warnings)
    if kind != "number":
        return Meaning(kind=kind, outputs=(main.name,), classes=main.classes or (0, 1))
    spread = next(filter(None, (spread_named(each.name) for each in outputs if each is not main)), None)
    return Meaning(kind="number", outputs=(main.name,), spread=spread)


def _main(outputs: Sequence[Output]) -> Output | None:
    """The output of one value a row that is the model's answer: its only one, or the one that is named so."""
    narrow = [output for output in outputs if output.width == 1 and not spread_named(output.name)]
    labels = [output for output in narrow if output.says == "label"]
    named = [output for output in narrow if plain(output.name) in PREDICTIONS]
    return next((found[0] for found in (narrow, labels, named) if len(found) == 1), None)


def _one_for_each_class(outputs: Sequence[Output], named: Output | None, told: Told) -> Meaning | None:
    """As `peerfuse serve` gives them, `p_LABEL`; or as skl2onnx does, `iLABEL` or `sLABEL`."""
    kind, names = told.output or "probabilities", [each.name for each in outputs if each is not named]
    if len(each := [name for name in names if name.startswith("p_")]) > 1:
        is_text = named is not None and named.values is not None and named.values.dtype == object
        classes = typed_labels([name.removeprefix("p_") for name in each], is_text)
        return Meaning(kind=kind, outputs=tuple(each), classes=tuple(classes.tolist()))

    listed = named.classes if named else ()
    each = [("s" if isinstance(name, str) else "i") + label(name) for name in listed]
    return Meaning(kind=kind, outputs=tuple(each), classes=listed) if each and set(each) <= set(names) else None


def _scores(outputs: Sequence[Output], main: Output | None, told: Told) -> Output | None:
    """The output that has a score for each class, with what its name adds to what the model says of it."""
    beside_a_label = main is not None and not main.is_fractional
    candidates = [
        _with_name_heard(output)
        for output in outputs
        if output.is_fractional and not spread_named(output.name) and (output.width > 1 or beside_a_label)
    ]
    for says in ("probabilities", "logits", "share"):
        if len(found := [output for output in candidates if output.says == says]) == 1:
            return found[0]
    if main is not None and main.is_fractional and plain(main.name) in PREDICTIONS and told.output is None:
        return None  # the others explain it, as an embedding does
    wide = [output for output in candidates if output.width > 1]
    if len(wide) > 1 and not beside_a_label:
        listed = ", ".join(output.name for output in wide)
        raise InputError(f"the model's outputs are {listed}; name the one to use `probabilities` or `logits`")
    return wide[0] if len(wide) == 1 else None


def _with_name_heard(output: Output) -> Output:
    """skl2onnx calls even a margin `probabilities`, so a name counts only if the values allow it."""
    says, name = output.says, plain(output.name)
    if says in (None, "linear") and name in (*PROBABILITIES, *LOGITS):
        says = "logits" if name in LOGITS else "probabilities"
    if says in ("probabilities", "share") and not _in_unit_range(output):
        says = None
    return replace(output, says=says)


def _of_scores(scores: Output, named: Output | None, told: Told, warnings: list[str]) -> Meaning:
    kind = told.output or _kind_of_scores(scores, named, told, warnings)
    count = max(2, scores.width)
    listed = scores.classes or (named.classes if named else ())
    if named is not None and (kind is None or len(listed) not in (0, count)):
        return _of_label(named, told)
    if kind is None:
        raise InputError(
            f"the model gives {scores.width} numbers a row. If they are several targets, list their names in `target`; "
            'if they are logits, set output = "logits"'
        )

    meaning = Meaning(kind=kind, outputs=(scores.name,), classes=listed or tuple(range(count)))
    if listed or named is None or named.values is None or scores.values is None:
        return meaning
    proba = meaning.read({scores.name: scores.values})
    classes = classes_of_columns(proba, named.values[:, 0], told.labels or told.targets, warnings)
    return meaning.model_copy(update={"classes": classes})


def _kind_of_scores(scores: Output, named: Output | None, told: Told, warnings: list[str]) -> Setting | None:
    """None if they are not known to be of any kind. A model that also names a class then votes for that."""
    if scores.says == "probabilities" or (scores.says == "share" and scores.width == 1):
        return "probabilities"
    if scores.says == "logits" or (scores.says == "linear" and named is None and not told.has_fractions):
        return "logits"
    if scores.says == "share":
        warnings.append(_assumed("the probability of each class against the rest", "probabilities"))
        return "probabilities"
    if scores.says is None and _could_add_up(scores):
        warnings.append(_assumed("probabilities", "probabilities"))
        return "probabilities"
    if scores.says is None and named is None and len(told.labels) == scores.width:
        warnings.append(_assumed("the logits of the classes in `labels`", "logits"))
        return "logits"
    return None


def _of_label(named: Output, told: Told) -> Meaning:
    known = told.labels or told.targets
    if not named.classes and not known:
        raise InputError(
            f"the model gives labels; give the site its data, or {LIST_THE_CLASSES}. "
            'If they are counts, set output = "number"'
        )
    seen = np.empty(0, int) if named.values is None else named.values[:, 0]
    return Meaning(kind="label", outputs=(named.name,), classes=named.classes or sorted_classes(known, seen))


def _kind_of_one(output: Output, told: Told, warnings: list[str]) -> Setting:
    """One number a row may be the prediction itself, or the probability or logit of the second of two classes."""
    if output.says in SETTINGS:
        return output.says
    if told.has_numbers:
        return "number"
    says = _with_name_heard(output).says

    if says in ("probabilities", "share", "logits"):
        as_classes: Setting = "logits" if says == "logits" else "probabilities"
        if told.has_two_classes:
            return as_classes
        kind: Setting = as_classes if output.classes else "number"
        warnings.append(
            f"its model's output may be a number to predict, or the {'logit' if says == 'logits' else 'probability'} "
            f'of a class, and is taken for the {"first" if kind == "number" else "second"}; set `output` to "number" '
            f'or "{as_classes}", or give the site its data'
        )
        return kind

    if says == "linear" and told.labels:
        return "logits"
    if told.labels or (says == "linear" and told.has_two_classes):
        raise InputError(
            "the model gives one number a row, and the site has two classes; "
            'set `output` to "logits" or "probabilities", or to "number" if it predicts the target itself'
        )
    if told.has_two_classes:
        warnings.append(_assumed("a number to predict, though the target has two values", "number"))
    return "number"


def _assumed(what: str, setting: Setting) -> str:
    others = " or ".join(f'"{each}"' for each in SETTINGS if each != setting)
    return f'its model\'s output is assumed to be {what}; set `output` to "{setting}" if so, or else to {others}'


def _in_unit_range(output: Output) -> bool:
    """Rows that it answers with NaN don't tell."""
    return output.values is None or bool((in_unit_range(output.values) | np.isnan(output.values)).all())


def _could_add_up(output: Output) -> bool:
    is_far = output.values is not None and (np.abs(output.values.sum(axis=1) - 1) > MOST_ROUNDING).any()
    return _in_unit_range(output) and not is_far
