"""Reading what a contrast or a joint test is of, in the names of a fit's terms."""

import re
from collections.abc import Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.jobs.study.language.design import Design
from peerfuse.jobs.study.language.syntax import LONGEST, nearest, shortened

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"


def read_contrast(text: str, terms: Sequence[str]) -> Array:
    """Each term's multiple, in a sum such as "a[T.2] - 0.5 * a[T.1]"."""
    if len(text) > LONGEST:
        raise InputError(f"a contrast is over the limit of {LONGEST:,} characters")
    names = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    part = re.compile(rf"([+-])\s*(?:({NUMBER})\s*\*\s*)?`?({names})`?\s*(?:/\s*({NUMBER})\s*)?(?=[+-]|$)")

    signed = text.strip() if text.strip().startswith(("+", "-")) else f"+{text.strip()}"
    multiples, place = np.zeros(len(terms)), 0
    while place < len(signed):
        found = part.match(signed, place)
        if found is None or not float(found[4] or 1):
            stranger = re.split(r" [+-] ", signed[place + 1 :])[0].strip()
            offer = nearest(stranger, terms) or f"; it has {', '.join(terms[:12])}"
            raise InputError(f"the fit has no term {shortened(stranger)!r}{offer}")
        sign, times, name, over = found.groups()
        multiples[terms.index(name)] += float(sign + (times or "1")) / float(over or 1)
        place = found.end()
    if not multiples.any():
        raise InputError(f"the contrast {shortened(text)!r} is always 0")
    return multiples


def read_hypothesis(texts: Sequence[str], design: Design) -> Array:
    """A line for each thing that is held to be 0. A text is a contrast, or a whole term of the formula."""
    terms, lines = design.terms, []
    for text in texts:
        factors = _unspaced(text).replace("`", "").split(":")
        whole = [place for place, own in enumerate(design.formula_terms) if _same(own, factors)]
        lines += list(np.eye(len(terms))[whole]) if whole else [read_contrast(text, terms)]
    if not lines:
        raise InputError("give the terms to test")
    return np.array(lines)


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _same(own: Sequence[str], factors: Sequence[str]) -> bool:
    return sorted(_unspaced(":".join(own)).split(":")) == sorted(factors)
