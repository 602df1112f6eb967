"""What the name of an output says of it. Letter case, punctuation, and a suffix such as `:0` or `_1` don't count."""

import re

from peerfuse.experts.outputs.meaning import Spread

PREDICTIONS = ("prediction", "predictions", "predict", "mean", "mu", "label", "labels", "variable", "gpmean")
PROBABILITIES = ("probabilities", "probability", "proba", "probas", "prob", "probs", "predictproba", "softmax")
LOGITS = ("logits", "logit", "logprobs", "logprobabilities", "logsoftmax", "margin")
STDS = ("std", "stddev", "sd", "sigma", "gpcovstd")
VARIANCES = ("variance", "var")


def plain(name: str) -> str:
    """`Output_Probability:0` is `probability`."""
    return re.sub(r"^outputs?(?=.)|\d+$", "", re.sub(r"[\W_]+", "", name).casefold())


def spread_named(name: str) -> Spread | None:
    stem = plain(name).removeprefix("log")
    if stem not in (*STDS, *VARIANCES):
        return None
    return Spread(output=name, is_variance=stem in VARIANCES, is_log=stem != plain(name))
